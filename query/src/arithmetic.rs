//! Rewrites a query's literals and arithmetic so that Polars gives the exact answer.
//!
//! Polars keeps a column's type through `+`, `-`, `*` and `sum`, so `uint32` and `uint64` would wrap. Adding a
//! 128-bit zero widens any integer, and leaves a float as it is. Polars has no shifts.

use std::ops::ControlFlow;

use anyhow::{Context, Result, bail};
use sqlparser::ast::{
    BinaryOperator as Op, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Query, UnaryOperator, Value,
    visit_expressions_mut,
};

use crate::parse::quoted;
use crate::shape::{called, is_count_of_rows};
use crate::tables::WEIGHT;

/// With `weighted`, each row stands for as many as its `WEIGHT` says.
pub fn make_exact(query: &mut Query, parameters: &[(String, String)], weighted: bool) -> Result<()> {
    let failure = visit_expressions_mut(query, |expr| {
        if weighted && is_count_of_rows(expr) {
            *expr = verbatim(format!("total({})", quoted(WEIGHT)));
        }
        rewrite(expr, parameters).err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
    });
    failure.break_value().map_or(Ok(()), Err)
}

/// Rewrites one node, whose operands are already done.
fn rewrite(expr: &mut Expr, parameters: &[(String, String)]) -> Result<()> {
    let is_sum = matches!(called(expr).as_deref(), Some("sum" | "total"));
    match expr {
        Expr::Value(value) => match &value.value {
            Value::SingleQuotedString(text) => *expr = string(text),
            Value::Number(digits, _) if digits.contains(['e', 'E']) => {
                *expr = verbatim(format!("CAST('{digits}' AS DOUBLE)"));
            }
            Value::Number(digits, _) if !digits.contains('.') => *expr = number(digits)?,
            Value::Placeholder(hex) if hex.starts_with("0x") => *expr = number(hex)?,
            Value::Placeholder(name) if name.starts_with(['$', ':', '?', '@']) => {
                let name = &name[1..];
                let given = parameters.iter().rfind(|parameter| parameter.0 == name);
                let (_, text) = given.with_context(|| format!("give `{name}` with --param {name}=VALUE"))?;
                *expr = parameter(text);
            }
            _ => {}
        },
        Expr::BinaryOp { left, op: Op::Plus | Op::Minus | Op::Multiply, right } => {
            // Polars works out constants in 128 bits, and can skip files only by a plain constant.
            let constant = as_number(left).is_some() && as_number(right).is_some();
            if !constant && !matches!(**left, Expr::BinaryOp { op: Op::Plus | Op::Minus | Op::Multiply, .. })
            {
                **left = widened(left);
            }
        }
        // With a negative mask, Polars would make an address above 2^63 null.
        Expr::BinaryOp { left, op: Op::BitwiseAnd, right } if matches!(**right, Expr::UnaryOp { .. }) => {
            **left = widened(left);
        }
        Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } if as_number(inner).is_none() => {
            **inner = widened(inner);
        }
        Expr::BinaryOp { left, op: op @ (Op::PGBitwiseShiftLeft | Op::PGBitwiseShiftRight), right } => {
            let is_bitwise =
                |side: &Expr| matches!(side, Expr::BinaryOp { op: Op::BitwiseAnd | Op::BitwiseOr, .. });
            if is_bitwise(left) || is_bitwise(right) {
                bail!("C and SQL differ on whether a shift or `&` comes first. Add parentheses");
            }
            let factor = match as_number(right).and_then(|bits| bits.parse::<u32>().ok()) {
                Some(bits @ ..63) => (1u64 << bits).to_string(),
                _ => format!("CAST(pow(2.0, {right}) AS HUGEINT)"),
            };
            *expr = verbatim(match op {
                Op::PGBitwiseShiftLeft => format!("(CAST({left} AS HUGEINT) * {factor})"),
                _ => format!("(({left}) // {factor})"),
            });
        }
        Expr::Function(function) if is_sum => {
            if let FunctionArguments::List(list) = &mut function.args
                && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(term))] = &mut list.args[..]
            {
                *term = widened(term);
            }
        }
        _ => {}
    }
    Ok(())
}

/// SQL that is printed as it is.
fn verbatim(sql: String) -> Expr {
    Expr::value(Value::Placeholder(sql))
}

fn widened(expr: &Expr) -> Expr {
    verbatim(format!("(({expr}) + CAST(0 AS HUGEINT))"))
}

fn string(text: &str) -> Expr {
    verbatim(format!("'{}'", text.replace('\'', "''")))
}

pub fn number(text: &str) -> Result<Expr> {
    let value =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
    let value = value.ok().with_context(|| format!("`{text}` is not a number of at most 64 bits"))?;
    Ok(match i64::try_from(value) {
        Ok(_) => Expr::value(Value::Number(value.to_string(), false)),
        Err(_) => verbatim(format!("CAST('{value}' AS UBIGINT)")),
    })
}

pub fn as_number(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(value) => {
            if let Value::Number(digits, _) = &value.value {
                Some(digits)
            } else {
                None
            }
        }
        _ => None,
    }
}

/// An integer if it reads as one, and else a string. Single quotes around it force a string.
fn parameter(text: &str) -> Expr {
    if let Some(inner) = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        return string(inner);
    }
    let negative = text.strip_prefix('-').and_then(|digits| number(digits).ok());
    let negative = negative.map(|digits| verbatim(format!("(-{digits})")));
    number(text).ok().or(negative).unwrap_or_else(|| string(text))
}
