//! The command line of `warptrace archive`.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use warptrace_archive::{Criteria, Selection};
use warptrace_report::Suppressions;

use crate::analyze::opened;
use crate::arguments::Switches;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// What entries are judged by. What is not given stays as an entry has it.
#[derive(Args)]
pub struct Judging {
    /// The rules, as for `analyze` [default: the entry's own, or `default` for a new one]
    #[arg(long)]
    rules: Option<String>,
    #[command(flatten)]
    pub switches: Switches,
    /// Let pass what this TOML file names too; may be repeated
    #[arg(long, value_name = "FILE", value_parser = opened(Suppressions::load))]
    suppressions: Vec<Suppressions>,
}

impl Judging {
    pub fn criteria(self) -> Criteria {
        let mut suppressions = Suppressions::default();
        self.suppressions.into_iter().for_each(|file| suppressions.extend(file));
        Criteria { rules: self.rules, no_assume: self.switches.no_assume, suppressions }
    }
}

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Store a trace, and expect the findings that it has now
    Add(Add),
    /// Show entries with their provenance
    List(Choice),
    /// Copy an entry's trace out
    Get {
        /// A folder, or s3://BUCKET/PREFIX
        archive: String,
        /// The entry's name
        name: String,
        /// The new folder for the trace, or a new file that ends in .zip
        #[arg(short, long, value_name = "TRACE")]
        output: PathBuf,
    },
    /// Delete entries and their traces
    Remove {
        /// A folder, or s3://BUCKET/PREFIX
        archive: String,
        /// The entries' exact names
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Compare entries' files with their checksums
    #[command(
        after_help = "Exit status: 1 if an entry is damaged or unreadable; else 2 if it could not tell; else 0."
    )]
    Verify(Choice),
    /// Analyse entries again, and report new and vanished findings
    #[command(
        after_help = "Exit status: 1 if findings are new or have vanished; else 2 if it could not tell; else 0."
    )]
    Check {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        judging: Judging,
        /// Store what is found, with any --rules, --no-assume and --suppressions, as the new expectations
        #[arg(long)]
        accept: bool,
    },
}

#[derive(Args)]
pub struct Add {
    /// A folder, or s3://BUCKET/PREFIX. It is made if it is not there
    pub archive: String,
    /// The trace
    pub trace: PathBuf,
    /// The entry's name, such as v2.1/gemm
    #[arg(long)]
    pub name: String,
    /// A label of your own; may be repeated
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = tag)]
    pub tags: Vec<(String, String)>,
    #[command(flatten)]
    pub judging: Judging,
    /// The commit that the program was built from [default: what the working directory has checked out]
    #[arg(long, value_name = "REVISION", value_parser = NonEmptyStringValueParser::new())]
    pub commit: Option<String>,
    /// Store no commit
    #[arg(long, conflicts_with = "commit")]
    pub no_commit: bool,
    /// Take the place of an entry with this name, and keep its tags, rules and suppressions
    #[arg(long)]
    pub replace: bool,
    /// Keep the replaced entry's rules and expected findings, so that `check` shows what changed
    #[arg(long, requires = "replace")]
    pub keep_expected: bool,
    /// The trace is inside the archive's folder already: leave it where it is
    #[arg(long)]
    pub in_place: bool,
    /// How to print the new entry
    #[arg(long, value_enum, default_value_t = Format::Text)]
    pub format: Format,
}

#[derive(Args)]
pub struct Choice {
    /// A folder, or s3://BUCKET/PREFIX
    pub archive: String,
    /// Only these entries: names, or patterns with `*` and `?`
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only entries with this tag; may be repeated, and all must match
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = tag)]
    pub tags: Vec<(String, String)>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t = Format::Text)]
    pub format: Format,
}

impl Choice {
    pub fn selection(&self) -> Selection {
        Selection { names: self.names.clone(), tags: self.tags.clone() }
    }
}

fn tag(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("give KEY=VALUE")?;
    Ok((key.into(), value.into()))
}
