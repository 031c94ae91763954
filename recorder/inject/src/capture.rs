//! Which streams are capturing. What a call asks of such a stream goes into a graph, and does not run.

use rustc_hash::FxHashMap;

/// Each stream and event of a capture, with the stream that began it.
#[derive(Default)]
pub struct Captures {
    streams: FxHashMap<u64, u64>,
    events: FxHashMap<u64, u64>,
}

impl Captures {
    pub fn has(&self, stream: u64) -> bool {
        self.streams.contains_key(&stream)
    }

    pub fn begin(&mut self, stream: u64) {
        self.streams.insert(stream, stream);
    }

    pub fn end(&mut self, stream: u64) {
        self.streams.retain(|_, origin| *origin != stream);
        self.events.retain(|_, origin| *origin != stream);
    }

    pub fn record(&mut self, event: u64, stream: u64) {
        if let Some(&origin) = self.streams.get(&stream) {
            self.events.insert(event, origin);
        }
    }

    /// A stream joins a capture by waiting for one of its events.
    pub fn wait(&mut self, stream: u64, event: u64) {
        if let Some(&origin) = self.events.get(&event) {
            self.streams.insert(stream, origin);
        }
    }
}
