//! Judges how one cluster uses its barriers.

mod block;
mod hang;
mod lifetimes;
mod mbarrier;
mod phase_facts;
mod suspicions;

use self::block::BlockChecks;
use self::lifetimes::PeerChecks;
use self::mbarrier::MbarrierChecks;
pub use self::phase_facts::PhaseFacts;
use super::reporter::Reporter;
use crate::detect::pieces::Pieces;
use crate::order::assumptions::AssumptionSet;
use crate::order::{Access, Notes, Notice, Order, Threads};
use crate::trace::{Geometry, Program};

pub struct BarrierChecks<'a> {
    blocks: BlockChecks,
    peers: PeerChecks,
    mbarriers: MbarrierChecks,
    notes: Notes<'a>,
}

impl<'a> BarrierChecks<'a> {
    pub fn new(program: &Program, geometry: Geometry, assumptions: &'a AssumptionSet) -> Self {
        Self {
            blocks: BlockChecks::new(geometry),
            peers: PeerChecks::default(),
            mbarriers: MbarrierChecks::new(program.kernel_of(geometry.launch)),
            notes: Notes::new(assumptions),
        }
    }

    /// Whether nothing about the last `__syncthreads` carries over to the next.
    pub fn are_settled(&self) -> bool {
        self.blocks.are_settled()
    }

    #[inline(always)]
    pub fn notice(&mut self, threads: &Threads, notice: Notice, reporter: &mut Reporter) {
        match notice {
            Notice::Syncwarp(by, members) => block::check_syncwarp(by, members, reporter),
            Notice::Shuffle(by) => block::check_shuffle(by, &threads[by.warp], reporter),
            Notice::Joined(generation, count) => block::check_count(generation, count, reporter),
            Notice::Synced(rank, members) => self.blocks.synced(reporter.program, rank, members),
            Notice::PeerUsed(by, rank, until) => self.peers.used(threads, by, rank, until, reporter),
            Notice::Mbarrier(barrier, notice) => {
                self.mbarriers.notice(threads, barrier, notice, reporter, &mut self.notes)
            }
            Notice::UnknownBytes => self.mbarriers.stop_counting_bytes(),
            _ => {}
        }
    }

    /// Checks that a write leaves live mbarriers alone.
    pub fn check_write(&mut self, order: &Order, pieces: Pieces, access: &Access, reporter: &Reporter) {
        self.mbarriers.check_write(&order.mbarriers.all, pieces, access, reporter);
    }

    /// Judges what only the end can tell.
    pub fn finish(mut self, order: &Order, reporter: &mut Reporter) {
        let counts_bytes = self.mbarriers.counts_bytes();
        self.blocks.finish(reporter, &mut self.notes);
        lifetimes::check_bulk_stores(order, reporter);
        self.peers.finish(&order.threads, reporter);
        let stop = (!order.threads.have_exited()).then(|| hang::Stop::of(order, counts_bytes));
        let is_over = stop.as_ref().is_none_or(|stop| stop.is_deadlock);
        self.mbarriers.finish(order, is_over, reporter, &mut self.notes);
        if let Some(stop) = stop {
            stop.report(order, reporter);
        }
        self.notes.add_to(&mut reporter.observations.caveats);
    }
}
