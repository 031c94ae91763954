//! Turns a function of one row into a kernel over columns. A row with a null argument gives null.

use anyhow::Result;
use polars::prelude::*;

use super::{Scalar, Type};

/// The values of a column of one chunk, with anything in place of its nulls.
pub fn values<T: PolarsNumericType>(column: &ChunkedArray<T>) -> &[T::Native] {
    column.downcast_iter().next().map_or(&[], |array| array.values())
}

/// The rows in which no column is null; `None` for all.
fn present(columns: &[Series]) -> Option<BooleanChunked> {
    columns.iter().filter(|column| column.has_nulls()).map(|column| column.is_not_null()).reduce(|a, b| a & b)
}

fn numeric<In: PolarsNumericType, Out: PolarsNumericType, const N: usize>(
    columns: &[Series],
    function: impl Fn([In::Native; N]) -> Result<Out::Native>,
) -> Result<Series> {
    let widened = columns.iter().map(|column| column.cast(&In::get_static_dtype()));
    let widened = widened.collect::<PolarsResult<Vec<_>>>()?;
    let slices =
        widened.iter().map(|column| Ok(values(column.unpack::<In>()?))).collect::<Result<Vec<_>>>()?;
    let of_row = |row: usize| function(std::array::from_fn(|argument| slices[argument][row]));
    let mut results = vec![Out::Native::default(); columns[0].len()];
    let present = present(columns).map(|rows| rows.rechunk().downcast_as_array().values().clone());
    for (row, result) in results.iter_mut().enumerate() {
        if present.as_ref().is_none_or(|present| present.get_bit(row)) {
            *result = of_row(row)?;
        }
    }
    Ok(ChunkedArray::<Out>::from_vec_validity(PlSmallStr::EMPTY, results, present).into_series())
}

/// A function of integers, or of the digits of decimals, whose result fits `ty`.
pub fn exact<const N: usize>(
    name: impl Into<String>,
    arguments: [Scalar; N],
    ty: Type,
    function: impl Fn([i128; N]) -> Result<i128> + Send + Sync + 'static,
) -> Result<Scalar> {
    let stored = ty.stored();
    Scalar::kernel(name, arguments.into(), ty, move |columns| {
        Ok(numeric::<Int128Type, Int128Type, N>(columns, &function)?.cast(&stored)?)
    })
}

/// A function of doubles.
pub fn float<const N: usize>(
    name: impl Into<String>,
    arguments: [Scalar; N],
    function: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
) -> Result<Scalar> {
    Scalar::kernel(name, arguments.into(), Type::Double, move |columns| {
        numeric::<Float64Type, Float64Type, N>(columns, |row| Ok(function(row)))
    })
}

/// A function from a double to an integer or the digits of a decimal.
pub fn rounded(
    name: String,
    argument: Scalar,
    ty: Type,
    function: impl Fn(f64) -> Result<i128> + Send + Sync + 'static,
) -> Result<Scalar> {
    Scalar::kernel(name, vec![argument], ty, move |columns| {
        numeric::<Float64Type, Int128Type, 1>(columns, |[value]| function(value))
    })
}

/// The arguments of one row, none of which is null.
pub struct Row<'a>(pub Vec<AnyValue<'a>>);

impl Row<'_> {
    pub fn text(&self, place: usize) -> &str {
        self.0[place].extract_str().expect("the argument was converted to text")
    }

    pub fn integer(&self, place: usize) -> i128 {
        self.0[place].extract().expect("the argument was converted to an integer")
    }

    pub fn list(&self, place: usize) -> &Series {
        let AnyValue::List(items) = &self.0[place] else { unreachable!("the argument is a list") };
        items
    }
}

/// A function of any values. Names come in long runs, so a row that equals the one before reuses its result.
pub fn by_row(
    name: impl Into<String>,
    arguments: Vec<Scalar>,
    ty: Type,
    function: impl Fn(&Row) -> Result<AnyValue<'static>> + Send + Sync + 'static,
) -> Result<Scalar> {
    let stored = ty.stored();
    Scalar::kernel(name, arguments, ty, move |columns| {
        let mut starts_run = BooleanChunked::full(PlSmallStr::EMPTY, false, columns[0].len());
        for column in columns {
            starts_run = starts_run | column.not_equal_missing(&column.shift(1))?;
        }
        let mut results = Vec::new();
        let mut result_of_row = Vec::with_capacity(starts_run.len());
        for (place, starts) in starts_run.iter().enumerate() {
            if place == 0 || starts == Some(true) {
                let row = Row(columns.iter().map(|column| column.get(place)).collect::<PolarsResult<_>>()?);
                results.push(if row.0.iter().any(AnyValue::is_null) {
                    AnyValue::Null
                } else {
                    function(&row)?
                });
            }
            result_of_row.push(results.len() as IdxSize - 1);
        }
        let results = Series::from_any_values_and_dtype(PlSmallStr::EMPTY, &results, &stored, true)?;
        Ok(results.take_slice(&result_of_row)?)
    })
}

pub fn owned(text: &str) -> AnyValue<'static> {
    AnyValue::StringOwned(text.into())
}
