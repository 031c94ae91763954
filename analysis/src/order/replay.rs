//! Replays one cluster's operations, a step at a time.

use smallvec::{SmallVec, smallvec};

use super::assumptions::{AssumptionSet, MATRIX_OPS_CONVERGE, POSSIBLE_OPS_RAN, READS_SEE_EARLIER_RELEASES};
use super::sync::cluster_barrier::ClusterBarrier;
use super::sync::commit_groups::CommitGroups;
use super::sync::mbarrier::Mbarriers;
use super::sync::named_barrier::NamedBarriers;
use super::sync::release_acquire::{FlagWrite, Flags, HEAP};
use super::sync::syncwarp::Syncwarps;
use super::sync::wgmma::Warpgroups;
use super::{Clock, Epoch, Notice, Observer, StrongRead, Threads, Use};
use crate::trace::op::{Arrive, Fence, MbarrierArrival, MbarrierOp, Op, Scope, Wait};
use crate::trace::unchecked::{UNKNOWN_BARRIER_BYTES, UNKNOWN_FOOTPRINT, UNRECORDED_LOADS};
use crate::trace::{
    File, Footprint, Geometry, KernelFeatures, Lanes, Mode, Operand, Program, Rank, Row, SiteId, Space,
    Unrecorded, UnrecordedOps, WarpId,
};

/// All that is known of the order within one cluster.
pub struct Order<'a> {
    pub program: &'a Program,
    /// Those of its kernel.
    pub features: KernelFeatures,
    pub threads: Threads<'a>,
    pub syncwarps: Syncwarps,
    /// By rank.
    pub named_barriers: SmallVec<[NamedBarriers; 1]>,
    pub cluster_barrier: ClusterBarrier,
    pub mbarriers: Mbarriers,
    pub commit_groups: CommitGroups,
    pub(super) warpgroups: Warpgroups,
    pub(super) flags: Flags,
    /// How many copies and multiplies had known footprints.
    pub async_operations: u64,
}

/// Caches that one thread keeps from cluster to cluster. `S` is the observer's.
#[derive(Default)]
pub struct Scratch<S> {
    unrecorded: UnrecordedOps,
    /// Memory that is used again.
    pub(super) clock: Clock,
    pub observer: S,
}

pub struct Replay<'a, O> {
    pub order: Order<'a>,
    pub observer: O,
    /// Whether a proxy fence can matter to the observer.
    follows_proxy: bool,
}

/// What an operation needs beside the replay.
pub(super) struct Context<'a, S> {
    pub file: &'a File,
    pub scratch: &'a mut Scratch<S>,
    pub by: Use,
    pub ticket: u64,
    /// Whether a fence comes right before it.
    pub follows_fence: bool,
}

impl Order<'_> {
    /// Whether several lanes update global memory, for the whole GPU, and get no value back.
    #[inline]
    pub fn is_reduction(&self, site: SiteId, operand: &Operand) -> bool {
        operand.mode == Mode::Update
            && operand.space == Space::Global
            && operand.scope >= Some(Scope::Gpu)
            && matches!(operand.footprint, Footprint::Lanes(lanes) if !lanes.lanes.is_single())
            && self.program.site(site).drops_result
    }

    /// Whether a kernel can use a memory through the asynchronous proxy, after its threads have written it.
    pub fn uses_async_proxy(features: KernelFeatures, geometry: Geometry, space: Space) -> bool {
        match space {
            Space::Shared => features.proxy_reads || geometry.blocks > 1,
            Space::Global => features.mbarriers,
            Space::Local => false,
        }
    }
}

impl<'a, O: Observer> Replay<'a, O> {
    pub fn new(
        program: &'a Program,
        geometry: Geometry<'a>,
        assumptions: &'a AssumptionSet,
        observer: O,
    ) -> Self {
        let features = program.kernel_of(geometry.launch).features;
        let order = Order {
            program,
            features,
            threads: Threads::new(geometry, assumptions),
            syncwarps: Syncwarps::default(),
            named_barriers: geometry.ranks().map(NamedBarriers::new).collect(),
            cluster_barrier: ClusterBarrier::default(),
            mbarriers: Mbarriers::default(),
            commit_groups: CommitGroups::default(),
            warpgroups: Warpgroups::default(),
            flags: Flags::default(),
            async_operations: 0,
        };
        Self { order, observer, follows_proxy: Order::uses_async_proxy(features, geometry, O::SPACE) }
    }

    /// Whether every thread has exited.
    pub fn is_finished(&self) -> bool {
        self.order.threads.have_exited()
    }

    /// Replays a warp's next row, after what its lanes did since their last rows.
    #[inline(always)]
    pub(super) fn step(&mut self, warp: WarpId, row: &Row, file: &File, scratch: &mut Scratch<O::Scratch>) {
        let Order { threads, flags, features, .. } = &mut self.order;
        if flags.is_reading(warp) {
            flags.finish_reads(threads, &mut self.observer, (warp, row.lanes()), row.ticket());
        }
        let mut follows_fence = false;
        if features.unrecorded_ops {
            follows_fence = self.catch_up(warp, row, file, scratch);
        } else {
            threads[warp].decoder.move_to(row, |_, _| {});
        }
        let state = &mut self.order.threads[warp];
        let step = state.decoder.decode(row);
        state.time += 1;
        state.spinning = step.repeats > 0;
        let by = Use { site: step.site, warp, lanes: step.lanes, time: state.time };
        self.apply(&mut Context { file, scratch, by, ticket: step.ticket, follows_fence }, &step.op);
    }

    /// Applies the instructions with no row that lie before this one, and says whether a fence is the last of them.
    #[inline(always)]
    fn catch_up(&mut self, warp: WarpId, row: &Row, file: &File, scratch: &mut Scratch<O::Scratch>) -> bool {
        let program = self.order.program;
        let mut ran = SmallVec::<[_; 2]>::new();
        self.order.threads[warp].decoder.move_to(row, |lanes, from| {
            let ops = scratch.unrecorded.between(program, from, row.site());
            if !ops.is_empty() {
                ran.extend(ops.iter().map(|&op| (lanes, op)));
            }
        });
        !ran.is_empty() && self.apply_unrecorded(warp, row, file, scratch, &ran)
    }

    #[inline(never)]
    fn apply_unrecorded(
        &mut self,
        warp: WarpId,
        row: &Row,
        file: &File,
        scratch: &mut Scratch<O::Scratch>,
        ran: &[(Lanes, Unrecorded)],
    ) -> bool {
        let mut follows_fence = false;
        for &(lanes, Unrecorded { op, certain }) in ran {
            let threads = &mut self.order.threads;
            let adds_order = matches!(op, Op::Fence(_) | Op::Commit(_));
            if adds_order && !certain && !threads.notes.assume(&POSSIBLE_OPS_RAN, row.site()) {
                continue;
            }
            match op {
                Op::Fence(Fence::Release(_)) => follows_fence = true,
                // The fence before it is its own first half.
                Op::Fence(Fence::Proxy { shared: true, .. }) => follows_fence = false,
                _ => {}
            }
            let by = Use { site: row.site(), warp, lanes, time: threads[warp].time };
            self.apply_rare(&mut Context { file, scratch, by, ticket: row.ticket(), follows_fence }, &op);
        }
        follows_fence
    }

    /// The commonest operations are matched here, so that they are decoded and applied in one piece.
    #[inline(always)]
    fn apply(&mut self, context: &mut Context<O::Scratch>, op: &Op) {
        match op {
            Op::Access(access) if !self.order.features.unseen_arrivals => {
                self.observer.before(&self.order, context.by.warp, context.by.site, op);
                self.access(context, access)
            }
            _ => self.apply_rare(context, op),
        }
    }

    fn apply_rare(&mut self, context: &mut Context<O::Scratch>, op: &Op) {
        let by = context.by;
        self.observer.before(&self.order, by.warp, by.site, op);
        let threads = &mut self.order.threads;
        match op {
            Op::Exit => self.exit(by.warp, by.lanes),
            _ if self.order.features.unseen_arrivals => {}
            Op::Access(access) => self.access(context, access),
            Op::Async(operation) => self.start(context, operation),
            Op::Commit(queue) => self.order.commit_groups.commit(by, *queue),
            Op::Fence(fence) => self.fence(by, *fence),
            Op::Arrive(arrival) => self.arrive(by, arrival, context.follows_fence),
            Op::Wait(wait) => self.wait(by, wait),
            Op::Mbarrier(op) => self.manage_mbarrier(by, op),
            Op::Shuffle => {
                self.observer.notice(threads, Notice::Shuffle(by));
                self.order.flags.shuffle(threads, by);
            }
            Op::Malloc(_) => {
                if threads.notes.assume(&READS_SEE_EARLIER_RELEASES, by.site) {
                    self.order.flags.read(StrongRead {
                        by,
                        space: Space::Global,
                        addresses: smallvec![HEAP],
                        size: 0,
                        scope: Scope::Gpu,
                    });
                }
            }
            Op::Free(_) => {
                self.fence(by, Fence::Release(Scope::Gpu));
                for lanes in by.lanes.iter().map(Lanes::one) {
                    let by = Use { lanes, ..by };
                    let write = FlagWrite {
                        by,
                        address: HEAP.into(),
                        scope: Scope::Gpu,
                        ticket: context.ticket,
                        is_plain: false,
                    };
                    self.order.flags.write(&mut self.order.threads, &mut self.observer, write);
                }
            }
            Op::Unchecked(kind) => {
                threads.notes.unchecked(kind, by.site);
                if [&UNRECORDED_LOADS, &UNKNOWN_FOOTPRINT].contains(kind) {
                    self.observer.notice(threads, Notice::UnknownWrite);
                }
            }
            Op::Enter(_) | Op::Resize(_) | Op::GridWait | Op::GridTrigger | Op::Other => {}
        }
    }

    fn exit(&mut self, warp: WarpId, lanes: Lanes) {
        let Order { threads, syncwarps, named_barriers, cluster_barrier, .. } = &mut self.order;
        threads.retire(warp, lanes);
        syncwarps.recount(threads, warp);
        named_barriers[threads.geometry.rank_of(warp).index()].after_exit(threads, &mut self.observer, warp);
        cluster_barrier.recount(threads, &mut self.observer);
    }

    fn fence(&mut self, by: Use, fence: Fence) {
        let Order { threads, flags, .. } = &mut self.order;
        match fence {
            Fence::Release(scope) => {
                flags.release_fence(threads, by, O::SPACE == Space::Global && scope >= Scope::Gpu)
            }
            Fence::Acquire => flags.acquire_fence(threads, by),
            Fence::Proxy { shared, global } => {
                if self.follows_proxy && (if O::SPACE == Space::Global { global } else { shared }) {
                    let past = threads[by.warp].past();
                    threads[by.warp].update(by.lanes, |lanes, clock| {
                        clock.proxy.join(&clock.order);
                        past.add(lanes, &mut clock.proxy);
                    });
                }
            }
            Fence::TensorMap(address) => {
                self.observer.notice(threads, Notice::TensorMapAcquired(by, address))
            }
        }
    }

    fn arrive(&mut self, by: Use, arrival: &Arrive, follows_fence: bool) {
        let Self { order: Order { threads, .. }, observer, .. } = self;
        match arrival {
            Arrive::Warp(members) => {
                observer.notice(threads, Notice::Syncwarp(by, *members));
                self.order.syncwarps.arrive(threads, by, *members);
            }
            Arrive::Block(arrival) => {
                let rank = threads.geometry.rank_of(by.warp);
                self.order.named_barriers[rank.index()].arrive(threads, observer, by, *arrival);
            }
            Arrive::Cluster => self.order.cluster_barrier.arrive(threads, observer, by, follows_fence),
            Arrive::Mbarrier(arrival) => self.arrive_on_mbarrier(by, arrival),
        }
    }

    fn arrive_on_mbarrier(&mut self, by: Use, how: &MbarrierArrival) {
        let arrival = self.order.mbarriers.arrival(&mut self.order.threads, by);
        for address in how.barriers.each(self.order.threads.geometry.blocks) {
            self.visit(by, address.rank(), by.epoch());
            let Self { order: Order { threads, mbarriers, commit_groups, .. }, observer, .. } = self;
            let copies = how.follows_copies.then(|| commit_groups.hand_over_copies(threads, by));
            mbarriers.used(threads, observer, by, address).arrive(threads, observer, arrival, how, copies);
        }
    }

    fn wait(&mut self, by: Use, wait: &Wait) {
        if let Wait::Wgmma(_) = wait {
            self.converge_for_matrix_op(by, by.lanes);
        }
        let Self { order: Order { threads, .. }, observer, .. } = self;
        match *wait {
            Wait::Cluster => self.order.cluster_barrier.wait(threads, by),
            Wait::Mbarrier { barrier, passed } => {
                let state = self.order.mbarriers.used(threads, observer, by, barrier.address);
                state.wait(threads, observer, by, barrier.parity, passed);
            }
            Wait::Groups { pending, awaits_writes } => {
                observer.notice(threads, Notice::GroupsAwaited(by));
                self.order.commit_groups.wait(threads, by, pending, awaits_writes)
            }
            Wait::Wgmma(pending) => self.order.warpgroups.wait(threads, by, pending),
        }
    }

    fn manage_mbarrier(&mut self, by: Use, op: &MbarrierOp) {
        let Self { order: Order { threads, mbarriers, .. }, observer, .. } = self;
        match *op {
            MbarrierOp::Init { address, count, starts_odd } => {
                mbarriers.at(threads, address).initialise(threads, observer, by, count, starts_odd)
            }
            MbarrierOp::Invalidate(address) => mbarriers.at(threads, address).invalidated = Some(by.site),
            MbarrierOp::Expect(barriers, bytes) => {
                for address in barriers.each(threads.geometry.blocks) {
                    mbarriers.used(threads, observer, by, address).expect_alone(
                        threads,
                        observer,
                        by,
                        barriers.parity,
                        bytes,
                    );
                }
            }
            MbarrierOp::Complete(barriers, bytes) => {
                let clock = threads[by.warp].released(by.lanes);
                for address in barriers.each(threads.geometry.blocks) {
                    mbarriers.used(threads, observer, by, address).deliver(
                        threads,
                        observer,
                        by,
                        Some(bytes),
                        &clock,
                    );
                }
            }
            MbarrierOp::UnknownExpect => {
                threads.notes.unchecked(&UNKNOWN_BARRIER_BYTES, by.site);
                observer.notice(threads, Notice::UnknownBytes);
            }
        }
    }

    /// Tells the observer if lanes use the shared memory of another block of the cluster.
    pub(super) fn visit(&mut self, by: Use, rank: Rank, until: Epoch) {
        let threads = &self.order.threads;
        if rank != threads.geometry.rank_of(by.warp) && rank.0 < threads.geometry.blocks {
            self.observer.notice(threads, Notice::PeerUsed(by, rank, until));
        }
    }

    #[inline(always)]
    pub(super) fn converge_for_matrix_op(&mut self, by: Use, lanes: Lanes) {
        let threads = &mut self.order.threads;
        if threads.notes.assume(&MATRIX_OPS_CONVERGE, by.site) {
            threads[by.warp].converge(lanes);
        }
    }

    /// Passes over a warp's rows up to `last`, and keeps track only of its time, its place and its exits.
    #[inline(always)]
    pub fn pass_over(&mut self, warp: WarpId, time: u32, last: &Row, gone: Lanes) {
        let threads = &mut self.order.threads;
        threads[warp].time = time;
        threads[warp].spinning = false;
        threads[warp].decoder.move_to(last, |_, _| {});
        if gone != threads[warp].gone {
            threads.retire(warp, gone);
        }
    }

    /// Lets the threads of a cluster of one block meet, as at a `__syncthreads` that was passed over.
    pub fn meet(&mut self) {
        self.order.named_barriers[0].meet(&mut self.order.threads, &mut self.observer);
    }
}
