//! From rows and machine code to operations.

mod asynchronous;
mod mbarriers;

use warptrace_sass as sass;
use warptrace_schema::{Event, Kind, flags};

use super::file::PEEKS;
use super::op::*;
use super::{
    BarrierId, Class, File, Footprint, Geometry, Lanes, Mode, Operand, PatternId, PerLane, Program, Range,
    Rank, SharedAddress, Site, SiteId, Space, mix, unchecked,
};

/// Shared memory that the system keeps for itself. From sm_90 on it comes before a block's own.
pub const RESERVED_SHARED_BYTES: u32 = 1024;

/// The descriptors of a `wgmma`'s two operands.
pub(super) type Descriptors = [u64; 2];

/// One row of events, with all that is needed to decode it.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) program: &'a Program,
    pub(super) file: &'a File,
    pub(super) geometry: Geometry<'a>,
    /// The block that ran it.
    pub(super) rank: Rank,
    /// Its position in the file.
    pub(super) index: usize,
}

impl<'a> Row<'a> {
    /// The row as it is stored, but for the ids of patterns and boxes, which count from 1 in its file. Only the
    /// columns that the caller uses are fetched.
    #[inline(always)]
    pub fn event(&self) -> Event {
        self.file.event(self.index)
    }

    /// Its cluster.
    pub fn geometry(&self) -> Geometry<'a> {
        self.geometry
    }

    /// Its position in its file.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its instruction.
    #[inline(always)]
    pub fn site(&self) -> SiteId {
        SiteId(self.event().site)
    }

    /// The lanes that ran it.
    #[inline(always)]
    pub fn lanes(&self) -> Lanes {
        Lanes(self.event().mask)
    }

    /// See [`Step::ticket`].
    #[inline(always)]
    pub fn ticket(&self) -> u64 {
        self.event().ticket.max(1)
    }

    /// Its ticket, if its kernel has any.
    pub(crate) fn recorded_ticket(&self) -> Option<u64> {
        (self.event().ticket != 0).then_some(self.event().ticket)
    }

    /// What it did.
    ///
    /// A `wgmma` may have its descriptors in the row before. If that is in another file, only a
    /// [`WarpDecoder`](super::WarpDecoder) finds them.
    #[inline(always)]
    pub fn op(&self) -> Op {
        self.op_with(if self.event().kind == Kind::Wgmma { self.descriptors_before() } else { None })
    }

    /// Gives `visit` each of its operands in memory. The rows of a warpgroup's four warps are one `wgmma`, whose
    /// operands come with the first warp's.
    #[inline(always)]
    pub fn for_each_operand(&self, visit: impl FnMut(Operand)) {
        if self.event().kind != Kind::Wgmma || self.event().warp.is_multiple_of(4) {
            self.op().for_each_operand(self.geometry.blocks, visit);
        }
    }

    fn descriptors_before(&self) -> Option<Descriptors> {
        let before = self.file.event(self.index.checked_sub(1)?);
        let place = |event: &Event| (event.launch, event.block, event.warp, event.site);
        let belongs = before.kind == Kind::WgmmaDescriptors && place(&before) == place(&self.event());
        belongs.then_some([before.address, before.address2])
    }

    /// Whether it is a load, store or atomic on global memory, and no copy.
    #[inline(always)]
    pub(crate) fn is_plain_access(&self) -> bool {
        self.event().kind.is_global_access()
    }

    /// Whether it is one of the commonest rows of a pipeline, which meet no other warp at a barrier and leave global
    /// memory alone.
    #[inline(always)]
    pub(crate) fn is_work_on_shared_memory(&self) -> bool {
        use Kind::*;
        let kind = self.event().kind;
        matches!(kind, Wgmma | WgmmaDescriptors | WgmmaFence | WgmmaWait)
            || matches!(kind, SharedLoad | SharedStore | MatrixLoad | MatrixStore)
    }

    /// See [`Site::is_volatile`].
    pub(crate) fn is_volatile(&self) -> bool {
        self.code().is_volatile
    }

    /// Whether a row of this kind can have an operand in global memory.
    #[inline(always)]
    pub(super) fn may_touch_global(kind: Kind) -> bool {
        use Kind::*;
        kind.is_global_access()
            || kind.has_box()
            || matches!(kind, CopyAsync | BulkLoad | BulkStore | BulkReduce)
    }

    /// The same as [`Op::global_operand`], but quicker for the commonest kinds.
    #[inline(always)]
    pub fn global_operand(&self) -> Option<Operand> {
        self.common_global_operand().or_else(|| self.rare_global_operand())
    }

    /// Its operand in global memory, if each lane has its own bytes there.
    #[inline(always)]
    pub(crate) fn global_lanes(&self) -> Option<(Class, PerLane)> {
        let operand = self.common_global_operand()?;
        let Footprint::Lanes(lanes) = operand.footprint else { return None };
        Some((operand.class(), lanes))
    }

    #[inline(always)]
    fn common_global_operand(&self) -> Option<Operand> {
        match self.event().kind {
            Kind::GlobalLoad => Some(self.global(Mode::Read)),
            Kind::GlobalStore => Some(self.global(Mode::Write)),
            Kind::GlobalAtomic => Some(self.global(Mode::Update)),
            Kind::CopyAsync => {
                self.copy_source().filter(|source| !matches!(source.footprint, Footprint::Unknown))
            }
            _ => None,
        }
    }

    #[inline(never)]
    fn rare_global_operand(self) -> Option<Operand> {
        self.op().global_operand()
    }

    /// Whether a row of this kind can have a [`Self::shared_lanes`], or sets the size of shared memory.
    #[inline(always)]
    pub(super) fn may_concern_shared_lanes(kind: Kind) -> bool {
        use Kind::*;
        matches!(kind, SharedLoad | SharedStore | SharedAtomic | MatrixLoad | MatrixStore | CopyAsync)
            || matches!(kind, RemoteLoad | RemoteStore | RemoteAtomic | AsyncStore | AsyncReduce)
            || matches!(kind, BlockEnter | SharedResize)
    }

    /// What its lanes touch in shared memory, each for itself. This is quicker than decoding all of it.
    #[inline(always)]
    pub(crate) fn shared_lanes(&self) -> Option<PerLane> {
        use Kind::*;
        let own = self.own_block(self.event().address).0.into();
        let remote = SharedAddress::new(self.event().address).0.into();
        match self.event().kind {
            SharedLoad => Some(self.used(own)),
            SharedStore | SharedAtomic | MatrixLoad | MatrixStore | CopyAsync => Some(self.per_lane(own)),
            RemoteLoad => Some(self.used(remote)),
            RemoteStore | RemoteAtomic | AsyncStore | AsyncReduce => Some(self.per_lane(remote)),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn op_with(&self, descriptors: Option<Descriptors>) -> Op {
        use Kind::*;
        let Event { kind, address, size, flags, value, .. } = self.event();
        let own = self.own_block(address).0.into();
        let remote = SharedAddress::new(address).0.into();
        let access =
            |operand, style| Op::Access(ThreadAccess { operand, style, values: self.values(operand) });
        match kind {
            BlockEnter => Op::Enter(size),
            BlockExit => Op::Exit,
            GlobalLoad => access(self.global(Mode::Read), Style::Plain),
            GlobalStore => access(self.global(Mode::Write), Style::Plain),
            GlobalAtomic => access(self.global(Mode::Update), Style::Plain),
            SharedLoad => access(self.shared(Mode::Read, own), Style::Plain),
            SharedStore => access(self.shared(Mode::Write, own), Style::Plain),
            SharedAtomic => access(self.shared(Mode::Update, own), Style::Plain),
            RemoteLoad => access(self.shared(Mode::Read, remote), Style::Remote),
            RemoteStore => access(self.shared(Mode::Write, remote), Style::Remote),
            RemoteAtomic => access(self.shared(Mode::Update, remote), Style::Remote),
            LocalLoad => access(weak(Space::Local, Mode::Read, self.by_lanes(address)), Style::Plain),
            LocalStore => access(weak(Space::Local, Mode::Write, self.by_lanes(address)), Style::Plain),
            MatrixLoad => access(weak(Space::Shared, Mode::Read, self.by_lanes(own)), Style::Matrix),
            MatrixStore => access(weak(Space::Shared, Mode::Write, self.by_lanes(own)), Style::Matrix),
            SharedFill => access(weak(Space::Shared, Mode::Write, range(own, size)), Style::Uniform),
            SharedResize => Op::Resize(size),
            Shuffle => Op::Shuffle,
            Malloc => Op::Malloc(self.per_lane(address)),
            Free => Op::Free(self.per_lane(address)),

            Syncwarp => Op::Arrive(Arrive::Warp(Lanes(value))),
            BarrierSync | BarrierArrive => Op::Arrive(Arrive::Block(BlockArrival {
                barrier: BarrierId(self.event().barrier),
                threads: value,
                waits: kind == BarrierSync,
                aligned: flags & flags::UNALIGNED == 0,
            })),
            ClusterArrive => Op::Arrive(Arrive::Cluster),
            ClusterWaitEnter => Op::Wait(Wait::Cluster),

            MbarrierInit => self.mbarrier_init(),
            MbarrierInvalidate => Op::Mbarrier(MbarrierOp::Invalidate(self.own_block(address))),
            MbarrierExpect | MbarrierCompleteTx => {
                let barriers = self.barriers(SharedAddress::new(address));
                let bytes = u64::from(value) * u64::from(self.acting_lanes().count());
                let op = if kind == MbarrierExpect { MbarrierOp::Expect } else { MbarrierOp::Complete };
                Op::Mbarrier(op(barriers, bytes))
            }
            MbarrierArrive
            | MbarrierArriveDrop
            | MbarrierArriveNoComplete
            | MbarrierDropNoComplete
            | CopyAsyncArrive
            | TensorCoreCommit => self.mbarrier_arrival(),
            MbarrierWait | MbarrierWaitFailed => {
                let barrier = Barriers { multicast: 0, ..self.barriers(self.own_block(address)) };
                Op::Wait(Wait::Mbarrier { barrier, passed: kind == MbarrierWait })
            }

            CopyAsync => Op::Async(Async::Copy {
                source: self.copy_source(),
                target: weak(Space::Shared, Mode::Write, self.by_lanes(own)),
                values: self.copied_values(),
            }),
            PipelineCommit => Op::Commit(Queue::Copies),
            BulkCommit => Op::Commit(Queue::BulkStores),
            PipelineWait => {
                Op::Wait(Wait::Groups { pending: value, awaits_writes: self.code().awaits_writes })
            }
            // A multicast to no block delivers nothing.
            BulkLoad | TensorLoad if self.event().peers == 0 && self.code().multicasts => Op::Other,
            BulkLoad | BulkCopyShared | BulkReduceShared | TensorLoad | AsyncStore | AsyncReduce
            | LaunchControl => Op::Async(Async::Delivery(self.delivery())),
            BulkStore | BulkReduce | TensorStore | TensorReduce => Op::Async(self.bulk_store()),
            Wgmma => Op::Async(self.wgmma(descriptors)),
            WgmmaWait => Op::Wait(Wait::Wgmma(value)),
            ProxyFence if flags & flags::READS_ONLY != 0 => Op::Other,
            ProxyFence => Op::Fence(Fence::Proxy { shared: true, global: self.code().fences_global }),
            TensorMapAcquire => Op::Fence(Fence::TensorMap(Some(address))),
            Unrecovered => match self.code().op {
                sass::Op::MbarExpect | sass::Op::MbarCompleteTx => Op::Mbarrier(MbarrierOp::UnknownExpect),
                sass::Op::TensorMapAcquire => Op::Fence(Fence::TensorMap(None)),
                _ => Op::Unchecked(&unchecked::UNKNOWN_FOOTPRINT),
            },

            Prefetch | Call | Return | ClusterWait | WgmmaFence | WgmmaDescriptors | MbarrierCopyNotice => {
                Op::Other
            }
        }
    }

    fn code(&self) -> &'a Site {
        self.program.site(self.site())
    }

    /// An address in the warp's own block, whichever rank it was reported with.
    #[inline(always)]
    fn own_block(&self, address: u64) -> SharedAddress {
        SharedAddress::new(address).in_block(self.rank)
    }

    #[inline(always)]
    fn per_lane(&self, address: u64) -> PerLane {
        let pattern = PatternId(self.event().pattern);
        PerLane { address, pattern, lanes: self.lanes(), size: self.event().size, unused: 0 }
    }

    #[inline(always)]
    fn by_lanes(&self, address: u64) -> Footprint {
        Footprint::Lanes(self.per_lane(address))
    }

    /// A load's operand. Its `value` has a bit for each byte that is used, or is 0 if all are.
    #[inline(always)]
    fn used(&self, address: u64) -> PerLane {
        let Event { size, value, .. } = self.event();
        let unused = if value == 0 { 0 } else { !value as u16 & low_bits(size) };
        PerLane { unused, ..self.per_lane(address) }
    }

    #[inline(always)]
    fn accessed(&self, mode: Mode, address: u64) -> Footprint {
        Footprint::Lanes(if mode == Mode::Read { self.used(address) } else { self.per_lane(address) })
    }

    #[inline(always)]
    fn global(&self, mode: Mode) -> Operand {
        const REPORTED: [Scope; 4] = [Scope::Block, Scope::Cluster, Scope::Gpu, Scope::System];
        let flags = self.event().flags;
        let mut scope = REPORTED.get(((flags & flags::SCOPE) as usize).wrapping_sub(1)).copied();
        if scope.is_none() && self.program.has_older_library {
            scope = self.code().scope();
        }
        if scope.is_none() && (mode == Mode::Update || flags & PEEKS != 0) {
            scope = Some(Scope::Gpu);
        }
        Operand { space: Space::Global, mode, scope, footprint: self.accessed(mode, self.event().address) }
    }

    /// An atomic on shared memory has no scope of its own, and reaches all who can use that memory.
    #[inline(always)]
    fn shared(&self, mode: Mode, address: u64) -> Operand {
        let is_strong = mode == Mode::Update || self.event().flags & (flags::SCOPE | PEEKS) != 0;
        let scope = is_strong.then_some(Scope::Gpu);
        Operand { space: Space::Shared, mode, scope, footprint: self.accessed(mode, address) }
    }

    #[inline(always)]
    fn values(&self, operand: Operand) -> Values {
        let Event { kind, site, address, pattern, flags, value, .. } = self.event();
        if operand.mode != Mode::Write {
            Values::Unknown
        } else if value == 0 && kind == Kind::MatrixStore {
            Values::Matrix(mix(self.file.spread(PatternId(pattern)).hash ^ address, site.into()) as u16)
        } else if flags & flags::LANES_DISAGREE != 0 {
            Values::LanesDisagree
        } else if value == 0 {
            Values::Unknown
        } else {
            Values::Digest(value as u16 & 0x7fff | u16::from(flags & flags::ONE_VALUE != 0) << 15)
        }
    }
}

#[inline(always)]
fn weak(space: Space, mode: Mode, footprint: Footprint) -> Operand {
    Operand { space, mode, scope: None, footprint }
}

#[inline(always)]
fn range(address: u64, size: u32) -> Footprint {
    Footprint::Range(Range { address, size, unused: 0 })
}

/// A bit for each of so many bytes, up to sixteen.
#[inline(always)]
fn low_bits(bytes: u32) -> u16 {
    !u16::MAX.unbounded_shl(bytes)
}
