//! The launches that a simple query can see, so that the files of the others need not be opened.

use std::ops::Range;

use sqlparser::ast::{BinaryOperator as Op, Expr, Query, SetExpr};

use crate::arithmetic::as_number;
use crate::shape::column;

pub const ALL: Range<u32> = 0..u32::MAX;

/// What the WHERE of a query with one SELECT and one table leaves of the column `launch`.
pub fn wanted(query: &Query) -> Range<u32> {
    match &*query.body {
        SetExpr::Select(select) if matches!(&select.from[..], [from] if from.joins.is_empty()) => {
            select.selection.as_ref().and_then(bounds).unwrap_or(ALL)
        }
        _ => ALL,
    }
}

fn bounds(condition: &Expr) -> Option<Range<u32>> {
    let id = |expr: &Expr| as_number(expr)?.parse::<u32>().ok().filter(|&id| id < u32::MAX);
    let is_launch = |expr: &Expr| column(expr) == Some("launch");
    Some(match condition {
        Expr::Nested(inner) => bounds(inner)?,
        Expr::BinaryOp { left, op: Op::And, right } => {
            let [left, right] = [left, right].map(|side| bounds(side).unwrap_or(ALL));
            left.start.max(right.start)..left.end.min(right.end)
        }
        Expr::BinaryOp { left, op, right } if is_launch(left) => match (op, id(right)?) {
            (Op::Eq, id) => id..id + 1,
            (Op::Lt | Op::LtEq, id) => 0..id + 1,
            (Op::Gt | Op::GtEq, id) => id..u32::MAX,
            _ => ALL,
        },
        Expr::Between { expr, negated: false, low, high } if is_launch(expr) => id(low)?..id(high)? + 1,
        Expr::InList { expr, list, negated: false } if is_launch(expr) => {
            let ids: Vec<u32> = list.iter().map(id).collect::<Option<_>>()?;
            *ids.iter().min()?..ids.iter().max()? + 1
        }
        _ => ALL,
    })
}
