//! Comparisons and conditions, in SQL's logic of true, false and null.

use anyhow::Result;
use polars::prelude::*;

use super::casts::{cast, unify};
use super::{ColumnId, Comparison, Function, Node, Scalar, Type};
use crate::errors::refuse;

/// A number counts as true unless it is zero.
pub fn condition(value: Scalar) -> Result<Scalar> {
    cast(value, &Type::Boolean)
}

pub fn compare(comparison: Comparison, left: Scalar, right: Scalar) -> Result<Scalar> {
    let sides = unify(vec![left, right])?;
    comparable(&sides[0])?;
    Scalar::call(Function::Compare(comparison), sides, Type::Boolean)
}

/// Polars and DuckDB order lists differently.
pub fn comparable(value: &Scalar) -> Result<()> {
    if matches!(value.ty, Type::List(_)) {
        refuse!("lists cannot be compared or sorted. Take an item, as in `lines[1]`");
    }
    Ok(())
}

pub fn equal(left: Scalar, right: Scalar) -> Result<Scalar> {
    compare(Comparison::Equal, left, right)
}

pub fn is_positive(value: Scalar) -> Result<Scalar> {
    compare(Comparison::Greater, value, Scalar::integer(0))
}

pub fn and(left: Scalar, right: Scalar) -> Result<Scalar> {
    Scalar::call(Function::And, vec![condition(left)?, condition(right)?], Type::Boolean)
}

pub fn or(left: Scalar, right: Scalar) -> Result<Scalar> {
    let (left, right) = (condition(left)?, condition(right)?);
    // A recipe's `$kernel IS NULL OR kernel = $kernel` then reads no column.
    if left == Scalar::boolean(true) {
        return Ok(left);
    }
    Scalar::call(Function::Or, vec![left, right], Type::Boolean)
}

/// True if any is. The tree is balanced, so that a long list does not nest deeply.
pub fn any(mut terms: Vec<Scalar>) -> Result<Scalar> {
    if terms.len() <= 1 {
        return Ok(terms.pop().unwrap_or(Scalar::boolean(false)));
    }
    let second_half = terms.split_off(terms.len() / 2);
    or(any(terms)?, any(second_half)?)
}

pub fn not(value: Scalar) -> Result<Scalar> {
    Scalar::call(Function::Not, vec![condition(value)?], Type::Boolean)
}

pub fn not_if(negated: bool, value: Scalar) -> Result<Scalar> {
    if negated { not(value) } else { Ok(value) }
}

pub fn is_null(value: Scalar) -> Result<Scalar> {
    Scalar::call(Function::IsNull, vec![value], Type::Boolean)
}

pub fn case(branches: Vec<(Scalar, Scalar)>, otherwise: Scalar) -> Result<Scalar> {
    let (conditions, mut results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
    results.push(otherwise);
    let mut conditions = conditions.into_iter();
    let mut arguments = Vec::new();
    for result in unify(results)? {
        arguments.extend(conditions.next().map(condition).transpose()?);
        arguments.push(result);
    }
    let ty = arguments[arguments.len() - 1].ty.clone();
    Scalar::call(Function::Case, arguments, ty)
}

/// The value where the condition holds, and else null.
pub fn only_if(condition: Scalar, value: Scalar) -> Result<Scalar> {
    case(vec![(condition, value)], Scalar::null(Type::Null))
}

pub fn coalesce(values: Vec<Scalar>) -> Result<Scalar> {
    let values = unify(values)?;
    let ty = values[0].ty.clone();
    Scalar::call(Function::Coalesce, values, ty)
}

/// `greatest` or `least`, which pass over nulls.
pub fn extreme(beats: Comparison, values: Vec<Scalar>) -> Result<Scalar> {
    let mut values = unify(values)?;
    if values.len() == 1 {
        return Ok(values.remove(0));
    }
    let second = extreme(beats, values.split_off(values.len() / 2))?;
    let first = extreme(beats, values)?;
    let second_wins = compare(beats, second.clone(), first.clone())?;
    coalesce(vec![only_if(second_wins, second.clone())?, first, second])
}

pub fn in_list(value: Scalar, items: Vec<Scalar>) -> Result<Scalar> {
    let mut all = unify([vec![value], items].concat())?;
    let value = all.remove(0);
    let mut constants = Series::new_empty(PlSmallStr::EMPTY, &value.ty.stored());
    let mut tests = Vec::new();
    for item in all {
        match &item.node {
            Node::Constant(constant) => drop(constants.append(constant)?),
            _ => tests.push(equal(value.clone(), item)?),
        }
    }
    if !constants.is_empty() {
        let name = format!("in {:?}", constants.rechunk().iter().collect::<Vec<_>>());
        tests.push(in_set(name, value, &constants)?);
    }
    any(tests)
}

/// `value IN (the rows of a subquery)`.
pub fn in_rows(value: Scalar, rows: Series, ty: Type) -> Result<Scalar> {
    let id = ColumnId::fresh();
    let [value, item] = &unify(vec![value, Scalar::column(id, ty)])?[..] else { unreachable!() };
    let items = item.evaluate(&rows.with_name(id.name()).into_frame())?;
    in_set(format!("in {id:?}"), value.clone(), &items)
}

/// Null, not false, if the value or any item is null. Nothing is in an empty set, not even null.
fn in_set(name: String, value: Scalar, items: &Series) -> Result<Scalar> {
    comparable(&value)?;
    if items.is_empty() {
        return Ok(Scalar::boolean(false));
    }
    let set = items.drop_nulls().unique()?.implode()?.into_series();
    let found = Scalar::kernel(name, vec![value], Type::Boolean, move |columns| {
        Ok(is_in(&columns[0], &set, false)?.into_series())
    })?;
    if items.has_nulls() { or(found, Scalar::null(Type::Boolean)) } else { Ok(found) }
}
