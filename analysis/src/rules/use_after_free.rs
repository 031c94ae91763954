//! The rule `use-after-free`.

use super::out_of_bounds::Actor;
use crate::rules::{At, Diagnostic};
use crate::trace::bytes::Span;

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

pub(crate) fn diagnostic(
    at: At,
    (label, who): Actor,
    stray: Span,
    allocation: Span,
    made: At,
    freed: At,
) -> Diagnostic {
    Diagnostic::new("this memory has been freed", "free it after its last use")
        .mark(at, label)
        .by(who)
        .touching(stray.start)
        .mark_allocation(freed, "freed here", allocation)
        .mark_allocation(made, "allocated here", allocation)
        .note(format!("at {:#x}, in an allocation of {} bytes", stray.start, allocation.len()))
}
