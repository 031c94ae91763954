//! Tables and joins.

use anyhow::{Context, Result, ensure};
use polars::prelude::*;
use sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, JoinConstraint, JoinOperator, TableAlias, TableFactor,
};

use super::scope::{Binder, Field, Reach, Relation, find, same, unknown_column};
use crate::errors::{excerpt, no_such, refuse};
use crate::plan::{JoinKind, Plan, TRACE};
use crate::scalar::{ColumnId, Scalar, Type, logic};
use crate::tables::catalog;

/// The most rows of `range`.
const MAX_RANGE: usize = 10_000_000;

impl Binder<'_> {
    pub fn from(&mut self, tables: &[ast::TableWithJoins]) -> Result<Relation> {
        let Some((first, others)) = tables.split_first() else {
            return Ok(
                values(vec![("", Series::new(PlSmallStr::EMPTY, [true]), Type::Boolean)])?.without_fields()
            );
        };
        let mut all = self.joined(first)?;
        for next in others {
            let next = self.joined(next)?;
            all = self.join(all, next, &JoinOperator::CrossJoin(JoinConstraint::None))?;
        }
        Ok(all)
    }

    fn joined(&mut self, tables: &ast::TableWithJoins) -> Result<Relation> {
        let mut all = self.table(&tables.relation)?;
        for join in &tables.joins {
            // The parser takes the keyword of `a POSITIONAL JOIN b` for an alias.
            if join.global || all.fields.iter().any(|field| field.is_of("positional")) {
                refuse!("this kind of join is not supported");
            }
            let next = self.table(&join.relation)?;
            all = self.join(all, next, &join.join_operator)?;
        }
        Ok(all)
    }

    fn table(&mut self, table: &TableFactor) -> Result<Relation> {
        match table {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version: None,
                with_ordinality: false,
                partitions,
                json_path: None,
                sample: None,
                index_hints,
            } if with_hints.is_empty() && partitions.is_empty() && index_hints.is_empty() => {
                let name = single(name)?;
                let relation = match args {
                    None => self.named_table(name)?,
                    Some(ast::TableFunctionArgs { args, settings: None }) => self.range(name, args)?,
                    Some(_) => refuse!("{} is not supported", excerpt(table)),
                };
                relation.called(name).aliased(alias.as_ref())
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                self.query(subquery)?.aliased(alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => self.joined(table_with_joins),
            _ => refuse!("{} is not supported as a table", excerpt(table)),
        }
    }

    fn named_table(&mut self, name: &str) -> Result<Relation> {
        if let Some((_, relation)) = self.named.iter().rfind(|named| same(&named.0, name)) {
            let Relation { plan, fields } = relation.clone();
            return Ok(self.project(plan, fields));
        }
        let Some(table) = catalog::tables().iter().find(|table| same(table.name, name)) else {
            let own = self.named.iter().map(|named| named.0.as_str());
            let error = no_such("table", name, catalog::tables().iter().map(|table| table.name).chain(own));
            return Err(anyhow::anyhow!("{error}. `warptrace query --list` shows all"));
        };
        let own = table
            .columns
            .iter()
            .map(|column| (column.name, Type::named(&column.type_name), !catalog::is_by_name(column)));
        let mut columns = Vec::new();
        let mut fields = Vec::new();
        for (name, ty, in_star) in [(TRACE, Type::Text, self.shows_trace)].into_iter().chain(own) {
            let id = ColumnId::fresh();
            self.hex.extend(catalog::is_hex(name).then_some(id));
            self.symbols.extend(catalog::is_symbol(table.name, name).then_some(id));
            columns.push((id, name));
            let reach = if in_star { Reach::Everywhere } else { Reach::ByName };
            fields.push(Field { reach, ..Field::new(name, Scalar::column(id, ty)) });
        }
        Ok(Relation { plan: Plan::Scan { table, columns }, fields })
    }

    /// `range` leaves out its end, and `generate_series` does not.
    fn range(&mut self, name: &str, arguments: &[FunctionArg]) -> Result<Relation> {
        let name = name.to_lowercase();
        if name != "range" && name != "generate_series" {
            refuse!("there is no table function `{name}`");
        }
        let mut numbers = Vec::new();
        for argument in arguments {
            let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument else {
                refuse!("`{name}` takes numbers")
            };
            numbers.push(self.constant(expr)?.as_integer().and_then(|number| i64::try_from(number).ok()));
        }
        let (start, end, step) = match numbers[..] {
            [Some(end)] => (0, end, 1),
            [Some(start), Some(end)] => (start, end, 1),
            [Some(start), Some(end), Some(step @ 1..)] => (start, end, step),
            _ => refuse!("`{name}` takes a start, an end and a step above 0, all constant"),
        };
        let all = (start..=end).step_by(step as usize).filter(|&number| number < end || name != "range");
        let all: Vec<i64> = all.take(MAX_RANGE + 1).collect();
        if all.len() > MAX_RANGE {
            refuse!("`{name}` can have at most {MAX_RANGE} rows");
        }
        values(vec![(&name, Series::new(PlSmallStr::EMPTY, all), Type::Int64)])
    }

    /// A value that needs no row.
    pub fn constant(&mut self, expr: &ast::Expr) -> Result<Scalar> {
        let value = self.block(Vec::new()).expression(expr)?;
        if !value.columns().is_empty() {
            refuse!("{} must be a constant", excerpt(expr));
        }
        Ok(Scalar::constant(value.evaluate(&DataFrame::empty_with_height(1))?, value.ty))
    }

    fn join(&mut self, left: Relation, right: Relation, operator: &JoinOperator) -> Result<Relation> {
        use JoinOperator::*;
        let (kind, constraint) = match operator {
            Join(on) | Inner(on) | CrossJoin(on) => (JoinKind::Inner, on),
            Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) => (JoinKind::Left, on),
            FullOuter(on) => (JoinKind::Full, on),
            Semi(on) | LeftSemi(on) => (JoinKind::Semi, on),
            Anti(on) | LeftAnti(on) => (JoinKind::Anti, on),
            _ => refuse!("this kind of join is not supported"),
        };
        let keeps_right = matches!(operator, Right(_) | RightOuter(_));
        let (mut fields, mut right_fields) = (left.fields, right.fields);
        let shared_names = match constraint {
            JoinConstraint::Using(names) => {
                names.iter().map(|name| Ok(single(name)?.to_owned())).collect::<Result<_>>()?
            }
            JoinConstraint::Natural => common_names(&fields, &right_fields)?,
            JoinConstraint::On(_) | JoinConstraint::None => Vec::new(),
        };
        let mut conditions = Vec::new();
        for name in shared_names {
            let place = |fields: &[Field]| {
                find(fields, None, &name)?.ok_or_else(|| unknown_column(fields, None, &name))
            };
            let (on_left, on_right) = (place(&fields)?, place(&right_fields)?);
            let sides = [fields[on_left].value.clone(), right_fields[on_right].value.clone()];
            conditions.push(logic::equal(sides[0].clone(), sides[1].clone())?);
            let value = match kind {
                JoinKind::Full => logic::coalesce(sides.into())?,
                _ => sides[usize::from(keeps_right)].clone(),
            };
            let merged = Field { table: None, value, ..fields[on_left].clone() };
            fields[on_left].reach = Reach::Qualified;
            right_fields[on_right].reach = Reach::Qualified;
            fields.insert(on_left, merged);
        }
        let both = [&fields[..], &right_fields].concat();
        if let JoinConstraint::On(condition) = constraint {
            let mut block = self.block(both.clone());
            let condition = block.expression(condition)?;
            conditions = logic::condition(block.before_groups("ON", condition)?)?.conjuncts();
            if !block.subqueries.is_empty() {
                refuse!("a subquery in ON cannot use the columns of the join");
            }
        }
        let fields = if matches!(kind, JoinKind::Semi | JoinKind::Anti) { fields } else { both };
        let (first, second) = if keeps_right { (right.plan, left.plan) } else { (left.plan, right.plan) };
        Ok(Relation { plan: first.join(second, kind, conditions), fields })
    }
}

fn single(name: &ast::ObjectName) -> Result<&str> {
    let [part] = &name.0[..] else { refuse!("{} has more parts than a name can have here", excerpt(name)) };
    Ok(&part.as_ident().context("a name is needed")?.value)
}

fn common_names(left: &[Field], right: &[Field]) -> Result<Vec<String>> {
    let is_shown = |field: &&Field| field.reach == Reach::Everywhere;
    let is_common =
        |field: &&Field| right.iter().filter(is_shown).any(|other| same(&other.name, &field.name));
    let names: Vec<_> =
        left.iter().filter(is_shown).filter(is_common).map(|field| field.name.clone()).collect();
    ensure!(!names.is_empty(), "the tables of a NATURAL JOIN have no column in common");
    Ok(names)
}

/// A table of these columns.
pub fn values(all: Vec<(&str, Series, Type)>) -> Result<Relation> {
    let height = all[0].1.len();
    let (mut ids, mut columns, mut fields) = (Vec::new(), Vec::new(), Vec::new());
    for (name, values, ty) in all {
        let id = ColumnId::fresh();
        ids.push(id);
        columns.push(values.with_name(id.name()).into_column());
        fields.push(Field::new(name, Scalar::column(id, ty)));
    }
    Ok(Relation { plan: Plan::Values { columns: ids, rows: DataFrame::new(height, columns)? }, fields })
}

impl Relation {
    fn without_fields(self) -> Self {
        Self { fields: Vec::new(), ..self }
    }

    fn called(mut self, table: &str) -> Self {
        self.fields.iter_mut().for_each(|field| field.table = Some(table.into()));
        self
    }

    pub fn aliased(mut self, alias: Option<&TableAlias>) -> Result<Self> {
        let Some(alias) = alias else { return Ok(self) };
        if alias.at.is_some() || alias.columns.iter().any(|column| column.data_type.is_some()) {
            refuse!("{} is not supported as an alias", excerpt(alias));
        }
        let mut shown = self.fields.iter_mut().filter(|field| field.reach == Reach::Everywhere);
        for column in &alias.columns {
            let field =
                shown.next().with_context(|| format!("`{}` names more columns than it has", alias.name))?;
            field.name = column.name.value.clone();
        }
        Ok(self.called(&alias.name.value))
    }
}
