//! Reports as JUnit XML, which CI services show as test results. `maud` escapes all that it is given.
//!
//! A finding is a failure, and whatever was not checked is an error. What suppressions or a baseline let pass is
//! skipped. So the report has a failure or an error exactly if its verdict is not clean.

use std::collections::BTreeMap;

use maud::{PreEscaped, html};
use warptrace_analysis::{Finding, Unchecked};

use super::{Palette, finding};
use crate::Outcome;
use crate::words::{self, harmless};

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Passed,
    Failure,
    Error,
    Skipped,
}

struct Case {
    /// The rule, or the kind of unchecked work.
    class: &'static str,
    name: String,
    status: Status,
    message: String,
    details: String,
}

impl Case {
    fn of_finding(it: &Finding, status: Status, message: &str) -> Self {
        let name = format!("{} ({})", words::whereabouts(it), it.fingerprint());
        Self { class: it.rule, name, status, message: message.into(), details: finding(it, Palette::PLAIN) }
    }

    fn of_unchecked(it: &Unchecked, status: Status, message: &str) -> Self {
        let name = format!("unchecked: {}", words::unchecked_place(it));
        Self {
            class: it.kind,
            name,
            status,
            message: message.into(),
            details: format!("help: {}", it.remedy),
        }
    }

    fn of_doubt(class: &'static str, message: String) -> Self {
        Self { class, name: class.into(), status: Status::Error, message, details: String::new() }
    }
}

fn cases(outcome: &Outcome) -> Vec<Case> {
    let report = &outcome.report;
    let mut cases = Vec::new();
    cases.extend(report.findings.iter().map(|it| match outcome.is_new(it) {
        Some(false) => Case::of_finding(it, Status::Skipped, "in the baseline"),
        _ => Case::of_finding(it, Status::Failure, &it.message),
    }));
    cases.extend(report.unchecked.iter().map(|it| Case::of_unchecked(it, Status::Error, it.what)));
    cases.extend(report.incomplete.iter().map(|reason| Case::of_doubt("incomplete", reason.clone())));
    cases.extend(words::unconfirmed(outcome).map(|line| Case::of_doubt("baseline-finding", line)));
    cases.extend(outcome.suppressed.iter().map(|it| Case::of_finding(&it.item, Status::Skipped, &it.reason)));
    cases.extend(outcome.accepted.iter().map(|it| Case::of_unchecked(&it.item, Status::Skipped, &it.reason)));

    // Services refuse a report with no test, so one always passes.
    let mut remarks = words::coverage(outcome);
    remarks.extend(report.assumed.iter().map(words::assumed).chain(words::suppressions(outcome)));
    remarks.push(outcome.summary());
    let details = remarks.iter().map(|remark| harmless(remark) + "\n").collect();
    let name = "coverage".into();
    cases.push(Case { class: "coverage", name, status: Status::Passed, message: String::new(), details });

    // Some services keep only one of several tests with one name.
    let mut namesakes = BTreeMap::<(&str, String), usize>::new();
    for case in &mut cases {
        let count = namesakes.entry((case.class, case.name.clone())).or_default();
        *count += 1;
        if *count > 1 {
            case.name += &format!(" #{count}");
        }
    }
    cases
}

/// One test suite, with a test for each finding and for each thing that was not checked.
pub fn junit(outcome: &Outcome) -> String {
    let cases = cases(outcome);
    let [failures, errors, skipped] = [Status::Failure, Status::Error, Status::Skipped]
        .map(|status| cases.iter().filter(|case| case.status == status).count());
    let program = harmless(&outcome.program);
    let document = html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites name="warptrace" tests=(cases.len()) failures=(failures) errors=(errors) {
            testsuite name=(program) tests=(cases.len()) failures=(failures) errors=(errors) skipped=(skipped) {
                @for case in &cases {
                    "\n"
                    testcase classname={ (program) "." (case.class) } name=(harmless(&case.name)) {
                        @let message = harmless(&case.message);
                        @match case.status {
                            Status::Failure => failure type=(case.class) message=(message) { (case.details) },
                            Status::Error => error type=(case.class) message=(message) { (case.details) },
                            Status::Skipped => skipped message=(message) {},
                            Status::Passed => system-out { (case.details) },
                        }
                    }
                }
                "\n"
            }
        }
    };
    document.into_string() + "\n"
}
