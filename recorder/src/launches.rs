//! The launches of one process whose rows may still be on their way, by the key that the rows carry.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use warptrace_schema::{Launch, volume};
use warptrace_wire::log::Log;
use warptrace_wire::row;

use crate::code::Function;
use crate::runs::Runs;
pub use crate::runs::key;

/// Finished launches are forgotten in sweeps this many launches apart.
const SWEEP: u32 = 1 << 15;

pub struct Running {
    pub launch: Launch,
    pub kernel: Arc<Function>,
    /// The threads whose exit has not been encoded.
    threads: AtomicU64,
    /// The last file that holds one of those exits.
    last_file: AtomicU32,
    /// Whether the last sweep found it finished. Its earlier rows may still have been in the queue then.
    swept: AtomicBool,
}

impl Running {
    pub fn note_exits(&self, threads: u64, file: u32) {
        self.last_file.fetch_max(file, Relaxed);
        if self.threads.fetch_sub(threads, Release) == threads && threads > 0 {
            self.kernel.running.fetch_sub(1, Relaxed);
        }
    }

    /// Whether all its events are in the files before number `end`.
    pub fn is_within(&self, end: u32) -> bool {
        self.threads.load(Acquire) == 0 && self.last_file.load(Relaxed) < end
    }
}

pub struct Launches {
    pub log: Log,
    pub runs: Runs,
    /// How much of the log has been acted on.
    read: AtomicU64,
    running: RwLock<(FxHashMap<u64, Arc<Running>>, u32)>,
}

impl Launches {
    pub fn new(log: Log) -> Self {
        Self { log, runs: Runs::default(), read: 0.into(), running: RwLock::default() }
    }

    pub fn note_read(&self, position: u64) {
        self.read.store(position, Release);
    }

    /// The process has ended, and all of its log has been read.
    pub fn close(&self) {
        self.note_read(u64::MAX);
    }

    pub fn is_closed(&self) -> bool {
        self.read.load(Acquire) == u64::MAX
    }

    pub fn insert(&self, tag: u32, launch: &Launch, kernel: Arc<Function>) -> Result<Arc<Running>> {
        let blocks = volume(launch.grid());
        ensure!(
            blocks <= row::BLOCK.max(),
            "a launch has {blocks} blocks; at most {} can be recorded",
            row::BLOCK.max()
        );
        kernel.running.fetch_add(1, Relaxed);
        let running = Arc::new(Running {
            launch: Launch {
                params: Vec::new(),
                nvtx: String::new(),
                test: String::new(),
                library: String::new(),
                ..*launch
            },
            kernel,
            threads: (blocks * volume(launch.block())).into(),
            last_file: 0.into(),
            swept: false.into(),
        });
        let (map, inserted) = &mut *self.running.write().unwrap();
        *inserted = inserted.wrapping_add(1);
        if inserted.is_multiple_of(SWEEP) {
            map.retain(|_, running| running.threads.load(Relaxed) > 0 || !running.swept.swap(true, Relaxed));
        }
        let displaced = map.insert(key(tag.into(), launch.grid_id), running.clone());
        ensure!(
            displaced.is_none_or(|old| old.threads.load(Relaxed) == 0),
            "the rows of two launches cannot be told apart"
        );
        Ok(running)
    }

    /// A launch is in the log before it runs, so one that is unknown once the log is read is no launch.
    pub fn get(&self, key: u64) -> Option<Arc<Running>> {
        let find = || self.running.read().unwrap().0.get(&key).cloned();
        find().or_else(|| {
            self.await_log();
            find()
        })
    }

    /// Returns once all that is in the log now has been acted on.
    pub fn await_log(&self) {
        let written = self.log.written();
        while self.read.load(Acquire) < written {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}
