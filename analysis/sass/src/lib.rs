//! Recovers from a function's machine code (SASS, sm_75 to sm_120) what the Compute Sanitizer callbacks
//! leave out: fences and other instructions with no callback, the counts and bytes of mbarriers, the
//! footprint of a wgmma, spin loops and what they wait for. [`Probing`] edits the code so that the recorder is told more.
//!
//! The code is untrusted. No query panics, and each takes time at most linear in the size of the code.
//! Nothing is cached but the tables that all queries share, so callers should keep the answers. Any answer
//! may be "unknown"; each module says what it assumes for the others to be right.

#![forbid(unsafe_code)]

mod between;
mod bits;
mod constants;
mod counter;
mod effects;
mod expr;
mod flow;
mod inputs;
mod instruction;
mod mbarrier;
mod op;
mod params;
mod poll;
mod probe;
mod semantics;
mod shuffle;
mod slice;
mod uses;
mod value;
mod wgmma;

use std::sync::OnceLock;

pub use between::{Blind, Step};
pub use constants::ConstantRead;
pub use counter::Awaited;
pub use expr::Expr;
pub use inputs::Env;
pub use op::{Op, Scope};
pub use params::LoadedParams;
pub use probe::{CodeMemory, Operands, Outcome, PROBED_ARCH, Probing, marker, read_uniform_registers};
pub use shuffle::Reduction;
pub use uses::Destinations;
pub use wgmma::{Tile, Wgmma};

use effects::Writes;
use flow::Flow;
use instruction::Instruction;

const INSTRUCTION_BYTES: usize = 16;

/// The `.text` section of one function, with its local subroutines. Offsets count bytes from its start.
#[derive(Debug)]
pub struct Code {
    words: Vec<u128>,
    arch: u32,
    flow: OnceLock<Flow>,
    writes: OnceLock<Vec<Writes>>,
}

impl Code {
    /// `arch` is the SM version that the code was built for, such as 90. A trailing partial instruction is
    /// ignored.
    pub fn new(text: &[u8], arch: u32) -> Code {
        let (words, _) = text[..text.len().min(u32::MAX as usize)].as_chunks::<INSTRUCTION_BYTES>();
        let words = words.iter().copied().map(u128::from_le_bytes).collect();
        Code { words, arch, flow: OnceLock::new(), writes: OnceLock::new() }
    }

    /// The instruction that starts at `offset`, or [`Op::Other`] if none does.
    pub fn op(&self, offset: u32) -> Op {
        self.index(offset).map_or(Op::Other, |at| self.instruction(at).op())
    }

    /// The bits that say which operation the instruction at `offset` is, whatever its operands and modifiers.
    pub fn operation(&self, offset: u32) -> Option<u32> {
        self.index(offset).map(|at| self.instruction(at).operation())
    }

    /// Whether some `MOV` or `UMOV` puts this constant into a register.
    pub fn moves_constant(&self, constant: u32) -> bool {
        let mut instructions = (0..self.words.len()).map(|at| self.instruction(at));
        instructions.any(|one| matches!(one.opcode(), 0x802 | 0x882) && one.field(32, 32) == constant)
    }

    /// Whether the instruction at `offset` is a global atomic that hands no value back.
    pub fn drops_result(&self, offset: u32) -> bool {
        self.index(offset).map(|at| self.instruction(at)).is_some_and(|instruction| {
            match instruction.operation() {
                // RED, for integers and for floats.
                0x18e | 0x1a6 => true,
                // ATOM and ATOMG, into the zero register.
                0x18a | 0x1a2 | 0x1a3 | 0x1a8 => instruction.field(16, 8) == 255,
                _ => false,
            }
        })
    }

    /// Whether it is an atomic exchange that hands no value back, and so ignores what it replaces.
    pub fn only_overwrites(&self, offset: u32) -> bool {
        const EXCHANGE: u32 = 8;
        let instruction = self.index(offset).map(|at| self.instruction(at));
        instruction.is_some_and(|it| matches!(it.operation(), 0x18a | 0x1a8) && it.field(87, 4) == EXCHANGE)
            && self.drops_result(offset)
    }

    /// Whether the instruction at `offset` is a `volatile` load or store of global memory. A relaxed one of system
    /// scope is the same instruction, but the toolkit's atomic types make theirs through generic addresses.
    pub fn is_volatile(&self, offset: u32) -> bool {
        // LDG, STG
        matches!(self.operation(offset), Some(0x181 | 0x186))
            && self.op(offset) == Op::Access { scope: Some(Scope::System) }
    }

    /// Whether the instruction at `offset` is an atomic or a reduction on global memory.
    pub fn is_atomic(&self, offset: u32) -> bool {
        matches!(self.operation(offset), Some(0x18a | 0x18b | 0x18e | 0x1a2 | 0x1a3 | 0x1a6 | 0x1a8 | 0x1a9))
    }

    /// Whether the instruction at `offset` is a compare-and-swap.
    pub fn is_exchange(&self, offset: u32) -> bool {
        self.index(offset).is_some_and(|at| self.instruction(at).is_exchange())
    }

    /// Whether the instruction at `offset` is a bulk or tensor load that takes a mask of the blocks to deliver to.
    pub fn multicasts(&self, offset: u32) -> bool {
        let instruction = self.index(offset).map(|at| self.instruction(at));
        // UTMALDG, UBLKCP
        instruction.is_some_and(|instruction| {
            matches!(instruction.operation(), 0x1b4 | 0x1ba) && instruction.bit(75)
        })
    }

    /// Every instruction with its offset, in address order.
    pub fn ops(&self) -> impl Iterator<Item = (u32, Op)> {
        (0..self.len()).map(|at| (offset_of(at), self.instruction(at).op()))
    }

    fn len(&self) -> usize {
        self.words.len()
    }

    fn index(&self, offset: u32) -> Option<usize> {
        let offset = offset as usize;
        let at = offset / INSTRUCTION_BYTES;
        (offset.is_multiple_of(INSTRUCTION_BYTES) && at < self.len()).then_some(at)
    }

    /// The junctions of the control-flow graph lie past the end of the code, and read as `NOP`.
    fn instruction(&self, at: usize) -> Instruction {
        Instruction { word: self.words.get(at).copied().unwrap_or(instruction::NOP), arch: self.arch }
    }

    fn flow(&self) -> &Flow {
        self.flow.get_or_init(|| Flow::new(self))
    }

    fn writes(&self, at: usize) -> Writes {
        let all =
            self.writes.get_or_init(|| (0..self.len()).map(|at| self.instruction(at).writes()).collect());
        all.get(at).copied().unwrap_or_default()
    }
}

fn offset_of(at: usize) -> u32 {
    (at * INSTRUCTION_BYTES) as u32
}
