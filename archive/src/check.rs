//! Analyses entries again, and compares their findings with the expected ones.
//!
//! An entry's result depends on nothing but the entry: not on the others, the backend or the machine.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;
use warptrace_analysis::{Finding, Options, Report, Rule, RuleSet, analyze};
use warptrace_schema::Trace;

use crate::expected::unmatched;
use crate::{Archive, Entry, Expected, Progress, Selection, entry};

/// How to check.
#[derive(Clone, Debug, Default)]
pub struct Checking {
    /// Rules to apply in place of each entry's own.
    pub rules: Option<String>,
    /// Whether to store what is found, and those rules, as each entry's expectation.
    pub accept: bool,
}

/// How an entry's check came out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The findings are the expected ones.
    Unchanged,
    /// Some are new or have vanished.
    Changed,
    /// They had changed, and are now the expected ones.
    Accepted,
    /// The report is incomplete, and either has no findings or was complete before.
    Incomplete,
    /// The entry could not be analysed.
    #[default]
    Error,
}

/// The result for one entry.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Checked {
    /// The entry's name.
    pub name: String,
    /// How it came out.
    pub status: Status,
    /// Why it could not be analysed.
    pub error: Option<String>,
    /// As in the report.
    pub complete: bool,
    /// As in the report.
    pub incomplete: Vec<String>,
    /// Found, and not expected.
    pub new: Vec<Expected>,
    /// Expected, and not found.
    pub vanished: Vec<Expected>,
    /// All of the report's findings.
    pub findings: Vec<Finding>,
}

pub fn rule_set(rules: &str) -> Result<RuleSet> {
    rules.parse().map_err(anyhow::Error::msg)
}

impl Archive {
    /// Checks the chosen entries, checksums included, and gives the results in the order of their names.
    pub fn check(&self, selection: &Selection, how: &Checking, progress: Progress) -> Result<Vec<Checked>> {
        how.rules.as_deref().map(rule_set).transpose()?;
        let outcomes = self.each(selection, progress, |entry| self.check_entry(entry, how))?;
        let results = outcomes.into_iter().map(|(name, result)| {
            let failed = |error| Checked { error: Some(format!("{error:#}")), ..Checked::default() };
            Checked { name, ..result.unwrap_or_else(failed) }
        });
        Ok(results.collect())
    }

    fn check_entry(&self, entry: &Entry, how: &Checking) -> Result<Checked> {
        let rules = how.rules.as_ref().unwrap_or(&entry.rules);
        let options = Options { rules: rule_set(rules)?, ..Options::default() };
        let Report { complete, incomplete, findings, .. } = self.report(entry, &options)?;
        let found: Vec<Expected> = findings.iter().map(Expected::from).collect();
        // A rule that this run leaves out has not lost its findings, unless they are about to be overwritten.
        let is_judged = |expected: &&Expected| {
            how.rules.is_none()
                || how.accept
                || Rule::named(&expected.rule).is_ok_and(|rule| options.rules.contains(rule))
        };
        let expected: Vec<Expected> = entry.expected.iter().filter(is_judged).cloned().collect();
        let (new, vanished) = (unmatched(&found, &expected), unmatched(&expected, &found));

        let changed = !(new.is_empty() && vanished.is_empty());
        let accepted = how.accept && (changed || complete != entry.complete || *rules != entry.rules);
        if accepted {
            let updated = Entry { expected: found, complete, rules: rules.clone(), ..entry.clone() };
            let stored =
                self.store.swap(&entry::key(&entry.name), Some(&entry.stored), updated.to_bytes()?)?;
            ensure!(stored, "its expectations were not stored, because it was being changed");
        }
        let status = if changed && !accepted {
            Status::Changed
        } else if !complete && (findings.is_empty() || (entry.complete && !accepted)) {
            Status::Incomplete
        } else if accepted {
            Status::Accepted
        } else {
            Status::Unchanged
        };
        Ok(Checked { status, complete, incomplete, new, vanished, findings, ..Checked::default() })
    }

    fn report(&self, entry: &Entry, options: &Options) -> Result<Report> {
        let fetched = self.fetch(entry)?;
        // One hand-over to the pool, in place of one for each parallel step.
        let run = || rayon::scope(|_| analyze(&Trace::open(&fetched.folder)?, options));
        let report = catch_unwind(AssertUnwindSafe(run)).map_err(|_| anyhow!("its analysis crashed"))?;
        report.map_err(|error| {
            anyhow!(error.to_string().replace(&*fetched.folder.to_string_lossy(), &entry.path))
        })
    }
}
