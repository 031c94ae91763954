//! Tells the bytes that a warp reads before it writes them from those that it writes first.
//!
//! A read can find a byte unwritten only if it is its warp's first touch. If no warp's first touch is a write, then the
//! launch's earliest touch is such a read, whatever the order of the warps.

use rustc_hash::FxHashMap;

use crate::trace::bytes::{ByteMap, Span, gaps};
use crate::trace::{Chunk, LaunchId, WarpId};

/// What the warps of one cluster have touched so far.
#[derive(Default)]
pub struct Touched {
    /// For each byte, whether the warp has written it.
    by_warp: FxHashMap<WarpId, ByteMap<bool>>,
    exited_threads: u64,
}

/// The clusters that go on in a later file.
#[derive(Default)]
pub struct OpenClusters(FxHashMap<(LaunchId, u32), Touched>);

impl Touched {
    /// A warp reads a span. Gives `unwritten` the parts that it has not written before.
    pub fn read(&mut self, warp: WarpId, span: Span, mut unwritten: impl FnMut(Span)) {
        let touched = self.by_warp.entry(warp).or_default();
        let written = touched.within(span).filter(|&(_, is_written)| is_written).map(|(part, _)| part);
        for part in Vec::from_iter(gaps(span, written)) {
            touched.set(part, false);
            unwritten(part);
        }
    }

    /// A warp writes a span. Gives `untouched` the parts that it has neither read nor written before.
    pub fn write(&mut self, warp: WarpId, span: Span, untouched: impl FnMut(Span)) {
        let touched = self.by_warp.entry(warp).or_default();
        gaps(span, touched.within(span).map(|(part, _)| part)).for_each(untouched);
        touched.set(span, true);
    }
}

fn key_of(chunk: Chunk) -> (LaunchId, u32) {
    (LaunchId::of(chunk.geometry.launch), chunk.geometry.cluster)
}

impl OpenClusters {
    /// What a chunk's cluster had touched in earlier files.
    pub fn resume(&mut self, chunk: Chunk) -> Touched {
        self.0.remove(&key_of(chunk)).unwrap_or_default()
    }

    /// Keeps that for the cluster's next chunk, unless this one is its last.
    pub fn suspend(&mut self, chunk: Chunk, mut touched: Touched) {
        touched.exited_threads += chunk.exits();
        if touched.exited_threads < chunk.geometry.threads() {
            self.0.insert(key_of(chunk), touched);
        }
    }
}
