//! `warptrace slice`.

use std::ops::Range;
use std::path::Path;

use tempfile::TempDir;
use warptrace_analysis::Finding;
use warptrace_schema::*;

use crate::builder::{Builder, GLOBAL, GPU_SCOPE, T0, T32, W0, W1, trace};
use crate::command::{RACY, run, text};
use crate::reports::faulty_cases;
use crate::{analyze, files_of, project};

const A: u64 = 0x800;
const B: u64 = 0x1000;
/// Enough for a block to count as long.
const TURNS: usize = 20_000;

fn slice(trace: &Path, options: &[&str]) -> TempDir {
    let small = tempfile::tempdir().unwrap();
    let (status, _, error) = run(&[&["slice", text(trace), "-o", text(small.path())], options].concat());
    assert_eq!(status, 0, "{trace:?} {options:?}: {error}");
    small
}

fn rows(trace: &TempDir, table: &str) -> u64 {
    Trace::open(trace.path()).unwrap().manifest().rows(table)
}

fn bytes(trace: &TempDir) -> u64 {
    files_of(trace.path()).iter().map(|file| file.metadata().unwrap().len()).sum()
}

fn fingerprints(trace: &Path, rules: &str) -> Vec<String> {
    analyze(trace, rules).unwrap().findings.iter().map(Finding::fingerprint).collect()
}

/// Slices a trace to its only finding.
fn slice_of_finding(trace: &TempDir) -> TempDir {
    let (whole, small) = (fingerprints(trace.path(), "default"), slice(trace.path(), &["--finding", "1"]));
    assert_eq!((whole.len(), &whole), (1, &fingerprints(small.path(), "default")));
    small
}

/// Writes a kernel's rows, which may be many, with further tables.
fn write(
    kernel: &Builder,
    launches: &[Launch],
    rows: impl Iterator<Item = Event>,
    more: impl FnOnce(&TraceWriter),
) -> TempDir {
    let (folder, (code, sites), mut rows) = (tempfile::tempdir().unwrap(), kernel.code(), rows.peekable());
    let writer = TraceWriter::create(folder.path()).unwrap();
    for number in 0.. {
        // A file ends anywhere, within a barrier too.
        let stamp =
            |(row, order): (Event, u32)| Event { order: if row.needs_order() { order } else { 0 }, ..row };
        let events = rows.by_ref().take(20_011).zip(1..).map(stamp).collect();
        let mut part = Part { events, patterns: kernel.patterns.clone(), boxes: Vec::new() };
        part.events.sort_by_key(|row| (row.launch, row.block, row.warp));
        writer.write_part(number, 0, &part).unwrap();
        if rows.peek().is_none() {
            break;
        }
    }
    more(&writer);
    writer.write_table(&[code]).and(writer.write_table(&sites)).and(writer.write_table(launches)).unwrap();
    writer.finish(Provenance { library: FULL_LIBRARY, ..Provenance::default() }).unwrap();
    folder
}

/// A launch in which the rows of `body` run many times, both before the rows up to `fault` and after them.
fn looping(kernel: Builder, body: Range<usize>, fault: usize, turns: [usize; 2]) -> TempDir {
    let rows = &kernel.rows;
    let turn = |turns| std::iter::repeat_n(&rows[body.clone()], turns).flatten();
    let all =
        rows[..body.start].iter().chain(turn(turns[0])).chain(&rows[body.end..fault]).chain(turn(turns[1]));
    write(&kernel, std::slice::from_ref(&kernel.launch), all.chain(&rows[fault..]).copied(), |_| ())
}

#[test]
fn every_finding_of_every_case_has_a_slice_with_no_finding_of_its_own() {
    for case in faulty_cases() {
        let whole = analyze(&case, "all").unwrap();
        for finding in &whole.findings {
            let small = slice(&case, &["--rules", "all", "--finding", &finding.number.to_string()]);
            let report = analyze(small.path(), "all").unwrap();
            assert!(report.findings.iter().any(|it| it.fingerprint() == finding.fingerprint()), "{case:?}");
            let is_known = |it: &Finding| whole.findings.iter().any(|known| known.rule == it.rule);
            assert!(report.findings.iter().all(is_known), "{case:?}");
            assert!(!report.complete && bytes(&small) < 100_000, "{case:?}");
        }
    }
}

#[test]
fn a_slice_of_a_correct_program_has_no_findings_and_is_never_clean() {
    for case in faulty_cases().iter().map(|case| case.with_extension("ok")).filter(|case| case.exists()) {
        let last = (Trace::open(&case).unwrap().manifest().rows("launches") - 1).to_string();
        let small = slice(&case, &["--launch", &last, "--block", "0"]);
        let (status, output, _) = run(&["analyze", text(small.path()), "--rules", "all,-leak"]);
        assert!(status == 2 && output.contains("incomplete: this is a slice"), "{case:?}: {output}");
        let gaps = Trace::open(small.path()).unwrap().table::<Gap>().unwrap();
        assert!(gaps.iter().any(|gap| gap.kind == GapKind::Cut));
    }
}

#[test]
fn kernels_launches_and_blocks_keep_exactly_their_events() {
    let case = project("datasets/cases/host_two_streams_same_buffer.bug");
    let whole = Trace::open(&case).unwrap();
    let (launches, kernels) = (whole.table::<Launch>().unwrap(), whole.table::<Kernel>().unwrap());
    let events = |trace: &Trace, keep: &dyn Fn(&Event) -> bool| {
        let events = trace.select(keep).unwrap().into_iter();
        let mut events: Vec<_> =
            events.map(|row| (row.launch, row.block, row.warp, row.site, row.address)).collect();
        events.sort_by_key(|row| (row.0, row.1, row.2));
        events
    };
    let keeps = |options: &[&str], keep: &dyn Fn(&Event) -> bool| {
        let (small, expected) = (slice(&case, options), events(&whole, keep));
        assert!(!expected.is_empty() && expected.len() < whole.manifest().rows("events") as usize);
        assert_eq!(events(&Trace::open(small.path()).unwrap(), &|_| true), expected, "{options:?}");
    };
    keeps(&["--launch", "0,2-3"], &|row| row.launch != 1);
    keeps(&["--launch", "1", "--block", "1,0,0"], &|row| (row.launch, row.block) == (1, 1));
    keeps(&["--kernel", &kernels[0].symbol], &|row| launches[row.launch as usize].kernel == kernels[0].id);
}

#[test]
fn a_cut_that_would_make_a_race_is_widened() {
    // Block 0 hands its data to block 2 through block 1.
    let (data, flags) = (GLOBAL, [GLOBAL + 128, GLOBAL + 256]);
    let mut kernel = Builder::new(3, 1).store(T0, data);
    for (flag, from) in flags.into_iter().zip(0..) {
        let (from, to) = (T0.of_block(from), T0.of_block(from + 1));
        kernel = kernel.fence(from, GPU_SCOPE).atomic(from, flag, GPU_SCOPE);
        kernel = kernel.atomic(to, flag, GPU_SCOPE).fence(to, GPU_SCOPE);
    }
    let (kernel, whole) = (kernel.load(T0.of_block(2), data).finished(), tempfile::tempdir().unwrap());
    kernel.write(whole.path(), usize::MAX);
    let small = slice(whole.path(), &["--block", "0", "--block", "2"]);
    assert_eq!(
        (rows(&small, "events"), fingerprints(small.path(), "all")),
        (kernel.rows.len() as u64, Vec::new())
    );
}

#[test]
fn one_long_block_is_cut_to_the_turns_around_its_race() {
    let kernel = trace().store(W0, A).syncthreads().load(W1, A).syncthreads();
    let body = 0..kernel.rows.len();
    let kernel = kernel.store(T0, B).load(T32, B).syncthreads();
    let fault = kernel.rows.len();
    let small = slice_of_finding(&looping(kernel.finished(), body, fault, [TURNS, TURNS]));
    assert!(rows(&small, "events") < 100, "{}", rows(&small, "events"));
}

#[test]
fn a_block_with_few_events_and_many_patterns_is_shortened_too() {
    let mut kernel = trace().load(W0, GLOBAL).store(T0, B).load(T32, B).finished();
    let gather = kernel.rows[0];
    let gathers: Vec<Event> = (1..=5000)
        .map(|turn| {
            let Event { address, pattern, .. } = kernel.operand(W0, GLOBAL, 4, |lane| 4 * turn * lane as u64);
            Event { address, pattern, ..gather }
        })
        .collect();
    let all = gathers.into_iter().chain(kernel.rows.iter().copied());
    let small = slice_of_finding(&write(&kernel, std::slice::from_ref(&kernel.launch), all, |_| ()));
    assert!(rows(&small, "patterns") < 300, "{}", rows(&small, "patterns"));
}

#[test]
fn a_long_pipeline_loses_whole_turns() {
    let (full, empty) = (0x400, 0x408);
    let mut kernel = trace().mbarrier(T0, full, 1).mbarrier(T0, empty, 1).syncthreads();
    let start = kernel.rows.len();
    for _ in 0..2 {
        kernel = kernel.store(T0, A).arrive(T0, full, 0).wait(T32, full);
        kernel = kernel.load(T32, A).arrive(T32, empty, 0).wait(T0, empty);
    }
    let body = start..kernel.rows.len();
    let kernel = kernel.store(T0, B).load(T32, B);
    let fault = kernel.rows.len();
    let small = slice_of_finding(&looping(kernel.finished(), body, fault, [TURNS, TURNS]));
    assert!(rows(&small, "events") < 20_000, "{}", rows(&small, "events"));
}

/// Launches of one kernel, each after an allocation and before a wait for the device and a free. `change`
/// makes the faulty ones differ.
fn many_launches(kernel: &Builder, change: impl Fn(&mut Launch, &mut Vec<Event>)) -> TempDir {
    let (mut launches, mut rows, mut allocations, mut syncs) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for id in 0..5000 {
        let seq = 10 * u64::from(id) + 10;
        let made = Allocation { seq, address: 2 * GLOBAL, size: 256, ..Allocation::default() };
        allocations.extend([made.clone(), Allocation { seq: seq + 3, freed: true, context: 1, ..made }]);
        syncs.push(HostEvent {
            seq: seq + 2,
            kind: HostKind::ContextSync,
            context: 1,
            ..HostEvent::default()
        });
        let (mut launch, mut own) =
            (Launch { id, seq: seq + 1, stream: 7, ..kernel.launch.clone() }, kernel.rows.clone());
        change(&mut launch, &mut own);
        rows.extend(own.into_iter().map(|row| Event { launch: id, ..row }));
        launches.push(launch);
    }
    write(kernel, &launches, rows.into_iter(), |writer| {
        writer.write_table(&allocations).and(writer.write_table(&syncs)).unwrap();
    })
}

#[test]
fn the_hosts_tables_shrink_too() {
    let kernel = trace().store(T0, A).syncthreads().load(T32, A).finished();
    let small = slice_of_finding(&many_launches(&kernel, |launch, rows| {
        rows.retain(|row| launch.id != 4321 || row.kind != Kind::BarrierSync);
    }));
    assert_eq!(["launches", "allocations", "host_events"].map(|table| rows(&small, table)), [1, 2, 0]);
    assert!(run(&["analyze", text(small.path())]).1.contains("launch 0 was launch 4321"));
}

#[test]
fn a_race_between_distant_launches_keeps_only_those_two() {
    let kernel = trace().store(T0, GLOBAL).finished();
    let small = slice_of_finding(&many_launches(&kernel, |launch, rows| match launch.id {
        // Nothing ever waits for this context.
        10 => (launch.context, launch.stream) = (2, 8),
        4900 => {}
        _ => rows.retain(|row| row.kind != Kind::GlobalStore),
    }));
    assert_eq!(rows(&small, "launches"), 2);
}

#[test]
fn mistakes_say_what_to_do_and_leave_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let new = folder.path().join("small");
    for (output, options, advice) in [
        ("schema", &["--finding", "1"][..], "schema already exists"),
        (text(&new), &["--finding", "2"], "the trace has 1, counted from 1"),
        (text(&new), &["--kernel", "absent"], "no recorded launch matches"),
        (text(&new), &["--block", "99"], "the grid of launch 0 is"),
        (text(&new), &["--launch", "3-1"], "a range such as"),
        (text(&new), &["--finding", "1", "--block", "0"], "cannot be used with"),
        (text(&new), &[], "required"),
    ] {
        let (status, _, error) = run(&[&["slice", RACY, "-o", output], options].concat());
        assert!(status == 2 && error.contains(advice), "{options:?}: {error}");
    }
    assert_eq!(files_of(folder.path()).len(), 0);
    assert_eq!(run(&["slice", RACY, "--finding", "1", "-o", text(&new)]).0, 0);
    assert!(Trace::open(&new).is_ok() && folder.path().read_dir().unwrap().count() == 1);
}
