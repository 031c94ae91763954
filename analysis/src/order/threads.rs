//! The threads of one cluster: what every synchronisation primitive works on.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::assumptions::AssumptionSet;
use super::{Actor, Clock, Epoch, Notes, View, Warp};
use crate::trace::{Geometry, Lanes, SiteId, WarpId};

/// Some lanes of a warp ran an instruction.
#[derive(Clone, Copy)]
pub struct Use {
    pub site: SiteId,
    pub warp: WarpId,
    pub lanes: Lanes,
    /// The warp's time then.
    pub time: u32,
}

impl Use {
    #[inline(always)]
    pub fn epoch(self) -> Epoch {
        Epoch { actor: self.warp.into(), lanes: self.lanes, time: self.time }
    }

    /// Whether the same lanes ran the same instruction in both.
    #[inline(always)]
    pub fn repeats(self, other: Self) -> bool {
        (self.site, self.warp, self.lanes) == (other.site, other.warp, other.lanes)
    }

    /// Whether a thread took part in both.
    #[inline(always)]
    pub fn shares_a_thread(self, other: Self) -> bool {
        self.warp == other.warp && self.lanes.overlaps(other.lanes)
    }
}

pub struct Threads<'a> {
    pub geometry: Geometry<'a>,
    /// What the replay has assumed, and what it could not follow.
    pub notes: Notes<'a>,
    warps: Vec<Warp>,
    live_warps: usize,
    actors: u32,
    /// A relaxed meeting shows that operations have run, without ordering their accesses. This actor's time counts such
    /// meetings, and each has a view of what had run by then.
    relaxed_meetings: Option<(Actor, Vec<View>)>,
}

impl<'a> Threads<'a> {
    pub fn new(geometry: Geometry<'a>, assumptions: &'a AssumptionSet) -> Self {
        let start = Arc::new(Clock::default());
        let warps: Vec<Warp> = geometry
            .warps()
            .map(|warp| Warp::new(warp.into(), geometry.absent_lanes(warp), start.clone()))
            .collect();
        let notes = Notes::new(assumptions);
        Self {
            geometry,
            notes,
            live_warps: warps.len(),
            actors: warps.len() as u32,
            warps,
            relaxed_meetings: None,
        }
    }

    /// Whether every thread has exited.
    pub fn have_exited(&self) -> bool {
        self.live_warps == 0
    }

    /// Whether all the threads of any warp have.
    pub fn any_warp_has_exited(&self) -> bool {
        self.live_warps < self.warps.len()
    }

    pub(super) fn new_actor(&mut self) -> Actor {
        self.actors += 1;
        Actor(self.actors - 1)
    }

    /// Marks lanes as exited.
    pub(super) fn retire(&mut self, warp: WarpId, lanes: Lanes) {
        let warp = &mut self.warps[warp.index()];
        if !warp.has_exited() && warp.gone | lanes == Lanes::ALL {
            self.live_warps -= 1;
        }
        warp.gone |= lanes;
    }

    /// Whether any thread of these warps has exited.
    pub fn any_has_exited(&self, mut warps: impl Iterator<Item = WarpId>) -> bool {
        warps.any(|warp| self[warp].gone != self[warp].absent)
    }

    /// All that any thread of these warps has done or knows.
    pub fn everything(&self, warps: impl DoubleEndedIterator<Item = WarpId> + Clone) -> Clock {
        let mut all = Clock::default();
        let mut joined = None;
        for (_, clock) in warps.clone().flat_map(|warp| &self[warp].groups) {
            if joined.replace(Arc::as_ptr(clock)) != Some(Arc::as_ptr(clock)) {
                all.join(clock);
            }
        }
        for warp in warps.rev().map(|warp| &self[warp]) {
            all.order.raise_whole(warp.actor, warp.time);
            all.order.raise(Epoch { lanes: warp.copied.lanes | warp.absent, ..warp.copied });
        }
        all
    }

    /// Notes a meeting at which all that `ran` holds had run. Whoever learns of the returned moment knows that.
    pub(super) fn meet_relaxed(&mut self, mut ran: View) -> Epoch {
        let (actor, mut meetings) =
            self.relaxed_meetings.take().unwrap_or_else(|| (self.new_actor(), Vec::new()));
        if let Some(last) = meetings.last() {
            ran.join(last);
        }
        meetings.push(ran);
        let moment = Epoch::whole(actor, meetings.len() as u32);
        self.relaxed_meetings = Some((actor, meetings));
        moment
    }

    /// Adds to a clock what some lanes have waited for, and that they have come this far, but not their own accesses.
    pub(super) fn hand_on(&mut self, by: Use, into: &mut Clock) {
        let progress = self[by.warp].progress.unwrap_or_else(|| self.new_actor());
        self[by.warp].progress = Some(progress);
        self[by.warp].clocks(by.lanes).for_each(|(_, clock)| into.join(clock));
        into.order.raise_whole(progress, by.time);
    }

    /// Whether a view shows that any lane of an epoch has reached it, even if that lane's accesses are not ordered.
    pub fn has_run(&self, view: &View, epoch: Epoch) -> bool {
        let progress = || self.warps.get(epoch.actor.0 as usize)?.progress;
        view.known(epoch).any()
            || progress().is_some_and(|progress| view.whole(progress) >= epoch.time)
            || self.relaxed_meetings.as_ref().is_some_and(|(actor, meetings)| {
                meetings[..view.whole(*actor) as usize].last().is_some_and(|ran| ran.known(epoch).any())
            })
    }

    /// The same, for what any lane of `user` knows now.
    pub fn knows_has_run(&self, user: Use, epoch: Epoch) -> bool {
        let warp = &self[user.warp];
        warp.past().known(user.lanes, epoch).any()
            || warp.clocks(user.lanes).any(|(_, clock)| self.has_run(&clock.order, epoch))
    }
}

impl Index<WarpId> for Threads<'_> {
    type Output = Warp;

    #[inline(always)]
    fn index(&self, warp: WarpId) -> &Warp {
        &self.warps[warp.index()]
    }
}

impl IndexMut<WarpId> for Threads<'_> {
    #[inline(always)]
    fn index_mut(&mut self, warp: WarpId) -> &mut Warp {
        &mut self.warps[warp.index()]
    }
}
