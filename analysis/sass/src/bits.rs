//! Arithmetic on words of which only some bits are known.
//!
//! A result's known bits hold for every pair of words that the operands can stand for. It may know fewer
//! bits than could be proven, but it knows them all when the operands do.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bits {
    ones: u32,
    /// No bit is set both here and in `ones`.
    unknown: u32,
}

/// Shifts by 32 or more push every bit out. Tests give 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    /// The carry out of `Add`.
    Carry,
    Multiply,
    /// The upper word of the unsigned product.
    MultiplyHigh,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    Equal,
    /// Unsigned.
    Less,
}

impl Bits {
    pub const UNKNOWN: Bits = Bits::within(u32::MAX);

    pub const fn exactly(value: u32) -> Bits {
        Bits { ones: value, unknown: 0 }
    }

    /// Any word that is zero outside `mask`.
    pub const fn within(mask: u32) -> Bits {
        Bits { ones: 0, unknown: mask }
    }

    fn new(ones: u32, unknown: u32) -> Bits {
        Bits { ones: ones & !unknown, unknown }
    }

    pub fn value(self) -> Option<u32> {
        self.field(0, 32)
    }

    /// The bits `start..start + width`, if all are known.
    pub fn field(self, start: u32, width: u32) -> Option<u32> {
        let mask = u32::MAX >> (32 - width);
        (self.unknown >> start & mask == 0).then_some(self.ones >> start & mask)
    }

    /// What is known of a word that is one or the other.
    pub fn either(self, other: Bits) -> Bits {
        Bits::new(self.ones, self.unknown | other.unknown | (self.ones ^ other.ones))
    }

    fn max(self) -> u32 {
        self.ones | self.unknown
    }

    fn test(surely: bool, possibly: bool) -> Bits {
        Bits::new(surely.into(), (surely != possibly).into())
    }

    pub fn apply(self, op: Binary, other: Bits) -> Bits {
        let (a, b) = (self, other);
        let shift = |by: fn(u32, u32) -> u32| match b.value() {
            Some(count) => Bits::new(by(a.ones, count), by(a.unknown, count)),
            None => Bits::UNKNOWN,
        };
        match op {
            Binary::Add => {
                // A carry is known wherever it is the same in the least sum and in the greatest.
                let (least, greatest) = (a.ones.wrapping_add(b.ones), a.max().wrapping_add(b.max()));
                Bits::new(least, a.unknown | b.unknown | (least ^ greatest))
            }
            Binary::Carry => Bits::test(a.ones.overflowing_add(b.ones).1, a.max().overflowing_add(b.max()).1),
            Binary::Multiply => (0..32).fold(Bits::exactly(0), |sum, bit| {
                let term = Bits::new(a.ones << bit, a.unknown << bit);
                match b.field(bit, 1) {
                    Some(0) => sum,
                    Some(_) => sum.apply(Binary::Add, term),
                    None => sum.apply(Binary::Add, Bits::within(term.max())),
                }
            }),
            Binary::MultiplyHigh => {
                let high = |a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32;
                let (least, greatest) = (high(a.ones, b.ones), high(a.max(), b.max()));
                Bits::new(least, u32::MAX.unbounded_shr((least ^ greatest).leading_zeros()))
            }
            Binary::And => Bits::new(a.ones & b.ones, a.max() & b.max() & !(a.ones & b.ones)),
            Binary::Or => Bits::new(a.ones | b.ones, (a.unknown | b.unknown) & !(a.ones | b.ones)),
            Binary::Xor => Bits::new(a.ones ^ b.ones, a.unknown | b.unknown),
            Binary::ShiftLeft => shift(u32::unbounded_shl),
            Binary::ShiftRight => shift(u32::unbounded_shr),
            Binary::ShiftRightSigned => shift(|word, count| (word as i32).unbounded_shr(count) as u32),
            Binary::Equal => {
                let unknown = a.unknown | b.unknown;
                let possibly = (a.ones ^ b.ones) & !unknown == 0;
                Bits::test(possibly && unknown == 0, possibly)
            }
            Binary::Less => Bits::test(a.max() < b.ones, a.ones < b.max()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Binary::*;
    use super::*;

    fn concrete(op: Binary, a: u32, b: u32) -> u32 {
        let (wide_a, wide_b) = (u64::from(a), u64::from(b));
        match op {
            Add => (wide_a + wide_b) as u32,
            Carry => ((wide_a + wide_b) >> 32) as u32,
            Multiply => (wide_a * wide_b) as u32,
            MultiplyHigh => ((wide_a * wide_b) >> 32) as u32,
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            ShiftLeft => (wide_a << b.min(32)) as u32,
            ShiftRight => (wide_a >> b.min(32)) as u32,
            ShiftRightSigned => (i64::from(a as i32) >> b.min(32)) as u32,
            Equal => (a == b).into(),
            Less => (a < b).into(),
        }
    }

    #[test]
    fn known_bits_agree_with_plain_arithmetic() {
        let mut state = 1u64;
        let mut word = || {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            ((state >> 32) as i32 >> (state >> 27 & 31)) as u32
        };
        for _ in 0..5000 {
            let (a, b) = (word(), word());
            let (vague_a, vague_b) = (Bits::new(a, word() & word()), Bits::new(b, word() & word()));
            let shifts = [ShiftLeft, ShiftRight, ShiftRightSigned];
            for op in
                [Add, Carry, Multiply, MultiplyHigh, And, Or, Xor, Equal, Less].into_iter().chain(shifts)
            {
                let exact = Bits::exactly(concrete(op, a, b));
                assert_eq!(Bits::exactly(a).apply(op, Bits::exactly(b)), exact, "{op:?}");
                let vague = vague_a.apply(op, vague_b);
                assert_eq!(vague.either(exact), vague, "{op:?} of {vague_a:x?} and {vague_b:x?}");
            }
        }
    }
}
