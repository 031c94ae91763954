//! `warptrace explain`: the pages of rules, assumptions and kinds of unchecked work.

use anyhow::{Result, bail};
use warptrace_analysis::{Assumption, Rule, Shortcut, UncheckedKind, rules};
use warptrace_report::Suppressions;

const BUILT_IN: &str = "built-in-suppressions";

fn line(name: &str, summary: &str) -> String {
    format!("{name:<28} {summary}\n")
}

pub fn list() -> String {
    let mut text = String::from("Rules, for --rules:\n");
    for rule in rules::ALL {
        let remark = if rule.default { "" } else { " (off by default)" };
        text += &line(rule.name, &format!("{}{remark}", rule.summary()));
    }
    text += "\nAssumptions, for --no-assume:\n";
    text.extend(Assumption::all().map(|assumption| line(assumption.name, assumption.summary())));
    text += "\nWhat may be left unchecked, for the key `unchecked` of a suppression:\n";
    text.extend(UncheckedKind::all().map(|kind| line(kind.name, kind.summary())));
    text += &format!("\nShortcuts, for --no-shortcut: {}\n", Shortcut::ALL.map(Shortcut::name).join(", "));
    text + &format!(
        "\n`warptrace explain NAME` prints a page, and `warptrace explain {BUILT_IN}` those suppressions.\n"
    )
}

/// Every page with this name.
pub fn page(name: &str) -> Result<String> {
    if name == BUILT_IN {
        return Ok(Suppressions::BUILT_IN.into());
    }
    let pages = [
        Rule::named(name).map(Rule::page),
        Assumption::named(name).map(Assumption::page),
        UncheckedKind::named(name).map(UncheckedKind::page),
    ];
    let pages: Vec<String> = pages.into_iter().flatten().map(|page| format!("# {name}\n\n{page}")).collect();
    if pages.is_empty() {
        bail!(
            "there is no rule, assumption or kind of unchecked work called {name:?}. `warptrace explain` lists them."
        );
    }
    Ok(pages.join("\n"))
}
