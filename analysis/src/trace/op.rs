//! What a warp does, in the terms of the PTX memory model.

pub use warptrace_sass::Scope;

use super::{
    BarrierId, Footprint, Lanes, Operand, PerLane, Rank, SharedAddress, SiteId, Space, UncheckedKind,
};

/// An operation by some lanes of a warp.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// Its instruction. One that leaves no row has that of its lanes' next row.
    pub site: SiteId,
    /// The lanes that take part.
    pub lanes: Lanes,
    /// A counter of the launch's strong writes, which stays at 1 in a kernel that has no fence. A read can have seen a write only if
    /// the reader's next ticket is at least the write's.
    pub ticket: u64,
    /// How many more times it ran at once, as in a spin loop.
    pub repeats: u32,
    /// What it does.
    pub op: Op,
}

/// What a [`Step`] does.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    /// The lanes start, in a block that has this many bytes of shared memory.
    Enter(u32),
    /// From here on the warp uses only so many bytes of its block's shared memory.
    Resize(u32),
    /// The lanes exit.
    Exit,
    /// A load, store or atomic.
    Access(ThreadAccess),
    /// A copy or multiply starts.
    Async(Async),
    /// The lanes' open operations of one kind become a group.
    Commit(Queue),
    /// A fence of any kind.
    Fence(Fence),
    /// An arrival at a barrier, with or without a wait.
    Arrive(Arrive),
    /// A wait alone.
    Wait(Wait),
    /// What else happens to an mbarrier.
    Mbarrier(MbarrierOp),
    /// A warp shuffle.
    Shuffle,
    /// `malloc` on the device, of as many bytes as each lane's size.
    Malloc(PerLane),
    /// `free` on the device.
    Free(PerLane),
    /// `griddepcontrol.wait`.
    GridWait,
    /// `griddepcontrol.launch_dependents`.
    GridTrigger,
    /// Something that cannot be checked.
    Unchecked(&'static UncheckedKind),
    /// Something that touches no memory and orders nothing.
    Other,
}

/// An access that lanes make themselves.
#[derive(Clone, Copy, Debug)]
pub struct ThreadAccess {
    /// What it touches.
    pub operand: Operand,
    /// How its lanes work together.
    pub style: Style,
    /// What it stores.
    pub values: Values,
}

/// How the lanes of a [`ThreadAccess`] work together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// Each acts for itself.
    Plain,
    /// Likewise, in the shared memory of any block of the cluster.
    Remote,
    /// `ldmatrix` or `stmatrix`: they exchange their rows.
    Matrix,
    /// `st.bulk`: one of them acts for all.
    Uniform,
}

/// What is known of the values that a write stores. Two with equal digests store equal values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Values {
    /// Nothing.
    #[default]
    Unknown,
    /// A digest of the values, or of the place that they are copied from.
    Digest(u16),
    /// The values of an `stmatrix` are not reported. This is a digest of its instruction and its rows.
    Matrix(u16),
    /// Lanes that share an address store different values.
    LanesDisagree,
}

/// An operation that goes on after its instruction.
#[derive(Clone, Copy, Debug)]
pub enum Async {
    /// `cp.async`, which completes in a group.
    Copy {
        /// Nothing if it only fills with zeros.
        source: Option<Operand>,
        /// In the warp's own block.
        target: Operand,
        /// What it stores.
        values: Values,
    },
    /// A copy into shared memory, which completes on an mbarrier.
    Delivery(Delivery),
    /// A bulk or tensor copy or reduction into global memory, which completes in a group.
    BulkStore {
        /// In the warp's own block.
        source: Operand,
        /// In global memory.
        target: Operand,
        /// What a tensor copy goes by.
        map: Option<TensorMap>,
    },
    /// `wgmma.mma_async`. The rows of a warpgroup's four warps are one operation.
    Wgmma {
        /// Nothing if it is in registers, or the operation is predicated off.
        a: Option<Operand>,
        /// Nothing if the operation is predicated off.
        b: Option<Operand>,
        /// Whether it is the last of its group.
        commits: bool,
    },
}

/// A copy into the shared memory of one or more blocks, which completes on an mbarrier in each.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    /// Nothing if the values come from registers.
    pub source: Option<Operand>,
    /// See [`Operand::in_block`] for each block's own.
    pub target: Operand,
    /// The barriers that it tells.
    pub barriers: Barriers,
    /// How many bytes it tells each of, if that is known.
    pub bytes: Option<u64>,
    /// What a tensor copy goes by.
    pub map: Option<TensorMap>,
}

/// A tensor map, as a copy found it.
#[derive(Clone, Copy, Debug)]
pub struct TensorMap {
    /// Where it lies.
    pub address: u64,
    /// A digest of its 128 bytes.
    pub digest: u64,
}

/// The mbarriers at one address in one or more blocks.
#[derive(Clone, Copy, Debug)]
pub struct Barriers {
    /// The one that the instruction names.
    pub address: SharedAddress,
    /// For a multicast, the blocks that it reaches, one bit for each rank; else 0.
    pub multicast: u32,
    /// Whether an odd number of its phases had completed, if the hardware was asked.
    pub parity: Option<bool>,
}

impl Barriers {
    /// Each of them, in a cluster of so many blocks.
    pub fn each(self, blocks: u8) -> impl Iterator<Item = SharedAddress> {
        let own = 1u32.unbounded_shl(self.address.rank().0.into());
        let ranks = if self.multicast == 0 { own } else { self.multicast };
        let ranks = warptrace_schema::lanes(ranks).take_while(move |&rank| rank < blocks.into());
        ranks.map(move |rank| self.address.in_block(Rank(rank as u8)))
    }
}

/// Which asynchronous operations a commit is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Queue {
    /// `cp.async`.
    Copies,
    /// Bulk and tensor stores.
    BulkStores,
}

/// The halves of the fences of PTX, as the machine has them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fence {
    /// A fence, or the release half of an access or an arrival.
    Release(Scope),
    /// The acquire half of a fence, an access or a wait. At block scope it leaves nothing in the code.
    Acquire,
    /// `fence.proxy.async`, with the memories whose earlier writes it covers.
    Proxy {
        /// Whether it covers shared memory.
        shared: bool,
        /// Whether it covers global memory.
        global: bool,
    },
    /// `fence.proxy.tensormap::generic.acquire`, of the tensor map at this address if that is known.
    TensorMap(Option<u64>),
}

/// An arrival at a barrier.
#[derive(Clone, Copy, Debug)]
pub enum Arrive {
    /// `__syncwarp`, with its mask.
    Warp(Lanes),
    /// `bar.sync`, `bar.red` or `bar.arrive`.
    Block(BlockArrival),
    /// `barrier.cluster.arrive`.
    Cluster,
    /// Any arrival on an mbarrier.
    Mbarrier(MbarrierArrival),
}

/// An arrival at a named barrier.
#[derive(Clone, Copy, Debug)]
pub struct BlockArrival {
    /// The barrier.
    pub barrier: BarrierId,
    /// The threads that it waits for; 0 for the whole block.
    pub threads: u32,
    /// Whether the lanes wait too.
    pub waits: bool,
    /// Whether all threads must be at the same instruction.
    pub aligned: bool,
}

/// An arrival on an mbarrier.
#[derive(Clone, Copy, Debug)]
pub struct MbarrierArrival {
    /// Where it arrives.
    pub barriers: Barriers,
    /// For how many arrivals it counts, if that is known.
    pub count: Option<u32>,
    /// The bytes that it adds to what the phase expects.
    pub expects: Expects,
    /// Whether later phases need that many arrivals fewer.
    pub drops: bool,
    /// Whether it comes only once the lanes' `cp.async` copies are over.
    pub follows_copies: bool,
}

/// The `expect_tx` of an arrival.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expects {
    /// It has none.
    Nothing,
    /// It adds so many bytes.
    Bytes(u64),
    /// It adds bytes that could not be worked out.
    Unknown,
}

/// A wait with no arrival.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    /// `barrier.cluster.wait`.
    Cluster,
    /// A test or wait on an mbarrier of the warp's own block.
    Mbarrier {
        /// The barrier.
        barrier: Barriers,
        /// Whether it found its phase complete.
        passed: bool,
    },
    /// `cp.async.wait_group` or `cp.async.bulk.wait_group`, which are one instruction.
    Groups {
        /// How many groups it leaves.
        pending: u32,
        /// Whether it waits for the writes of bulk stores, and not just for their reads.
        awaits_writes: bool,
    },
    /// `wgmma.wait_group`, which leaves so many groups.
    Wgmma(u32),
}

/// What happens to an mbarrier besides arrivals and waits.
#[derive(Clone, Copy, Debug)]
pub enum MbarrierOp {
    /// `mbarrier.init`.
    Init {
        /// The barrier.
        address: SharedAddress,
        /// The arrivals that each phase needs, if they are known and all reported.
        count: Option<u32>,
        /// Whether it starts as if one phase had completed.
        starts_odd: bool,
    },
    /// `mbarrier.inval`.
    Invalidate(SharedAddress),
    /// `mbarrier.expect_tx` of so many bytes.
    Expect(Barriers, u64),
    /// `mbarrier.complete_tx` of so many bytes.
    Complete(Barriers, u64),
    /// An `expect_tx` whose barrier and bytes could not be recovered.
    UnknownExpect,
}

impl Op {
    /// Gives `visit` each operand in memory. A multicast, in a cluster of so many blocks, has one for each block.
    #[inline(always)]
    pub fn for_each_operand(&self, blocks: u8, mut visit: impl FnMut(Operand)) {
        match *self {
            Self::Access(access) => visit(access.operand),
            Self::Async(Async::Copy { source, target, .. }) => {
                source.into_iter().chain([target]).for_each(visit)
            }
            Self::Async(Async::BulkStore { source, target, .. }) => {
                [source, target].into_iter().for_each(visit)
            }
            Self::Async(Async::Wgmma { a, b, .. }) => a.into_iter().chain(b).for_each(visit),
            Self::Async(Async::Delivery(Delivery { source, target, barriers, .. })) => {
                let targets = barriers.each(blocks).map(|barrier| target.in_block(barrier.rank()));
                source.into_iter().chain(targets).for_each(visit)
            }
            _ => {}
        }
    }

    /// Its operand in global memory, if it has one whose bytes are known.
    #[inline(always)]
    pub fn global_operand(&self) -> Option<Operand> {
        let mut global = None;
        self.for_each_operand(0, |operand| {
            if operand.space == Space::Global && operand.footprint != Footprint::Unknown {
                global = Some(operand);
            }
        });
        global
    }
}
