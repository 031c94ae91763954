//! Findings that will be suppressed wherever in a kernel they are, so that no time need be spent on their instances.

use std::fmt;

use warptrace_schema::Launch;

use crate::rules::{Family, Observations, Rule};
use crate::trace::Program;

/// Is given a rule, a kernel's name, and the library that it came from.
type Test = dyn Fn(&'static Rule, &str, &str) -> bool + Send + Sync;

/// Which rules are waived in which kernels. By default none is.
///
/// Races in shared memory and misused copies can be waived. They are then reported only from the first cluster of each
/// launch, and from clusters that have other findings too. The rest can be skipped as twins of one another.
#[derive(Default)]
pub struct Waivers(Option<Box<Test>>);

impl Waivers {
    /// `test` is given a rule, a kernel's name, and the library that it came from.
    pub fn new(test: impl Fn(&'static Rule, &str, &str) -> bool + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(test)))
    }

    /// Whether all the findings of one of a launch's clusters are waived.
    pub(crate) fn cover(&self, program: &Program, launch: &Launch, observed: &Observations) -> bool {
        let Some(test) = &self.0 else { return false };
        observed.diagnostics.keys().all(|key| {
            matches!(key.rule.family, Family::Race | Family::Async)
                && test(key.rule, &program.kernel_of(launch).name, &launch.library)
        })
    }
}

impl fmt::Debug for Waivers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waivers").finish_non_exhaustive()
    }
}
