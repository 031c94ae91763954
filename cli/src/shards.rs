//! `warptrace shards`: one analysis as tasks that can run on different machines.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use warptrace_analysis::{Assumption, Shard, merge, rules};
use warptrace_archive::Archive;
use warptrace_schema::Trace;

use crate::analyze::{Analysis, Kernels};
use crate::arguments::Model;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    step: Step,
}

#[derive(Subcommand)]
enum Step {
    /// Print ranges of launches with about as many events each, one on a line
    Plan {
        #[command(flatten)]
        trace: Place,
        /// The most ranges
        #[arg(long)]
        count: u32,
    },
    /// Analyse one range, and write the shard to standard output
    Run {
        #[command(flatten)]
        trace: Place,
        /// The first launch, and the one after the last
        #[arg(long, num_args = 2, value_names = ["FIRST", "END"], required = true)]
        launches: Vec<u32>,
        #[command(flatten)]
        model: Model,
    },
    /// Print what `analyze` would, from the shards of all the ranges
    Merge {
        #[command(flatten)]
        trace: Place,
        /// The files that hold the shards
        #[arg(required = true)]
        shards: Vec<PathBuf>,
        #[command(flatten)]
        kernels: Kernels,
        #[command(flatten)]
        analysis: Box<Analysis>,
    },
}

#[derive(Args)]
struct Place {
    /// A trace's folder or, with --entry, an archive
    location: String,
    /// The archive's entry
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
}

impl Place {
    fn open(&self) -> Result<Trace> {
        match &self.entry {
            Some(name) => Archive::open(&self.location)?.into_trace(name),
            None => Ok(Trace::open(self.location.as_ref())?),
        }
    }
}

/// What a shard's file ends in: a hash of the shard, and of all that it depends on.
fn seal(shard: &[u8], trace: &Trace, model: &Model) -> Result<[u8; 16]> {
    let options = model.options();
    let rules: Vec<_> = rules::ALL.iter().filter(|rule| options.rules.contains(rule)).collect();
    let assumptions: Vec<_> = Assumption::all().filter(|it| options.assumptions.contains(it)).collect();
    let origin = serde_json::to_vec(&(
        env!("CARGO_PKG_VERSION"),
        rules,
        assumptions,
        model.no_built_in_suppressions,
        trace.manifest(),
    ))?;
    Ok(xxhash_rust::xxh3::xxh3_128(&[shard, &origin].concat()).to_le_bytes())
}

fn read(path: &Path, trace: &Trace, model: &Model) -> Result<Shard> {
    let bytes = std::fs::read(path)?;
    let (shard, found) = bytes.split_last_chunk().unwrap_or((&[], &[0; 16]));
    ensure!(
        *found == seal(shard, trace, model)?,
        "it is damaged, or comes from another trace, other rules or assumptions, other built-in suppressions, or another release"
    );
    Ok(postcard::from_bytes(shard)?)
}

pub fn run(arguments: Arguments) -> Result<u8> {
    match arguments.step {
        Step::Plan { trace, count } => print(
            &Shard::plan(&trace.open()?, count)
                .iter()
                .map(|range| format!("{} {}\n", range.start, range.end))
                .collect::<String>(),
        ),
        Step::Run { trace, launches, model } => {
            let trace = trace.open()?;
            let options = model.options();
            let shard = postcard::to_stdvec(&Shard::new(&trace, &options, launches[0]..launches[1])?)?;
            std::io::stdout().write_all(&[&shard[..], &seal(&shard, &trace, &model)?].concat())?;
            Ok(std::io::stdout().flush().map(|()| 0)?)
        }
        Step::Merge { trace, shards, kernels, analysis } => {
            let trace = trace.open()?;
            let read = |path: &PathBuf| {
                read(path, &trace, &analysis.model).with_context(|| format!("the shard {}", path.display()))
            };
            let mut shards = shards.iter().map(read).collect::<Result<Vec<_>>>()?;
            shards.sort_by_key(|shard| shard.launches().start);
            let presenter = analysis.prepare(kernels.kernel)?;
            presenter.present(&trace, merge(&trace, &presenter.options, shards)?)
        }
    }
}
