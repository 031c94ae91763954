//! A warp's lanes, and what they know. Lanes that know the same share one clock.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Actor, Clock, Epoch, View};
use crate::trace::{Lanes, WarpDecoder};

pub struct Warp {
    pub actor: Actor,
    /// Counts its rows.
    pub time: u32,
    /// Its own lanes know each other up to this time, whatever their clocks say.
    pub synced: u32,
    /// Each of these lanes knows that its own `cp.async` copies are over up to this time.
    pub copied: Epoch,
    /// The lanes past the end of the block.
    pub absent: Lanes,
    /// Those, and the lanes that have exited.
    pub gone: Lanes,
    /// The lanes that wait at a barrier.
    pub blocked: Lanes,
    /// Every lane is in exactly one.
    pub groups: SmallVec<[(Lanes, Arc<Clock>); 1]>,
    /// An actor whose time says how far the warp has run, without ordering its accesses. It is made when first needed.
    pub progress: Option<Actor>,
    pub decoder: WarpDecoder,
    /// Whether its latest row is a loop that spins.
    pub spinning: bool,
}

/// What a warp's lanes know of themselves without a clock.
#[derive(Clone, Copy)]
pub struct Past {
    /// The present, for the absent lanes.
    now: Epoch,
    synced: u32,
    copied: Epoch,
}

impl Past {
    /// Adds that of some lanes to a view.
    pub fn add(self, lanes: Lanes, view: &mut View) {
        view.raise_whole(self.now.actor, self.synced);
        view.raise(Epoch { lanes: self.now.lanes | lanes, ..self.now });
        if self.copied.lanes.overlaps(lanes) {
            view.raise(Epoch { lanes: self.now.lanes | self.copied.lanes & lanes, ..self.copied });
        }
    }

    /// Those of an epoch's lanes that any of `lanes` knows to have reached it.
    pub fn known(self, lanes: Lanes, epoch: Epoch) -> Lanes {
        if epoch.actor != self.now.actor || epoch.time > self.now.time {
            self.copied.covers(epoch) & lanes
        } else if epoch.time <= self.synced {
            epoch.lanes
        } else {
            epoch.lanes & lanes
        }
    }
}

impl Warp {
    pub fn new(actor: Actor, absent: Lanes, clock: Arc<Clock>) -> Self {
        Self {
            actor,
            time: 0,
            synced: 0,
            copied: Epoch::default(),
            absent,
            gone: absent,
            blocked: Lanes::NONE,
            groups: smallvec![(Lanes::ALL, clock)],
            progress: None,
            decoder: WarpDecoder::default(),
            spinning: false,
        }
    }

    #[inline(always)]
    pub fn now(&self, lanes: Lanes) -> Epoch {
        Epoch { actor: self.actor, lanes, time: self.time }
    }

    /// Whether all its lanes have exited.
    #[inline(always)]
    pub fn has_exited(&self) -> bool {
        self.gone == Lanes::ALL
    }

    /// The clocks of some lanes, each with those of the lanes that it serves.
    #[inline(always)]
    pub fn clocks(&self, lanes: Lanes) -> impl Iterator<Item = (Lanes, &Arc<Clock>)> {
        self.groups.iter().map(move |(group, clock)| (*group & lanes, clock)).filter(|group| group.0.any())
    }

    /// Whether a strong write by these lanes would release anything.
    pub fn knows_a_fence(&self, lanes: Lanes) -> bool {
        self.clocks(lanes).any(|(_, clock)| !clock.block.is_empty())
    }

    pub fn past(&self) -> Past {
        Past { now: self.now(self.absent), synced: self.synced, copied: self.copied }
    }

    /// Adds all that the lanes have done and know to a clock.
    pub fn release(&self, lanes: Lanes, into: &mut Clock) {
        self.clocks(lanes).for_each(|(_, clock)| into.join(clock));
        self.past().add(lanes, &mut into.order);
    }

    /// Adds only what lies before a fence that the lanes know of.
    pub fn release_fenced(&self, lanes: Lanes, into: &mut Clock) {
        self.clocks(lanes).for_each(|(_, clock)| into.join_released(clock));
    }

    /// All that the lanes have done and know.
    pub fn released(&self, lanes: Lanes) -> Clock {
        let mut clock = Clock::default();
        self.release(lanes, &mut clock);
        clock
    }

    /// Those of an epoch's lanes that any of `lanes` knows to have reached it.
    pub fn known(&self, lanes: Lanes, epoch: Epoch) -> Lanes {
        let by_clocks: Lanes = self.clocks(lanes).map(|(_, clock)| clock.order.known(epoch)).collect();
        self.past().known(lanes, epoch) | by_clocks
    }

    /// Changes what some lanes know. `change` is told which of them each clock serves.
    pub fn update(&mut self, lanes: Lanes, mut change: impl FnMut(Lanes, &mut Clock)) {
        for index in 0..self.groups.len() {
            let (group, clock) = &mut self.groups[index];
            let chosen = *group & lanes;
            if chosen.is_empty() {
                continue;
            }
            // What absent lanes know does not matter, so they never keep a group apart.
            if (chosen | self.absent).includes(*group) {
                change(chosen, Arc::make_mut(clock));
            } else {
                let mut split = Clock::clone(clock);
                *group &= !chosen;
                change(chosen, &mut split);
                self.groups.push((chosen, Arc::new(split)));
            }
        }
    }

    pub fn acquire(&mut self, lanes: Lanes, from: &Clock) {
        self.update(lanes, |_, clock| clock.join(from));
    }

    /// Gives lanes a clock that holds all that they knew.
    pub fn adopt(&mut self, lanes: Lanes, clock: Arc<Clock>) {
        let lanes = lanes | self.absent;
        self.groups.retain(|(group, _)| {
            *group &= !lanes;
            group.any()
        });
        self.groups.push((lanes, clock));
    }

    /// Notes that lanes have waited for their own copies. An earlier wait by other lanes moves into their clocks.
    pub fn finish_copies(&mut self, mut new: Epoch) {
        let old = self.copied;
        if new.lanes == old.lanes {
            new.time = new.time.max(old.time);
        } else {
            let by_clocks: Lanes =
                self.clocks(old.lanes).map(|(own, clock)| own & clock.order.known(old)).collect();
            for lanes in (old.lanes & !(new.covers(old) | by_clocks)).iter().map(Lanes::one) {
                self.update(lanes, |_, clock| clock.order.raise(Epoch { lanes, ..old }));
            }
        }
        self.copied = new;
    }

    /// Lets the lanes know each other.
    pub fn converge(&mut self, lanes: Lanes) {
        let is_whole = lanes | self.absent == Lanes::ALL;
        if !is_whole || self.groups.len() > 1 {
            self.adopt(lanes, Arc::new(self.released(lanes)));
        } else if !self.groups[0].1.order.knows(self.copied) {
            let copied = Epoch { lanes: self.copied.lanes | self.absent, ..self.copied };
            Arc::make_mut(&mut self.groups[0].1).order.raise(copied);
        }
        if is_whole {
            self.synced = self.time;
        }
    }
}
