//! SQL over warptrace traces, on Polars' streaming engine. A query gets DuckDB's answer, or is refused.
//!
//! A statement is parsed (`sql`) and bound (`bind`) into a `plan` of a few kinds of step over typed expressions
//! (`scalar`). Whatever cannot be said in those is refused. The plan is `run` over the traces' `tables`, and its
//! rows are written batch by batch (`output`).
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

mod bind;
mod database;
mod duckdb;
mod errors;
mod list;
mod output;
mod plan;
mod recipes;
mod run;
mod scalar;
mod sql;
mod tables;
mod terminal;

pub use crate::database::Database;
pub use crate::duckdb::Copies;
pub use crate::errors::{Refusal, interruption};
pub use crate::list::list;
pub use crate::output::{Answer, Format, Style};
pub use crate::recipes::Recipe;
pub use crate::sql::{Statement, is_finished, parse};
pub use crate::tables::Analyze;

/// Environment variables to set before any thread starts, which is the only way to give these to Polars.
pub const SETTINGS: [(&str, usize); 4] = [
    // Polars resets `POLARS_IDEAL_MORSEL_SIZE` to its default unless this older name is used.
    ("POLARS_STREAMING_CHUNK_SIZE", tables::BATCH_ROWS),
    // GROUP BY holds the rows of every group that does not fit here, and a trace has thousands of sites.
    ("POLARS_HOT_TABLE_SIZE", 1 << 16),
    // A join holds this many rows of each side while it looks for the smaller.
    ("POLARS_JOIN_SAMPLE_LIMIT", 1_000_000),
    // Planning recurses through every step of a query.
    ("RUST_MIN_STACK", 64 << 20),
];
