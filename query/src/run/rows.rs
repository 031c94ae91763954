//! A stream of rows, and the steps that work on one batch of it at a time.

use anyhow::Result;
use polars::prelude::*;

use crate::errors::{for_polars, go_on};
use crate::plan::SortKey;
use crate::scalar::{ColumnId, ColumnSet, Scalar};
use crate::tables::WEIGHT;

/// Columns are named by their ids. There is always one, so that the rows can be counted.
#[derive(Clone)]
pub struct Rows {
    pub frame: LazyFrame,
    /// Whether each row stands for as many as its `WEIGHT` says.
    pub weighted: bool,
}

/// The frame, with only those of Polars' optimisations that a plan leaves to it.
pub fn prepared(frame: LazyFrame) -> LazyFrame {
    frame.with_optimizations(OptFlags::SLICE_PUSHDOWN | OptFlags::TYPE_COERCION | OptFlags::TYPE_CHECK)
}

pub fn collect(frame: LazyFrame) -> PolarsResult<DataFrame> {
    Ok(prepared(frame).collect_with_engine(Engine::Streaming)?.unwrap_single())
}

/// Rows that tie keep their order.
pub fn sort_options(keys: &[SortKey]) -> SortMultipleOptions {
    SortMultipleOptions::new()
        .with_order_descending_multi(keys.iter().map(|key| key.descending))
        .with_nulls_last_multi(keys.iter().map(|key| !key.nulls_first))
        .with_maintain_order(true)
}

impl Rows {
    pub fn of(frame: LazyFrame) -> Self {
        Self { frame, weighted: false }
    }

    /// Keeps the rows for which the conditions hold, then the columns that `kept` names, and adds `added`.
    fn map(
        self,
        conditions: Vec<Scalar>,
        kept: impl Fn(&str) -> bool + Clone + Send + Sync + 'static,
        mut added: Vec<(ColumnId, Scalar)>,
        may_be_empty: bool,
    ) -> Self {
        if may_be_empty && added.is_empty() {
            added.push((ColumnId::fresh(), Scalar::boolean(true)));
        }
        let kept = move |name: &str| name == WEIGHT || kept(name);
        let fields: Vec<_> =
            added.iter().map(|(id, value)| Field::new(id.name(), value.ty.stored())).collect();
        let schema = {
            let kept = kept.clone();
            move |input: &Schema| {
                Ok(Arc::new(
                    input.iter_fields().filter(|field| kept(&field.name)).chain(fields.clone()).collect(),
                ))
            }
        };
        let step = move |mut batch: DataFrame| {
            go_on()?;
            for condition in &conditions {
                batch = batch.filter_seq(&condition.holds(&batch)?)?;
            }
            let mut columns: Vec<_> =
                batch.columns().iter().filter(|column| kept(column.name())).cloned().collect();
            for (id, value) in &added {
                columns.push(value.evaluate(&batch)?.with_name(id.name()).into_column());
            }
            anyhow::Ok(DataFrame::new(batch.height(), columns)?)
        };
        let step = move |batch| step(batch).map_err(for_polars);
        Self { frame: self.frame.map(step, OptFlags::STREAMING, Some(Arc::new(schema)), None), ..self }
    }

    pub fn filter(self, conditions: &[Scalar], needed: &ColumnSet) -> Self {
        let names: Vec<_> = needed.iter().map(|id| id.name()).collect();
        self.map(
            conditions.to_vec(),
            move |name| names.iter().any(|kept| kept == name),
            Vec::new(),
            needed.is_empty(),
        )
    }

    pub fn keep(self, needed: &ColumnSet) -> Self {
        self.filter(&[], needed)
    }

    pub fn select(self, columns: Vec<(ColumnId, Scalar)>) -> Self {
        self.map(Vec::new(), |_| false, columns, true)
    }

    pub fn extend(self, columns: Vec<(ColumnId, Scalar)>) -> Self {
        self.map(Vec::new(), |_| true, columns, false)
    }

    pub fn having(self, conditions: &[Scalar]) -> Self {
        self.map(conditions.to_vec(), |_| true, Vec::new(), false)
    }

    /// The rows of all, in turn. All have the `needed` columns, and all or none are weighted.
    pub fn union(all: Vec<Self>, needed: &ColumnSet) -> Result<Self> {
        let weighted = all.iter().any(|rows| rows.weighted);
        let stand_in = ColumnId::fresh();
        let names = needed.iter().chain(needed.is_empty().then_some(&stand_in)).map(|id| id.name());
        let columns: Vec<_> = names.chain(weighted.then(|| WEIGHT.into())).map(col).collect();
        let mut frames = Vec::new();
        for mut rows in all {
            if needed.is_empty() {
                rows = rows.select(vec![(stand_in, Scalar::boolean(true))]);
            }
            frames.push(rows.frame.select(&columns));
        }
        let frame = if frames.len() == 1 { frames.remove(0) } else { concat(frames, UnionArgs::default())? };
        Ok(Self { frame, weighted })
    }
}
