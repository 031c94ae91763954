//! A finding, as an analysis returns it.

use serde::Serialize;

use super::evidence::Evidence;
use super::pair::{self, Pair};
use crate::rules::{Family, Severity};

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
    /// The number of a finding that this one may follow from, as a race may from a misused barrier.
    pub caused_by: Option<usize>,
    /// The kernel in which it first happened.
    pub kernel: Option<String>,
    /// The launch in which it first happened.
    pub launch: Option<u32>,
    /// That launch's NVTX ranges, outermost first, with `/` between.
    pub nvtx: Option<String>,
    /// The pytest test that made that launch.
    pub test: Option<String>,
    /// Every pytest test in which it happened.
    pub tests: Vec<String>,
    /// The places involved, the main one first.
    pub sites: Vec<Label>,
    /// The pairs of places that it is made of: at least one.
    #[serde(flatten, serialize_with = "pair::serialize")]
    pub pairs: Vec<Pair>,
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
