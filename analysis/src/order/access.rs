//! An access, placed in the order of its cluster.

use super::{Actor, Clock, Epoch};
use crate::trace::op::{Scope, Values};
use crate::trace::{Lanes, Operand, SiteId, WarpId};

/// What makes an access.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent {
    Thread,
    /// `cp.async`, whose lanes copy separately.
    Copy,
    /// A bulk or tensor copy.
    Bulk,
    /// `st.async` or `red.async`.
    Store,
    Wgmma,
}

impl Agent {
    /// Whether each lane has bytes of its own.
    pub fn acts_by_lanes(self) -> bool {
        matches!(self, Self::Thread | Self::Copy | Self::Store)
    }

    /// Whether it works through the asynchronous proxy, which sees a thread's writes only after a proxy fence.
    #[inline(always)]
    pub fn uses_async_proxy(self) -> bool {
        matches!(self, Self::Bulk | Self::Wgmma)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strength {
    Weak,
    /// Strong among the threads of its own block.
    Block,
    Strong,
    /// Strong too, but to data that threads should take turns with: see [`crate::detect::conflict`].
    Volatile {
        /// Whether some thread may act on what it reads of these bytes.
        is_watched: bool,
    },
}

impl Strength {
    #[inline(always)]
    pub fn of(scope: Option<Scope>) -> Self {
        match scope {
            None => Self::Weak,
            Some(Scope::Block | Scope::Cluster) => Self::Block,
            Some(Scope::Gpu | Scope::System) => Self::Strong,
        }
    }
}

/// Who makes an access, and when it is over.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub site: SiteId,
    /// The access is over for those who know this actor's time.
    pub actor: Actor,
    pub time: u32,
    /// The warp that made or started it, and its time then.
    pub issuer: WarpId,
    pub issued: u32,
    pub agent: Agent,
    pub writes: bool,
    pub strength: Strength,
    pub values: Values,
    /// Whether it is one lane's plain store of one word right after a fence, which is how a release looks.
    pub may_be_flag: bool,
}

impl Access {
    /// The moment at which it is over for some of its lanes.
    #[inline(always)]
    pub fn end(&self, lanes: Lanes) -> Epoch {
        Epoch { actor: self.actor, lanes, time: self.time }
    }

    /// Whether it is the write of an asynchronous copy.
    #[inline(always)]
    pub fn is_copy_into(&self) -> bool {
        self.writes && self.agent != Agent::Thread
    }

    #[inline(always)]
    pub fn is_volatile(&self) -> bool {
        matches!(self.strength, Strength::Volatile { .. })
    }

    /// Whether it is a thread's own write.
    #[inline(always)]
    pub fn is_thread_write(&self) -> bool {
        self.writes && self.agent == Agent::Thread
    }
}

/// An access with its bytes, as an observer is shown it.
#[derive(Clone, Copy)]
pub struct Touch<'a> {
    pub access: Access,
    pub operand: &'a Operand,
    /// The lanes that ran its instruction.
    pub lanes: Lanes,
    pub ticket: u64,
    /// What it comes after, if it belongs to no lane. Otherwise each lane has its own clock.
    pub clock: Option<&'a Clock>,
}
