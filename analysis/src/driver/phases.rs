//! Which phase each use of an mbarrier belongs to, as the replay counts them.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Serialize;
use warptrace_schema::{Event, Result, Table};

use super::scan::{Pass, scan};
use crate::order::assumptions::AssumptionSet;
use crate::order::sync::mbarrier::Role;
use crate::order::{MbarrierNotice, Notice, Observer, Order, Replay, Scratch, Threads, Touch};
use crate::trace::{Chunk, File, Geometry, LaunchId, Program, SharedAddress, SiteId, Space};

/// One row's use of one mbarrier. A multicast has one for each block that it reaches.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct BarrierUse {
    /// The launch.
    pub launch: LaunchId,
    /// The cluster's linear index, which without clusters is the block's.
    pub cluster: u32,
    /// The linear index of the block that ran it.
    pub block: u32,
    /// The warp within that block.
    pub warp: u32,
    /// Which of the warp's events it is, counted from 1.
    pub event: u32,
    /// Its instruction.
    pub site: SiteId,
    /// Its lanes, one bit each.
    pub lanes: u32,
    /// The barrier, with the rank of the block that holds it.
    pub barrier: SharedAddress,
    /// What it does.
    pub role: Role,
    /// Counted from 0 at the barrier's init. For a wait, how many phases were complete.
    pub phase: u32,
}

#[derive(Default)]
struct PhaseLog(Vec<BarrierUse>);

impl Observer for PhaseLog {
    const SPACE: Space = Space::Shared;
    type Scratch = ();

    fn touch(&mut self, _: &Order, _: &File, _: &Touch, (): &mut ()) {}

    fn notice(&mut self, threads: &Threads, notice: Notice) {
        let Notice::Mbarrier(barrier, MbarrierNotice::Counted(by, role, phase)) = notice else { return };
        let geometry = threads.geometry;
        self.0.push(BarrierUse {
            launch: LaunchId::of(geometry.launch),
            cluster: geometry.cluster,
            block: geometry.block_of(by.warp),
            warp: geometry.number_of(by.warp),
            event: by.time,
            site: by.site,
            lanes: by.lanes.0,
            barrier: barrier.address,
            role,
            phase,
        });
    }
}

struct PhasePass<'a, F> {
    program: &'a Program,
    assumptions: &'a AssumptionSet,
    is_wanted: F,
}

impl<'a, F: Fn(LaunchId, u32) -> bool + Sync> Pass for PhasePass<'a, F> {
    type Series = FxHashMap<(LaunchId, u32), Replay<'a, PhaseLog>>;
    type Scratch = Scratch<()>;
    type Output = Vec<BarrierUse>;

    fn chunk(
        &self,
        open: &mut Self::Series,
        scratch: &mut Self::Scratch,
        chunk: Chunk,
        uses: &mut Self::Output,
    ) {
        let key @ (launch, cluster) = (LaunchId::of(chunk.geometry.launch), chunk.geometry.cluster);
        if !(self.is_wanted)(launch, cluster) {
            return;
        }
        let mut replay = open.remove(&key).unwrap_or_else(|| {
            let geometry = Geometry::new(self.program.launch(launch), cluster);
            Replay::new(self.program, geometry, self.assumptions, PhaseLog::default())
        });
        replay.run(chunk, scratch);
        uses.append(&mut replay.observer.0);
        if !replay.is_finished() {
            open.insert(key, replay);
        }
    }
}

/// The uses of mbarriers in those clusters of some launches that `is_wanted` accepts. They come cluster by cluster,
/// and within one in the order in which they ran.
pub fn barrier_uses(
    program: &Program,
    launches: Range<u32>,
    is_wanted: &(dyn Fn(LaunchId, u32) -> bool + Sync),
) -> Result<Vec<BarrierUse>> {
    let parts = program.trace.manifest().parts(Event::NAME).iter().filter(|part| part.may_hold(&launches));
    let files: Vec<_> = parts.map(|part| (part, launches.clone())).collect();
    let mut uses = Vec::new();
    let pass = PhasePass { program, assumptions: &AssumptionSet::default(), is_wanted };
    scan(program, &files, &pass, |outputs| uses.extend(outputs.into_iter().flat_map(|(_, uses)| uses)))?;
    uses.sort_by_key(|used| (used.launch, used.cluster));
    Ok(uses)
}
