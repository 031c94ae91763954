//! What each key of a suppression hides, and what it leaves.

use std::fs;

use warptrace_analysis::RuleSet;
use warptrace_report::{Gate, Suppressions};
use warptrace_schema::Trace;

use super::{TWO_CAUSES, UNCHECKED, assert_verdict, in_tests, json, load};
use crate::analyze;
use crate::builder::{Lanes, W1};
use crate::command::{RACY, run, text};
use crate::diff::{alike, races};
use crate::reports::suppressing;

/// The exit status, given entries with these keys.
fn status(trace: &str, entries: &[&str]) -> i32 {
    let toml: String =
        entries.iter().map(|keys| format!("[[suppress]]\n{keys}\nreason = 'known'\n")).collect();
    let (status, output, error) = suppressing(trace, &toml, &[]);
    assert!(!output.is_empty(), "{error}");
    status
}

#[test]
fn every_pair_of_a_finding_must_be_covered() {
    // Line 1 races with lines 513 and 514.
    let trace = alike(races(1).load(Lanes { mask: 2, ..W1 }, 0x800));
    let trace = text(trace.path());
    let [store, first, second] = [1, 513, 514].map(|line| format!("location = 'test.cu:{line}'"));
    assert_eq!(
        [status(trace, &[&first]), status(trace, &[&first, &second]), status(trace, &[&store])],
        [1, 0, 0]
    );
    let (_, output, _) = suppressing(trace, &format!("[[suppress]]\n{first}\nreason = 'known'"), &[]);
    assert!(
        output.contains("cover only a part of it, and not every instance at test.cu:514 and test.cu:1"),
        "{output}"
    );
}

#[test]
fn every_test_range_and_kernel_of_a_finding_must_be_covered() {
    let trace = in_tests();
    let trace = text(trace.path());
    for (entries, expected) in [
        (&["test = '*::test_a[1]'"][..], 1),
        (&["test = '*::test_a[1]'", "nvtx = 'step/test_a[2]'"], 0),
        (&["test = '*::test_a*'"], 0),
        (&["test = 'test_a*'"], 1),
        (&["nvtx = 'step/*'"], 0),
        (&["nvtx = 'step'"], 1),
    ] {
        assert_eq!(status(trace, entries), expected, "{entries:?}");
    }
    assert_eq!(status(RACY, &["test = '*'", "nvtx = '*'"]), 1);

    let mut other_instance = load(RACY);
    other_instance.kernels.iter_mut().for_each(|kernel| kernel.name = kernel.name.replace("true", "other"));
    let trace = load(RACY).then(other_instance).write();
    assert_eq!(
        ["kernel = '*<true>*'", "kernel = 'reverse'"].map(|keys| status(text(trace.path()), &[keys])),
        [1, 0]
    );
}

#[test]
fn functions_and_libraries_match_the_code_of_a_pair() {
    for (keys, expected) in [
        ("function = 'reverse'", 0),
        ("function = 'main'", 1),
        ("library = 'race_missing_syncthreads'", 0),
        ("library = 'cases/race_*.cu'", 0),
        ("library = 'libcublas*'", 1),
    ] {
        assert_eq!(status(RACY, &[keys]), expected, "{keys}");
    }
    let with_all_rules = |trace: &str, keys: &str| {
        suppressing(
            trace,
            &format!("[[suppress]]\nrule = 'leak'\n{keys}\nreason = 'known'"),
            &["--rules=leak"],
        )
        .0
    };
    let leak = "datasets/cases/memory_leak.bug";
    assert_eq!(["function = 'main'", "library = 'lib*'"].map(|keys| with_all_rules(leak, keys)), [0, 1]);
}

#[test]
fn a_fingerprint_hides_no_more_look_alikes_than_it_lists() {
    let [one, two] = [1, 2].map(|count| alike(races(count)));
    let [one, two] = [&one, &two].map(|trace| text(trace.path()));
    let fingerprint = &json(&["analyze", one])["findings"][0]["fingerprint"];
    assert!(run(&["analyze", one]).1.contains(fingerprint.as_str().unwrap()));
    let once = format!("fingerprint = {fingerprint}");
    let twice = format!("fingerprint = [{fingerprint}, {fingerprint}]");
    assert_eq!([status(one, &[&once]), status(two, &[&once]), status(two, &[&once, &once])], [0, 1, 1]);
    assert_eq!([status(one, &[&twice]), status(two, &[&twice]), status(RACY, &[&twice])], [0, 0, 1]);
}

#[test]
fn what_is_written_for_one_programs_leaks_does_not_hide_anothers() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("train.toml");
    let train = "datasets/workloads/train";
    assert_eq!(run(&["analyze", train, "--rules=leak", "--write-suppressions", text(&file)]).0, 1);
    let with_file = |trace| run(&["analyze", trace, "--rules=leak", "--suppressions", text(&file)]).0;
    assert_eq!([train, "datasets/cases/memory_leak.bug"].map(with_file), [0, 1]);
}

#[test]
fn only_its_kind_and_kernel_accept_what_is_unchecked() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("accepted.toml");
    assert_eq!(run(&["analyze", UNCHECKED, "--write-suppressions", text(&file)]).0, 2);
    assert_verdict(&["analyze", UNCHECKED, "--suppressions", text(&file)], 0, "Not reviewed yet");
    let written = fs::read_to_string(&file).unwrap();
    assert_eq!(suppressing(UNCHECKED, &written.replace("kernel = \"", "kernel = \"other"), &[]).0, 2);
    assert_eq!(status(UNCHECKED, &["kernel = '*'"]), 2);
    let kind = &json(&["analyze", UNCHECKED])["unchecked"][0]["kind"];
    assert_eq!(status(RACY, &[&format!("unchecked = {kind}\nkernel = '*'")]), 1);

    let archive = crate::archive::Scratch::with(&[("a", UNCHECKED)]);
    let with_file = ["--suppressions", text(&file)];
    archive.expect("check", &["--accept"], 2, "a: partly unchecked");
    archive.expect("check", &with_file, 0, "1 unchanged");
    archive.expect("check", &[], 2, "a: partly unchecked");
    archive.expect("check", &[&with_file[..], &["--accept"]].concat(), 0, "1 accepted");
    archive.expect("add", &[UNCHECKED, "--name=a", "--replace"], 0, "added a");
    archive.expect("check", &[], 0, "1 unchanged");
}

#[test]
fn a_suppressed_finding_of_an_entry_is_neither_new_nor_vanished() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "[[suppress]]\nkernel = 'reverse'\nreason = 'known'").unwrap();
    let archive = crate::archive::Scratch::with(&[("expected", RACY)]);
    archive.expect(
        "add",
        &[RACY, "--name=suppressed", "--suppressions", text(file.path())],
        0,
        "expecting 0 findings",
    );
    archive.expect("check", &[], 0, "2 unchanged");
    archive.expect("check", &["--suppressions", text(file.path())], 0, "2 unchanged");
}

#[test]
fn a_built_in_entry_hides_only_what_lies_wholly_in_its_library() {
    Suppressions::parse_built_in(Suppressions::BUILT_IN).unwrap();
    let built_in =
        |keys: &str| Suppressions::parse_built_in(&format!("[[suppress]]\n{keys}\nreason = 'harmless'"));
    for rule in ["stream-race", "free-while-in-use", "out-of-bounds", "use-after-free", "misaligned-access"] {
        assert!(built_in(&format!("rule = '{rule}'\nlibrary = 'libvendor.so'")).is_err(), "{rule}");
    }
    assert!(built_in("rule = 'shared-race'").is_err() && built_in("library = 'libvendor.so'").is_err());

    let gate = Gate {
        suppressions: built_in("rule = 'shared-race'\nlibrary = 'vendor/*.h'").unwrap(),
        ..Gate::default()
    };
    for (vendors_lines, hidden) in [(&[10, 12][..], 1), (&[10], 0)] {
        let mut recording = load(RACY);
        for site in recording.sites.iter_mut().filter(|site| vendors_lines.contains(&site.line)) {
            site.file = "/usr/include/vendor/reduce.h".into();
        }
        let folder = recording.write();
        let report = analyze(folder.path(), "default").unwrap();
        let outcome = gate.judge(&Trace::open(folder.path()).unwrap(), &RuleSet::default(), report).unwrap();
        assert_eq!([outcome.suppressed.len(), outcome.report.findings.len()], [hidden, 1 - hidden]);
        assert!(outcome.suppressed.iter().all(|it| it.built_in) && outcome.unused_suppressions.is_empty());
    }
}

#[test]
fn a_file_that_follows_the_first_releases_manual_still_loads_and_hides() {
    let keys = "rule = 'stream-race'\nkernel = 'consume'\nlocation = 'host_second_cause_on_one_store.cu:11'";
    let (status, output, _) =
        suppressing(TWO_CAUSES, &format!("[[suppress]]\n{keys}\nreason = 'known'"), &[]);
    assert!(status == 1 && output.ends_with("\n1 finding, 1 suppressed\n"), "{output}");
}
