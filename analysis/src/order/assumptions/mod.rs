//! What the model takes for granted where a trace cannot tell, so that ordinary correct code raises no alarm.
//!
//! Each assumption can hide a real bug. So each has a page, is counted in the report wherever it was used, and can
//! be turned off. Its page has a one-line summary, then a paragraph that begins with `Needed by:`, and one that begins
//! with `Can hide:`.

use crate::catalogue::catalogued;
use crate::trace::{Peek, Strictness};

/// Declares assumptions, and a list of them.
macro_rules! assumptions {
    ($($(#[doc = $doc:literal])+ $item:ident = $name:literal,)+) => {
        $($(#[doc = $doc])+ pub static $item: super::Assumption = super::Assumption {
            name: $name,
            page: concat!($($doc, "\n"),+),
        };)+
        pub(super) static LIST: &[&super::Assumption] = &[$(&$item),+];
    };
}

mod host;
mod threads;

pub use host::*;
pub use threads::*;

/// Something that the model takes for granted.
#[derive(Debug)]
pub struct Assumption {
    /// Its name in reports, and after `--no-assume`.
    pub name: &'static str,
    page: &'static str,
}

catalogued!(Assumption, "assumption");

impl Assumption {
    /// Those about the threads of a launch, and then those about the host's work.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        threads::LIST.iter().chain(host::LIST).copied()
    }

    /// The one by which a plain load is decoded as strong.
    pub(crate) fn behind(peek: Peek) -> &'static Self {
        match peek {
            Peek::Poll => &POLLS_ARE_STRONG,
            Peek::Guess => &GUESSES_ARE_STRONG,
        }
    }
}

/// The assumptions that hold. By default all do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AssumptionSet {
    dropped: Vec<&'static Assumption>,
}

impl AssumptionSet {
    /// All but these.
    pub fn without(dropped: impl IntoIterator<Item = &'static Assumption>) -> Self {
        let mut dropped = Vec::from_iter(dropped);
        dropped.sort_unstable();
        dropped.dedup();
        Self { dropped }
    }

    /// How a trace is decoded under them.
    pub(crate) fn strictness(&self) -> Strictness {
        Strictness {
            plain_polls: !self.contains(Assumption::behind(Peek::Poll)),
            plain_guesses: !self.contains(Assumption::behind(Peek::Guess)),
        }
    }

    /// Whether an assumption holds.
    #[inline]
    pub fn contains(&self, assumption: &Assumption) -> bool {
        !self.dropped.contains(&assumption)
    }
}
