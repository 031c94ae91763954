//! Follows a register backwards through the control-flow graph to the instructions that computed it.
//!
//! Every definition that can reach the use becomes part of the value. The search has a fixed budget, and
//! what lies beyond it is unknown. So is everything in a function that jumps through a register, because such
//! a jump might land between any definition and its use.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::Code;
use crate::bits::Binary;
use crate::instruction::{Condition, File, Register};
use crate::value::{Graph, Id, Node};

const MAX_STEPS: usize = 2_000_000;
const MAX_NODES: usize = 4000;
/// The longest chain of instructions that is followed, which bounds the recursion.
const MAX_DEPTH: usize = 128;
/// How far back, and how many, branches are taken as evidence about how a thread got somewhere.
const CONDITION_REACH: usize = 256;
const MAX_CONDITIONS: usize = 3;

/// The instruction that last wrote a register, or `None` if it still holds what it did on entry.
type Definition = Option<usize>;

/// A `Merge` node whose operands are yet to be followed.
struct Join {
    id: Id,
    at: usize,
    register: Register,
    /// Each definition, with the predecessor of `at` through which it comes.
    definitions: Vec<(Definition, usize)>,
}

pub struct Slice<'a> {
    pub code: &'a Code,
    pub graph: Graph,
    after: FxHashMap<(Definition, Register), Id>,
    at_join: FxHashMap<(usize, Register), Id>,
    joins: VecDeque<Join>,
    /// For each node of the control-flow graph, the last search that visited it.
    visited: Vec<u32>,
    searches: u32,
    steps: usize,
    depth: usize,
}

impl<'a> Slice<'a> {
    pub fn new(code: &'a Code) -> Slice<'a> {
        Slice {
            code,
            graph: Graph::default(),
            after: FxHashMap::default(),
            at_join: FxHashMap::default(),
            joins: VecDeque::new(),
            visited: vec![0; code.flow().nodes()],
            searches: 0,
            steps: 0,
            depth: 0,
        }
    }

    /// The value of `register` whenever the instruction at `at` runs with its guard true.
    pub fn used(&mut self, register: Option<Register>, at: usize) -> Id {
        let mut value = self.read(register, at);
        if self.graph.as_constant(value).is_none() {
            let guard = self.test(self.code.instruction(at).guard(), at);
            for predicate in [guard].into_iter().chain(self.conditions_before(at)) {
                value = self.assuming(value, predicate);
            }
        }
        value
    }

    /// Completes the graph. With `gated`, a choice records the branches to its definition and its join.
    pub fn finish(mut self, gated: bool) -> Graph {
        while let Some(join) = self.joins.pop_front() {
            let mut choices = Vec::new();
            for (definition, through) in join.definitions {
                let mut condition = self.graph.constant(1);
                if gated && !self.exhausted() {
                    let last =
                        self.code.edge_condition(through, join.at).map(|last| self.test(last, through));
                    let first = definition.map_or(Vec::new(), |at| self.conditions_before(at));
                    for predicate in first.into_iter().chain(self.conditions_before(through)).chain(last) {
                        condition = self.graph.binary(Binary::And, condition, predicate);
                    }
                }
                choices.push((condition, self.value_after(definition, join.register)));
                if self.exhausted() {
                    choices = vec![(self.graph.constant(1), self.unknown(join.register))];
                    break;
                }
            }
            self.graph.nodes[join.id.0] = Node::Merge(choices);
        }
        self.graph
    }

    /// The value of `register` just before the instruction at `at`. `None` is a zero register.
    pub fn read(&mut self, register: Option<Register>, mut at: usize) -> Id {
        let Some(register) = register else { return self.graph.constant(0) };
        let flow = self.code.flow();
        loop {
            self.steps += 1;
            if flow.indirect || self.exhausted() {
                return self.unknown(register);
            }
            match flow.only_predecessor(at) {
                Some(before) if self.code.writes(before).contains(register) => {
                    return self.value_after(Some(before), register);
                }
                Some(before) => at = before,
                None => return self.read_at_join(register, at),
            }
        }
    }

    /// The value of a predicate operand of the instruction at `at`.
    pub fn test(&mut self, condition: Condition, at: usize) -> Id {
        let value = if condition.register.is_some() {
            self.read(condition.register, at)
        } else {
            self.graph.constant(1)
        };
        if condition.negated { self.graph.not(value) } else { value }
    }

    pub fn assuming(&mut self, value: Id, predicate: Id) -> Id {
        self.steps += 16 * value.0.saturating_sub(predicate.0);
        if self.exhausted() { value } else { self.graph.assuming(value, predicate) }
    }

    fn exhausted(&self) -> bool {
        self.steps > MAX_STEPS || self.graph.nodes.len() > MAX_NODES
    }

    fn unknown(&mut self, register: Register) -> Id {
        self.graph.fresh(match register.file {
            File::General | File::Uniform => Node::UnknownWord,
            File::Predicate | File::UniformPredicate => Node::UnknownPredicate,
        })
    }

    /// Predicates that hold whenever a thread reaches `at`, from the branches on the only way there.
    fn conditions_before(&mut self, at: usize) -> Vec<Id> {
        let code = self.code;
        let back = |&(at, _): &(usize, usize)| Some((code.flow().only_predecessor(at)?, at));
        self.steps += CONDITION_REACH;
        std::iter::successors(back(&(at, at)), back)
            .take(CONDITION_REACH)
            .filter_map(|(from, to)| Some((code.edge_condition(from, to)?, from)))
            .take(MAX_CONDITIONS)
            .map(|(condition, from)| self.test(condition, from))
            .collect()
    }

    fn read_at_join(&mut self, register: Register, at: usize) -> Id {
        if let Some(&id) = self.at_join.get(&(at, register)) {
            return id;
        }
        let mut definitions = if at == 0 { vec![(None, at)] } else { Vec::new() };
        for &through in self.code.flow().predecessors(at) {
            let Some(found) = self.reaching(register, through, at) else { return self.unknown(register) };
            definitions.extend(found.into_iter().map(|definition| (definition, through)));
        }
        let id = match definitions.first() {
            Some(&(first, _)) if definitions.iter().all(|&(other, _)| other == first) => {
                self.value_after(first, register)
            }
            Some(_) if at != 0 => {
                let id = self.unknown(register);
                self.joins.push_back(Join { id, at, register, definitions });
                id
            }
            _ => self.unknown(register),
        };
        self.at_join.insert((at, register), id);
        id
    }

    /// The definitions of `register` that can be the last one when `through` has run, or `None` if the budget
    /// runs out.
    fn reaching(&mut self, register: Register, through: usize, join: usize) -> Option<Vec<Definition>> {
        let flow = self.code.flow();
        self.searches += 1;
        let (mut found, mut pending) = (Vec::new(), vec![through]);
        while let Some(at) = pending.pop() {
            self.steps += 1;
            if self.exhausted() {
                return None;
            } else if std::mem::replace(&mut self.visited[at], self.searches) == self.searches {
                continue;
            } else if self.code.writes(at).contains(register) {
                found.push(Some(at));
                continue;
            }
            // Code that nothing leads to never runs: a function is entered only at its start.
            if at == 0 {
                found.push(None);
            }
            // What comes through the join itself is found through the predecessor that it entered by.
            if at != join {
                pending.extend(flow.predecessors(at));
            }
        }
        Some(found)
    }

    fn value_after(&mut self, definition: Definition, register: Register) -> Id {
        if let Some(&id) = self.after.get(&(definition, register)) {
            return id;
        }
        let id = match definition {
            Some(at) if self.depth < MAX_DEPTH && !self.exhausted() => {
                self.depth += 1;
                let id = self.guarded_result(register, at);
                self.depth -= 1;
                id
            }
            _ => None,
        };
        let id = id.unwrap_or_else(|| self.unknown(register));
        self.after.insert((definition, register), id);
        id
    }

    fn guarded_result(&mut self, register: Register, at: usize) -> Option<Id> {
        let instruction = self.code.instruction(at);
        let result = self.result(register, at)?;
        if instruction.guard().always() {
            return Some(result);
        }
        let mut guard = self.test(instruction.guard(), at);
        // A uniform register is written if any one lane passes its guard.
        if matches!(register.file, File::Uniform | File::UniformPredicate) && !instruction.is_uniform() {
            guard = self.graph.any(guard);
        }
        let previous = self.read(Some(register), at);
        Some(self.graph.select(guard, result, previous))
    }
}
