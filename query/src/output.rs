//! Writes an answer batch by batch, so that its size does not matter. Only a table for people is held whole.

use std::collections::BTreeSet;
use std::io::Write;
use std::num::NonZeroUsize;
use std::sync::mpsc::sync_channel;

use anyhow::{Context, Result};
use polars::prelude::*;

use crate::errors::plain;
use crate::run::{collect, prepared};
use crate::terminal;

/// The rows of a batch, and of a Parquet row group.
const BATCH_ROWS: usize = 1 << 16;

/// How an answer is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// Aligned for people, with at most this many rows.
    Table(usize),
    /// With a header. Text that a spreadsheet would run gets an apostrophe in front.
    Csv,
    /// One array, with an object on each line.
    Json,
    /// One file.
    Parquet,
    /// For the Python package: Arrow IPC streams of one batch, each after its length in 8 bytes, little-endian.
    Batches,
}

/// How text is shown.
#[derive(Clone, Copy)]
pub struct Style {
    /// Applied to all text of a table, and to that of CSV and JSON if `terminal`.
    pub harmless: fn(&str) -> String,
    /// Whether the output goes to a terminal.
    pub terminal: bool,
}

/// The result of a statement, not yet worked out.
pub struct Answer {
    pub(crate) frame: LazyFrame,
    pub(crate) schema: SchemaRef,
    pub(crate) hex: BTreeSet<String>,
}

impl Answer {
    /// All its rows.
    pub fn collect(self) -> Result<DataFrame> {
        collect(self.frame).map_err(plain)
    }

    /// Writes all its rows, or the first of a table.
    pub fn write(self, format: Format, style: Style, out: &mut dyn Write) -> Result<()> {
        let shown = move |text: &str| style.terminal.then(|| (style.harmless)(text));
        match format {
            Format::Table(most) => {
                let hex = self.hex.clone();
                let frame = Self { frame: self.frame.limit((most as IdxSize).saturating_add(1)), ..self }
                    .collect()?;
                out.write_all(terminal::table(&frame, most, &hex, style.harmless).as_bytes())?;
            }
            Format::Csv => {
                let mut header = true;
                self.batches(|batch| {
                    let mut batch = as_text(batch, DataType::is_nested, |text| {
                        let shown = shown(text);
                        no_formula(shown.as_deref().unwrap_or(text)).or(shown)
                    })?;
                    let mut bytes = Vec::new();
                    CsvWriter::new(&mut bytes)
                        .include_header(std::mem::take(&mut header))
                        .finish(&mut batch)?;
                    Ok(out.write_all(&bytes)?)
                })?;
            }
            Format::Json => {
                let mut before = "[\n";
                self.batches(|batch| {
                    let mut bytes = Vec::new();
                    let mut writer = JsonWriter::new(&mut bytes).with_json_format(JsonFormat::JsonLines);
                    writer.finish(&mut as_text(batch, |_| false, |_| None)?)?;
                    for line in str::from_utf8(&bytes)?.lines() {
                        out.write_all(std::mem::replace(&mut before, ",\n").as_bytes())?;
                        out.write_all(shown(line).as_deref().unwrap_or(line).as_bytes())?;
                    }
                    Ok(())
                })?;
                out.write_all(if before == "[\n" { b"[]\n" } else { b"\n]\n" })?;
            }
            Format::Parquet => {
                let empty = portable(DataFrame::empty_with_schema(&self.schema))?;
                let mut writer = ParquetWriter::new(&mut *out).batched(empty.schema())?;
                self.batches(|batch| Ok(writer.write_batch(&portable(batch)?)?))?;
                writer.finish()?;
            }
            Format::Batches => self.batches(|batch| {
                let mut bytes = Vec::new();
                IpcStreamWriter::new(&mut bytes)
                    .with_compat_level(CompatLevel::newest())
                    .finish(&mut batch.clone())?;
                out.write_all(&(bytes.len() as u64).to_le_bytes())?;
                Ok(out.write_all(&bytes)?)
            })?,
        }
        Ok(out.flush()?)
    }

    /// Gives `each` at least one batch, in order. If it fails, the query stops.
    fn batches(self, mut each: impl FnMut(DataFrame) -> Result<()>) -> Result<()> {
        let (sender, batches) = sync_channel(1);
        let send = PlanCallback::new(move |batch: DataFrame| Ok(sender.send(batch).is_err()));
        let sink = self.frame.sink_batches(send, true, NonZeroUsize::new(BATCH_ROWS))?;
        let query =
            std::thread::spawn(move || prepared(sink).collect_with_engine(Engine::Streaming).map(drop));
        let mut any = false;
        for mut batch in batches {
            any = true;
            batch.rechunk_mut();
            each(batch)?;
        }
        query.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(plain)?;
        if any { Ok(()) } else { each(DataFrame::empty_with_schema(&self.schema)) }
    }
}

/// Turns bytes, and the types that are `unwritable`, into text, and makes each `change` to text and names.
fn as_text(
    batch: DataFrame,
    unwritable: fn(&DataType) -> bool,
    change: impl Fn(&str) -> Option<String>,
) -> Result<DataFrame> {
    let clean = |text: &str| change(text).unwrap_or_else(|| text.to_owned());
    let columns = batch.columns().iter().map(|column| {
        let name = clean(column.name()).into();
        let texts: StringChunked = match column.dtype() {
            DataType::String if column.str()?.iter().flatten().any(|text| change(text).is_some()) => {
                column.str()?.iter().map(|text| text.map(clean)).collect()
            }
            other if other.is_binary() || unwritable(other) => {
                let values = column.as_materialized_series().iter();
                values
                    .map(|value| (!value.is_null()).then(|| clean(&terminal::cell(&value, false))))
                    .collect()
            }
            _ => return Ok(column.clone().with_name(name)),
        };
        Ok(texts.with_name(name).into_column())
    });
    Ok(DataFrame::new(batch.height(), columns.collect::<PolarsResult<_>>()?)?)
}

fn no_formula(text: &str) -> Option<String> {
    let runs = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    runs.then(|| format!("'{text}"))
}

/// Other readers of Parquet have no 128-bit integers.
fn portable(batch: DataFrame) -> Result<DataFrame> {
    let columns = batch.columns().iter().map(|column| match column.dtype() {
        DataType::Int128 => column.strict_cast(&DataType::Int64).ok().with_context(|| {
            format!("`{}` does not fit in 64 signed bits. Cast it to UBIGINT or DOUBLE", column.name())
        }),
        _ => Ok(column.clone()),
    });
    Ok(DataFrame::new(batch.height(), columns.collect::<Result<_>>()?)?)
}
