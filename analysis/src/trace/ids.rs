//! The names of things in a trace.

use std::fmt;
use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, Not};

use serde::{Deserialize, Serialize};
use warptrace_schema::Launch;

/// An instruction: its id in the trace's `sites`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SiteId(pub u32);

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Space {
    /// Memory that all blocks reach.
    Global,
    /// The shared memory of a cluster's blocks.
    Shared,
    /// A thread's own memory.
    Local,
}

/// An address, with the memory that it is in. A plain number converts to a global one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address {
    /// The memory.
    pub space: Space,
    /// In shared memory, the number of a [`SharedAddress`].
    pub value: u64,
}

impl Address {
    /// As a program would print it: in shared memory, without the block's rank.
    pub fn printed(self) -> u64 {
        match self.space {
            Space::Shared => SharedAddress::new(self.value).offset().into(),
            Space::Global | Space::Local => self.value,
        }
    }
}

impl From<u64> for Address {
    fn from(value: u64) -> Self {
        Self { space: Space::Global, value }
    }
}

impl From<SharedAddress> for Address {
    fn from(address: SharedAddress) -> Self {
        Self { space: Space::Shared, value: address.0.into() }
    }
}

/// A byte of a cluster's shared memory: the rank of its block, above its offset there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct SharedAddress(pub u32);

impl SharedAddress {
    /// How many bits the offset has.
    pub const OFFSET_BITS: u32 = 24;

    /// From a column of addresses.
    #[inline(always)]
    pub fn new(value: u64) -> Self {
        Self(value as u32)
    }

    /// The block that holds it.
    #[inline(always)]
    pub fn rank(self) -> Rank {
        Rank((self.0 >> Self::OFFSET_BITS) as u8)
    }

    /// Its distance from the start of that block's memory.
    #[inline(always)]
    pub fn offset(self) -> u32 {
        self.0 & ((1 << Self::OFFSET_BITS) - 1)
    }

    /// The same offset in another block.
    #[inline(always)]
    pub fn in_block(self, rank: Rank) -> Self {
        Self(self.offset() | u32::from(rank.0) << Self::OFFSET_BITS)
    }
}

/// A block's place in its cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub u8);

impl Rank {
    /// Its position among the cluster's blocks.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A warp's place in its cluster. The warps of one block follow each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WarpId(pub u16);

impl WarpId {
    /// Its position among the cluster's warps.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// One of a block's sixteen named barriers. `__syncthreads` uses number 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BarrierId(pub u32);

/// Where the lanes of an operand point, relative to its address. It means something only in its own file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PatternId(pub(crate) u32);

/// What a tensor copy moves. It means something only in its own file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BoxId(pub(crate) u32);

/// A set of a warp's lanes, one bit each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lanes(pub u32);

impl Lanes {
    /// No lane.
    pub const NONE: Self = Self(0);
    /// The whole warp.
    pub const ALL: Self = Self(u32::MAX);

    /// One lane alone.
    #[inline(always)]
    pub fn one(lane: usize) -> Self {
        Self(1 << lane)
    }

    /// Whether it has no lane.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether it has any lane.
    #[inline(always)]
    pub fn any(self) -> bool {
        self.0 != 0
    }

    /// Whether the two have a lane in common.
    #[inline(always)]
    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether it has every lane of `other`.
    #[inline(always)]
    pub fn includes(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    /// How many lanes it has.
    #[inline(always)]
    pub fn count(self) -> u32 {
        self.0.count_ones()
    }

    /// Whether it has exactly one lane.
    #[inline(always)]
    pub fn is_single(self) -> bool {
        self.0.is_power_of_two()
    }

    /// Its lowest lane alone.
    #[inline(always)]
    pub fn lowest(self) -> Self {
        Self(self.0 & self.0.wrapping_neg())
    }

    /// The numbers of its lanes, lowest first.
    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = usize> {
        warptrace_schema::lanes(self.0)
    }
}

impl Not for Lanes {
    type Output = Self;

    #[inline(always)]
    fn not(self) -> Self {
        Self(!self.0)
    }
}

macro_rules! set_operator {
    ($trait:ident, $method:ident, $assign_trait:ident, $assign:ident) => {
        impl $trait for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }

        impl $assign_trait for Lanes {
            #[inline(always)]
            fn $assign(&mut self, other: Self) {
                self.0.$assign(other.0)
            }
        }
    };
}

set_operator!(BitAnd, bitand, BitAndAssign, bitand_assign);
set_operator!(BitOr, bitor, BitOrAssign, bitor_assign);

/// The union of several sets.
impl FromIterator<Lanes> for Lanes {
    #[inline(always)]
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        sets.into_iter().fold(Self::NONE, Self::bitor)
    }
}
