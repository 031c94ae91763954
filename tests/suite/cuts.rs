//! Where a trace's files end, and how its launches are divided into shards, never changes its report.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use warptrace_analysis::{Options, Shard, analyze, merge};
use warptrace_schema::{Event, Manifest, Trace, TraceWriter};

use crate::builder::assert_same;
use crate::gate::recording::part;
use crate::random::{Features, choices, program};

const EVENT_TABLES: [&str; 3] = ["events", "patterns", "boxes"];

/// Cuts a file's rows in two. Each warp is cut anywhere, except that rows with an `order` keep it: those of the first
/// part come before those of the second. That allows more than any recording does, where a file is a stretch of time.
fn cut(rows: &[Event], picks: &mut impl Iterator<Item = Index>) -> [Vec<Event>; 2] {
    let mut pick = |count: usize| picks.next().unwrap().index(count);
    let turn = rows[pick(rows.len())].order;
    let mut parts = [Vec::new(), Vec::new()];
    for warp in rows.chunk_by(|a, b| (a.launch, a.block, a.warp) == (b.launch, b.block, b.warp)) {
        let least =
            warp.iter().rposition(|row| row.order != 0 && row.order <= turn).map_or(0, |last| last + 1);
        let most = warp.iter().position(|row| row.order > turn).unwrap_or(warp.len());
        let (first, second) = warp.split_at(least + pick(most - least + 1));
        parts[0].extend(first);
        parts[1].extend(second);
    }
    parts
}

/// A copy of a trace in which each file of events has become up to three.
fn with_more_files(path: &Path, picks: &[Index]) -> tempfile::TempDir {
    let trace = Trace::open(path).unwrap();
    let events = tempfile::tempdir().unwrap();
    let writer = TraceWriter::create(events.path()).unwrap();
    let picks = &mut picks.iter().copied().cycle();
    let mut number = 0;
    for info in trace.parts::<Event>().unwrap() {
        let mut part = part(&trace, info);
        let mut files = vec![std::mem::take(&mut part.events)];
        for _ in 0..2 {
            let last = files.pop_if(|rows| !rows.is_empty());
            files.extend(last.into_iter().flat_map(|rows| cut(&rows, picks)));
        }
        for rows in files.into_iter().filter(|rows| !rows.is_empty()) {
            part.events = rows;
            writer.write_part(number, info.series, &part).unwrap();
            number += 1;
        }
    }
    writer.finish(trace.manifest().provenance.clone()).unwrap();

    let copy = crate::copy_of(path);
    let mut manifest: Manifest = trace.manifest().clone();
    let rewritten = Trace::open(events.path()).unwrap();
    for table in EVENT_TABLES {
        manifest.tables.insert(table.into(), rewritten.manifest().parts(table).to_vec());
        std::fs::remove_dir_all(copy.path().join(table)).unwrap();
        std::fs::rename(events.path().join(table), copy.path().join(table)).unwrap();
    }
    std::fs::write(copy.path().join("manifest.json"), serde_json::to_string(&manifest).unwrap()).unwrap();
    copy
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..crate::seeded(300) })]

    #[test]
    fn a_recording_gives_one_report_however_it_is_cut(
        path in select(crate::stored_traces()), picks in any::<[Index; 23]>(), ends in any::<[Index; 3]>(), all: bool,
    ) {
        let rules = if all { "all" } else { "default" };
        let options = Options { rules: rules.parse().unwrap(), ..Options::default() };
        let expected = analyze(&Trace::open(&path).unwrap(), &options).unwrap();
        let copy = with_more_files(&path, &picks);
        let trace = Trace::open(copy.path()).unwrap();
        assert_same(&analyze(&trace, &options).unwrap(), &expected);

        let mut ends = ends.map(|end| end.index(trace.manifest().rows("launches") as usize + 1) as u32);
        ends.sort_unstable();
        let ranges = [0..ends[0], ends[0]..ends[1], ends[1]..ends[2]].into_iter().filter(|range| !range.is_empty());
        let shards = ranges.map(|range| Shard::new(&trace, &options, range).unwrap()).collect();
        assert_same(&merge(&trace, &options, shards).unwrap(), &expected);
    }

    #[test]
    fn a_random_program_gives_one_report_wherever_its_files_end(
        choices in choices(), features in select(&[Features::Barriers, Features::Mbarriers, Features::Flags][..]), file_rows in 2..60usize,
    ) {
        let trace = program(features, &choices).finished();
        assert_same(&trace.report("default", file_rows), &trace.report("default", usize::MAX));
    }
}
