//! Decides which warp's row is replayed next.
//!
//! Rows that have a turn are replayed in the order of their turns. All others run as soon as their lanes are not
//! waiting. The recording itself is one schedule that obeys both, so one always exists. If the replay finds none, it
//! has missed some synchronisation: it lets the waiting warp go, and counts the wait as unchecked.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Observer, Order, Replay, Scratch};
use crate::trace::unchecked::UNEXPLAINED_WAIT;
use crate::trace::{Chunk, Lanes, WarpId};

/// The rows of a chunk that have not been replayed.
pub struct Pending<'a> {
    pub chunk: Chunk<'a>,
    /// By warp, their positions in the file.
    pub rows: SmallVec<[Range<usize>; 32]>,
}

impl<'a> Pending<'a> {
    pub fn new(chunk: Chunk<'a>) -> Self {
        let mut rows = SmallVec::from_elem(0..0, chunk.geometry.warps().len());
        for warp in chunk.warps() {
            rows[warp.warp.index()] = warp.range;
        }
        Self { chunk, rows }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.iter().all(Range::is_empty)
    }

    /// The warp of each row that has a turn, in the order of the turns.
    fn turns(&self) -> impl Iterator<Item = WarpId> + use<> {
        let mut turns = Vec::new();
        for (warp, rows) in self.chunk.geometry.warps().zip(&self.rows) {
            let own = self.chunk.file.turns(rows.clone()).filter(|&turn| turn != 0);
            turns.extend(own.map(|turn| u64::from(turn) << 32 | u64::from(warp.0)));
        }
        // This sort merges each warp's turns, which are in order already.
        turns.sort();
        turns.into_iter().map(|turn| WarpId(turn as u16))
    }

    /// The lanes and the turn of a warp's next row.
    #[inline(always)]
    fn peek(&self, warp: WarpId) -> Option<(Lanes, u32)> {
        let rows = &self.rows[warp.index()];
        (rows.start < rows.end).then(|| self.chunk.file.lanes_and_turn(rows.start))
    }
}

impl<O: Observer> Replay<'_, O> {
    /// Replays what one file holds of the cluster.
    pub fn run(&mut self, chunk: Chunk, scratch: &mut Scratch<O::Scratch>) {
        let pending = &mut Pending::new(chunk);
        for warp in pending.turns() {
            while let Some((lanes, turn)) = pending.peek(warp) {
                if !lanes.overlaps(self.order.threads[warp].blocked) {
                    self.run_next(pending, warp, scratch);
                    if turn != 0 {
                        break;
                    }
                } else if !self.sweep(pending, scratch) {
                    self.force(warp);
                }
            }
        }
        while self.advance(pending, scratch) {}
    }

    /// Replays some rows that have no turn, at most up to the next meeting of a block. Says whether any were left.
    pub fn advance(&mut self, pending: &mut Pending, scratch: &mut Scratch<O::Scratch>) -> bool {
        let Some(first) = pending.chunk.geometry.warps().find(|&warp| pending.peek(warp).is_some()) else {
            return false;
        };
        if !self.sweep(pending, scratch) {
            self.force(first);
        }
        true
    }

    #[inline(always)]
    fn run_next(&mut self, pending: &mut Pending, warp: WarpId, scratch: &mut Scratch<O::Scratch>) {
        let index = pending.rows[warp.index()].start;
        pending.rows[warp.index()].start += 1;
        self.run_row(pending.chunk, warp, index, scratch);
    }

    /// Replays the row at a position in the chunk's file, which is this warp's next.
    #[inline(never)]
    pub fn run_row(&mut self, chunk: Chunk, warp: WarpId, index: usize, scratch: &mut Scratch<O::Scratch>) {
        self.step(warp, &chunk.row(chunk.geometry.rank_of(warp), index), chunk.file, scratch);
    }

    /// Runs each warp until it waits or comes to a row that has a turn, and says whether any row ran. It stops where
    /// the first block has met.
    fn sweep(&mut self, pending: &mut Pending, scratch: &mut Scratch<O::Scratch>) -> bool {
        let meetings = self.order.named_barriers[0].meetings;
        let mut ran = false;
        for warp in pending.chunk.geometry.warps() {
            while let Some((lanes, 0)) = pending.peek(warp)
                && !lanes.overlaps(self.order.threads[warp].blocked)
            {
                self.run_next(pending, warp, scratch);
                ran = true;
                if self.order.named_barriers[0].meetings != meetings {
                    return true;
                }
            }
        }
        ran
    }

    /// Lets a waiting warp go. Unless that can be explained, it is as if it came after everything.
    #[cold]
    fn force(&mut self, warp: WarpId) {
        let Order { threads, syncwarps, named_barriers, cluster_barrier, warpgroups, .. } = &mut self.order;
        let named_barriers = &mut named_barriers[threads.geometry.rank_of(warp).index()];
        if named_barriers.overtake(threads, warp) {
            return;
        }
        let lanes = threads[warp].blocked;
        let waiting = threads[warp].decoder.positions().iter().find(|(group, _)| group.overlaps(lanes));
        if let Some(&(_, position)) = waiting {
            threads.notes.unchecked(&UNEXPLAINED_WAIT, position.site);
        }
        syncwarps.force(threads, warp);
        named_barriers.force(threads, &mut self.observer, warp);
        cluster_barrier.force(threads, &mut self.observer, warp);
        warpgroups.force(threads, warp);
        let all = Arc::new(threads.everything(threads.geometry.warps()));
        threads[warp].adopt(lanes, all);
        threads[warp].blocked = Lanes::NONE;
    }
}
