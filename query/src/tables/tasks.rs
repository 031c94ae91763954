//! Lets Polars stream rows that our own code makes.
//!
//! Its engine has no such source, but it does cut a frame into batches, and maps them in parallel and in order. So
//! each task gets a batch's worth of empty rows, and the batch that holds the first of them runs the task.

use anyhow::Result;
use polars::prelude::*;

use crate::errors::for_polars;

/// The size of batch that Polars should be set to. Any other gives the same rows.
pub const BATCH_ROWS: usize = 1 << 14;

/// The rows of all tasks, in order. Each gives the schema's columns in the schema's order.
pub fn stream<T: Send + Sync + 'static>(
    tasks: Vec<T>,
    schema: Schema,
    run: impl Fn(&T) -> Result<DataFrame> + Send + Sync + 'static,
) -> LazyFrame {
    let empty_rows = Column::new_scalar(
        "empty".into(),
        polars::prelude::Scalar::null(DataType::Null),
        tasks.len() * BATCH_ROWS,
    );
    let schema = Arc::new(schema);
    let declared = schema.clone();
    let step = move |batch: DataFrame| {
        let mut rows = DataFrame::empty_with_schema(&schema);
        let first = batch.column("number")?.idx()?.iter().next().flatten().unwrap_or(0) as usize;
        for task in &tasks[first.div_ceil(BATCH_ROWS)..(first + batch.height()).div_ceil(BATCH_ROWS)] {
            rows.vstack_mut_owned(run(task).map_err(for_polars)?)?;
        }
        Ok(rows)
    };
    let numbered = empty_rows.into_frame().lazy().with_row_index("number", None);
    numbered.map(step, OptFlags::STREAMING, Some(Arc::new(move |_: &Schema| Ok(declared.clone()))), None)
}
