//! Which bytes of its parameters a kernel's code can load.
//!
//! The rest are padding and unused fields, which hold whatever lay in the host's memory. A parameter whose address
//! is taken, such as a tensor map, counts only as far as it is loaded from the constant bank too.

use std::ops::Range;

use crate::inputs::params_offset;
use crate::instruction::{Instruction, Operand};
use crate::{Code, Op};

/// The last of the operations that can have a constant for an operand.
const LAST_ARITHMETIC: u32 = 0x113;

/// The bytes of a kernel's parameters that its code can load.
#[derive(Clone, Debug, Default)]
pub struct LoadedParams(Vec<Range<usize>>);

impl LoadedParams {
    /// Whether the code picks among them at run time.
    pub fn is_indexed(&self) -> bool {
        self.0.iter().any(|loaded| loaded.end > u32::MAX as usize)
    }

    /// Sets all other bytes to zero.
    pub fn clear_the_rest(&self, params: &mut [u8]) {
        let length = params.len();
        let mut kept_until = 0;
        for loaded in &self.0 {
            params[kept_until.min(length)..loaded.start.max(kept_until).min(length)].fill(0);
            kept_until = kept_until.max(loaded.end);
        }
        params[kept_until.min(length)..].fill(0);
    }
}

impl Instruction {
    /// The bytes of constant bank 0 that it may read. A load with an index can reach all that follow its offset.
    fn constant_bytes(self) -> Option<Range<usize>> {
        let span = |offset: u32, size: usize| offset as usize..(offset as usize).saturating_add(size);
        if let Some((offset, is_indexed)) = self.constant_load() {
            let has_index = is_indexed && self.register(self.files().0, 24).is_some();
            let size =
                if has_index { usize::MAX } else { [1, 1, 2, 2, 4, 8, 16, 16][self.field(73, 3) as usize] };
            return (self.field(54, 5) == 0).then(|| span(offset, size));
        }
        // Before sm_90 these name their handle's place in the bank in a way of their own.
        if self.arch < 90 && matches!(self.op(), Op::Texture | Op::Surface { .. }) {
            return Some(span(0, usize::MAX));
        }
        let size = match self.operation() {
            // IMAD.WIDE and IMAD.HI, whose third source is wide; then double precision and its conversions.
            0x025 | 0x027 if self.form() == 3 => 8,
            0x028..=0x02b | 0x110..=LAST_ARITHMETIC => 8,
            ..=LAST_ARITHMETIC => 4,
            _ => return None,
        };
        self.sources().iter().find_map(|source| match source.operand {
            Operand::Constant { bank: 0, offset } => Some(span(offset, size)),
            _ => None,
        })
    }
}

impl Code {
    /// The bytes of its parameters that this kernel can load. On an architecture that is not known, there are none.
    pub fn loaded_params(&self) -> LoadedParams {
        let Some(first) = params_offset(self.arch) else { return LoadedParams::default() };
        let reads = (0..self.len()).filter_map(|at| self.instruction(at).constant_bytes());
        let mut loaded: Vec<_> =
            reads.map(|bytes| bytes.start.saturating_sub(first)..bytes.end.saturating_sub(first)).collect();
        loaded.sort_unstable_by_key(|bytes| (bytes.start, bytes.end));
        loaded.dedup();
        LoadedParams(loaded)
    }
}
