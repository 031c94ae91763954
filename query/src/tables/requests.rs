//! The views `requests` and `accesses`, from the analysis's own footprints.
//!
//! Each task decodes some events of a file into requests, drops those that fail a test, and only then spells out
//! their lanes. Only the columns that a query names are made.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use anyhow::{Result, anyhow, bail};
use polars::prelude::*;
use rustc_hash::FxHashMap;
use warptrace_analysis::trace::{File, Footprint, Lanes, LaunchId, Mode, Operand, PerLane, Program, Space};
use warptrace_schema::Named;

use super::events::{kind_names, numbers};
use super::host::Memory;
use super::lanes::{self, Access};
use super::source::{Ask, EventFile, Lookup, Source, WEIGHT};
use super::tasks::stream;

/// The events of a task that spells out lanes. Each may become 64 accesses, or more if it is a tensor copy.
const TASK_EVENTS: usize = 1 << 12;
/// The columns of `accesses` that differ within a request.
const OF_LANES: [&str; 5] = ["lane", "thread", "address", "size", "allocation"];

/// One memory operand of one warp instruction.
struct Request {
    /// The event's position in its file.
    row: usize,
    lanes: Lanes,
    operand: Operand,
}

/// A file that is loaded by the first task that needs it.
type Slot = Arc<OnceLock<Result<File, String>>>;

struct View {
    program: Arc<Program>,
    ask: Ask,
    schema: Schema,
    by_lane: bool,
    /// The names of kernels by launch, and the files and lines of sites.
    lookups: FxHashMap<&'static str, Lookup>,
    memory: Option<Memory>,
    /// Tasks start in order, so only the last few files are in use.
    recent: Mutex<VecDeque<(u32, Slot)>>,
}

pub fn read(source: &Source, ask: Ask) -> Result<(LazyFrame, bool)> {
    // If no lane's own column is read, a request can stand for all its accesses.
    let weighted =
        ask.table.name == "accesses" && ask.may_merge && !OF_LANES.iter().any(|name| ask.wants(name));
    let by_lane = ask.table.name == "accesses" && !weighted;
    let step = if by_lane { TASK_EVENTS } else { TASK_EVENTS * 64 };
    let mut tasks = Vec::new();
    for file in source.event_files(&ask)? {
        let rows = file.info.rows as usize;
        tasks.extend((0..rows).step_by(step).map(|start| (file.clone(), start..rows.min(start + step))));
    }
    let mut schema = ask.schema();
    if weighted {
        schema.insert(WEIGHT.into(), DataType::UInt64);
    }
    let program = source.program()?;
    let view = View {
        lookups: source.lookups(&ask)?,
        memory: if ask.wants("allocation") { Some(Memory::of(&program)?) } else { None },
        program,
        ask,
        schema: schema.clone(),
        by_lane,
        recent: Mutex::default(),
    };
    Ok((stream(tasks, schema, move |(file, events)| view.rows(file, events.clone())), weighted))
}

impl View {
    fn slot(&self, file: &EventFile) -> Slot {
        let mut recent = self.recent.lock().expect("nothing panics under the lock");
        if let Some((_, slot)) = recent.iter().find(|known| known.0 == file.info.number) {
            return slot.clone();
        }
        let slot = Slot::default();
        recent.truncate(2);
        recent.push_front((file.info.number, slot.clone()));
        slot
    }

    fn rows(&self, place: &EventFile, events: Range<usize>) -> Result<DataFrame> {
        let slot = self.slot(place);
        let file =
            slot.get_or_init(|| File::load(&self.program, &place.info).map_err(|error| error.to_string()));
        let file = file.as_ref().map_err(|why| anyhow!("{why}"))?;
        let mut batch = Batch { view: self, place, file, requests: Vec::new() };
        batch.decode(events);

        let is_of_request = |name: &&PlSmallStr| !(self.by_lane && OF_LANES.contains(&name.as_str()));
        let names = || self.schema.iter_names().filter(is_of_request);
        let mut passing = self
            .ask
            .passing(&batch.frame(names().filter(|name| self.ask.tests(name)))?)
            .into_iter()
            .peekable();
        let mut places = 0..;
        batch.requests.retain(|_| passing.next_if_eq(&places.next().unwrap_or_default()).is_some());
        let requests = batch.frame(names())?;
        if self.by_lane { batch.by_lane(&requests) } else { Ok(requests) }
    }
}

struct Batch<'a> {
    view: &'a View,
    place: &'a EventFile,
    file: &'a File,
    requests: Vec<Request>,
}

impl Batch<'_> {
    fn decode(&mut self, events: Range<usize>) {
        for index in events.filter(|&index| self.place.launches.contains(&self.file.events().launch[index])) {
            let row = self.file.row(&self.view.program, index);
            row.for_each_operand(|operand| {
                let (lanes, has_bytes) = match operand.footprint {
                    Footprint::Lanes(each) => (each.lanes, operand.footprint.bytes(self.file) > 0),
                    Footprint::Tile(..) => (row.lanes().lowest(), true),
                    other => (row.lanes().lowest(), !other.hull(self.file).is_empty()),
                };
                if has_bytes {
                    self.requests.push(Request { row: index, lanes, operand });
                }
            });
        }
    }

    fn frame<'n>(&self, names: impl Iterator<Item = &'n PlSmallStr>) -> Result<DataFrame> {
        let columns = names.map(|name| Ok(self.column(name)?.with_name(name.clone()).into()));
        Ok(DataFrame::new(self.requests.len(), columns.collect::<Result<_>>()?)?)
    }

    /// Each request's cell of a column of its file. One that holds only nulls may be empty.
    fn cells<T: Copy + Default>(&self, column: &[T]) -> impl Iterator<Item = T> {
        self.requests.iter().map(|request| column.get(request.row).copied().unwrap_or_default())
    }

    /// A number for each request. One that `moves` is an address, and moves with the request.
    ///
    /// An instruction mostly repeats one shape at different addresses, so each site remembers its last result for
    /// each place within the banks.
    fn measured(
        &self,
        moves: bool,
        shape: fn(Operand) -> Footprint,
        measure: fn(&[Access]) -> u64,
    ) -> impl Iterator<Item = u64> {
        let mut known = FxHashMap::<_, (Footprint, u64)>::default();
        let mut accesses = Vec::new();
        self.requests.iter().map(move |request| {
            let footprint = shape(request.operand);
            let mut relative = footprint;
            let mut base = 0;
            let start = match &mut relative {
                Footprint::Lanes(PerLane { address, .. })
                | Footprint::Range(warptrace_analysis::trace::Range { address, .. }) => {
                    base = if moves { *address } else { 0 };
                    *address = if moves { 0 } else { *address % lanes::ROW };
                    *address
                }
                Footprint::Tile(_, start) => start.0.into(),
                Footprint::SharedBox(shared) => shared.start.0.into(),
                Footprint::Box(_) | Footprint::Unknown => 0,
            };
            let key = (self.file.events().site[request.row], request.operand.writes(), start);
            let entry = known.entry(key).or_insert((Footprint::Unknown, 0));
            if entry.0 != relative {
                accesses.clear();
                lanes::accesses(footprint, request.lanes, self.file, &mut accesses);
                *entry = (relative, measure(&accesses).wrapping_sub(base));
            }
            entry.1.wrapping_add(base)
        })
    }

    fn column(&self, name: &str) -> Result<Series> {
        let all = || self.requests.iter();
        let events = self.file.events();
        let named = |names: [&str; 3], index: fn(Operand) -> IdxSize| {
            Series::new(PlSmallStr::EMPTY, names)
                .take_slice(&all().map(|request| index(request.operand)).collect::<Vec<_>>())
        };
        let used = |moves, measure| self.measured(moves, |operand| operand.footprint, measure);
        let first_bytes = || used(true, |all| all.first().map_or(0, |first| first.address));
        Ok(match name {
            "launch" => numbers(self.cells(&events.launch)),
            "process" => {
                numbers(self.cells(&events.launch).map(|id| self.view.program.launch(LaunchId(id)).process))
            }
            "kernel" => self.view.lookups[name].of(self.cells(&events.launch))?,
            "block" => numbers(self.cells(&events.block)),
            "warp" => numbers(self.cells(&events.warp)),
            "kind" => kind_names(self.cells(&events.kind).map(|kind| kind.index() as IdxSize).collect())?,
            "space" => named(["global", "shared", "local"], |operand| match operand.space {
                Space::Global => 0,
                Space::Shared => 1,
                Space::Local => 2,
            })?,
            "op" => named(["read", "write", "atomic"], |operand| match operand.mode {
                Mode::Read => 0,
                Mode::Write => 1,
                Mode::Update => 2,
            })?,
            "address" => numbers(first_bytes()),
            "size" => numbers(used(false, bytes_of_first_lane).map(|size| size as u32)),
            "mask" => numbers(all().map(|request| request.lanes.0)),
            "lanes" => numbers(all().map(|request| request.lanes.count())),
            "bytes" => numbers(used(false, lanes::bytes)),
            "sectors" => numbers(used(false, lanes::sectors)),
            "conflicts" => numbers(self.measured(false, through_banks, lanes::conflicts)),
            "site" => numbers(self.cells(&events.site)),
            "file" | "line" => self.view.lookups[name].of(self.cells(&events.site))?,
            "allocation" => self.allocations(all().zip(first_bytes())),
            "low_address" => numbers(used(true, |all| all.iter().map(|one| one.address).min().unwrap_or(0))),
            "high_address" => {
                numbers(used(true, |all| all.iter().map(|one| one.last_byte()).max().unwrap_or(0)))
            }
            "repeats" => {
                self.cells(&events.repeats).map(|repeats| (repeats > 0).then_some(repeats)).collect()
            }
            "event" => numbers(all().map(|request| self.place.first_event + request.row as u64)),
            "part" => numbers(all().map(|_| self.place.info.number)),
            WEIGHT => numbers(used(false, |all| all.len() as u64)),
            _ => bail!("the column `{name}` of `{}` cannot be read", self.view.ask.table.name),
        })
    }

    fn allocations<'r>(&self, bytes: impl Iterator<Item = (&'r Request, u64)>) -> Series {
        let mut finder = self.view.memory.as_ref().expect("it is loaded if the column is read").finder();
        let holder = |(request, address): (&Request, u64)| match request.operand.space {
            Space::Global => finder.at_launch(LaunchId(self.file.events().launch[request.row]), address),
            Space::Shared | Space::Local => None,
        };
        bytes.map(holder).collect()
    }

    /// A row for each access, given the columns of its request.
    fn by_lane(&self, requests: &DataFrame) -> Result<DataFrame> {
        let mut accesses = Vec::new();
        let mut owners = Vec::new();
        for (owner, request) in self.requests.iter().enumerate() {
            lanes::accesses(request.operand.footprint, request.lanes, self.file, &mut accesses);
            owners.resize(accesses.len(), owner as IdxSize);
        }
        let owned = || owners.iter().map(|&owner| &self.requests[owner as usize]).zip(&accesses);
        let column = |name: &PlSmallStr| {
            let values = match name.as_str() {
                "lane" => numbers(accesses.iter().map(|access| access.lane)),
                "thread" => numbers(
                    owned().map(|(request, access)| self.file.events().warp[request.row] * 32 + access.lane),
                ),
                "address" => numbers(accesses.iter().map(|access| access.address)),
                "size" => numbers(accesses.iter().map(|access| access.size)),
                "allocation" => self.allocations(owned().map(|(request, access)| (request, access.address))),
                name => requests.column(name)?.as_materialized_series().take_slice(&owners)?,
            };
            Ok(values.with_name(name.clone()).into())
        };
        Ok(DataFrame::new(accesses.len(), self.view.schema.iter_names().map(column).collect::<Result<_>>()?)?)
    }
}

fn bytes_of_first_lane(accesses: &[Access]) -> u64 {
    accesses
        .iter()
        .take_while(|access| access.lane == accesses[0].lane)
        .map(|access| u64::from(access.size))
        .sum()
}

/// What the banks of shared memory serve: all that each lane asks for, used or not. Bulk operations have no conflicts.
fn through_banks(operand: Operand) -> Footprint {
    match (operand.space, operand.footprint) {
        (Space::Shared, Footprint::Lanes(each)) => Footprint::Lanes(PerLane { unused: 0, ..each }),
        _ => Footprint::Unknown,
    }
}
