//! The rule `volatile-race`.

use super::Party;
use crate::rules::Diagnostic;

rule! {
    /// Two threads of one launch use a volatile word of global memory as data, one writes it, and nothing orders them.
    ///
    /// `volatile` keeps an access out of the cache, but orders nothing, so which value is read or stays depends on timing.
    /// A word that some thread waits for or acts on is a flag, and is not reported. Nor is a `cuda::atomic`.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// partial[blockIdx.x] = sum;  // volatile float* partial
    /// if (blockIdx.x == 0) *total = partial[0] + partial[1];
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// partial[blockIdx.x] = sum;
    /// grid.sync();
    /// if (blockIdx.x == 0) *total = partial[0] + partial[1];
    /// ```
    "volatile-race": Race, Error, default = true
}

pub(crate) fn diagnostic(write: Party, other: Party) -> Diagnostic {
    Diagnostic::new(
        format!("nothing orders this {} with another thread's {}", write.noun(), other.noun()),
        "order the two with a barrier, or with a fence and a flag; if any order will do, use cuda::atomic",
    )
    .mark_access(write)
    .mark_access(other)
}
