//! One mistake with an mbarrier shows in several ways: too low a count also lets a phase run ahead, and a barrier
//! that is not there also hangs. So each barrier reports only its likeliest cause. The likeliest in the whole cluster
//! may in turn be why the other barriers look wrong, and theirs are marked as following from it.

use crate::rules::reporter::Reporter;
use crate::rules::{DedupKey, Diagnostic};
use crate::trace::SharedAddress;

/// From the likeliest cause to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Lifetime,
    Bytes,
    Stale,
    Surplus,
    Overrun,
    Starved,
}

struct Suspicion {
    cause: Cause,
    key: DedupKey,
    /// The barriers on which it was seen.
    barriers: Vec<SharedAddress>,
    first: Diagnostic,
}

#[derive(Default)]
pub struct Suspicions(Vec<Suspicion>);

impl Suspicions {
    #[cold]
    pub fn add(
        &mut self,
        reporter: &Reporter,
        (cause, barrier): (Cause, SharedAddress),
        key: DedupKey,
        describe: impl FnOnce() -> Diagnostic,
    ) {
        if !reporter.rules.contains(key.rule) {
            return;
        }
        match self.0.iter_mut().find(|known| known.key == key) {
            Some(known) if known.barriers.contains(&barrier) => {}
            Some(known) => known.barriers.push(barrier),
            None => self.0.push(Suspicion { cause, key, barriers: vec![barrier], first: describe() }),
        }
    }

    pub fn report(&self, reporter: &mut Reporter) {
        for suspicion in &self.0 {
            let mut likelier = self.0.iter().filter(|other| other.cause < suspicion.cause);
            let is_explained = |barrier| likelier.clone().any(|other| other.barriers.contains(barrier));
            if !suspicion.barriers.iter().all(is_explained) {
                let key = DedupKey { downstream: likelier.next().is_some(), ..suspicion.key };
                reporter.report(key, |_| suspicion.first.clone());
            }
        }
    }
}
