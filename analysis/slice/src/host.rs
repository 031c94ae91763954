//! Chooses the rows of the host's tables that a slice keeps. No row is made up, and an allocation keeps its free.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use warptrace_analysis::evidence::{Evidence, Space};
use warptrace_analysis::tables::{Item, Lifetime, Lifetimes, Row, Tables};
use warptrace_analysis::trace::Program;
use warptrace_schema::{HostKind, Launch};

/// This many rows take little room.
pub const FEW: usize = 2000;

/// A process, and a `seq` in it.
pub type When = (u32, u64);

/// How much of the host's work is kept beside the launches and calls that were asked for.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Reach {
    /// The contexts and streams.
    Bare,
    /// And the allocations that the finding names.
    Named,
    /// And all that are live meanwhile.
    Live,
    /// And all that the host did meanwhile.
    Between,
    /// And all that it did while memory that belongs to a stream was live.
    Lifetimes,
    All,
}

pub struct Host {
    /// As they are stored, in the order of their ids.
    pub launches: Vec<Launch>,
    tables: Tables,
    lifetimes: Lifetimes,
}

impl Deref for Host {
    type Target = Tables;

    fn deref(&self) -> &Tables {
        &self.tables
    }
}

impl Host {
    pub fn load(program: &Program) -> Result<Self> {
        let stored = |launch: &Launch| Launch { kernel: program.kernel_of(launch).id, ..launch.clone() };
        let launches: Vec<Launch> = program.launches.iter().map(stored).collect();
        let tables = Tables::load(&program.trace, &launches)?;
        Ok(Self { launches, lifetimes: Lifetimes::of(&tables), tables })
    }

    /// The position in `items` of the launch or host operation that some evidence names outright.
    pub fn operation(&self, evidence: &Evidence) -> Option<usize> {
        let launch = evidence.launch.map(|id| &self.launches[id as usize]);
        let seq = launch.map(|launch| launch.seq).or(evidence.seq)?;
        let process = launch.map(|launch| launch.process).or(evidence.process);
        let processes = self.items.last()?.process;
        let within = |process: u32| {
            let first = self.items.partition_point(|item| item.when() < (process, seq));
            let same = self.items[first..].iter().take_while(|item| item.when() == (process, seq));
            let is_it = |item: &Item| match launch {
                Some(launch) => item.row == Row::Launch(launch.id as usize),
                None => Some(item.stack) == evidence.stack,
            };
            Some(first + same.into_iter().position(is_it)?)
        };
        process.map_or_else(|| (0..=processes.min(FEW as u32)).find_map(within), within)
    }

    /// The last allocation to hold an address by the item at `before`.
    pub fn allocation(&self, address: u64, before: usize) -> Option<&Lifetime> {
        self.lifetimes.all().iter().rfind(|lifetime| {
            lifetime.process == self.items[before].process
                && lifetime.live_from <= before
                && (lifetime.bytes.start..lifetime.bytes.end).contains(&address)
        })
    }

    /// The positions in `items` of the rows to keep, for the launches that keep events and the evidence.
    pub fn choose(&self, reach: Reach, launches: &BTreeSet<u32>, evidence: &[Evidence]) -> BTreeSet<usize> {
        let positions = || 0..self.items.len();
        if reach == Reach::All {
            return positions().collect();
        }
        let is_kept =
            |at: &usize| matches!(self.items[*at].row, Row::Launch(id) if launches.contains(&(id as u32)));
        let mut kept: BTreeSet<usize> = positions().filter(is_kept).collect();
        kept.extend(evidence.iter().filter_map(|evidence| self.operation(evidence)));
        let mut spans = self.spans(kept.iter().copied());

        let mut lifetimes = Vec::<&Lifetime>::new();
        if reach >= Reach::Named {
            for instance in evidence.chunk_by(|a, b| a.instance == b.instance) {
                let Some(before) = self.operation(&instance[0]) else { continue };
                let global = instance.iter().filter(|it| it.space == Some(Space::Global));
                lifetimes.extend(global.filter_map(|it| self.allocation(it.address?, before)));
            }
        }
        lifetimes.extend(self.lifetimes.all().iter().filter(|lifetime| {
            let is_live = |&(first, last): &(usize, usize)| {
                lifetime.live_from <= last && lifetime.end.is_none_or(|(_, end)| end >= first)
            };
            kept.contains(&lifetime.made)
                || lifetime.freed().is_some_and(|freed| kept.contains(&freed))
                || (reach >= Reach::Live && spans.get(&lifetime.process).is_some_and(is_live))
        }));
        kept.extend(
            lifetimes.into_iter().flat_map(|lifetime| lifetime.freed().into_iter().chain([lifetime.made])),
        );
        if reach >= Reach::Lifetimes {
            spans = self.spans(kept.iter().copied().filter(|&at| self.items[at].stream != 0));
        }
        if reach >= Reach::Between {
            let between = spans.values().flat_map(|&(first, last)| first..=last);
            kept.extend(between.filter(|&at| !matches!(self.items[at].row, Row::Allocation(_))));
        }
        self.add_surroundings(&mut kept);
        kept
    }

    /// The first and the last position in each process.
    fn spans(&self, positions: impl Iterator<Item = usize>) -> BTreeMap<u32, (usize, usize)> {
        let mut spans = BTreeMap::new();
        positions.for_each(|at| spans.entry(self.items[at].process).or_insert((at, at)).1 = at);
        spans
    }

    /// Adds the making of contexts, streams and resources, and the rest of the graph launches that the kept rows are in.
    fn add_surroundings(&self, kept: &mut BTreeSet<usize>) {
        use HostKind::*;
        let items = || kept.iter().map(|&at| &self.items[at]);
        let calls: FxHashSet<When> = items().map(|item| (item.process, item.call)).collect();
        let streams: FxHashSet<When> = items().map(|item| (item.process, item.stream)).collect();
        let spans = self.spans(kept.iter().copied());
        // Findings number the streams as they were made, so all of them stay unless they are many.
        let are_few = self.events.iter().filter(|event| event.kind == StreamCreate).count() <= FEW;
        // A launch reaches textures and constants through these. If they are many, a wider reach brings them.
        let is_resource =
            |kind| matches!(kind, ModuleLoad | Constant | ArrayCreate | TextureCreate | TextureDestroy);
        let has_few_resources = self.events.iter().filter(|event| is_resource(event.kind)).count() <= FEW;
        let mut makings = FxHashMap::default();
        for (at, item) in self.items.iter().enumerate() {
            let (Row::Event(index), process) = (item.row, item.process) else { continue };
            let Some(&(first, last)) = spans.get(&process) else { continue };
            match self.events[index].kind {
                ContextCreate | GreenCreate | StreamLegacy | CaptureBegin | CaptureEnd if at <= last => {
                    _ = kept.insert(at)
                }
                kind if is_resource(kind) && has_few_resources && at <= last => _ = kept.insert(at),
                _ if item.node != 0 && calls.contains(&(process, item.call)) => _ = kept.insert(at),
                StreamCreate if at <= last && (are_few || streams.contains(&(process, item.stream))) => {
                    let superseded =
                        (at < first && !are_few).then(|| makings.insert((process, item.stream), at));
                    superseded.flatten().map(|old| kept.remove(&old));
                    kept.insert(at);
                }
                GraphBegin | GraphNode | GraphNodeEnd | GraphSubmitted | GraphEnd
                    if calls.contains(&(process, item.call)) =>
                {
                    _ = kept.insert(at)
                }
                _ => {}
            }
        }
    }
}
