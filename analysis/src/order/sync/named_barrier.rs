//! `__syncthreads` and the other named barriers of one block.
//!
//! A warp arrives once all its lanes that have not exited have, and then counts for 32 threads. A barrier for the whole
//! block does not wait for warps that have exited.
//!
//! A row is written before its instruction runs. So where more warps use a barrier at once than it counts, the hardware
//! may group them otherwise than their rows suggest. That shows only when a warp goes on that the replay has left waiting.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::order::assumptions::EXIT_ARRIVES;
use crate::order::{Clock, Notice, Observer, Threads, Use};
use crate::trace::op::BlockArrival;
use crate::trace::{BarrierId, Lanes, Rank, WarpId};

#[derive(Clone, Copy)]
pub struct Member {
    pub by: Use,
    pub waits: bool,
    /// Whether its instruction must be the same for all threads.
    pub aligned: bool,
    /// Whether its warp has been counted.
    counted: bool,
}

/// The arrivals at a barrier since it last let its threads go.
pub struct Generation {
    pub barrier: BarrierId,
    /// The threads that it waits for; 0 for all.
    pub count: u32,
    pub arrived: u32,
    pub members: Vec<Member>,
    clock: Clock,
}

/// The latest generation of a barrier that waits for only some of the block.
struct Completed {
    barrier: BarrierId,
    members: Vec<Member>,
    clock: Arc<Clock>,
}

pub struct NamedBarriers {
    rank: Rank,
    pub open: SmallVec<[Generation; 1]>,
    completed: Vec<Completed>,
    /// How often all the block's threads have met.
    pub meetings: u32,
}

impl NamedBarriers {
    pub(in crate::order) fn new(rank: Rank) -> Self {
        Self { rank, open: SmallVec::new(), completed: Vec::new(), meetings: 0 }
    }

    pub(in crate::order) fn arrive(
        &mut self,
        threads: &mut Threads,
        observer: &mut impl Observer,
        by: Use,
        BlockArrival { barrier, threads: count, waits, aligned }: BlockArrival,
    ) {
        let index =
            self.open.iter().position(|generation| generation.barrier == barrier).unwrap_or_else(|| {
                let members = Vec::with_capacity(threads.geometry.warps_per_block.into());
                self.open.push(Generation { barrier, count, arrived: 0, members, clock: Clock::default() });
                self.open.len() - 1
            });
        let generation = &mut self.open[index];
        generation.members.push(Member { by, waits, aligned, counted: false });
        // A thread that waits releases when the generation completes.
        if waits {
            threads[by.warp].blocked |= by.lanes;
        } else {
            threads[by.warp].release(by.lanes, &mut generation.clock);
        }
        observer.notice(threads, Notice::Joined(generation, count));
        self.recount(threads, observer, by.warp, index);
    }

    /// Lanes of a warp have exited, so that the barriers no longer wait for them.
    pub(in crate::order) fn after_exit(
        &mut self,
        threads: &mut Threads,
        observer: &mut impl Observer,
        warp: WarpId,
    ) {
        for index in (0..self.open.len()).rev() {
            self.recount(threads, observer, warp, index);
        }
    }

    /// Lets a waiting warp go with the generation before its own, if it arrived in time for that. Its arrival stays,
    /// for the warp whose place it took. Says whether it did.
    pub(in crate::order) fn overtake(&mut self, threads: &mut Threads, warp: WarpId) -> bool {
        let mut has_left = false;
        for generation in &mut self.open {
            let Some(last) = self.completed.iter().find(|last| last.barrier == generation.barrier) else {
                continue;
            };
            for member in
                generation.members.iter_mut().filter(|member| member.by.warp == warp && member.waits)
            {
                let lanes = member.by.lanes;
                if last.members.iter().all(|other| threads.knows_has_run(member.by, other.by.epoch())) {
                    continue;
                }
                member.waits = false;
                threads[warp].release(lanes, &mut generation.clock);
                threads[warp].acquire(lanes, &last.clock);
                threads[warp].blocked &= !lanes;
                has_left = true;
            }
        }
        has_left
    }

    /// Completes every generation in which a warp waits.
    pub(in crate::order) fn force(
        &mut self,
        threads: &mut Threads,
        observer: &mut impl Observer,
        warp: WarpId,
    ) {
        let holds = |generation: &Generation| generation.waiting().any(|by| by.warp == warp);
        while let Some(index) = self.open.iter().position(holds) {
            self.complete(threads, observer, index);
        }
    }

    /// Counts a warp if it has arrived, and completes the generation if that was the last.
    fn recount(&mut self, threads: &mut Threads, observer: &mut impl Observer, warp: WarpId, index: usize) {
        let generation = &mut self.open[index];
        let is_new = |member: &&mut Member| member.by.warp == warp && !member.counted;
        let lanes: Lanes =
            generation.members.iter_mut().filter(is_new).map(|member| member.by.lanes).collect();
        if lanes.any() && lanes | threads[warp].gone == Lanes::ALL {
            generation.members.iter_mut().filter(is_new).for_each(|member| member.counted = true);
            generation.arrived += 32;
        }
        let all = threads.geometry.threads_per_block();
        let is_complete = if generation.count != 0 && generation.count < all {
            generation.arrived >= generation.count
        } else {
            generation.arrived + 32 * generation.excused_warps(threads, self.rank)
                >= generation.count.max(all)
        };
        if is_complete && generation.arrived > 0 {
            self.complete(threads, observer, index);
        }
    }

    fn complete(&mut self, threads: &mut Threads, observer: &mut impl Observer, index: usize) {
        let mut generation = self.open.swap_remove(index);
        let warps = threads.geometry.warps_of(self.rank);
        for by in generation.waiting() {
            threads[by.warp].blocked &= !by.lanes;
        }
        let is_for_all = generation.count == 0 || generation.count >= threads.geometry.threads_per_block();
        let site = generation.members.iter().map(|member| member.by.site).min().unwrap_or_default();
        let covers_exits = is_for_all
            && (!threads.any_has_exited(warps.clone()) || threads.notes.assume(&EXIT_ARRIVES, site));
        let alive: u32 = warps.clone().map(|warp| (!threads[warp].gone).count()).sum();
        if covers_exits && generation.waiting().map(|by| by.lanes.count()).sum::<u32>() == alive {
            if generation.count == 0 {
                observer.notice(threads, Notice::Synced(self.rank, &generation.members));
            }
            return self.meet(threads, observer);
        }
        let mut clock = std::mem::take(&mut generation.clock);
        for by in generation.waiting() {
            threads[by.warp].release(by.lanes, &mut clock);
        }
        if covers_exits {
            warps.for_each(|warp| threads[warp].release(threads[warp].gone, &mut clock));
        }
        let clock = Arc::new(clock);
        for by in generation.waiting() {
            threads[by.warp].adopt(by.lanes, clock.clone());
        }
        if !is_for_all {
            self.completed.retain(|last| last.barrier != generation.barrier);
            self.completed.push(Completed {
                barrier: generation.barrier,
                members: generation.members,
                clock,
            });
        }
    }

    /// Lets every thread of the block know all that the others do.
    pub(in crate::order) fn meet(&mut self, threads: &mut Threads, observer: &mut impl Observer) {
        let warps = threads.geometry.warps_of(self.rank);
        let clock = Arc::new(threads.everything(warps.clone()));
        warps.for_each(|warp| threads[warp].adopt(Lanes::ALL, clock.clone()));
        self.meetings = self.meetings.wrapping_add(1);
        if threads.geometry.blocks == 1 {
            observer.notice(threads, Notice::AllKnow(&clock));
        }
    }
}

impl Generation {
    fn waiting(&self) -> impl Iterator<Item = Use> {
        self.members.iter().filter(|member| member.waits).map(|member| member.by)
    }

    /// The warps that have exited. One that had arrived without waiting has been counted already.
    fn excused_warps(&self, threads: &Threads, rank: Rank) -> u32 {
        if !threads.any_warp_has_exited() {
            return 0;
        }
        let exited = threads.geometry.warps_of(rank).filter(|&warp| threads[warp].has_exited());
        let counted =
            self.members.iter().filter(|member| !member.waits && threads[member.by.warp].has_exited());
        exited.count().saturating_sub(counted.count()) as u32
    }
}
