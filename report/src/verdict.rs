//! The one rule for exit statuses.

use serde::Serialize;

/// What a check comes to. Of several checks, the greatest verdict counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// All that was asked for was checked, and nothing was found.
    Clean,
    /// Nothing was found, but something was not checked.
    #[default]
    CouldNotTell,
    /// Something was found, whether or not all was checked.
    Findings,
}

impl Verdict {
    /// The verdict of a check that found something or not, and that checked everything or not.
    pub fn of(found_something: bool, checked_everything: bool) -> Self {
        match (found_something, checked_everything) {
            (true, _) => Self::Findings,
            (false, false) => Self::CouldNotTell,
            (false, true) => Self::Clean,
        }
    }

    /// The command's exit status.
    pub const fn exit_status(self) -> u8 {
        match self {
            Self::Clean => 0,
            Self::Findings => 1,
            Self::CouldNotTell => 2,
        }
    }
}
