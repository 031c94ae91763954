//! mbarriers, and the one count of their phases.
//!
//! A phase closes when its arrivals reach the barrier's count. Its copies may land later, so the parity that the
//! hardware gave says whether a wait saw that phase or the one before. Where the count is unknown, or the hardware
//! contradicts it, the parities alone end phases: the barrier still orders accesses, but its use cannot be judged.
//!
//! A copy belongs to the earliest phase that its issuer does not know to be over.

use std::collections::VecDeque;

use serde::Serialize;
use smallvec::SmallVec;

use crate::order::assumptions::{ARRIVALS_RELEASE, COPIES_RELEASE, LANES_ARRIVE_TOGETHER};
use crate::order::{Actor, Clock, Epoch, MbarrierNotice, Notice, Observer, Threads, Use};
use crate::trace::op::{Expects, MbarrierArrival};
use crate::trace::unchecked::UNKNOWN_BARRIER_COUNT;
use crate::trace::{Lanes, SharedAddress, SiteId};

/// The open phase, and the last two that closed. Nothing can be added to an older one.
const KEPT_PHASES: usize = 3;

/// What a use does to a phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It initialises the barrier, which then is in phase 0.
    Init,
    /// It arrives in the phase.
    Arrive,
    /// It adds to the bytes that the phase expects.
    Expect,
    /// It is a copy that delivers bytes to the phase.
    Copy,
    /// It is a wait that passed while this was the current phase, so it saw all earlier ones complete.
    Wait,
    /// It is a wait that failed while this was the current phase.
    FailedWait,
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub by: Use,
    /// When its instruction began. One whose lanes name different barriers has a row for each.
    pub issued: Epoch,
}

/// A wait that passed.
#[derive(Clone, Copy)]
pub struct Passed {
    pub by: Use,
    /// Whether it saw no phase that its threads had not waited for already.
    pub is_stale: bool,
}

#[derive(Default)]
pub struct Phase {
    /// Counted from 0 at the barrier's init.
    pub number: u32,
    /// What its completion comes after.
    pub clock: Clock,
    pub arrivals: u32,
    /// The latest of each site and set of lanes.
    pub arrivers: Vec<Arrival>,
    pub expected: u64,
    pub delivered: u64,
    pub bytes_unknown: bool,
    pub expecting: SmallVec<[SiteId; 2]>,
    pub copying: SmallVec<[SiteId; 2]>,
    /// Whether a wait saw it complete.
    pub observed: bool,
    /// Whether any of its arrivals is an `arrive_drop`.
    pub has_drops: bool,
    /// The waits that passed while it was the current phase.
    pub passed: Vec<Passed>,
}

pub struct Mbarrier {
    pub address: SharedAddress,
    /// Its time is `origin` plus the phases completed, and keeps growing when it is initialised again.
    actor: Actor,
    origin: u32,
    pub init: Option<Use>,
    /// A use that came before any init.
    pub early: Option<Use>,
    pub invalidated: Option<SiteId>,
    pub count: Option<u32>,
    starts_odd: bool,
    /// The arrivals that later phases need no more.
    dropped: u32,
    /// The open phase first. A phase's position here is its age.
    pub phases: VecDeque<Phase>,
    /// Each thread's last wait that passed, and how many phases it saw complete.
    waits: Vec<(Use, u32)>,
    /// Waits that failed and have not passed since, and the phase that they wait for.
    pub failing: Vec<(Use, u32)>,
}

#[derive(Default)]
pub struct Mbarriers {
    /// By address.
    pub all: Vec<Mbarrier>,
    /// By warp, its latest arrival.
    latest: Vec<Option<Arrival>>,
}

fn add_once(sites: &mut SmallVec<[SiteId; 2]>, site: SiteId) {
    if !sites.contains(&site) {
        sites.push(site);
    }
}

impl Mbarriers {
    pub(in crate::order) fn at(&mut self, threads: &mut Threads, address: SharedAddress) -> &mut Mbarrier {
        let index =
            self.all.binary_search_by_key(&address, |barrier| barrier.address).unwrap_or_else(|index| {
                self.all.insert(index, Mbarrier::new(address, threads.new_actor(), 0));
                index
            });
        &mut self.all[index]
    }

    /// Finds a barrier that lanes are about to use.
    pub(in crate::order) fn used(
        &mut self,
        threads: &mut Threads,
        observer: &mut impl Observer,
        by: Use,
        address: SharedAddress,
    ) -> &mut Mbarrier {
        let barrier = self.at(threads, address);
        barrier.tell(threads, observer, MbarrierNotice::Using(by));
        if barrier.init.is_none() && barrier.invalidated.is_none() {
            barrier.early.get_or_insert(by);
        }
        barrier
    }

    /// Makes an arrival of a row. It may continue the instruction of its warp's row before.
    pub(in crate::order) fn arrival(&mut self, threads: &mut Threads, by: Use) -> Arrival {
        self.latest.resize(threads.geometry.warps().len(), None);
        let mut issued = by.epoch();
        if let Some(last) = self.latest[by.warp.index()]
            && (last.by.site, last.by.time + 1) == (by.site, by.time)
            && !last.issued.lanes.overlaps(by.lanes)
            && threads.notes.assume(&LANES_ARRIVE_TOGETHER, by.site)
        {
            issued = Epoch { lanes: last.issued.lanes | by.lanes, ..last.issued };
        }
        *self.latest[by.warp.index()].insert(Arrival { by, issued })
    }
}

impl Mbarrier {
    fn new(address: SharedAddress, actor: Actor, origin: u32) -> Self {
        Self {
            address,
            actor,
            origin,
            init: None,
            early: None,
            invalidated: None,
            count: None,
            starts_odd: false,
            dropped: 0,
            phases: [Phase::default()].into(),
            waits: Vec::new(),
            failing: Vec::new(),
        }
    }

    /// How many phases have all their arrivals, which is the number of the open one.
    pub fn closed(&self) -> u32 {
        self.phases[0].number
    }

    /// The phase with this number, if it is still kept.
    pub fn phase(&self, number: u32) -> Option<&Phase> {
        self.phases.get(self.closed().checked_sub(number)? as usize)
    }

    /// The moment at which so many phases are complete.
    pub fn after(&self, phases: u32) -> Epoch {
        Epoch::whole(self.actor, self.origin + phases)
    }

    #[inline(always)]
    fn tell(&self, threads: &Threads, observer: &mut impl Observer, notice: MbarrierNotice) {
        observer.notice(threads, Notice::Mbarrier(self, notice));
    }

    pub(in crate::order) fn initialise(
        &mut self,
        threads: &mut Threads,
        observer: &mut impl Observer,
        by: Use,
        count: Option<u32>,
        starts_odd: bool,
    ) {
        self.tell(threads, observer, MbarrierNotice::Initialising(by));
        for age in (1..self.phases.len()).rev() {
            self.tell(threads, observer, MbarrierNotice::Retiring(age));
        }
        if count.is_none() {
            threads.notes.unchecked(&UNKNOWN_BARRIER_COUNT, by.site);
        }
        let fresh = Self::new(self.address, self.actor, self.after(self.closed() + 1).time);
        *self = Self { init: Some(by), count, starts_odd, ..fresh };
        self.tell(threads, observer, MbarrierNotice::Counted(by, Role::Init, 0));
    }

    /// Adds to the bytes that the open phase expects. `None` stands for an unknown number.
    fn expect(&mut self, site: SiteId, bytes: Option<u64>) {
        let phase = &mut self.phases[0];
        phase.expected = phase.expected.saturating_add(bytes.unwrap_or(0));
        phase.bytes_unknown |= bytes.is_none();
        add_once(&mut phase.expecting, site);
    }

    pub(in crate::order) fn expect_alone(
        &mut self,
        threads: &Threads,
        observer: &mut impl Observer,
        by: Use,
        parity: Option<bool>,
        bytes: u64,
    ) {
        self.follow_parity(threads, observer, parity);
        self.expect(by.site, Some(bytes));
        self.tell(threads, observer, MbarrierNotice::Counted(by, Role::Expect, self.closed()));
    }

    /// `copies` is the moment at which the `cp.async` copies that it follows are over.
    pub(in crate::order) fn arrive(
        &mut self,
        threads: &mut Threads,
        observer: &mut impl Observer,
        arrival: Arrival,
        how: &MbarrierArrival,
        copies: Option<Epoch>,
    ) {
        let Arrival { by, issued } = arrival;
        self.follow_parity(threads, observer, how.barriers.parity);
        match how.expects {
            Expects::Nothing => {}
            Expects::Bytes(bytes) => self.expect(by.site, Some(bytes)),
            Expects::Unknown => self.expect(by.site, None),
        }
        match how.count {
            None => self.forget_count(threads, by.site),
            Some(1..) if !how.drops => self.tell(threads, observer, MbarrierNotice::Arriving(by)),
            Some(_) => {}
        }
        self.tell(threads, observer, MbarrierNotice::Counted(by, Role::Arrive, self.closed()));

        let phase = &mut self.phases[0];
        if threads.notes.assume(&ARRIVALS_RELEASE, by.site) {
            threads[by.warp].release(issued.lanes, &mut phase.clock);
        } else {
            threads[by.warp].release_fenced(issued.lanes, &mut phase.clock);
        }
        if let Some(copies) = copies {
            phase.clock.order.raise(copies);
        }
        let count = how.count.unwrap_or(0);
        phase.has_drops |= how.drops;
        if count == 0 {
            return;
        }
        phase.arrivals = phase.arrivals.saturating_add(count);
        match phase.arrivers.iter_mut().find(|old| old.by.repeats(by)) {
            Some(old) => *old = arrival,
            None => phase.arrivers.push(arrival),
        }
        if how.drops {
            self.dropped = self.dropped.saturating_add(count);
        }
        if let Some(needed) = self.count
            && let Some(surplus) = phase.arrivals.checked_sub(needed)
        {
            self.count = Some(needed.saturating_sub(std::mem::take(&mut self.dropped)));
            if surplus > 0 {
                self.tell(threads, observer, MbarrierNotice::Overfull(by));
            }
            self.close(threads, observer);
            self.phases[0].arrivals = surplus;
        }
    }

    fn close(&mut self, threads: &Threads, observer: &mut impl Observer) {
        if let [open, last, ..] = self.phases.make_contiguous() {
            open.clock.join(&last.clock);
        }
        self.phases.push_front(Phase { number: self.closed() + 1, ..Phase::default() });
        if self.phases.len() > KEPT_PHASES {
            self.tell(threads, observer, MbarrierNotice::Retiring(KEPT_PHASES));
            self.phases.pop_back();
        }
    }

    fn forget_count(&mut self, threads: &mut Threads, site: SiteId) {
        if self.count.take().is_some() {
            threads.notes.unchecked(&UNKNOWN_BARRIER_COUNT, site);
        }
    }

    /// Whether the hardware's parity differs from that of the phases that have closed.
    fn disagrees(&self, parity: Option<bool>) -> bool {
        parity.is_some_and(|is_odd| (is_odd != self.starts_odd) != (self.closed() % 2 == 1))
    }

    /// Without a count, a parity that differs means that the open phase is over.
    fn follow_parity(&mut self, threads: &Threads, observer: &mut impl Observer, parity: Option<bool>) {
        if self.count.is_none() && self.disagrees(parity) {
            self.close(threads, observer);
        }
    }

    /// How many phases the hardware had completed: all that have closed, or one fewer if that one's copies were
    /// still in flight. Nothing if its parity is impossible.
    fn completed(&self, parity: Option<bool>) -> Option<u32> {
        self.closed().checked_sub(self.disagrees(parity).into())
    }

    /// Adds a copy that comes after `clock` to its phase, and returns the moment at which that phase is complete.
    pub(in crate::order) fn deliver(
        &mut self,
        threads: &mut Threads,
        observer: &mut impl Observer,
        by: Use,
        bytes: Option<u64>,
        clock: &Clock,
    ) -> Epoch {
        let is_in_open_phase = self.count.is_none()
            || self.closed() == 0
            || clock.order.knows(self.after(self.closed()))
            || self.phases[0].arrivers.iter().any(|arrival| clock.order.known(arrival.by.epoch()).any());
        let phase = &mut self.phases[usize::from(!is_in_open_phase)];
        phase.delivered = phase.delivered.saturating_add(bytes.unwrap_or(0));
        phase.bytes_unknown |= bytes.is_none();
        add_once(&mut phase.copying, by.site);
        if threads.notes.assume(&COPIES_RELEASE, by.site) {
            threads.hand_on(by, &mut phase.clock);
        }
        let number = phase.number;
        self.tell(threads, observer, MbarrierNotice::Counted(by, Role::Copy, number));
        self.after(number + 1)
    }

    pub(in crate::order) fn wait(
        &mut self,
        threads: &mut Threads,
        observer: &mut impl Observer,
        by: Use,
        parity: Option<bool>,
        passed: bool,
    ) {
        if passed {
            // The hardware cannot have completed a phase that lacks arrivals, nor have gone back to an earlier one.
            let knows_last = || threads[by.warp].known(by.lanes, self.after(self.closed())).any();
            if self.completed(parity).is_none_or(|completed| completed < self.closed() && knows_last()) {
                self.forget_count(threads, by.site);
            }
            self.follow_parity(threads, observer, parity);
        }
        let completed = self.completed(parity).unwrap_or(0);
        let role = if passed { Role::Wait } else { Role::FailedWait };
        self.tell(threads, observer, MbarrierNotice::Counted(by, role, completed));
        self.failing.retain_mut(|(old, _)| {
            old.lanes &= if old.warp == by.warp { !by.lanes } else { Lanes::ALL };
            old.lanes.any()
        });
        if !passed {
            return self.failing.push((by, completed));
        }

        let previous = self.waits.iter().position(|(old, _)| old.shares_a_thread(by));
        let previous = previous.map(|index| self.waits.swap_remove(index));
        // A test that is followed at once by a wait is one wait.
        let is_stale =
            completed == 0 || previous.is_some_and(|(old, seen)| seen == completed && old.time + 1 < by.time);
        self.waits.push((by, completed));
        let current = (self.closed() - completed) as usize;
        let waits = &mut self.phases[current].passed;
        waits.retain(|old| !old.by.repeats(by));
        waits.push(Passed { by, is_stale });

        let moment = self.after(completed);
        if let Some(phase) = self.phases.get_mut(current + 1) {
            phase.observed = true;
            threads[by.warp].update(by.lanes, |_, clock| {
                clock.join(&phase.clock);
                clock.order.raise(moment);
            });
        }
    }
}
