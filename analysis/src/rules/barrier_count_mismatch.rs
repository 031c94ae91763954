//! The rule `barrier-count-mismatch`.

use crate::rules::{Diagnostic, Who};
use crate::trace::SiteId;

rule! {
    /// Warps give one named barrier different thread counts.
    ///
    /// The count is of all the threads that arrive or wait, and every one of them must give the same.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// if (producer) bar_arrive(1, 96);
    /// else bar_sync(1, 64);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// if (producer) bar_arrive(1, 96);
    /// else bar_sync(1, 96);
    /// ```
    "barrier-count-mismatch": Barrier, Error, default = true
}

pub(crate) fn diagnostic(id: u32, sides: [(SiteId, Who, u32); 2]) -> Diagnostic {
    let diagnostic = Diagnostic::new(
        format!("barrier {id} is given a count of {} here and of {} elsewhere", sides[0].2, sides[1].2),
        "give it the number of all the threads that arrive or wait, everywhere",
    );
    sides.into_iter().fold(diagnostic, |diagnostic, (site, who, count)| {
        diagnostic.mark(site, format!("{who} says {count}")).by(who)
    })
}
