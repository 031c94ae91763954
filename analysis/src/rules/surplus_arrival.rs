//! The rule `surplus-arrival`.

use crate::rules::barriers::PhaseFacts;
use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// An mbarrier gets more arrivals than its count, so its phase can complete without one of them.
    ///
    /// Either the count is too low, or some thread arrives twice. The waiters then go on before all the work
    /// that they wait for is done.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// if (t == 0) mbar_init(&full, 2);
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
    "surplus-arrival": Barrier, Error, default = true
}

pub(crate) fn diagnostic((site, who): (SiteId, Who), phase: &PhaseFacts) -> Diagnostic {
    Diagnostic::new(
        format!("phase {} of this mbarrier has its {} arrivals without this one", phase.number, phase.count),
        "make the count equal to the arrivals of one phase",
    )
    .mark(site, format!("{who} arrives here"))
    .by(who)
    .mark_each(phase.arrivers.iter().copied().filter(|other| *other != site), "other arrivals come here")
    .mark_each(phase.init, &format!("initialised with a count of {}", phase.count))
    .about(phase)
}
