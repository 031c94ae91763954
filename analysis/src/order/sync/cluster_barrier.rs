//! The cluster's barrier.
//!
//! An arrival releases only if a fence comes just before it, which is how `.release` compiles. A `.relaxed` one shows
//! the other blocks that its thread has come this far, and orders none of its accesses for them (PTX ISA,
//! "barrier.cluster"). Within a block the two compile alike, so there both release.

use std::sync::Arc;

use crate::order::assumptions::EXIT_ARRIVES;
use crate::order::{Clock, Notice, Observer, Threads, Use, View};
use crate::trace::{Lanes, Rank, SiteId, WarpId};

/// A warp's part in the open phase.
#[derive(Clone, Copy, Default)]
pub struct Attendance {
    pub arrived: Lanes,
    /// Those of them that wait.
    pub waiting: Lanes,
}

/// What the arrivals of one phase release.
#[derive(Default)]
struct Released {
    to_all: Clock,
    /// By rank, what relaxed arrivals release to their own block. Empty if there were none.
    to_own_block: Vec<Clock>,
}

#[derive(Default)]
pub struct ClusterBarrier {
    /// By warp; empty while nobody has arrived.
    pub attendance: Vec<Attendance>,
    /// The least of the sites at which they have.
    site: SiteId,
    open: Released,
    completed: Released,
}

impl Released {
    fn acquire(&self, threads: &mut Threads, warp: WarpId, lanes: Lanes) {
        threads[warp].acquire(lanes, &self.to_all);
        if let Some(own) = self.to_own_block.get(threads.geometry.rank_of(warp).index()) {
            threads[warp].acquire(lanes, own);
        }
    }

    fn own_block(&mut self, threads: &Threads, rank: Rank) -> &mut Clock {
        self.to_own_block.resize_with(threads.geometry.blocks.into(), Clock::default);
        &mut self.to_own_block[rank.index()]
    }
}

impl ClusterBarrier {
    pub(in crate::order) fn arrive(
        &mut self,
        threads: &mut Threads,
        observer: &mut impl Observer,
        by: Use,
        follows_fence: bool,
    ) {
        self.site = if self.attendance.is_empty() { by.site } else { self.site.min(by.site) };
        self.attendance.resize(threads.geometry.warps().len(), Attendance::default());
        self.attendance[by.warp.index()].arrived |= by.lanes;
        let warp = &threads[by.warp];
        if follows_fence || threads.geometry.blocks == 1 {
            warp.release(by.lanes, &mut self.open.to_all);
        } else {
            warp.release_fenced(by.lanes, &mut self.open.to_all);
            warp.release(by.lanes, self.open.own_block(threads, threads.geometry.rank_of(by.warp)));
        }
        self.recount(threads, observer);
    }

    pub(in crate::order) fn wait(&mut self, threads: &mut Threads, by: Use) {
        match self.attendance.get_mut(by.warp.index()) {
            Some(attendance) if attendance.arrived.overlaps(by.lanes) => {
                attendance.waiting |= by.lanes;
                threads[by.warp].blocked |= by.lanes;
            }
            _ => self.completed.acquire(threads, by.warp, by.lanes),
        }
    }

    /// The warps that have lanes which have neither arrived in the open phase nor exited.
    pub fn missing(&self, threads: &Threads) -> impl Iterator<Item = WarpId> {
        let warps = threads.geometry.warps().zip(&self.attendance);
        warps.filter(|(warp, own)| own.arrived | threads[*warp].gone != Lanes::ALL).map(|(warp, _)| warp)
    }

    pub(in crate::order) fn recount(&mut self, threads: &mut Threads, observer: &mut impl Observer) {
        if !self.attendance.is_empty() && self.missing(threads).next().is_none() {
            self.complete(threads, observer);
        }
    }

    pub(in crate::order) fn force(
        &mut self,
        threads: &mut Threads,
        observer: &mut impl Observer,
        warp: WarpId,
    ) {
        if self.attendance.get(warp.index()).is_some_and(|attendance| attendance.waiting.any()) {
            self.complete(threads, observer);
        }
    }

    fn complete(&mut self, threads: &mut Threads, observer: &mut impl Observer) {
        let mut released = std::mem::take(&mut self.open);
        let warps = threads.geometry.warps();
        if threads.any_has_exited(warps.clone()) && threads.notes.assume(&EXIT_ARRIVES, self.site) {
            for warp in warps.clone().map(|warp| &threads[warp]).filter(|warp| warp.gone != warp.absent) {
                warp.release(warp.gone, &mut released.to_all);
            }
        }
        if !released.to_own_block.is_empty() {
            let mut ran = View::default();
            released.to_own_block.iter().for_each(|clock| ran.join(&clock.order));
            released.to_all.order.raise(threads.meet_relaxed(ran));
        }
        for (warp, Attendance { waiting, .. }) in warps.zip(self.attendance.drain(..)) {
            released.acquire(threads, warp, waiting);
            threads[warp].blocked &= !waiting;
        }
        // Lanes that have not waited yet know only the phase before.
        let before = std::mem::replace(&mut self.completed, released);
        if threads.geometry.blocks > 1 {
            observer.notice(threads, Notice::AllKnow(&Arc::new(before.to_all)));
        }
    }
}
