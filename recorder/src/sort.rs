//! Sorts a span's rows by launch, cluster, block and warp, by counting. Each warp's rows stay in order.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use warptrace_schema::{Kind, volume};
use warptrace_wire::row::{self, ADDRESS, OPERAND_PIECE};

use crate::launches::{Launches, Running};
use crate::span::{BlockKey, Rows, WARPS};

/// A row in its sorted place.
#[derive(Clone, Copy, Default)]
pub struct Start {
    /// Its first piece.
    pub at: u32,
    pub order: u32,
}

/// A block that has rows in the span.
#[derive(Clone, Copy, Default)]
pub struct Block {
    /// See [`Sorter::launches`].
    pub launch: u32,
    /// Where its cluster's count of ordered rows is.
    counter: u32,
    /// Whether every row has an `order`.
    all_ordered: bool,
    /// Where its rows end among the sorted ones.
    end: u32,
}

/// The buffers of one thread, reused from span to span.
#[derive(Default)]
pub struct Sorter {
    pub launches: Vec<Arc<Running>>,
    /// One for each of the span's.
    blocks: Vec<Block>,
    /// Those that belong to a launch, in order: each one's launch id, cluster and index, and its place in that list.
    by_place: Vec<([u32; 3], u32)>,
    /// The places of the others.
    strays: Vec<u32>,
    /// For each warp of each block: first how many rows it has, then where the next one goes.
    warps: Vec<u32>,
    pub sorted: Vec<Start>,
}

impl Sorter {
    /// Returns how many rows belong to no launch.
    #[inline(never)]
    pub fn sort(&mut self, rows: &Rows, all: &Launches) -> u64 {
        self.find_blocks(&rows.blocks, all);
        if self.launches.iter().any(|running| running.kernel.lacks_pc()) {
            self.note_entries(rows);
        }
        let known = self.make_places(rows);
        self.sorted.resize(rows.arrivals.len(), Start::default());
        let (blocks, warps, sorted) = (&self.blocks[..], &mut self.warps[..], &mut self.sorted[..]);
        let mut counters = vec![0; blocks.len()];
        for &arrival in &rows.arrivals {
            let block = &blocks[arrival.block()];
            let is_ordered = u32::from(block.all_ordered | arrival.needs_order());
            let counter = &mut counters[block.counter as usize];
            *counter += is_ordered;
            let next = &mut warps[arrival.owner as usize];
            sorted[*next as usize] = Start { at: arrival.at(), order: *counter * is_ordered };
            *next += 1;
        }
        (sorted.len() - known) as u64
    }

    fn find_blocks(&mut self, keys: &[BlockKey], all: &Launches) {
        let Self { launches, blocks, by_place, strays, .. } = self;
        launches.clear();
        blocks.clear();
        by_place.clear();
        strays.clear();
        let mut found = FxHashMap::default();
        for (place, &BlockKey { launch, index }) in (0..).zip(keys) {
            let launch = *found.entry(launch).or_insert_with(|| {
                launches.push(all.get(launch)?);
                Some(launches.len() - 1)
            });
            let mut block = Block { counter: place, ..Block::default() };
            match launch.filter(|&launch| u64::from(index) < volume(launches[launch].launch.grid())) {
                Some(launch) => {
                    let Running { launch: shape, kernel, .. } = &*launches[launch];
                    block.launch = launch as u32;
                    block.all_ordered = kernel.synchronises;
                    by_place.push(([shape.id, shape.cluster_of(index).0, index], place));
                }
                None => strays.push(place),
            }
            blocks.push(block);
        }
        by_place
            .sort_unstable_by_key(|(key, _)| key.iter().fold(0, |all, &part| all << 32 | u128::from(part)));
        for cluster in by_place.chunk_by(|a, b| a.0[..2] == b.0[..2]) {
            cluster.iter().for_each(|&(_, place)| blocks[place as usize].counter = cluster[0].1);
        }
    }

    /// Tells each kernel its address, where the library could not.
    #[cold]
    fn note_entries(&self, rows: &Rows) {
        for arrival in &rows.arrivals {
            let row = &rows.pieces[arrival.at() as usize..];
            if row::kind(row) == Kind::BlockEnter && !self.strays.contains(&(arrival.block() as u32)) {
                let kernel = &self.launches[self.blocks[arrival.block()].launch as usize].kernel;
                kernel.note_entry(ADDRESS.get(&row[OPERAND_PIECE..]));
            }
        }
    }

    /// Works out where each warp's rows go, with the strays last. Returns where those start.
    fn make_places(&mut self, rows: &Rows) -> usize {
        let Self { blocks, by_place, strays, warps, .. } = self;
        warps.clear();
        warps.resize(blocks.len() * WARPS, 0);
        let (warps, mut next) = (&mut warps[..], 0);
        rows.arrivals.iter().for_each(|arrival| warps[arrival.owner as usize] += 1);
        for &block in by_place.iter().map(|(_, place)| place).chain(&*strays) {
            for count in &mut warps[block as usize * WARPS..][..WARPS] {
                next += std::mem::replace(count, next);
            }
            blocks[block as usize].end = next;
        }
        by_place.last().map_or(0, |&(_, last)| blocks[last as usize].end as usize)
    }

    /// Each block with its rows.
    pub fn blocks(&self) -> impl Iterator<Item = (&Block, &[Start])> {
        self.by_place.iter().scan(0, |start, &(_, block)| {
            let block = &self.blocks[block as usize];
            let end = block.end as usize;
            Some((block, &self.sorted[std::mem::replace(start, end)..end]))
        })
    }
}
