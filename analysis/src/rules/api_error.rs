//! The rule `api-error`.

use crate::rules::{At, Diagnostic};

rule! {
    /// A call that was to do or order work failed.
    ///
    /// The finding quotes the driver's own explanation, where library 13.5 passes one on. Queries, a lack of support
    /// and running out of memory come under the assumption `failure-is-an-answer`. After a fault on the GPU, only
    /// the first failure is reported.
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

/// `messages` are the driver's.
pub(crate) fn diagnostic<'a>(
    at: At,
    call: &str,
    status: u32,
    is_fault: bool,
    messages: impl Iterator<Item = &'a str>,
) -> Diagnostic {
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
    let (label, help) = match status {
        710 => ("reported here", "an earlier kernel failed an assert, whose message the program has printed"),
        _ if is_fault => {
            ("reported here", "this call is not the cause: look at the kernels that were running")
        }
        _ => ("called here", "check the call's arguments, and its result"),
    };
    let diagnostic =
        Diagnostic::new(format!("{call} failed with error {status}{meaning}"), help).mark(at, label);
    messages.fold(diagnostic, |diagnostic, message| diagnostic.note(format!("the driver says: {message}")))
}
