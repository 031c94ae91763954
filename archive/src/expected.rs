//! A finding as an archive remembers it.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use warptrace_analysis::{Finding, Label, short_name};

/// A finding in short. Only the fingerprint is compared; the rest is for people.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    /// See `Finding::fingerprint`.
    pub fingerprint: String,
    /// The rule's name.
    pub rule: String,
    /// The outermost line of its main place, and its kernel.
    pub at: String,
    /// What is wrong, in a line.
    pub message: String,
}

impl From<&Finding> for Expected {
    fn from(finding: &Finding) -> Self {
        let line =
            finding.sites.first().map(Label::chain).and_then(Iterator::last).filter(|line| line.line != 0);
        let line =
            line.map(|line| format!("{}:{}", line.file.rsplit('/').next().unwrap_or_default(), line.line));
        let at: Vec<String> = line.into_iter().chain(finding.kernel.as_deref().map(short_name)).collect();
        Self {
            fingerprint: finding.fingerprint(),
            rule: finding.rule.into(),
            at: if at.is_empty() { "the host".into() } else { at.join(" in ") },
            message: finding.message.clone(),
        }
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}: {}", self.rule, self.at, self.message)
    }
}

/// Those of `ours` that are left when each has been paired with one of `theirs` that has its fingerprint.
pub fn unmatched(ours: &[Expected], theirs: &[Expected]) -> Vec<Expected> {
    let mut surplus = HashMap::<&str, isize>::new();
    let mut places = HashMap::<(&str, &str), isize>::new();
    for (side, step) in [(ours, 1), (theirs, -1)] {
        for finding in side {
            *surplus.entry(&finding.fingerprint).or_default() += step;
            *places.entry((&finding.fingerprint, &finding.at)).or_default() += step;
        }
    }
    // Of several that look alike, those are left whose place the other side lacks.
    let mut left = Vec::new();
    for finding in ours {
        let surplus = surplus.entry(&finding.fingerprint).or_default();
        let here = places.entry((&finding.fingerprint, &finding.at)).or_default();
        if *surplus > 0 && *here > 0 {
            (*surplus, *here) = (*surplus - 1, *here - 1);
            left.push(finding.clone());
        }
    }
    left
}
