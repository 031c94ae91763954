//! The command, as people and scripts call it.

use std::path::Path;
use std::process::Command;

use warptrace_schema::{Event, SourceLine, Trace, TraceWriter};

use crate::builder::{T0, T32, trace};
use crate::project;

/// The exit status, and both outputs.
pub fn run(arguments: &[&str]) -> (i32, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_warptrace"))
        .args(arguments)
        .current_dir(project(""))
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

pub const RACY: &str = "datasets/cases/race_missing_syncthreads.bug";

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn the_exit_status_says_findings_clean_or_could_not_tell() {
    assert_eq!(run(&["analyze", RACY]).0, 1);
    assert_eq!(run(&["analyze", "datasets/cases/race_missing_syncthreads.ok"]).0, 0);
    assert_eq!(run(&["analyze", RACY, "--rules", "leak"]).0, 0);
    assert_eq!(run(&["analyze", "datasets/cases/barrier_count_too_high.bug"]).0, 1);
    assert_eq!(run(&["analyze", "datasets/cases/barrier_count_too_high.bug", "--rules", "shared-race"]).0, 2);
}

#[test]
fn a_finding_reads_like_a_compilers() {
    let (_, output, _) = run(&["analyze", RACY]);
    assert!(
        output.starts_with("error[shared-race]: this load races with another thread's store\n  --> "),
        "{output}"
    );
    assert!(output.contains("race_missing_syncthreads.cu:12 in reverse, launch 0\n"), "{output}");
    assert!(
        output.contains("10 |   tile[threadIdx.x] = threadIdx.x;") && output.ends_with("\n1 finding\n"),
        "{output}"
    );
}

#[test]
fn json_has_the_documented_fields() {
    let report: serde_json::Value = serde_json::from_str(
        &run(&["analyze", "datasets/cases/async_read_before_wait.bug", "--format", "json"]).1,
    )
    .unwrap();
    let finding = &report["findings"][0];
    assert_eq!(
        (&report["complete"], &finding["family"], &finding["severity"]),
        (&true.into(), &"async".into(), &"error".into())
    );
    let copy = &finding["sites"][1];
    assert!(copy["file"].as_str().unwrap().ends_with("/ptx.cuh"));
    assert_eq!((&copy["line"], &copy["inlined_at"][0]["line"]), (&86.into(), &12.into()));
}

#[test]
fn a_trace_cannot_steer_the_terminal_or_quote_local_files() {
    let (first, second) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let racy = trace().store(T0, 0x800).load(T32, 0x800).finished();
    racy.write(first.path(), usize::MAX);
    let (read, writer, (mut kernel, mut sites)) =
        (Trace::open(first.path()).unwrap(), TraceWriter::create(second.path()).unwrap(), racy.code());
    kernel.name = "evil\x1b[2J".into();
    sites
        .iter_mut()
        .for_each(|site| (site.file, site.line) = (text(&project("Cargo.toml")).into(), 1 + site.id.min(1)));
    let quoted = SourceLine { file: sites[0].file.clone(), line: 2, text: "\x1b]0;title\x07".into() };
    crate::builder::write_events(
        &writer,
        std::slice::from_ref(&racy.launch),
        &read.table::<Event>().unwrap(),
        &racy.patterns,
        &[],
        usize::MAX,
    );
    writer
        .write_table(&[kernel])
        .and(writer.write_table(&sites))
        .and(writer.write_table(&[quoted]))
        .and(writer.write_table(&[racy.launch]))
        .unwrap();
    writer.finish(read.manifest().provenance.clone()).unwrap();
    for command in ["analyze", "info"] {
        let (_, output, _) = run(&[command, text(second.path())]);
        assert!(
            output.contains("evil\u{fffd}[2J")
                && !output.contains(['\x1b', '\x07'])
                && !output.contains("[workspace]"),
            "{output}"
        );
    }
}

#[test]
fn mistakes_on_the_command_line_say_what_to_do() {
    for (arguments, advice) in [
        (&["analyze", "no-such-trace"][..], "Give the folder that `warptrace record -o` wrote"),
        (&["analyze", "docs"], "it is not a trace, or its recording was interrupted"),
        (&["analyze", RACY, "--rules", "shard-race"], "`warptrace explain` lists them"),
        (&["check", "--timeout", "0", "--", "true"], "seconds above zero"),
        (&["check", "--kernel", "(", "--", "true"], "unclosed group"),
        (&["check", "--", "no-such-program"], "cannot run no-such-program"),
        (
            &["check", "--sanitizer-lib", "Cargo.toml", "--", "true"],
            "pip install nvidia-cuda-sanitizer-api==",
        ),
        (&["record", "-o", "schema", "--", "true"], "schema already exists"),
    ] {
        let (status, _, error) = run(arguments);
        assert!(status == 2 && error.contains(advice), "{arguments:?}: {status} {error}");
    }
}

#[test]
fn a_program_that_uses_no_cuda_never_passes() {
    let (status, output, error) = run(&["check", "--format", "json", "--", "echo", "its own output"]);
    assert!(
        status == 2 && output.starts_with('{') && output.contains("no CUDA work was recorded"),
        "{output}"
    );
    assert_eq!(error, "its own output\n");
}

#[test]
fn record_ends_as_the_program_does() {
    for (script, status, said) in [
        ("exit 7", 7, "exited with status 7"),
        ("kill -TERM $$", 143, "signal 15"),
        ("exec sleep 60", 124, "--timeout"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let limit = if status == 124 { "0.2" } else { "60" };
        assert_eq!(
            run(&["record", "--timeout", limit, "-o", text(folder.path()), "--", "sh", "-c", script]).0,
            status
        );
        assert!(run(&["info", text(folder.path())]).1.contains(said));
    }
}

#[test]
fn the_demo_finds_its_race_and_says_which_recording_it_used() {
    let (status, output, _) = run(&["demo"]);
    assert!(
        status == 0 && output.contains("error[shared-race]") && output.contains("tile[127 - threadIdx.x]"),
        "{output}"
    );
    assert_eq!(output.contains("bundled recording"), run(&["doctor"]).0 != 0);
}

#[test]
fn explain_lists_rules_and_shows_their_pages() {
    assert!(
        run(&["explain"])
            .1
            .lines()
            .any(|line| line.starts_with("leak ") && line.ends_with("(off by default)"))
    );
    assert!(run(&["explain", "phase-overrun"]).1.contains("Repaired:"));
}

#[test]
fn the_schema_reference_is_current() {
    assert_eq!(std::fs::read_to_string(project("docs/schema.md")).unwrap(), run(&["info", "--schema"]).1);
}
