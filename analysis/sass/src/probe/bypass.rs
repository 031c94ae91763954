//! Takes a function's trampolines out of its path, so that it runs at its own speed.

use super::END_COLLECTIVE;
use super::trampoline::decode;
use crate::{Code, INSTRUCTION_BYTES, offset_of};

impl Code {
    /// Given this function as it lies `patched` in device memory, returns it with its own instructions in place of the
    /// jumps to trampolines. The loader has edited those at the offsets in `relocated`, so they stay patched.
    ///
    /// Any mixture of the two is a valid function, so one may be written over the other while it runs. That is why
    /// collective sections stay as they are: a probe's edits there depend on one another.
    pub fn bypassing(&self, patched: &[u8], relocated: &[u32]) -> Vec<u8> {
        let mut bypassed = patched.to_vec();
        let mut is_collective = false;
        let words = bypassed.as_chunks_mut::<INSTRUCTION_BYTES>().0;
        for (at, word) in words.iter_mut().enumerate().take(self.len()) {
            let own = self.instruction(at);
            is_collective |= own.opens_collective();
            let is_jump = decode(u128::from_le_bytes(*word)).absolute_target().is_some();
            if is_jump && !is_collective && !relocated.contains(&offset_of(at)) {
                *word = own.word.to_le_bytes();
            }
            is_collective &= own.operation() != END_COLLECTIVE;
        }
        bypassed
    }
}
