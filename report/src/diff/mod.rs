//! What changed between two traces.
//!
//! Both are analysed with the same options. A finding that only the old trace has is fixed if the new one could have
//! shown it, and otherwise unchecked.

mod kernels;
mod matching;
mod reach;

use std::collections::BTreeSet;

use anyhow::Result;
use warptrace_analysis::activity::Activity;
use warptrace_analysis::{Finding, Report, short_name};
use warptrace_schema::Trace;

pub use self::kernels::Change;
pub use self::matching::{Matcher, Matching};
use self::reach::Reach;
use crate::words;

/// An earlier trace, with its report.
#[derive(Clone)]
pub struct Baseline {
    /// The trace.
    pub trace: Trace,
    /// Its findings are the known ones.
    pub report: Report,
}

/// How a report differs from its baseline.
pub struct Comparison {
    /// The numbers of the findings that are new.
    pub new: BTreeSet<usize>,
    /// The baseline's findings that are gone.
    pub fixed: Vec<Finding>,
    /// Its findings that the new trace could not have shown, each with the reason.
    pub unchecked: Vec<(Finding, String)>,
    /// Whether the baseline may have missed what is now called new.
    pub old_is_partial: bool,
    /// Set this to have text and JSON show them. They take another pass over both traces.
    pub totals: Option<Totals>,
}

/// What two traces' kernels and hosts did.
pub struct Totals {
    /// Every kernel of either trace, in the order of their short names.
    pub kernels: Vec<Change>,
    /// The host's work.
    pub host: Change,
}

impl Totals {
    /// Counts them.
    pub fn of(old: &Trace, new: &Trace) -> Result<Self> {
        let (old, new) = rayon::join(|| Activity::of(old), || Activity::of(new));
        let activities = [old?, new?];
        let host =
            Change { name: "host".into(), old: Some(activities[0].host), new: Some(activities[1].host) };
        Ok(Self { kernels: kernels::compare(&activities), host })
    }
}

impl Comparison {
    /// A finding that is only partly new gets a note that says where.
    pub(crate) fn of(baseline: &Baseline, trace: &Trace, report: &mut Report) -> Result<Self> {
        let (old_reach, new_reach) = rayon::join(|| Reach::of(&baseline.trace), || Reach::of(trace));
        let old_reach = old_reach?;
        let new_reach = new_reach?;
        let before = &baseline.report;
        let matching = Matching::of(&before.findings, &report.findings);

        let mut comparison = Self {
            new: BTreeSet::new(),
            fixed: Vec::new(),
            unchecked: Vec::new(),
            old_is_partial: !before.complete || old_reach.falls_short_of(&new_reach).is_some(),
            totals: None,
        };
        for (finding, new_pairs) in report.findings.iter_mut().zip(matching.new_pairs) {
            if new_pairs.is_empty() {
                continue;
            }
            comparison.new.insert(finding.number);
            if new_pairs.len() < finding.pairs.len() {
                finding.notes.push(format!("new since the baseline: {}", words::pairs(finding, &new_pairs)));
            }
        }
        let shortfall = if report.incomplete.is_empty() {
            new_reach.falls_short_of(&old_reach)
        } else {
            Some("is incomplete")
        };
        for (finding, _) in before.findings.iter().zip(matching.is_gone).filter(|(_, is_gone)| *is_gone) {
            let reason = shortfall.or_else(|| new_reach.leaves_out(finding));
            match reason.or_else(|| checks_less(before, report, finding)) {
                None => comparison.fixed.push(finding.clone()),
                Some(reason) => {
                    comparison.unchecked.push((finding.clone(), format!("the new trace {reason}")))
                }
            }
        }
        Ok(comparison)
    }
}

/// Says so if the new report leaves a kind of thing unchecked in a finding's kernel that the old one checked.
fn checks_less(old: &Report, new: &Report, finding: &Finding) -> Option<&'static str> {
    let kernel = finding.kernel.as_deref().map(short_name);
    let kinds = |report: &Report| -> BTreeSet<&str> {
        let own = report.unchecked.iter().filter(|it| it.kernel.as_deref().map(short_name) == kernel);
        own.map(|it| it.kind).collect()
    };
    (!kinds(new).is_subset(&kinds(old))).then_some("leaves more of this kernel unchecked")
}
