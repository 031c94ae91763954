//! Judges shuffles, `__syncwarp`, `__syncthreads` and named barriers.

use smallvec::{SmallVec, smallvec};
use warptrace_schema::volume;

use crate::order::assumptions::BARRIERS_WITHOUT_LINES_MATCH;
use crate::order::sync::named_barrier::{Generation, Member};
use crate::order::{Notes, Use, Warp};
use crate::rules::reporter::Reporter;
use crate::rules::{
    DedupKey, Family, bad_syncwarp_mask, barrier_count_mismatch, divergent_barrier, shuffle_from_absent_lane,
};
use crate::trace::{Geometry, Lanes, Program, Rank};

#[inline(always)]
pub fn check_syncwarp(by: Use, members: Lanes, reporter: &mut Reporter) {
    let strangers = by.lanes & !members;
    if strangers.any() {
        reporter.report(DedupKey::new(&bad_syncwarp_mask::RULE, by.site, by.site), |reporter| {
            bad_syncwarp_mask::diagnostic(by.site, reporter.who(by.warp, strangers), members.0)
        });
    }
}

#[inline(always)]
pub fn check_shuffle(by: Use, warp: &Warp, reporter: &mut Reporter) {
    if !warp.gone.any() {
        return;
    }
    let Some(reduction) = reporter.program.site(by.site).reduction else { return };
    let mut pairs = by.lanes.iter().filter_map(|lane| Some((lane, reduction.partner(lane as u32)? as usize)));
    let Some((lane, partner)) = pairs.find(|&(_, partner)| warp.gone.overlaps(Lanes::one(partner))) else {
        return;
    };
    reporter.report(DedupKey::new(&shuffle_from_absent_lane::RULE, by.site, by.site), |reporter| {
        let who = reporter.who(by.warp, Lanes::one(lane));
        if warp.absent.overlaps(Lanes::one(partner)) {
            shuffle_from_absent_lane::absent(by.site, who, partner, volume(reporter.geometry.launch.block()))
        } else {
            shuffle_from_absent_lane::exited(by.site, who, partner)
        }
    });
}

/// Checks the count that a generation's last member gave against that of its first.
#[inline(always)]
pub fn check_count(generation: &Generation, count: u32, reporter: &mut Reporter) {
    let threads = |count: u32| if count == 0 { reporter.geometry.threads_per_block() } else { count };
    let counts = [count, generation.count].map(threads);
    if let [first, .., last] = &generation.members[..]
        && counts[0] != counts[1]
    {
        reporter.report(
            DedupKey::new(&barrier_count_mismatch::RULE, last.by.site, first.by.site),
            |reporter| {
                let side = |by: Use, count| (by.site, reporter.who(by.warp, Lanes::NONE), count);
                barrier_count_mismatch::diagnostic(
                    generation.barrier.0,
                    [side(last.by, counts[0]), side(first.by, counts[1])],
                )
            },
        );
    }
}

/// Threads at different `__syncthreads` may be running different code that pairs up well. It does not if some then
/// come, alone, to the barrier that the others have already passed.
#[derive(Clone, Default)]
struct Divergence {
    /// The members of the last one, if they were not all at one line.
    mismatched: Vec<Member>,
    /// A member that was behind, and one whose barrier it then came to alone.
    skew: Option<[Member; 2]>,
}

/// By rank.
pub struct BlockChecks(SmallVec<[Divergence; 1]>);

impl BlockChecks {
    pub fn new(geometry: Geometry) -> Self {
        Self(smallvec![Divergence::default(); geometry.blocks.into()])
    }

    pub fn are_settled(&self) -> bool {
        self.0.iter().all(|block| block.mismatched.is_empty())
    }

    pub fn synced(&mut self, program: &Program, rank: Rank, members: &[Member]) {
        let place = |member: &Member| program.site(member.by.site).place;
        let block = &mut self.0[rank.index()];
        let earlier = std::mem::take(&mut block.mismatched);
        if block.skew.is_none() && !earlier.is_empty() {
            block.skew = members.iter().find_map(|now| {
                let behind =
                    earlier.iter().find(|old| old.by.shares_a_thread(now.by) && place(old) != place(now))?;
                let mut ahead = earlier.iter().filter(|old| old.by.site == now.by.site);
                let came_again = |old: &Member| {
                    members.iter().any(|again| again.by.shares_a_thread(old.by) && place(again) == place(now))
                };
                if ahead.clone().any(came_again) { None } else { Some([*behind, *ahead.next()?]) }
            });
        }
        if members
            .iter()
            .any(|member| member.by.site != members[0].by.site && place(member) != place(&members[0]))
        {
            block.mismatched = members.to_vec();
        }
    }

    pub fn finish(&self, reporter: &mut Reporter, notes: &mut Notes) {
        let has_races = reporter.observations.diagnostics.keys().any(|key| key.rule.family == Family::Race);
        for skew @ [behind, ahead] in self.0.iter().filter_map(|block| block.skew) {
            let lacks_lines = skew.iter().any(|member| reporter.program.site(member.by.site).row.line == 0);
            // `barrier.sync` may pair up as it likes.
            let is_harmless = !has_races
                && (!behind.aligned
                    || !ahead.aligned
                    || (lacks_lines && notes.assume(&BARRIERS_WITHOUT_LINES_MATCH, behind.by.site)));
            if !is_harmless {
                reporter.report(
                    DedupKey::new(&divergent_barrier::RULE, behind.by.site, ahead.by.site),
                    |reporter| {
                        divergent_barrier::diagnostic(
                            skew.map(|Member { by, .. }| (by.site, reporter.who(by.warp, by.lanes))),
                        )
                    },
                );
            }
        }
    }
}
