//! Moves each condition as near to the tables as keeps its meaning. A condition on a scan can skip files, and one
//! between the two sides of a join can be its key.

use std::rc::Rc;

use super::{JoinKind, Plan};
use crate::scalar::{ColumnId, ColumnSet, Scalar};

/// The plan, filtered by `conditions`.
pub fn push_down(plan: Plan, conditions: Vec<Scalar>) -> Plan {
    let below = |input: Box<Plan>, conditions| Box::new(push_down(*input, conditions));
    match plan {
        Plan::Filter { input, conditions: own } => push_down(*input, [own, conditions].concat()),
        Plan::Project { input, columns } => {
            let (passed, kept) = through(&columns, conditions);
            Plan::Project { input: below(input, passed), columns }.filter(kept)
        }
        Plan::Aggregate { input, keys, aggregates } => {
            let (passed, kept) =
                if keys.is_empty() { (Vec::new(), conditions) } else { through(&keys, conditions) };
            Plan::Aggregate { input: below(input, passed), keys, aggregates }.filter(kept)
        }
        Plan::Unnest { input, item, list } => {
            let (passed, kept) = within(&input.outputs(), conditions);
            Plan::Unnest { input: below(input, passed), item, list }.filter(kept)
        }
        Plan::Join { left, right, kind: JoinKind::Inner, conditions: own } => {
            let (on_left, rest) = within(&left.outputs(), [own, conditions].concat());
            let (on_right, rest) = within(&right.outputs(), rest);
            push_down(*left, on_left).join(push_down(*right, on_right), JoinKind::Inner, rest)
        }
        Plan::Join { left, right, kind: JoinKind::Full, conditions: own } => push_down(*left, Vec::new())
            .join(push_down(*right, Vec::new()), JoinKind::Full, own)
            .filter(conditions),
        // The others keep every left row, or judge it, whatever their own conditions say of it.
        Plan::Join { left, right, kind, conditions: own } => {
            let (on_left, kept) = within(&left.outputs(), conditions);
            let (on_right, own) = within(&right.outputs(), own);
            push_down(*left, on_left).join(push_down(*right, on_right), kind, own).filter(kept)
        }
        Plan::Sort { input, keys } => Plan::Sort { input: below(input, conditions), keys },
        Plan::Union(inputs) => {
            Plan::Union(inputs.into_iter().map(|input| push_down(input, conditions.clone())).collect())
        }
        Plan::Window { input, over, functions } => {
            push_down(*input, Vec::new()).window(over, functions).filter(conditions)
        }
        Plan::Limit { input, skip, count } => {
            push_down(*input, Vec::new()).limit(skip, count).filter(conditions)
        }
        Plan::Shared(shared) => match Rc::try_unwrap(shared) {
            Ok(only_use) if only_use.rows.get().is_none() => push_down(only_use.plan, conditions),
            Ok(held) => Plan::Shared(Rc::new(held)).filter(conditions),
            Err(shared) => Plan::Shared(shared).filter(conditions),
        },
        Plan::Scan { .. } | Plan::Values { .. } => plan.filter(conditions),
    }
}

/// The conditions that read only these columns, and the others.
fn within(columns: &ColumnSet, conditions: Vec<Scalar>) -> (Vec<Scalar>, Vec<Scalar>) {
    conditions.into_iter().partition(|condition| condition.columns().is_subset(columns))
}

/// The conditions that read only columns which a step merely renames, under their old names, and the others.
fn through(columns: &[(ColumnId, Scalar)], conditions: Vec<Scalar>) -> (Vec<Scalar>, Vec<Scalar>) {
    let renamed = || columns.iter().filter(|(_, value)| value.arguments().is_empty());
    let (passed, kept) = within(&renamed().map(|column| column.0).collect(), conditions);
    let old_name =
        |part: &Scalar| Some(renamed().find(|column| part.as_column() == Some(column.0))?.1.clone());
    (passed.iter().map(|condition| condition.replace(&old_name)).collect(), kept)
}
