//! A script that gives DuckDB the same tables, for the queries that are refused here.
//!
//! The views come from Rust, and exist once. So DuckDB gets them as Parquet files, not as SQL that could drift.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use anyhow::{Context, Result};
use sqlparser::tokenizer::Token;
use warptrace_schema::TableInfo;

use crate::database::Database;
use crate::output::{Format, Style};
use crate::plan::TRACE;
use crate::sql::{Parameter, Parameters, parse, placeholder, tokens};
use crate::tables::catalog;

/// Where DuckDB's copies of the tables go.
pub struct Copies<'a> {
    /// A folder that is there.
    pub written_in: &'a Path,
    /// Where that folder will be when the script runs.
    pub read_from: &'a Path,
    /// Whether `events` is copied too. If not, DuckDB reads the traces' own files, unless it needs `event` or `part`.
    pub of_events: bool,
}

impl Database {
    /// Writes the tables that `sql` names, or all if it is blank. Returns a script for DuckDB that defines them as
    /// views and then runs `sql`.
    pub fn for_duckdb(&self, sql: &str, parameters: &[(String, String)], copies: &Copies) -> Result<String> {
        let tokens = tokens(sql, false)?;
        let names = |name: &str| {
            tokens.iter().any(
                |token| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(name)),
            )
        };
        let mut script = String::new();
        for table in catalog::tables().iter().filter(|table| sql.trim().is_empty() || names(table.name)) {
            let by_name: Vec<_> = table
                .columns
                .iter()
                .filter(|column| catalog::is_by_name(column) && names(column.name))
                .collect();
            let with_trace = self.shows_trace || names(TRACE);
            let rows = if table.name == "events" && !copies.of_events && by_name.is_empty() {
                self.stored_files(table, with_trace)?
            } else {
                let columns =
                    table.columns.iter().filter(|column| !catalog::is_by_name(column)).chain(by_name);
                let columns =
                    with_trace.then_some(TRACE).into_iter().chain(columns.map(|column| column.name));
                let columns: Vec<_> = columns.map(|name| format!("\"{name}\"")).collect();
                let name = format!("{}.parquet", table.name);
                let path = copies.written_in.join(&name);
                let file = File::create_new(&path)
                    .with_context(|| format!("making the new file {}", path.display()))?;
                let answer =
                    self.run(&parse(&format!("SELECT {} FROM {}", columns.join(", "), table.name), &[])?[0])?;
                answer.write(
                    Format::Parquet,
                    Style { harmless: str::to_owned, terminal: false },
                    &mut BufWriter::new(file),
                )?;
                read_parquet(&[copies.read_from.join(name)])?
            };
            script += &format!("CREATE OR REPLACE VIEW {} AS {rows};\n", table.name);
        }
        let parameters = Parameters::read(parameters);
        for token in &tokens {
            script += &match &token.token {
                Token::Placeholder(text) => match placeholder(text, &parameters)? {
                    Parameter::Null => "NULL".into(),
                    Parameter::Integer(negative @ ..0) => format!("({negative})"),
                    Parameter::Integer(value) => value.to_string(),
                    Parameter::Text(text) => string(&text),
                },
                other => other.to_string(),
            };
        }
        Ok(script.trim_end().to_owned() + "\n")
    }

    fn stored_files(&self, table: &TableInfo, with_trace: bool) -> Result<String> {
        let mut each = Vec::new();
        for source in &self.tables.sources {
            let trace =
                if with_trace { format!("{} AS {TRACE}, ", string(&source.name)) } else { String::new() };
            each.push(format!("SELECT {trace}* {}", read_parquet(&source.trace.files(table.name))?));
        }
        Ok(each.join("\n  UNION ALL BY NAME "))
    }
}

fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// DuckDB takes `*`, `?` and `[` in a path as a pattern, unless they stand in brackets.
fn read_parquet(paths: &[std::path::PathBuf]) -> Result<String> {
    let mut literals = Vec::new();
    for path in paths {
        let path = std::path::absolute(path)?;
        let text = path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?;
        literals.push(string(&text.replace('[', "[[]").replace('*', "[*]").replace('?', "[?]")));
    }
    Ok(format!("FROM read_parquet([{}], hive_partitioning = false)", literals.join(", ")))
}
