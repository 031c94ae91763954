//! The tests that need no GPU. `tests/run` installs what they need and runs them.

mod archive;
mod assumptions;
mod builder;
mod callbacks;
mod cases;
mod command;
mod cuts;
mod damage;
mod diff;
mod faults;
mod feed;
mod following;
mod format;
mod gate;
mod instructions;
mod layers;
mod manual;
mod model;
mod operands;
mod packed;
mod random;
mod recorder;
mod reference;
mod reports;
mod rules;
mod seeded;
mod shards;
mod shortcuts;
mod slice;
mod streams;
mod twins;
mod unchecked;

use std::path::{Path, PathBuf};

use proptest::test_runner::{Config, RngSeed};
use warptrace_analysis::{Options, Report};
use warptrace_schema::Trace;

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn analyze(trace: &Path, rules: &str) -> warptrace_schema::Result<Report> {
    warptrace_analysis::analyze(
        &Trace::open(trace)?,
        &Options { rules: rules.parse().unwrap(), ..Options::default() },
    )
}

/// Those of the findings that follow from no other.
fn rules_of(report: &Report) -> Vec<&'static str> {
    report.findings.iter().filter(|finding| finding.caused_by.is_none()).map(|finding| finding.rule).collect()
}

/// The same cases on every run. `PROPTEST_CASES` asks for more.
fn seeded(cases: u32) -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A copy of a trace that a test may change.
fn copy_of(trace: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    assert!(
        std::process::Command::new("cp")
            .arg("-r")
            .arg(trace.join("."))
            .arg(copy.path())
            .status()
            .unwrap()
            .success()
    );
    copy
}

/// The files under a folder, in order.
fn files_of(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<PathBuf> =
        std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    entries.into_iter().flat_map(|path| if path.is_dir() { files_of(&path) } else { vec![path] }).collect()
}

/// Every trace that the repository holds.
fn stored_traces() -> Vec<PathBuf> {
    let files = ["datasets", "tests/fixtures", "tests/frozen"]
        .into_iter()
        .flat_map(|folder| files_of(&project(folder)));
    files
        .filter(|file| file.ends_with("manifest.json"))
        .map(|file| file.parent().unwrap().to_owned())
        .collect()
}
