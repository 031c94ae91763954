//! The rule `peer-not-started`.

use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// A block uses the shared memory of a peer in its cluster that may not have started.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// *cluster.map_shared_rank(&inbox, peer) = value;
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// cluster.sync();
    /// *cluster.map_shared_rank(&inbox, peer) = value;
    /// ```
    "peer-not-started": Barrier, Error, default = true
}

pub(crate) fn diagnostic(site: SiteId, who: Who, rank: usize) -> Diagnostic {
    Diagnostic::new(
        format!("the block of rank {rank} may not have started when this uses its shared memory"),
        "put a cluster barrier before it",
    )
    .mark(site, format!("used by {who}"))
    .by(who)
}
