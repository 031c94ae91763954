//! Reads the two large tables column by column, for a reader that looks at only some of each row.

use std::ops::Range;
use std::path::PathBuf;

use super::codec::Packed;
use super::column::{Buffer, ColumnReader};
use super::opened::{Opened, decoding, rows_of};
use super::steps::{Steps, stored_name};
use super::{Cause, Result, Rows, Table};
use crate::{Event, Events};

/// A vector for each column of a table. That of a column with nothing but nulls may stay empty.
pub trait Columns: Default {
    /// The table.
    type Row: Table;
    #[doc(hidden)]
    fn push(&mut self, row: Self::Row);
    #[doc(hidden)]
    fn buffers(&mut self) -> Vec<&mut dyn Buffer>;

    /// Removes those of these rows that there are.
    fn remove(&mut self, rows: Range<usize>) {
        self.buffers().into_iter().for_each(|cells| cells.remove(rows.clone()));
    }

    /// Removes all rows.
    fn clear(&mut self) {
        self.remove(0..usize::MAX);
    }
}

/// The events of a file, a batch at a time.
pub struct EventBatches {
    batches: Batches<Events>,
    steps: Option<Steps>,
}

impl EventBatches {
    pub(super) fn new(file: Opened, launches: Option<Range<u32>>) -> Result<Self> {
        let steps = file.has_steps().then(Steps::default);
        Ok(Self { batches: Batches::new(file, launches)?, steps })
    }

    /// Lets the other columns stay empty, unless they are needed to add up steps.
    pub fn only(mut self, names: &[&str]) -> Self {
        if let (Source::Pages(_, readers), None) = (&mut self.batches.0, &self.steps) {
            let others =
                readers.iter_mut().zip(Event::columns()).filter(|column| !names.contains(&column.1.name));
            others.for_each(|(reader, _)| *reader = None);
        }
        self
    }

    /// Adds the next batch to `events`, which must hold no other file's rows. Says whether there was one.
    pub fn append_to(&mut self, events: &mut Events) -> Result<bool> {
        let first = events.address.len();
        let more = self.batches.append_to(events)?;
        if let Some(steps) = &mut self.steps {
            steps.add_up(events, first);
        }
        Ok(more)
    }
}

/// The rows of a file, a batch at a time.
pub struct Batches<C: Columns>(Source<C::Row>);

enum Source<T: Table> {
    /// A reader for each column that holds anything.
    Pages(PathBuf, Vec<Option<ColumnReader>>),
    /// Another tool may have used any of Parquet's encodings.
    Rewritten(Rows<T>),
}

impl<C: Columns> Batches<C> {
    /// With `launches`, only the rows whose `launch` is one of them, by which the file must be sorted.
    pub(super) fn new(file: Opened, launches: Option<Range<u32>>) -> Result<Self> {
        if !file.is_as_written {
            return Ok(Self(Source::Rewritten(Rows::new(file, launches)?)));
        }
        decoding(&file.path, || {
            let reader = |name: &str, rows: &Range<usize>| -> std::result::Result<_, Cause> {
                let mut chunks = file.footer.row_groups().iter().flat_map(|group| group.columns());
                let chunk = chunks.find(|chunk| chunk.column_path().parts()[0] == name);
                let chunk = chunk.ok_or_else(|| format!("the column {name} is missing"))?;
                ColumnReader::new(&file.bytes, chunk, rows.clone())
            };
            let mut rows = 0..file.rows;
            if let Some(launches) = launches.filter(|_| !rows.is_empty()) {
                let (mut column, mut ids) = (reader("launch", &rows)?, Vec::new());
                while column.left() > 0 {
                    column.read_page(&mut ids)?;
                }
                rows = rows_of(&ids, launches)?;
            }
            let has_steps = file.has_steps();
            let readers = C::Row::columns().into_iter().map(|column| {
                let name = if has_steps { stored_name(column.name) } else { column.name };
                let is_empty = rows.is_empty() || (column.layout.nullable && file.is_null(name));
                (!is_empty).then(|| reader(name, &rows)).transpose()
            });
            Ok(Self(Source::Pages(file.path.clone(), readers.collect::<std::result::Result<_, _>>()?)))
        })
    }

    /// Adds the next batch to `columns`, which must hold no other file's rows. Says whether there was one.
    pub fn append_to(&mut self, columns: &mut C) -> Result<bool> {
        match &mut self.0 {
            Source::Pages(path, readers) => decoding(path, || {
                let columns = readers.iter_mut().zip(columns.buffers());
                let mut columns: Vec<_> =
                    columns.filter_map(|(reader, cells)| Some((reader.as_mut()?, cells))).collect();
                let Some(mut goal) = columns.first().and_then(|first| first.0.left().checked_sub(1)) else {
                    return Ok(false);
                };
                // A batch ends where the pages of all columns do.
                while let Some((reader, cells)) = columns.iter_mut().find(|column| column.0.left() > goal) {
                    reader.read_page(*cells)?;
                    goal = goal.min(reader.left());
                }
                Ok(true)
            }),
            Source::Rewritten(rows) => {
                let mut batch = Vec::new();
                let more = rows.append_to(&mut batch)?;
                batch.into_iter().for_each(|row| columns.push(row));
                Ok(more)
            }
        }
    }
}
