//! One trace, and what a query asks of one of its tables.

use std::cell::OnceCell;
use std::ops::Range;

use anyhow::Result;
use polars::prelude::*;
use rustc_hash::FxHashMap;
use warptrace_analysis::Report;
use warptrace_analysis::trace::Program;
use warptrace_schema::{Event, Kernel, Launch, PartInfo, Site, TableInfo, Trace};

use crate::scalar::Type;

/// The column that says how many equal rows a row stands for.
pub const WEIGHT: &str = "#rows";

pub struct Source {
    pub name: String,
    pub trace: Arc<Trace>,
    report: OnceCell<Report>,
    program: OnceCell<Arc<Program>>,
}

/// A condition of the query.
#[derive(Clone)]
pub struct Test {
    pub columns: Vec<&'static str>,
    pub holds: Arc<Holds>,
}

type Holds = dyn Fn(&DataFrame) -> Result<BooleanChunked> + Send + Sync;

pub struct Ask {
    pub table: &'static TableInfo,
    pub columns: Vec<&'static str>,
    /// The rows that fail one of these may be left out.
    pub tests: Vec<Test>,
    /// Whether equal rows may be given once, with a `WEIGHT`.
    pub may_merge: bool,
}

/// A file of events that a query has to read.
#[derive(Clone)]
pub struct EventFile {
    pub info: PartInfo,
    /// The rows of all files before it.
    pub first_event: u64,
    /// The query sees no event of any other launch.
    pub launches: Range<u32>,
}

/// Values that are looked up by an id.
pub struct Lookup {
    rows: FxHashMap<u32, IdxSize>,
    values: Series,
}

impl Lookup {
    pub fn new(ids: impl Iterator<Item = u32>, values: Series) -> Self {
        Self { rows: ids.zip(0..).collect(), values }
    }

    pub fn of(&self, ids: impl Iterator<Item = u32>) -> Result<Series> {
        Ok(self.values.take(&ids.map(|id| self.rows.get(&id).copied()).collect())?)
    }
}

impl Ask {
    pub fn wants(&self, name: &str) -> bool {
        self.columns.contains(&name)
    }

    /// The columns that are asked for, or the table's first if there are none: one must carry the rows.
    pub fn schema(&self) -> Schema {
        let all = &self.table.columns;
        let wanted = all
            .iter()
            .filter(|column| self.wants(column.name))
            .chain(all.first().filter(|_| self.columns.is_empty()));
        wanted.map(|column| Field::new(column.name.into(), Type::named(&column.type_name).stored())).collect()
    }

    /// The rows that pass every test whose columns they have. A test that fails here is left to the caller.
    pub fn passing(&self, rows: &DataFrame) -> Vec<usize> {
        let has_columns = |test: &&Test| test.columns.iter().all(|name| rows.column(name).is_ok());
        let masks = self.tests.iter().filter(has_columns).filter_map(|test| (test.holds)(rows).ok());
        match masks.reduce(|all, next| all & next) {
            Some(mask) => {
                mask.iter().enumerate().filter(|row| row.1 == Some(true)).map(|row| row.0).collect()
            }
            None => (0..rows.height()).collect(),
        }
    }

    /// Whether a test fails that needs no column, as one on `trace` does.
    pub fn excludes_trace(&self) -> bool {
        self.passing(&DataFrame::empty_with_height(1)).is_empty()
    }

    pub fn tests(&self, name: &str) -> bool {
        self.tests.iter().any(|test| test.columns.contains(&name))
    }
}

impl Source {
    pub fn new(name: String, trace: Trace) -> Self {
        Self { name, trace: Arc::new(trace), report: OnceCell::new(), program: OnceCell::new() }
    }

    pub fn report(&self, analyze: &dyn Fn(&str, &Trace) -> Result<Report>) -> Result<&Report> {
        match self.report.get() {
            Some(report) => Ok(report),
            None => analyze(&self.name, &self.trace).map(|report| self.report.get_or_init(|| report)),
        }
    }

    pub fn program(&self) -> Result<Arc<Program>> {
        if let Some(program) = self.program.get() {
            return Ok(program.clone());
        }
        let program = Arc::new(Program::load(&self.trace)?);
        Ok(self.program.get_or_init(|| program).clone())
    }

    /// The name of each launch's kernel.
    fn kernel_names(&self) -> Result<Lookup> {
        let (mut ids, mut names) = (Vec::new(), Vec::new());
        self.trace.visit(|kernel: Kernel| {
            ids.push(kernel.id);
            names.push(kernel.name);
        })?;
        let by_kernel = Lookup::new(ids.into_iter(), Series::new("kernel".into(), names));
        let mut launches = Vec::new();
        self.trace.visit(|launch: Launch| launches.push((launch.id, launch.kernel)))?;
        let names = by_kernel.of(launches.iter().map(|launch| launch.1))?;
        Ok(Lookup::new(launches.iter().map(|launch| launch.0), names))
    }

    /// Those of the columns `kernel`, `file` and `line` that are asked for: by launch, by site and by site.
    pub fn lookups(&self, ask: &Ask) -> Result<FxHashMap<&'static str, Lookup>> {
        let mut lookups = FxHashMap::default();
        if ask.wants("kernel") {
            lookups.insert("kernel", self.kernel_names()?);
        }
        if ask.wants("file") || ask.wants("line") {
            let sites: Vec<Site> = self.trace.table()?;
            let by_site = |values| Lookup::new(sites.iter().map(|site| site.id), values);
            lookups.insert("file", by_site(sites.iter().map(|site| site.file.as_str()).collect()));
            lookups.insert("line", by_site(sites.iter().map(|site| site.line).collect()));
        }
        Ok(lookups)
    }

    /// The launches that pass the tests on `trace`, `launch` and `kernel`, in order; `None` for all.
    pub fn passing_launches(&self, ask: &Ask) -> Result<Option<Vec<u32>>> {
        if ask.excludes_trace() {
            return Ok(Some(Vec::new()));
        } else if !ask.tests("launch") && !ask.tests("kernel") {
            return Ok(None);
        }
        let mut ids = Vec::new();
        self.trace.visit(|launch: Launch| ids.push(launch.id))?;
        ids.sort_unstable();
        let mut columns = vec![Column::new("launch".into(), &ids)];
        if ask.tests("kernel") {
            columns.push(self.kernel_names()?.of(ids.iter().copied())?.into_column());
        }
        let passing = ask.passing(&DataFrame::new(ids.len(), columns)?);
        Ok(Some(passing.into_iter().map(|row| ids[row]).collect()))
    }

    /// The files that may hold a row which passes the tests. Each file says which launches it has.
    pub fn event_files(&self, ask: &Ask) -> Result<Vec<EventFile>> {
        let launches = self.passing_launches(ask)?;
        let mut files = Vec::new();
        let mut first_event = 0;
        for info in self.trace.parts::<Event>()? {
            let [first, last] = info.launches.unwrap_or([0, u32::MAX]);
            let seen = match &launches {
                None => Some(0..u32::MAX),
                Some(ids) => {
                    let ids = &ids[ids.partition_point(|&id| id < first)
                        ..ids.partition_point(|&id| id <= last.max(first))];
                    ids.first().zip(ids.last()).map(|(&first, &last)| first..last.saturating_add(1))
                }
            };
            // An event's number counts the rows of all launches.
            let seen = seen.map(|seen| if ask.wants("event") { 0..u32::MAX } else { seen });
            files.extend(seen.map(|launches| EventFile { info: info.clone(), first_event, launches }));
            first_event += info.rows;
        }
        Ok(files)
    }
}
