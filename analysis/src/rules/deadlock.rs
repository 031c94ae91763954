//! The rule `deadlock`.

use crate::rules::barriers::PhaseFacts;
use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// Every warp of a block or cluster waits for another.
    ///
    /// It is reported when a program was stopped, by `--timeout` or a signal, and no other rule names the
    /// cause. The finding says what each warp waits for.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// // Producer: the first wait on `empty` can never pass.
    /// mbar_wait(&empty, k % 2);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// // Producer: start on the opposite parity.
    /// mbar_wait(&empty, k % 2 ^ 1);
    /// ```
    "deadlock": Barrier, Error, default = true
}

pub(crate) fn diagnostic(
    waiting: impl Iterator<Item = (SiteId, Who, String)>,
    whereabouts: Vec<String>,
) -> Diagnostic {
    let diagnostic = Diagnostic::new(
        "every warp waits for another",
        "find the wait that comes before the arrival it needs",
    );
    Diagnostic {
        notes: whereabouts,
        ..waiting.fold(diagnostic, |diagnostic, (site, who, what)| {
            diagnostic.mark(site, format!("waits for {what}")).by(who)
        })
    }
}

/// What a wait on an mbarrier lacks.
pub(crate) fn mbarrier(phase: &PhaseFacts, counts_bytes: bool) -> String {
    let PhaseFacts { address, number, arrivals, count, expected, delivered, .. } = *phase;
    let arrived =
        if count == 0 { format!("{arrivals} arrivals") } else { format!("{arrivals} of {count} arrivals") };
    let bytes = if counts_bytes && expected + delivered > 0 {
        format!(" and {delivered} of {expected} bytes")
    } else {
        String::new()
    };
    format!("phase {number} of the mbarrier at {:#x}, which has {arrived}{bytes}", address.offset())
}
