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
//! The modules are layers, and each uses only those below it:
//!
//! | Layer | Job |
//! | --- | --- |
//! | `driver` | Runs the passes over the files, in parallel, and assembles the [`Report`]. |
//! | `findings` | Groups what was observed into one [`Finding`] for each cause. |
//! | `shortcuts` | Skips work that is known to be clean. Each [`Shortcut`] can be turned off. |
//! | [`rules`] | Names the cause of each race, and judges barriers and bounds. |
//! | `detect` | Finds accesses that conflict and are not ordered. |
//! | `order` | Builds happens-before, with the help of the [`assumptions`]. |
//! | [`trace`] | Decodes rows and machine code into operations and their bytes. |
#![forbid(unsafe_code)]

mod catalogue;
mod detect;
mod driver;
mod findings;
mod order;
mod report;
pub mod rules;
mod shortcuts;
pub mod trace;
mod waivers;

use std::sync::atomic::AtomicU64;

use warptrace_schema::{Result, Trace};

pub use crate::driver::follower::Follower;
pub use crate::driver::phases::{BarrierUse, barrier_uses};
pub use crate::driver::shard::{Shard, merge};
pub use crate::findings::gaps::{Omission, gaps, program_name};
pub use crate::findings::{Finding, Former, Label, Line, Pair, Setting, Side, Sighting, evidence};
pub use crate::order::assumptions::{self, Assumption, AssumptionSet};
pub use crate::order::sync::mbarrier::Role as BarrierRole;
pub use crate::report::*;
pub use crate::rules::{Family, Rule, RuleSet, Severity};
pub use crate::shortcuts::{Shortcut, ShortcutSet};
pub use crate::trace::{UncheckedKind, activity, host as tables, short_name, telling_name};
pub use crate::waivers::Waivers;

/// What to look for.
#[derive(Debug, Default)]
pub struct Options {
    /// The rules to apply.
    pub rules: RuleSet,
    /// The assumptions that may excuse a conflict. By default all do.
    pub assumptions: AssumptionSet,
    /// The shortcuts that may be taken. By default all may. None changes the report.
    pub shortcuts: ShortcutSet,
    /// The findings whose instances need not all be reported. By default there are none.
    pub waivers: Waivers,
    /// Bounds on memory and time.
    pub limits: Limits,
    /// Counts the events of the first pass, for a progress bar on another thread.
    pub progress: AtomicU64,
}

/// Bounds on the comparison of a launch's clusters. What lies past one is reported as unchecked.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How many accesses to bytes that clusters share, and uses of flags, are kept for one launch. Each takes up about
    /// 130 bytes. One cluster may have a sixth of them.
    pub logged_accesses: usize,
    /// How many steps of the search for order each of those accesses pays for.
    pub search_steps: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { logged_accesses: 6 << 20, search_steps: 4000 }
    }
}

/// Analyses a trace. The result is the same on any number of threads.
pub fn analyze(trace: &Trace, options: &Options) -> Result<Report> {
    merge(trace, options, Vec::new())
}
