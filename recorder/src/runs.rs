//! Kernels in the bodies of conditional graph nodes, which run any number of times in one launch of their
//! graph. The driver announces such a kernel once, and all its runs write rows with the same key.
//!
//! A block always writes to the same ring, and one run ends before the next starts. So counting the
//! block's exits tells which run a row is from. Each run becomes a launch of its own when its first row
//! is seen, with a tag of its own that replaces the graph's in its rows. A kernel that never runs has no launch.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use warptrace_schema::{Kind, Launch, volume};
use warptrace_wire::FIRST_RUN_TAG;
use warptrace_wire::row::{self, BLOCK, GRID, KIND, MASK, Piece, TAG};

use crate::code::Function;

/// What tells the rows of one launch from those of all others that are under way.
pub fn key(tag: u64, grid: u64) -> u64 {
    tag << GRID.bits | grid & GRID.max()
}

struct Body {
    launch: Launch,
    kernel: Arc<Function>,
    /// The tag of each run so far.
    tags: Vec<u32>,
    /// For each block, how many of its threads have exited over all runs.
    exits: FxHashMap<u64, u64>,
}

#[derive(Default)]
struct State {
    bodies: FxHashMap<u64, Body>,
    runs: u32,
}

#[derive(Default)]
pub struct Runs {
    /// Whether the process has a graph with conditional nodes. Rows are looked at only then.
    expected: AtomicBool,
    state: Mutex<State>,
}

impl Runs {
    pub fn expect(&self) {
        self.expected.store(true, Relaxed);
    }

    pub fn are_expected(&self) -> bool {
        self.expected.load(Relaxed)
    }

    pub fn add_body(&self, tag: u32, launch: Launch, kernel: Arc<Function>) {
        let key = key(tag.into(), launch.grid_id);
        // Nothing tells when it has run for the last time.
        kernel.running.fetch_add(1, Relaxed);
        let body = Body { launch, kernel, tags: Vec::new(), exits: FxHashMap::default() };
        self.state.lock().unwrap().bodies.insert(key, body);
    }

    /// Tags are used again in time, and then no longer name the body that they once did.
    pub fn forget(&self, tag: u32, launch: &Launch) {
        if self.are_expected() {
            self.state.lock().unwrap().bodies.remove(&key(tag.into(), launch.grid_id));
        }
    }

    /// Gives each row of a body the tag of its run. `admit` is told of each new run, with its tag.
    pub fn retag(&self, mut pieces: &mut [Piece], mut admit: impl FnMut(Launch, u32, Arc<Function>)) {
        let State { bodies, runs } = &mut *self.state.lock().unwrap();
        while pieces.len() >= 2 {
            let length = row::pieces(pieces).min(pieces.len());
            let (row, rest) = pieces.split_at_mut(length);
            pieces = rest;
            let Some(body) = bodies.get_mut(&key(TAG.get(row), GRID.get(row))) else { continue };
            let exits = body.exits.entry(BLOCK.get(row)).or_default();
            let run = (*exits / volume(body.launch.block()).max(1)) as usize;
            if KIND.get(row) == Kind::BlockExit as u64 {
                *exits += u64::from(MASK.get(row).count_ones());
            }
            while body.tags.len() <= run {
                let tag = FIRST_RUN_TAG + *runs % FIRST_RUN_TAG;
                *runs = runs.wrapping_add(1);
                admit(
                    Launch { run: body.tags.len() as u32, ..body.launch.clone() },
                    tag,
                    body.kernel.clone(),
                );
                body.tags.push(tag);
            }
            TAG.put(row, body.tags[run].into());
        }
    }
}
