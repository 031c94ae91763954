//! The trace format: what is written reads back, also after other tools have rewritten it.

use std::fs::{self, File};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchReader, StringArray};
use arrow::compute::concat_batches;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use proptest::prelude::*;
use warptrace_schema::*;

use crate::{analyze, copy_of, files_of, project, rules_of};

#[test]
fn a_trace_of_format_1_still_opens() {
    // The second has checksums, so it is read page by page.
    for trace in ["format-1", "format-1-checksums"] {
        let report = analyze(&project("tests/frozen").join(trace), "default").unwrap();
        let expected = vec!["stage-refilled-while-read", "write-before-copy-completes"];
        assert_eq!((rules_of(&report), report.complete), (expected, true));
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let trace = copy_of(&project("datasets/demo"));
    fs::write(trace.path().join("manifest.json"), r#"{"format": 3, "tables": "anything"}"#).unwrap();
    let error = Trace::open(trace.path()).unwrap_err().to_string();
    assert!(
        error.ends_with("uses trace format 3; this build reads up to 2. Upgrade warptrace to open it."),
        "{error}"
    );
}

#[test]
fn tables_rewritten_with_other_settings_give_the_same_findings() {
    let original = project("datasets/cases/async_tma_tensor_stage_overwritten.bug");
    let trace = copy_of(&original);
    for path in files_of(trace.path()).into_iter().filter(|path| path.extension().unwrap() == "parquet") {
        let reader =
            ParquetRecordBatchReaderBuilder::try_new(File::open(&path).unwrap()).unwrap().build().unwrap();
        let (schema, batches): (_, Vec<_>) = (reader.schema(), reader.map(|batch| batch.unwrap()).collect());
        let reversed: Vec<usize> = (0..schema.fields().len()).rev().collect();
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_row_count(Some(7))
            .build();
        let mut writer = ArrowWriter::try_new(
            File::create(&path).unwrap(),
            schema.project(&reversed).unwrap().into(),
            Some(properties),
        )
        .unwrap();
        batches.iter().for_each(|batch| writer.write(&batch.project(&reversed).unwrap()).unwrap());
        writer.close().unwrap();
    }
    assert_eq!(analyze(trace.path(), "all").unwrap(), analyze(&original, "all").unwrap());
}

#[test]
fn unknown_fields_columns_and_tables_are_ignored_and_an_archive_keeps_them() {
    let (original, trace) = (project("tests/frozen/format-1"), copy_of(&project("tests/frozen/format-1")));
    for path in files_of(trace.path()).into_iter().filter(|path| path.extension().unwrap() == "parquet") {
        let reader =
            ParquetRecordBatchReaderBuilder::try_new(File::open(&path).unwrap()).unwrap().build().unwrap();
        let known = concat_batches(&reader.schema(), &reader.map(|batch| batch.unwrap()).collect::<Vec<_>>())
            .unwrap();
        let (schema, later): (_, ArrayRef) =
            (known.schema(), Arc::new(StringArray::from(vec!["?"; known.num_rows()])));
        let columns =
            schema.fields().iter().map(|field| field.name().as_str()).zip(known.columns().iter().cloned());
        let batch = RecordBatch::try_from_iter([("later", later)].into_iter().chain(columns)).unwrap();
        let mut writer = ArrowWriter::try_new(File::create(&path).unwrap(), batch.schema(), None).unwrap();
        writer.write(&batch).and(writer.close()).unwrap();
    }
    let path = trace.path().join("manifest.json");
    let mut manifest: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    manifest["later"] = true.into();
    manifest["tables"]["events"][0]["later"] = true.into();
    manifest["tables"]["later"] = manifest["tables"]["gaps"].clone();
    fs::write(path, manifest.to_string()).and(fs::create_dir(trace.path().join("later"))).unwrap();
    fs::copy(original.join("gaps/0000000.parquet"), trace.path().join("later/0000000.parquet")).unwrap();
    assert_eq!(analyze(trace.path(), "all").unwrap(), analyze(&original, "all").unwrap());

    let archive = crate::archive::Scratch::with(&[("a", trace.path().to_str().unwrap())]);
    let back = archive.beside("back");
    assert_eq!(
        (archive.run("check", &[]).0, archive.run("get", &["a", "-o", back.to_str().unwrap()]).0),
        (0, 0)
    );
    let contents =
        |folder| files_of(folder).into_iter().map(|file| fs::read(file).unwrap()).collect::<Vec<_>>();
    assert!(contents(&back) == contents(trace.path()));
}

#[test]
fn an_archive_of_format_1_still_checks() {
    let (status, output, error) =
        crate::command::run(&["archive", "check", "tests/frozen/archive-1", "--tag", "release=0.1"]);
    assert!(status == 0 && output.ends_with("2 entries: 2 unchanged\n"), "{output}{error}");
}

/// Some launches' events in the first file, read as the analysis does.
fn by_columns(trace: &Trace, launches: std::ops::Range<u32>) -> Vec<Event> {
    let (mut batches, mut columns) =
        (trace.events(&trace.parts::<Event>().unwrap()[0], launches).unwrap(), Events::default());
    while batches.append_to(&mut columns).unwrap() {}
    (0..columns.kind.len()).map(|row| columns.get(row)).collect()
}

#[test]
fn each_file_of_a_temporary_trace_is_read_without_the_one_before() {
    let folder = tempfile::tempdir().unwrap();
    let trace = TraceWriter::create_temporary(folder.path()).unwrap();
    let mut writer = PartWriter::new(&trace);
    let event = |address| Event { address, ..Event::default() };
    for (number, address) in [(1, 0x100), (0, 0x180)] {
        writer.push(event(address));
        writer.finish(number, 0).unwrap();
    }
    trace.finish(Provenance::default()).unwrap();
    assert_eq!(by_columns(&Trace::open(folder.path()).unwrap(), 0..1), [event(0x180)]);
}

fn number() -> impl Strategy<Value = u64> {
    prop_oneof![Just(0), 0..4u64, any::<u64>()]
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    /// Runs of equal rows and of zeros are what the writer treats specially.
    #[test]
    fn events_read_back_as_they_were_written(runs in prop::collection::vec((prop::array::uniform8(number()), prop_oneof![4 => 1..3000usize, 1 => 1..40_000usize]), 1..6)) {
        let event = |n: [u64; 8], index: usize| Event {
            launch: n[0] as u32 / 2,
            block: n[1] as u32,
            warp: (n[2] as u32).wrapping_mul(index as u32),
            kind: Kind::ALL[(n[3] as usize).wrapping_mul(index) % 40].0,
            site: (n[1] as u32).wrapping_mul(index as u32 % 5),
            address: n[4].wrapping_mul(index as u64),
            value: n[5] as u32,
            address2: n[6].wrapping_mul(index as u64 % 3),
            order: n[7] as u32,
            ticket: n[0],
            ..Event::default()
        };
        let mut events: Vec<Event> = runs.into_iter().flat_map(|(numbers, count)| (0..count).map(move |index| event(numbers, index))).collect();
        events.sort_by_key(|event| event.launch);
        let some = events[events.len() / 3].launch..events[events.len() / 2].launch + 1;
        let part = Part { events: events.clone(), ..Part::default() };
        for is_temporary in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let create = if is_temporary { TraceWriter::create_temporary } else { TraceWriter::create };
            let writer = create(folder.path()).unwrap();
            writer.write_part(0, 0, &part).and(writer.finish(Provenance::default())).unwrap();
            let trace = Trace::open(folder.path()).unwrap();
            prop_assert!(by_columns(&trace, 0..u32::MAX) == events);
            prop_assert!(by_columns(&trace, some.clone()).iter().eq(events.iter().filter(|event| some.contains(&event.launch))));
            // A reader that does not add up steps must not take them for addresses.
            prop_assert!(trace.table::<Event>().ok().as_ref() == (!is_temporary).then_some(&events));
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(40))]

    /// Long enough for several pages, with differences of every width.
    #[test]
    fn lists_come_back_as_they_were_written(seed in any::<u64>(), count in prop_oneof![0..5usize, 0..3000usize]) {
        let mut state = seed;
        let mut next = |bits: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            state.rotate_left(17) as i64 >> (bits % 64)
        };
        let patterns: Vec<_> = (0..count as u32).map(|id| Pattern { id: id + i32::MAX as u32 - 2000 * (seed as u32 % 3), offsets: std::array::from_fn(|_| next(seed / 64 + u64::from(id / 50))) }).collect();
        let sites: Vec<_> = (0..count as u32).map(|id| {
            let lines: Vec<i64> = (0..[0, 1, 3, 70, 130][next(0).unsigned_abs() as usize % 5]).map(|_| next(seed)).collect();
            Site { id, inlined_files: lines.iter().take(66).map(i64::to_string).collect(), inlined_lines: lines, ..Site::default() }
        }).collect();
        let folder = tempfile::tempdir().unwrap();
        let writer = TraceWriter::create(folder.path()).unwrap();
        writer.write_table(&patterns).and(writer.write_table(&sites)).and(writer.finish(Provenance::default())).unwrap();
        let trace = Trace::open(folder.path()).unwrap();
        prop_assert!(trace.table::<Pattern>().unwrap() == patterns && trace.table::<Site>().unwrap() == sites);
        let mut columns = Patterns::default();
        trace.read_columns_beside(&PartInfo::default(), &mut columns).unwrap();
        prop_assert!(columns.offsets.len() == count && (0..count).map(|row| columns.get(row)).eq(patterns));
    }
}
