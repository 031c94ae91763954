//! The rule `exit-before-store-completes`.

use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// A block ends while a bulk store may still be reading its shared memory.
    ///
    /// The next block can then be given that memory, and the store writes whatever it puts there.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// bulk_store(out, tile, bytes);
    /// bulk_commit();
    /// return;
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// bulk_store(out, tile, bytes);
    /// bulk_commit();
    /// bulk_wait_read<0>();
    /// return;
    /// ```
    "exit-before-store-completes": Async, Error, default = true
}

pub(crate) fn diagnostic(site: SiteId, who: Who, wait: Option<SiteId>) -> Diagnostic {
    Diagnostic::new(
        "the block can end while this bulk store is still reading its shared memory",
        "commit the store, and wait with cp.async.bulk.wait_group.read 0 before the block ends",
    )
    .mark(site, format!("started by {who}"))
    .by(who)
    .mark_each(wait, "its last wait does not cover it")
}
