//! Graph launches: a row for each node, and the edges between the nodes.

mod template;

use std::sync::Arc;

use cudarc::driver::sys::{CUDA_CONDITIONAL_NODE_PARAMS, CUgraphNodeParams};
use rustc_hash::FxHashMap;
use warptrace_schema::{Allocation, GraphEdge, HostEvent, HostKind, Memcpy};
use warptrace_wire::Message;

use self::template::{KernelNode, Node, Template};
use crate::callback::{Call, Work};
use crate::thread::{Errand, Thread};
use crate::{Library, driver, sys};

/// The values of `CUgraphNodeType` that matter here.
pub mod node_type {
    pub const KERNEL: u32 = 0;
    pub const MEMCPY: u32 = 1;
    pub const MEMSET: u32 = 2;
    pub const HOST: u32 = 3;
    pub const CHILD_GRAPH: u32 = 4;
    pub const EMPTY: u32 = 5;
    pub const ALLOC: u32 = 10;
    pub const FREE: u32 = 11;
    pub const MEMOPS: u32 = 12;
    pub const CONDITIONAL: u32 = 13;
}

/// A graph launch that is being submitted.
pub struct GraphLaunch {
    pub tag: u32,
    begin: HostEvent,
    template: Option<Arc<Template>>,
    /// The nodes that have been reported, and those of them that have not ended, outermost first.
    reported: Vec<Node>,
    open: Vec<Node>,
    /// The copying nodes whose callbacks were empty, and whose copies have not followed.
    empty_copies: Vec<u64>,
}

impl GraphLaunch {
    pub fn kernel(&self, node: u64) -> Option<&KernelNode> {
        self.template.as_ref()?.kernels.get(&node)
    }

    /// The outermost conditional node whose body is being submitted, or 0.
    pub fn conditional(&self) -> u64 {
        self.open.iter().find(|node| node.1 == node_type::CONDITIONAL).map_or(0, |node| node.0)
    }

    /// The callback of a node that copies to or from the host may be empty. The copy then follows within the node, with
    /// the callback that it has on a stream.
    pub fn complete_copy(&mut self, row: &mut Memcpy) {
        if let Some(&(open, _)) = self.open.last()
            && self.empty_copies.pop_if(|node| *node == open).is_some()
        {
            row.node = open;
        }
        if row.depth > 1
            && let Some(template) = &self.template
            && let Some(copy) = template.copies.values().find(|copy| copy.is(row))
        {
            copy.give_slice_heights(row);
        }
    }

    /// Nodes for events and memory operations cause the callbacks that streams do. This gives such a row
    /// to its node.
    pub fn claim(&mut self, event: &mut HostEvent) {
        use HostKind::*;
        if !matches!(
            event.kind,
            EventRecord | EventWait | StreamWrite | StreamWait | StreamReduce | GraphNodeEnd
        ) {
            return;
        }
        let Some(&(node, _)) = self.open.last() else { return };
        *event = HostEvent { node, context: self.begin.context, stream: self.begin.stream, ..event.clone() };
        if event.kind == GraphNodeEnd {
            self.open.pop();
        }
        let mut memops = self.template.iter().flat_map(|template| &template.memops);
        if let Some(memop) =
            memops.find(|op| (op.kind, op.object, op.value) == (event.kind, event.object, event.value))
        {
            event.flags = memop.flags;
        }
    }
}

#[derive(Default)]
struct Executable {
    template: Option<Arc<Template>>,
    /// The nodes that its last launch reported, and its number in `graph_edges`: 0 if its edges are not known.
    last: Option<(Vec<Node>, u64)>,
}

#[derive(Default)]
pub struct Graphs {
    by_exec: FxHashMap<u64, Executable>,
    /// The graphs that each conditional node holds.
    bodies: FxHashMap<u64, Vec<u64>>,
    count: u64,
}

impl Graphs {
    pub fn forget(&mut self, exec: u64) {
        self.by_exec.remove(&exec);
    }

    /// After `cuGraphAddNode`, which alone tells of a conditional node's bodies.
    pub fn node_added(&mut self, call: Call) {
        let has_edge_data = call.name != "cuGraphAddNode";
        let Some(params) = call.fields.pointee(if has_edge_data { 5 } else { 4 }) else { return };
        if params.low_half(0) != node_type::CONDITIONAL {
            return;
        }
        use std::mem::offset_of;
        let conditional = params.offset(offset_of!(CUgraphNodeParams, __bindgen_anon_1));
        let count: u32 = conditional.at(offset_of!(CUDA_CONDITIONAL_NODE_PARAMS, size));
        if let Some(list) = conditional.pointee(offset_of!(CUDA_CONDITIONAL_NODE_PARAMS, phGraph_out) / 8) {
            self.bodies
                .insert(call.fields.output(0), (0..count as usize).map(|index| list.word(index)).collect());
        }
    }

    /// An update keeps the edges. Callbacks give most of what it can change, but not a kernel's parameters.
    pub fn updated(&mut self, exec: u64) {
        let template = self.by_exec.get_mut(&exec).and_then(|known| known.template.as_mut());
        if let Some(template) = template {
            Arc::make_mut(template).kernels.clear();
        }
    }
}

impl Library {
    pub fn graph_created(&self, thread: &mut Thread, made: &sys::GraphExec) {
        let &sys::GraphExec { graph, exec, .. } = made;
        if made.is_device_launch != 0 {
            return self.channel.lost("graphs that the device launches cannot be recorded".into());
        }
        self.host_event(
            thread,
            HostEvent { kind: HostKind::GraphCreate, object: exec, ..HostEvent::default() },
        );
        let context = thread.driver_call().map_or(0, |call| call.context);
        thread.errands.push(Errand::ReadGraph { context, graph, exec });
    }

    pub fn read_graph(&self, context: u64, graph: u64, exec: u64) {
        let bodies = self.graphs.lock().unwrap().bodies.clone();
        let template = driver::within(context, |driver| Template::read(driver, graph, &bodies)).ok();
        if template.as_ref().is_none_or(Template::has_conditional) {
            self.channel.ask::<()>(&Message::ExpectRuns);
        }
        let known = Executable { template: template.map(Arc::new), last: None };
        self.graphs.lock().unwrap().by_exec.insert(exec, known);
    }

    pub fn graph_begin(&self, thread: &mut Thread, begin: &HostEvent) {
        let template =
            self.graphs.lock().unwrap().by_exec.get(&begin.object).and_then(|known| known.template.clone());
        let tag = self.kernels.lock().unwrap().next_tag();
        thread.graph = Some(GraphLaunch {
            tag,
            begin: begin.clone(),
            template,
            reported: Vec::new(),
            open: Vec::new(),
            empty_copies: Vec::new(),
        });
    }

    pub fn graph_node(&self, thread: &mut Thread, node: u64, kind: u32, work: Work) {
        let Some(graph) = &mut thread.graph else { return };
        graph.reported.push((node, kind));
        graph.open.push((node, kind));
        let HostEvent { context, stream, .. } = graph.begin;
        let described = graph.template.as_ref().and_then(|template| template.copies.get(&node));
        let with_array = described.copied().filter(|copy| copy.has_array());
        match (work, with_array) {
            (Work::Launch(launch, name), _) => self.launch(thread, launch, name, node),
            (Work::Memcpy(_), Some(copy)) => {
                let row = copy.row(&self.arrays.lock().unwrap());
                self.copy(thread, Memcpy { context, stream, node, is_async: true, ..row });
            }
            (Work::Memcpy(copy), None) if copy.size == 0 => graph.empty_copies.push(node),
            (Work::Memcpy(copy), None) => self.memcpy(thread, copy, node),
            (Work::Memset(set), _) => self.memset(thread, set, node),
            (Work::Allocation(allocation), _) => {
                self.allocation(thread, Allocation { context, stream, node, ..allocation })
            }
            (Work::Other, _) => {
                let row = HostEvent { kind: HostKind::GraphNode, value: kind.into(), ..HostEvent::default() };
                self.host_event(thread, HostEvent { context, stream, node, ..row });
            }
        }
    }

    /// Called when a driver call returns, which ends the graph launch that it made, if any.
    pub fn graph_end(&self, thread: &mut Thread) {
        let Some(GraphLaunch { begin, template, reported, empty_copies, .. }) = thread.graph.take() else {
            return;
        };
        // A row with no addresses makes such a copy unchecked.
        for node in empty_copies {
            self.copy(
                thread,
                Memcpy { context: begin.context, stream: begin.stream, node, ..Memcpy::default() },
            );
        }
        let mut graphs = self.graphs.lock().unwrap();
        let Graphs { by_exec, count, .. } = &mut *graphs;
        let known = by_exec.entry(begin.object).or_default();
        let graph = match &known.last {
            Some((nodes, graph)) if *nodes == reported => *graph,
            _ => {
                let edges = template.and_then(|template| edges(&template, begin.context, &reported));
                *count += 1;
                let graph = if edges.is_some() { *count } else { 0 };
                for edge in edges.into_iter().flatten() {
                    self.channel.send(&Message::Edge(GraphEdge { graph, ..edge }));
                }
                known.last = Some((reported, graph));
                graph
            }
        };
        drop(graphs);
        self.host_event(thread, HostEvent { kind: HostKind::GraphEnd, value: graph, ..begin });
    }
}

fn edges(template: &Template, context: u64, reported: &[Node]) -> Option<Vec<GraphEdge>> {
    let of_copies =
        || driver::within(context, |driver| Ok(template.edges_of_copies(driver, reported))).ok()?;
    template.edges_of_own(reported).or_else(of_copies)
}
