//! Footprints, cut into lines of 128 bytes so that overlap is one AND.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use warptrace_schema::lanes;

use crate::ranges::Span;
use crate::scan::File;

pub const LINE: u64 = 128;

/// The part of a footprint that lies in one line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    bytes: [u64; 2],
    /// Where each lane's bytes start.
    offsets: [u8; 32],
    pub lanes: u32,
    /// The bytes of each lane; 0 if the lanes have them all together, as in a bulk copy.
    size: u8,
    /// Whether two lanes share a byte.
    pub collides: bool,
}

/// Pieces, each with its line's distance from a first line.
pub type Shape = Arc<[(i64, Piece)]>;

/// Some bytes of a line, one bit each.
pub fn bits(offset: u64, size: u64) -> u128 {
    u128::MAX.unbounded_shr(128 - size.min(128) as u32) << offset
}

impl Piece {
    const EMPTY: Self = Self { bytes: [0; 2], offsets: [0; 32], lanes: 0, size: 0, collides: false };

    /// Bytes that some lanes have all together.
    pub fn shared_by(lanes: u32, bytes: u128) -> Self {
        let mut piece = Self { lanes, ..Self::EMPTY };
        piece.set_bytes(bytes);
        piece
    }

    #[inline(always)]
    pub fn bytes(&self) -> u128 {
        u128::from(self.bytes[1]) << 64 | u128::from(self.bytes[0])
    }

    fn set_bytes(&mut self, bytes: u128) {
        self.bytes = [bytes as u64, (bytes >> 64) as u64];
    }

    #[inline(always)]
    pub fn bytes_of(&self, lane: usize) -> u128 {
        if self.size == 0 { self.bytes() } else { bits(self.offsets[lane].into(), self.size.into()) }
    }

    /// The lanes that touch any of `bytes`.
    pub fn lanes_at(&self, bytes: u128) -> u32 {
        lanes(self.lanes)
            .filter(|&lane| self.bytes_of(lane) & bytes != 0)
            .fold(0, |found, lane| found | 1 << lane)
    }

    /// Whether each lane has the same bytes in both, and no other lane has them.
    #[inline(always)]
    pub fn is_private_like(&self, other: &Self) -> bool {
        self.size != 0 && !self.collides && self == other
    }

    /// Takes out the lanes whose bytes the same lane touches in `newer` too.
    pub fn remove_repeated(&mut self, newer: &Self) {
        let repeated =
            lanes(self.lanes & newer.lanes).filter(|&lane| self.bytes_of(lane) & !newer.bytes_of(lane) == 0);
        let repeated = repeated.fold(0, |found, lane| found | 1 << lane);
        if repeated != 0 {
            self.lanes &= !repeated;
            self.set_bytes(lanes(self.lanes).fold(0, |bytes, lane| bytes | self.bytes_of(lane)));
        }
    }
}

/// The pieces of spans that belong to no lane in particular. Lines count from address zero.
pub fn of_spans(spans: impl IntoIterator<Item = Span>) -> Vec<(i64, Piece)> {
    let mut pieces: Vec<(i64, Piece)> = Vec::new();
    for span in spans.into_iter().filter(|span| !span.is_empty()) {
        for line in span.start / LINE..=(span.end - 1) / LINE {
            let part = span.intersection(Span::new(line * LINE, LINE));
            if pieces.last().is_none_or(|last| last.0 != line as i64) {
                pieces.push((line as i64, Piece::shared_by(u32::MAX, 0)));
            }
            let (_, piece) = pieces.last_mut().expect("one was just added");
            piece.set_bytes(piece.bytes() | bits(part.start % LINE, part.len()));
        }
    }
    pieces
}

/// Shapes that have been cut before.
#[derive(Default)]
pub struct Shapes {
    by_lanes: FxHashMap<(u64, u32, u8, u8), Shape>,
    by_origin: FxHashMap<(u32, u32, u32), Shape>,
}

impl Shapes {
    const MOST: usize = 1 << 12;

    /// The pieces of an operand, counted from the line of `address`. An access that is misaligned, and
    /// faults, is cut off at the end of its line.
    pub fn of_lanes(&mut self, file: &File, address: u64, pattern: u32, mask: u32, size: u32) -> &Shape {
        if self.by_lanes.len() > Self::MOST {
            self.by_lanes.clear();
        }
        let (start, size) = (address % LINE, size.min(LINE as u32) as u8);
        self.by_lanes.entry((file.spread(pattern).hash, mask, start as u8, size)).or_insert_with(|| {
            let mut pieces: Vec<(i64, Piece)> = Vec::new();
            for (lane, at) in file.addresses(start, pattern, if size == 0 { 0 } else { mask }) {
                let line = (at as i64).div_euclid(LINE as i64);
                let index = pieces.iter().rposition(|piece| piece.0 == line).unwrap_or_else(|| {
                    pieces.push((line, Piece { size, ..Piece::EMPTY }));
                    pieces.len() - 1
                });
                let (piece, bytes) = (&mut pieces[index].1, bits(at % LINE, size.into()));
                piece.collides |= piece.bytes() & bytes != 0;
                piece.set_bytes(piece.bytes() | bytes);
                piece.offsets[lane] = (at % LINE) as u8;
                piece.lanes |= 1 << lane;
            }
            pieces.into()
        })
    }

    /// The pieces of spans that `key` stands for.
    pub fn of_spans<I: IntoIterator<Item = Span>>(
        &mut self,
        key: (u32, u32, u32),
        spans: impl FnOnce() -> I,
    ) -> Shape {
        if self.by_origin.len() > Self::MOST {
            self.by_origin.clear();
        }
        self.by_origin.entry(key).or_insert_with(|| of_spans(spans()).into()).clone()
    }
}
