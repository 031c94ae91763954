//! One launch of a graph.
//!
//! `cuGraphLaunch`: it is ordered behind the earlier work of its stream, and behind the earlier launches of the same
//! executable graph on any stream. Its nodes are ordered by their edges alone.
//!
//! The body of a conditional node is unrolled: round `n` holds each of its kernels' run number `n`, and the rounds follow
//! each other. A copy or memset in a body has no events that say whether it ran, and counts in the first round.

use rustc_hash::FxHashMap;
use warptrace_schema::{GraphEdge, HostEvent, HostKind};

use super::Work;
use super::builder::{Builder, Record};
use super::dag::Moment;
use super::launches::Overtaken;
use crate::order::assumptions::HOST_FUNCTIONS_SIGNAL;
use crate::trace::host::{ContextHandle, EventHandle, GraphHandle, Item, NodeHandle, Tables};
use crate::trace::{At, unchecked};

// The values of `CUgraphNodeType` that matter here.
const HOST: u64 = 3;
const EVENT_WAIT: u64 = 6;
const EVENT_RECORD: u64 = 7;
const SEMAPHORE_WAIT: u64 = 9;
const MEMORY_OPERATIONS: u64 = 12;
const CONDITIONAL: u64 = 13;

/// The port of an edge that opens when its source has started.
const AT_START: u32 = 2;

/// A node, and the round of its conditional node if it is in one.
type Vertex = (NodeHandle, u32);

/// The vertices of one launch, and the edges between them.
struct Shape<'a> {
    edges: &'a [GraphEdge],
    /// The positions of each vertex's rows.
    rows: FxHashMap<Vertex, Vec<usize>>,
    /// The outermost conditional node of each vertex that is in one, or is its beginning or its end.
    conditionals: FxHashMap<NodeHandle, NodeHandle>,
    last_rounds: FxHashMap<NodeHandle, u32>,
}

/// The vertex at which a node that holds graphs begins. It ends at its own handle.
fn beginning(node: NodeHandle) -> NodeHandle {
    NodeHandle(node.0 | 1)
}

fn node_type(tables: &Tables, item: &Item) -> Option<u64> {
    tables.event(item).filter(|event| event.kind == HostKind::GraphNode).map(|event| event.value)
}

impl<'a> Shape<'a> {
    fn edges_to(&self, target: NodeHandle) -> &'a [GraphEdge] {
        let first = self.edges.partition_point(|edge| edge.target < target.0);
        let count = self.edges[first..].partition_point(|edge| edge.target == target.0);
        &self.edges[first..first + count]
    }

    /// Gives a conditional node all that leads to its end from its beginning. An outer node comes before those in it.
    fn claim_body(&mut self, conditional: NodeHandle) {
        let mut todo = vec![conditional];
        while let Some(node) = todo.pop() {
            if self.conditionals.contains_key(&node) {
                continue;
            }
            self.conditionals.insert(node, conditional);
            if node != beginning(conditional) {
                todo.extend(self.edges_to(node).iter().map(|edge| NodeHandle(edge.source)));
            }
        }
    }

    /// The vertices that come right before one, each with its edge unless it joins two rounds.
    fn sources(&self, (node, round): Vertex) -> Vec<(Vertex, Option<&'a GraphEdge>)> {
        let conditional = self.conditionals.get(&node).copied();
        if let Some(conditional) = conditional
            && node == beginning(conditional)
            && round > 0
        {
            return vec![((conditional, round - 1), None)];
        }
        let source = |edge: &'a GraphEdge| {
            let node = NodeHandle(edge.source);
            let round = match self.conditionals.get(&node) {
                None => 0,
                Some(&own) if Some(own) == conditional => round,
                Some(other) => self.last_rounds.get(other).copied().unwrap_or(0),
            };
            ((node, round), Some(edge))
        };
        self.edges_to(node).iter().map(source).collect()
    }
}

impl<'a> Builder<'a> {
    /// `members` are the positions of its nodes' rows.
    pub fn graph(&mut self, item: &Item, end: &HostEvent, members: &[usize]) {
        let handle = GraphHandle(end.object);
        let after = [self.next_on_stream(item), self.graphs.get(&handle).copied().unwrap_or_default()];
        let begin = self.dag.join(after);
        let (shape, vertices) = self.shape(end, members);
        let hides_events = shape.rows.values().any(|rows| {
            let needs_more = [EVENT_WAIT, EVENT_RECORD, MEMORY_OPERATIONS].map(Some);
            rows.len() == 1 && needs_more.contains(&node_type(self.tables, &self.tables.items[rows[0]]))
        });
        let is_unknown = hides_events || (end.value == 0 && vertices.len() > 1);
        self.caveats.unchecked(&unchecked::UNKNOWN_GRAPH, At::Stack(item.stack), is_unknown.into());

        // What is not known errs towards order, since it is reported as unchecked.
        let begin = if hides_events { self.streams_and(begin, item) } else { begin };
        let last = if end.value == 0 {
            vertices.iter().fold(begin, |last, &vertex| self.vertex(&shape, vertex, last, Moment::START).end)
        } else {
            self.vertices(&shape, vertices, begin)
        };
        self.append(item, last);
        self.graphs.insert(handle, last);
        if hides_events {
            self.synchronise(ContextHandle(item.context));
        }
    }

    fn streams_and(&mut self, moment: Moment, item: &Item) -> Moment {
        let all = self.streams.all_of(&mut self.dag, ContextHandle(item.context));
        self.dag.join([moment, all])
    }

    /// The shape of a launch, and its vertices that have rows, in their order.
    fn shape(&self, end: &HostEvent, members: &[usize]) -> (Shape<'a>, Vec<Vertex>) {
        let tables = self.tables;
        let graph = |edge: &GraphEdge| (edge.process, edge.graph);
        let first = tables.edges.partition_point(|edge| graph(edge) < (end.process, end.value));
        let count = tables.edges[first..].partition_point(|edge| graph(edge) == (end.process, end.value));
        let mut shape = Shape {
            edges: &tables.edges[first..first + count],
            rows: FxHashMap::default(),
            conditionals: FxHashMap::default(),
            last_rounds: FxHashMap::default(),
        };
        let mut vertices = Vec::new();
        for &position in members {
            let item = &tables.items[position];
            if tables.event(item).is_some_and(|event| event.kind == HostKind::GraphNodeEnd) {
                continue;
            }
            let node = NodeHandle(item.node);
            let round = item.launch().map_or(0, |launch| self.launches.row(launch).run);
            if node_type(tables, item) == Some(CONDITIONAL) {
                shape.claim_body(node);
            }
            if let Some(&conditional) = shape.conditionals.get(&node) {
                // A node has a row for each of its runs, so only damage makes a round higher.
                let last = shape.last_rounds.entry(conditional).or_default();
                *last = round.min(members.len() as u32).max(*last);
            }
            let rows = shape.rows.entry((node, round)).or_default();
            if rows.is_empty() {
                vertices.push((node, round));
            }
            rows.push(position);
        }
        (shape, vertices)
    }

    /// Places each vertex after its sources, and returns the moment at which all have ended.
    fn vertices(&mut self, shape: &Shape, mut todo: Vec<Vertex>, begin: Moment) -> Moment {
        // `None` while a vertex waits for its sources.
        let mut placed = FxHashMap::<Vertex, Option<Overtaken>>::default();
        let mut ends = vec![begin];
        todo.reverse();
        while let Some(vertex) = todo.pop() {
            match placed.get(&vertex) {
                Some(Some(_)) => continue,
                Some(None) => {}
                None => {
                    placed.insert(vertex, None);
                    todo.push(vertex);
                    let sources = shape.sources(vertex).into_iter().map(|source| source.0);
                    todo.extend(sources.filter(|source| !placed.contains_key(source)));
                    continue;
                }
            }
            let mut starts = vec![begin];
            let mut awaited = Vec::new();
            for (source, edge) in shape.sources(vertex) {
                let Some(source) = placed[&source] else { continue };
                let Some(edge) = edge.filter(|edge| edge.programmatic) else {
                    starts.push(source.end);
                    continue;
                };
                starts.push(if edge.port == AT_START { source.start } else { source.trigger });
                if edge.port != AT_START || edge.edge_type != 0 {
                    awaited.push(source.end);
                }
            }
            let [start, awaited] = [starts, awaited].map(|moments| self.dag.join(moments));
            let moments = self.vertex(shape, vertex, start, awaited);
            placed.insert(vertex, Some(moments));
            ends.push(moments.end);
        }
        self.dag.join(ends)
    }

    /// Places a vertex's rows one after the other. An empty or disabled node has none.
    fn vertex(&mut self, shape: &Shape, vertex: Vertex, start: Moment, awaited: Moment) -> Overtaken {
        let mut last = self.dag.join([start, awaited]);
        for &position in shape.rows.get(&vertex).into_iter().flatten() {
            let work =
                Work { conditional: shape.conditionals.get(&vertex.0).copied(), ..self.work(position) };
            if let Some(launch) = work.item.launch() {
                return self.launch(work, launch, start, awaited);
            }
            last = match self.tables.event(&work.item) {
                Some(event) => self.node_event(work, event, last),
                None => self.transfer(work, last),
            };
        }
        Overtaken { start: last, trigger: last, end: last }
    }

    fn node_event(&mut self, work: Work, event: &'a HostEvent, start: Moment) -> Moment {
        match (event.kind, event.value) {
            (HostKind::GraphNode, HOST) => {
                self.threads.wait(&mut self.dag, start, Some(&HOST_FUNCTIONS_SIGNAL))
            }
            (HostKind::EventRecord, _) => {
                _ = self.events.insert(EventHandle(event.object), Record::at(start))
            }
            (HostKind::EventWait, _) => return self.dag.join([start, self.record_of(event).fires]),
            (HostKind::GraphNode, SEMAPHORE_WAIT)
            | (HostKind::StreamWrite | HostKind::StreamReduce | HostKind::StreamWait, _) => {
                return self.memory_operation(work, event, start);
            }
            _ => {}
        }
        start
    }
}
