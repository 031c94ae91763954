//! Reads the rows of one file. Columns are found by name, and nothing depends on row groups or
//! compression, so that tables rewritten by other tools read the same.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Schema, UInt32Type};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::codec::Column;
use super::read::MAX_FILE_BYTES;
use super::{CREATED_BY, Cause, Result, Table, at};
use crate::PartInfo;

/// The most rows that one file may hold. The recorder stays far below it.
const MAX_FILE_ROWS: u64 = 1 << 22;
/// The rows of a batch, which should stay in the cache.
const BATCH_BYTES: usize = 320 << 10;

/// The rows of a file, a batch at a time.
pub struct Rows<T> {
    path: PathBuf,
    /// Each with whether it is read. The others hold nothing, and are left at their defaults.
    columns: Vec<(Column<T>, bool)>,
    batches: ParquetRecordBatchReader,
    left: usize,
}

impl<T: Table> Rows<T> {
    /// With `launches`, only the rows whose `launch` is one of them, by which the file must be sorted.
    pub(super) fn open(
        path: PathBuf,
        bytes: Bytes,
        info: &PartInfo,
        launches: Option<Range<u32>>,
    ) -> Result<Self> {
        decoding(&path, || {
            let footer = Arc::new(ParquetMetaDataReader::new().parse_and_finish(&bytes)?);
            let about = footer.file_metadata();
            let (count, is_own) = (
                about.num_rows() as u64,
                about.created_by() == Some(CREATED_BY) || about.schema().name() == CREATED_BY,
            );
            if is_own
                && info.checksum.is_some_and(|listed| listed != xxhash_rust::xxh3::xxh3_64(&bytes) as u32)
            {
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
            let (declared, found) = (T::columns(), footer.file_metadata().schema_descr());
            let schema = parquet::arrow::parquet_to_arrow_schema(found, None)?;
            // Names are read as dictionaries, so that no string is copied for each row.
            let fields = schema.fields().iter().map(|field| {
                match declared
                    .iter()
                    .find(|column| column.name == field.name())
                    .map(|column| &column.layout.data_type)
                {
                    Some(names @ DataType::Dictionary(..)) => {
                        field.as_ref().clone().with_data_type(names.clone())
                    }
                    _ => field.as_ref().clone(),
                }
            });
            let options =
                ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
            let metadata = ArrowReaderMetadata::try_new(footer.clone(), options)?;

            let (empty, mut roots, mut columns) = (empty_columns(&footer), Vec::new(), Vec::new());
            for column in declared {
                let root = schema.fields().find(column.name).map(|found| found.0);
                if root.is_none() && !column.layout.added {
                    return Err(format!("the column {} is missing", column.name).into());
                }
                let root = root.filter(|_| !(column.layout.nullable && empty.contains(&column.name)));
                roots.extend(root);
                columns.push((column, root.is_some()));
            }
            let read = |roots: &[usize]| {
                ParquetRecordBatchReaderBuilder::new_with_metadata(bytes.clone(), metadata.clone())
                    .with_projection(ProjectionMask::roots(found, roots.iter().copied()))
                    .with_batch_size(BATCH_BYTES / size_of::<T>())
            };
            let (mut builder, mut left) = (read(&roots), count as usize);
            if let Some(launches) = launches {
                let rows = rows_of(read(&[schema.index_of("launch")?]).build()?, launches)?;
                (builder, left) = (builder.with_offset(rows.start).with_limit(rows.len()), rows.len());
            }
            Ok(Self { path: path.clone(), columns, batches: builder.build()?, left })
        })
    }

    /// Adds the next batch to `rows`, and says whether there was one.
    pub fn append_to(&mut self, rows: &mut Vec<T>) -> Result<bool> {
        decoding(&self.path, || {
            let Some(batch) = self.batches.next().transpose()? else {
                return if self.left == 0 {
                    Ok(false)
                } else {
                    Err("it holds fewer rows than its footer says".into())
                };
            };
            self.left =
                self.left.checked_sub(batch.num_rows()).ok_or("it holds more rows than its footer says")?;
            let arrays = self.columns.iter().map(|(column, is_read)| {
                let (name, layout) = (column.name, &column.layout);
                is_read.then(|| typed(&batch, name, &layout.data_type, layout.nullable)).transpose()
            });
            T::append(&arrays.collect::<std::result::Result<Vec<_>, _>>()?, batch.num_rows(), rows)?;
            Ok(true)
        })
    }
}

thread_local!(static IS_DECODING: Cell<bool> = const { Cell::new(false) });

/// As `at`. Some damage makes the Parquet library panic, which here is an error like any other.
fn decoding<T>(path: &Path, work: impl FnOnce() -> std::result::Result<T, Cause>) -> Result<T> {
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
    at(path, || outcome.unwrap_or_else(|_| Err("it is damaged: its pages cannot be decoded".into())))
}

/// A column of a batch, with its declared type.
fn typed(
    batch: &RecordBatch,
    name: &str,
    data_type: &DataType,
    nullable: bool,
) -> std::result::Result<ArrayRef, Cause> {
    let array = batch.column_by_name(name).ok_or_else(|| format!("the column {name} is missing"))?;
    if array.null_count() > 0 && !nullable {
        return Err(format!("the column {name} holds a null").into());
    } else if array.data_type() == data_type {
        return Ok(array.clone());
    }
    Ok(cast_with_options(array, data_type, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Where some launches' rows are, given a reader of the column `launch`.
fn rows_of(
    batches: ParquetRecordBatchReader,
    launches: Range<u32>,
) -> std::result::Result<Range<usize>, Cause> {
    let (mut rows, mut last) = (0..0, 0);
    for batch in batches {
        let ids = typed(&batch?, "launch", &DataType::UInt32, false)?;
        let ids = ids.as_primitive::<UInt32Type>().values();
        if !ids.is_sorted() || ids.first().is_some_and(|&first| first < last) {
            return Err("its rows are not sorted by launch".into());
        }
        last = ids.last().copied().unwrap_or(last);
        let [start, end] = [launches.start, launches.end].map(|bound| ids.partition_point(|&id| id < bound));
        rows = rows.start + start..rows.end + end;
    }
    Ok(rows)
}

/// The columns whose statistics show nothing but nulls.
fn empty_columns(file: &ParquetMetaData) -> Vec<&str> {
    let is_empty = |chunk: &ColumnChunkMetaData| {
        chunk.statistics().and_then(|counts| counts.null_count_opt()) == Some(chunk.num_values() as u64)
    };
    let columns = file.file_metadata().schema_descr().columns().iter().enumerate();
    columns
        .filter(|(index, _)| file.row_groups().iter().all(|group| is_empty(group.column(*index))))
        .map(|(_, column)| column.name())
        .collect()
}
