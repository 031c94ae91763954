//! The rule `use-after-free`.

use super::out_of_bounds::Actor;
use crate::defect::{At, Defect};
use crate::ranges::Span;

rule! {
    /// Memory is used after the host or the device has freed it.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// cudaFree(table);
    /// look_up<<<blocks, threads>>>(table);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// look_up<<<blocks, threads>>>(table);
    /// cudaFree(table);
    /// ```
    "use-after-free": Memory, Error, default = true
}

pub(crate) fn defect(
    at: At,
    (label, who): Actor,
    stray: Span,
    allocation: Span,
    made: At,
    freed: At,
) -> Defect {
    Defect::new("this memory has been freed", "free it after its last use")
        .mark(at, label)
        .by(who)
        .touching(stray.start)
        .mark_allocation(freed, "freed here", allocation)
        .mark_allocation(made, "allocated here", allocation)
        .note(format!("at {:#x}, in an allocation of {} bytes", stray.start, allocation.len()))
}
