//! Lets a patch read the program's uniform registers.
//!
//! Patches are compiled to use none, so the program's are intact while one runs. But PTX cannot name them. A
//! patch therefore selects among constants that stand for the registers, and its machine code is then edited to
//! take each register in place of its constant.

use super::{GUARD, PROBED_ARCH, SCHEDULING};
use crate::INSTRUCTION_BYTES;
use crate::instruction::Instruction;

/// The last number is that of the zero register.
const REGISTERS: u32 = 64;

const FORM: u128 = 7 << 9;
const DESTINATION: u128 = 0xff << 16;
const IMMEDIATE: u128 = 0xffff_ffff << 32;
const USES_UNIFORM: u128 = 1 << 91;
const STALL: u128 = 0xf << 105;
/// `IMAD.U32 R0, RZ, RZ, UR0`, with no guard and no scheduling bits.
const COPY: u128 = 0x0f8e_00ff_0000_0000_ff00_0e24;

/// The constant that stands for a uniform register. They are scattered, so that a compiler finds no formula.
pub const fn marker(register: u32) -> u32 {
    0x7a5a_0000 | ((register * register * 37 + register * 101) % 1021) << 6 | register
}

/// Edits the code of a patch, and returns which registers it reads, one bit each. It gives `None`, and leaves the
/// code unfit to read registers with, if the compiler has used a marker in a way that is not known here.
pub fn read_uniform_registers(text: &mut [u8]) -> Option<u64> {
    let mut read = 0;
    for bytes in text.as_chunks_mut::<INSTRUCTION_BYTES>().0 {
        let instruction = Instruction { word: u128::from_le_bytes(*bytes), arch: PROBED_ARCH };
        let register = instruction.field(32, 32) % REGISTERS;
        if instruction.field(32, 32) != marker(register) {
            continue;
        }
        let word = instruction.word & !IMMEDIATE;
        let with_form = |form: u128| word & !FORM | form << 9 | USES_UNIFORM;
        let edited = match instruction.opcode() {
            // MOV and SEL, with the constant as their second source.
            0x802 | 0x807 => with_form(6),
            // IMAD.MOV, with the constant as its third.
            0x424 => with_form(7),
            // HFMA2.MMA as a way to load a constant. Its stand-in is given time to finish.
            0x435 => COPY | word & (GUARD | DESTINATION | SCHEDULING & !STALL) | (word & STALL).max(6 << 105),
            _ => return None,
        };
        *bytes = (edited | u128::from(register) << 32).to_le_bytes();
        read |= 1 << register;
    }
    Some(read)
}
