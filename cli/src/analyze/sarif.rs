//! Reports in SARIF 2.1.0, as code scanning services read it.
//!
//! Suppressed findings are named in notifications and are no results, because GitHub opens an alert for a result
//! whatever its `suppressions` say.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use warptrace_analysis::{Finding, Label, Rule, RuleSet, rules, short_name};
use warptrace_schema::Trace;

use super::Outcome;
use crate::text::{self, harmless};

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
        match path.starts_with('/') {
            true => json!({"uri": format!("file://{uri}")}),
            false => json!({"uri": uri.to_string(), "uriBaseId": "%SRCROOT%"}),
        }
    }

    fn location(&self, label: &Label, all: &[Label]) -> Value {
        let line = text::shown(label, all);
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
        let labels = &finding.sites[..finding.sites.len().min(text::MOST_LABELS)];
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
        let head = [finding.message.clone()].into_iter().chain(text::launch(finding)).chain(here);
        let lines =
            head.map(|line| plain(&line)).chain(links).chain(text::notes(finding).map(|note| plain(&note)));
        json!({
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": {"text": lines.collect::<Vec<_>>().join("\n")},
            "locations": [main],
            "relatedLocations": related.collect::<Value>(),
            "occurrenceCount": finding.count,
            "properties": {
                "number": finding.number, "kernel": finding.kernel, "launch": finding.launch,
                "nvtx": finding.nvtx, "test": finding.test,
            },
        })
    }
}

pub fn render(trace: &Trace, outcome: &Outcome, applied: &RuleSet) -> Result<String> {
    let (report, command) = (&outcome.report, &trace.manifest().provenance.command);
    let program = command.first().and_then(|path| path.rsplit('/').next()).filter(|name| !name.is_empty());
    let locator = Locator { here: &std::env::current_dir()?, program: program.unwrap_or("program") };
    let rules: Vec<&Rule> = rules::ALL.iter().copied().filter(|rule| applied.contains(rule)).collect();
    let mut namesakes = BTreeMap::<&str, u32>::new();
    let results =
        report.findings.iter().zip(&outcome.fingerprints).enumerate().map(|(index, (finding, print))| {
            let (mut result, occurrence) = (locator.result(finding), namesakes.entry(print).or_default());
            *occurrence += 1;
            result["partialFingerprints"] = json!({"warptraceFinding/v1": format!("{print}:{occurrence}")});
            result["ruleIndex"] = json!(rules.iter().position(|rule| rule.name == finding.rule));
            if let Some(is_new) = &outcome.is_new {
                result["baselineState"] = json!(if is_new[index] { "new" } else { "unchanged" });
            }
            result
        });
    let notification = |level: &str, line: String| json!({"level": level, "message": {"text": plain(&line)}});
    let errors =
        report.incomplete.iter().map(|reason| notification("error", format!("incomplete: {reason}")));
    let notes = text::coverage(report).map(|note| format!("coverage: {note}")).chain(outcome.remarks());
    let driver = json!({
        "name": "warptrace",
        "semanticVersion": env!("CARGO_PKG_VERSION"),
        "rules": rules.iter().map(|it| rule(it)).collect::<Value>(),
    });
    let run = json!({
        "tool": {"driver": driver},
        "invocations": [{
            "executionSuccessful": report.complete,
            "toolExecutionNotifications": errors.chain(notes.map(|note| notification("note", note))).collect::<Value>(),
        }],
        "results": results.collect::<Value>(),
        "properties": {"complete": report.complete, "coverage": report.coverage, "suppressed": outcome.suppressed.len()},
    });
    let log = json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]});
    Ok(serde_json::to_string_pretty(&log)? + "\n")
}
