//! Fingerprints and `diff`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use warptrace_analysis::Finding;
use warptrace_report::diff::Matching;
use warptrace_schema::*;

use crate::builder::{Builder, GLOBAL, Lanes, T0, T32, W0, W1, trace};
use crate::command::{run, text};
use crate::{analyze, copy_of, project};

const BASE: &str = "tests/fixtures/diff/base";
const MOVED: &str = "tests/fixtures/diff/moved";
const REPAIRED: &str = "tests/fixtures/diff/repaired";

/// The exit status; how many findings are new, fixed, unchanged and unchecked; and all of the JSON.
fn diff(old: impl AsRef<Path>, new: impl AsRef<Path>) -> (i32, [usize; 4], Value) {
    let [old, new] = [old.as_ref(), new.as_ref()].map(|path| path.to_str().unwrap());
    let (status, output, error) = run(&["diff", old, new, "--format", "json"]);
    let value: Value = serde_json::from_str(&output).expect(&error);
    (
        status,
        ["new", "fixed", "unchanged", "unchecked"].map(|list| value[list].as_array().unwrap().len()),
        value,
    )
}

fn outcome(old: impl AsRef<Path>, new: impl AsRef<Path>) -> (i32, [usize; 4]) {
    let (status, counts, _) = diff(old, new);
    (status, counts)
}

pub fn edit_manifest(trace: &Path, change: impl FnOnce(&mut Manifest)) {
    let mut manifest = Trace::open(trace).unwrap().manifest().clone();
    change(&mut manifest);
    fs::write(trace.join("manifest.json"), serde_json::to_vec(&manifest).unwrap()).unwrap();
}

/// A copy of a trace with one table changed.
pub fn edited<T: Table>(trace: impl AsRef<Path>, change: impl FnOnce(&mut Vec<T>)) -> TempDir {
    let (copy, scratch) = (copy_of(&project("").join(&trace)), tempfile::tempdir().unwrap());
    let mut rows = Trace::open(copy.path()).unwrap().table().unwrap();
    change(&mut rows);
    TraceWriter::create(scratch.path()).unwrap().write_table(&rows).unwrap();
    let file = Path::new(T::NAME).join("0000000.parquet");
    fs::copy(scratch.path().join(&file), copy.path().join(&file)).unwrap();
    edit_manifest(copy.path(), |manifest| {
        let part = &mut manifest.tables.get_mut(T::NAME).unwrap()[0];
        (part.rows, part.checksum) = (rows.len() as u64, None);
    });
    copy
}

fn findings(trace: impl AsRef<Path>) -> Vec<Finding> {
    analyze(&project("").join(&trace), "default").unwrap().findings
}

fn without_text(trace: &str) -> TempDir {
    edited::<SourceLine>(trace, Vec::clear)
}

fn without_lines(trace: &str) -> TempDir {
    edited::<Site>(trace, |sites| {
        sites.iter_mut().for_each(|site| (site.file, site.line) = Default::default())
    })
}

#[test]
fn a_line_added_above_a_bug_changes_no_finding() {
    assert_ne!(findings(BASE)[0].sites[0].line.line, findings(MOVED)[0].sites[0].line.line);
    assert_eq!(findings(BASE)[0].fingerprint(), findings(MOVED)[0].fingerprint());
    assert_eq!(outcome(BASE, MOVED), (0, [0, 0, 1, 0]));
}

#[test]
fn a_repair_is_one_fixed_finding_and_its_undoing_one_new() {
    let (status, counts, value) = diff(BASE, REPAIRED);
    assert_eq!((status, counts), (0, [0, 1, 0, 0]));
    let kernel = &value["kernels"][0];
    assert_eq!(
        (&kernel["old"]["block_barriers"], &kernel["new"]["block_barriers"]),
        (&Value::Null, &json!(8))
    );
    assert_eq!(kernel["new"]["global_bytes_written"], 2 * 128 * 4);
    assert_eq!(value["host"]["new"]["bytes_to_host"], 2 * 128 * 4);

    let (status, text, _) = run(&["diff", REPAIRED, BASE]);
    assert!(status == 1 && text.starts_with("error[shared-race]"), "{text}");
    assert!(text.contains("\nnew       [shared-race] reverse.cu:12 in reverse: "), "{text}");
    assert!(text.contains("\nkernel reverse\n  block barriers") && text.contains(" 8 -> 0\n"), "{text}");
    assert!(text.ends_with("\n1 new finding, 0 fixed, 0 unchanged\n"), "{text}");
}

#[test]
fn builds_without_text_or_lines_match_each_other_and_builds_with_them() {
    for strip in [without_text, without_lines] {
        assert_eq!(findings(strip(BASE))[0].fingerprint(), findings(strip(MOVED))[0].fingerprint());
        assert_eq!(outcome(BASE, strip(MOVED)), (0, [0, 0, 1, 0]));
        assert_eq!(outcome(strip(BASE), strip(REPAIRED)), (0, [0, 1, 0, 0]));
    }
}

#[test]
fn paths_spacing_and_comments_do_not_count_but_code_does() {
    let original = findings(BASE)[0].fingerprint();
    let reworded = |from: &str, to: &str| {
        let trace = edited::<SourceLine>(BASE, |lines| {
            lines.iter_mut().for_each(|line| line.text = line.text.replace(from, to))
        });
        findings(trace)[0].fingerprint()
    };
    let path = "/another/checkout/renamed.cu";
    let renamed = edited::<Site>(BASE, |sites| sites.iter_mut().for_each(|site| site.file = path.into()));
    let renamed = edited::<SourceLine>(renamed, |lines| {
        lines.retain(|line| line.file.ends_with("/reverse.cu"));
        lines.iter_mut().for_each(|line| line.file = path.into())
    });
    assert_eq!(findings(renamed)[0].fingerprint(), original);
    assert_eq!(reworded(" ", "\t  "), original);
    assert_eq!(reworded("@site", "a remark"), original);
    assert_ne!(reworded("tile", "other"), original);
}

#[test]
fn an_executables_name_does_not_count() {
    let stripped = |object: &str| {
        edited::<Frame>("datasets/cases/host_event_wait_before_record.bug", |frames| {
            for frame in frames {
                *frame = Frame {
                    stack: frame.stack,
                    depth: frame.depth,
                    object: object.into(),
                    ..Frame::default()
                };
            }
        })
    };
    let [before, after] = ["/a/before", "/b/after"].map(|object| findings(stripped(object)).remove(0));
    assert!(after.sites.iter().any(|label| label.function == "after"));
    assert_eq!(before.fingerprint(), after.fingerprint());
}

/// A trace in which every line reads alike.
pub fn alike(kernel: Builder) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let kernel = kernel.finished();
    kernel.write(folder.path(), usize::MAX);
    let quote = |site: Site| SourceLine { file: site.file, line: site.line, text: "tile[i] += 1;".into() };
    edited::<SourceLine>(folder, |lines| lines.extend(kernel.code().1.into_iter().map(quote)))
}

/// Each of these races has a store and a load of its own.
pub fn races(count: u64) -> Builder {
    (0..count).fold(trace(), |so_far, n| so_far.store(T0, 0x800 + 4 * n).load(T32, 0x800 + 4 * n))
}

#[test]
fn findings_with_one_fingerprint_are_counted_apart() {
    let two = findings(alike(races(2)));
    assert_eq!(two[0].fingerprint(), two[1].fingerprint());
    assert_eq!(outcome(alike(races(1)), alike(races(2))), (1, [1, 0, 1, 0]));
    assert_eq!(outcome(alike(races(2)), alike(races(1))), (0, [0, 1, 1, 0]));
    assert_eq!(Matching::of(&two[1..], &two).new_pairs, [vec![0], vec![]]);
}

#[test]
fn a_finding_that_loses_a_pair_continues_and_one_that_gains_a_pair_is_new() {
    let small = alike(races(1));
    let large = alike(races(1).load(Lanes { mask: 2, ..W1 }, 0x800));
    assert_eq!(findings(&large).iter().map(|finding| finding.pairs.len()).collect::<Vec<_>>(), [2]);
    assert_eq!(outcome(&large, &small), (0, [0, 0, 1, 0]));
    let (status, counts, value) = diff(&small, &large);
    assert_eq!((status, counts), (1, [1, 0, 0, 0]));
    assert!(
        value["new"][0]["notes"].to_string().contains("new since the baseline: test.cu:514 and test.cu:1")
    );
}

#[test]
fn without_lines_the_instructions_tell_races_apart() {
    // The same instructions in each, of which different ones race.
    let racing = |first: bool, second: bool| {
        let folder = tempfile::tempdir().unwrap();
        let kernel = trace().store(T0, 0x800).load(T32, if first { 0x800 } else { 0x900 });
        let kernel = kernel.store(T0, 0x810).load(T32, if second { 0x810 } else { 0x900 });
        kernel.finished().write(folder.path(), usize::MAX);
        without_lines(text(folder.path()))
    };
    assert_eq!(outcome(racing(true, false), racing(true, true)), (1, [1, 0, 1, 0]));
    assert_eq!(outcome(racing(true, false), racing(false, true)), (1, [1, 1, 0, 0]));
}

#[test]
fn a_leak_of_one_program_is_not_anothers() {
    let [train, leak] = ["datasets/workloads/train", "datasets/cases/memory_leak.bug"];
    let (status, output, _) = run(&["diff", train, leak, "--rules", "leak"]);
    assert!(
        status == 1 && output.contains("\n1 new finding, ") && output.contains(" 0 unchanged"),
        "{output}"
    );
}

/// With one more launch of the kernel, which a filter left out.
fn filtered(trace: &str) -> TempDir {
    let launches =
        edited::<Launch>(trace, |rows| rows.push(Launch { id: 1, recorded: false, ..rows[0].clone() }));
    edited::<Gap>(launches, |gaps| {
        gaps.push(Gap { kind: GapKind::Filtered, what: "launches".into(), count: 1 })
    })
}

#[test]
fn what_the_new_trace_could_not_have_shown_is_not_fixed() {
    let unchecked = (2, [0, 0, 0, 1]);
    let [stopped, older] = [(); 2].map(|()| copy_of(&project(REPAIRED)));
    edit_manifest(stopped.path(), |manifest| manifest.provenance.ending = Ending::Timeout);
    edit_manifest(older.path(), |manifest| manifest.provenance.library = Version(13, 0));
    assert_eq!((outcome(BASE, &stopped), outcome(BASE, &older)), (unchecked, unchecked));
    assert_eq!(outcome(REPAIRED, &stopped), (2, [0; 4]));

    let in_second_launch = edited::<Launch>(BASE, |rows| rows.push(Launch { id: 1, ..rows[0].clone() }));
    assert_eq!(outcome(in_second_launch, filtered(REPAIRED)), unchecked);
    let other_kernel = edited::<Kernel>(filtered(REPAIRED), |kernels| kernels[0].name = "other".into());
    assert_eq!(outcome(BASE, other_kernel), unchecked);
    let cut =
        edited::<Gap>(REPAIRED, |gaps| gaps[0] = Gap { kind: GapKind::Cut, what: "events".into(), count: 1 });
    assert_eq!(outcome(BASE, cut), unchecked);
    assert_eq!(outcome(filtered(BASE), filtered(REPAIRED)), (0, [0, 1, 0, 0]));
}

#[test]
fn a_repaired_hang_is_fixed_though_the_old_trace_is_incomplete() {
    let [hangs, ends] =
        ["bug", "ok"].map(|variant| format!("datasets/cases/barrier_count_too_high.{variant}"));
    let (status, counts, value) = diff(&hangs, &ends);
    assert_eq!((status, counts), (0, [0, 1, 0, 0]));
    // `add_rows<true>` and `add_rows<false>` are taken for one kernel.
    assert_eq!(value["kernels"].as_array().unwrap().len(), 1);
    assert_eq!((outcome(&ends, &hangs), outcome(&hangs, &hangs)), ((1, [1, 0, 0, 0]), (2, [0, 0, 1, 0])));
}

#[test]
fn totals_count_lanes_and_do_not_depend_on_the_files() {
    let program =
        trace().load(W0, GLOBAL).store(T0, 0x800).syncthreads().copy(W1, 0x1000).commit(W1).wait_group(W1, 0);
    let [whole, pieces] = [usize::MAX, 2].map(|rows| {
        let folder = tempfile::tempdir().unwrap();
        program.clone().finished().write(folder.path(), rows);
        folder
    });
    let totals = json!({
        "launches": 1, "threads": 64, "global_bytes_read": 256, "shared_bytes_written": 132, "block_barriers": 2,
        "group_waits": 1,
    });
    assert_eq!(diff(whole, pieces).2["kernels"], json!([{"name": "kernel", "old": totals, "new": totals}]));
}

#[test]
fn a_path_that_is_no_trace_cannot_be_told() {
    for arguments in [["diff", BASE, "docs"], ["diff", "docs", BASE]] {
        let (status, output, error) = run(&arguments);
        assert!(status == 2 && output.is_empty() && error.contains("it is not a trace"), "{error}");
    }
}
