//! The recordings of `tests/cases`, analysed with no GPU.

use std::collections::BTreeMap;
use std::fs;

use rayon::prelude::*;
use warptrace_analysis::{Report, rules};

use crate::{analyze, project, rules_of};

/// Each recording's name, with the rules that must report on it.
fn expectations() -> BTreeMap<String, Vec<String>> {
    serde_json::from_slice(&fs::read(project("datasets/expected.json")).unwrap()).unwrap()
}

fn report(name: &str) -> Report {
    analyze(
        &project("datasets/cases").join(name),
        if name.starts_with("memory_") { "all" } else { "default" },
    )
    .unwrap()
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
fn faulty_programs_are_found_at_a_marked_line_under_the_expected_rules() {
    let expected = expectations();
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
        assert_eq!(rules_of(&report), expected[&name], "{case}");
        assert!(report.findings.len() <= 3, "{case}");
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
        pool.install(|| expectations().keys().map(|name| report(name)).collect::<Vec<_>>())
    };
    assert_eq!(on(1), on(5));
}

#[test]
fn every_rule_has_a_page_with_both_examples_and_a_line_in_the_manual() {
    let manual = fs::read_to_string(project("docs/rules.md")).unwrap();
    for rule in rules::ALL {
        assert!(
            rule.page().contains("Faulty:\n\n```cuda\n") && rule.page().contains("Repaired:\n\n```cuda\n"),
            "{}",
            rule.name
        );
        assert!(manual.contains(&format!("| `{}` | {}", rule.name, rule.summary())), "{}", rule.name);
    }
}
