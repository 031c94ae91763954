//! Two accesses that conflict and are not ordered, with what is known of why.

use crate::order::Access;
use crate::order::sync::commit_groups::Unfinished;
use crate::trace::{Address, Lanes, SiteId};

#[derive(Clone, Copy)]
pub struct Race {
    /// The one that the replay met first, or that a flag was meant to put first.
    pub first: Side,
    pub second: Side,
    /// A byte that they share.
    pub address: Address,
    pub gap: Gap,
}

#[derive(Clone, Copy)]
pub struct Side {
    pub access: Access,
    pub cluster: u32,
    /// The lanes that touch the byte; none if it belongs to no lane.
    pub lanes: Lanes,
    /// For a read: whether it knew of a completed copy into its line.
    pub after_copy: bool,
}

/// What is missing between the two.
#[derive(Clone, Copy)]
pub enum Gap {
    /// They are in one cluster, and nothing orders them.
    Order {
        /// Whether the second knows that the first has begun.
        has_begun: bool,
        /// If one is a copy's write and the other a read: why the copy is not complete.
        unfinished: Option<Unfinished>,
    },
    /// They are ordered, but the second reads through the asynchronous proxy with no fence between.
    ProxyFence,
    /// They are lanes of one store, with different values.
    SameInstruction,
    /// They are in different clusters. A flag may have been meant to order them.
    BetweenClusters(Option<BrokenFlag>),
}

/// A flag that one thread writes after its access, and that the other reads before its own.
#[derive(Clone, Copy)]
pub struct BrokenFlag {
    pub write: SiteId,
    pub read: SiteId,
    pub lacks: Lack,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lack {
    /// A fence before the write.
    Release,
    /// A fence after the read.
    Acquire,
    /// A scope that takes in both threads.
    Scope,
    /// A count that takes in the write.
    Count,
}
