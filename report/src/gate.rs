//! Judges a report by what is known already.

use anyhow::Result;
use warptrace_analysis::{Finding, Report, RuleSet, Unchecked, program_name};
use warptrace_schema::Trace;

use crate::diff::{Baseline, Comparison};
use crate::sources::Sources;
use crate::words::counted;
use crate::{Filter, SourceRoot, Suppressed, Suppression, Suppressions, Verdict};

/// What may pass. The default has the built-in suppressions, and nothing else.
#[derive(Clone)]
pub struct Gate {
    /// Findings and unchecked things that someone has judged.
    pub suppressions: Suppressions,
    /// An earlier trace, whose findings do not fail.
    pub baseline: Option<Baseline>,
    /// The kernels and tests that are asked about.
    pub filter: Filter,
}

impl Default for Gate {
    fn default() -> Self {
        Self { suppressions: Suppressions::built_in(), baseline: None, filter: Filter::default() }
    }
}

/// A judged report. Each finding keeps the number that the analysis gave it.
pub struct Outcome {
    /// Without what is suppressed or filtered out.
    pub report: Report,
    /// The findings that suppressions hide.
    pub suppressed: Vec<Suppressed<Finding>>,
    /// The unchecked things that suppressions accept.
    pub accepted: Vec<Suppressed<Unchecked>>,
    /// The user's entries that hide something.
    pub used_suppressions: Vec<Suppression>,
    /// The place and the reason of each of the user's entries that matches nothing.
    pub unused_suppressions: Vec<String>,
    /// How many findings the filter left out.
    pub filtered_findings: usize,
    /// How it differs from the baseline, if there is one.
    pub comparison: Option<Comparison>,
    /// The rules that were applied.
    pub rules: RuleSet,
    /// The recorded program, without its folder and its arguments.
    pub program: String,
    pub(crate) sources: Sources,
}

impl Gate {
    /// Judges the report that `rules` gave for `trace`.
    pub fn judge(&self, trace: &Trace, rules: &RuleSet, mut report: Report) -> Result<Outcome> {
        // The whole reports are compared, so that what is suppressed or filtered out is not taken for fixed.
        let mut comparison = match &self.baseline {
            Some(baseline) => Some(Comparison::of(baseline, trace, &mut report)?),
            None => None,
        };
        let mut hidden = self.suppressions.apply(&mut report, rules);
        let filtered_findings = self.filter.apply(trace, &mut report)?;
        hidden.findings.retain(|suppressed| self.filter.keeps(&suppressed.item));

        if let (Some(baseline), Some(comparison)) = (&self.baseline, &mut comparison) {
            let excused = self.suppressions.apply(&mut baseline.report.clone(), rules).findings;
            comparison.fixed.retain(|finding| self.filter.keeps(finding));
            comparison.unchecked.retain(|(finding, _)| {
                self.filter.keeps(finding) && excused.iter().all(|it| it.item.number != finding.number)
            });
        }
        let mut outcome = Outcome {
            report,
            suppressed: hidden.findings,
            accepted: hidden.unchecked,
            used_suppressions: hidden.used,
            unused_suppressions: hidden.unused,
            filtered_findings,
            comparison,
            rules: rules.clone(),
            program: program_name(trace).into(),
            sources: Sources::default(),
        };
        outcome.report.complete = outcome.checked_everything();
        Ok(outcome)
    }
}

impl Outcome {
    /// Whether a finding of the report is new, if there is a baseline.
    pub fn is_new(&self, finding: &Finding) -> Option<bool> {
        self.comparison.as_ref().map(|comparison| comparison.new.contains(&finding.number))
    }

    /// The findings that fail the gate.
    pub fn failures(&self) -> impl Iterator<Item = &Finding> + Clone {
        self.report.findings.iter().filter(|finding| self.is_new(finding) != Some(false))
    }

    /// The findings of the baseline that this trace could not have shown, each with the reason.
    pub fn unconfirmed(&self) -> &[(Finding, String)] {
        self.comparison.as_ref().map_or(&[], |comparison| &comparison.unchecked)
    }

    fn checked_everything(&self) -> bool {
        self.report.incomplete.is_empty() && self.report.unchecked.is_empty() && self.unconfirmed().is_empty()
    }

    /// The verdict, which every format and command gives.
    pub fn verdict(&self) -> Verdict {
        Verdict::of(self.failures().next().is_some(), self.checked_everything())
    }

    /// The verdict in a line.
    pub fn summary(&self) -> String {
        let failures = self.failures().count() as u64;
        let unchecked = self.report.unchecked.len() + self.unconfirmed().len();
        let mut parts = Vec::new();
        match &self.comparison {
            Some(comparison) => parts.extend([
                counted(failures, "new finding", "new findings"),
                format!("{} fixed", comparison.fixed.len()),
                format!("{} unchanged", self.report.findings.len() as u64 - failures),
            ]),
            None if failures > 0 => parts.push(counted(failures, "finding", "findings")),
            None if self.report.incomplete.is_empty() => parts.push("no findings".into()),
            None => parts.push("the trace is incomplete".into()),
        }
        let counts = [
            (unchecked, "unchecked"),
            (self.suppressed.len(), "suppressed"),
            (self.accepted.len(), "accepted unchecked"),
        ];
        parts.extend(
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")),
        );
        let doubt = if self.verdict() == Verdict::CouldNotTell { "could not tell: " } else { "" };
        format!("{doubt}{}", parts.join(", "))
    }

    /// Gives the report's files their paths from a root, and the lines that the trace lacks. If the root holds none
    /// of them, the error is one of their paths.
    pub fn find_sources(&mut self, root: &SourceRoot) -> std::result::Result<(), String> {
        self.sources = Sources::find(root, &self.report)?;
        self.sources.apply(&mut self.report);
        Ok(())
    }
}
