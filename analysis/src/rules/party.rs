//! How a finding speaks of an access.

use std::fmt;

use super::Who;
use crate::order::{Access, Agent, Strength};
use crate::trace::SiteId;

/// One of the two accesses of a finding. It displays as "written by block (0,0,0), warp 1, lane 2".
#[derive(Clone, Copy)]
pub(crate) struct Party {
    pub site: SiteId,
    pub writes: bool,
    agent: Agent,
    pub strong: bool,
    volatile: bool,
    pub who: Who,
}

impl Party {
    pub fn new(access: &Access, who: Who) -> Self {
        Self {
            site: access.site,
            writes: access.writes,
            agent: access.agent,
            strong: access.strength != Strength::Weak,
            volatile: access.is_volatile(),
            who: who.at(access.issued),
        }
    }

    pub fn noun(&self) -> &'static str {
        match (self.agent, self.strong, self.writes) {
            (Agent::Thread, _, true) if self.volatile => "volatile store",
            (Agent::Thread, _, false) if self.volatile => "volatile load",
            (Agent::Thread, true, true) => "atomic write",
            (Agent::Thread, _, true) => "store",
            (Agent::Thread, _, false) => "load",
            (Agent::Copy, ..) => "cp.async",
            (Agent::Bulk, ..) => "bulk copy",
            (Agent::Store, ..) => "asynchronous store",
            (Agent::Wgmma, ..) => "wgmma",
        }
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.writes { "written" } else { "read" };
        match self.agent {
            Agent::Thread => write!(f, "{verb} by {}", self.who),
            Agent::Store => write!(f, "{verb} by an {} from {}", self.noun(), self.who),
            _ => write!(f, "{verb} by a {} from {}", self.noun(), self.who),
        }
    }
}
