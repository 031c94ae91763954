//! Shuffles that are steps of a reduction across a warp.
//!
//! A lane may read from one that is not there and drop the value, and much correct code does. So this errs towards
//! "no": it knows only a constant distance, and a sum or an extreme that follows at once under no condition.

use crate::Code;
use crate::instruction::{File, Instruction, Register};

/// `SHFL` with immediates for its lane and its width, and two of its modes.
const SHUFFLE_BY_CONSTANT: u32 = 0xf89;
const DOWN: u32 = 2;
const BUTTERFLY: u32 = 3;
/// How many instructions are looked at for the use of a result.
const REACH: usize = 32;

/// One step of a reduction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    /// Every lane gets the result. The exclusive or of its number and this one is its partner's.
    Butterfly(u32),
    /// The first lane of each segment of `width` lanes gets the result. A lane's partner is `distance` above it.
    Down { distance: u32, width: u32 },
}

impl Reduction {
    /// The lane that a lane takes a value from, if the result depends on that.
    pub fn partner(self, lane: u32) -> Option<u32> {
        match self {
            Self::Butterfly(distance) => Some(lane ^ distance),
            Self::Down { distance, width } => (lane % width < distance).then_some(lane + distance),
        }
    }
}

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
    /// The step of a reduction that the instruction at `offset` is, if it is one.
    pub fn reduction(&self, offset: u32) -> Option<Reduction> {
        let at = self.index(offset)?;
        let shuffle = Some(self.instruction(at)).filter(|shuffle| shuffle.opcode() == SHUFFLE_BY_CONSTANT)?;
        let distance = shuffle.field(53, 5);
        // The bits of a lane's number that name its segment, which a partner must share.
        let segment = shuffle.field(48, 5);
        let width = 32 - segment;
        let reduction = match shuffle.field(58, 2) {
            BUTTERFLY if distance & segment == 0 => Reduction::Butterfly(distance),
            DOWN if width.is_power_of_two() && distance.is_power_of_two() && distance < width => {
                Reduction::Down { distance, width }
            }
            _ => return None,
        };
        let theirs = shuffle.register(File::General, 16)?;
        let sum_at = self.while_it_lasts(at, theirs).find(|&at| self.instruction(at).combines(theirs))?;
        let sum = self.instruction(sum_at).register(File::General, 16)?;
        let is_dropped = self.while_it_lasts(sum_at, sum).any(|at| self.instruction(at).may_drop(sum));
        (!is_dropped).then_some(reduction)
    }

    /// The next few instructions in a straight line, up to the one that writes the register again.
    fn while_it_lasts(&self, at: usize, register: Register) -> impl Iterator<Item = usize> {
        (at + 1..=at + REACH).take_while(move |&next| {
            let before = self.instruction(next - 1);
            next == at + 1 || !(before.is_branch_or_exit() || before.writes().contains(register))
        })
    }
}
