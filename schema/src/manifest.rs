//! `manifest.json`: how a trace was made, how the program ended, and which files hold its tables.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The newest trace format that this build reads, and the one that it writes.
/// Format 2 has kinds of events that a reader of format 1 does not know, and is otherwise the same.
pub const FORMAT: u32 = 2;

/// The first Sanitizer library that reports `bar.arrive`, scopes, tensor loads, proxy fences and zero fill.
pub const FULL_LIBRARY: Version = Version(13, 5);

/// The first that reports failed waits, every kind of arrival on an mbarrier, and bulk copies out of shared memory.
pub const BULK_LIBRARY: Version = Version(12, 9);

/// The major and minor version of a CUDA release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u32, pub u32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// How the recorded program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It exited with this status.
    Exit(i32),
    /// This signal ended it.
    Signal(i32),
    /// It was stopped when its time ran out.
    Timeout,
    /// The recorder did not see it end.
    Unknown,
}

impl Default for Ending {
    fn default() -> Self {
        Self::Exit(0)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit(status) => write!(f, "exited with status {status}"),
            Self::Signal(signal) => write!(f, "was ended by signal {signal}"),
            Self::Timeout => write!(f, "was stopped by --timeout"),
            Self::Unknown => write!(
                f,
                "was still running when the recorder last saved: the recorder was killed, or has not finished"
            ),
        }
    }
}

/// Where a recording came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// The version of warptrace that recorded it.
    pub recorder: String,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The GPUs on which it made contexts.
    pub gpus: Vec<String>,
    /// The newest CUDA release that the driver supports.
    pub driver: Version,
    /// The release of the Sanitizer library.
    pub library: Version,
    /// How the program ended.
    pub ending: Ending,
}

/// One Parquet file of a table.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartInfo {
    /// Files are listed in this order, which is the order in which they were recorded.
    pub number: u32,
    /// All of a cluster's events lie in files of one series.
    pub series: u32,
    /// How many rows it holds.
    pub rows: u64,
    /// The first and the last launch of a file of events. Older traces lack this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launches: Option<[u32; 2]>,
    /// The low half of the XXH3 hash of the file as it was recorded. Older traces lack this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<u32>,
}

impl PartInfo {
    /// Whether this file of events may hold any of these launches.
    pub fn may_hold(&self, launches: &std::ops::Range<u32>) -> bool {
        self.launches.is_none_or(|[first, last]| first < launches.end && last >= launches.start)
    }
}

/// The contents of `manifest.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The version of the trace format.
    pub format: u32,
    /// Where the recording came from.
    #[serde(flatten)]
    pub provenance: Provenance,
    /// Each table's files.
    pub tables: BTreeMap<String, Vec<PartInfo>>,
}

impl Manifest {
    /// The files of a table.
    pub fn parts(&self, table: &str) -> &[PartInfo] {
        self.tables.get(table).map_or(&[], Vec::as_slice)
    }

    /// The rows of a table.
    pub fn rows(&self, table: &str) -> u64 {
        self.parts(table).iter().fold(0, |rows, part| rows.saturating_add(part.rows))
    }
}
