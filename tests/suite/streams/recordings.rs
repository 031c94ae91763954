//! Recordings of the programs in `tests/programs`, made on an H100 or H200.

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

/// Holds the recordings `NAME.ok` and `NAME.bug` of a program's scenarios to the lines that are marked `// @NAME`.
#[test]
fn the_cpus_mistakes_are_found_at_its_lines() {
    const NOT_KEPT: [&str; 3] = ["busy_beside_the_gpu", "background_read", "flag_without_a_fence"];
    let source = std::fs::read_to_string(project("tests/programs/cpu_accesses.cu")).unwrap();
    let marks = source.lines().zip(1..).filter_map(|(text, line)| Some((text.split_once("// @")?.1, line)));
    let report =
        |name: String| analyze(&project("tests/fixtures/cpu_accesses").join(name), "default").unwrap();
    let mut count = 0;
    for (name, line) in marks.filter(|(name, _)| !NOT_KEPT.contains(name)) {
        let correct = report(format!("{name}.ok"));
        assert!(correct.findings.is_empty() && correct.complete, "{name}: {correct:#?}");
        let faulty = report(format!("{name}.bug"));
        let found: Vec<_> = faulty.findings.iter().map(|it| (it.rule, it.sites[0].line.line)).collect();
        assert_eq!((found, faulty.complete), (vec![("stream-race", line)], true), "{name}");
        count += 1;
    }
    assert_eq!(count + NOT_KEPT.len(), source.matches("SCENARIO(").count() - 1, "every scenario has a mark");
}

#[test]
fn a_pool_that_uses_nvtx_is_checked_region_by_region() {
    let report = |name| analyze(&project("tests/fixtures/nvtx_pool").join(name), "all").unwrap();
    assert_eq!(crate::rules_of(&report("ok")), [""; 0]);
    assert_eq!(
        crate::rules_of(&report("bug")),
        ["out-of-bounds", "uninitialised-global-read", "use-after-free"]
    );
}

fn pytorch(name: &str, rules: &str) -> warptrace_analysis::Report {
    analyze(&project("tests/fixtures/pytorch").join(name), rules).unwrap()
}

#[test]
fn pytorchs_mistakes_are_found_at_their_marked_lines() {
    let functions = regex::Regex::new(r"(?m)^def ((?:ok|bug)_\w+)\(.*\n((?:.+\n)+)").unwrap();
    for file in ["streams.py", "tensors.py"] {
        let source = std::fs::read_to_string(project("tests/programs/pytorch").join(file)).unwrap();
        for (_, [name, body]) in functions.captures_iter(&source).map(|found| found.extract()) {
            let report = pytorch(name, "default");
            assert!(
                report.complete && report.findings.is_empty() == name.starts_with("ok_"),
                "{name}: {report:#?}"
            );
            let sites = report.findings.iter().flat_map(|finding| &finding.sites);
            let mut named: Vec<_> = sites.filter_map(|site| site.line.text.as_deref()).collect();
            named.retain(|text| text.ends_with("# @site"));
            // The loader's two marks are in a function that its variants share.
            assert!(name.starts_with("ok_") || !named.is_empty(), "{name}");
            let mut marked = body.lines().filter(|text| text.ends_with("# @site"));
            assert!(marked.all(|text| named.contains(&text)), "{name}: {named:#?}");
        }
    }
}

#[test]
fn races_in_pytorch_are_told_apart_by_their_python_lines() {
    let report = pytorch("bug_two_places", "default");
    let lines: Vec<_> =
        report.findings.iter().map(|finding| finding.sites[0].line.text.as_deref().map(str::trim)).collect();
    assert_eq!(lines, [Some("kept = first + 1  # @site"), Some("return kept, second + 5  # @site")]);
    assert!(report.findings.iter().all(|finding| finding.help.contains("wait_stream")));
    let fingerprint = |name| pytorch(name, "default").findings[0].fingerprint().to_owned();
    assert_ne!(fingerprint("bug_prefetch_no_wait"), fingerprint("bug_prefetch_no_record"));
}

#[test]
fn a_finding_speaks_of_operators_passes_and_ranges() {
    let finding = &pytorch("bug_backward_of_a_changing_weight", "default").findings[0];
    let labels: Vec<_> = finding.sites.iter().map(|site| site.label.as_str()).collect();
    assert!(labels[0].contains("<MulFunctor>") && labels[0].ends_with("in MulBackward0"), "{labels:?}");
    assert!(labels.iter().any(|label| label.ends_with("in aten::mul__Tensor")), "{labels:?}");
    assert!(
        finding.notes.iter().any(|note| note.contains("the backward pass of tensors.py")),
        "{finding:#?}"
    );
    assert_eq!(finding.nvtx.as_deref(), Some("training"));
}

#[test]
fn advice_is_in_the_users_language() {
    let advice = [
        ("bug_freed_without_record_stream", "record_stream"),
        ("bug_download_read_early", "synchronize()"),
        ("bug_overrun_into_an_argument", "mask="),
        ("bug_reread_in_another_layout", "tl.debug_barrier()"),
        ("bug_relaxed_ticket", "sem="),
    ];
    for (name, words) in advice {
        let finding = &pytorch(name, "default").findings[0];
        assert!(finding.help.contains(words), "{finding:#?}");
    }
}

/// A recording of the whole session of `test_kernels.py`.
#[test]
fn each_faulty_triton_test_fails_first_under_the_rule_for_its_cause() {
    const UNWRITTEN: &str = "uninitialised-global-read";
    let expected = [
        ("empty_fresh", UNWRITTEN),
        ("store_overrun_neighbour", "out-of-bounds"),
        ("load_overrun", "out-of-bounds"),
        ("softmax_row_overrun[781]", "global-race"),
        ("softmax_row_overrun[300]", "global-race"),
        ("softmax_row_overrun[100]", "global-race"),
        ("overlapping_tiles", "global-race"),
        ("empty_recycled", UNWRITTEN),
        ("splitk_not_atomic", "global-race"),
        ("splitk_into_empty", UNWRITTEN),
        ("tma_overlapping_stores", "global-race"),
        ("dangling_data_ptr", "use-after-free"),
        ("tma_store_past_tensor", "out-of-bounds"),
    ];
    let report = pytorch("test_kernels", "all");
    // A built-in suppression, which the analysis does not apply, covers what is left in cuBLAS.
    let own = report
        .findings
        .iter()
        .filter(|it| it.caused_by.is_none() && it.sites[0].line.file.ends_with("kernels.py"));
    let found: Vec<_> = own.flat_map(|it| it.tests.iter().map(|test| (test.clone(), it.rule))).collect();
    assert_eq!(found, expected.map(|(test, rule)| (format!("test_kernels.py::test_bug_{test}"), rule)));
}
