//! A difference as text and as JSON.

use anyhow::Result;
use indicatif::HumanCount;
use serde_json::{Value, json};
use warptrace_analysis::activity::MEASURES;
use warptrace_analysis::{Finding, Report, short_name};

use super::Difference;
use super::kernels::Change;
use crate::text::{self, counted, harmless};

/// The new trace's report, with the differences beside its fields.
pub fn json(difference: &Difference) -> Result<String> {
    let fingerprinted = |finding: &Finding| {
        let mut value = json!(finding);
        value["fingerprint"] = finding.fingerprint().into();
        value
    };
    let with_reason = |(finding, reason): &(Finding, String)| {
        let mut value = fingerprinted(finding);
        value["reason"] = json!(reason);
        value
    };
    let mut value = json!(difference.report);
    value["complete"] = difference.is_complete().into();
    value["new"] = difference.findings(true).map(fingerprinted).collect();
    value["unchanged"] = difference.findings(false).map(fingerprinted).collect();
    value["fixed"] = difference.fixed.iter().map(fingerprinted).collect();
    value["unchecked"] = difference.unchecked.iter().map(with_reason).collect::<Value>();
    value["kernels"] = json!(difference.kernels);
    value["host"] = json!({"old": difference.host.old, "new": difference.host.new});
    Ok(serde_json::to_string_pretty(&value)? + "\n")
}

/// New findings in full, the others in a line each, and then the totals that changed.
pub fn text(difference: &Difference) -> String {
    let new: Vec<Finding> = difference.findings(true).cloned().collect();
    let counts = [new.len(), difference.fixed.len(), difference.findings(false).count()];
    let report = text::body(&Report { findings: new, ..difference.report.clone() }, []);

    let mut lines: Vec<String> = difference.findings(true).map(|finding| line("new", finding)).collect();
    lines.extend(difference.fixed.iter().map(|finding| line("fixed", finding)));
    lines.extend(difference.findings(false).map(|finding| line("unchanged", finding)));
    for (finding, reason) in &difference.unchecked {
        lines.extend([line("unchecked", finding), format!("{:10}not found again, but {reason}", "")]);
    }
    if difference.old_is_partial && counts[0] > 0 {
        lines.push("note: the old trace saw less of its run, and may have missed what is new here".into());
    }

    lines.extend((!lines.is_empty()).then(String::new));
    let kernels = &difference.kernels;
    let mut alike = 0;
    for namesakes in kernels.chunk_by(|a, b| short_name(&a.name) == short_name(&b.name)) {
        for change in namesakes {
            let name = if namesakes.len() == 1 { short_name(&change.name) } else { change.name.clone() };
            alike += u64::from(change.old == change.new);
            lines.extend(totals(&format!("kernel {name}"), change));
        }
    }
    lines.extend(totals("host", &difference.host));
    if alike > 0 {
        let alike = counted(alike, "kernel", "kernels");
        lines.push(format!("{alike} with the same launches, bytes and synchronisation"));
    }

    let [new, fixed, unchanged] = counts.map(|count| count as u64);
    let mut verdict =
        format!("{}, {fixed} fixed, {unchanged} unchanged", counted(new, "new finding", "new findings"));
    if !difference.unchecked.is_empty() {
        verdict += &format!(", {} unchecked", difference.unchecked.len());
    }
    if new == 0 && !difference.is_complete() {
        verdict.insert_str(0, "could not tell: ");
    }
    lines.push(verdict);
    format!("{report}\n{}\n", lines.iter().map(|line| harmless(line)).collect::<Vec<_>>().join("\n"))
}

fn line(status: &str, finding: &Finding) -> String {
    format!("{status:<10}{}", warptrace_archive::Expected::from(finding))
}

/// A heading and a row for each total that changed; nothing if none did.
fn totals(heading: &str, change: &Change) -> Vec<String> {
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
