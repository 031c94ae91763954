//! The rule `barrier-overwritten`.

use super::Party;
use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// The bytes of a live mbarrier are written as data.
    ///
    /// The hardware may keep the barrier's state elsewhere, and write it back over the data.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// mbar_wait(&memory.full, 0);
    /// __syncthreads();
    /// memory.scratch[t] = sum;  // A union with the barrier.
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// mbar_wait(&memory.full, 0);
    /// __syncthreads();
    /// if (t == 0) mbar_inval(&memory.full);
    /// __syncthreads();
    /// memory.scratch[t] = sum;
    /// ```
    "barrier-overwritten": Barrier, Error, default = true
}

pub(crate) fn diagnostic(write: Party, init: SiteId) -> Diagnostic {
    Diagnostic::new(
        format!("this {} overwrites a live mbarrier", write.noun()),
        "give the barrier bytes of its own, or invalidate it before they are reused",
    )
    .mark_access(write)
    .mark(init, "the barrier is initialised here")
}

pub(crate) fn initialised_again((site, who): (SiteId, Who), init: SiteId) -> Diagnostic {
    Diagnostic::new(
        "this init overwrites a live mbarrier",
        "invalidate the barrier before it is initialised again",
    )
    .mark(site, format!("{who} initialises it again here"))
    .by(who)
    .mark(init, "the barrier is initialised here")
}
