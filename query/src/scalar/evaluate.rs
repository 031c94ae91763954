//! Works out an expression for a batch of rows, a column at a time.
//!
//! A branch is worked out for the whole batch, but its kernels see null in the rows that do not take it. So
//! `CASE WHEN n > 0 THEN 1 // n END` and `n > 0 AND 1 // n = 0` never divide by zero.

use anyhow::Result;
use polars::prelude::*;

use super::{Comparison, Function, Node, Scalar};

/// The rows whose values matter; `None` for all. It has no nulls.
type Live<'a> = Option<&'a BooleanChunked>;

impl Scalar {
    /// One value for each row.
    pub fn evaluate(&self, rows: &DataFrame) -> Result<Series> {
        self.evaluate_live(rows, None)
    }

    /// Where the condition is true, rather than false or null.
    pub fn holds(&self, rows: &DataFrame) -> Result<BooleanChunked> {
        Ok(self.evaluate(rows)?.bool()?.fill_null_with_values(false)?)
    }

    fn evaluate_live(&self, rows: &DataFrame, live: Live) -> Result<Series> {
        let (function, arguments) = match &self.node {
            Node::Column(id) => return Ok(rows.column(&id.name())?.as_materialized_series().clone()),
            Node::Constant(value) => return Ok(value.new_from_index(0, rows.height())),
            Node::Call(function, arguments) => (function, arguments),
        };
        let argument = |place: usize| arguments[place].evaluate_live(rows, live);
        Ok(match function {
            Function::Compare(comparison) => {
                // Polars compares a column with a single value faster than with a column of it.
                let side = |place: usize| match &arguments[place].node {
                    Node::Constant(value) if arguments[1 - place].value().is_none() => Ok(value.clone()),
                    _ => argument(place),
                };
                compare(*comparison, &side(0)?, &side(1)?)?.into_series()
            }
            Function::And => {
                let left = argument(0)?;
                let undecided = within(live, left.bool()?.fill_null_with_values(true)?);
                (left.bool()? & arguments[1].evaluate_live(rows, Some(&undecided))?.bool()?).into_series()
            }
            Function::Or => {
                let left = argument(0)?;
                let undecided = within(live, !left.bool()?.fill_null_with_values(false)?);
                (left.bool()? | arguments[1].evaluate_live(rows, Some(&undecided))?.bool()?).into_series()
            }
            Function::Not => (!argument(0)?.bool()?).into_series(),
            Function::IsNull => argument(0)?.is_null().into_series(),
            Function::Case => case(arguments, rows, live)?,
            Function::Coalesce => {
                let mut result = argument(0)?;
                for next in &arguments[1..] {
                    let missing = within(live, result.is_null());
                    result = next.evaluate_live(rows, Some(&missing))?.zip_with(&missing, &result)?;
                }
                result
            }
            Function::Kernel(kernel) => {
                let mut columns = (0..arguments.len()).map(argument).collect::<Result<Vec<_>>>()?;
                if let Some(live) = live.filter(|live| !live.all()) {
                    let nulls = Series::full_null(PlSmallStr::EMPTY, rows.height(), columns[0].dtype());
                    columns[0] = columns[0].zip_with(live, &nulls)?;
                }
                (kernel.run)(&columns.iter().map(|column| column.rechunk()).collect::<Vec<_>>())?
            }
        })
    }
}

fn within(live: Live, rows: BooleanChunked) -> BooleanChunked {
    match live {
        Some(live) => live & &rows,
        None => rows,
    }
}

fn case(arguments: &[Scalar], rows: &DataFrame, live: Live) -> Result<Series> {
    let (branches, [otherwise]) = arguments.as_chunks::<2>() else {
        unreachable!("a CASE ends with its ELSE")
    };
    let mut undecided = within(live, BooleanChunked::full(PlSmallStr::EMPTY, true, rows.height()));
    let mut results = Vec::new();
    for [condition, result] in branches {
        let holds = condition.evaluate_live(rows, Some(&undecided))?.bool()?.fill_null_with_values(false)?;
        let taken = &undecided & &holds;
        undecided = &undecided & &!holds;
        results.push((result.evaluate_live(rows, Some(&taken))?, taken));
    }
    let otherwise = otherwise.evaluate_live(rows, Some(&undecided))?;
    Ok(results.iter().try_fold(otherwise, |others, (result, taken)| result.zip_with(taken, &others))?)
}

fn compare(comparison: Comparison, left: &Series, right: &Series) -> PolarsResult<BooleanChunked> {
    match comparison {
        Comparison::Equal => left.equal(right),
        Comparison::Less => left.lt(right),
        Comparison::LessOrEqual => left.lt_eq(right),
        Comparison::Greater => left.gt(right),
        Comparison::GreaterOrEqual => left.gt_eq(right),
        Comparison::NotDistinct => left.equal_missing(right),
    }
}
