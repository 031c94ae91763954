//! `warptrace diff OLD NEW`, which is `warptrace analyze NEW --baseline OLD`.

use std::path::PathBuf;

use anyhow::Result;
use warptrace_schema::Trace;

use crate::analyze::{Analysis, Kernels, Reporting};
use crate::arguments::Model;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 1 if there are new findings; else 2 if it could not tell; else 0.")]
pub struct Arguments {
    /// The earlier trace
    old: PathBuf,
    /// The later trace
    new: PathBuf,
    /// OLD is an archive: compare with this entry of it
    #[arg(long, value_name = "NAME")]
    baseline_entry: Option<String>,
    #[command(flatten)]
    model: Model,
    #[command(flatten)]
    kernels: Kernels,
    #[command(flatten)]
    reporting: Reporting,
}

pub fn run(Arguments { old, new, baseline_entry, model, kernels, reporting }: Arguments) -> Result<u8> {
    // A mistyped path is reported before the other trace is analysed.
    let new = Trace::open(&new)?;
    Analysis { model, reporting, baseline: Some(old), baseline_entry }.prepare(kernels.kernel)?.analyze(&new)
}
