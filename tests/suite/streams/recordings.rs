//! Recordings of `tests/programs/between_launches.cu`, made on an H200.

use crate::{analyze, files_of, project};

fn report(name: &str) -> warptrace_analysis::Report {
    analyze(&project("tests/fixtures/between_launches").join(name), "default").unwrap()
}

#[test]
fn each_mistake_is_found_and_its_twin_is_clean() {
    let source = std::fs::read_to_string(project("tests/programs/between_launches.cu")).unwrap();
    let manifests = files_of(&project("tests/fixtures/between_launches"));
    let scenarios = regex::Regex::new(r#"\{"(\w+)", "([\w-]+)", "#).unwrap();
    let mut count = 0;
    for (_, [name, rule]) in scenarios.captures_iter(&source).map(|found| found.extract()) {
        let correct = report(&format!("{name}.ok"));
        assert!(correct.findings.is_empty() && correct.complete, "{name}: {correct:#?}");
        let faulty = report(&format!("{name}.bug"));
        let rules = crate::rules_of(&faulty);
        assert!(
            !rules.is_empty() && rules.iter().all(|found| *found == rule) && faulty.complete,
            "{name}: {faulty:#?}"
        );
        count += 2;
    }
    assert_eq!(manifests.iter().filter(|path| path.ends_with("manifest.json")).count(), count);
}

#[test]
fn each_run_of_a_loop_is_a_launch() {
    // Three rounds of three kernels and then one, and a second launch of the graph, which stops after one round.
    assert_eq!(report("graph_loop.ok").coverage.launches, 10 + 4);
    assert_eq!(report("graph_branches.ok").coverage.launches, 2);
}

#[test]
fn a_failed_call_quotes_the_driver() {
    let notes = &report("registered_twice.bug").findings[0].notes;
    assert_eq!(
        notes[0],
        "the driver says: Cannot request to register a VA range previously allocated with a CUDA API"
    );
}

/// A recording of two like mistakes in one function of a PyTorch script.
#[test]
fn races_in_pytorch_are_told_apart_by_their_python_lines() {
    let report = analyze(&project("tests/fixtures/pytorch_two_races"), "default").unwrap();
    let lines: Vec<_> =
        report.findings.iter().map(|finding| finding.sites[0].line.text.as_deref().map(str::trim)).collect();
    assert_eq!(lines, [Some("kept = first + 1  # @site"), Some("return kept, second + 5  # @site")]);
    assert!(report.findings.iter().all(|finding| finding.help.contains("wait_stream")));
}
