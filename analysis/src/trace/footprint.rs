//! The bytes that an operation touches. Every check, total and view gets them from here.

use serde::{Deserialize, Serialize};
use warptrace_sass::{Scope, Tile};

use super::bytes::Span;
use super::{BoxId, File, Lanes, PatternId, Rank, SharedAddress, Space};

/// What an operation does to some bytes of memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    /// The memory. In shared memory the footprint's addresses are those of [`SharedAddress`].
    pub space: Space,
    /// What it does to the bytes.
    pub mode: Mode,
    /// The threads among which it is strong; nothing if it is weak.
    pub scope: Option<Scope>,
    /// The bytes.
    pub footprint: Footprint,
}

/// What an operation does to the bytes of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It reads them.
    Read,
    /// It writes them.
    Write,
    /// It reads and writes them at once: an atomic or a reduction.
    Update,
}

/// All that decides whether two accesses by any two threads of a GPU conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Class {
    /// A weak read.
    Read,
    /// A weak write.
    Write,
    /// An atomic or volatile read.
    StrongRead,
    /// An atomic or volatile write.
    StrongWrite,
}

impl Class {
    /// Every class, in the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Read, Self::Write, Self::StrongRead, Self::StrongWrite];

    /// The class with these properties.
    #[inline(always)]
    pub fn new(writes: bool, strong: bool) -> Self {
        Self::ALL[usize::from(writes) + 2 * usize::from(strong)]
    }

    /// Whether it writes.
    #[inline(always)]
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::StrongWrite)
    }

    /// Whether it is strong.
    #[inline(always)]
    pub fn is_strong(self) -> bool {
        matches!(self, Self::StrongRead | Self::StrongWrite)
    }
}

impl Operand {
    /// Whether it writes its bytes.
    #[inline(always)]
    pub fn writes(&self) -> bool {
        self.mode != Mode::Read
    }

    /// Its class. Strong means strong for the whole GPU.
    #[inline(always)]
    pub fn class(&self) -> Class {
        Class::new(self.writes(), self.scope >= Some(Scope::Gpu))
    }

    /// The same bytes of another block's shared memory.
    pub fn in_block(mut self, rank: Rank) -> Self {
        match &mut self.footprint {
            Footprint::Lanes(PerLane { address, .. }) | Footprint::Range(Range { address, .. }) => {
                *address = SharedAddress::new(*address).in_block(rank).0.into()
            }
            Footprint::SharedBox(SharedBox { start, .. }) | Footprint::Tile(_, start) => {
                *start = start.in_block(rank)
            }
            Footprint::Box(_) | Footprint::Unknown => {}
        }
        self
    }
}

/// Some bytes of memory. Its ids are those of the file that it was decoded from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Footprint {
    /// Each lane has bytes of its own.
    Lanes(PerLane),
    /// Those of a bulk copy, or a box that fills a stretch of shared memory.
    Range(Range),
    /// A box of a tensor in global memory, clipped to the tensor.
    Box(BoxId),
    /// A box in shared memory that leaves gaps.
    SharedBox(SharedBox),
    /// An operand of a `wgmma`, and where it starts.
    Tile(Tile, SharedAddress),
    /// They could not be worked out.
    Unknown,
}

/// A run of bytes for each of some lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PerLane {
    /// That of the first lane.
    pub address: u64,
    /// Every lane's distance from it.
    pub pattern: PatternId,
    /// The lanes.
    pub lanes: Lanes,
    /// How many bytes each asks for.
    pub size: u32,
    /// Those of the first sixteen that it does not use, one bit each. The compiler may load more than it needs, and a
    /// `cp.async` does not read what it fills with zeros.
    pub unused: u16,
}

/// Consecutive bytes that belong to no lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Range {
    /// The first.
    pub address: u64,
    /// How many there are.
    pub size: u32,
    /// Those of every sixteen that a masked bulk store leaves alone, one bit each.
    pub unused: u16,
}

/// The side of a tensor copy that is in shared memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SharedBox {
    /// Its box.
    pub id: BoxId,
    /// Where it starts.
    pub start: SharedAddress,
    /// Whether it leaves out the elements that lie outside the tensor, as a store does. A load fills them.
    pub is_clipped: bool,
}

impl SharedBox {
    /// A hash of its bytes' distances from its start, which is the same in any file.
    pub(crate) fn shape_hash(self, file: &File) -> u64 {
        file.tiled_box(self.id).map_or(0, |tile| tile.shared_shape_hash(self.is_clipped))
    }
}

/// The runs of used bytes among the first `size` from `start`, of which at most sixteen can have gaps.
#[inline]
fn used_runs(start: u64, size: u32, unused: u16) -> impl Iterator<Item = Span> {
    let mut at = 0;
    std::iter::from_fn(move || {
        at += u32::from(unused).unbounded_shr(at).trailing_ones();
        let ahead = u32::from(unused).unbounded_shr(at);
        let end = if ahead == 0 { size } else { size.min(at + ahead.trailing_zeros()) };
        let first = std::mem::replace(&mut at, end);
        (first < end).then(|| Span::new(start.wrapping_add(first.into()), (end - first).into()))
    })
}

impl PerLane {
    /// Each lane with its address.
    #[inline(always)]
    pub fn addresses(self, file: &File) -> impl Iterator<Item = (usize, u64)> {
        let offsets = file.offsets(self.pattern);
        self.lanes.iter().map(move |lane| (lane, self.address.wrapping_add_signed(offsets[lane])))
    }

    /// From the first to the last byte that any lane uses.
    #[inline(always)]
    pub fn hull(self, file: &File) -> Span {
        let spread = file.spread(self.pattern);
        let own = self.hull_at(self.address);
        Span {
            start: own.start.saturating_add_signed(spread.lowest),
            end: own.end.saturating_add_signed(spread.highest),
        }
    }

    /// The same, for one lane that has this address.
    #[inline(always)]
    pub fn hull_at(self, address: u64) -> Span {
        if self.unused == 0 {
            Span::new(address, self.size.into())
        } else {
            Self::hull_of_used(address, self.size, self.unused)
        }
    }

    #[inline(never)]
    fn hull_of_used(address: u64, size: u32, unused: u16) -> Span {
        used_runs(address, size, unused).fold(Span::NONE, Span::hull)
    }

    /// The first lane whose address is no multiple of the size, with that address.
    #[inline(always)]
    pub fn misaligned(self, file: &File) -> Option<(usize, u64)> {
        let low_bits = u64::from(self.size).saturating_sub(1);
        if (self.address | file.spread(self.pattern).bits) & low_bits == 0 {
            return None;
        }
        std::hint::cold_path();
        self.addresses(file).find(|(_, address)| address & low_bits != 0)
    }

    /// Whether its lanes do not lie at equal distances.
    #[inline(always)]
    pub fn is_scattered(self, file: &File) -> bool {
        file.spread(self.pattern).run == 0
    }

    /// A hash of its lanes, their size and their distances, which is the same in any file.
    #[inline(always)]
    pub(crate) fn shape_hash(self, file: &File) -> u64 {
        let size = u64::from(self.size) ^ u64::from(self.unused) << 8;
        super::mix(file.spread(self.pattern).hash, u64::from(self.lanes.0) << 32 | size)
    }

    /// See [`Footprint::spans`].
    #[inline]
    pub fn spans(self, file: &File, mut sink: impl FnMut(Span)) {
        if self.unused != 0 {
            let runs = self.addresses(file).flat_map(|(_, at)| used_runs(at, self.size, self.unused));
            return runs.for_each(sink);
        }
        let spread = file.spread(self.pattern);
        if spread.step == i64::from(self.size) && u32::MAX.unbounded_shr(32 - spread.run) == self.lanes.0 {
            return sink(Span::new(self.address, u64::from(self.size) * u64::from(spread.run)));
        }
        let mut run = Span::NONE;
        for (_, address) in self.addresses(file) {
            let span = Span::new(address, self.size.into());
            if run.is_empty() {
                run = span;
            } else if span.start == run.end {
                run.end = span.end;
            } else {
                sink(std::mem::replace(&mut run, span));
            }
        }
        sink(run);
    }
}

impl Footprint {
    /// From its first to its last byte.
    #[inline(always)]
    pub fn hull(&self, file: &File) -> Span {
        match *self {
            Self::Lanes(lanes) => lanes.hull(file),
            _ => self.hull_of_whole(file),
        }
    }

    #[inline(never)]
    fn hull_of_whole(self, file: &File) -> Span {
        match self {
            Self::Range(range) => Span::new(range.address, range.size.into()),
            Self::Box(id) => file.tiled_box(id).map_or(Span::NONE, |tile| tile.hull()),
            _ => {
                let mut hull = Span::NONE;
                self.spans(file, |span| hull = hull.hull(span));
                hull
            }
        }
    }

    /// Gives `sink` its bytes. A byte that lanes share comes more than once.
    #[inline]
    pub fn spans(&self, file: &File, mut sink: impl FnMut(Span)) {
        match *self {
            Self::Lanes(lanes) => lanes.spans(file, sink),
            Self::Range(Range { address, size, unused: 0 }) => sink(Span::new(address, size.into())),
            Self::Range(Range { address, size, unused }) => {
                let starts = (0..u64::from(size)).step_by(16).map(|offset| address.wrapping_add(offset));
                starts.flat_map(|start| used_runs(start, 16, unused)).for_each(sink)
            }
            Self::Box(id) => file.tiled_box(id).into_iter().flat_map(|tile| tile.rows()).for_each(sink),
            Self::SharedBox(SharedBox { id, start, is_clipped }) => {
                let tile = file.tiled_box(id).into_iter();
                tile.flat_map(|tile| tile.shared_rows(start.0.into(), is_clipped)).for_each(sink)
            }
            Self::Tile(tile, start) => {
                let block = u64::from(start.0 - start.offset());
                for range in tile.ranges(start.offset()) {
                    sink(Span { start: block + u64::from(range.start), end: block + u64::from(range.end) });
                }
            }
            Self::Unknown => {}
        }
    }

    /// How many bytes it has. A byte that lanes share counts for each.
    #[inline]
    pub fn bytes(&self, file: &File) -> u64 {
        if let Self::Lanes(lanes) = *self {
            return u64::from(lanes.size - lanes.unused.count_ones()) * u64::from(lanes.lanes.count());
        }
        let mut bytes = 0u64;
        self.spans(file, |span| bytes = bytes.saturating_add(span.len()));
        bytes
    }
}
