//! The fields that all 128-bit instructions share.
//!
//! Bits 0..9 are the operation and 9..12 its form, which says where the operands are. The guard is in
//! 12..16, the destination in 16..24, modifiers in 72..105, and the rest is scheduling. NVIDIA does not
//! publish the encoding: it is inferred from nvdisasm's listings, and the tests hold it equal to them.

pub const NOP: u128 = 0x7918;

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub word: u128,
    pub arch: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum File {
    General,
    Uniform,
    Predicate,
    UniformPredicate,
}

/// A register that can be written, so never `RZ`, `URZ`, `PT` or `UPT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register {
    pub file: File,
    pub number: u8,
}

impl Register {
    /// The register that holds the `n`th word after this one.
    pub fn plus(self, n: u8) -> Register {
        Register { number: self.number.saturating_add(n), ..self }
    }

    pub fn is_predicate(self) -> bool {
        matches!(self.file, File::Predicate | File::UniformPredicate)
    }
}

/// A predicate as an operand. With no register it is the constant `!negated`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    pub register: Option<Register>,
    pub negated: bool,
}

impl Condition {
    pub fn always(self) -> bool {
        self.register.is_none() && !self.negated
    }

    pub fn never(self) -> bool {
        self.register.is_none() && self.negated
    }

    pub fn opposite(self) -> Condition {
        Condition { negated: !self.negated, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    /// The zero registers count as immediates.
    Immediate(u32),
    Constant {
        bank: u32,
        offset: u32,
    },
    Unknown,
}

impl Operand {
    pub fn register(self) -> Option<Register> {
        if let Operand::Register(register) = self { Some(register) } else { None }
    }
}

/// An input of an arithmetic instruction. `negated` means something only where the operation can negate.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub operand: Operand,
    pub negated: bool,
}

impl Instruction {
    /// `width` is at most 32.
    pub fn field(self, start: u32, width: u32) -> u32 {
        (self.word >> start) as u32 & (u32::MAX >> (32 - width))
    }

    pub fn bit(self, at: u32) -> bool {
        self.field(at, 1) == 1
    }

    pub fn operation(self) -> u32 {
        self.field(0, 9)
    }

    pub fn form(self) -> u32 {
        self.field(9, 3)
    }

    /// The operation and its form together.
    pub fn opcode(self) -> u32 {
        self.field(0, 12)
    }

    /// Whether it runs once for the warp, with uniform registers for its operands and its guard.
    pub fn is_uniform(self) -> bool {
        match self.operation() {
            0x086 => false, // VOTEU
            0x080..=0x0bf | 0x1ac | 0x1b2..=0x1bb | 0x1c3 | 0x1c7..=0x1cb => true,
            _ => false,
        }
    }

    /// Uniform arithmetic has the numbers of ordinary arithmetic plus 0x80; this takes that off.
    pub fn arithmetic(self) -> u32 {
        match self.operation() {
            0x082 | 0x087 | 0x08c | 0x090..=0x0a5 => self.operation() - 0x80,
            other => other,
        }
    }

    /// The register files that its operands use unless the form says otherwise: words, then predicates.
    pub fn files(self) -> (File, File) {
        if self.is_uniform() {
            (File::Uniform, File::UniformPredicate)
        } else {
            (File::General, File::Predicate)
        }
    }

    pub fn register(self, file: File, start: u32) -> Option<Register> {
        let width = match file {
            File::General => 8,
            File::Uniform if self.arch >= 100 => 8,
            File::Uniform => 6,
            File::Predicate | File::UniformPredicate => 3,
        };
        let number = self.field(start, width);
        (number != (1 << width) - 1).then_some(Register { file, number: number as u8 })
    }

    pub fn operand(self, file: File, start: u32) -> Operand {
        self.register(file, start).map_or(Operand::Immediate(0), Operand::Register)
    }

    pub fn condition_in(self, file: File, start: u32) -> Condition {
        Condition { register: self.register(file, start), negated: self.bit(start + 3) }
    }

    pub fn condition(self, start: u32) -> Condition {
        self.condition_in(self.files().1, start)
    }

    pub fn guard(self) -> Condition {
        self.condition(12)
    }

    /// For `ULDC`, `LDC` and `LDCU`: the offset in the bank, and whether the register at bit 24 is added to it.
    pub fn constant_load(self) -> Option<(u32, bool)> {
        match self.opcode() {
            0xab9 if !self.bit(91) => Some((self.field(38, 16), false)),
            0xabb => Some((self.field(38, 16), true)),
            0xb82 if !self.bit(91) => Some((self.field(38, 16), true)),
            0x7ac => Some((self.field(37, 17), true)),
            _ => None,
        }
    }

    /// Whether a load of a constant takes its index as bytes within its own bank. `LDC` has other modes.
    pub fn addresses_plainly(self) -> bool {
        self.opcode() != 0xb82 || self.field(78, 2) == 0
    }

    /// The inputs a, b and c of an arithmetic instruction. Only the slot at bit 32 can hold something other
    /// than a plain register, so b and c swap slots when c needs it.
    pub fn sources(self) -> [Source; 3] {
        let file = self.files().0;
        let a = Source { operand: self.operand(file, 24), negated: self.bit(72) };
        let narrow = Source { operand: self.operand(file, 64), negated: self.bit(75) };
        let operand = match self.form() {
            1 => self.operand(file, 32),
            2 | 4 => Operand::Immediate(self.field(32, 32)),
            3 | 5 if !self.bit(91) => {
                Operand::Constant { bank: self.field(54, 5), offset: self.field(38, 16) }
            }
            6 | 7 => self.operand(File::Uniform, 32),
            _ => Operand::Unknown,
        };
        let wide = Source { operand, negated: self.bit(63) && !matches!(self.form(), 2 | 4) };
        if matches!(self.form(), 2 | 3 | 7) { [a, narrow, wide] } else { [a, wide, narrow] }
    }
}
