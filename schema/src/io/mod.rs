//! Rows to Parquet files and back.

mod batches;
pub mod codec;
pub mod column;
mod decodings;
mod encodings;
mod file;
mod manifest;
mod opened;
mod packed;
mod pages;
mod part;
mod read;
mod reference;
mod rows;
mod steps;
mod write;

use std::path::{Path, PathBuf};

use batches::Batches;
pub use batches::{Columns, EventBatches};
pub use codec::run_length;
pub use part::PartWriter;
pub use read::{Source, Trace};
pub use reference::{ColumnInfo, TableInfo, reference, tables};
use rows::Rows;
pub use write::{Snapshot, TableWriter, TraceWriter};

use crate::{Event, FORMAT, Kernel, Launch, Pattern, Site, TensorBox};

const MANIFEST: &str = "manifest.json";
/// The maker and the schema's name in the files that this crate writes. A file that has either is held to its
/// checksum. One that has neither was rewritten by another tool.
const CREATED_BY: &str = "warptrace";

/// So many rows stay in the nearest cache while they are made from columns.
pub(crate) const fn near_rows<T>() -> usize {
    (20 << 10) / size_of::<T>()
}

/// A row type that is declared as a table.
pub trait Table: codec::Packed + Clone + Default + 'static {
    /// The name of the table's folder.
    const NAME: &'static str;
    /// What the table holds.
    const ABOUT: &'static str;
    /// Adds `count` rows from one array for each column, or says what is wrong with one.
    #[doc(hidden)]
    fn append(
        arrays: &[Option<arrow::array::ArrayRef>],
        count: usize,
        rows: &mut Vec<Self>,
    ) -> std::result::Result<(), String>;
}

/// Calls `$call::<Row>($args)` for every table, in the order of the documentation.
macro_rules! each_table {
    ($call:ident $args:tt) => {{
        use $crate::*;
        each_table!($call $args: Event Pattern TensorBox Launch Kernel Site Memcpy Memset Allocation HostEvent
            GraphEdge ApiCall ApiParam Frame SourceLine Gap)
    }};
    ($call:ident $args:tt: $($row:ident)+) => { [$($call::<$row> $args),+] };
}
use each_table;

fn name<T: Table>() -> &'static str {
    T::NAME
}

/// One file of events, with the patterns and boxes that they name.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// Sorted by launch, cluster, block and warp.
    pub events: Vec<Event>,
    /// With consecutive ids.
    pub patterns: Vec<Pattern>,
    /// With consecutive ids.
    pub boxes: Vec<TensorBox>,
}

/// The next launches of a recording that goes on, all of whose events have been written.
pub struct Finished {
    /// Its events, patterns and boxes can be read.
    pub trace: Trace,
    /// Their ids follow those of the last batch.
    pub launches: Vec<Launch>,
    /// Those that no earlier batch had.
    pub kernels: Vec<Kernel>,
    /// At least those that no earlier batch had.
    pub sites: Vec<Site>,
    /// Whether the recorder asks which files of events it may delete. The host's tables can then be read too.
    pub needs_room: bool,
}

/// Why a trace could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no such folder or file.
    #[error("{0} is neither a folder nor a file. Give the folder that `warptrace record -o` wrote.")]
    Missing(PathBuf),
    /// The folder has no manifest.
    #[error("{0} has no manifest.json: it is not a trace, or its recording was interrupted.")]
    Interrupted(PathBuf),
    /// The format is newer than this build.
    #[error("{0} uses trace format {1}; this build reads up to {FORMAT}. Upgrade warptrace to open it.")]
    TooNew(PathBuf, u32),
    /// The output folder is in use.
    #[error("{0} already exists. Choose another name, or remove it first.")]
    Exists(PathBuf),
    /// A file could not be read or written, or holds what it should not.
    #[error("{0}: {1}")]
    File(PathBuf, String),
}

/// The result of reading or writing a trace.
pub type Result<T> = std::result::Result<T, Error>;

type Cause = Box<dyn std::error::Error>;

/// Runs `work`, and blames `path` for whatever goes wrong.
fn at<T>(path: &Path, work: impl FnOnce() -> std::result::Result<T, Cause>) -> Result<T> {
    work().map_err(|cause| Error::File(path.to_owned(), cause.to_string()))
}

fn part_path(root: &Path, table: &str, number: u32) -> PathBuf {
    root.join(table).join(format!("{number:07}.parquet"))
}
