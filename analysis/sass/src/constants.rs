//! Reads of `__constant__` variables. They are operands in a bank of their own, and have no callback.

use crate::Code;
use crate::instruction::{File, Operand};

/// The bank that holds a module's `__constant__` variables.
const VARIABLES: u32 = 3;
const LDC: u32 = 0xb82;
/// `ULDC` with a uniform register for an index.
const INDEXED_ULDC: u32 = 0xabb;

/// An instruction's read of the bank of variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConstantRead {
    /// The bytes from the bank's start.
    pub offset: u32,
    /// Whether a register is added to that.
    pub is_indexed: bool,
}

impl Code {
    /// The reads of `__constant__` variables that the code has, whether or not they run.
    pub fn constant_reads(&self) -> impl Iterator<Item = ConstantRead> {
        (0..self.len()).map(|at| self.instruction(at)).filter_map(|instruction| {
            if instruction.opcode() == INDEXED_ULDC && instruction.field(54, 5) == VARIABLES {
                return Some(ConstantRead { offset: instruction.field(38, 16), is_indexed: true });
            }
            let offset = instruction.sources().iter().find_map(|source| match source.operand {
                Operand::Constant { bank: VARIABLES, offset } => Some(offset),
                _ => None,
            })?;
            let is_indexed = instruction.opcode() == LDC && instruction.register(File::General, 24).is_some();
            Some(ConstantRead { offset, is_indexed })
        })
    }

    /// The numbers that its arithmetic holds, among which is the offset of any variable whose address it takes.
    pub fn immediates(&self) -> impl Iterator<Item = u32> {
        let instructions = (0..self.len()).map(|at| self.instruction(at));
        // Past these lie the operations on memory and control, whose numbers are no operands.
        let arithmetic = instructions.filter(|instruction| instruction.operation() < 0x100);
        arithmetic
            .filter(|instruction| matches!(instruction.form(), 2 | 4))
            .map(|instruction| instruction.field(32, 32))
    }
}
