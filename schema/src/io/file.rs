//! Turns rows of one table into a Parquet file.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use super::codec::Column;
use super::pages::{Pages, Workspace};
use super::{CREATED_BY, Table, near_rows};

/// It is empty again after each file, and keeps its buffers.
pub struct FileEncoder<T> {
    batch: Vec<T>,
    rows: u64,
    schema: SchemaDescriptor,
    columns: Vec<(Column<T>, Pages)>,
    workspace: Workspace,
    /// The first thing that went wrong with this file.
    outcome: Result<()>,
}

impl<T: Table> Default for FileEncoder<T> {
    fn default() -> Self {
        let columns = T::columns();
        let field = |column: &Column<T>| {
            Field::new(column.name, column.layout.data_type.clone(), column.layout.nullable)
        };
        let schema = Schema::new(columns.iter().map(field).collect::<Vec<_>>());
        let schema = ArrowSchemaConverter::new()
            .schema_root(CREATED_BY)
            .convert(&schema)
            .expect("every declared type has a Parquet one");
        let columns = columns.into_iter().zip(schema.columns()).map(|(column, leaf)| {
            let pages = Pages::new(leaf.clone(), column.layout.encoding);
            (column, pages)
        });
        let (columns, (batch, workspace)) = (columns.collect(), Default::default());
        Self { batch, rows: 0, schema, columns, workspace, outcome: Ok(()) }
    }
}

impl<T: Table> FileEncoder<T> {
    const BATCH_ROWS: usize = near_rows::<T>();

    pub fn rows(&self) -> u64 {
        self.rows + self.batch.len() as u64
    }

    #[inline(always)]
    pub fn push(&mut self, row: T) {
        if self.batch.len() == Self::BATCH_ROWS {
            self.pack_batch();
        }
        self.batch.push(row);
    }

    /// The row that was pushed last, which may still be changed.
    #[inline(always)]
    pub fn last_mut(&mut self) -> Option<&mut T> {
        self.batch.last_mut()
    }

    pub fn of(rows: &[T]) -> Self {
        let mut file = Self::default();
        rows.chunks(Self::BATCH_ROWS).for_each(|rows| file.pack(rows));
        file
    }

    #[inline(never)]
    fn pack_batch(&mut self) {
        let mut batch = std::mem::take(&mut self.batch);
        if !batch.is_empty() {
            self.pack(&batch);
        }
        batch.clear();
        self.batch = batch;
    }

    fn pack(&mut self, rows: &[T]) {
        self.rows += rows.len() as u64;
        for (column, pages) in &mut self.columns {
            (column.pack)(rows, &mut pages.values);
            if let Err(cause) = pages.advance(rows.len(), &mut self.workspace) {
                self.outcome = Err(cause);
            }
        }
    }

    /// Writes the file. If there is nowhere to write it, its rows are dropped all the same.
    pub fn finish<W: Write + Send>(&mut self, sink: io::Result<W>) -> Result<W> {
        self.pack_batch();
        let rows = std::mem::take(&mut self.rows);
        let columns = self.columns.iter_mut().filter(|_| rows > 0);
        let chunks: Vec<_> = columns.map(|(_, pages)| pages.finish(rows, &mut self.workspace)).collect();
        std::mem::replace(&mut self.outcome, Ok(()))?;
        let properties =
            WriterProperties::builder().set_created_by(CREATED_BY.into()).set_offset_index_disabled(true);
        let (schema, properties) = (self.schema.root_schema_ptr(), Arc::new(properties.build()));
        let mut file = SerializedFileWriter::new(sink?, schema, properties)?;
        if rows > 0 {
            let mut group = file.next_row_group()?;
            chunks
                .into_iter()
                .try_for_each(|chunk| chunk.and_then(|(bytes, close)| group.append_column(&bytes, close)))?;
            group.close()?;
        }
        file.into_inner()
    }
}
