//! Graph launches. No callback gives a graph's edges, but the nodes that a launch reports can be asked
//! for their dependencies once it is submitted. That holds for built and captured graphs alike, and
//! also when the program has destroyed the graph that it instantiated.

use rustc_hash::{FxHashMap, FxHashSet};
use warptrace_schema::{Allocation, GraphEdge, HostEvent, HostKind};
use warptrace_wire::Message;

use crate::Library;
use crate::api::Thread;
use crate::driver::{self, Driver};
use crate::sanitizer::Work;

/// A graph launch that is being submitted.
pub struct GraphLaunch {
    pub tag: u32,
    begin: HostEvent,
    /// Each node, and whether it is a kernel.
    nodes: Vec<(u64, bool)>,
}

/// What was learnt of a graph whose launch reported these nodes.
struct Shape {
    nodes: Vec<(u64, bool)>,
    /// Its number in `graph_edges`; 0 if its edges are not known.
    graph: u64,
    kernels: Vec<Message>,
}

#[derive(Default)]
pub struct Graphs {
    by_exec: FxHashMap<u64, Shape>,
    count: u64,
}

impl Graphs {
    pub fn forget(&mut self, exec: u64) {
        self.by_exec.remove(&exec);
    }
}

impl Library {
    pub fn graph_begin(&self, thread: &mut Thread, begin: HostEvent) {
        self.host_event(thread, begin.clone());
        thread.graph =
            Some(GraphLaunch { tag: self.kernels.lock().unwrap().next_tag(), begin, nodes: Vec::new() });
    }

    pub fn graph_node(&self, thread: &mut Thread, node: u64, work: Work) {
        let Some(graph) = &mut thread.graph else { return };
        graph.nodes.push((node, matches!(work, Work::Launch(..))));
        let HostEvent { context, stream, .. } = graph.begin;
        match work {
            Work::Launch(launch, name) => self.launch(thread, launch, name, node),
            Work::Memcpy(copy) => self.memcpy(thread, copy, node),
            Work::Memset(set) => self.memset(thread, set, node),
            Work::Allocation(allocation) => {
                self.allocation(thread, Allocation { context, stream, node, ..allocation })
            }
            Work::Other(value) => {
                let (kind, value) = (HostKind::GraphNode, value.into());
                self.host_event(
                    thread,
                    HostEvent { kind, context, stream, node, value, ..HostEvent::default() },
                );
            }
        }
    }

    /// Called when a driver call returns, which ends the graph launch that it made, if any.
    pub fn graph_end(&self, thread: &mut Thread) {
        let Some(GraphLaunch { begin, nodes, .. }) = thread.graph.take() else { return };
        let mut graphs = self.graphs.lock().unwrap();
        if graphs.by_exec.get(&begin.object).is_none_or(|shape| shape.nodes != nodes) {
            graphs.count += 1;
            let asked =
                driver::within(begin.context, |driver| Ok((edges(driver, &nodes), kernels(driver, &nodes))));
            let (edges, kernels) = asked.unwrap_or_default();
            let graph = if edges.is_some() { graphs.count } else { 0 };
            edges
                .into_iter()
                .flatten()
                .for_each(|edge| self.channel.send(&Message::Edge(GraphEdge { graph, ..edge })));
            graphs.by_exec.insert(begin.object, Shape { nodes, graph, kernels });
        }
        let shape = &graphs.by_exec[&begin.object];
        shape.kernels.iter().for_each(|kernel| self.channel.send(kernel));
        let end = HostEvent { kind: HostKind::GraphEnd, value: shape.graph, ..begin };
        drop(graphs);
        self.host_event(thread, end);
    }
}

/// The edges that lead to `nodes`, through nodes with no callback too. A graph within a graph hides
/// how its nodes are ordered with the others, and then there is no answer.
fn edges(driver: &Driver, nodes: &[(u64, bool)]) -> Option<Vec<GraphEdge>> {
    const CHILD_GRAPH: u32 = 4;
    const CONDITIONAL: u32 = 13;
    let mut todo: Vec<u64> = nodes.iter().map(|node| node.0).collect();
    let (mut seen, mut edges) = (FxHashSet::from_iter(todo.iter().copied()), Vec::new());
    while let Some(target) = todo.pop() {
        if matches!(driver.node_type(target).ok()?, CHILD_GRAPH | CONDITIONAL) {
            return None;
        }
        for (source, programmatic) in driver.dependencies(target).ok()? {
            edges.push(GraphEdge { source, target, programmatic, ..GraphEdge::default() });
            todo.extend(seen.insert(source).then_some(source));
        }
    }
    Some(edges)
}

fn kernels(driver: &Driver, nodes: &[(u64, bool)]) -> Vec<Message> {
    let describe = |&(node, _): &(u64, bool)| {
        Some(Message::Node { node, shared_bytes: driver.shared_bytes(node).ok()? })
    };
    nodes.iter().filter(|node| node.1).filter_map(describe).collect()
}
