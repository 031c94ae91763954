//! Which of a launch's accesses may run before the kernel that it depends on has ended, and when it lets its own
//! dependents start (PTX ISA, "griddepcontrol").
//!
//! An access is covered by its own warp's `griddepcontrol.wait`, or by that of another warp with a barrier between them.
//! A wait by any lane counts for its warp. A wait under a condition leaves no sign of whether it ran, so what it covers is
//! only assumed to be late. A trigger under a condition counts as run. An instruction that runs both before and after the
//! wait is early for all its bytes between the first and the last of its early runs.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::stages::{Cluster, OpenClusters, Point, Stage, Walker, precedes};
use crate::trace::bytes::Span;
use crate::trace::op::Op;
use crate::trace::{Chunk, LaunchId, SiteId, UnrecordedOps, WarpRows};

/// How something stands to the `griddepcontrol.wait`s of its launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Timing {
    /// None covers it.
    #[default]
    Early,
    /// One may cover it: a wait under a condition, or that of another warp behind a barrier that only some warps meet at.
    Assumed,
    /// One covers it.
    Late,
}

/// What a launch does before `griddepcontrol.wait`. It is empty if the kernel has no such instruction.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GridUse {
    /// The instructions that run before any wait covers them, with the bytes between which they stay while they do.
    pub early: BTreeMap<SiteId, Span>,
    /// The same, of those that a wait may cover.
    pub assumed_late: BTreeMap<SiteId, Span>,
    /// When it lets its own dependents start, which is when its last block does.
    pub trigger: Timing,
}

fn widen(hulls: &mut BTreeMap<SiteId, Span>, site: SiteId, bytes: Span) {
    let hull = hulls.entry(site).or_insert(bytes);
    *hull = hull.hull(bytes);
}

impl GridUse {
    /// Adds other clusters of the same launch.
    pub fn add(&mut self, other: Self) {
        other.early.into_iter().for_each(|(site, bytes)| widen(&mut self.early, site, bytes));
        other.assumed_late.into_iter().for_each(|(site, bytes)| widen(&mut self.assumed_late, site, bytes));
        self.trigger = self.trigger.max(other.trigger);
    }
}

/// A warp's stage, and whether it has passed a wait under a condition.
type Progress = (Stage, bool);

/// A warp up to its first certain wait.
#[derive(Default)]
struct Warp {
    walker: Walker,
    accesses: FxHashMap<(SiteId, Progress), Span>,
    first_trigger: Option<Progress>,
    may_have_waited: Option<Stage>,
    waited: Option<Stage>,
}

impl Warp {
    fn follow(&mut self, chunk: Chunk, rows: WarpRows, unrecorded: &mut UnrecordedOps) {
        for row in rows.all() {
            if self.waited.is_some() {
                return;
            }
            let stage = self.walker.stage;
            self.walker.approach(chunk, &row, unrecorded, |passed| match passed.op {
                Op::GridWait if passed.certain => self.waited = Some(stage),
                Op::GridWait => _ = self.may_have_waited.get_or_insert(stage),
                Op::GridTrigger if self.waited.is_none() => {
                    self.first_trigger.get_or_insert((stage, self.may_have_waited.is_some()));
                }
                _ => {}
            });
            if let Some(operand) = self.walker.pass(&row)
                && self.waited.is_none()
            {
                let progress = (stage, self.may_have_waited.is_some());
                let hull = self.accesses.entry((row.site(), progress)).or_insert(Span::NONE);
                *hull = hull.hull(operand.footprint.hull(chunk.file));
            }
        }
    }
}

fn sum_up(cluster: Cluster<Warp>) -> GridUse {
    let waits = cluster.points(|warp| warp.waited);
    let possible_waits = cluster.points(|warp| warp.may_have_waited);
    let any_wait = !waits.is_empty() || !possible_waits.is_empty();
    let mut grid = GridUse::default();
    // A block that never triggers does so when it exits, which is after its waits.
    let mut triggers: BTreeMap<_, _> =
        possible_waits.iter().map(|(rank, _)| (*rank, Timing::Assumed)).collect();
    triggers.extend(waits.iter().map(|(rank, _)| (*rank, Timing::Late)));
    for (rank, warp) in &cluster.warps {
        let judge = |(stage, may_have_waited): Progress| {
            let is_behind = |waits: &[Point]| waits.iter().any(|&wait| precedes(wait, (*rank, stage)));
            let relies_on_others = stage.is_behind_some && warp.waited.is_none() && any_wait;
            if is_behind(&waits) {
                Timing::Late
            } else if may_have_waited || is_behind(&possible_waits) || relies_on_others {
                Timing::Assumed
            } else {
                Timing::Early
            }
        };
        for (&(site, progress), &bytes) in &warp.accesses {
            match judge(progress) {
                Timing::Early => widen(&mut grid.early, site, bytes),
                Timing::Assumed => widen(&mut grid.assumed_late, site, bytes),
                Timing::Late => {}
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
