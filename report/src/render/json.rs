//! Reports as JSON.

use anyhow::Result;
use serde::Serialize;
use warptrace_analysis::activity::Totals;
use warptrace_analysis::{Assumed, Coverage, Finding, Label, Unchecked};

use super::Palette;
use crate::diff::Change;
use crate::{Outcome, Suppressed, Verdict, words};

#[derive(Serialize)]
struct Document<'a> {
    verdict: Verdict,
    program: &'a str,
    complete: bool,
    incomplete: &'a [String],
    findings: Vec<Rendered<'a>>,
    unchecked: Vec<NotChecked<'a>>,
    assumed: &'a [Assumed],
    coverage: WordedCoverage<'a>,
    suppressed: &'a [Suppressed<Finding>],
    accepted: &'a [Suppressed<Unchecked>],
    unused_suppressions: &'a [String],
    #[serde(flatten)]
    differences: Option<Differences<'a>>,
}

/// A finding, and how the text format prints it.
#[derive(Serialize)]
struct Rendered<'a> {
    #[serde(flatten)]
    finding: &'a Finding,
    rendered: String,
}

impl<'a> Rendered<'a> {
    fn of(finding: &'a Finding) -> Self {
        Self { finding, rendered: super::finding(finding, Palette::PLAIN) }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum NotChecked<'a> {
    Work(&'a Unchecked),
    /// A finding of the baseline. It has the fields of unchecked work too, of which `kernel` and `count` are its own.
    Finding {
        kind: &'static str,
        what: &'static str,
        site: Option<&'a Label>,
        remedy: &'static str,
        #[serde(flatten)]
        finding: &'a Finding,
        reason: &'a str,
    },
}

#[derive(Serialize)]
struct WordedCoverage<'a> {
    #[serde(flatten)]
    coverage: &'a Coverage,
    filtered_findings: usize,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Differences<'a> {
    new: Vec<Rendered<'a>>,
    unchanged: Vec<Rendered<'a>>,
    fixed: Vec<Rendered<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernels: Option<&'a [Change]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<HostChange>,
}

#[derive(Serialize)]
struct HostChange {
    old: Option<Totals>,
    new: Option<Totals>,
}

/// One object, with the verdict and all that the outcome holds.
pub fn json(outcome: &Outcome) -> Result<String> {
    let report = &outcome.report;
    let unconfirmed = outcome.unconfirmed().iter().map(|(finding, reason)| NotChecked::Finding {
        kind: "baseline-finding",
        what: "A finding of the baseline that the new trace could not have shown.",
        site: finding.sites.first(),
        remedy: "Record the whole program, as for the baseline.",
        finding,
        reason,
    });
    let differences = outcome.comparison.as_ref().map(|comparison| {
        let (new, unchanged) = report
            .findings
            .iter()
            .map(Rendered::of)
            .partition(|it| comparison.new.contains(&it.finding.number));
        let totals = comparison.totals.as_ref();
        Differences {
            new,
            unchanged,
            fixed: comparison.fixed.iter().map(Rendered::of).collect(),
            kernels: totals.map(|totals| &totals.kernels[..]),
            host: totals.map(|totals| HostChange { old: totals.host.old, new: totals.host.new }),
        }
    });
    let document = Document {
        verdict: outcome.verdict(),
        program: &outcome.program,
        complete: report.complete,
        incomplete: &report.incomplete,
        findings: report.findings.iter().map(Rendered::of).collect(),
        unchecked: report.unchecked.iter().map(NotChecked::Work).chain(unconfirmed).collect(),
        assumed: &report.assumed,
        coverage: WordedCoverage {
            coverage: &report.coverage,
            filtered_findings: outcome.filtered_findings,
            notes: words::omissions(&report.coverage).collect(),
        },
        suppressed: &outcome.suppressed,
        accepted: &outcome.accepted,
        unused_suppressions: &outcome.unused_suppressions,
        differences,
    };
    Ok(serde_json::to_string_pretty(&document)? + "\n")
}
