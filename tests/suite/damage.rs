//! Traces come from other people. Whatever is wrong with one, the answer is a report or an error.

use std::fs;

use proptest::prelude::*;
use warptrace_schema::*;
use warptrace_wire::row;

use crate::builder::write_events;
use crate::command::run;
use crate::feed::{BASE, record_feed};
use crate::recorder::{CUBIN, SYMBOL};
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

#[test]
fn no_flipped_bit_changes_what_a_manifest_says() {
    let folder = tempfile::tempdir().unwrap();
    crate::builder::trace().finished().write(folder.path(), 1);
    let (path, original) = (folder.path().join("manifest.json"), Trace::open(folder.path()).unwrap());
    let text = fs::read(&path).unwrap();
    for bit in (0..8 * text.len()).filter(|bit| bit % 8 < 2) {
        let mut flipped = text.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        fs::write(&path, flipped).unwrap();
        match Trace::open(folder.path()) {
            Ok(trace) => assert_eq!(trace.manifest(), original.manifest()),
            Err(error) => assert!(error.to_string().contains(folder.path().to_str().unwrap()), "{error}"),
        }
    }
    let pretty = serde_json::to_string_pretty(&serde_json::from_slice::<serde_json::Value>(&text).unwrap());
    fs::write(&path, format!("\u{feff}{}", pretty.unwrap().replace('\n', "\r\n"))).unwrap();
    assert_eq!(Trace::open(folder.path()).unwrap().manifest(), original.manifest());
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

proptest! {
    #![proptest_config(crate::seeded(12))]

    /// A program can write anything into its rings. Half of these rows belong to a launch.
    #[test]
    fn nonsense_in_a_ring_does_no_harm(words in prop::collection::vec(any::<[u64; 2]>(), 20_000)) {
        let (folder, mut pieces) = (tempfile::tempdir().unwrap(), words);
        let (mut at, mut rows) = (0, 0);
        while let Some(count) = row::whole_pieces(&pieces[at..]) {
            let block = row::BLOCK.get(&pieces[at..]) % 5;
            for (field, value) in [(row::TAG, 1), (row::GRID, 0), (row::BLOCK, block)].into_iter().filter(|_| rows % 2 == 0) {
                field.put(&mut pieces[at..], value);
            }
            (at, rows) = (at + count, rows + 1);
        }
        record_feed(|_| {}, folder.path(), |feed| {
            feed.kernel(&CUBIN, SYMBOL, BASE);
            feed.launch(1, 4, 1024);
            feed.write(0, &pieces[..at]);
        });
        let trace = Trace::open(folder.path()).unwrap();
        let lost = trace.select(|gap: &Gap| gap.what.contains("no known launch")).unwrap();
        // A row of a `wgmma` can give a second event, with its descriptors.
        let events = trace.table::<Event>().unwrap();
        let seconds = events.windows(2).filter(|two| (two[0].kind, two[1].kind) == (Kind::WgmmaDescriptors, Kind::Wgmma));
        prop_assert_eq!((events.len() - seconds.count()) as u64 + lost[0].count, rows);
        prop_assert!(!analyze(folder.path(), "all").is_ok_and(|report| report.complete));
    }

    #[test]
    fn a_damaged_cubin_is_a_gap_or_a_kernel(changes in prop::collection::vec(any::<[(usize, u8); 6]>(), 40)) {
        let folder = tempfile::tempdir().unwrap();
        let mut planned = 0;
        record_feed(|_| {}, folder.path(), |feed| {
            for changes in &changes {
                let mut cubin = CUBIN.clone();
                changes.iter().for_each(|&(at, byte)| cubin[at % CUBIN.len()] = byte);
                planned += usize::from(feed.kernel(&cubin, SYMBOL, BASE).wanted);
            }
        });
        let trace = Trace::open(folder.path()).unwrap();
        prop_assert_eq!(trace.manifest().rows("kernels"), changes.len() as u64);
        prop_assert_eq!(planned == changes.len(), trace.select(|gap: &Gap| gap.kind == GapKind::Lost).unwrap().is_empty());
    }
}
