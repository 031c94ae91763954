//! Which of a launch's accesses may run before the kernel that it depends on has finished.
//!
//! After a barrier, another thread's `griddepcontrol.wait` may cover this one.

use warptrace_schema::{Event, Kind};

use crate::replay::silent::{self, ENTRY};
use crate::trace::file::Chunk;
use crate::trace::program::Program;

/// Follows one warp's rows in one file.
pub struct EarlyPart {
    early: bool,
    waits: bool,
    first: Event,
}

impl EarlyPart {
    #[inline(always)]
    pub fn new(program: &Program, chunk: Chunk, first: Event) -> Self {
        let waits = program.kernel_of(chunk.launch).features.grid_wait;
        let may_start_early = chunk.launch.programmatic || chunk.launch.node != 0;
        Self { early: may_start_early && (!waits || first.kind == Kind::BlockEnter), waits, first }
    }

    /// Takes a row that touches no global memory.
    #[inline(always)]
    pub fn pass(&mut self, kind: Kind) {
        if matches!(kind, Kind::BarrierSync | Kind::MbarrierWait | Kind::ClusterWait) {
            self.early &= !self.waits;
        }
    }

    /// Takes a row that does, and says whether it is early.
    #[inline(always)]
    pub fn includes(&mut self, program: &Program, steps: &mut silent::Cache, event: &Event) -> bool {
        if self.early && self.waits {
            self.early = !steps.between(program, self.first.site | ENTRY, event.site).grid_wait;
        }
        self.early
    }
}
