//! The bytes that a copy or a memset touches.

use warptrace_schema::Direction;

use super::{Row, Tables};
use crate::trace::Class;
use crate::trace::bytes::Span;

/// Of a copy or memset with gaps between its rows, only this many rows are checked.
const MAX_ROWS: u64 = 1 << 22;

/// Rows of equal length, in slices.
#[derive(Clone, Copy)]
pub struct Pitched {
    /// The first row.
    pub first: Span,
    /// The count and the stride of rows, and of slices.
    pub steps: [(u64, u64); 2],
    /// Whether they are read or written.
    pub class: Class,
}

impl Pitched {
    /// From the first byte to the last.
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

    /// Its bytes, as one span if they have no gaps.
    pub fn spans(self) -> Vec<Span> {
        if self.is_dense() { vec![self.hull()] } else { self.rows().collect() }
    }

    /// Its rows, slice by slice.
    pub fn rows(self) -> impl Iterator<Item = Span> {
        let [(rows, pitch), (slices, slice)] = self.steps.map(|(count, stride)| (count.max(1), stride));
        let offset = move |index: u64| {
            (index / rows).saturating_mul(slice).saturating_add((index % rows).saturating_mul(pitch))
        };
        (0..rows.saturating_mul(slices).min(MAX_ROWS))
            .map(move |index| Span::new(self.first.start.saturating_add(offset(index)), self.first.len()))
    }
}

impl Tables {
    /// For each of [`Self::operands`], whether the call says that it is on the device.
    pub(crate) fn on_device(&self, row: Row) -> [bool; 2] {
        let Row::Memcpy(index) = row else { return [true; 2] };
        match self.memcpys[index].direction {
            Direction::DeviceToDevice => [true, true],
            Direction::HostToDevice => [false, true],
            Direction::DeviceToHost => [true, false],
            Direction::HostToHost | Direction::Unknown => [false, false],
        }
    }

    /// Whether a copy touches more than its [`Self::operands`]: an array that has no address, or slices whose places are
    /// not known.
    pub(crate) fn has_unknown_bytes(&self, row: Row) -> bool {
        let Row::Memcpy(index) = row else { return false };
        let copy = &self.memcpys[index];
        let lacks_slices = copy.depth > 1 && (copy.src_slice_height == 0 || copy.dst_slice_height == 0);
        lacks_slices || copy.src_address == 0 || copy.dst_address == 0
    }

    /// What a copy or memset reads and writes. Where the distance between slices is not known, only
    /// the first is certain.
    pub fn operands(&self, row: Row) -> Vec<Pitched> {
        match row {
            Row::Memcpy(index) => {
                let copy = &self.memcpys[index];
                let side = |address, pitch: u64, slice_height: u64, class| {
                    let slices =
                        (if slice_height == 0 { 1 } else { copy.depth }, pitch.saturating_mul(slice_height));
                    let width = if address == 0 {
                        0
                    } else if copy.height > 1 || copy.depth > 1 {
                        copy.width
                    } else {
                        copy.size
                    };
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
