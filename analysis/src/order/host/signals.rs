//! Streams that wait for a word in memory, and the streams' writes that end such waits ("Stream Memory Operations").
//!
//! A wait may end at the earliest write since which the word has satisfied it, or else at the next such write. That is known
//! only while streams alone write the word. Any other wait is left to the check of flags between launches.

use std::collections::BTreeMap;

use warptrace_schema::{HostEvent, HostKind, wait};

use super::dag::{Dag, Moment};
use crate::trace::bytes::Span;

/// Whether a value in memory ends a stream's wait.
pub fn satisfies(value: u64, awaited: &HostEvent) -> bool {
    // Shifting a 32-bit word to the top makes its differences wrap around as the GPU's do.
    let shift = if awaited.size == 4 { 32 } else { 0 };
    match awaited.flags {
        wait::AT_LEAST => (value.wrapping_sub(awaited.value) << shift) as i64 >= 0,
        wait::EQUAL => (value ^ awaited.value) << shift == 0,
        wait::AND => (value & awaited.value) << shift != 0,
        wait::NOR => !(value | awaited.value) << shift != 0,
        _ => true,
    }
}

/// A word that some stream waits for.
#[derive(Default)]
struct Word<'a> {
    /// Whether a kernel or a reduction may signal through it, with a value that is not recorded.
    is_shared: bool,
    /// The streams' writes since anything else wrote it, and the values of those to come, last first.
    writes: Vec<(u64, Moment)>,
    to_come: Vec<u64>,
    waits: Vec<(&'a HostEvent, Moment)>,
}

#[derive(Default)]
pub struct Signals<'a>(BTreeMap<u64, Word<'a>>);

impl<'a> Signals<'a> {
    /// `events` are all of a process's, in order. `strongly_written` is asked only if a stream waits.
    pub fn new<I: Iterator<Item = Span>>(
        events: impl DoubleEndedIterator<Item = &'a HostEvent> + Clone,
        strongly_written: impl FnOnce() -> I,
    ) -> Self {
        let waits = events.clone().filter(|event| event.kind == HostKind::StreamWait);
        let mut signals = Self(waits.map(|event| (event.object, Word::default())).collect());
        if signals.0.is_empty() {
            return signals;
        }
        for event in events.rev() {
            match (event.kind, signals.0.get_mut(&event.object)) {
                (HostKind::StreamWrite, Some(word)) => word.to_come.push(event.value),
                (HostKind::StreamReduce, Some(word)) => word.is_shared = true,
                _ => {}
            }
        }
        for bytes in strongly_written() {
            signals.words(bytes).for_each(|word| word.is_shared = true);
        }
        signals
    }

    fn words(&mut self, bytes: Span) -> impl Iterator<Item = &mut Word<'a>> {
        self.0.range_mut(bytes.start..bytes.end.max(bytes.start)).map(|(_, word)| word)
    }

    /// Other work may write these bytes, as when it resets a flag.
    pub fn disturb(&mut self, written: impl Iterator<Item = Span>) {
        if !self.0.is_empty() {
            written.for_each(|bytes| self.words(bytes).for_each(|word| word.writes.clear()));
        }
    }

    pub fn write(&mut self, dag: &mut Dag, write: &HostEvent, done: Moment) {
        let Some(word) = self.0.get_mut(&write.object) else { return };
        word.to_come.pop();
        word.writes.push((write.value, done));
        for (_, passed) in word.waits.extract_if(.., |(awaited, _)| satisfies(write.value, awaited)) {
            dag.delay(passed, done);
        }
    }

    /// The moment at which a wait that starts at `start` has ended, if a stream's write ends it.
    pub fn wait(&mut self, dag: &mut Dag, awaited: &'a HostEvent, start: Moment) -> Option<Moment> {
        let word = self.0.get_mut(&awaited.object)?;
        if word.is_shared || awaited.flags == wait::UNKNOWN {
            return None;
        }
        let satisfying = word.writes.iter().rev().take_while(|write| satisfies(write.0, awaited));
        if let Some(&(_, done)) = satisfying.last() {
            return Some(dag.join([start, done]));
        }
        word.to_come.iter().rev().find(|&&value| satisfies(value, awaited))?;
        let passed = dag.placeholder(start);
        word.waits.push((awaited, passed));
        Some(passed)
    }
}
