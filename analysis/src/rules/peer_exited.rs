//! The rule `peer-exited`.

use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// A block uses the shared memory of a peer in its cluster that may have exited.
    ///
    /// Arrivals on the peer's mbarriers and copies into its memory count as uses.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// cluster.sync();
    /// out[t] = cluster.map_shared_rank(table, 0)[t];
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// cluster.sync();
    /// out[t] = cluster.map_shared_rank(table, 0)[t];
    /// cluster.sync();
    /// ```
    "peer-exited": Barrier, Error, default = true
}

pub(crate) fn diagnostic(site: SiteId, who: Who, rank: usize, exit: SiteId) -> Diagnostic {
    Diagnostic::new(
        format!("the block of rank {rank} may have exited when this uses its shared memory"),
        "put a cluster barrier before the blocks exit",
    )
    .mark(site, format!("used by {who}"))
    .by(who)
    .mark(exit, "that block exits here, without waiting for it")
}
