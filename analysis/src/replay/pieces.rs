//! Footprints, cut into lines of 128 bytes so that overlap is one AND.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use warptrace_schema::lanes;

use crate::driver::scan::{File, mix};
use crate::trace::bytes::{ByteSet, Span};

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

/// The first and the last line of some pieces.
#[inline]
pub fn ends(first_line: u64, pieces: &[(i64, Piece)]) -> [u64; 2] {
    let lines = pieces.iter().map(|piece| first_line.wrapping_add_signed(piece.0));
    lines.fold([u64::MAX, 0], |[first, last], line| [first.min(line), last.max(line)])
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
pub struct Shapes {
    by_lanes: FxHashMap<u64, Shape>,
    by_origin: FxHashMap<(u32, u32, u32), Shape>,
    /// The keys of shapes that came up once. Scattered ones never come again, and are not worth keeping.
    met: Box<[u64; Self::MOST]>,
    latest: Vec<(i64, Piece)>,
}

impl Default for Shapes {
    fn default() -> Self {
        let (by_lanes, by_origin, latest) = Default::default();
        Self { by_lanes, by_origin, met: Box::new([0; Self::MOST]), latest }
    }
}

/// An operand of lanes: its address, pattern, mask and size.
pub type Lanes = (u64, u32, u32, u32);

#[inline(always)]
fn key(file: &File, (address, pattern, mask, size): Lanes) -> u64 {
    mix(file.spread(pattern).hash, u64::from(mask) << 32 | (address % LINE) << 24 | u64::from(size))
}

/// An access that is misaligned, and faults, is cut off at the end of its line.
fn cut(file: &File, (address, pattern, mask, size): Lanes, pieces: &mut Vec<(i64, Piece)>) {
    let (size, mut places) = (size.min(LINE as u32) as u8, [u8::MAX; 256]);
    let ones = bits(0, size.into());
    pieces.clear();
    for (lane, at) in file.addresses(address % LINE, pattern, if size == 0 { 0 } else { mask }) {
        let line = (at as i64).div_euclid(LINE as i64);
        let place = &mut places[line as u8 as usize];
        if pieces.get(usize::from(*place)).is_none_or(|piece| piece.0 != line) {
            let known = (*place != u8::MAX).then(|| pieces.iter().position(|piece| piece.0 == line));
            *place = known.flatten().unwrap_or_else(|| {
                pieces.push((line, Piece { size, ..Piece::EMPTY }));
                pieces.len() - 1
            }) as u8;
        }
        let (piece, bytes) = (&mut pieces[usize::from(*place)].1, ones << (at % LINE));
        piece.collides |= piece.bytes() & bytes != 0;
        piece.set_bytes(piece.bytes() | bytes);
        piece.offsets[lane] = (at % LINE) as u8;
        piece.lanes |= 1 << lane;
    }
}

impl Shapes {
    const MOST: usize = 1 << 12;

    /// The pieces of an operand, counted from the line of its address.
    #[inline]
    pub fn of_lanes(&mut self, file: &File, operand: Lanes) -> &[(i64, Piece)] {
        let key = key(file, operand);
        if std::mem::replace(&mut self.met[key as usize % Self::MOST], key) == key
            || self.by_lanes.contains_key(&key)
        {
            return self.shape_of_lanes(file, operand);
        }
        cut(file, operand, &mut self.latest);
        &self.latest
    }

    /// Likewise, to be kept.
    pub fn shape_of_lanes(&mut self, file: &File, operand: Lanes) -> &Shape {
        if self.by_lanes.len() > Self::MOST {
            self.by_lanes.clear();
        }
        self.by_lanes.entry(key(file, operand)).or_insert_with(|| {
            cut(file, operand, &mut self.latest);
            self.latest[..].into()
        })
    }

    /// The pieces of spans that `key` stands for, in order.
    pub fn of_spans<I: IntoIterator<Item = Span>>(
        &mut self,
        key: (u32, u32, u32),
        spans: impl FnOnce() -> I,
    ) -> &Shape {
        if self.by_origin.len() > Self::MOST {
            self.by_origin.clear();
        }
        self.by_origin.entry(key).or_insert_with(|| of_spans(ByteSet::from_iter(spans()).into_spans()).into())
    }
}
