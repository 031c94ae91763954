//! What `analyze` and `check` do with a report: their options, and its formats.

use anyhow::Result;
use clap::{Args, ValueEnum};
use warptrace_analysis::{Report, RuleSet};
use warptrace_schema::Trace;

use crate::{COULD_NOT_TELL, FINDINGS, print, text};

#[derive(Args)]
pub struct Analysis {
    /// The rules to apply, with commas between: their names, `default` or `all`
    #[arg(long, default_value = "default")]
    pub rules: RuleSet,
    /// How to print the report. With `json`, a checked program's output goes to standard error
    #[arg(long, value_enum, default_value_t = Format::Text)]
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Analysis {
    /// Prints the report, and gives the exit status.
    pub fn present(&self, _trace: &Trace, report: Report) -> Result<u8> {
        match self.format {
            Format::Text => print(&text::render(&report))?,
            Format::Json => print(&(serde_json::to_string_pretty(&report)? + "\n"))?,
        };
        Ok(status(&report))
    }
}

fn status(report: &Report) -> u8 {
    match (report.findings.is_empty(), report.complete) {
        (false, _) => FINDINGS,
        (true, false) => COULD_NOT_TELL,
        (true, true) => 0,
    }
}
