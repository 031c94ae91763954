//! The instructions that the replay cares about, named as in the PTX manual.
//!
//! An encoding that is not recognised is [`Op::Other`]. The compiler expresses several PTX operations with
//! the same instruction, and then the `Op` says what the machine does, which can be more than the source
//! asked for.

use crate::Code;
use crate::instruction::Instruction;

/// The set of threads that a fence or a strong access orders.
///
/// `.cta` compiles to `CTA` on a fence and to `SM` on an access; both are `Block`. `.cluster` compiles
/// exactly as `.gpu` does, so decoding never gives `Cluster`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Block,
    Cluster,
    Gpu,
    System,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `MEMBAR`: a fence, the release half of an access or an arrival, or the first half of a proxy fence.
    Fence(Scope),
    /// `CCTL.IVALL`: the acquire half of a fence, an access or a wait, at cluster scope or wider.
    Acquire,
    /// `FENCE.VIEW.ASYNC`. Of the forms of `fence.proxy.async`, only `.global` is not `shared`. The compiler
    /// also puts a shared one next to many an `mbarrier.init`.
    ProxyFence {
        shared: bool,
    },
    /// `UTMACMDFLUSH`: `cp.async.bulk.commit_group`.
    BulkCommit,
    /// `LDGDEPBAR`: `cp.async.commit_group`.
    CopyCommit,
    /// `UTMALDG`: a copy from global memory through a tensor map.
    TensorLoad,
    /// `UTMASTG`: a copy to global memory through a tensor map.
    TensorStore,
    /// `UTMAREDG`: a reduction into global memory through a tensor map.
    TensorReduce,
    /// `UTMACCTL.IV`: `fence.proxy.tensormap::generic.acquire`. The release form is an ordinary `Fence`.
    TensorMapAcquire,
    /// A fetch through a texture object. A query of its size is `Other`.
    Texture,
    /// A load, store or reduction through a surface object.
    Surface {
        writes: bool,
    },
    /// A `tcgen05` multiply, copy, shift, load or store, from sm_100 on. Its commit has a callback, and is `Other`.
    TensorMemory,
    /// `ACQBULK`: `griddepcontrol.wait`.
    GridWait,
    /// `PREEXIT`: `griddepcontrol.launch_dependents`.
    GridTrigger,
    /// `BAR.ARV`.
    BarArrive,
    /// `BAR.SYNC`, `BAR.RED`.
    BarSync,
    /// `UCGABAR_ARV`. It releases only if a `Fence` comes just before it.
    ClusterArrive,
    /// `UCGABAR_WAIT`.
    ClusterWait,
    /// `SYNCS.EXCH`. Before sm_90, and on sm_100 and later when the address differs by thread, an init is a
    /// plain store and decodes as `Other`.
    MbarInit,
    /// Any form of `mbarrier.arrive` and `arrive_drop`, from sm_90 on. `expects` if it carries `expect_tx`.
    /// At block scope `.relaxed` and `.release` compile alike.
    MbarArrive {
        expects: bool,
    },
    /// `mbarrier.expect_tx` with no arrival.
    MbarExpect,
    /// `mbarrier.complete_tx`.
    MbarCompleteTx,
    /// `mbarrier.test_wait` or `try_wait`, from sm_90 on.
    MbarWait,
    /// `cp.async.mbarrier.arrive`. `counted` is the `.noinc` form, which uses up an expected arrival. Before
    /// sm_90 the two forms share an encoding and decode as `Other`.
    CopyArrive {
        counted: bool,
    },
    /// A global or generic load, store, atomic or reduction. A weak one has no scope.
    Access {
        scope: Option<Scope>,
    },
    /// `LDGSTS`: `cp.async`. `zero_fill` if it has a source size or `ignore-src`, so that it may read fewer
    /// bytes than it writes.
    CopyAsync {
        zero_fill: bool,
    },
    /// `wgmma.mma_async`, of any element type.
    Wgmma,
    /// `STSM`: `stmatrix`, of so many matrices.
    MatrixStore {
        matrices: u8,
    },
    Other,
}

/// How far the two halves of a proxy fence may lie apart, in instructions.
const FENCE_REACH: usize = 32;

impl Code {
    /// Whether the instruction at `offset` is a proxy fence that orders accesses to global memory.
    ///
    /// `fence.proxy.async` with no space is a shared one after a `MEMBAR` of GPU scope. The compiler makes the
    /// same of `.shared::cluster`, so that counts too.
    pub fn fences_global_proxy(&self, offset: u32) -> bool {
        match (self.op(offset), self.index(offset)) {
            (Op::ProxyFence { shared: false }, _) => true,
            (Op::ProxyFence { shared: true }, Some(at)) => {
                let earlier = std::iter::successors(Some(at), |&at| self.flow().only_predecessor(at));
                let mut ops = earlier.skip(1).take(FENCE_REACH).map(|at| self.instruction(at).op());
                let nearest = ops.find(|op| matches!(op, Op::Fence(_) | Op::ProxyFence { .. }));
                matches!(nearest, Some(Op::Fence(Scope::Gpu | Scope::System)))
            }
            _ => false,
        }
    }
}

impl Op {
    /// Whether it has no callback, and gets an event only in a function that the recorder has probed.
    pub fn needs_probe(self) -> bool {
        matches!(
            self,
            Op::TensorStore
                | Op::TensorReduce
                | Op::BulkCommit
                | Op::MbarExpect
                | Op::MbarCompleteTx
                | Op::TensorMapAcquire
        )
    }
}

impl Instruction {
    pub(crate) fn op(self) -> Op {
        match self.operation() {
            0x02d => Op::GridTrigger,
            0x02e => Op::GridWait,
            0x044 => Op::MatrixStore { matrices: 1 << self.field(72, 2).min(2) },
            0x11d => match self.field(77, 2) {
                1 => Op::BarArrive,
                0 | 2 => Op::BarSync,
                _ => Op::Other,
            },
            // TEX, TLD4, TLD and TXD, each with a bound and a bindless form.
            0x160 | 0x161 | 0x163 | 0x164 | 0x166 | 0x167 | 0x16c | 0x16d => Op::Texture,
            // SULD; then SUATOM, SUST and SURED.
            0x197..=0x19a => Op::Surface { writes: false },
            0x193..=0x196 | 0x19b..=0x1a0 => Op::Surface { writes: true },
            // LD, LDG, ST, STG, and the integer, floating-point and compare-and-swap atomics.
            0x180 | 0x181 | 0x185 | 0x186 | 0x18a | 0x18b | 0x18e | 0x1a2 | 0x1a3 | 0x1a6 | 0x1a8 | 0x1a9 => {
                Op::Access { scope: self.access_scope() }
            }
            // LDG and STG of 256 bits.
            0x17e | 0x17f if self.arch >= 100 => Op::Access { scope: self.access_scope() },
            0x18f if self.field(87, 4) == 4 && self.field(78, 3) == 0 => Op::Acquire,
            0x192 => Op::Fence(match self.field(76, 3) {
                0 | 1 | 6 => Scope::Block,
                2 => Scope::Gpu,
                _ => Scope::System,
            }),
            0x1a7 if self.form() == 2 => Op::MbarWait,
            0x1a7 if self.form() == 4 => match self.field(84, 3) {
                0 => Op::MbarArrive { expects: true },
                1 | 5 => Op::MbarArrive { expects: false },
                3 => Op::MbarExpect,
                4 => Op::MbarCompleteTx,
                // Mode 2 holds the phase open for a `cp.async.mbarrier.arrive` that is not counted.
                _ => Op::Other,
            },
            0x1ae => Op::CopyAsync { zero_fill: self.bit(82) || !self.condition(87).always() },
            0x1af => Op::CopyCommit,
            0x1b0 => match self.field(if self.arch >= 100 { 76 } else { 70 }, 2) {
                1 => Op::CopyArrive { counted: true },
                2 => Op::CopyArrive { counted: false },
                _ => Op::Other,
            },
            0x1b2 if self.form() == 2 => Op::MbarInit,
            0x1b4 => Op::TensorLoad,
            0x1b5 => Op::TensorStore,
            0x1b6 => Op::TensorReduce,
            0x1b7 => Op::BulkCommit,
            0x1b9 if !self.bit(82) => Op::TensorMapAcquire,
            0x1c6 if self.field(73, 1) == 0 => Op::ProxyFence { shared: !self.bit(72) },
            0x1c7 if self.form() == 4 => Op::ClusterArrive,
            0x1c7 if self.form() == 6 => Op::ClusterWait,
            // UTCSHIFT, UTCCP, UTC*MMA, STTM, LDTM
            0x1e6 | 0x1e7 | 0x1ea | 0x1ed | 0x1ee if self.arch >= 100 => Op::TensorMemory,
            0x1f0..=0x1f3 if self.arch == 90 => Op::Wgmma,
            _ => Op::Other,
        }
    }

    fn access_scope(self) -> Option<Scope> {
        if self.arch < 80 {
            let scopes = [Scope::Block, Scope::Block, Scope::Gpu, Scope::System];
            return self.bit(80).then_some(scopes[self.field(77, 2) as usize]);
        }
        match self.field(77, 4) {
            5 => Some(Scope::Block),
            6..=8 => Some(Scope::Gpu),
            10 | 12 => Some(Scope::System),
            _ => None,
        }
    }
}
