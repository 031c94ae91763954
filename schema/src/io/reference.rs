//! The reference of tables and columns, generated from their declarations.

use std::fmt::Write;

use arrow::datatypes::DataType;

use super::{Table, each_table};
use crate::flags;

/// A table and what it holds.
#[derive(Clone, Debug)]
pub struct TableInfo {
    /// Its name.
    pub name: &'static str,
    /// What a row is.
    pub about: &'static str,
    /// Its columns, in order.
    pub columns: Vec<ColumnInfo>,
}

/// A column and what it means.
#[derive(Clone, Debug, Default)]
pub struct ColumnInfo {
    /// Its name.
    pub name: &'static str,
    /// Such as `uint32` or `list of string`.
    pub type_name: String,
    /// Whether it is null where there is no value.
    pub nullable: bool,
    /// Whether older traces lack it.
    pub added: bool,
    /// What it means.
    pub about: &'static str,
    /// If it holds one of a few names: each, with its meaning.
    pub names: Vec<(&'static str, &'static str)>,
}

/// Every table of a trace.
pub fn tables() -> Vec<TableInfo> {
    each_table!(info()).into()
}

fn info<T: Table>() -> TableInfo {
    let columns = T::columns().into_iter().map(|column| ColumnInfo {
        name: column.name,
        type_name: type_name(&column.layout.data_type),
        nullable: column.layout.nullable,
        added: column.layout.added,
        about: column.about.trim(),
        names: column.layout.names.iter().map(|(name, about)| (*name, about.trim())).collect(),
    });
    TableInfo { name: T::NAME, about: T::ABOUT.trim(), columns: columns.collect() }
}

/// The text of `docs/schema.md`.
pub fn reference() -> String {
    let mut text = String::from(
        "# Schema\n\nGenerated from the declarations in `schema/src` by `warptrace info --schema`. \
         [The trace format](format.md) describes the files.\n\nA type with `?` is null where there is no value.\n",
    );
    text.extend(tables().iter().map(describe));
    text.push_str("\n## Flags of events\n\n| Flag | Bits | Meaning |\n| --- | --- | --- |\n");
    text.extend(flags::ALL.iter().map(|(bits, name, about)| format!("| `{name}` | {bits} |{about} |\n")));
    text
}

fn describe(TableInfo { name, about, columns }: &TableInfo) -> String {
    let mut text = format!("\n## {name}\n\n{about}\n\n| Column | Type | Meaning |\n| --- | --- | --- |\n");
    for ColumnInfo { name, type_name, nullable, about, .. } in columns {
        let _ = writeln!(text, "| `{name}` | {type_name}{} | {about} |", if *nullable { "?" } else { "" });
    }
    for column in columns.iter().filter(|column| !column.names.is_empty()) {
        let _ = writeln!(text, "\n| `{}` | Meaning |\n| --- | --- |", column.name);
        text.extend(column.names.iter().map(|(name, about)| format!("| `{name}` | {about} |\n")));
    }
    text
}

fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Utf8 | DataType::Dictionary(..) => "string".into(),
        DataType::List(element) => format!("list of {}", type_name(element.data_type())),
        other => other.to_string().to_lowercase(),
    }
}
