//! Reads the rows of one file. Columns are found by name, and nothing depends on row groups or
//! compression, so that tables rewritten by other tools read the same.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Schema, UInt32Type};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};

use super::codec::Column;
use super::opened::{Opened, decoding, rows_of};
use super::{Cause, Result, Table};

/// The rows of a batch, which should stay in the cache.
const BATCH_BYTES: usize = 320 << 10;

/// The rows of a file, a batch at a time.
pub struct Rows<T: Table> {
    path: PathBuf,
    /// Each with whether it is read. The others hold nothing, and are left at their defaults.
    columns: Vec<(Column<T>, bool)>,
    batches: ParquetRecordBatchReader,
    left: usize,
}

impl<T: Table> Rows<T> {
    /// With `launches`, only the rows whose `launch` is one of them, by which the file must be sorted.
    pub(super) fn new(file: Opened, launches: Option<Range<u32>>) -> Result<Self> {
        let Opened { path, bytes, footer, .. } = &file;
        decoding(path, || {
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

            let (mut roots, mut columns) = (Vec::new(), Vec::new());
            for column in declared {
                let root = schema.fields().find(column.name).map(|found| found.0);
                if root.is_none() && !column.layout.added {
                    return Err(format!("the column {} is missing", column.name).into());
                }
                let root = root.filter(|_| !(column.layout.nullable && file.is_null(column.name)));
                roots.extend(root);
                columns.push((column, root.is_some()));
            }
            let read = |roots: &[usize]| {
                ParquetRecordBatchReaderBuilder::new_with_metadata(bytes.clone(), metadata.clone())
                    .with_projection(ProjectionMask::roots(found, roots.iter().copied()))
                    .with_batch_size(BATCH_BYTES / size_of::<T>())
            };
            let (mut builder, mut left) = (read(&roots), file.rows);
            if let Some(launches) = launches {
                let mut ids = Vec::new();
                for batch in read(&[schema.index_of("launch")?]).with_limit(left).build()? {
                    let column = typed(&batch?, "launch", &DataType::UInt32, false)?;
                    ids.extend(column.as_primitive::<UInt32Type>().values());
                }
                let rows = rows_of(&ids, launches)?;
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
