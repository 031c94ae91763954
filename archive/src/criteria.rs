//! What an entry is judged by: its rules, the assumptions that it does without, and its suppressions.

use anyhow::Result;
use warptrace_analysis::{Assumption, AssumptionSet, Options, Report, RuleSet};
use warptrace_report::{Gate, Outcome, Suppressions};
use warptrace_schema::Trace;

use crate::{Entry, Expected};

/// Changes to what an entry is judged by. What is not given stays as the entry has it.
#[derive(Clone, Default)]
pub struct Criteria {
    /// Rules in place of the entry's, as for `--rules`.
    pub rules: Option<String>,
    /// Further assumptions to do without.
    pub no_assume: Vec<&'static Assumption>,
    /// Further suppressions. An entry keeps those that match something in its trace.
    pub suppressions: Suppressions,
}

fn rule_set(rules: &str) -> Result<RuleSet> {
    rules.parse().map_err(anyhow::Error::msg)
}

impl Criteria {
    pub(crate) fn validate(&self) -> Result<()> {
        self.rules.as_deref().map_or(Ok(()), |rules| rule_set(rules).map(drop))
    }

    /// Gives an entry these rules and assumptions.
    pub(crate) fn apply_to(&self, entry: &mut Entry) {
        if let Some(rules) = &self.rules {
            entry.rules.clone_from(rules);
        }
        entry.no_assume.extend(self.no_assume.iter().map(|assumption| assumption.name.into()));
    }

    /// Judges a report by an entry's suppressions and these, and adds those that match something to the entry.
    pub(crate) fn judge(
        &self,
        entry: &mut Entry,
        trace: &Trace,
        options: &Options,
        report: Report,
    ) -> Result<Outcome> {
        let mut gate = Gate::default();
        gate.suppressions.extend(entry.own_suppressions()?);
        gate.suppressions.extend(self.suppressions.clone());
        let outcome = gate.judge(trace, &options.rules, report)?;
        for used in &outcome.used_suppressions {
            if !entry.suppressions.contains(used) {
                entry.suppressions.push(used.clone());
            }
        }
        Ok(outcome)
    }
}

impl Entry {
    /// Those under which its findings are expected.
    pub fn options(&self) -> Result<Options> {
        let dropped: Result<Vec<_>, String> =
            self.no_assume.iter().map(|name| Assumption::named(name)).collect();
        let assumptions = AssumptionSet::without(dropped.map_err(anyhow::Error::msg)?);
        Ok(Options { rules: rule_set(&self.rules)?, assumptions, ..Options::default() })
    }

    pub(crate) fn own_suppressions(&self) -> Result<Suppressions> {
        Suppressions::from_entries(&self.suppressions, &format!("the entry {}", self.name))
    }

    /// Expects what a judged report shows.
    pub(crate) fn expect(&mut self, report: &Report) {
        self.complete = report.incomplete.is_empty();
        self.expected = report.findings.iter().map(Expected::from).collect();
    }

    /// Whether two entries expect the same pairs by the same criteria.
    pub(crate) fn expects_as(&self, other: &Self) -> bool {
        self.expected.iter().map(|it| &it.pairs).eq(other.expected.iter().map(|it| &it.pairs))
            && (self.complete, &self.rules, &self.no_assume, &self.suppressions)
                == (other.complete, &other.rules, &other.no_assume, &other.suppressions)
    }
}
