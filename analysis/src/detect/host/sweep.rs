//! Finds the uses of memory that conflict and are not ordered.
//!
//! It goes through the work once, and keeps for each chain the latest use of each byte. If that is ordered before a step,
//! so are the chain's earlier ones. So of several unordered uses of a byte in a row, only the latest is found.

use rustc_hash::FxHashSet;

use super::uses::{Source, Use};
use crate::order::host::{Clocks, Order, StepId};
use crate::trace::Class;
use crate::trace::bytes::{ByteMap, ByteSet, Span};

/// One of the two uses of a [`Conflict`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Side {
    pub step: StepId,
    pub source: Source,
    pub class: Class,
}

/// Two uses, in the order of their steps.
#[derive(Clone, Copy)]
pub struct Conflict {
    pub earlier: Side,
    pub later: Side,
    /// Some bytes that both touch, as the later one addresses them.
    pub bytes: Span,
}

/// Marks steps, and with one step all the earlier ones of a chain that it does not know of.
struct Marks<'a> {
    clocks: &'a Clocks,
    marked: Vec<bool>,
    /// For each chain, the steps so far that are not marked.
    unmarked: Vec<Vec<StepId>>,
}

impl<'a> Marks<'a> {
    fn new(order: &Order, clocks: &'a Clocks) -> Self {
        Self { clocks, marked: vec![false; order.steps.len()], unmarked: vec![Vec::new(); clocks.chains] }
    }

    /// Every step must be passed in turn, after its marks.
    fn pass(&mut self, step: StepId) {
        if !self.clocks.is_probe(step) {
            self.unmarked[self.clocks.chain(step)].push(step);
        }
    }

    fn mark(&mut self, step: StepId, chain: usize) {
        self.marked[step.0] = true;
        while let Some(earlier) = self.unmarked[chain].pop_if(|earlier| !self.clocks.precedes(*earlier, step))
        {
            self.marked[earlier.0] = true;
        }
    }
}

/// Which steps have uses that may conflict with those of unordered work, and over which bytes.
pub fn disputes(
    order: &Order,
    clocks: &Clocks,
    uses: impl FnMut(StepId) -> Vec<Use>,
) -> (Vec<bool>, ByteSet) {
    let mut overlaps = Vec::new();
    let mut disputed = Vec::new();
    sweep(order, clocks, uses, |conflict, common| {
        overlaps.push((conflict.later.step, clocks.chain(conflict.earlier.step)));
        disputed.push(common);
    });
    // An earlier step of the chain may hide behind the latest one's extent.
    let mut marks = Marks::new(order, clocks);
    let mut overlaps = overlaps.into_iter().peekable();
    for step in order.ids() {
        while let Some((_, chain)) = overlaps.next_if(|overlap| overlap.0 == step) {
            marks.mark(step, chain);
        }
        marks.pass(step);
    }
    (marks.marked, ByteSet::new(disputed))
}

/// Which steps are unordered with any other.
pub fn concurrent(order: &Order, clocks: &Clocks) -> Vec<bool> {
    let mut marks = Marks::new(order, clocks);
    let mut lengths = vec![0; clocks.chains];
    for step in order.ids() {
        for (chain, &length) in lengths.iter().enumerate() {
            if clocks.known(step, chain) < length {
                marks.mark(step, chain);
            }
        }
        if !clocks.is_probe(step) {
            lengths[clocks.chain(step)] += 1;
        }
        marks.pass(step);
    }
    marks.marked
}

/// The latest uses of one chain.
#[derive(Default)]
struct Latest {
    /// The time of its last step that has any.
    time: u32,
    /// By class, for the uses that are certain and for the others. A guess must not hide a fact.
    uses: [[ByteMap<(StepId, Source)>; 4]; 2],
}

/// Gives `found` each conflict, with the common bytes as they were compared. `uses` is asked only about concurrent steps.
pub fn sweep(
    order: &Order,
    clocks: &Clocks,
    mut uses: impl FnMut(StepId) -> Vec<Use>,
    mut found: impl FnMut(Conflict, Span),
) {
    let mut chains: Vec<Latest> = (0..clocks.chains).map(|_| Latest::default()).collect();
    for (step, _) in order.ids().zip(concurrent(order, clocks)).filter(|(_, is_concurrent)| *is_concurrent) {
        let uses = uses(step);
        // Bytes that are handed out again are other memory: what happened to them before is no rival.
        uses.iter()
            .filter(|own| own.source == Source::Allocation)
            .for_each(|own| forget(&mut chains, own.bytes));
        let unknown =
            chains.iter().enumerate().filter(|(chain, latest)| latest.time > clocks.known(step, *chain));
        for (maps, own) in unknown
            .flat_map(|(_, latest)| &latest.uses)
            .flat_map(|maps| uses.iter().map(move |own| (maps, own)))
        {
            for class in Class::ALL.into_iter().filter(|class| class.conflicts(own.class)) {
                for (common, (earlier, source)) in maps[class as usize].within(own.bytes) {
                    if !clocks.precedes(earlier, step) {
                        let earlier = Side { step: earlier, source, class };
                        let later = Side { step, source: own.source, class: own.class };
                        found(Conflict { earlier, later, bytes: own.as_addressed(common) }, common);
                    }
                }
            }
        }
        if clocks.is_probe(step) {
            continue;
        }
        uses.iter().filter(|own| own.source == Source::Free).for_each(|own| forget(&mut chains, own.bytes));
        let latest = &mut chains[clocks.chain(step)];
        for own in uses {
            latest.time = clocks.time(step);
            latest.uses[usize::from(own.source.is_guess())][own.class as usize]
                .set(own.bytes, (step, own.source));
        }
    }
}

fn forget(chains: &mut [Latest], bytes: Span) {
    chains.iter_mut().flat_map(|latest| latest.uses.as_flattened_mut()).for_each(|map| map.clear(bytes));
}

/// The conflicts of a sweep, with one for each pair of sides.
pub fn conflicts(order: &Order, clocks: &Clocks, uses: impl FnMut(StepId) -> Vec<Use>) -> Vec<Conflict> {
    let mut conflicts = Vec::<Conflict>::new();
    let mut seen = FxHashSet::default();
    sweep(order, clocks, uses, |conflict, _| {
        if conflicts.last().is_some_and(|last| last.later.step != conflict.later.step) {
            seen.clear();
        }
        if seen.insert((conflict.earlier, conflict.later)) {
            conflicts.push(conflict);
        }
    });
    conflicts
}
