//! Traces come from other people. Whatever is wrong with one, the answer is a report or an error.

use std::fs;

use proptest::prelude::*;
use warptrace_schema::*;

use crate::builder::write_events;
use crate::command::run;
use crate::{analyze, copy_of, files_of, project};

#[test]
fn a_missing_or_truncated_file_is_named_and_never_clean() {
    let original = project("datasets/cases/race_missing_syncthreads.ok");
    for table in ["events", "patterns", "launches", "sites", "gaps", "memcpys"] {
        for keep in [None, Some(100)] {
            let trace = copy_of(&original);
            let file = &files_of(&trace.path().join(table))[0];
            keep.map_or_else(|| fs::remove_file(file), |keep| fs::write(file, &fs::read(file)?[..keep]))
                .unwrap();
            let (status, _, error) = run(&["analyze", trace.path().to_str().unwrap()]);
            assert!(status == 2 && error.contains(file.to_str().unwrap()), "{error}");
        }
    }
}

const VICTIMS: [&str; 6] = [
    "async_wgmma_ring_early_release.ok",
    "async_multicast_peer_not_released.bug",
    "clean_cuda_barrier_memcpy_async.ok",
    "clean_decoupled_lookback.ok",
    "clean_device_calls.ok",
    "async_bulk_wait_read_too_loose.bug",
];

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn nonsense_in_events_does_no_harm(
        victim in prop::sample::select(&VICTIMS[..]),
        changes in prop::collection::vec((any::<usize>(), 0..13u32, prop_oneof![0..64u64, any::<u64>(), Just(u64::MAX)]), 1..6),
    ) {
        let (trace, folder, mut part) = (Trace::open(&project("datasets/cases").join(victim)).unwrap(), tempfile::tempdir().unwrap(), Part::default());
        trace.read_part(&trace.parts::<Event>().unwrap()[0], &mut part).unwrap();
        for (index, column, value) in changes {
            let (row, small) = (index % part.events.len(), value as u32);
            let row = &mut part.events[row];
            match column {
                0..=2 => row.kind = Kind::ALL[value as usize % Kind::ALL.len()].0,
                3 => row.site = small,
                4 => row.mask = small,
                5 => row.address = value,
                6 => row.size = small,
                7 => row.flags = small,
                8 => row.value = small,
                9 => row.address2 = value,
                10 => row.barrier = small,
                11 => row.peers = small,
                _ => row.order = small,
            }
        }
        let (writer, launches) = (TraceWriter::create(folder.path()).unwrap(), trace.table::<Launch>().unwrap());
        write_events(&writer, &launches, &part.events, &part.patterns, &part.boxes, usize::MAX);
        writer.write_table(&launches).and(writer.write_table(&trace.table::<Kernel>().unwrap())).unwrap();
        writer.write_table(&trace.table::<Site>().unwrap()).and(writer.write_table(&trace.table::<Allocation>().unwrap())).unwrap();
        writer.finish(trace.manifest().provenance.clone()).unwrap();
        match analyze(folder.path(), "all") {
            Ok(report) => prop_assert_eq!(report.coverage.events, part.events.len() as u64),
            Err(error) => prop_assert!(error.to_string().contains("/events/"), "{error}"),
        }
    }
}
