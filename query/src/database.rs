//! Takes a statement through its stages: binding, pushing down, the guard on traces, and running.

use anyhow::Result;
use polars::prelude::*;
use warptrace_analysis::{Options, short_name};
use warptrace_schema::{Kernel, Trace};

use crate::bind::{Binder, Relation};
use crate::errors::{no_such, plain};
use crate::output::Answer;
use crate::plan::{Plan, TRACE, keep_traces_apart, push_down};
use crate::run::{Runner, collect};
use crate::scalar::casts::cast;
use crate::scalar::{ColumnId, ColumnSet, Type};
use crate::sql::{Parameter, Statement};
use crate::tables::{Analyze, Source, Tables};

/// Traces, as one set of tables.
pub struct Database {
    pub(crate) tables: Tables,
    /// Whether `*` includes the `trace` column.
    pub(crate) shows_trace: bool,
}

impl Database {
    /// One trace, whose findings are those of the default rules.
    pub fn of(trace: Trace) -> Self {
        let analyze = |_: &str, trace: &Trace| Ok(warptrace_analysis::analyze(trace, &Options::default())?);
        Self::new(vec![(trace.root().display().to_string(), trace)], false, Box::new(analyze))
    }

    /// Named traces, of which there is at least one. With `several`, every table starts with their names.
    pub fn new(traces: Vec<(String, Trace)>, several: bool, analyze: Analyze) -> Self {
        let sources = traces.into_iter().map(|(name, trace)| Source::new(name, trace)).collect();
        Self { tables: Tables { sources, analyze }, shows_trace: several }
    }

    /// Plans a statement. Most of its rows are worked out as the answer is read.
    pub fn run(&self, statement: &Statement) -> Result<Answer> {
        if statement.is_recipe
            && let Ok(Parameter::Text(kernel)) = statement.parameters.get("kernel")
        {
            self.check_has_kernel(kernel)?;
        }
        let mut binder = Binder {
            parameters: &statement.parameters,
            shows_trace: self.shows_trace,
            several: self.tables.sources.len() > 1,
            run: &|plan| collect(Runner { tables: &self.tables }.frame(&self.checked(plan)?)?).map_err(plain),
            hex: ColumnSet::new(),
            symbols: ColumnSet::new(),
            named: Vec::new(),
            outer: Vec::new(),
        };
        let Relation { plan, mut fields } = binder.query(&statement.query)?;
        fields.retain(|field| !(statement.is_recipe && !self.shows_trace && field.name == TRACE));

        let (mut columns, mut names, mut hex) = (Vec::new(), Vec::new(), Vec::new());
        for field in fields {
            let is_hex = field.value.as_column().is_some_and(|id| binder.hex.contains(&id));
            hex.extend((is_hex || field.name.ends_with("address")).then(|| field.name.clone()));
            let id = ColumnId::fresh();
            let is_decimal = matches!(field.value.ty, Type::Decimal(_));
            columns.push((id, if is_decimal { cast(field.value, &Type::Double)? } else { field.value }));
            names.push((id.name(), field.name));
        }
        let plan = self.checked(plan.project(columns))?;
        let mut frame = if statement.explains {
            df!("plan" => plan.outline())?.lazy()
        } else {
            renamed(Runner { tables: &self.tables }.frame(&plan)?, names)
        };
        Ok(Answer { schema: frame.collect_schema().map_err(plain)?, frame, hex: hex.into_iter().collect() })
    }

    fn checked(&self, plan: Plan) -> Result<Plan> {
        let plan = push_down(plan, Vec::new());
        if self.tables.sources.len() > 1 {
            keep_traces_apart(&plan)?;
        }
        Ok(plan)
    }

    /// A recipe for a kernel that is not there would answer that all is well with it.
    fn check_has_kernel(&self, wanted: &str) -> Result<()> {
        let mut names = Vec::new();
        for source in &self.tables.sources {
            source.trace.visit(|kernel: Kernel| names.push(kernel.name))?;
        }
        let short: Vec<_> = names.iter().map(|name| short_name(name)).collect();
        if names.iter().chain(&short).any(|name| name == wanted) {
            return Ok(());
        }
        Err(no_such("kernel", wanted, short.iter().map(String::as_str)))
    }
}

/// Polars would take a name such as `*` or `^a$` for a pattern, if an expression gave it.
fn renamed(frame: LazyFrame, names: Vec<(PlSmallStr, String)>) -> LazyFrame {
    let declared = names.clone();
    let schema = move |input: &Schema| {
        let fields =
            declared.iter().map(|(old, new)| Ok(Field::new(new.into(), input.try_get(old)?.clone())));
        fields.collect::<PolarsResult<Schema>>().map(Arc::new)
    };
    let step = move |batch: DataFrame| {
        let columns = names.iter().map(|(old, new)| Ok(batch.column(old)?.clone().with_name(new.into())));
        DataFrame::new(batch.height(), columns.collect::<PolarsResult<_>>()?)
    };
    frame.map(step, OptFlags::STREAMING, Some(Arc::new(schema)), None)
}
