//! Commit groups: the queues in which `cp.async` and bulk stores wait to be waited for.

use std::collections::VecDeque;

use smallvec::SmallVec;
use warptrace_schema::{Event, lanes};

use super::Cluster;
use super::clock::{Actor, Epoch};
use crate::driver::scan::mix;
use crate::rules::DedupKey;
use crate::rules::exit_before_store_completes;
use crate::trace::program::SiteId;

/// More groups than any wait can leave pending.
const MAX_GROUPS: usize = 512;

/// The groups that a warp's lanes have committed: their lanes, and the time of their last operation.
#[derive(Default)]
pub struct Groups {
    committed: VecDeque<(u32, u32)>,
    /// The time of the latest operation.
    pub latest: u32,
}

#[derive(Clone, Copy)]
pub struct Wait {
    pub site: SiteId,
    pub time: u32,
    pub pending: u32,
}

/// A warp's asynchronous operations.
pub struct Queues {
    pub copies: Groups,
    pub stores: Groups,
    /// The actors for `cp.async`, and for the reading and the writing of bulk stores.
    pub copier: Actor,
    pub read: Actor,
    pub written: Actor,
    /// Whether its copies complete on an mbarrier.
    pub arrives: bool,
    pub last_wait: Option<Wait>,
    pub last_store: Option<SiteId>,
}

impl Groups {
    pub fn commit(&mut self, lanes: u32) {
        if self.committed.len() == MAX_GROUPS {
            self.committed.pop_front();
        }
        self.committed.push_back((lanes, self.latest));
    }

    /// Tells `done` up to which time the lanes' operations are complete once only `pending` groups are not.
    fn covered(&self, waiting: u32, pending: u32, mut done: impl FnMut(u32, u32)) {
        let mut newest = self.committed.iter().rev().filter(|group| group.0 & waiting != 0);
        let (mut skipped, mut left) = ([0; 32], waiting);
        if newest.clone().take(pending as usize + 1).all(|group| group.0 & waiting == waiting) {
            return newest.nth(pending as usize).map_or((), |group| done(waiting, group.1));
        }
        for &(members, time) in newest {
            let mut reached = 0;
            for lane in lanes(members & left) {
                reached |= u32::from(skipped[lane] == pending) << lane;
                skipped[lane] += 1;
            }
            if reached != 0 {
                done(reached, time);
                left &= !reached;
            }
        }
    }

    /// How many groups the lanes have committed after the one that holds an operation, if one does.
    pub fn later_groups(&self, lanes: u32, time: u32) -> Option<u32> {
        (self.committed.iter().filter(|group| group.0 & lanes != 0 && group.1 >= time).count() as u32)
            .checked_sub(1)
    }

    /// A hash of the groups that an operation at `time` is in or before.
    pub fn hash_since(&self, time: u32) -> u64 {
        self.committed
            .iter()
            .rev()
            .take_while(|group| group.1 >= time)
            .fold(0, |hash, group| mix(hash, group.0.into()))
    }
}

impl Cluster<'_> {
    pub(super) fn queues(&mut self, w: usize) -> &mut Queues {
        if self.warps[w].queues.is_none() {
            let copier = self.new_actor();
            let [read, written] =
                [(); 2].map(|()| if self.features.proxy_reads { self.new_actor() } else { copier });
            let (copies, stores) = Default::default();
            self.warps[w].queues = Some(
                Queues {
                    copies,
                    stores,
                    copier,
                    read,
                    written,
                    arrives: false,
                    last_wait: None,
                    last_store: None,
                }
                .into(),
            );
        }
        self.warps[w].queues.as_mut().expect("they were just made")
    }

    /// The same instruction waits for `cp.async` and for bulk stores.
    pub(super) fn pipeline_wait(&mut self, w: usize, event: &Event) {
        let time = self.warps[w].time;
        let queues = self.queues(w);
        queues.last_wait = Some(Wait { site: event.site, time, pending: event.value });
        let mut copied = SmallVec::<[Epoch; 1]>::new();
        let mut complete = SmallVec::<[(u32, Epoch); 1]>::new();
        queues.copies.covered(event.mask, event.value, |lanes, time| {
            copied.push(Epoch { actor: queues.copier, lanes, time });
        });
        // Which lane started a bulk store is not recorded, so any lane's wait covers it.
        queues.stores.covered(event.mask, event.value, |lanes, time| {
            complete.push((lanes, Epoch { actor: queues.read, lanes: u32::MAX, time }));
        });
        copied.into_iter().for_each(|epoch| self.warps[w].finish_copies(epoch));
        for (lanes, epoch) in complete {
            self.warps[w].update(lanes, |_, clock| clock.order.raise(epoch));
        }
    }

    /// A wait for a bulk store's writes, and not just its reads, is followed by an acquire.
    pub(super) fn finish_bulk_writes(&mut self, w: usize, lanes: u32) {
        let warp = &mut self.warps[w];
        if let Some(&Queues { read, written, .. }) =
            warp.queues.as_deref().filter(|queues| queues.last_store.is_some())
        {
            warp.update(lanes, |_, clock| clock.order.raise_whole(written, clock.order.whole(read)));
        }
    }

    pub(super) fn judge_bulk_stores(&mut self) {
        for w in 0..self.warps.len() {
            let block = self.warps_of(self.rank_of(w));
            let Some(queues) = &self.warps[w].queues else { continue };
            let Some(site) = queues
                .last_store
                .filter(|_| self.warps[block.clone()].iter().all(|warp| warp.gone == u32::MAX))
            else {
                continue;
            };
            if self.everything(block).order.whole(queues.read) < queues.stores.latest {
                let wait = queues.last_wait.map(|wait| wait.site);
                let key = DedupKey::new(&exit_before_store_completes::RULE, site, site);
                self.report(key, |this| exit_before_store_completes::diagnostic(site, this.who(w, 0), wait));
            }
        }
    }
}
