//! Where the shadow keeps accesses: by line of 128 bytes, in memory that serves cluster after cluster.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::detect::pieces::{LINE, Piece};
use crate::order::{Access, Clock, Epoch, Strength};
use crate::trace::SharedAddress;

/// A block has fewer lines of shared memory, and a cluster no more blocks.
const BLOCK_LINES: u64 = 1 << 11;
const BLOCKS: u64 = 32;

/// The places of the three lists of a line.
const WEAK_READS: usize = 0;
const WEAK_WRITES: usize = 1;
const STRONG: usize = 2;

/// The part of an access that lies in one line.
#[derive(Clone, Copy)]
pub struct Entry {
    pub piece: Piece,
    pub access: Access,
    /// For a read: whether it knew of a completed copy into its line. For a thread's write: whether a copy has
    /// overwritten it since.
    pub after_copy: bool,
}

impl Entry {
    pub fn new(piece: Piece, access: Access) -> Self {
        Self { piece, access, after_copy: false }
    }

    /// Whether the asynchronous proxy may read it only after a proxy fence.
    #[inline(always)]
    pub fn awaits_proxy_fence(&self) -> bool {
        self.access.is_thread_write() && !self.after_copy
    }
}

/// Accesses of one class to one line.
#[derive(Default)]
pub struct List {
    pub entries: Vec<Entry>,
    /// At least the bytes of all of them.
    pub bytes: u128,
    /// If one actor made them all: a moment of it that none is later than.
    pub author: Option<Epoch>,
}

#[derive(Default)]
pub struct Line {
    pub lists: [List; 3],
    /// That of the floor by which it was last thinned.
    pub generation: u32,
    /// The end of the first copy into it.
    pub first_copy: Option<Epoch>,
    slot: Option<u32>,
}

#[derive(Default)]
pub struct Lines {
    /// Those past `used` are empty.
    lines: Vec<Line>,
    used: usize,
    /// One more than each line's place: by slot for the low addresses of shared memory, else by index.
    slots: Vec<u32>,
    others: FxHashMap<u64, u32>,
    /// For each slot, whether its line may hold any access, and any that is not a weak read.
    occupied: Vec<[u64; 2]>,
}

#[inline(always)]
fn slot(index: u64) -> Option<usize> {
    const LINES_PER_RANK: u64 = (1 << SharedAddress::OFFSET_BITS) / LINE;
    let rank = index / LINES_PER_RANK;
    let line = index % LINES_PER_RANK;
    (rank < BLOCKS && line < BLOCK_LINES).then_some((rank * BLOCK_LINES + line) as usize)
}

impl Lines {
    #[inline(always)]
    fn place(&self, index: u64) -> Option<usize> {
        let place = slot(index).map_or_else(|| self.others.get(&index), |slot| self.slots.get(slot));
        (*place? as usize).checked_sub(1)
    }

    pub fn get(&self, index: u64) -> Option<&Line> {
        self.place(index).map(|place| &self.lines[place])
    }

    /// The line, which is empty if it is new.
    #[inline(always)]
    pub fn entry(&mut self, index: u64) -> &mut Line {
        let place = self.place(index).unwrap_or_else(|| self.add(index));
        &mut self.lines[place]
    }

    fn add(&mut self, index: u64) -> usize {
        self.used += 1;
        self.lines.resize_with(self.lines.len().max(self.used), Line::default);
        self.lines[self.used - 1].slot = slot(index).map(|slot| slot as u32);
        match slot(index) {
            Some(slot) => {
                self.slots.resize(self.slots.len().max(slot + 1), 0);
                self.occupied.resize(self.slots.len().div_ceil(64), [0; 2]);
                self.slots[slot] = self.used as u32;
            }
            None => _ = self.others.insert(index, self.used as u32),
        }
        self.used - 1
    }

    /// Notes what a line holds now, for [`Self::may_hold`].
    #[inline(always)]
    pub fn mark(&mut self, index: u64, [any, others]: [bool; 2]) {
        if let Some(slot) = slot(index) {
            for (word, holds) in self.occupied[slot / 64].iter_mut().zip([any, others]) {
                *word = *word & !(1 << (slot % 64)) | u64::from(holds) << (slot % 64);
            }
        }
    }

    /// Whether a line from `first` to `last` may hold an access; with `not_reads`, one that is not a weak read.
    pub fn may_hold(&self, first: u64, last: u64, not_reads: bool) -> bool {
        let (Some(first_slot), Some(last_slot)) = (slot(first), slot(last)) else { return true };
        if (last_slot - first_slot) as u64 != last - first {
            return true;
        }
        let [first, last] = [first_slot, last_slot];
        (first / 64..=last / 64).zip(self.occupied.iter().skip(first / 64)).any(|(word, bits)| {
            let from = first.saturating_sub(64 * word);
            let to = (last - 64 * word).min(63);
            bits[usize::from(not_reads)] >> from << (from + 63 - to) != 0
        })
    }

    /// Lets go of every access.
    pub fn clear_accesses(&mut self) {
        self.lines[..self.used]
            .iter_mut()
            .flat_map(|line| &mut line.lists)
            .for_each(|list| list.retain(|_| false));
    }

    /// Makes it ready for another cluster.
    pub fn reset(&mut self) {
        self.clear_accesses();
        for line in &mut self.lines[..std::mem::take(&mut self.used)] {
            line.generation = 0;
            line.first_copy = None;
            if let Some(slot) = line.slot {
                self.slots[slot as usize] = 0;
                self.occupied[slot as usize / 64] = [0; 2];
            }
        }
        self.others = FxHashMap::default();
    }
}

impl Line {
    /// The lists that may hold something that conflicts with an access. `has_narrow` says whether any strong access
    /// can conflict with another.
    #[inline(always)]
    pub fn rivals(access: &Access, has_narrow: bool) -> Range<usize> {
        let first = if access.writes { WEAK_READS } else { WEAK_WRITES };
        let last = if access.strength == Strength::Strong && !has_narrow { WEAK_WRITES } else { STRONG };
        first..last + 1
    }

    #[inline(always)]
    pub fn keep(&mut self, entry: Entry) {
        let list = match entry.access {
            Access { strength: Strength::Weak, writes: false, .. } => WEAK_READS,
            Access { strength: Strength::Weak, writes: true, .. } => WEAK_WRITES,
            _ => STRONG,
        };
        self.lists[list].keep(entry);
    }

    /// Lets go of the accesses that every thread knows of.
    #[inline(always)]
    pub fn forget_known(&mut self, floor: &Clock, tracks_proxy: bool) {
        for list in &mut self.lists {
            list.retain(|old| {
                let known =
                    if tracks_proxy && old.awaits_proxy_fence() { &floor.proxy } else { &floor.order };
                known.whole(old.access.actor) < old.access.time
            });
        }
    }

    /// What [`Lines::mark`] takes.
    #[inline(always)]
    pub fn holds(&self) -> [bool; 2] {
        let others = self.lists[WEAK_WRITES].bytes | self.lists[STRONG].bytes != 0;
        [others | (self.lists[WEAK_READS].bytes != 0), others]
    }
}

impl List {
    #[inline(always)]
    fn retain(&mut self, keep: impl FnMut(&Entry) -> bool) {
        if !self.entries.is_empty() {
            self.entries.retain(keep);
            self.bytes = self.entries.iter().fold(0, |bytes, entry| bytes | entry.piece.bytes());
        }
    }

    /// Adds an entry in place of one that it repeats. Scattered accesses seldom repeat as a whole, so a
    /// list that has doubled is thinned lane by lane.
    #[inline(always)]
    fn keep(&mut self, new: Entry) {
        const RECENT: usize = 96;
        let Access { actor, time, .. } = new.access;
        let bytes = new.piece.bytes();
        self.author = match self.author {
            _ if self.entries.is_empty() => Some(Epoch::whole(actor, time)),
            Some(author) if author.actor == actor => Some(Epoch::whole(actor, author.time.max(time))),
            _ => None,
        };
        let recent = if bytes & !self.bytes == 0 { RECENT } else { 0 };
        self.bytes |= bytes;
        let repeated =
            |old: &&mut Entry| old.piece.bytes() == bytes && same_source(old, &new) && old.piece == new.piece;
        if let Some(old) = self.entries.iter_mut().rev().take(recent).find(repeated) {
            *old = new;
            return;
        }
        if self.entries.len() >= RECENT && self.entries.len().is_power_of_two() {
            self.thin();
        }
        self.entries.push(new);
    }

    #[cold]
    fn thin(&mut self) {
        let list = &mut self.entries;
        list.sort_by_key(|entry| (entry.access.site, entry.access.actor, entry.access.time));
        let mut thinned = list.clone();
        for entries in thinned.chunk_by_mut(same_source) {
            for newest in (1..entries.len()).rev() {
                let (older, [newer, ..]) = entries.split_at_mut(newest) else { continue };
                if newer.piece.lanes.any() {
                    older.iter_mut().for_each(|old| old.piece.remove_repeated(&newer.piece));
                }
            }
        }
        thinned.retain(|entry| entry.piece.lanes.any());
        // One that hardly shrinks is left to double, or it would soon be thinned again.
        if thinned.len() <= list.len() / 4 * 3 {
            *list = thinned;
        }
    }
}

#[inline(always)]
fn same_source(a: &Entry, b: &Entry) -> bool {
    a.access.site == b.access.site && a.access.actor == b.access.actor
}
