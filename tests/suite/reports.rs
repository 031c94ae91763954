//! Reports: their evidence, formats, suppressions and sources.

use std::path::PathBuf;

use warptrace_analysis::evidence::Space;
use warptrace_schema::{Event, Trace};

use crate::builder::{Builder, T0, T32};
use crate::command::{run, text};
use crate::{analyze, project};

/// The recordings of the faulty programs.
pub fn faulty_cases() -> Vec<PathBuf> {
    let entries = std::fs::read_dir(project("datasets/cases")).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = entries.filter(|path| path.extension().is_some_and(|end| end == "bug")).collect();
    assert!(cases.len() > 70);
    cases
}

#[test]
fn evidence_names_both_threads_their_events_and_the_byte() {
    let (writer, reader) = (T0.of_block(2), T32.of_block(2));
    // The first stretch only reads, so that it is not replayed.
    let racy = Builder::new(3, 2).load(writer, 0x800).syncthreads_in(2);
    let racy = racy.store(writer, 0x800).load(reader, 0x800).finished();
    let report = racy.report("default", usize::MAX);
    let evidence = report.findings[0].evidence.iter();
    let found: Vec<_> =
        evidence.map(|it| (it.site, it.block, it.warp, it.lanes, it.event, it.address)).collect();
    let by = |site, warp, event| (Some(site), Some(2), Some(warp), Some(1), Some(event), Some(0x800));
    assert_eq!(found, [by(0, 1, 2), by(1, 0, 3)]);
    assert_eq!(report.findings[0].evidence[0].space, Some(Space::Shared));
}

#[test]
fn evidence_points_at_rows_of_the_recordings() {
    let mut checked = 0;
    for case in faulty_cases() {
        let events = Trace::open(&case).unwrap().table::<Event>().unwrap();
        for finding in analyze(&case, "all").unwrap().findings {
            let main = &finding.evidence[0];
            assert!(main.launch.is_some() || main.seq.is_some(), "{case:?}: {main:?}");
            for it in finding.evidence.iter().filter(|it| it.event.is_some()) {
                let mut own = events.iter().filter(|row| {
                    (it.launch, it.block, it.warp) == (Some(row.launch), Some(row.block), Some(row.warp))
                });
                let row = own.nth(it.event.unwrap() as usize - 1);
                assert_eq!(row.map(|row| row.site), it.instruction, "{case:?}: {it:?}");
                checked += 1;
            }
        }
    }
    assert!(checked > 80, "{checked}");
}

#[test]
fn every_format_shows_the_nvtx_range_and_the_test() {
    let folder = tempfile::tempdir().unwrap();
    let racy = Builder::new(1, 2).within("step/forward", "test_gemm.py::test_small");
    racy.store(T0, 0x800).load(T32, 0x800).finished().write(folder.path(), usize::MAX);
    for format in ["text", "json"] {
        let (_, output, _) = run(&["analyze", text(folder.path()), "--format", format]);
        assert!(output.contains("step/forward") && output.contains("test_gemm.py::test_small"), "{output}");
    }
}
