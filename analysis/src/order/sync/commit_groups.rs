//! Commit groups: the queues in which `cp.async` and bulk stores wait to be waited for.

use std::collections::VecDeque;

use crate::order::{Access, Actor, Agent, Epoch, Threads, Use};
use crate::trace::op::Queue;
use crate::trace::{Lanes, SiteId, WarpId, mix};

/// More groups than any wait can leave pending.
const MAX_GROUPS: usize = 512;

/// The groups of one kind that a warp's lanes have committed.
#[derive(Default)]
pub struct Groups {
    /// The lanes of each, and the time of its last operation. The newest is last.
    committed: VecDeque<(Lanes, u32)>,
    /// The time of the latest operation.
    pub latest: u32,
}

/// A wait, and how many groups it left pending.
#[derive(Clone, Copy)]
pub struct GroupWait {
    pub by: Use,
    pub pending: u32,
}

/// The actors whose times say that a bulk store has read its source, and that it has written its target.
#[derive(Clone, Copy)]
pub struct BulkActors {
    pub read: Actor,
    pub written: Actor,
}

/// One warp's asynchronous operations. Their times are those of the warp when it issued them.
#[derive(Default)]
pub struct Queues {
    pub copies: Groups,
    pub stores: Groups,
    /// The actor for `cp.async`, once there has been one.
    copier: Option<Actor>,
    /// Once there has been a bulk store: their actors, and the site of the latest.
    pub storer: Option<(BulkActors, SiteId)>,
    /// Whether its copies complete on an mbarrier.
    arrives: bool,
    pub last_wait: Option<GroupWait>,
}

/// Why a copy is not complete for some thread.
#[derive(Clone, Copy)]
pub enum Unfinished {
    /// It is in no group, whatever this wait is for.
    Uncommitted(Option<GroupWait>),
    /// Its own thread has not waited since.
    NoWait,
    /// The wait would cover it if it left at most `needed` groups.
    LooseWait { wait: GroupWait, needed: u32 },
    /// It is a bulk store, and this wait is only for its reads.
    OnlyRead(GroupWait),
    /// Only its own thread knows that it is complete.
    OtherThread,
    /// It completes on an mbarrier.
    Barrier,
}

/// By warp.
#[derive(Default)]
pub struct CommitGroups(Vec<Queues>);

impl Groups {
    fn commit(&mut self, lanes: Lanes) {
        if self.committed.len() == MAX_GROUPS {
            self.committed.pop_front();
        }
        self.committed.push_back((lanes, self.latest));
    }

    /// Tells `done` up to which time the lanes' operations are complete once only `pending` groups are not.
    fn covered(&self, waiting: Lanes, pending: u32, mut done: impl FnMut(Lanes, u32)) {
        let mut newest = self.committed.iter().rev().filter(|group| group.0.overlaps(waiting));
        if newest.clone().take(pending as usize + 1).all(|group| group.0.includes(waiting)) {
            if let Some(&(_, time)) = newest.nth(pending as usize) {
                done(waiting, time);
            }
            return;
        }
        // The lanes have committed different groups, so each counts its own.
        let mut skipped = [0; 32];
        let mut left = waiting;
        for &(members, time) in newest {
            let mut reached = Lanes::NONE;
            for lane in (members & left).iter() {
                if skipped[lane] == pending {
                    reached |= Lanes::one(lane);
                }
                skipped[lane] += 1;
            }
            if reached.any() {
                done(reached, time);
                left &= !reached;
            }
        }
    }

    /// How many groups the lanes have committed after the one that holds an operation, if one does.
    fn later_groups(&self, lanes: Lanes, time: u32) -> Option<u32> {
        let since = self.committed.iter().rev().take_while(|group| group.1 >= time);
        (since.filter(|group| group.0.overlaps(lanes)).count() as u32).checked_sub(1)
    }

    /// A hash of the groups that an operation at `time` is in or before.
    pub fn hash_since(&self, time: u32) -> u64 {
        let since = self.committed.iter().rev().take_while(|group| group.1 >= time);
        since.fold(0, |hash, group| mix(hash, group.0.0.into()))
    }
}

impl CommitGroups {
    pub fn of(&self, warp: WarpId) -> Option<&Queues> {
        self.0.get(warp.index())
    }

    #[inline]
    fn of_mut(&mut self, warp: WarpId) -> &mut Queues {
        if self.0.len() <= warp.index() {
            self.0.resize_with(warp.index() + 1, Queues::default);
        }
        &mut self.0[warp.index()]
    }

    /// Starts a `cp.async`, and returns its actor.
    #[inline]
    pub(in crate::order) fn start_copy(&mut self, threads: &mut Threads, by: Use) -> Actor {
        let queues = self.of_mut(by.warp);
        queues.copies.latest = by.time;
        *queues.copier.get_or_insert_with(|| threads.new_actor())
    }

    /// For `cp.async.mbarrier.arrive`: the moment at which the lanes' copies so far are over.
    pub(in crate::order) fn hand_over_copies(&mut self, threads: &mut Threads, by: Use) -> Epoch {
        let queues = self.of_mut(by.warp);
        queues.arrives = true;
        let actor = *queues.copier.get_or_insert_with(|| threads.new_actor());
        Epoch { actor, lanes: by.lanes | threads[by.warp].absent, time: by.time }
    }

    /// Starts a bulk store, and returns its actors.
    pub(in crate::order) fn start_store(&mut self, threads: &mut Threads, by: Use) -> BulkActors {
        let queues = self.of_mut(by.warp);
        queues.stores.latest = by.time;
        let actors = match queues.storer {
            Some((actors, _)) => actors,
            None => BulkActors { read: threads.new_actor(), written: threads.new_actor() },
        };
        queues.storer = Some((actors, by.site));
        actors
    }

    pub(in crate::order) fn commit(&mut self, by: Use, queue: Queue) {
        let queues = self.of_mut(by.warp);
        match queue {
            Queue::Copies => queues.copies.commit(by.lanes),
            Queue::BulkStores => queues.stores.commit(by.lanes),
        }
    }

    /// The same instruction waits for `cp.async` and for bulk stores.
    pub(in crate::order) fn wait(
        &mut self,
        threads: &mut Threads,
        by: Use,
        pending: u32,
        awaits_writes: bool,
    ) {
        let queues = self.of_mut(by.warp);
        let warp = &mut threads[by.warp];
        queues.last_wait = Some(GroupWait { by, pending });
        if let Some(actor) = queues.copier {
            queues
                .copies
                .covered(by.lanes, pending, |lanes, time| warp.finish_copies(Epoch { actor, lanes, time }));
        }
        if let Some((BulkActors { read, written }, _)) = queues.storer {
            queues.stores.covered(by.lanes, pending, |lanes, time| {
                warp.update(lanes, |_, clock| {
                    clock.order.raise_whole(read, time);
                    clock.order.raise_whole(written, if awaits_writes { time } else { 0 });
                })
            });
        }
    }

    /// Why a copy by `lanes` is not complete for a reader, who may know that it has `started`.
    pub fn why_unfinished(
        &self,
        threads: &Threads,
        copy: &Access,
        lanes: Lanes,
        started: bool,
    ) -> Unfinished {
        let Some(queues) = self.of(copy.issuer) else { return Unfinished::Barrier };
        let is_store = queues.storer.is_some_and(|(actors, _)| actors.written == copy.actor);
        let groups = match copy.agent {
            Agent::Copy if !queues.arrives => &queues.copies,
            Agent::Bulk if is_store => &queues.stores,
            _ => return Unfinished::Barrier,
        };
        if !started || threads[copy.issuer].known(lanes, copy.end(lanes)).any() {
            return Unfinished::OtherThread;
        }
        let wait = queues.last_wait.filter(|wait| wait.by.time > copy.issued);
        match (groups.later_groups(lanes, copy.time), wait) {
            (None, wait) => Unfinished::Uncommitted(wait),
            (Some(_), None) => Unfinished::NoWait,
            (Some(later), Some(wait)) if is_store && later >= wait.pending => Unfinished::OnlyRead(wait),
            (Some(later), Some(wait)) => {
                Unfinished::LooseWait { wait, needed: later.min(wait.pending.saturating_sub(1)) }
            }
        }
    }
}
