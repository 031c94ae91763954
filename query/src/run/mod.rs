//! Runs a plan on Polars' streaming engine.
//!
//! Polars joins, groups, sorts and unites plain columns of settled types. Expressions run in `map` steps, and
//! each step is asked only for the columns that are read later, so Polars' optimiser has nothing to rearrange.

mod aggregate;
mod join;
mod rows;
mod scan;
mod window;

use anyhow::Result;
use polars::prelude::*;

use self::rows::Rows;
use crate::errors::plain;
use crate::plan::{Plan, SortKey, read_by};
use crate::scalar::{ColumnId, ColumnSet, Scalar};
use crate::tables::Tables;

pub use self::rows::{collect, prepared};

pub struct Runner<'a> {
    pub tables: &'a Tables,
}

impl Runner<'_> {
    /// All the columns of a plan whose conditions have been pushed down, named by their ids.
    pub fn frame(&self, plan: &Plan) -> Result<LazyFrame> {
        Ok(self.rows(plan, &plan.outputs(), false)?.frame)
    }

    /// The `needed` columns of a plan, and no others. With `may_merge`, the reader only counts and adds up rows,
    /// so one row can stand for several that are equal.
    fn rows(&self, plan: &Plan, needed: &ColumnSet, may_merge: bool) -> Result<Rows> {
        let with = |more: ColumnSet, input: &Plan| &(needed | &more) & &input.outputs();
        Ok(match plan {
            Plan::Scan { table, columns } => scan::scan(self.tables, table, columns, &[], needed, may_merge)?,
            Plan::Filter { input, conditions } => match &**input {
                Plan::Scan { table, columns } => {
                    scan::scan(self.tables, table, columns, conditions, needed, may_merge)?
                }
                input => self.rows(input, &with(plan.reads(), input), may_merge)?.filter(conditions, needed),
            },
            Plan::Values { rows, .. } => Rows::of(rows.clone().lazy()).keep(needed),
            Plan::Project { input, columns } => {
                let columns: Vec<_> =
                    columns.iter().filter(|column| needed.contains(&column.0)).cloned().collect();
                self.rows(input, &read_by(columns.iter().map(|column| &column.1)), may_merge)?.select(columns)
            }
            Plan::Unnest { input, item, list } => {
                let rows =
                    self.rows(input, &with(plan.reads(), input), false)?.extend(vec![(*item, list.clone())]);
                let options = ExplodeOptions { empty_as_null: false, keep_nulls: false };
                Rows::of(rows.frame.explode(cols([item.name()]), options)).keep(needed)
            }
            Plan::Join { left, right, kind, conditions } => {
                let read = needed | &plan.reads();
                let side = |side: &Plan, may_merge| self.rows(side, &(&read & &side.outputs()), may_merge);
                join::join([left, right], &side, kind, conditions, may_merge)?.keep(needed)
            }
            Plan::Aggregate { input, keys, aggregates } => {
                let aggregates: Vec<_> =
                    aggregates.iter().filter(|one| needed.contains(&one.0)).cloned().collect();
                let inputs =
                    keys.iter().map(|key| &key.1).chain(aggregates.iter().flat_map(|one| one.1.inputs()));
                let may_merge = aggregates.iter().all(|one| aggregate::can_weigh(&one.1));
                aggregate::aggregate(self.rows(input, &read_by(inputs), may_merge)?, keys, &aggregates)?
                    .keep(needed)
            }
            Plan::Window { input, over, functions } => {
                let rows = self.rows(input, &with(plan.reads(), input), false)?;
                window::window(rows, over, functions)?.keep(needed)
            }
            Plan::Sort { input, keys } => self.sorted(input, keys, needed)?.keep(needed),
            Plan::Limit { input, skip, count } => {
                // Right after a sort, Polars keeps only the first rows as it goes.
                let rows = match &**input {
                    Plan::Sort { input, keys } => self.sorted(input, keys, needed)?,
                    input => self.rows(input, needed, false)?,
                };
                let most = 1 << 60;
                Rows::of(rows.frame.slice((*skip).min(most) as i64, (*count).min(most))).keep(needed)
            }
            Plan::Union(inputs) => Rows::union(
                inputs.iter().map(|input| self.rows(input, needed, false)).collect::<Result<_>>()?,
                needed,
            )?,
            Plan::Shared(shared) => {
                if shared.rows.get().is_none() {
                    let _ = shared.rows.set(collect(self.frame(&shared.plan)?).map_err(plain)?);
                }
                Rows::of(shared.rows.get().cloned().unwrap_or_default().lazy()).keep(needed)
            }
        })
    }

    fn sorted(&self, input: &Plan, keys: &[SortKey], needed: &ColumnSet) -> Result<Rows> {
        let values: Vec<(ColumnId, Scalar)> =
            keys.iter().map(|key| (ColumnId::fresh(), key.value.clone())).collect();
        let by: Vec<_> = values.iter().map(|value| col(value.0.name())).collect();
        let rows = self.rows(input, &(needed | &read_by(keys.iter().map(|key| &key.value))), false)?;
        Ok(Rows::of(rows.extend(values).frame.sort_by_exprs(by, rows::sort_options(keys))))
    }
}
