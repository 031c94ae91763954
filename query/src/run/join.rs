//! Joins on any condition.
//!
//! Polars joins on equal keys, or pairs all rows. An inner join then tests the other conditions on each pair. The
//! other kinds must know which rows found no match, so they number their rows and hold them.

use anyhow::Result;
use polars::prelude::*;

use super::aggregate::aggregate;
use super::rows::{Rows, collect};
use crate::errors::plain;
use crate::plan::{JoinKind, Plan, read_by};
use crate::scalar::{ColumnId, ColumnSet, Scalar, Type};
use crate::tables::catalog;

/// Gives a side's rows, which may be merged if it says so.
type Side<'a> = &'a dyn Fn(&Plan, bool) -> Result<Rows>;

struct Conditions {
    /// Pairs of values that must be equal: of the left row, and of the right.
    keys: Vec<[Scalar; 2]>,
    others: Vec<Scalar>,
}

pub fn join(
    mut plans: [&Plan; 2],
    side: Side,
    kind: &JoinKind,
    conditions: &[Scalar],
    may_merge: bool,
) -> Result<Rows> {
    if matches!(kind, JoinKind::Inner) && is_large(plans[1]) && !is_large(plans[0]) {
        plans.reverse();
    }
    // Polars streams the side whose order it keeps, and holds the other. Otherwise it looks for the smaller.
    let order = if is_large(plans[1]) { MaintainOrderJoin::None } else { MaintainOrderJoin::Left };
    let columns = plans.map(Plan::outputs);
    let Conditions { keys, others } = split(conditions, &columns);
    let by_keys_alone = others.is_empty() && !keys.is_empty();
    let streams = by_keys_alone || matches!(kind, JoinKind::Inner);
    let left = side(plans[0], may_merge && streams && !matches!(kind, JoinKind::Full))?;
    let right = side(plans[1], false)?;
    let how = match kind {
        JoinKind::Inner => return Ok(on_keys(left, right, &keys, JoinType::Inner, order).having(&others)),
        JoinKind::Summarise(aggregates) if others.is_empty() => {
            let groups: Vec<_> = keys.iter().map(|[_, right]| (ColumnId::fresh(), right.clone())).collect();
            let keys = keys
                .iter()
                .zip(&groups)
                .map(|([left, _], (id, _))| [left.clone(), Scalar::column(*id, left.ty.clone())]);
            let keys: Vec<_> = keys.collect();
            return Ok(on_keys(left, aggregate(right, &groups, aggregates)?, &keys, JoinType::Left, order));
        }
        JoinKind::Left if by_keys_alone => JoinType::Left,
        JoinKind::Full if by_keys_alone => JoinType::Full,
        JoinKind::Semi if by_keys_alone => JoinType::Semi,
        JoinKind::Anti if by_keys_alone => JoinType::Anti,
        _ => return by_row_numbers(left, right, kind, &Conditions { keys, others }, order),
    };
    Ok(on_keys(left, right, &keys, how, order))
}

/// Whether a step may give as many rows as there are events.
fn is_large(plan: &Plan) -> bool {
    match plan {
        Plan::Scan { table, .. } => catalog::is_of_events(table.name),
        Plan::Aggregate { .. } | Plan::Limit { .. } => false,
        _ => plan.inputs().into_iter().any(is_large),
    }
}

fn split(all: &[Scalar], [left, right]: &[ColumnSet; 2]) -> Conditions {
    let is_of =
        |value: &Scalar, side: &ColumnSet| !value.columns().is_empty() && read_by([value]).is_subset(side);
    let mut conditions = Conditions { keys: Vec::new(), others: Vec::new() };
    for condition in all {
        match condition.as_equality() {
            Some((a, b)) if is_of(a, left) && is_of(b, right) => conditions.keys.push([a.clone(), b.clone()]),
            Some((a, b)) if is_of(b, left) && is_of(a, right) => conditions.keys.push([b.clone(), a.clone()]),
            _ => conditions.others.push(condition.clone()),
        }
    }
    conditions
}

/// With no keys, every pair of rows.
fn on_keys(left: Rows, right: Rows, keys: &[[Scalar; 2]], how: JoinType, order: MaintainOrderJoin) -> Rows {
    let weighted = left.weighted;
    let [(left, left_on), (right, right_on)] = [(left, 0), (right, 1)].map(|(rows, side)| {
        let values: Vec<_> = keys.iter().map(|pair| (ColumnId::fresh(), pair[side].clone())).collect();
        let on: Vec<_> = values.iter().map(|value| col(value.0.name())).collect();
        (rows.extend(values).frame, on)
    });
    let how = if keys.is_empty() { JoinType::Cross } else { how };
    let arguments =
        JoinArgs { coalesce: JoinCoalesce::KeepColumns, maintain_order: order, ..JoinArgs::new(how) };
    Rows { frame: left.join(right, left_on, right_on, arguments), weighted }
}

fn by_row_numbers(
    left: Rows,
    right: Rows,
    kind: &JoinKind,
    on: &Conditions,
    order: MaintainOrderJoin,
) -> Result<Rows> {
    let held = |rows: Rows| anyhow::Ok(Rows::of(collect(rows.frame).map_err(plain)?.lazy()));
    let numbered = |rows: Rows| {
        let id = ColumnId::fresh();
        anyhow::Ok((
            held(Rows::of(rows.frame.with_row_index(id.name(), None)))?,
            Scalar::column(id, Type::UInt64),
        ))
    };
    let (left, left_number) = numbered(left)?;
    let pairs =
        |right: Rows| on_keys(left.clone(), right, &on.keys, JoinType::Inner, order).having(&on.others);
    // Joins rows with what `matches` holds for their numbers.
    let look_up = |rows: &Rows, number: &Scalar, matches: Rows, aggregates: &[_], how| {
        let id = ColumnId::fresh();
        let groups = aggregate(matches, &[(id, number.clone())], aggregates)?;
        let keys = [[number.clone(), Scalar::column(id, Type::UInt64)]];
        anyhow::Ok(on_keys(rows.clone(), groups, &keys, how, MaintainOrderJoin::Left))
    };
    let (right, right_number) = match kind {
        JoinKind::Semi => return look_up(&left, &left_number, pairs(right), &[], JoinType::Semi),
        JoinKind::Anti => return look_up(&left, &left_number, pairs(right), &[], JoinType::Anti),
        JoinKind::Summarise(aggregates) => {
            return look_up(&left, &left_number, pairs(right), aggregates, JoinType::Left);
        }
        JoinKind::Full => numbered(right).map(|(rows, number)| (rows, Some(number)))?,
        JoinKind::Left | JoinKind::Inner => (right, None),
    };
    let mut matches = held(pairs(right.clone()))?;
    let schema = matches.frame.collect_schema()?;
    let mut parts = vec![matches.frame.clone()];
    for (rows, number) in [Some((&left, &left_number)), right_number.as_ref().map(|number| (&right, number))]
        .into_iter()
        .flatten()
    {
        let unmatched = look_up(rows, number, matches.clone(), &[], JoinType::Anti)?;
        parts.push(with_nulls(unmatched.frame, schema.clone()));
    }
    Ok(Rows::of(concat(parts, UnionArgs::default())?))
}

/// Gives the rows this schema, with nulls in the columns that they lack.
fn with_nulls(frame: LazyFrame, schema: SchemaRef) -> LazyFrame {
    let declared = schema.clone();
    let pad = move |batch: DataFrame| {
        let column = |(name, ty): (&PlSmallStr, &DataType)| {
            batch
                .column(name)
                .cloned()
                .unwrap_or_else(|_| Column::full_null(name.clone(), batch.height(), ty))
        };
        DataFrame::new(batch.height(), schema.iter().map(column).collect())
    };
    frame.map(pad, OptFlags::STREAMING, Some(Arc::new(move |_: &Schema| Ok(declared.clone()))), None)
}
