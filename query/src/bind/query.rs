//! Whole queries: `WITH`, `VALUES`, set operations and `LIMIT`.

use std::cell::OnceCell;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use polars::prelude::*;
use rustc_hash::FxHashSet;
use sqlparser::ast::{self, LimitClause, SetExpr, SetOperator, SetQuantifier};

use super::from::values;
use super::scope::{Binder, Field, Relation};
use super::select::{Ending, numbered};
use crate::errors::{excerpt, refuse};
use crate::plan::{Aggregate, Over, Plan, Reduce, Shared, push_down};
use crate::scalar::casts::unify;
use crate::scalar::{ColumnId, Scalar, Type, logic};

/// A `WITH` of more steps is worked out once and held, if it is used twice.
const MAX_REPEATED_STEPS: usize = 24;
/// The most steps of a plan, with each use of a `WITH` counted.
const MAX_STEPS: usize = 5000;

impl Binder<'_> {
    pub fn query(&mut self, query: &ast::Query) -> Result<Relation> {
        let ast::Query {
            with,
            body,
            order_by: order_by @ (None | Some(ast::OrderBy { interpolate: None, .. })),
            limit_clause,
            fetch,
            locks,
            for_clause: None,
            settings: None,
            format_clause: None,
            pipe_operators,
        } = query
        else {
            refuse!("{} has a clause that is not supported", excerpt(query))
        };
        if !locks.is_empty() || !pipe_operators.is_empty() {
            refuse!("{} has a clause that is not supported", excerpt(query));
        }
        let named_outside = self.named.len();
        if let Some(with) = with {
            self.with(with)?;
        }
        let limit = self.limit(limit_clause.as_ref(), fetch.as_ref())?;
        let mut relation =
            self.body(body, Ending { order: order_by.as_ref().map(|order| &order.kind), limit })?;
        self.named.truncate(named_outside);
        make_names_unique(&mut relation.fields);
        ensure!(relation.plan.size() <= MAX_STEPS, "the query has more than {MAX_STEPS} steps");
        Ok(relation)
    }

    fn with(&mut self, with: &ast::With) -> Result<()> {
        if with.recursive {
            refuse!("WITH RECURSIVE is not supported");
        }
        for table in &with.cte_tables {
            let Relation { mut plan, fields } = self.query(&table.query)?.aliased(Some(&table.alias))?;
            if plan.is_correlated() || table.from.is_some() {
                refuse!("a WITH cannot use the columns of a query around it");
            }
            // Rows that tie may fall either way, and each use must see them fall the same way.
            let steps = plan.steps();
            let may_vary = steps.iter().any(|step| matches!(step, Plan::Limit { .. } | Plan::Window { .. }));
            if may_vary || steps.len() > MAX_REPEATED_STEPS {
                plan = Plan::Shared(Rc::new(Shared {
                    plan: push_down(plan, Vec::new()),
                    rows: OnceCell::new(),
                }));
            }
            self.named.push((table.alias.name.value.clone(), Relation { plan, fields }));
        }
        Ok(())
    }

    fn limit(
        &mut self,
        limit: Option<&LimitClause>,
        fetch: Option<&ast::Fetch>,
    ) -> Result<Option<(u64, u64)>> {
        let (mut count, skip) = match limit {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => refuse!("{} is not supported", excerpt(other)),
        };
        match fetch {
            None => {}
            Some(ast::Fetch { with_ties: false, percent: false, quantity: Some(rows) }) => count = Some(rows),
            Some(other) => refuse!("{} is not supported", excerpt(other)),
        }
        if count.is_none() && skip.is_none() {
            return Ok(None);
        }
        let mut rows = |expr: Option<&ast::Expr>, default: u64| {
            let Some(value) =
                expr.map(|expr| self.constant(expr)).transpose()?.filter(|value| !value.is_null())
            else {
                return Ok(default);
            };
            let rows = value.as_integer().and_then(|rows| u64::try_from(rows).ok());
            rows.context("LIMIT and OFFSET need an integer that is not negative")
        };
        Ok(Some((rows(skip, 0)?, rows(count, u64::MAX)?)))
    }

    fn body(&mut self, body: &SetExpr, ending: Ending) -> Result<Relation> {
        let Relation { plan, fields } = match body {
            SetExpr::Select(select) => return self.select(select, ending),
            SetExpr::Query(query) => self.query(query)?,
            SetExpr::Values(rows) => self.values(rows)?,
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let all = match set_quantifier {
                    SetQuantifier::All => true,
                    SetQuantifier::Distinct | SetQuantifier::None => false,
                    other => refuse!("{op} {other} is not supported"),
                };
                let sides = [self.body(left, Ending::default())?, self.body(right, Ending::default())?];
                self.set_operation(sides, *op, all)?
            }
            _ => refuse!("{} is not a query that can be run", excerpt(body)),
        };
        let mut block = self.block(fields.clone());
        let order = block.order(ending.order, &fields)?;
        if block.aggregates.len() + block.windows.len() + block.subqueries.len() > 0 || block.unnest.is_some()
        {
            refuse!("this ORDER BY can use only what is selected");
        }
        Ok(self.finish(plan, fields, order, ending))
    }

    fn values(&mut self, rows: &ast::Values) -> Result<Relation> {
        let width = rows.rows[0].content.len();
        ensure!(
            width > 0 && rows.rows.iter().all(|row| row.content.len() == width),
            "the rows of VALUES differ in length"
        );
        let names: Vec<_> = (0..width).map(|place| format!("col{place}")).collect();
        let mut columns = Vec::new();
        for (place, name) in names.iter().enumerate() {
            let cells =
                rows.rows.iter().map(|row| self.constant(&row.content[place])).collect::<Result<_>>()?;
            let cells = unify(cells)?;
            let mut column = Series::new_empty(PlSmallStr::EMPTY, &cells[0].ty.stored());
            for cell in &cells {
                column.append(&cell.evaluate(&DataFrame::empty_with_height(1))?)?;
            }
            columns.push((name.as_str(), column.rechunk(), cells[0].ty.clone()));
        }
        values(columns)
    }

    /// `INTERSECT` and `EXCEPT` group the rows of both sides, and look at which sides each group has. With `ALL`,
    /// the copies of a row are numbered first, so that each is a group of its own.
    fn set_operation(&mut self, sides: [Relation; 2], op: SetOperator, all: bool) -> Result<Relation> {
        let [left, right] = sides;
        let widths = (left.fields.len(), right.fields.len());
        ensure!(widths.0 == widths.1, "the sides of {op} have {} and {} columns", widths.0, widths.1);
        let mut plans = [left.plan, right.plan];
        let mut columns = [Vec::new(), Vec::new()];
        let mut fields = Vec::new();
        for (field, other) in left.fields.into_iter().zip(right.fields) {
            let values = unify(vec![field.value, other.value])?;
            let (id, column) = self.column_for(&values[0]);
            columns.iter_mut().zip(values).for_each(|(side, value)| side.push((id, value)));
            fields.push(Field::new(&field.name, column));
        }
        if op == SetOperator::Union && all {
            let inputs = plans.into_iter().zip(columns).map(|(plan, columns)| plan.project(columns));
            return Ok(Relation { plan: Plan::Union(inputs.collect()), fields });
        }

        let (copy, is_left) = (ColumnId::fresh(), ColumnId::fresh());
        for (side, (plan, columns)) in plans.iter_mut().zip(&mut columns).enumerate() {
            let mut number = Scalar::integer(1);
            if all {
                let partition = columns.iter().map(|column| column.1.clone()).collect();
                (*plan, number) = numbered(plan.clone(), Over { partition, order: Vec::new() });
            }
            columns.extend([(copy, number), (is_left, Scalar::boolean(side == 0))]);
        }
        let both = Plan::Union(
            plans.into_iter().zip(columns).map(|(plan, columns)| plan.project(columns)).collect(),
        );
        let mut keys = vec![(ColumnId::fresh(), Scalar::column(copy, Type::Int64))];
        for field in &mut fields {
            let (id, column) = self.column_for(&field.value);
            keys.push((id, std::mem::replace(&mut field.value, column)));
        }
        let (only_left, any_left) = (ColumnId::fresh(), ColumnId::fresh());
        let of_sides = |function| Aggregate::new(function, Scalar::column(is_left, Type::Boolean));
        let groups =
            both.aggregate(keys, vec![(only_left, of_sides(Reduce::Min)), (any_left, of_sides(Reduce::Max))]);
        let [only_left, any_left] = [only_left, any_left].map(|id| Scalar::column(id, Type::Boolean));
        let conditions = match op {
            SetOperator::Union => Vec::new(),
            SetOperator::Intersect => vec![any_left, logic::not(only_left)?],
            SetOperator::Except | SetOperator::Minus => vec![only_left],
        };
        Ok(Relation { plan: groups.filter(conditions), fields })
    }
}

/// `SELECT a.id, b.id` gives `id` and `b.id`, and `SELECT id, id` gives `id` and `id_1`.
fn make_names_unique(fields: &mut [Field]) {
    let mut taken = FxHashSet::default();
    let mut numbers = 1..;
    for field in fields {
        let qualified = field.table.take().map(|table| format!("{table}.{}", field.name));
        let numbered = numbers.by_ref().map(|number| format!("{}_{number}", field.name));
        let mut names = [field.name.clone()].into_iter().chain(qualified).chain(numbered);
        field.name = names.find(|name| taken.insert(name.to_ascii_lowercase())).unwrap_or_default();
    }
}
