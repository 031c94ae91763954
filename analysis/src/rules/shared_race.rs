//! The rule `shared-race`.

use super::Party;
use crate::rules::Diagnostic;

rule! {
    /// Two threads use the same byte of shared memory, one writes it, and nothing orders them.
    ///
    /// Lanes of one warp are separate threads: they need `__syncwarp`. An atomic races with a plain access, but
    /// not with another atomic. Two stores do not race if they are shown to store the same values.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// tile[threadIdx.x] = value;
    /// result = tile[127 - threadIdx.x];
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// tile[threadIdx.x] = value;
    /// __syncthreads();
    /// result = tile[127 - threadIdx.x];
    /// ```
    "shared-race": Race, Error, default = true
}

/// `write` is the one that writes, if only one does.
pub(crate) fn diagnostic(write: Party, other: Party) -> Diagnostic {
    let help = match (write.who.block == other.who.block, write.who.warp == other.who.warp) {
        _ if write.strong != other.strong => "make both accesses atomic, or put a barrier between them",
        (true, true) => "put a __syncwarp that names both lanes between them",
        (true, false) => "put a __syncthreads, or a barrier that both warps use, between them",
        (false, _) => {
            "order the blocks with a cluster or grid barrier, or with a __threadfence on each side of a flag; or give each its own bytes"
        }
    };
    Diagnostic::new(format!("this {} races with another thread's {}", other.noun(), write.noun()), help)
        .mark_access(other)
        .mark_access(write)
}

pub(crate) fn collision(store: Party) -> Diagnostic {
    Diagnostic::new(
        "lanes of one warp store different values to the same address",
        "let one lane store, or use an atomic",
    )
    .mark_access(store)
}
