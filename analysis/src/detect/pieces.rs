//! Footprints, cut into lines of 128 bytes so that overlap is one AND.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use warptrace_sass::Tile;

use crate::trace::bytes::{ByteSet, Span};
use crate::trace::{File, Footprint, Lanes, PerLane, Range, SharedAddress, SharedBox, mix};

pub const LINE: u64 = 128;

/// The part of a footprint that lies in one line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    /// One bit each. Two words need less alignment than one `u128`.
    bytes: [u64; 2],
    /// Where each lane's bytes start.
    offsets: [u8; 32],
    pub lanes: Lanes,
    /// The bytes of each lane; 0 if the lanes have them all together, as in a bulk copy.
    size: u8,
    /// See [`PerLane::unused`].
    unused: u16,
    /// Whether two lanes share a byte.
    pub collides: bool,
}

/// Pieces, each with its line's distance from a first line.
pub type Shape = Arc<[(i64, Piece)]>;

/// A footprint in pieces.
#[derive(Clone, Copy)]
pub struct Pieces<'a> {
    pub first_line: u64,
    pub shape: &'a [(i64, Piece)],
}

impl<'a> Pieces<'a> {
    /// Each piece with its line.
    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = (u64, &'a Piece)> {
        self.shape.iter().map(move |(offset, piece)| (self.first_line.wrapping_add_signed(*offset), piece))
    }

    /// The first and the last line.
    #[inline]
    pub fn ends(self) -> [u64; 2] {
        self.iter().fold([u64::MAX, 0], |[first, last], (line, _)| [first.min(line), last.max(line)])
    }
}

/// Some bytes of a line, one bit each.
#[inline(always)]
pub fn bits(offset: u64, size: u64) -> u128 {
    u128::MAX.unbounded_shr(128 - size.min(128) as u32) << offset
}

/// All the bytes of a line.
pub fn span_of(line: u64) -> Span {
    Span::new(line.wrapping_mul(LINE), LINE)
}

/// The first of some bytes of a line.
pub fn first_address(line: u64, bytes: u128) -> u64 {
    line.wrapping_mul(LINE).wrapping_add(bytes.trailing_zeros().into())
}

impl Piece {
    const EMPTY: Self =
        Self { bytes: [0; 2], offsets: [0; 32], lanes: Lanes::NONE, size: 0, unused: 0, collides: false };

    /// Bytes that some lanes have all together.
    pub fn shared_by(lanes: Lanes, bytes: u128) -> Self {
        let mut piece = Self { lanes, collides: true, ..Self::EMPTY };
        piece.set_bytes(bytes);
        piece
    }

    #[inline(always)]
    pub fn bytes(&self) -> u128 {
        u128::from(self.bytes[1]) << 64 | u128::from(self.bytes[0])
    }

    #[inline(always)]
    fn set_bytes(&mut self, bytes: u128) {
        self.bytes = [bytes as u64, (bytes >> 64) as u64];
    }

    /// The bytes of a lane that starts at the beginning of the line.
    #[inline(always)]
    fn lane_bits(&self) -> u128 {
        bits(0, self.size.into()) & !u128::from(self.unused)
    }

    #[inline(always)]
    pub fn bytes_of(&self, lane: usize) -> u128 {
        if self.size == 0 { self.bytes() } else { self.lane_bits() << self.offsets[lane] }
    }

    /// The bytes of some lanes.
    pub fn bytes_of_lanes(&self, lanes: Lanes) -> u128 {
        (self.lanes & lanes).iter().fold(0, |bytes, lane| bytes | self.bytes_of(lane))
    }

    /// The lanes that touch any of `bytes`.
    pub fn lanes_at(&self, bytes: u128) -> Lanes {
        self.lanes.iter().filter(|&lane| self.bytes_of(lane) & bytes != 0).map(Lanes::one).collect()
    }

    /// Whether each byte that is in both is one lane's alone, and the same lane's in both.
    #[inline(always)]
    pub fn is_private_like(&self, other: &Self) -> bool {
        !self.collides && (self == other || self.shares_only_own_bytes(other))
    }

    /// The same for different lanes, as where each stores under a condition of its own.
    fn shares_only_own_bytes(&self, other: &Self) -> bool {
        if other.collides || (self.size, self.unused) != (other.size, other.unused) {
            return false;
        }
        let lanes = self.lanes & other.lanes;
        let mut moved = 0;
        for lane in 0..32 {
            moved |= u32::from(self.offsets[lane] != other.offsets[lane]) << lane;
        }
        let own_bytes = lanes.count() * self.lane_bits().count_ones();
        !lanes.overlaps(Lanes(moved)) && (self.bytes() & other.bytes()).count_ones() == own_bytes
    }

    /// Takes out the lanes whose bytes the same lane touches in `newer` too.
    pub fn remove_repeated(&mut self, newer: &Self) {
        let is_repeated = |&lane: &usize| self.bytes_of(lane) & !newer.bytes_of(lane) == 0;
        let repeated: Lanes = (self.lanes & newer.lanes).iter().filter(is_repeated).map(Lanes::one).collect();
        if repeated.any() {
            self.lanes &= !repeated;
            self.set_bytes(self.bytes_of_lanes(self.lanes));
        }
    }
}

/// The pieces of spans that belong to no lane, in order. Lines count from address zero.
pub fn of_spans(spans: ByteSet) -> Vec<(i64, Piece)> {
    let mut pieces: Vec<(i64, Piece)> = Vec::new();
    for span in spans.into_spans() {
        for line in span.start / LINE..=(span.end - 1) / LINE {
            let part = span.intersection(span_of(line));
            let bytes = bits(part.start % LINE, part.len());
            match pieces.last_mut() {
                Some((last, piece)) if *last == line as i64 => piece.set_bytes(piece.bytes() | bytes),
                _ => pieces.push((line as i64, Piece::shared_by(Lanes::ALL, bytes))),
            }
        }
    }
    pieces
}

/// Cuts the operand of some lanes. One that is misaligned, and faults, is cut off at the end of its line.
fn cut(file: &File, operand: PerLane, pieces: &mut Vec<(i64, Piece)>) {
    const NOWHERE: u8 = u8::MAX;
    pieces.clear();
    if operand.size == 0 {
        return;
    }
    let blank = Piece { size: operand.size.min(LINE as u32) as u8, unused: operand.unused, ..Piece::EMPTY };
    let lane_bits = blank.lane_bits();
    // By the low bits of a line, the place of the latest piece in such a line.
    let mut places = [NOWHERE; 256];
    for (lane, address) in (PerLane { address: operand.address % LINE, ..operand }).addresses(file) {
        let line = (address as i64).div_euclid(LINE as i64);
        let place = &mut places[line as u8 as usize];
        if pieces.get(usize::from(*place)).is_none_or(|piece| piece.0 != line) {
            let known =
                if *place == NOWHERE { None } else { pieces.iter().position(|piece| piece.0 == line) };
            *place = known.unwrap_or_else(|| {
                pieces.push((line, blank));
                pieces.len() - 1
            }) as u8;
        }
        let piece = &mut pieces[usize::from(*place)].1;
        let bytes = lane_bits << (address % LINE);
        piece.collides |= piece.bytes() & bytes != 0;
        piece.set_bytes(piece.bytes() | bytes);
        piece.offsets[lane] = (address % LINE) as u8;
        piece.lanes |= Lanes::one(lane);
    }
}

/// What the shape of a footprint that belongs to no lane depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum WholeKey {
    /// Its start within a line, its size, and its unused bytes.
    Range(u8, u32, u16),
    /// Its offset in its block.
    Tile(Tile, u32),
    /// The hash of its shape, and its offset in its block.
    Box(u64, u32),
}

/// Shapes that have been cut before.
pub struct Shapes {
    by_lanes: FxHashMap<u64, Shape>,
    whole: FxHashMap<WholeKey, Shape>,
    /// The keys of shapes that came up once. Scattered ones never come again, and are not worth keeping.
    met: Box<[u64; Self::CAPACITY]>,
    latest: Vec<(i64, Piece)>,
}

impl Default for Shapes {
    fn default() -> Self {
        let met = Box::new([0; Self::CAPACITY]);
        Self { by_lanes: FxHashMap::default(), whole: FxHashMap::default(), met, latest: Vec::new() }
    }
}

#[inline(always)]
fn key_of(file: &File, operand: PerLane) -> u64 {
    mix(operand.shape_hash(file), operand.address % LINE)
}

impl Shapes {
    const CAPACITY: usize = 1 << 12;

    /// The pieces of the operand of some lanes.
    #[inline]
    pub fn of_lanes(&mut self, file: &File, operand: PerLane) -> Pieces<'_> {
        let key = key_of(file, operand);
        let first_line = operand.address / LINE;
        let is_repeat = std::mem::replace(&mut self.met[key as usize % Self::CAPACITY], key) == key;
        if is_repeat || self.by_lanes.contains_key(&key) {
            return Pieces { first_line, shape: self.kept_of_lanes(file, operand) };
        }
        cut(file, operand, &mut self.latest);
        Pieces { first_line, shape: &self.latest }
    }

    /// Likewise, to be kept. Its lines count from that of the operand's address.
    #[inline]
    pub fn kept_of_lanes(&mut self, file: &File, operand: PerLane) -> &Shape {
        if self.by_lanes.len() > Self::CAPACITY {
            self.by_lanes.clear();
        }
        self.by_lanes.entry(key_of(file, operand)).or_insert_with(|| {
            cut(file, operand, &mut self.latest);
            self.latest[..].into()
        })
    }

    /// The first line and the pieces, in order, of a range, a tile or a box in shared memory.
    pub fn of_whole(&mut self, file: &File, footprint: Footprint) -> Option<(u64, &Shape)> {
        let (first_line, key, moved) = match footprint {
            Footprint::Range(range) => {
                let moved = Range { address: range.address % LINE, ..range };
                let key = WholeKey::Range(moved.address as u8, range.size, range.unused);
                (range.address / LINE, key, Footprint::Range(moved))
            }
            Footprint::Tile(tile, start) => {
                let block = u64::from(start.0 - start.offset());
                let moved = Footprint::Tile(tile, SharedAddress(start.offset()));
                (block / LINE, WholeKey::Tile(tile, start.offset()), moved)
            }
            Footprint::SharedBox(whole @ SharedBox { start, .. }) => {
                let block = u64::from(start.0 - start.offset());
                let moved = Footprint::SharedBox(SharedBox { start: SharedAddress(start.offset()), ..whole });
                (block / LINE, WholeKey::Box(whole.shape_hash(file), start.offset()), moved)
            }
            _ => return None,
        };
        if self.whole.len() > Self::CAPACITY {
            self.whole.clear();
        }
        let shape = self.whole.entry(key).or_insert_with(|| {
            let mut spans = Vec::new();
            moved.spans(file, |span| spans.push(span));
            of_spans(ByteSet::new(spans)).into()
        });
        Some((first_line, shape))
    }
}
