//! The rule `stale-phase-wait`.

use crate::rules::barriers::PhaseFacts;
use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// A wait passes on a phase that was complete already, and not on the one that it was meant for.
    ///
    /// A wait names its phase only by parity. With the wrong parity it passes at once, and the thread runs
    /// ahead of the data.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// for (int k = 0; k < tiles; k++) {
    ///   mbar_wait(&full, 0);
    ///   consume(k);
    /// }
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// for (int k = 0; k < tiles; k++) {
    ///   mbar_wait(&full, k % 2);
    ///   consume(k);
    /// }
    /// ```
    "stale-phase-wait": Barrier, Error, default = true
}

pub(crate) fn diagnostic((site, who): (SiteId, Who), next: &PhaseFacts) -> Diagnostic {
    let (passed, help) = match next.number {
        0 => (
            "before any phase is complete".into(),
            "wait with parity 0; or, if it is meant to pass at once, keep phase 0 from completing until it has",
        ),
        number => (
            format!("on phase {} again", number - 1),
            "flip the parity once for each phase, and keep it in step with the other side",
        ),
    };
    Diagnostic::new(format!("this wait passes {passed}, and does not wait for phase {}", next.number), help)
        .mark(site, format!("{who} waits here"))
        .by(who)
        .mark_each(next.arrivers.iter().copied(), &format!("phase {} gets its arrivals here", next.number))
        .about(next)
}
