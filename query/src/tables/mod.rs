//! The tables of a trace, as streams of batches. Files are those of the manifest, and types those of the schema.

mod barriers;
pub mod catalog;
mod events;
mod host;
mod lanes;
mod report;
mod requests;
mod source;
mod stored;
mod tasks;

use anyhow::Result;
use polars::prelude::*;
use warptrace_analysis::Report;
use warptrace_schema::Trace;

pub use self::source::{Ask, Source, Test, WEIGHT};
pub use self::tasks::BATCH_ROWS;

/// Analyses the trace of this name. It is called once, and only if a statement reads what the analysis reports.
pub type Analyze = Box<dyn Fn(&str, &Trace) -> Result<Report>>;

pub struct Tables {
    pub sources: Vec<Source>,
    pub analyze: Analyze,
}

impl Tables {
    /// At least the columns that are asked for, and whether there is a `WEIGHT` too. The caller still has to test
    /// the rows: a table skips only what it can skip cheaply.
    pub fn read(&self, source: &Source, ask: Ask) -> Result<(LazyFrame, bool)> {
        let name = ask.table.name;
        if name == "events" {
            return events::read(source, ask);
        } else if catalog::is_of_events(name) {
            return requests::read(source, ask);
        }
        let frame = match name {
            _ if ask.excludes_trace() => DataFrame::empty_with_schema(&ask.schema()).lazy(),
            "findings" => report::findings(source.report(&self.analyze)?)?.lazy(),
            "unchecked" => report::unchecked(source.report(&self.analyze)?)?.lazy(),
            "assumed" => report::assumed(source.report(&self.analyze)?)?.lazy(),
            "barrier_uses" => barriers::uses(source, &ask)?.lazy(),
            "host_accesses" => host::Memory::of(&*source.program()?)?.accesses()?.lazy(),
            "parts" => stored::parts(&source.trace)?.lazy(),
            _ => stored::read(&source.trace, &ask)?,
        };
        Ok((frame, false))
    }
}
