//! The rule `uninitialised-global-read`.

use crate::rules::{At, Diagnostic};
use crate::trace::SiteId;
use crate::trace::bytes::Span;

rule! {
    /// A kernel reads device memory that nothing has written since it was allocated.
    ///
    /// A copy of such bytes within the device is unwritten too.
    ///
    /// It is not on by default, because correct code often reads padding that it then ignores.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// cudaMalloc(&sums, bytes);
    /// accumulate<<<blocks, threads>>>(sums);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// cudaMalloc(&sums, bytes);
    /// cudaMemset(sums, 0, bytes);
    /// accumulate<<<blocks, threads>>>(sums);
    /// ```
    "uninitialised-global-read": Memory, Error, default = false
}

pub(crate) fn diagnostic(site: SiteId, bytes: Span, made: At) -> Diagnostic {
    Diagnostic::new(
        "this reads global memory that was never written",
        "set or copy all of the allocation first",
    )
    .mark(site, format!("reads {} unwritten bytes at {:#x}", bytes.len(), bytes.start))
    .touching(bytes.start)
    .mark(made, "allocated here")
}
