//! The rule `leak`.

use crate::rules::{At, Diagnostic};
use crate::trace::bytes::Span;

rule! {
    /// Memory is still allocated when the program ends.
    ///
    /// It is not on by default, because caching allocators keep their memory to the end.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// cudaMalloc(&scratch, bytes);
    /// run(scratch);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// cudaMalloc(&scratch, bytes);
    /// run(scratch);
    /// cudaFree(scratch);
    /// ```
    "leak": Memory, Warning, default = false
}

pub(crate) fn diagnostic(at: At, allocation: Span) -> Diagnostic {
    Diagnostic::new(format!("this allocation of {} bytes is never freed", allocation.len()), "free it")
        .mark_allocation(at, "allocated here", allocation)
}
