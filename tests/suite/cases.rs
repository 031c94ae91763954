//! The recordings of `tests/cases`, analysed with no GPU.

use std::fs;

use rayon::prelude::*;
use warptrace_analysis::Report;
use warptrace_archive::Archive;

use crate::command::text;
use crate::gate::json;
use crate::{analyze, project};

/// With the rules of its entry in the archive, which also holds the findings that are expected.
fn report(name: &str) -> Report {
    let archive = Archive::open(project("datasets").to_str().unwrap()).unwrap();
    let entry = archive.entry(&format!("cases/{name}")).unwrap().expect(name);
    analyze(&project("datasets").join(entry.path), &entry.rules).unwrap()
}

fn cases() -> Vec<(String, String)> {
    let sources =
        crate::files_of(&project("tests/cases")).into_iter().filter(|path| path.extension().unwrap() == "cu");
    sources
        .map(|path| (path.file_stem().unwrap().to_str().unwrap().into(), fs::read_to_string(&path).unwrap()))
        .collect()
}

#[test]
fn correct_programs_are_silent_and_complete() {
    cases().par_iter().for_each(|(case, _)| {
        let report = report(&format!("{case}.ok"));
        assert!(report.findings.is_empty() && report.complete, "{case}: {report:#?}");
    });
}

#[test]
fn faulty_programs_are_found_at_a_marked_line_by_a_rule_of_their_family() {
    cases().par_iter().filter(|(case, _)| !case.starts_with("clean_")).for_each(|(case, source)| {
        let name = format!("{case}.bug");
        let (report, families) =
            (report(&name), source.lines().find(|line| line.starts_with("// family:")).unwrap());
        let is_marked = |line: &warptrace_analysis::Line| {
            line.file.ends_with(&format!("/{case}.cu"))
                && source.lines().nth(line.line as usize - 1).unwrap().contains("// @site")
        };
        let mut of_family = report
            .findings
            .iter()
            .filter(|finding| families.contains(&format!("{:?}", finding.family).to_lowercase()));
        assert!(
            of_family.any(|finding| finding.sites.iter().any(|site| site.chain().any(is_marked))),
            "{case}: {report:#?}"
        );
        assert!(crate::rules_of(&report).len() <= 3, "{case}");
        assert_eq!(
            report.complete,
            !source.contains("// hangs: yes") && !source.contains("// faults: yes"),
            "{case}"
        );
    });
}

#[test]
fn a_hang_says_who_waits_for_what() {
    let finding = &report("barrier_count_too_high.bug").findings[0];
    assert!(finding.message.contains("phase 0 got 3 of its 4 arrivals, and 1 never came"), "{finding:#?}");
    let notes = finding.notes.join("\n");
    assert!(
        notes.contains("warp 3: waiting at barrier_count_too_high.cu:22")
            && notes.contains("warps 0, 1, 2: exited"),
        "{notes}"
    );
}

#[test]
fn reports_are_the_same_on_any_number_of_threads() {
    let on = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let faulty = cases().into_iter().filter(|(case, _)| !case.starts_with("clean_"));
        pool.install(|| faulty.map(|(case, _)| report(&format!("{case}.bug"))).collect::<Vec<_>>())
    };
    assert_eq!(on(1), on(5));
}

#[test]
fn the_idioms_of_libraries_are_silent() {
    for trace in
        std::fs::read_dir(project("tests/fixtures/idioms")).unwrap().map(|entry| entry.unwrap().path())
    {
        let report = json(&["analyze", text(&trace)]);
        let is_silent = report["findings"][0].is_null() && report["coverage"]["events"].as_u64() > Some(0);
        assert!(is_silent, "{}: {report:#}", trace.display());
    }
}
