//! The one record of which allocation holds which bytes, and when.
//!
//! Time is a position in [`Tables::items`]: the order in which the host asked for things, not that in which the
//! GPU did them. An address alone is no identity, since it is used again once it is freed.

use std::collections::BTreeSet;

use warptrace_schema::{HostKind, Memory};

use super::{AllocationId, ContextHandle, Row, Tables};
use crate::trace::bytes::{ByteMap, Span};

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
struct Holders(ByteMap<AllocationId>);

impl Holders {
    fn apply(&mut self, all: &[Lifetime], position: usize, change: Change) {
        match change {
            Change::Process => *self = Self::default(),
            Change::Begin(id) => self.0.set(all[id.0].bytes, id),
            Change::End(id) => {
                if let Some(parent) = all[id.0].parent.filter(|parent| all[parent.0].is_live_at(position)) {
                    self.0.set(all[id.0].bytes, parent);
                }
            }
        }
    }
}

impl Lifetimes {
    /// Pairs the allocations of a trace with their ends.
    pub fn of(tables: &Tables) -> Self {
        let mut builder = Builder::default();
        for process in tables.processes() {
            builder.change(process.start, Change::Process);
            builder.live.clear();
            let matters = |&position: &usize| match tables.items[position].row {
                Row::Allocation(_) => true,
                Row::Event(index) => tables.events[index].kind == HostKind::ContextDestroy,
                _ => false,
            };
            let mut rows: Vec<(usize, usize)> =
                process.filter(matters).map(|position| (takes_effect(tables, position), position)).collect();
            rows.sort_unstable();
            for (from, position) in rows {
                builder.row(tables, from, position);
            }
        }
        builder.lifetimes
    }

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

/// The first position at which the row at `position` holds.
fn takes_effect(tables: &Tables, position: usize) -> usize {
    let item = &tables.items[position];
    let is_variable = matches!(item.row, Row::Allocation(index)
        if tables.allocations[index].memory == Memory::Module && !tables.allocations[index].freed);
    if !is_variable {
        return position + 1;
    }
    let mut earlier = tables.items[..position].iter().rev().take_while(|other| other.process == item.process);
    // A variable that is listed outside any call follows the launch that has made the driver load it.
    let call = match item.call {
        0 => earlier.find(|other| other.launch().is_some()).unwrap_or(item).call,
        call => call,
    };
    tables.items[..position].partition_point(|other| other.when() < (item.process, call))
}

#[derive(Default)]
struct Builder {
    lifetimes: Lifetimes,
    holders: Holders,
    live: BTreeSet<AllocationId>,
}

impl Builder {
    fn change(&mut self, from: usize, change: Change) {
        self.holders.apply(&self.lifetimes.all, from, change);
        self.lifetimes.changes.push((from, change));
    }

    fn end(&mut self, id: AllocationId, how: End, from: usize) {
        self.lifetimes.all[id.0].end = Some((how, from.saturating_sub(1)));
        self.live.remove(&id);
        self.change(from, Change::End(id));
    }

    /// The live allocations that hold any of these bytes, with those that they lie in. The inner come first.
    fn live_within(&self, bytes: Span) -> Vec<AllocationId> {
        let with_parents = |(_, id)| std::iter::successors(Some(id), |&id| self.lifetimes.get(id).parent);
        let all: BTreeSet<AllocationId> = self.holders.0.within(bytes).flat_map(with_parents).collect();
        all.into_iter().rev().filter(|id| self.live.contains(id)).collect()
    }

    fn row(&mut self, tables: &Tables, from: usize, position: usize) {
        let item = &tables.items[position];
        let context = ContextHandle(item.context);
        let Row::Allocation(index) = item.row else {
            let own = self.live.iter().copied().filter(|&id| self.lifetimes.get(id).context == context);
            for id in own.collect::<Vec<_>>() {
                self.end(id, End::WithContext, from);
            }
            return;
        };
        let row = &tables.allocations[index];
        let bytes = Span::new(row.address, row.size);
        if row.freed {
            // A graph's free has no size. What the freed bytes are only a part of stays.
            let freed = Span::new(row.address, row.size.max(1));
            for (depth, id) in self.live_within(freed).into_iter().enumerate() {
                let held = self.lifetimes.get(id).bytes;
                if freed.intersection(held) == held || (depth == 0 && held.start == freed.start) {
                    self.end(id, End::Freed, from);
                }
            }
            return;
        }
        let mut parent = None;
        let mut backing = (row.backing != 0).then_some((row.backing, row.backing_offset));
        for id in self.live_within(bytes) {
            let other = self.lifetimes.get(id);
            // `cuMemSetAccess` announces a mapping again, as device memory.
            if other.bytes == bytes {
                backing = backing.or(other.backing);
            }
            if other.memory != row.memory && other.bytes != bytes && other.bytes.intersection(bytes) == bytes
            {
                parent = parent.or(Some(id));
            } else {
                self.end(id, End::Replaced, from);
            }
        }
        let id = AllocationId(self.lifetimes.all.len());
        self.lifetimes.all.push(Lifetime {
            process: item.process,
            context,
            memory: row.memory,
            bytes,
            made: position,
            live_from: from,
            end: None,
            parent,
            backing,
        });
        self.live.insert(id);
        self.change(from, Change::Begin(id));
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

    /// The parts of `bytes` that are or were allocated, each with the innermost allocation that holds it or, where
    /// none does, the last that did.
    pub fn within(&self, bytes: Span) -> impl Iterator<Item = (Span, &'a Lifetime)> {
        self.holders.0.within(bytes).map(|(part, id)| (part, self.lifetimes.get(id)))
    }

    /// The innermost live allocation that holds a byte.
    pub fn holder(&self, address: u64) -> Option<&'a Lifetime> {
        let (_, lifetime) = self.within(Span::new(address, 1)).next()?;
        lifetime.is_live_at(self.position).then_some(lifetime)
    }

    /// Whether one live allocation holds all of `bytes`.
    pub fn holds(&self, bytes: Span) -> bool {
        bytes.is_empty() || self.holder(bytes.start).is_some_and(|holder| bytes.end <= holder.bytes.end)
    }
}
