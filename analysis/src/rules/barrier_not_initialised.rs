//! The rule `barrier-not-initialised`.

use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// An mbarrier is used by a thread that is not ordered after its init.
    ///
    /// A block barrier must lie between the two, and a cluster barrier if the user is in another block.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// if (t == 0) mbar_init(&full, threads);
    /// mbar_arrive(&full);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// if (t == 0) mbar_init(&full, threads);
    /// __syncthreads();
    /// mbar_arrive(&full);
    /// ```
    "barrier-not-initialised": Barrier, Error, default = true
}

pub(crate) fn diagnostic((site, who): (SiteId, Who), init: Option<(SiteId, Who)>) -> Diagnostic {
    let used = |message, help| Diagnostic::new(message, help).mark(site, format!("used by {who}")).by(who);
    match init {
        Some((site, who)) => used(
            "this mbarrier can be used before it is initialised",
            "put a barrier that both threads take part in after the init",
        )
        .mark(site, format!("initialised by {who}"))
        .by(who),
        None => used("this mbarrier is never initialised", "initialise it with mbarrier.init"),
    }
}
