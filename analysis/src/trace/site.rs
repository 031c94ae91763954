//! What the machine code says of an instruction that has rows.

use std::sync::OnceLock;

use warptrace_sass::{Awaited, Code, Destinations, Expr, Op, Reduction, Scope, Wgmma};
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

/// What a thread does with the value of a strong read, if that shows the word to be more than data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watch {
    /// It waits for a value, or for its turn.
    Waits,
    /// It may act on the value in some other way.
    Reacts,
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
    /// Whether it is a `volatile` access to global memory, and no spin.
    pub(crate) is_volatile: bool,
    /// Whether it is a compare-and-swap.
    pub(crate) is_exchange: bool,
    /// The same for sites with the same source lines, which the compiler has duplicated.
    pub place: u32,
    /// For a wait on commit groups: whether it waits for the writes of bulk stores, and not just for their reads.
    pub(super) awaits_writes: bool,
    /// For a proxy fence: whether it covers global memory.
    pub(super) fences_global: bool,
    /// For a bulk or tensor load: whether it goes to the blocks of a mask, which may be none.
    pub(super) multicasts: bool,
    /// For a shuffle: the step of a reduction that it is.
    pub(crate) reduction: Option<Reduction>,
    barrier_operands: OnceLock<[Expr; 2]>,
    wgmma: OnceLock<Option<Wgmma>>,
    watch: OnceLock<Option<Watch>>,
    increment: OnceLock<Option<u32>>,
    awaited: OnceLock<Option<Awaited>>,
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
        Self {
            row,
            op,
            peek,
            drops_result: code.drops_result(offset),
            only_overwrites: code.only_overwrites(offset),
            place,
            is_volatile: code.is_volatile(offset) && !spins_or_acquires(code, offset),
            is_exchange: code.is_exchange(offset),
            // `cp.async.bulk.wait_group` without `.read` compiles to the wait and then an acquire.
            awaits_writes: precedes_acquire(code, offset),
            fences_global: code.fences_global_proxy(offset),
            multicasts: code.multicasts(offset),
            reduction: code.reduction(offset),
            barrier_operands: OnceLock::new(),
            wgmma: OnceLock::new(),
            watch: OnceLock::new(),
            increment: OnceLock::new(),
            awaited: OnceLock::new(),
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

    /// For a strong access.
    pub(super) fn watch(&self, code: &Code) -> Option<Watch> {
        let offset = self.row.offset;
        *self.watch.get_or_init(|| {
            if spins_or_acquires(code, offset) {
                return Some(Watch::Waits);
            }
            let Destinations { compared, kept, elsewhere } = code.destinations(offset);
            let is_atomic = code.is_atomic(offset);
            if is_atomic && compared && !kept && !elsewhere {
                Some(Watch::Waits)
            } else {
                (compared || kept || (is_atomic && elsewhere)).then_some(Watch::Reacts)
            }
        })
    }

    /// For a strong write.
    pub(super) fn increment(&self, code: &Code) -> Option<u32> {
        *self.increment.get_or_init(|| code.increment(self.row.offset))
    }

    /// For a strong read.
    pub(super) fn awaited(&self, code: &Code) -> Option<&Awaited> {
        self.awaited.get_or_init(|| code.awaited(self.row.offset)).as_ref()
    }
}

/// Whether an instruction is the first half of an acquire, whose second half is a cache invalidation.
fn precedes_acquire(code: &Code, offset: u32) -> bool {
    let mut ops = following(offset, REACH).skip(1).map(|offset| code.op(offset));
    ops.find(|&op| op != Op::Other) == Some(Op::Acquire)
}

fn spins_or_acquires(code: &Code, offset: u32) -> bool {
    code.polls(offset) || code.feeds_exchange(offset) || precedes_acquire(code, offset)
}

/// An offset, and those of the next few instructions.
fn following(offset: u32, reach: u32) -> impl Iterator<Item = u32> {
    (0..reach).map(move |step| offset.saturating_add(INSTRUCTION_BYTES * step))
}
