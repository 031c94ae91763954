//! A look at the rows between two block barriers, straight from their columns.

use warptrace_schema::{Event, Kind, flags};

use crate::order::{Pending, Threads};
use crate::trace::{File, Lanes, PatternId, SiteId, mix};

/// What an interval does to shared memory, one bit each.
const LOADS: u8 = 1;
const ATOMICS: u8 = 2;
/// Anything that only a replay can judge.
const OTHER: u8 = 4;

/// What lies between here and the next barrier, in a cluster of one block.
#[derive(Default)]
pub struct Interval {
    hash: [u64; 2],
    accesses: u8,
    pub has_copies: bool,
    /// The barrier at its end, with its id, unless all threads exit.
    barrier: Option<(u32, u32)>,
    has_exited_threads: bool,
    /// For each warp: how many rows it has, and its lanes that are gone after them.
    pub warps: [(u32, Lanes); 32],
}

/// Whether a row of a skipped interval has an effect beyond it.
#[inline(always)]
pub fn is_replayed_when_skipped(file: &File, index: usize) -> bool {
    matches!(file.events().kind[index], Kind::CopyAsync | Kind::PipelineCommit | Kind::PipelineWait)
}

impl Interval {
    #[inline(always)]
    pub fn add(&mut self, a: u64, b: u64) {
        let [first, second] = self.hash;
        self.hash = [
            (first.rotate_left(23) ^ mix(a, b)).wrapping_mul(0x9e37_79b9_7f4a_7c15),
            second.rotate_left(1).wrapping_add(first ^ b),
        ];
    }

    pub fn hash(&self) -> u128 {
        u128::from(self.hash[0]) << 64 | u128::from(self.hash[1])
    }

    /// Whether none of its accesses can conflict.
    pub fn is_harmless(&self) -> bool {
        !self.has_copies && matches!(self.accesses, 0 | LOADS | ATOMICS)
    }

    /// The site of its barrier, if some threads have exited by then.
    pub fn barrier_after_exits(&self) -> Option<SiteId> {
        if self.has_exited_threads { self.barrier.map(|(site, _)| SiteId(site)) } else { None }
    }

    /// Adds the rows up to the next barrier. Says whether every warp's are here, end at one barrier or in its exit, and
    /// use nothing but shared memory and `cp.async`.
    pub fn look_ahead(&mut self, threads: &Threads, pending: &Pending) -> bool {
        let file = pending.chunk.file;
        for (warp, rows) in threads.geometry.warps().zip(&pending.rows) {
            let mut gone = threads[warp].gone;
            let mut left = rows.clone();
            self.add(warp.0.into(), gone.0.into());
            while gone != Lanes::ALL {
                let Some(row) = left.next().map(|index| file.event(index)) else { return false };
                if self.is_its_barrier(&row, gone) {
                    break;
                } else if !self.add_row(file, &row, &mut gone) {
                    return false;
                }
            }
            self.has_exited_threads |= gone != threads[warp].absent;
            self.warps[warp.index()] = ((rows.len() - left.len()) as u32, gone);
        }
        // What a replay assumes at the barrier is counted under its site.
        self.add(self.barrier.map_or(0, |(site, _)| u64::from(site) + 1), 0);
        true
    }

    #[inline(always)]
    fn is_its_barrier(&mut self, row: &Event, gone: Lanes) -> bool {
        row.kind == Kind::BarrierSync
            && row.value == 0
            && row.mask == !gone.0
            && *self.barrier.get_or_insert((row.site, row.barrier)) == (row.site, row.barrier)
    }

    /// Adds what a row means for shared memory, whichever block it is in. Says whether it is one that can be skipped.
    #[inline(always)]
    fn add_row(&mut self, file: &File, row: &Event, gone: &mut Lanes) -> bool {
        use Kind::*;
        let (accesses, value) = match row.kind {
            // It may read a lane that is not there.
            Shuffle if gone.any() => (OTHER, 0),
            BlockEnter | GlobalLoad | GlobalStore | GlobalAtomic | LocalLoad | LocalStore | Prefetch
            | Shuffle | Call | Return => return true,
            SharedLoad => (LOADS, row.value),
            SharedAtomic => (ATOMICS, 0),
            SharedStore | MatrixLoad | MatrixStore => (OTHER, row.flags & flags::LANES_DISAGREE),
            Syncwarp if row.mask == !gone.0 && row.mask & !row.value == 0 => (0, row.value),
            Syncwarp => (OTHER, row.value),
            CopyAsync | PipelineCommit | PipelineWait => {
                self.has_copies = true;
                (0, if row.kind == PipelineWait { row.value } else { 0 })
            }
            BlockExit => {
                *gone |= Lanes(row.mask);
                (0, 0)
            }
            _ => return false,
        };
        self.accesses |= accesses;
        let place = u64::from(row.site) << 32 | u64::from(row.mask);
        let operand =
            row.address ^ u64::from(value) << 32 ^ u64::from(row.size) << 26 ^ (row.kind as u64) << 56;
        self.add(place ^ file.spread(PatternId(row.pattern)).hash, operand);
        true
    }
}
