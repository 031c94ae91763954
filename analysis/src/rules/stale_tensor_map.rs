//! The rule `stale-tensor-map`.

use super::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// A copy goes through a tensor map in global memory that has changed, with no tensormap fence since.
    ///
    /// The GPU keeps the maps that it has used in a cache of their own, from launch to launch. Each block must acquire
    /// a map that was rewritten, by the host or by a kernel, before it uses it. A map in the kernel's parameters or in
    /// constant memory needs no fence.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// cudaMemcpy(slot, &next_map, sizeof next_map, cudaMemcpyHostToDevice);
    /// // In the next kernel:
    /// tma_load_2d(tile, slot, x, y, &full);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(slot));
    /// tma_load_2d(tile, slot, x, y, &full);
    /// ```
    "stale-tensor-map": Async, Error, default = true
}

pub(crate) fn diagnostic(site: SiteId, who: Who, address: u64) -> Diagnostic {
    Diagnostic::new(
        "this copy can go by the tensor map that was at its address before",
        "put a fence.proxy.tensormap::generic.acquire before it, or pass the map as a __grid_constant__ parameter",
    )
    .mark(site, format!("used by {who}, with no fence since it changed"))
    .by(who)
    .at(address)
}
