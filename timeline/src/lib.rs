//! A trace as a timeline for [Perfetto](https://ui.perfetto.dev).
//!
//! `host` and `block` turn a trace into `tracks`, and `perfetto` writes those.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod block;
mod host;
mod perfetto;
mod schedule;
mod tracks;

use std::io::Write;

use anyhow::{Context, Result};
use warptrace_analysis::Finding;
use warptrace_analysis::trace::Program;
use warptrace_schema::Trace;

use crate::block::Block;
use crate::host::Host;
use crate::tracks::Track;

/// One block of one launch.
#[derive(Clone, Copy, Debug)]
pub struct Chosen {
    /// The launch's id.
    pub launch: u32,
    /// The block's linear index.
    pub block: u32,
}

/// What a trace's host did, and perhaps one of its blocks.
pub struct Timeline {
    host: Host,
    block: Option<Track>,
}

impl Timeline {
    /// Reads the host's tables, and the events of the chosen block.
    pub fn of(trace: &Trace, chosen: Option<Chosen>) -> Result<Self> {
        let program = Program::load(trace)?;
        let host = Host::load(&program)?;
        let Some(Chosen { launch, block }) = chosen else { return Ok(Self { host, block: None }) };
        let time =
            host.time_of_launch(launch).with_context(|| format!("the trace has no launch {launch}"))?;
        let loaded = Block::load(&program, launch, block)?;
        let loaded =
            loaded.with_context(|| format!("the trace has no events of block {block} of launch {launch}"))?;
        let mut track =
            Track::group(format!("launch {launch}, block {block} (in steps, not in time)"), loaded.tracks());
        // The steps are spread over the launch, so that zooming in on that shows them.
        let step = ((time.end - time.start) / loaded.steps.max(1)).max(1);
        track.retime(&|steps| time.start + steps * step);
        Ok(Self { host, block: Some(track) })
    }

    /// Writes it, with these findings marked, in Perfetto's protobuf format.
    pub fn write_perfetto(self, findings: &[Finding], out: &mut dyn Write) -> Result<()> {
        let mut tracks = vec![self.host.findings(findings)];
        tracks.extend(self.host.processes());
        tracks.extend(self.block);
        Ok(perfetto::write(tracks, out)?)
    }
}
