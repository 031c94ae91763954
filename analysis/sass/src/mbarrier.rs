//! The operands of mbarrier instructions that the callbacks leave out.
//!
//! An init writes the barrier's whole 64-bit state, with the count packed into both words. The count is
//! known only if the two agree, so a store of anything else gives "unknown".

use crate::bits::Binary::{Add, And, Equal, Multiply, ShiftRight};
use crate::instruction::File;
use crate::slice::Slice;
use crate::value::Node;
use crate::{Code, Expr, Op};

const COUNT_MASK: u32 = (1 << 20) - 1;

impl Code {
    /// The arrival count that the `mbarrier.init` at `offset` sets. The instruction is an [`Op::MbarInit`],
    /// or the 64-bit shared store that stands for one.
    pub fn initial_count(&self, offset: u32) -> Expr {
        self.initial_state(offset, false)
    }

    /// The parity of the phase in which that init leaves the barrier. Compilers make it 0, but code that is
    /// written by hand may not.
    pub fn initial_parity(&self, offset: u32) -> Expr {
        self.initial_state(offset, true)
    }

    fn initial_state(&self, offset: u32, parity: bool) -> Expr {
        let Some(at) = self.index(offset) else { return Expr::unknown() };
        let instruction = self.instruction(at);
        let is_store = instruction.operation() == 0x188 && instruction.field(73, 3) == 5;
        let state = instruction.register(if is_store { File::General } else { File::Uniform }, 32);
        let Some(state) = state.filter(|_| is_store || instruction.op() == Op::MbarInit) else {
            return Expr::unknown();
        };

        let mut slice = Slice::new(self);
        let words = [0, 1].map(|n| slice.used(Some(state.plus(n)), at));
        let mut graph = slice.finish(true);
        if parity {
            let phase =
                if self.arch >= 90 { graph.with(ShiftRight, words[1], 31) } else { graph.constant(0) };
            return Expr::new(graph, phase);
        }
        // Each word holds the negated count: shifted left from sm_90 on, and plus a bias before.
        let [low, high] = [(words[0], 1, 1 << 30), (words[1], 11, 1 << 31)].map(|(word, shift, bias)| {
            let negated = if self.arch >= 90 { graph.with(ShiftRight, word, shift) } else { word };
            let count = graph.with(Multiply, negated, u32::MAX);
            if self.arch >= 90 { graph.with(And, count, COUNT_MASK) } else { graph.with(Add, count, bias) }
        });
        let (agree, unknown) = (graph.binary(Equal, low, high), graph.fresh(Node::UnknownWord));
        let count = graph.select(agree, low, unknown);
        Expr::new(graph, count)
    }

    /// The bytes of the `expect_tx` or `complete_tx` at `offset`: an [`Op::MbarArrive`] that expects, an
    /// [`Op::MbarExpect`] or an [`Op::MbarCompleteTx`].
    pub fn expected_bytes(&self, offset: u32) -> Expr {
        let has_bytes =
            matches!(self.op(offset), Op::MbarArrive { expects: true } | Op::MbarExpect | Op::MbarCompleteTx);
        let Some(at) = self.index(offset).filter(|_| has_bytes) else { return Expr::unknown() };
        let mut slice = Slice::new(self);
        let bytes = slice.used(self.instruction(at).register(File::General, 32), at);
        Expr::new(slice.finish(true), bytes)
    }
}
