//! What a replay tells whoever checks it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::sync::mbarrier::{Mbarrier, Role};
use super::sync::named_barrier::{Generation, Member};
use super::{Clock, Epoch, Order, Past, Threads, Touch, Use};
use crate::trace::op::{Op, Scope, TensorMap};
use crate::trace::{File, Lanes, Rank, SiteId, Space, WarpId};

/// Follows the accesses of one replay to one memory.
pub trait Observer {
    /// That memory.
    const SPACE: Space;
    /// Caches that one thread keeps from cluster to cluster.
    type Scratch: Default;

    /// An operation touches that memory.
    fn touch(&mut self, order: &Order, file: &File, touch: &Touch, scratch: &mut Self::Scratch);

    /// Something happens at a barrier.
    fn notice(&mut self, threads: &Threads, notice: Notice);

    /// A warp is about to take a step.
    #[inline(always)]
    fn before(&mut self, _: &Order, _: WarpId, _: SiteId, _: &Op) {}

    /// Lanes write to global memory in a way that may release.
    #[inline(always)]
    fn strong_write(&mut self, _: &StrongWrite) {}

    /// Some lanes have the values of a strong read of global memory. Returns its number, if it is to go into their
    /// clocks. Numbers must grow.
    #[inline(always)]
    fn strong_read(&mut self, _: &StrongRead, _: Lanes, _ticket: u64) -> Option<u32> {
        None
    }
}

pub enum Notice<'a> {
    /// Lanes call `__syncwarp` with this mask.
    Syncwarp(Use, Lanes),
    /// Lanes shuffle.
    Shuffle(Use),
    /// The last member of a generation has just joined it, and gave this count of threads.
    Joined(&'a Generation, u32),
    /// A block has met at a `__syncthreads`.
    Synced(Rank, &'a [Member]),
    /// Every thread of the cluster knows this from now on.
    AllKnow(&'a Arc<Clock>),
    /// Lanes use another block's shared memory, until this moment.
    PeerUsed(Use, Rank, Epoch),
    /// Something happens to an mbarrier.
    Mbarrier(&'a Mbarrier, MbarrierNotice),
    /// Lanes acquire the tensor map at this address, or one whose address is not known.
    TensorMapAcquired(Use, Option<u64>),
    /// Lanes start a copy through a tensor map, which has read its source by this moment.
    TensorMapUsed(Use, TensorMap, Epoch),
    /// Lanes wait for their groups of copies.
    GroupsAwaited(Use),
    /// Shared memory was written, but not where is known.
    UnknownWrite,
    /// An mbarrier was told to expect bytes, but not which or how many is known.
    UnknownBytes,
}

#[derive(Clone, Copy)]
pub enum MbarrierNotice {
    /// It is about to be initialised.
    Initialising(Use),
    /// It is about to be used in any other way.
    Using(Use),
    /// An arrival is about to count towards the open phase.
    Arriving(Use),
    /// An arrival has taken the open phase past its count.
    Overfull(Use),
    /// A use has counted towards the phase with this number, or has seen so many phases complete.
    Counted(Use, Role, u32),
    /// Nothing more can be added to the closed phase of this age, and it is about to be forgotten.
    Retiring(usize),
}

/// One address that lanes write strongly.
pub struct StrongWrite<'a> {
    pub by: Use,
    pub address: u64,
    pub scope: Scope,
    pub ticket: u64,
    /// What they know, and so what they release.
    pub clock: &'a Arc<Clock>,
    pub past: Past,
}

/// What the lanes of one row read strongly. They share what any of them reads.
pub struct StrongRead {
    pub by: Use,
    pub space: Space,
    pub addresses: SmallVec<[u64; 32]>,
    pub size: u32,
    pub scope: Scope,
}
