//! The bytes that a copy or a memset touches.

use super::{Row, Tables};
use crate::trace::Class;
use crate::trace::bytes::Span;

/// Of a copy or memset with gaps between its rows, only this many rows are checked.
const MAX_ROWS: u64 = 1 << 22;

/// Rows of equal length, in slices.
#[derive(Clone, Copy)]
pub struct Pitched {
    pub first: Span,
    /// The count and the stride of rows, and of slices.
    pub steps: [(u64, u64); 2],
    pub class: Class,
}

impl Pitched {
    pub fn hull(self) -> Span {
        let reach = self.steps.iter().fold(0u64, |reach, (count, stride)| {
            reach.saturating_add(count.saturating_sub(1).saturating_mul(*stride))
        });
        if self.first.is_empty() {
            Span::NONE
        } else {
            Span { end: self.first.end.saturating_add(reach), ..self.first }
        }
    }

    fn is_dense(self) -> bool {
        let [(rows, pitch), (slices, slice)] = self.steps;
        (rows <= 1 || pitch == self.first.len())
            && (slices <= 1 || slice == rows.max(1).saturating_mul(self.first.len()))
    }

    /// Whether [`Self::spans`] leaves rows out.
    pub fn is_too_long(self) -> bool {
        !self.is_dense() && self.steps[0].0.max(1).saturating_mul(self.steps[1].0.max(1)) > MAX_ROWS
    }

    pub fn spans(self) -> Vec<Span> {
        let [(rows, pitch), (slices, slice)] = self.steps.map(|(count, stride)| (count.max(1), stride));
        if self.is_dense() {
            return vec![self.hull()];
        }
        let offset = |index: u64| {
            (index / rows).saturating_mul(slice).saturating_add((index % rows).saturating_mul(pitch))
        };
        (0..rows.saturating_mul(slices).min(MAX_ROWS))
            .map(|index| Span::new(self.first.start.saturating_add(offset(index)), self.first.len()))
            .collect()
    }
}

impl Tables {
    /// What a copy or memset reads and writes. Where the distance between slices is not known, only
    /// the first is certain.
    pub(crate) fn operands(&self, row: Row) -> Vec<Pitched> {
        match row {
            Row::Memcpy(index) => {
                let copy = &self.memcpys[index];
                let side = |address, pitch: u64, slice_height: u64, class| {
                    let slices =
                        (if slice_height == 0 { 1 } else { copy.depth }, pitch.saturating_mul(slice_height));
                    let width = if copy.height > 1 || copy.depth > 1 { copy.width } else { copy.size };
                    Pitched { first: Span::new(address, width), steps: [(copy.height, pitch), slices], class }
                };
                vec![
                    side(copy.src_address, copy.src_pitch, copy.src_slice_height, Class::Read),
                    side(copy.dst_address, copy.dst_pitch, copy.dst_slice_height, Class::Write),
                ]
            }
            Row::Memset(index) => {
                let set = &self.memsets[index];
                let first = Span::new(set.address, set.width.saturating_mul(set.element_size.into()));
                vec![Pitched { first, steps: [(set.height, set.pitch), (1, 0)], class: Class::Write }]
            }
            _ => Vec::new(),
        }
    }
}
