//! Decides which warp's row is replayed next.
//!
//! Rows that have an `order` take their turns in it. All others run as soon as their lanes are not
//! waiting. The recording itself is one schedule that obeys both, so one always exists; if the replay
//! finds none, it has missed some synchronisation, and lets the waiting warp go as if ordered after all.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Cluster, Context, Scratch};
use crate::driver::scan::Chunk;
use crate::trace::unchecked;

/// The rows that each warp has left in the chunk.
pub type Queues = SmallVec<[Range<usize>; 32]>;

impl Cluster<'_> {
    pub fn run(&mut self, chunk: Chunk, scratch: &mut Scratch) {
        if self.shadow.lines.is_new() {
            std::mem::swap(&mut self.shadow.lines, &mut scratch.lines);
        }
        self.run_rows(chunk, scratch);
        if self.is_finished() {
            scratch.lines = std::mem::take(&mut self.shadow.lines);
            scratch.lines.reset();
        }
    }

    fn run_rows(&mut self, chunk: Chunk, scratch: &mut Scratch) {
        let file = chunk.file;
        let context = &mut Context { file, scratch };
        let mut queues: Queues = SmallVec::from_elem(0..0, self.warps.len());
        let mut turns = Vec::new();
        for rows in chunk.warps() {
            let first = file.event(rows.start);
            let w =
                self.launch.cluster_of(first.block).1 as usize * self.warps_per_block + first.warp as usize;
            let orders = file.events().order.get(rows.clone()).unwrap_or_default().iter();
            turns.extend(orders.filter(|&&order| order != 0).map(|&order| u64::from(order) << 32 | w as u64));
            queues[w] = rows;
        }
        // This sort merges each warp's turns, which are in order already.
        turns.sort();

        for w in turns.into_iter().map(|turn| turn as u32 as usize) {
            self.leave_quiet_for_good();
            while !queues[w].is_empty() {
                let next = file.event(queues[w].start);
                if next.mask & self.warps[w].blocked == 0 {
                    queues[w].start += 1;
                    self.step(context, w, &next);
                    if next.order != 0 {
                        break;
                    }
                } else if !self.sweep(context, &mut queues) {
                    self.force(w);
                }
            }
        }
        loop {
            self.skip_quiet(context, &mut queues);
            let Some(w) = queues.iter().position(|rows| !rows.is_empty()) else { break };
            if !self.sweep(context, &mut queues) {
                self.force(w);
            }
        }
    }

    /// Runs each warp's unordered rows until it waits, and says whether any ran. It stops at a
    /// whole-block barrier that makes the cluster quiet.
    fn sweep(&mut self, context: &mut Context, queues: &mut Queues) -> bool {
        let mut ran = false;
        self.leave_quiet();
        for (w, rows) in queues.iter_mut().enumerate() {
            while rows.start < rows.end {
                let next = context.file.event(rows.start);
                if next.order != 0 || next.mask & self.warps[w].blocked != 0 {
                    break;
                }
                rows.start += 1;
                ran = true;
                self.step(context, w, &next);
                if self.quiet.is_at_barrier() {
                    return true;
                }
            }
        }
        ran
    }

    #[cold]
    fn force(&mut self, w: usize) {
        self.doubt(&unchecked::UNEXPLAINED_WAIT);
        let lanes = self.warps[w].blocked;
        self.force_block_barriers(w);
        self.force_cluster_barrier(w);
        self.force_wgmma(w);
        let all = Arc::new(self.everything(0..self.warps.len()));
        self.warps[w].adopt(lanes, all);
        self.warps[w].blocked = 0;
    }
}
