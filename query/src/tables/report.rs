//! What the analysis reports, as tables.

use polars::prelude::*;
use warptrace_analysis::{Finding, Label, Report};

fn each<'a, T, Cell>(items: &'a [T], cell: impl Fn(&'a T) -> Cell) -> Vec<Cell> {
    items.iter().map(cell).collect()
}

/// A column of lists.
fn lists<'a, T>(
    items: &'a [T],
    data_type: DataType,
    list: impl Fn(&'a T) -> Vec<AnyValue<'a>>,
) -> PolarsResult<Series> {
    let lists = items.iter().map(|item| {
        Series::from_any_values_and_dtype(PlSmallStr::EMPTY, &list(item), &data_type, true)
            .map(AnyValue::List)
    });
    let lists = lists.collect::<PolarsResult<Vec<_>>>()?;
    Series::from_any_values_and_dtype(PlSmallStr::EMPTY, &lists, &data_type.implode(), true)
}

fn files(sites: &[Label]) -> Vec<AnyValue<'_>> {
    each(sites, |site| AnyValue::String(&site.line.file))
}

fn lines(sites: &[Label]) -> Vec<AnyValue<'_>> {
    each(sites, |site| AnyValue::UInt32(site.line.line))
}

pub fn findings(report: &Report) -> PolarsResult<DataFrame> {
    let all = &report.findings[..];
    df!(
        "number" => each(all, |finding| finding.number as u64),
        "fingerprint" => each(all, Finding::fingerprint),
        "rule" => each(all, |finding| finding.rule),
        "family" => each(all, |finding| format!("{:?}", finding.family).to_lowercase()),
        "severity" => each(all, |finding| format!("{:?}", finding.severity).to_lowercase()),
        "message" => each(all, |finding| finding.message.clone()),
        "caused_by" => each(all, |finding| finding.caused_by.map(|number| number as u64)),
        "kernel" => each(all, |finding| finding.kernel.clone()),
        "launch" => each(all, |finding| finding.launch),
        "nvtx" => each(all, |finding| finding.nvtx.clone()),
        "test" => each(all, |finding| finding.test.clone()),
        "tests" => lists(all, DataType::String, |finding| each(&finding.tests, |test| AnyValue::String(test)))?,
        "file" => each(all, |finding| finding.sites.first().map(|site| site.line.file.clone())),
        "line" => each(all, |finding| finding.sites.first().map(|site| site.line.line)),
        "files" => lists(all, DataType::String, |finding| files(&finding.sites))?,
        "lines" => lists(all, DataType::UInt32, |finding| lines(&finding.sites))?,
        "labels" => lists(all, DataType::String, |finding| each(&finding.sites, |site| AnyValue::String(&site.label)))?,
        "count" => each(all, |finding| finding.count),
        "blocks" => each(all, |finding| finding.blocks),
        "help" => each(all, |finding| finding.help.clone()),
    )
}

pub fn unchecked(report: &Report) -> PolarsResult<DataFrame> {
    let all = &report.unchecked[..];
    df!(
        "kind" => each(all, |item| item.kind),
        "what" => each(all, |item| item.what),
        "kernel" => each(all, |item| item.kernel.clone()),
        "file" => each(all, |item| item.site.as_ref().map(|site| site.line.file.clone())),
        "line" => each(all, |item| item.site.as_ref().map(|site| site.line.line)),
        "offset" => each(all, |item| item.site.as_ref().map(|site| site.offset)),
        "count" => each(all, |item| item.count),
        "remedy" => each(all, |item| item.remedy),
    )
}

pub fn assumed(report: &Report) -> PolarsResult<DataFrame> {
    let all = &report.assumed[..];
    df!(
        "assumption" => each(all, |item| item.assumption),
        "what" => each(all, |item| item.what),
        "count" => each(all, |item| item.count),
        "files" => lists(all, DataType::String, |item| files(&item.sites))?,
        "lines" => lists(all, DataType::UInt32, |item| lines(&item.sites))?,
    )
}
