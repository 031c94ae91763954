//! Records an unmodified CUDA program into a trace.
//!
//! ```text
//! program + injected library ──log──> session ──────────────> host tables
//!            GPU patches ──rings──> drain ──spans──> encode ──> events
//! ```

mod admit;
mod code;
mod cubin;
pub mod demo;
mod descriptors;
mod drain;
mod encode;
mod files;
mod host;
pub mod install;
mod intern;
mod launches;
mod lines;
mod patches;
mod program;
mod recording;
mod runs;
mod saving;
mod session;
mod sort;
mod sources;
mod stacks;

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::{Context, Result};
use regex::Regex;
use warptrace_schema::{Ending, Finished, TraceWriter};

use crate::install::SanitizerLibrary;
pub use crate::patches::{OLDEST_ARCH, blind_spots, compile as compile_patches};
use crate::program::Program;
use crate::recording::Recording;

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
    /// Record at most this many after them.
    pub launch_count: Option<u64>,
    /// Stop the program after this long.
    pub timeout: Option<Duration>,
    /// End the trace when it has this many bytes. The program goes on.
    pub max_size: Option<u64>,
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
            launch_count: None,
            timeout: None,
            max_size: None,
            ring_kib: DEFAULT_RING_KIB,
            divert_output: false,
        }
    }

    fn wants(&self, names: [&str; 2]) -> bool {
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

/// Runs the program, writes its trace into the new folder `output`, and says how the program ended.
pub fn record(options: &Options, output: &Path, progress: &Progress) -> Result<Ending> {
    record_followed(options, output, progress, None)
}

/// Is given launches as they finish, in order, while the program runs. It is not given the last ones.
pub type Follower<'a> = &'a mut (dyn FnMut(Finished) + Send);

/// As [`record`], with a follower.
pub fn record_followed(
    options: &Options,
    output: &Path,
    progress: &Progress,
    follower: Option<Follower>,
) -> Result<Ending> {
    anyhow::ensure!(options.ring_kib.is_power_of_two(), "the ring size must be a power of two");
    let library = SanitizerLibrary::choose(options.sanitizer_lib.as_deref())?;
    let private = private_folder()?;
    let socket = private.path().join("socket");
    let listener =
        UnixListener::bind(&socket).with_context(|| format!("listening on {}", socket.display()))?;
    let mut program =
        Program::new(&options.command, &install::injected_library()?, &socket, options.divert_output)?;

    let recording = Recording::new(options, library, TraceWriter::create(output)?, progress);
    recording.run(&mut program, listener, follower)
}

/// A temporary folder that no other user can enter.
pub fn private_folder() -> Result<tempfile::TempDir> {
    let owner_only = std::fs::Permissions::from_mode(0o700);
    tempfile::Builder::new()
        .prefix("warptrace-")
        .permissions(owner_only)
        .tempdir()
        .context("making a temporary folder")
}
