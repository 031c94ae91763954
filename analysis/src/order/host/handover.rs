//! Which of a launch's accesses can be ordered with other launches through a flag (PTX ISA, "Release and Acquire Patterns").
//!
//! An access is *released* if a fence of at least the GPU's scope and then a strong write follow it. It is *acquired* if a
//! strong read and then a fence come before it. Barriers carry both from warp to warp. Which flag it is does not matter
//! here, since the blocks of a launch may pass a signal on through flags of their own.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::stages::{Cluster, OpenClusters, Stage, Walker, precedes};
use crate::trace::op::{Fence, Op, Scope};
use crate::trace::{Chunk, LaunchId, Mode, SiteId, UnrecordedOps, WarpRows};

/// How a launch's accesses stand to its releases and acquires.
#[derive(Default)]
pub struct Handover {
    /// The strong reads that it acquires or spins on.
    pub acquires: BTreeSet<SiteId>,
    /// The instructions that have run with no acquire before them, and with no release after them.
    pub unacquired: BTreeSet<SiteId>,
    pub unreleased: BTreeSet<SiteId>,
}

pub type Handovers = BTreeMap<LaunchId, Handover>;

impl Handover {
    /// Adds other clusters of the same launch.
    pub fn add(&mut self, other: Self) {
        self.acquires.extend(other.acquires);
        self.unacquired.extend(other.unacquired);
        self.unreleased.extend(other.unreleased);
    }
}

/// Where a warp was at an access or a fence.
#[derive(Clone, Copy)]
struct Place {
    stage: Stage,
    fences: u32,
    partial_arrivals: u32,
}

#[derive(Default)]
struct Warp {
    walker: Walker,
    /// The first run of each instruction before its own first acquire, and the last run of every instruction.
    first_runs: FxHashMap<SiteId, Stage>,
    last_runs: FxHashMap<SiteId, Place>,
    /// Its strong reads, and those of them that a fence has not followed yet.
    acquires: BTreeSet<SiteId>,
    unfenced: BTreeSet<SiteId>,
    first_acquire: Option<Stage>,
    last_fence: Option<Place>,
    /// The last fence that a strong write has followed.
    last_release: Option<Place>,
}

impl Warp {
    fn place(&self) -> Place {
        let fences = self.last_fence.map_or(0, |fence| fence.fences + 1);
        Place { stage: self.walker.stage, fences, partial_arrivals: self.walker.partial_arrivals }
    }

    fn follow(&mut self, chunk: Chunk, rows: WarpRows, unrecorded: &mut UnrecordedOps) {
        for row in rows.all() {
            let place = self.place();
            self.walker.approach(chunk, &row, unrecorded, |passed| match passed.op {
                Op::Fence(Fence::Release(scope)) if scope >= Scope::Gpu => self.last_fence = Some(place),
                Op::Fence(Fence::Acquire) if !self.unfenced.is_empty() => {
                    self.acquires.append(&mut self.unfenced);
                    self.first_acquire.get_or_insert(place.stage);
                }
                _ => {}
            });
            let place = self.place();
            let Some(operand) = self.walker.pass(&row) else { continue };
            self.last_runs.insert(row.site(), place);
            if self.first_acquire.is_none() {
                self.first_runs.entry(row.site()).or_insert(place.stage);
            }
            if operand.class().is_strong() {
                if operand.mode != Mode::Write && !chunk.program.site(row.site()).drops_result {
                    self.unfenced.insert(row.site());
                }
                if operand.writes() {
                    self.last_release = self.last_fence;
                }
            }
        }
    }
}

fn sum_up(cluster: Cluster<Warp>, polls: impl Fn(SiteId) -> bool) -> Handover {
    let acquires = cluster.points(|warp| warp.first_acquire);
    let releases = cluster.points(|warp| Some(warp.last_release?.stage));
    let mut handover = Handover::default();
    for (rank, warp) in &cluster.warps {
        // A kernel that only spins needs no fence: its end orders the later work of its stream.
        handover
            .acquires
            .extend(warp.acquires.iter().chain(warp.unfenced.iter().filter(|&&site| polls(site))));
        let others_acquire = acquires.len() > usize::from(warp.first_acquire.is_some());
        for (&site, &stage) in &warp.first_runs {
            let is_acquired = acquires.iter().any(|&acquire| precedes(acquire, (*rank, stage)))
                || (stage.is_behind_some && others_acquire);
            if !is_acquired {
                handover.unacquired.insert(site);
            }
        }
        let others_release = releases.len() > usize::from(warp.last_release.is_some());
        for (&site, run) in &warp.last_runs {
            let is_released = warp.last_release.is_some_and(|fence| run.fences <= fence.fences)
                || releases.iter().any(|&release| precedes((*rank, run.stage), release))
                || (run.partial_arrivals < warp.walker.partial_arrivals && others_release);
            if !is_released {
                handover.unreleased.insert(site);
            }
        }
    }
    handover
}

/// Follows the clusters of one series of files.
#[derive(Default)]
pub struct HandoverFinder {
    unrecorded: UnrecordedOps,
    open: OpenClusters<Warp>,
}

impl HandoverFinder {
    /// Returns what the chunk's cluster has done, once it has ended. One that never ends adds nothing.
    pub fn follow(&mut self, chunk: Chunk) -> Option<Handover> {
        let follow = |cluster: &mut Cluster<Warp>| {
            for rows in chunk.warps() {
                cluster.warps[rows.warp.index()].1.follow(chunk, rows, &mut self.unrecorded);
            }
        };
        let polls = |site| {
            let site = chunk.program.site(site);
            chunk.program.function_of(site).code.polls(site.row.offset)
        };
        Some(sum_up(self.open.follow(chunk, follow)?, polls))
    }
}
