//! The one record of which allocation holds which bytes, and when.
//!
//! Time is a position in [`Tables::items`]: the order in which the host asked for things, not that in which the
//! GPU did them. An address alone is no identity, since it is used again once it is freed.
//!
//! The pools of the program's own are a layer above CUDA's allocations. Within an *arena*, only the bytes of a live
//! *suballocation* are allocated. Either can reach across several of CUDA's mappings.

mod builder;

use smallvec::SmallVec;
use warptrace_schema::Memory;

use super::{AllocationId, ContextHandle};
use crate::trace::bytes::{ByteMap, Span, gaps};

/// An allocation, from its making to its end.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    /// Its process.
    pub process: u32,
    /// Its context. A pool's memory belongs to none.
    pub context: ContextHandle,
    /// What sort of memory it is.
    pub memory: Memory,
    /// Its bytes.
    pub bytes: Span,
    /// The position of its row.
    pub made: usize,
    /// The first position at which it is there. A module's variables are listed only after the first launch that
    /// uses them, so theirs is before `made`.
    pub live_from: usize,
    /// How it ended, and the position of the row that ended it.
    pub end: Option<(End, usize)>,
    /// The allocation of another sort within which it lies.
    pub parent: Option<AllocationId>,
    /// For a mapping, its physical memory and the offset there.
    pub backing: Option<(u64, u64)>,
    /// For a suballocation that is another resized, how many of its first bytes that had too.
    pub kept: u64,
}

/// How an allocation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It was freed or unmapped, or what it lay in was.
    Freed,
    /// Its context was destroyed.
    WithContext,
    /// Another took its bytes, so it was freed with no row, as when a graph frees on launch.
    Replaced,
}

impl Lifetime {
    /// Whether it is there when the item at `position` is asked for. It is there for its own free.
    pub fn is_live_at(&self, position: usize) -> bool {
        self.live_from <= position && self.end.is_none_or(|(_, end)| position <= end)
    }

    /// Whether it is in the layer of the program's own pools.
    pub fn is_pooled(&self) -> bool {
        matches!(self.memory, Memory::Arena | Memory::Suballocation)
    }

    /// Whether its bytes may be used by the item at `position`.
    pub fn is_usable_at(&self, position: usize) -> bool {
        self.memory != Memory::Arena && self.is_live_at(position)
    }

    /// The position of its free, if it has one.
    pub fn freed(&self) -> Option<usize> {
        self.end.and_then(|(how, position)| (how == End::Freed).then_some(position))
    }
}

#[derive(Clone, Copy)]
enum Change {
    /// The rows of another process start.
    Process,
    Begin(AllocationId),
    End(AllocationId),
    /// These bytes are no longer a pool's.
    Dissolve(Span),
}

/// Every allocation of a trace.
#[derive(Default)]
pub struct Lifetimes {
    all: Vec<Lifetime>,
    /// In order, each with the first position at which it holds.
    changes: Vec<(usize, Change)>,
}

/// The innermost allocation that holds each byte, or else the last that did.
#[derive(Default)]
struct Holders {
    cuda: ByteMap<AllocationId>,
    pooled: ByteMap<AllocationId>,
}

impl Holders {
    fn apply(&mut self, all: &[Lifetime], position: usize, change: Change) {
        match change {
            Change::Process => *self = Self::default(),
            Change::Begin(id) if all[id.0].is_pooled() => self.pooled.set(all[id.0].bytes, id),
            Change::Begin(id) => self.cuda.set(all[id.0].bytes, id),
            Change::Dissolve(bytes) => self.pooled.clear(bytes),
            Change::End(id) => {
                if let Some(parent) = all[id.0].parent.filter(|parent| all[parent.0].is_live_at(position)) {
                    self.cuda.set(all[id.0].bytes, parent);
                }
            }
        }
    }
}

impl Lifetimes {
    /// In the order in which they began.
    pub fn all(&self) -> &[Lifetime] {
        &self.all
    }

    /// One of them.
    pub fn get(&self, id: AllocationId) -> &Lifetime {
        &self.all[id.0]
    }

    /// Those that the row at `position` ended.
    pub fn ended_by(&self, position: usize) -> impl Iterator<Item = &Lifetime> {
        let first = self.changes.partition_point(|change| change.0 <= position);
        let next = self.changes[first..].iter().take_while(move |change| change.0 == position + 1);
        next.filter_map(|change| if let Change::End(id) = change.1 { Some(self.get(id)) } else { None })
    }

    /// The memory before anything has happened.
    pub fn address_space(&self) -> AddressSpace<'_> {
        AddressSpace { lifetimes: self, holders: Holders::default(), applied: 0, position: 0 }
    }
}

/// The memory of a process as one item is asked for. It moves only forwards.
pub struct AddressSpace<'a> {
    lifetimes: &'a Lifetimes,
    holders: Holders,
    applied: usize,
    position: usize,
}

impl<'a> AddressSpace<'a> {
    /// Moves on to the item at `position`, and to its process.
    pub fn advance_to(&mut self, position: usize) {
        let changes = self.lifetimes.changes[self.applied..].iter();
        for &(from, change) in changes.take_while(|change| change.0 <= position) {
            self.holders.apply(&self.lifetimes.all, from, change);
            self.applied += 1;
        }
        self.position = position;
    }

    /// The position of the item.
    pub fn position(&self) -> usize {
        self.position
    }

    /// The parts of `bytes` that are or were allocated, in order, each with the innermost allocation that holds it or,
    /// where none does, the last that did. Bytes of an arena that were never handed out have the arena.
    pub fn within(&self, bytes: Span) -> impl Iterator<Item = (Span, &'a Lifetime)> {
        let Holders { cuda, pooled } = &self.holders;
        let unpooled = gaps(bytes, pooled.within(bytes).map(|(part, _)| part));
        let mut parts: SmallVec<[_; 2]> =
            unpooled.flat_map(|gap| cuda.within(gap)).chain(pooled.within(bytes)).collect();
        parts.sort_unstable();
        parts.into_iter().map(|(part, id)| (part, self.lifetimes.get(id)))
    }

    /// The innermost live allocation that holds a byte.
    pub fn holder(&self, address: u64) -> Option<&'a Lifetime> {
        match self.holders.pooled.within(Span::new(address, 1)).next() {
            Some((_, id)) => {
                Some(self.lifetimes.get(id)).filter(|lifetime| lifetime.is_usable_at(self.position))
            }
            None => self.cuda_holder(address),
        }
    }

    /// The same, of CUDA's own allocations.
    pub fn cuda_holder(&self, address: u64) -> Option<&'a Lifetime> {
        let (_, id) = self.holders.cuda.within(Span::new(address, 1)).next()?;
        Some(self.lifetimes.get(id)).filter(|lifetime| lifetime.is_live_at(self.position))
    }

    /// Whether one live allocation holds all of `bytes`.
    pub fn holds(&self, bytes: Span) -> bool {
        bytes.is_empty() || self.holder(bytes.start).is_some_and(|holder| bytes.end <= holder.bytes.end)
    }
}
