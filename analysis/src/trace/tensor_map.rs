//! The bytes that a tensor copy moves, from its tensor map.
//!
//! The map's layout is not documented. What is read here agrees with the parameters that
//! `cuTensorMapEncodeTiled` was given. Anything but a plain tiled box is unknown.

use warptrace_schema::TensorBox;

use crate::trace::bytes::Span;

#[derive(Clone)]
pub struct TiledBox {
    base: u64,
    element: u64,
    /// The bytes over which rows are swizzled; 0 if they are not.
    swizzle: u64,
    axes: Vec<Axis>,
}

#[derive(Clone)]
struct Axis {
    stride: u64,
    /// Elements in the tensor, and in the box.
    extent: i64,
    length: i64,
    start: i64,
}

/// No box is larger than a block's shared memory.
const MAX_BYTES: u64 = 1 << 18;

impl TiledBox {
    pub fn decode(tensor: &TensorBox) -> Option<Self> {
        let words: Vec<u64> =
            tensor.map.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word).into()).collect();
        let words = words.first_chunk::<15>()?;
        let (rank, element, interleave) =
            ((words[2] >> 4 & 7) as usize + 1, words[2] >> 7 & 15, words[2] >> 11 & 3);
        let element = *[1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4].get(element as usize)?;
        let lengths = words[13] >> 24 | words[14] << 8;
        let strided = (0..rank.min(5))
            .any(|axis| words[13] >> (3 * axis) & 7 != 0 && lengths >> (8 * axis) & 0xff != 0);
        if tensor.mode != 0 || interleave != 0 || strided || rank > 5 || tensor.coordinates.len() != rank {
            return None;
        }
        let axes = (0..rank).map(|axis| Axis {
            stride: if axis == 0 {
                element
            } else {
                16 * (words[2 + axis] | (words[7] >> (4 * (axis - 1)) & 15) << 32)
            },
            extent: words[8 + axis] as i64 + 1,
            length: (lengths >> (8 * axis) & 0xff) as i64 + 1,
            start: (tensor.coordinates[axis] as i32).into(),
        });
        let swizzle = [0, 32, 64, 128][(words[2] >> 13 & 3) as usize];
        Some(Self { base: words[0] | words[1] << 32, element, swizzle, axes: axes.collect() })
            .filter(|tile| tile.bytes() <= MAX_BYTES)
    }

    /// What the copy tells its barrier. Elements outside the tensor count, since they are filled.
    pub fn bytes(&self) -> u64 {
        self.axes.iter().map(|axis| axis.length as u64).product::<u64>() * self.element
    }

    /// Whether it fills [`Self::bytes`] of shared memory without gaps.
    pub fn is_dense(&self) -> bool {
        self.swizzle == 0 || self.swizzle == self.axes[0].length as u64 * self.element
    }

    fn clipped(&self) -> impl DoubleEndedIterator<Item = (u64, std::ops::Range<u64>)> {
        let inside = |axis: &Axis, index: i64| index.clamp(0, axis.extent) as u64;
        self.axes
            .iter()
            .map(move |axis| (axis.stride, inside(axis, axis.start)..inside(axis, axis.start + axis.length)))
    }

    /// From the first to the last byte of global memory that it reads.
    pub fn hull(&self) -> Span {
        self.clipped().fold(Span::new(self.base, self.element), |hull, (stride, range)| {
            match range.is_empty() || hull.is_empty() {
                true => Span::NONE,
                false => Span {
                    start: hull.start.saturating_add(stride.saturating_mul(range.start)),
                    end: hull.end.saturating_add(stride.saturating_mul(range.end - 1)),
                },
            }
        })
    }

    /// The rows of global memory that it reads.
    pub fn rows(&self) -> Vec<Span> {
        let mut axes = self.clipped();
        let (stride, inner) = axes.next().unwrap_or_default();
        let first =
            Span::new(self.base.saturating_add(stride * inner.start), stride * (inner.end - inner.start));
        axes.fold(vec![first], |rows, (stride, range)| {
            let shifted = |index: u64| {
                rows.iter().map(move |row| {
                    Span::new(row.start.saturating_add(stride.saturating_mul(index)), row.len())
                })
            };
            range.flat_map(shifted).collect()
        })
    }
}
