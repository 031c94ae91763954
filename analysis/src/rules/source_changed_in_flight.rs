//! The rule `source-changed-in-flight`.

use super::{Party, Who};
use crate::rules::Diagnostic;
use crate::trace::SiteId;

rule! {
    /// Memory is written while an asynchronous copy or a `wgmma` may be reading it.
    ///
    /// A bulk store reads until `cp.async.bulk.wait_group.read` covers it, a `cp.async` until its wait, and a
    /// `wgmma` until `wgmma.wait_group`.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// bulk_store(out, tile, bytes);
    /// bulk_commit();
    /// __syncthreads();
    /// tile[t] = next;
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// bulk_store(out, tile, bytes);
    /// bulk_commit();
    /// bulk_wait_read<0>();
    /// __syncthreads();
    /// tile[t] = next;
    /// ```
    "source-changed-in-flight": Async, Error, default = true
}

pub(crate) fn diagnostic(read: Party, write: Party, in_flight: bool) -> Diagnostic {
    let noun = read.noun();
    let help = match in_flight {
        true => format!("wait for the {noun} before its source is changed"),
        false => format!(
            "put a barrier between the {} and the {noun}, and wait for the {noun} before the next one",
            write.noun()
        ),
    };
    Diagnostic::new(format!("this {} can run while a {noun} is reading its bytes", write.noun()), help)
        .mark_access(write)
        .mark_access(read)
}

/// `copy` goes by a tensor map that `next` finds changed.
pub(crate) fn tensor_map((copy, issuer): (SiteId, Who), (next, user): (SiteId, Who)) -> Diagnostic {
    Diagnostic::new(
        "this copy's tensor map can be rewritten before the copy has read it",
        "wait for the copy before its map is changed, or give each copy in flight a map of its own",
    )
    .mark(copy, format!("issued by {issuer}"))
    .by(issuer)
    .mark(next, format!("{user} finds the map changed here"))
    .by(user)
}
