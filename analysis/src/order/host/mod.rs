//! Orders one process's work as CUDA's documentation does.
//!
//! How host threads wait for each other is not recorded, so the host counts as one thread that makes
//! the calls in the order in which they came. A host function is taken to tell the host how far its
//! stream has come. Both err towards order.

pub mod dependent_launch;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use warptrace_schema::{Direction, HostEvent, HostKind, Memory};

use super::{Caveats, assumptions};
use crate::trace::Program;
use crate::trace::bytes::{ByteMap, Span};
use crate::trace::host::{Item, Row, Tables};
use crate::trace::{At, unchecked};

type NodeId = usize;
type Nodes = SmallVec<[NodeId; 3]>;

/// Something that touches memory on the GPU's side.
#[derive(Clone, Copy)]
pub struct Work {
    pub item: Item,
    pub stream: Name,
    /// For a launch that may start early: whether this is the part before `griddepcontrol.wait`.
    pub early: Option<bool>,
    /// For an allocation or a free, its bytes.
    pub span: Span,
    /// For a copy or memset, whether each operand lies in memory that the GPU can reach.
    pub reachable: [bool; 2],
}

impl Work {
    fn new(item: Item, span: Span) -> Self {
        Self { item, stream: Name::default(), early: None, span, reachable: [false; 2] }
    }
}

/// How a finding names a stream.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Name {
    Legacy,
    #[default]
    PerThread,
    /// Counted from 1 among the streams that the program made.
    Made {
        number: u32,
        blocking: bool,
    },
}

/// Work in an order that agrees with happens-before. Each piece is on a chain, within which all is
/// ordered, and knows how far every chain had come before it.
pub struct Order {
    pub steps: Vec<Step>,
    pub caveats: Caveats,
}

pub struct Step {
    pub work: Work,
    pub chain: usize,
    /// Its own chain's entry is its place on it, counted from 1.
    pub clock: Vec<u32>,
}

#[derive(Default)]
struct Stream {
    name: Name,
    last: NodeId,
    /// Set while it waits for something that was not recorded, and its work cannot be judged.
    opaque: bool,
}

#[derive(Default)]
struct Context {
    legacy: u64,
    /// The latest work of each stream that the next synchronisation must cover, and of each blocking
    /// stream that the next work on the legacy stream must.
    unsynced: FxHashMap<u64, NodeId>,
    blocking: FxHashMap<u64, NodeId>,
    /// What every stream waits for.
    floor: NodeId,
}

#[derive(Default)]
struct Builder {
    /// Node 0 is the beginning.
    nodes: Vec<(Nodes, Option<Work>)>,
    host: NodeId,
    streams: FxHashMap<u64, Stream>,
    contexts: FxHashMap<u64, Context>,
    events: FxHashMap<u64, NodeId>,
    made_streams: u32,
    /// Which memory the GPU can reach, and the free that last gave up pool memory.
    reachable: ByteMap<(Span, bool)>,
    pool_frees: ByteMap<NodeId>,
    /// By address: the writes of streams so far, and the waits for writes to come, with their values.
    writes: FxHashMap<u64, Vec<(u64, NodeId)>>,
    waits: FxHashMap<u64, Vec<(u64, NodeId)>>,
    caveats: Caveats,
}

impl Order {
    pub fn of(program: &Program, tables: &Tables, items: &[Item]) -> Self {
        let mut builder = Builder { nodes: vec![Default::default()], ..Builder::default() };
        let mut graphs = FxHashMap::<u64, Vec<Item>>::default();
        // For each address, when streams write to it and what.
        let mut all_writes = FxHashMap::<u64, Vec<(u64, u64)>>::default();
        for event in tables
            .events
            .iter()
            .filter(|event| event.kind == HostKind::StreamWrite && event.process == items[0].process)
        {
            all_writes.entry(event.object).or_default().push((event.seq, event.value));
        }
        for &item in items {
            match item.row {
                _ if item.node != 0 => graphs.entry(item.call).or_default().push(item),
                Row::Event(index) => {
                    let event = &tables.events[index];
                    if event.kind == HostKind::GraphEnd {
                        builder.graph(tables, event, &graphs.remove(&event.call).unwrap_or_default());
                    } else {
                        let to_come = || {
                            all_writes.get(&event.object).is_some_and(|writes| {
                                writes.iter().any(|&(seq, value)| seq > event.seq && value >= event.value)
                            })
                        };
                        builder.event(event, to_come);
                    }
                }
                _ => builder.work(program, tables, item),
            }
        }
        Self { steps: chains(&builder.nodes), caveats: builder.caveats }
    }
}

impl Builder {
    fn node(&mut self, after: Nodes, work: Option<Work>) -> NodeId {
        self.nodes.push((after, work));
        self.nodes.len() - 1
    }

    /// What the next thing on a stream comes after, beside the stream's own last.
    fn implied(&mut self, context: u64, stream: u64) -> Nodes {
        let (context, name) =
            (self.contexts.entry(context).or_default(), self.streams.entry(stream).or_default().name);
        let mut after = smallvec![self.host, context.floor];
        match name {
            Name::Legacy => after.extend(context.blocking.drain().map(|(_, last)| last)),
            Name::Made { blocking: false, .. } => {}
            _ => after.extend(self.streams.get(&context.legacy).map(|legacy| legacy.last)),
        }
        after
    }

    fn append(&mut self, context: u64, handle: u64, node: NodeId) -> NodeId {
        let (context, stream) =
            (self.contexts.entry(context).or_default(), self.streams.entry(handle).or_default());
        stream.last = node;
        context.unsynced.insert(handle, node);
        if matches!(stream.name, Name::PerThread | Name::Made { blocking: true, .. }) {
            context.blocking.insert(handle, node);
        }
        node
    }

    /// Puts a mark on a stream, which also comes after `also`.
    fn mark(&mut self, context: u64, stream: u64, also: &[NodeId]) -> NodeId {
        let mut after = self.implied(context, stream);
        after.extend(also.iter().copied().chain([self.streams[&stream].last]));
        let node = self.node(after, None);
        self.append(context, stream, node)
    }

    fn wait_for(&mut self, node: NodeId) {
        self.host = self.node(smallvec![self.host, node], None);
    }

    fn all_of(&mut self, context: u64) -> NodeId {
        let after =
            self.contexts.entry(context).or_default().unsynced.values().copied().chain([self.host]).collect();
        self.node(after, None)
    }

    fn synchronise(&mut self, context: u64) {
        self.host = self.all_of(context);
        for (handle, _) in self.contexts.entry(context).or_default().unsynced.drain() {
            self.streams.entry(handle).or_default().opaque = false;
        }
    }

    fn event(&mut self, event: &HostEvent, write_is_to_come: impl FnOnce() -> bool) {
        let &HostEvent { context, stream, object, value, .. } = event;
        let recorded = self.events.get(&object).copied().unwrap_or(0);
        match event.kind {
            HostKind::StreamCreate => {
                self.made_streams += u32::from(object != 0);
                let name = if object == 0 {
                    Name::PerThread
                } else {
                    Name::Made { number: self.made_streams, blocking: value == 0 }
                };
                // A destroyed stream's work may still be running when its handle is used again.
                let old = self.streams.insert(stream, Stream { name, ..Stream::default() });
                if let Some(old) = old.filter(|old| old.last != 0) {
                    let context = self.contexts.entry(context).or_default();
                    for pending in [&mut context.unsynced, &mut context.blocking] {
                        pending.remove(&stream).map(|_| pending.insert(!(old.last as u64), old.last));
                    }
                }
            }
            HostKind::StreamLegacy => {
                self.streams.entry(stream).or_default().name = Name::Legacy;
                self.contexts.entry(context).or_default().legacy = stream;
            }
            HostKind::ContextSync | HostKind::ContextDestroy => self.synchronise(context),
            HostKind::StreamSync | HostKind::HostFunction => {
                let mark = self.mark(context, stream, &[]);
                self.wait_for(mark);
                self.streams.entry(stream).or_default().opaque = false;
                if event.kind == HostKind::HostFunction {
                    self.caveats.assumed(&assumptions::HOST_FUNCTIONS_SIGNAL, At::Stack(event.stack), 1);
                }
            }
            HostKind::EventCreate | HostKind::EventDestroy => _ = self.events.remove(&object),
            HostKind::EventRecord => {
                let mark = if stream == 0 { self.all_of(context) } else { self.mark(context, stream, &[]) };
                self.events.insert(object, mark);
            }
            HostKind::EventWait if stream == 0 => {
                let floor = self.contexts.entry(context).or_default().floor;
                self.contexts.entry(context).or_default().floor = self.node(smallvec![floor, recorded], None);
            }
            HostKind::EventWait => _ = self.mark(context, stream, &[recorded]),
            HostKind::EventSync => self.wait_for(recorded),
            HostKind::StreamWrite => {
                let mark = self.mark(context, stream, &[]);
                self.writes.entry(object).or_default().push((value, mark));
                for (_, wait) in
                    self.waits.entry(object).or_default().extract_if(.., |(awaited, _)| value >= *awaited)
                {
                    self.nodes[wait].0.push(mark);
                }
            }
            // The latest write of the very value ends a wait; else one of the latest run of larger values.
            HostKind::StreamWait => {
                let writes = self.writes.get(&object).map_or(&[][..], Vec::as_slice);
                let run = writes.iter().rev().take_while(|(written, _)| *written >= value);
                let write =
                    run.clone().find(|(written, _)| *written == value).or(run.last()).map(|write| write.1);
                let mark = self.mark(context, stream, write.as_slice());
                if write.is_none() && write_is_to_come() {
                    self.waits.entry(object).or_default().push((value, mark));
                } else if write.is_none() {
                    self.streams.entry(stream).or_default().opaque = true;
                    self.caveats.unchecked(&unchecked::UNMATCHED_STREAM_WAIT, At::Stack(event.stack), 1);
                }
            }
            _ => {}
        }
    }

    fn work(&mut self, program: &Program, tables: &Tables, item: Item) {
        let Item { context, stream, .. } = item;
        let mut span = Span::NONE;
        if let Row::Allocation(index) = item.row {
            span = self.account(tables, index);
            if stream == 0 {
                // Freeing waits for the device, though the documentation says only that it may.
                return if tables.allocations[index].freed {
                    self.synchronise(context)
                };
            }
        }
        let (implied, last) = (self.implied(context, stream), self.streams[&stream].last);
        let overtakes = matches!(item.row, Row::Launch(index) if program.launches[index].programmatic);
        let node = self.place(tables, Work::new(item, span), implied, &[(last, overtakes)]);
        self.append(context, stream, node);

        let is_pinned = |address| self.reachable.within(Span::new(address, 1)).any(|(_, (_, pinned))| pinned);
        let is_pageable = |address| self.reachable.within(Span::new(address, 1)).next().is_none();
        let waits_for = match item.row {
            Row::Memcpy(index) => match (&tables.memcpys[index], tables.memcpys[index].direction) {
                (_, Direction::DeviceToDevice) => None,
                // The stream is waited for first, but the call returns once the data is staged.
                (copy, Direction::HostToDevice) if is_pageable(copy.src_address) => {
                    (!copy.is_async).then_some(false)
                }
                (copy, _) => (!copy.is_async || is_pageable(copy.dst_address)).then_some(true),
            },
            Row::Memset(index) => {
                (!tables.memsets[index].is_async && is_pinned(tables.memsets[index].address)).then_some(true)
            }
            _ => None,
        };
        match waits_for {
            Some(true) => self.wait_for(node),
            Some(false) => self.host = self.node(self.nodes[node].0.clone(), None),
            None => {}
        }
    }

    /// Notes an allocation or a free, and returns its bytes.
    fn account(&mut self, tables: &Tables, index: usize) -> Span {
        let allocation = &tables.allocations[index];
        let known =
            self.reachable.within(Span::new(allocation.address, 1)).next().filter(|_| allocation.size == 0);
        let span = known.map_or(Span::new(allocation.address, allocation.size), |(_, (span, _))| span);
        if allocation.freed {
            self.reachable.clear(span);
        } else {
            self.reachable.set(span, (span, allocation.memory == Memory::Pinned));
        }
        span
    }

    /// Makes the nodes of some work, and returns the last. Each of `before` says whether a launch may
    /// overtake it.
    fn place(
        &mut self,
        tables: &Tables,
        mut work: Work,
        mut after: Nodes,
        before: &[(NodeId, bool)],
    ) -> NodeId {
        for (reachable, rows) in work.reachable.iter_mut().zip(tables.operands(work.item.row)) {
            *reachable = self.reachable.within(rows.first).next().is_some();
        }
        let stream = self.streams.entry(work.item.stream).or_default();
        work.stream = stream.name;
        let judged = |work: Work| Some(work).filter(|work| !matches!(work.item.row, Row::Event(_)));
        let (opaque, mut overtaken) = (stream.opaque, Nodes::new());
        for &(node, may_overtake) in before {
            match &self.nodes[node] {
                (earlier, Some(Work { item: Item { row: Row::Launch(_), .. }, .. })) if may_overtake => {
                    after.extend(earlier.iter().copied());
                    overtaken.push(node);
                }
                _ => after.push(node),
            }
        }
        if !overtaken.is_empty() {
            overtaken.push(self.node(after, judged(Work { early: Some(true), ..work }).filter(|_| !opaque)));
            (after, work.early) = (overtaken, Some(false));
        }
        let freed = if let Row::Allocation(index) = work.item.row {
            Some(tables.allocations[index].freed)
        } else {
            None
        };
        if freed == Some(false) {
            // The pool hands out memory again only once its free has happened.
            after.extend(self.pool_frees.within(work.span).map(|(_, free)| free));
        }
        let node = self.node(after, judged(work).filter(|_| !opaque));
        if freed == Some(true) {
            self.pool_frees.set(work.span, node);
        }
        node
    }

    fn graph(&mut self, tables: &Tables, end: &HostEvent, members: &[Item]) {
        let &HostEvent { process, context, stream, value: graph, .. } = end;
        // Host functions, events, semaphores and memory operations tie a graph to the world outside it.
        const EMPTY: u64 = 5;
        let is_open = members
            .iter()
            .any(|item| matches!(item.row, Row::Event(index) if tables.events[index].value != EMPTY));
        if is_open {
            self.synchronise(context);
        }
        if graph == 0 || is_open {
            self.caveats.unchecked(&unchecked::UNKNOWN_GRAPH, At::Stack(end.stack), 1);
        }
        let begin = self.mark(context, stream, &[]);

        let edges_to = |target: u64| {
            let first = tables
                .edges
                .partition_point(|edge| (edge.process, edge.graph, edge.target) < (process, graph, target));
            tables.edges[first..]
                .iter()
                .take_while(move |edge| (edge.process, edge.graph, edge.target) == (process, graph, target))
        };
        let items: FxHashMap<u64, Item> = members.iter().map(|&item| (item.node, item)).collect();
        let (mut placed, mut last) = (FxHashMap::<u64, Option<NodeId>>::default(), begin);
        let mut todo: Vec<u64> = members.iter().rev().map(|item| item.node).collect();
        while let Some(handle) = todo.pop() {
            match placed.get(&handle) {
                Some(Some(_)) => continue,
                Some(None) => {}
                None => {
                    placed.insert(handle, None);
                    todo.push(handle);
                    todo.extend(
                        edges_to(handle)
                            .map(|edge| edge.source)
                            .filter(|source| !placed.contains_key(source)),
                    );
                    continue;
                }
            }
            let mut before: Vec<_> = edges_to(handle)
                .filter_map(|edge| Some((placed[&edge.source]?, edge.programmatic)))
                .collect();
            before.extend((graph == 0).then_some((last, false)));
            last = match items.get(&handle) {
                Some(&item) => {
                    let span = if let Row::Allocation(index) = item.row {
                        self.account(tables, index)
                    } else {
                        Span::NONE
                    };
                    let work = Work::new(Item { stream, ..item }, span);
                    self.place(tables, work, smallvec![begin], &before)
                }
                None => self.node(before.iter().map(|edge| edge.0).chain([begin]).collect(), None),
            };
            placed.insert(handle, Some(last));
        }
        self.mark(context, stream, &placed.into_values().flatten().collect::<Vec<_>>());
        if is_open {
            self.synchronise(context);
        }
    }
}

/// Puts the work on as few chains as a greedy choice finds, so that clocks stay as short as the
/// program is wide. Only a stream's wait can come before what it depends on.
fn chains(nodes: &[(Nodes, Option<Work>)]) -> Vec<Step> {
    let mut clocks: Vec<Option<Vec<u32>>> = vec![None; nodes.len()];
    let (mut entered, mut lengths, mut steps) = (vec![false; nodes.len()], Vec::<u32>::new(), Vec::new());
    let mut todo: Vec<NodeId> = (0..nodes.len()).rev().collect();
    while let Some(id) = todo.pop() {
        let (after, work) = &nodes[id];
        if !std::mem::replace(&mut entered[id], true) {
            todo.push(id);
            todo.extend(after.iter().filter(|&&earlier| !entered[earlier]));
        } else if clocks[id].is_none() {
            let mut clock = vec![0; lengths.len()];
            for earlier in after.iter().filter_map(|&earlier| clocks[earlier].as_ref()) {
                clock.iter_mut().zip(earlier).for_each(|(own, time)| *own = (*own).max(*time));
            }
            if let &Some(work) = work {
                let chain = clock
                    .iter()
                    .zip(&lengths)
                    .position(|(known, length)| known == length)
                    .unwrap_or(lengths.len());
                lengths.resize(lengths.len().max(chain + 1), 0);
                clock.resize(lengths.len(), 0);
                lengths[chain] += 1;
                clock[chain] = lengths[chain];
                steps.push(Step { work, chain, clock: clock.clone() });
            }
            clocks[id] = Some(clock);
        }
    }
    steps
}
