//! The shared memory that a `wgmma.mma_async` reads.
//!
//! The instruction gives the shape and which way each operand runs. A 64-bit descriptor in uniform registers
//! gives the strides and the swizzle, and a start address that the callback reports.
//!
//! One thing is assumed and not proven: that adding a run-time offset to a descriptor moves its start address
//! and does not overflow into the strides. A sparse multiply, or a base offset that may be nonzero, gives no
//! tile.

use std::ops::Range;

use crate::bits::{Binary, Bits};
use crate::instruction::{File, Instruction, Register};
use crate::slice::Slice;
use crate::value::{Id, Node, known_bits, settle};
use crate::{Code, Op};

/// Layouts are made of 16-byte chunks, and a descriptor counts in them.
const CHUNK: u32 = 16;
const ROWS_OF_A: u32 = 64;

/// An operand is `None` if it is in registers or if its layout could not be recovered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wgmma {
    pub a: Option<Tile>,
    pub b: Option<Tile>,
}

/// The layout of one operand: 32 bytes along K for each of its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    /// M for A and N for B.
    rows: u32,
    /// Whether a chunk holds 8 rows at one k, and not 16 bytes along K of one row.
    transposed: bool,
    /// Chunks in one line of the swizzle pattern, which has 8 lines. It is 1 with no swizzle.
    width: u32,
    /// The leading and stride offsets, in chunks. One that the layout does not use is 0.
    leading: u32,
    stride: u32,
}

impl Tile {
    /// How many bytes the whole warpgroup reads. A byte that is read twice counts twice.
    pub fn bytes(&self) -> u32 {
        self.rows * 2 * CHUNK
    }

    /// The bytes that the whole warpgroup reads, sorted and merged, if the operand starts at `start`.
    pub fn ranges(&self, start: u32) -> Vec<Range<u32>> {
        let Tile { rows, transposed, width, leading, stride } = *self;
        let (across, along_k) = if transposed { (rows / 8, 16) } else { (rows, 2) };
        let chunk = |i: u32, k: u32| match (transposed, width) {
            (false, 1) => i % 8 + i / 8 * stride + k * leading,
            (false, _) => i % 8 * width + i / 8 * stride + k,
            (true, 1) => i * stride + k % 8 + k / 8 * leading,
            (true, _) => i % width + i / width * leading + k % 8 * width + k / 8 * stride,
        };
        // The swizzle works on the address: each 128 bytes have their chunks in another order.
        let mut chunks: Vec<u32> = (0..across)
            .flat_map(|i| (0..along_k).map(move |k| start / CHUNK + chunk(i, k)))
            .map(|chunk| chunk ^ (chunk / 8 % width))
            .filter(|&chunk| chunk < u32::MAX / CHUNK)
            .collect();
        chunks.sort_unstable();
        let runs = chunks.chunk_by(|&a, &b| b <= a + 1);
        runs.map(|run| run[0] * CHUNK..(run[run.len() - 1] + 1) * CHUNK).collect()
    }
}

impl Instruction {
    /// The first of a wgmma's four uniform registers: two for A's descriptor, even if it has none, and two for B's.
    pub(crate) fn descriptors(self) -> Option<Register> {
        self.register(File::Uniform, if self.form() == 4 { 24 } else { 32 })
    }

    /// N of a wgmma.
    pub(crate) fn wgmma_columns(self) -> Option<u32> {
        // The integer shapes go in steps of 8 up to 32, and of 16 from there.
        let integer = |n: u32| Some(if n < 4 { 8 * (n + 1) } else { 16 * (n - 1) }).filter(|&n| n <= 256);
        match self.operation() {
            0x1f1 => integer(self.field(53, 6) / 3),
            0x1f2 => integer(self.field(53, 5)),
            _ => Some(8 * (self.field(53, 5) + 1)),
        }
    }
}

impl Code {
    /// Whether the wgmma at `offset` stands for a `wgmma.commit_group` alone. It has neither descriptors nor
    /// accumulators, and reads nothing.
    pub fn is_bare_commit(&self, offset: u32) -> bool {
        self.index(offset).map(|at| self.instruction(at)).is_some_and(|instruction| {
            let has_accumulators = instruction.register(File::General, 16).is_some();
            instruction.op() == Op::Wgmma && instruction.descriptors().is_none() && !has_accumulators
        })
    }

    /// The operands of the wgmma at `offset`, or `None` if there is none.
    pub fn wgmma(&self, offset: u32) -> Option<Wgmma> {
        self.tiles(offset, |at, low, rows, transposed| {
            let mut slice = Slice::new(self);
            let words = [0, 1].map(|n| slice.used(Some(low.plus(n)), at));
            layout(&slice.finish(false).nodes, words, rows, transposed)
        })
    }

    /// The operands of the wgmma at `offset` when it runs with these descriptors, of A and of B.
    pub fn wgmma_with(&self, offset: u32, [a, b]: [u64; 2]) -> Option<Wgmma> {
        self.tiles(offset, |at, low, rows, transposed| {
            let descriptor = if Some(low) == self.instruction(at).descriptors() { a } else { b };
            let words = [descriptor as u32, (descriptor >> 32) as u32].map(Node::Constant);
            layout(&words, [Id(0), Id(1)], rows, transposed)
        })
    }

    /// `layout` is given the instruction, a descriptor's lower register, the rows and whether they are transposed.
    fn tiles(
        &self,
        offset: u32,
        layout: impl Fn(usize, Register, u32, bool) -> Option<Tile>,
    ) -> Option<Wgmma> {
        let at = self.index(offset).filter(|_| self.op(offset) == Op::Wgmma)?;
        let instruction = self.instruction(at);
        let a_in_memory = instruction.form() == 4;
        let sparse = instruction.bit(73);
        let tile = |rows: u32, transpose_bit: u32, first: u8| {
            if sparse {
                return None;
            }
            let transposed = instruction.operation() == 0x1f0 && instruction.bit(transpose_bit);
            layout(at, instruction.descriptors()?.plus(first), rows, transposed)
        };
        Some(Wgmma {
            a: a_in_memory.then(|| tile(ROWS_OF_A, 61, 0)).flatten(),
            b: instruction.wgmma_columns().and_then(|columns| tile(columns, 62, 2)),
        })
    }
}

fn layout(nodes: &[Node], [low, high]: [Id; 2], rows: u32, transposed: bool) -> Option<Tile> {
    let proven = known_bits(nodes, |_, _| None);
    // An offset that stays inside the start address carries out of the lower word only if it is negative.
    let assumed = known_bits(nodes, |node, _| match *node {
        Node::Binary(Binary::Carry, a, b)
            if proven[a.0].apply(Binary::Carry, proven[b.0]).value().is_none() =>
        {
            Some(Bits::exactly([a, b].iter().any(|id| proven[id.0].field(31, 1) == Some(1)).into()))
        }
        _ => None,
    });
    let width = [1, 8, 4, 2][assumed[high.0].field(30, 2)? as usize];
    if width > 1 && assumed[high.0].field(17, 3)? != 0 {
        return None;
    }
    let uses_leading = width == 1 || (transposed && rows / 8 > width);
    let uses_stride = rows > 8 || (transposed && width > 1);
    let leading = || proven[low.0].field(16, 14).or_else(|| leading_under_offsets(nodes, &proven, low));
    Some(Tile {
        rows,
        transposed,
        width,
        leading: if uses_leading { leading()? } else { 0 },
        stride: if uses_stride { assumed[high.0].field(0, 14)? } else { 0 },
    })
}

/// The leading offset in a descriptor's lower word, if that is a sum in which run-time terms could only be
/// offsets to the start address and the other terms supply the field.
fn leading_under_offsets(nodes: &[Node], bits: &[Bits], low: Id) -> Option<u32> {
    // What each node adds to the upper 16 bits, or `None` if that varies.
    let either = |a: Option<u16>, b: Option<u16>| a.filter(|_| a == b);
    let step = |at: usize, shares: &[Option<Option<u16>>]| match (&nodes[at], bits[at]) {
        (_, bits) if let Some(value) = bits.value() => Some(Some((value.wrapping_add(0x8000) >> 16) as u16)),
        (_, bits) if let Some(upper @ ..0x4000) = bits.field(16, 16) => Some(Some(upper as u16)),
        (&Node::Binary(Binary::Add, a, b), _) => {
            Some(shares[a.0]?.zip(shares[b.0]?).map(|(a, b)| a.wrapping_add(b)))
        }
        (&Node::Select(_, a, b), _) => shares[a.0].into_iter().chain(shares[b.0]).reduce(either),
        (&Node::Warp(id), _) => shares[id.0],
        (Node::Merge(choices), _) => choices.iter().filter_map(|(_, id)| shares[id.0]).reduce(either),
        // These look like a field that is packed at run time.
        (Node::Binary(Binary::Or, ..), _) => Some(None),
        (_, bits) if bits.field(0, 16).is_some() => Some(None),
        _ => Some(Some(0)),
    };
    settle(nodes, step, either)?[low.0]
        .flatten()
        .map(u32::from)
        .filter(|leading| (1..0x4000).contains(leading))
}
