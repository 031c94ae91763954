//! The rings into which one context's kernels write their rows.
//!
//! The shared memory holds, for each ring, how far it has been read, and then the rings' pieces. How far
//! each has been reserved is counted in device memory, in the [`Control`] block.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::*};

use serde::{Deserialize, Serialize};

use crate::Shared;
use crate::prefetch::{prefetch, prefetch_to_write};
use crate::row::Piece;

/// How many rings a context has. All the rows of a cluster go to one of them.
pub const RINGS: usize = 32;
/// The words between two rings' counters, so that each has a cache line to itself.
pub const LINE_WORDS: usize = 16;
/// The bytes of device memory that the patches use, and their alignment. A launch's callback data is
/// their address divided by this, with the tag above it.
pub const CONTROL_BYTES: usize = 1 << 18;
/// Where the tag starts in the callback data.
pub const CONTROL_BITS: u32 = 40;

/// The start of the patches' device memory; the rest starts as zeros. `patches/ring.cuh` mirrors it.
#[repr(C)]
pub struct Control {
    /// The device's address of the shared memory.
    pub shared: u64,
    /// The key of the digests.
    pub secret: u32,
    /// [`Geometry::log_pieces`].
    pub log_pieces: u32,
}

/// The `#define`s that give the patches these constants.
pub fn defines() -> String {
    format!(
        "#define RINGS {RINGS}\n#define LINE_WORDS {LINE_WORDS}\n#define CONTROL_BYTES {CONTROL_BYTES}ull\n\
         #define CONTROL_BITS {CONTROL_BITS}\n#define CONTROL_HEAD_BYTES {}\n",
        size_of::<Control>()
    )
}

/// The size of the rings.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Geometry {
    /// The logarithm of the pieces in each ring.
    pub log_pieces: u32,
}

/// A context's rings.
pub struct Rings {
    /// Their memory.
    pub shared: Shared,
    /// Their size.
    pub geometry: Geometry,
}

impl Rings {
    /// Makes empty rings.
    pub fn create(geometry: Geometry) -> io::Result<Self> {
        Ok(Self { shared: Shared::create(RINGS * (LINE_WORDS * 8 + (16 << geometry.log_pieces)))?, geometry })
    }

    /// One of the rings.
    pub fn ring(&self, index: usize) -> Ring<'_> {
        let (tails, slots) = self.shared.words().split_at(RINGS * LINE_WORDS);
        let log_pieces = self.geometry.log_pieces;
        let slots = &slots.as_chunks().0[index << log_pieces..(index + 1) << log_pieces];
        Ring { tail: &tails[index * LINE_WORDS], slots, log_pieces }
    }

    /// Lets every warp write without waiting from now on, for when nobody reads any more.
    pub fn abandon(&self) {
        (0..RINGS).for_each(|index| self.ring(index).release(1 << 62));
    }
}

/// A view of one ring. Positions count pieces from the start of the recording.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    tail: &'a AtomicU64,
    slots: &'a [[AtomicU64; 2]],
    log_pieces: u32,
}

impl Ring<'_> {
    /// How many pieces it holds.
    pub fn capacity(&self) -> u64 {
        self.slots.len() as u64
    }

    /// The stamp of the lap that `position` is on. Fresh memory is zero, so the first is one.
    #[inline(always)]
    fn stamp(&self, position: u64) -> u64 {
        !(position >> self.log_pieces) << 63
    }

    /// The piece at `position` without its stamp, if it has been written.
    #[inline(always)]
    pub fn get(&self, position: u64) -> Option<Piece> {
        let [first, second] = &self.slots[position as usize & (self.slots.len() - 1)];
        let second = second.load(Acquire) ^ self.stamp(position);
        (second >> 63 == 0).then(|| [first.load(Relaxed), second])
    }

    /// Adds the written pieces from `position` on to `pieces`, as far as the first that is not, or `most`.
    #[inline]
    pub fn copy(&self, position: u64, most: usize, pieces: &mut Vec<Piece>) {
        const STEP: usize = 32;
        const AHEAD: usize = 2 * STEP;
        const LINE_PIECES: usize = 4;
        let (mut position, end) = (position, position + most as u64);
        while position < end && self.get(position).is_some() {
            let slots = &self.slots[position as usize & (self.slots.len() - 1)..];
            let slots = &slots[..slots.len().min(STEP).min((end - position) as usize)];
            let (stamp, start, mut stale) = (self.stamp(position), pieces.len(), 0);
            // Neither side is in this core's cache, and the processor's own prefetching stops at each page.
            for line in (AHEAD..AHEAD + STEP).step_by(LINE_PIECES) {
                prefetch(slots.as_ptr().wrapping_add(line));
                prefetch_to_write(pieces.as_ptr().wrapping_add(start + line));
            }
            pieces.extend(slots.iter().map(|[first, second]| {
                let second = second.load(Acquire) ^ stamp;
                stale |= second;
                [first.load(Relaxed), second]
            }));
            if stale >> 63 != 0 {
                return pieces.truncate(
                    start + pieces[start..].iter().take_while(|piece| piece[1] >> 63 == 0).count(),
                );
            }
            position += slots.len() as u64;
        }
    }

    /// Writes a piece as the GPU does, if there is room for it.
    pub fn try_put(&self, position: u64, piece: Piece) -> bool {
        let room = position < self.tail.load(Acquire) + self.capacity();
        if room {
            let [first, second] = &self.slots[position as usize & (self.slots.len() - 1)];
            first.store(piece[0], Relaxed);
            second.store(piece[1] & !(1 << 63) | self.stamp(position), Release);
        }
        room
    }

    /// Tells the GPU that everything before `position` has been read.
    pub fn release(&self, position: u64) {
        self.tail.store(position, Release);
    }
}
