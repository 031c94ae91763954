//! Groups.

use anyhow::Result;
use polars::prelude::*;

use super::rows::{Rows, sort_options};
use crate::plan::{Aggregate, Reduce};
use crate::scalar::{ColumnId, Scalar, Type};
use crate::tables::WEIGHT;

/// Whether the aggregate can be worked out from rows that each stand for several.
pub fn can_weigh(aggregate: &Aggregate) -> bool {
    !matches!(aggregate.function, Reduce::BitXor | Reduce::Variance(_) | Reduce::Collect { .. })
}

pub fn aggregate(
    rows: Rows,
    keys: &[(ColumnId, Scalar)],
    aggregates: &[(ColumnId, Aggregate)],
) -> Result<Rows> {
    let mut inputs = keys.to_vec();
    let mut input = |value: &Scalar| {
        let known = inputs[keys.len()..].iter().find(|input| input.1 == *value).map(|input| input.0);
        let id = known.unwrap_or_else(ColumnId::fresh);
        inputs.extend(known.is_none().then(|| (id, value.clone())));
        col(id.name())
    };
    let mut reductions = Vec::new();
    for (id, aggregate) in aggregates {
        reductions.push(reduction(aggregate, rows.weighted, &mut input).alias(id.name()));
    }
    let frame = rows.select(inputs).frame;
    if !keys.is_empty() {
        let keys: Vec<_> = keys.iter().map(|key| col(key.0.name())).collect();
        return Ok(Rows::of(frame.group_by(keys).agg(reductions)));
    }
    reductions.push(len().alias(ColumnId::fresh().name()));
    Ok(Rows::of(frame.select(reductions)))
}

fn reduction(aggregate: &Aggregate, weighted: bool, input: &mut impl FnMut(&Scalar) -> Expr) -> Expr {
    let weighted = weighted && !aggregate.distinct;
    let ty = aggregate.ty();
    let mut values = input(&aggregate.argument);
    if let Reduce::Collect { keep, order } = &aggregate.function {
        let keep = input(keep);
        values = values.filter(keep.clone());
        if !order.is_empty() {
            let by: Vec<_> = order.iter().map(|key| input(&key.value).filter(keep.clone())).collect();
            values = values.sort_by(by, sort_options(order));
        }
        return if aggregate.distinct { values.unique_stable() } else { values }.implode(true);
    }
    if aggregate.distinct {
        values = values.drop_nulls();
        if aggregate.function == Reduce::Count {
            return values.n_unique().cast(ty.stored());
        }
        values = values.unique();
    }
    match aggregate.function {
        Reduce::Count if weighted => {
            (values.is_not_null().cast(DataType::UInt64) * col(WEIGHT)).sum().cast(ty.stored())
        }
        Reduce::Count => values.count().cast(ty.stored()),
        Reduce::Sum if weighted => (values * col(WEIGHT).cast(ty.stored())).sum(),
        Reduce::Sum => values.sum(),
        Reduce::Min => values.min(),
        Reduce::Max => values.max(),
        Reduce::BitAnd => values.bitwise_and(),
        Reduce::BitOr => values.bitwise_or(),
        Reduce::BitXor => values.bitwise_xor(),
        Reduce::Variance(correction) => values.var(correction).cast(Type::Double.stored()),
        Reduce::Collect { .. } => unreachable!("lists are made above"),
    }
}
