//! Parquet's bit-level encodings: the hybrid of runs and packed bits, and `DELTA_BINARY_PACKED`.

use bitpacking::{BitPacker, BitPacker1x};

fn varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value > 0x7f {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

fn zigzag(bytes: &mut Vec<u8>, value: i64) {
    varint(bytes, (value << 1 ^ value >> 63) as u64);
}

/// Adds a run of the hybrid encoding in which `value` stands `count` times.
#[inline]
pub fn repeated_run(bytes: &mut Vec<u8>, count: usize, value: &[u8]) {
    varint(bytes, (count as u64) << 1);
    value.iter().for_each(|&byte| bytes.push(byte));
}

/// Begins a run of the hybrid encoding in which `groups` of eight packed values follow.
pub fn literal_run(bytes: &mut Vec<u8>, groups: usize) {
    varint(bytes, (groups as u64) << 1 | 1);
}

/// Bits, the first in the lowest place.
#[derive(Default)]
pub struct Bits {
    words: Vec<u64>,
    len: usize,
}

impl Bits {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn zeros(&self) -> usize {
        self.len - self.words.iter().map(|word| word.count_ones() as usize).sum::<usize>()
    }

    /// Adds `count` bits, from 1 to 64. Those above them must be zero.
    #[inline]
    pub fn push(&mut self, bits: u64, count: usize) {
        let used = self.len % 64;
        if let Some(last) = self.words.last_mut().filter(|_| used > 0) {
            *last |= bits << used;
        }
        if used == 0 || used + count > 64 {
            self.words.push(bits >> ((64 - used) % 64));
        }
        self.len += count;
    }

    /// Moves them, packed, to `bytes`.
    pub fn drain(&mut self, bytes: &mut Vec<u8>) {
        let end = bytes.len() + std::mem::take(&mut self.len).div_ceil(8);
        bytes.extend(self.words.drain(..).flat_map(u64::to_le_bytes));
        bytes.truncate(end);
    }

    /// Moves them, if there are any, to `bytes` as a page's levels: their length, and one run.
    pub fn drain_as_levels(&mut self, bytes: &mut Vec<u8>) {
        let (start, zeros) = (bytes.len(), self.zeros());
        if self.len == 0 {
            return;
        }
        bytes.extend([0; 4]);
        if zeros == 0 || zeros == self.len {
            repeated_run(bytes, std::mem::take(&mut self.len), &[u8::from(zeros == 0)]);
            self.words.clear();
        } else {
            literal_run(bytes, self.len.div_ceil(8));
            self.drain(bytes);
        }
        let length = (bytes.len() - start - 4) as u32;
        bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }
}

pub const MINIBLOCK: usize = 32;
const MINIBLOCKS: usize = 16;
const BLOCK: usize = MINIBLOCK * MINIBLOCKS;

/// Integers as the differences between neighbours, in blocks that each take the bits that they need.
#[derive(Default)]
pub struct Deltas {
    first: i64,
    count: usize,
    /// The last value of the last block, and those that have come since.
    waiting: Vec<i64>,
    blocks: Vec<u8>,
}

impl Deltas {
    pub fn bytes(&self) -> usize {
        self.blocks.len()
    }

    #[inline]
    pub fn extend(&mut self, values: &[i64]) {
        if self.count == 0 {
            self.first = values.first().copied().unwrap_or(0);
        }
        self.count += values.len();
        self.waiting.extend_from_slice(values);
        while self.waiting.len() > BLOCK {
            self.pack(BLOCK);
        }
    }

    fn pack(&mut self, count: usize) {
        let (mut deltas, mut least) = ([0; BLOCK], i64::MAX);
        for (delta, (before, after)) in
            deltas[..count].iter_mut().zip(self.waiting.iter().zip(&self.waiting[1..]))
        {
            *delta = after.wrapping_sub(*before);
            least = least.min(*delta);
        }
        self.waiting.drain(..count);
        deltas[..count].iter_mut().for_each(|delta| *delta = delta.wrapping_sub(least));
        let miniblocks = deltas.as_chunks::<MINIBLOCK>().0;
        let widths: [u8; MINIBLOCKS] = std::array::from_fn(|index| {
            64 - miniblocks[index].iter().fold(0, |all, delta| all | delta).leading_zeros() as u8
        });
        zigzag(&mut self.blocks, least);
        self.blocks.extend(widths);
        for (deltas, width) in miniblocks.iter().zip(widths) {
            let start = self.blocks.len();
            self.blocks.resize(start + usize::from(width) * MINIBLOCK / 8, 0);
            let packed = &mut self.blocks[start..];
            if width <= 32 {
                BitPacker1x::new().compress(&deltas.map(|delta| delta as u32), packed, width);
            } else {
                let mut bits = Bits::default();
                deltas.iter().for_each(|&delta| bits.push(delta as u64, width.into()));
                self.blocks.truncate(start);
                bits.drain(&mut self.blocks);
            }
        }
    }

    /// Moves the values to `bytes`. Those of a `narrow` column are read as 32 bits with a sign.
    pub fn drain(&mut self, bytes: &mut Vec<u8>, narrow: bool) {
        if self.waiting.len() > 1 {
            self.pack(self.waiting.len() - 1);
        }
        self.waiting.clear();
        [BLOCK, MINIBLOCKS, std::mem::take(&mut self.count)]
            .iter()
            .for_each(|&size| varint(bytes, size as u64));
        zigzag(bytes, if narrow { (self.first as i32).into() } else { self.first });
        bytes.append(&mut self.blocks);
    }
}
