//! Sorts a span's rows by launch, cluster, block and warp, by counting. Each warp's rows stay in order.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use warptrace_schema::{Event, Kind, volume};
use warptrace_wire::row::{self, *};

use crate::launches::{self, Launches, Running};

const WARPS: usize = 32;
const RECENT: usize = 1 << 9;
/// Once a row's launch is known, its tag makes way for its `order`.
const ORDER: Field = TAG;

/// A row's first piece, and whether it has an `order`.
#[derive(Clone, Copy)]
pub struct Start(u32);

impl Start {
    pub fn at(self) -> usize {
        self.0 as usize / 2
    }

    fn is_ordered(self) -> bool {
        self.0 % 2 == 1
    }

    pub fn order(self, row: &[Piece]) -> u32 {
        ORDER.get(row) as u32 * (self.0 % 2)
    }
}

/// A block that has rows in the span.
pub struct Block {
    /// See [`Sorter::launches`].
    pub launch: u32,
    cluster: u32,
    index: u32,
    /// Where its cluster's count of ordered rows is.
    counter: u32,
    /// Where its rows end among the sorted ones.
    end: u32,
}

/// What each row must know of its block.
#[derive(Clone, Copy)]
struct Owner {
    block: u32,
    all_ordered: bool,
    lacks_pc: bool,
}

/// The buffers of one thread, reused from span to span.
#[derive(Default)]
pub struct Sorter {
    pub launches: Vec<Arc<Running>>,
    blocks: Vec<Block>,
    /// The blocks' places in that list, in order.
    by_place: Vec<u32>,
    known: FxHashMap<(u64, u32), Option<Owner>>,
    counters: Vec<u32>,
    /// For each warp of each block: first how many rows it has, then where the next one goes.
    warps: Vec<u32>,
    /// Whether many rows have lists of offsets.
    pub has_lists: bool,
    /// Each row's first piece, and its block and warp.
    arrived: Vec<(Start, u32)>,
    pub sorted: Vec<Start>,
}

/// The places of a span's launches by key, and of its clusters' counters.
#[derive(Default)]
struct Found {
    launches: FxHashMap<u64, Option<u32>>,
    counters: FxHashMap<(u32, u32), u32>,
}

/// All of an event that its row's header gives, but for the operands.
#[inline(always)]
pub fn header(row: &[Piece]) -> Event {
    let mut event = Event {
        block: BLOCK.get(row) as u32,
        warp: WARP.get(row) as u32,
        kind: row::kind(row),
        mask: MASK.get(row) as u32,
        size: (1 << SHORT_SIZE.get(row)) >> 1,
        flags: FLAGS.get(row) as u32,
        value: signed(SHORT_VALUE.get(row), SHORT_VALUE.bits) as u32,
        ..Event::default()
    };
    if LONG.get(row) != 0 {
        (event.size, event.value) = (SIZE.get(row) as u32, VALUE.get(row) as u32);
        (event.barrier, event.peers) = (BARRIER.get(row) as u32, PEERS.get(row) as u32);
    }
    event
}

impl Sorter {
    /// Returns how many rows belong to no launch.
    #[inline(never)]
    pub fn sort(&mut self, pieces: &mut [Piece], all: &Launches) -> u64 {
        let (mut at, mut strays, mut recent) = (0, 0, [([u64::MAX; 2], None); RECENT]);
        self.launches.clear();
        self.blocks.clear();
        self.known.clear();
        self.counters.clear();
        let (mut arrived, mut found, mut any_ordered) =
            (std::mem::take(&mut self.arrived), Found::default(), false);
        arrived.clear();
        // Nothing is counted here: a store to a place that is known late would hold up the next row's loads.
        while let Some(row) = pieces.get(at..).filter(|row| row.len() >= 2) {
            let key = [launches::key(TAG.get(row), GRID.get(row)), BLOCK.get(row)];
            let slot = &mut recent
                [((key[0] << 20 ^ key[1]).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % RECENT];
            if slot.0 != key {
                *slot = (key, self.find_block(key, all, &mut found));
            }
            let (kind, warp) = (KIND.get(row), WARP.get(row) as u32);
            match slot.1.filter(|_| MASK.get(row) != 0) {
                Some(Owner { block, all_ordered, lacks_pc }) => {
                    let is_ordered = all_ordered | header(row).needs_order();
                    any_ordered |= is_ordered;
                    arrived.push((Start(at as u32 * 2 + u32::from(is_ordered)), block * WARPS as u32 + warp));
                    if lacks_pc && kind == Kind::BlockEnter as u64 {
                        let kernel = &self.launches[self.blocks[block as usize].launch as usize].kernel;
                        kernel.note_entry(ADDRESS.get(&row[OPERAND_PIECE..]));
                    }
                }
                None => strays += 1,
            }
            at += row::pieces(row);
        }
        for &(start, owner) in arrived.iter().take_while(|_| any_ordered).filter(|row| row.0.is_ordered()) {
            let count = &mut self.counters[self.blocks[owner as usize / WARPS].counter as usize];
            *count += 1;
            ORDER.put(&mut pieces[start.at()..], (*count).into());
        }
        (self.has_lists, self.arrived) = (2 * pieces.len() > 7 * arrived.len(), arrived);
        self.place();
        strays
    }

    #[inline(never)]
    fn find_block(&mut self, [key, index]: [u64; 2], all: &Launches, found: &mut Found) -> Option<Owner> {
        let (Self { launches, blocks, counters, known, .. }, index) = (self, index as u32);
        *known.entry((key, index)).or_insert_with(|| {
            let launch = (*found.launches.entry(key).or_insert_with(|| {
                launches.push(all.get(key)?);
                Some(launches.len() as u32 - 1)
            }))?;
            let Running { launch: shape, kernel, .. } = &*launches[launch as usize];
            if u64::from(index) >= volume(shape.grid()) {
                return None;
            }
            let (cluster, mut counter) = (shape.cluster_of(index).0, counters.len() as u32);
            if shape.cluster() != [1; 3] {
                counter = *found.counters.entry((launch, cluster)).or_insert(counter);
            }
            counters.push(0);
            blocks.push(Block { launch, cluster, index, counter, end: 0 });
            Some(Owner {
                block: blocks.len() as u32 - 1,
                all_ordered: kernel.synchronises,
                lacks_pc: kernel.lacks_pc(),
            })
        })
    }

    fn place(&mut self) {
        let Self { launches, blocks, by_place, warps, arrived, sorted, .. } = self;
        by_place.clear();
        by_place.extend(0..blocks.len() as u32);
        by_place.sort_by_cached_key(|&block| {
            let block = &blocks[block as usize];
            (launches[block.launch as usize].launch.id, block.cluster, block.index)
        });
        warps.clear();
        warps.resize(blocks.len() * WARPS, 0);
        let (warps, mut next) = (&mut warps[..], 0);
        arrived.iter().for_each(|&(_, owner)| warps[owner as usize] += 1);
        for &block in by_place.iter() {
            for count in &mut warps[block as usize * WARPS..][..WARPS] {
                next += std::mem::replace(count, next);
            }
            blocks[block as usize].end = next;
        }
        sorted.resize(arrived.len(), Start(0));
        let sorted = &mut sorted[..];
        for &(at, owner) in arrived.iter() {
            let slot = warps[owner as usize];
            (warps[owner as usize], sorted[slot as usize]) = (slot + 1, at);
        }
    }

    /// Each block with the first pieces of its rows.
    pub fn blocks(&self) -> impl Iterator<Item = (&Block, &[Start])> {
        self.by_place.iter().scan(0, |start, &block| {
            let block = &self.blocks[block as usize];
            let end = block.end as usize;
            Some((block, &self.sorted[std::mem::replace(start, end)..end]))
        })
    }
}
