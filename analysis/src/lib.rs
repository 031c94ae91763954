//! Replays a warptrace trace to find races, misuse of asynchronous copies, barrier errors and memory
//! errors. It needs no GPU, reads nothing but the trace, and runs on rayon's thread pool.
//!
//! ```no_run
//! use warptrace_analysis::{Options, analyze};
//!
//! let trace = warptrace_schema::Trace::open("run-7".as_ref())?;
//! for finding in analyze(&trace, &Options::default())?.findings {
//!     println!("{}: {}", finding.rule, finding.message);
//! }
//! # Ok::<(), warptrace_schema::Error>(())
//! ```
//!
//! The work is a few passes over the events, each of which skips the files that it does not need:
//!
//! 1. `summaries` notes which global bytes each launch writes, and between which addresses each of its
//!    instructions stays. Meanwhile `twins` replays the shared memory and barriers of each distinct cluster.
//! 2. `global::inspect` looks closely at the instructions whose ranges overlap something.
//! 3. `global::contest` replays the launches in which threads do share global bytes.
//!
//! `host` orders the launches and copies, and compares their footprints. All else concerns one launch
//! alone, so ranges of launches can be analysed apart, as [`Shard`]s, and then [`merge`]d.
#![forbid(unsafe_code)]

mod bounds;
mod catalogue;
mod detect;
mod driver;
mod findings;
mod global;
mod order;
mod replay;
mod report;
pub mod rules;
mod shortcuts;
pub mod trace;

use std::sync::atomic::AtomicU64;

use warptrace_schema::{Result, Trace};

pub use crate::driver::shard::{Follower, Shard, merge};
pub use crate::findings::gaps::{gaps, program_name};
pub use crate::findings::{Finding, Former, Label, Line, Pair, Setting, Side, Sighting, evidence};
pub use crate::order::assumptions::{self, Assumption, AssumptionSet};
pub use crate::report::*;
pub use crate::rules::{Family, Rule, RuleSet, Severity};
pub use crate::shortcuts::{Shortcut, ShortcutSet};
pub use crate::trace::{UncheckedKind, activity, host as tables, short_name};

/// What to look for.
#[derive(Debug, Default)]
pub struct Options {
    /// The rules to apply.
    pub rules: RuleSet,
    /// The assumptions that may excuse a conflict. By default all do.
    pub assumptions: AssumptionSet,
    /// The shortcuts that may be taken. By default all may. None changes the report.
    pub shortcuts: ShortcutSet,
    /// Counts the events of the first pass, for a progress bar on another thread.
    pub progress: AtomicU64,
}

/// Analyses a trace. The result is the same on any number of threads.
pub fn analyze(trace: &Trace, options: &Options) -> Result<Report> {
    merge(trace, options, Vec::new())
}
