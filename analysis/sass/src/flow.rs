//! The control-flow graph, with one node for each instruction.
//!
//! It errs towards too many edges. A return may go to just after any local call, and a jump through a
//! register, whose table is not in the code, may go anywhere. Each of those passes through a junction node
//! numbered after the instructions, which keeps the number of edges linear.

use crate::instruction::{Condition, File, Instruction};
use crate::{Code, INSTRUCTION_BYTES, offset_of};

const BRANCH: u32 = 0x147;
const CALL: u32 = 0x944;
const EXIT: u32 = 0x14d;

#[derive(Debug)]
pub struct Flow {
    successors: Edges,
    predecessors: Edges,
    /// Whether some jump has an unknown target.
    pub indirect: bool,
}

/// Each node's neighbours, end to end.
#[derive(Debug)]
struct Edges {
    starts: Vec<usize>,
    nodes: Vec<usize>,
}

impl Edges {
    fn new(count: usize, pairs: impl Iterator<Item = (usize, usize)> + Clone) -> Edges {
        let mut starts = vec![0; count + 1];
        pairs.clone().for_each(|(node, _)| starts[node + 1] += 1);
        for node in 0..count {
            starts[node + 1] += starts[node];
        }
        let (mut next, mut nodes) = (starts.clone(), vec![0; starts[count]]);
        for (node, neighbour) in pairs {
            nodes[next[node]] = neighbour;
            next[node] += 1;
        }
        Edges { starts, nodes }
    }

    fn of(&self, node: usize) -> &[usize] {
        &self.nodes[self.starts[node]..self.starts[node + 1]]
    }
}

impl Flow {
    pub fn new(code: &Code) -> Flow {
        let (returned, anywhere) = (code.len(), code.len() + 1);
        let mut edges = Vec::with_capacity(code.len() * 9 / 8);
        let mut indirect = false;
        for at in 0..code.len() {
            let instruction = code.instruction(at);
            let (jumps, target) = match instruction.operation() {
                _ if instruction.guard().never() => (false, None),
                _ if instruction.is_direct_jump() => (true, code.target(at)),
                0x144 | 0x149 | 0x14a | 0x14c | 0x158 | 0x159 => (true, Some(anywhere)), // CALL, BRX, JMP
                0x150 => (true, Some(returned)),                                         // RET
                0x15c => (instruction.field(84, 3) == 3, None),                          // BPT.TRAP
                operation => (operation == EXIT, None),
            };
            let next = (at + 1 < code.len()).then_some(at + 1);
            if !jumps || instruction.jump_conditions().any(|c| c.is_none_or(|c| !c.always())) {
                edges.extend(next.filter(|_| next != target).map(|next| (at, next)));
            }
            edges.extend(target.map(|target| (at, target)));
            if instruction.opcode() == CALL {
                edges.extend(next.map(|next| (returned, next)));
            }
            indirect |= target == Some(anywhere);
        }
        if indirect {
            edges.extend((0..code.len()).map(|at| (anywhere, at)));
        }
        Flow {
            successors: Edges::new(anywhere + 1, edges.iter().copied()),
            predecessors: Edges::new(anywhere + 1, edges.iter().map(|&(from, to)| (to, from))),
            indirect,
        }
    }

    pub fn nodes(&self) -> usize {
        self.successors.starts.len() - 1
    }

    /// The next instruction, if it is among them, comes first.
    pub fn successors(&self, at: usize) -> &[usize] {
        self.successors.of(at)
    }

    pub fn predecessors(&self, at: usize) -> &[usize] {
        self.predecessors.of(at)
    }

    /// The node that always runs just before this one, if there is one.
    pub fn only_predecessor(&self, at: usize) -> Option<usize> {
        match self.predecessors(at) {
            &[only] if at != 0 => Some(only),
            _ => None,
        }
    }
}

impl Instruction {
    pub(crate) fn is_branch_or_exit(self) -> bool {
        matches!(self.operation(), BRANCH | EXIT)
    }

    /// A jump's target in bytes, counted from the next instruction or, if it is absolute, from zero.
    pub(crate) fn distance(self) -> i64 {
        // A signed count of 4-byte units in bits 34..82, which sm_90 extends downwards with bits 16..24.
        let upper = ((self.word << 46) as i128 >> 80) as i64;
        4 * if self.arch >= 90 { upper << 8 | i64::from(self.field(16, 8)) } else { upper }
    }

    /// The same jump of sm_90 or later, with another target.
    pub(crate) fn with_distance(self, bytes: i64) -> u128 {
        const UPPER: u128 = ((1 << 48) - 1) << 34;
        const LOWER: u128 = 0xff << 16;
        let units = i128::from(bytes / 4) as u128;
        self.word & !(UPPER | LOWER) | units >> 8 << 34 & UPPER | units << 16 & LOWER
    }

    fn is_direct_jump(self) -> bool {
        self.operation() == BRANCH || self.opcode() == CALL
    }

    /// The conditions that must all hold for a jump or an exit to be taken. `None` stands for one that is
    /// not a predicate, as in the branch taken when the warp has diverged.
    pub(crate) fn jump_conditions(self) -> impl Iterator<Item = Option<Condition>> {
        let second = (self.operation() != 0x15c).then(|| Some(self.condition(87)));
        let third = match (self.operation(), self.form(), self.field(32, 2)) {
            (BRANCH, 2, 0 | 1) => Some(Some(self.condition_in(File::UniformPredicate, 24))),
            (BRANCH, 4, 0) => None,
            (BRANCH, ..) => Some(None),
            _ => None,
        };
        [Some(Some(self.guard())), second, third].into_iter().flatten()
    }
}

impl Code {
    /// Where the branch or local call at `offset` goes, if it is one and stays inside the code.
    pub fn branch_target(&self, offset: u32) -> Option<u32> {
        self.target(self.index(offset)?).map(offset_of)
    }

    fn target(&self, at: usize) -> Option<usize> {
        let instruction = Some(self.instruction(at)).filter(|instruction| instruction.is_direct_jump())?;
        self.index(u32::try_from(((at + 1) * INSTRUCTION_BYTES) as i64 + instruction.distance()).ok()?)
    }

    /// A predicate, as it is at `from`, that holds whenever a thread goes from there to `to`.
    pub(crate) fn edge_condition(&self, from: usize, to: usize) -> Option<Condition> {
        let instruction = self.instruction(from);
        if !instruction.is_branch_or_exit() || self.target(from) == Some(from + 1) {
            return None;
        }
        let mut conditions = instruction.jump_conditions().filter(|c| c.is_none_or(|c| !c.always()));
        let (Some(Some(only)), None) = (conditions.next(), conditions.next()) else { return None };
        Some(if to == from + 1 { only.opposite() } else { only })
    }
}
