//! A warp's lanes, and what they know. Lanes that know the same share one clock.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::clock::{Actor, Clock, Epoch, View};
use super::flags::Reading;
use super::groups::Queues;
use crate::trace::program::SiteId;

pub struct Warp {
    pub actor: Actor,
    /// Counts its rows.
    pub time: u32,
    /// Its own lanes know each other up to this time, whatever their clocks say.
    pub synced: u32,
    /// Each of these lanes knows that its own `cp.async` copies are over up to this time.
    pub copied: Epoch,
    /// The lanes past the end of the block.
    pub absent: u32,
    /// Those, and the lanes that have exited.
    pub gone: u32,
    /// The lanes that wait at a barrier.
    pub blocked: u32,
    pub groups: SmallVec<[(u32, Arc<Clock>); 1]>,
    /// The site of each lane's latest row.
    pub last: SmallVec<[(u32, SiteId); 2]>,
    /// The lanes that have reached a `__syncwarp` that is not complete, by its mask.
    pub converging: SmallVec<[(u32, u32); 1]>,
    /// Strong reads that take effect at their lanes' next row.
    pub reading: Vec<Reading>,
    /// Whether its latest row is a loop that spins.
    pub spinning: bool,
    pub queues: Option<Box<Queues>>,
    pub(super) reductions: Option<Box<super::reductions::Run>>,
}

/// What a warp's lanes know of themselves without a clock.
#[derive(Clone, Copy)]
pub struct Past {
    /// With the absent lanes.
    now: Epoch,
    synced: u32,
    copied: Epoch,
}

impl Past {
    pub fn add(self, lanes: u32, view: &mut View) {
        view.raise_whole(self.now.actor, self.synced);
        view.raise(Epoch { lanes: self.now.lanes | lanes, ..self.now });
        if self.copied.lanes & lanes != 0 {
            view.raise(Epoch { lanes: self.now.lanes | self.copied.lanes & lanes, ..self.copied });
        }
    }

    /// Those of an epoch's lanes that any of `lanes` knows to have reached it.
    pub fn known(self, lanes: u32, epoch: Epoch) -> u32 {
        match epoch.actor == self.now.actor && epoch.time <= self.now.time {
            true if epoch.time <= self.synced => epoch.lanes,
            true => epoch.lanes & lanes,
            false => self.copied.covers(epoch) & lanes,
        }
    }
}

impl Warp {
    pub fn new(actor: Actor, threads: u64, clock: Arc<Clock>) -> Self {
        let absent = u32::MAX.unbounded_shl(threads.min(32) as u32);
        Self {
            actor,
            time: 0,
            synced: 0,
            copied: Epoch::default(),
            absent,
            gone: absent,
            blocked: 0,
            groups: smallvec![(u32::MAX, clock)],
            last: SmallVec::new(),
            converging: SmallVec::new(),
            reading: Vec::new(),
            spinning: false,
            queues: None,
            reductions: None,
        }
    }

    pub fn now(&self, lanes: u32) -> Epoch {
        Epoch { actor: self.actor, lanes, time: self.time }
    }

    /// The clocks of some lanes, each with those of the lanes that it serves.
    pub fn clocks(&self, lanes: u32) -> impl Iterator<Item = (u32, &Arc<Clock>)> {
        self.groups.iter().map(move |(group, clock)| (group & lanes, clock)).filter(|group| group.0 != 0)
    }

    pub fn past(&self) -> Past {
        Past { now: self.now(self.absent), synced: self.synced, copied: self.copied }
    }

    /// Adds all that the lanes have done and know to a clock.
    pub fn release(&self, lanes: u32, into: &mut Clock) {
        self.clocks(lanes).for_each(|(_, clock)| into.join(clock));
        self.past().add(lanes, &mut into.order);
    }

    pub fn released(&self, lanes: u32) -> Clock {
        let mut clock = Clock::default();
        self.release(lanes, &mut clock);
        clock
    }

    /// Those of an epoch's lanes that any of `lanes` knows to have reached it.
    pub fn known(&self, lanes: u32, epoch: Epoch) -> u32 {
        let own = self.past().known(lanes, epoch);
        self.clocks(lanes).fold(own, |known, (_, clock)| known | clock.order.known(epoch))
    }

    /// Changes what some lanes know. `change` is told which of them each clock serves.
    pub fn update(&mut self, lanes: u32, mut change: impl FnMut(u32, &mut Clock)) {
        // What absent lanes know does not matter, so they never keep a group apart.
        for index in 0..self.groups.len() {
            let (group, clock) = &mut self.groups[index];
            let chosen = *group & lanes;
            if chosen != 0 && *group & !(chosen | self.absent) != 0 {
                let mut split = Clock::clone(clock);
                *group &= !chosen;
                change(chosen, &mut split);
                self.groups.push((chosen, Arc::new(split)));
            } else if chosen != 0 {
                change(chosen, Arc::make_mut(clock));
            }
        }
    }

    pub fn acquire(&mut self, lanes: u32, from: &Clock) {
        self.update(lanes, |_, clock| clock.join(from));
    }

    /// Gives lanes a clock that holds all that they knew.
    pub fn adopt(&mut self, lanes: u32, clock: Arc<Clock>) {
        let lanes = lanes | self.absent;
        self.groups.retain(|(group, _)| {
            *group &= !lanes;
            *group != 0
        });
        self.groups.push((lanes, clock));
    }

    /// Notes that lanes have waited for their own copies. An earlier wait by other lanes moves into
    /// their clocks.
    pub fn finish_copies(&mut self, mut new: Epoch) {
        if new.lanes == self.copied.lanes {
            new.time = new.time.max(self.copied.time);
        } else {
            let old = self.copied;
            let known = self
                .clocks(old.lanes)
                .fold(new.covers(old), |known, (own, clock)| known | own & clock.order.known(old));
            for lanes in warptrace_schema::lanes(old.lanes & !known).map(|lane| 1 << lane) {
                self.update(lanes, |_, clock| clock.order.raise(Epoch { lanes, ..old }));
            }
        }
        self.copied = new;
    }

    /// Lets the lanes know each other.
    pub fn converge(&mut self, lanes: u32) {
        let whole = lanes | self.absent == u32::MAX;
        if !whole || self.groups.len() > 1 {
            self.adopt(lanes, Arc::new(self.released(lanes)));
        } else if !self.groups[0].1.order.knows(self.copied) {
            let copied = Epoch { lanes: self.copied.lanes | self.absent, ..self.copied };
            Arc::make_mut(&mut self.groups[0].1).order.raise(copied);
        }
        if whole {
            self.synced = self.time;
        }
    }

    /// If just these lanes had one latest row: moves them, and returns that site.
    #[inline(always)]
    pub fn move_together(&mut self, lanes: u32, site: SiteId) -> Option<SiteId> {
        self.last.iter_mut().find(|group| group.0 == lanes).map(|group| std::mem::replace(&mut group.1, site))
    }

    /// Notes that the lanes are at `site` now, and tells `from` where each of them was.
    #[inline(always)]
    pub fn move_to(&mut self, lanes: u32, site: SiteId, mut from: impl FnMut(u32, SiteId)) {
        if let Some(old) = self.move_together(lanes, site) {
            return from(lanes, old);
        }
        self.last.retain(|(group, old)| {
            if *group & lanes != 0 {
                from(*group & lanes, *old);
            }
            *group &= !lanes;
            *group != 0
        });
        self.last.push((lanes, site));
    }
}
