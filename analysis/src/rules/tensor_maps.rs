//! Finds tensor maps that are used with no fence since they changed, or that change while a copy uses them.
//!
//! A trace holds the bytes of the map that each copy found, so a change shows whoever made it. Within a block, that is
//! judged at once. A block's first use of a map is judged at the end, against the launch that used its address last.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use warptrace_schema::Memory;

use super::reporter::Reporter;
use super::{DedupKey, Observations, Who, source_changed_in_flight, stale_tensor_map};
use crate::order::assumptions::GROUP_WAIT_FREES_MAP;
use crate::order::{Epoch, Notes, Threads, Use};
use crate::trace::host::{Lifetimes, Row, Tables};
use crate::trace::op::TensorMap;
use crate::trace::{LaunchId, Rank, SiteId};

/// What one launch did with the maps at one address.
#[derive(Clone, Default, Serialize, Deserialize)]
struct MapUse {
    digests: BTreeSet<u64>,
    /// By site and digest, the first block whose first use follows no fence.
    unfenced: BTreeMap<(SiteId, u64), Who>,
}

/// By launch and address.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MapUses(BTreeMap<(LaunchId, u64), MapUse>);

impl MapUses {
    /// Notes a block's first use of a map, which follows no fence.
    pub fn add_unfenced(&mut self, map: TensorMap, site: SiteId, who: Who) {
        let uses = self.0.entry((who.launch, map.address)).or_default();
        uses.digests.insert(map.digest);
        uses.unfenced.entry((site, map.digest)).or_insert(who);
    }

    /// Whether the same sites use the same maps with no fence in both.
    pub fn has_the_sites_of(&self, other: &Self) -> bool {
        self.0.keys().eq(other.0.keys())
            && self.0.values().zip(other.0.values()).all(|(a, b)| a.unfenced.keys().eq(b.unfenced.keys()))
    }

    pub fn merge(&mut self, other: Self) {
        for (key, more) in other.0 {
            let own = self.0.entry(key).or_default();
            own.digests.extend(more.digests);
            for (key, who) in more.unfenced {
                let first = own.unfenced.entry(key).or_insert(who);
                if who.origin() < first.origin() {
                    *first = who;
                }
            }
        }
    }
}

/// Follows one cluster. Its acquires and uses are numbered in the order of the replay.
#[derive(Default)]
pub struct TensorMapChecks {
    steps: u64,
    /// By address, or under nothing if that is unknown: the latest acquire by each set of lanes, with its number.
    acquires: FxHashMap<Option<u64>, Vec<(Use, u64)>>,
    /// By block and address.
    latest: FxHashMap<(Rank, u64), LatestCopy>,
}

#[derive(Clone, Copy)]
struct LatestCopy {
    by: Use,
    digest: u64,
    step: u64,
    /// When it has read its map, at the latest.
    end: Epoch,
    /// Whether its warp has waited for any group of copies since.
    is_awaited: bool,
}

impl TensorMapChecks {
    pub fn acquired(&mut self, by: Use, address: Option<u64>) {
        self.steps += 1;
        let acquires = self.acquires.entry(address).or_default();
        acquires.retain(|(old, _)| !old.repeats(by));
        acquires.push((by, self.steps));
    }

    #[inline]
    pub fn awaited(&mut self, by: Use) {
        self.latest
            .values_mut()
            .filter(|copy| copy.by.warp == by.warp)
            .for_each(|copy| copy.is_awaited = true);
    }

    pub fn used(
        &mut self,
        threads: &Threads,
        (by, end): (Use, Epoch),
        map: TensorMap,
        reporter: &mut Reporter,
        notes: &mut Notes,
    ) {
        self.steps += 1;
        let rank = threads.geometry.rank_of(by.warp);
        let copy = LatestCopy { by, digest: map.digest, step: self.steps, end, is_awaited: false };
        let before = self.latest.insert((rank, map.address), copy);
        if let Some(before) = before {
            if before.digest == map.digest {
                return;
            }
            before.check_is_over(threads, by, map.address, reporter, notes);
        }
        let mut acquires =
            [Some(map.address), None].into_iter().filter_map(|key| self.acquires.get(&key)).flatten();
        let is_fenced = acquires.any(|&(acquire, step)| {
            before.is_none_or(|before| step > before.step)
                && threads.geometry.rank_of(acquire.warp) == rank
                && threads.knows_has_run(by, acquire.epoch())
        });
        let (site, who) = reporter.user(by);
        let uses = reporter.observations.tensor_maps.0.entry((who.launch, map.address)).or_default();
        uses.digests.insert(map.digest);
        match before {
            _ if is_fenced => {}
            None => _ = uses.unfenced.entry((site, map.digest)).or_insert(who),
            Some(_) => reporter.report(DedupKey::new(&stale_tensor_map::RULE, site, site), |_| {
                stale_tensor_map::diagnostic(site, who, map.address)
            }),
        }
    }
}

impl LatestCopy {
    /// The copy `next` has found the map changed. It changed before that, so this one must be over by then at least.
    fn check_is_over(
        self,
        threads: &Threads,
        next: Use,
        address: u64,
        reporter: &mut Reporter,
        notes: &mut Notes,
    ) {
        let is_over = threads[next.warp].known(next.lanes, self.end).any()
            || (self.is_awaited && notes.assume(&GROUP_WAIT_FREES_MAP, self.by.site));
        if !is_over {
            reporter.report(
                DedupKey::new(&source_changed_in_flight::RULE, self.by.site, next.site),
                |reporter| {
                    source_changed_in_flight::tensor_map(reporter.user(self.by), reporter.user(next))
                        .at(address)
                },
            );
        }
    }
}

/// Judges the first uses of each launch against the launches before it.
pub fn check_between_launches(tables: &Tables, lifetimes: &Lifetimes, observations: &mut Observations) {
    let MapUses(uses) = std::mem::take(&mut observations.tensor_maps);
    if uses.is_empty() {
        return;
    }
    let mut memory = lifetimes.address_space();
    let mut cached = FxHashMap::<_, &BTreeSet<u64>>::default();
    for (position, item) in tables.items.iter().enumerate() {
        let Row::Launch(index) = item.row else { continue };
        let launch = LaunchId::at(index);
        memory.advance_to(position);
        for (&(_, address), used) in uses.range((launch, 0)..=(launch, u64::MAX)) {
            // The driver sees to parameters and to constants.
            if memory
                .holder(address)
                .is_none_or(|holder| matches!(holder.memory, Memory::Driver | Memory::Module))
            {
                continue;
            }
            let Some(before) = cached.insert((item.process, address), &used.digests) else { continue };
            for (&(site, digest), &who) in &used.unfenced {
                if before.iter().any(|&old| old != digest) {
                    observations.add(
                        DedupKey::new(&stale_tensor_map::RULE, site, site),
                        who.origin(),
                        || stale_tensor_map::diagnostic(site, who, address),
                    );
                }
            }
        }
    }
}
