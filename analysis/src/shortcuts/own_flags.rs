//! The part of an [outline](super::outline) that shows that no flag orders two threads of its cluster.
//!
//! A cluster may write flags for other clusters and read theirs. A thread may also read back what it alone has written, as
//! the one does that draws its cluster's tiles from a counter.

use crate::trace::{File, Lanes, Mode, PerLane, WarpId, mix};

/// A cluster with more reads or more writes has no outline.
const MAX_USES: usize = 1 << 16;

/// One address of a row.
#[derive(Clone, Copy)]
struct FlagUse {
    address: u64,
    /// All the lanes of the row, since they share what they read.
    by: (WarpId, Lanes),
    /// The row's place in the outline.
    place: u64,
}

/// One cluster's uses of global memory that may be flags.
#[derive(Default)]
pub struct OwnFlags {
    reads: Vec<FlagUse>,
    writes: Vec<FlagUse>,
}

impl OwnFlags {
    pub fn clear(&mut self) {
        self.reads.clear();
        self.writes.clear();
    }

    /// Takes a row. Returns nothing once there are too many.
    pub fn add(&mut self, file: &File, warp: WarpId, operand: PerLane, mode: Mode, place: u64) -> Option<()> {
        let by = (warp, operand.lanes);
        let uses = || operand.addresses(file).map(|(_, address)| FlagUse { address, by, place });
        if mode != Mode::Write {
            self.reads.extend(uses());
        }
        if mode != Mode::Read {
            self.writes.extend(uses());
        }
        (self.reads.len().max(self.writes.len()) <= MAX_USES).then_some(())
    }

    /// A hash of which reads see a write of their own thread. Nothing if any could see another thread's.
    pub fn hash(&mut self) -> Option<u64> {
        if self.reads.is_empty() {
            return Some(0);
        }
        self.writes.sort_unstable_by_key(|write| (write.address, write.by.0, write.place));
        let mut first_writes = Vec::new();
        for writes in self.writes.chunk_by(|a, b| a.address == b.address) {
            let is_one_threads =
                writes.iter().all(|write| write.by == writes[0].by && write.by.1.is_single());
            first_writes.push((writes[0], is_one_threads));
        }
        let mut hash = 0u64;
        for read in &self.reads {
            if let Ok(at) = first_writes.binary_search_by_key(&read.address, |(write, _)| write.address) {
                let (write, is_one_threads) = first_writes[at];
                if !is_one_threads || write.by != read.by {
                    return None;
                }
                hash = hash.wrapping_add(mix(read.place, write.place));
            }
        }
        Some(hash)
    }
}
