//! The rule `leak`.

use crate::defect::{At, Defect};
use crate::ranges::Span;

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

pub(crate) fn defect(at: At, allocation: Span) -> Defect {
    Defect::new(format!("this allocation of {} bytes is never freed", allocation.len()), "free it")
        .mark_allocation(at, "allocated here", allocation)
}
