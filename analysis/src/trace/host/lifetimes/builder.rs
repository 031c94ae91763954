//! Goes through the rows of `allocations` in order.

use std::collections::BTreeSet;

use warptrace_schema::{HostKind, Memory};

use super::{Change, End, Holders, Lifetime, Lifetimes};
use crate::trace::bytes::{ByteMap, Span};
use crate::trace::host::{AllocationId, ContextHandle, Row, Tables};

impl Lifetimes {
    /// Pairs the allocations of a trace with their ends.
    pub fn of(tables: &Tables) -> Self {
        let mut builder = Builder::default();
        for process in tables.processes() {
            builder.change(process.start, Change::Process);
            builder.live.clear();
            builder.arenas = ByteMap::default();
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
    /// Of CUDA's allocations.
    live: BTreeSet<AllocationId>,
    arenas: ByteMap<AllocationId>,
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
        if how != End::Replaced {
            self.dissolve(self.lifetimes.get(id).bytes, how, from);
        }
    }

    fn begin(&mut self, lifetime: Lifetime) -> AllocationId {
        let id = AllocationId(self.lifetimes.all.len());
        self.lifetimes.all.push(lifetime);
        self.change(lifetime.live_from, Change::Begin(id));
        id
    }

    /// Ends the live suballocations that hold any of these bytes. Their bytes stay theirs until others take them.
    fn end_suballocations(&mut self, bytes: Span, how: End, from: usize) {
        for (_, id) in self.holders.pooled.within(bytes) {
            let lifetime = &mut self.lifetimes.all[id.0];
            if lifetime.memory == Memory::Suballocation {
                lifetime.end.get_or_insert((how, from - 1));
            }
        }
    }

    /// Takes bytes away from the pools.
    fn dissolve(&mut self, bytes: Span, how: End, from: usize) {
        if self.holders.pooled.within(bytes).next().is_none() {
            return;
        }
        self.end_suballocations(bytes, how, from);
        for (_, id) in self.arenas.within(bytes) {
            let arena = &mut self.lifetimes.all[id.0];
            if arena.bytes.intersection(bytes) == arena.bytes {
                arena.end.get_or_insert((how, from - 1));
            }
        }
        self.arenas.clear(bytes);
        self.change(from, Change::Dissolve(bytes));
    }

    /// Takes a row of an arena or a suballocation, as the lifetime that it would begin.
    fn pool_row(&mut self, new: Lifetime, is_free: bool) {
        let Lifetime { bytes, live_from: from, .. } = new;
        match (new.memory, is_free) {
            (Memory::Arena, true) => self.dissolve(bytes, End::Freed, from),
            (Memory::Arena, false) => {
                let id = self.begin(new);
                self.arenas.set(bytes, id);
            }
            (_, true) => self.end_suballocations(bytes, End::Freed, from),
            // One that lies in no arena says nothing of the bytes around it.
            (_, false) if self.arenas.within(bytes).next().is_none() => {}
            (_, false) => {
                let first = self.holders.pooled.within(bytes).next().map(|(_, id)| *self.lifetimes.get(id));
                let resized = first.filter(|old| {
                    old.memory == Memory::Suballocation && old.end.is_none() && old.bytes.start == bytes.start
                });
                self.end_suballocations(bytes, End::Replaced, from);
                self.begin(Lifetime {
                    kept: resized.map_or(0, |old| old.bytes.len().min(bytes.len())),
                    ..new
                });
            }
        }
    }

    /// The live allocations that hold any of these bytes, with those that they lie in. The inner come first.
    fn live_within(&self, bytes: Span) -> Vec<AllocationId> {
        let with_parents = |(_, id)| std::iter::successors(Some(id), |&id| self.lifetimes.get(id).parent);
        let all: BTreeSet<AllocationId> = self.holders.cuda.within(bytes).flat_map(with_parents).collect();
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
        let new = Lifetime {
            process: item.process,
            context,
            memory: row.memory,
            bytes,
            made: position,
            live_from: from,
            end: None,
            parent: None,
            backing: None,
            kept: 0,
        };
        if new.is_pooled() {
            return self.pool_row(new, row.freed);
        } else if row.freed {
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
        let id = self.begin(Lifetime { parent, backing, ..new });
        self.live.insert(id);
    }
}
