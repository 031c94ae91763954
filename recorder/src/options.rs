//! What a caller gives to a recording, and what it hears of it meanwhile.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use regex::Regex;
use warptrace_schema::Finished;
use warptrace_wire::Quota;

/// The size of each of a context's rings, unless [`Options::ring_kib`] says otherwise.
pub const DEFAULT_RING_KIB: u32 = 1024;

/// What to record, and how.
#[derive(Clone, Debug)]
pub struct Options {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The Sanitizer library, or its folder; by default the newest that is installed.
    pub sanitizer_lib: Option<PathBuf>,
    /// Record only kernels whose name, mangled or not, matches one of these. Empty means all.
    pub kernels: Vec<Regex>,
    /// Leave out kernels whose name matches one of these.
    pub exclude_kernels: Vec<Regex>,
    /// Record only launches whose NVTX ranges, joined by `/`, match one of these. Empty means all.
    pub ranges: Vec<Regex>,
    /// Leave out this many launches of the chosen kernels at first.
    pub launch_skip: u64,
    /// After those, record at most this many of each kernel and shape of launch.
    pub launch_repeats: Option<u64>,
    /// Record at most this many in all.
    pub launch_count: Option<u64>,
    /// Stop the program after this long.
    pub timeout: Option<Duration>,
    /// End the trace when it has this many bytes. The program goes on.
    pub max_size: Option<u64>,
    /// For a trace that only its follower will read: the size in bytes to keep it near, by deleting the files of events
    /// that the follower is done with.
    pub temporary_size: Option<u64>,
    /// The size of each ring in KiB: a power of two.
    pub ring_kib: u32,
    /// Send the program's standard output to standard error, so that the caller's own stays clean.
    pub divert_output: bool,
}

impl Options {
    /// Records all of `command`.
    pub fn new(command: Vec<OsString>) -> Self {
        Self {
            command,
            sanitizer_lib: None,
            kernels: Vec::new(),
            exclude_kernels: Vec::new(),
            ranges: Vec::new(),
            launch_skip: 0,
            launch_repeats: None,
            launch_count: None,
            timeout: None,
            max_size: None,
            temporary_size: None,
            ring_kib: DEFAULT_RING_KIB,
            divert_output: false,
        }
    }

    pub(crate) fn quota(&self) -> Quota {
        Quota { skip: self.launch_skip, repeats: self.launch_repeats, count: self.launch_count }
    }

    /// Whether launches may be left out for another reason than their kernel's name.
    pub(crate) fn filters_launches(&self) -> bool {
        self.quota() != Quota::default() || !self.ranges.is_empty()
    }

    pub(crate) fn wants(&self, names: [&str; 2]) -> bool {
        let matches = |patterns: &[Regex]| {
            patterns.iter().any(|pattern| names.iter().any(|name| pattern.is_match(name)))
        };
        (self.kernels.is_empty() || matches(&self.kernels)) && !matches(&self.exclude_kernels)
    }
}

/// Counters that another thread may watch during a recording.
#[derive(Debug, Default)]
pub struct Progress {
    /// Launches seen.
    pub launches: AtomicU64,
    /// Events written.
    pub events: AtomicU64,
}

/// Is given launches as they finish, in order, while the program runs. It is not given the last ones. It returns the
/// numbers of files that it is done with, in order, when it is [asked](Finished::needs_room).
pub type Follower<'a> = &'a mut (dyn FnMut(Finished) -> Vec<u32> + Send);
