//! The `warptrace` command.

mod analyze;
mod archive;
mod arguments;
mod completions;
mod demo;
mod diff;
mod doctor;
mod info;
mod progress;
#[cfg(feature = "query")]
mod query;
mod shards;
mod slice;
mod text;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use rayon::prelude::*;
use warptrace_analysis::{Rule, rules};
use warptrace_schema::{Ending, Gap, GapKind, Trace};

use crate::analyze::{Analysis, Format};
use crate::arguments::{Cli, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FINDINGS: u8 = 1;
const COULD_NOT_TELL: u8 = 2;
/// As `timeout` and the shells do.
const TIMED_OUT: u8 = 124;
const SIGNALLED: u8 = 128;

fn main() -> ExitCode {
    ExitCode::from(run(Cli::parse().command).unwrap_or_else(|error| {
        eprintln!("error: {}", text::harmless(&format!("{error:#}")));
        COULD_NOT_TELL
    }))
}

fn run(command: Command) -> Result<u8> {
    match command {
        Command::Record { output, recording } => record(&recording.options(false), &output),
        Command::Analyze { trace, analysis } => analyze(&trace, analysis),
        Command::Check { output, recording, analysis } => {
            let scratch = warptrace_recorder::private_folder()?;
            let trace = output.unwrap_or_else(|| scratch.path().join("trace"));
            let recording = recording.options(analysis.format != Format::Text);
            let (trace, report) = progress::check(&recording, &trace, analysis.rules.clone())?;
            let status = analysis.present(&trace, report);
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
        Command::Explain { rule: Some(rule) } => print(&explain(rule)),
        Command::Explain { rule: None } => {
            print(&rules::ALL.iter().map(|rule| list_entry(rule)).collect::<String>())
        }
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

/// Exits as the program did, unless that would hide a loss.
fn record(options: &warptrace_recorder::Options, output: &Path) -> Result<u8> {
    let ending = progress::record(options, output, None)?;
    let trace = Trace::open(output)?;
    let lost = trace.select(|gap: &Gap| gap.kind == GapKind::Lost)?;
    let [launches, events] = [("launches", "launch", "launches"), ("events", "event", "events")]
        .map(|(table, one, many)| text::counted(trace.manifest().rows(table), one, many));
    eprintln!("warptrace: recorded {launches} and {events} into {}; the program {ending}", output.display());
    lost.iter()
        .for_each(|gap| eprintln!("warptrace: the trace is incomplete: {}", text::harmless(&gap.what)));
    Ok(match ending {
        Ending::Exit(0) if !lost.is_empty() => COULD_NOT_TELL,
        Ending::Exit(status) => status as u8,
        Ending::Signal(signal) => SIGNALLED + signal as u8,
        Ending::Timeout => TIMED_OUT,
        Ending::Unknown => COULD_NOT_TELL,
    })
}

fn analyze(trace: &Path, analysis: Analysis) -> Result<u8> {
    let trace = Trace::open(trace)?;
    analysis.present(&trace, progress::analyze(&trace, analysis.rules.clone())?)
}

fn list_entry(rule: &Rule) -> String {
    format!("{:<29}{}{}\n", rule.name, rule.summary(), if rule.default { "" } else { " (off by default)" })
}

fn explain(rule: &Rule) -> String {
    format!("# {}\n\n{}", rule.name, rule.page())
}
