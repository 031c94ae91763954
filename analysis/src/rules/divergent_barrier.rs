//! The rule `divergent-barrier`.

use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// Only some threads of a block reach a `__syncthreads`, and the others meet it with a later one.
    ///
    /// From then on the barriers pair up wrongly, and no longer order what they were meant to. Threads that
    /// exit before a barrier are fine.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// if (t < 64) {
    ///   table[t] = in[t];
    ///   __syncthreads();
    /// }
    /// use(table);
    /// __syncthreads();
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// if (t < 64) table[t] = in[t];
    /// __syncthreads();
    /// use(table);
    /// __syncthreads();
    /// ```
    "divergent-barrier": Barrier, Error, default = true
}

pub(crate) fn diagnostic([(skipped, behind), (later, ahead)]: [(SiteId, Who); 2]) -> Diagnostic {
    Diagnostic::new("only some threads of the block reach this barrier", "move the barrier out of the branch")
        .mark(skipped, format!("{behind} waits here"))
        .by(behind)
        .mark(later, format!("{ahead} meets it with this one"))
        .by(ahead)
}
