//! Works out what suppressions hide.
//!
//! A finding is hidden only if entries cover every one of its pairs of places, in every kernel, test and NVTX range
//! in which that pair was seen. Several entries may share that work.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;
use warptrace_analysis::{Finding, Pair, Report, RuleSet, Unchecked};

use super::entry::Entry;
use super::{Suppressed, Suppression, Suppressions};
use crate::words;

/// What was taken out of a report, and by which of the user's entries.
#[derive(Default)]
pub struct Hidden {
    pub findings: Vec<Suppressed<Finding>>,
    pub unchecked: Vec<Suppressed<Unchecked>>,
    pub used: Vec<Suppression>,
    pub unused: Vec<String>,
}

/// A finding's position, and those of some of its pairs.
type Target = (usize, Range<usize>);

/// What each fingerprint stands for: a pair, or a whole finding.
pub fn by_fingerprint<'a>(findings: impl Iterator<Item = &'a Finding>) -> FxHashMap<String, Vec<Target>> {
    let mut targets = FxHashMap::<_, Vec<_>>::default();
    for (index, finding) in findings.enumerate() {
        for (at, pair) in finding.pairs.iter().enumerate() {
            targets.entry(pair.fingerprint.clone()).or_default().push((index, at..at + 1));
        }
        if finding.pairs.len() > 1 {
            targets.entry(finding.fingerprint()).or_default().push((index, 0..finding.pairs.len()));
        }
    }
    targets
}

/// Whether an entry matches each setting of each sighting of a pair.
pub fn matches<'a>(entry: &'a Entry, finding: &'a Finding, pair: &'a Pair) -> impl Iterator<Item = bool> {
    pair.sightings.iter().flat_map(move |sighting| {
        let is_its_code = entry.matches_code(finding, pair, sighting);
        sighting.settings.iter().map(move |setting| is_its_code && entry.matches_setting(sighting, setting))
    })
}

/// For each pair of a finding, the first entry that covers each of the things that [`matches`] goes through.
struct Cover(Vec<Vec<Option<usize>>>);

impl Cover {
    fn none(finding: &Finding) -> Self {
        let settings = |pair: &Pair| pair.sightings.iter().map(|sighting| sighting.settings.len()).sum();
        Self(finding.pairs.iter().map(|pair| vec![None; settings(pair)]).collect())
    }

    /// Returns whether the entry matches anything.
    fn add(&mut self, (number, entry): (usize, &Entry), finding: &Finding, pairs: Range<usize>) -> bool {
        let mut is_used = false;
        for at in pairs {
            for (slot, is_match) in self.0[at].iter_mut().zip(matches(entry, finding, &finding.pairs[at])) {
                if is_match {
                    slot.get_or_insert(number);
                    is_used = true;
                }
            }
        }
        is_used
    }

    fn uncovered_pairs(&self) -> Vec<usize> {
        (0..self.0.len()).filter(|&at| self.0[at].contains(&None)).collect()
    }

    fn entries(&self) -> BTreeSet<usize> {
        self.0.iter().flatten().flatten().copied().collect()
    }
}

impl Suppressions {
    /// Takes what the entries cover out of a report. A finding that they cover in part gets a note that says so.
    pub(crate) fn apply(&self, report: &mut Report, rules: &RuleSet) -> Hidden {
        let mut hidden = Hidden::default();
        let (covers, mut is_used) = self.cover(&mut report.findings);
        for (mut finding, cover) in std::mem::take(&mut report.findings).into_iter().zip(covers) {
            let entries = cover.entries();
            let uncovered = cover.uncovered_pairs();
            if entries.is_empty() {
                report.findings.push(finding);
            } else if uncovered.is_empty() {
                hidden.findings.push(self.suppressed(finding, entries));
            } else {
                let rest = words::pairs(&finding, &uncovered);
                finding
                    .notes
                    .push(format!("suppressions cover only a part of it, and not every instance at {rest}"));
                report.findings.push(finding);
            }
        }
        for unchecked in std::mem::take(&mut report.unchecked) {
            let entries: BTreeSet<usize> =
                (0..self.0.len()).filter(|&at| self.0[at].accepts(&unchecked)).collect();
            entries.iter().for_each(|&at| is_used[at] = true);
            match entries.first() {
                Some(&first) => hidden.unchecked.push(self.suppressed(unchecked, [first].into())),
                None => report.unchecked.push(unchecked),
            }
        }
        for (entry, is_used) in self.0.iter().zip(is_used) {
            let Some(origin) = &entry.origin else { continue };
            if is_used {
                hidden.used.push(entry.written.clone());
            } else if entry.rule.is_none_or(|rule| rules.contains(rule)) {
                hidden.unused.push(format!("{origin}: {}", entry.written.reason));
            }
        }
        hidden
    }

    /// The cover of each finding, and whether each entry matches anything.
    fn cover(&self, findings: &mut [Finding]) -> (Vec<Cover>, Vec<bool>) {
        let mut covers: Vec<Cover> = findings.iter().map(Cover::none).collect();
        let mut is_used = vec![false; self.0.len()];
        let by_fingerprint = by_fingerprint(findings.iter());
        for (number, entry) in self.0.iter().enumerate() {
            let mut targets: Vec<Target> = Vec::new();
            if entry.fingerprints.is_empty() {
                targets.extend(findings.iter().map(|finding| 0..finding.pairs.len()).enumerate());
            }
            for (fingerprint, &listed) in &entry.fingerprints {
                let is_match = |(index, pairs): &&Target| {
                    let finding = &findings[*index];
                    finding.pairs[pairs.clone()].iter().any(|pair| matches(entry, finding, pair).any(|it| it))
                };
                let alike: Vec<&Target> =
                    by_fingerprint.get(fingerprint).into_iter().flatten().filter(is_match).collect();
                if alike.len() <= listed {
                    targets.extend(alike.into_iter().cloned());
                    continue;
                }
                // One of them is new, and nothing says which.
                is_used[number] = true;
                let note = format!(
                    "{} pairs of places have the fingerprint {fingerprint}; a suppression lists it for {listed}",
                    alike.len()
                );
                for (index, _) in alike {
                    if !findings[*index].notes.contains(&note) {
                        findings[*index].notes.push(note.clone());
                    }
                }
            }
            for (index, pairs) in targets {
                is_used[number] |= covers[index].add((number, entry), &findings[index], pairs);
            }
        }
        (covers, is_used)
    }

    fn suppressed<T>(&self, item: T, entries: BTreeSet<usize>) -> Suppressed<T> {
        let entries = || entries.iter().map(|&at| &self.0[at]);
        let mut reasons: Vec<&str> = entries().map(|entry| entry.written.reason.as_str()).collect();
        reasons.dedup();
        Suppressed {
            item,
            reason: reasons.join("; "),
            built_in: entries().all(|entry| entry.origin.is_none()),
        }
    }
}
