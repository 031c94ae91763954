//! The table `events`, read by the schema's own reader, which decodes only the columns that a query names.
//!
//! A kernel repeats a few instructions millions of times, so a few columns of its events have few distinct rows.
//! Where a query only counts and adds up rows, equal ones are merged as they are read, and Polars groups what is
//! left. That serves any grouping, filter or join on columns that fit in 128 bits together.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use polars::prelude::*;
use warptrace_schema::{ColumnInfo, Columns, Events, Kind, Named, Trace};

use super::source::{Ask, EventFile, Source, WEIGHT};
use super::tasks::stream;

/// The keys of so many rows stay in the nearest cache while each column is added to them.
const NEAR_ROWS: usize = 1024;

/// A column's cells. One that holds only nulls may be empty.
enum Cells<'a> {
    Narrow(&'a [u32]),
    Wide(&'a [u64]),
    Kinds(&'a [Kind]),
}

fn cells<'a>(events: &'a Events, name: &str) -> Result<Cells<'a>> {
    macro_rules! columns {
        ($($cells:ident: $($column:ident)+;)+) => {
            match name { $($(stringify!($column) => Some(Cells::$cells(&events.$column)),)+)+ _ => None }
        };
    }
    let cells = columns! {
        Narrow: launch block warp site mask pattern size flags value pattern2 barrier peers order repeats;
        Wide: address address2 ticket;
        Kinds: kind;
    };
    cells.with_context(|| format!("the column `{name}` of `events` cannot be read"))
}

/// The names of these kinds, given by their indices.
pub fn kind_names(indices: Vec<IdxSize>) -> Result<Series> {
    static NAMES: LazyLock<Series> = LazyLock::new(|| Kind::ALL.iter().map(|kind| kind.1).collect());
    Ok(NAMES.take_slice(&indices)?)
}

pub fn numbers<T>(values: impl Iterator<Item = T>) -> Series
where
    Series: NamedFromOwned<Vec<T>>,
{
    Series::from_vec(PlSmallStr::EMPTY, values.collect::<Vec<T>>())
}

/// A column of the table. A nullable one is null where it is zero.
fn series(column: &ColumnInfo, values: impl Iterator<Item = u64>) -> Result<Column> {
    let series = match (column.type_name.as_str(), column.nullable) {
        ("string", _) => kind_names(values.collect())?,
        ("uint32", false) => numbers(values.map(|value| value as u32)),
        ("uint32", true) => values.map(|value| (value != 0).then_some(value as u32)).collect(),
        (_, false) => numbers(values),
        (_, true) => values.map(|value| (value != 0).then_some(value)).collect(),
    };
    Ok(series.with_name(column.name.into()).into_column())
}

fn bits(column: &ColumnInfo) -> usize {
    if column.type_name == "uint64" { 64 } else { 32 }
}

pub fn read(source: &Source, ask: Ask) -> Result<(LazyFrame, bool)> {
    let files = source.event_files(&ask)?;
    let mut schema = ask.schema();
    let columns: Vec<_> = ask.table.columns.iter().filter(|column| schema.contains(column.name)).collect();
    let trace = source.trace.clone();
    let is_stored = !ask.wants("event") && !ask.wants("part");
    let width: usize = columns.iter().map(|column| bits(column)).sum();
    if ask.may_merge && is_stored && width <= 128 {
        schema.insert(WEIGHT.into(), DataType::UInt64);
        let merged = if width <= 64 { merged::<1> } else { merged::<2> };
        return Ok((stream(files, schema, move |file| merged(&trace, file, &columns)), true));
    }
    Ok((stream(files, schema, move |file| each_row(&trace, file, &columns)), false))
}

/// Gives `visit` a file's batches and their lengths.
fn batches(
    trace: &Trace,
    file: &EventFile,
    columns: &[&ColumnInfo],
    mut visit: impl FnMut(&Events, usize) -> Result<()>,
) -> Result<()> {
    // `launch` is never null, so it counts the rows if no other column does.
    let counter = columns.iter().find(|column| !column.nullable && !matches!(column.name, "event" | "part"));
    let counter = counter.map_or("launch", |column| column.name);
    let names: Vec<_> = columns.iter().map(|column| column.name).chain([counter]).collect();
    let mut reader = trace.events(&file.info, file.launches.clone())?.only(&names);
    let mut batch = Events::default();
    while reader.append_to(&mut batch)? {
        let rows = match cells(&batch, counter)? {
            Cells::Narrow(cells) => cells.len(),
            Cells::Wide(cells) => cells.len(),
            Cells::Kinds(cells) => cells.len(),
        };
        visit(&batch, rows)?;
        batch.clear();
    }
    Ok(())
}

fn each_row(trace: &Trace, file: &EventFile, columns: &[&ColumnInfo]) -> Result<DataFrame> {
    let empty = columns.iter().map(|column| series(column, std::iter::empty())).collect::<Result<_>>()?;
    let mut all = DataFrame::new(0, empty)?;
    batches(trace, file, columns, |batch, rows| {
        let first = file.first_event + all.height() as u64;
        let column = |column: &&ColumnInfo| match column.name {
            "event" => series(column, first..first + rows as u64),
            "part" => series(column, std::iter::repeat_n(file.info.number.into(), rows)),
            name => match cells(batch, name)? {
                Cells::Narrow([]) | Cells::Wide([]) => series(column, std::iter::repeat_n(0, rows)),
                Cells::Narrow(cells) => series(column, cells.iter().map(|&cell| cell.into())),
                Cells::Wide(cells) => series(column, cells.iter().copied()),
                Cells::Kinds(cells) => series(column, cells.iter().map(|kind| kind.index() as u64)),
            },
        };
        all.vstack_mut_owned(DataFrame::new(rows, columns.iter().map(column).collect::<Result<_>>()?)?)?;
        Ok(())
    })?;
    Ok(all)
}

/// A file's rows, with equal ones merged. A row's key is its cells side by side in so many words.
fn merged<const WORDS: usize>(trace: &Trace, file: &EventFile, columns: &[&ColumnInfo]) -> Result<DataFrame> {
    // Wide cells come first, so that none straddles two words.
    let mut next_wide = 0;
    let mut next_narrow = 64 * columns.iter().filter(|column| bits(column) == 64).count();
    let place = |column: &&ColumnInfo| {
        let next = if bits(column) == 64 { &mut next_wide } else { &mut next_narrow };
        let first_bit = std::mem::replace(next, *next + bits(column));
        (first_bit / 64 % WORDS, first_bit % 64)
    };
    let places: Vec<_> = columns.iter().map(place).collect();

    let mut merger = Merger::<WORDS>::new(file.info.rows);
    let mut keys = Vec::new();
    batches(trace, file, columns, |batch, rows| {
        for start in (0..rows).step_by(NEAR_ROWS) {
            keys.clear();
            keys.resize(NEAR_ROWS.min(rows - start), [0; WORDS]);
            for (column, &(word, shift)) in columns.iter().zip(&places) {
                let words = keys.iter_mut().map(|key| &mut key[word % WORDS]);
                match cells(batch, column.name)? {
                    Cells::Narrow([]) | Cells::Wide([]) => {}
                    Cells::Narrow(cells) => {
                        words.zip(&cells[start..]).for_each(|(word, &cell)| *word |= u64::from(cell) << shift)
                    }
                    Cells::Wide(cells) => words.zip(&cells[start..]).for_each(|(word, &cell)| *word = cell),
                    Cells::Kinds(cells) => words
                        .zip(&cells[start..])
                        .for_each(|(word, kind)| *word |= (kind.index() as u64) << shift),
                }
            }
            merger.add(&keys);
        }
        Ok(())
    })?;

    let rows = merger.finish();
    let column = |(column, &(word, shift)): (&&ColumnInfo, &(usize, usize))| {
        series(column, rows.iter().map(|(key, _)| (key[word] >> shift) & (u64::MAX >> (64 - bits(column)))))
    };
    let mut all = columns.iter().zip(&places).map(column).collect::<Result<Vec<_>>>()?;
    all.push(numbers(rows.iter().map(|row| row.1)).with_name(WEIGHT.into()).into_column());
    Ok(DataFrame::new(rows.len(), all)?)
}

/// Counts equal rows in a table that fits the processor's cache. A row whose slot is taken puts out the one that
/// is there, so a row may come out more than once; its counts still add up.
struct Merger<const WORDS: usize> {
    slots: Vec<([u64; WORDS], u64)>,
    put_out: Vec<([u64; WORDS], u64)>,
}

impl<const WORDS: usize> Merger<WORDS> {
    const SLOT_BITS: u32 = 13;

    fn new(rows: u64) -> Self {
        let slots = rows.clamp(1, 1 << Self::SLOT_BITS).next_power_of_two() as usize;
        Self { slots: vec![([0; WORDS], 0); slots], put_out: Vec::new() }
    }

    fn add(&mut self, keys: &[[u64; WORDS]]) {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let slots = &mut self.slots[..];
        let last_slot = slots.len() - 1;
        let mut count = |key: [u64; WORDS], rows: usize| {
            let hash = key
                .iter()
                .fold(0, |hash: u64, word| (hash.rotate_left(29) ^ word).wrapping_mul(GOLDEN_RATIO));
            let slot = &mut slots[(hash >> (64 - Self::SLOT_BITS)) as usize & last_slot];
            if slot.0 != key {
                self.put_out.extend((slot.1 > 0).then_some(*slot));
                *slot = (key, 0);
            }
            slot.1 += rows as u64;
        };
        // Adding to one counter again and again is slow, so a stretch of equal rows is counted at once.
        for stretch in keys.chunks(32) {
            if stretch.iter().all(|key| *key == stretch[0]) {
                count(stretch[0], stretch.len());
            } else {
                stretch.iter().for_each(|&key| count(key, 1));
            }
        }
    }

    fn finish(mut self) -> Vec<([u64; WORDS], u64)> {
        self.put_out.extend(self.slots.iter().filter(|slot| slot.1 > 0));
        self.put_out
    }
}
