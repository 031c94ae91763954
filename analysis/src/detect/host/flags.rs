//! Order between launches through a word in memory, as between blocks: by a release and an acquire.
//!
//! A *signal* is a kernel's atomic or volatile write, a stream's write, or a copy or memset of one word. A *waiter* is a
//! kernel that acquires such a word, or a stream's wait. Loaded values are not recorded, so each waiter is *linked* to the
//! signals that were submitted since its stream last waited for the word or, if there are none, to the next ones.
//!
//! A link orders what is before its signal with what is after its waiter. Within the two kernels, that is only the accesses
//! that the one has released and the other has acquired. So two reductions that share a counter still race on the partial
//! sums that each writes before it looks at the counter.
//!
//! A signal in the early part of a dependent launch says nothing of the kernel before it, and a kernel passes on what it has
//! acquired only through the signals that it sends afterwards.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use warptrace_schema::HostKind;

use super::sweep::{self, Conflict, Side};
use super::uses::{Footprints, Source, Use};
use crate::order::host::handover::{Handover, Handovers};
use crate::order::host::{Clocks, Order, Part, StepId, Work, satisfies};
use crate::trace::Class;
use crate::trace::bytes::{ByteSet, Span};
use crate::trace::host::Row;
use crate::trace::{LaunchId, SiteId};

/// No flag is longer.
const WORD_BYTES: u64 = 8;

struct Signal {
    write: Side,
    bytes: Span,
    /// A stream's wait sees any write, and a kernel's acquire only these.
    is_strong: bool,
    value: Option<u64>,
}

fn signals_of(footprints: &Footprints, step: StepId, work: &Work) -> Vec<Signal> {
    let tables = footprints.tables;
    let value = match work.item.row {
        Row::Event(index) if tables.events[index].kind == HostKind::StreamWrite => {
            Some(tables.events[index].value)
        }
        // A memset of zero resets a flag.
        Row::Memset(index) if tables.memsets[index].value == 0 => return Vec::new(),
        Row::Allocation(_) => return Vec::new(),
        _ => None,
    };
    let written = footprints.hulls(work).into_iter().filter(|own| own.class.writes());
    let signal = |own: Use| {
        let write = Side { step, source: own.source, class: own.class };
        Signal { write, bytes: own.bytes, is_strong: is_strong(&own), value }
    };
    written.map(signal).collect()
}

/// The steps that stand for the parts of each dependent launch ahead of its whole, earliest first.
struct EarlySteps(FxHashMap<LaunchId, Vec<StepId>>);

impl EarlySteps {
    fn new(order: &Order) -> Self {
        let mut by_launch = FxHashMap::<LaunchId, Vec<StepId>>::default();
        for (step, work) in order.ids().zip(&order.steps) {
            if let (Some(launch), Part::Early | Part::AssumedLate) = (work.item.launch(), work.part) {
                by_launch.entry(launch).or_default().push(step);
            }
        }
        Self(by_launch)
    }

    /// All the steps of some work, given the one that stands for its whole.
    fn parts(&self, whole: StepId, work: &Work) -> impl Iterator<Item = StepId> {
        let early = work.item.launch().and_then(|launch| self.0.get(&launch));
        early.into_iter().flatten().copied().chain([whole])
    }

    /// The steps that stand for all of their launch or copy, if any part of that is concurrent with other work.
    fn wholes<'a>(
        &'a self,
        order: &'a Order,
        concurrent: &'a [bool],
    ) -> impl Iterator<Item = (StepId, &'a Work)> {
        let steps = order.ids().zip(&order.steps);
        let wholes =
            steps.filter(|(_, work)| matches!(work.part, Part::Whole | Part::Destination | Part::Wait));
        wholes.filter(|&(whole, work)| self.parts(whole, work).any(|part| concurrent[part.0]))
    }

    /// The signals of some work, each in the earliest part that sends it.
    fn signals(&self, footprints: &Footprints, order: &Order, whole: StepId) -> Vec<Signal> {
        let mut signals = Vec::<Signal>::new();
        for part in self.parts(whole, order.step(whole)) {
            let mut sent = signals_of(footprints, part, order.step(part));
            sent.retain(|new| {
                !signals.iter().any(|old| (old.write.source, old.bytes) == (new.write.source, new.bytes))
            });
            signals.append(&mut sent);
        }
        signals
    }
}

/// Whether a kernel's acquire can see a write, or a read may be one.
fn is_strong(own: &Use) -> bool {
    own.class.is_strong()
        || (own.class.writes() && own.source == Source::Call && own.bytes.len() <= WORD_BYTES)
}

/// The launches that may signal or wait: they have a strong access to a word that unordered work has one to, or they use
/// a word that a stream waits for.
pub fn candidates(footprints: &Footprints, order: &Order, clocks: &Clocks) -> Vec<LaunchId> {
    let (shares_a_word, _) = sweep::disputes(order, clocks, |step| {
        let mut uses = footprints.hulls(order.step(step));
        uses.retain(is_strong);
        uses.iter_mut().for_each(|own| own.class = Class::new(own.class.writes(), false));
        uses
    });
    let early = EarlySteps::new(order);
    let concurrent = sweep::concurrent(order, clocks);
    let waits = early.wholes(order, &concurrent).filter_map(|(_, work)| footprints.tables.event(&work.item));
    let waited_for: ByteSet = waits
        .filter(|event| event.kind == HostKind::StreamWait)
        .map(|wait| Span::new(wait.object, 1))
        .collect();
    let taking_part = |(whole, work): (StepId, &Work)| {
        let launch = work.item.launch()?;
        let mut extents = footprints.extents(launch).iter().filter(|extent| extent.class != Class::Read);
        let takes_part = early.parts(whole, work).any(|part| shares_a_word[part.0])
            || extents.any(|extent| waited_for.overlaps(extent.hull));
        takes_part.then_some(launch)
    };
    early.wholes(order, &concurrent).filter_map(taking_part).collect()
}

/// A stream's wait or the whole of a launch, and the signals that it is linked to.
type Waiter = (StepId, Vec<Side>);

pub struct Flags<'a> {
    order: &'a Order,
    clocks: &'a Clocks,
    handovers: &'a Handovers,
    /// For each chain, its waiters in order.
    waiters: Vec<Vec<Waiter>>,
    /// The step that stands for all of each waiting launch.
    waiting_launches: FxHashMap<LaunchId, StepId>,
}

impl<'a> Flags<'a> {
    pub fn new(
        footprints: &Footprints,
        order: &'a Order,
        clocks: &'a Clocks,
        concurrent: &[bool],
        handovers: &'a Handovers,
    ) -> Self {
        let mut by_word = BTreeMap::<Span, Vec<StepId>>::new();
        let mut links = BTreeMap::<StepId, Vec<Side>>::new();
        let mut waiting_launches = FxHashMap::default();
        for (step, work) in order.ids().zip(&order.steps) {
            if work.part == Part::Wait {
                links.insert(step, Vec::new());
                let wait =
                    footprints.tables.event(&work.item).filter(|event| event.kind == HostKind::StreamWait);
                wait.into_iter()
                    .for_each(|wait| by_word.entry(Span::new(wait.object, 1)).or_default().push(step));
            } else if work.part == Part::Whole
                && let Some(launch) = work.item.launch()
                && let Some(handover) = handovers.get(&launch)
            {
                waiting_launches.insert(launch, step);
                for extent in
                    footprints.extents(launch).iter().filter(|it| handover.acquires.contains(&it.site))
                {
                    by_word.entry(extent.hull).or_default().push(step);
                }
            }
        }
        let words: ByteSet = by_word.keys().copied().collect();
        let early = EarlySteps::new(order);
        let mut signals: Vec<Signal> = early
            .wholes(order, concurrent)
            .filter(|_| !words.is_empty())
            .flat_map(|(step, _)| early.signals(footprints, order, step))
            .filter(|signal| words.overlaps(signal.bytes))
            .collect();
        signals.sort_by_key(|signal| signal.write.step);
        for (word, mut waiters) in by_word {
            waiters.dedup();
            let signals: Vec<&Signal> = signals.iter().filter(|signal| signal.bytes.overlaps(word)).collect();
            link(footprints, order, clocks, &early, &waiters, &signals, &mut links);
        }
        let mut waiters = vec![Vec::new(); clocks.chains];
        for (waiter, signals) in links {
            waiters[clocks.chain(waiter)].push((waiter, signals));
        }
        Self { order, clocks, handovers, waiters, waiting_launches }
    }

    /// Whether links order the two sides, either way round.
    pub fn order(&self, Conflict { earlier, later, .. }: Conflict) -> bool {
        self.leads(earlier, later) || self.leads(later, earlier)
    }

    /// Whether only one side is behind a wait for something that is not in the trace.
    pub fn may_order_unseen(&self, Conflict { earlier, later, .. }: Conflict) -> bool {
        let is_behind = |first: Side, second: Side| {
            let mut waits = self.waiters_between(first.step, second.step);
            waits.any(|(step, signals)| signals.is_empty() && self.order.step(*step).part == Part::Wait)
        };
        is_behind(earlier, later) || is_behind(later, earlier)
    }

    /// The waiters that happen before `second` or are it, and that do not happen before `first`. The latest come first.
    fn waiters_between(&self, first: StepId, second: StepId) -> impl Iterator<Item = &Waiter> {
        self.waiters.iter().flat_map(move |chain| {
            let known = |step| chain.partition_point(|waiter| self.clocks.precedes(waiter.0, step));
            chain[known(first).min(known(second))..known(second)].iter().rev()
        })
    }

    /// The launch of an early part, if it is a waiter. Its step is that of its whole, which comes after the part.
    fn own_waiter(&self, part: StepId) -> Option<&Waiter> {
        let whole = *self.waiting_launches.get(&self.order.step(part).item.launch()?)?;
        let chain = &self.waiters[self.clocks.chain(whole)];
        let index = chain.binary_search_by_key(&whole, |waiter| waiter.0).ok()?;
        (whole != part).then_some(&chain[index])
    }

    /// Whether `side` is an instruction of this step's launch, and if so which.
    fn within(&self, side: Side, step: StepId) -> Option<(Option<&Handover>, Option<SiteId>)> {
        let launch = self.order.step(step).item.launch()?;
        let site = if let Source::Site(site) = side.source { Some(site) } else { None };
        (self.order.step(side.step).item.launch() == Some(launch))
            .then(|| (self.handovers.get(&launch), site))
    }

    fn is_released_by(&self, side: Side, signal: StepId) -> bool {
        match self.within(side, signal) {
            Some((Some(handover), Some(site))) => !handover.unreleased.contains(&site),
            Some(_) => false,
            None => self.clocks.precedes(side.step, signal),
        }
    }

    /// Searches backwards from `second` through the waiters before it, for a signal that has released `first`.
    pub fn leads(&self, first: Side, second: Side) -> bool {
        let mut todo = vec![second];
        let mut seen = FxHashSet::default();
        while let Some(reached) = todo.pop() {
            let waiters = self.waiters_between(first.step, reached.step).chain(self.own_waiter(reached.step));
            for (waiter, signals) in waiters {
                if let Some((Some(handover), site)) = self.within(reached, *waiter) {
                    // A copy that sets a flag does not race with the reads that wait for it.
                    let polls =
                        reached == second && site.is_some_and(|site| handover.acquires.contains(&site));
                    if polls && first.source == Source::Call && signals.contains(&first) {
                        return true;
                    } else if site.is_none_or(|site| handover.unacquired.contains(&site)) {
                        continue;
                    }
                }
                for &signal in signals.iter().filter(|&&signal| seen.insert(signal)) {
                    if self.is_released_by(first, signal.step) {
                        return true;
                    }
                    // A signal that comes after `second` cannot have ended a wait before it.
                    if !self.clocks.precedes(second.step, signal.step) {
                        todo.push(signal);
                    }
                }
            }
        }
        false
    }
}

/// Links the waiters of one word to its signals. Both are in the order of their steps.
fn link(
    footprints: &Footprints,
    order: &Order,
    clocks: &Clocks,
    early: &EarlySteps,
    waiters: &[StepId],
    signals: &[&Signal],
    links: &mut BTreeMap<StepId, Vec<Side>>,
) {
    // For each stream, how many of the signals its earlier waits have used up.
    let mut used = FxHashMap::<u64, usize>::default();
    for (index, &waiter) in waiters.iter().enumerate() {
        let item = &order.step(waiter).item;
        let wait = footprints.tables.event(item);
        let start = early.parts(waiter, order.step(waiter)).next().unwrap_or(waiter);
        let can_end = |signal: &&&Signal| {
            let is_seen = match (wait, signal.value) {
                (Some(wait), Some(value)) => satisfies(value, wait),
                (Some(_), None) => true,
                (None, _) => signal.is_strong,
            };
            let sent = signal.write.step;
            let is_own = order.step(sent).position == order.step(waiter).position;
            is_seen && !is_own && !clocks.precedes(waiter, sent) && !clocks.precedes(sent, start)
        };
        let next = waiters[index + 1..].iter().find(|&&next| order.step(next).item.stream == item.stream);
        let before = |step: StepId| signals.partition_point(|signal| signal.write.step < step);
        let used = used.entry(item.stream).or_default();
        let fresh = *used..before(waiter).max(*used);
        // The last wait has no later one to leave the signals after it to.
        let end = match next {
            None => signals.len(),
            Some(_) if signals[fresh.clone()].iter().any(|signal| can_end(&signal)) => fresh.end,
            Some(&next) => before(next).max(*used),
        };
        let mut latest = BTreeMap::<usize, Vec<Side>>::new();
        for signal in signals[*used..end].iter().filter(can_end) {
            let writes = latest.entry(clocks.chain(signal.write.step)).or_default();
            writes.retain(|earlier| earlier.step == signal.write.step);
            writes.push(signal.write);
        }
        if !latest.is_empty() {
            links.entry(waiter).or_default().extend(latest.into_values().flatten());
        } else if wait.is_some() && signals.iter().any(|signal| clocks.precedes(signal.write.step, waiter)) {
            // What ends the wait is before it anyway, so it is no wait for something unseen.
            links.remove(&waiter);
        }
        *used = end;
    }
}
