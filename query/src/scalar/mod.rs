//! Typed expressions that give one value for each row, with the meaning that DuckDB gives them.
//!
//! Every conversion is explicit in the tree, so Polars never chooses a type. Arithmetic is exact or an error.

pub mod casts;
mod evaluate;
pub mod functions;
pub mod kernels;
pub mod logic;
pub mod numbers;
pub mod text;
mod types;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use polars::prelude::*;

pub use self::types::Type;

/// The most nodes of one expression. Aliases and `BETWEEN` repeat their operands, which could double it often.
const MAX_NODES: usize = 50_000;

/// Names a column from the step that makes it to the last that reads it, whatever the query calls it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ColumnId(u64);

pub type ColumnSet = BTreeSet<ColumnId>;

impl ColumnId {
    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// Its name in a data frame.
    pub fn name(self) -> PlSmallStr {
        format!("c{}", self.0).into()
    }
}

#[derive(Clone, PartialEq)]
pub struct Scalar {
    pub node: Node,
    pub ty: Type,
    nodes: usize,
}

#[derive(Clone, PartialEq)]
pub enum Node {
    Column(ColumnId),
    /// A series of one value.
    Constant(Series),
    Call(Function, Vec<Scalar>),
}

#[derive(Clone, PartialEq)]
pub enum Function {
    Compare(Comparison),
    And,
    Or,
    Not,
    IsNull,
    /// Conditions and their results in turn, and then the result for the other rows.
    Case,
    Coalesce,
    /// Null wherever its first argument is.
    Kernel(Kernel),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// Equal, or both null.
    NotDistinct,
}

/// A function over whole columns of equal length. Its name says all that it does, so names can be compared.
#[derive(Clone)]
pub struct Kernel {
    pub name: String,
    run: Arc<Run>,
}

type Run = dyn Fn(&[Series]) -> Result<Series> + Send + Sync;

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Scalar {
    pub fn column(id: ColumnId, ty: Type) -> Self {
        Self { node: Node::Column(id), ty, nodes: 1 }
    }

    pub fn constant(value: Series, ty: Type) -> Self {
        Self { node: Node::Constant(value.with_name(PlSmallStr::EMPTY)), ty, nodes: 1 }
    }

    pub fn null(ty: Type) -> Self {
        Self::constant(Series::full_null(PlSmallStr::EMPTY, 1, &ty.stored()), ty)
    }

    pub fn boolean(value: bool) -> Self {
        Self::constant(Series::new(PlSmallStr::EMPTY, [value]), Type::Boolean)
    }

    pub fn integer(value: i128) -> Self {
        match i64::try_from(value) {
            Ok(small) => Self::constant(Series::new(PlSmallStr::EMPTY, [small]), Type::Int64),
            Err(_) => Self::exact(value, Type::Int128),
        }
    }

    /// An `Int128`, or the digits of a decimal.
    pub fn exact(digits: i128, ty: Type) -> Self {
        Self::constant(Int128Chunked::from_vec(PlSmallStr::EMPTY, vec![digits]).into_series(), ty)
    }

    pub fn double(value: f64) -> Self {
        Self::constant(Series::new(PlSmallStr::EMPTY, [value]), Type::Double)
    }

    pub fn text(value: &str) -> Self {
        Self::constant(Series::new(PlSmallStr::EMPTY, [value]), Type::Text)
    }

    /// A call on constants is worked out at once. If that fails, the failure waits for a row that needs it.
    pub fn call(function: Function, arguments: Vec<Self>, ty: Type) -> Result<Self> {
        let nodes = 1 + arguments.iter().map(|argument| argument.nodes).sum::<usize>();
        ensure!(
            nodes <= MAX_NODES,
            "an expression has more than {MAX_NODES} parts, once its aliases are spelt out"
        );
        let is_constant = arguments.iter().all(|argument| argument.value().is_some());
        let call = Self { node: Node::Call(function, arguments), ty, nodes };
        if is_constant && let Ok(value) = call.evaluate(&DataFrame::empty_with_height(1)) {
            return Ok(Self::constant(value, call.ty));
        }
        Ok(call)
    }

    pub fn kernel(
        name: impl Into<String>,
        arguments: Vec<Self>,
        ty: Type,
        run: impl Fn(&[Series]) -> Result<Series> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::call(Function::Kernel(Kernel { name: name.into(), run: Arc::new(run) }), arguments, ty)
    }

    pub fn as_column(&self) -> Option<ColumnId> {
        if let Node::Column(id) = self.node { Some(id) } else { None }
    }

    /// The value of a constant.
    pub fn value(&self) -> Option<AnyValue<'_>> {
        if let Node::Constant(value) = &self.node { value.get(0).ok() } else { None }
    }

    pub fn is_null(&self) -> bool {
        self.value().is_some_and(|value| value.is_null())
    }

    pub fn as_integer(&self) -> Option<i128> {
        if self.ty.is_integer() { self.value()?.extract() } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Node::Constant(value) = &self.node { value.str().ok()?.get(0) } else { None }
    }

    pub fn arguments(&self) -> &[Self] {
        if let Node::Call(_, arguments) = &self.node { arguments } else { &[] }
    }

    /// The columns that it reads.
    pub fn columns(&self) -> ColumnSet {
        self.arguments().iter().flat_map(Self::columns).chain(self.as_column()).collect()
    }

    /// Puts what `replacement` gives in place of each largest part for which it gives anything.
    pub fn replace(&self, replacement: &impl Fn(&Self) -> Option<Self>) -> Self {
        replacement(self).unwrap_or_else(|| match &self.node {
            Node::Call(function, arguments) => {
                let arguments = arguments.iter().map(|argument| argument.replace(replacement)).collect();
                Self { node: Node::Call(function.clone(), arguments), ty: self.ty.clone(), nodes: self.nodes }
            }
            _ => self.clone(),
        })
    }

    /// The terms of a chain of `AND`.
    pub fn conjuncts(self) -> Vec<Self> {
        match self.node {
            Node::Call(Function::And, terms) => terms.into_iter().flat_map(Self::conjuncts).collect(),
            _ => vec![self],
        }
    }

    /// The operands, if this is `a = b`.
    pub fn as_equality(&self) -> Option<(&Self, &Self)> {
        match &self.node {
            Node::Call(Function::Compare(Comparison::Equal), sides) => Some((&sides[0], &sides[1])),
            _ => None,
        }
    }
}
