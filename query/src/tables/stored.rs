//! The stored tables that Polars reads itself.

use std::path::Path;

use anyhow::{Context, Result};
use polars::prelude::*;
use polars_plan::dsl::{DslBuilder, ScanSources};
use rayon::prelude::*;
use warptrace_schema::Trace;

use super::source::Ask;

pub fn read(trace: &Trace, ask: &Ask) -> Result<LazyFrame> {
    let (name, schema) = (ask.table.name, ask.schema());
    // Polars would not notice damage.
    let files = trace
        .manifest()
        .parts(name)
        .par_iter()
        .map(|file| Ok(PlRefPath::new(text(&trace.verified(name, file)?)?.as_str())));
    let files = files.collect::<Result<Vec<_>>>()?;
    let added: Vec<_> =
        ask.table.columns.iter().filter(|column| column.added && schema.contains(column.name)).collect();
    // A table that was added to the format later is empty in older traces.
    if files.is_empty() {
        return Ok(DataFrame::empty_with_schema(&schema).lazy());
    }
    let defaults = added.iter().filter(|column| !column.nullable).filter_map(|column| {
        let default = match schema.get(column.name)? {
            DataType::String => lit(""),
            DataType::Boolean => lit(false),
            number if number.is_integer() => lit(0).cast(number.clone()),
            _ => return None,
        };
        Some(col(column.name).fill_null(default))
    });
    let defaults: Vec<_> = defaults.collect();
    let arguments = UnifiedScanArgs {
        glob: false,
        hive_options: polars::io::HiveOptions::new_disabled(),
        cast_columns_policy: CastColumnsPolicy { categorical_to_string: true, ..Default::default() },
        missing_columns_policy: if added.is_empty() {
            MissingColumnsPolicy::Raise
        } else {
            MissingColumnsPolicy::Insert
        },
        extra_columns_policy: ExtraColumnsPolicy::Ignore,
        ..Default::default()
    };
    let options = ParquetOptions { schema: Some(Arc::new(schema)), ..Default::default() };
    let paths = ScanSources::Paths(files.into_iter().collect());
    Ok(LazyFrame::from(DslBuilder::scan_parquet(paths, options, arguments)?.build()).with_columns(defaults))
}

/// The view `parts`.
pub fn parts(trace: &Trace) -> Result<DataFrame> {
    let (mut names, mut paths, mut rows) = (Vec::new(), Vec::new(), Vec::new());
    for table in warptrace_schema::tables() {
        paths.extend(trace.files(table.name).iter().map(|path| text(path)).collect::<Result<Vec<_>>>()?);
        rows.extend(trace.manifest().parts(table.name).iter().map(|part| part.rows));
        names.resize(rows.len(), table.name);
    }
    Ok(df!("name" => names, "path" => paths, "rows" => rows)?)
}

fn text(path: &Path) -> Result<String> {
    let text = std::path::absolute(path)?.into_os_string().into_string();
    text.ok().with_context(|| format!("{} is not UTF-8. Rename the trace to query it", path.display()))
}
