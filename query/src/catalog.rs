//! The tables and columns that a statement can name: those of a trace, from its schema, and the views.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use warptrace_schema::{ColumnInfo, TableInfo};

use crate::shape::Shape;
use crate::{Recipe, TRACE, terminal};

/// A column's name, type and meaning.
type Declared = (&'static str, &'static str, &'static str);

/// Ends the meaning of a column that `*` leaves out.
macro_rules! by_name {
    ($about:literal) => {
        concat!($about, " Only if the query names it.")
    };
}

const EVENT: Declared =
    ("event", "uint64", by_name!("The row's place in `events`, from 0: a warp's program order."));
const PART: Declared = ("part", "uint32", by_name!("The number of the row's file."));
const WHO: [Declared; 4] = [
    ("launch", "uint32", "See `launches`."),
    ("kernel", "string", "The demangled name of the launch's kernel."),
    ("block", "uint32", "The block's linear index."),
    ("warp", "uint32", "The warp within the block."),
];
const WHAT: [Declared; 5] = [
    ("kind", "string", "The event's kind."),
    ("space", "string", "`global`, `shared` or `local`."),
    ("op", "string", "`read`, `write` or `atomic`."),
    ("address", "uint64", "The first byte of the lane; in `requests`, of the first lane."),
    ("size", "uint32", "Bytes for each lane."),
];
const WHERE: [Declared; 8] = [
    ("site", "uint32", "The instruction: see `sites`."),
    ("file", "string", "The innermost source file; empty without `-lineinfo`."),
    ("line", "uint32", "The line in it; 0 without `-lineinfo`."),
    ("low_address", "uint64", by_name!("The lowest byte that any lane of the request touches.")),
    ("high_address", "uint64", by_name!("The highest such byte.")),
    ("repeats", "uint32", by_name!("How many more times a spin made this access; else null.")),
    EVENT,
    PART,
];
const LANE: [Declared; 2] = [
    ("lane", "uint32", "The lane within the warp."),
    ("thread", "uint32", "The thread's linear index in its block."),
];
const COST: [Declared; 5] = [
    ("mask", "uint32", "The lanes that took part, one bit each."),
    ("lanes", "uint32", "How many they are."),
    ("bytes", "uint64", "The distinct bytes that they touch."),
    ("sectors", "uint64", "The aligned 32-byte sectors that hold those bytes."),
    ("conflicts", "uint64", "In shared memory: the extra passes that bank conflicts cost. Elsewhere 0."),
];
const FINDING: [Declared; 18] = [
    ("number", "uint64", "Counted from 1, as `analyze` does."),
    ("fingerprint", "string", "It stays the same when the program is rebuilt, moved or run again."),
    ("rule", "string", "The rule's name."),
    ("family", "string", "`race`, `async`, `barrier`, `host` or `memory`."),
    ("severity", "string", "`error` or `warning`."),
    ("message", "string", "What is wrong."),
    ("kernel", "string", "The kernel in which it first happened; null if it is about the host's work."),
    ("launch", "uint32", "The launch in which it first happened; likewise."),
    ("nvtx", "string", "That launch's NVTX ranges; null if it had none."),
    ("test", "string", "The pytest test that made that launch; likewise."),
    ("file", "string", "The innermost source file of the main place."),
    ("line", "uint32", "The line in it."),
    ("files", "list of string", "The files of all its places, the main one first."),
    ("lines", "list of uint32", "Their lines."),
    ("labels", "list of string", "What happened at each."),
    ("count", "uint64", "How many warp instructions or host operations ran into it."),
    ("blocks", "uint64", "In how many blocks or clusters."),
    ("help", "string", "What to change."),
];
const FILE: [Declared; 3] = [
    ("name", "string", "The table."),
    ("path", "string", "The file's absolute path."),
    ("rows", "uint64", "How many rows it holds."),
];

/// The views, and then the tables of a trace.
pub fn tables() -> &'static [TableInfo] {
    fn column(&(name, type_name, about): &Declared) -> ColumnInfo {
        ColumnInfo { name, type_name: type_name.into(), about, ..ColumnInfo::default() }
    }
    static TABLES: LazyLock<Vec<TableInfo>> = LazyLock::new(|| {
        let view = |name, about, columns: &[&[Declared]]| TableInfo {
            name,
            about,
            columns: columns.concat().iter().map(column).collect(),
        };
        let mut stored = warptrace_schema::tables();
        stored[0].columns.extend([EVENT, PART].iter().map(column));
        let views = [
            view("accesses", "One row for each lane of each request.", &[&WHO, &LANE, &WHAT, &WHERE]),
            view(
                "requests",
                "One row for each memory operand of each warp instruction. A copy has two.",
                &[&WHO, &WHAT, &COST, &WHERE],
            ),
            view("findings", "What `analyze` reports. Reading this table runs the analysis.", &[&FINDING]),
            view("parts", "The Parquet files of the trace, in order.", &[&FILE]),
        ];
        views.into_iter().chain(stored).collect()
    });
    &TABLES
}

/// Whether `*` leaves the column out.
pub fn is_by_name(column: &ColumnInfo) -> bool {
    column.about.ends_with(by_name!(""))
}

/// Describes every table and recipe, or the one of this name in full.
pub fn list(name: Option<&str>) -> Result<String> {
    let recipes = || Recipe::all().into_iter();
    let Some(name) = name else {
        let summaries = recipes().map(|recipe| vec![recipe.name.into(), recipe.summary()]);
        return Ok(tables().iter().map(|table| describe(table) + "\n").collect::<String>()
            + "Every table also has `trace`: the trace's name. Recipes:\n"
            + &terminal::aligned(summaries));
    };
    if let Some(table) = tables().iter().find(|table| table.name == name) {
        let values = table.columns.iter().filter(|column| !column.names.is_empty()).map(|column| {
            let rows = column.names.iter().map(|&(name, about)| vec![name.into(), about.into()]);
            format!("\nValues of `{}`:\n{}", column.name, terminal::aligned(rows))
        });
        return Ok(describe(table) + &values.collect::<String>());
    }
    let names = tables().iter().map(|table| table.name).chain(recipes().map(|recipe| recipe.name));
    let recipe = recipes().find(|recipe| recipe.name == name);
    Ok(recipe.ok_or_else(|| no_such("table or recipe", name, names))?.sql.into())
}

fn describe(table: &TableInfo) -> String {
    let rows = table.columns.iter().map(|column| {
        let null = if column.nullable { "?" } else { "" };
        vec![column.name.into(), format!("{}{null}", column.type_name), column.about.into()]
    });
    format!("{}: {}\n{}", table.name, table.about, terminal::aligned(rows))
}

/// The error for a name that is not known, with the nearest that are.
pub fn no_such<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
    let lower = name.to_lowercase();
    let mut near: Vec<_> = known.map(|known| (strsim::jaro_winkler(&lower, known), known)).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    near.dedup();
    let near: Vec<_> = near.iter().take(3).map(|(_, name)| format!("`{name}`")).collect();
    anyhow!(
        "there is no {what} `{name}`. The nearest: {}. `warptrace query --list` shows all",
        near.join(", ")
    )
}

/// The first table or column of a statement that nothing declares.
pub fn unknown(shape: &Shape) -> Option<anyhow::Error> {
    let own = || shape.aliases.iter().map(String::as_str);
    let known = || tables().iter().map(|table| table.name).chain(own());
    if let Some(name) = shape.tables.iter().find(|name| !known().any(|known| known == *name)) {
        return Some(no_such("table", name, known()));
    }
    let read = || tables().iter().filter(|table| shape.tables.contains(table.name));
    let known =
        || read().flat_map(|table| &table.columns).map(|column| column.name).chain([TRACE]).chain(own());
    let name = shape.columns.iter().find(|name| !known().any(|known| known == *name))?;
    let has = |table: &&TableInfo| table.columns.iter().any(|column| column.name == name);
    let others: Vec<_> = tables().iter().filter(has).map(|table| table.name).collect();
    let error = no_such("column", name, known());
    Some(if others.is_empty() { error } else { anyhow!("{error}. It is in: {}", others.join(", ")) })
}
