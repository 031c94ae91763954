//! The operands that no callback gives, in real recordings.

use std::collections::{BTreeMap, BTreeSet};

use warptrace_analysis::trace::bytes::Span;
use warptrace_analysis::trace::{File, Program, Space};
use warptrace_schema::{Event, Kind, Named, Trace, flags};

use crate::{files_of, project};

fn open(name: &str) -> Trace {
    Trace::open(&project("datasets").join(name)).unwrap()
}

fn rows(name: &str, kind: Kind) -> Vec<Event> {
    open(name).select(|event: &Event| event.kind == kind).unwrap()
}

/// For each launch with tensor stores or reductions, the bytes that they write, which must be one unbroken run
/// that no two of them share.
fn bytes_stored_once(name: &str) -> Vec<u64> {
    let program = Program::load(&open(name)).unwrap();
    let mut launches = BTreeMap::<u32, Vec<Span>>::new();
    for part in program.trace.parts::<Event>().unwrap() {
        let file = File::load(&program, part).unwrap();
        let rows = (0..file.len()).map(|index| file.row(&program, index));
        for row in rows.filter(|row| matches!(row.event().kind, Kind::TensorStore | Kind::TensorReduce)) {
            let spans = launches.entry(row.event().launch).or_default();
            row.for_each_operand(|operand| {
                if operand.space == Space::Global && operand.writes() {
                    operand.footprint.spans(&file, |span| spans.push(span));
                }
            });
        }
    }
    let total = |mut spans: Vec<Span>| {
        spans.sort();
        assert!(spans.windows(2).all(|pair| pair[0].end == pair[1].start), "{name}");
        spans.iter().map(|span| span.len()).sum()
    };
    launches.into_values().map(total).collect()
}

#[test]
fn tensor_stores_cover_each_byte_of_a_ragged_product_once() {
    let results = [(256, 256), (200, 264), (1000, 520), (24, 1032)].map(|(rows, columns)| 2 * rows * columns);
    assert_eq!(bytes_stored_once("workloads/ragged_cublas"), results);
    assert_eq!(bytes_stored_once("workloads/ragged_triton"), results);
}

#[test]
fn tensor_stores_of_every_rank_cover_their_tensors_once() {
    let mut stored = bytes_stored_once("cases/clean_tensor_stores_of_every_rank.ok");
    stored.sort();
    assert_eq!(stored, [20, 60, 120, 240, 720].map(|elements| 4 * elements));
}

#[test]
fn counts_bytes_and_descriptors_that_come_from_memory_are_exact() {
    let of = |kind| rows("cases/clean_operands_loaded_from_memory.ok", kind);
    let exact = |event: &Event| (event.value, event.flags & flags::EXACT != 0);
    assert_eq!(of(Kind::MbarrierInit).iter().map(exact).collect::<Vec<_>>(), [(2, true)]);
    assert_eq!(of(Kind::MbarrierArrive).iter().map(exact).collect::<Vec<_>>(), [(1, true); 2]);
    assert_eq!(of(Kind::MbarrierExpect).iter().map(|event| event.value).collect::<Vec<_>>(), [2048, 256]);

    let descriptor = |start: u64| (start / 16) | (128 / 16) << 16 | (256 / 16) << 32;
    let expected = of(Kind::Wgmma).into_iter().map(|event| [event.address, event.address2].map(descriptor));
    let found: Vec<_> =
        of(Kind::WgmmaDescriptors).iter().map(|event| [event.address, event.address2]).collect();
    assert!(found.len() == 4 && found.into_iter().eq(expected));
}

#[test]
fn descriptors_that_the_code_shows_have_no_events() {
    assert!(!rows("workloads/ragged_cublas", Kind::Wgmma).is_empty());
    assert_eq!(rows("workloads/ragged_cublas", Kind::WgmmaDescriptors), []);
}

#[test]
fn every_kind_that_hopper_can_run_is_in_a_recording() {
    let never = [
        (Kind::TensorCoreCommit, "tcgen05 needs sm_100"),
        (Kind::SharedFill, "st.bulk needs sm_100"),
        (Kind::LaunchControl, "clusterlaunchcontrol needs sm_100"),
        (Kind::SharedResize, "ptxas does not accept setsmemsize"),
        (Kind::Unrecovered, "a probe reads every operand of the instructions that it is given"),
    ];
    let mut missing: BTreeSet<Kind> = Kind::ALL.iter().map(|entry| entry.0).collect();
    for folder in ["cases", "workloads"] {
        for entry in files_of(&project("datasets/entries").join(folder)) {
            let name = format!("{folder}/{}", entry.file_stem().unwrap().display());
            for event in open(&name).table::<Event>().unwrap() {
                missing.remove(&event.kind);
            }
        }
    }
    assert_eq!(missing, never.map(|(kind, _reason)| kind).into());
}
