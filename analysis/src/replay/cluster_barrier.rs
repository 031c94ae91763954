//! The cluster's barrier, and what a block may assume of its peers' lifetimes.

use std::sync::Arc;

use warptrace_schema::{Event, lanes};

use super::Cluster;
use super::clock::{Clock, Epoch};
use crate::rules::DedupKey;
use crate::rules::{peer_exited, peer_not_started};
use crate::trace::program::SiteId;

/// The latest use of another block's shared memory by one actor from one site.
struct Visit {
    rank: usize,
    site: SiteId,
    w: usize,
    over: Epoch,
}

#[derive(Default)]
pub struct Peers {
    /// For each warp, the lanes that have arrived in the open phase, and those of them that wait.
    pub arrived: Vec<(u32, u32)>,
    clock: Clock,
    completed: Arc<Clock>,
    visits: rustc_hash::FxHashMap<(usize, SiteId, u32), Visit>,
}

impl Cluster<'_> {
    pub(super) fn cluster_arrive(&mut self, w: usize, event: &Event) {
        self.quiet.rule_out();
        self.peers.arrived.resize(self.warps.len(), (0, 0));
        self.peers.arrived[w].0 |= event.mask;
        self.warps[w].release(event.mask, &mut self.peers.clock);
        self.recount_cluster_barrier();
    }

    pub(super) fn cluster_wait(&mut self, w: usize, event: &Event) {
        match self.peers.arrived.get_mut(w).filter(|(arrived, _)| arrived & event.mask != 0) {
            Some((_, waiting)) => {
                *waiting |= event.mask;
                self.warps[w].blocked |= event.mask;
            }
            None => self.warps[w].acquire(event.mask, &self.peers.completed),
        }
    }

    pub(super) fn recount_cluster_barrier(&mut self) {
        let arrived = &self.peers.arrived;
        if !arrived.is_empty()
            && arrived.iter().zip(&self.warps).all(|((lanes, _), warp)| lanes | warp.gone == u32::MAX)
        {
            self.complete_cluster_barrier();
        }
    }

    fn complete_cluster_barrier(&mut self) {
        let mut clock = std::mem::take(&mut self.peers.clock);
        self.warps
            .iter()
            .filter(|warp| warp.gone != warp.absent)
            .for_each(|warp| warp.release(warp.gone, &mut clock));
        for (warp, (_, waiting)) in self.warps.iter_mut().zip(self.peers.arrived.drain(..)) {
            warp.acquire(waiting, &clock);
            warp.blocked &= !waiting;
        }
        // Lanes that have not waited yet know only the phase before.
        let completed = std::mem::replace(&mut self.peers.completed, Arc::new(clock));
        if self.blocks.len() > 1 {
            self.shadow.set_floor(completed);
        }
    }

    pub(super) fn force_cluster_barrier(&mut self, w: usize) {
        if self.peers.arrived.get(w).is_some_and(|(_, waiting)| *waiting != 0) {
            self.complete_cluster_barrier();
        }
    }

    /// Notes a use of the shared memory of these ranks, which is over at `over`.
    pub(super) fn visit_peers(&mut self, w: usize, event: &Event, ranks: u32, over: Epoch) {
        for rank in lanes(ranks & !(1 << self.rank_of(w)) & u32::MAX >> (32 - self.blocks.len())) {
            let visit = Visit { rank, site: event.site, w, over };
            if self.peers.visits.insert((rank, event.site, over.actor), visit).is_some() {
                continue;
            }
            let started = |peer: usize| {
                self.warps[w].known(event.mask, Epoch { actor: peer as u32, lanes: u32::MAX, time: 1 }) != 0
            };
            if !self.warps_of(rank).any(started) {
                let key = DedupKey::new(&peer_not_started::RULE, event.site, event.site);
                self.report(key, |this| {
                    peer_not_started::diagnostic(event.site, this.who(w, event.mask), rank)
                });
            }
        }
    }

    /// A block's memory lasts until its last thread exits, so one of them must know that a visit is over.
    pub(super) fn judge_peers(&mut self) {
        let mut visits: Vec<Visit> = std::mem::take(&mut self.peers.visits).into_values().collect();
        visits.sort_unstable_by_key(|visit| (visit.rank, visit.site, visit.w, visit.over.actor));
        for visits in visits.chunk_by(|a, b| a.rank == b.rank) {
            let warps = self.warps_of(visits[0].rank);
            if self.warps[warps.clone()].iter().any(|warp| warp.gone != u32::MAX) {
                continue;
            }
            let (known, exit) = (
                self.everything(warps.clone()).order,
                self.warps[warps.start].last[0].1 & !super::silent::ENTRY,
            );
            for &Visit { rank, site, w, .. } in visits.iter().filter(|visit| known.known(visit.over) == 0) {
                self.report(DedupKey::new(&peer_exited::RULE, site, site), |this| {
                    peer_exited::diagnostic(site, this.who(w, 0), rank, exit)
                });
            }
        }
    }
}
