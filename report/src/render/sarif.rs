//! Reports in SARIF 2.1.0, as code scanning services read it.
//!
//! Suppressed findings are named in notifications and are no results, because GitHub opens an alert for a result
//! whatever its `suppressions` say.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use warptrace_analysis::{Finding, Label, Rule, Unchecked, rules, short_name};

use crate::Outcome;
use crate::words::{self, harmless};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// Text in which nothing reads as a placeholder or a link.
fn plain(text: &str) -> String {
    harmless(text).replace('{', "{{").replace('}', "}}").replace("](", "] (")
}

fn rule(rule: &Rule) -> Value {
    let page = rule.page();
    json!({
        "id": rule.name,
        "shortDescription": {"text": rule.summary()},
        "fullDescription": {"text": page.split("Faulty:").next().unwrap_or_default().trim()},
        "help": {"text": page, "markdown": page},
        "defaultConfiguration": {"level": rule.severity, "enabled": rule.default},
        "properties": {"tags": ["correctness", rule.family]},
    })
}

struct Locator<'a> {
    /// Paths under it are given from there.
    here: &'a Path,
    /// Stands for the file where there are no lines, since GitHub refuses a result without one.
    program: &'a str,
}

impl Locator<'_> {
    fn artifact(&self, file: &str) -> Value {
        let path = Path::new(file).strip_prefix(self.here).ok().and_then(Path::to_str).unwrap_or(file);
        let uri = utf8_percent_encode(path, ESCAPED);
        if path.starts_with('/') {
            json!({"uri": format!("file://{uri}")})
        } else {
            json!({"uri": uri.to_string(), "uriBaseId": "%SRCROOT%"})
        }
    }

    fn location(&self, label: &Label, all: &[Label]) -> Value {
        let line = words::shown(label, all);
        let mut physical = json!({"artifactLocation": self.artifact(if line.line == 0 { self.program } else { &line.file })});
        if line.line == 0 {
            physical["address"] = json!({"offsetFromParent": label.offset, "kind": "instruction"});
        } else {
            physical["region"] = json!({"startLine": line.line});
            line.text.iter().for_each(|text| physical["region"]["snippet"] = json!({"text": text}));
        }
        let function = json!({"name": short_name(&label.function), "fullyQualifiedName": label.function, "kind": "function"});
        json!({"physicalLocation": physical, "logicalLocations": [function], "message": {"text": plain(&label.label)}})
    }

    fn result(&self, finding: &Finding) -> Value {
        let labels = &finding.sites[..finding.sites.len().min(words::MAX_LABELS)];
        let mut locations = labels.iter().map(|label| self.location(label, labels));
        let nowhere = || json!({"physicalLocation": {"artifactLocation": self.artifact(self.program)}});
        let main = locations.next().unwrap_or_else(nowhere);
        let related = locations.zip(1..).map(|(mut location, id)| {
            location["id"] = json!(id);
            location
        });
        // Viewers show a related location where the message links to it.
        let links = labels
            .iter()
            .zip(0..)
            .skip(1)
            .map(|(label, id)| format!("[place {}]({id}): {}", id + 1, plain(&label.label)));
        let here = labels.first().map(|label| format!("here: {}", label.label));
        let head = [finding.message.clone()].into_iter().chain(words::launch(finding)).chain(here);
        let lines = head
            .map(|line| plain(&line))
            .chain(links)
            .chain(words::notes(finding).into_iter().map(|note| plain(&note)));
        json!({
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": {"text": lines.collect::<Vec<_>>().join("\n")},
            "locations": [main],
            "relatedLocations": related.collect::<Value>(),
            "occurrenceCount": finding.count,
            "properties": {
                "number": finding.number, "kernel": finding.kernel, "launch": finding.launch,
                "nvtx": finding.nvtx, "test": finding.test, "tests": finding.tests, "causedBy": finding.caused_by,
            },
        })
    }
}

fn notification(level: &str, line: &str) -> Value {
    json!({"level": level, "message": {"text": plain(line)}})
}

impl Locator<'_> {
    /// What could not be checked is an error of the run, and all else a note.
    fn notifications(&self, outcome: &Outcome) -> Vec<Value> {
        let report = &outcome.report;
        let reasons = report.incomplete.iter().map(|reason| format!("incomplete: {reason}"));
        let mut all: Vec<Value> =
            reasons.chain(words::unconfirmed(outcome)).map(|line| notification("error", &line)).collect();
        for unchecked in &report.unchecked {
            let Unchecked { kind, what, kernel, site, count, remedy } = unchecked;
            let place = words::unchecked_place(unchecked);
            let mut entry =
                notification("error", &format!("unchecked[{kind}]: {what} {place}. help: {remedy}"));
            entry["descriptor"] = json!({"id": kind});
            entry["locations"] = site.iter().map(|label| self.location(label, &[])).collect();
            entry["properties"] = json!({"kind": kind, "kernel": kernel, "count": count, "remedy": remedy});
            all.push(entry);
        }
        for assumed in &report.assumed {
            let mut entry = notification("note", &words::assumed(assumed));
            entry["descriptor"] = json!({"id": assumed.assumption});
            entry["properties"] = json!({"assumption": assumed.assumption, "count": assumed.count});
            all.push(entry);
        }
        let coverage = words::coverage(outcome).into_iter().map(|note| format!("coverage: {note}"));
        all.extend(coverage.chain(words::suppressions(outcome)).map(|line| notification("note", &line)));
        all
    }
}

/// A SARIF 2.1.0 log with one run. Paths under `here` are given from there.
///
/// GitHub lets an upload replace the last one of the same `category`. The default is the program's name.
pub fn sarif(outcome: &Outcome, here: &Path, category: Option<&str>) -> Result<String> {
    let report = &outcome.report;
    let locator = Locator { here, program: &outcome.program };
    let rules: Vec<&Rule> = rules::ALL.iter().copied().filter(|rule| outcome.rules.contains(rule)).collect();
    let mut namesakes = BTreeMap::<String, u32>::new();
    let results = report.findings.iter().map(|finding| {
        let occurrence = namesakes.entry(finding.fingerprint()).or_default();
        *occurrence += 1;
        let fingerprint = format!("{}:{occurrence}", finding.fingerprint());
        let mut result = locator.result(finding);
        // GitHub tells alerts apart by the first of these alone.
        result["partialFingerprints"] =
            json!({"primaryLocationLineHash": fingerprint, "warptraceFinding/v2": fingerprint});
        result["ruleIndex"] = json!(rules.iter().position(|rule| rule.name == finding.rule));
        if let Some(is_new) = outcome.is_new(finding) {
            result["baselineState"] = json!(if is_new { "new" } else { "unchanged" });
        }
        result
    });
    let driver = json!({
        "name": "warptrace",
        "semanticVersion": env!("CARGO_PKG_VERSION"),
        "rules": rules.iter().map(|it| rule(it)).collect::<Value>(),
    });
    let category = category.map_or_else(|| format!("warptrace/{}", outcome.program), String::from);
    let run = json!({
        "tool": {"driver": driver},
        // What follows the last slash would name a single run.
        "automationDetails": {"id": format!("{}/", category.trim_end_matches('/'))},
        "invocations": [{
            "executionSuccessful": report.complete,
            "exitCode": outcome.verdict().exit_status(),
            "toolExecutionNotifications": locator.notifications(outcome),
        }],
        "results": results.collect::<Value>(),
        "properties": {
            "verdict": outcome.verdict(), "complete": report.complete, "coverage": report.coverage,
            "suppressed": outcome.suppressed.len(),
        },
    });
    let log = json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]});
    Ok(serde_json::to_string_pretty(&log)? + "\n")
}
