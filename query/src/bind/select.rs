//! One `SELECT`, in the order in which SQL defines it: `FROM`, `WHERE`, groups, `HAVING`, windows, `QUALIFY`,
//! `DISTINCT`, `ORDER BY` and `LIMIT`.

use anyhow::{Context, Result, bail, ensure};
use sqlparser::ast::{
    self, Distinct, ExcludeSelectItem, Expr, GroupByExpr, OrderByKind, SelectItem,
    SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};

use super::calls::{ordered, sort_key};
use super::scope::{Binder, Block, Field, Reach, Relation, same, unknown_column};
use crate::errors::{excerpt, no_such, refuse};
use crate::plan::{Bound, Frame, Over, Plan, Reduce, SortKey, WindowFunction, ids};
use crate::scalar::{ColumnId, ColumnSet, Scalar, Type, logic};

/// What follows the body of a query.
#[derive(Clone, Copy, Default)]
pub struct Ending<'a> {
    pub order: Option<&'a OrderByKind>,
    /// The rows to skip, and the most to give.
    pub limit: Option<(u64, u64)>,
}

/// The expressions that are worked out after the groups are made.
struct Results {
    outputs: Vec<Field>,
    having: Vec<Scalar>,
    qualify: Vec<Scalar>,
    distinct_on: Option<Vec<Scalar>>,
    order: Vec<SortKey>,
}

impl Binder<'_> {
    pub fn select(&mut self, select: &ast::Select, ending: Ending) -> Result<Relation> {
        let ast::Select {
            select_token: _,
            optimizer_hints: _,
            distinct,
            select_modifiers: None,
            top: None,
            top_before_distinct: _,
            projection,
            exclude: None,
            into: None,
            from,
            lateral_views,
            prewhere: None,
            selection,
            connect_by,
            group_by,
            cluster_by,
            distribute_by,
            sort_by,
            having,
            named_window,
            qualify,
            window_before_qualify: _,
            value_table_mode: None,
            flavor: _,
        } = select
        else {
            refuse!("{} has a clause that is not supported", excerpt(select))
        };
        if lateral_views.len() + connect_by.len() + cluster_by.len() + distribute_by.len() + sort_by.len() > 0
        {
            refuse!("{} has a clause that is not supported", excerpt(select));
        }
        let Relation { mut plan, fields } = self.from(from)?;
        let mut block = self.block(fields);
        block.named_windows = named_window;
        let outputs = block.outputs(projection)?;
        let conditions = selection.as_ref().map(|condition| block.conditions(condition)).transpose()?;
        let keys = block.keys(group_by, &outputs)?;
        block.having = Some(keys.clone());
        let having = block.condition(having.as_ref())?;
        having
            .iter()
            .try_for_each(|condition| block.before_windows("HAVING", condition.clone()).map(drop))?;
        block.having = None;
        let distinct_on = match distinct {
            Some(Distinct::On(keys)) => {
                Some(keys.iter().map(|key| block.output(key, &outputs)).collect::<Result<_>>()?)
            }
            _ => None,
        };
        let qualify = block.condition(qualify.as_ref())?;
        let order = block.order(ending.order, &outputs)?;
        let mut results = Results { outputs, having, qualify, distinct_on, order };

        for (rows, kind, conditions) in std::mem::take(&mut block.subqueries) {
            plan = plan.join(rows, kind, conditions);
        }
        plan = plan.filter(conditions.unwrap_or_default());
        if !keys.is_empty() || !block.aggregates.is_empty() || select.having.is_some() {
            plan = block.group(plan, keys, &mut results)?;
        }
        plan = plan.filter(std::mem::take(&mut results.having));
        for (over, functions) in block.windows {
            plan = plan.window(over, functions);
        }
        plan = plan.filter(std::mem::take(&mut results.qualify));
        if let Some((item, list)) = block.unnest {
            plan = Plan::Unnest { input: Box::new(plan), item, list };
        }
        if let Some(partition) = results.distinct_on.take() {
            let (numbered, number) = numbered(plan, Over { partition, order: results.order.clone() });
            plan = numbered.filter(vec![logic::equal(number, Scalar::integer(1))?]);
        } else if *distinct == Some(Distinct::Distinct) {
            plan = self.distinct(plan, &mut results)?;
        }
        Ok(self.finish(plan, results.outputs, results.order, ending))
    }

    pub fn finish(
        &mut self,
        mut plan: Plan,
        outputs: Vec<Field>,
        order: Vec<SortKey>,
        ending: Ending,
    ) -> Relation {
        if !order.is_empty() {
            plan = Plan::Sort { input: Box::new(plan), keys: order };
        }
        if let Some((skip, count)) = ending.limit {
            plan = plan.limit(skip, count);
        }
        self.project(plan, outputs)
    }

    fn distinct(&mut self, plan: Plan, results: &mut Results) -> Result<Plan> {
        let keys: Vec<_> = results
            .outputs
            .iter()
            .map(|field| (self.column_for(&field.value).0, field.value.clone()))
            .collect();
        let before = plan.outputs();
        for value in results.values() {
            *value = in_groups(value, &keys);
            if !value.columns().is_disjoint(&before) {
                refuse!("with DISTINCT, ORDER BY can use only what is selected");
            }
        }
        Ok(plan.aggregate(keys, Vec::new()))
    }
}

/// Numbers the rows of each partition from 1.
pub fn numbered(plan: Plan, over: Over) -> (Plan, Scalar) {
    let id = ColumnId::fresh();
    let count =
        WindowFunction::Reduce(Reduce::Count, Scalar::boolean(true), Frame(Bound::Unbounded, Bound::Rows(0)));
    (plan.window(over, vec![(id, count)]), Scalar::column(id, Type::Int64))
}

/// The value, with the keys' columns in place of their expressions.
fn in_groups(value: &Scalar, keys: &[(ColumnId, Scalar)]) -> Scalar {
    value.replace(&|part| {
        let (id, _) = keys.iter().find(|key| key.1 == *part && part.value().is_none())?;
        Some(Scalar::column(*id, part.ty.clone()))
    })
}

impl Results {
    fn values(&mut self) -> impl Iterator<Item = &mut Scalar> {
        let outputs = self.outputs.iter_mut().map(|field| &mut field.value);
        let order = self.order.iter_mut().map(|key| &mut key.value);
        outputs
            .chain(&mut self.having)
            .chain(&mut self.qualify)
            .chain(self.distinct_on.iter_mut().flatten())
            .chain(order)
    }
}

impl<'a> Block<'a, '_> {
    fn outputs(&mut self, items: &'a [SelectItem]) -> Result<Vec<Field>> {
        let mut outputs: Vec<Field> = Vec::new();
        if items.is_empty() {
            outputs = self.star(None, &WildcardAdditionalOptions::default())?;
        }
        for item in items {
            match item {
                SelectItem::UnnamedExpr(expr) => {
                    let value = self.expression(expr)?;
                    outputs.push(self.unnamed(expr, value));
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    outputs.push(Field::new(&alias.value, self.expression(expr)?));
                    self.aliases.push((alias, expr));
                }
                SelectItem::Wildcard(options) => outputs.extend(self.star(None, options)?),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => {
                    outputs.extend(self.star(Some(table.to_string().trim_matches('"')), options)?);
                }
                _ => refuse!("{} cannot be selected", excerpt(item)),
            }
        }
        ensure!(!outputs.is_empty(), "no column is selected");
        Ok(outputs)
    }

    /// A column keeps the name that its table gives it. Anything else is named by its text.
    fn unnamed(&self, expr: &Expr, value: Scalar) -> Field {
        let written = match expr {
            Expr::Nested(inner) => return self.unnamed(inner, value),
            Expr::Identifier(name) => &name.value,
            Expr::CompoundIdentifier(names) => &names[names.len() - 1].value,
            _ => return Field::new(&expr.to_string(), value),
        };
        let declared = self.fields.iter().find(|field| field.value == value && same(&field.name, written));
        declared.map_or_else(
            || Field::new(written, value.clone()),
            |field| Field { reach: Reach::Everywhere, ..field.clone() },
        )
    }

    fn star(&mut self, table: Option<&str>, options: &WildcardAdditionalOptions) -> Result<Vec<Field>> {
        let WildcardAdditionalOptions {
            wildcard_token: _,
            opt_ilike: None,
            opt_exclude,
            opt_except: None,
            opt_replace,
            opt_rename: None,
            opt_alias: None,
        } = options
        else {
            refuse!("`*` can have only EXCLUDE and REPLACE")
        };
        let is_shown = |field: &&Field| match table {
            Some(table) => field.is_of(table) && field.reach != Reach::ByName,
            None => field.reach == Reach::Everywhere,
        };
        let mut fields: Vec<_> = self.fields.iter().filter(is_shown).cloned().collect();
        fields.iter_mut().for_each(|field| field.reach = Reach::Everywhere);
        if let Some(table) = table
            && fields.is_empty()
        {
            return Err(no_such(
                "table",
                table,
                self.fields.iter().filter_map(|field| field.table.as_deref()),
            ));
        }
        let excluded = match opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => &[],
        };
        for name in excluded {
            let name = name.to_string().replace('"', "");
            let before = fields.len();
            fields.retain(|field| !same(&field.name, &name));
            if fields.len() == before {
                return Err(unknown_column(&self.fields, None, &name));
            }
        }
        for replacement in opt_replace.iter().flat_map(|replace| &replace.items) {
            let name = &replacement.column_name.value;
            let place = super::scope::find(&fields, None, name)?
                .ok_or_else(|| unknown_column(&fields, None, name))?;
            fields[place].value = self.expression(&replacement.expr)?;
        }
        Ok(fields)
    }

    fn condition(&mut self, expr: Option<&Expr>) -> Result<Vec<Scalar>> {
        expr.map_or(Ok(Vec::new()), |expr| Ok(logic::condition(self.expression(expr)?)?.conjuncts()))
    }

    fn keys(&mut self, group_by: &GroupByExpr, outputs: &[Field]) -> Result<Vec<Scalar>> {
        let keys = match group_by {
            GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => {
                let key = |key| by_place(key, outputs).unwrap_or_else(|| self.expression(key));
                keys.iter().map(key).collect::<Result<Vec<_>>>()?
            }
            GroupByExpr::All(modifiers) if modifiers.is_empty() => {
                let aggregates: ColumnSet = ids(&self.aggregates).collect();
                let is_key =
                    |value: &Scalar| !value.columns().is_empty() && value.columns().is_disjoint(&aggregates);
                let keys: Vec<_> = outputs.iter().map(|field| field.value.clone()).filter(is_key).collect();
                if keys.is_empty() && aggregates.is_empty() {
                    refuse!("GROUP BY ALL needs a column or an aggregate");
                }
                keys
            }
            _ => refuse!("{} is not supported", excerpt(group_by)),
        };
        keys.into_iter().map(|key| self.before_groups("GROUP BY", key)).collect()
    }

    /// A term of `ORDER BY`: a place, or an alias, or a selected column's name, or else any expression.
    fn output(&mut self, expr: &Expr, outputs: &[Field]) -> Result<Scalar> {
        if let Expr::Nested(inner) = expr {
            return self.output(inner, outputs);
        }
        if let Expr::Identifier(name) = expr {
            let is_alias = self.aliases.iter().any(|alias| same(&alias.0.value, &name.value));
            let mut named = outputs.iter().filter(|field| same(&field.name, &name.value));
            let found =
                if is_alias { named.rfind(|field| field.table.is_none()) } else { named.clone().next() };
            if let Some(field) =
                found.filter(|found| is_alias || named.all(|other| other.value == found.value))
            {
                return Ok(field.value.clone());
            }
        }
        by_place(expr, outputs).unwrap_or_else(|| self.expression(expr))
    }

    pub fn order(&mut self, order: Option<&OrderByKind>, outputs: &[Field]) -> Result<Vec<SortKey>> {
        match order {
            None => Ok(Vec::new()),
            Some(OrderByKind::All(options)) => {
                outputs.iter().map(|field| ordered(field.value.clone(), options)).collect()
            }
            Some(OrderByKind::Expressions(keys)) => {
                keys.iter().map(|key| sort_key(self.output(&key.expr, outputs)?, key)).collect()
            }
        }
    }

    /// Makes the groups, and has all that follows read their columns.
    fn group(&mut self, plan: Plan, keys: Vec<Scalar>, results: &mut Results) -> Result<Plan> {
        let keys: Vec<_> = keys.into_iter().map(|key| (self.binder.column_for(&key).0, key)).collect();
        let of_rows = plan.outputs();
        let mut later: Vec<&mut Scalar> = results.values().collect();
        later.extend(self.unnest.as_mut().map(|unnest| &mut unnest.1));
        for (over, functions) in &mut self.windows {
            later.extend(over.partition.iter_mut().chain(over.order.iter_mut().map(|key| &mut key.value)));
            later.extend(functions.iter_mut().filter_map(|(_, function)| match function {
                WindowFunction::Reduce(_, argument, _) | WindowFunction::Nth(argument, ..) => Some(argument),
                WindowFunction::DenseRank => None,
            }));
        }
        for value in later {
            *value = in_groups(value, &keys);
            let Some(&stray) = value.columns().intersection(&of_rows).next() else { continue };
            match self.fields.iter().find(|field| field.value.as_column() == Some(stray)) {
                Some(field) => bail!("`{}` must be in GROUP BY, or within an aggregate", field.name),
                None => refuse!("a subquery cannot use the columns of a group. Put the grouping in a WITH"),
            }
        }
        Ok(plan.aggregate(keys, std::mem::take(&mut self.aggregates)))
    }
}

/// The selected value that a number stands for, as in `GROUP BY 1`.
fn by_place(expr: &Expr, outputs: &[Field]) -> Option<Result<Scalar>> {
    let value = match expr {
        Expr::Nested(inner) => return by_place(inner, outputs),
        Expr::Value(value) => &value.value,
        _ => return None,
    };
    let ast::Value::Number(place, _) = value else {
        return Some(Err(anyhow::anyhow!(
            "{} is a constant, not a column to group or order by",
            excerpt(value)
        )));
    };
    let field = place.parse::<usize>().ok().and_then(|place| outputs.get(place.checked_sub(1)?));
    Some(
        field
            .map(|field| field.value.clone())
            .with_context(|| format!("no column is selected in place {place}")),
    )
}
