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
use warptrace_analysis::Options;
use warptrace_archive::Traces;
use warptrace_draft::{Draft, is_free};
use warptrace_query::{Copies, Database, Recipe, Refusal, Statement, Style, list, parse};
use warptrace_report::words::harmless;
use warptrace_schema::{Ending, GapKind, Trace};

use crate::arguments::Model;
use crate::new_file::write_new;
use crate::{interrupt, print, progress, say};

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
    /// Write the tables that the SQL names into this new folder, and print a script that runs it in DuckDB
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["recipe", "format", "output"])]
    duckdb: Option<PathBuf>,
    #[command(flatten)]
    model: Model,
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
    ensure!(!arguments.inputs.is_empty(), "give a trace, and then the SQL");
    // Before standard input is waited for.
    let is_missing =
        |input: &&OsString| !input.to_string_lossy().contains("://") && !Path::new(input).exists();
    if let Some(missing) = arguments.inputs.iter().find(is_missing) {
        bail!(warptrace_schema::Error::Missing(missing.into()));
    }
    let text = arguments.text(sql)?;
    for (name, value) in warptrace_query::SETTINGS {
        // SAFETY: no other thread has been started.
        unsafe { std::env::set_var(name, value.to_string()) };
    }
    // Polars panics on some damaged files. That is reported as any other error.
    panic::set_hook(Box::new(|_| {}));
    // The main thread's stack is too small.
    let work = std::thread::spawn(move || arguments.serve(text));
    work.join().map_err(failure)?.map(|()| 0)
}

fn failure(panic: Box<dyn Any + Send>) -> anyhow::Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    anyhow!("the query could not be run: {}", text.unwrap_or("no reason was given"))
}

/// Adds to a refusal how DuckDB can run the query.
fn with_way_out(error: anyhow::Error, how: &str) -> anyhow::Error {
    if error.is::<Refusal>() { anyhow!("{error}. To run it in DuckDB, {how}") } else { error }
}

/// The archives own the traces that were downloaded, and must outlive the database.
fn open(locations: &[OsString], options: Options) -> Result<(Database, Vec<Traces>)> {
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
        warn_if_partial(name, trace)?;
    }
    let analyze = move |name: &str, trace: &Trace| {
        let report = progress::analyze(trace, &options)?;
        if !report.complete {
            let unchecked = (!report.unchecked.is_empty()).then(|| "see the table `unchecked`".into());
            let reasons: Vec<_> = report.incomplete.iter().cloned().chain(unchecked).collect();
            say(&format!("warning: {name} may have more findings: {}", reasons.join("; ")));
        }
        Ok(report)
    };
    let several = traces.len() > 1 || !archives.is_empty();
    Ok((Database::new(traces, several, Box::new(analyze)), archives))
}

fn warn_if_partial(name: &str, trace: &Trace) -> Result<()> {
    let ending = trace.manifest().provenance.ending;
    if ending != Ending::Exit(0) {
        say(&format!("warning: {name} is incomplete: the program {ending}"));
    }
    let gaps = warptrace_analysis::gaps(trace)?;
    for gap in gaps.iter().filter(|gap| gap.kind == GapKind::Lost) {
        say(&format!("warning: {name} is incomplete: {}", gap.what));
    }
    if gaps
        .iter()
        .any(|gap| matches!(gap.kind, GapKind::Cut | GapKind::CutGlobalWrites | GapKind::CutSharedWrites))
    {
        say(&format!(
            "warning: {name} is a slice, so it holds only part of its run. `gaps` says what was cut"
        ));
    }
    Ok(())
}

impl Arguments {
    /// The SQL that was given; `None` for a recipe or the prompt.
    fn text(&self, sql: Option<OsString>) -> Result<Option<String>> {
        Ok(Some(match (sql, &self.file, self.recipe) {
            (None, Some(file), _) => std::fs::read_to_string(file)
                .with_context(|| format!("reading {} as UTF-8", file.display()))?,
            (None, None, None) if !io::stdin().is_terminal() => io::read_to_string(io::stdin())?,
            (None, None, _) => return Ok(None),
            (Some(sql), None, None) => sql.into_string().map_err(|_| anyhow!("the SQL is not UTF-8"))?,
            (Some(sql), ..) => {
                bail!("{sql:?} is no trace, and SQL cannot be given beside --file or --recipe")
            }
        }))
    }

    fn serve(&self, text: Option<String>) -> Result<()> {
        if text.is_none() && self.recipe.is_none() && self.duckdb.is_none() {
            ensure!(self.output.is_none() && self.param.is_empty(), "--output and --param need a query");
            let (database, _archives) = open(&self.inputs, self.model.options())?;
            let how = "start with `warptrace query TRACE --duckdb views > views.sql; duckdb -init views.sql`";
            return prompt::run(|text| {
                let answered = parse(text, &[]).and_then(|statements| self.answer(&database, &statements));
                answered.map_err(|error| with_way_out(error, how))
            });
        }
        interrupt::remove_drafts_on_signal()?;
        let text = text.unwrap_or_default();
        let answered = match &self.duckdb {
            Some(folder) => self.hand_to_duckdb(&text, folder),
            None => self.answer_once(&text),
        };
        answered.map_err(|error| with_way_out(error, "end the command with `--duckdb views | duckdb`"))
    }

    fn answer_once(&self, text: &str) -> Result<()> {
        let statements = match self.recipe {
            Some(recipe) => vec![recipe.statement(&self.param)?],
            None => parse(text, &self.param)?,
        };
        ensure!(!statements.is_empty(), "there is no statement to run");
        let (database, _archives) = open(&self.inputs, self.model.options())?;
        self.answer(&database, &statements)
    }

    fn hand_to_duckdb(&self, text: &str, folder: &Path) -> Result<()> {
        ensure!(is_free(folder), warptrace_schema::Error::Exists(folder.into()));
        let (database, _archives) = open(&self.inputs, self.model.options())?;
        let draft = Draft::folder(folder).with_context(|| format!("making {}", folder.display()))?;
        let of_events = self.inputs.iter().any(|input| !Path::new(input).is_dir());
        let copies = Copies { written_in: draft.path(), read_from: folder, of_events };
        let script = database.for_duckdb(text, &self.param, &copies)?;
        draft.publish()?;
        // The script is for a program, so nothing may be taken out of it.
        Ok(io::stdout().write_all(script.as_bytes())?)
    }

    fn format(&self) -> Result<Format> {
        let (None, Some(path)) = (self.format, &self.output) else {
            return Ok(self.format.unwrap_or(Format::Table));
        };
        Ok(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("txt" | "table") => Format::Table,
            Some("csv") => Format::Csv,
            Some("json") => Format::Json,
            Some("parquet") => Format::Parquet,
            _ => bail!("{} must end in .csv, .json, .parquet or .txt. Or give --format", path.display()),
        })
    }

    fn answer(&self, database: &Database, statements: &[Statement]) -> Result<()> {
        let format = match self.format()? {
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
        write_new(path, |file| write(file, false))
    }
}
