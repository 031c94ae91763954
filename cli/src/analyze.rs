//! What `analyze` and `check` do with a report: their options, and its formats.
//!
//! Files that options name are opened as the options are parsed, so that `check` refuses a bad one before the
//! program runs. A finding keeps its number whatever is suppressed, since `slice` takes that number.

mod html;
mod sarif;
mod sources;
mod suppressions;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use serde::Serialize;
use warptrace_analysis::{Finding, Report, RuleSet};
use warptrace_schema::Trace;

use self::sources::{Root, Sources};
use self::suppressions::{Suppressed, Suppressions};
use crate::text::{counted, harmless};
use crate::{COULD_NOT_TELL, FINDINGS, diff, print, progress, text};

#[derive(Args)]
pub struct Analysis {
    /// The rules to apply, with commas between: their names, `default` or `all`
    #[arg(long, default_value = "default")]
    pub rules: RuleSet,
    /// How to print the report. Unless it is `text`, a checked program's output goes to standard error
    #[arg(long, value_enum, default_value_t = Format::Text)]
    pub format: Format,
    /// Compare with this earlier trace, and exit with 1 only for findings that it lacks
    #[arg(long, value_name = "OLD", value_parser = opened(is_trace))]
    baseline: Option<PathBuf>,
    /// Leave out the findings that this TOML file names; may be repeated
    #[arg(long, value_name = "FILE", value_parser = opened(Suppressions::load))]
    suppressions: Vec<Suppressions>,
    /// Write a new file that suppresses the findings of this report
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "warptrace-suppressions.toml")]
    #[arg(value_parser = opened(suppressions::can_write))]
    write_suppressions: Option<PathBuf>,
    /// Look for the program's source files in this folder, and give their paths from there
    #[arg(long, value_name = "FOLDER", value_parser = opened(Root::open))]
    source_root: Option<Root>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// One page, with a picture of each finding
    Html,
}

/// Parses a path into what `open` makes of it.
fn opened<T: Clone + Send + Sync + 'static>(
    open: fn(&Path) -> Result<T>,
) -> impl TypedValueParser<Value = T> {
    PathBufValueParser::new().try_map(move |path| {
        open(&path).map_err(|error| format!("{error:#}").lines().map(harmless).collect::<Vec<_>>().join("\n"))
    })
}

fn is_trace(path: &Path) -> Result<PathBuf> {
    Ok(Trace::open(path)?.root().to_owned())
}

/// A report as the formats show it. Serialised, it is the output of `--format json`.
#[derive(Serialize)]
struct Outcome {
    /// Without the findings that are suppressed.
    #[serde(flatten)]
    report: Report,
    suppressed: Vec<Suppressed>,
    unused_suppressions: Vec<String>,
    /// For each finding, taken before any source is added to it.
    #[serde(skip)]
    fingerprints: Vec<String>,
    /// For each finding, if there is a baseline.
    #[serde(skip)]
    is_new: Option<Vec<bool>>,
}

impl Outcome {
    /// What there is to say of suppressions, a line each.
    fn remarks(&self) -> impl Iterator<Item = String> {
        let used = self.suppressed.iter().map(|Suppressed { finding, reason }| {
            format!("suppressed: finding {} ({}): {reason}", finding.number, finding.rule)
        });
        used.chain(self.unused_suppressions.iter().map(|entry| format!("unused suppression: {entry}")))
    }

    fn verdict(&self) -> String {
        let mut verdict = text::verdict(&self.report);
        if let Some(is_new) = &self.is_new {
            verdict +=
                &format!(", {} new since the baseline", is_new.iter().filter(|&&is_new| is_new).count());
        }
        if !self.suppressed.is_empty() {
            verdict += &format!(", {} suppressed", self.suppressed.len());
        }
        verdict
    }

    fn status(&self) -> u8 {
        let fails =
            self.is_new.as_ref().map_or(!self.report.findings.is_empty(), |is_new| is_new.contains(&true));
        match (fails, self.report.complete) {
            (true, _) => FINDINGS,
            (false, false) => COULD_NOT_TELL,
            (false, true) => 0,
        }
    }
}

impl Analysis {
    /// Prints the report, and gives the exit status.
    pub fn present(&self, trace: &Trace, report: Report) -> Result<u8> {
        let difference =
            self.baseline.as_ref().filter(|_| matches!(self.format, Format::Text | Format::Json));
        let mut outcome = self.sift(report, difference.is_some())?;
        let mut sources = Sources::find(self.source_root.as_ref(), &outcome.report.findings);
        // A finding that quotes more lines would no longer be the baseline's.
        sources.apply(&mut outcome.report.findings, difference.is_none());
        let findings = &outcome.report.findings;
        let written = self.write_suppressions.as_ref().map(|path| {
            suppressions::write(path, findings)?;
            let entries = counted(findings.len() as u64, "finding", "findings");
            anyhow::Ok(format!("warptrace: {} suppresses {entries}; give each its reason", path.display()))
        });

        let status = match (difference, self.format) {
            (Some(old), format) => {
                let remarks: Vec<String> = outcome.remarks().collect();
                outcome.report.coverage.notes.extend(remarks);
                diff::against_baseline(old, trace, outcome.report, &self.rules, format == Format::Json)?
            }
            (None, format) => {
                print(&match format {
                    Format::Text => text::render_with(&outcome.report, outcome.remarks(), &outcome.verdict()),
                    Format::Json => serde_json::to_string_pretty(&outcome)? + "\n",
                    Format::Sarif => sarif::render(trace, &outcome, &self.rules)?,
                    Format::Html => html::render(trace, &outcome, &sources)?,
                })?;
                outcome.status()
            }
        };
        written.transpose()?.inspect(|written| eprintln!("{written}"));
        Ok(status)
    }

    /// Takes out the suppressed findings. Those that the baseline has too stay in a difference, which
    /// would else call them fixed.
    fn sift(&self, mut report: Report, is_difference: bool) -> Result<Outcome> {
        let (reasons, unused_suppressions) =
            suppressions::apply(&self.suppressions, &report.findings, &self.rules);
        let baseline =
            self.baseline.as_ref().filter(|_| !is_difference || reasons.iter().any(Option::is_some));
        let before =
            baseline.map(|old| progress::analyze(&Trace::open(old)?, self.rules.clone())).transpose()?;
        let were_new = before.map(|before| diff::which_are_new(&before, &report));

        let (mut suppressed, mut is_new) = (Vec::new(), Vec::new());
        for (index, (finding, reason)) in
            std::mem::take(&mut report.findings).into_iter().zip(reasons).enumerate()
        {
            let new = were_new.as_ref().is_none_or(|were_new| were_new[index]);
            match reason.filter(|_| new || !is_difference) {
                Some(reason) => suppressed.push(Suppressed { finding, reason }),
                None => {
                    report.findings.push(finding);
                    is_new.push(new);
                }
            }
        }
        let identified = report.findings.iter().filter(|_| self.format == Format::Sarif);
        let (fingerprints, is_new) =
            (identified.map(Finding::fingerprint).collect(), were_new.map(|_| is_new));
        Ok(Outcome { report, suppressed, unused_suppressions, fingerprints, is_new })
    }
}
