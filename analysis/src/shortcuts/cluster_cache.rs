//! What the replays of clean clusters counted, by their [`Signature`](super::signature::Signature).
//!
//! Of the clusters with one signature, one is enough if it is clean, and was not so only because of the values that it
//! stored. Otherwise all are replayed.

use rustc_hash::FxHashMap;

use crate::order::assumptions::EQUAL_WRITES;
use crate::rules::Observations;

/// How many signatures are remembered.
const CAPACITY: usize = 1 << 14;

#[derive(Default)]
pub struct ClusterCache(FxHashMap<u64, Observations>);

impl ClusterCache {
    /// Whether a cluster whose replay observed this can stand for the others with its signature.
    pub fn can_stand_for_others(observed: &Observations) -> bool {
        observed.is_clean()
            && observed.caveats.assumed.keys().all(|(assumption, _)| *assumption != &EQUAL_WRITES)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, signature: u64) -> Option<&Observations> {
        self.0.get(&signature)
    }

    pub fn insert(&mut self, signature: u64, counted: Observations) {
        if self.0.len() >= CAPACITY {
            self.0.clear();
        }
        self.0.insert(signature, counted);
    }

    pub fn extend(&mut self, other: Self) {
        other.0.into_iter().for_each(|(signature, counted)| self.insert(signature, counted));
    }
}
