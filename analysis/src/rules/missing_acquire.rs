//! The rule `missing-acquire`.

use super::Party;
use crate::rules::Diagnostic;
use crate::trace::SiteId;

rule! {
    /// A block takes data from another through a flag or lock, with no fence after it reads the flag.
    ///
    /// Without an acquire, a later plain load can return a stale value from the block's own cache. A wait for too low a count
    /// is reported here too: it acquires nothing from the blocks that count themselves later.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// while (atomicAdd(done, 0) < blocks) {}
    /// total += partial[b];
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// while (atomicAdd(done, 0) < blocks) {}
    /// __threadfence();
    /// total += partial[b];
    /// ```
    "missing-acquire": Race, Error, default = true
}

pub(crate) fn diagnostic(first: Party, second: Party, write: SiteId, read: SiteId) -> Diagnostic {
    Diagnostic::new(
        format!("this {} follows a flag from another block, but nothing acquires it", second.noun()),
        "put a __threadfence after the flag is read, or read it with acquire order",
    )
    .mark_access(second)
    .mark_access(first)
    .mark(write, "the flag is released here")
    .with(|mark| mark.beside = Some(first.who))
    .mark(read, "the flag is read here, with no fence after it")
    .with(|mark| mark.beside = Some(second.who))
}

pub(crate) fn count_too_low(first: Party, second: Party, write: SiteId, read: SiteId) -> Diagnostic {
    Diagnostic::new(
        format!(
            "this {} follows a wait that can end before the other block has counted itself",
            second.noun()
        ),
        "wait until the counter includes every block whose data is used",
    )
    .mark_access(second)
    .mark_access(first)
    .mark(write, "the block counts itself here")
    .with(|mark| mark.beside = Some(first.who))
    .mark(read, "the counter is read here, and a lower value is enough")
    .with(|mark| mark.beside = Some(second.who))
}
