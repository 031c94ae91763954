//! What a thread knows of the others' past.
//!
//! An actor is a warp, a warp's queue of asynchronous operations, or an mbarrier. Its time counts its
//! own steps. A view holds one time for each actor, and entries for single lanes only while they differ.

/// An index into views. A cluster's warps come first.
pub type Actor = u32;

/// A moment in the life of some lanes of an actor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Epoch {
    pub actor: Actor,
    pub lanes: u32,
    pub time: u32,
}

impl Epoch {
    /// Those of the other's lanes for which this is the same moment or a later one.
    #[inline(always)]
    pub fn covers(self, other: Self) -> u32 {
        if self.actor == other.actor && self.time >= other.time { self.lanes & other.lanes } else { 0 }
    }
}

#[derive(Clone, Debug, Default)]
pub struct View {
    whole: Vec<u32>,
    /// Each is later than its actor's whole time, and one actor's never share a lane.
    partial: Vec<Epoch>,
}

impl View {
    /// The time up to which all of an actor's lanes are known.
    #[inline(always)]
    pub fn whole(&self, actor: Actor) -> u32 {
        self.whole.get(actor as usize).copied().unwrap_or(0)
    }

    /// Those of the epoch's lanes that are known to have reached it.
    #[inline]
    pub fn known(&self, epoch: Epoch) -> u32 {
        if self.whole(epoch.actor) >= epoch.time {
            return epoch.lanes;
        }
        let later = self.partial.iter().filter(|own| own.actor == epoch.actor && own.time >= epoch.time);
        later.fold(0, |lanes, own| lanes | own.lanes) & epoch.lanes
    }

    pub fn is_empty(&self) -> bool {
        self.whole.is_empty() && self.partial.is_empty()
    }

    pub fn knows(&self, epoch: Epoch) -> bool {
        self.known(epoch) == epoch.lanes
    }

    /// The actors whose whole time is not zero, with that time.
    pub fn times(&self) -> impl Iterator<Item = (Actor, u32)> {
        (0..).zip(self.whole.iter().copied()).filter(|entry| entry.1 > 0)
    }

    pub fn raise_whole(&mut self, actor: Actor, time: u32) {
        if time > self.whole(actor) {
            self.whole.resize(self.whole.len().max(actor as usize + 1), 0);
            self.whole[actor as usize] = time;
            if !self.partial.is_empty() {
                self.partial.retain(|own| own.actor != actor || own.time > time);
            }
        }
    }

    pub fn raise(&mut self, mut new: Epoch) {
        if new.lanes == u32::MAX || new.time <= self.whole(new.actor) {
            return self.raise_whole(new.actor, new.time);
        }
        let (mut covered, mut earliest) = (new.lanes, new.time);
        let raised = new.lanes;
        self.partial.retain_mut(|own| {
            if own.actor != new.actor {
                return true;
            } else if own.time > new.time {
                new.lanes &= !own.lanes;
            } else if own.time == new.time {
                new.lanes |= std::mem::take(&mut own.lanes);
            } else {
                own.lanes &= !raised;
            }
            covered |= own.lanes | new.lanes;
            earliest = if own.lanes == 0 { earliest } else { earliest.min(own.time) };
            own.lanes != 0
        });
        if new.lanes != 0 {
            self.partial.push(new);
        }
        if covered == u32::MAX {
            self.raise_whole(new.actor, earliest);
        }
    }

    #[inline(always)]
    pub fn join(&mut self, other: &Self) {
        if !other.is_empty() {
            self.join_times(other);
        }
    }

    fn join_times(&mut self, other: &Self) {
        if self.is_empty() {
            self.whole.extend(&other.whole);
            return self.partial.extend(&other.partial);
        }
        self.whole.iter_mut().zip(&other.whole).for_each(|(own, time)| *own = (*own).max(*time));
        self.whole.extend(other.whole.get(self.whole.len()..).unwrap_or_default());
        let whole = &self.whole;
        self.partial.retain(|own| whole.get(own.actor as usize).is_none_or(|&time| own.time > time));
        // Most views that meet have come from the same one, and have the same entries.
        if self.partial != other.partial {
            self.join_lanes(other);
        }
    }

    fn clear(&mut self) {
        self.whole.clear();
        self.partial.clear();
    }

    /// Forgets the whole times that `other` lacks. Single lanes are kept.
    pub fn meet(&mut self, other: &Self) {
        self.whole.truncate(other.whole.len());
        self.whole.iter_mut().zip(&other.whole).for_each(|(own, time)| *own = (*own).min(*time));
    }

    pub fn join_lanes(&mut self, other: &Self) {
        for epoch in &other.partial {
            if epoch.time > self.whole(epoch.actor) && !self.partial.contains(epoch) {
                self.raise(*epoch);
            }
        }
    }
}

/// A thread's knowledge. A fence copies `order` into the view that it stands for; synchronisation hands
/// all the views on together. A view that a kernel has no use for stays empty, and costs nothing.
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
    /// For each global location in place of an actor: a ticket that bounds the writes that were read.
    pub seen: View,
    /// Those reads that an acquire has followed.
    pub acquired: View,
}

impl Clock {
    /// Forgets everything, and keeps its memory.
    pub fn clear(&mut self) {
        let Self { order, proxy, block, gpu, seen, acquired } = self;
        [order, proxy, block, gpu, seen, acquired].into_iter().for_each(View::clear);
    }

    pub fn join(&mut self, other: &Self) {
        self.order.join(&other.order);
        self.join_fenced(other);
    }

    /// Learns what a strong write by `other` releases within a block.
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
    }
}
