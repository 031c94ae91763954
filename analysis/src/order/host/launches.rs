//! The parts of a launch that may start before the kernels that it depends on have ended.
//!
//! CUDA Programming Guide, "Programmatic Dependent Launch and Synchronization", and PTX ISA, "griddepcontrol": a dependent
//! may start once every block of its primary has triggered or exited. Nothing that the primary wrote is visible to it until
//! its own `griddepcontrol.wait`, which returns when the primary has ended.
//!
//! So in a chain A, B, C, the early part of C is after A only if B holds its trigger back until it has waited for A.
//! Otherwise all three can run at once.

use super::builder::Builder;
use super::dag::Moment;
use super::dependent_launch::Timing;
use super::{Part, Work};
use crate::order::assumptions::POSSIBLE_GRID_WAIT;
use crate::trace::LaunchId;

/// The moments of a launch that others can wait for.
#[derive(Clone, Copy)]
pub struct Overtaken {
    /// What was over when it started, and when it let its dependents start.
    pub start: Moment,
    pub trigger: Moment,
    pub end: Moment,
}

impl Builder<'_> {
    /// Places a launch that starts at `start`, and whose `griddepcontrol.wait` returns at `awaited`.
    pub fn launch(&mut self, work: Work, id: LaunchId, start: Moment, awaited: Moment) -> Overtaken {
        self.signals.disturb(self.launches.written(id));
        if awaited == Moment::START {
            return Overtaken { start, trigger: start, end: self.dag.work([start], work) };
        }
        let grid = self.launches.grid_use(id);
        let mut before = self.dag.work([start], Work { part: Part::Early, ..work });
        if !grid.assumed_late.is_empty() {
            let passed = self.dag.assume(before, awaited, &POSSIBLE_GRID_WAIT);
            before = self.dag.work([passed], Work { part: Part::AssumedLate, ..work });
        }
        // Nothing is known of a launch that the filters left out, and that errs towards order.
        let trigger = match if self.launches.row(id).recorded { grid.trigger } else { Timing::Late } {
            Timing::Early => start,
            Timing::Assumed => self.dag.assume(start, awaited, &POSSIBLE_GRID_WAIT),
            Timing::Late => self.dag.join([start, awaited]),
        };
        Overtaken { start, trigger, end: self.dag.work([before, awaited], work) }
    }
}
