//! Probes: callbacks at instructions for which the Sanitizer library makes none, or gives too little.
//!
//! The library patches a function as it lies in device memory. Each instruction that it knows becomes a jump to
//! a *trampoline*, which saves the registers, calls the patch with the instruction's address and operands,
//! restores the registers, runs the instruction and jumps back. A probe builds on that in two steps:
//!
//! 1. Before the library patches, an instruction that it would pass over is replaced by a *stand-in* that it
//!    knows, with the same guard.
//! 2. Afterwards, the real instruction takes the stand-in's place in the trampoline. The upper half of the address
//!    that the patch is given becomes a *tag*, which tells the patch what runs next and which uniform registers
//!    hold its operands.
//!
//! So the operands are read at the instruction itself, and are exact however they were computed. A stand-in never
//! runs. Where the library's code is not as expected, the instruction goes back to its own place, with no probe.
//!
//! All this is measured on sm_90, and is done for no other architecture.

mod bypass;
mod install;
mod marked_init;
mod registers;
mod trampoline;

pub use install::{Outcome, Probing};
pub use registers::{marker, read_uniform_registers};
pub use trampoline::CodeMemory;

use crate::instruction::Instruction;
use crate::{Code, Op, offset_of};

/// The architecture on which probes are known to work.
pub const PROBED_ARCH: u32 = 90;

/// `UBLKCP.S.G [UR4], [UR4], UR4`, with no guard and no scheduling bits. Like the instructions that it stands
/// in for, it runs once for the warp under a uniform predicate.
const BULK_LOAD: u128 = 0x0800_0204_0000_0004_0400_03ba;
const GUARD: u128 = 0xf << 12;
/// Stalls, scoreboards and register reuse.
const SCHEDULING: u128 = u128::MAX << 105;
/// What `SYNCS.ARRIVE` does. With these bits clear it is `arrive.expect_tx`, which has a callback.
const ARRIVAL_MODE: u128 = 7 << 84;

/// The registers of an mbarrier patch's fifth argument, which takes the bytes of an `expect_tx`, and of a matrix
/// patch's fourth, from which on it takes the values of an `stmatrix`.
const ARRIVAL_COUNT: u8 = 11;
const ACCESS_SIZE: u8 = 9;

const NO_OPERATION: u32 = 0x118;
const SHUFFLE: u32 = 0x189;
const WARP_SYNC: u32 = 0x148;
const END_COLLECTIVE: u32 = 0x11b;

/// Where an instruction's operands are, for the patch that is called just before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operands {
    pub op: Op,
    /// The number of a uniform register: a tensor store's source, which its coordinates follow; an init's state;
    /// a wgmma's descriptors. For an init, that of `URZ` says that the state's lower word is passed instead.
    pub first: u8,
    /// The uniform register with the lower half of a tensor map's address. For an init whose state is passed, the
    /// condition under which a lane skips it: a predicate's number, plus 8 if it is negated.
    pub map: u8,
    /// How many coordinates a tensor store has, or how many matrices an `stmatrix` stores.
    pub rank: u8,
    /// Whether a tensor store's box is an im2col one.
    pub im2col: bool,
}

/// General registers that a patch is given, in place of arguments that the tag makes needless.
#[derive(Clone, Copy, Debug)]
struct Passed {
    /// The first, and how many follow one another.
    register: u8,
    count: u8,
    /// The register of the first of those arguments.
    argument: u8,
    /// Whether the next argument takes the predicates, one bit each.
    with_predicates: bool,
}

/// What is done at one instruction.
#[derive(Clone, Copy, Debug)]
struct Probe {
    offset: u32,
    original: u128,
    action: Action,
}

#[derive(Clone, Copy, Debug)]
enum Action {
    /// Tags its callback, which a stand-in brings about if there is one.
    Read { operands: Operands, stand_in: Option<u128>, passed: Option<Passed> },
    /// Moves the callback of a shuffle to the end of the collective section that starts at this offset.
    ///
    /// Lanes that may have diverged shuffle between `WARPSYNC.COLLECTIVE` and `ENDCOLLECTIVE`. If some lanes of
    /// the mask have exited, the library's trampoline is an illegal instruction there, whatever the patch does.
    LeaveCollective { start: u32 },
}

impl Instruction {
    fn opens_collective(self) -> bool {
        self.operation() == WARP_SYNC && self.bit(86)
    }

    fn read_action(self) -> Option<Action> {
        let op = self.op();
        let number = |start| self.field(start, 6) as u8;
        let bare = Operands { op, first: 0, map: 0, rank: 0, im2col: false };
        let bulk_load = Some(BULK_LOAD | self.word & (GUARD | SCHEDULING));
        let (operands, stand_in) = match op {
            Op::TensorStore | Op::TensorReduce => {
                let rank = self.field(79, 3) as u8 + 1;
                (Operands { first: number(32), map: number(24), rank, im2col: self.bit(82), op }, bulk_load)
            }
            Op::TensorMapAcquire => (Operands { map: number(24), ..bare }, bulk_load),
            Op::BulkCommit => (bare, bulk_load),
            Op::MbarExpect | Op::MbarCompleteTx => (bare, Some(self.word & !ARRIVAL_MODE)),
            Op::MbarArrive { expects: true } => (bare, None),
            Op::MbarInit => (Operands { first: number(32), ..bare }, None),
            Op::Wgmma => (Operands { first: self.descriptors()?.number, ..bare }, None),
            Op::MatrixStore { matrices } => (Operands { rank: matrices, ..bare }, None),
            _ => return None,
        };
        let register = self.field(32, 8) as u8;
        let passed = match op {
            Op::MbarExpect | Op::MbarCompleteTx | Op::MbarArrive { .. } => {
                Some(Passed { register, count: 1, argument: ARRIVAL_COUNT, with_predicates: false })
            }
            Op::MatrixStore { matrices } => {
                Some(Passed { register, count: matrices, argument: ACCESS_SIZE, with_predicates: false })
            }
            _ => None,
        };
        Some(Action::Read { operands, stand_in, passed })
    }
}

impl Code {
    /// Whether [`Probing`] has anything to do in this function.
    pub fn has_probes(&self, reads_operands: bool) -> bool {
        self.probes(reads_operands).next().is_some()
    }

    /// Whether reading its operands takes a step before the library patches it.
    pub fn needs_stand_ins(&self) -> bool {
        self.probes(true).any(|probe| matches!(probe.action, Action::Read { stand_in: Some(_), .. }))
    }

    fn probes(&self, reads_operands: bool) -> impl Iterator<Item = Probe> {
        let length = if self.arch == PROBED_ARCH { self.len() } else { 0 };
        let mut collective = None;
        (0..length).filter_map(move |at| {
            let instruction = self.instruction(at);
            match instruction.operation() {
                _ if instruction.opens_collective() => collective = Some(offset_of(at)),
                END_COLLECTIVE => collective = None,
                _ => {}
            }
            let action = match collective {
                Some(start) if instruction.operation() == SHUFFLE => Action::LeaveCollective { start },
                _ if !reads_operands || instruction.guard().never() => return None,
                _ if instruction.operation() == NO_OPERATION => self.read_init_after(at)?,
                _ => instruction.read_action()?,
            };
            Some(Probe { offset: offset_of(at), original: instruction.word, action })
        })
    }
}
