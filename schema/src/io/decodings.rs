//! Undoes `encodings`. Nothing here trusts its input: what does not add up gives `None`.

use bitpacking::{BitPacker, BitPacker1x};

use super::encodings::MINIBLOCK;

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn zigzag(bytes: &mut &[u8]) -> Option<i64> {
    varint(bytes).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}

/// Takes bytes that their length precedes: a `PLAIN` byte array, or a page's levels.
pub fn sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
    bytes.split_off(..length as usize)
}

/// A run of the hybrid encoding.
pub enum Run<'a> {
    /// A value, and how often it stands.
    Repeated(u32, usize),
    Packed(&'a [u8]),
}

/// Takes the next run of values that have `width` bits.
#[inline(always)]
pub fn run<'a>(bytes: &mut &'a [u8], width: u8) -> Option<Run<'a>> {
    let (header, width) = (varint(bytes)? as u32 as usize, usize::from(width));
    if header % 2 == 1 {
        return bytes.split_off(..header / 2 * width).map(Run::Packed);
    }
    let value =
        bytes.split_off(..width.div_ceil(8))?.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte));
    Some(Run::Repeated(value, header / 2))
}

/// Gives `sink` the `count` values of `DELTA_BINARY_PACKED` bytes, 32 at a time. The last 32 may end in junk.
#[inline(always)]
pub fn deltas(mut bytes: &[u8], count: usize, mut sink: impl FnMut([i64; MINIBLOCK])) -> Option<()> {
    let bytes = &mut bytes;
    let [block, miniblocks, all] = [varint(bytes)?, varint(bytes)?, varint(bytes)?].map(|size| size as usize);
    if all != count || miniblocks.checked_mul(MINIBLOCK)? != block {
        return None;
    }
    let (mut last, mut least, mut widths) = (zigzag(bytes)?, 0, &[][..]);
    for left in (1..=count).rev().step_by(MINIBLOCK) {
        if widths.is_empty() && left > 1 {
            (least, widths) = (zigzag(bytes)?, bytes.split_off(..miniblocks)?);
        }
        let width = if left > 1 { *widths.split_off_first().filter(|width| **width <= 64)? } else { 0 };
        let packed = bytes.split_off(..usize::from(width) * MINIBLOCK / 8)?;
        let mut values = [0; MINIBLOCK];
        unpack(packed, width, &mut values);
        for value in &mut values {
            let next = last.wrapping_add(least).wrapping_add(*value);
            *value = std::mem::replace(&mut last, next);
        }
        sink(values);
    }
    Some(())
}

/// Reads a miniblock's numbers, which have `width` bits each.
#[inline(always)]
fn unpack(packed: &[u8], width: u8, numbers: &mut [i64; MINIBLOCK]) {
    if width <= 32 {
        let mut narrow = [0; MINIBLOCK];
        BitPacker1x::new().decompress(packed, &mut narrow, width);
        numbers.iter_mut().zip(narrow).for_each(|(number, narrow)| *number = narrow.into());
        return;
    }
    for (at, number) in numbers.iter_mut().enumerate() {
        let bit = at * usize::from(width);
        let window = packed[bit / 8..].iter().take(9).rfold(0, |all, &byte| all << 8 | u128::from(byte));
        *number = ((window >> (bit % 8)) as u64 & u64::MAX >> (64 - width)) as i64;
    }
}
