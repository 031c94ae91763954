//! What names mean at each place of a query.

use anyhow::{Result, bail, ensure};
use polars::prelude::DataFrame;
use sqlparser::ast;

use crate::errors::no_such;
use crate::plan::{Aggregate, JoinKind, Over, Plan, WindowFunction};
use crate::scalar::{ColumnId, ColumnSet, Function, Node, Scalar};
use crate::sql::Parameters;
use crate::tables::catalog;

/// A column as the query knows it.
#[derive(Clone)]
pub struct Field {
    /// The name or alias of its table.
    pub table: Option<String>,
    pub name: String,
    pub value: Scalar,
    pub reach: Reach,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Everywhere,
    /// `*` leaves it out.
    ByName,
    /// It needs its table's name, as `USING` has merged it with another.
    Qualified,
}

/// Rows, and the names of their columns.
#[derive(Clone)]
pub struct Relation {
    pub plan: Plan,
    pub fields: Vec<Field>,
}

/// What holds for a whole statement.
pub struct Binder<'a> {
    pub parameters: &'a Parameters,
    /// Whether `*` includes `trace`.
    pub shows_trace: bool,
    /// Whether there are traces to keep apart.
    pub several: bool,
    /// Runs a subquery that reads nothing of the query around it, so that it can become a constant.
    pub run: &'a dyn Fn(Plan) -> Result<DataFrame>,
    /// The columns that read best in hex.
    pub hex: ColumnSet,
    /// The columns that hold demangled names.
    pub symbols: ColumnSet,
    /// The tables that `WITH` has named, innermost last.
    pub named: Vec<(String, Relation)>,
    /// The columns of the queries around the current one, innermost last.
    pub outer: Vec<Vec<Field>>,
}

/// The state of one `SELECT`. Its expressions refer to aggregates, windows and subqueries as to columns, and the
/// steps that give those columns are collected here.
pub struct Block<'a, 'b> {
    pub binder: &'a mut Binder<'b>,
    pub fields: Vec<Field>,
    /// The aliases that the current clause can use.
    pub aliases: Vec<(&'a ast::Ident, &'a ast::Expr)>,
    pub named_windows: &'a [ast::NamedWindowDefinition],
    /// In `HAVING` and outside aggregates: the keys of the groups. There, an alias hides any other column.
    pub having: Option<Vec<Scalar>>,
    pub aggregates: Vec<(ColumnId, Aggregate)>,
    pub windows: Vec<(Over, Vec<(ColumnId, WindowFunction)>)>,
    pub subqueries: Vec<(Plan, JoinKind, Vec<Scalar>)>,
    pub unnest: Option<(ColumnId, Scalar)>,
    pub depth: usize,
}

/// Names ignore case, in quotes too.
pub fn same(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b)
}

impl Field {
    pub fn new(name: &str, value: Scalar) -> Self {
        Self { table: None, name: name.into(), value, reach: Reach::Everywhere }
    }

    pub fn is_of(&self, table: &str) -> bool {
        self.table.as_ref().is_some_and(|own| same(own, table))
    }
}

/// The place of the one field of this name.
pub fn find(fields: &[Field], table: Option<&str>, name: &str) -> Result<Option<usize>> {
    let in_reach = |field: &Field| table.map_or(field.reach != Reach::Qualified, |table| field.is_of(table));
    let mut found =
        (0..fields.len()).filter(|&place| in_reach(&fields[place]) && same(&fields[place].name, name));
    let first = found.next();
    ensure!(found.next().is_none(), "more than one table has `{name}`. Write it as `table.{name}`");
    Ok(first)
}

pub fn unknown_column(fields: &[Field], table: Option<&str>, name: &str) -> anyhow::Error {
    if let Some(table) = table
        && !fields.iter().any(|field| field.is_of(table))
    {
        return no_such("table", table, fields.iter().filter_map(|field| field.table.as_deref()));
    }
    let visible = fields.iter().filter(|field| table.is_none_or(|table| field.is_of(table)));
    let error = no_such("column", name, visible.map(|field| field.name.as_str()));
    let others =
        catalog::tables().iter().filter(|table| table.columns.iter().any(|column| same(column.name, name)));
    let others: Vec<_> = others.map(|table| table.name).collect();
    if others.is_empty() { error } else { anyhow::anyhow!("{error}. It is in: {}", others.join(", ")) }
}

impl<'b> Binder<'b> {
    /// A new column for a value. It is shown as the value would be.
    pub fn column_for(&mut self, value: &Scalar) -> (ColumnId, Scalar) {
        let id = ColumnId::fresh();
        self.hex.extend(self.is_hex(value).then_some(id));
        self.symbols.extend(self.is_symbol(value).then_some(id));
        (id, Scalar::column(id, value.ty.clone()))
    }

    /// Gives each field a column of its own, and drops all others.
    pub fn project(&mut self, plan: Plan, mut fields: Vec<Field>) -> Relation {
        let mut columns = Vec::new();
        for field in &mut fields {
            let (id, column) = self.column_for(&field.value);
            columns.push((id, std::mem::replace(&mut field.value, column)));
        }
        Relation { plan: plan.project(columns), fields }
    }

    pub fn is_symbol(&self, value: &Scalar) -> bool {
        value.as_column().is_some_and(|id| self.symbols.contains(&id))
    }

    /// An address stays one when it is moved or aligned. The distance between two is none.
    fn is_hex(&self, value: &Scalar) -> bool {
        let any = |values: &[Scalar]| values.iter().any(|value| self.is_hex(value));
        match &value.node {
            Node::Column(id) => self.hex.contains(id),
            Node::Call(Function::Coalesce | Function::Case, values) => any(values),
            Node::Call(Function::Kernel(kernel), operands) => match kernel.name.as_str() {
                "-" => self.is_hex(&operands[0]) && !self.is_hex(&operands[1]),
                name => (matches!(name, "+" | "&" | "widen") || name.starts_with("cast")) && any(operands),
            },
            _ => false,
        }
    }

    pub fn block<'a>(&'a mut self, fields: Vec<Field>) -> Block<'a, 'b> {
        Block {
            binder: self,
            fields,
            aliases: Vec::new(),
            named_windows: &[],
            having: None,
            aggregates: Vec::new(),
            windows: Vec::new(),
            subqueries: Vec::new(),
            unnest: None,
            depth: 0,
        }
    }
}

impl Block<'_, '_> {
    pub fn window_columns(&self) -> ColumnSet {
        self.windows.iter().flat_map(|window| &window.1).map(|function| function.0).collect()
    }

    /// Sees that a value needs no window and no `unnest`, which come last.
    pub fn before_windows(&self, place: &str, value: Scalar) -> Result<Scalar> {
        let late =
            self.window_columns().into_iter().chain(self.unnest.as_ref().map(|unnest| unnest.0)).collect();
        if !value.columns().is_disjoint(&late) {
            bail!("{place} cannot hold a window function or `unnest`. Put that in a WITH");
        }
        Ok(value)
    }

    /// Sees that a value is one of a single row.
    pub fn before_groups(&self, place: &str, value: Scalar) -> Result<Scalar> {
        let columns = value.columns();
        if self.aggregates.iter().any(|aggregate| columns.contains(&aggregate.0)) {
            bail!("{place} cannot hold an aggregate");
        }
        self.before_windows(place, value)
    }
}
