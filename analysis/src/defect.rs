//! What the rules report, before it is grouped into findings.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;

use serde::{Deserialize, Serialize};
use warptrace_schema::{Launch, coordinates};

use crate::Rule;
use crate::program::SiteId;
use crate::ranges::Span;
use crate::replay::phases::PhaseFacts;
use crate::replay::shadow::SHARED;
use crate::rules::Party;

/// A place in the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

/// A place, what happened there, and who or what was there if that is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub at: At,
    pub label: String,
    pub who: Option<Who>,
    /// Someone else of the same cluster.
    pub beside: Option<Who>,
    pub work: Option<Work>,
    /// With `SHARED` set, if it is in shared memory.
    pub address: Option<u64>,
    pub size: Option<u64>,
    pub phase: Option<u32>,
}

/// A row of one of the host's tables.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Work {
    pub process: u32,
    pub seq: u64,
    pub launch: Option<u32>,
}

/// One instance of a mistake, in words.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Defect {
    pub message: String,
    /// The main place first.
    pub marks: Vec<Mark>,
    pub notes: Vec<String>,
    pub help: String,
}

impl Defect {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), marks: Vec::new(), notes: Vec::new(), help: help.into() }
    }

    pub fn mark(mut self, at: impl Into<At>, label: impl Into<String>) -> Self {
        let (who, beside, work, address, size, phase) = Default::default();
        self.marks.push(Mark { at: at.into(), label: label.into(), who, beside, work, address, size, phase });
        self
    }

    /// Adds to what is known of the last mark.
    pub fn with(mut self, add: impl FnOnce(&mut Mark)) -> Self {
        self.marks.last_mut().map(add);
        self
    }

    /// Says who was at the last mark.
    pub fn by(self, who: impl Into<Option<Who>>) -> Self {
        self.with(|mark| mark.who = who.into())
    }

    pub fn mark_access(self, party: Party) -> Self {
        self.mark(party.site, party.to_string()).by(party.who)
    }

    pub fn mark_allocation(self, at: At, label: &str, bytes: Span) -> Self {
        self.mark(at, label).with(|mark| (mark.address, mark.size) = (Some(bytes.start), Some(bytes.len())))
    }

    pub fn mark_each(self, sites: impl IntoIterator<Item = SiteId>, label: &str) -> Self {
        sites.into_iter().fold(self, |defect, site| defect.mark(site, label))
    }

    /// Gives the byte that the main mark touches, as do the other thread of a pair and any host operation.
    pub fn touching(mut self, address: u64) -> Self {
        for (index, mark) in self.marks.iter_mut().enumerate() {
            if index == 0 || (index == 1 && mark.who.is_some()) || mark.work.is_some() {
                mark.address = Some(address);
            }
        }
        self
    }

    /// The same, with a note that names it.
    pub fn at(self, address: u64) -> Self {
        self.touching(address).note(match address & SHARED {
            0 => format!("at global address {address:#x}"),
            _ => format!("at shared address {:#x}", address & 0xff_ffff),
        })
    }

    /// Says which phase of which mbarrier the marks are about.
    pub fn about(mut self, phase: &PhaseFacts) -> Self {
        for mark in &mut self.marks {
            (mark.address, mark.phase) = (Some(SHARED | u64::from(phase.address)), Some(phase.number));
        }
        self.note(phase.name())
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }
}

/// Some lanes of a warp.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Who {
    pub launch: u32,
    pub cluster: u32,
    /// The block's linear index.
    pub index: u32,
    pub block: [u32; 3],
    pub warp: u32,
    pub lanes: u32,
    /// Which of the warp's events is meant, counted from 1; 0 if that is not known.
    pub event: u32,
}

impl Who {
    pub fn new(launch: &Launch, index: u32, warp: u32, lanes: u32) -> Self {
        let (cluster, block) = (launch.cluster_of(index).0, coordinates(index, launch.grid()));
        Self { launch: launch.id, cluster, index, block, warp, lanes, event: 0 }
    }

    /// A warp's time counts its events.
    pub fn at(self, time: u32) -> Self {
        Self { event: time, ..self }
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

/// Under this name, serde does not take the reference for one into what it reads.
type Stored = &'static Rule;

/// What makes two instances the same mistake: the rule, and the places at its heart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub rule: Stored,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instances {
    /// The earliest, whichever thread came upon it.
    pub scene: Scene,
    pub example: Defect,
    pub count: u64,
    pub clusters: u64,
}

/// What could not be checked, or had to be assumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Doubt {
    UnseenArrivals,
    TensorStores,
    UnknownFootprints,
    UnknownCounts,
    UnknownBytes,
    ForcedWaits,
    AssumedOrder,
    RewrittenTiles,
    UnknownMemory,
    HostFunctions,
    UnmatchedStreamWaits,
    UnknownGraphs,
    TooManyContested,
}

/// All that an analysis, or a part of one, has found. Merging is commutative.
#[derive(Clone, Default, Serialize, Deserialize)]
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

    /// Adds all that is no defect.
    #[inline]
    pub fn add_counts(&mut self, other: &Self) {
        other.doubts.iter().for_each(|(&doubt, &count)| self.doubt(doubt, count));
        self.async_operations += other.async_operations;
        self.barrier_phases += other.barrier_phases;
    }

    pub fn merge(&mut self, other: Self) {
        self.add_counts(&other);
        other.defects.into_iter().for_each(|(key, instances)| self.merge_instances(key, instances));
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
