//! How far the warps of a cluster have come among its barriers, which is enough to tell what lies behind a wait of another
//! warp, or ahead of its signal, without a replay.
//!
//! Barriers that a whole block or cluster meets at are passed by all in the same order, so counting them is exact. Of
//! mbarriers and other named barriers only the fact of a meeting is kept, not with whom.

use rustc_hash::FxHashMap;

use crate::trace::op::{Arrive, Op, Wait};
use crate::trace::{Chunk, Geometry, LaunchId, Operand, Rank, Row, Unrecorded, UnrecordedOps, WarpDecoder};

/// The barriers that a warp has met.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Stage {
    block_barriers: u32,
    cluster_arrivals: u32,
    cluster_waits: u32,
    /// Whether it has waited at a barrier that only some warps meet at.
    pub is_behind_some: bool,
}

/// A warp's block, and its stage at some moment.
pub type Point = (Rank, Stage);

/// Whether a barrier of the whole block or cluster lies between the two.
pub fn precedes((first_block, first): Point, (second_block, second): Point) -> bool {
    (first_block == second_block && first.block_barriers < second.block_barriers)
        || first.cluster_arrivals < second.cluster_waits
}

/// Follows one warp, from file to file.
#[derive(Default)]
pub struct Walker {
    decoder: WarpDecoder,
    pub stage: Stage,
    /// How often it has arrived at a barrier that only some warps meet at.
    pub partial_arrivals: u32,
}

impl Walker {
    /// Gives `visit` what the row's lanes may have done since their last rows.
    #[inline(always)]
    pub fn approach(
        &mut self,
        chunk: Chunk,
        row: &Row,
        unrecorded: &mut UnrecordedOps,
        mut visit: impl FnMut(Unrecorded),
    ) {
        self.decoder.move_to(row, |_, from| {
            unrecorded.between(chunk.program, from, row.site()).iter().copied().for_each(&mut visit)
        });
    }

    /// Takes the row itself, and gives its operand in global memory.
    #[inline(always)]
    pub fn pass(&mut self, row: &Row) -> Option<Operand> {
        if row.is_work_on_shared_memory() {
            self.decoder.skip(row);
            return None;
        }
        let op = self.decoder.decode(row).op;
        match op {
            Op::Arrive(Arrive::Block(arrival)) => {
                let is_whole = arrival.threads == 0 || arrival.threads >= row.geometry().threads_per_block();
                if is_whole && arrival.waits && arrival.barrier.0 == 0 {
                    self.stage.block_barriers += 1;
                } else {
                    self.partial_arrivals += 1;
                    self.stage.is_behind_some |= arrival.waits;
                }
            }
            Op::Arrive(Arrive::Cluster) => self.stage.cluster_arrivals += 1,
            Op::Arrive(Arrive::Mbarrier(_)) => self.partial_arrivals += 1,
            Op::Wait(Wait::Cluster) => self.stage.cluster_waits += 1,
            Op::Wait(Wait::Mbarrier { passed: true, .. }) => self.stage.is_behind_some = true,
            _ => {}
        }
        op.global_operand()
    }
}

/// Something for each warp of the clusters that have not ended, carried from file to file of a series.
pub struct OpenClusters<W>(FxHashMap<(LaunchId, u32), Cluster<W>>);

pub struct Cluster<W> {
    /// By [`WarpId`](crate::trace::WarpId), each with its block.
    pub warps: Vec<(Rank, W)>,
    running_threads: u64,
}

impl<W> Default for OpenClusters<W> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<W: Default> Cluster<W> {
    fn new(geometry: Geometry) -> Self {
        let warps = geometry.warps().map(|warp| (geometry.rank_of(warp), W::default())).collect();
        Self {
            warps,
            running_threads: warptrace_schema::volume(geometry.launch.block()) * u64::from(geometry.blocks),
        }
    }
}

impl<W> Cluster<W> {
    /// Where the warps were at something, of those that came to it.
    pub fn points(&self, stage_of: fn(&W) -> Option<Stage>) -> Vec<Point> {
        self.warps.iter().filter_map(|(rank, warp)| Some((*rank, stage_of(warp)?))).collect()
    }
}

impl<W: Default> OpenClusters<W> {
    /// Lets `follow` add a chunk to its cluster, and returns the cluster if it has ended with that.
    pub fn follow(&mut self, chunk: Chunk, follow: impl FnOnce(&mut Cluster<W>)) -> Option<Cluster<W>> {
        let key = (LaunchId::of(chunk.geometry.launch), chunk.geometry.cluster);
        let mut cluster = self.0.remove(&key).unwrap_or_else(|| Cluster::new(chunk.geometry));
        follow(&mut cluster);
        cluster.running_threads = cluster.running_threads.saturating_sub(chunk.exits());
        if cluster.running_threads == 0 {
            return Some(cluster);
        }
        self.0.insert(key, cluster);
        None
    }

    /// Those that never ended.
    pub fn into_unfinished(self) -> impl Iterator<Item = (LaunchId, Cluster<W>)> {
        self.0.into_iter().map(|((launch, _), cluster)| (launch, cluster))
    }
}
