//! Judges how mbarriers are used.
//!
//! One mistake with a barrier shows in several ways: too low a count also lets a phase run ahead, and
//! a barrier that is not there also hangs. A cluster reports only the likeliest cause that it has.

use super::Cluster;
use super::mbarrier::{Barrier, Phase, Use};
use super::pieces::{self, LINE, Piece};
use super::shadow::{Access, SHARED};
use crate::Rule;
use crate::rules::*;
use crate::rules::{DedupKey, Diagnostic, Who};
use crate::trace::program::SiteId;
use crate::trace::unchecked;

/// From the likeliest cause to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Lifetime,
    Bytes,
    Stale,
    Surplus,
    Overrun,
    Starved,
}

pub struct Suspicion {
    rank: Rank,
    diagnostics: Vec<(DedupKey, Diagnostic)>,
}

/// What a finding says of a phase.
pub struct PhaseFacts {
    pub address: u32,
    pub number: u32,
    pub init: Option<SiteId>,
    pub count: u32,
    pub arrivals: u32,
    pub arrivers: Vec<SiteId>,
    pub expected: u64,
    pub delivered: u64,
    pub expecting: Vec<SiteId>,
    pub copying: Vec<SiteId>,
}

impl PhaseFacts {
    pub fn name(&self) -> String {
        format!("the mbarrier is at shared address {:#x}", self.address)
    }
}

impl Barrier {
    pub fn facts(&self, phase: &Phase) -> PhaseFacts {
        let mut arrivers: Vec<SiteId> = phase.arrivers.iter().map(|arrival| arrival.site).collect();
        arrivers.sort_unstable();
        arrivers.dedup();
        PhaseFacts {
            address: self.address & 0xff_ffff,
            number: phase.number,
            init: self.init.map(|init| init.site),
            count: self.count.unwrap_or(0),
            arrivals: phase.arrivals,
            arrivers,
            expected: phase.expected,
            delivered: phase.delivered,
            expecting: phase.expecting.to_vec(),
            copying: phase.copying.to_vec(),
        }
    }
}

impl Cluster<'_> {
    fn user(&self, used: Use) -> (SiteId, Who) {
        (used.site, self.who(used.at.actor as usize, used.at.lanes).at(used.at.time))
    }

    fn knows(&self, user: Use, other: Use) -> u32 {
        self.warps[user.at.actor as usize].known(user.at.lanes, other.at)
    }

    #[cold]
    fn suspect(
        &mut self,
        rank: Rank,
        rule: &'static Rule,
        site: SiteId,
        describe: impl FnOnce(&Self) -> Diagnostic,
    ) {
        let key = DedupKey::new(rule, site, site);
        let outranked = |old: &Suspicion| {
            old.rank < rank || (old.rank == rank && old.diagnostics.iter().any(|known| known.0 == key))
        };
        if self.watch.is_none()
            && self.program.wants(rule)
            && !self.mbarriers.suspicion.as_ref().is_some_and(outranked)
        {
            let diagnostic = describe(self);
            let kept = self.mbarriers.suspicion.take().filter(|old| old.rank == rank);
            self.mbarriers
                .suspicion
                .insert(kept.unwrap_or(Suspicion { rank, diagnostics: Vec::new() }))
                .diagnostics
                .push((key, diagnostic));
        }
    }

    pub(super) fn check_lifetime(&mut self, index: usize, used: Use) {
        let barrier = &mut self.mbarriers.all[index];
        match (barrier.init, barrier.invalidated) {
            (_, Some(site)) => {
                self.suspect(Rank::Lifetime, &barrier_invalidated::RULE, site, |this| {
                    barrier_invalidated::diagnostic(this.user(used), site)
                });
            }
            (None, _) => _ = barrier.early.get_or_insert(used),
            (Some(init), _) if self.knows(used, init) == 0 => self.suspect_uninitialised(used, Some(init)),
            _ => {}
        }
    }

    pub(super) fn check_init(&mut self, index: usize, init: Use) {
        if let Some(used) = self.mbarriers.all[index].early.take() {
            self.suspect_uninitialised(used, Some(init));
        }
    }

    fn suspect_uninitialised(&mut self, used: Use, init: Option<Use>) {
        self.suspect(Rank::Lifetime, &barrier_not_initialised::RULE, init.unwrap_or(used).site, |this| {
            barrier_not_initialised::diagnostic(this.user(used), init.map(|init| this.user(init)))
        });
    }

    /// Checks that a write leaves live barriers alone.
    #[inline]
    pub(super) fn check_barrier_bytes(&mut self, first_line: u64, pieces: &[(i64, Piece)], access: &Access) {
        if self.mbarriers.all.is_empty() {
            return;
        }
        let [first, last] = pieces::ends(first_line, pieces);
        let line_of = |barrier: &Barrier| (SHARED | u64::from(barrier.address)) / LINE;
        let from = self.mbarriers.all.partition_point(|barrier| line_of(barrier) < first);
        let near =
            from..from + self.mbarriers.all[from..].partition_point(|barrier| line_of(barrier) <= last);
        for (offset, piece) in pieces.iter().take_while(|_| !near.is_empty()) {
            let hit = self.mbarriers.all[near.clone()].iter().find(|barrier| {
                line_of(barrier) == first_line.wrapping_add_signed(*offset)
                    && barrier.invalidated.is_none()
                    && piece.bytes() >> (u64::from(barrier.address) % LINE) & 0xff != 0
            });
            // Before sm_90 the barrier's own operations are stores and atomics.
            if let Some(init) = hit
                .and_then(|barrier| barrier.init)
                .filter(|_| self.program.kernel_of(self.launch).arch >= 90)
            {
                self.suspect(Rank::Lifetime, &barrier_overwritten::RULE, access.site, |this| {
                    barrier_overwritten::diagnostic(
                        Party::new(access, this.who(access.issuer.into(), 0)),
                        init.site,
                    )
                });
            }
        }
    }

    /// An arrival that is not ordered after the last phase could have counted towards it.
    pub(super) fn check_arrival(&mut self, index: usize, arrival: Use) {
        let barrier = &self.mbarriers.all[index];
        let Some(last) = barrier.phases.get(1).filter(|last| barrier.count.is_some() && !last.has_drops)
        else {
            return;
        };
        let knows_end = self.warps[arrival.at.actor as usize]
            .known(arrival.at.lanes, barrier.after(barrier.closed()))
            != 0;
        let place = |used: &Use| self.program.site(used.site).place;
        if knows_end || last.arrivers.iter().all(|old| self.knows(arrival, *old) != 0) {
            return;
        }
        let came_round = last.arrivers.iter().any(|old| {
            old.at.actor == arrival.at.actor
                && old.at.lanes & arrival.at.lanes != 0
                && place(old) == place(&arrival)
        });
        if came_round {
            self.suspect(Rank::Overrun, &phase_overrun::RULE, arrival.site, |this| {
                let barrier = &this.mbarriers.all[index];
                phase_overrun::early_arrival(this.user(arrival), &barrier.facts(&barrier.phases[1]))
            });
        } else {
            self.suspect_surplus(index, arrival, 1);
        }
    }

    /// `age` counts back from the open phase to the one that has its arrivals without this one.
    pub(super) fn suspect_surplus(&mut self, index: usize, arrival: Use, age: usize) {
        let site = self.mbarriers.all[index].init.unwrap_or(arrival).site;
        self.suspect(Rank::Surplus, &surplus_arrival::RULE, site, |this| {
            let barrier = &this.mbarriers.all[index];
            surplus_arrival::diagnostic(this.user(arrival), &barrier.facts(&barrier.phases[age]))
        });
    }

    /// Whether a phase's bytes can be judged.
    pub(super) fn counts_bytes(&self, phase: &Phase) -> bool {
        !phase.bytes_unknown && !self.features.untraced_bytes
    }

    /// Judges a closed phase, to which nothing more can be added.
    pub(super) fn judge_phase(&mut self, index: usize, age: usize) {
        let barrier = &self.mbarriers.all[index];
        let (phase, counted) = (&barrier.phases[age], barrier.count.is_some());
        if !counted {
            return;
        }
        self.observations.barrier_phases += 1;
        let (short, exact) = (phase.delivered < phase.expected, self.counts_bytes(phase));
        let waiter =
            barrier.failing.iter().find(|(_, number)| *number == phase.number).map(|(wait, _)| *wait);
        let wrong =
            exact && (phase.delivered > phase.expected || (short && !phase.observed && waiter.is_some()));
        let unordered = phase.passed.iter().find(|(wait, _)| phase.clock.order.known(wait.at) == 0);
        let unordered = unordered.copied().filter(|_| !phase.has_drops && (phase.observed || !short));
        let has_bytes = !phase.copying.is_empty() || !phase.expecting.is_empty();
        let unknown = has_bytes && (!exact || (short && phase.observed));
        let first = phase.expecting.first().or(phase.copying.first()).copied();
        self.count_unchecked(&unchecked::UNKNOWN_BARRIER_BYTES, unknown.into());
        let facts = |this: &Self| this.mbarriers.all[index].facts(&this.mbarriers.all[index].phases[age]);
        if let Some(site) = first.filter(|_| wrong) {
            self.suspect(Rank::Bytes, &expected_bytes_mismatch::RULE, site, |this| {
                expected_bytes_mismatch::diagnostic(&facts(this), waiter.map(|wait| this.user(wait)))
            });
        }
        match unordered {
            Some((wait, true)) => {
                self.suspect(Rank::Stale, &stale_phase_wait::RULE, wait.site, |this| {
                    stale_phase_wait::diagnostic(this.user(wait), &facts(this))
                });
            }
            Some((wait, false)) => {
                self.suspect(Rank::Overrun, &phase_overrun::RULE, wait.site, |this| {
                    phase_overrun::diagnostic(this.user(wait), &facts(this))
                });
            }
            None => {}
        }
    }

    pub(super) fn judge_remaining_phases(&mut self, index: usize) {
        (1..self.mbarriers.all[index].phases.len()).rev().for_each(|age| self.judge_phase(index, age));
    }

    pub(super) fn judge_mbarriers(&mut self) {
        let over = self.is_finished() || self.is_deadlocked();
        for index in 0..self.mbarriers.all.len() {
            // In a cluster that was merely stopped, what a wait lacks may have been about to come.
            let failing =
                if over { Vec::new() } else { std::mem::take(&mut self.mbarriers.all[index].failing) };
            self.judge_remaining_phases(index);
            let barrier = &self.mbarriers.all[index];
            let open = &barrier.phases[0];
            let starved = barrier
                .failing
                .iter()
                .find(|(_, number)| *number == open.number && open.arrivals > 0 && barrier.count.is_some());
            let (starved, init) = (starved.map(|(wait, _)| *wait), barrier.init);
            if let Some(used) = barrier.early.filter(|_| self.program.kernel_of(self.launch).arch >= 90) {
                self.suspect_uninitialised(used, None);
            }
            if let Some(wait) = starved {
                self.suspect(Rank::Starved, &missing_arrival::RULE, init.unwrap_or(wait).site, |this| {
                    let barrier = &this.mbarriers.all[index];
                    missing_arrival::diagnostic(this.user(wait), &barrier.facts(&barrier.phases[0]))
                });
            }
            self.mbarriers.all[index].failing.extend(failing);
        }
        for (key, diagnostic) in
            self.mbarriers.suspicion.take().into_iter().flat_map(|suspicion| suspicion.diagnostics)
        {
            self.report(key, |_| diagnostic);
        }
    }
}
