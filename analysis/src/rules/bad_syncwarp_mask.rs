//! The rule `bad-syncwarp-mask`.

use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// A lane calls `__syncwarp` with a mask that does not name it.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// if (lane <= count) __syncwarp((1u << count) - 1);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// if (lane < count) __syncwarp((1u << count) - 1);
    /// ```
    "bad-syncwarp-mask": Barrier, Error, default = true
}

pub(crate) fn diagnostic(site: SiteId, who: Who, mask: u32) -> Diagnostic {
    Diagnostic::new(
        format!("the mask {mask:#010x} of this __syncwarp leaves out a lane that calls it"),
        "name every lane that makes the call",
    )
    .mark(site, format!("called by {who}"))
    .by(who)
}
