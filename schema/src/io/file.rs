//! Turns rows of one table into a Parquet file.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use super::codec::{BATCH_ROWS, Column};
use super::pages::{Pages, Workspace};
use super::{CREATED_BY, Table};

/// It is empty again after each file, and keeps its buffers.
pub struct FileEncoder<T: Table> {
    batch: Box<T::Batch>,
    /// How many rows that has, and how many came before.
    batched: usize,
    rows: u64,
    schema: SchemaDescriptor,
    columns: Vec<(Column<T>, Pages)>,
    workspace: Workspace,
    /// The first thing that went wrong with this file.
    outcome: Result<()>,
}

impl<T: Table> Default for FileEncoder<T> {
    fn default() -> Self {
        Self::new(T::columns())
    }
}

impl<T: Table> FileEncoder<T> {
    pub fn new(columns: Vec<Column<T>>) -> Self {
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
        let (columns, workspace) = (columns.collect(), Workspace::default());
        Self { batch: T::new_batch(), batched: 0, rows: 0, schema, columns, workspace, outcome: Ok(()) }
    }

    pub fn rows(&self) -> u64 {
        self.rows + self.batched as u64
    }

    #[inline(always)]
    pub fn push(&mut self, row: T) {
        if self.batched == BATCH_ROWS {
            self.pack_batch();
        }
        let at = self.batched;
        row.put(&mut self.batch, at);
        self.batched = at + 1;
    }

    /// The batch and the place of the row that was pushed last, which may still be changed.
    #[inline(always)]
    pub fn last_mut(&mut self) -> Option<(&mut T::Batch, usize)> {
        Some((&mut self.batch, self.batched.checked_sub(1)?))
    }

    pub fn of(rows: &[T]) -> Self {
        let mut file = Self::default();
        rows.iter().for_each(|row| file.push(row.clone()));
        file
    }

    #[inline(never)]
    fn pack_batch(&mut self) {
        let rows = std::mem::take(&mut self.batched);
        self.rows += rows as u64;
        for (column, pages) in self.columns.iter_mut().filter(|_| rows > 0) {
            (column.pack)(&self.batch, rows, &mut pages.values);
            if let Err(cause) = pages.advance(rows, &mut self.workspace) {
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
