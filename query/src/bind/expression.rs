//! Names and operators.

use anyhow::{Result, bail, ensure};
use sqlparser::ast::{
    AccessExpr, BinaryOperator as Op, CastKind, CeilFloorKind, DateTimeField, Expr, Subscript,
    TrimWhereField, UnaryOperator, ValueWithSpan,
};
use warptrace_analysis::short_name;

use super::literals::{cast_to, literal};
use super::scope::{Block, find, same, unknown_column};
use crate::errors::{excerpt, refuse};
use crate::scalar::kernels::{by_row, owned};
use crate::scalar::logic::{self, compare, not_if};
use crate::scalar::{Comparison, Scalar, Type, functions, numbers, text};

/// Deeper expressions would overflow the stack.
const MAX_DEPTH: usize = 200;

impl Block<'_, '_> {
    pub fn expression(&mut self, expr: &Expr) -> Result<Scalar> {
        self.depth += 1;
        ensure!(
            self.depth <= MAX_DEPTH,
            "an expression nests more than {MAX_DEPTH} deep. For many values, use IN"
        );
        let value = self.node(expr);
        self.depth -= 1;
        value
    }

    pub fn expressions<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Scalar>> {
        exprs.into_iter().map(|expr| self.expression(expr)).collect()
    }

    fn node(&mut self, expr: &Expr) -> Result<Scalar> {
        match expr {
            Expr::Identifier(name) => self.column(None, &name.value),
            Expr::CompoundIdentifier(names) if names.len() == 2 => {
                self.column(Some(&names[0].value), &names[1].value)
            }
            Expr::CompoundFieldAccess { root, access_chain } => self.item(expr, root, access_chain),
            Expr::Value(value) => literal(&value.value, self.binder.parameters),
            Expr::Nested(inner) => self.expression(inner),
            Expr::UnaryOp { op, expr: operand } => self.unary(*op, operand),
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                expr,
                data_type,
                array: false,
                format: None,
            } => cast_to(self.expression(expr)?, data_type),
            Expr::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_ref().map(|operand| self.expression(operand)).transpose()?;
                let mut branches = Vec::new();
                for when in conditions {
                    let mut condition = self.expression(&when.condition)?;
                    if let Some(operand) = &operand {
                        condition = self.equal(operand.clone(), condition)?;
                    }
                    branches.push((condition, self.expression(&when.result)?));
                }
                let otherwise = else_result.as_ref().map(|result| self.expression(result)).transpose()?;
                logic::case(branches, otherwise.unwrap_or(Scalar::null(Type::Null)))
            }
            Expr::Function(function) => self.call(function),
            Expr::Subquery(query) => self.scalar_subquery(query),
            Expr::Exists { subquery, negated } => not_if(*negated, self.exists(subquery)?),
            Expr::InSubquery { expr, subquery, negated } => {
                not_if(*negated, self.in_subquery(expr, subquery)?)
            }
            Expr::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.function("floor", [&**expr])
            }
            Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.function("ceil", [&**expr])
            }
            Expr::Position { expr, r#in } => self.function("strpos", [&**r#in, &**expr]),
            Expr::Substring { expr, substring_from: Some(first), substring_for, .. } => {
                self.function("substr", [&**expr, &**first].into_iter().chain(substring_for.as_deref()))
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    Some(TrimWhereField::Both) | None => "trim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.function(name, [&**expr].into_iter().chain(characters))
            }
            _ => self.predicate(expr),
        }
    }

    fn predicate(&mut self, expr: &Expr) -> Result<Scalar> {
        let mut is = |operand: &Expr, truth: bool| {
            compare(
                Comparison::NotDistinct,
                logic::condition(self.expression(operand)?)?,
                Scalar::boolean(truth),
            )
        };
        match expr {
            Expr::IsTrue(operand) => is(operand, true),
            Expr::IsFalse(operand) => is(operand, false),
            Expr::IsNotTrue(operand) => logic::not(is(operand, true)?),
            Expr::IsNotFalse(operand) => logic::not(is(operand, false)?),
            Expr::IsNull(operand) | Expr::IsUnknown(operand) => logic::is_null(self.expression(operand)?),
            Expr::IsNotNull(operand) | Expr::IsNotUnknown(operand) => {
                logic::not(logic::is_null(self.expression(operand)?)?)
            }
            Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
                let alike =
                    compare(Comparison::NotDistinct, self.expression(left)?, self.expression(right)?)?;
                not_if(matches!(expr, Expr::IsDistinctFrom(..)), alike)
            }
            Expr::Between { expr, negated, low, high } => {
                let value = self.expression(expr)?;
                let above = compare(Comparison::GreaterOrEqual, value.clone(), self.expression(low)?)?;
                let below = compare(Comparison::LessOrEqual, value, self.expression(high)?)?;
                not_if(*negated, logic::and(above, below)?)
            }
            Expr::InList { expr, list, negated } => {
                let value = self.expression(expr)?;
                let items = self.expressions(list)?;
                let found = match &items[..] {
                    [only] => self.equal(value, only.clone())?,
                    _ => self.in_any_form(value, |value| logic::in_list(value, items.clone()))?,
                };
                not_if(*negated, found)
            }
            Expr::Like { negated, any: false, expr: value, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: value, pattern, escape_char } => {
                let escape = escape_char.as_ref().map(escape).transpose()?;
                let ignore_case = matches!(expr, Expr::ILike { .. });
                not_if(
                    *negated,
                    text::like(self.expression(value)?, &self.expression(pattern)?, escape, ignore_case)?,
                )
            }
            _ => refuse!("{} is not supported", excerpt(expr)),
        }
    }

    fn function<'e>(&mut self, name: &str, arguments: impl IntoIterator<Item = &'e Expr>) -> Result<Scalar> {
        functions::call(name, &self.expressions(arguments)?)
    }

    /// A column of the tables, or else an alias, or else a column of a query around this one.
    pub fn column(&mut self, table: Option<&str>, name: &str) -> Result<Scalar> {
        let alias = self.aliases.iter().rposition(|alias| table.is_none() && same(&alias.0.value, name));
        let own = find(&self.fields, table, name)?.map(|place| self.fields[place].value.clone());
        let is_hidden =
            |own: &Scalar| alias.is_some() && self.having.as_ref().is_some_and(|keys| !keys.contains(own));
        if let Some(own) = own.filter(|own| !is_hidden(own)) {
            return Ok(own);
        }
        if let Some(place) = alias {
            // An alias's own expression sees only the aliases before it.
            let later = self.aliases.split_off(place);
            let having = self.having.take();
            let value = self.expression(later[0].1);
            self.having = having;
            self.aliases.extend(later);
            return value;
        }
        for fields in self.binder.outer.iter().rev() {
            if let Some(place) = find(fields, table, name)? {
                return Ok(fields[place].value.clone());
            }
        }
        Err(unknown_column(&self.fields, table, name))
    }

    /// `list[place]` or `table.list[place]`.
    fn item(&mut self, whole: &Expr, root: &Expr, chain: &[AccessExpr]) -> Result<Scalar> {
        use AccessExpr::{Dot, Subscript as At};
        let (list, index) = match (root, chain) {
            (_, [At(Subscript::Index { index })]) => (self.expression(root)?, index),
            (Expr::Identifier(table), [Dot(Expr::Identifier(name)), At(Subscript::Index { index })]) => {
                (self.column(Some(&table.value), &name.value)?, index)
            }
            _ => refuse!("{} is not supported", excerpt(whole)),
        };
        if !matches!(list.ty, Type::List(_)) {
            refuse!("`[]` needs a list, not {}", list.ty);
        }
        functions::call("list_extract", &[list, self.expression(index)?])
    }

    fn unary(&mut self, op: UnaryOperator, operand: &Expr) -> Result<Scalar> {
        let value = self.expression(operand)?;
        match op {
            UnaryOperator::Not => logic::not(value),
            UnaryOperator::Plus if value.ty.is_number() => Ok(value),
            UnaryOperator::Minus => match value.as_integer() {
                Some(integer) if matches!(operand, Expr::Value(_)) => Ok(Scalar::integer(-integer)),
                _ => numbers::negate(value),
            },
            UnaryOperator::BitwiseNot => numbers::complement(value, is_made_of_literals(operand)),
            _ => refuse!("the operator `{op}` is not supported here"),
        }
    }

    fn binary(&mut self, left: &Expr, op: &Op, right: &Expr) -> Result<Scalar> {
        if let Expr::BinaryOp { op: first, .. } = left
            && is_bitwise(op)
            && is_bitwise(first)
            && first != op
        {
            bail!("C and SQL differ on whether `{first}` or `{op}` comes first. Add parentheses");
        }
        let (left, right) = (self.expression(left)?, self.expression(right)?);
        match op {
            Op::And => logic::and(left, right),
            Op::Or => logic::or(left, right),
            Op::Eq => self.equal(left, right),
            Op::NotEq => logic::not(self.equal(left, right)?),
            Op::Lt => compare(Comparison::Less, left, right),
            Op::LtEq => compare(Comparison::LessOrEqual, left, right),
            Op::Gt => compare(Comparison::Greater, left, right),
            Op::GtEq => compare(Comparison::GreaterOrEqual, left, right),
            Op::Plus => numbers::add(left, right),
            Op::Minus => numbers::subtract(left, right),
            Op::Multiply => numbers::multiply(left, right),
            Op::Divide => numbers::divide(left, right),
            Op::DuckIntegerDivide => numbers::divide_integers(left, right),
            Op::Modulo => numbers::remainder(left, right),
            Op::BitwiseAnd => numbers::bitwise("&", left, right, |a, b| a & b),
            Op::BitwiseOr => numbers::bitwise("|", left, right, |a, b| a | b),
            Op::PGBitwiseShiftLeft => numbers::shift_left(left, right),
            Op::PGBitwiseShiftRight => numbers::shift_right(left, right),
            Op::StringConcat => text::join(left, right),
            Op::PGRegexMatch => text::regexp_matches(left, &right, false),
            Op::PGRegexNotMatch => logic::not(text::regexp_matches(left, &right, false)?),
            Op::BitwiseXor => {
                bail!("`^` means one thing in C and another in SQL. Use `xor(a, b)` or `pow(a, b)`")
            }
            _ => refuse!("the operator `{op}` is not supported"),
        }
    }

    fn equal(&self, left: Scalar, right: Scalar) -> Result<Scalar> {
        match (left.as_text(), right.as_text()) {
            (None, Some(_)) => self.in_any_form(left, |name| logic::equal(name, right.clone())),
            (Some(_), None) => self.equal(right, left),
            _ => logic::equal(left, right),
        }
    }

    /// Tables show demangled names without their parameters, so such a name also passes a test in that form.
    fn in_any_form(&self, value: Scalar, test: impl Fn(Scalar) -> Result<Scalar>) -> Result<Scalar> {
        if !self.binder.is_symbol(&value) {
            return test(value);
        }
        let short =
            by_row("short name", vec![value.clone()], Type::Text, |row| Ok(owned(&short_name(row.text(0)))))?;
        logic::or(test(value)?, test(short)?)
    }
}

fn is_bitwise(op: &Op) -> bool {
    matches!(op, Op::BitwiseAnd | Op::BitwiseOr | Op::PGBitwiseShiftLeft | Op::PGBitwiseShiftRight)
}

fn is_made_of_literals(expr: &Expr) -> bool {
    match expr {
        Expr::Value(_) => true,
        Expr::Nested(inner) | Expr::UnaryOp { expr: inner, .. } => is_made_of_literals(inner),
        Expr::BinaryOp { left, right, .. } => is_made_of_literals(left) && is_made_of_literals(right),
        _ => false,
    }
}

fn escape(value: &ValueWithSpan) -> Result<char> {
    let text = value.value.clone().into_string().unwrap_or_default();
    let Ok(character) = text.parse() else { bail!("ESCAPE needs one character") };
    Ok(character)
}
