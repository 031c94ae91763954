//! The rule `expected-bytes-mismatch`.

use crate::rules::barriers::PhaseFacts;
use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// The bytes that a phase expects differ from the bytes that its copies deliver.
    ///
    /// If it expects too few, it completes while a copy is in flight. If it expects too many, it never does. A
    /// tensor copy delivers its whole box, also where that lies outside the tensor.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// mbar_arrive_expect_tx(&full, sizeof a);
    /// bulk_load(a, from_a, sizeof a, &full);
    /// bulk_load(b, from_b, sizeof b, &full);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// mbar_arrive_expect_tx(&full, sizeof a + sizeof b);
    /// bulk_load(a, from_a, sizeof a, &full);
    /// bulk_load(b, from_b, sizeof b, &full);
    /// ```
    "expected-bytes-mismatch": Barrier, Error, default = true
}

pub(crate) fn diagnostic(phase: &PhaseFacts, waiter: Option<(SiteId, Who)>) -> Diagnostic {
    let PhaseFacts { number, expected, delivered, .. } = *phase;
    let outcome = match expected.checked_sub(delivered) {
        Some(missing) => format!("{missing} are missing, and it never completes"),
        None => "it can complete while a copy is in flight".into(),
    };
    let diagnostic = Diagnostic::new(
        format!("phase {number} expects {expected} bytes and its copies deliver {delivered}: {outcome}"),
        "expect exactly the bytes of all the copies that complete on this phase",
    )
    .mark_each(phase.expecting.iter().copied(), "bytes are expected here")
    .mark_each(phase.copying.iter().copied(), "bytes are delivered by this copy");
    waiter
        .into_iter()
        .fold(diagnostic, |diagnostic, (site, who)| {
            diagnostic.mark(site, format!("{who} waits here")).by(who)
        })
        .about(phase)
}
