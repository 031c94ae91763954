//! A file whose footer has been read, and held against the manifest and the limits.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use bytes::Bytes;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::column::UNDECODABLE;
use super::read::MAX_FILE_BYTES;
use super::steps::ADDRESS_STEP;
use super::{CREATED_BY, Cause, Result, at};
use crate::PartInfo;

/// The most rows that one file may hold. The recorder stays far below it.
const MAX_FILE_ROWS: u64 = 1 << 22;

pub struct Opened {
    pub path: PathBuf,
    pub bytes: Bytes,
    pub footer: Arc<ParquetMetaData>,
    pub rows: usize,
    /// Whether its checksum shows it to be what this crate wrote.
    pub is_as_written: bool,
}

impl Opened {
    pub fn new(path: PathBuf, bytes: Bytes, info: &PartInfo) -> Result<Self> {
        decoding(&path.clone(), || {
            let footer = Arc::new(ParquetMetaDataReader::new().parse_and_finish(&bytes)?);
            let about = footer.file_metadata();
            let is_own = about.created_by() == Some(CREATED_BY) || about.schema().name() == CREATED_BY;
            let (count, checksum) = (about.num_rows() as u64, info.checksum.filter(|_| is_own));
            if checksum.is_some_and(|listed| listed != xxhash_rust::xxh3::xxh3_64(&bytes) as u32) {
                return Err("it is damaged: its checksum is not the one that the manifest lists".into());
            } else if count != info.rows {
                return Err(format!("it holds {count} rows, but the manifest lists {}", info.rows).into());
            } else if count > MAX_FILE_ROWS {
                return Err(format!("it holds {count} rows; a file may hold {MAX_FILE_ROWS}").into());
            }
            let chunks = footer.row_groups().iter().flat_map(|group| group.columns());
            let size = chunks.fold(0u64, |size, chunk| size.saturating_add(chunk.uncompressed_size() as u64));
            if size > MAX_FILE_BYTES {
                return Err(format!("it unpacks to {size} bytes; a file may have {MAX_FILE_BYTES}").into());
            }
            Ok(Self { path, bytes, footer, rows: count as usize, is_as_written: checksum.is_some() })
        })
    }

    /// Whether it holds events with [steps](super::steps).
    pub fn has_steps(&self) -> bool {
        self.footer
            .file_metadata()
            .schema_descr()
            .columns()
            .iter()
            .any(|column| column.name() == ADDRESS_STEP)
    }

    /// Whether a column's statistics show nothing but nulls.
    pub fn is_null(&self, name: &str) -> bool {
        let chunks = self.footer.row_groups().iter().flat_map(|group| group.columns());
        let mut chunks = chunks.filter(|chunk| chunk.column_descr().name() == name).peekable();
        chunks.peek().is_some()
            && chunks.all(|chunk| {
                chunk.statistics().and_then(|counts| counts.null_count_opt())
                    == Some(chunk.num_values() as u64)
            })
    }
}

/// Where some launches' rows are, given the column `launch`.
pub fn rows_of(ids: &[u32], launches: Range<u32>) -> std::result::Result<Range<usize>, Cause> {
    if !ids.is_sorted() {
        return Err("its rows are not sorted by launch".into());
    }
    Ok(ids.partition_point(|&id| id < launches.start)..ids.partition_point(|&id| id < launches.end))
}

thread_local!(static IS_DECODING: Cell<bool> = const { Cell::new(false) });

/// As `at`. Some damage makes the Parquet library panic, which here is an error like any other.
pub fn decoding<T>(path: &Path, work: impl FnOnce() -> std::result::Result<T, Cause>) -> Result<T> {
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_DECODING.get() {
                usual(info)
            }
        }));
    });
    IS_DECODING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_DECODING.set(false);
    at(path, || outcome.unwrap_or_else(|_| Err(UNDECODABLE.into())))
}
