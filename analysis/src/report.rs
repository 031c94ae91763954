//! What an analysis returns. Serialised, it is the output of `--format json`.

use serde::Serialize;

use crate::evidence::Evidence;

/// The result of analysing one trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    /// Whether the trace holds the whole of a successful run, and all of it was analysed.
    pub complete: bool,
    /// Why it is not complete.
    pub incomplete: Vec<String>,
    /// One for each cause, in the order of the launches in which they first appear.
    pub findings: Vec<Finding>,
    /// What was checked, and what was not.
    pub coverage: Coverage,
}

/// How much of the program the findings speak for.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Coverage {
    /// Launches whose events were recorded.
    pub launches: u64,
    /// Warp events replayed.
    pub events: u64,
    /// Asynchronous copies and multiplies whose footprints were checked.
    pub async_operations: u64,
    /// mbarrier phases that were replayed with known counts.
    pub barrier_phases: u64,
    /// What was filtered out, could not be seen, or was assumed.
    pub notes: Vec<String>,
}

/// What kind of mistake a rule finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    /// Two threads' accesses are unordered.
    Race,
    /// An asynchronous copy or multiply is not waited for.
    Async,
    /// A barrier is misused.
    Barrier,
    /// Work on different streams is unordered.
    Host,
    /// Memory is not there, or not ready.
    Memory,
}

/// How bad a finding is. Both make the command exit with 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The program's behaviour is undefined.
    Error,
    /// It is defined, and probably not what was meant.
    Warning,
}

/// One cause, however often it happened.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    /// Counted from 1.
    pub number: usize,
    /// The rule's name.
    pub rule: &'static str,
    /// The rule's family.
    pub family: Family,
    /// The rule's severity.
    pub severity: Severity,
    /// What is wrong, in a line.
    pub message: String,
    /// The kernel in which it first happened.
    pub kernel: Option<String>,
    /// The launch in which it first happened.
    pub launch: Option<u32>,
    /// That launch's NVTX ranges, outermost first, with `/` between.
    pub nvtx: Option<String>,
    /// The pytest test that made that launch.
    pub test: Option<String>,
    /// The places involved, the main one first.
    pub sites: Vec<Label>,
    /// How many warp instructions or host operations ran into it.
    pub count: u64,
    /// In how many blocks or clusters; 0 for a finding about the host's work.
    pub blocks: u64,
    /// Further facts.
    pub notes: Vec<String>,
    /// What to change.
    pub help: String,
    /// Who ran into it.
    pub evidence: Vec<Evidence>,
}

/// An instruction or host call, and its part in a finding.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Label {
    /// The innermost source line.
    #[serde(flatten)]
    pub line: Line,
    /// The calls through which it was inlined, innermost first.
    pub inlined_at: Vec<Line>,
    /// The kernel, or on the host the function or library.
    pub function: String,
    /// The distance in bytes from the start of the kernel or library.
    pub offset: u64,
    /// What happened there.
    pub label: String,
}

/// A line of source. The file is empty and the line 0 where there is no line information.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Line {
    /// The path at the time of the recording.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
    /// Its text, if the trace keeps it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl Label {
    /// The innermost line, and then the calls.
    pub fn chain(&self) -> impl DoubleEndedIterator<Item = &Line> + Clone {
        std::iter::once(&self.line).chain(&self.inlined_at)
    }
}
