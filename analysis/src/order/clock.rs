//! Vector clocks.
//!
//! An actor is a warp, a warp's queue of asynchronous operations, or a barrier. Its time counts its own steps. A view
//! is a vector clock with one time for each actor, and with entries for single lanes only while they differ.

use std::ops::Range;

use crate::trace::{Lanes, WarpId};

/// An index into views. A cluster's warps come first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Actor(pub(super) u32);

impl From<WarpId> for Actor {
    #[inline(always)]
    fn from(warp: WarpId) -> Self {
        Self(warp.0.into())
    }
}

/// A moment in the life of some lanes of an actor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Epoch {
    pub actor: Actor,
    pub lanes: Lanes,
    pub time: u32,
}

impl Epoch {
    /// A moment for all of an actor's lanes.
    #[inline(always)]
    pub fn whole(actor: Actor, time: u32) -> Self {
        Self { actor, lanes: Lanes::ALL, time }
    }

    /// Those of the other's lanes for which this is the same moment or a later one.
    #[inline(always)]
    pub fn covers(self, other: Self) -> Lanes {
        if self.actor == other.actor && self.time >= other.time {
            self.lanes & other.lanes
        } else {
            Lanes::NONE
        }
    }
}

/// A set of moments that is closed towards the past.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    whole: Vec<u32>,
    /// In the order of their actors, and then of their times. Each is later than its actor's whole time, and one actor's
    /// never share a lane or a time.
    partial: Vec<Epoch>,
}

impl View {
    /// The time up to which all of an actor's lanes are known.
    #[inline(always)]
    pub fn whole(&self, actor: Actor) -> u32 {
        self.whole.get(actor.0 as usize).copied().unwrap_or(0)
    }

    /// Those of the epoch's lanes that are known to have reached it.
    #[inline]
    pub fn known(&self, epoch: Epoch) -> Lanes {
        if self.whole(epoch.actor) >= epoch.time {
            return epoch.lanes;
        }
        self.partial[self.entries_of(epoch.actor)].iter().map(|own| own.covers(epoch)).collect()
    }

    /// Where an actor's entries for single lanes are, or would be.
    #[inline(always)]
    fn entries_of(&self, actor: Actor) -> Range<usize> {
        let start = self.partial.partition_point(|own| own.actor < actor);
        start..start + self.partial[start..].iter().take_while(|own| own.actor == actor).count()
    }

    /// Whether all the epoch's lanes are known to have reached it.
    #[inline]
    pub fn knows(&self, epoch: Epoch) -> bool {
        self.known(epoch) == epoch.lanes
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.whole.is_empty() && self.partial.is_empty()
    }

    /// Every epoch that it holds.
    pub fn epochs(&self) -> impl Iterator<Item = Epoch> {
        let whole = (0..).zip(&self.whole).map(|(actor, &time)| Epoch::whole(Actor(actor), time));
        whole.filter(|epoch| epoch.time > 0).chain(self.partial.iter().copied())
    }

    pub fn raise_whole(&mut self, actor: Actor, time: u32) {
        if time > self.whole(actor) {
            let index = actor.0 as usize;
            self.whole.resize(self.whole.len().max(index + 1), 0);
            self.whole[index] = time;
            if !self.partial.is_empty() {
                let entries = self.entries_of(actor);
                let passed = self.partial[entries.clone()].iter().take_while(|own| own.time <= time).count();
                self.partial.drain(entries.start..entries.start + passed);
            }
        }
    }

    /// Adds a moment. Once all of an actor's lanes have entries, the earliest becomes its whole time.
    pub fn raise(&mut self, mut new: Epoch) {
        if new.lanes == Lanes::ALL || new.time <= self.whole(new.actor) {
            return self.raise_whole(new.actor, new.time);
        }
        if new.lanes.is_empty() {
            return;
        }
        let entries = self.entries_of(new.actor);
        let raised = new.lanes;
        let mut covered = new.lanes;
        for own in &mut self.partial[entries.clone()] {
            covered |= own.lanes;
            if own.time > new.time {
                new.lanes &= !own.lanes;
            } else if own.time == new.time {
                new.lanes |= std::mem::take(&mut own.lanes);
            } else {
                own.lanes &= !raised;
            }
        }
        match &mut self.partial[entries.clone()] {
            // Mostly the same lanes have come further.
            [own] if own.lanes.is_empty() => *own = new,
            own => {
                let earlier = own.iter().take_while(|own| own.time < new.time).count();
                self.partial.insert(entries.start + earlier, new);
                self.partial
                    .extract_if(entries.start..entries.end + 1, |own| own.lanes.is_empty())
                    .for_each(drop);
            }
        }
        if covered == Lanes::ALL {
            self.raise_whole(new.actor, self.partial[entries.start].time);
        }
    }

    /// Adds all that `other` holds.
    #[inline(always)]
    pub fn join(&mut self, other: &Self) {
        if !other.is_empty() {
            self.join_times(other);
        }
    }

    fn join_times(&mut self, other: &Self) {
        if self.is_empty() {
            self.whole.extend(&other.whole);
            self.partial.extend(&other.partial);
            return;
        }
        self.whole.iter_mut().zip(&other.whole).for_each(|(own, time)| *own = (*own).max(*time));
        self.whole.extend(other.whole.get(self.whole.len()..).unwrap_or_default());
        let whole = &self.whole;
        self.partial.retain(|own| whole.get(own.actor.0 as usize).is_none_or(|&time| own.time > time));
        // Most views that meet have come from the same one, and have the same entries.
        if self.partial != other.partial {
            self.join_lanes(other);
        }
    }

    /// Adds the entries that `other` has for single lanes.
    pub fn join_lanes(&mut self, other: &Self) {
        // Both lists are in order, so one walk finds the entries that they share.
        let mut at = 0;
        for epoch in &other.partial {
            while self.partial.get(at).is_some_and(|own| own.actor < epoch.actor) {
                at += 1;
            }
            let mut own = self.partial[at..].iter().take_while(|own| own.actor == epoch.actor);
            if !own.any(|own| own.covers(*epoch) == epoch.lanes) && epoch.time > self.whole(epoch.actor) {
                self.raise(*epoch);
            }
        }
    }

    /// Forgets the whole times that `other` lacks. Single lanes are kept.
    pub fn meet(&mut self, other: &Self) {
        self.whole.truncate(other.whole.len());
        self.whole.iter_mut().zip(&other.whole).for_each(|(own, time)| *own = (*own).min(*time));
    }

    fn clear(&mut self) {
        self.whole.clear();
        self.partial.clear();
    }
}

/// What a thread knows. A fence copies `order` into the view that it stands for, and synchronisation hands all the
/// views on together. A view that a kernel has no use for stays empty, and costs nothing.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    /// What happens before the thread's next step.
    pub order: View,
    /// What of that lies before a proxy fence.
    pub proxy: View,
    /// What of that lies before a fence of any scope, so that a strong write releases it to the block.
    pub block: View,
    /// What of that lies before a fence for the whole GPU.
    pub gpu: View,
    /// The strong reads of global memory that it comes after. Here a warp's time is the observer's number for a read.
    pub seen: View,
    /// Those reads that an acquire has followed.
    pub acquired: View,
    /// The greatest ticket that any of them may have seen.
    pub latest_ticket: u64,
}

impl Clock {
    /// Forgets everything, and keeps its memory.
    pub fn clear(&mut self) {
        let Self { order, proxy, block, gpu, seen, acquired, latest_ticket } = self;
        [order, proxy, block, gpu, seen, acquired].into_iter().for_each(View::clear);
        *latest_ticket = 0;
    }

    /// Learns all that `other` knows.
    pub fn join(&mut self, other: &Self) {
        self.order.join(&other.order);
        self.join_fenced(other);
    }

    /// Learns what a relaxed write by `other` releases: only what lies before a fence.
    pub fn join_released(&mut self, other: &Self) {
        self.order.join(&other.block);
        self.join_fenced(other);
    }

    fn join_fenced(&mut self, other: &Self) {
        self.proxy.join(&other.proxy);
        self.block.join(&other.block);
        self.gpu.join(&other.gpu);
        self.seen.join(&other.seen);
        self.acquired.join(&other.acquired);
        self.latest_ticket = self.latest_ticket.max(other.latest_ticket);
    }
}
