//! Consecutive rows of one ring, which become one file of events.
//!
//! The rows are listed by block and warp as they leave the ring, while they are in the nearest cache. Sorting then needs
//! only that list, and an encoder fetches each row once.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use warptrace_schema::Event;
use warptrace_wire::row::{self, *};

use crate::launches::{self, Launches};

/// The most warps that a block has.
pub const WARPS: usize = 32;
/// Far more than the blocks that write to one ring at a time.
const RECENT: usize = 1 << 9;
/// The key of no launch.
const NO_LAUNCH: u64 = u64::MAX;

pub struct Span {
    pub rows: Rows,
    pub launches: Arc<Launches>,
    pub number: u32,
    pub series: u32,
}

/// A block's index, and its launch's [key](launches::key).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BlockKey {
    pub launch: u64,
    pub index: u32,
}

/// A row in the list.
#[derive(Clone, Copy, Default)]
pub struct Arrival {
    /// Twice the place of its first piece, and one more if it has an `order` in any kernel.
    start: u32,
    /// Its block's place in [`Rows::blocks`] times [`WARPS`], plus its warp.
    pub owner: u32,
}

impl Arrival {
    pub fn at(self) -> u32 {
        self.start / 2
    }

    pub fn needs_order(self) -> bool {
        self.start % 2 == 1
    }

    pub fn block(self) -> usize {
        self.owner as usize / WARPS
    }
}

pub struct Rows {
    pub pieces: Vec<Piece>,
    /// From each of these pieces on, tickets are near this value. Rows carry only their low bits.
    pub tickets: Vec<(u32, u64)>,
    pub arrivals: Vec<Arrival>,
    pub blocks: Vec<BlockKey>,
    /// The places in that list: of all, and of the latest with each hash.
    places: FxHashMap<BlockKey, u32>,
    recent: Box<[u32; RECENT]>,
}

impl Rows {
    /// None yet, with room for so many pieces.
    pub fn with_capacity(pieces: usize) -> Self {
        let (tickets, blocks, places) = Default::default();
        let (arrivals, recent) = (Vec::with_capacity(pieces / 2), Box::new([0; RECENT]));
        Self { pieces: Vec::with_capacity(pieces), tickets, arrivals, blocks, places, recent }
    }

    /// Drops the rows, and keeps their memory.
    pub fn clear(&mut self) {
        self.pieces.clear();
        self.tickets.clear();
        self.list_anew();
    }

    /// For when rows have been changed or added.
    pub fn list_anew(&mut self) {
        self.arrivals.clear();
        self.blocks.clear();
        self.places.clear();
        self.list_from(0);
    }

    /// Lists the whole rows from piece `first` on, and drops the pieces after them.
    pub fn list_from(&mut self, first: usize) {
        let Self { pieces, arrivals, blocks, places, recent, .. } = self;
        let mut at = first;
        while let Some(count) = row::whole_pieces(&pieces[at..]) {
            let row = &pieces[at..];
            let launch =
                if MASK.get(row) == 0 { NO_LAUNCH } else { launches::key(TAG.get(row), GRID.get(row)) };
            let key = BlockKey { launch, index: BLOCK.get(row) as u32 };
            let hash = (launch << 20 ^ u64::from(key.index)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let place = &mut recent[(hash >> (64 - RECENT.ilog2())) as usize];
            if blocks.get(*place as usize) != Some(&key) {
                *place = find_block(key, blocks, places);
            }
            arrivals.push(Arrival {
                start: at as u32 * 2 + u32::from(header(row).needs_order()),
                owner: *place * WARPS as u32 + WARP.get(row) as u32,
            });
            at += count;
        }
        pieces.truncate(at);
    }

    /// The full ticket of the row that starts at a piece.
    pub fn ticket(&self, at: usize) -> u64 {
        let marks = self.tickets.partition_point(|mark| mark.0 as usize <= at);
        widen(&self.pieces[at..], self.tickets[marks - 1].1)
    }
}

#[inline(never)]
fn find_block(key: BlockKey, blocks: &mut Vec<BlockKey>, places: &mut FxHashMap<BlockKey, u32>) -> u32 {
    *places.entry(key).or_insert_with(|| {
        blocks.push(key);
        blocks.len() as u32 - 1
    })
}

/// The full ticket that is nearest to `near` and has a row's low bits.
pub fn widen(row: &[Piece], near: u64) -> u64 {
    near.wrapping_add_signed(row::signed(TICKET.get(row).wrapping_sub(near), TICKET.bits))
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
