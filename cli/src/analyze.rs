//! The options with which `analyze`, `check`, `diff` and `shards merge` judge and print a report.
//!
//! All that they name is opened before the work begins, so that `check` refuses a bad file before the program runs.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use regex::Regex;
use warptrace_analysis::{Options, Report};
use warptrace_archive::Archive;
use warptrace_draft::Draft;
use warptrace_report::diff::Totals;
use warptrace_report::render::{self, Palette};
use warptrace_report::words::{counted, harmless};
use warptrace_report::{Baseline, Gate, Outcome, SourceRoot, Suppression, Suppressions};
use warptrace_schema::Trace;

use crate::arguments::Model;
use crate::{print, progress, say};

#[derive(Args)]
pub struct Analysis {
    #[command(flatten)]
    pub model: Model,
    #[command(flatten)]
    pub reporting: Reporting,
    /// Compare with this earlier trace, and exit with 1 only for findings that it lacks
    #[arg(long, value_name = "OLD")]
    pub baseline: Option<PathBuf>,
    /// OLD is an archive: compare with this entry of it
    #[arg(long, value_name = "NAME", requires = "baseline")]
    pub baseline_entry: Option<String>,
}

#[derive(Args)]
pub struct Reporting {
    /// How to print the report. Unless it is `text`, a checked program's output goes to standard error
    /// [default: by the ending of --output, or text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write the report to this file, and print it as text too
    #[arg(long = "output", value_name = "FILE", value_parser = opened(can_replace))]
    report_file: Option<PathBuf>,
    /// Report only what happened in pytest tests whose name matches; may be repeated
    #[arg(long, value_name = "REGEX")]
    test: Vec<Regex>,
    /// Let pass what this TOML file names; may be repeated
    #[arg(long, value_name = "FILE", value_parser = opened(Suppressions::load))]
    suppressions: Vec<Suppressions>,
    /// Write a new file with the narrowest suppressions under which this report passes
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "warptrace-suppressions.toml")]
    #[arg(value_parser = opened(can_create))]
    write_suppressions: Option<PathBuf>,
    /// Look for the program's source files in this folder, and give their paths from there
    #[arg(long, value_name = "FOLDER", value_parser = opened(SourceRoot::open))]
    source_root: Option<SourceRoot>,
    /// What tells this SARIF report from the others of one commit [default: warptrace/PROGRAM]
    #[arg(long, value_name = "NAME")]
    sarif_category: Option<String>,
}

/// For the commands that do not record, where `--kernel` is free.
#[derive(Args)]
pub struct Kernels {
    /// Report only what happened in kernels whose name matches; may be repeated
    #[arg(long, value_name = "REGEX")]
    pub kernel: Vec<Regex>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// One page, with a picture of each finding
    Html,
    /// JUnit XML, for a CI service's list of tests
    Junit,
}

/// Parses a path into what `open` makes of it.
pub fn opened<T: Clone + Send + Sync + 'static>(
    open: fn(&Path) -> Result<T>,
) -> impl TypedValueParser<Value = T> {
    PathBufValueParser::new().try_map(move |path| {
        open(&path).map_err(|error| format!("{error:#}").lines().map(harmless).collect::<Vec<_>>().join("\n"))
    })
}

/// Whether a path is a pipe or a device, such as `/dev/stdout`, which is written to and never replaced.
fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

fn can_replace(path: &Path) -> Result<PathBuf> {
    ensure!(!path.is_dir(), "it is a folder. Give a file for the report; `check` keeps a trace with -o.");
    if is_stream(path) {
        return Ok(path.to_owned());
    }
    // A link stays, and its target is replaced.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    Draft::file(&path).context("no file can be made in its folder")?;
    Ok(path)
}

fn can_create(path: &Path) -> Result<PathBuf> {
    ensure!(path.symlink_metadata().is_err(), "it already exists. Choose another file, or remove it first.");
    can_replace(path)
}

fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    if is_stream(path) {
        return fs::write(path, text);
    }
    let draft = Draft::file(path)?;
    fs::write(draft.path(), text)?;
    draft.publish()
}

/// The options, with all that they name opened.
pub struct Presenter {
    pub options: Options,
    gate: Gate,
    reporting: Reporting,
}

impl Analysis {
    /// Opens and analyses the baseline, if there is one.
    pub fn prepare(self, kernels: Vec<Regex>) -> Result<Presenter> {
        let Self { model, reporting, baseline, baseline_entry } = self;
        if let (Some(file), None) = (&reporting.report_file, reporting.format) {
            ensure!(
                is_stream(file) || file.extension().is_some_and(|ending| ending != "zip"),
                "--output names the report's file: give it an ending such as .txt, or give --format. `check` keeps a trace with -o."
            );
        }
        let mut gate = Gate::default();
        if model.no_built_in_suppressions {
            gate.suppressions = Suppressions::default();
        }
        reporting.suppressions.iter().for_each(|file| gate.suppressions.extend(file.clone()));
        gate.filter.kernels = kernels;
        gate.filter.tests = reporting.test.clone();

        let analyze = |trace: &Trace| progress::analyze(trace, &model.options());
        match (baseline, baseline_entry) {
            (None, _) => {}
            (Some(archive), Some(name)) => {
                let (baseline, suppressions) =
                    Archive::open(&archive.to_string_lossy())?.into_baseline(&name, analyze)?;
                gate.baseline = Some(baseline);
                gate.suppressions.extend(suppressions);
            }
            (Some(old), None) => {
                ensure!(
                    !warptrace_archive::is_archive(&old.to_string_lossy()),
                    "{} is an archive. Name one of its entries with --baseline-entry.",
                    old.display()
                );
                let trace = Trace::open(&old)?;
                gate.baseline = Some(Baseline { report: analyze(&trace)?, trace });
            }
        }
        Ok(Presenter { options: model.options(), gate, reporting })
    }
}

impl Presenter {
    fn format(&self) -> Format {
        let ending = self.reporting.report_file.as_ref().and_then(|path| path.extension()?.to_str());
        self.reporting.format.unwrap_or(match ending {
            Some("json") => Format::Json,
            Some("sarif") => Format::Sarif,
            Some("html") => Format::Html,
            Some("xml") => Format::Junit,
            _ => Format::Text,
        })
    }

    /// Whether standard output must hold nothing but the report.
    pub fn needs_standard_output(&self) -> bool {
        self.reporting.report_file.is_none() && self.format() != Format::Text
    }

    /// Whether presenting a report takes the trace's events: for its pictures, or for the totals beside a baseline's.
    pub fn reads_events(&self) -> bool {
        self.format() == Format::Html || self.gate.baseline.is_some()
    }

    /// Analyses a trace, and presents its report.
    pub fn analyze(&self, trace: &Trace) -> Result<u8> {
        self.present(trace, progress::analyze(trace, &self.options)?)
    }

    /// Prints the report, writes the files that were asked for, and gives the exit status.
    pub fn present(&self, trace: &Trace, report: Report) -> Result<u8> {
        let mut outcome = self.gate.judge(trace, &self.options.rules, report)?;
        let shows_totals = !self.needs_standard_output() || self.format() == Format::Json;
        if shows_totals
            && let (Some(baseline), Some(comparison)) = (&self.gate.baseline, &mut outcome.comparison)
        {
            comparison.totals = Some(Totals::of(&baseline.trace, trace)?);
        }
        let narrowest =
            self.reporting.write_suppressions.as_ref().map(|path| (path, outcome.narrowest_suppressions()));
        if let Some(root) = &self.reporting.source_root
            && let Err(file) = outcome.find_sources(root)
        {
            say(&format!(
                "warptrace: --source-root holds none of the sources. Give the folder that stands for one of those of {file}"
            ));
        }

        match &self.reporting.report_file {
            None => _ = print(&self.render(&outcome, trace, Palette::COLOURED)?)?,
            Some(path) => {
                print(&render::text(&outcome, Palette::COLOURED))?;
                replace(path, &self.render(&outcome, trace, Palette::PLAIN)?)
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        if let Some((path, entries)) = narrowest {
            let text = Suppression::to_toml(&entries)?;
            File::create_new(path)
                .and_then(|mut file| file.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
            let entries = counted(entries.len() as u64, "entry", "entries");
            say(&format!("warptrace: {} has {entries}; give each its reason", path.display()));
        }
        Ok(outcome.verdict().exit_status())
    }

    fn render(&self, outcome: &Outcome, trace: &Trace, palette: Palette) -> Result<String> {
        match self.format() {
            Format::Text => Ok(render::text(outcome, palette)),
            Format::Json => render::json(outcome),
            Format::Sarif => {
                render::sarif(outcome, &std::env::current_dir()?, self.reporting.sarif_category.as_deref())
            }
            Format::Html => render::html(outcome, trace),
            Format::Junit => Ok(render::junit(outcome)),
        }
    }
}
