//! What a query does, as a tree of the few steps that the engine runs. All SQL is rewritten into these.

mod push_down;
mod traces;

use std::cell::OnceCell;
use std::rc::Rc;

use polars::prelude::DataFrame;
use warptrace_schema::TableInfo;

pub use self::push_down::push_down;
pub use self::traces::{Spread, keep_traces_apart};
use crate::scalar::{ColumnId, ColumnSet, Scalar, Type};

/// The column that tells several traces apart.
pub const TRACE: &str = "trace";

#[derive(Clone)]
pub enum Plan {
    /// The rows of a table in all traces.
    Scan {
        table: &'static TableInfo,
        columns: Vec<(ColumnId, &'static str)>,
    },
    /// Rows that the query spells out.
    Values {
        columns: Vec<ColumnId>,
        rows: DataFrame,
    },
    /// Keeps the rows for which all conditions hold.
    Filter {
        input: Box<Plan>,
        conditions: Vec<Scalar>,
    },
    /// Gives these columns and no others.
    Project {
        input: Box<Plan>,
        columns: Vec<(ColumnId, Scalar)>,
    },
    /// Adds a column, and repeats each row for each item of its list.
    Unnest {
        input: Box<Plan>,
        item: ColumnId,
        list: Scalar,
    },
    Join {
        left: Box<Plan>,
        right: Box<Plan>,
        kind: JoinKind,
        conditions: Vec<Scalar>,
    },
    /// One row for each value of the keys. With no keys, always one row.
    Aggregate {
        input: Box<Plan>,
        keys: Vec<(ColumnId, Scalar)>,
        aggregates: Vec<(ColumnId, Aggregate)>,
    },
    /// Adds a column for each function.
    Window {
        input: Box<Plan>,
        over: Over,
        functions: Vec<(ColumnId, WindowFunction)>,
    },
    Sort {
        input: Box<Plan>,
        keys: Vec<SortKey>,
    },
    Limit {
        input: Box<Plan>,
        skip: u64,
        count: u64,
    },
    /// The rows of all inputs, which give the same columns.
    Union(Vec<Plan>),
    /// Rows that are worked out once, so that all who read them see the same.
    Shared(Rc<Shared>),
}

pub struct Shared {
    pub plan: Plan,
    pub rows: OnceCell<DataFrame>,
}

#[derive(Clone)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    /// The left rows that have a match.
    Semi,
    /// The left rows that have none.
    Anti,
    /// Each left row with aggregates of its matches, which may be null if it has none.
    Summarise(Vec<(ColumnId, Aggregate)>),
}

#[derive(Clone, PartialEq)]
pub struct Aggregate {
    pub function: Reduce,
    pub argument: Scalar,
    /// Whether equal arguments count once.
    pub distinct: bool,
}

/// All but `Collect` pass over nulls.
#[derive(Clone, PartialEq)]
pub enum Reduce {
    Count,
    /// 0 for no values.
    Sum,
    Min,
    Max,
    BitAnd,
    BitOr,
    BitXor,
    /// With the number that is taken from the count: 1 for a sample, 0 for a population.
    Variance(u8),
    /// A list of the arguments in the rows that `keep` accepts.
    Collect {
        keep: Scalar,
        order: Vec<SortKey>,
    },
}

#[derive(Clone, PartialEq)]
pub struct SortKey {
    pub value: Scalar,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Default, PartialEq)]
pub struct Over {
    pub partition: Vec<Scalar>,
    pub order: Vec<SortKey>,
}

#[derive(Clone, PartialEq)]
pub enum WindowFunction {
    DenseRank,
    /// One of `Count`, `Sum`, `Min` and `Max` over a frame.
    Reduce(Reduce, Scalar, Frame),
    /// The value in the frame's row of this place, from 1; from its end if it is negative.
    Nth(Scalar, i64, Frame),
}

/// The rows of a partition that a window function sees, both ends included.
#[derive(Clone, Copy, PartialEq)]
pub struct Frame(pub Bound, pub Bound);

#[derive(Clone, Copy, PartialEq)]
pub enum Bound {
    Unbounded,
    /// So many rows after this one; before it if negative.
    Rows(i64),
    /// The first or the last of the rows that tie with this one.
    Peers,
}

impl Aggregate {
    pub fn new(function: Reduce, argument: Scalar) -> Self {
        Self { function, argument, distinct: false }
    }

    pub fn ty(&self) -> Type {
        self.function.ty(&self.argument)
    }

    pub fn inputs(&self) -> Vec<&Scalar> {
        let mut inputs = vec![&self.argument];
        if let Reduce::Collect { keep, order } = &self.function {
            inputs.push(keep);
            inputs.extend(order.iter().map(|key| &key.value));
        }
        inputs
    }
}

impl Reduce {
    fn ty(&self, argument: &Scalar) -> Type {
        match self {
            Self::Count => Type::Int64,
            Self::Collect { .. } => argument.ty.clone().list(),
            _ => argument.ty.clone(),
        }
    }
}

impl Over {
    pub fn inputs(&self) -> impl Iterator<Item = &Scalar> {
        self.partition.iter().chain(self.order.iter().map(|key| &key.value))
    }
}

impl WindowFunction {
    pub fn ty(&self) -> Type {
        match self {
            Self::DenseRank => Type::Int64,
            Self::Reduce(function, argument, _) => function.ty(argument),
            Self::Nth(argument, ..) => argument.ty.clone(),
        }
    }

    pub fn argument(&self) -> Option<&Scalar> {
        match self {
            Self::DenseRank => None,
            Self::Reduce(_, argument, _) | Self::Nth(argument, ..) => Some(argument),
        }
    }
}

pub fn ids<T>(columns: &[(ColumnId, T)]) -> impl Iterator<Item = ColumnId> {
    columns.iter().map(|column| column.0)
}

/// The columns that any of these read.
pub fn read_by<'a>(values: impl IntoIterator<Item = &'a Scalar>) -> ColumnSet {
    values.into_iter().flat_map(Scalar::columns).collect()
}

impl Plan {
    pub fn filter(self, conditions: Vec<Scalar>) -> Self {
        if conditions.is_empty() { self } else { Self::Filter { input: Box::new(self), conditions } }
    }

    pub fn project(self, columns: Vec<(ColumnId, Scalar)>) -> Self {
        Self::Project { input: Box::new(self), columns }
    }

    pub fn join(self, right: Self, kind: JoinKind, conditions: Vec<Scalar>) -> Self {
        Self::Join { left: Box::new(self), right: Box::new(right), kind, conditions }
    }

    pub fn aggregate(self, keys: Vec<(ColumnId, Scalar)>, aggregates: Vec<(ColumnId, Aggregate)>) -> Self {
        Self::Aggregate { input: Box::new(self), keys, aggregates }
    }

    pub fn window(self, over: Over, functions: Vec<(ColumnId, WindowFunction)>) -> Self {
        Self::Window { input: Box::new(self), over, functions }
    }

    pub fn limit(self, skip: u64, count: u64) -> Self {
        Self::Limit { input: Box::new(self), skip, count }
    }

    /// The steps that feed this one. What is shared counts as having none.
    pub fn inputs(&self) -> Vec<&Self> {
        match self {
            Self::Scan { .. } | Self::Values { .. } | Self::Shared(_) => Vec::new(),
            Self::Filter { input, .. }
            | Self::Project { input, .. }
            | Self::Unnest { input, .. }
            | Self::Aggregate { input, .. }
            | Self::Window { input, .. }
            | Self::Sort { input, .. }
            | Self::Limit { input, .. } => vec![input],
            Self::Join { left, right, .. } => vec![left, right],
            Self::Union(inputs) => inputs.iter().collect(),
        }
    }

    /// This step, and all that feed it.
    pub fn steps(&self) -> Vec<&Self> {
        self.inputs().into_iter().flat_map(Self::steps).chain([self]).collect()
    }

    /// How many steps it has, with those that are shared counted for each use.
    pub fn size(&self) -> usize {
        match self {
            Self::Shared(shared) => shared.plan.size(),
            _ => 1 + self.inputs().into_iter().map(Self::size).sum::<usize>(),
        }
    }

    /// The columns that it gives.
    pub fn outputs(&self) -> ColumnSet {
        match self {
            Self::Scan { columns, .. } => ids(columns).collect(),
            Self::Values { columns, .. } => columns.iter().copied().collect(),
            Self::Project { columns, .. } => ids(columns).collect(),
            Self::Unnest { input, item, .. } => input.outputs().into_iter().chain([*item]).collect(),
            Self::Aggregate { keys, aggregates, .. } => ids(keys).chain(ids(aggregates)).collect(),
            Self::Window { input, functions, .. } => {
                input.outputs().into_iter().chain(ids(functions)).collect()
            }
            Self::Join { left, right, kind, .. } => match kind {
                JoinKind::Semi | JoinKind::Anti => left.outputs(),
                JoinKind::Summarise(aggregates) => {
                    left.outputs().into_iter().chain(ids(aggregates)).collect()
                }
                _ => &left.outputs() | &right.outputs(),
            },
            Self::Filter { input, .. } | Self::Sort { input, .. } | Self::Limit { input, .. } => {
                input.outputs()
            }
            Self::Union(inputs) => inputs[0].outputs(),
            Self::Shared(shared) => shared.plan.outputs(),
        }
    }

    /// The columns that this step's own expressions read.
    pub fn reads(&self) -> ColumnSet {
        let of_aggregates =
            |all: &[(ColumnId, Aggregate)]| read_by(all.iter().flat_map(|one| one.1.inputs()));
        match self {
            Self::Join { conditions, kind: JoinKind::Summarise(aggregates), .. } => {
                &read_by(conditions) | &of_aggregates(aggregates)
            }
            Self::Filter { conditions, .. } | Self::Join { conditions, .. } => read_by(conditions),
            Self::Project { columns, .. } => read_by(columns.iter().map(|column| &column.1)),
            Self::Unnest { list, .. } => list.columns(),
            Self::Aggregate { keys, aggregates, .. } => {
                &read_by(keys.iter().map(|key| &key.1)) | &of_aggregates(aggregates)
            }
            Self::Window { over, functions, .. } => {
                read_by(over.inputs().chain(functions.iter().filter_map(|function| function.1.argument())))
            }
            Self::Sort { keys, .. } => read_by(keys.iter().map(|key| &key.value)),
            _ => ColumnSet::new(),
        }
    }

    /// Whether it reads a column of a query around it.
    pub fn is_correlated(&self) -> bool {
        self.steps()
            .into_iter()
            .any(|step| !step.reads().is_subset(&step.inputs().into_iter().flat_map(Self::outputs).collect()))
    }

    /// A line for each step, with its inputs indented below it.
    pub fn outline(&self) -> Vec<String> {
        let line = match self {
            Self::Scan { table, .. } => format!("scan {}", table.name),
            Self::Values { rows, .. } => format!("values: {}", rows.height()),
            Self::Filter { .. } => "filter".into(),
            Self::Project { input, .. } => return input.outline(),
            Self::Unnest { .. } => "unnest".into(),
            Self::Join { conditions, .. } if conditions.iter().any(|one| one.as_equality().is_some()) => {
                "join on equal keys".into()
            }
            Self::Join { .. } => "join every pair of rows".into(),
            Self::Aggregate { .. } => "aggregate".into(),
            Self::Window { .. } => "window".into(),
            Self::Sort { .. } => "sort".into(),
            Self::Limit { .. } => "limit".into(),
            Self::Union(_) => "union".into(),
            Self::Shared(_) => "the held rows of a WITH".into(),
        };
        let below = self.inputs().into_iter().flat_map(Self::outline).map(|line| format!("  {line}"));
        std::iter::once(line).chain(below).collect()
    }
}
