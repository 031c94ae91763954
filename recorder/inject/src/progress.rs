//! What work a wait of the host covers, as far as streams and events show.
//!
//! This only decides for how long pages are watched. The analysis has the full model, and judges each access by that.

use rustc_hash::{FxHashMap, FxHashSet};
use warptrace_guard::Work;
use warptrace_schema::{HostEvent, HostKind};

/// For each stream, the `seq` up to which its work is covered.
#[derive(Clone, Default)]
pub struct Clock(FxHashMap<u64, u64>);

impl Clock {
    fn join(&mut self, other: &Self) {
        for (&stream, &seq) in &other.0 {
            let own = self.0.entry(stream).or_default();
            *own = seq.max(*own);
        }
    }

    pub fn covers(&self, work: &Work) -> bool {
        self.0.get(&work.stream).is_some_and(|&seq| work.seq <= seq)
    }
}

#[derive(Default)]
pub struct Progress {
    legacy: FxHashSet<u64>,
    blocking: FxHashSet<u64>,
    /// What each stream has waited for, and what each event's latest record covers.
    streams: FxHashMap<u64, Clock>,
    events: FxHashMap<u64, Clock>,
}

impl Progress {
    /// What is over once a stream has done all that it was given up to `seq`.
    pub fn of_stream(&self, stream: u64, seq: u64) -> Clock {
        let implied = if self.legacy.contains(&stream) {
            Some(&self.blocking)
        } else {
            self.blocking.contains(&stream).then_some(&self.legacy)
        };
        let streams = || implied.into_iter().flatten().chain([&stream]);
        let mut clock = Clock(streams().map(|&stream| (stream, seq)).collect());
        streams().filter_map(|stream| self.streams.get(stream)).for_each(|waited| clock.join(waited));
        clock
    }

    pub fn note_stream(&mut self, event: &HostEvent) {
        match event.kind {
            HostKind::StreamLegacy => self.legacy.insert(event.stream),
            HostKind::StreamCreate if event.value == 0 => self.blocking.insert(event.stream),
            _ => self.blocking.remove(&event.stream),
        };
    }

    /// Returns what the host knows from a row to be over.
    pub fn follow(&mut self, event: &HostEvent) -> Option<Clock> {
        match event.kind {
            HostKind::EventRecord => {
                _ = self.events.insert(event.object, self.of_stream(event.stream, event.seq))
            }
            HostKind::EventDestroy => _ = self.events.remove(&event.object),
            HostKind::EventWait => {
                self.streams.entry(event.stream).or_default().join(self.events.get(&event.object)?)
            }
            HostKind::EventSync => return self.events.get(&event.object).cloned(),
            HostKind::StreamSync => return Some(self.of_stream(event.stream, event.seq)),
            _ => {}
        }
        None
    }

    /// No work is watched, so none of these clocks will cover any.
    pub fn forget_clocks(&mut self) {
        self.streams.clear();
        self.events.clear();
    }
}
