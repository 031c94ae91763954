//! Subqueries within expressions.
//!
//! One that reads nothing of the query around it is run at once, and becomes a constant. One that does so only in
//! its `WHERE` becomes a join on those conditions. The others are refused.

use anyhow::{Result, ensure};
use polars::prelude::*;
use sqlparser::ast::{self, BinaryOperator, UnaryOperator};

use super::scope::{Block, Relation};
use crate::errors::refuse;
use crate::plan::{
    Aggregate, JoinKind, Plan, Reduce, SortKey, Spread, keep_traces_apart, push_down, read_by,
};
use crate::scalar::kernels::exact;
use crate::scalar::{ColumnId, Scalar, Type, functions, logic};

const ONE_ROW: &str = "a subquery that stands for a value gave more than one row";
const CORRELATED: &str = "a subquery can use the columns of the query around it only in its WHERE, and then cannot \
    group, join on them or take more than one row. Use a join";

impl Block<'_, '_> {
    fn subquery(&mut self, query: &ast::Query) -> Result<Relation> {
        self.binder.outer.push(self.fields.clone());
        let relation = self.binder.query(query);
        self.binder.outer.pop();
        relation
    }

    fn one_column(&mut self, query: &ast::Query) -> Result<(Plan, Scalar)> {
        let Relation { plan, mut fields } = self.subquery(query)?;
        ensure!(fields.len() == 1, "a subquery gives {} columns where one is needed", fields.len());
        Ok((plan, fields.remove(0).value))
    }

    fn values_of(&self, plan: Plan, value: &Scalar) -> Result<Series> {
        value.evaluate(&(self.binder.run)(plan)?)
    }

    pub fn scalar_subquery(&mut self, query: &ast::Query) -> Result<Scalar> {
        let (plan, value) = self.one_column(query)?;
        if !plan.is_correlated() {
            let values = self.values_of(plan.limit(0, 2), &value)?;
            ensure!(values.len() <= 1, ONE_ROW);
            return Ok(if values.is_empty() {
                Scalar::null(value.ty)
            } else {
                Scalar::constant(values, value.ty)
            });
        }
        let Plan::Project { input, mut columns } = plan else { refuse!("{CORRELATED}") };
        let value = columns.remove(0).1;
        match *input {
            Plan::Aggregate { input, keys, aggregates } if keys.is_empty() => {
                let counts: Vec<_> = aggregates
                    .iter()
                    .filter(|one| one.1.function == Reduce::Count)
                    .map(|one| one.0)
                    .collect();
                self.summarise(*input, aggregates)?;
                Ok(value.replace(&|part| {
                    let is_count = counts.contains(&part.as_column()?);
                    is_count.then(|| logic::coalesce(vec![part.clone(), Scalar::integer(0)]).ok()).flatten()
                }))
            }
            Plan::Limit { input, skip: 0, count: 1 } => {
                let (input, order) = match *input {
                    Plan::Sort { input, keys } => (*input, keys),
                    unsorted => (unsorted, Vec::new()),
                };
                self.first(input, value, order, false)
            }
            rows => self.first(rows, value, Vec::new(), true),
        }
    }

    /// The value in the first of each row's matches.
    fn first(&mut self, rows: Plan, value: Scalar, order: Vec<SortKey>, is_only: bool) -> Result<Scalar> {
        logic::comparable(&value)?;
        let (id, _) = self.binder.column_for(&value);
        let aggregate = Aggregate::new(Reduce::Collect { keep: Scalar::boolean(true), order }, value);
        let list = Scalar::column(id, aggregate.ty());
        self.summarise(rows, vec![(id, aggregate)])?;
        let count = functions::call("len", std::slice::from_ref(&list))?;
        let place = exact(format!("first, if {is_only}"), [count], Type::Int64, move |[count]| {
            ensure!(count <= 1 || !is_only, ONE_ROW);
            Ok(1)
        })?;
        functions::call("list_extract", &[list, place])
    }

    fn summarise(&mut self, rows: Plan, aggregates: Vec<(ColumnId, Aggregate)>) -> Result<()> {
        let (rows, conditions) = decorrelated(rows)?;
        if !read_by(aggregates.iter().flat_map(|one| one.1.inputs())).is_subset(&rows.outputs()) {
            refuse!("{CORRELATED}");
        }
        self.subqueries.push((rows, JoinKind::Summarise(aggregates), conditions));
        Ok(())
    }

    pub fn exists(&mut self, query: &ast::Query) -> Result<Scalar> {
        let plan = self.subquery(query)?.plan;
        if !plan.is_correlated() {
            return Ok(Scalar::boolean((self.binder.run)(plan.limit(0, 1))?.height() > 0));
        }
        let (rows, conditions) = decorrelated(any_row(plan))?;
        logic::is_positive(self.count_matches(rows, conditions, Scalar::boolean(true))?)
    }

    /// How many of each row's matches have a value that is not null.
    fn count_matches(&mut self, rows: Plan, conditions: Vec<Scalar>, value: Scalar) -> Result<Scalar> {
        let id = ColumnId::fresh();
        self.summarise(rows.filter(conditions), vec![(id, Aggregate::new(Reduce::Count, value))])?;
        logic::coalesce(vec![Scalar::column(id, Type::Int64), Scalar::integer(0)])
    }

    pub fn in_subquery(&mut self, value: &ast::Expr, query: &ast::Query) -> Result<Scalar> {
        let value = self.expression(value)?;
        let (plan, item) = self.one_column(query)?;
        if !plan.is_correlated() && !self.holds_ids(&plan, &item)? {
            return logic::in_rows(value, self.values_of(plan, &item)?, item.ty);
        }
        let value = self.before_groups("an IN that has to be joined", value)?;
        let (rows, conditions, mut items) = matched_on(plan, vec![item])?;
        let item = items.remove(0);
        let is_equal = logic::equal(value.clone(), item.clone())?;
        let equal =
            self.count_matches(rows.clone(), [&conditions[..], &[is_equal]].concat(), Scalar::boolean(true))?;
        let all = self.count_matches(rows.clone(), conditions.clone(), Scalar::boolean(true))?;
        let nulls = self.count_matches(
            rows,
            conditions,
            logic::only_if(logic::is_null(item)?, Scalar::boolean(true))?,
        )?;
        let is_unknown = logic::or(
            logic::and(logic::is_null(value)?, logic::is_positive(all)?)?,
            logic::is_positive(nulls)?,
        )?;
        let branches =
            vec![(logic::is_positive(equal)?, Scalar::boolean(true)), (is_unknown, Scalar::null(Type::Null))];
        logic::case(branches, Scalar::boolean(false))
    }

    /// Whether a subquery's values may mean different things in different traces.
    fn holds_ids(&self, plan: &Plan, item: &Scalar) -> Result<bool> {
        Ok(self.binder.several
            && item.ty != Type::Text
            && keep_traces_apart(&push_down(plan.clone(), Vec::new()))? != Spread::None)
    }

    /// The conditions of a `WHERE`. Those that only ask whether a row has a match become joins, which stream.
    pub fn conditions(&mut self, expr: &ast::Expr) -> Result<Vec<Scalar>> {
        let mut conditions = Vec::new();
        let mut terms = vec![expr];
        while let Some(term) = terms.pop() {
            match term {
                ast::Expr::Nested(inner) => terms.push(inner),
                ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                    terms.extend([&**right, &**left])
                }
                ast::Expr::Exists { subquery, negated } => {
                    conditions.extend(self.has_match(subquery, *negated)?)
                }
                ast::Expr::UnaryOp { op: UnaryOperator::Not, expr }
                    if matches!(**expr, ast::Expr::Exists { .. }) =>
                {
                    conditions.push(logic::not(self.expression(expr)?)?);
                }
                ast::Expr::InSubquery { expr, subquery, negated: false } => {
                    conditions.extend(self.is_among(expr, subquery)?)
                }
                _ => conditions.extend(logic::condition(self.expression(term)?)?.conjuncts()),
            }
        }
        conditions.into_iter().map(|condition| self.before_groups("WHERE", condition)).collect()
    }

    fn has_match(&mut self, query: &ast::Query, negated: bool) -> Result<Option<Scalar>> {
        let plan = self.subquery(query)?.plan;
        if !plan.is_correlated() {
            return Ok(Some(Scalar::boolean(((self.binder.run)(plan.limit(0, 1))?.height() > 0) != negated)));
        }
        let (rows, conditions) = decorrelated(any_row(plan))?;
        self.subqueries.push((rows, if negated { JoinKind::Anti } else { JoinKind::Semi }, conditions));
        Ok(None)
    }

    fn is_among(&mut self, values: &ast::Expr, query: &ast::Query) -> Result<Option<Scalar>> {
        let mut values = match values {
            ast::Expr::Tuple(values) => self.expressions(values)?,
            value => vec![self.expression(value)?],
        };
        let Relation { plan, fields } = self.subquery(query)?;
        let items: Vec<Scalar> = fields.into_iter().map(|field| field.value).collect();
        ensure!(
            items.len() == values.len(),
            "a subquery gives {} columns where IN has {}",
            items.len(),
            values.len()
        );
        if !plan.is_correlated() && items.len() == 1 && !self.holds_ids(&plan, &items[0])? {
            return logic::in_rows(values.remove(0), self.values_of(plan, &items[0])?, items[0].ty.clone())
                .map(Some);
        }
        let (rows, mut conditions, items) = matched_on(plan, items)?;
        for (value, item) in values.into_iter().zip(items) {
            conditions.push(logic::equal(self.before_groups("WHERE", value)?, item)?);
        }
        self.subqueries.push((rows, JoinKind::Semi, conditions));
        Ok(None)
    }
}

/// Leaves out the last steps of a query, where they cannot change whether it has a row.
fn any_row(plan: Plan) -> Plan {
    match plan {
        Plan::Project { input, .. }
        | Plan::Sort { input, .. }
        | Plan::Limit { input, skip: 0, count: 1.. } => any_row(*input),
        Plan::Aggregate { input, keys, .. } if !keys.is_empty() => any_row(*input),
        other => other,
    }
}

/// The rows and conditions of a subquery after `IN`, and its selected `items` in terms of those rows.
fn matched_on(plan: Plan, items: Vec<Scalar>) -> Result<(Plan, Vec<Scalar>, Vec<Scalar>)> {
    let is_correlated = plan.is_correlated();
    let (plan, items) = match plan {
        Plan::Project { input, columns } if is_correlated => {
            (*input, columns.into_iter().map(|column| column.1).collect())
        }
        plan => (plan, items),
    };
    let (rows, conditions) = decorrelated(plan)?;
    Ok((rows, conditions, items))
}

/// The rows of a subquery, and the conditions that tie them to a row of the query around it.
fn decorrelated(plan: Plan) -> Result<(Plan, Vec<Scalar>)> {
    let (rows, conditions) = match plan {
        Plan::Filter { input, conditions } => (*input, conditions),
        other => (other, Vec::new()),
    };
    if rows.is_correlated() {
        refuse!("{CORRELATED}");
    }
    Ok((rows, conditions))
}
