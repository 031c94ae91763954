//! The trace format: what is written reads back, also after other tools have rewritten it.

use std::fs::{self, File};

use arrow::array::RecordBatchReader;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use proptest::prelude::*;
use warptrace_schema::*;

use crate::{analyze, copy_of, files_of, project, rules_of};

#[test]
fn a_trace_of_format_1_still_opens() {
    let report = analyze(&project("tests/frozen/format-1"), "default").unwrap();
    assert_eq!(
        (rules_of(&report), report.complete),
        (vec!["stage-refilled-while-read", "write-before-copy-completes"], true)
    );
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let trace = copy_of(&project("datasets/demo"));
    fs::write(trace.path().join("manifest.json"), r#"{"format": 2, "tables": "anything"}"#).unwrap();
    let error = Trace::open(trace.path()).unwrap_err().to_string();
    assert!(
        error.ends_with("uses trace format 2; this build reads up to 1. Upgrade warptrace to open it."),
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

fn number() -> impl Strategy<Value = u64> {
    prop_oneof![Just(0), 0..4u64, any::<u64>()]
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    /// Runs of equal rows and of zeros are what the writer treats specially.
    #[test]
    fn events_read_back_as_they_were_written(runs in prop::collection::vec((prop::array::uniform8(number()), 1..3000usize), 1..6)) {
        let event = |n: [u64; 8], index: usize| Event {
            launch: n[0] as u32,
            block: n[1] as u32,
            warp: (n[2] as u32).wrapping_mul(index as u32),
            kind: Kind::ALL[(n[3] as usize).wrapping_mul(index) % 40].0,
            address: n[4].wrapping_mul(index as u64),
            value: n[5] as u32,
            address2: n[6].wrapping_mul(index as u64 % 3),
            order: n[7] as u32,
            ticket: n[0],
            ..Event::default()
        };
        let events: Vec<Event> = runs.into_iter().flat_map(|(numbers, count)| (0..count).map(move |index| event(numbers, index))).collect();
        let folder = tempfile::tempdir().unwrap();
        let writer = TraceWriter::create(folder.path()).unwrap();
        writer.write_part(0, 0, &mut Part { events: events.clone(), ..Part::default() }).and(writer.finish(Provenance::default())).unwrap();
        prop_assert!(Trace::open(folder.path()).unwrap().table::<Event>().unwrap() == events);
    }
}
