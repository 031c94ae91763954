//! Chooses the rows of the host's tables that a slice keeps. No row is made up, and an allocation keeps its free.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use warptrace_analysis::evidence::{Evidence, Space};
use warptrace_analysis::tables::{Item, Row, Tables};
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
    /// The positions in `items` of each allocation and of its free.
    lifetimes: Vec<(usize, Option<usize>)>,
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
        let Tables { items, allocations, .. } = &tables;
        let (mut lifetimes, mut live) = (Vec::<(usize, Option<usize>)>::new(), FxHashMap::default());
        for (at, item) in items.iter().enumerate() {
            let Row::Allocation(index) = item.row else { continue };
            let key = (item.process, allocations[index].address);
            if !allocations[index].freed {
                live.insert(key, lifetimes.len());
                lifetimes.push((at, None));
            } else if let Some(made) = live.remove(&key) {
                lifetimes[made].1 = Some(at);
            }
        }
        Ok(Self { launches, tables, lifetimes })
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

    /// Whether the call of one item had begun by another. A module's variables are listed only after its first launch.
    fn is_within_call(&self, item: usize, other: usize) -> bool {
        (1..=self.items[other].seq).contains(&self.items[item].call)
    }

    /// The last allocation to hold an address before the item at `before`, and its free.
    pub fn allocation(&self, address: u64, before: usize) -> Option<(usize, Option<usize>)> {
        let process = self.items[before].process;
        self.lifetimes.iter().copied().rfind(|&(made, _)| {
            let item = &self.items[made];
            let Row::Allocation(index) = item.row else { return false };
            let allocation = &self.allocations[index];

            item.process == process
                && (made <= before || self.is_within_call(made, before))
                && address.wrapping_sub(allocation.address) < allocation.size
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

        let mut lifetimes = Vec::new();
        for instance in evidence.chunk_by(|a, b| a.instance == b.instance).filter(|_| reach >= Reach::Named) {
            let Some(before) = self.operation(&instance[0]) else { continue };
            let addresses =
                instance.iter().filter(|it| it.space == Some(Space::Global)).filter_map(|it| it.address);
            lifetimes.extend(addresses.filter_map(|address| self.allocation(address, before)));
        }
        lifetimes.extend(self.lifetimes.iter().copied().filter(|&(made, freed)| {
            let is_live = |&(first, last): &(usize, usize)| {
                (made <= last || self.is_within_call(made, last)) && freed.is_none_or(|freed| freed >= first)
            };
            kept.contains(&made)
                || freed.is_some_and(|freed| kept.contains(&freed))
                || (reach >= Reach::Live && spans.get(&self.items[made].process).is_some_and(is_live))
        }));
        kept.extend(lifetimes.into_iter().flat_map(|(made, freed)| freed.into_iter().chain([made])));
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

    /// Adds the making of contexts and streams, and the rest of the graph launches that the kept rows are in.
    fn add_surroundings(&self, kept: &mut BTreeSet<usize>) {
        use HostKind::*;
        let items = || kept.iter().map(|&at| &self.items[at]);
        let calls: FxHashSet<When> = items().map(|item| (item.process, item.call)).collect();
        let streams: FxHashSet<When> = items().map(|item| (item.process, item.stream)).collect();
        let spans = self.spans(kept.iter().copied());
        // Findings number the streams as they were made, so all of them stay unless they are many.
        let are_few = self.events.iter().filter(|event| event.kind == StreamCreate).count() <= FEW;
        let mut makings = FxHashMap::default();
        for (at, item) in self.items.iter().enumerate() {
            let (Row::Event(index), process) = (item.row, item.process) else { continue };
            let Some(&(first, last)) = spans.get(&process) else { continue };
            match self.events[index].kind {
                ContextCreate | StreamLegacy if at <= last => _ = kept.insert(at),
                StreamCreate if at <= last && (are_few || streams.contains(&(process, item.stream))) => {
                    let superseded =
                        (at < first && !are_few).then(|| makings.insert((process, item.stream), at));
                    superseded.flatten().map(|old| kept.remove(&old));
                    kept.insert(at);
                }
                GraphBegin | GraphNode | GraphEnd if calls.contains(&(process, item.call)) => {
                    _ = kept.insert(at)
                }
                _ => {}
            }
        }
    }
}
