//! The differences from a baseline, as text.

use indicatif::HumanCount;
use warptrace_analysis::activity::MEASURES;
use warptrace_analysis::{Finding, short_name};

use crate::Outcome;
use crate::diff::{Change, Comparison, Totals};
use crate::words::{counted, headline};

/// Each finding in a line, and then the totals that changed.
pub fn lines(outcome: &Outcome, comparison: &Comparison) -> Vec<String> {
    let line = |status: &str, finding: &Finding| format!("{status:<10}{}", headline(finding));
    let unchanged = outcome.report.findings.iter().filter(|finding| outcome.is_new(finding) == Some(false));
    let mut lines: Vec<String> = outcome.failures().map(|finding| line("new", finding)).collect();
    lines.extend(comparison.fixed.iter().map(|finding| line("fixed", finding)));
    lines.extend(unchanged.map(|finding| line("unchanged", finding)));
    for (finding, reason) in &comparison.unchecked {
        lines.extend([line("unchecked", finding), format!("{:10}not found again, but {reason}", "")]);
    }
    if comparison.old_is_partial && outcome.failures().next().is_some() {
        lines.push("note: the old trace saw less of its run, and may have missed what is new here".into());
    }
    if !lines.is_empty() {
        lines.push(String::new());
    }
    lines.extend(comparison.totals.iter().flat_map(totals));
    lines
}

fn totals(Totals { kernels, host }: &Totals) -> Vec<String> {
    let mut lines = Vec::new();
    for namesakes in kernels.chunk_by(|a, b| short_name(&a.name) == short_name(&b.name)) {
        for change in namesakes {
            let name = if namesakes.len() == 1 { short_name(&change.name) } else { change.name.clone() };
            lines.extend(changed_totals(&format!("kernel {name}"), change));
        }
    }
    lines.extend(changed_totals("host", host));
    let alike = kernels.iter().filter(|change| change.old == change.new).count() as u64;
    if alike > 0 {
        let alike = counted(alike, "kernel", "kernels");
        lines.push(format!("{alike} with the same launches, bytes and synchronisation"));
    }
    lines
}

/// A heading and a row for each total that changed; nothing if none did.
fn changed_totals(heading: &str, change: &Change) -> Vec<String> {
    let [old, new] = [change.old, change.new].map(Option::unwrap_or_default);
    let rows =
        MEASURES.iter().filter(|&&(measure, _)| old[measure] != new[measure]).map(|&(measure, name)| {
            let (old, new) = (old[measure], new[measure]);
            let percent = match old.min(new) {
                0 => String::new(),
                _ => format!("  ({:+.1}%)", 100.0 * (new as f64 / old as f64 - 1.0)),
            };
            let [old, new] = [old, new].map(|total| HumanCount(total).to_string());
            format!("  {:<22} {old:>15} -> {new}{percent}", name.replace('_', " "))
        });
    let remark = match (change.old, change.new) {
        (None, _) => " (only in the new trace)",
        (_, None) => " (only in the old trace)",
        _ => "",
    };
    (change.old != change.new).then(|| format!("{heading}{remark}")).into_iter().chain(rows).collect()
}
