//! The names of things in a trace.

use std::fmt;

use serde::{Deserialize, Serialize};
use warptrace_schema::Launch;

/// A site's id in the trace.
pub type SiteId = u32;

/// A launch's id in the trace, which is also its position among the launches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LaunchId(pub u32);

impl LaunchId {
    /// The id of a row of `launches`.
    pub fn of(launch: &Launch) -> Self {
        Self(launch.id)
    }

    /// The id of the launch at this position.
    pub fn at(index: usize) -> Self {
        Self(index as u32)
    }

    /// Its position among the launches.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for LaunchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A place in the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum At {
    /// An instruction.
    Site(SiteId),
    /// A host call stack; 0 if none was kept.
    Stack(u32),
}

impl From<SiteId> for At {
    fn from(site: SiteId) -> Self {
        Self::Site(site)
    }
}

/// Where an address points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Space {
    /// Memory that all blocks reach.
    Global,
    /// The shared memory of a cluster's blocks.
    Shared,
    /// A thread's own memory.
    Local,
}
