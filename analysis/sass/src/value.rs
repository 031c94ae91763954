//! A graph of the operations that compute a value, and its evaluation.
//!
//! Equal operations share a node, so two nodes with one id are the same value. Loops make cycles through
//! `Merge` nodes. Evaluation finds for each node the bits that are the same every time it is computed, so a
//! value that changes in a loop, comes from memory or needs a missing input is unknown, never wrong.

use rustc_hash::FxHashMap;

use crate::bits::{Binary, Bits};
use crate::inputs::Input;

/// Evaluation gives up if it has not settled after this many sweeps. A loop counter takes about 32.
const MAX_SWEEPS: usize = 160;

/// The index of a node. Operands come before the node that uses them, except those of a `Merge`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(pub usize);

/// A predicate is a word that is 0 or 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Constant(u32),
    Input(Input),
    UnknownWord,
    UnknownPredicate,
    Binary(Binary, Id, Id),
    /// A condition, the value if it holds, and the value if not.
    Select(Id, Id, Id),
    /// A word as some lane of the warp has it, or whether a predicate holds in all lanes. Either is known
    /// only as far as it is the same for every thread.
    Warp(Id),
    /// One of several values, each after a condition that it cannot be chosen without.
    Merge(Vec<(Id, Id)>),
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    shared: FxHashMap<Node, Id>,
}

impl Graph {
    /// A node that is distinct from all others.
    pub fn fresh(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        Id(self.nodes.len() - 1)
    }

    pub fn shared(&mut self, node: Node) -> Id {
        *self.shared.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            Id(self.nodes.len() - 1)
        })
    }

    pub fn constant(&mut self, value: u32) -> Id {
        self.shared(Node::Constant(value))
    }

    pub fn as_constant(&self, id: Id) -> Option<u32> {
        if let Node::Constant(value) = self.nodes[id.0] { Some(value) } else { None }
    }

    pub fn binary(&mut self, op: Binary, a: Id, b: Id) -> Id {
        use Binary::*;
        let (x, y) = (self.as_constant(a), self.as_constant(b));
        let bits = |value: Option<u32>| value.map_or(Bits::UNKNOWN, Bits::exactly);
        if let Some(value) = bits(x).apply(op, bits(y)).value() {
            return self.constant(value);
        }
        match (op, y) {
            (Add | Multiply | And | Or | Xor | Equal, _) if x.is_some() => self.binary(op, b, a),
            (Add | Or | Xor | ShiftLeft | ShiftRight, Some(0))
            | (Multiply, Some(1))
            | (And, Some(u32::MAX)) => a,
            // This undoes a double negation, and the three steps by which a compiler swaps two registers.
            (Xor, _) if let Some(rest) = self.without(a, b).or(self.without(b, a)) => rest,
            _ => self.shared(Node::Binary(op, a, b)),
        }
    }

    /// The other operand, if `xor` is the exclusive or of `operand` with something.
    fn without(&self, xor: Id, operand: Id) -> Option<Id> {
        match self.nodes[xor.0] {
            Node::Binary(Binary::Xor, one, other) | Node::Binary(Binary::Xor, other, one)
                if one == operand =>
            {
                Some(other)
            }
            _ => None,
        }
    }

    pub fn with(&mut self, op: Binary, a: Id, b: u32) -> Id {
        let b = self.constant(b);
        self.binary(op, a, b)
    }

    pub fn not(&mut self, predicate: Id) -> Id {
        self.with(Binary::Xor, predicate, 1)
    }

    pub fn select(&mut self, condition: Id, then: Id, otherwise: Id) -> Id {
        match self.as_constant(condition) {
            Some(0) => otherwise,
            None if then != otherwise => self.shared(Node::Select(condition, then, otherwise)),
            _ => then,
        }
    }

    pub fn warp(&mut self, id: Id) -> Id {
        if self.as_constant(id).is_some() { id } else { self.shared(Node::Warp(id)) }
    }

    /// Whether a predicate holds in some lane.
    pub fn any(&mut self, predicate: Id) -> Id {
        let fails = self.not(predicate);
        let fails_in_all = self.warp(fails);
        self.not(fails_in_all)
    }

    /// `root`, simplified by knowing that `predicate` holds. The knowledge stops at a `Merge`, whose operands
    /// may be from an earlier iteration, and at a `Warp`, whose operand is another lane's.
    pub fn assuming(&mut self, root: Id, predicate: Id) -> Id {
        let (known, value) = match self.nodes[predicate.0] {
            Node::Constant(_) => return root,
            Node::Binary(Binary::Xor, inner, one) if self.as_constant(one) == Some(1) => (inner, 0),
            _ => (predicate, 1),
        };
        let mut changed = FxHashMap::from_iter([(known, self.constant(value))]);
        for id in (known.0 + 1..=root.0).map(Id) {
            let new = |id: Id| changed.get(&id).copied().unwrap_or(id);
            let simpler = match self.nodes[id.0] {
                Node::Binary(op, a, b) if [new(a), new(b)] != [a, b] => self.binary(op, new(a), new(b)),
                Node::Select(c, a, b) if [c, a, b].map(new) != [c, a, b] => {
                    self.select(new(c), new(a), new(b))
                }
                _ => continue,
            };
            changed.insert(id, simpler);
        }
        changed.get(&root).copied().unwrap_or(root)
    }
}

/// Sweeps `step` over the nodes until nothing changes. A node's entry starts as `None`, for "never computed",
/// and `step` sees it too, so that it can only lose knowledge.
pub fn settle<T: Copy + PartialEq>(
    nodes: &[Node],
    step: impl Fn(usize, &[Option<T>]) -> Option<T>,
    either: impl Fn(T, T) -> T,
) -> Option<Vec<Option<T>>> {
    let cyclic = nodes.iter().any(|node| matches!(node, Node::Merge(_)));
    let mut values = vec![None; nodes.len()];
    for _ in 0..MAX_SWEEPS {
        let mut changed = false;
        for at in 0..nodes.len() {
            let value = step(at, &values).into_iter().chain(values[at]).reduce(&either);
            changed |= std::mem::replace(&mut values[at], value) != value;
        }
        if !(changed && cyclic) {
            return Some(values);
        }
    }
    None
}

/// The known bits of every node. `special` may give those of a node in place of the usual rule, under which
/// inputs are unknown.
pub fn known_bits(nodes: &[Node], special: impl Fn(&Node, &[Option<Bits>]) -> Option<Bits>) -> Vec<Bits> {
    let step = |at: usize, values: &[Option<Bits>]| {
        special(&nodes[at], values).or_else(|| match nodes[at] {
            Node::Constant(value) => Some(Bits::exactly(value)),
            Node::Input(Input::Thread(_)) => Some(Bits::within(0x3ff)),
            Node::Input(_) | Node::UnknownWord => Some(Bits::UNKNOWN),
            Node::UnknownPredicate => Some(Bits::within(1)),
            Node::Binary(op, a, b) => Some(values[a.0]?.apply(op, values[b.0]?)),
            Node::Select(condition, a, b) => match values[condition.0]?.value() {
                Some(0) => values[b.0],
                Some(_) => values[a.0],
                None => values[a.0].into_iter().chain(values[b.0]).reduce(Bits::either),
            },
            Node::Warp(id) => values[id.0],
            Node::Merge(ref choices) => {
                let possible =
                    choices.iter().filter(|(condition, _)| values[condition.0] != Some(Bits::exactly(0)));
                possible.filter_map(|(_, value)| values[value.0]).reduce(Bits::either)
            }
        })
    };
    let values = settle(nodes, step, Bits::either).unwrap_or_else(|| vec![None; nodes.len()]);
    values.into_iter().map(|bits| bits.unwrap_or(Bits::UNKNOWN)).collect()
}
