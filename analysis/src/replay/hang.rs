//! Says where the warps of a cluster that never finished were, and what they waited for.

use super::Cluster;
use super::silent::ENTRY;
use crate::rules::DedupKey;
use crate::rules::{Family, deadlock};
use crate::trace::name_site;
use crate::trace::program::SiteId;

/// What some lanes of a warp were last doing.
struct Whereabouts {
    w: usize,
    site: SiteId,
    /// What they wait for, if that cannot come unless another warp moves.
    stuck: Option<String>,
}

impl Cluster<'_> {
    fn whereabouts(&self) -> Vec<Whereabouts> {
        let live = self.warps.iter().enumerate().flat_map(|(w, warp)| {
            warp.last
                .iter()
                .filter(|(lanes, _)| lanes & !warp.gone != 0)
                .map(move |&(lanes, site)| (w, lanes, site & !ENTRY))
        });
        live.map(|(w, lanes, site)| Whereabouts { w, site, stuck: self.awaited(w, lanes, site) }).collect()
    }

    fn awaited(&self, w: usize, lanes: u32, site: SiteId) -> Option<String> {
        for barrier in &self.mbarriers.all {
            let own = barrier.failing.iter().find(|(wait, _)| {
                wait.site == site && wait.at.actor as usize == w && wait.at.lanes & lanes != 0
            });
            let Some(phase) = own.and_then(|(_, number)| barrier.phase(*number)) else { continue };
            let facts = barrier.facts(phase);
            let lacks_bytes = !self.counts_bytes(phase) || phase.delivered != phase.expected;
            if phase.number == barrier.closed() || lacks_bytes {
                return Some(deadlock::mbarrier(&facts, self.counts_bytes(phase)));
            }
        }
        if self.warps[w].blocked & lanes == 0 {
            return None;
        }
        let waits_in = |generation: &&super::block_barrier::Generation| {
            generation.members.iter().any(|member| member.w == w && member.lanes & lanes != 0)
        };
        Some(if let Some(generation) = self.blocks[self.rank_of(w)].open.iter().find(waits_in) {
            let count =
                if generation.count == 0 { 32 * self.warps_per_block as u32 } else { generation.count };
            format!("barrier {}: {} of {count} threads have arrived", generation.id, generation.arrived)
        } else if let Some((members, arrived)) =
            self.warps[w].converging.iter().find(|(_, arrived)| arrived & lanes != 0)
        {
            format!("__syncwarp: lanes {:#010x} have not arrived", members & !(arrived | self.warps[w].gone))
        } else if self.peers.arrived.get(w).is_some_and(|(_, waiting)| waiting & lanes != 0) {
            let missing = self
                .peers
                .arrived
                .iter()
                .zip(&self.warps)
                .filter(|((arrived, _), warp)| arrived | warp.gone != u32::MAX);
            format!("the cluster's barrier: {} warps have not arrived", missing.count())
        } else {
            "a wgmma that the rest of its warpgroup has not issued".into()
        })
    }

    /// Whether every live warp waits for another. The other lanes of a warp that waits are taken to
    /// stand where they would rejoin it, which leaves no row.
    pub(super) fn is_deadlocked(&self) -> bool {
        let places = self.whereabouts();
        let waits = |w: usize| places.iter().any(|place| place.w == w && place.stuck.is_some());
        let at_mbarrier = |w: usize| {
            places.iter().any(|place| place.w == w && place.stuck.is_some() && self.warps[w].blocked == 0)
        };
        let all_wait = |w: usize| places.iter().all(|place| place.w != w || place.stuck.is_some());
        !self.is_finished()
            && (0..self.warps.len())
                .all(|w| self.warps[w].gone == u32::MAX || at_mbarrier(w) || (waits(w) && all_wait(w)))
    }

    pub(super) fn judge_stop(&mut self) {
        if self.is_finished() {
            return;
        }
        let mut places = self.whereabouts();
        let warps_per_block = self.warps_per_block;
        places.sort_by_key(|place| (place.w / warps_per_block, place.stuck.is_none(), place.site));
        let alike = |a: &Whereabouts, b: &Whereabouts| {
            (a.w / warps_per_block, a.site, &a.stuck) == (b.w / warps_per_block, b.site, &b.stuck)
        };
        let mut lines = Vec::new();
        for group in places.chunk_by(alike) {
            let (first, site) = (&group[0], name_site(self.program, group[0].site));
            let doing = match &first.stuck {
                Some(what) => format!("waiting at {site} for {what}"),
                None if self.warps[first.w].spinning => format!("spinning at {site}"),
                None => format!("last seen at {site}"),
            };
            lines.push(format!("{}: {doing}", self.name_warps(group.iter().map(|place| place.w))));
        }
        for warps in (0..self.blocks.len()).map(|rank| self.warps_of(rank)) {
            let mut exited = warps.filter(|&w| self.warps[w].gone == u32::MAX).peekable();
            lines.extend(exited.peek().is_some().then(|| format!("{}: exited", self.name_warps(exited))));
        }

        let deadlocked = self.is_deadlocked();
        let mut causes =
            self.observations.diagnostics.iter_mut().filter(|(key, _)| key.rule.family == Family::Barrier);
        if let Some((_, cause)) = causes.next() {
            cause.example.notes.extend(lines);
        } else if deadlocked {
            let who = |w: usize| self.who(w, 0).at(self.warps[w].time);
            let waiting = places
                .chunk_by(alike)
                .filter_map(|group| Some((group[0].site, who(group[0].w), group[0].stuck.clone()?)));
            let diagnostic = deadlock::diagnostic(waiting, lines);
            self.report(
                DedupKey::new(&deadlock::RULE, diagnostic.marks[0].at, diagnostic.marks[0].at),
                |_| diagnostic,
            );
        } else {
            self.observations.stopped = Some((self.origin(), lines));
        }
    }

    /// "block (0,0,0), warps 0, 1, 2", for warps of one block.
    fn name_warps(&self, warps: impl Iterator<Item = usize>) -> String {
        let warps: Vec<usize> = warps.collect();
        let numbers: Vec<String> = warps.iter().map(|w| (w % self.warps_per_block).to_string()).collect();
        let [x, y, z] = self.who(warps[0], 0).block;
        format!("block ({x},{y},{z}), warp{} {}", if warps.len() > 1 { "s" } else { "" }, numbers.join(", "))
    }
}
