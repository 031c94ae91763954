//! Tables for people.

use std::collections::BTreeSet;

use comfy_table::{CellAlignment, Table, TableComponent, presets};
use polars::prelude::{AnyValue, DataFrame};
use warptrace_analysis::short_name;

/// A cell shows this many characters. The other formats have them all.
const MOST_CHARACTERS: usize = 200;

/// Indented columns with no header.
pub fn aligned(rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows);
    table.lines().map(|line| format!(" {}\n", line.trim_end())).collect()
}

/// The first `most` rows, and a line that counts them.
pub fn table(frame: &DataFrame, most: usize, hex: &BTreeSet<String>, harmless: fn(&str) -> String) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_style(TableComponent::HeaderLines, '-');
    table.set_header(frame.columns().iter().map(|column| harmless(column.name())));
    let rows = frame.height().min(most);
    for row in 0..rows {
        table.add_row(frame.columns().iter().map(|column| {
            let mut text = cell(&column.get(row).unwrap_or_default(), hex.contains(column.name().as_str()));
            if matches!(column.name().as_str(), "kernel" | "function") {
                text = short_name(&text);
            }
            if let Some((end, _)) = text.char_indices().nth(MOST_CHARACTERS) {
                text.replace_range(end.., "…");
            }
            harmless(&text)
        }));
    }
    for (shown, _) in table.column_iter_mut().zip(frame.columns()).filter(|pair| pair.1.dtype().is_numeric())
    {
        shown.set_cell_alignment(CellAlignment::Right);
    }
    let count = match rows {
        _ if frame.height() > most => format!("the first {most} rows; see --max-rows and --format"),
        1 => "1 row".into(),
        _ => format!("{rows} rows"),
    };
    format!("{}\n({count})\n", table.trim_fmt())
}

pub fn cell(value: &AnyValue, hex: bool) -> String {
    if let Some(text) = value.extract_str() {
        return text.into();
    }
    match value {
        AnyValue::Binary(bytes) => bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
        AnyValue::List(items) | AnyValue::Array(items, _) => {
            format!(
                "[{}]",
                items.rechunk().iter().map(|item| cell(&item, hex)).collect::<Vec<_>>().join(", ")
            )
        }
        AnyValue::Float64(number) => format!("{number:?}"),
        _ => match value.extract::<u64>().filter(|_| hex && value.is_integer()) {
            Some(number) => format!("{number:#x}"),
            None => value.to_string(),
        },
    }
}
