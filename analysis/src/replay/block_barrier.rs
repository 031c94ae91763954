//! `__syncwarp`, `__syncthreads`, named barriers, and the exits that they do not wait for.
//!
//! A warp arrives at a barrier once all its lanes that have not exited have, and then counts for 32.

use std::sync::Arc;

use smallvec::SmallVec;
use warptrace_schema::{Event, Kind, flags};

use super::Cluster;
use super::clock::Clock;
use crate::rules::DedupKey;
use crate::rules::{Family, bad_syncwarp_mask, barrier_count_mismatch, divergent_barrier};
use crate::trace::program::SiteId;

#[derive(Clone, Copy)]
pub struct Member {
    pub w: usize,
    pub lanes: u32,
    pub site: SiteId,
    pub waits: bool,
    aligned: bool,
    /// Whether its warp has been counted.
    counted: bool,
}

/// The arrivals at a barrier since it last let its threads go.
pub struct Generation {
    pub id: u32,
    /// The threads that it waits for; 0 for all.
    pub count: u32,
    pub arrived: u32,
    pub members: Vec<Member>,
    clock: Clock,
}

#[derive(Default)]
pub struct Block {
    pub open: SmallVec<[Generation; 1]>,
    exited_warps: u32,
    /// The members of the last whole-block generation, if they were not all at one line.
    mismatched: Vec<Member>,
    /// A member that was alone at its barrier, and one whose barrier it then came to alone as well.
    skew: Option<(Member, Member)>,
}

impl Block {
    /// Whether nothing about its barriers carries over to the next one.
    pub fn is_settled(&self) -> bool {
        self.open.is_empty() && self.mismatched.is_empty()
    }
}

impl Cluster<'_> {
    pub(super) fn syncwarp(&mut self, w: usize, event: &Event) {
        let strangers = event.mask & !event.value;
        if strangers != 0 {
            let key = DedupKey::new(&bad_syncwarp_mask::RULE, event.site, event.site);
            self.report(key, |this| {
                bad_syncwarp_mask::diagnostic(event.site, this.who(w, strangers), event.value)
            });
        }
        let (warp, lanes) = (&mut self.warps[w], event.mask & event.value);
        warp.blocked |= lanes;
        match warp.converging.iter_mut().find(|(members, _)| *members == event.value) {
            Some((_, arrived)) => *arrived |= lanes,
            None => warp.converging.push((event.value, lanes)),
        }
        self.converge_where(w, |members, present| members & !present == 0);
    }

    /// Completes each `__syncwarp` for whose members and present or exited lanes `ready` says so.
    fn converge_where(&mut self, w: usize, ready: impl Fn(u32, u32) -> bool) {
        let warp = &mut self.warps[w];
        while let Some(index) =
            warp.converging.iter().position(|&(members, arrived)| ready(members, arrived | warp.gone))
        {
            let (members, arrived) = warp.converging.swap_remove(index);
            warp.converge(members);
            warp.blocked &= !arrived;
        }
    }

    pub(super) fn block_barrier(&mut self, w: usize, event: &Event) {
        let rank = self.rank_of(w);
        let open = &mut self.blocks[rank].open;
        let index = open.iter().position(|generation| generation.id == event.barrier).unwrap_or_else(|| {
            open.push(Generation {
                id: event.barrier,
                count: event.value,
                arrived: 0,
                members: Vec::new(),
                clock: Clock::default(),
            });
            open.len() - 1
        });
        let (generation, waits) = (&mut open[index], event.kind == Kind::BarrierSync);
        let aligned = event.flags & flags::UNALIGNED == 0;
        generation.members.push(Member {
            w,
            lanes: event.mask,
            site: event.site,
            waits,
            aligned,
            counted: false,
        });
        // A whole-block barrier gathers all clocks at its end instead.
        if generation.count != 0 || !waits {
            self.warps[w].release(event.mask, &mut generation.clock);
        }
        if waits {
            self.warps[w].blocked |= event.mask;
        }
        let threads = |count: u32| if count == 0 { 32 * self.warps_per_block as u32 } else { count };
        if threads(generation.count) != threads(event.value) {
            let (first, count) = (generation.members[0], threads(generation.count));
            let counts = [
                (event.site, self.who(w, 0), threads(event.value)),
                (first.site, self.who(first.w, 0), count),
            ];
            let key = DedupKey::new(&barrier_count_mismatch::RULE, event.site, first.site);
            self.report(key, |_| barrier_count_mismatch::diagnostic(event.barrier, counts));
        }
        self.recount(w, index);
    }

    pub(super) fn exit(&mut self, w: usize, lanes: u32) {
        self.retire(w, lanes);
        self.converge_where(w, |members, present| members & !present == 0);
        for index in (0..self.blocks[self.rank_of(w)].open.len()).rev() {
            self.recount(w, index);
        }
        self.recount_cluster_barrier();
    }

    /// Marks lanes as exited.
    pub(super) fn retire(&mut self, w: usize, lanes: u32) {
        let (rank, warp) = (self.rank_of(w), &mut self.warps[w]);
        if warp.gone != u32::MAX && warp.gone | lanes == u32::MAX {
            self.blocks[rank].exited_warps += 1;
            self.live_warps -= 1;
        }
        warp.gone |= lanes;
    }

    /// Counts a warp if it has arrived, and completes the generation if that was the last.
    fn recount(&mut self, w: usize, index: usize) {
        let (rank, all) = (self.rank_of(w), 32 * self.warps_per_block as u32);
        let block = &mut self.blocks[rank];
        let generation = &mut block.open[index];
        let own = |member: &&mut Member| member.w == w && !member.counted;
        let lanes = generation.members.iter_mut().filter(own).fold(0, |lanes, member| lanes | member.lanes);
        if lanes != 0 && lanes | self.warps[w].gone == u32::MAX {
            generation.members.iter_mut().filter(own).for_each(|member| member.counted = true);
            generation.arrived += 32;
        }
        // A warp that arrives without waiting and then exits must not count twice.
        let left = || {
            generation
                .members
                .iter()
                .filter(|member| !member.waits && self.warps[member.w].gone == u32::MAX)
                .count() as u32
        };
        let complete = match generation.count {
            count if count != 0 && count < all => generation.arrived >= count,
            count => generation.arrived + 32 * block.exited_warps.saturating_sub(left()) >= count.max(all),
        };
        if complete && generation.arrived > 0 {
            self.complete(rank, index);
        }
    }

    fn complete(&mut self, rank: usize, index: usize) {
        let Generation { count, members, mut clock, .. } = self.blocks[rank].open.swap_remove(index);
        members
            .iter()
            .filter(|member| member.waits)
            .for_each(|member| self.warps[member.w].blocked &= !member.lanes);
        let everyone = count == 0 || count as usize >= 32 * self.warps_per_block;
        let alive: u32 = self.warps[self.warps_of(rank)].iter().map(|warp| (!warp.gone).count_ones()).sum();
        if everyone
            && members
                .iter()
                .filter(|member| member.waits)
                .map(|member| member.lanes.count_ones())
                .sum::<u32>()
                == alive
        {
            if count == 0 {
                self.watch_for_skew(rank, members);
            }
            return self.meet_as_block(rank);
        }
        members
            .iter()
            .filter(|member| member.waits)
            .for_each(|member| self.warps[member.w].release(member.lanes, &mut clock));
        if everyone {
            self.warps[self.warps_of(rank)].iter().for_each(|warp| warp.release(warp.gone, &mut clock));
        }
        let clock = Arc::new(clock);
        members
            .iter()
            .filter(|member| member.waits)
            .for_each(|member| self.warps[member.w].adopt(member.lanes, clock.clone()));
    }

    /// Lets every thread of a block know all that the others do.
    pub(super) fn meet_as_block(&mut self, rank: usize) {
        let warps = self.warps_of(rank);
        let clock = Arc::new(self.everything(warps.clone()));
        self.warps[warps].iter_mut().for_each(|warp| warp.adopt(u32::MAX, clock.clone()));
        if self.blocks.len() == 1 {
            self.shadow.set_floor(clock);
            self.watch.iter_mut().for_each(|watch| watch.meet(self.program));
            self.reach_quiet();
        }
    }

    /// Threads at different barriers may be running different code that pairs up well. It does not if
    /// some then come, alone, to the barrier that the others have already passed.
    fn watch_for_skew(&mut self, rank: usize, members: Vec<Member>) {
        let place = |member: &Member| self.program.site(member.site).place;
        let same_thread = |a: &Member, b: &Member| a.w == b.w && a.lanes & b.lanes != 0;
        let block = &mut self.blocks[rank];
        let earlier = std::mem::take(&mut block.mismatched);
        block.skew = block.skew.or_else(|| {
            members.iter().find_map(|now| {
                let before =
                    earlier.iter().find(|before| same_thread(before, now) && place(before) != place(now))?;
                let mut ahead = earlier.iter().filter(|other| other.site == now.site);
                let came_again = |other: &Member| {
                    members.iter().any(|again| same_thread(again, other) && place(again) == place(now))
                };
                (!ahead.clone().any(came_again)).then_some((*before, *ahead.next()?))
            })
        });
        if members.iter().any(|member| place(member) != place(&members[0])) {
            block.mismatched = members;
        }
    }

    pub(super) fn judge_divergence(&mut self) {
        let races = self.observations.diagnostics.keys().any(|key| key.rule.family == Family::Race);
        for rank in 0..self.blocks.len() {
            // `barrier.sync` may pair up as it likes, and without lines a barrier may just be duplicated.
            let certain = |member: &Member| member.aligned && self.program.site(member.site).row.line != 0;
            if let Some((behind, ahead)) =
                self.blocks[rank].skew.filter(|(a, b)| races || (certain(a) && certain(b)))
            {
                let sides = [behind, ahead].map(|member| (member.site, self.who(member.w, member.lanes)));
                self.report(DedupKey::new(&divergent_barrier::RULE, behind.site, ahead.site), |_| {
                    divergent_barrier::diagnostic(sides)
                });
            }
        }
    }

    pub(super) fn force_block_barriers(&mut self, w: usize) {
        self.converge_where(w, |_, _| true);
        let rank = self.rank_of(w);
        let holds =
            |generation: &Generation| generation.members.iter().any(|member| member.w == w && member.waits);
        while let Some(index) = self.blocks[rank].open.iter().position(holds) {
            self.complete(rank, index);
        }
    }
}
