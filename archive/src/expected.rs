//! A finding as an archive remembers it.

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
