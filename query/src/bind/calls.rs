//! Calls, and above all aggregates. Each aggregate of SQL is put together from the few that a plan has.

use anyhow::{Context, Result, bail, ensure};
use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};

use super::scope::Block;
use crate::errors::{excerpt, refuse};
use crate::plan::{Aggregate, Reduce, SortKey};
use crate::scalar::casts::cast;
use crate::scalar::kernels::{by_row, owned};
use crate::scalar::{ColumnId, Scalar, Type, functions, logic, numbers};

const AGGREGATES: &str = "count count_if sum avg mean min max bool_and bool_or bit_and bit_or bit_xor var_samp variance \
    var_pop stddev stddev_samp stddev_pop median quantile_cont quantile_disc list array_agg string_agg group_concat \
    listagg first last any_value arg_min arg_max min_by max_by";

/// A call, with its parts bound.
pub struct Call {
    pub name: String,
    pub arguments: Vec<Scalar>,
    /// The condition of `FILTER`.
    pub keep: Option<Scalar>,
    pub order: Vec<SortKey>,
    pub distinct: bool,
}

impl Block<'_, '_> {
    pub fn call(&mut self, function: &ast::Function) -> Result<Scalar> {
        let ast::Function {
            name,
            uses_odbc_syntax: false,
            parameters: FunctionArguments::None,
            args: FunctionArguments::List(list),
            filter,
            null_treatment: None,
            over,
            within_group,
        } = function
        else {
            refuse!("{} is not supported", excerpt(function))
        };
        let name = name.to_string().to_lowercase();
        let is_aggregate = AGGREGATES.split(' ').any(|known| known == name);
        let order = match (&list.clauses[..], &within_group[..]) {
            ([], []) => &[][..],
            ([FunctionArgumentClause::OrderBy(keys)], []) => keys,
            _ => refuse!("{} is not supported", excerpt(function)),
        };
        let mut arguments = Vec::new();
        for argument in &list.args {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => arguments.push(expr),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard)
                    if name == "count" && list.args.len() == 1 => {}
                _ => refuse!("{} is not supported as an argument", excerpt(argument)),
            }
        }

        let having = self.having.clone();
        if is_aggregate {
            self.having = None;
        }
        let call = Call {
            name,
            arguments: self.expressions(arguments)?,
            keep: filter.as_ref().map(|keep| logic::condition(self.expression(keep)?)).transpose()?,
            order: order.iter().map(|key| self.sort_key(key)).collect::<Result<_>>()?,
            distinct: list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
        };
        self.having = having;

        ensure!(
            is_aggregate || call.is_plain(),
            "`{}` is no aggregate, so it has no DISTINCT, FILTER or ORDER BY",
            call.name
        );
        match over {
            Some(window) => self.window(call, window),
            None if is_aggregate => call.compose(&mut |aggregate| self.aggregate(aggregate)),
            None if call.name == "unnest" => self.unnest(call),
            None => functions::call(&call.name, &call.arguments),
        }
    }

    pub fn sort_key(&mut self, key: &ast::OrderByExpr) -> Result<SortKey> {
        let value = self.expression(&key.expr)?;
        sort_key(value, key)
    }

    fn aggregate(&mut self, aggregate: Aggregate) -> Result<Scalar> {
        for input in aggregate.inputs() {
            self.before_groups("an aggregate", input.clone())?;
        }
        let known = self.aggregates.iter().find(|known| known.1 == aggregate).map(|known| known.0);
        let ty = aggregate.ty();
        let id = known.unwrap_or_else(|| {
            let id = self.result_column(&aggregate.function, &aggregate.argument);
            self.aggregates.push((id, aggregate));
            id
        });
        Ok(Scalar::column(id, ty))
    }

    /// The least of some addresses is an address, and their count is not.
    pub fn result_column(&mut self, function: &Reduce, argument: &Scalar) -> ColumnId {
        match function {
            Reduce::Count | Reduce::Sum | Reduce::Variance(_) => ColumnId::fresh(),
            _ => self.binder.column_for(argument).0,
        }
    }

    fn unnest(&mut self, call: Call) -> Result<Scalar> {
        let [list @ Scalar { ty: Type::List(item), .. }] = &call.arguments[..] else {
            refuse!("`unnest` needs a list")
        };
        let list = self.before_windows("`unnest`", list.clone())?;
        let (id, first) = self.unnest.get_or_insert_with(|| (ColumnId::fresh(), list.clone()));
        if *first != list {
            refuse!("a SELECT can `unnest` only one list");
        }
        Ok(Scalar::column(*id, (**item).clone()))
    }
}

/// Nulls come last, in either direction, unless the query says otherwise.
pub fn sort_key(value: Scalar, key: &ast::OrderByExpr) -> Result<SortKey> {
    if key.with_fill.is_some() {
        refuse!("WITH FILL is not supported");
    }
    ordered(value, &key.options)
}

pub fn ordered(value: Scalar, options: &ast::OrderByOptions) -> Result<SortKey> {
    logic::comparable(&value)?;
    Ok(SortKey {
        value,
        descending: options.asc == Some(false),
        nulls_first: options.nulls_first == Some(true),
    })
}

/// Gives the column that will hold an aggregate, of a group or of a window.
type Emit<'a> = &'a mut dyn FnMut(Aggregate) -> Result<Scalar>;

impl Call {
    fn is_plain(&self) -> bool {
        self.keep.is_none() && self.order.is_empty() && !self.distinct
    }

    /// An aggregate of the rows that `FILTER` keeps.
    fn reduce(&self, emit: Emit, function: Reduce, argument: Scalar) -> Result<Scalar> {
        let argument = match &self.keep {
            Some(keep) => logic::only_if(keep.clone(), argument)?,
            None => argument,
        };
        logic::comparable(&argument)?;
        let distinct = self.distinct && !matches!(function, Reduce::Min | Reduce::Max);
        emit(Aggregate { function, argument, distinct })
    }

    fn count(&self, emit: Emit, value: Scalar) -> Result<Scalar> {
        self.reduce(emit, Reduce::Count, value)
    }

    /// In SQL an aggregate of no values is null.
    fn or_null(&self, emit: Emit, function: Reduce, value: Scalar) -> Result<Scalar> {
        logic::only_if(
            logic::is_positive(self.count(emit, value.clone())?)?,
            self.reduce(emit, function, value)?,
        )
    }

    /// A list of the values in the rows where `needed` is not null. It is null if there are none.
    fn collect(&self, emit: Emit, value: &Scalar, needed: &[&Scalar], order: Vec<SortKey>) -> Result<Scalar> {
        logic::comparable(value)?;
        let mut keep = self.keep.clone().unwrap_or(Scalar::boolean(true));
        for &value in needed {
            keep = logic::and(keep, logic::not(logic::is_null(value.clone())?)?)?;
        }
        let any = logic::is_positive(emit(Aggregate::new(
            Reduce::Count,
            logic::only_if(keep.clone(), Scalar::boolean(true))?,
        ))?)?;
        let function = Reduce::Collect { keep, order };
        logic::only_if(any, emit(Aggregate { function, argument: value.clone(), distinct: self.distinct })?)
    }

    pub fn compose(&self, emit: Emit) -> Result<Scalar> {
        let name = self.name.as_str();
        let item =
            |list: Scalar, place: i128| functions::call("list_extract", &[list, Scalar::integer(place)]);
        let by = |value: &Scalar, descending| {
            logic::comparable(value)
                .map(|()| vec![SortKey { value: value.clone(), descending, nulls_first: false }])
        };
        match (name, &self.arguments[..]) {
            ("count", []) if !self.distinct => self.count(emit, Scalar::boolean(true)),
            ("count", [value]) => self.count(emit, value.clone()),
            ("sum", [value]) => self.or_null(emit, Reduce::Sum, numbers::summable(value.clone())?),
            ("count_if", [value]) => {
                self.or_null(emit, Reduce::Sum, numbers::summable(logic::condition(value.clone())?)?)
            }
            ("avg" | "mean", [value]) => {
                let term = numbers::summable(value.clone())?;
                numbers::divide(self.or_null(emit, Reduce::Sum, term.clone())?, self.count(emit, term)?)
            }
            ("max", [value @ Scalar { ty: Type::Double, .. }]) => {
                // Polars passes over NaN, which SQL puts above all numbers.
                let nans = logic::only_if(functions::call("isnan", &self.arguments)?, Scalar::boolean(true))?;
                let any = logic::is_positive(self.count(emit, nans)?)?;
                logic::case(
                    vec![(any, Scalar::double(f64::NAN))],
                    self.reduce(emit, Reduce::Max, value.clone())?,
                )
            }
            ("min", [value]) => self.reduce(emit, Reduce::Min, value.clone()),
            ("max", [value]) => self.reduce(emit, Reduce::Max, value.clone()),
            ("bool_and", [value]) => self.reduce(emit, Reduce::Min, logic::condition(value.clone())?),
            ("bool_or", [value]) => self.reduce(emit, Reduce::Max, logic::condition(value.clone())?),
            ("bit_and", [value]) => {
                self.or_null(emit, Reduce::BitAnd, numbers::integer(name, value.clone())?)
            }
            ("bit_or", [value]) => self.or_null(emit, Reduce::BitOr, numbers::integer(name, value.clone())?),
            ("bit_xor", [value]) => {
                self.or_null(emit, Reduce::BitXor, numbers::integer(name, value.clone())?)
            }
            ("var_samp" | "variance" | "var_pop" | "stddev" | "stddev_samp" | "stddev_pop", [value]) => {
                let value = numbers::double(name, value.clone())?;
                let variance =
                    self.reduce(emit, Reduce::Variance(u8::from(!name.ends_with("pop"))), value)?;
                if name.starts_with("var") { Ok(variance) } else { functions::call("sqrt", &[variance]) }
            }
            ("median", [value]) => self.quantile(emit, value, 0.5),
            ("quantile_cont" | "quantile_disc", [value, share]) => {
                let share = numbers::double(name, share.clone())?.value().and_then(|share| share.extract());
                let Some(share @ 0.0..=1.0) = share else { refuse!("`{name}` needs a constant from 0 to 1") };
                self.quantile(emit, value, share)
            }
            ("list" | "array_agg", [value]) => self.collect(emit, value, &[], self.order.clone()),
            ("first", [value]) => item(self.collect(emit, value, &[], self.order.clone())?, 1),
            ("last", [value]) if !self.distinct => {
                item(self.collect(emit, value, &[], self.order.clone())?, -1)
            }
            ("any_value", [value]) => item(self.collect(emit, value, &[value], self.order.clone())?, 1),
            ("arg_min" | "min_by" | "arg_max" | "max_by", [value, key]) => {
                let order = [by(key, name.contains("max"))?, self.order.clone()].concat();
                item(self.collect(emit, value, &[value, key], order)?, 1)
            }
            ("string_agg" | "group_concat" | "listagg", [value, separator @ ..]) if separator.len() <= 1 => {
                let separator = separator.first().map_or(Some(","), Scalar::as_text);
                let separator = separator.context("the separator must be constant text")?.to_owned();
                let texts =
                    self.collect(emit, &cast(value.clone(), &Type::Text)?, &[value], self.order.clone())?;
                by_row(format!("join with {separator}"), vec![texts], Type::Text, move |row| {
                    Ok(owned(&row.list(0).str()?.iter().flatten().collect::<Vec<_>>().join(&separator)))
                })
            }
            (_, arguments) if AGGREGATES.split(' ').any(|known| known == name) => {
                refuse!("there is no aggregate `{name}` of {} arguments", arguments.len())
            }
            _ => bail!("there is no window function `{name}` of {} arguments", self.arguments.len()),
        }
    }

    fn quantile(&self, emit: Emit, value: &Scalar, share: f64) -> Result<Scalar> {
        if !value.ty.is_integer() && value.ty != Type::Double {
            refuse!("`{}` needs integers or doubles, not {}", self.name, value.ty);
        }
        let order = vec![SortKey { value: value.clone(), descending: false, nulls_first: false }];
        let sorted = vec![self.collect(emit, value, &[value], order)?];
        let name = format!("{} {share}", self.name);
        if self.name == "quantile_disc" {
            return by_row(name, sorted, value.ty.clone(), move |row| {
                let count = row.list(0).len();
                let place = count - (count as f64 - count as f64 * share + 1e-9).floor() as usize;
                Ok(row.list(0).get(place.max(1) - 1)?.into_static())
            });
        }
        by_row(name, sorted, Type::Double, move |row| {
            let place = (row.list(0).len() - 1) as f64 * share;
            let at = |place: f64| row.list(0).get(place as usize)?.try_extract::<f64>();
            let (below, above) = (at(place.floor())?, at(place.ceil())?);
            Ok(if place.fract() == 0.0 {
                below
            } else {
                below * (1.0 - place.fract()) + above * place.fract()
            }
            .into())
        })
    }
}
