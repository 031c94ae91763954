//! The tables and columns that a statement can name: those of a trace, from its schema, and the views.

use std::sync::LazyLock;

use warptrace_schema::{ColumnInfo, TableInfo};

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
    ("address", "uint64", "The first byte; in `requests`, that of the first lane."),
    ("size", "uint32", "The bytes from there on; in `requests`, all those of each lane."),
];
const SITE: [Declared; 3] = [
    ("site", "uint32", "The instruction: see `sites`."),
    ("file", "string", "The innermost source file; empty without `-lineinfo`."),
    ("line", "uint32", "The line in it; 0 without `-lineinfo`."),
];
const MORE: [Declared; 7] = [
    ("process", "uint32", by_name!("The launch's process.")),
    (
        "allocation",
        "uint64",
        by_name!("The `seq` of the row of `allocations` that holds `address`; else null."),
    ),
    ("low_address", "uint64", by_name!("The lowest byte that any lane of the request touches.")),
    ("high_address", "uint64", by_name!("The highest such byte.")),
    ("repeats", "uint32", by_name!("How many more times a spin made this access; else null.")),
    EVENT,
    PART,
];
const BY_HOST: [Declared; 11] = [
    ("process", "uint32", "See `api_calls`."),
    ("seq", "uint64", "That of its row in `memcpys` or `memsets`."),
    ("stream", "uint64", "The stream on which it was asked for."),
    ("kind", "string", "`memcpy` or `memset`."),
    ("op", "string", "`read` or `write`."),
    ("address", "uint64", "The first byte."),
    ("size", "uint64", "The bytes from there on."),
    ("allocation", "uint64", "The `seq` of the row of `allocations` that holds `address`; else null."),
    ("stack", "uint32", "See `stacks`; null if none was kept."),
    ("nvtx", "string", "The NVTX ranges that were open; empty in older traces."),
    ("test", "string", "The pytest test that was running; likewise."),
];
const BARRIER_USE: [Declared; 6] = [
    ("step", "uint32", "Its place among its cluster's uses, from 1: the order in which they ran."),
    ("warp_event", "uint32", "Which of its warp's rows of `events` it is, from 1."),
    ("barrier_address", "uint32", "The barrier, with the rank of its block in bits 24 and up."),
    ("role", "string", "`init`, `arrive`, `expect`, `copy`, `wait` or `failed_wait`."),
    (
        "phase",
        "uint32",
        "The phase that it counts towards, from 0. For a wait, how many phases were complete.",
    ),
    ("mask", "uint32", "The lanes that took part, one bit each."),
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
const FINDING: [Declared; 20] = [
    ("number", "uint64", "Counted from 1, as `analyze` does."),
    ("fingerprint", "string", "It stays the same when the program is rebuilt, moved or run again."),
    ("rule", "string", "The rule's name."),
    ("family", "string", "`race`, `async`, `barrier`, `host` or `memory`."),
    ("severity", "string", "`error` or `warning`."),
    ("message", "string", "What is wrong."),
    ("caused_by", "uint64", "The number of a finding that this one may follow from; else null."),
    ("kernel", "string", "The kernel in which it first happened; null if it is about the host's work."),
    ("launch", "uint32", "The launch in which it first happened; likewise."),
    ("nvtx", "string", "That launch's NVTX ranges; null if it had none."),
    ("test", "string", "The pytest test that made that launch; likewise."),
    ("tests", "list of string", "Every pytest test in which it happened."),
    ("file", "string", "The innermost source file of the main place."),
    ("line", "uint32", "The line in it."),
    ("files", "list of string", "The files of all its places, the main one first."),
    ("lines", "list of uint32", "Their lines."),
    ("labels", "list of string", "What happened at each."),
    ("count", "uint64", "How many warp instructions or host operations ran into it."),
    ("blocks", "uint64", "In how many blocks or clusters."),
    ("help", "string", "What to change."),
];
const UNCHECKED: [Declared; 8] = [
    ("kind", "string", "The kind's name, which `warptrace explain` takes."),
    ("what", "string", "What that kind means."),
    ("kernel", "string", "The kernel; null if it is the host's work."),
    ("file", "string", "The innermost source file; null if it is a launch as a whole."),
    ("line", "uint32", "The line in it."),
    ("offset", "uint64", "The distance in bytes from the start of the kernel or library."),
    ("count", "uint64", "How many operations or launches."),
    ("remedy", "string", "What to do about it."),
];
const ASSUMED: [Declared; 5] = [
    ("assumption", "string", "Its name, which `--no-assume` takes."),
    ("what", "string", "What it takes for granted."),
    ("count", "uint64", "How often it was used."),
    ("files", "list of string", "The files of the places where it was used most."),
    ("lines", "list of uint32", "Their lines."),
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
            view(
                "accesses",
                "One row for each run of bytes of each lane of a request.",
                &[&WHO, &LANE, &WHAT, &SITE, &MORE],
            ),
            view(
                "requests",
                "One row for each memory operand of each warp instruction. A copy has two.",
                &[&WHO, &WHAT, &COST, &SITE, &MORE],
            ),
            view(
                "host_accesses",
                "One row for each run of bytes that a copy or memset of the host touches.",
                &[&BY_HOST],
            ),
            view(
                "barrier_uses",
                "One row for each use of an mbarrier. Reading it replays the clusters.",
                &[&WHO, &BARRIER_USE, &SITE],
            ),
            view("findings", "What `analyze` reports. Reading this table runs the analysis.", &[&FINDING]),
            view("unchecked", "What `analyze` could not check. It too runs the analysis.", &[&UNCHECKED]),
            view("assumed", "The assumptions that `analyze` used. It too runs the analysis.", &[&ASSUMED]),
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

/// Whether the table has a row or more for most events.
pub fn is_of_events(table: &str) -> bool {
    matches!(table, "events" | "requests" | "accesses")
}

/// Whether a column of this name holds addresses, handles or masks.
pub fn is_hex(column: &str) -> bool {
    const NAMES: &str = "pc mask context stream node module object source target src_context dst_context src_stream dst_stream";
    column.contains("address") || NAMES.split(' ').any(|name| name == column)
}

/// Whether the column holds demangled names.
pub fn is_symbol(table: &str, column: &str) -> bool {
    match column {
        "kernel" => !matches!(table, "launches" | "sites"),
        "name" => table == "kernels",
        other => other == "function",
    }
}
