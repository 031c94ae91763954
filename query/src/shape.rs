//! What a query names, and the changes of form that Polars needs to answer it as SQL says.
//!
//! Polars sorts a grouped result by an aggregate of that result, names `min(a)` and `max(a)` both `a`, and lets a
//! table hide a WITH of the same name. What can be said in another way is rewritten here; the rest is refused.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{self, Break, Continue};

use anyhow::{Result, anyhow, ensure};
use sqlparser::ast::*;

use crate::parse::quoted;
use crate::{TRACE, catalog};

const AGGREGATES: &str = "array_agg avg corr count covar covar_pop covar_samp first group_concat last listagg max \
    median min quantile_cont quantile_disc stddev stddev_samp stdev stdev_samp string_agg sum total var var_samp variance";
/// Columns that hold addresses, handles or masks, beside those with `address` in their names.
const HEX: &str =
    "pc mask context stream node module object source target src_context dst_context src_stream dst_stream";
const MOST_DEPTH: usize = 200;

type Flow = ControlFlow<anyhow::Error>;

#[derive(Default)]
pub struct Shape {
    pub tables: BTreeSet<String>,
    pub columns: BTreeSet<String>,
    /// The tables and columns that the query makes itself.
    pub aliases: BTreeSet<String>,
    /// Whether it can read columns without naming them.
    pub wildcard: bool,
    /// The columns that read best in hex.
    pub hex: BTreeSet<String>,
    /// Whether it only counts events by kind, so that each file's counts can stand for its rows.
    pub counts_kinds: bool,
    /// The first two tables that are joined on no `trace`, unless a WHERE picks traces.
    loose_join: Option<(String, String)>,
    picks_traces: bool,
    pub selects: usize,
}

impl Shape {
    pub fn of(query: &mut Query) -> Result<Self> {
        let stored = catalog::tables().iter().flat_map(|table| &table.columns).map(|column| column.name);
        let hex = stored.filter(|name| name.contains("address")).chain(HEX.split(' '));
        let mut shape = Self { hex: hex.map(String::from).collect(), ..Self::default() };
        let refused = Visit::visit(query, &mut Depth(0)).break_value();
        if let Some(error) = refused.or_else(|| VisitMut::visit(query, &mut shape).break_value()) {
            return Err(error);
        }
        shape.counts_kinds = shape.only_counts_kinds(query);
        Ok(shape)
    }

    /// Ids are unique only within a trace, so such a join would pair the rows of different runs.
    pub fn check_joins_keep_traces_apart(&self) -> Result<()> {
        let Some((left, right)) = &self.loose_join else { return Ok(()) };
        ensure!(
            self.picks_traces,
            "ids are unique only within one trace. Add `AND {left}.trace = {right}.trace` to the join"
        );
        Ok(())
    }

    fn only_counts_kinds(&self, query: &Query) -> bool {
        let SetExpr::Select(select) = &*query.body else { return false };
        let events = catalog::tables().iter().filter(|table| table.name == "events");
        let mut named =
            events.flat_map(|table| &table.columns).filter(|column| self.columns.contains(column.name));
        let needs_rows = |expr: &Expr| is_window(expr) || is_aggregate(expr) && !is_count_of_rows(expr);
        matches!(&select.from[..], [from] if from.joins.is_empty())
            && (self.selects, self.wildcard) == (1, false)
            && self.tables.contains("events")
            && named.next().is_some_and(|column| column.name == "kind")
            && named.next().is_none()
            && (is_grouped(select) || select.distinct.is_some() || holds(query, is_count_of_rows))
            && !holds(query, needs_rows)
    }

    fn is_hex(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => self.is_hex(inner),
            Expr::BinaryOp { left, op: BinaryOperator::Minus, right } => {
                self.is_hex(left) && !self.is_hex(right)
            }
            Expr::BinaryOp { left, op: BinaryOperator::Plus | BinaryOperator::BitwiseAnd, right } => {
                self.is_hex(left) || self.is_hex(right)
            }
            Expr::Value(value) => matches!(&value.value, Value::Placeholder(text) if text.starts_with("0x")),
            Expr::Function(function) => {
                let picks = "min max first last lag lead coalesce least greatest first_value last_value";
                called(expr).is_some_and(|name| is_in(picks, &name))
                    && matches!(arguments(function), [FunctionArg::Unnamed(FunctionArgExpr::Expr(first)), ..] if self.is_hex(first))
            }
            other => column(other).is_some_and(|name| self.hex.contains(name)),
        }
    }

    fn declare(&mut self, alias: &TableAlias) -> Flow {
        let name = &alias.name.value;
        self.aliases
            .extend(alias.columns.iter().map(|column| column.name.value.clone()).chain([name.clone()]));
        refuse_if(
            catalog::tables().iter().any(|table| table.name == name),
            &format!("`{name}` is a table already. Give the subquery another name"),
        )
    }

    fn join(&mut self, first: &TableFactor, join: &Join) -> Flow {
        use JoinOperator::*;
        let (Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on)
        | Semi(on) | LeftSemi(on) | RightSemi(on) | Anti(on) | LeftAnti(on) | RightAnti(on)) =
            &join.join_operator
        else {
            return Continue(());
        };
        let on_trace = match on {
            JoinConstraint::On(condition) => {
                let inner = matches!(join.join_operator, Join(_) | Inner(_));
                refuse_if(
                    !inner && !is_equalities(condition),
                    "only an inner join can have more than equal columns in its ON. Filter a table in a WITH first",
                )?;
                holds(condition, names_trace)
            }
            JoinConstraint::Using(names) => {
                let names = names.iter().filter_map(|name| name.0.last()?.as_ident());
                let names: Vec<String> = names.map(|name| name.value.clone()).collect();
                self.columns.extend(names.clone());
                names.iter().any(|name| name == TRACE)
            }
            JoinConstraint::Natural | JoinConstraint::None => {
                self.wildcard = true;
                true
            }
        };
        if !on_trace && self.loose_join.is_none() {
            self.loose_join = stored_table(first).zip(stored_table(&join.relation));
        }
        Continue(())
    }
}

impl VisitorMut for Shape {
    type Break = anyhow::Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        query.with.iter().flat_map(|with| &with.cte_tables).try_for_each(|cte| self.declare(&cte.alias))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        let (SetExpr::Select(select), Some(OrderBy { kind: OrderByKind::Expressions(keys), .. })) =
            (&*query.body, &mut query.order_by)
        else {
            return Continue(());
        };
        // After a join, Polars would sort by the selected `id` where another table's was named.
        let is_hidden = |expr: &Expr| {
            let hides = |item: &SelectItem| matches!(item, SelectItem::ExprWithAlias { alias, .. } if column(expr) == Some(&alias.value));
            matches!(expr, Expr::CompoundIdentifier(_)) && select.projection.iter().any(hides)
        };
        for key in keys {
            let _ = VisitMut::visit(&mut key.expr, &mut Selected(&select.projection));
            refuse_if(
                holds(&key.expr, |expr| is_hidden(expr) || is_grouped(select) && is_aggregate(expr)),
                &format!("to order by `{}`, select it too", key.expr),
            )?;
        }
        Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        self.selects += 1;
        self.wildcard |= select.projection.is_empty();
        self.picks_traces |= holds(&select.selection, names_trace);
        for from in &select.from {
            from.joins.iter().try_for_each(|join| self.join(&from.relation, join))?;
        }
        if let [first, second, ..] = &select.from[..] {
            self.loose_join =
                self.loose_join.take().or(stored_table(&first.relation).zip(stored_table(&second.relation)));
        }
        let (mut bare, mut names) = (false, BTreeSet::new());
        let is_bare = |expr: &Expr| holds(expr, |part| column(part).is_some()) && !holds(expr, is_aggregate);
        for item in &mut select.projection {
            match item {
                SelectItem::UnnamedExpr(Expr::Identifier(_)) => bare = true,
                SelectItem::UnnamedExpr(expr) if holds(expr, is_wildcard) => {}
                SelectItem::UnnamedExpr(expr) => {
                    bare |= is_bare(expr);
                    // `a.id, b.id` gives `id` and `b.id`.
                    let alias = match &*expr {
                        Expr::CompoundIdentifier(parts)
                            if names.insert(parts[parts.len() - 1].value.clone()) =>
                        {
                            parts[parts.len() - 1].clone()
                        }
                        _ => {
                            self.hex.extend(self.is_hex(expr).then(|| expr.to_string()));
                            quoted(&expr.to_string())
                        }
                    };
                    *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    bare |= is_bare(expr);
                    self.aliases.insert(alias.value.clone());
                    if self.is_hex(expr) || alias.value.ends_with("address") {
                        self.hex.insert(alias.value.clone());
                    } else {
                        self.hex.remove(&alias.value);
                    }
                }
                _ => (self.wildcard, bare) = (true, true),
            }
        }
        if !is_grouped(select) {
            let mixed = bare && holds(&select.projection, is_aggregate);
            return refuse_if(mixed, "a column beside an aggregate needs a GROUP BY");
        }
        // Polars names a key after its first column, unless it is given by its place.
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            for key in keys {
                if let Some((place, _)) = selected(&select.projection, key) {
                    *key = Expr::value(Value::Number((place + 1).to_string(), false));
                }
            }
        }
        refuse_if(
            holds(&select.projection, is_window),
            "one SELECT cannot have both OVER and GROUP BY. Put the grouping in a WITH",
        )
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> Flow {
        match table {
            TableFactor::Table { name, args: None, .. } => {
                self.tables
                    .extend(name.0.first().and_then(|part| part.as_ident()).map(|name| name.value.clone()));
                Continue(())
            }
            TableFactor::Derived { alias: Some(alias), .. }
            | TableFactor::UNNEST { alias: Some(alias), .. } => self.declare(alias),
            _ => Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        self.wildcard |= is_wildcard(expr);
        self.columns.extend(column(expr).map(String::from));
        // Polars would add up the constant once, and not once for each row.
        if let Expr::Function(function) = &*expr
            && called(expr).is_some_and(|name| is_in("sum total", &name))
        {
            let constant = !holds(&function.args, |part| column(part).is_some());
            refuse_if(constant, &format!("`{expr}` adds up a constant. Use count(*)"))?;
        }
        let Expr::Function(Function { over: Some(WindowType::WindowSpec(window)), .. }) = &*expr else {
            return Continue(());
        };
        let name = called(expr).unwrap_or_default();
        refuse_if(
            !window.order_by.is_empty()
                && is_in(AGGREGATES, &name)
                && !is_in("count sum total min max", &name),
            &format!("there is no running `{name}`. Use a running count, sum, min or max"),
        )
    }
}

/// Refuses expressions that nest so deeply that planning them would overflow the stack.
struct Depth(usize);

impl Visitor for Depth {
    type Break = anyhow::Error;

    fn pre_visit_expr(&mut self, _: &Expr) -> Flow {
        self.0 += 1;
        refuse_if(self.0 > MOST_DEPTH, "an expression nests more than 200 deep. For many values, use IN")
    }

    fn post_visit_expr(&mut self, _: &Expr) -> Flow {
        self.0 -= 1;
        Continue(())
    }
}

/// Replaces what is selected by its name.
struct Selected<'a>(&'a [SelectItem]);

impl VisitorMut for Selected<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Some((_, alias)) = selected(self.0, expr) {
            *expr = Expr::Identifier(alias.clone());
        }
        Continue(())
    }
}

/// The place and name of a computed expression in a SELECT.
fn selected<'a>(items: &'a [SelectItem], wanted: &Expr) -> Option<(usize, &'a Ident)> {
    if matches!(wanted, Expr::Identifier(_) | Expr::Value(_)) {
        return None;
    }
    // `COUNT(*)` is `count(*)`.
    let normal = |expr: &Expr| {
        let mut expr = expr.clone();
        let _ = visit_expressions_mut(&mut expr, |expr| {
            if let (Some(name), Expr::Function(function)) = (called(expr), &mut *expr) {
                function.name = Ident::new(name).into();
            }
            Continue::<(), ()>(())
        });
        expr
    };
    let wanted = normal(wanted);
    items.iter().enumerate().find_map(|(place, item)| match item {
        SelectItem::ExprWithAlias { expr, alias } if normal(expr) == wanted => Some((place, alias)),
        _ => None,
    })
}

fn refuse_if(wrong: bool, why: &str) -> Flow {
    if wrong { Break(anyhow!("{why}")) } else { Continue(()) }
}

fn holds(node: &impl Visit, wanted: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(node, |expr| if wanted(expr) { Break(()) } else { Continue(()) }).is_break()
}

fn is_in(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

/// The name by which the query knows this, if it is one of the trace's tables.
fn stored_table(table: &TableFactor) -> Option<String> {
    let TableFactor::Table { name, alias, .. } = table else { return None };
    let name = catalog::tables().iter().find(|table| table.name == name.to_string())?.name;
    Some(alias.as_ref().map_or(name.into(), |alias| alias.name.to_string()))
}

pub fn column(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(names) => Some(&names.last()?.value),
        _ => None,
    }
}

/// The function that an expression calls, in lower case.
pub fn called(expr: &Expr) -> Option<String> {
    if let Expr::Function(function) = expr { Some(function.name.to_string().to_lowercase()) } else { None }
}

fn arguments(function: &Function) -> &[FunctionArg] {
    if let FunctionArguments::List(list) = &function.args { &list.args } else { &[] }
}

pub fn is_count_of_rows(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(_)) && expr.to_string().eq_ignore_ascii_case("count(*)")
}

fn is_window(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(Function { over: Some(_), .. }))
}

fn is_aggregate(expr: &Expr) -> bool {
    !is_window(expr) && called(expr).is_some_and(|name| is_in(AGGREGATES, &name))
}

fn is_wildcard(expr: &Expr) -> bool {
    called(expr).is_some_and(|name| name == "columns")
}

fn names_trace(expr: &Expr) -> bool {
    column(expr) == Some(TRACE)
}

fn is_grouped(select: &Select) -> bool {
    !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
}

fn is_equalities(condition: &Expr) -> bool {
    let reads = |side: &Expr| holds(side, |expr| column(expr).is_some());
    match condition {
        Expr::Nested(inner) => is_equalities(inner),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            is_equalities(left) && is_equalities(right)
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => reads(left) && reads(right),
        _ => false,
    }
}
