//! `warptrace query`: SQL over traces.

mod prompt;

use std::any::Any;
use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use warptrace_analysis::RuleSet;
use warptrace_archive::Traces;
use warptrace_query::{Database, Recipe, Statement, Style, list, parse};
use warptrace_schema::{Ending, Gap, GapKind, Trace};

use crate::{print, progress};
use warptrace_report::words::harmless;

#[derive(clap::Args)]
#[command(
    after_help = "With no SQL, --file or --recipe, statements are read from a prompt or from standard input."
)]
pub struct Arguments {
    /// Traces or archives, and then the SQL
    #[arg(value_name = "TRACE|SQL", required_unless_present = "list")]
    inputs: Vec<OsString>,
    /// Run the statements of this file
    #[arg(short, long, conflicts_with = "recipe")]
    file: Option<PathBuf>,
    /// Run a named query
    #[arg(short, long, value_name = "NAME", value_parser = Recipe::named)]
    recipe: Option<Recipe>,
    /// The value of `$NAME` in the query; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = parameter)]
    param: Vec<(String, String)>,
    /// Describe the tables, columns and recipes, or one table or recipe in full
    #[arg(long, value_name = "NAME")]
    list: Option<Option<String>>,
    /// How to write the rows [default: by the ending of --output, or table]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write to this new file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The most rows of a table. The other formats have all
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max_rows: usize,
    /// The rules that fill `findings`, with commas between: their names, `default` or `all`
    #[arg(long, default_value = "default")]
    rules: RuleSet,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
    Parquet,
    #[value(hide = true)]
    Batches,
}

fn parameter(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

pub fn run(mut arguments: Arguments) -> Result<u8> {
    if let Some(name) = &arguments.list {
        return print(&list(name.as_deref().filter(|name| !Path::new(name).join("manifest.json").exists()))?);
    }
    let is_sql = |text: &mut OsString| {
        text.to_string_lossy().contains(char::is_whitespace) && !Path::new(text).exists()
    };
    let sql = arguments.inputs.pop_if(is_sql);
    ensure!(!arguments.inputs.is_empty(), "give a trace's folder, and then the SQL");
    // Before standard input is waited for.
    let is_missing =
        |input: &&OsString| !input.to_string_lossy().contains("://") && !Path::new(input).is_dir();
    if let Some(missing) = arguments.inputs.iter().find(is_missing) {
        bail!(warptrace_schema::Error::Missing(missing.into()));
    }
    let statements = arguments.statements(sql)?;
    for (name, value) in warptrace_query::settings(statements.as_deref()) {
        // SAFETY: no other thread has been started.
        unsafe { std::env::set_var(name, value.to_string()) };
    }
    // Polars panics on some SQL and on some damaged files. That is reported as any other error.
    panic::set_hook(Box::new(|_| {}));
    // The main thread's stack is too small.
    let work = std::thread::spawn(move || {
        let (database, _archives) = open(&arguments.inputs, arguments.rules.clone())?;
        match statements {
            Some(statements) => arguments.answer(&database, &statements),
            None => prompt::run(|text| arguments.answer(&database, &parse(text, &[])?)),
        }
    });
    work.join().map_err(failure)?.map(|()| 0)
}

fn failure(panic: Box<dyn Any + Send>) -> anyhow::Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    anyhow!("the query could not be run: {}", text.unwrap_or("no reason was given"))
}

/// The archives own the traces that were downloaded, and must outlive the database.
fn open(locations: &[OsString], rules: RuleSet) -> Result<(Database, Vec<Traces>)> {
    let (mut folders, mut archives) = (Vec::new(), Vec::new());
    for location in locations {
        let name = Path::new(location).components().as_path().display().to_string();
        let Some(archive) = warptrace_archive::traces(&location.to_string_lossy())? else {
            folders.push((name, PathBuf::from(location)));
            continue;
        };
        ensure!(!archive.folders.is_empty(), "the archive {name} has no entries");
        let prefix = if locations.len() > 1 { name + "/" } else { String::new() };
        folders
            .extend(archive.folders.iter().map(|(entry, folder)| (prefix.clone() + entry, folder.clone())));
        archives.push(archive);
    }
    let (mut traces, mut names) = (Vec::new(), HashSet::new());
    for (name, folder) in folders {
        ensure!(names.insert(name.clone()), "{name} is given twice");
        traces.push((name, Trace::open(&folder)?));
    }
    for (name, trace) in &traces {
        let ending = trace.manifest().provenance.ending;
        let lost = trace.select(|gap: &Gap| gap.kind == GapKind::Lost)?.into_iter().map(|gap| gap.what);
        let stopped = (ending != Ending::Exit(0)).then(|| format!("the program {ending}"));
        stopped.into_iter().chain(lost).for_each(|why| warn(&format!("{name} is incomplete: {why}")));
    }
    let analyze = move |name: &str, trace: &Trace| {
        let report = progress::analyze(
            trace,
            &warptrace_analysis::Options { rules: rules.clone(), ..Default::default() },
        )?;
        if !report.complete {
            warn(&format!("{name} may have more findings: {}", report.incomplete.join("; ")));
        }
        Ok(report)
    };
    let several = traces.len() > 1 || !archives.is_empty();
    Ok((Database::new(traces, several, Box::new(analyze)), archives))
}

fn warn(text: &str) {
    eprintln!("warning: {}", harmless(text));
}

impl Arguments {
    /// What to run; `None` for the prompt.
    fn statements(&self, sql: Option<OsString>) -> Result<Option<Vec<Statement>>> {
        let text = match (sql, &self.file, self.recipe) {
            (None, _, Some(recipe)) => return Ok(Some(vec![recipe.statement(&self.param)?])),
            (None, Some(file), _) => std::fs::read_to_string(file)
                .with_context(|| format!("reading {} as UTF-8", file.display()))?,
            (None, None, None) if !io::stdin().is_terminal() => io::read_to_string(io::stdin())?,
            (None, None, None) => {
                ensure!(self.output.is_none() && self.param.is_empty(), "--output and --param need a query");
                return Ok(None);
            }
            (Some(sql), None, None) => sql.into_string().map_err(|_| anyhow!("the SQL is not UTF-8"))?,
            (Some(sql), ..) => {
                bail!("{sql:?} is no trace, and SQL cannot be given beside --file or --recipe")
            }
        };
        let statements = parse(&text, &self.param)?;
        ensure!(!statements.is_empty(), "there is no statement to run");
        Ok(Some(statements))
    }

    fn answer(&self, database: &Database, statements: &[Statement]) -> Result<()> {
        let by_ending = || Format::from_str(self.output.as_ref()?.extension()?.to_str()?, true).ok();
        let format = match self.format.or_else(by_ending).unwrap_or(Format::Table) {
            Format::Table => warptrace_query::Format::Table(self.max_rows),
            _ if statements.len() > 1 => {
                bail!("there are {} statements; this format holds one", statements.len())
            }
            Format::Csv => warptrace_query::Format::Csv,
            Format::Json => warptrace_query::Format::Json,
            _ if self.output.is_none() && io::stdout().is_terminal() => {
                bail!("give --output for this format")
            }
            Format::Parquet => warptrace_query::Format::Parquet,
            Format::Batches => warptrace_query::Format::Batches,
        };
        let write = |out: &mut dyn Write, terminal: bool| {
            let mut out = BufWriter::with_capacity(1 << 16, out);
            let each =
                |statement| database.run(statement)?.write(format, Style { harmless, terminal }, &mut out);
            panic::catch_unwind(AssertUnwindSafe(|| statements.iter().try_for_each(each))).map_err(failure)?
        };
        let Some(path) = &self.output else {
            let closed = |error: &anyhow::Error| {
                error
                    .downcast_ref()
                    .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
            };
            let written = write(&mut io::stdout(), io::stdout().is_terminal());
            return written.or_else(|error| if closed(&error) { Ok(()) } else { Err(error) });
        };
        let file = std::fs::File::create_new(path);
        let mut file = file.with_context(|| format!("making the new file {}", path.display()))?;
        write(&mut file, false).inspect_err(|_| drop(std::fs::remove_file(path)))
    }
}
