//! Says where the warps of a cluster that never finished were, and what they waited for.

use super::PhaseFacts;
use crate::order::{Order, Use};
use crate::rules::reporter::Reporter;
use crate::rules::{DedupKey, Family, deadlock};
use crate::trace::{Lanes, SiteId, WarpId, name_site};

/// What some lanes of a warp were last doing.
struct Whereabouts {
    warp: WarpId,
    site: SiteId,
    /// What they wait for, if that cannot come unless another warp moves.
    awaited: Option<String>,
}

/// The state of a cluster that never finished.
pub struct Stop {
    /// By block, with those that wait first.
    places: Vec<Whereabouts>,
    /// Whether every live warp waits for another.
    pub is_deadlock: bool,
}

impl Stop {
    /// `counts_bytes` says whether the bytes that mbarriers expect are known.
    pub fn of(order: &Order, counts_bytes: bool) -> Self {
        let threads = &order.threads;
        let mut places = Vec::new();
        let mut is_deadlock = true;
        for warp in threads.geometry.warps().filter(|&warp| !threads[warp].has_exited()) {
            let first = places.len();
            let live = threads[warp]
                .decoder
                .positions()
                .iter()
                .filter(|(lanes, _)| !threads[warp].gone.includes(*lanes));
            for &(lanes, position) in live {
                let by = Use { site: position.site, warp, lanes, time: threads[warp].time };
                let awaited =
                    awaited_mbarrier(order, by, counts_bytes).or_else(|| awaited_threads(order, by));
                places.push(Whereabouts { warp, site: position.site, awaited });
            }
            let waiting = places[first..].iter().filter(|place| place.awaited.is_some()).count();
            // The other lanes of a warp that spins on an mbarrier stand where they would rejoin it, which leaves no row.
            is_deadlock &=
                waiting > 0 && (threads[warp].blocked.is_empty() || waiting == places.len() - first);
        }
        places
            .sort_by_key(|place| (threads.geometry.rank_of(place.warp), place.awaited.is_none(), place.site));
        Self { places, is_deadlock }
    }

    /// Adds the whereabouts to the finding that explains them. If there is none, they are a deadlock, or else only say
    /// where the program was stopped.
    pub fn report(&self, order: &Order, reporter: &mut Reporter) {
        let lines = self.lines(order, reporter);
        let mut diagnostics = reporter.observations.diagnostics.iter_mut();
        if let Some((_, cause)) =
            diagnostics.find(|(key, _)| key.rule.family == Family::Barrier && !key.downstream)
        {
            cause.example.notes.extend(lines);
        } else if self.is_deadlock {
            let waiting = self.groups(order).filter_map(|group| {
                let Whereabouts { warp, site, awaited } = &group[0];
                Some((
                    *site,
                    reporter.who(*warp, Lanes::NONE).at(order.threads[*warp].time),
                    awaited.clone()?,
                ))
            });
            let diagnostic = deadlock::diagnostic(waiting, lines);
            let at = diagnostic.marks[0].at;
            reporter.report(DedupKey::new(&deadlock::RULE, at, at), |_| diagnostic);
        } else {
            reporter.observations.stopped = Some((reporter.origin(), lines));
        }
    }

    /// The places, with those of one block that are alike together.
    fn groups(&self, order: &Order) -> impl Iterator<Item = &[Whereabouts]> {
        let geometry = order.threads.geometry;
        self.places.chunk_by(move |a, b| {
            (geometry.rank_of(a.warp), a.site, &a.awaited) == (geometry.rank_of(b.warp), b.site, &b.awaited)
        })
    }

    fn lines(&self, order: &Order, reporter: &Reporter) -> Vec<String> {
        let threads = &order.threads;
        let mut lines = Vec::new();
        for group in self.groups(order) {
            let site = name_site(order.program, group[0].site);
            let doing = match &group[0].awaited {
                Some(what) => format!("waiting at {site} for {what}"),
                None if threads[group[0].warp].spinning => format!("spinning at {site}"),
                None => format!("last seen at {site}"),
            };
            let warps: Vec<WarpId> = group.iter().map(|place| place.warp).collect();
            lines.push(format!("{}: {doing}", name_warps(reporter, &warps)));
        }
        for rank in threads.geometry.ranks() {
            let exited: Vec<WarpId> =
                threads.geometry.warps_of(rank).filter(|&warp| threads[warp].has_exited()).collect();
            if !exited.is_empty() {
                lines.push(format!("{}: exited", name_warps(reporter, &exited)));
            }
        }
        lines
    }
}

fn awaited_mbarrier(order: &Order, by: Use, counts_bytes: bool) -> Option<String> {
    order.mbarriers.all.iter().find_map(|barrier| {
        let (_, number) =
            barrier.failing.iter().find(|(wait, _)| wait.site == by.site && wait.shares_a_thread(by))?;
        let phase = barrier.phase(*number)?;
        let counts_bytes = counts_bytes && !phase.bytes_unknown;
        let may_lack_bytes = !counts_bytes || phase.delivered != phase.expected;
        (phase.number == barrier.closed() || may_lack_bytes)
            .then(|| deadlock::mbarrier(&PhaseFacts::of(barrier, phase), counts_bytes))
    })
}

fn awaited_threads(order: &Order, by: Use) -> Option<String> {
    let threads = &order.threads;
    if !threads[by.warp].blocked.overlaps(by.lanes) {
        return None;
    }
    let mut generations = order.named_barriers[threads.geometry.rank_of(by.warp).index()].open.iter();
    if let Some(generation) =
        generations.find(|open| open.members.iter().any(|member| member.by.shares_a_thread(by)))
    {
        let count =
            if generation.count == 0 { threads.geometry.threads_per_block() } else { generation.count };
        return Some(format!(
            "barrier {}: {} of {count} threads have arrived",
            generation.barrier.0, generation.arrived
        ));
    }
    if let Some(open) =
        order.syncwarps.open.iter().find(|open| open.warp == by.warp && open.arrived.overlaps(by.lanes))
    {
        let missing = open.members & !(open.arrived | threads[by.warp].gone);
        return Some(format!("__syncwarp: lanes {:#010x} have not arrived", missing.0));
    }
    if order.cluster_barrier.attendance.get(by.warp.index()).is_some_and(|own| own.waiting.overlaps(by.lanes))
    {
        let missing = order.cluster_barrier.missing(threads).count();
        return Some(format!("the cluster's barrier: {missing} warps have not arrived"));
    }
    Some("a wgmma that the rest of its warpgroup has not issued".into())
}

/// "block (0,0,0), warps 0, 1, 2", for warps of one block.
fn name_warps(reporter: &Reporter, warps: &[WarpId]) -> String {
    let numbers: Vec<String> =
        warps.iter().map(|&warp| reporter.geometry.number_of(warp).to_string()).collect();
    let [x, y, z] = reporter.who(warps[0], Lanes::NONE).block;
    format!("block ({x},{y},{z}), warp{} {}", if warps.len() > 1 { "s" } else { "" }, numbers.join(", "))
}
