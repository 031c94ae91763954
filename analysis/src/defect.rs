//! What the rules report, before it is grouped into findings.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;

use warptrace_schema::{Launch, coordinates};

use crate::Rule;
use crate::program::SiteId;

/// A place in the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum At {
    Site(SiteId),
    /// A host call stack; 0 if none was kept.
    Stack(u32),
}

impl From<SiteId> for At {
    fn from(site: SiteId) -> Self {
        Self::Site(site)
    }
}

/// One instance of a mistake, in words.
#[derive(Clone, Debug)]
pub struct Defect {
    pub message: String,
    /// The main place first.
    pub marks: Vec<(At, String)>,
    pub notes: Vec<String>,
    pub help: String,
}

impl Defect {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), marks: Vec::new(), notes: Vec::new(), help: help.into() }
    }

    pub fn mark(mut self, at: impl Into<At>, label: impl Into<String>) -> Self {
        self.marks.push((at.into(), label.into()));
        self
    }

    pub fn mark_each(self, sites: impl IntoIterator<Item = SiteId>, label: &str) -> Self {
        sites.into_iter().fold(self, |defect, site| defect.mark(site, label))
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }
}

/// Some lanes of a warp.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Who {
    pub block: [u32; 3],
    pub warp: u32,
    pub lanes: u32,
}

impl Who {
    pub fn new(launch: &Launch, block: u32, warp: u32, lanes: u32) -> Self {
        Self { block: coordinates(block, launch.grid()), warp, lanes }
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.block;
        write!(f, "block ({x},{y},{z}), warp {}", self.warp)?;
        match self.lanes.count_ones() {
            1 => write!(f, ", lane {}", self.lanes.trailing_zeros()),
            0 | 32 => Ok(()),
            _ => write!(f, ", lanes {:#010x}", self.lanes),
        }
    }
}

/// What makes two instances the same mistake: the rule, and the places at its heart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub rule: &'static Rule,
    pub places: [At; 2],
    /// Whether it happened where a barrier was misused too, which is then the likelier cause.
    pub downstream: bool,
}

impl Key {
    pub fn new(rule: &'static Rule, first: impl Into<At>, second: impl Into<At>) -> Self {
        let mut places = [first.into(), second.into()];
        places.sort_unstable();
        Self { rule, places, downstream: false }
    }
}

/// The launch and cluster in which something happened. A host operation has its place in time instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scene {
    Cluster { launch: u32, cluster: u32 },
    Launch(u32),
    Host(u64),
}

impl Scene {
    pub fn launch(self) -> Option<u32> {
        match self {
            Self::Cluster { launch, .. } | Self::Launch(launch) => Some(launch),
            Self::Host(_) => None,
        }
    }

    /// The order of findings: by launch, and then what only the host did.
    pub fn rank(self) -> (u32, Self) {
        (self.launch().unwrap_or(u32::MAX), self)
    }
}

#[derive(Clone, Debug)]
pub struct Instances {
    /// The earliest, whichever thread came upon it.
    pub scene: Scene,
    pub example: Defect,
    pub count: u64,
    pub clusters: u64,
}

/// What could not be checked, or had to be assumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    UnseenArrivals,
    TensorStores,
    UnknownFootprints,
    UnknownCounts,
    UnknownBytes,
    ForcedWaits,
    AssumedOrder,
    UnknownMemory,
    HostFunctions,
    UnmatchedStreamWaits,
    UnknownGraphs,
    TooManyContested,
}

/// All that an analysis, or a part of one, has found. Merging is commutative.
#[derive(Default)]
pub struct Tally {
    pub defects: BTreeMap<Key, Instances>,
    pub doubts: BTreeMap<Doubt, u64>,
    pub async_operations: u64,
    pub barrier_phases: u64,
    /// Where the warps of a cluster that never finished were.
    pub stopped: Option<(Scene, Vec<String>)>,
}

impl Tally {
    /// Counts an instance. It is put into words only if it is the earliest so far.
    pub fn add(&mut self, key: Key, scene: Scene, describe: impl FnOnce() -> Defect) {
        match self.defects.entry(key) {
            Entry::Vacant(slot) => {
                let clusters = u64::from(matches!(scene, Scene::Cluster { .. }));
                slot.insert(Instances { scene, example: describe(), count: 1, clusters });
            }
            Entry::Occupied(slot) => {
                let known = slot.into_mut();
                known.count += 1;
                if scene < known.scene {
                    (known.scene, known.example) = (scene, describe());
                }
            }
        }
    }

    pub fn doubt(&mut self, doubt: Doubt, count: u64) {
        if count > 0 {
            *self.doubts.entry(doubt).or_default() += count;
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.defects.into_iter().for_each(|(key, instances)| self.merge_instances(key, instances));
        other.doubts.into_iter().for_each(|(doubt, count)| self.doubt(doubt, count));
        self.async_operations += other.async_operations;
        self.barrier_phases += other.barrier_phases;
        self.stopped = self.stopped.take().into_iter().chain(other.stopped).min();
    }

    pub fn merge_instances(&mut self, key: Key, mut new: Instances) {
        if let Some(old) = self.defects.remove(&key) {
            let (count, clusters) = (old.count + new.count, old.clusters + new.clusters);
            new = Instances { count, clusters, ..if old.scene <= new.scene { old } else { new } };
        }
        self.defects.insert(key, new);
    }
}
