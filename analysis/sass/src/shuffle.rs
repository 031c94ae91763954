//! Butterfly shuffles whose result every lane goes on to use, as in a reduction across a warp.
//!
//! A lane may read from one that is not there and drop the value, and much correct code does. So this errs towards
//! "no": it knows only a constant distance, and a sum or an extreme that follows at once under no condition.

use crate::Code;
use crate::instruction::{File, Instruction, Register};

/// `SHFL` with immediates for its lane and its width, and the mode that makes it a butterfly.
const SHUFFLE_BY_CONSTANT: u32 = 0xf89;
const BUTTERFLY: u32 = 3;
/// How many instructions are looked at for the use of a result.
const REACH: usize = 32;

impl Instruction {
    fn takes(self, register: Register, sources: usize) -> bool {
        self.sources()[..sources].iter().any(|source| source.operand.register() == Some(register))
    }

    /// Whether it adds this register to something, or takes the extreme of the two, in all its lanes.
    fn combines(self, register: Register) -> bool {
        let sources = match self.operation() {
            // FMNMX, IMNMX, FADD, DADD, HADD2, VIMNMX
            0x009 | 0x017 | 0x021 | 0x029 | 0x030 | 0x048 => 2,
            // IADD3, and IMAD as an addition.
            0x010 => 3,
            0x024 if self.form() == 4 && self.field(32, 32) == 1 => 3,
            _ => return false,
        };
        self.guard().always() && self.takes(register, sources)
    }

    /// Whether it is a `SEL` or `FSEL` of this register, or a move of it that only some lanes make.
    fn may_drop(self, register: Register) -> bool {
        matches!(self.operation(), 0x007 | 0x008) && self.takes(register, 2)
            || matches!(self.operation(), 0x002 | 0x024) && !self.guard().always() && self.takes(register, 3)
    }
}

impl Code {
    /// If the instruction at `offset` is such a shuffle: the number whose exclusive or with a lane gives its partner.
    pub fn butterfly_reduction(&self, offset: u32) -> Option<u32> {
        let at = self.index(offset)?;
        let shuffle = self.instruction(at);
        let distance = shuffle.field(53, 5);
        // The bits of a lane's number that name its segment, which a partner must share.
        let segment = shuffle.field(48, 5);
        if shuffle.opcode() != SHUFFLE_BY_CONSTANT
            || shuffle.field(58, 2) != BUTTERFLY
            || distance & segment != 0
        {
            return None;
        }
        let theirs = shuffle.register(File::General, 16)?;
        let sum_at = self.while_it_lasts(at, theirs).find(|&at| self.instruction(at).combines(theirs))?;
        let sum = self.instruction(sum_at).register(File::General, 16)?;
        let is_dropped = self.while_it_lasts(sum_at, sum).any(|at| self.instruction(at).may_drop(sum));
        (!is_dropped).then_some(distance)
    }

    /// The next few instructions in a straight line, up to the one that writes the register again.
    fn while_it_lasts(&self, at: usize, register: Register) -> impl Iterator<Item = usize> {
        (at + 1..=at + REACH).take_while(move |&next| {
            let before = self.instruction(next - 1);
            next == at + 1 || !(before.is_branch_or_exit() || before.writes().contains(register))
        })
    }
}
