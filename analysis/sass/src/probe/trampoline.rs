//! The code that the Sanitizer library makes for one patched instruction:
//!
//! ```text
//! NOP
//! STL.128 [0xfffe00], R0       saves the registers that the patch may use
//! CALL.ABS <the library's own>
//! ...
//! MOV R6, <lower half>         the patch's arguments, from R4 on; these two are the instruction's address
//! MOV R7, <upper half>
//! ...
//! CALL.ABS <patch>
//! ...                          restores the registers
//! <the instruction>
//! JMP <the next instruction>
//! ```

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Passed, SCHEDULING};
use crate::instruction::{Instruction, NOP};
use crate::{INSTRUCTION_BYTES, PROBED_ARCH};

pub const STEP: u64 = INSTRUCTION_BYTES as u64;
/// The library's trampolines have 30 to 90 instructions.
const MAX_LENGTH: u64 = 1024;

/// The low 16 bits of `JMP` to an absolute address, `MOV` of an immediate, `P2R` and `STL`, each with no guard.
const JUMP: u32 = 0x794a;
const MOVE_IMMEDIATE: u32 = 0x7802;
const GATHER_PREDICATES: u32 = 0x7803;
const STORE_LOCAL: u32 = 0x7387;
/// `MOV R0, R0` and `LDL R0, [0]`, with their scheduling bits. The load sets a scoreboard.
const MOVE: u128 = 0x000f_ec00_0000_0f00_0000_0000_0000_7202;
const LOAD_LOCAL: u128 = 0x000e_a600_0010_0800_0000_0000_ff00_7983;

/// The registers of a patch's second argument, which is the instruction's address.
const ADDRESS_ARGUMENT: [u32; 2] = [6, 7];
const ZERO_REGISTER: u8 = 255;
const CALL: u32 = 0x143;

const IMMEDIATE: u128 = 0xffff_ffff << 32;
const WAIT_FOR_ALL: u128 = 0x3f << 116;
const REUSE: u128 = 0xf << 122;

/// Device memory that holds code, an instruction at a time.
pub trait CodeMemory {
    type Error;

    fn read(&mut self, address: u64) -> Result<u128, Self::Error>;
    fn write(&mut self, address: u64, instruction: u128) -> Result<(), Self::Error>;
}

/// An instruction to write, and where.
pub type Edit = (u64, u128);

pub struct Trampoline {
    /// The address of the instruction that it serves.
    site: u64,
    pub start: u64,
    instructions: Vec<Instruction>,
}

pub fn decode(word: u128) -> Instruction {
    Instruction { word, arch: PROBED_ARCH }
}

/// An instruction as it is among other neighbours: it waits for every scoreboard, and keeps no register for the next.
pub fn moved(word: u128) -> u128 {
    word & !REUSE | WAIT_FOR_ALL
}

impl Instruction {
    /// The immediate that it moves into this register.
    fn sets(self, register: u32) -> Option<u32> {
        (self.field(0, 16) == MOVE_IMMEDIATE && self.field(16, 8) == register).then(|| self.field(32, 32))
    }

    /// Whether it moves anything into this register, with no guard.
    fn moves_into(self, register: u8) -> bool {
        self.operation() == 0x002 && self.guard().always() && self.field(16, 8) == register.into()
    }

    pub(super) fn absolute_target(self) -> Option<u64> {
        (self.field(0, 16) == JUMP).then(|| self.distance() as u64)
    }

    /// The registers that it stores to a fixed place in local memory, and that place.
    fn saves(self) -> Option<(Range<u32>, u32)> {
        let words = [0, 0, 0, 0, 1, 2, 4, 0][self.field(73, 3) as usize];
        let first = self.field(32, 8);
        let is_save = self.field(0, 16) == STORE_LOCAL && self.field(24, 8) == 255;
        is_save.then(|| (first..first + words, self.field(40, 24)))
    }
}

impl Trampoline {
    /// That of the instruction at `site`, if the library has made one and it can be read.
    pub fn of(site: u64, memory: &mut impl CodeMemory) -> Option<Trampoline> {
        let start = decode(memory.read(site).ok()?).absolute_target()?;
        let mut instructions = Vec::new();
        for index in 0..MAX_LENGTH {
            let instruction = decode(memory.read(start + index * STEP).ok()?);
            instructions.push(instruction);
            if instruction.absolute_target() == Some(site + STEP) {
                return Some(Trampoline { site, start, instructions });
            }
        }
        None
    }

    fn address(&self, index: usize) -> u64 {
        self.start + index as u64 * STEP
    }

    /// The index of the instruction that is wanted, if there is just one.
    fn only(&self, is_wanted: impl Fn(Instruction) -> bool) -> Option<usize> {
        let mut found = (0..self.instructions.len()).filter(|&index| is_wanted(self.instructions[index]));
        let first = found.next()?;
        found.next().is_none().then_some(first)
    }

    /// The address of the instruction that is wanted, if there is just one.
    pub fn find(&self, is_wanted: impl Fn(Instruction) -> bool) -> Option<u64> {
        self.only(is_wanted).map(|index| self.address(index))
    }

    /// Puts `new` where the library has moved `old`.
    pub fn replace(&self, old: u128, new: u128) -> Option<Edit> {
        Some((self.find(|instruction| (instruction.word ^ old) & !SCHEDULING == 0)?, moved(new)))
    }

    /// Runs `word` before all else, in the slot that the library leaves empty.
    pub fn start_with(&self, word: u128) -> Option<Edit> {
        (self.instructions[0].word & !SCHEDULING == NOP).then(|| (self.start, moved(word)))
    }

    /// Its last instruction, with another target.
    pub fn jump_to(&self, target: u64) -> u128 {
        self.instructions[self.instructions.len() - 1].with_distance(target as i64)
    }

    /// Makes it lead on to `target`, and not to the next instruction.
    pub fn end_at(&self, target: u64) -> Edit {
        (self.address(self.instructions.len() - 1), self.jump_to(target))
    }

    /// Gives the patch `tag` for the upper half of its instruction's address.
    pub fn tag(&self, tag: u32) -> Option<Edit> {
        let index = self.upper_half()?;
        Some((self.address(index), self.instructions[index].word & !IMMEDIATE | u128::from(tag) << 32))
    }

    /// The index of the instruction that sets that upper half.
    fn upper_half(&self) -> Option<usize> {
        let [lower, upper] = ADDRESS_ARGUMENT;
        let index = self.only(|instruction| instruction.sets(lower) == Some(self.site as u32))? + 1;
        (self.instructions[index].sets(upper) == Some((self.site >> 32) as u32)).then_some(index)
    }

    /// Gives the patch the program's values of general registers, in place of some of its arguments.
    pub fn pass(&self, Passed { register, count, argument, with_predicates }: Passed) -> Option<Vec<Edit>> {
        let address = self.upper_half()?;
        let call =
            (address..self.instructions.len()).find(|&index| self.instructions[index].operation() == CALL)?;
        let mut words = BTreeMap::new();
        for n in 0..count + u8::from(with_predicates) {
            let index = (address..call).rfind(|&index| self.instructions[index].moves_into(argument + n))?;
            let fetch = match register {
                _ if n == count => self.fetch_predicates()?,
                ZERO_REGISTER => self.fetch(register),
                _ => self.fetch(register.checked_add(n)?),
            };
            words.insert(index, fetch | u128::from(argument + n) << 16);
            // The next instruction waits for the value.
            words.entry(index + 1).or_insert(self.instructions[index + 1].word);
        }
        Some(words.into_iter().map(|(index, word)| (self.address(index), moved(word))).collect())
    }

    /// An instruction that puts the program's predicates into R0. They are saved right after the general registers.
    fn fetch_predicates(&self) -> Option<u128> {
        let gathered = self.only(|instruction| instruction.field(0, 16) == GATHER_PREDICATES)?;
        let (_, place) = self.instructions.get(gathered + 1)?.saves()?;
        Some(LOAD_LOCAL | u128::from(place) << 40)
    }

    /// An instruction that puts the program's value of a general register into R0.
    fn fetch(&self, register: u8) -> u128 {
        let register = u32::from(register);
        // A register that the trampoline has not saved is one that it leaves alone.
        let mut saves = self.instructions[1..].iter().map_while(|instruction| instruction.saves());
        match saves.find(|(registers, _)| registers.contains(&register)) {
            Some((registers, place)) => {
                LOAD_LOCAL | u128::from(place + 4 * (register - registers.start)) << 40
            }
            None => MOVE | u128::from(register) << 32,
        }
    }
}
