//! What an executable graph was made from. No callback gives a graph's edges or its nodes' parameters,
//! and the program may change or destroy the graph once it is instantiated, so it is read at that moment.
//!
//! A launch names the template's own nodes while the program keeps its graph. Afterwards it names the
//! driver's copies of them, which still answer for their edges and for nothing else.

use rustc_hash::{FxHashMap, FxHashSet};
use warptrace_schema::{GraphEdge, HostEvent};

use super::node_type::*;
use crate::copies::Described;
use crate::driver::{Driver, Result};

/// A node's handle and its `CUgraphNodeType`.
pub type Node = (u64, u32);

#[derive(Clone)]
pub struct KernelNode {
    pub shared_bytes: u32,
    pub params: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Template {
    /// With those of nested graphs, each right after the node that holds it.
    nodes: Vec<Node>,
    edges: Vec<GraphEdge>,
    pub kernels: FxHashMap<u64, KernelNode>,
    /// The copies that have slices or arrays, by node.
    pub copies: FxHashMap<u64, Described>,
    pub memops: Vec<HostEvent>,
}

fn is_nested(kind: u32) -> bool {
    kind == CHILD_GRAPH || kind == CONDITIONAL
}

fn edge(source: u64, target: u64) -> GraphEdge {
    GraphEdge { source, target, ..GraphEdge::default() }
}

impl Template {
    /// `bodies` gives the graphs of each conditional node, for which the driver cannot be asked.
    pub fn read(driver: &Driver, graph: u64, bodies: &FxHashMap<u64, Vec<u64>>) -> Result<Self> {
        let mut template = Self::default();
        template.add(driver, graph, bodies)?;
        Ok(template)
    }

    /// Adds a graph's nodes, and returns the vertices at which they begin and end.
    fn add(
        &mut self,
        driver: &Driver,
        graph: u64,
        bodies: &FxHashMap<u64, Vec<u64>>,
    ) -> Result<Vec<(u64, u64)>> {
        let mut vertices = Vec::new();
        for node in driver.nodes(graph)? {
            let kind = driver.node_type(node)?;
            let begin = node + u64::from(is_nested(kind));
            self.nodes.push((node, kind));
            self.edges.extend(
                driver.dependencies(node)?.into_iter().map(|edge| GraphEdge { target: begin, ..edge }),
            );
            vertices.push((begin, node));
            let held = match kind {
                CHILD_GRAPH => vec![driver.child_graph(node)?],
                CONDITIONAL => bodies.get(&node).ok_or("a conditional node has no known body")?.clone(),
                _ => {
                    self.describe(driver, node, kind);
                    continue;
                }
            };
            self.edges.push(edge(begin, node));
            for graph in held {
                for (first, last) in self.add(driver, graph, bodies)? {
                    self.edges.extend([edge(begin, first), edge(last, node)]);
                }
            }
        }
        Ok(vertices)
    }

    /// What cannot be asked stays unknown, as it is for a graph that the program has destroyed.
    fn describe(&mut self, driver: &Driver, node: u64, kind: u32) {
        match kind {
            KERNEL => {
                if let Ok((shared_bytes, params)) = driver.kernel_node(node) {
                    self.kernels.insert(node, KernelNode { shared_bytes, params });
                }
            }
            MEMCPY => {
                if let Ok(copy) = driver.copy_node(node)
                    && (copy.has_slices() || copy.has_array())
                {
                    self.copies.insert(node, copy);
                }
            }
            MEMOPS => self.memops.extend(driver.memop_node(node).unwrap_or_default()),
            _ => {}
        }
    }

    pub fn has_conditional(&self) -> bool {
        self.nodes.iter().any(|node| node.1 == CONDITIONAL)
    }

    /// The edges, if a launch has named the template's own nodes.
    pub fn edges_of_own(&self, reported: &[Node]) -> Option<Vec<GraphEdge>> {
        let own: FxHashSet<Node> = self.nodes.iter().copied().collect();
        reported.iter().all(|node| own.contains(node)).then(|| self.edges.clone())
    }

    /// The edges between the driver's copies of the nodes.
    ///
    /// A copy does not say which graph it is nested in. So copies are paired with the template's nodes in
    /// their order, which counts only if their types and all the edges between them then agree.
    pub fn edges_of_copies(&self, driver: &Driver, reported: &[Node]) -> Option<Vec<GraphEdge>> {
        let asked = ask_edges(driver, reported)?;
        if !self.nodes.iter().any(|node| is_nested(node.1)) {
            return Some(asked);
        }
        let own: Vec<Node> =
            self.nodes.iter().copied().filter(|node| node.1 != CHILD_GRAPH && node.1 != EMPTY).collect();
        if !own.iter().map(|node| node.1).eq(reported.iter().map(|node| node.1)) {
            return None;
        }
        let copy_of: FxHashMap<u64, u64> =
            own.iter().zip(reported).map(|(own, copy)| (own.0, copy.0)).collect();
        let rename = |vertex: u64| copy_of.get(&(vertex & !1)).map_or(vertex, |copy| copy | vertex & 1);
        let renamed: Vec<GraphEdge> = self
            .edges
            .iter()
            .map(|edge| GraphEdge {
                source: rename(edge.source),
                target: rename(edge.target),
                ..edge.clone()
            })
            .collect();
        let plain: FxHashSet<u64> =
            reported.iter().filter(|node| !is_nested(node.1)).map(|node| node.0).collect();
        let between_plain = |edges: &[GraphEdge]| -> FxHashSet<(u64, u64)> {
            let ends = edges.iter().map(|edge| (edge.source, edge.target));
            ends.filter(|(source, target)| plain.contains(source) && plain.contains(target)).collect()
        };
        (between_plain(&renamed) == between_plain(&asked)).then_some(renamed)
    }
}

/// The edges that lead to `nodes`, through nodes with no callback too.
fn ask_edges(driver: &Driver, nodes: &[Node]) -> Option<Vec<GraphEdge>> {
    let mut todo: Vec<u64> = nodes.iter().map(|node| node.0).collect();
    let mut seen = FxHashSet::from_iter(todo.iter().copied());
    let mut edges = Vec::new();
    while let Some(target) = todo.pop() {
        for edge in driver.dependencies(target).ok()? {
            if seen.insert(edge.source) {
                todo.push(edge.source);
            }
            edges.push(edge);
        }
    }
    Some(edges)
}
