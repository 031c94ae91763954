//! The manual's tables of rules, assumptions and unchecked work come from their pages in the code.
//!
//! `UPDATE_MANUAL=1 cargo test --no-default-features --test suite manual` writes the generated ones.

use std::fs;

use warptrace_analysis::{Assumption, Rule, UncheckedKind};

use crate::project;

/// Holds the table after `header` in a page to these rows.
fn assert_table(page: &str, header: &str, rows: impl Iterator<Item = String>) {
    let text = fs::read_to_string(project(page)).unwrap();
    let (before, rest) = text.split_once(header).expect(header);
    let after: String = rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')).collect();
    let expected = format!("{before}{header}{}{after}", rows.collect::<String>());
    if std::env::var_os("UPDATE_MANUAL").is_some() {
        fs::write(project(page), expected).unwrap();
    } else {
        assert!(text == expected, "{page} is out of date: run this test with UPDATE_MANUAL=1");
    }
}

/// The paragraph of a page that begins with `label`, on one line.
fn paragraph(page: &str, label: &str) -> String {
    let text = page.split("\n\n").find_map(|paragraph| paragraph.strip_prefix(label)).expect(page);
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Whether a test names it, as a constant or in quotes.
fn is_tested(name: &str) -> bool {
    let forms = [name.replace('-', "_").to_uppercase(), format!("{name:?}")];
    let mut sources =
        crate::files_of(&project("tests/suite")).into_iter().map(|file| fs::read_to_string(file).unwrap());
    sources.any(|source| forms.iter().any(|form| source.contains(form)))
}

#[test]
fn the_table_of_assumptions_is_generated() {
    let rows = Assumption::all().map(|assumption| {
        assert!(is_tested(assumption.name), "{} has no look-alike", assumption.name);
        let [needed, hidden] = ["Needed by:", "Can hide:"].map(|label| paragraph(&assumption.page(), label));
        format!("| `{}` | {} | {needed} | {hidden} |\n", assumption.name, assumption.summary())
    });
    assert_table(
        "docs/limits.md",
        "| Assumption | Says | Needed by | Can hide |\n| --- | --- | --- | --- |\n",
        rows,
    );
}

#[test]
fn the_table_of_unchecked_work_is_generated() {
    let rows = UncheckedKind::all().map(|kind| {
        assert!(is_tested(kind.name), "no test reaches {}", kind.name);
        format!("| `{}` | {} | {} |\n", kind.name, kind.summary(), paragraph(&kind.page(), "Remedy:"))
    });
    assert_table("docs/limits.md", "| Kind | Means | Remedy |\n| --- | --- | --- |\n", rows);
}

#[test]
fn every_rule_has_a_page_with_both_examples_and_a_line_in_the_manual() {
    let manual = fs::read_to_string(project("docs/rules.md")).unwrap();
    for rule in Rule::all() {
        let has = |example: &str| rule.page().contains(&format!("{example}:\n\n```cuda\n"));
        assert!(has("Faulty") && has("Repaired"), "{}", rule.name);
        assert!(manual.contains(&format!("| `{}` | {}", rule.name, rule.summary())), "{}", rule.name);
    }
}

/// Reports print only the first line of a page.
#[test]
fn every_summary_is_a_whole_sentence() {
    let assumptions = Assumption::all().map(|assumption| assumption.summary());
    let kinds = UncheckedKind::all().map(|kind| kind.summary());
    for summary in assumptions.chain(kinds).chain(Rule::all().map(|rule| rule.summary())) {
        assert!(summary.ends_with('.'), "{summary}");
    }
}
