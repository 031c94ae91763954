//! Counters in global memory: by how much an atomic raises one, and how far a thread that reads one needs it to be.
//!
//! A read whose value is only compared with a bound tells its thread no more than that the counter has reached the
//! bound, however far it really was.

use crate::instruction::{File, Instruction, Operand, Register};
use crate::slice::Slice;
use crate::{Code, Env, Expr};

const MOVE: u32 = 0x002;
const COMPARE: u32 = 0x00c;
const MULTIPLY_ADD: u32 = 0x024;
const SHUFFLE: u32 = 0x189;
/// How many instructions may lie between a value's definition and its use.
const REACH: usize = 64;

/// What a read of a counter is compared with.
#[derive(Debug)]
pub struct Awaited {
    bound: Expr,
    /// Whether the comparison is for equality.
    is_exact: bool,
    /// How far past the bound the counter must be, with the read's own increment.
    margin: u32,
}

impl Awaited {
    /// The greatest value that the thread can tell the counter to have reached, if that is known.
    pub fn count(&self, env: &Env) -> Option<u32> {
        let bound = self.bound.eval(env)?;
        // A counter that is to come up to zero does not start there.
        if bound == 0 && (self.is_exact || self.margin == 0) {
            return None;
        }
        bound.checked_add(self.margin)
    }
}

impl Instruction {
    /// The register that it copies, within a thread or between the lanes of a warp.
    fn copied(self) -> Option<Register> {
        let [a, b, c] = self.sources();
        let is_zero = |operand| operand == Operand::Immediate(0);
        match self.arithmetic() {
            MOVE if self.is_plain() => b.operand.register(),
            MULTIPLY_ADD if self.is_plain() && is_zero(a.operand) && !c.negated => c.operand.register(),
            SHUFFLE => a.operand.register(),
            _ => None,
        }
    }
}

impl Code {
    /// At least how much the atomic at `offset` adds to a counter of 32 bits. Nothing if it may lower it, or is no
    /// such atomic. One that only reads adds 0.
    pub fn increment(&self, offset: u32) -> Option<u32> {
        const ADD: u32 = 0;
        const INCREMENT: u32 = 3;
        const OR: u32 = 6;
        let at = self.index(offset)?;
        let instruction = self.instruction(at);
        let arithmetic = match instruction.operation() {
            0x18e => instruction.field(87, 3),         // RED
            0x18a | 0x1a8 => instruction.field(87, 4), // ATOM, ATOMG
            _ => return None,
        };
        if instruction.field(73, 3) > 1 {
            return None;
        }
        let constant = |register| {
            let mut slice = Slice::new(self);
            let value = slice.used(register, at);
            Expr::new(slice.finish(true), value).constant().map(u32::cast_signed)
        };
        match (arithmetic, instruction.register(File::General, 32)) {
            (ADD | OR, None) => Some(0),
            (ADD, Some(amount)) if self.counts_active_lanes(amount, at) => Some(1),
            (ADD, amount) => constant(amount)?.try_into().ok(),
            // It goes back to 0 at its limit, which no launch reaches if the sign bit is set.
            (INCREMENT, limit) => (constant(limit)? < 0).then_some(1),
            _ => None,
        }
    }

    /// Whether a register holds the number of active lanes, as it does where the compiler has merged a warp's atomics.
    fn counts_active_lanes(&self, register: Register, at: usize) -> bool {
        let mask = self.definition(register, at).and_then(|count| {
            let instruction = self.instruction(count);
            let mask = instruction.sources()[1].operand.register()?;
            // POPC, UPOPC
            matches!(instruction.operation(), 0x109 | 0x0bf).then(|| self.definition(mask, count))?
        });
        // VOTE, VOTEU
        let vote = mask.map(|at| self.instruction(at));
        vote.is_some_and(|vote| matches!(vote.operation(), 0x006 | 0x086) && vote.condition(87).always())
    }

    /// The instruction that computed a register's value, on the only way to `at`. Copies are passed over.
    fn definition(&self, mut register: Register, mut at: usize) -> Option<usize> {
        for _ in 0..REACH {
            at = self.flow().only_predecessor(at)?;
            if self.writes(at).contains(register) {
                let Some(source) = self.instruction(at).copied() else { return Some(at) };
                register = source;
            }
        }
        None
    }

    /// What the load or atomic at `offset` is compared with, if its 32 bits have no other use.
    pub fn awaited(&self, offset: u32) -> Option<Awaited> {
        let (at, value) = self.only_user(self.index(offset)?)?;
        let compare = self.instruction(at);
        if compare.arithmetic() != COMPARE || !compare.is_plain() || compare.bit(72) {
            return None;
        }
        let [left, right, _] = compare.sources().map(|source| source.operand);
        let is_left = left.register() == Some(value);
        let own = self.increment(offset).unwrap_or(0);
        // The relation has one bit each for less, equal and greater.
        let (is_exact, margin) = match (compare.field(76, 3), is_left) {
            (2 | 5, _) => (true, own.max(1)),
            (1 | 6, true) | (3 | 4, false) => (false, own),
            (1 | 6, false) | (3 | 4, true) => (false, own + 1),
            _ => return None,
        };
        let mut slice = Slice::new(self);
        let bound = slice.operand(if is_left { right } else { left }, at)?;
        Some(Awaited { bound: Expr::new(slice.finish(true), bound), is_exact, margin })
    }

    /// The one instruction that uses the one word that `at` gives, and the register that holds it then. Copies are
    /// passed over.
    fn only_user(&self, mut at: usize) -> Option<(usize, Register)> {
        let mut steps = 0;
        loop {
            let [register] = self.results(at)[..] else { return None };
            let mut users = self.users(at, register, &mut steps)?;
            // In a loop, a shuffle within one register may meet its own result again.
            users.retain(|&user| user != at);
            let [user] = users[..] else { return None };
            if self.instruction(user).copied() != Some(register) {
                return Some((user, register));
            }
            at = user;
        }
    }
}
