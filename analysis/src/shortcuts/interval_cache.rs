//! Skips intervals between two block barriers that are known to be clean.
//!
//! At a whole-block barrier, a block that uses nothing but barriers and `cp.async` forgets its past but for the copies
//! in flight. What happens up to the next such barrier then depends only on those copies and on the rows in between,
//! and most blocks and loop turns repeat both. An interval is skipped if its hash was found clean before, or if it only
//! reads. One with a finding, or with a conflict that an assumption excused, is replayed every time.

use rustc_hash::{FxHashMap, FxHashSet};

use super::interval::{Interval, is_replayed_when_skipped};
use crate::detect::pieces::{LINE, Pieces, Shape};
use crate::order::assumptions::{Assumption, AssumptionSet, EXIT_ARRIVES};
use crate::order::{self, Access, Agent, Notice, Observer, Order, Pending, Replay, Threads, Touch};
use crate::rules::shared_memory::{self, SharedChecks};
use crate::trace::{Chunk, File, Footprint, Lanes, Rank, SiteId, Space, mix};

const MAX_HASHES: usize = 1 << 20;
const MAX_IN_FLIGHT: usize = 1 << 12;

/// Uses of assumptions.
type Assumed = (&'static Assumption, SiteId);

/// Caches that one thread keeps from cluster to cluster.
#[derive(Default)]
pub struct Scratch {
    pub checks: shared_memory::Scratch,
    /// By hash, the intervals that were found clean, each with a place in `assumed`.
    clean: FxHashMap<u128, usize>,
    /// The distinct lists of what their replays assumed.
    assumed: Vec<Vec<Assumed>>,
    places: FxHashMap<Vec<Assumed>, usize>,
}

/// The checks of shared memory, with what is needed to skip intervals for them.
pub struct IntervalCache<'a> {
    pub checks: SharedChecks<'a>,
    /// Whether the cluster has used nothing that rules skipping out.
    is_possible: bool,
    /// Whether all threads have just met, with nothing open at any barrier.
    is_at_barrier: bool,
    /// Whether the shadow lacks the copies in flight, because the last interval was skipped.
    is_skipping: bool,
    trial: Option<Trial>,
    /// The list of assumptions that the last skipped interval added, which need not be added again.
    last_assumed: Option<usize>,
    in_flight: Vec<InFlight>,
}

/// An interval that is being replayed to see whether it is clean.
struct Trial {
    hash: u128,
    /// [`IntervalCache::blemishes`] when it began.
    blemishes: u64,
    /// What had been assumed by then, set aside so that its own uses show.
    assumed_before: FxHashSet<Assumed>,
}

/// A `cp.async` that not every thread knows to be over.
struct InFlight {
    access: Access,
    lanes: Lanes,
    first_line: u64,
    shape: Shape,
    hash: u64,
}

pub type CachedReplay<'a> = Replay<'a, IntervalCache<'a>>;

impl<'a> IntervalCache<'a> {
    pub fn new(checks: SharedChecks<'a>, assumptions: &AssumptionSet, is_allowed: bool) -> Self {
        let geometry = checks.reporter.geometry;
        let features = checks.reporter.program.kernel_of(geometry.launch).features;
        let outlives_barriers = features.unrecorded_ops
            || features.polls
            || features.proxy_reads
            || features.cluster_barrier
            || features.unseen_arrivals
            || checks.tracks_writes();
        let is_possible =
            is_allowed && geometry.blocks == 1 && !outlives_barriers && assumptions.contains(&EXIT_ARRIVES);
        Self {
            checks,
            is_possible,
            is_at_barrier: is_possible,
            is_skipping: false,
            trial: None,
            last_assumed: None,
            in_flight: Vec::new(),
        }
    }

    /// Grows whenever something is found or excused.
    fn blemishes(&self) -> u64 {
        self.checks.reporter.reports + self.checks.shadow.judge.excuses
    }

    /// Rows are about to be replayed one by one.
    fn leave_barrier(&mut self) {
        self.is_at_barrier = false;
        if std::mem::take(&mut self.is_skipping) {
            for copy in &self.in_flight {
                self.checks
                    .shadow
                    .restore(Pieces { first_line: copy.first_line, shape: &copy.shape }, &copy.access);
            }
        }
    }

    fn rule_out(&mut self) {
        self.leave_barrier();
        self.is_possible = false;
        self.in_flight.clear();
    }

    /// A hash of the copies in flight, and of how far each is known to have come.
    fn hash_in_flight(&self, order: &Order, interval: &mut Interval) {
        let floor = &self.checks.shadow.floor().order;
        for InFlight { access, lanes, hash, .. } in &self.in_flight {
            let groups = order
                .commit_groups
                .of(access.issuer)
                .map_or(0, |queues| queues.copies.hash_since(access.time));
            interval.add(
                hash ^ groups,
                u64::from(access.issuer.0) << 32 | u64::from(floor.known(access.end(*lanes)).0),
            );
            interval.has_copies = true;
        }
    }
}

/// Replays what one file holds of a cluster, but for the intervals that can be skipped.
pub fn run(replay: &mut CachedReplay, chunk: Chunk, scratch: &mut order::Scratch<Scratch>) {
    replay.observer.checks.check_rows(chunk);
    if !replay.observer.is_possible || chunk.has_turns() {
        replay.observer.rule_out();
        return replay.run(chunk, scratch);
    }
    let pending = &mut Pending::new(chunk);
    loop {
        let cache = &mut replay.observer;
        cache.is_at_barrier &=
            replay.order.named_barriers[0].open.is_empty() && cache.checks.barriers.are_settled();
        if replay.observer.is_at_barrier || replay.is_finished() {
            end_trial(replay, Some(&mut scratch.observer));
            skip_clean(replay, pending, scratch);
        }
        if pending.is_empty() {
            return;
        }
        replay.observer.leave_barrier();
        replay.advance(pending, scratch);
    }
}

/// Ends the trial, if there is one. With `scratch`, its interval is over and is remembered if it was clean.
pub fn end_trial(replay: &mut CachedReplay, scratch: Option<&mut Scratch>) {
    let Some(trial) = replay.observer.trial.take() else { return };
    let notes = &mut replay.order.threads.notes;
    let mut own = Vec::from_iter(std::mem::replace(&mut notes.assumed, trial.assumed_before));
    notes.assumed.extend(&own);
    if let Some(scratch) = scratch
        && replay.observer.blemishes() == trial.blemishes
    {
        if scratch.clean.len() >= MAX_HASHES {
            scratch.clean.clear();
        }
        own.sort_unstable();
        let place = *scratch.places.entry(own).or_insert_with_key(|own| {
            scratch.assumed.push(own.clone());
            scratch.assumed.len() - 1
        });
        scratch.clean.insert(trial.hash, place);
    }
}

/// Skips intervals up to the first that is not known to be clean, and puts that on trial.
fn skip_clean(replay: &mut CachedReplay, pending: &mut Pending, scratch: &mut order::Scratch<Scratch>) {
    // Places in the lists of assumptions are those of one thread's scratch, and another may run the next chunk.
    replay.observer.last_assumed = None;
    while replay.observer.is_at_barrier && !replay.is_finished() {
        let mut interval = Interval::default();
        replay.observer.hash_in_flight(&replay.order, &mut interval);
        if !interval.look_ahead(&replay.order.threads, pending) {
            return;
        }
        let cache = &mut replay.observer;
        let notes = &mut replay.order.threads.notes;
        if interval.is_harmless() {
            notes.assumed.extend(interval.barrier_after_exits().map(|site| (&EXIT_ARRIVES, site)));
        } else if let Some(&place) = scratch.observer.clean.get(&interval.hash()) {
            if cache.last_assumed.replace(place) != Some(place) {
                notes.assumed.extend(&scratch.observer.assumed[place]);
            }
        } else {
            let assumed_before = std::mem::take(&mut notes.assumed);
            cache.trial = Some(Trial { hash: interval.hash(), blemishes: cache.blemishes(), assumed_before });
            return;
        }
        if !std::mem::replace(&mut cache.is_skipping, true) {
            cache.checks.shadow.clear();
        }
        skip(replay, pending, &interval, scratch);
    }
}

/// Passes over an interval. Its copies are still issued and waited for, since they may outlive it.
fn skip(
    replay: &mut CachedReplay,
    pending: &mut Pending,
    interval: &Interval,
    scratch: &mut order::Scratch<Scratch>,
) {
    let chunk = pending.chunk;
    for ((warp, left), &(length, gone)) in chunk.geometry.warps().zip(&mut pending.rows).zip(&interval.warps)
    {
        let rows = left.start..left.start + length as usize;
        left.start = rows.end;
        // A warp's time counts its rows, skipped or not, so that a finding can name one.
        let start = replay.order.threads[warp].time;
        if interval.has_copies {
            for (index, time) in
                rows.clone().zip(start..).filter(|(index, _)| is_replayed_when_skipped(chunk.file, *index))
            {
                replay.order.threads[warp].time = time;
                replay.run_row(chunk, warp, index, scratch);
            }
        }
        if let Some(last) = rows.last() {
            replay.pass_over(warp, start + length, &chunk.row(Rank(0), last), gone);
        }
    }
    if interval.has_copies {
        replay.meet();
    }
}

impl Observer for IntervalCache<'_> {
    const SPACE: Space = Space::Shared;
    type Scratch = Scratch;

    #[inline(always)]
    fn touch(&mut self, order: &Order, file: &File, touch: &Touch, scratch: &mut Scratch) {
        let access = touch.access;
        if access.agent == Agent::Copy && self.in_flight.len() >= MAX_IN_FLIGHT && !self.is_skipping {
            self.rule_out();
        }
        match touch.operand.footprint {
            Footprint::Lanes(operand) if access.agent == Agent::Copy && self.is_possible => {
                let shape = scratch.checks.shapes.kept_of_lanes(file, operand);
                let pieces = Pieces { first_line: operand.address / LINE, shape };
                let hash = mix(operand.shape_hash(file), u64::from(access.site.0) << 32 | operand.address);
                let first_line = pieces.first_line;
                self.in_flight.push(InFlight {
                    access,
                    lanes: touch.lanes,
                    first_line,
                    shape: shape.clone(),
                    hash,
                });
                if self.is_skipping {
                    self.checks.shadow.note_copy(pieces, &access);
                } else {
                    self.checks.touch_by_lanes(order, pieces, &access, touch.lanes);
                }
            }
            _ => self.checks.touch(order, file, touch, &mut scratch.checks),
        }
    }

    #[inline(always)]
    fn notice(&mut self, threads: &Threads, notice: Notice) {
        if let Notice::AllKnow(floor) = notice {
            self.in_flight.retain(|copy| floor.order.whole(copy.access.actor) < copy.access.time);
            self.is_at_barrier = self.is_possible;
        }
        self.checks.notice(threads, notice);
    }
}
