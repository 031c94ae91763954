//! Writing a trace: many threads add files, and the manifest comes last.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::{BATCH_ROWS, Error, MANIFEST, Part, Result, Table, at, each_table, part_path};
use crate::{FORMAT, Kind, Manifest, PartInfo, Provenance};

/// A trace that is being written. Until [`TraceWriter::finish`] it has no manifest, and does not open.
pub struct TraceWriter {
    root: PathBuf,
    tables: Mutex<BTreeMap<String, Vec<PartInfo>>>,
    patterns: AtomicU32,
    boxes: AtomicU32,
}

impl TraceWriter {
    /// Makes the folder, for its owner alone. An empty one is used; anything else is left as it is.
    pub fn create(root: &Path) -> Result<Self> {
        if root.symlink_metadata().is_ok() && !fs::read_dir(root).is_ok_and(|mut list| list.next().is_none())
        {
            return Err(Error::Exists(root.to_owned()));
        }
        fn name<T: Table>() -> &'static str {
            T::NAME
        }
        at(root, || {
            fs::create_dir_all(root.parent().unwrap_or(root))?;
            DirBuilder::new().mode(0o700).recursive(true).create(root)?;
            // Of two recordings that chose the same folder, one fails here.
            Ok(each_table!(name()).iter().try_for_each(|table| fs::create_dir(root.join(table)))?)
        })?;
        Ok(Self { root: root.to_owned(), tables: Mutex::default(), patterns: 0.into(), boxes: 0.into() })
    }

    /// Writes file `number` of the events. The part's patterns and boxes must be numbered from 1; they
    /// are renumbered here so that they are unique within the trace.
    pub fn write_part(&self, number: u32, series: u32, part: &mut Part) -> Result<()> {
        let reserve = |counter: &AtomicU32, count: usize| {
            counter
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |used| {
                    used.checked_add(count.try_into().ok()?)
                })
                .map_err(|_| Error::File(self.root.clone(), "more than 2^32 lane patterns".into()))
        };
        let patterns = reserve(&self.patterns, part.patterns.len())?;
        let boxes = reserve(&self.boxes, part.boxes.len())?;
        let shift = |id: u32| if id == 0 { 0 } else { id + patterns };
        for event in &mut part.events {
            event.pattern = shift(event.pattern);
            event.pattern2 = shift(event.pattern2);
            event.value += if event.kind == Kind::TensorLoad { boxes } else { 0 };
        }
        part.patterns.iter_mut().for_each(|pattern| pattern.id += patterns);
        part.boxes.iter_mut().for_each(|tensor| tensor.id += boxes);
        self.write(number, series, &part.events)?;
        if !part.patterns.is_empty() {
            self.write(number, series, &part.patterns)?;
        }
        if !part.boxes.is_empty() {
            self.write(number, series, &part.boxes)?;
        }
        Ok(())
    }

    /// Writes all the rows of a table.
    pub fn write_table<T: Table>(&self, rows: &[T]) -> Result<()> {
        self.write(0, 0, rows)
    }

    fn write<T: Table>(&self, number: u32, series: u32, rows: &[T]) -> Result<()> {
        let path = part_path(&self.root, T::NAME, number);
        at(&path, || Ok(fs::write(&path, encode(rows)?)?))?;
        let info = PartInfo { number, series, rows: rows.len() as u64 };
        self.tables.lock().unwrap().entry(T::NAME.into()).or_default().push(info);
        Ok(())
    }

    /// Gives each table that has no rows an empty file, and renames the manifest into place.
    pub fn finish(&self, provenance: Provenance) -> Result<()> {
        fn complete<T: Table>(writer: &TraceWriter) -> Result<()> {
            let written = writer.tables.lock().unwrap().contains_key(T::NAME);
            if written { Ok(()) } else { writer.write_table::<T>(&[]) }
        }
        each_table!(complete(self)).into_iter().collect::<Result<()>>()?;
        let mut tables = self.tables.lock().unwrap().clone();
        tables.values_mut().for_each(|parts| parts.sort());
        let (draft, path) = (self.root.join("manifest.draft"), self.root.join(MANIFEST));
        at(&path, || {
            fs::write(&draft, serde_json::to_vec(&Manifest { format: FORMAT, provenance, tables })?)?;
            Ok(fs::rename(&draft, &path)?)
        })
    }
}

fn encode<T: Table>(rows: &[T]) -> parquet::errors::Result<Vec<u8>> {
    let columns = T::columns();
    // zstd finds the repetition between warps and blocks in plain values, and sooner than a dictionary.
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_column_statistics_enabled("launch".into(), EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_write_batch_size(BATCH_ROWS)
        .set_data_page_row_count_limit(usize::MAX);
    let mut fields = Vec::new();
    for column in &columns {
        // A count of nulls lets readers skip a column that holds nothing else.
        if column.layout.nullable {
            properties =
                properties.set_column_statistics_enabled(column.name.into(), EnabledStatistics::Chunk);
        }
        match &column.layout.data_type {
            DataType::Dictionary(..) | DataType::Utf8 => {
                properties = properties.set_column_dictionary_enabled(column.name.into(), true);
            }
            DataType::List(element) if element.data_type().is_integer() => {
                let path = ColumnPath::new([column.name, "list", "element"].map(String::from).to_vec());
                properties = properties.set_column_encoding(path, Encoding::DELTA_BINARY_PACKED);
            }
            _ => {}
        }
        fields.push(Field::new(column.name, column.layout.data_type.clone(), column.layout.nullable));
    }
    let schema = Arc::new(Schema::new(fields));
    let options =
        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?;
    for rows in rows.chunks(BATCH_ROWS) {
        let arrays = columns.iter().map(|column| (column.gather)(rows)).collect();
        writer.write(&RecordBatch::try_new(schema.clone(), arrays)?)?;
    }
    writer.into_inner()
}

/// Collects the rows of one table, and writes a file whenever it has enough of them.
pub struct TableWriter<T> {
    rows: Vec<T>,
    files: u32,
}

impl<T> Default for TableWriter<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), files: 0 }
    }
}

impl<T: Table> TableWriter<T> {
    const FILE_ROWS: usize = 1 << 16;

    /// Adds a row.
    pub fn push(&mut self, trace: &TraceWriter, row: T) -> Result<()> {
        self.rows.push(row);
        if self.rows.len() < Self::FILE_ROWS { Ok(()) } else { self.flush(trace) }
    }

    /// Writes the rows that are left.
    pub fn flush(&mut self, trace: &TraceWriter) -> Result<()> {
        if !self.rows.is_empty() {
            trace.write(self.files, 0, &self.rows)?;
            self.files += 1;
            self.rows.clear();
        }
        Ok(())
    }
}
