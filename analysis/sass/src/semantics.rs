//! What the integer instructions compute, as nodes of a value graph.
//!
//! Only the forms that compilers use for sizes, counts and descriptors are modelled. Any other operation,
//! modifier or output gives `None`, which leaves the register unknown.

use crate::bits::Binary::{self, *};
use crate::inputs;
use crate::instruction::{File, Instruction, Operand, Register, Source};
use crate::slice::Slice;
use crate::value::{Id, Node};

const SIGN: u32 = 1 << 31;

/// Which of an instruction's results is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    /// The word at this distance from the destination.
    Word(u8),
    /// The first predicate: a comparison's result or a carry.
    Flag,
}

/// One instruction whose result is being worked out.
struct Evaluation<'s, 'a> {
    slice: &'s mut Slice<'a>,
    instruction: Instruction,
    at: usize,
}

impl Slice<'_> {
    /// The value of an operand of the instruction at `at`.
    pub fn operand(&mut self, operand: Operand, at: usize) -> Option<Id> {
        let instruction = self.code.instruction(at);
        Evaluation { slice: self, instruction, at }.word(operand, 0)
    }

    /// What the instruction at `at` leaves in `register` when its guard is true.
    pub fn result(&mut self, register: Register, at: usize) -> Option<Id> {
        let instruction = self.code.instruction(at);
        let output = match register.file {
            _ if self.code.writes(at).everything => return None,
            File::General | File::Uniform => {
                Output::Word(register.number.checked_sub(instruction.register(register.file, 16)?.number)?)
            }
            file if instruction.register(file, 81) == Some(register) => Output::Flag,
            _ => return None,
        };
        let mut evaluation = Evaluation { slice: self, instruction, at };
        if instruction.is_plain() { evaluation.arithmetic(output) } else { evaluation.other(output) }
    }
}

impl Evaluation<'_, '_> {
    fn arithmetic(&mut self, output: Output) -> Option<Id> {
        let instruction = self.instruction;
        let [a, b, c] = instruction.sources();
        match (instruction.arithmetic(), output) {
            (0x002, Output::Word(0)) => self.word(b.operand, 0), // MOV
            (0x007, Output::Word(0)) => {
                let (condition, a, b) = (self.test(87), self.word(a.operand, 0)?, self.word(b.operand, 0)?);
                Some(self.slice.graph.select(condition, a, b))
            }
            (0x00c, Output::Flag) => self.compare(),
            (0x010, _) => self.add(&[a, b, c], output),
            (0x011, _) => self.shift_and_add(output),
            (0x012, _) => self.logic(output),
            (0x016, Output::Word(0)) => self.permute(),
            (0x017 | 0x046 | 0x048, Output::Word(0)) => self.min_or_max(),
            (0x019, Output::Word(0)) => self.funnel_shift(),
            (0x01a, Output::Word(0)) => {
                let (Operand::Immediate(width @ 1..32), value) = (b.operand, self.word(a.operand, 0)?) else {
                    return None;
                };
                Some(self.extract(value, 0, width, instruction.bit(73)))
            }
            (0x01c, Output::Flag) => {
                let file = if instruction.bit(67) { File::UniformPredicate } else { instruction.files().1 };
                let inputs = [
                    self.test(87),
                    self.test(77),
                    self.slice.test(instruction.condition_in(file, 68), self.at),
                ];
                Some(self.truth_table(instruction.field(72, 5) << 3 | instruction.field(64, 3), &inputs, 1))
            }
            (0x024, Output::Word(0)) => {
                let (a, b, c) = (self.word(a.operand, 0)?, self.signed(b)?, self.signed(c)?);
                let product = self.binary(Multiply, a, b);
                let sum = self.binary(Add, product, c);
                Some(self.plus_carries(sum, &[87]))
            }
            (0x025, Output::Word(half @ (0 | 1))) => self.multiply_wide(half),
            (0x027, Output::Word(0)) => self.multiply_wide(1),
            (0x035 | 0x036, Output::Word(0)) => self.add(&[a, b], output), // IADD, VIADD
            _ => None,
        }
    }

    fn other(&mut self, output: Output) -> Option<Id> {
        let instruction = self.instruction;
        match (instruction.opcode(), output) {
            // CS2R of the zero register.
            (0x805, Output::Word(_)) if instruction.field(72, 8) == 255 => Some(self.slice.graph.constant(0)),
            // MOV.64 of an immediate.
            (0x402, Output::Word(n @ (0 | 1))) if instruction.arch >= 120 => {
                Some(self.slice.graph.constant(instruction.field(24 + 32 * u32::from(n), 32)))
            }
            // VOTE, VOTEU
            (0x806 | 0x886, Output::Flag) => match (self.test(87), instruction.field(72, 2)) {
                (predicate, 0) => Some(self.slice.graph.warp(predicate)),
                (predicate, 1) => Some(self.slice.graph.any(predicate)),
                _ => None,
            },
            // HFMA2 of -0 * 0 + c, which is a way to load a constant.
            (0x431 | 0x435, Output::Word(0))
                if instruction.field(24, 8) == 255 && instruction.field(64, 27) == 0x1ff =>
            {
                Some(self.slice.graph.constant(instruction.field(32, 32)))
            }
            (0x297 | 0x897, Output::Word(half @ (0 | 1))) => self.add_wide(half),
            (0xab9 | 0xabb | 0xb82 | 0x7ac, Output::Word(n)) => self.load_constant(n),
            // R2UR
            (0x2ca, Output::Word(0)) if !instruction.bit(84) => {
                let value = self.slice.read(instruction.register(File::General, 24), self.at);
                let guard = self.test(12);
                let value = self.slice.assuming(value, guard);
                Some(self.slice.graph.warp(value))
            }
            // S2R, S2UR
            (0x919 | 0x9c3, Output::Word(0)) => {
                let input = inputs::special_register(instruction.field(72, 8) as usize)?;
                Some(self.slice.graph.shared(Node::Input(input)))
            }
            _ => None,
        }
    }

    fn binary(&mut self, op: Binary, a: Id, b: Id) -> Id {
        self.slice.graph.binary(op, a, b)
    }

    fn with(&mut self, op: Binary, a: Id, b: u32) -> Id {
        self.slice.graph.with(op, a, b)
    }

    fn test(&mut self, start: u32) -> Id {
        self.slice.test(self.instruction.condition(start), self.at)
    }

    /// The `n`th word of an operand. An immediate extends with its sign.
    fn word(&mut self, operand: Operand, n: u8) -> Option<Id> {
        match operand {
            Operand::Register(register) => Some(self.slice.read(Some(register.plus(n)), self.at)),
            Operand::Immediate(value) if n == 0 => Some(self.slice.graph.constant(value)),
            Operand::Immediate(value) => Some(self.slice.graph.constant((value as i32 >> 31) as u32)),
            Operand::Constant { bank, offset } => self.constant_bank(bank, offset + 4 * u32::from(n)),
            Operand::Unknown => None,
        }
    }

    /// Whether the instruction is the upper half of a wide addition, which takes carries in.
    fn extended(&self) -> bool {
        self.instruction.bit(74)
    }

    /// A source with its sign applied. In an upper half, negation is the complement and the carry adds the 1.
    fn signed(&mut self, source: Source) -> Option<Id> {
        let value = self.word(source.operand, 0)?;
        let op = if self.extended() { Xor } else { Multiply };
        Some(if source.negated { self.with(op, value, u32::MAX) } else { value })
    }

    fn plus_carries(&mut self, mut sum: Id, starts: &[u32]) -> Id {
        for &start in if self.extended() { starts } else { &[] } {
            let carry = self.test(start);
            sum = self.binary(Add, sum, carry);
        }
        sum
    }

    fn add(&mut self, sources: &[Source], output: Output) -> Option<Id> {
        let sources: Vec<_> =
            sources.iter().filter(|s| s.negated || s.operand != Operand::Immediate(0)).collect();
        match (output, &sources[..]) {
            (Output::Word(0), _) => {
                let mut sum = self.slice.graph.constant(0);
                for &&source in &sources {
                    let term = self.signed(source)?;
                    sum = self.binary(Add, sum, term);
                }
                Some(self.plus_carries(sum, &[87, 77]))
            }
            // With a second carry output it is not known which of the two takes the carry.
            (Output::Flag, [a, b])
                if !(a.negated || b.negated || self.extended()) && self.instruction.field(84, 3) == 7 =>
            {
                let (a, b) = (self.word(a.operand, 0)?, self.word(b.operand, 0)?);
                Some(self.binary(Carry, a, b))
            }
            _ => None,
        }
    }

    /// One half of the sum of two 64-bit values, each given as its lower and upper word.
    fn wide_sum(&mut self, a: [Id; 2], b: [Id; 2], half: u8) -> Id {
        if half == 0 {
            return self.binary(Add, a[0], b[0]);
        }
        let (sum, carry) = (self.binary(Add, a[1], b[1]), self.binary(Carry, a[0], b[0]));
        self.binary(Add, sum, carry)
    }

    /// The words of a 64-bit source that `half` of a sum depends on.
    fn pair(&mut self, source: Source, half: u8) -> Option<[Id; 2]> {
        if self.extended() {
            return None;
        }
        let [low, high] = [self.word(source.operand, 0)?, self.word(source.operand, half)?];
        if !source.negated {
            return Some([low, high]);
        }
        let (complement, carry) = (self.with(Xor, high, u32::MAX), self.with(Equal, low, 0));
        Some([self.with(Multiply, low, u32::MAX), self.binary(Add, complement, carry)])
    }

    fn add_wide(&mut self, half: u8) -> Option<Id> {
        let [a, b, c] = self.instruction.sources();
        let (a, b, c) = (self.pair(a, half)?, self.pair(b, half)?, self.pair(c, half)?);
        let partial = [self.wide_sum(a, b, 0), self.wide_sum(a, b, half)];
        Some(self.wide_sum(partial, c, half))
    }

    fn multiply_wide(&mut self, half: u8) -> Option<Id> {
        let [a, b, c] = self.instruction.sources();
        if b.negated || self.instruction.form() == 2 {
            return None;
        }
        let (a, b, c) = (self.word(a.operand, 0)?, self.word(b.operand, 0)?, self.pair(c, half)?);
        let mut high = self.binary(MultiplyHigh, a, b);
        // Read as unsigned, a negative factor is too large by 2^32.
        for (factor, other) in
            [(a, b), (b, a)].into_iter().filter(|_| self.instruction.bit(73)).collect::<Vec<_>>()
        {
            let sign = self.with(ShiftRightSigned, factor, 31);
            let correction = self.binary(Multiply, other, sign);
            high = self.binary(Add, high, correction);
        }
        let low = self.binary(Multiply, a, b);
        Some(self.wide_sum([low, high], c, half))
    }

    /// The word that starts `start` bits into the 64-bit value `high:low`, for a `start` of at most 32.
    fn window(&mut self, low: Id, high: Id, start: u32) -> Id {
        let (low, high) = (self.with(ShiftRight, low, start), self.with(ShiftLeft, high, 32 - start));
        self.binary(Or, low, high)
    }

    fn extract(&mut self, value: Id, start: u32, width: u32, signed: bool) -> Id {
        let at_top = self.with(ShiftLeft, value, 32 - start - width);
        self.with(if signed { ShiftRightSigned } else { ShiftRight }, at_top, 32 - width)
    }

    /// `LEA`: one half of `c:a` shifted left, plus b.
    fn shift_and_add(&mut self, output: Output) -> Option<Id> {
        let [a, b, c] = self.instruction.sources();
        let (count, upper) = (self.instruction.field(75, 5), self.instruction.bit(80));
        if a.negated && (upper || self.extended()) {
            return None;
        }
        let (low, addend) = (self.signed(a)?, self.signed(b)?);
        let shifted = if upper {
            let high = if self.instruction.bit(73) {
                self.with(ShiftRightSigned, low, 31)
            } else {
                self.word(c.operand, 0)?
            };
            self.window(low, high, 32 - count)
        } else {
            self.with(ShiftLeft, low, count)
        };
        match output {
            Output::Word(0) => {
                let sum = self.binary(Add, shifted, addend);
                Some(self.plus_carries(sum, &[87]))
            }
            Output::Flag if !(a.negated || b.negated || self.extended()) => {
                Some(self.binary(Carry, shifted, addend))
            }
            _ => None,
        }
    }

    /// `SHF`: one half of `c:a` shifted by b.
    fn funnel_shift(&mut self) -> Option<Id> {
        let instruction = self.instruction;
        let [a, b, c] = instruction.sources();
        let (signed, narrow, wraps) = (!instruction.bit(73), instruction.bit(74), instruction.bit(75));
        let (right, upper) = (instruction.bit(76), instruction.bit(80));
        let mut count = self.word(b.operand, 0)?;
        if wraps {
            count = self.with(And, count, if narrow { 31 } else { 63 });
        }
        if right == upper {
            let value = self.word(if upper { c.operand } else { a.operand }, 0)?;
            let op = if !right {
                ShiftLeft
            } else if signed {
                ShiftRightSigned
            } else {
                ShiftRight
            };
            return Some(self.binary(op, value, count));
        }
        let count = self.slice.graph.as_constant(count).filter(|&count| count <= 32)?;
        let (low, high) = (self.word(a.operand, 0)?, self.word(c.operand, 0)?);
        Some(self.window(low, high, if right { count } else { 32 - count }))
    }

    /// `PRMT`: four bytes picked from `c:a` by the digits of b.
    fn permute(&mut self) -> Option<Id> {
        let [a, b, c] = self.instruction.sources();
        let Operand::Immediate(selector) = b.operand else { return None };
        let mut result = self.slice.graph.constant(0);
        for position in 0..4 {
            let digit = selector >> (4 * position);
            let word = self.word(if digit & 4 == 0 { a.operand } else { c.operand }, 0)?;
            let start = 8 * (digit & 3);
            let word = if digit & 8 == 0 {
                self.with(ShiftRight, word, start)
            } else {
                self.extract(word, start + 7, 1, true)
            };
            let byte = self.with(And, word, 0xff);
            let placed = self.with(ShiftLeft, byte, 8 * position);
            result = self.binary(Or, result, placed);
        }
        Some(result)
    }

    /// The bitwise function of `inputs` with this table, in which the first input is the most significant.
    /// `ones` is the word that stands for true.
    fn truth_table(&mut self, table: u32, inputs: &[Id], ones: u32) -> Id {
        let Some((&first, rest)) = inputs.split_first() else {
            return self.slice.graph.constant(table * ones);
        };
        let rows = 1 << rest.len();
        let all = (1 << rows) - 1;
        let (if_clear, if_set) = (table & all, table >> rows);
        let (clear, set) = (self.truth_table(if_clear, rest, ones), self.truth_table(if_set, rest, ones));
        let inverse = self.with(Xor, first, ones);
        // The special cases keep a bit known wherever the function does not depend on an unknown one.
        if if_clear == if_set {
            set
        } else if if_clear ^ if_set == all {
            self.binary(Xor, first, clear)
        } else if if_clear & !if_set == 0 {
            let added = self.binary(And, first, set);
            self.binary(Or, added, clear)
        } else if if_set & !if_clear == 0 {
            let added = self.binary(And, inverse, clear);
            self.binary(Or, added, set)
        } else {
            let (set, clear) = (self.binary(And, first, set), self.binary(And, inverse, clear));
            self.binary(Or, set, clear)
        }
    }

    /// `LOP3`, whose flag says that the result is not zero.
    fn logic(&mut self, output: Output) -> Option<Id> {
        let [a, b, c] = self.instruction.sources();
        let inputs = [self.word(a.operand, 0)?, self.word(b.operand, 0)?, self.word(c.operand, 0)?];
        let result = self.truth_table(self.instruction.field(72, 8), &inputs, u32::MAX);
        match output {
            Output::Word(0) => Some(result),
            Output::Flag if !self.instruction.bit(80) && self.instruction.condition(87).never() => {
                let zero = self.with(Equal, result, 0);
                Some(self.slice.graph.not(zero))
            }
            _ => None,
        }
    }

    fn less(&mut self, a: Id, b: Id, signed: bool) -> Id {
        let bias = if signed { SIGN } else { 0 };
        let (a, b) = (self.with(Xor, a, bias), self.with(Xor, b, bias));
        self.binary(Less, a, b)
    }

    /// `ISETP`.
    fn compare(&mut self) -> Option<Id> {
        let instruction = self.instruction;
        let [a, b, _] = instruction.sources();
        let (a, b) = (self.word(a.operand, 0)?, self.word(b.operand, 0)?);
        // The relation has one bit each for less, equal and greater; 4 to 7 are the opposites of 3 to 0.
        let relation = instruction.field(76, 3);
        let (base, inverted) = match relation {
            1 | 6 => (self.less(a, b, instruction.bit(73)), relation == 6),
            2 | 5 => (self.binary(Equal, a, b), relation == 5),
            3 | 4 => (self.less(b, a, instruction.bit(73)), relation == 3),
            _ => return None,
        };
        let mut result = self.with(Xor, base, inverted.into());
        // In a wide comparison the lower halves decide when the upper ones are equal.
        if instruction.bit(72) {
            let (tie, lower) = (self.binary(Equal, a, b), self.test(68));
            result = self.slice.graph.select(tie, lower, result);
        }
        let (op, other) = (*[And, Or, Xor].get(instruction.field(74, 2) as usize)?, self.test(87));
        Some(if op == And && instruction.condition(87).always() {
            result
        } else {
            self.binary(op, result, other)
        })
    }

    /// `IMNMX`, `VIMNMX`, and `VIADDMNMX`, which compares a + b with c.
    fn min_or_max(&mut self) -> Option<Id> {
        let instruction = self.instruction;
        let [a, b, c] = instruction.sources();
        let (mut a, mut b) = (self.word(a.operand, 0)?, self.signed(b)?);
        if instruction.operation() == 0x046 {
            (a, b) = (self.binary(Add, a, b), self.signed(c)?);
        }
        let less = self.less(a, b, instruction.bit(if instruction.operation() == 0x017 { 73 } else { 72 }));
        let wants_min = self.test(87);
        let takes_b = self.binary(Xor, less, wants_min);
        Some(self.slice.graph.select(takes_b, b, a))
    }

    fn constant_bank(&mut self, bank: u32, offset: u32) -> Option<Id> {
        let input = inputs::constant(self.instruction.arch, bank, offset as usize)?;
        Some(self.slice.graph.shared(Node::Input(input)))
    }

    /// `LDC`, `ULDC` and `LDCU`, at an address that is itself constant.
    fn load_constant(&mut self, n: u8) -> Option<Id> {
        let instruction = self.instruction;
        let (offset, indexed) = instruction.constant_load().filter(|_| instruction.addresses_plainly())?;
        let index =
            self.slice.read(instruction.register(instruction.files().0, 24).filter(|_| indexed), self.at);
        let offset = self.slice.graph.as_constant(index)?.checked_add(offset + 4 * u32::from(n))?;
        let (bank, size) = (instruction.field(54, 5), instruction.field(73, 3));
        if size >= 4 {
            return self.constant_bank(bank, offset);
        }
        let (start, width) = (8 * (offset % 4), 8 << (size / 2));
        let word = self.constant_bank(bank, offset & !3).filter(|_| start + width <= 32)?;
        Some(self.extract(word, start, width, size % 2 == 1))
    }
}
