//! The rule `missing-proxy-fence`.

use super::Party;
use crate::rules::Diagnostic;

rule! {
    /// Ordinary stores reach a bulk copy or a `wgmma` with no proxy fence between them.
    ///
    /// Those read memory through the asynchronous proxy, which a barrier alone does not order with
    /// ordinary stores. Data that `cp.async` or a bulk copy brought needs no fence.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// tile[t] = result;
    /// __syncthreads();
    /// if (t == 0) bulk_store(out, tile, bytes);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// tile[t] = result;
    /// fence_proxy_async();
    /// __syncthreads();
    /// if (t == 0) bulk_store(out, tile, bytes);
    /// ```
    "missing-proxy-fence": Async, Error, default = true
}

pub(crate) fn diagnostic(read: Party, write: Party) -> Diagnostic {
    Diagnostic::new(
        format!("this {} can miss an ordinary store, since no proxy fence lies between them", read.noun()),
        "put a fence.proxy.async after the store, before the barrier",
    )
    .mark_access(read)
    .mark_access(write)
}
