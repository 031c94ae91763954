//! The views `requests` and `accesses`.
//!
//! A file's events are decoded into requests once. Each task takes some of them, drops those that fail a test,
//! and only then spells out their lanes. Only the columns that a query names are made.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use anyhow::{Result, anyhow, bail};
use polars::prelude::*;
use rustc_hash::FxHashMap;
use warptrace_schema::{Named, Site, Trace};

use self::decode::{Decoded, Request};
use super::events::{kind_names, numbers};
use super::lanes::{self, Access};
use super::source::{Ask, EventFile, Lookup, Source, WEIGHT};
use super::tasks::stream;

mod decode;

/// The events of a task. Each may become 64 accesses, or more if it is a tensor copy.
const TASK_EVENTS: u64 = 1 << 12;
/// The columns of `accesses` that differ within a request.
const OF_LANES: [&str; 4] = ["lane", "thread", "address", "size"];

/// A file that is decoded by the first task that needs it.
type Slot = Arc<OnceLock<Result<Decoded, String>>>;

struct View {
    trace: Arc<Trace>,
    ask: Ask,
    schema: Schema,
    by_lane: bool,
    /// The names of kernels by launch, and the files and lines of sites.
    lookups: FxHashMap<&'static str, Lookup>,
    /// Tasks start in order, so only the last few files are in use.
    recent: Mutex<VecDeque<(u32, Slot)>>,
}

pub fn read(source: &Source, ask: Ask) -> Result<(LazyFrame, bool)> {
    let by_lane = ask.table.name == "accesses";
    let weighted = by_lane && ask.may_merge && !OF_LANES.iter().any(|name| ask.wants(name));
    let step = if by_lane && !weighted { TASK_EVENTS } else { TASK_EVENTS * 16 };
    let mut tasks = Vec::new();
    for file in source.event_files(&ask)? {
        let starts = (0..file.info.rows).step_by(step as usize);
        tasks.extend(starts.map(|start| (file.clone(), start..start + step)));
    }
    let mut lookups = FxHashMap::default();
    if ask.wants("kernel") {
        lookups.insert("kernel", source.kernel_names()?);
    }
    if ask.wants("file") || ask.wants("line") {
        let sites: Vec<Site> = source.trace.table()?;
        let by_site = |values| Lookup::new(sites.iter().map(|site| site.id), values);
        lookups.insert("file", by_site(sites.iter().map(|site| site.file.as_str()).collect()));
        lookups.insert("line", by_site(sites.iter().map(|site| site.line).collect()));
    }
    let mut schema = ask.schema();
    if weighted {
        schema.insert(WEIGHT.into(), DataType::UInt64);
    }
    let trace = source.trace.clone();
    let view = View {
        trace,
        ask,
        schema: schema.clone(),
        by_lane: by_lane && !weighted,
        lookups,
        recent: Mutex::default(),
    };
    Ok((stream(tasks, schema, move |(file, events)| view.rows(file, events)), weighted))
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

    fn rows(&self, file: &EventFile, events: &Range<u64>) -> Result<DataFrame> {
        let slot = self.slot(file);
        let decoded =
            slot.get_or_init(|| Decoded::of(&self.trace, file).map_err(|error| format!("{error:#}")));
        let decoded = decoded.as_ref().map_err(|why| anyhow!("{why}"))?;
        let place = |event: u64| decoded.requests.partition_point(|request| u64::from(request.row) < event);
        let mut requests: Vec<&Request> =
            decoded.requests[place(events.start)..place(events.end)].iter().collect();

        let is_of_request = |name: &&PlSmallStr| !(self.by_lane && OF_LANES.contains(&name.as_str()));
        let frame = |requests: &[&Request], names: &mut dyn Iterator<Item = &PlSmallStr>| {
            let columns = names
                .map(|name| Ok(self.column(name, file, decoded, requests)?.with_name(name.clone()).into()));
            anyhow::Ok(DataFrame::new(requests.len(), columns.collect::<Result<_>>()?)?)
        };
        let tested = frame(
            &requests,
            &mut self.schema.iter_names().filter(is_of_request).filter(|name| self.ask.tests(name)),
        )?;
        requests = self.ask.passing(&tested).into_iter().map(|row| requests[row]).collect();
        let of_requests = frame(&requests, &mut self.schema.iter_names().filter(is_of_request))?;
        if !self.by_lane {
            return Ok(of_requests);
        }

        let (mut accesses, mut owners) = (Vec::new(), Vec::new());
        for (owner, request) in requests.iter().enumerate() {
            decoded.accesses(request, &mut accesses);
            owners.resize(accesses.len(), owner as IdxSize);
        }
        let column = |name: &PlSmallStr| {
            let thread = |(access, &owner): (&Access, &IdxSize)| {
                requests[owner as usize].warp.wrapping_mul(32) + access.lane
            };
            let values = match name.as_str() {
                "lane" => numbers(accesses.iter().map(|access| access.lane)),
                "thread" => numbers(accesses.iter().zip(&owners).map(thread)),
                "address" => numbers(accesses.iter().map(|access| access.address)),
                "size" => numbers(accesses.iter().map(|access| access.size)),
                name => of_requests.column(name)?.as_materialized_series().take_slice(&owners)?,
            };
            Ok(values.with_name(name.clone()).into())
        };
        Ok(DataFrame::new(accesses.len(), self.schema.iter_names().map(column).collect::<Result<_>>()?)?)
    }

    fn column(
        &self,
        name: &str,
        file: &EventFile,
        decoded: &Decoded,
        requests: &[&Request],
    ) -> Result<Series> {
        let all = || requests.iter();
        let named = |names: &[&str], index: fn(&Request) -> usize| {
            let indices: Vec<_> = all().map(|request| index(request) as IdxSize).collect();
            Series::new(PlSmallStr::EMPTY, names).take_slice(&indices)
        };
        // The measure of a request depends only on its shape, and on where within the banks it starts.
        let measured = |moves: bool, measure: fn(&[Access]) -> u64| {
            let (mut known, mut accesses) = (FxHashMap::default(), Vec::new());
            all().map(move |request| {
                let base = if moves { request.address } else { 0 };
                let key = (
                    if moves { 0 } else { request.address % lanes::ROW },
                    request.shape,
                    request.mask,
                    request.size,
                );
                let relative: &mut u64 = known.entry(key).or_insert_with(|| {
                    accesses.clear();
                    decoded.accesses(request, &mut accesses);
                    measure(&accesses).wrapping_sub(base)
                });
                relative.wrapping_add(base)
            })
        };
        Ok(match name {
            "launch" => numbers(all().map(|request| request.launch)),
            "kernel" => self.lookups[name].of(all().map(|request| request.launch))?,
            "block" => numbers(all().map(|request| request.block)),
            "warp" => numbers(all().map(|request| request.warp)),
            "kind" => kind_names(all().map(|request| request.kind.index() as IdxSize).collect())?,
            "space" => named(&["global", "shared", "local"], |request| request.space as usize)?,
            "op" => named(&["read", "write", "atomic"], |request| request.op as usize)?,
            "address" => numbers(all().map(|request| request.address)),
            "size" => numbers(all().map(|request| request.size)),
            "mask" => numbers(all().map(|request| request.mask)),
            "lanes" => numbers(all().map(|request| request.mask.count_ones())),
            "bytes" => numbers(measured(false, lanes::bytes)),
            "sectors" => numbers(measured(false, lanes::sectors)),
            "conflicts" => {
                let conflicts = measured(false, lanes::conflicts).zip(all());
                numbers(
                    conflicts.map(|(conflicts, request)| if request.uses_banks() { conflicts } else { 0 }),
                )
            }
            "site" => numbers(all().map(|request| request.site)),
            "file" | "line" => self.lookups[name].of(all().map(|request| request.site))?,
            "low_address" => {
                numbers(measured(true, |all| all.iter().map(|one| one.address).min().unwrap_or(0)))
            }
            "high_address" => {
                numbers(measured(true, |all| all.iter().map(|one| one.last_byte()).max().unwrap_or(0)))
            }
            "repeats" => all().map(|request| (request.repeats > 0).then_some(request.repeats)).collect(),
            "event" => numbers(all().map(|request| file.first_event + u64::from(request.row))),
            "part" => numbers(all().map(|_| file.info.number)),
            WEIGHT => numbers(measured(false, |all| all.len() as u64)),
            _ => bail!("the column `{name}` of `{}` cannot be read", self.ask.table.name),
        })
    }
}
