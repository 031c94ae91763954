//! Finds whole turns of a pipeline that can be left out.
//!
//! A cluster's state is taken to be each warp's latest ordered row, with the parity of each mbarrier. If an early
//! state comes again later, the rows in between change nothing but the numbers of the phases.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use rustc_hash::{FxBuildHasher, FxHashMap};
use warptrace_schema::{Event, Kind};

use crate::locate::Spot;
use crate::rows::{Chunk, Moment};

/// How many of the first states are remembered.
const EARLY_STATES: usize = 4096;
/// How many rows of its warp stay ahead of a finding's row, at least.
const LEAD: u32 = 64;

/// For each block and warp, the steps to leave out.
pub type Splice = FxHashMap<(u32, u32), RangeInclusive<u32>>;

#[derive(Default)]
pub struct Splicer {
    /// The places in `latest` and `hashes` of the warps.
    warps: FxHashMap<(u32, u32), usize>,
    latest: Vec<Moment>,
    hashes: Vec<u64>,
    parities: FxHashMap<u32, u64>,
    /// All those hashes and parities, XORed.
    state: u64,
    early: FxHashMap<u64, Vec<Moment>>,
    seen: usize,
    /// The last state to come again before the finding, and where the warps were then.
    best: Option<(u64, Vec<Moment>)>,
}

impl Splicer {
    pub fn watch(&mut self, chunk: &Chunk, spots: &[Spot]) {
        let is_turn =
            |(row, _): &(&Event, &Moment)| row.needs_order() && row.kind != Kind::MbarrierWaitFailed;
        let mut turns: Vec<_> = chunk.rows.iter().zip(chunk.moments).filter(is_turn).collect();
        turns.sort_unstable_by_key(|(row, _)| row.order);
        for (row, &moment) in turns {
            let count = self.warps.len();
            let warp = *self.warps.entry((row.block, row.warp)).or_insert(count);
            self.latest.resize(self.warps.len(), moment);
            self.hashes.resize(self.warps.len(), 0);
            let barrier = moment.phase.map(|phase| (phase.barrier.0, phase.number % 2));
            let hash = FxBuildHasher.hash_one((warp, row.site, row.mask, row.address, barrier));
            self.state ^= hash ^ std::mem::replace(&mut self.hashes[warp], hash);
            self.latest[warp] = moment;
            if let Some((address, _)) = barrier {
                let hash = FxBuildHasher.hash_one(barrier);
                self.state ^= hash ^ self.parities.insert(address, hash).unwrap_or(0);
            }

            self.seen += 1;
            if self.seen <= EARLY_STATES {
                self.early.entry(self.state).or_insert_with(|| self.latest.clone());
            } else if self.early.get(&self.state).is_some_and(|early| self.may_skip(early, spots)) {
                let best = self.best.get_or_insert_default();
                best.0 = self.state;
                best.1.clone_from(&self.latest);
            }
        }
    }

    /// Whether all warps have passed as many block barriers since `early`, and none has come near a spot.
    fn may_skip(&self, early: &[Moment], spots: &[Spot]) -> bool {
        let passed = |(early, late): (&Moment, &Moment)| late.generation.wrapping_sub(early.generation);
        let mut barriers = early.iter().zip(&self.latest).map(passed).filter(|&count| count != 0);
        let is_clear = |spot: &Spot| {
            self.warps.get(&(spot.block, spot.warp)).is_none_or(|&warp| {
                early.get(warp).is_some_and(|early| spot.moment.step <= early.step)
                    || self.latest[warp].step.saturating_add(LEAD) < spot.moment.step
            })
        };
        spots.iter().all(is_clear) && barriers.next().is_none_or(|first| barriers.all(|count| count == first))
    }

    pub fn splice(&self) -> Splice {
        let Some((state, late)) = &self.best else { return Splice::default() };
        let skipped = |(&warp, &at): (&(u32, u32), &usize)| {
            Some((warp, self.early[state].get(at)?.step.saturating_add(1)..=late.get(at)?.step))
        };
        self.warps.iter().filter_map(skipped).collect()
    }
}
