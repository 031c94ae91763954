//! Which of a launch's accesses may run before the kernel that it depends on has finished.
//!
//! After a barrier, another thread's `griddepcontrol.wait` may cover this one.

use rustc_hash::FxHashMap;

use crate::trace::op::{Arrive, Op, Wait};
use crate::trace::{Chunk, LaunchId, Row, UnrecordedOps, WarpDecoder, WarpId};

/// Follows the warps of one series of files.
#[derive(Default)]
pub struct EarlyParts {
    unrecorded: UnrecordedOps,
    /// The warps that are still in their early part.
    warps: FxHashMap<(LaunchId, u32, WarpId), WarpDecoder>,
    /// The positions of the early rows of the current chunk, in order.
    rows: Vec<std::ops::Range<usize>>,
}

impl EarlyParts {
    pub fn follow(&mut self, chunk: Chunk) {
        let launch = chunk.geometry.launch;
        self.rows.clear();
        if !launch.programmatic && launch.node == 0 {
            return;
        } else if !chunk.program.kernel_of(launch).features.grid_wait {
            return self.rows.push(chunk.range());
        }
        for rows in chunk.warps() {
            let key = (LaunchId::of(launch), chunk.geometry.cluster, rows.warp);
            let resumed = if rows.begins() { Some(WarpDecoder::default()) } else { self.warps.remove(&key) };
            let Some(mut decoder) = resumed else { continue };
            let late = rows.all().find(|row| {
                let mut has_waited = matches!(
                    row.op(),
                    Op::Arrive(Arrive::Block(_)) | Op::Wait(Wait::Cluster | Wait::Mbarrier { .. })
                );
                decoder.move_to(row, |_, from| {
                    let ops = self.unrecorded.between(chunk.program, from, row.site());
                    has_waited |= ops.iter().any(|unrecorded| matches!(unrecorded.op, Op::GridWait));
                });
                has_waited
            });
            self.rows.push(rows.range.start..late.map_or(rows.range.end, |row| row.index()));
            if late.is_none() && !rows.ends_in_exit() {
                self.warps.insert(key, decoder);
            }
        }
    }

    #[inline(always)]
    pub fn includes(&self, row: &Row) -> bool {
        self.rows.iter().any(|rows| rows.contains(&row.index()))
    }
}
