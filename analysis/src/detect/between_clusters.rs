//! Races on global memory between the clusters of one launch.
//!
//! The logged accesses to each line are compared in an order that agrees with happens-before, and
//! [`FlagChains`] says whether two are ordered. A plain write hides the accesses to its bytes that it was compared
//! with. So a race is always reported, but not every line that takes part in it.

use rayon::prelude::*;
use warptrace_schema::Launch;

use super::conflict::{Conflict, class_of, conflict, excuse, volatile_excuse};
use super::flag_chains::{Budget, FlagChains, IndexedLog, Placed};
use super::global_log::{GlobalLog, Suspect};
use super::pieces::first_address;
use super::race::{BrokenFlag, Gap, Race, Side};
use crate::order::assumptions::{AssumptionSet, IMPLICIT_ACQUIRE, READS_SEE_EARLIER_RELEASES};
use crate::order::{Notes, Strength};
use crate::trace::unchecked::{SEARCH_TOO_LONG, TOO_MANY_ACCESSES};
use crate::trace::{Class, Lanes, Program, SiteId, UncheckedKind, Watch};

/// A list gets a [`Watermark`] once so many of its accesses are past the last.
const WATERMARK_STEP: usize = 8;

/// What is the same for all comparisons of a launch.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub program: &'a Program,
    pub launch: &'a Launch,
    pub assumptions: &'a AssumptionSet,
    /// How many steps of search each access pays for.
    pub steps_per_access: i64,
    /// Whether the recording lacks clusters through which others may have been ordered.
    pub is_cut: bool,
}

/// Takes the races that one thread finds. Those of earlier lines are merged first.
pub trait Collector: Default + Send {
    fn race(&mut self, setting: Setting, race: &Race);
    fn merge(&mut self, later: Self);
}

struct Comparison<'a> {
    setting: Setting<'a>,
    chains: FlagChains<'a>,
    /// Whether any log lacks strong reads or releases.
    lacks_flags: bool,
    /// Whether any thread has run a compare-and-swap.
    has_locks: bool,
}

/// What one thread has found.
struct Outcome<'a, C> {
    races: C,
    notes: Notes<'a>,
}

/// The accesses of one class to one line that later ones are compared with.
#[derive(Default)]
struct Kept<'a> {
    /// Each with the bytes that no plain write has touched since.
    accesses: Vec<(Placed<'a>, u128)>,
    /// At least the bytes of all of them.
    bytes: u128,
    /// Whether any of them was volatile.
    has_volatile: bool,
    watermark: Watermark,
}

/// The first `covered` accesses of a list are all released by one flag, by `ticket`. Whoever has acquired that needs
/// no comparison with them. That makes a kernel with grid-wide barriers linear in its accesses, not quadratic.
#[derive(Clone, Copy, Default)]
struct Watermark {
    covered: usize,
    flag: u64,
    ticket: u64,
}

enum Verdict {
    Ordered,
    Unordered,
    Undecided(&'static UncheckedKind),
}

/// Compares the logs of a launch's clusters.
pub fn compare<'a, C: Collector>(setting: Setting<'a>, logs: Vec<GlobalLog>) -> (C, Notes<'a>) {
    let logs = IndexedLog::index_all(setting, logs);
    let lacks_flags = logs.iter().any(|log| log.log.lacks_flags);
    let mut sites = logs.iter().flat_map(|log| log.log.write_hulls.keys());
    let has_locks = sites.any(|&site| setting.program.site(site).is_exchange);
    let comparison = Comparison { setting, chains: FlagChains::new(&logs), lacks_flags, has_locks };

    // Whatever is ordered after an access has seen a later ticket, so this order never goes against happens-before.
    let keyed = logs.par_iter().flat_map_iter(|log| {
        let accesses = log.log.accesses.iter();
        accesses.map(move |logged| ((logged.line, logged.clock.latest_ticket), Placed { logged, log }))
    });
    let mut accesses: Vec<_> = keyed.collect();
    accesses.par_sort_by_key(|(key, _)| *key);

    let new = || Outcome { races: C::default(), notes: Notes::new(setting.assumptions) };
    let of_lines = accesses.par_chunk_by(|a, b| a.0.0 == b.0.0).fold(new, |mut outcome, line| {
        comparison.line(line.iter().map(|(_, placed)| *placed), &mut outcome);
        outcome
    });
    let of_suspects = logs.par_iter().fold(new, |mut outcome, log| {
        comparison.suspects(log, &mut outcome);
        outcome
    });
    let all = of_lines.chain(of_suspects).reduce(new, |mut all, later| {
        all.races.merge(later.races);
        all.notes.assumed.extend(later.notes.assumed);
        all.notes.caveats.add(&later.notes.caveats);
        all
    });
    (all.races, all.notes)
}

impl<'a> Kept<'a> {
    /// How many of the first accesses are known to come before `new`.
    fn ordered_before(&mut self, new: Placed, budget: &mut Budget) -> usize {
        let acquired = &new.logged.clock.acquired;
        let mut mark = self.watermark;
        if self.accesses.len() < WATERMARK_STEP || acquired.is_empty() {
            return 0;
        }
        let mut read = new.log.links(acquired, mark.ticket).find(|read| read.address == mark.flag);
        if read.is_none() {
            mark = Watermark::default();
            read = new.log.links(acquired, 0).next();
        }
        let Some(read) = read else { return 0 };
        mark.flag = read.address;
        while let Some(&(old, bytes)) = self.accesses.get(mark.covered)
            && let Some(ticket) = old.release_for(old.logged.end(bytes), &read, budget)
        {
            mark.covered += 1;
            mark.ticket = mark.ticket.max(ticket);
        }
        if mark.covered >= self.watermark.covered {
            self.watermark = mark;
        }
        mark.covered
    }

    /// A plain write has been compared with the accesses from `first` on, and stands for them from now on.
    fn hide(&mut self, first: usize, bytes: u128) {
        self.accesses
            .extract_if(first.., |(_, left)| {
                *left &= !bytes;
                *left == 0
            })
            .for_each(drop);
        if first < self.watermark.covered {
            self.watermark = Watermark::default();
        }
        if first == 0 {
            self.bytes &= !bytes;
        }
    }
}

impl Comparison<'_> {
    fn line<'p>(&self, accesses: impl Iterator<Item = Placed<'p>>, outcome: &mut Outcome<impl Collector>) {
        let mut kept = <[Kept; 4]>::default();
        let mut budget = Budget(0);
        for new in accesses {
            let bytes = new.logged.bytes();
            let class = class_of(&new.logged.access, false);
            let mut reported = Vec::new();
            let mut undecided = None;
            budget.0 = budget.0.max(0).saturating_add(self.setting.steps_per_access);
            let is_volatile = new.logged.access.is_volatile();
            for rival in Class::ALL.into_iter().filter(|rival| rival.writes() || class.writes()) {
                let list = &mut kept[rival as usize];
                if list.bytes & bytes == 0 || !(rival.conflicts(class) || is_volatile || list.has_volatile) {
                    continue;
                }
                let first = list.ordered_before(new, &mut budget);
                for &(old, left) in list.accesses[first..].iter().rev() {
                    budget.0 -= 1;
                    if budget.0 < 0 {
                        undecided = Some(&SEARCH_TOO_LONG);
                        break;
                    }
                    let site = old.logged.access.site;
                    if left & bytes == 0 || std::ptr::eq(old.log, new.log) || reported.contains(&site) {
                        continue;
                    }
                    match self.judge([old, new], left & bytes, &mut budget, &mut outcome.notes) {
                        Ok(None) => {}
                        Err(kind) => undecided = Some(kind),
                        Ok(Some(race)) => {
                            reported.push(site);
                            outcome.races.race(self.setting, &race);
                        }
                    }
                }
                if class == Class::Write || (is_volatile && class.writes() && rival.is_strong()) {
                    list.hide(first, bytes);
                }
            }
            if let Some(kind) = undecided {
                outcome.notes.unchecked(kind, new.logged.access.site);
            }
            kept[class as usize].accesses.push((new, bytes));
            kept[class as usize].bytes |= bytes;
            kept[class as usize].has_volatile |= is_volatile;
        }
    }

    fn suspects(&self, log: &IndexedLog, outcome: &mut Outcome<impl Collector>) {
        let mut budget = Budget(0);
        for Suspect { race, accesses } in &log.log.suspects {
            let [first, second] = accesses.each_ref().map(|logged| Placed { logged, log });
            budget.0 = budget.0.max(0).saturating_add(self.setting.steps_per_access);
            match self.through_flags(first, second, first.logged.bytes(), &mut budget, &mut outcome.notes) {
                Verdict::Ordered => {}
                Verdict::Unordered => outcome.races.race(self.setting, race),
                Verdict::Undecided(kind) => outcome.notes.unchecked(kind, race.second.access.site),
            }
        }
    }

    /// The race, if there is one, between two accesses that share these bytes. An excuse spares the search, which takes
    /// longest where there is no order.
    fn judge(
        &self,
        [old, new]: [Placed; 2],
        bytes: u128,
        budget: &mut Budget,
        notes: &mut Notes,
    ) -> Result<Option<Race>, &'static UncheckedKind> {
        let [a, b] = [&old.logged.access, &new.logged.access];
        let Some(conflict) = conflict(a, b, false) else { return Ok(None) };
        let excuse = match excuse(a, b) {
            // Data that a flag was meant to hand over is no flag itself.
            None if conflict == Conflict::Volatile => {
                volatile_excuse(a, b).filter(|_| self.broken_flag([old, new], bytes, conflict).is_none())
            }
            assumption => assumption,
        };
        if excuse
            .is_some_and(|assumption| notes.assume(assumption, a.site) && notes.assume(assumption, b.site))
        {
            return Ok(None);
        }

        let mut pair = [old, new];
        let mut verdict = self.order(old, new, bytes, budget, notes);
        if matches!(verdict, Verdict::Unordered)
            && old.logged.clock.latest_ticket == new.logged.clock.latest_ticket
        {
            pair = [new, old];
            verdict = self.order(new, old, bytes, budget, notes);
        }
        match verdict {
            Verdict::Ordered => Ok(self.flaw_in_order(pair, bytes)),
            Verdict::Undecided(kind) => Err(kind),
            Verdict::Unordered => Ok(Some(match self.broken_flag([old, new], bytes, conflict) {
                Some((pair, flag)) => race(pair, bytes, Gap::BetweenClusters(Some(flag))),
                None => race([old, new], bytes, Gap::BetweenClusters(None)),
            })),
        }
    }

    /// What can still be wrong with two accesses of which the first happens before the second.
    #[inline]
    fn flaw_in_order(&self, [first, second]: [Placed; 2], bytes: u128) -> Option<Race> {
        let later = &second.logged.access;
        if later.agent.uses_async_proxy() {
            let needs_fence = first.logged.access.is_thread_write() && !later.writes;
            return (needs_fence && first.lacks_proxy_fence(bytes, second))
                .then(|| race([first, second], bytes, Gap::ProxyFence));
        } else if !self.has_locks {
            return None;
        }
        [[first, second], [second, first]].into_iter().find_map(|[holder, taker]| {
            let flag = taker.unacquired_lock(self.setting.program, holder)?;
            Some(race([holder, taker], bytes, Gap::BetweenClusters(Some(flag))))
        })
    }

    /// Whether `first` happens before `second`.
    fn order(
        &self,
        first: Placed,
        second: Placed,
        bytes: u128,
        budget: &mut Budget,
        notes: &mut Notes,
    ) -> Verdict {
        let access = &first.logged.access;
        let can_be_read = access.writes && (class_of(access, false).is_strong() || access.may_be_flag);
        let verdict = self.through_flags(first, second, bytes, budget, notes);
        if matches!(verdict, Verdict::Ordered) || !can_be_read {
            return verdict;
        }
        // Having read a strong write is enough to come after it (PTX ISA, "Observation Order").
        if second.has_read(first.logged, budget)
            && notes.assume(&READS_SEE_EARLIER_RELEASES, second.logged.access.site)
        {
            Verdict::Ordered
        } else if second.log.log.lacks_flags {
            Verdict::Undecided(&TOO_MANY_ACCESSES)
        } else {
            verdict
        }
    }

    fn through_flags(
        &self,
        first: Placed,
        second: Placed,
        bytes: u128,
        budget: &mut Budget,
        notes: &mut Notes,
    ) -> Verdict {
        let clock = &second.logged.clock;
        let access = &second.logged.access;
        let mut found = Some(false);
        if !clock.seen.is_empty() {
            let end = first.logged.end(bytes);
            found = self.chains.lead(first, end, second.log, &clock.acquired, budget);
            // A strong access does not go through a cache that an acquire would have to empty. And a store cannot
            // overtake a write that such an access has read before it.
            let mut needs_no_acquire = || {
                access.strength != Strength::Weak
                    || access.may_be_flag
                    || (access.writes
                        && first.logged.access.writes
                        && second.has_read_all(first.logged, bytes, budget))
            };
            if found != Some(true)
                && clock.seen != clock.acquired
                && self.setting.assumptions.contains(&IMPLICIT_ACQUIRE)
                && needs_no_acquire()
            {
                found = self.chains.lead(first, end, second.log, &clock.seen, budget);
                if found == Some(true) {
                    notes.assumed.insert((&IMPLICIT_ACQUIRE, access.site));
                }
            }
        }
        match found {
            Some(true) => Verdict::Ordered,
            None => Verdict::Undecided(&SEARCH_TOO_LONG),
            Some(false) if self.lacks_flags && self.may_release() => Verdict::Undecided(&TOO_MANY_ACCESSES),
            // The report is incomplete already.
            Some(false) if self.setting.is_cut && !clock.seen.is_empty() && self.may_release() => {
                Verdict::Ordered
            }
            Some(false) => Verdict::Unordered,
        }
    }

    fn may_release(&self) -> bool {
        self.setting.program.kernel_of(self.setting.launch).features.fences || self.chains.has_releases()
    }

    /// A flag that was meant to order two accesses, and the order that it was meant to put them in.
    #[cold]
    fn broken_flag<'p>(
        &self,
        [a, b]: [Placed<'p>; 2],
        bytes: u128,
        conflict: Conflict,
    ) -> Option<([Placed<'p>; 2], BrokenFlag)> {
        let program = self.setting.program;
        let reads_flag = |site: SiteId| match conflict {
            // An atomic whose result nobody looks at is a counter, and no flag.
            Conflict::Data => !program.site(site).drops_result,
            Conflict::Volatile => program.watch(site) == Some(Watch::Waits),
        };
        [[a, b], [b, a]].into_iter().find_map(|[first, second]| {
            Some(([first, second], first.broken_flag(bytes, second, reads_flag)?))
        })
    }
}

#[cold]
fn race([first, second]: [Placed; 2], bytes: u128, gap: Gap) -> Race {
    let side = |placed: Placed| {
        let access = placed.logged.access;
        let lanes =
            if access.agent.acts_by_lanes() { placed.logged.end(bytes).lanes.lowest() } else { Lanes::NONE };
        Side { access, cluster: placed.log.log.cluster, lanes, after_copy: false }
    };
    Race {
        first: side(first),
        second: side(second),
        address: first_address(first.logged.line, bytes).into(),
        gap,
    }
}
