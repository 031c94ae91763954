//! The bytes that a tensor copy moves, from its tensor map.
//!
//! A box is a list of *lines*, each a run along the innermost dimension. In shared memory they follow one another.
//! A tiled box has a line for each combination of its outer coordinates. An im2col box has one for each pixel of a
//! walk through a window of the images.
//!
//! The map's layout is not documented. What is read here agrees with copies that were measured on Hopper:
//! see `tests/programs/tensor_boxes.cu`. The modes and packed element types of later GPUs are unknown.

use std::ops::Range;

use smallvec::SmallVec;
use warptrace_schema::TensorBox;

use crate::trace::bytes::Span;
use crate::trace::mix;

const MAX_RANK: usize = 5;
/// No box is larger than a block's shared memory.
const MAX_BYTES: u64 = 1 << 18;
/// A swizzle moves chunks of this size.
const CHUNK_BYTES: u64 = 16;

/// What one tensor copy moves.
#[derive(Clone, Debug)]
pub struct TiledBox {
    base: u64,
    /// The bytes of an element. In an interleaved tensor, that is a whole group of channels.
    element: u64,
    /// The bytes over which lines are swizzled; 0 if they are not.
    swizzle: u64,
    /// The distance from one line to the next in shared memory.
    pitch: u64,
    /// Innermost first.
    axes: SmallVec<[Axis; MAX_RANK]>,
    /// Only in an im2col box.
    walk: Option<Box<Walk>>,
    hull: Span,
}

/// A dimension of the tensor, and the elements that a tiled box takes of it.
#[derive(Clone, Copy, Debug)]
struct Axis {
    stride: u64,
    extent: i64,
    start: i64,
    count: i64,
    step: i64,
}

/// The pixels of an im2col box: along each spatial dimension to the end of its window, and then to the next image.
#[derive(Clone, Debug)]
struct Walk {
    pixels: u64,
    /// The axis of the innermost spatial dimension.
    first: usize,
    /// For each spatial dimension, the window and the filter offset that is added to each pixel.
    windows: SmallVec<[(Range<i64>, i64); MAX_RANK - 2]>,
}

fn bits(word: u64, start: usize, width: usize) -> u64 {
    word >> start & ((1 << width) - 1)
}

fn signed_bits(word: u64, start: usize, width: usize) -> i64 {
    ((word >> start << (64 - width)) as i64) >> (64 - width)
}

impl Axis {
    /// Which of the box's elements lie inside the tensor, if the first is at `start`.
    fn inside(&self, start: i64) -> Range<i64> {
        let steps_to = |end: i64| (end - start + self.step - 1).div_euclid(self.step).clamp(0, self.count);
        steps_to(0)..steps_to(self.extent)
    }

    fn offset(&self, index: i64) -> u64 {
        self.stride.saturating_mul(index as u64)
    }
}

impl TiledBox {
    /// `None` if the map or the mode is not understood.
    pub fn decode(tensor: &TensorBox) -> Option<Self> {
        let words =
            tensor.map.as_chunks().0.first_chunk::<16>()?.map(|word| u64::from(u32::from_le_bytes(word)));
        let is_im2col = bits(words[2], 0, 1) == 1;
        let rank = bits(words[2], 4, 3) as usize + 1;
        let interleave = bits(words[2], 11, 2);
        let least_rank = if is_im2col || interleave != 0 { 3 } else { 1 };
        if tensor.mode != u32::from(is_im2col)
            || !(least_rank..=MAX_RANK).contains(&rank)
            || tensor.coordinates.len() != rank
        {
            return None;
        }
        let element = match interleave {
            0 => *[1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4].get(bits(words[2], 7, 4) as usize)?,
            groups => 8 << groups,
        };
        let lengths = words[13] >> 24 | words[14] << 8;
        let axis = |index: usize| {
            // A step between channels is ignored.
            let step = if index == 0 && interleave == 0 { 1 } else { bits(words[13], 3 * index, 3) + 1 };
            // An im2col line holds a pixel's channels. An interleaved box takes one group of channels.
            let is_single =
                if is_im2col { index > 0 || interleave != 0 } else { interleave != 0 && index == rank - 2 };
            let length = if is_single { 1 } else { bits(lengths, 8 * index, 8) + 1 };
            Axis {
                stride: match index {
                    0 => element,
                    _ => 16 * (words[2 + index] | bits(words[7], 4 * (index - 1), 4) << 32),
                },
                extent: words[8 + index] as i64 + 1,
                start: (tensor.coordinates[index] as i32).into(),
                count: length.div_ceil(step) as i64,
                step: step as i64,
            }
        };
        let axes: SmallVec<[Axis; MAX_RANK]> = (0..rank).map(axis).collect();
        let swizzle = [0, 32, 64, 128][bits(words[2], 13, 2) as usize];
        let line = axes[0].count as u64 * element;
        let mut tile = Self {
            base: words[0] | words[1] << 32,
            element,
            swizzle,
            pitch: if interleave == 0 { line.max(swizzle) } else { line },
            walk: is_im2col.then(|| Box::new(Walk::decode(&words, &axes, interleave != 0, tensor.im2col))),
            axes,
            hull: Span::NONE,
        };
        if tile.line_count() * tile.pitch > MAX_BYTES {
            return None;
        }
        tile.hull = tile.find_hull();
        Some(tile)
    }

    fn line_count(&self) -> u64 {
        let tiled = || self.axes[1..].iter().map(|axis| axis.count as u64).product();
        self.walk.as_ref().map_or_else(tiled, |walk| walk.pixels)
    }

    /// What the copy tells its barrier. Elements outside the tensor count, since they are filled.
    pub fn bytes(&self) -> u64 {
        self.line_count() * self.axes[0].count as u64 * self.element
    }

    /// Whether it fills [`Self::bytes`] of shared memory without gaps.
    pub fn is_dense(&self) -> bool {
        let bytes = self.bytes();
        bytes == self.line_count() * self.pitch && bytes.is_multiple_of(self.swizzle.max(1))
    }

    /// Whether some of its elements lie outside the tensor.
    pub fn is_clipped(&self) -> bool {
        if self.walk.is_none() {
            return self.axes.iter().any(|axis| axis.inside(axis.start) != (0..axis.count));
        }
        let mut is_clipped = false;
        self.for_each_line(|_, inside| is_clipped |= inside != (0..self.axes[0].count));
        is_clipped
    }

    /// From the first to the last byte of global memory that it touches.
    pub fn hull(&self) -> Span {
        self.hull
    }

    fn find_hull(&self) -> Span {
        if self.walk.is_some() {
            let mut hull = Span::NONE;
            self.for_each_row(|row| hull = hull.hull(row));
            return hull;
        }
        let mut hull = Span::new(self.base, self.element);
        for axis in &self.axes {
            let inside = axis.inside(axis.start);
            if inside.is_empty() {
                return Span::NONE;
            }
            hull.start = hull.start.saturating_add(axis.offset(axis.start + inside.start * axis.step));
            hull.end = hull.end.saturating_add(axis.offset(axis.start + (inside.end - 1) * axis.step));
        }
        hull
    }

    /// The runs of global memory that it touches.
    pub fn rows(&self) -> Vec<Span> {
        let mut rows = Vec::with_capacity(self.line_count() as usize);
        self.for_each_row(|row| rows.push(row));
        rows
    }

    fn for_each_row(&self, mut visit: impl FnMut(Span)) {
        let Axis { step, .. } = self.axes[0];
        self.for_each_line(|first, inside| {
            let element = |index: i64| first.wrapping_add_signed(index * step * self.element as i64);
            if step > 1 {
                inside.for_each(|index| visit(Span::new(element(index), self.element)));
            } else if !inside.is_empty() {
                visit(Span::new(element(inside.start), (inside.end - inside.start) as u64 * self.element));
            }
        });
    }

    /// The runs of shared memory that a load to `start` writes, in no order. With `only_inside`, those that a
    /// store from `start` takes its data from: it leaves out the elements outside the tensor.
    pub fn shared_rows(&self, start: u64, only_inside: bool) -> Vec<Span> {
        let mut rows = Vec::new();
        let mut line = start;
        self.for_each_line(|_, inside| {
            let elements = if only_inside { inside } else { 0..self.axes[0].count };
            let [mut at, end] =
                [elements.start, elements.end].map(|index| line + index as u64 * self.element);
            // The swizzle works on the address: each 128 bytes have their chunks in another order.
            while at < end {
                let run_end =
                    if self.swizzle == 0 { end } else { end.min((at + 1).next_multiple_of(CHUNK_BYTES)) };
                let shift = at / 128 % (self.swizzle / CHUNK_BYTES).max(1) * CHUNK_BYTES;
                rows.push(Span::new(at ^ shift, run_end - at));
                at = run_end;
            }
            line += self.pitch;
        });
        rows
    }

    /// A hash of all that [`Self::shared_rows`] depends on, but for the start.
    pub fn shared_shape_hash(&self, only_inside: bool) -> u64 {
        let sizes = [self.element, self.swizzle, self.pitch, self.axes[0].count as u64, self.line_count()];
        let mut hash = sizes.into_iter().fold(0, mix);
        if only_inside {
            self.for_each_line(|_, inside| hash = mix(mix(hash, inside.start as u64), inside.end as u64));
        }
        hash
    }

    /// Gives, for each line in order, the address of its first element and which of its elements are in the tensor.
    /// The address is of use only with an index that is.
    fn for_each_line(&self, mut visit: impl FnMut(u64, Range<i64>)) {
        let mut place: SmallVec<[i64; MAX_RANK]> = self.axes.iter().map(|axis| axis.start).collect();
        let offsets: [i64; MAX_RANK] =
            std::array::from_fn(|index| self.walk.as_ref().map_or(0, |walk| walk.offset(index)));
        // Only the walk of an interleaved box moves along the innermost dimension, and this takes two divisions.
        let mut innermost = None;
        for _ in 0..self.line_count() {
            let first = place[0] + offsets[0];
            innermost.take_if(|(start, _)| *start != first);
            let mut inside = innermost.get_or_insert_with(|| (first, self.axes[0].inside(first))).1.clone();
            let mut address = self.base;
            for (index, (axis, (at, offset))) in self.axes.iter().zip(place.iter().zip(offsets)).enumerate() {
                address = address.wrapping_add(axis.stride.wrapping_mul((at + offset) as u64));
                if index > 0 && !(0..axis.extent).contains(&(at + offset)) {
                    inside = 0..0;
                }
            }
            visit(address, inside);
            match &self.walk {
                Some(walk) => walk.advance(&mut place, &self.axes),
                None => self.advance(&mut place),
            }
        }
    }

    /// Moves to the next line of a tiled box.
    fn advance(&self, place: &mut [i64]) {
        for (at, axis) in place.iter_mut().zip(&self.axes).skip(1) {
            *at += axis.step;
            if *at < axis.start + axis.count * axis.step {
                return;
            }
            *at = axis.start;
        }
    }
}

impl Walk {
    fn decode(words: &[u64; 16], axes: &[Axis], is_interleaved: bool, offsets: u32) -> Self {
        let dimensions = axes.len() - 2;
        // The dimensions share 16 bits for each corner of the window, and 16 for the offsets.
        let width = 16 / dimensions;
        let first = usize::from(!is_interleaved);
        let window = |index: usize| {
            let lower = signed_bits(words[14], width * index, width);
            let upper = signed_bits(words[14], 16 + width * index, width);
            (lower..axes[first + index].extent + upper, bits(offsets.into(), width * index, width) as i64)
        };
        Self { pixels: bits(words[15], 0, 10) + 1, first, windows: (0..dimensions).map(window).collect() }
    }

    fn offset(&self, axis: usize) -> i64 {
        let window = axis.checked_sub(self.first).and_then(|index| self.windows.get(index));
        window.map_or(0, |(_, offset)| *offset)
    }

    fn advance(&self, place: &mut [i64], axes: &[Axis]) {
        for (index, (window, _)) in (self.first..).zip(&self.windows) {
            place[index] += axes[index].step;
            if place[index] < window.end {
                return;
            }
            place[index] = window.start;
        }
        let images = axes.len() - 1;
        place[images] += axes[images].step;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::bytes::ByteSet;

    fn numbers<T>(list: &str, parse: impl Fn(&str) -> T) -> Vec<T> {
        list.split(',').filter(|item| *item != "-").map(parse).collect()
    }

    fn spans(list: &str) -> ByteSet {
        let span =
            |text: &str| text.split_once('-').map(|(start, end)| (start.parse(), end.parse())).unwrap();
        ByteSet::new(numbers(list, |text| Span { start: span(text).0.unwrap(), end: span(text).1.unwrap() }))
    }

    #[test]
    fn boxes_touch_the_bytes_that_a_gpu_did() {
        for line in include_str!("../../../tests/fixtures/tensor_boxes.txt").lines() {
            let [way, mode, im2col, at, map, global, shared] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            let tile = TiledBox::decode(&TensorBox {
                id: 0,
                map: numbers(map, |word| u32::from_str_radix(word, 16).unwrap().to_le_bytes()).concat(),
                coordinates: numbers(at, |number| number.parse().unwrap()),
                mode: mode.parse().unwrap(),
                im2col: im2col.parse().unwrap(),
            });
            let tile = tile.expect(line);
            let (global, shared) = (spans(global), spans(shared));
            assert_eq!(ByteSet::new(tile.rows()), global, "{line}");
            assert_eq!(tile.hull(), global.spans().iter().copied().fold(Span::NONE, Span::hull), "{line}");
            assert_eq!(ByteSet::new(tile.shared_rows(0, way == "store")), shared, "{line}");

            let moved: u64 = shared.spans().iter().map(|span| span.len()).sum();
            if way == "load" {
                assert_eq!(tile.bytes(), moved, "{line}");
                assert!(!tile.is_dense() || shared.spans() == [Span::new(0, moved)], "{line}");
            } else {
                assert_eq!(tile.is_clipped(), moved < tile.bytes(), "{line}");
            }
        }
    }
}
