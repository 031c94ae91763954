//! Window functions. Polars sorts the rows; each row's frame is then a range of them, which a tree of partial
//! results reduces in logarithmic time.

use std::ops::Range;

use anyhow::Result;
use polars::prelude::*;

use super::rows::{Rows, sort_options};
use crate::errors::for_polars;
use crate::plan::{Bound, Frame, Over, Reduce, SortKey, WindowFunction};
use crate::scalar::ColumnId;

pub fn window(rows: Rows, over: &Over, functions: &[(ColumnId, WindowFunction)]) -> Result<Rows> {
    let partition = over.partition.iter().map(|value| SortKey {
        value: value.clone(),
        descending: false,
        nulls_first: false,
    });
    let keys: Vec<_> = partition.chain(over.order.iter().cloned()).collect();
    let values: Vec<_> = keys.iter().map(|key| (ColumnId::fresh(), key.value.clone())).collect();
    let names: Vec<_> = values.iter().map(|value| value.0.name()).collect();
    let mut frame = rows.extend(values).frame;
    if !keys.is_empty() {
        frame = frame.sort(names.clone(), sort_options(&keys));
    }

    let fields: Vec<_> =
        functions.iter().map(|(id, function)| Field::new(id.name(), function.ty().stored())).collect();
    let schema = move |input: &Schema| Ok(Arc::new(input.iter_fields().chain(fields.clone()).collect()));
    let (partition_keys, functions) = (over.partition.len(), functions.to_vec());
    let step = move |mut all: DataFrame| {
        let layout = Layout { partitions: runs(&all, &names[..partition_keys])?, peers: runs(&all, &names)? };
        for (id, function) in &functions {
            let values = layout.evaluate(function, &all)?.with_name(id.name());
            all.with_column(values.into_column())?;
        }
        anyhow::Ok(all)
    };
    Ok(Rows::of(frame.map(
        move |all| step(all).map_err(for_polars),
        OptFlags::empty(),
        Some(Arc::new(schema)),
        None,
    )))
}

/// For each row, the run of rows around it that are equal in these columns.
fn runs(all: &DataFrame, names: &[PlSmallStr]) -> Result<Vec<Range<usize>>> {
    let mut differs = BooleanChunked::full(PlSmallStr::EMPTY, false, all.height());
    for name in names {
        let column = all.column(name)?.as_materialized_series();
        differs = differs | column.not_equal_missing(&column.shift(1))?;
    }
    let mut runs = Vec::with_capacity(all.height());
    let starts = differs.iter().enumerate().filter(|(_, differs)| *differs == Some(true)).map(|(row, _)| row);
    for end in starts.chain([all.height()]) {
        let start = runs.len();
        runs.resize(end, start..end);
    }
    Ok(runs)
}

struct Layout {
    partitions: Vec<Range<usize>>,
    /// The rows of a partition that tie in the window's order.
    peers: Vec<Range<usize>>,
}

impl Layout {
    fn frames(&self, Frame(start, end): Frame) -> impl Iterator<Item = Range<usize>> {
        self.partitions.iter().zip(&self.peers).enumerate().map(move |(row, (partition, peers))| {
            let near =
                |rows: i64| (row as i64 + rows).clamp(partition.start as i64, partition.end as i64) as usize;
            let start = match start {
                Bound::Unbounded => partition.start,
                Bound::Rows(rows) => near(rows),
                Bound::Peers => peers.start,
            };
            let end = match end {
                Bound::Unbounded => partition.end,
                Bound::Rows(rows) => near(rows + 1),
                Bound::Peers => peers.end,
            };
            start..end.max(start)
        })
    }

    fn evaluate(&self, function: &WindowFunction, all: &DataFrame) -> Result<Series> {
        let (reduce, values, frame) = match function {
            WindowFunction::DenseRank => return Ok(self.dense_ranks()),
            WindowFunction::Nth(argument, place, frame) => {
                let nth = |mut rows: Range<usize>| match place.unsigned_abs() as usize - 1 {
                    skipped if *place < 0 => rows.nth_back(skipped),
                    skipped => rows.nth(skipped),
                };
                return gather(&argument.evaluate(all)?, self.frames(*frame).map(nth));
            }
            WindowFunction::Reduce(reduce, argument, frame) => (reduce, argument.evaluate(all)?, *frame),
        };
        let frames = self.frames(frame);
        Ok(match reduce {
            Reduce::Count => {
                let mut before = vec![0i64];
                before.extend(values.is_not_null().iter().scan(0, |count, present| {
                    *count += i64::from(present == Some(true));
                    Some(*count)
                }));
                frames.map(|rows| before[rows.end] - before[rows.start]).collect()
            }
            Reduce::Sum if values.dtype().is_float() => {
                let terms = values.f64()?.iter().map(Option::unwrap_or_default).collect();
                reduce_each(terms, 0.0, |a, b| a + b, frames).into_iter().collect()
            }
            Reduce::Sum => {
                let terms = values.i128()?.iter().map(Option::unwrap_or_default).collect();
                Int128Chunked::from_vec(PlSmallStr::EMPTY, reduce_each(terms, 0, |a, b| a + b, frames))
                    .into_series()
            }
            // The best value of a frame is the one that comes first when all are sorted, nulls last.
            _ => {
                let options =
                    SortOptions::new().with_order_descending(*reduce == Reduce::Max).with_nulls_last(true);
                let sorted: Vec<_> =
                    values.arg_sort(options).into_no_null_iter().map(|row| row as usize).collect();
                let mut ranks = vec![0; sorted.len()];
                sorted.iter().enumerate().for_each(|(rank, &row)| ranks[row] = rank);
                let best = reduce_each(ranks, usize::MAX, usize::min, frames);
                gather(&values, best.into_iter().map(|rank| sorted.get(rank).copied()))?
            }
        })
    }

    fn dense_ranks(&self) -> Series {
        let mut rank = 0i64;
        let ranks = self.partitions.iter().zip(&self.peers).enumerate().map(|(row, (partition, peers))| {
            rank = if row == partition.start { 1 } else { rank + i64::from(row == peers.start) };
            rank
        });
        ranks.collect()
    }
}

fn gather(values: &Series, rows: impl Iterator<Item = Option<usize>>) -> Result<Series> {
    Ok(values.take(&rows.map(|row| row.map(|row| row as IdxSize)).collect())?)
}

/// Combines the values of each range, by a segment tree. `combine` must not care about order.
fn reduce_each<T: Copy>(
    values: Vec<T>,
    nothing: T,
    combine: impl Fn(T, T) -> T,
    ranges: impl Iterator<Item = Range<usize>>,
) -> Vec<T> {
    let count = values.len();
    let mut tree = [vec![nothing; count], values].concat();
    for node in (1..count).rev() {
        tree[node] = combine(tree[2 * node], tree[2 * node + 1]);
    }
    let reduce = |range: Range<usize>| {
        let mut nodes = range.start + count..range.end + count;
        let mut result = nothing;
        while !nodes.is_empty() {
            if nodes.start % 2 == 1 {
                result = combine(result, tree[nodes.start]);
            }
            if nodes.end % 2 == 1 {
                result = combine(result, tree[nodes.end - 1]);
            }
            nodes = nodes.start.div_ceil(2)..nodes.end / 2;
        }
        result
    };
    ranges.map(reduce).collect()
}
