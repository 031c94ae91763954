//! The value of an operand for one thread of one launch.

use std::sync::RwLock;

use rustc_hash::FxHashMap;

use crate::bits::Bits;
use crate::inputs::{Env, Input};
use crate::value::{Graph, Id, Node, known_bits};

/// How many values of one operand are remembered.
const MOST_KNOWN: usize = 1 << 12;

/// An operand of an instruction, as a function of the launch and the thread.
#[derive(Debug)]
pub struct Expr {
    nodes: Vec<Node>,
    root: Id,
    inputs: Vec<Input>,
    /// Whether a lane hands a value to its warp.
    shares: bool,
    /// The values so far, by their inputs.
    known: RwLock<FxHashMap<Vec<Option<u32>>, Option<u32>>>,
}

impl Expr {
    fn of(nodes: Vec<Node>, root: Id) -> Expr {
        let inputs = nodes
            .iter()
            .filter_map(|node| if let Node::Input(input) = node { Some(*input) } else { None })
            .collect();
        let shares = nodes.iter().any(|node| matches!(node, Node::Warp(_)));
        Expr { nodes, root, inputs, shares, known: RwLock::default() }
    }

    pub(crate) fn unknown() -> Expr {
        Expr::of(vec![Node::UnknownWord], Id(0))
    }

    pub(crate) fn new(graph: Graph, root: Id) -> Expr {
        match known_bits(&graph.nodes, |_, _| None)[root.0].value() {
            Some(value) => Expr::of(vec![Node::Constant(value)], Id(0)),
            None => Expr::of(graph.nodes, root),
        }
    }

    /// The value, if it is the same for every launch and thread.
    pub fn constant(&self) -> Option<u32> {
        if let Node::Constant(value) = self.nodes[self.root.0] { Some(value) } else { None }
    }

    /// The value each time that this thread runs the instruction, or `None` if that is unknown or varies.
    pub fn eval(&self, env: &Env) -> Option<u32> {
        // Most values are the same in every block, and are then worked out once for all of them.
        let in_any_block =
            |input: Input, env: &Env| input.read(env).filter(|_| !matches!(input, Input::Block(_)));
        self.constant().or_else(|| self.recall(env, in_any_block)).or_else(|| self.recall(env, Input::read))
    }

    fn recall(&self, env: &Env, read: fn(Input, &Env) -> Option<u32>) -> Option<u32> {
        // The lanes of a warp follow from the thread and the block's shape.
        let lanes = env.thread.into_iter().chain(env.block_dim).filter(|_| self.shares).map(Some);
        let key: Vec<_> = self.inputs.iter().map(|&input| read(input, env)).chain(lanes).collect();
        if let Some(&value) = self.known.read().unwrap().get(&key) {
            return value;
        }
        let as_thread = |thread, warp: Option<&[Bits]>| {
            known_bits(&self.nodes, |node, _| match node {
                Node::Input(input) => read(*input, &Env { thread, ..*env }).map(Bits::exactly),
                Node::Warp(id) => warp.map(|warp| warp[id.0]),
                _ => None,
            })
        };
        // What one lane hands to its warp is known as far as all the warp's lanes agree on it.
        let lanes = env.warp().filter(|_| self.shares).map(|thread| as_thread(thread, None));
        let warp = lanes.reduce(|all, lane| all.into_iter().zip(lane).map(|(a, b)| a.either(b)).collect());
        let value = as_thread(env.thread, warp.as_deref())[self.root.0].value();
        let mut known = self.known.write().unwrap();
        if known.len() >= MOST_KNOWN {
            known.clear();
        }
        known.insert(key, value);
        value
    }
}
