//! The rule `phase-overrun`.

use crate::rules::barriers::PhaseFacts;
use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// An mbarrier can complete a further phase before a waiter has seen the last one.
    ///
    /// The parity is then back where it was, and the waiter blocks on a phase that is over. Something must hold
    /// the arriving side back until every waiter has passed.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// for (int k = 0; k < tiles; k++) {
    ///   produce(k);
    ///   mbar_arrive(&full);
    /// }
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// for (int k = 0; k < tiles; k++) {
    ///   produce(k);
    ///   mbar_arrive(&full);
    ///   mbar_wait(&seen, k % 2);  // The consumer arrives on it after its wait.
    /// }
    /// ```
    "phase-overrun": Barrier, Error, default = true
}

const HELP: &str = "have the waiters arrive on a second barrier, and wait for that before arriving again";

pub(crate) fn diagnostic((site, who): (SiteId, Who), next: &PhaseFacts) -> Diagnostic {
    let message = match next.number {
        0 => "phase 0 can complete before this wait has passed, which then blocks".into(),
        number => format!("phase {number} can complete before this wait has seen phase {}", number - 1),
    };
    Diagnostic::new(message, format!("{HELP}; or let threads that have nothing to do skip the wait"))
        .mark(site, format!("{who} waits here"))
        .by(who)
        .mark_each(next.arrivers.iter().copied(), "nothing holds these arrivals back")
        .about(next)
}

pub(crate) fn early_arrival((site, who): (SiteId, Who), last: &PhaseFacts) -> Diagnostic {
    Diagnostic::new(
        format!(
            "this arrival for phase {} can come before phase {} is complete",
            last.number + 1,
            last.number
        ),
        HELP,
    )
    .mark(site, format!("{who} arrives here again"))
    .by(who)
    .about(last)
}
