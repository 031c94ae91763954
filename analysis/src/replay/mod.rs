//! Replays one cluster under the PTX memory model.
//!
//! Two accesses race when they share a byte, one writes, neither happens before the other, and they are
//! not both strong. Lanes are separate threads. An asynchronous operation is an actor of its own, which
//! touches its bytes from its issue to the wait or barrier phase that covers it.
//!
//! Where the trace cannot tell whether two accesses were ordered, they are taken to be, so the replay
//! errs towards missing a race. In particular, a thread that exits arrives at every later whole-block
//! barrier, matrix instructions converge their warp, and every arrival on a barrier releases.

mod block_barrier;
pub mod clock;
mod cluster_barrier;
pub mod conflict;
mod copies;
pub mod flags;
pub mod groups;
mod hang;
mod lines;
mod mbarrier;
mod memory;
pub mod phases;
pub mod pieces;
mod quiet;
mod reductions;
mod schedule;
pub mod shadow;
pub mod silent;
mod tiles;
pub mod warp;
mod wgmma;

use std::sync::Arc;

use rustc_hash::FxHashSet;
use warptrace_schema::{Event, Kind, Launch, volume};

use self::clock::{Actor, Clock, Epoch};
use self::warp::Warp;
use crate::driver::scan::File;
use crate::global::Watch;
use crate::rules::Family;
use crate::rules::{DedupKey, Diagnostic, Observations, Origin, Who};
use crate::trace::program::{KernelFeatures, Program};
use crate::trace::{LaunchId, UncheckedKind};

/// Caches that one thread keeps from cluster to cluster.
#[derive(Default)]
pub struct Scratch {
    shapes: pieces::Shapes,
    steps: silent::Cache,
    /// The hashes of stretches between two barriers that were found clean.
    clean: FxHashSet<u128>,
    /// Memory that is used again.
    clock: Clock,
    lines: lines::Lines,
}

/// What a step needs beside the cluster.
struct Context<'a> {
    file: &'a File,
    scratch: &'a mut Scratch,
}

pub struct Cluster<'a> {
    program: &'a Program<'a>,
    launch: &'a Launch,
    features: KernelFeatures,
    index: u32,
    warps_per_block: usize,
    /// Block by block, in the order of their ranks.
    warps: Vec<Warp>,
    blocks: Vec<block_barrier::Block>,
    live_warps: usize,
    actors: Actor,
    shadow: shadow::Shadow,
    quiet: quiet::State,
    mbarriers: mbarrier::Barriers,
    peers: cluster_barrier::Peers,
    warpgroups: Vec<wgmma::Warpgroup>,
    flags: flags::Flags,
    memory: memory::State,
    observations: Observations,
    /// Set when the replay is for global memory, and then nothing else is reported.
    watch: Option<Watch<'a>>,
}

impl<'a> Cluster<'a> {
    pub fn new(program: &'a Program<'a>, launch: &'a Launch, index: u32, watch: Option<Watch<'a>>) -> Self {
        let (threads, blocks) = (volume(launch.block()), volume(launch.cluster()) as usize);
        let (warps_per_block, features) = (threads.div_ceil(32) as usize, program.kernel_of(launch).features);
        let start = Arc::new(Clock::default());
        let warp = |index: usize| {
            Warp::new(index as Actor, threads - 32 * (index % warps_per_block) as u64, start.clone())
        };
        let mut shadow = shadow::Shadow::default();
        (shadow.warps_per_block, shadow.tracks_proxy) =
            (warps_per_block as u16, features.proxy_reads && watch.is_none());
        let memory = memory::State::new(program, features);
        Self {
            program,
            launch,
            features,
            index,
            warps_per_block,
            warps: (0..blocks * warps_per_block).map(warp).collect(),
            blocks: (0..blocks).map(|_| block_barrier::Block::default()).collect(),
            live_warps: blocks * warps_per_block,
            actors: (blocks * warps_per_block) as Actor,
            shadow,
            quiet: quiet::State::new(
                blocks == 1
                    && watch.is_none()
                    && !features.silent_steps
                    && !features.polls
                    && !features.proxy_reads
                    && !memory.tracks_writes(),
            ),
            mbarriers: Default::default(),
            peers: Default::default(),
            warpgroups: Vec::new(),
            flags: Default::default(),
            memory,
            observations: Observations::default(),
            watch,
        }
    }

    /// Whether every thread has exited.
    pub fn is_finished(&self) -> bool {
        self.live_warps == 0
    }

    /// Whether what was stored made a difference.
    pub fn compared_values(&self) -> bool {
        self.shadow.compared_values > 0
    }

    /// Judges what only the end can tell, and adds what was found to `observations`.
    pub fn finish(mut self, observations: &mut Observations) -> Option<Watch<'a>> {
        if self.watch.is_some() {
            (0..self.warps.len()).for_each(|w| self.end_reductions(w));
            self.observations = Observations {
                diagnostics: std::mem::take(&mut self.observations.diagnostics),
                ..Observations::default()
            };
        } else if !self.features.unseen_arrivals {
            self.observations.caveats.assumed(
                &crate::order::assumptions::TILE_REWRITTEN_IN_PLACE,
                LaunchId::of(self.launch),
                self.shadow.trusted_rewrites.into(),
            );
            self.judge_divergence();
            self.judge_bulk_stores();
            self.judge_peers();
            self.judge_mbarriers();
            self.judge_stop();
        }
        let misused = self
            .observations
            .diagnostics
            .keys()
            .any(|key| key.rule.spoils_order() && self.program.wants(key.rule));
        for (key, instances) in std::mem::take(&mut self.observations.diagnostics) {
            let downstream = misused && matches!(key.rule.family, Family::Race | Family::Async);
            observations.merge_instances(DedupKey { downstream, ..key }, instances);
        }
        observations.merge(self.observations);
        self.watch
    }

    fn step(&mut self, context: &mut Context, w: usize, event: &Event) {
        use Kind::*;
        self.warps[w].time += 1;
        self.warps[w].spinning = event.repeats > 0;
        if self.warps[w].reductions.is_some() {
            self.interrupt_reductions(w, event);
        }
        self.catch_up(context, w, event);
        match event.kind {
            BlockExit => self.exit(w, event.mask),
            _ if self.features.unseen_arrivals => {}
            SharedLoad | SharedStore | SharedAtomic | RemoteLoad | RemoteStore | RemoteAtomic => {
                self.shared_access(context, w, event)
            }
            MatrixLoad | MatrixStore => self.matrix_access(context, w, event),
            SharedFill => self.shared_fill(w, event),
            GlobalLoad | GlobalStore | GlobalAtomic => self.global_access(context, w, event),
            Malloc | Free => self.heap_call(w, event),
            Syncwarp => self.syncwarp(w, event),
            BarrierSync | BarrierArrive => self.block_barrier(w, event),
            ClusterArrive => self.cluster_arrive(w, event),
            ClusterWaitEnter => self.cluster_wait(w, event),
            MbarrierInit => self.mbarrier_init(w, event),
            MbarrierInvalidate => self.mbarrier_invalidate(w, event),
            MbarrierArrive | MbarrierArriveDrop | MbarrierArriveNoComplete | MbarrierDropNoComplete => {
                self.mbarrier_arrive(w, event)
            }
            MbarrierWait | MbarrierWaitFailed => self.mbarrier_wait(w, event),
            TensorCoreCommit => self.tensor_core_commit(w, event),
            CopyAsync => self.copy_async(context, w, event),
            CopyAsyncArrive => self.copy_async_arrive(w, event),
            PipelineCommit => self.queues(w).copies.commit(event.mask),
            PipelineWait => self.pipeline_wait(w, event),
            BulkLoad | BulkCopyShared | BulkReduceShared | TensorLoad | AsyncStore | AsyncReduce
            | LaunchControl => {
                self.copy_to_barrier(context, w, event);
            }
            BulkStore | BulkReduce => self.bulk_store(context, w, event),
            Wgmma => self.wgmma(context, w, event),
            WgmmaWait => self.wgmma_wait(w, event),
            ProxyFence => self.proxy_fence(w, event.mask),
            BlockEnter | LocalLoad | LocalStore | Prefetch | Shuffle | Call | Return | ClusterWait
            | WgmmaFence | MbarrierCopyNotice | MbarrierCompleteTx | SharedResize => {}
            TensorStore | TensorReduce | BulkCommit | MbarrierExpect | TensorMapAcquire
            | WgmmaDescriptors | Unrecovered => {}
        }
    }

    fn new_actor(&mut self) -> Actor {
        self.actors += 1;
        self.actors - 1
    }

    fn rank_of(&self, w: usize) -> usize {
        w / self.warps_per_block
    }

    fn warps_of(&self, rank: usize) -> std::ops::Range<usize> {
        rank * self.warps_per_block..(rank + 1) * self.warps_per_block
    }

    /// A shared address in the warp's own block.
    fn own_address(&self, w: usize, address: u64) -> u64 {
        address & 0xff_ffff | (self.rank_of(w) as u64) << 24
    }

    /// All that any thread of these warps has done or knows.
    fn everything(&self, warps: std::ops::Range<usize>) -> Clock {
        let (mut all, mut joined) = (Clock::default(), None);
        for (_, clock) in self.warps[warps.clone()].iter().flat_map(|warp| &warp.groups) {
            if joined.replace(Arc::as_ptr(clock)) != Some(Arc::as_ptr(clock)) {
                all.join(clock);
            }
        }
        for warp in self.warps[warps].iter().rev() {
            all.order.raise_whole(warp.actor, warp.time);
            all.order.raise(Epoch { lanes: warp.copied.lanes | warp.absent, ..warp.copied });
        }
        all
    }

    fn who(&self, w: usize, lanes: u32) -> Who {
        let block = self.launch.block_of(self.index, self.rank_of(w) as u32);
        Who::new(self.launch, block, (w % self.warps_per_block) as u32, lanes)
    }

    fn origin(&self) -> Origin {
        Origin::Cluster { launch: LaunchId::of(self.launch), cluster: self.index }
    }

    /// Reports what does not concern global memory.
    fn report(&mut self, key: DedupKey, describe: impl FnOnce(&Self) -> Diagnostic) {
        if self.watch.is_none() {
            self.report_any(key, describe);
        }
    }

    #[cold]
    fn report_any(&mut self, key: DedupKey, describe: impl FnOnce(&Self) -> Diagnostic) {
        let mut observations = std::mem::take(&mut self.observations);
        observations.add(key, self.origin(), || describe(self));
        self.observations = observations;
        self.quiet.spoil();
    }

    fn count_unchecked(&mut self, kind: &'static UncheckedKind, count: u64) {
        self.observations.caveats.unchecked(
            kind,
            crate::order::Subject::Kernel(self.program.kernel_of(self.launch).id),
            count,
        );
    }

    fn doubt(&mut self, kind: &'static UncheckedKind) {
        self.count_unchecked(kind, 1);
        self.quiet.spoil();
    }
}
