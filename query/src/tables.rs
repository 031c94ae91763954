//! The tables of one trace, as lazy frames. Files are those of the manifest, and types those of the schema.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use polars::prelude::*;
use polars_plan::dsl::{DslBuilder, ScanSources};
use rayon::prelude::*;
use warptrace_analysis::{Finding, Label, Report};
use warptrace_schema::{TableInfo, Trace};

use crate::{Analyze, Statement, accesses, catalog, kinds};

/// In the events of a query that only counts kinds: how many events the row stands for.
pub const WEIGHT: &str = "#events";

pub struct Source {
    pub name: String,
    pub trace: Arc<Trace>,
    report: OnceCell<Report>,
}

impl Source {
    pub fn new(name: String, trace: Arc<Trace>) -> Self {
        Self { name, trace, report: OnceCell::new() }
    }

    /// The table, with the columns that the statement can read.
    pub fn table(&self, table: &TableInfo, statement: &Statement, analyze: &Analyze) -> Result<LazyFrame> {
        let Statement { shape, launches, .. } = statement;
        let read = table.columns.iter().filter(|column| {
            shape.columns.contains(column.name) || shape.wildcard && !catalog::is_by_name(column)
        });
        let mut read: Vec<&str> = read.map(|column| column.name).collect();
        if read.is_empty() {
            // One column carries the number of rows.
            read.push(table.columns[0].name);
        }
        let frame = match table.name {
            "events" if shape.counts_kinds => return Ok(self.kinds()?.lazy()),
            "accesses" | "requests" => {
                accesses::view(self, launches, table.name == "accesses", |name| read.contains(&name))?
            }
            "findings" => {
                if self.report.get().is_none() {
                    let _ = self.report.set(analyze(&self.name, &self.trace)?);
                }
                findings(self.report.get().map_or(&[], |report| &report.findings))?.lazy()
            }
            "parts" => self.parts()?.lazy(),
            name => self.scan(name, launches, name == "events" && read.contains(&"event"))?,
        };
        Ok(frame.select(read.into_iter().map(col).collect::<Vec<_>>()))
    }

    /// The files of a table that may hold these launches, or else its first. Polars would not notice damage.
    fn verified(&self, table: &str, launches: &Range<u32>) -> Result<Vec<PlRefPath>> {
        let (trace, all) = (&*self.trace, self.trace.manifest().parts(table));
        let mut files: Vec<_> = all.iter().filter(|file| file.may_hold(launches)).collect();
        files.extend(all.first().filter(|_| files.is_empty()));
        files
            .par_iter()
            .map(|file| Ok(PlRefPath::new(text(&trace.verified(table, file)?)?.as_str())))
            .collect()
    }

    /// A stored table. Events also have `part`, and if they are `numbered`, `event`.
    pub fn scan(&self, name: &str, launches: &Range<u32>, numbered: bool) -> Result<LazyFrame> {
        let table = catalog::tables().iter().find(|table| table.name == name).context("no such table")?;
        let stored = || table.columns.iter().filter(|column| !catalog::is_by_name(column));
        let schema = stored().map(|column| Field::new(column.name.into(), data_type(&column.type_name)));
        let added = stored().filter(|column| column.added);
        let empty: Vec<_> = added.map(|column| col(column.name).fill_null(lit(""))).collect();
        let options = ParquetOptions { schema: Some(Arc::new(schema.collect())), ..Default::default() };
        let arguments = UnifiedScanArgs {
            glob: false,
            hive_options: polars::io::HiveOptions::new_disabled(),
            include_file_paths: (name == "events").then(|| "path".into()),
            cast_columns_policy: CastColumnsPolicy { categorical_to_string: true, ..Default::default() },
            missing_columns_policy: if empty.is_empty() {
                MissingColumnsPolicy::Raise
            } else {
                MissingColumnsPolicy::Insert
            },
            extra_columns_policy: ExtraColumnsPolicy::Ignore,
            ..Default::default()
        };
        let paths = ScanSources::Paths(self.verified(name, launches)?.into_iter().collect());
        let frame = LazyFrame::from(DslBuilder::scan_parquet(paths, options, arguments)?.build());
        let frame = if numbered { frame.with_row_index("event", None) } else { frame };
        Ok(frame.with_columns(if name == "events" { vec![part()] } else { empty }))
    }

    fn kinds(&self) -> Result<DataFrame> {
        let (kinds, counts): (Vec<_>, Vec<_>) = kinds::count(&self.trace)?.into_iter().unzip();
        Ok(df!("kind" => kinds, WEIGHT => counts)?)
    }

    fn parts(&self) -> Result<DataFrame> {
        let (mut names, mut paths, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        for table in warptrace_schema::tables() {
            paths.extend(
                self.trace.files(table.name).iter().map(|path| text(path)).collect::<Result<Vec<_>>>()?,
            );
            rows.extend(self.trace.manifest().parts(table.name).iter().map(|part| part.rows));
            names.resize(rows.len(), table.name);
        }
        Ok(df!("name" => names, "path" => paths, "rows" => rows)?)
    }
}

fn text(path: &Path) -> Result<String> {
    let text = std::path::absolute(path)?.into_os_string().into_string();
    text.ok().with_context(|| format!("{} is not UTF-8. Rename the trace to query it", path.display()))
}

/// The number in the name of a row's file. A batch is from one file, so its path is read once.
fn part() -> Expr {
    let numbers = |paths: &Series| {
        let number = |path: &str| Path::new(path).file_stem()?.to_str()?.parse::<u32>().ok();
        let numbers: UInt32Chunked = paths.str()?.iter().map(|path| number(path?)).collect();
        Ok(numbers.with_name(paths.name().clone()).into_series())
    };
    let field = |_: &Schema, path: &Field| Ok(Field::new(path.name.clone(), DataType::UInt32));
    col("path").map(move |paths| paths.try_apply_unary_elementwise(numbers), field).alias("part")
}

fn data_type(name: &str) -> DataType {
    match name {
        "uint32" => DataType::UInt32,
        "uint64" => DataType::UInt64,
        "int64" => DataType::Int64,
        "boolean" => DataType::Boolean,
        "binary" => DataType::Binary,
        "string" => DataType::String,
        list => data_type(list.strip_prefix("list of ").expect("the schema has no other types")).implode(),
    }
}

fn findings(findings: &[Finding]) -> PolarsResult<DataFrame> {
    fn each<T>(findings: &[Finding], cell: impl Fn(&Finding) -> T) -> Vec<T> {
        findings.iter().map(cell).collect()
    }
    let lists = |data_type: DataType, item: fn(&Label) -> AnyValue<'_>| {
        let lists = findings.iter().map(|finding| {
            let items: Vec<_> = finding.sites.iter().map(item).collect();
            Series::from_any_values_and_dtype("".into(), &items, &data_type, true).map(AnyValue::List)
        });
        let lists = lists.collect::<PolarsResult<Vec<_>>>()?;
        Series::from_any_values_and_dtype("".into(), &lists, &data_type.implode(), true)
    };
    df!(
        "number" => each(findings, |finding| finding.number as u64),
        "fingerprint" => each(findings, Finding::fingerprint),
        "rule" => each(findings, |finding| finding.rule),
        "family" => each(findings, |finding| format!("{:?}", finding.family).to_lowercase()),
        "severity" => each(findings, |finding| format!("{:?}", finding.severity).to_lowercase()),
        "message" => each(findings, |finding| finding.message.clone()),
        "kernel" => each(findings, |finding| finding.kernel.clone()),
        "launch" => each(findings, |finding| finding.launch),
        "nvtx" => each(findings, |finding| finding.nvtx.clone()),
        "test" => each(findings, |finding| finding.test.clone()),
        "file" => each(findings, |finding| finding.sites.first().map(|site| site.line.file.clone())),
        "line" => each(findings, |finding| finding.sites.first().map(|site| site.line.line)),
        "files" => lists(DataType::String, |site| AnyValue::String(&site.line.file))?,
        "lines" => lists(DataType::UInt32, |site| AnyValue::UInt32(site.line.line))?,
        "labels" => lists(DataType::String, |site| AnyValue::String(&site.label))?,
        "count" => each(findings, |finding| finding.count),
        "blocks" => each(findings, |finding| finding.blocks),
        "help" => each(findings, |finding| finding.help.clone()),
    )
}
