//! What an analysis returns.

use serde::Serialize;

use crate::findings::gaps::Omission;
use crate::findings::{Finding, Label};

/// The result of analysing one trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    /// Whether the trace holds the whole of a successful run, and all of it was checked: `incomplete` and
    /// `unchecked` are both empty.
    pub complete: bool,
    /// Why the trace is not the whole of a successful run.
    pub incomplete: Vec<String>,
    /// One for each cause, in the order of the launches in which they first appear.
    pub findings: Vec<Finding>,
    /// What the trace holds but could not be checked, by kind, kernel and site.
    pub unchecked: Vec<Unchecked>,
    /// The assumptions that were used.
    pub assumed: Vec<Assumed>,
    /// How much was checked.
    pub coverage: Coverage,
}

/// Something that could not be checked.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Unchecked {
    /// The name of its [`UncheckedKind`](crate::UncheckedKind).
    pub kind: &'static str,
    /// What that kind means, in a line.
    pub what: &'static str,
    /// The kernel, unless it is the host's work.
    pub kernel: Option<String>,
    /// The instruction or host call, unless it is a launch as a whole.
    pub site: Option<Label>,
    /// How many operations or launches.
    pub count: u64,
    /// What a user can do about it.
    pub remedy: &'static str,
}

/// The uses of one assumption.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Assumed {
    /// The name of the [`Assumption`](crate::Assumption).
    pub assumption: &'static str,
    /// What it takes for granted, in a line.
    pub what: &'static str,
    /// How often it was used. Within a launch, an instruction counts once for each block or cluster.
    pub count: u64,
    /// Where it was used most, one for each source line: at most [`Assumed::MAX_SITES`].
    pub sites: Vec<Label>,
}

impl Assumed {
    /// How many sites are listed.
    pub const MAX_SITES: usize = 8;
}

/// How much of the program the findings speak for.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Coverage {
    /// Launches whose events were recorded.
    pub launches: u64,
    /// Launches that the user's filters left out.
    pub filtered_launches: u64,
    /// Warp events replayed.
    pub events: u64,
    /// Asynchronous copies and multiplies whose footprints were checked.
    pub async_operations: u64,
    /// mbarrier phases that were replayed with known counts.
    pub barrier_phases: u64,
    /// What was left out on purpose.
    pub omissions: Vec<Omission>,
}
