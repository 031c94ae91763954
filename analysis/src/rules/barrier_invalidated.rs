//! The rule `barrier-invalidated`.

use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// An mbarrier is used after `mbarrier.inval`.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// for (int k = 0; k < tiles; k++) {
    ///   exchange(&full, k);
    ///   if (t == 0) mbar_inval(&full);
    /// }
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// for (int k = 0; k < tiles; k++) exchange(&full, k);
    /// __syncthreads();
    /// if (t == 0) mbar_inval(&full);
    /// ```
    "barrier-invalidated": Barrier, Error, default = true
}

pub(crate) fn diagnostic((site, who): (SiteId, Who), invalidation: SiteId) -> Diagnostic {
    Diagnostic::new(
        "this mbarrier is used after it was invalidated",
        "invalidate it after its last use, or initialise it again",
    )
    .mark(site, format!("used by {who}"))
    .by(who)
    .mark(invalidation, "invalidated here")
}
