//! The part of an [outline](super::outline) that says which arrivals at counted barriers have met.

use crate::trace::op::BlockArrival;
use crate::trace::{BarrierId, Lanes, Rank, Row, WarpId, mix};

/// An arrival at a named barrier that waits for a number of threads.
struct Arrival {
    barrier: (Rank, u32),
    turn: u32,
    threads: u32,
    waits: bool,
    warp: WarpId,
    step: u32,
    row: usize,
}

/// Those of one cluster.
#[derive(Default)]
pub struct Meetings {
    /// The rows of the arrivals at barriers that more warps use than meet at a time, so that timing pairs them.
    pub unpaired: Vec<usize>,
    arrivals: Vec<Arrival>,
    /// One bit for each barrier that is used with no count.
    uncounted: u32,
}

/// The hashes of a cluster's outline.
pub struct Hashes {
    /// For a model in which the [unpaired](Meetings::unpaired) arrivals order nothing. Nothing if there are none.
    pub loose: Option<u64>,
    /// For a model in which the same arrivals meet.
    pub exact: u64,
}

impl Meetings {
    pub fn clear(&mut self) {
        self.unpaired.clear();
        self.arrivals.clear();
        self.uncounted = 0;
    }

    /// Takes a row that is this step of its warp. Returns nothing if whom it meets cannot be told by counting warps.
    pub fn add(&mut self, row: &Row, warp: WarpId, step: u32, arrival: BlockArrival) -> Option<()> {
        let BlockArrival { barrier: BarrierId(id), threads, waits, .. } = arrival;
        if threads == 0 {
            self.uncounted |= 1u32.unbounded_shl(id);
            return waits.then_some(());
        }
        let barrier = (row.geometry().rank_of(warp), id);
        self.arrivals.push(Arrival {
            barrier,
            turn: row.event().order,
            threads,
            waits,
            warp,
            step,
            row: row.index(),
        });
        // At a barrier of the whole block, an exit may stand for an arrival.
        (row.lanes() == Lanes::ALL && (waits || threads < row.geometry().threads_per_block())).then_some(())
    }

    /// Completes the hash of the `rest` of the outline.
    pub fn hash(&mut self, rest: u64) -> Option<Hashes> {
        let mut loose = rest;
        let mut exact = rest;
        // They are in the order of their warps, and stay so within each barrier.
        self.arrivals.sort_by_key(|arrival| arrival.barrier);
        for arrivals in self.arrivals.chunk_by_mut(|a, b| a.barrier == b.barrier) {
            let Arrival { barrier: (_, id), threads, .. } = arrivals[0];
            if self.uncounted & 1u32.unbounded_shl(id) != 0 {
                return None;
            }
            let warps = arrivals.chunk_by(|a, b| a.warp == b.warp).count() as u32;
            let is_paired_by_timing = 32 * warps > threads
                && arrivals.iter().all(|arrival| arrival.waits && arrival.threads == threads);
            arrivals.sort_by_key(|arrival| arrival.turn);
            let meetings = hash_meetings(arrivals)?;
            exact = exact.wrapping_add(meetings);
            if is_paired_by_timing {
                self.unpaired.extend(arrivals.iter().map(|arrival| arrival.row));
            } else {
                loose = loose.wrapping_add(meetings);
            }
        }
        Some(Hashes { loose: (!self.unpaired.is_empty()).then_some(loose), exact })
    }
}

/// A hash of the meeting that each arrival at one barrier was in. Nothing if a warp waits for a meeting that is not
/// complete. Warps that hand each other the turn leave one in which nobody waits.
fn hash_meetings(arrivals: &[Arrival]) -> Option<u64> {
    let mut hash = 0u64;
    let mut meetings = 0;
    let mut missing = 0;
    let mut any_waits = false;
    for arrival in arrivals {
        if missing == 0 {
            meetings += 1;
            missing = arrival.threads;
            any_waits = false;
        }
        any_waits |= arrival.waits;
        missing = missing.saturating_sub(32);
        hash = hash.wrapping_add(mix(u64::from(arrival.warp.0) << 32 | u64::from(arrival.step), meetings));
    }
    (missing == 0 || !any_waits).then_some(hash)
}
