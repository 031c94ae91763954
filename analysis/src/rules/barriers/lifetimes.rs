//! A block's shared memory lasts from its start until its last thread exits. So whoever uses it must know that the
//! block has started, and one of the block's threads must know that the use is over.

use rustc_hash::FxHashMap;

use crate::order::{Actor, Epoch, Order, Threads, Use, View};
use crate::rules::reporter::Reporter;
use crate::rules::{DedupKey, exit_before_store_completes, peer_exited, peer_not_started};
use crate::trace::{Lanes, Rank, SiteId, WarpId};

/// By block, site and actor: the warp that made the latest use of another block's memory, and when that is over.
#[derive(Default)]
pub struct PeerChecks(FxHashMap<(Rank, SiteId, Actor), (WarpId, Epoch)>);

/// All that a block's threads knew, if they have all exited.
fn known_at_exit(threads: &Threads, rank: Rank) -> Option<View> {
    let warps = threads.geometry.warps_of(rank);
    warps.clone().all(|warp| threads[warp].has_exited()).then(|| threads.everything(warps).order)
}

impl PeerChecks {
    pub fn used(&mut self, threads: &Threads, by: Use, rank: Rank, until: Epoch, reporter: &mut Reporter) {
        if self.0.insert((rank, by.site, until.actor), (by.warp, until)).is_some() {
            return;
        }
        let has_started = |peer: WarpId| threads.knows_has_run(by, Epoch::whole(peer.into(), 1));
        if !threads.geometry.warps_of(rank).any(has_started) {
            reporter.report(DedupKey::new(&peer_not_started::RULE, by.site, by.site), |reporter| {
                peer_not_started::diagnostic(by.site, reporter.who(by.warp, by.lanes), rank.index())
            });
        }
    }

    pub fn finish(self, threads: &Threads, reporter: &mut Reporter) {
        let mut uses = Vec::from_iter(self.0);
        uses.sort_unstable_by_key(|&((rank, site, actor), (warp, _))| (rank, site, warp, actor));
        for uses in uses.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
            let ((rank, ..), _) = uses[0];
            let Some(known) = known_at_exit(threads, rank) else { continue };
            let mut positions =
                threads.geometry.warps_of(rank).flat_map(|warp| threads[warp].decoder.positions());
            let Some(&(_, exit)) = positions.next() else { continue };
            for &((_, site, _), (warp, _)) in
                uses.iter().filter(|(_, (_, until))| !threads.has_run(&known, *until))
            {
                reporter.report(DedupKey::new(&peer_exited::RULE, site, site), |reporter| {
                    peer_exited::diagnostic(site, reporter.who(warp, Lanes::NONE), rank.index(), exit.site)
                });
            }
        }
    }
}

/// Checks that no bulk store may still be reading a block's memory when the block ends.
pub fn check_bulk_stores(order: &Order, reporter: &mut Reporter) {
    let geometry = order.threads.geometry;
    for warp in geometry.warps() {
        if let Some(queues) = order.commit_groups.of(warp)
            && let Some((actors, site)) = queues.storer
            && let Some(known) = known_at_exit(&order.threads, geometry.rank_of(warp))
            && known.whole(actors.read) < queues.stores.latest
        {
            let wait = queues.last_wait.map(|wait| wait.by.site);
            reporter.report(DedupKey::new(&exit_before_store_completes::RULE, site, site), |reporter| {
                exit_before_store_completes::diagnostic(site, reporter.who(warp, Lanes::NONE), wait)
            });
        }
    }
}
