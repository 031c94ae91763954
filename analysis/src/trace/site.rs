//! What the machine code says of an instruction that has rows.

use std::sync::OnceLock;

use warptrace_sass::{Code, Expr, Op, Scope, Wgmma};
use warptrace_schema as schema;

const INSTRUCTION_BYTES: u32 = 16;
/// How many instructions may lie between two that belong together.
const REACH: u32 = 8;
/// The same for an init and the `NOP` that is reported in its place, between which its count may be computed.
const INIT_REACH: u32 = 24;

/// Why a plain load may stand for a strong one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peek {
    /// It reads a flag in a spin loop.
    Poll,
    /// It guesses the value that a compare-and-swap then expects.
    Guess,
}

/// Which plain loads are decoded as strong. By default both kinds are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Strictness {
    /// Whether a [`Peek::Poll`] stays plain.
    pub plain_polls: bool,
    /// Whether a [`Peek::Guess`] stays plain.
    pub plain_guesses: bool,
}

/// An instruction that has rows.
pub struct Site {
    /// Its row of `sites`, in which `kernel` is a position in [`Program::kernels`](super::Program::kernels).
    pub row: schema::Site,
    /// What the machine code says that it is.
    pub op: Op,
    /// Set for a plain load that is decoded as strong.
    pub peek: Option<Peek>,
    /// For an atomic: whether it hands no value back.
    pub drops_result: bool,
    /// For an atomic: whether it ignores what it replaces, as the copy of a tensor map does.
    pub only_overwrites: bool,
    /// The same for sites with the same source lines, which the compiler has duplicated.
    pub place: u32,
    /// For a wait on commit groups: whether it waits for the writes of bulk stores, and not just for their reads.
    pub(super) awaits_writes: bool,
    /// For a proxy fence: whether it covers global memory.
    pub(super) fences_global: bool,
    /// For a bulk or tensor load: whether it goes to the blocks of a mask, which may be none.
    pub(super) multicasts: bool,
    /// For a shuffle in a butterfly reduction: the exclusive or of a lane's number and its partner's.
    pub(crate) butterfly: Option<u32>,
    barrier_operands: OnceLock<[Expr; 2]>,
    wgmma: OnceLock<Option<Wgmma>>,
}

impl Site {
    pub(super) fn new(row: schema::Site, place: u32, code: &Code, strictness: Strictness) -> Self {
        let offset = row.offset;
        let op = code.op(offset);
        let peek = if matches!(op, Op::Access { scope: Some(_) }) {
            None
        } else if !strictness.plain_polls && code.polls(offset) {
            Some(Peek::Poll)
        } else if !strictness.plain_guesses && code.feeds_exchange(offset) {
            Some(Peek::Guess)
        } else {
            None
        };
        // `cp.async.bulk.wait_group` without `.read` compiles to the wait and then a cache invalidation.
        let next_op =
            following(offset, REACH).skip(1).map(|offset| code.op(offset)).find(|&op| op != Op::Other);
        Self {
            row,
            op,
            peek,
            drops_result: code.drops_result(offset),
            only_overwrites: code.only_overwrites(offset),
            place,
            awaits_writes: next_op == Some(Op::Acquire),
            fences_global: code.fences_global_proxy(offset),
            multicasts: code.multicasts(offset),
            butterfly: code.butterfly_reduction(offset),
            barrier_operands: OnceLock::new(),
            wgmma: OnceLock::new(),
        }
    }

    /// The scope of a strong access, from the code.
    pub(super) fn scope(&self) -> Option<Scope> {
        if let Op::Access { scope } = self.op { scope } else { None }
    }

    /// The count and the parity of an `mbarrier.init`, or the bytes of an `expect_tx` twice.
    pub(super) fn barrier_operands(&self, code: &Code) -> &[Expr; 2] {
        let offset = self.row.offset;
        self.barrier_operands.get_or_init(|| match self.op {
            Op::MbarArrive { .. } => [(); 2].map(|()| code.expected_bytes(offset)),
            _ => {
                // Some compilers mark a `NOP` just before the instruction as the init.
                let init = following(offset, INIT_REACH).find(|&offset| code.op(offset) == Op::MbarInit);
                [code.initial_count(init.unwrap_or(offset)), code.initial_parity(init.unwrap_or(offset))]
            }
        })
    }

    /// The layouts of a `wgmma`'s operands, as far as the code shows them.
    pub(super) fn wgmma(&self, code: &Code) -> Option<Wgmma> {
        *self.wgmma.get_or_init(|| code.wgmma(self.row.offset))
    }
}

/// An offset, and those of the next few instructions.
fn following(offset: u32, reach: u32) -> impl Iterator<Item = u32> {
    (0..reach).map(move |step| offset.saturating_add(INSTRUCTION_BYTES * step))
}
