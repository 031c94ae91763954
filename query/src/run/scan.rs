//! Reads a table from every trace, and tells each what it need not read.

use anyhow::Result;
use polars::prelude::*;
use warptrace_schema::TableInfo;

use super::rows::Rows;
use crate::plan::{TRACE, read_by};
use crate::scalar::{ColumnId, ColumnSet, Scalar};
use crate::tables::{Ask, Tables, Test};

pub fn scan(
    tables: &Tables,
    table: &'static TableInfo,
    columns: &[(ColumnId, &'static str)],
    conditions: &[Scalar],
    needed: &ColumnSet,
    may_merge: bool,
) -> Result<Rows> {
    let trace = columns.iter().find(|column| column.1 == TRACE).map(|column| column.0);
    let own = |ids: &ColumnSet| -> Vec<_> {
        columns.iter().filter(|column| column.1 != TRACE && ids.contains(&column.0)).copied().collect()
    };
    let read = own(&(needed | &read_by(conditions)));
    let mut all = Vec::new();
    for source in &tables.sources {
        let name = Scalar::text(&source.name);
        let in_this_trace =
            |part: &Scalar| (trace.is_some() && part.as_column() == trace).then(|| name.clone());
        let conditions: Vec<_> =
            conditions.iter().map(|condition| condition.replace(&in_this_trace)).collect();
        let tests = conditions.iter().map(|condition| test(condition, own(&condition.columns()))).collect();
        let ask = Ask { table, columns: read.iter().map(|column| column.1).collect(), tests, may_merge };
        let (frame, weighted) = tables.read(source, ask)?;
        let frame =
            frame.rename(read.iter().map(|column| column.1), read.iter().map(|column| column.0.name()), true);
        let mut rows = Rows { frame, weighted }
            .filter(&conditions, &own(needed).iter().map(|column| column.0).collect());
        if let Some(trace) = trace.filter(|trace| needed.contains(trace)) {
            rows = rows.extend(vec![(trace, name)]);
        }
        all.push(rows);
    }
    Rows::union(all, needed)
}

fn test(condition: &Scalar, columns: Vec<(ColumnId, &'static str)>) -> Test {
    let condition = condition.clone();
    Test {
        columns: columns.iter().map(|column| column.1).collect(),
        holds: Arc::new(move |rows: &DataFrame| {
            let renamed =
                columns.iter().map(|(id, name)| Ok(rows.column(name)?.clone().with_name(id.name())));
            condition.holds(&DataFrame::new(rows.height(), renamed.collect::<Result<_>>()?)?)
        }),
    }
}
