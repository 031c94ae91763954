//! Which conflicts with a pool's reuse of freed bytes are findings of their own.

use rustc_hash::{FxHashMap, FxHashSet};
use warptrace_schema::HostKind;

use super::{Conflict, Detector, Source};
use crate::order::Caveats;
use crate::order::assumptions::STREAM_WAITS_BEFORE_REUSE;
use crate::order::host::{Part, StepId};
use crate::trace::host::Row;

/// Removes those that repeat another conflict, and those that [`STREAM_WAITS_BEFORE_REUSE`] excuses. The conflicts must
/// come in the order of their later steps.
pub fn sift(detector: &Detector, conflicts: &mut Vec<Conflict>, caveats: &mut Caveats) {
    if conflicts.iter().all(|conflict| conflict.later.source != Source::Recycle) {
        return;
    }
    let stack = |step| detector.order.step(step).item.stack;
    // Work that races with other work is missing a wait already, or has met the next owner of the bytes.
    let races = conflicts.iter().filter(|conflict| conflict.later.source != Source::Recycle);
    let racing: FxHashSet<u32> =
        races.flat_map(|race| [stack(race.earlier.step), stack(race.later.step)]).collect();
    let streams = Streams::new(detector);
    // A use stays the latest on its stream while the bytes pass from owner to owner.
    let mut seen = FxHashSet::default();
    // The last round of a loop has no next to wait in.
    let mut habits = FxHashSet::default();
    conflicts.retain(|&Conflict { earlier, later, .. }| {
        if later.source != Source::Recycle {
            return true;
        } else if racing.contains(&stack(earlier.step)) || !seen.insert(earlier) {
            return false;
        }
        let places = [stack(earlier.step), stack(later.step)];
        let waits = streams.waits_first(later.step, earlier.step).unwrap_or_else(|| habits.contains(&places));
        if !waits || !detector.assumptions.contains(&STREAM_WAITS_BEFORE_REUSE) {
            return true;
        }
        habits.insert(places);
        caveats.assumed(&STREAM_WAITS_BEFORE_REUSE, detector.place(later), 1);
        false
    });
}

/// What a stream was given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Given {
    Wait,
    Suballocation,
    Work(StepId),
}

struct Streams<'a> {
    detector: &'a Detector<'a>,
    /// By a stream's handle, with the position of each, in order.
    given: FxHashMap<u64, Vec<(usize, Given)>>,
}

impl<'a> Streams<'a> {
    fn new(detector: &'a Detector<'a>) -> Self {
        let Detector { footprints, order, .. } = detector;
        let tables = footprints.tables;
        let process = order.steps.first().map_or(0, |work| work.item.process);
        let mut given = FxHashMap::<u64, Vec<_>>::default();
        for (position, item) in tables.items.iter().enumerate().filter(|(_, item)| item.process == process) {
            let what = match item.row {
                Row::Event(index) if tables.events[index].kind == HostKind::EventWait => Given::Wait,
                Row::Allocation(index) if !tables.allocations[index].freed => Given::Suballocation,
                _ => continue,
            };
            given.entry(item.stream).or_default().push((position, what));
        }
        for (step, work) in order.ids().zip(&order.steps).filter(|(_, work)| work.part != Part::Probe) {
            given.entry(work.item.stream).or_default().push((work.position, Given::Work(step)));
        }
        given.values_mut().for_each(|given| given.sort_unstable());
        Self { detector, given }
    }

    /// Whether the first thing that a free's stream does after it is to wait, so that its next work is behind `user`. There
    /// is no answer if it does nothing more.
    fn waits_first(&self, free: StepId, user: StepId) -> Option<bool> {
        let free = self.detector.order.step(free);
        let given = self.given.get(&free.item.stream)?;
        let later = &given[given.partition_point(|&(position, _)| position < free.position)..];
        let mut steps = later
            .iter()
            .filter_map(|(_, what)| if let Given::Work(step) = what { Some(*step) } else { None });
        Some(
            later.first()?.1 == Given::Wait
                && steps.next().is_none_or(|next| self.detector.clocks.precedes(user, next)),
        )
    }
}
