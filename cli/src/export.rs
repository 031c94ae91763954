//! `warptrace export`: a trace as a timeline.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Result;
use warptrace_schema::Trace;
use warptrace_timeline::{Chosen, Timeline};

use crate::arguments::Model;
use crate::new_file::write_new;
use crate::{progress, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// The trace
    trace: PathBuf,
    /// Write a timeline that ui.perfetto.dev opens
    #[arg(long, required = true)]
    perfetto: bool,
    /// Write to this new file [default: standard output, or from a terminal TRACE.pftrace in this folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also draw the warps, copies and barriers of a block of this launch [default with --block: 0]
    #[arg(long, value_name = "ID")]
    launch: Option<u32>,
    /// That block's linear index [default with --launch: 0]
    #[arg(long, value_name = "INDEX")]
    block: Option<u32>,
    #[command(flatten)]
    model: Model,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { trace, perfetto: _, mut output, launch, block, model } = arguments;
    let trace = Trace::open(&trace)?;
    if output.is_none() && io::stdout().is_terminal() {
        output = Some(
            PathBuf::from(trace.root().file_name().unwrap_or("trace".as_ref()))
                .with_added_extension("pftrace"),
        );
    }
    let chosen = launch.or(block).map(|_| Chosen { launch: launch.unwrap_or(0), block: block.unwrap_or(0) });
    let write = |out: &mut dyn Write| {
        let timeline = Timeline::of(&trace, chosen)?;
        let report = progress::analyze(&trace, &model.options())?;
        if !report.complete {
            say(
                "warning: not all of the run was checked, so it may have more findings. `warptrace analyze` says why",
            );
        }
        let mut out = BufWriter::new(out);
        timeline.write_perfetto(&report.findings, &mut out)?;
        Ok(out.flush()?)
    };
    let Some(path) = output else { return write(&mut io::stdout()).map(|()| 0) };
    write_new(&path, |file| write(file))?;
    say(&format!("Wrote {}. Open it at ui.perfetto.dev", path.display()));
    Ok(0)
}
