//! What the rules have seen so far, before it is grouped into findings.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::tensor_maps::MapUses;
use super::{Diagnostic, Rule};
use crate::order::Caveats;
use crate::trace::unchecked::UNEXPLAINED_WAIT;
use crate::trace::{At, LaunchId};

/// Under this name, serde does not take the reference for one into what it reads.
type Stored = &'static Rule;

/// What makes two instances the same mistake: the rule, and the places at its heart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DedupKey {
    pub rule: Stored,
    pub places: [At; 2],
    /// For each place, the host call stack that is part of the cause; 0 if none is.
    pub calls: [u32; 2],
    /// Whether it happened where a barrier was misused too, which is then the likelier cause.
    pub downstream: bool,
}

impl DedupKey {
    pub fn new(rule: &'static Rule, first: impl Into<At>, second: impl Into<At>) -> Self {
        let mut places = [first.into(), second.into()];
        places.sort_unstable();
        Self::directed(rule, places, [0, 0])
    }

    /// For work of the host, in the order in which it was asked for. The other order would be another missing edge.
    pub fn directed(rule: &'static Rule, places: [At; 2], calls: [u32; 2]) -> Self {
        Self { rule, places, calls, downstream: false }
    }

    /// For a bad pointer, which the caller may be the cause of: the call that does the work, and the free or allocation.
    pub fn called_from(self, calls: [u32; 2]) -> Self {
        Self { calls, ..self }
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

/// Whom an instance involves, widest first. What cures a race between warps cures that between lanes too, so it is the one
/// to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reach {
    Any,
    OneWarp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instances {
    /// Those of the example, which is the earliest of the widest reach, whichever thread came upon it.
    pub reach: Reach,
    pub origin: Origin,
    pub example: Diagnostic,
    pub count: u64,
    pub clusters: u64,
    /// Every launch in which it happened.
    pub launches: BTreeSet<LaunchId>,
    /// The test and the NVTX ranges of each instance that has no launch.
    pub settings: BTreeSet<[String; 2]>,
}

/// All that an analysis, or a part of one, has found. Merging is commutative.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Observations {
    pub diagnostics: BTreeMap<DedupKey, Instances>,
    pub caveats: Caveats,
    pub tensor_maps: MapUses,
    pub async_operations: u64,
    pub barrier_phases: u64,
    /// Where the warps of a cluster that never finished were.
    pub stopped: Option<(Origin, Vec<String>)>,
}

impl Observations {
    /// Counts an instance. It is put into words only if it is the earliest so far.
    pub fn add(&mut self, key: DedupKey, origin: Origin, describe: impl FnOnce() -> Diagnostic) {
        self.add_reaching(key, Reach::Any, origin, describe)
    }

    /// The same, for an instance that gives way to any of a wider reach.
    pub fn add_reaching(
        &mut self,
        key: DedupKey,
        reach: Reach,
        origin: Origin,
        describe: impl FnOnce() -> Diagnostic,
    ) {
        match self.diagnostics.entry(key) {
            Entry::Vacant(slot) => {
                let clusters = u64::from(matches!(origin, Origin::Cluster { .. }));
                let launches = origin.launch().into_iter().collect();
                let settings = BTreeSet::new();
                slot.insert(Instances {
                    reach,
                    origin,
                    example: describe(),
                    count: 1,
                    clusters,
                    launches,
                    settings,
                });
            }
            Entry::Occupied(slot) => {
                let known = slot.into_mut();
                known.count += 1;
                known.launches.extend(origin.launch());
                if (reach, origin) < (known.reach, known.origin) {
                    known.reach = reach;
                    known.origin = origin;
                    known.example = describe();
                }
            }
        }
    }

    /// Says in which test and NVTX ranges an instance without a launch was, once it has been added.
    pub fn note_setting(&mut self, key: DedupKey, setting: [&str; 2]) {
        self.diagnostics.entry(key).and_modify(|known| _ = known.settings.insert(setting.map(String::from)));
    }

    /// Adds all that is no diagnostic.
    #[inline]
    pub fn add_counts(&mut self, other: &Self) {
        self.caveats.add(&other.caveats);
        self.async_operations += other.async_operations;
        self.barrier_phases += other.barrier_phases;
    }

    /// Whether there is nothing to report but counts, and the replay explained every wait.
    pub fn is_clean(&self) -> bool {
        self.diagnostics.is_empty()
            && self.stopped.is_none()
            && !self.caveats.has_unchecked(&UNEXPLAINED_WAIT)
    }

    pub fn merged(mut self, other: Self) -> Self {
        self.merge(other);
        self
    }

    pub fn merge(&mut self, other: Self) {
        self.add_counts(&other);
        self.tensor_maps.merge(other.tensor_maps);
        other.diagnostics.into_iter().for_each(|(key, instances)| self.merge_instances(key, instances));
        self.stopped = self.stopped.take().into_iter().chain(other.stopped).min();
    }

    pub fn merge_instances(&mut self, key: DedupKey, new: Instances) {
        let Some(known) = self.diagnostics.get_mut(&key) else {
            self.diagnostics.insert(key, new);
            return;
        };
        known.count += new.count;
        known.clusters += new.clusters;
        known.launches.extend(new.launches);
        known.settings.extend(new.settings);
        if (new.reach, new.origin) < (known.reach, known.origin) {
            known.reach = new.reach;
            known.origin = new.origin;
            known.example = new.example;
        }
    }
}
