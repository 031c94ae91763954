//! Reading a trace. Columns are found by name, and nothing depends on row groups or compression, so
//! that tables rewritten by other tools read the same.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

use super::{BATCH_ROWS, Error, MANIFEST, Part, Result, Table, at, part_path};
use crate::{Event, FORMAT, Manifest, PartInfo};

/// The most rows that one file may hold. The recorder stays far below it.
const MAX_FILE_ROWS: u64 = 1 << 22;

/// A finished trace on disk.
#[derive(Debug)]
pub struct Trace {
    root: PathBuf,
    manifest: Manifest,
}

impl Trace {
    /// Reads the manifest. Tables are read when they are asked for.
    pub fn open(root: &Path) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = root.join(MANIFEST);
        if !root.is_dir() {
            return Err(Error::Missing(root.to_owned()));
        } else if !path.is_file() {
            return Err(Error::Interrupted(root.to_owned()));
        }
        let text = at(&path, || Ok(fs::read(&path)?))?;
        let Versioned { format } = at(&path, || Ok(serde_json::from_slice(&text)?))?;
        if format > FORMAT {
            return Err(Error::TooNew(root.to_owned(), format));
        }
        let mut manifest: Manifest = at(&path, || Ok(serde_json::from_slice(&text)?))?;
        manifest.tables.values_mut().for_each(|parts| parts.sort());
        Ok(Self { root: root.to_owned(), manifest })
    }

    /// The trace's folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// What `manifest.json` holds.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The files of a table. Every table has at least one.
    pub fn parts<T: Table>(&self) -> Result<&[PartInfo]> {
        match self.manifest.parts(T::NAME) {
            [] => Err(Error::File(self.root.join(MANIFEST), format!("the table {} is missing", T::NAME))),
            parts => Ok(parts),
        }
    }

    /// The paths of a table's files, in order.
    pub fn files(&self, table: &str) -> Vec<PathBuf> {
        self.manifest.parts(table).iter().map(|part| part_path(&self.root, table, part.number)).collect()
    }

    /// All the rows of a table.
    pub fn table<T: Table>(&self) -> Result<Vec<T>> {
        self.select(|_| true)
    }

    /// The rows of a table that `keep` accepts. Only one file's rows are in memory beside them.
    pub fn select<T: Table>(&self, mut keep: impl FnMut(&T) -> bool) -> Result<Vec<T>> {
        let (mut kept, mut rows) = (Vec::new(), Vec::new());
        for part in self.parts::<T>()? {
            self.read(part, &mut rows)?;
            kept.extend(rows.drain(..).filter(&mut keep));
        }
        Ok(kept)
    }

    /// Reads one file of events, with its patterns and boxes, into `part`, whose memory is reused.
    pub fn read_part(&self, info: &PartInfo, part: &mut Part) -> Result<()> {
        self.read(info, &mut part.events)?;
        self.read_beside(info, &mut part.patterns)?;
        self.read_beside(info, &mut part.boxes)
    }

    /// The error for a file of events that holds something impossible.
    pub fn damaged(&self, info: &PartInfo, what: String) -> Error {
        Error::File(part_path(&self.root, Event::NAME, info.number), what)
    }

    fn read_beside<T: Table>(&self, events: &PartInfo, rows: &mut Vec<T>) -> Result<()> {
        rows.clear();
        let parts = self.parts::<T>()?;
        parts
            .binary_search_by_key(&events.number, |part| part.number)
            .map_or(Ok(()), |at| self.read(&parts[at], rows))
    }

    fn read<T: Table>(&self, info: &PartInfo, rows: &mut Vec<T>) -> Result<()> {
        let path = part_path(&self.root, T::NAME, info.number);
        rows.clear();
        at(&path, || {
            let (file, columns) = (File::open(&path)?, T::columns());
            let found =
                ArrowReaderMetadata::load(&file, ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
            let count = found.metadata().file_metadata().num_rows() as u64;
            if count != info.rows {
                return Err(format!("it holds {count} rows, but the manifest lists {}", info.rows).into());
            } else if count > MAX_FILE_ROWS {
                return Err(format!("it holds {count} rows; a file may hold {MAX_FILE_ROWS}").into());
            }
            // Names are read as dictionaries, so that no string is copied for each row.
            let fields = found.schema().fields().iter().map(|field| {
                let declared = columns.iter().find(|column| column.name == field.name());
                match declared.map(|column| &column.layout.data_type) {
                    Some(names @ DataType::Dictionary(..)) => {
                        field.as_ref().clone().with_data_type(names.clone())
                    }
                    _ => field.as_ref().clone(),
                }
            });
            let options =
                ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
            let metadata = ArrowReaderMetadata::try_new(found.metadata().clone(), options)?;
            let empty = empty_columns(found.metadata());
            let is_read = |name: &str| {
                columns.iter().find(|column| column.name == name).is_some_and(|column| {
                    !(column.layout.nullable && empty.contains(&name)
                        || column.layout.added && found.schema().index_of(name).is_err())
                })
            };
            let roots = (0..).zip(found.schema().fields()).filter(|(_, field)| is_read(field.name()));
            let projection = ProjectionMask::roots(found.parquet_schema(), roots.map(|root| root.0));
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
                .with_projection(projection);
            let exact = CastOptions { safe: false, ..CastOptions::default() };
            rows.reserve(count as usize);
            for batch in reader.with_batch_size(BATCH_ROWS).build()? {
                let (batch, start) = (batch?, rows.len());
                if (start + batch.num_rows()) as u64 > count {
                    return Err("it holds more rows than its footer says".into());
                }
                rows.resize(start + batch.num_rows(), T::default());
                for column in columns.iter().filter(|column| is_read(column.name)) {
                    let name = column.name;
                    let array =
                        batch.column_by_name(name).ok_or_else(|| format!("the column {name} is missing"))?;
                    if array.null_count() > 0 && !column.layout.nullable {
                        return Err(format!("the column {name} holds a null").into());
                    }
                    let array = cast_with_options(array, &column.layout.data_type, &exact)?;
                    (column.scatter)(&array, &mut rows[start..])
                        .map_err(|what| format!("the column {name} holds {what}"))?;
                }
            }
            if rows.len() as u64 == count {
                Ok(())
            } else {
                Err("it holds fewer rows than its footer says".into())
            }
        })
    }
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
