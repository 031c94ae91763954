//! A finding as an archive remembers it, and how such findings are compared.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use warptrace_analysis::{Finding, Former};
use warptrace_report::diff::Matcher;
use warptrace_report::words::whereabouts;

/// A finding in short. Only its pairs are compared; the rest is for people.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    /// See `Finding::fingerprint`.
    pub fingerprint: String,
    /// The fingerprints of its pairs of places. Release 0.1 stored none, and another kind of `fingerprint`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pairs: Vec<String>,
    /// The rule's name.
    pub rule: String,
    /// The outermost line of its main place, and its kernel.
    pub at: String,
    /// What is wrong, in a line.
    pub message: String,
}

impl From<&Finding> for Expected {
    fn from(finding: &Finding) -> Self {
        let mut pairs: Vec<String> = finding.pairs.iter().map(|pair| pair.fingerprint.clone()).collect();
        pairs.sort_unstable();
        Self {
            fingerprint: finding.fingerprint(),
            pairs,
            rule: finding.rule.into(),
            at: whereabouts(finding),
            message: finding.message.clone(),
        }
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}: {}", self.rule, self.at, self.message)
    }
}

/// How some findings differ from the expected ones.
pub struct Differences {
    /// For each finding, whether it has a pair that is not expected.
    pub is_new: Vec<bool>,
    /// The expected findings of which no pair is left.
    pub vanished: Vec<Expected>,
}

impl Differences {
    pub fn of(expected: &[Expected], findings: &[Finding]) -> Self {
        fn pairs(all: &[Expected]) -> Vec<(usize, &String)> {
            all.iter()
                .enumerate()
                .flat_map(|(index, it)| it.pairs.iter().map(move |pair| (index, pair)))
                .collect()
        }
        let expected = migrated(expected, findings);
        let found: Vec<Expected> = findings.iter().map(Expected::from).collect();
        let old = pairs(&expected);
        let new = pairs(&found);
        let mut matcher = Matcher::new(old.len(), new.len());
        // Of several that look alike, those whose place is the same go together.
        matcher.join(
            |at| Some((old[at].1, &expected[old[at].0].at)),
            |at| Some((new[at].1, &found[new[at].0].at)),
        );
        matcher.join(|at| Some(old[at].1), |at| Some(new[at].1));

        let mut is_new = vec![false; found.len()];
        new.iter().zip(matcher.new).for_each(|(&(finding, _), is_matched)| is_new[finding] |= !is_matched);
        let mut is_left = vec![false; expected.len()];
        old.iter().zip(matcher.old).for_each(|(&(finding, _), is_matched)| is_left[finding] |= is_matched);
        let vanished = expected.iter().zip(is_left).filter(|(_, is_left)| !is_left).map(|(it, _)| it.clone());
        Self { is_new, vanished: vanished.collect() }
    }
}

/// Replaces each expectation of release 0.1 by those pairs of `findings` that it stood for. One that stands for none
/// stays as it is.
///
/// That release made one finding of some that are now several, and made notes of what may follow from a finding.
pub fn migrated(expected: &[Expected], findings: &[Finding]) -> Vec<Expected> {
    let (old, mut current): (Vec<_>, Vec<_>) = expected.iter().cloned().partition(|it| it.pairs.is_empty());
    if old.is_empty() {
        return current;
    }
    // Each finding of that release, with the first of today's that is part of it.
    let mut formers = BTreeMap::<&Former, &Finding>::new();
    for finding in findings {
        for former in finding.pairs.iter().flat_map(|pair| &pair.former) {
            formers.entry(former).or_insert(finding);
        }
    }
    let formers = Vec::from_iter(formers);
    let place = |at: usize| whereabouts(formers[at].1);
    let mut matcher = Matcher::new(old.len(), formers.len());
    matcher.join(
        |at| Some((&old[at].fingerprint, old[at].at.clone())),
        |at| Some((&formers[at].0.fingerprint, place(at))),
    );
    matcher.join(|at| Some(&old[at].fingerprint), |at| Some(&formers[at].0.fingerprint));
    // A rule may label further places now, which changes the hash. With one example, no new bug can have joined it.
    matcher.join(
        |at| Some((old[at].rule.as_str(), old[at].at.clone())),
        |at| (formers[at].0.examples == 1).then(|| (formers[at].1.rule, place(at))),
    );

    let known: BTreeSet<&Former> =
        formers.iter().zip(&matcher.new).filter(|(_, is_matched)| **is_matched).map(|(it, _)| it.0).collect();
    for finding in findings {
        let pairs = finding.pairs.iter().filter(|pair| match &pair.former {
            Some(former) => known.contains(former),
            None => !known.is_empty(),
        });
        let mut pairs: Vec<String> = pairs.map(|pair| pair.fingerprint.clone()).collect();
        pairs.sort_unstable();
        if !pairs.is_empty() {
            current.push(Expected { pairs, ..Expected::from(finding) });
        }
    }
    current.extend(old.into_iter().zip(matcher.old).filter(|(_, is_matched)| !is_matched).map(|(it, _)| it));
    current
}
