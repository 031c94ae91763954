//! The rule `stage-refilled-while-read`.

use super::Party;
use crate::rules::Diagnostic;

rule! {
    /// A copy refills memory that threads or a `wgmma` may still be reading.
    ///
    /// The readers must release the stage, with a barrier or an arrival, and the copy must start after that.
    /// A `wgmma` reads until a `wgmma.wait_group` covers it.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// sum += stage[k % 2][t ^ 32];
    /// cp_async(&stage[k % 2][t], next);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// sum += stage[k % 2][t ^ 32];
    /// __syncthreads();
    /// cp_async(&stage[k % 2][t], next);
    /// ```
    "stage-refilled-while-read": Async, Error, default = true
}

pub(crate) fn diagnostic(copy: Party, read: Party) -> Diagnostic {
    Diagnostic::new(
        format!("this copy can overwrite bytes that a {} has not finished reading", read.noun()),
        "release the stage only once its reads are over, and wait for that before refilling it",
    )
    .mark_access(copy)
    .mark_access(read)
}
