//! The `warptrace` command.

mod analyze;
mod archive;
mod arguments;
mod completions;
mod demo;
mod diff;
mod doctor;
mod explain;
mod export;
mod info;
mod interrupt;
mod new_file;
mod pack;
mod progress;
#[cfg(feature = "query")]
mod query;
mod shards;
mod slice;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use rayon::prelude::*;
use warptrace_report::Verdict;
use warptrace_report::words::{counted, harmless};
use warptrace_schema::{Ending, Gap, GapKind, Trace};

use crate::analyze::Presenter;
use crate::arguments::{Cli, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COULD_NOT_TELL: u8 = Verdict::CouldNotTell.exit_status();
/// As `timeout` and the shells do.
const TIMED_OUT: u8 = 124;
const SIGNALLED: u8 = 128;
/// The size near which `check` keeps a trace that nobody has asked for.
const TEMPORARY_BYTES: u64 = 512 << 20;

fn main() -> ExitCode {
    ExitCode::from(run(Cli::parse().command).unwrap_or_else(|error| {
        say(&format!("error: {error:#}"));
        COULD_NOT_TELL
    }))
}

fn run(command: Command) -> Result<u8> {
    if !command.handles_signals() {
        interrupt::remove_drafts_on_signal()?;
    }
    match command {
        Command::Record { output, recording } => record(&recording.options(false), &output),
        Command::Analyze { trace, kernels, analysis } => {
            let trace = Trace::open(&trace)?;
            analysis.prepare(kernels.kernel)?.analyze(&trace)
        }
        Command::Check { trace, recording, analysis } => {
            let presenter = analysis.prepare(Vec::new())?;
            check(recording.options(presenter.needs_standard_output()), trace.as_deref(), &presenter)
        }
        #[cfg(feature = "query")]
        Command::Query(arguments) => query::run(arguments),
        Command::Diff(arguments) => diff::run(arguments),
        Command::Slice(arguments) => slice::run(arguments),
        Command::Pack { trace, output } => Ok(Trace::open(&trace)?.pack(&output).map(|()| 0)?),
        Command::Export(arguments) => export::run(arguments),
        Command::Shards(arguments) => shards::run(arguments),
        Command::Archive(arguments) => archive::run(arguments),
        Command::Completions(arguments) => completions::run(arguments),
        Command::Info { trace: Some(trace), .. } => print(&info::describe(&Trace::open(&trace)?)?),
        Command::Info { trace: None, .. } => print(&warptrace_schema::reference()),
        Command::Explain { name: Some(name) } => print(&explain::page(&name)?),
        Command::Explain { name: None } => print(&explain::list()),
        Command::Doctor { sanitizer_lib } => doctor::run(sanitizer_lib.as_deref()),
        Command::Demo => demo::run(),
        Command::DemoKernel { folder } => warptrace_recorder::demo::run_racy_kernel(&folder).map(|()| 0),
    }
}

/// Writes to standard output. A reader that has seen enough does not change the exit status.
fn print(text: &str) -> Result<u8> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}

/// Writes a line to standard error. If nobody reads that, the exit status stays the same.
fn say(line: &str) {
    _ = writeln!(std::io::stderr(), "{}", harmless(line));
}

/// Keeps the trace only if there is an `output`.
fn check(
    mut options: warptrace_recorder::Options,
    output: Option<&Path>,
    presenter: &Presenter,
) -> Result<u8> {
    if let Some(output) = output {
        return pack::writing(output, |folder| {
            let (trace, report) = progress::check(&options, folder, &presenter.options)?;
            presenter.present(&trace, report)
        });
    }
    let scratch = warptrace_recorder::private_folder()?;
    options.temporary_size = (!presenter.reads_events()).then_some(TEMPORARY_BYTES);
    let (trace, report) = progress::check(&options, &scratch.path().join("trace"), &presenter.options)?;
    let status = presenter.present(&trace, report);
    // One thread is slow to free a large trace's pages, and many get in each other's way.
    let files = [trace.files("events"), trace.files("patterns")].concat();
    files.par_iter().with_min_len(files.len() / 6).for_each(|file| drop(std::fs::remove_file(file)));
    status
}

/// Exits as the program did, unless that would hide a loss.
fn record(options: &warptrace_recorder::Options, output: &Path) -> Result<u8> {
    let (ending, manifest, lost) = pack::writing(output, |folder| {
        let ending = progress::record(options, folder)?;
        let trace = Trace::open(folder)?;
        Ok((ending, trace.manifest().clone(), trace.select(|gap: &Gap| gap.kind == GapKind::Lost)?))
    })?;
    let [launches, events] = [("launches", "launch", "launches"), ("events", "event", "events")]
        .map(|(table, one, many)| counted(manifest.rows(table), one, many));
    say(&format!(
        "warptrace: recorded {launches} and {events} into {}; the program {ending}",
        output.display()
    ));
    lost.iter().for_each(|gap| say(&format!("warptrace: the trace is incomplete: {}", gap.what)));
    Ok(match ending {
        Ending::Exit(0) if !lost.is_empty() => COULD_NOT_TELL,
        Ending::Exit(status) => status as u8,
        Ending::Signal(signal) => SIGNALLED + signal as u8,
        Ending::Timeout => TIMED_OUT,
        Ending::Unknown => COULD_NOT_TELL,
    })
}
