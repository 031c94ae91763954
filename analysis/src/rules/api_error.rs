//! The rule `api-error`.

use crate::rules::{At, Diagnostic};

rule! {
    /// A call that was to do or order work failed.
    ///
    /// Queries do not count, nor do `cudaErrorNotReady`, `cudaErrorNotSupported` and running out of memory,
    /// which libraries provoke and handle. After a fault on the GPU, only the first failure is reported.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// fill<<<blocks, threads, 64 << 10>>>(out);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// cudaFuncSetAttribute(fill, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10);
    /// fill<<<blocks, threads, 64 << 10>>>(out);
    /// ```
    "api-error": Memory, Error, default = true
}

pub(crate) fn diagnostic(at: At, call: &str, status: u32) -> Diagnostic {
    let meaning = match status {
        1 => " (an invalid value)",
        9 => " (an invalid launch configuration)",
        209 => " (no code for this GPU)",
        400 => " (an invalid handle)",
        700 => " (a kernel used an illegal address)",
        701 => " (too many resources for a launch)",
        710 => " (an assertion failed in a kernel)",
        715 => " (a kernel ran an illegal instruction)",
        716 => " (a kernel used a misaligned address)",
        719 => " (a kernel failed)",
        _ => "",
    };
    Diagnostic::new(
        format!("{call} failed with error {status}{meaning}"),
        "check the call's arguments, and its result",
    )
    .mark(at, "called here")
}
