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
mod following;
mod host;
pub mod install;
mod intern;
mod launches;
mod lines;
mod module;
mod operators;
mod options;
mod patches;
mod program;
mod recording;
mod run;
mod runs;
mod saving;
mod session;
mod sort;
mod sources;
mod span;
mod stacks;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use anyhow::{Context, Result};
use warptrace_schema::{Ending, TraceWriter};

use crate::install::SanitizerLibrary;
pub use crate::options::{DEFAULT_RING_KIB, Follower, Options, Progress};
pub use crate::patches::{OLDEST_ARCH, blind_spots, compile as compile_patches};
use crate::program::Program;
use crate::recording::Recording;

/// Runs the program, writes its trace into the new folder `output`, and says how the program ended.
pub fn record(options: &Options, output: &Path, progress: &Progress) -> Result<Ending> {
    record_followed(options, output, progress, None)
}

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

    let trace = match options.temporary_size {
        Some(_) => TraceWriter::create_temporary(output)?,
        None => TraceWriter::create(output)?,
    };
    let recording = Recording::new(options, library, trace, progress);
    run::run(&recording, &mut program, listener, follower)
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
