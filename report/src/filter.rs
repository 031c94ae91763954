//! Narrows a report to some kernels and tests.
//!
//! The whole trace is analysed first, so a race between a chosen launch and any other is still found.

use std::collections::BTreeSet;

use anyhow::Result;
use regex::Regex;
use rustc_hash::FxHashMap;
use warptrace_analysis::{Finding, Report, Sighting};
use warptrace_schema::{Kernel, Launch, Trace};

/// The launches that are asked about. An empty list narrows nothing.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Patterns for any part of a kernel's demangled name.
    pub kernels: Vec<Regex>,
    /// Patterns for any part of a pytest test's name.
    pub tests: Vec<Regex>,
}

fn any_matches(patterns: &[Regex], text: &str) -> bool {
    patterns.is_empty() || (!text.is_empty() && patterns.iter().any(|pattern| pattern.is_match(text)))
}

impl Filter {
    /// Whether a finding happened in a chosen launch.
    pub fn keeps(&self, finding: &Finding) -> bool {
        let is_chosen = |sighting: &Sighting| {
            sighting.settings.iter().any(|setting| {
                any_matches(&self.tests, &setting.test)
                    && sighting.kernels(setting).any(|kernel| any_matches(&self.kernels, kernel))
            })
        };
        finding.pairs.iter().flat_map(|pair| &pair.sightings).any(is_chosen)
    }

    /// Takes out the findings and unchecked things of other launches, and returns the number of those findings.
    pub(crate) fn apply(&self, trace: &Trace, report: &mut Report) -> Result<usize> {
        if self.kernels.is_empty() && self.tests.is_empty() {
            return Ok(0);
        }
        let mut names = FxHashMap::default();
        trace.visit(|kernel: Kernel| {
            if kernel.entry {
                names.insert(kernel.id, kernel.name);
            }
        })?;
        let mut chosen = BTreeSet::new();
        trace.visit(|launch: Launch| {
            if launch.recorded && any_matches(&self.tests, &launch.test) {
                chosen.insert(launch.kernel);
            }
        })?;
        let (chosen, others): (FxHashMap<_, _>, FxHashMap<_, _>) =
            names.iter().partition(|(id, name)| chosen.contains(id) && any_matches(&self.kernels, name));
        if chosen.is_empty() {
            report.incomplete.push("no recorded launch matches --kernel and --test".into());
        }
        // Several processes or modules may have a kernel of one name.
        let chosen: BTreeSet<&String> = chosen.into_values().collect();
        let others: BTreeSet<&String> = others.into_values().filter(|name| !chosen.contains(name)).collect();
        report
            .unchecked
            .retain(|unchecked| unchecked.kernel.as_ref().is_none_or(|name| !others.contains(name)));
        Ok(report.findings.extract_if(.., |finding| !self.keeps(finding)).count())
    }
}
