//! Analyses entries again, and compares their findings with the expected ones.
//!
//! An entry's result depends on nothing but the entry: not on the others, the backend or the machine.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;
use warptrace_analysis::{Assumed, Finding, Options, Report, Rule, ShortcutSet, Unchecked, analyze};
use warptrace_report::{Baseline, Outcome, Suppressed, Suppressions, Verdict};
use warptrace_schema::Trace;

use crate::expected::{Differences, migrated};
use crate::{Archive, Criteria, Entry, Expected, Progress, Selection, entry};

/// How to check.
#[derive(Clone, Default)]
pub struct Checking {
    /// What to judge by, in place of each entry's own criteria or beside them.
    pub criteria: Criteria,
    /// The shortcuts that the analysis may take.
    pub shortcuts: ShortcutSet,
    /// Whether to store what is found, and those criteria, as each entry's expectation.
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
    /// The run is incomplete, and either has no findings or was complete before.
    Incomplete,
    /// Something was not checked, and no suppression accepts that.
    Unchecked,
    /// The entry could not be analysed.
    #[default]
    Error,
}

impl Status {
    fn verdict(self) -> Verdict {
        Verdict::of(self == Self::Changed, matches!(self, Self::Unchanged | Self::Accepted))
    }
}

/// The result for one entry.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Checked {
    /// The entry's name.
    pub name: String,
    /// How it came out.
    pub status: Status,
    /// What that means for the exit status.
    pub verdict: Verdict,
    /// Why it could not be analysed, or its changes could not be accepted.
    pub error: Option<String>,
    /// As in the report.
    pub complete: bool,
    /// As in the report.
    pub incomplete: Vec<String>,
    /// Found, and neither expected nor suppressed.
    pub new: Vec<Expected>,
    /// Expected, and not found.
    pub vanished: Vec<Expected>,
    /// The report's findings, but for the suppressed ones.
    pub findings: Vec<Finding>,
    /// Those.
    pub suppressed: Vec<Suppressed<Finding>>,
    /// What was not checked, unless a suppression accepts it.
    pub unchecked: Vec<Unchecked>,
    /// As in the report.
    pub assumed: Vec<Assumed>,
}

impl Archive {
    /// Checks the chosen entries, checksums included, and gives the results in the order of their names.
    pub fn check(&self, selection: &Selection, how: &Checking, progress: Progress) -> Result<Vec<Checked>> {
        how.criteria.validate()?;
        let outcomes = self.each(selection, progress, |entry| self.check_entry(entry, how))?;
        let results = outcomes.into_iter().map(|(name, result)| {
            let failed = |error| Checked { error: Some(format!("{error:#}")), ..Checked::default() };
            Checked { name, ..result.unwrap_or_else(failed) }
        });
        Ok(results.collect())
    }

    fn check_entry(&self, entry: &Entry, how: &Checking) -> Result<Checked> {
        let mut updated = entry.clone();
        how.criteria.apply_to(&mut updated);
        let options = Options { shortcuts: how.shortcuts, ..updated.options()? };
        let (findings, outcome) = self.analyze_entry(entry, &options, |trace, report| {
            Ok((report.findings.clone(), how.criteria.judge(&mut updated, trace, &options, report)?))
        })?;
        // A rule that this run leaves out has not lost its findings, unless they are about to be overwritten.
        let is_judged = |expected: &&Expected| {
            how.criteria.rules.is_none()
                || how.accept
                || Rule::named(&expected.rule).is_ok_and(|rule| options.rules.contains(rule))
        };
        let expected: Vec<Expected> = entry.expected.iter().filter(is_judged).cloned().collect();
        let Differences { is_new, vanished } = Differences::of(&expected, &findings);
        let Outcome { report, suppressed, .. } = outcome;
        let new = report.findings.iter().filter(|finding| is_new[finding.number - 1]);
        let new: Vec<Expected> = new.map(Expected::from).collect();
        let changed = !(new.is_empty() && vanished.is_empty());

        // The rest of a run that was cut short may have had the findings that seem to have vanished.
        let would_lose = !report.incomplete.is_empty() && !vanished.is_empty();
        updated.expect(&report);
        let accepted = how.accept && !would_lose && (changed || !updated.expects_as(entry));
        if accepted {
            let stored =
                self.store.swap(&entry::key(&entry.name), Some(&entry.stored), updated.to_bytes()?)?;
            ensure!(stored, "its expectations were not stored, because it was being changed");
        }
        let is_known_to_end_early = !report.findings.is_empty() && (!entry.complete || accepted);
        let status = if changed && !accepted {
            Status::Changed
        } else if !report.incomplete.is_empty() && !is_known_to_end_early {
            Status::Incomplete
        } else if !report.unchecked.is_empty() {
            Status::Unchecked
        } else if accepted {
            Status::Accepted
        } else {
            Status::Unchanged
        };
        let error = (how.accept && would_lose).then(|| {
            "not accepted: an incomplete trace cannot show that a finding is gone. Replace it with a whole run, or \
             remove the entry and add it again."
                .into()
        });
        let Report { complete, incomplete, findings, unchecked, assumed, .. } = report;
        let name = entry.name.clone();
        Ok(Checked {
            name,
            status,
            verdict: status.verdict(),
            error,
            complete,
            incomplete,
            new,
            vanished,
            findings,
            suppressed,
            unchecked,
            assumed,
        })
    }

    /// Gives `then` an entry's trace, with its checksum verified, and its report.
    fn analyze_entry<T: Send>(
        &self,
        entry: &Entry,
        options: &Options,
        then: impl FnOnce(&Trace, Report) -> Result<T> + Send,
    ) -> Result<T> {
        let fetched = self.fetch(entry)?;
        // One hand-over to the pool, in place of one for each parallel step.
        let run = || {
            rayon::scope(|_| {
                let trace = Trace::open(&fetched.folder)?;
                then(&trace, analyze(&trace, options)?)
            })
        };
        let result = catch_unwind(AssertUnwindSafe(run)).map_err(|_| anyhow!("its analysis crashed"))?;
        result.map_err(|error| {
            anyhow!(format!("{error:#}").replace(&*fetched.folder.to_string_lossy(), &entry.path))
        })
    }

    /// An entry's expectations in today's form. Those of release 0.1 take an analysis of its trace.
    pub(crate) fn expectations(&self, entry: &Entry) -> Result<Vec<Expected>> {
        if entry.expected.iter().all(|expected| !expected.pairs.is_empty()) {
            return Ok(entry.expected.clone());
        }
        self.analyze_entry(entry, &entry.options()?, |_, report| {
            Ok(migrated(&entry.expected, &report.findings))
        })
    }

    /// An entry as a baseline, and its suppressions. A finding of its trace that `check` would call new is no part of
    /// the baseline, since nobody has accepted it.
    pub fn into_baseline(
        self,
        name: &str,
        analyze: impl FnOnce(&Trace) -> Result<Report>,
    ) -> Result<(Baseline, Suppressions)> {
        let entry = self.entry(name)?.ok_or_else(|| self.unknown(name))?;
        let trace = self.into_trace_of(&entry)?;
        let mut report = analyze(&trace)?;
        let rules = entry.options()?.rules;
        let Differences { is_new, .. } = Differences::of(&entry.expected, &report.findings);
        let judged: BTreeSet<&str> = warptrace_analysis::rules::ALL
            .iter()
            .filter(|rule| rules.contains(rule))
            .map(|rule| rule.name)
            .collect();
        report.findings.retain(|finding| !(is_new[finding.number - 1] && judged.contains(finding.rule)));
        Ok((Baseline { trace, report }, entry.own_suppressions()?))
    }
}
