//! The rule `missing-arrival`.

use crate::rules::barriers::PhaseFacts;
use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// Threads wait for a phase of an mbarrier that never gets all its arrivals.
    ///
    /// Either the count is too high, or some thread leaves without arriving. The kernel hangs, unless its
    /// waits give up.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// if (t == 0) mbar_init(&full, 4);
    /// __syncthreads();
    /// if (warp < 3 && lane == 0) mbar_arrive(&full);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// if (t == 0) mbar_init(&full, 3);
    /// __syncthreads();
    /// if (warp < 3 && lane == 0) mbar_arrive(&full);
    /// ```
    "missing-arrival": Barrier, Error, default = true
}

pub(crate) fn diagnostic((site, who): (SiteId, Who), phase: &PhaseFacts) -> Diagnostic {
    let PhaseFacts { number, arrivals, count, .. } = *phase;
    Diagnostic::new(
        format!(
            "this wait never ends: phase {number} got {arrivals} of its {count} arrivals, and {} never came",
            count.saturating_sub(arrivals)
        ),
        "make the count equal to the arrivals of one phase",
    )
    .mark(site, format!("{who} waits here"))
    .by(who)
    .mark_each(phase.arrivers.iter().copied(), "the arrivals that came")
    .mark_each(phase.init, &format!("initialised with a count of {count}"))
    .about(phase)
}
