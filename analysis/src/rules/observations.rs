//! What the rules have seen so far, before it is grouped into findings.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};

use super::{Diagnostic, Rule};
use crate::order::Caveats;
use crate::trace::{At, LaunchId};

/// Under this name, serde does not take the reference for one into what it reads.
type Stored = &'static Rule;

/// What makes two instances the same mistake: the rule, and the places at its heart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DedupKey {
    pub rule: Stored,
    pub places: [At; 2],
    /// Whether it happened where a barrier was misused too, which is then the likelier cause.
    pub downstream: bool,
}

impl DedupKey {
    pub fn new(rule: &'static Rule, first: impl Into<At>, second: impl Into<At>) -> Self {
        let mut places = [first.into(), second.into()];
        places.sort_unstable();
        Self { rule, places, downstream: false }
    }
}

/// The launch and cluster in which something happened. A host operation has its place in time instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Origin {
    Cluster {
        launch: LaunchId,
        cluster: u32,
    },
    /// For what a row shows by itself. Naming the warp keeps the example the same wherever files end.
    Warp {
        launch: LaunchId,
        block: u32,
        warp: u32,
    },
    Launch(LaunchId),
    Host(u64),
}

impl Origin {
    pub fn launch(self) -> Option<LaunchId> {
        match self {
            Self::Cluster { launch, .. } | Self::Warp { launch, .. } | Self::Launch(launch) => Some(launch),
            Self::Host(_) => None,
        }
    }

    /// The order of findings: by launch, and then what only the host did.
    pub fn rank(self) -> (LaunchId, Self) {
        (self.launch().unwrap_or(LaunchId(u32::MAX)), self)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instances {
    /// The earliest, whichever thread came upon it.
    pub origin: Origin,
    pub example: Diagnostic,
    pub count: u64,
    pub clusters: u64,
}

/// All that an analysis, or a part of one, has found. Merging is commutative.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Observations {
    pub diagnostics: BTreeMap<DedupKey, Instances>,
    pub caveats: Caveats,
    pub async_operations: u64,
    pub barrier_phases: u64,
    /// Where the warps of a cluster that never finished were.
    pub stopped: Option<(Origin, Vec<String>)>,
}

impl Observations {
    /// Counts an instance. It is put into words only if it is the earliest so far.
    pub fn add(&mut self, key: DedupKey, origin: Origin, describe: impl FnOnce() -> Diagnostic) {
        match self.diagnostics.entry(key) {
            Entry::Vacant(slot) => {
                let clusters = u64::from(matches!(origin, Origin::Cluster { .. }));
                slot.insert(Instances { origin, example: describe(), count: 1, clusters });
            }
            Entry::Occupied(slot) => {
                let known = slot.into_mut();
                known.count += 1;
                if origin < known.origin {
                    (known.origin, known.example) = (origin, describe());
                }
            }
        }
    }

    /// Adds all that is no diagnostic.
    #[inline]
    pub fn add_counts(&mut self, other: &Self) {
        self.caveats.add(&other.caveats);
        self.async_operations += other.async_operations;
        self.barrier_phases += other.barrier_phases;
    }

    pub fn merge(&mut self, other: Self) {
        self.add_counts(&other);
        other.diagnostics.into_iter().for_each(|(key, instances)| self.merge_instances(key, instances));
        self.stopped = self.stopped.take().into_iter().chain(other.stopped).min();
    }

    pub fn merge_instances(&mut self, key: DedupKey, mut new: Instances) {
        if let Some(old) = self.diagnostics.remove(&key) {
            let (count, clusters) = (old.count + new.count, old.clusters + new.clusters);
            new = Instances { count, clusters, ..if old.origin <= new.origin { old } else { new } };
        }
        self.diagnostics.insert(key, new);
    }
}
