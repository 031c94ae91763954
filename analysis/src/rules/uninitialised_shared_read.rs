//! The rule `uninitialised-shared-read`.

use crate::rules::{Diagnostic, Who};
use crate::trace::SharedAddress;
use crate::trace::SiteId;

rule! {
    /// A thread reads shared memory that its block has not written.
    ///
    /// It is not on by default, because correct code often reads padding that it then ignores.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// if (i < count) tile[t] = in[i];
    /// __syncthreads();
    /// sum = tile[t] + tile[t + 32];
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// tile[t] = i < count ? in[i] : 0;
    /// __syncthreads();
    /// sum = tile[t] + tile[t + 32];
    /// ```
    "uninitialised-shared-read": Memory, Error, default = false
}

pub(crate) fn diagnostic(site: SiteId, who: Who, address: SharedAddress) -> Diagnostic {
    Diagnostic::new(
        "this reads shared memory that was never written",
        "write every element that is read, padding too",
    )
    .mark(site, format!("read by {who}"))
    .by(who)
    .at(address)
}
