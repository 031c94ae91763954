//! The rule `misaligned-access`.

use crate::replay::shadow::SHARED;
use crate::rules::{Diagnostic, Who};
use crate::trace::program::SiteId;

rule! {
    /// An address is not a multiple of the size of its access.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// int4 v = *(int4*)(ints + 1);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// int4 v = *(int4*)(ints + 4);
    /// ```
    "misaligned-access": Memory, Error, default = true
}

pub(crate) fn diagnostic(site: SiteId, who: Who, address: u64, size: u32) -> Diagnostic {
    Diagnostic::new(
        format!("this access of {size} bytes is misaligned"),
        format!("align the address to {size} bytes, or use a narrower access"),
    )
    .mark(site, format!("by {who}"))
    .by(who)
    .touching(if address >> 32 == 0 { SHARED | address } else { address })
    .note(format!("at {address:#x}"))
}
