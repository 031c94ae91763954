//! Replays mbarriers.
//!
//! A phase closes when its arrivals reach the count that was decoded from the code. Its copies may land
//! later, so the parity that the hardware gave says whether a wait saw that phase or the one before.
//! Where the count is unknown, or the hardware contradicts it, the parities alone end phases, and the
//! barrier still orders accesses but is not judged.
//!
//! A copy belongs to the earliest phase that its issuer does not know to be over. `phases` judges.

use std::collections::VecDeque;

use smallvec::SmallVec;
use warptrace_sass::{Env, Op};
use warptrace_schema::{Event, Kind, coordinates, flags, lanes};

use super::Cluster;
use super::clock::{Actor, Clock, Epoch};
use super::phases::Suspicion;
use crate::trace::program::{RESERVED_SHARED_BYTES, SiteId};
use crate::trace::unchecked;

/// Some lanes of a warp used a barrier.
#[derive(Clone, Copy)]
pub struct Use {
    pub site: SiteId,
    pub at: Epoch,
}

#[derive(Default)]
pub struct Phase {
    /// Counted from 0 at the barrier's init.
    pub number: u32,
    pub clock: Clock,
    pub arrivals: u32,
    pub arrivers: Vec<Use>,
    pub expected: u64,
    pub delivered: u64,
    pub bytes_unknown: bool,
    pub expecting: SmallVec<[SiteId; 2]>,
    pub copying: SmallVec<[SiteId; 2]>,
    /// Whether a wait saw it complete.
    pub observed: bool,
    pub has_drops: bool,
    /// Waits that passed while it was the current phase, each with whether it learnt nothing new.
    pub passed: Vec<(Use, bool)>,
}

pub struct Barrier {
    pub address: u32,
    /// Its time is `origin` plus the phases completed, and keeps growing when it is initialised again.
    pub actor: Actor,
    pub origin: u32,
    pub init: Option<Use>,
    /// A use that came before any init.
    pub early: Option<Use>,
    pub invalidated: Option<SiteId>,
    pub count: Option<u32>,
    first_parity: u32,
    /// The arrivals that later phases need no more.
    dropped: u32,
    /// The open phase first, then the last two that closed.
    pub phases: VecDeque<Phase>,
    /// Each warp's last wait that passed, and how many phases it saw complete.
    waits: Vec<(Epoch, u32)>,
    /// Waits that failed and have not passed since, and the phase that they wait for.
    pub failing: Vec<(Use, u32)>,
}

#[derive(Default)]
pub struct Barriers {
    pub all: Vec<Barrier>,
    /// The likeliest cause among what looks wrong.
    pub suspicion: Option<Suspicion>,
}

impl Barrier {
    fn new(address: u32, actor: Actor, origin: u32) -> Self {
        let (phases, waits, failing) = ([Phase::default()].into(), Vec::new(), Vec::new());
        Self {
            address,
            actor,
            origin,
            init: None,
            early: None,
            invalidated: None,
            count: None,
            first_parity: 0,
            dropped: 0,
            phases,
            waits,
            failing,
        }
    }

    /// Whether an odd number of phases had completed since the init, if the hardware was asked.
    fn parity(&self, event: &Event) -> Option<u32> {
        let odd = u32::from(event.flags & flags::PARITY_ODD != 0);
        (event.flags & flags::PARITY_KNOWN != 0).then_some(odd ^ self.first_parity)
    }

    pub fn closed(&self) -> u32 {
        self.phases[0].number
    }

    pub fn phase(&self, number: u32) -> Option<&Phase> {
        self.phases.get(self.closed().checked_sub(number)? as usize)
    }

    /// The moment at which `phases` of them are complete.
    pub fn after(&self, phases: u32) -> Epoch {
        Epoch { actor: self.actor, lanes: u32::MAX, time: self.origin + phases }
    }
}

fn note<T: PartialEq>(sites: &mut SmallVec<[T; 2]>, site: T) {
    if !sites.contains(&site) {
        sites.push(site);
    }
}

impl Cluster<'_> {
    fn using(&self, w: usize, event: &Event) -> Use {
        Use { site: event.site, at: self.warps[w].now(event.mask) }
    }

    fn find_barrier(&mut self, address: u32) -> usize {
        self.mbarriers.all.binary_search_by_key(&address, |barrier| barrier.address).unwrap_or_else(|index| {
            let barrier = Barrier::new(address, self.new_actor(), 0);
            self.mbarriers.all.insert(index, barrier);
            index
        })
    }

    /// Finds a barrier, and checks that it is there for these lanes.
    fn use_barrier(&mut self, w: usize, event: &Event, address: u32) -> usize {
        let index = self.find_barrier(address);
        self.check_lifetime(index, self.using(w, event));
        index
    }

    /// The value of one of a site's operands for one lane.
    fn operand(&self, w: usize, site: SiteId, which: usize, lane: usize) -> Option<u32> {
        let (launch, rank) = (self.launch, self.rank_of(w) as u32);
        self.program.barrier_operands(site)[which].eval(&Env {
            thread: coordinates((w % self.warps_per_block * 32 + lane) as u32, launch.block()),
            block: coordinates(launch.block_of(self.index, rank), launch.grid()),
            block_dim: launch.block(),
            grid_dim: launch.grid(),
            cluster_dim: launch.cluster(),
            cluster_rank: rank,
            params: &launch.params,
        })
    }

    pub(super) fn mbarrier_init(&mut self, w: usize, event: &Event) {
        // An init that is marked on a `NOP` is reported for lanes that skip it too, with junk for an address.
        let is_hopper = self.program.kernel_of(self.launch).arch >= 90;
        if is_hopper && event.address & 0xff_ffff < RESERVED_SHARED_BYTES {
            return;
        }
        let index = self.find_barrier(self.own_address(w, event.address) as u32);
        let init = self.using(w, event);
        let [mut count, parity] =
            [0, 1].map(|which| self.operand(w, event.site, which, event.mask.trailing_zeros() as usize));
        self.check_init(index, init);
        // Before sm_90 the barrier is software, whose arrivals are not all reported.
        count = count.filter(|&count| count > 0 && is_hopper);
        // A multicast that is not reported orders the phases of two blocks unseen.
        count = count.filter(|_| !self.features.unseen_loads || self.blocks.len() == 1);
        self.count_unchecked(&unchecked::UNKNOWN_BARRIER_COUNT, u64::from(count.is_none()));
        self.judge_remaining_phases(index);
        let old = &mut self.mbarriers.all[index];
        *old = Barrier {
            init: Some(init),
            count,
            first_parity: parity.unwrap_or(0),
            ..Barrier::new(old.address, old.actor, old.after(old.closed() + 1).time)
        };
    }

    pub(super) fn mbarrier_invalidate(&mut self, w: usize, event: &Event) {
        let index = self.find_barrier(self.own_address(w, event.address) as u32);
        self.mbarriers.all[index].invalidated = Some(event.site);
    }

    pub(super) fn mbarrier_arrive(&mut self, w: usize, event: &Event) {
        if self.features.false_arrivals && !matches!(self.program.site(event.site).op, Op::MbarArrive { .. })
        {
            return;
        }
        let once = event.flags & (flags::UNIFORM | flags::PER_LANE) == flags::UNIFORM;
        let arriving = if once { event.mask & event.mask.wrapping_neg() } else { event.mask };
        let expects = self.program.site(event.site).op == Op::MbarArrive { expects: true };
        let bytes = expects
            .then(|| lanes(arriving).map(|lane| self.operand(w, event.site, 0, lane).map(u64::from)).sum());
        let count = event.value.saturating_mul(arriving.count_ones());
        self.arrive_at_each(w, event, event.address as u32, Some(count), bytes);
    }

    /// What the tensor cores have done is not modelled, but their arrival counts.
    pub(super) fn tensor_core_commit(&mut self, w: usize, event: &Event) {
        self.arrive_at_each(w, event, event.barrier, None, None);
    }

    fn arrive_at_each(
        &mut self,
        w: usize,
        event: &Event,
        address: u32,
        count: Option<u32>,
        bytes: Option<Option<u64>>,
    ) {
        let ranks = if event.peers == 0 { 1u32.unbounded_shl(address >> 24) } else { event.peers };
        self.visit_peers(w, event, ranks, self.warps[w].now(event.mask));
        for rank in lanes(ranks & u32::MAX >> (32 - self.blocks.len())) {
            let index = self.use_barrier(w, event, address & 0xff_ffff | (rank as u32) << 24);
            self.follow_parity(index, event);
            if let Some(bytes) = bytes {
                let phase = &mut self.mbarriers.all[index].phases[0];
                (phase.expected, phase.bytes_unknown) =
                    (phase.expected + bytes.unwrap_or(0), phase.bytes_unknown || bytes.is_none());
                note(&mut phase.expecting, event.site);
            }
            self.arrive(index, w, event, count);
        }
    }

    pub(super) fn arrive_for_copies(&mut self, w: usize, event: &Event, copies: Epoch, count: Option<u32>) {
        let index = self.use_barrier(w, event, self.own_address(w, event.address) as u32);
        self.mbarriers.all[index].phases[0].clock.order.raise(copies);
        self.arrive(index, w, event, count);
    }

    fn arrive(&mut self, index: usize, w: usize, event: &Event, count: Option<u32>) {
        let arrival = self.using(w, event);
        let drops = matches!(event.kind, Kind::MbarrierArriveDrop | Kind::MbarrierDropNoComplete);
        if count.is_none() {
            self.distrust(index);
        } else if !drops && count != Some(0) {
            self.check_arrival(index, arrival);
        }
        let barrier = &mut self.mbarriers.all[index];
        let (phase, count) = (&mut barrier.phases[0], count.unwrap_or(0));
        self.warps[w].release(event.mask, &mut phase.clock);
        (phase.arrivals, phase.has_drops) = (phase.arrivals.saturating_add(count), phase.has_drops || drops);
        barrier.dropped = barrier.dropped.saturating_add(if drops { count } else { 0 });
        let repeated = |old: &&mut Use| {
            (old.site, old.at.actor, old.at.lanes) == (arrival.site, arrival.at.actor, arrival.at.lanes)
        };
        match phase.arrivers.iter_mut().find(repeated) {
            Some(old) => *old = arrival,
            None if count > 0 => phase.arrivers.push(arrival),
            None => {}
        }
        if let Some(needed) = barrier.count.filter(|&needed| count > 0 && phase.arrivals >= needed) {
            let (surplus, has_drops) = (phase.arrivals - needed, phase.has_drops);
            barrier.count = Some(needed.saturating_sub(std::mem::take(&mut barrier.dropped)));
            if surplus > 0 && !has_drops {
                self.suspect_surplus(index, arrival, 0);
            }
            self.close(index);
            self.mbarriers.all[index].phases[0].arrivals = surplus;
        }
    }

    fn close(&mut self, index: usize) {
        let phases = &mut self.mbarriers.all[index].phases;
        if let [open, last, ..] = phases.make_contiguous() {
            open.clock.join(&last.clock);
        }
        phases.push_front(Phase { number: phases[0].number + 1, ..Phase::default() });
        if phases.len() > 3 {
            self.judge_phase(index, 3);
            self.mbarriers.all[index].phases.truncate(3);
        }
    }

    fn distrust(&mut self, index: usize) {
        if self.mbarriers.all[index].count.take().is_some() {
            self.doubt(&unchecked::UNKNOWN_BARRIER_COUNT);
        }
    }

    /// Without a count, a parity that differs means that the open phase is over.
    fn follow_parity(&mut self, index: usize, event: &Event) {
        let barrier = &self.mbarriers.all[index];
        if barrier.count.is_none()
            && barrier.parity(event).is_some_and(|parity| parity != barrier.closed() % 2)
        {
            self.close(index);
        }
    }

    /// Adds a copy's bytes to its phase, and returns the moment at which that is over.
    pub(super) fn deliver(
        &mut self,
        w: usize,
        event: &Event,
        address: u32,
        bytes: Option<u64>,
        clock: &Clock,
    ) -> Option<Epoch> {
        let index = self.use_barrier(w, event, address);
        let barrier = &mut self.mbarriers.all[index];
        let past = clock.order.knows(barrier.after(barrier.closed()))
            || barrier.phases[0].arrivers.iter().any(|arrival| clock.order.known(arrival.at) != 0);
        let late = barrier.count.is_some() && barrier.closed() > 0 && !past;
        let phase = barrier.phases.get_mut(usize::from(late))?;
        (phase.delivered, phase.bytes_unknown) =
            (phase.delivered + bytes.unwrap_or(0), phase.bytes_unknown || bytes.is_none());
        phase.clock.join(clock);
        note(&mut phase.copying, event.site);
        let number = phase.number;
        Some(barrier.after(number + 1))
    }

    pub(super) fn mbarrier_wait(&mut self, w: usize, event: &Event) {
        let index = self.use_barrier(w, event, self.own_address(w, event.address) as u32);
        let (wait, passed) = (self.using(w, event), event.kind == Kind::MbarrierWait);
        let seen = |barrier: &Barrier| {
            barrier
                .closed()
                .checked_sub(barrier.parity(event).map_or(0, |parity| (parity ^ barrier.closed()) & 1))
        };
        if passed {
            // The hardware cannot have completed a phase that lacks arrivals, nor gone back to an earlier one.
            let barrier = &self.mbarriers.all[index];
            let known = |phases| self.warps[w].known(event.mask, barrier.after(phases)) != 0;
            if seen(barrier).is_none_or(|seen| seen < barrier.closed() && known(barrier.closed())) {
                self.distrust(index);
            }
            self.follow_parity(index, event);
        }
        let barrier = &mut self.mbarriers.all[index];
        let seen = seen(barrier).unwrap_or(0);
        barrier.failing.retain_mut(|(old, _)| {
            old.at.lanes &= if old.at.actor == wait.at.actor { !event.mask } else { u32::MAX };
            old.at.lanes != 0
        });
        if !passed {
            return barrier.failing.push((wait, seen));
        }

        let previous =
            barrier.waits.iter().position(|(at, _)| at.actor == wait.at.actor && at.lanes & event.mask != 0);
        let previous = previous.map(|index| barrier.waits.swap_remove(index));
        let stale =
            seen == 0 || previous.is_some_and(|(at, phases)| phases == seen && at.time + 1 < wait.at.time);
        barrier.waits.push((wait.at, seen));
        let (current, complete) = ((barrier.closed() - seen) as usize, barrier.after(seen));
        let waits = &mut barrier.phases[current].passed;
        waits.retain(|(old, _)| {
            (old.site, old.at.actor, old.at.lanes) != (wait.site, wait.at.actor, wait.at.lanes)
        });
        waits.push((wait, stale));
        if let Some(phase) = barrier.phases.get_mut(current + 1) {
            phase.observed = true;
            self.warps[w].update(event.mask, |_, clock| {
                clock.join(&phase.clock);
                clock.order.raise(complete);
            });
        }
    }
}
