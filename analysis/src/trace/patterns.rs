//! What is asked most of a lane pattern, worked out once for each.

/// A summary of the 32 offsets of a pattern.
#[derive(Clone, Copy, Default)]
pub struct Spread {
    /// The same for equal patterns in any file.
    pub hash: u64,
    pub lowest: i64,
    pub highest: i64,
    /// All the offsets, ORed together.
    pub bits: u64,
    /// The distance from each of the first `run` lanes to the next. `run` is 0 if any other lane has an offset.
    pub step: i64,
    pub run: u32,
}

impl Spread {
    pub fn of(offsets: &[i64; 32]) -> Self {
        let step = offsets[1];
        let run = (0..32).take_while(|&lane| offsets[lane] == step.wrapping_mul(lane as i64)).count();
        let is_regular = offsets[run..].iter().all(|&offset| offset == 0);
        let mut spread = Self { step, lowest: offsets[0], highest: offsets[0], ..Self::default() };
        spread.run = if is_regular { run as u32 } else { 0 };
        for (&[a, b], salt) in offsets.as_chunks().0.iter().zip(1u64..) {
            // The hash is a sum of independent terms, so that the processor can overlap their multiplications.
            spread.hash = spread.hash.wrapping_add(mix(a as u64 ^ salt << 58, b as u64));
            spread.lowest = spread.lowest.min(a.min(b));
            spread.highest = spread.highest.max(a.max(b));
            spread.bits |= (a | b) as u64;
        }
        spread
    }
}

/// Folds two words into one, for hashes that stand in for what they hash.
#[inline(always)]
pub fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a ^ 0x9e37_79b9_7f4a_7c15) * u128::from(b ^ 0xd1b5_4a32_d192_ed03);
    (product >> 64) as u64 ^ product as u64
}
