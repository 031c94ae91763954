//! The reference of tables and columns, generated from their declarations.

use std::fmt::Write;

use arrow::datatypes::DataType;

use super::{Table, each_table};
use crate::flags;

/// The text of `docs/schema.md`.
pub fn reference() -> String {
    let mut text = String::from(
        "# Schema\n\nGenerated from the declarations in `schema/src` by `warptrace info --schema`. \
         [The trace format](format.md) describes the files.\n\nA type with `?` is null where there is no value.\n",
    );
    text.extend(each_table!(describe()));
    text.push_str("\n## Flags of events\n\n| Flag | Bits | Meaning |\n| --- | --- | --- |\n");
    text.extend(flags::ALL.iter().map(|(bits, name, about)| format!("| `{name}` | {bits} |{about} |\n")));
    text
}

fn describe<T: Table>() -> String {
    let mut text = format!(
        "\n## {}\n\n{}\n\n| Column | Type | Meaning |\n| --- | --- | --- |\n",
        T::NAME,
        T::ABOUT.trim()
    );
    for column in T::columns() {
        let nullable = if column.layout.nullable { "?" } else { "" };
        let _ = writeln!(
            text,
            "| `{}` | {}{nullable} |{} |",
            column.name,
            type_name(&column.layout.data_type),
            column.about
        );
    }
    for column in T::columns().iter().filter(|column| !column.layout.names.is_empty()) {
        let _ = writeln!(text, "\n| `{}` | Meaning |\n| --- | --- |", column.name);
        text.extend(column.layout.names.iter().map(|(name, about)| format!("| `{name}` |{about} |\n")));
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
