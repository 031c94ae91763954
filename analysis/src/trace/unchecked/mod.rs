//! The kinds of work that the analysis may be unable to check.
//!
//! A report that has any is not complete. A kind's page has a one-line summary, and ends with a line that begins
//! with `Remedy:`.

use crate::catalogue::catalogued;

/// Declares kinds, and a list of them.
macro_rules! kinds {
    ($($(#[doc = $doc:literal])+ $item:ident = $name:literal,)+) => {
        $($(#[doc = $doc])+ pub static $item: super::UncheckedKind = super::UncheckedKind {
            name: $name,
            page: concat!($($doc, "\n"),+),
        };)+
        pub(super) static LIST: &[&super::UncheckedKind] = &[$(&$item),+];
    };
}

mod host;
mod kernels;

pub use host::*;
pub use kernels::*;

/// A reason why something could not be checked.
#[derive(Debug)]
pub struct UncheckedKind {
    /// Its name in reports and suppressions.
    pub name: &'static str,
    page: &'static str,
}

catalogued!(UncheckedKind, "kind of unchecked work");

impl UncheckedKind {
    /// Those within a launch, and then those of the host's work.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        kernels::LIST.iter().chain(host::LIST).copied()
    }

    /// What a user can do about it.
    pub fn remedy(&self) -> &'static str {
        self.page.rsplit("Remedy:").next().unwrap_or_default().trim()
    }
}
