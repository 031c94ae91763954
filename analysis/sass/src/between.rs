//! Which instructions with no callback ran between two consecutive rows of a thread.
//!
//! The thread took some path from the one row to the other that passes no instruction which would have made
//! a row of its own. The list errs towards too many steps and too few certain ones: an instruction counts as
//! making a row only where that is sure, and branch conditions are not evaluated.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::instruction::{Condition, Instruction};
use crate::{Code, Op, offset_of};

/// Which instructions the sanitizer library that made the trace has no callback for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Blind {
    /// Library 13.0 or older, which also misses `bar.arrive`, tensor-map loads and every proxy fence.
    Older,
    /// Library 13.5.
    Newer,
    /// Library 13.5, in a function whose instructions that [`Op::needs_probe`] have events.
    Probed,
}

/// An instruction with no callback that may have run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub offset: u32,
    pub op: Op,
    /// It ran at least once, whichever way the thread went.
    pub certain: bool,
}

impl Blind {
    fn misses(self, op: Op) -> bool {
        match op {
            _ if op.needs_probe() => self != Blind::Probed,
            Op::Fence(_) | Op::Acquire | Op::GridWait | Op::GridTrigger => true,
            Op::Texture | Op::Surface { .. } | Op::TensorMemory => true,
            Op::ProxyFence { shared: false } => true,
            Op::BarArrive | Op::TensorLoad | Op::ProxyFence { shared: true } => self == Blind::Older,
            _ => false,
        }
    }

    /// Left out are those that make a row only sometimes, or only for one lane: a wait that may fail, a
    /// generic access that may be local, a uniform copy, calls and returns.
    fn surely_reports(self, instruction: Instruction) -> bool {
        instruction.guard().always()
            && match instruction.op() {
                Op::Access { scope } => match instruction.operation() {
                    0x180 | 0x185 => scope.is_some(),
                    0x181 => instruction.field(64, 4) == 0, // A load has a second guard here.
                    _ => true,
                },
                Op::BarSync | Op::ClusterArrive | Op::ClusterWait | Op::MbarArrive { .. } => true,
                Op::CopyAsync { zero_fill } => !zero_fill,
                Op::CopyCommit | Op::Wgmma => true,
                Op::BarArrive => self != Blind::Older,
                // LDSM, LDS, STS, SHFL, ATOMS
                _ => matches!(instruction.operation(), 0x03b | 0x184 | 0x188 | 0x189 | 0x18c | 0x18d),
            }
    }
}

/// The part of the control-flow graph that lies on a path between the rows. Nodes are numbered in program
/// order: each comes before all that it leads to, but for the edges that close loops.
struct Paths {
    /// The instruction of each node. The first node stands for the first row and the last for the second.
    instructions: Vec<usize>,
    successors: Vec<Vec<usize>>,
    predecessors: Vec<Vec<usize>>,
}

impl Code {
    /// The instructions with no callback that a thread may have run after its row at `from` and before its
    /// next row at `to`, in program order. `from` is `None` for the row of entering the block.
    ///
    /// Equal offsets mean a trip round a loop, so do not ask about two rows of one execution, such as a
    /// barrier and its release. If the offsets differ and every path passes something that should have made
    /// a row, then the trace leaves rows out, and all paths count.
    pub fn between(&self, from: impl Into<Option<u32>>, to: u32, blind: Blind) -> Vec<Step> {
        let from = from.into().map(|offset| self.index(offset).ok_or(())).transpose();
        let (Ok(from), Some(to)) = (from, self.index(to)) else { return Vec::new() };
        let is_end = |at| (Some(at) == from || at == to) && self.instruction(at).guard().always();
        let paths = Paths::new(self, from, to, |at| is_end(at) || blind.surely_reports(self.instruction(at)))
            .or_else(|| (from != Some(to)).then(|| Paths::new(self, from, to, is_end))?);
        let Some(paths) = paths else { return Vec::new() };

        let last = paths.instructions.len() - 1;
        let op = |node: usize| self.instruction(paths.instructions[node]).op();
        let silent: Vec<usize> = (1..last).filter(|&node| blind.misses(op(node))).collect();
        if silent.is_empty() {
            return Vec::new();
        }
        let unavoidable = paths.unavoidable();
        // A row proves its own guard, and so that of each step which nothing can have changed it for.
        let proofs = [(0, &paths.successors), (last, &paths.predecessors)].map(|(node, away)| {
            let guard = self.instruction(paths.instructions[node]).guard();
            (guard, paths.past_a_write(self, guard, away))
        });
        let steps = silent.into_iter().filter_map(|node| {
            let at = paths.instructions[node];
            let guard = self.instruction(at).guard();
            let proven = |condition| proofs.iter().any(|(proof, stale)| *proof == condition && !stale[node]);
            let certain = unavoidable[node] && (guard.always() || proven(guard));
            let skipped = guard.never() || proven(guard.opposite());
            (!skipped).then_some(Step { offset: offset_of(at), op: op(node), certain })
        });
        steps.collect()
    }
}

impl Paths {
    /// `None` if every path from `from` to `to` passes an instruction that `blocks`.
    fn new(code: &Code, from: Option<usize>, to: usize, blocks: impl Fn(usize) -> bool) -> Option<Paths> {
        // The first row is a node apart, as a path may pass its instruction again under a false guard.
        let flow = code.flow();
        let start = flow.nodes();
        let next = |at: usize| match from {
            _ if at != start => flow.successors(at),
            Some(from) => flow.successors(from),
            None => &[0],
        };

        let mut postorder = Vec::new();
        let mut seen = FxHashSet::from_iter([start]);
        let mut stack = vec![(start, next(start).iter())];
        while let Some((at, rest)) = stack.last_mut() {
            match rest.next_back() {
                Some(&to) if !blocks(to) && seen.insert(to) => stack.push((to, next(to).iter())),
                Some(_) => {}
                None => {
                    postorder.push(*at);
                    stack.pop();
                }
            }
        }

        let mut useful = FxHashSet::default();
        let mut pending = vec![to];
        while let Some(at) = pending.pop() {
            let before = flow.predecessors(at).iter().copied();
            pending.extend(before.filter(|&before| seen.contains(&before) && useful.insert(before)));
        }
        if !next(start).iter().any(|at| *at == to || useful.contains(at)) {
            return None;
        }

        let order: Vec<usize> =
            postorder.into_iter().rev().filter(|at| *at == start || useful.contains(at)).collect();
        let nodes: FxHashMap<usize, usize> = order.iter().enumerate().map(|(node, &at)| (at, node)).collect();
        let last = order.len();
        let (mut successors, mut predecessors) = (vec![Vec::new(); last + 1], vec![Vec::new(); last + 1]);
        for (node, &at) in order.iter().enumerate() {
            for &at in next(at) {
                for successor in nodes.get(&at).copied().into_iter().chain((at == to).then_some(last)) {
                    successors[node].push(successor);
                    predecessors[successor].push(node);
                }
            }
        }
        let mut instructions = order;
        instructions[0] = from.unwrap_or(start);
        instructions.push(to);
        Some(Paths { instructions, successors, predecessors })
    }

    /// Which nodes are on every path: those of any one path that no detour from before them skips.
    fn unavoidable(&self) -> Vec<bool> {
        let count = self.instructions.len();
        // Every node but the first has a predecessor with a lower number, the one it was discovered from.
        let earlier = |&node: &usize| self.predecessors[node].iter().copied().find(|&before| before < node);
        let path: Vec<usize> = std::iter::successors(Some(count - 1), earlier).collect();
        let (mut on_path, mut seen, mut unavoidable) =
            (vec![false; count], vec![false; count], vec![false; count]);
        path.iter().for_each(|&node| on_path[node] = true);
        let mut furthest = 0;
        for &node in path.iter().rev() {
            unavoidable[node] = furthest <= node;
            let mut pending = vec![node];
            while let Some(node) = pending.pop() {
                for &next in &self.successors[node] {
                    if on_path[next] {
                        furthest = furthest.max(next);
                    } else if !std::mem::replace(&mut seen[next], true) {
                        pending.push(next);
                    }
                }
            }
        }
        unavoidable
    }

    /// Which nodes may write the predicate of `guard`, or lie beyond one that may along `edges`.
    fn past_a_write(&self, code: &Code, guard: Condition, edges: &[Vec<usize>]) -> Vec<bool> {
        let mut reached = vec![false; self.instructions.len()];
        let writes =
            |&node: &usize| guard.register.is_some_and(|p| code.writes(self.instructions[node]).contains(p));
        // The second row's instruction has yet to run.
        let mut pending: Vec<usize> = (0..reached.len() - 1).filter(writes).collect();
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut reached[node], true) {
                pending.extend(&edges[node]);
            }
        }
        reached
    }
}
