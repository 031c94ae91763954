//! Judges how mbarriers are used. A barrier whose count is not known is judged only for its lifetime.

use super::PhaseFacts;
use super::suspicions::{Cause, Suspicions};
use crate::detect::pieces::{LINE, Pieces, bits};
use crate::order::assumptions::DROPS_ARE_TIMELY;
use crate::order::sync::mbarrier::{Arrival, Mbarrier, Passed, Phase};
use crate::order::{Access, MbarrierNotice, Notes, Order, Threads, Use};
use crate::rules::reporter::Reporter;
use crate::rules::*;
use crate::trace::unchecked::UNKNOWN_BARRIER_BYTES;
use crate::trace::{Kernel, SiteId};

const BARRIER_BYTES: u64 = 8;

pub struct MbarrierChecks {
    suspicions: Suspicions,
    /// Before sm_90 a barrier is software, whose own operations are stores and atomics.
    is_hardware: bool,
    /// Whether every change to the bytes that a barrier expects is known.
    counts_bytes: bool,
    judged_phases: u64,
}

/// One barrier, with all that is needed to judge it.
struct Case<'a, 'b> {
    threads: &'a Threads<'a>,
    barrier: &'a Mbarrier,
    reporter: &'a Reporter<'a>,
    notes: &'a mut Notes<'b>,
    checks: &'a mut MbarrierChecks,
}

impl MbarrierChecks {
    pub fn new(kernel: &Kernel) -> Self {
        Self {
            suspicions: Suspicions::default(),
            is_hardware: kernel.arch >= 90,
            counts_bytes: !kernel.features.untraced_bytes,
            judged_phases: 0,
        }
    }

    pub fn counts_bytes(&self) -> bool {
        self.counts_bytes
    }

    pub fn stop_counting_bytes(&mut self) {
        self.counts_bytes = false;
    }

    #[inline(always)]
    pub fn notice(
        &mut self,
        threads: &Threads,
        barrier: &Mbarrier,
        notice: MbarrierNotice,
        reporter: &Reporter,
        notes: &mut Notes,
    ) {
        let mut case = Case { threads, barrier, reporter, notes, checks: self };
        match notice {
            MbarrierNotice::Initialising(by) => case.check_init(by),
            MbarrierNotice::Using(by) => case.check_lifetime(by),
            MbarrierNotice::Arriving(by) => case.check_arrival(by),
            MbarrierNotice::Overfull(by) => case.suspect_surplus(by, &barrier.phases[0]),
            MbarrierNotice::Retiring(age) => case.judge_phase(&barrier.phases[age], &barrier.failing),
            MbarrierNotice::Counted(..) => {}
        }
    }

    /// `barriers` are in the order of their addresses.
    pub fn check_write(
        &mut self,
        barriers: &[Mbarrier],
        pieces: Pieces,
        access: &Access,
        reporter: &Reporter,
    ) {
        let [first, last] = pieces.ends();
        let line_of = |barrier: &Mbarrier| u64::from(barrier.address.0) / LINE;
        let near = barriers[barriers.partition_point(|barrier| line_of(barrier) < first)..].iter();
        for barrier in near.take_while(|barrier| self.is_hardware && line_of(barrier) <= last) {
            let bytes = bits(u64::from(barrier.address.0) % LINE, BARRIER_BYTES);
            if let (Some(init), None) = (barrier.init, barrier.invalidated)
                && pieces.iter().any(|(line, piece)| line == line_of(barrier) && piece.bytes() & bytes != 0)
            {
                let key = DedupKey::new(&barrier_overwritten::RULE, access.site, init.site);
                self.suspicions.add(reporter, (Cause::Lifetime, barrier.address), key, || {
                    barrier_overwritten::diagnostic(reporter.party(access), init.site)
                });
            }
        }
    }

    /// `is_over` says that no thread can go on. In a cluster that was merely stopped, what a wait lacks may have been
    /// about to come.
    pub fn finish(mut self, order: &Order, is_over: bool, reporter: &mut Reporter, notes: &mut Notes) {
        for barrier in &order.mbarriers.all {
            let mut case = Case { threads: &order.threads, barrier, reporter, notes, checks: &mut self };
            case.judge_end(if is_over { &barrier.failing } else { &[] });
        }
        reporter.observations.barrier_phases += self.judged_phases;
        self.suspicions.report(reporter);
    }
}

impl Case<'_, '_> {
    fn suspect(
        &mut self,
        cause: Cause,
        rule: &'static Rule,
        sites: [SiteId; 2],
        describe: impl FnOnce() -> Diagnostic,
    ) {
        let key = DedupKey::new(rule, sites[0], sites[1]);
        self.checks.suspicions.add(self.reporter, (cause, self.barrier.address), key, describe);
    }

    fn check_init(&mut self, init: Use) {
        let Self { barrier, reporter, .. } = *self;
        if let Some(used) = barrier.early {
            self.suspect_uninitialised(used, Some(init));
        }
        // Several threads may well run one init. Once the barrier is in use, another is undefined (PTX ISA,
        // "mbarrier.init").
        let is_in_use = barrier.closed() > 0 || barrier.phases[0].arrivals > 0;
        if let (Some(first), None) = (barrier.init, barrier.invalidated)
            && is_in_use
        {
            self.suspect(Cause::Lifetime, &barrier_overwritten::RULE, [init.site, first.site], || {
                barrier_overwritten::initialised_again(reporter.user(init), first.site)
            });
        }
    }

    #[inline]
    fn check_lifetime(&mut self, used: Use) {
        let Self { threads, barrier, reporter, .. } = *self;
        if let Some(site) = barrier.invalidated {
            self.suspect(Cause::Lifetime, &barrier_invalidated::RULE, [used.site, site], || {
                barrier_invalidated::diagnostic(reporter.user(used), site)
            });
        } else if barrier.init.is_some_and(|init| !threads.knows_has_run(used, init.epoch())) {
            self.suspect_uninitialised(used, barrier.init);
        }
    }

    fn suspect_uninitialised(&mut self, used: Use, init: Option<Use>) {
        let reporter = self.reporter;
        self.suspect(
            Cause::Lifetime,
            &barrier_not_initialised::RULE,
            [used.site, init.unwrap_or(used).site],
            || barrier_not_initialised::diagnostic(reporter.user(used), init.map(|init| reporter.user(init))),
        );
    }

    /// Whether something that looks wrong in a phase is excused, because a thread drops out in it.
    fn is_excused(&mut self, phase: &Phase, site: SiteId) -> bool {
        phase.has_drops && self.notes.assume(&DROPS_ARE_TIMELY, site)
    }

    /// An arrival that is not ordered after the last phase could have counted towards it.
    fn check_arrival(&mut self, arrival: Use) {
        let Self { threads, barrier, reporter, .. } = *self;
        let (Some(last), Some(_)) = (barrier.phases.get(1), barrier.count) else { return };
        if threads.knows_has_run(arrival, barrier.after(barrier.closed()))
            || last.arrivers.iter().all(|old| threads.knows_has_run(arrival, old.issued))
        {
            return;
        }
        let place = |by: Use| reporter.program.site(by.site).place;
        let came_round = |old: &Arrival| old.by.shares_a_thread(arrival) && place(old.by) == place(arrival);
        if !last.arrivers.iter().any(came_round) {
            self.suspect_surplus(arrival, last);
        } else if !self.is_excused(last, arrival.site) {
            self.suspect(Cause::Overrun, &phase_overrun::RULE, [arrival.site; 2], || {
                phase_overrun::early_arrival(reporter.user(arrival), &PhaseFacts::of(barrier, last))
            });
        }
    }

    /// `phase` has its arrivals without this one. Which arrival is the last depends on timing, so the init names it.
    fn suspect_surplus(&mut self, arrival: Use, phase: &Phase) {
        let Self { barrier, reporter, .. } = *self;
        if !self.is_excused(phase, arrival.site) {
            self.suspect(
                Cause::Surplus,
                &surplus_arrival::RULE,
                [barrier.init.unwrap_or(arrival).site; 2],
                || surplus_arrival::diagnostic(reporter.user(arrival), &PhaseFacts::of(barrier, phase)),
            );
        }
    }

    /// Judges a closed phase, to which nothing more can be added. `failing` are the waits that have not passed.
    fn judge_phase(&mut self, phase: &Phase, failing: &[(Use, u32)]) {
        if self.barrier.count.is_some() {
            self.checks.judged_phases += 1;
            self.judge_bytes(phase, waiter_for(phase, failing));
            self.judge_waits(phase);
        }
    }

    fn judge_bytes(&mut self, phase: &Phase, waiter: Option<Use>) {
        let Self { barrier, reporter, .. } = *self;
        let Some(&site) = phase.expecting.first().or(phase.copying.first()) else { return };
        let is_short = phase.delivered < phase.expected;
        // A phase that the hardware completed has had its bytes, from something that left no row.
        if phase.bytes_unknown || !self.checks.counts_bytes || (is_short && phase.observed) {
            self.notes.unchecked(&UNKNOWN_BARRIER_BYTES, site);
        } else if phase.delivered > phase.expected || (is_short && waiter.is_some()) {
            self.suspect(Cause::Bytes, &expected_bytes_mismatch::RULE, [site; 2], || {
                expected_bytes_mismatch::diagnostic(
                    &PhaseFacts::of(barrier, phase),
                    waiter.map(|by| reporter.user(by)),
                )
            });
        }
    }

    /// A wait that passed during a phase must come before the phase's completion, or it could have missed its own.
    fn judge_waits(&mut self, phase: &Phase) {
        let Self { threads, barrier, reporter, .. } = *self;
        let can_complete = phase.observed || phase.delivered >= phase.expected;
        let is_in_time = |wait: &Passed| threads.has_run(&phase.clock.order, wait.by.epoch());
        let Some(&Passed { by, is_stale }) = phase.passed.iter().find(|wait| !is_in_time(wait)) else {
            return;
        };
        if !can_complete || self.is_excused(phase, by.site) {
            return;
        }
        let facts = || PhaseFacts::of(barrier, phase);
        // If the phase does wait for another thread that passed at the same instruction, the parity is as it is meant to be.
        let is_meant = phase.passed.iter().any(|wait| wait.by.site == by.site && is_in_time(wait));
        if is_stale && !is_meant {
            self.suspect(Cause::Stale, &stale_phase_wait::RULE, [by.site; 2], || {
                stale_phase_wait::diagnostic(reporter.user(by), &facts())
            });
        } else {
            self.suspect(Cause::Overrun, &phase_overrun::RULE, [by.site; 2], || {
                phase_overrun::diagnostic(reporter.user(by), &facts())
            });
        }
    }

    fn judge_end(&mut self, failing: &[(Use, u32)]) {
        let Self { barrier, reporter, .. } = *self;
        for phase in barrier.phases.iter().skip(1).rev() {
            self.judge_phase(phase, failing);
        }
        if let Some(used) = barrier.early
            && self.checks.is_hardware
        {
            self.suspect_uninitialised(used, None);
        }
        let open = &barrier.phases[0];
        if let Some(wait) = waiter_for(open, failing)
            && open.arrivals > 0
            && barrier.count.is_some()
        {
            self.suspect(
                Cause::Starved,
                &missing_arrival::RULE,
                [barrier.init.unwrap_or(wait).site; 2],
                || missing_arrival::diagnostic(reporter.user(wait), &PhaseFacts::of(barrier, open)),
            );
        }
    }
}

fn waiter_for(phase: &Phase, failing: &[(Use, u32)]) -> Option<Use> {
    failing.iter().find(|(_, number)| *number == phase.number).map(|(wait, _)| *wait)
}
