//! Goes through the host's rows in the order of their calls.

use std::ops::Range;

use rustc_hash::FxHashMap;
use warptrace_schema::{HostEvent, HostKind, Launch, Memory, early_event};

use super::dag::{Dag, Moment, Order};
use super::dependent_launch::GridUse;
use super::signals::Signals;
use super::streams::{Streams, Threads, scope_of};
use super::{Part, StreamName, Work};
use crate::order::Caveats;
use crate::order::assumptions::HOST_FUNCTIONS_SIGNAL;
use crate::trace::LaunchId;
use crate::trace::bytes::Span;
use crate::trace::host::{
    AddressSpace, Calls, ContextHandle, EventHandle, GraphHandle, HostThread, Item, Row, StreamHandle, Tables,
};

/// What the order needs to know of the launches' events.
pub trait Launches {
    fn row(&self, launch: LaunchId) -> &Launch;
    fn grid_use(&self, launch: LaunchId) -> &GridUse;
    /// The bytes between which each of its instructions writes.
    fn written(&self, launch: LaunchId) -> Box<dyn Iterator<Item = Span> + '_>;
    /// The same, of atomic and volatile writes alone.
    fn strongly_written(&self, launch: LaunchId) -> Box<dyn Iterator<Item = Span> + '_>;
}

/// An event's latest record.
#[derive(Clone, Copy, Default)]
pub struct Record {
    pub fires: Moment,
    /// For a programmatic event, the end of its kernel.
    kernel_ends: Moment,
}

impl Record {
    pub fn at(fires: Moment) -> Self {
        Self { fires, kernel_ends: Moment::START }
    }
}

pub struct Builder<'a> {
    pub tables: &'a Tables,
    pub launches: &'a dyn Launches,
    pub memory: AddressSpace<'a>,
    pub caveats: &'a mut Caveats,
    pub dag: Dag,
    pub threads: Threads,
    pub streams: Streams,
    pub signals: Signals<'a>,
    pub events: FxHashMap<EventHandle, Record>,
    /// The end of each executable graph's latest launch.
    pub graphs: FxHashMap<GraphHandle, Moment>,
    /// The call of the latest batch of copies, and when the batch starts.
    pub batch: Option<(u64, Moment)>,
}

/// Orders the rows at `positions`, which are one process's.
pub fn order<'a>(
    tables: &'a Tables,
    calls: &Calls,
    memory: AddressSpace<'a>,
    launches: &'a dyn Launches,
    positions: Range<usize>,
    caveats: &'a mut Caveats,
) -> Order {
    let items = &tables.items[positions.clone()];
    let events = items.iter().filter_map(|item| tables.event(item));
    let strongly_written =
        || items.iter().filter_map(Item::launch).flat_map(|id| launches.strongly_written(id));
    let mut builder = Builder {
        tables,
        launches,
        memory,
        caveats,
        dag: Dag::default(),
        threads: Threads::default(),
        streams: Streams::default(),
        signals: Signals::new(events, strongly_written),
        events: FxHashMap::default(),
        graphs: FxHashMap::default(),
        batch: None,
    };
    // The positions of the nodes of each graph launch that is being submitted, by its call.
    let mut nodes = FxHashMap::<u64, Vec<usize>>::default();
    for (item, position) in items.iter().zip(positions) {
        if item.node != 0 {
            nodes.entry(item.call).or_default().push(position);
            continue;
        }
        builder.memory.advance_to(position);
        builder.threads.current = calls.thread_of(item);
        match tables.event(item) {
            Some(end) if end.kind == HostKind::GraphEnd => {
                builder.graph(item, end, &nodes.remove(&item.call).unwrap_or_default())
            }
            Some(event) => builder.event(position, event),
            None => builder.submit(position),
        }
    }
    builder.dag.finish(builder.threads.any)
}

fn handles(item: &Item) -> (StreamHandle, ContextHandle) {
    (StreamHandle(item.stream), ContextHandle(item.context))
}

impl<'a> Builder<'a> {
    pub fn work(&mut self, position: usize) -> Work {
        let item = self.tables.items[position];
        let (stream, context) = handles(&item);
        let stream = self.streams.get(stream, context).name;
        Work { item, position, stream, part: Part::Whole, reachable: [true; 2], conditional: None }
    }

    /// What the next thing on an item's stream comes after, beside the stream's own last.
    fn implied(&mut self, item: &Item) -> Moment {
        let (stream, context) = handles(item);
        let after = [self.threads.now(&mut self.dag), self.streams.implied(&mut self.dag, stream, context)];
        self.dag.join(after)
    }

    /// When the next thing on an item's stream can start.
    pub fn next_on_stream(&mut self, item: &Item) -> Moment {
        let (stream, context) = handles(item);
        let after = [self.implied(item), self.streams.get(stream, context).last];
        self.dag.join(after)
    }

    pub fn append(&mut self, item: &Item, last: Moment) {
        let (stream, context) = handles(item);
        self.streams.append(stream, context, last);
    }

    /// Puts a mark on an item's stream, which also comes after `also`.
    fn mark(&mut self, item: &Item, also: Moment) -> Moment {
        let after = [self.next_on_stream(item), also];
        let mark = self.dag.join(after);
        self.append(item, mark);
        mark
    }

    pub fn synchronise(&mut self, context: ContextHandle) {
        let all = self.streams.all_of(&mut self.dag, context);
        self.threads.wait(&mut self.dag, all, None);
    }

    pub fn record_of(&self, event: &HostEvent) -> Record {
        self.events.get(&EventHandle(event.object)).copied().unwrap_or_default()
    }

    fn submit(&mut self, position: usize) {
        let work = self.work(position);
        match work.item.row {
            Row::Launch(index) => self.launch_on_stream(work, LaunchId::at(index)),
            Row::Memcpy(index) => self.copy(work, &self.tables.memcpys[index]),
            Row::Memset(index) => self.memset(work, index),
            Row::Allocation(index)
                if matches!(self.tables.allocations[index].memory, Memory::Arena | Memory::Suballocation) => {
            }
            // "Stream Ordered Memory Allocator".
            Row::Allocation(_) if work.item.stream != 0 => {
                let start = self.next_on_stream(&work.item);
                let end = self.transfer(work, start);
                self.append(&work.item, end);
            }
            Row::Allocation(index) if self.tables.allocations[index].freed => self.free(work, index),
            Row::Allocation(_) | Row::Event(_) => {}
        }
    }

    fn launch_on_stream(&mut self, work: Work, id: LaunchId) {
        let (handle, context) = handles(&work.item);
        let implied = self.implied(&work.item);
        let stream = self.streams.get(handle, context);
        let mut awaited = std::mem::take(&mut stream.awaited);
        let previous = match stream.last_launch {
            Some(previous) if self.launches.row(id).programmatic => {
                awaited.push(previous.end);
                previous.trigger
            }
            _ => stream.last,
        };
        let start = self.dag.join([implied, previous]);
        let awaited = self.dag.join(awaited);
        let launched = self.launch(work, id, start, awaited);
        self.append(&work.item, launched.end);
        self.streams.get(handle, context).last_launch = Some(launched);
    }

    /// Places a stream's memory operation or its wait for a semaphore, and returns its end.
    pub fn memory_operation(&mut self, work: Work, event: &'a HostEvent, start: Moment) -> Moment {
        match event.kind {
            HostKind::StreamWrite | HostKind::StreamReduce => {
                let done = self.dag.work([start], work);
                if event.kind == HostKind::StreamWrite {
                    self.signals.write(&mut self.dag, event, done);
                }
                done
            }
            HostKind::StreamWait if let Some(passed) = self.signals.wait(&mut self.dag, event, start) => {
                passed
            }
            _ => self.dag.work([start], Work { part: Part::Wait, ..work }),
        }
    }

    fn event(&mut self, position: usize, event: &'a HostEvent) {
        use HostKind::*;
        let item = &self.tables.items[position];
        let (stream, context) = handles(item);
        match event.kind {
            StreamCreate => self.streams.create(&mut self.dag, event),
            StreamLegacy => self.streams.make_legacy(stream, context),
            ContextSync | ContextDestroy => self.synchronise(scope_of(event)),
            StreamSync | HostFunction => {
                let mark = self.mark(item, Moment::START);
                self.threads.wait(
                    &mut self.dag,
                    mark,
                    (event.kind == HostFunction).then_some(&HOST_FUNCTIONS_SIGNAL),
                );
            }
            EventCreate | EventDestroy => _ = self.events.remove(&EventHandle(event.object)),
            EventRecord => {
                let record = self.record(item, event);
                self.events.insert(EventHandle(event.object), record);
            }
            EventWait if event.stream == 0 => {
                let fires = self.record_of(event).fires;
                self.streams.hold_back(&mut self.dag, scope_of(event), fires)
            }
            EventWait => {
                let record = self.record_of(event);
                self.mark(item, record.fires);
                if record.kernel_ends != Moment::START {
                    self.streams.get(stream, context).awaited.push(record.kernel_ends);
                }
            }
            EventSync => {
                let fires = self.record_of(event).fires;
                self.threads.wait(&mut self.dag, fires, None)
            }
            StreamWrite | StreamReduce | StreamWait | SemaphoreWait => {
                let work = self.work(position);
                let start = self.next_on_stream(item);
                let end = self.memory_operation(work, event, start);
                self.append(item, end);
            }
            CpuRead | CpuWrite | Recycle => self.probe(position, event),
            GraphCreate | GraphDestroy => _ = self.graphs.remove(&GraphHandle(event.object)),
            _ => {}
        }
    }

    /// CUDA knows nothing of a probe, so it leaves the streams as they are.
    fn probe(&mut self, position: usize, event: &HostEvent) {
        self.threads.current = HostThread(event.value as u32);
        let mut work = Work { part: Part::Probe, ..self.work(position) };
        let mut after = vec![self.threads.now(&mut self.dag)];
        if event.kind == HostKind::Recycle {
            let (stream, context) = handles(&work.item);
            after.extend(self.streams.before_next(stream, context));
        } else {
            work.stream = StreamName::Host;
        }
        self.dag.work(after, work);
    }

    /// "Event Management", and the attributes for events of `cuLaunchKernelEx`.
    fn record(&mut self, item: &Item, event: &HostEvent) -> Record {
        if event.stream == 0 {
            let after =
                [self.streams.all_of(&mut self.dag, scope_of(event)), self.threads.now(&mut self.dag)];
            return Record::at(self.dag.join(after));
        }
        let (stream, context) = handles(item);
        match (event.flags, self.streams.get(stream, context).last_launch) {
            (early_event::AT_TRIGGER, Some(kernel)) => {
                Record { fires: kernel.trigger, kernel_ends: kernel.end }
            }
            (early_event::AT_START, Some(kernel)) => Record { fires: kernel.start, kernel_ends: kernel.end },
            (early_event::LAUNCH_COMPLETION, Some(kernel)) => Record::at(kernel.start),
            _ => Record::at(self.mark(item, Moment::START)),
        }
    }
}
