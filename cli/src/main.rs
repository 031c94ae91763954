//! The `warptrace` command.

mod analyze;
mod archive;
mod arguments;
mod completions;
mod demo;
mod diff;
mod doctor;
mod explain;
mod info;
mod interrupt;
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

use crate::arguments::{Cli, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COULD_NOT_TELL: u8 = Verdict::CouldNotTell.exit_status();
/// As `timeout` and the shells do.
const TIMED_OUT: u8 = 124;
const SIGNALLED: u8 = 128;

fn main() -> ExitCode {
    ExitCode::from(run(Cli::parse().command).unwrap_or_else(|error| {
        say(&format!("error: {error:#}"));
        COULD_NOT_TELL
    }))
}

fn run(command: Command) -> Result<u8> {
    if matches!(command, Command::Slice(_) | Command::Archive(_) | Command::Analyze { .. } | Command::Diff(_))
    {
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
            let scratch = warptrace_recorder::private_folder()?;
            let trace = trace.unwrap_or_else(|| scratch.path().join("trace"));
            let recording = recording.options(presenter.needs_standard_output());
            let (trace, report) = progress::check(&recording, &trace, &presenter.options)?;
            let status = presenter.present(&trace, report);
            if trace.root().starts_with(&scratch) {
                // One thread is slow to free a large trace's pages, and many get in each other's way.
                let files = [trace.files("events"), trace.files("patterns")].concat();
                files
                    .par_iter()
                    .with_min_len(files.len() / 6)
                    .for_each(|file| drop(std::fs::remove_file(file)));
            }
            status
        }
        #[cfg(feature = "query")]
        Command::Query(arguments) => query::run(arguments),
        Command::Diff(arguments) => diff::run(arguments),
        Command::Slice(arguments) => slice::run(arguments),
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

/// Exits as the program did, unless that would hide a loss.
fn record(options: &warptrace_recorder::Options, output: &Path) -> Result<u8> {
    let ending = progress::record(options, output, None)?;
    let trace = Trace::open(output)?;
    let lost = trace.select(|gap: &Gap| gap.kind == GapKind::Lost)?;
    let [launches, events] = [("launches", "launch", "launches"), ("events", "event", "events")]
        .map(|(table, one, many)| counted(trace.manifest().rows(table), one, many));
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
