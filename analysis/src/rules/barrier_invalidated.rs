//! The rule `barrier-invalidated`.

use crate::defect::{Defect, Who};
use crate::program::SiteId;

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

pub(crate) fn defect((site, who): (SiteId, Who), invalidation: SiteId) -> Defect {
    Defect::new(
        "this mbarrier is used after it was invalidated",
        "invalidate it after its last use, or initialise it again",
    )
    .mark(site, format!("used by {who}"))
    .by(who)
    .mark(invalidation, "invalidated here")
}
