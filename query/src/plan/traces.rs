//! Ids and addresses mean something only within one trace. This refuses a join that would pair the rows of
//! different traces, unless the query says which traces it pairs.

use anyhow::{Result, ensure};

use super::{JoinKind, Plan, TRACE};
use crate::scalar::{ColumnId, ColumnSet, Function, Node, Scalar, Type};

/// How many traces a step's rows come from.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spread {
    /// They hold nothing that belongs to a trace: constants, totals, or totals by name.
    #[default]
    None,
    One,
    Several,
}

#[derive(Default)]
struct Origin {
    spread: Spread,
    /// The columns that hold a row's trace.
    traces: ColumnSet,
}

/// Checks the joins of a plan over several traces, whose conditions have been pushed down.
pub fn keep_traces_apart(plan: &Plan) -> Result<Spread> {
    Ok(origin(plan)?.spread)
}

fn origin(plan: &Plan) -> Result<Origin> {
    Ok(match plan {
        Plan::Scan { columns, .. } => {
            let traces = columns.iter().filter(|column| column.1 == TRACE).map(|column| column.0).collect();
            Origin { spread: Spread::Several, traces }
        }
        Plan::Values { .. } => Origin::default(),
        Plan::Filter { input, conditions } => {
            let mut origin = origin(input)?;
            if conditions.iter().any(|condition| origin.is_pinned_by(condition)) {
                origin.spread = origin.spread.min(Spread::One);
            }
            origin
        }
        Plan::Project { input, columns } => origin(input)?.through(columns),
        Plan::Aggregate { input, keys, .. } => {
            let origin = origin(input)?.through(keys);
            let by_name = origin.traces.is_empty() && keys.iter().all(|key| key.1.ty == Type::Text);
            if by_name { Origin::default() } else { origin }
        }
        Plan::Join { left, right, kind, conditions } => {
            let (left, right) = (origin(left)?, origin(right)?);
            let may_mix = left.spread.min(right.spread) > Spread::None
                && left.spread.max(right.spread) == Spread::Several;
            let compares_traces = |condition: &Scalar| match &condition.node {
                Node::Call(Function::Compare(_), sides) => {
                    [&left, &right].iter().all(|origin| sides.iter().any(|side| origin.is_trace(side)))
                }
                _ => false,
            };
            ensure!(
                !may_mix || conditions.iter().any(compares_traces),
                "ids are unique only within one trace, so a join or subquery must compare `trace` too. Add \
                 `AND a.trace = b.trace`, or choose one trace on each side with `trace = '…'`"
            );
            match kind {
                JoinKind::Inner | JoinKind::Left | JoinKind::Full => {
                    Origin { spread: left.spread.max(right.spread), traces: &left.traces | &right.traces }
                }
                _ => left,
            }
        }
        Plan::Union(inputs) => {
            let origins = inputs.iter().map(origin).collect::<Result<Vec<_>>>()?;
            let any = origins.iter().any(|origin| origin.spread > Spread::None);
            let traces = origins.into_iter().map(|origin| origin.traces).reduce(|all, next| &all & &next);
            Origin {
                spread: if any { Spread::Several } else { Spread::None },
                traces: traces.unwrap_or_default(),
            }
        }
        Plan::Unnest { input, .. }
        | Plan::Window { input, .. }
        | Plan::Sort { input, .. }
        | Plan::Limit { input, .. } => origin(input)?,
        Plan::Shared(shared) => origin(&shared.plan)?,
    })
}

impl Origin {
    fn is_trace(&self, value: &Scalar) -> bool {
        match &value.node {
            Node::Column(id) => self.traces.contains(id),
            Node::Call(Function::Coalesce, values) => values.iter().all(|value| self.is_trace(value)),
            _ => false,
        }
    }

    fn is_pinned_by(&self, condition: &Scalar) -> bool {
        let pins = |trace: &Scalar, name: &Scalar| self.is_trace(trace) && name.value().is_some();
        condition.as_equality().is_some_and(|(a, b)| pins(a, b) || pins(b, a))
    }

    fn through(self, columns: &[(ColumnId, Scalar)]) -> Self {
        let traces =
            columns.iter().filter(|column| self.is_trace(&column.1)).map(|column| column.0).collect();
        Self { traces, ..self }
    }
}
