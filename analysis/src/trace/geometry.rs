//! How a launch's threads are divided into clusters, blocks and warps.

use warptrace_sass::Env;
use warptrace_schema::{Launch, coordinates, volume};

use super::{Lanes, Rank, WarpId};

/// How many clusters a launch has. Without clusters, each block is one.
pub fn clusters(launch: &Launch) -> u64 {
    volume(launch.grid()) / volume(launch.cluster())
}

/// One cluster of a launch.
#[derive(Clone, Copy)]
pub struct Geometry<'a> {
    /// Its launch.
    pub launch: &'a Launch,
    /// Its linear index there.
    pub cluster: u32,
    /// How many blocks it has.
    pub blocks: u8,
    /// How many warps each has.
    pub warps_per_block: u16,
}

impl<'a> Geometry<'a> {
    /// The launch must have a possible shape, as those of a [`Program`](super::Program) have.
    #[inline]
    pub fn new(launch: &'a Launch, cluster: u32) -> Self {
        let blocks = volume(launch.cluster()) as u8;
        Self { launch, cluster, blocks, warps_per_block: volume(launch.block()).div_ceil(32) as u16 }
    }

    /// Its blocks.
    pub fn ranks(self) -> impl Iterator<Item = Rank> {
        (0..self.blocks).map(Rank)
    }

    /// All its warps.
    pub fn warps(self) -> impl DoubleEndedIterator<Item = WarpId> + ExactSizeIterator + Clone {
        (0..u16::from(self.blocks) * self.warps_per_block).map(WarpId)
    }

    /// The warps of one block.
    pub fn warps_of(self, rank: Rank) -> impl DoubleEndedIterator<Item = WarpId> + Clone {
        let first = u16::from(rank.0) * self.warps_per_block;
        (first..first + self.warps_per_block).map(WarpId)
    }

    /// The threads of a block, with its last warp counted as full.
    pub fn threads_per_block(self) -> u32 {
        32 * u32::from(self.warps_per_block)
    }

    /// How many threads it has.
    pub fn threads(self) -> u64 {
        u64::from(self.blocks) * volume(self.launch.block())
    }

    /// The warp that a row's columns `block` and `warp` name.
    #[inline]
    pub fn warp_at(self, block: u32, warp: u32) -> WarpId {
        let rank = if self.blocks == 1 { 0 } else { self.launch.cluster_of(block).1 };
        WarpId(rank as u16 * self.warps_per_block + warp as u16)
    }

    /// The block of a warp.
    #[inline(always)]
    pub fn rank_of(self, warp: WarpId) -> Rank {
        Rank(if self.blocks == 1 { 0 } else { (warp.0 / self.warps_per_block) as u8 })
    }

    /// The linear index in the grid of a warp's block.
    pub fn block_of(self, warp: WarpId) -> u32 {
        self.launch.block_of(self.cluster, self.rank_of(warp).0.into())
    }

    /// A warp's number within its block.
    #[inline]
    pub fn number_of(self, warp: WarpId) -> u32 {
        (warp.0 % self.warps_per_block).into()
    }

    /// What the machine code of one thread can know of its place in the launch.
    pub(crate) fn env(self, warp: WarpId, lane: usize) -> Env<'a> {
        let launch = self.launch;
        Env {
            thread: coordinates(self.number_of(warp) * 32 + lane as u32, launch.block()),
            block: coordinates(self.block_of(warp), launch.grid()),
            block_dim: launch.block(),
            grid_dim: launch.grid(),
            cluster_dim: launch.cluster(),
            cluster_rank: self.rank_of(warp).0.into(),
            params: &launch.params,
        }
    }

    /// The lanes of a warp that lie past the end of its block.
    pub fn absent_lanes(self, warp: WarpId) -> Lanes {
        let threads = volume(self.launch.block()) as u32 - 32 * self.number_of(warp);
        Lanes(u32::MAX.unbounded_shl(threads))
    }
}
