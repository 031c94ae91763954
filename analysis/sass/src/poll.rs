//! Recognises a load that waits for another thread, or whose value an atomic then verifies.
//!
//! The load's loop is the shortest cycle through it. It spins if the loop is small and neither stores nor
//! synchronises the block, if the address is the same on each trip, and if the value decides a branch out.
//! A spin that also stores, or that is longer than `MAX_LOOP`, is missed. A load that is wrongly taken for a
//! poll hides a race and reports none.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::instruction::{File, Instruction, Register};
use crate::slice::Slice;
use crate::{Code, Op};

/// In instructions.
const MAX_LOOP: usize = 96;

const LD: u32 = 0x180;
const LDG: u32 = 0x181;
const LDS: u32 = 0x184;

impl Instruction {
    fn is_load(self) -> bool {
        matches!(self.operation(), LD | LDG | LDS) && !self.guard().never()
    }

    /// `ATOM.CAS`, `ATOMS.CAS` or `ATOMG.CAS`.
    pub(crate) fn is_exchange(self) -> bool {
        matches!(self.operation(), 0x18b | 0x18d | 0x1a9)
    }

    /// Whether it shows that a loop does work besides waiting.
    fn makes_progress(self) -> bool {
        match self.op() {
            Op::Access { .. } => !matches!(self.operation(), LD | LDG),
            Op::BarSync | Op::BarArrive | Op::ClusterArrive | Op::ClusterWait | Op::MbarArrive { .. } => true,
            Op::CopyAsync { .. } | Op::TensorLoad | Op::TensorStore | Op::Wgmma | Op::MatrixStore { .. } => {
                true
            }
            // CALL, STS, ATOMS, UBLKCP, STAS
            _ => matches!(self.operation(), 0x143 | 0x144 | 0x188 | 0x18c | 0x18d | 0x1ba | 0x1bd),
        }
    }

    /// The registers that a load's address is made of, besides its immediate.
    fn address(self) -> [Option<Register>; 3] {
        let base = self.register(File::General, 24);
        let upper = base.filter(|_| self.operation() != LDS).map(|base| base.plus(1));
        [base, upper, self.register(File::Uniform, 32).filter(|_| self.bit(91))]
    }
}

impl Code {
    /// Whether the load at `offset` reads a flag in a spin loop, or is the copy of such a load that the
    /// compiler has put before the loop as its first trip.
    pub fn polls(&self, offset: u32) -> bool {
        let Some(at) = self.index(offset).filter(|&at| self.instruction(at).is_load()) else { return false };
        let paths = self.quiet_paths(at);
        let mut others = paths.keys().filter(|&&other| other != at && self.instruction(other).is_load());
        self.spins(at, &paths) || others.any(|&other| self.is_first_trip(&path(&paths, at, other), other))
    }

    /// Whether the load at `offset` gives a compare-and-swap the value to expect. That is how the compiler and
    /// programmers build the atomics that the hardware lacks, and a stale value only costs another turn.
    pub fn feeds_exchange(&self, offset: u32) -> bool {
        let Some(at) = self.index(offset).filter(|&at| self.instruction(at).is_load()) else { return false };
        let is_exchange = |&at: &usize| self.instruction(at).is_exchange();
        if !(at.saturating_sub(MAX_LOOP)..at + 2 * MAX_LOOP).any(|near| is_exchange(&near)) {
            return false;
        }
        let paths = self.quiet_paths(at);
        paths.keys().chain([&at]).any(|&last| {
            self.flow().successors(last).iter().filter(|next| is_exchange(next)).any(|&exchange| {
                let mut loaded: FxHashSet<Register> = self.writes(at).registers().collect();
                let way =
                    if last == at { Vec::new() } else { [&path(&paths, at, last)[1..], &[last]].concat() };
                way.into_iter().for_each(|step| self.propagate(step, &mut loaded, false));
                self.instruction(exchange)
                    .register(File::General, 32)
                    .is_some_and(|expected| loaded.contains(&expected))
            })
        })
    }

    /// For each instruction near `start` that can be reached without progress, the one before it on the
    /// shortest way there.
    fn quiet_paths(&self, start: usize) -> FxHashMap<usize, usize> {
        let mut before = FxHashMap::default();
        let mut pending = VecDeque::from([start]);
        while let Some(at) = pending.pop_front().filter(|_| before.len() < 2 * MAX_LOOP) {
            for &next in self.flow().successors(at) {
                if next < self.len()
                    && !self.instruction(next).makes_progress()
                    && !before.contains_key(&next)
                {
                    before.insert(next, at);
                    pending.push_back(next);
                }
            }
        }
        before
    }

    fn spins(&self, load: usize, paths: &FxHashMap<usize, usize>) -> bool {
        if !paths.contains_key(&load) {
            return false;
        }
        let cycle = path(paths, load, load);
        let body = cycle.iter().fold(load..load + 1, |body, &at| body.start.min(at)..body.end.max(at + 1));
        // An exit has no node, so a guarded one counts as leaving.
        let leaves = |at: usize| {
            let next = self.flow().successors(at);
            next.len() == 1 || next.iter().any(|next| !body.contains(next))
        };
        body.len() <= MAX_LOOP
            && !body.clone().any(|at| self.instruction(at).makes_progress())
            && self.address_repeats(&cycle, body.clone())
            && self.decided_branches(&cycle).into_iter().any(leaves)
    }

    /// Whether the load that starts `way` decides if the thread spins on the same address at `load`.
    fn is_first_trip(&self, way: &[usize], load: usize) -> bool {
        let (first, second) = (self.instruction(way[0]), self.instruction(load));
        let shape = |load: Instruction| (load.operation(), load.field(40, 24), load.field(73, 3));
        if shape(first) != shape(second) || self.decided_branches(way).is_empty() {
            return false;
        }
        let kept = |register: &Register| !way.iter().any(|&at| self.writes(at).contains(*register));
        self.spins(load, &self.quiet_paths(load))
            && (first.address() == second.address() && first.address().iter().flatten().all(kept) || {
                let mut slice = Slice::new(self);
                first.address().map(|part| slice.read(part, way[0]))
                    == second.address().map(|part| slice.read(part, load))
            })
    }

    /// Whether the load that starts `cycle` has the same address on each trip. It may be computed afresh.
    fn address_repeats(&self, cycle: &[usize], body: std::ops::Range<usize>) -> bool {
        if body.clone().any(|at| self.writes(at).everything) {
            return false;
        }
        let written = |at: usize| self.writes(at).registers();
        let on_side_paths: FxHashSet<Register> =
            body.filter(|at| !cycle.contains(at)).flat_map(written).collect();
        let mut varying: FxHashSet<Register> = cycle.iter().copied().flat_map(written).collect();
        // Twice round, for the values that are computed before the load and used after it.
        for &at in cycle.iter().chain(cycle) {
            varying.extend(&on_side_paths);
            self.propagate(at, &mut varying, true);
        }
        let varies = |register| varying.contains(register) || on_side_paths.contains(register);
        !self.instruction(cycle[0]).address().iter().flatten().any(varies)
    }

    /// The branches and exits on `way` whose condition comes from the load that starts it.
    fn decided_branches(&self, way: &[usize]) -> Vec<usize> {
        let mut loaded: FxHashSet<Register> = self.writes(way[0]).registers().collect();
        let mut branches = Vec::new();
        for &at in &way[1..] {
            let instruction = self.instruction(at);
            let mut predicates = instruction.jump_conditions().filter_map(|condition| condition?.register);
            if instruction.is_branch_or_exit() && predicates.any(|predicate| loaded.contains(&predicate)) {
                branches.push(at);
            }
            self.propagate(at, &mut loaded, false);
        }
        branches
    }

    /// Marks the results of the instruction at `at` if they come from a marked register, and clears them if
    /// not. `opaque` says which to do when its inputs are not known.
    fn propagate(&self, at: usize, marked: &mut FxHashSet<Register>, opaque: bool) {
        let instruction = self.instruction(at);
        let guard = instruction.guard();
        let derived = guard.register.is_some_and(|guard| marked.contains(&guard))
            || instruction.reads().map_or(opaque, |reads| reads.iter().any(|read| marked.contains(read)));
        for register in self.writes(at).registers() {
            if derived {
                marked.insert(register);
            } else if guard.always() {
                marked.remove(&register);
            }
        }
    }
}

/// The instructions from `start` up to but not including `end`.
fn path(before: &FxHashMap<usize, usize>, start: usize, end: usize) -> Vec<usize> {
    let back = |at: &usize| before.get(at).copied().filter(|_| *at != start);
    let mut path: Vec<usize> = std::iter::successors(before.get(&end).copied(), back).collect();
    path.reverse();
    path
}
