//! The rule `shuffle-from-absent-lane`.

use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// A reduction across a warp takes a value from a lane that has exited, or that its block does not have.
    ///
    /// The last warp of a block whose size is no multiple of 32 lacks some lanes. A shuffle from such a lane, or from one
    /// that has exited, gives an undefined value. The rule knows `__shfl_xor_sync` and `__shfl_down_sync` by a constant,
    /// whose result is at once added up or compared. It does not judge other shuffles.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// // 116 threads
    /// for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// // 128 threads
    /// if (threadIdx.x >= 116) sum = 0;
    /// for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    /// ```
    "shuffle-from-absent-lane": Barrier, Error, default = true
}

pub(crate) fn absent(site: SiteId, who: Who, partner: usize, threads: u64) -> Diagnostic {
    Diagnostic::new(
        format!(
            "this shuffle reads lane {partner}, which the last warp of a block of {threads} threads lacks"
        ),
        "round the block up to whole warps, or leave out the values of lanes that are not there",
    )
    .mark(site, format!("shuffled by {who}"))
    .by(who)
}

pub(crate) fn exited(site: SiteId, who: Who, partner: usize) -> Diagnostic {
    Diagnostic::new(
        format!("this shuffle reads lane {partner}, which has exited"),
        "keep all lanes until the reduction is over, and let the spare ones add a neutral value",
    )
    .mark(site, format!("shuffled by {who}"))
    .by(who)
}
