//! Which of a launch's accesses may run before the kernel that it depends on has ended, and when it lets its own
//! dependents start (PTX ISA, "griddepcontrol").
//!
//! An access is covered by its own warp's `griddepcontrol.wait`, or by that of another warp with a barrier between them.
//! A wait by any lane counts for its warp, and a wait or trigger under a condition counts as run. An instruction that runs
//! both before and after the wait is early for all its bytes between the first and the last of its early runs.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::stages::{Cluster, OpenClusters, Point, Stage, Walker, precedes};
use crate::trace::bytes::Span;
use crate::trace::op::Op;
use crate::trace::{Chunk, LaunchId, SiteId, UnrecordedOps, WarpRows};

/// When a launch lets its own dependents start, which is when its last block does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Trigger {
    /// Every cluster may do so before any of its warps has waited.
    #[default]
    Early,
    /// Some cluster does so only behind a barrier that may be behind a wait.
    BehindBarrier,
    /// Some cluster does so only after a wait.
    AfterWait,
}

/// What a launch does before `griddepcontrol.wait`. It is empty if the kernel has no such instruction.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GridUse {
    /// The instructions that run before any wait covers them, with the bytes between which they stay while they do.
    pub early: BTreeMap<SiteId, Span>,
    /// The same, of warps that never wait, behind a barrier that only some warps meet at.
    pub behind_barrier: BTreeMap<SiteId, Span>,
    pub trigger: Trigger,
}

fn widen(hulls: &mut BTreeMap<SiteId, Span>, site: SiteId, bytes: Span) {
    let hull = hulls.entry(site).or_insert(bytes);
    *hull = hull.hull(bytes);
}

impl GridUse {
    /// Adds other clusters of the same launch.
    pub fn add(&mut self, other: Self) {
        other.early.into_iter().for_each(|(site, bytes)| widen(&mut self.early, site, bytes));
        other
            .behind_barrier
            .into_iter()
            .for_each(|(site, bytes)| widen(&mut self.behind_barrier, site, bytes));
        self.trigger = self.trigger.max(other.trigger);
    }
}

/// A warp up to its wait.
#[derive(Default)]
struct Warp {
    walker: Walker,
    accesses: FxHashMap<(SiteId, Stage), Span>,
    first_trigger: Option<Stage>,
    waited: Option<Stage>,
}

impl Warp {
    fn follow(&mut self, chunk: Chunk, rows: WarpRows, unrecorded: &mut UnrecordedOps) {
        for row in rows.all() {
            if self.waited.is_some() {
                return;
            }
            let stage = self.walker.stage;
            self.walker.approach(chunk, &row, unrecorded, |op| match op {
                Op::GridWait => self.waited = Some(stage),
                Op::GridTrigger if self.waited.is_none() => _ = self.first_trigger.get_or_insert(stage),
                _ => {}
            });
            if let Some(operand) = self.walker.pass(&row).global_operand()
                && self.waited.is_none()
            {
                let hull = self.accesses.entry((row.site(), stage)).or_insert(Span::NONE);
                *hull = hull.hull(operand.footprint.hull(chunk.file));
            }
        }
    }
}

fn sum_up(cluster: Cluster<Warp>) -> GridUse {
    let waits: Vec<Point> =
        cluster.warps.iter().filter_map(|(rank, warp)| Some((*rank, warp.waited?))).collect();
    let mut grid = GridUse::default();
    // A block that never triggers does so when it exits, which is after its waits.
    let mut triggers: BTreeMap<_, _> = waits.iter().map(|(rank, _)| (*rank, Trigger::AfterWait)).collect();
    for (rank, warp) in &cluster.warps {
        let judge = |stage: Stage| {
            if waits.iter().any(|&wait| precedes(wait, (*rank, stage))) {
                Trigger::AfterWait
            } else if stage.is_behind_some && warp.waited.is_none() && !waits.is_empty() {
                Trigger::BehindBarrier
            } else {
                Trigger::Early
            }
        };
        for (&(site, stage), &bytes) in &warp.accesses {
            match judge(stage) {
                Trigger::Early => widen(&mut grid.early, site, bytes),
                Trigger::BehindBarrier => widen(&mut grid.behind_barrier, site, bytes),
                Trigger::AfterWait => {}
            }
        }
        // The first trigger of any thread is its block's.
        if let Some(trigger) = warp.first_trigger.map(judge) {
            triggers.entry(*rank).and_modify(|known| *known = trigger.min(*known)).or_insert(trigger);
        }
    }
    GridUse { trigger: triggers.into_values().max().unwrap_or_default(), ..grid }
}

/// Follows the clusters of one series of files.
#[derive(Default)]
pub struct EarlyParts {
    unrecorded: UnrecordedOps,
    open: OpenClusters<Warp>,
}

impl EarlyParts {
    /// Returns what the chunk's cluster has done, once it has ended.
    pub fn follow(&mut self, chunk: Chunk) -> Option<GridUse> {
        if !chunk.program.kernel_of(chunk.geometry.launch).features.grid_wait {
            return None;
        }
        let follow = |cluster: &mut Cluster<Warp>| {
            for rows in chunk.warps() {
                cluster.warps[rows.warp.index()].1.follow(chunk, rows, &mut self.unrecorded);
            }
        };
        self.open.follow(chunk, follow).map(sum_up)
    }

    /// The same of the clusters that never ended.
    pub fn into_unfinished(self) -> impl Iterator<Item = (LaunchId, GridUse)> {
        self.open.into_unfinished().map(|(launch, cluster)| (launch, sum_up(cluster)))
    }
}
