//! Suppressions, baselines and archives as gates for CI: none may let a new bug through, and all give one verdict.

mod added_bugs;
pub mod recording;
mod suppressions;

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;
use warptrace_schema::{Ending, Gap, GapKind, Launch, Trace};

use self::recording::Recording;
use crate::command::{RACY, run, text};
use crate::diff::edit_manifest;
use crate::{analyze, copy_of, files_of, project};

const FORMATS: [&str; 5] = ["text", "json", "sarif", "html", "junit"];
const CLEAN: &str = "datasets/cases/race_missing_syncthreads.ok";
const TWO_CAUSES: &str = "datasets/cases/host_second_cause_on_one_store.bug";
const LAPPED: &str = "datasets/cases/race_beside_lapped_idle_warp.bug";
/// A kernel with a tensor store, recorded by release 0.1, which could not see those.
const UNCHECKED: &str = "tests/frozen/tensor-store-unseen";

/// The exit status that a reader of a report would take it to have.
fn status_shown(format: &str, output: &str) -> i32 {
    let status = |fails: bool, is_unsure: bool| if fails { 1 } else { 2 * i32::from(is_unsure) };
    match format {
        "text" => status(
            output.starts_with("error[") || output.starts_with("warning["),
            output.contains("\ncould not tell"),
        ),
        "html" => status(output.contains("verdict faulty"), output.contains("verdict unsure")),
        "junit" => status(output.contains("<failure "), output.contains("<error ")),
        "json" => {
            let report: Value = serde_json::from_str(output).unwrap();
            let shown = status(
                !report.get("new").unwrap_or(&report["findings"])[0].is_null(),
                report["complete"] == false,
            );
            assert_eq!(report["verdict"], ["clean", "findings", "could-not-tell"][shown as usize]);
            shown
        }
        _ => {
            let run = &serde_json::from_str::<Value>(output).unwrap()["runs"][0];
            let fails = run["results"]
                .as_array()
                .unwrap()
                .iter()
                .any(|result| result["baselineState"] != "unchanged");
            status(fails, run["invocations"][0]["executionSuccessful"] == false)
        }
    }
}

#[track_caller]
fn assert_verdict(arguments: &[&str], expected: i32, said: &str) {
    for format in FORMATS {
        let (status, output, error) = run(&[arguments, &["--format", format]].concat());
        assert!(status == expected && output.contains(said), "{format}: {status}: {output}{error}");
        assert_eq!(status_shown(format, &output), expected, "{format}: {output}");
    }
}

pub fn json(arguments: &[&str]) -> Value {
    let (_, output, error) = run(&[arguments, &["--format=json"]].concat());
    serde_json::from_str(&output).expect(&error)
}

fn load(trace: &str) -> Recording {
    Recording::load(&project(trace))
}

#[test]
fn two_missing_waits_around_one_store_are_two_findings() {
    let findings = analyze(&project(TWO_CAUSES), "default").unwrap().findings;
    let lines = |at: usize| findings[at].sites.iter().map(|site| site.line.line).collect::<Vec<_>>();
    assert_eq!(findings.iter().map(|finding| finding.rule).collect::<Vec<_>>(), ["stream-race"; 2]);
    assert!(lines(0).contains(&24) && !lines(0).contains(&30) && lines(1).contains(&30), "{findings:#?}");
}

#[test]
fn the_direction_of_a_missing_edge_is_part_of_its_identity() {
    let fingerprint = |recording: &Recording| {
        let findings = analyze(recording.write().path(), "default").unwrap().findings;
        findings
            .iter()
            .find(|it| it.message.contains("consume") && it.message.contains("produce"))
            .unwrap()
            .fingerprint()
    };
    let recording = load(TWO_CAUSES);
    let mut swapped = recording.clone();
    let [first, second] = [0, 1].map(|at| recording.launches[at].clone());
    swapped.launches = vec![
        Launch { id: 0, seq: first.seq, call: first.call, ..second.clone() },
        Launch { id: 1, seq: second.seq, call: second.call, ..first },
    ];
    for (_, part) in &mut swapped.parts {
        part.events.iter_mut().for_each(|row| row.launch ^= 1);
        part.events.sort_by_key(|row| row.launch);
    }
    assert_ne!(fingerprint(&recording), fingerprint(&swapped));
}

#[test]
fn a_race_beside_a_misused_barrier_stays_a_finding_and_is_folded_only_in_print() {
    let report = json(&["analyze", LAPPED]);
    let findings = report["findings"].as_array().unwrap();
    let race = &findings[1];
    assert_eq!(
        (findings.len(), &findings[0]["family"], &race["rule"]),
        (2, &"barrier".into(), &"shared-race".into())
    );
    assert_eq!((&findings[0]["caused_by"], &race["caused_by"]), (&Value::Null, &1.into()));

    let source = "out[t] = swap[kWorkers - 1 - t];";
    let (_, output, _) = run(&["analyze", LAPPED]);
    assert!(output.contains("it may follow from finding 1") && !output.contains(source), "{output}");
    let barrier = format!("[[suppress]]\nrule = {}\nreason = 'known'", findings[0]["rule"]);
    let (status, output, _) = crate::reports::suppressing(LAPPED, &barrier, &[]);
    assert!(
        status == 1 && output.contains(source) && output.ends_with("\n1 finding, 1 suppressed\n"),
        "{output}"
    );
}

#[test]
fn a_device_assert_beside_a_known_barrier_finding_is_new() {
    let mut asserting = load(LAPPED);
    let call = asserting.api_calls.iter_mut().rfind(|call| call.parent == 0 && call.name.contains("Memcpy"));
    call.unwrap().result = 710;
    assert_verdict(&["diff", LAPPED, text(asserting.write().path())], 1, "api-error");
}

#[test]
fn a_baselines_finding_that_could_not_be_looked_for_is_unchecked_in_every_format() {
    let mut older = load("tests/fixtures/diff/repaired");
    older.provenance.library = warptrace_schema::Version(13, 0);
    let older = older.write();
    assert_verdict(&["analyze", text(older.path())], 0, "");
    assert_verdict(
        &["analyze", text(older.path()), "--baseline", "tests/fixtures/diff/base"],
        2,
        "older Sanitizer",
    );
}

#[test]
fn what_is_unchecked_is_shown_in_every_format_and_no_baseline_excuses_it() {
    let unchecked = &json(&["analyze", UNCHECKED])["unchecked"][0];
    assert!(unchecked["count"].as_u64() > Some(0) && unchecked["kernel"].is_string(), "{unchecked}");
    let remedy = unchecked["remedy"].as_str().unwrap().split(['`', '\'', '"', '\n']).next().unwrap();
    for said in [unchecked["kind"].as_str().unwrap(), remedy] {
        assert_verdict(&["analyze", UNCHECKED], 2, said);
    }
    assert_verdict(&["diff", UNCHECKED, UNCHECKED], 2, "");
    assert!(run(&["explain", unchecked["kind"].as_str().unwrap()]).1.contains("Remedy:"));
}

#[test]
fn an_assumption_is_shown_in_every_format_and_can_be_dropped_in_every_command() {
    let trace = "tests/fixtures/idioms/shared_exchange_loop";
    let assumed = &json(&["analyze", trace])["assumed"][0];
    let name = assumed["assumption"].as_str().unwrap();
    assert!(assumed["count"].as_u64() > Some(0) && assumed["sites"][0]["function"].is_string(), "{assumed}");
    assert_verdict(&["analyze", trace], 2, name);
    assert_verdict(&["analyze", trace, "--no-assume", name], 1, "shared-race");
    assert!(run(&["explain"]).1.contains(name) && run(&["explain", name]).1.contains("Can hide:"));

    let archive = crate::archive::Scratch::with(&[]);
    archive.expect("add", &[trace, "--name=a", "--no-assume", name], 0, "[shared-race]");
    archive.expect("check", &[], 0, "1 unchanged");

    let shard = archive.beside("shard");
    let mut command = Command::new(env!("CARGO_BIN_EXE_warptrace"));
    command
        .args(["shards", "run", trace, "--launches", "0", "1", "--no-assume", name])
        .current_dir(project(""));
    fs::write(&shard, command.output().unwrap().stdout).unwrap();
    let merge = ["shards", "merge", trace, text(&shard), "--no-assume", name, "--no-shortcut=cluster-cache"];
    assert_eq!(run(&merge), run(&["analyze", trace, "--no-assume", name]));
    assert!(run(&merge[..4]).2.contains("other rules or assumptions"));
}

/// The racy case and then the correct one, each in a test and an NVTX range, and the racy one again in another test.
fn in_tests() -> tempfile::TempDir {
    let within = |trace: &str, test: &str| {
        let mut recording = load(trace);
        recording.launches[0].test = format!("test_kernels.py::{test}");
        recording.launches[0].nvtx = format!("step/{test}");
        recording
    };
    within(RACY, "test_a[1]").then(within(CLEAN, "test_b").then(within(RACY, "test_a[2]"))).write()
}

#[test]
fn a_finding_lists_every_test_and_a_report_can_be_narrowed_to_tests_and_kernels() {
    let trace = in_tests();
    let trace = text(trace.path());
    assert_eq!(json(&["analyze", trace])["findings"][0]["tests"].as_array().unwrap().len(), 2);
    assert_verdict(&["analyze", trace], 1, "test_a[2]");
    assert_verdict(&["analyze", trace, "--test", r"test_a\[2"], 1, "");
    assert_verdict(&["analyze", trace, "--test", "test_b"], 0, "");
    assert_verdict(&["analyze", trace, "--kernel", "<false>"], 0, "");
    assert_verdict(&["analyze", trace, "--kernel", "<true>"], 1, "");
    assert_verdict(
        &["analyze", trace, "--kernel", "<true>", "--test", "test_b"],
        2,
        "no recorded launch matches",
    );
    // Either side of a race between streams keeps it.
    assert_eq!(
        json(&["analyze", TWO_CAUSES, "--kernel", "produce"])["findings"].as_array().unwrap().len(),
        2
    );
    assert_eq!(json(&["analyze", TWO_CAUSES, "--kernel", "consume"])["findings"][0]["number"], 2);
}

#[test]
fn rules_can_be_taken_out_of_a_list() {
    assert_eq!(run(&["analyze", RACY, "--rules", "default,-shared-race"]).0, 0);
    assert_eq!(run(&["analyze", RACY, "--rules", "default,-global-race"]).0, 1);
    assert_eq!(run(&["analyze", RACY, "--rules", "default,-shared-race,shared-race"]).0, 1);
    for (rules, advice) in
        [("--rules=-leak", "give default,-NAME"), ("--rules=all,-leek", "no rule called \"leek\"")]
    {
        let (status, _, error) = run(&["analyze", RACY, rules]);
        assert!(status == 2 && error.contains(advice), "{error}");
    }
}

#[test]
fn a_report_goes_to_a_file_in_the_format_of_its_ending() {
    let folder = tempfile::tempdir().unwrap();
    for (format, ending) in FORMATS.into_iter().zip(["txt", "json", "sarif", "html", "xml"]) {
        let file = folder.path().join(format!("report.{ending}"));
        fs::write(&file, "an earlier report").unwrap();
        let (status, output, _) = run(&["analyze", RACY, "--output", text(&file)]);
        assert_eq!((status, output), (1, run(&["analyze", RACY]).1));
        assert_eq!(fs::read_to_string(file).unwrap(), run(&["analyze", RACY, "--format", format]).1);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), FORMATS.len());

    let file = folder.path().join("check.json");
    let (status, output, _) = run(&["check", "--output", text(&file), "--", "echo", "its own output"]);
    assert!(status == 2 && output.starts_with("its own output\n"), "{output}");
    assert_eq!(status_shown("json", &fs::read_to_string(file).unwrap()), 2);
}

#[test]
fn reports_and_slices_hold_the_programs_name_and_not_its_arguments() {
    let trace = copy_of(&project(RACY));
    let command = ["/home/someone/app", "--token=hunter2"];
    edit_manifest(trace.path(), |manifest| manifest.provenance.command = command.map(String::from).into());
    for format in FORMATS {
        let (_, output, _) = run(&["analyze", text(trace.path()), "--format", format]);
        assert!(!output.contains("hunter2") && !output.contains("someone"), "{output}");
    }
    let small = tempfile::tempdir().unwrap();
    assert_eq!(run(&["slice", text(trace.path()), "--finding=1", "-o", text(small.path())]).0, 0);
    assert_eq!(Trace::open(small.path()).unwrap().manifest().provenance.command, ["app"]);
}

#[test]
fn a_slice_keeps_no_parameter_bytes_that_its_kernel_cannot_load() {
    let mut recording = load(RACY);
    let own = recording.launches[0].params.clone();
    recording.launches[0].params.extend(b"stray memory");
    let small = tempfile::tempdir().unwrap();
    assert_eq!(run(&["slice", text(recording.write().path()), "--finding=1", "-o", text(small.path())]).0, 0);
    assert_eq!(Recording::load(small.path()).launches[0].params, [&own[..], &[0; 12]].concat());
}

#[test]
fn a_slice_of_the_first_release_is_still_known_for_one() {
    let old = project("tests/fixtures/idioms/global_exchange_loop");
    assert!(Trace::open(&old).unwrap().table::<Gap>().unwrap().iter().all(|gap| gap.kind != GapKind::Cut));
    let gaps = warptrace_analysis::gaps(&Trace::open(&old).unwrap()).unwrap();
    assert!(
        [GapKind::Cut, GapKind::CutGlobalWrites].iter().all(|kind| gaps.iter().any(|gap| gap.kind == *kind))
    );
    let report = analyze(&old, "uninitialised-global-read").unwrap();
    assert!(
        report.findings.is_empty() && report.incomplete.iter().any(|it| it.contains("slice")),
        "{report:#?}"
    );
}

#[test]
fn a_standard_error_that_nobody_reads_changes_no_status() {
    let folder = tempfile::tempdir().unwrap();
    let new = folder.path().join("new.toml");
    for (arguments, expected) in
        [(&["analyze", "absent"][..], 2), (&["analyze", RACY, "--write-suppressions", text(&new)], 1)]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = Command::new(env!("CARGO_BIN_EXE_warptrace"));
        command.args(arguments).current_dir(project("")).stdout(Stdio::null()).stderr(writer);
        assert_eq!(command.status().unwrap().code(), Some(expected));
    }
}

#[test]
fn an_interrupted_command_leaves_nothing_behind() {
    // An entry with so many files that copying it out takes a while.
    let archive = crate::archive::Scratch::with(&[("a", RACY)]);
    let stored = archive.trace("a");
    (0..5000).for_each(|number| fs::write(stored.join(format!("extra-{number}")), "").unwrap());
    let output = tempfile::tempdir().unwrap();
    let is_empty = |folder: &Path| folder.read_dir().unwrap().next().is_none();

    let mut command = Command::new(env!("CARGO_BIN_EXE_warptrace"));
    command.args(["archive", "get", text(&archive.beside("archive")), "a", "-o", text(output.path())]);
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    while is_empty(output.path()) {
        assert!(child.try_wait().unwrap().is_none(), "it ended before it could be interrupted");
        std::thread::yield_now();
    }
    // SAFETY: the call takes no pointer, and the child has not been waited for, so its id is still its own.
    unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert!(is_empty(output.path()), "{:?}", files_of(output.path()).first());
}

#[test]
fn an_archive_never_loses_what_it_expects_by_accident() {
    let archive = crate::archive::Scratch::with(&[]);
    archive.expect("add", &[RACY, "--name=a", "--rules=all", "--tag=gpu=h100"], 0, "expecting 2 findings");
    let before = archive.entry("a");
    let is_as_before = |field: &str| archive.entry("a")[field] == before[field];
    archive.expect("add", &[RACY, "--name=b", "--replace", "--keep-expected"], 2, "has nothing to keep");
    archive.expect("add", &[RACY, "--name=a", "--replace"], 0, "expecting 2 findings");
    assert!(["rules", "tags", "expected"].into_iter().all(is_as_before));

    let stopped = copy_of(&project(CLEAN));
    edit_manifest(stopped.path(), |manifest| manifest.provenance.ending = Ending::Timeout);
    let replace = [text(stopped.path()), "--name=a", "--replace"];
    archive.expect("add", &replace, 2, "the new trace is incomplete");
    archive.expect("add", &[&replace[..], &["--keep-expected"]].concat(), 0, "added a");
    archive.expect("check", &["--accept"], 1, "an incomplete trace cannot show that a finding is gone");
    assert!(["rules", "tags", "expected", "complete"].into_iter().all(is_as_before));
}

#[test]
fn an_entry_is_no_baseline_for_findings_that_it_does_not_expect() {
    let archive = crate::archive::Scratch::with(&[("a", CLEAN)]);
    let location = archive.beside("archive");
    let against = ["analyze", RACY, "--baseline", text(&location), "--baseline-entry=a"];
    archive.expect("add", &[RACY, "--name=a", "--replace", "--keep-expected"], 0, "added a");
    assert_eq!(run(&against).0, 1);
    archive.expect("check", &["--accept"], 0, "1 accepted");
    assert_eq!(run(&against).0, 0);
    assert!(run(&against[..4]).2.contains("Name one of its entries with --baseline-entry"));
}

#[test]
fn getting_into_the_working_directory_keeps_that_directory() {
    let archive = crate::archive::Scratch::with(&[("a", RACY)]);
    let here = tempfile::tempdir().unwrap();
    let script =
        "\"$0\" archive get \"$1\" a -o . && test -f manifest.json && test -z \"$(ls -A | grep '^[.]')\"";
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_warptrace"), text(&archive.beside("archive"))]);
    assert!(shell.current_dir(here.path()).status().unwrap().success());
}

/// `tests/frozen/expected-0.1.json` has the entries of `datasets` as that release wrote them.
#[test]
fn the_first_releases_expectations_hold_without_false_changes() {
    let frozen = fs::read(project("tests/frozen/expected-0.1.json")).unwrap();
    let frozen: serde_json::Map<String, Value> = serde_json::from_slice(&frozen).unwrap();
    let folder = copy_of(&project("datasets"));
    let archive = text(folder.path());
    for (name, expected) in &frozen {
        let file = folder.path().join(format!("entries/{name}.json"));
        let mut entry: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        entry["expected"] = expected.clone();
        fs::write(file, entry.to_string()).unwrap();
    }
    let (status, output, _) = run(&["archive", "check", archive]);
    assert!(status == 0 && frozen.len() > 70, "{output}");

    // They hide no other bug, whether or not they have been migrated.
    let name = "cases/race_missing_syncthreads.bug";
    let with_another = load(RACY).then(load("datasets/cases/race_warp_reduce_no_syncwarp.bug")).write();
    for (trace, status) in [(text(with_another.path()), 1), (RACY, 0)] {
        assert_eq!(
            run(&["archive", "add", archive, trace, "--name", name, "--replace", "--keep-expected"]).0,
            0
        );
        let checked = &json(&["archive", "check", archive, name])["entries"][0];
        assert_eq!(
            [&checked["new"], &checked["vanished"]].map(|list| list.as_array().unwrap().len()),
            [status, 0]
        );
    }
    assert_eq!(run(&["archive", "check", archive, "--accept"]).0, 0);
    let entries = json(&["archive", "list", archive]);
    let mut expected =
        entries["entries"].as_array().unwrap().iter().flat_map(|it| it["expected"].as_array().unwrap());
    assert!(expected.all(|finding| finding["pairs"][0].is_string()));
}
