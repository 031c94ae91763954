//! SQL over warptrace traces, on Polars' streaming engine.
//!
//! A statement is parsed here first (`parse`), checked and tidied where Polars would answer wrongly (`shape`),
//! and given exact arithmetic (`arithmetic`). Only the tables and columns that it names are then put together
//! (`tables`, `accesses`), and the result is written batch by batch (`output`).
//!
//! ```no_run
//! use warptrace_query::{Database, parse};
//!
//! let trace = warptrace_schema::Trace::open("run-7".as_ref())?;
//! let statements = parse("SELECT kind, count(*) FROM events GROUP BY kind", &[])?;
//! let frame = Database::of(trace).run(&statements[0])?.collect()?;
//! # anyhow::Ok(())
//! ```
#![forbid(unsafe_code)]

mod accesses;
mod arithmetic;
mod catalog;
mod kinds;
mod lanes;
mod launches;
mod output;
mod parse;
mod recipes;
mod shape;
mod tables;
mod terminal;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use polars::prelude::{LazyFrame, PolarsError, UnionArgs, col, concat, lit};
use polars::sql::SQLContext;
use warptrace_analysis::{Options, Report};
use warptrace_schema::Trace;

pub use crate::catalog::list;
pub use crate::output::{Answer, Format, Style};
pub use crate::parse::{Statement, is_finished, parse};
pub use crate::recipes::Recipe;
use crate::tables::Source;

/// The column that tells several traces apart.
const TRACE: &str = "trace";

/// Environment variables to set before any thread starts, which is the only way to give these to Polars.
/// `None` stands for statements that are not known yet.
pub fn settings(statements: Option<&[Statement]>) -> [(&'static str, usize); 4] {
    let expands = statements.is_none_or(|all| all.iter().any(|one| one.shape.tables.contains("accesses")));
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    [
        // Each thread holds a few batches, and an event becomes up to 32 accesses. Polars resets
        // `POLARS_IDEAL_MORSEL_SIZE` to its default unless this older name is used.
        ("POLARS_STREAMING_CHUNK_SIZE", if expands { (16_384 / threads).clamp(256, 4096) } else { 65_536 }),
        // GROUP BY holds the rows of every group that does not fit here, and a trace has thousands of sites.
        ("POLARS_HOT_TABLE_SIZE", 1 << 16),
        // A join holds this many rows of each side while it looks for the smaller.
        ("POLARS_JOIN_SAMPLE_LIMIT", 1_000_000),
        // Planning recurses through every step of a query.
        ("RUST_MIN_STACK", 64 << 20),
    ]
}

/// Analyses the trace of this name. It is called once, and only if a statement reads `findings`.
pub type Analyze = Box<dyn Fn(&str, &Trace) -> Result<Report>>;

/// Traces, as one set of tables.
pub struct Database {
    sources: Vec<Source>,
    /// Whether `*` includes the `trace` column.
    several: bool,
    analyze: Analyze,
}

impl Database {
    /// One trace, whose findings are those of the default rules.
    pub fn of(trace: Trace) -> Self {
        let analyze = |_: &str, trace: &Trace| Ok(warptrace_analysis::analyze(trace, &Options::default())?);
        Self::new(vec![(trace.root().display().to_string(), trace)], false, Box::new(analyze))
    }

    /// Named traces, of which there is at least one. With `several`, every table starts with their names.
    pub fn new(traces: Vec<(String, Trace)>, several: bool, analyze: Analyze) -> Self {
        let sources = traces.into_iter().map(|(name, trace)| Source::new(name, Arc::new(trace))).collect();
        Self { sources, several, analyze }
    }

    /// Plans a statement. Its rows are worked out as the answer is read.
    pub fn run(&self, statement: &Statement) -> Result<Answer> {
        let shape = &statement.shape;
        if self.sources.len() > 1 {
            shape.check_joins_keep_traces_apart()?;
        }
        let mut context = SQLContext::new();
        for table in catalog::tables().iter().filter(|table| shape.tables.contains(table.name)) {
            let each = self.sources.iter().map(|source| {
                let named = self.several || shape.columns.contains(TRACE);
                let mut frame = source.table(table, statement, &self.analyze)?;
                let names = frame.collect_schema().map_err(plain)?;
                let trace = named.then(|| lit(source.name.as_str()).alias(TRACE));
                let order = named.then(|| col(TRACE)).into_iter().chain(names.iter_names_cloned().map(col));
                Ok(frame.with_columns(trace.as_slice()).select(order.collect::<Vec<_>>()))
            });
            let mut frames = each.collect::<Result<Vec<LazyFrame>>>()?;
            let all =
                if frames.len() == 1 { frames.remove(0) } else { concat(frames, UnionArgs::default())? };
            context.register(table.name, all);
        }
        let planned =
            context.execute(&statement.sql).and_then(|mut frame| Ok((frame.collect_schema()?, frame)));
        let (schema, frame) =
            planned.map_err(|error| catalog::unknown(shape).unwrap_or_else(|| plain(error)))?;
        let mut answer = Answer { frame, schema, hex: shape.hex.clone() };
        if statement.is_recipe && !self.several {
            answer.leave_out(TRACE);
        }
        Ok(answer)
    }
}

/// An error of Polars, without the plan that it appends.
fn plain(error: PolarsError) -> anyhow::Error {
    let text = error.to_string();
    anyhow!("{}", text.split("\n\n").next().unwrap_or_default().replace('\n', " "))
}
