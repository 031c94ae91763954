//! The narrowest suppressions under which an outcome passes.

use std::collections::BTreeSet;

use anyhow::Result;
use warptrace_analysis::{Finding, Unchecked, short_name};

use super::cover::{by_fingerprint, matches};
use super::entry::Entry;
use super::{Document, Fingerprints, Suppression};
use crate::{Outcome, words};

const HEADING: &str =
    "# What warptrace lets pass, given `--suppressions` with this file. Each entry needs a reason.
# A fingerprint names one pair of places, and survives recompiling and moved lines.
";

impl Outcome {
    /// An entry for each finding and each kernel's kind of unchecked thing that is not suppressed yet.
    pub fn narrowest_suppressions(&self) -> Vec<Suppression> {
        let suppressed = self.suppressed.iter().map(|suppressed| &suppressed.item);
        let look_alikes = by_fingerprint(self.report.findings.iter().chain(suppressed));
        let findings = self.report.findings.iter().map(|finding| {
            let own: BTreeSet<&String> = finding.pairs.iter().map(|pair| &pair.fingerprint).collect();
            let listed =
                own.into_iter().flat_map(|it| std::iter::repeat_n(it.clone(), look_alikes[it].len()));
            for_finding(finding, listed.collect())
        });
        let mut seen = BTreeSet::new();
        let entries = findings.chain(self.report.unchecked.iter().map(for_unchecked));
        entries.filter(|entry| seen.insert(Suppression { reason: String::new(), ..entry.clone() })).collect()
    }
}

impl Suppression {
    /// The text of a file with these entries.
    pub fn to_toml(entries: &[Self]) -> Result<String> {
        Ok(format!("{HEADING}\n{}", toml::to_string(&Document { suppress: entries.to_vec() })?))
    }
}

fn for_finding(finding: &Finding, mut fingerprints: Vec<String>) -> Suppression {
    let fingerprint = match fingerprints.len() {
        1 => Fingerprints::One(fingerprints.remove(0)),
        _ => Fingerprints::Many(fingerprints),
    };
    let entry = Suppression {
        rule: Some(finding.rule.into()),
        kernel: finding.kernel.as_deref().map(short_name),
        fingerprint: Some(fingerprint),
        reason: format!("Not reviewed yet: {}: {}", words::whereabouts(finding), finding.message),
        ..Suppression::default()
    };
    // A function that is compiled separately may have the same race in several kernels.
    let holds = Entry::new(entry.clone(), Some(String::new()))
        .is_ok_and(|entry| finding.pairs.iter().all(|pair| matches(&entry, finding, pair).all(|it| it)));
    if holds { entry } else { Suppression { kernel: None, ..entry } }
}

fn for_unchecked(unchecked: &Unchecked) -> Suppression {
    Suppression {
        unchecked: Some(unchecked.kind.into()),
        // The star of a pointer would stand for any text.
        kernel: Some(unchecked.kernel.as_deref().unwrap_or_default().replace('*', "?")),
        reason: format!("Not reviewed yet: {}", unchecked.what),
        ..Suppression::default()
    }
}
