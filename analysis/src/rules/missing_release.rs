//! The rule `missing-release`.

use super::Party;
use crate::rules::Diagnostic;
use crate::trace::SiteId;

rule! {
    /// A block hands data to another through a flag or lock, with no fence before it writes the flag.
    ///
    /// An atomic or volatile write does not publish what came before it. The other block can see the flag
    /// and not the data.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// partial[blockIdx.x] = sum;
    /// atomicAdd(done, 1);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// partial[blockIdx.x] = sum;
    /// __threadfence();
    /// atomicAdd(done, 1);
    /// ```
    "missing-release": Race, Error, default = true
}

pub(crate) fn diagnostic(first: Party, second: Party, write: SiteId, read: SiteId) -> Diagnostic {
    Diagnostic::new(
        format!("this {} is not released before the flag that another block waits for", first.noun()),
        "put a __threadfence before the flag is written, or write it with release order",
    )
    .mark_access(first)
    .mark_access(second)
    .mark(write, "the flag is written here, with no fence before it")
    .with(|mark| mark.beside = Some(first.who))
    .mark(read, "the flag is read here")
    .with(|mark| mark.beside = Some(second.who))
}
