//! The rule `write-before-copy-completes`.

use super::Party;
use crate::rules::Diagnostic;

rule! {
    /// Memory is written while an asynchronous copy may be writing it too.
    ///
    /// Either value can end up there. This is common where an epilogue reuses a stage into which the main
    /// loop has made one prefetch too many.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// cp_async(&stage[t], from);
    /// cp_async_commit();
    /// __syncthreads();
    /// stage[t] = result;
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// cp_async(&stage[t], from);
    /// cp_async_commit();
    /// cp_async_wait<0>();
    /// __syncthreads();
    /// stage[t] = result;
    /// ```
    "write-before-copy-completes": Async, Error, default = true
}

pub(crate) fn diagnostic(copy: Party, write: Party, in_flight: bool) -> Diagnostic {
    let help = if in_flight {
        "wait for the copy before its memory is used again"
    } else {
        "order the two with a wait and a barrier"
    };
    Diagnostic::new(format!("this {} can run while a copy is writing the same bytes", write.noun()), help)
        .mark_access(write)
        .mark_access(copy)
}
