//! The rule `scope-too-narrow`.

use super::Party;
use crate::rules::Diagnostic;
use crate::trace::SiteId;

rule! {
    /// An atomic or a fence has block scope, but the threads that rely on it are in different blocks.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// atomicAdd_block(total, sum);  // Every block does this.
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// atomicAdd(total, sum);
    /// ```
    "scope-too-narrow": Race, Error, default = true
}

pub(crate) fn accesses(first: Party, second: Party) -> Diagnostic {
    Diagnostic::new(
        "these accesses are atomic only within a block, and come from different blocks",
        "give them device scope",
    )
    .mark_access(second)
    .mark_access(first)
}

pub(crate) fn flag(first: Party, second: Party, write: SiteId, read: SiteId) -> Diagnostic {
    Diagnostic::new(
        format!("this {} is handed to another block with block scope", first.noun()),
        "give the fence, and the flag's write and read, device scope",
    )
    .mark_access(first)
    .mark_access(second)
    .mark(write, "the flag is written here")
    .with(|mark| mark.beside = Some(first.who))
    .mark(read, "the flag is read here")
    .with(|mark| mark.beside = Some(second.who))
}
