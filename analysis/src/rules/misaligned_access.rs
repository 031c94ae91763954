//! The rule `misaligned-access`.

use crate::rules::{Diagnostic, Who};
use crate::trace::Address;
use crate::trace::SiteId;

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

pub(crate) fn diagnostic(site: SiteId, who: Who, address: Address, size: u32) -> Diagnostic {
    Diagnostic::new(
        format!("this access of {size} bytes is misaligned"),
        format!("align the address to {size} bytes, or use a narrower access"),
    )
    .mark(site, format!("by {who}"))
    .by(who)
    .touching(address)
    .note(format!("at {:#x}", address.printed()))
}
