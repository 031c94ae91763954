//! Whether a slice tells the truth: it has the finding that was asked for, and none that its trace lacks.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use warptrace_analysis::evidence::Evidence;
use warptrace_analysis::{Family, Finding, Label, Rule, RuleSet, rules};
use warptrace_schema::Trace;

use crate::Analyze;

pub struct Judge<'a> {
    trace: &'a Trace,
    rules: &'a RuleSet,
    analyze: Analyze<'a>,
    /// The trace's findings, under the rules in `applied`: those that it has been analysed with so far.
    known: Vec<Finding>,
    applied: BTreeSet<&'static str>,
}

pub enum Judgement {
    /// With the target as the slice has it.
    Faithful(Option<Box<Finding>>),
    /// The cut lost or made a finding of this family.
    Differs(Family),
}

impl<'a> Judge<'a> {
    pub fn new(trace: &'a Trace, rules: &'a RuleSet, analyze: Analyze<'a>) -> Self {
        Self { trace, rules, analyze, known: Vec::new(), applied: BTreeSet::new() }
    }

    /// Analyses the trace, and gives its finding with this number.
    pub fn finding(&mut self, number: usize) -> Result<Finding> {
        self.known = (self.analyze)(self.trace, self.rules.clone())?.findings;
        self.applied.extend(rules::ALL.iter().filter(|rule| self.rules.contains(rule)).map(|rule| rule.name));
        self.known.iter().find(|finding| finding.number == number).cloned().with_context(|| {
            format!(
                "there is no finding {number}: the trace has {}, counted from 1. Give the --rules that `analyze` had.",
                self.known.len()
            )
        })
    }

    pub fn judge(&mut self, slice: &Trace, target: Option<&Finding>) -> Result<Judgement> {
        let mut findings = (self.analyze)(slice, self.rules.clone())?.findings;
        let mut kept = None;
        if let Some(target) = target {
            kept = findings.iter().find(|finding| is_same(target, finding)).cloned().map(Box::new);
            if kept.is_none() {
                return Ok(Judgement::Differs(target.family));
            }
        }
        findings.extend((self.analyze)(slice, "all".parse().map_err(anyhow::Error::msg)?)?.findings);
        // These need no second look at the whole trace. An allocation is never parted from its free, and a
        // cluster that loses writes to shared memory is checked for them only if that is the target.
        let unwritten = &rules::uninitialised_shared_read::RULE;
        let is_sure = |finding: &Finding| {
            is_of(Some(finding), &rules::leak::RULE)
                || (is_of(Some(finding), unwritten) && !is_of(target, unwritten))
        };
        findings.retain(|finding| !is_sure(finding) && !self.is_known(finding));
        if findings.iter().any(|finding| !self.applied.contains(finding.rule)) {
            let defaults = rules::ALL.iter().filter(|rule| rule.default).map(|rule| rule.name);
            self.applied.extend(defaults.chain(findings.iter().map(|finding| finding.rule)));
            let rules =
                Vec::from_iter(self.applied.iter().copied()).join(",").parse().map_err(anyhow::Error::msg)?;
            self.known.extend((self.analyze)(self.trace, rules)?.findings);
        }
        let made =
            findings.iter().filter(|finding| !self.is_known(finding)).map(|finding| finding.family).min();
        Ok(made.map_or(Judgement::Faithful(kept), Judgement::Differs))
    }

    /// Whether the trace has a finding of this rule at the places of the threads and work at fault.
    fn is_known(&self, finding: &Finding) -> bool {
        let is_at_fault = |(index, it): &(usize, &Evidence)| {
            *index == 0
                || (*index == 1 && it.warp.is_some())
                || (it.instruction.is_some() && it.seq.is_some())
        };

        finding.evidence.chunk_by(|a, b| a.instance == b.instance).all(|instance| {
            let sites = instance.iter().enumerate().filter(is_at_fault).filter_map(|(_, it)| it.site);
            self.known.iter().filter(|known| known.rule == finding.rule).any(|known| {
                sites.clone().all(|site| known.sites.iter().any(|label| alike(label, &finding.sites[site])))
            })
        })
    }
}

pub fn is_of(finding: Option<&Finding>, rule: &Rule) -> bool {
    finding.is_some_and(|finding| finding.rule == rule.name)
}

fn alike(a: &Label, b: &Label) -> bool {
    a.chain().eq(b.chain()) && (a.line.line != 0 || a.offset == b.offset)
}

fn is_same(target: &Finding, finding: &Finding) -> bool {
    // Any read looks uninitialised once its writer is cut away, so there the very bytes must be the same.
    let unwritten = [&rules::uninitialised_global_read::RULE, &rules::uninitialised_shared_read::RULE];
    let address = |finding: &Finding| finding.evidence.first().map(|it| it.address);
    // Findings at different places may have one fingerprint.
    let has_main_place =
        target.sites.first().is_none_or(|main| finding.sites.iter().any(|label| alike(label, main)));
    has_main_place
        && target.fingerprint() == finding.fingerprint()
        && (!unwritten.iter().any(|rule| is_of(Some(target), rule)) || address(target) == address(finding))
}
