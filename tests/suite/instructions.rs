//! Rows of synthetic traces that need machine code of their own. The words are as nvcc 13.0 encodes them for sm_90.

use warptrace_schema::{Event, Kind, TensorBox, flags};

use crate::builder::{Builder, GLOBAL, GPU_SCOPE, Lanes, MEMBAR_GPU};

/// `LDS R2, [R0]`, and then `ISETP.NE P0, R2, RZ`, a `NOP`, and `@!P0 BRA` back to the load.
const POLL: u128 = 0x000e2200_00000800_00000000_00027984;
const SPIN: [u128; 3] =
    [0x001fda00_03f05270_000000ff_0200720c, 0x7918, 0x000fea00_0383ffff_fffffffc_00f08947];
/// `LDG R4, [R2]`, and `ATOMG.CAS RZ, [R2], R4, R5`.
const GUESS: u128 = 0x000ea200_0c1e1900_00000004_02047981;
const EXCHANGE: u128 = 0x004fe200_001ee105_00000004_02ff73a9;
/// `LDG.STRONG.SYS R2, [R6]` and `STG.STRONG.SYS [R6], R17`.
const VOLATILE_LOAD: u128 = 0x000ea200_0c1f5900_00000006_06027981;
const VOLATILE_STORE: u128 = 0x0101e200_0c115906_00000011_06007986;
const SYSTEM_SCOPE: u32 = 4;
/// `UTMACCTL.IV [UR4]`.
const ACQUIRE_MAP: u128 = 0x79b9;
/// `HGMMA.64x8x16.F32`, with both operands in shared memory.
const WGMMA: u128 = 0x000fe200_0c0008ff_00000000_041879f0;
/// A descriptor's strides, for an operand with no gaps: 128 bytes along K, and 256 between groups of rows.
const DENSE: u64 = 8 << 16 | 16 << 32;
/// The bits of an instruction that name the predicate that is always true. With none set, it is guarded by P0.
const ALWAYS: u128 = 7 << 12;

/// The bytes of the operands of [`Builder::wgmma`].
pub const A_BYTES: u32 = 2048;
pub const B_BYTES: u32 = 256;
pub const BOX_BYTES: u32 = 128;

impl Builder {
    /// Makes the last row one of the same instruction as the row before it.
    pub fn at_same_instruction(self) -> Self {
        let site = self.rows[self.rows.len() - 2].site;
        self.but(|row| row.site = site)
    }

    pub fn shuffle(self, by: Lanes) -> Self {
        self.row(by, Kind::Shuffle, Event::default())
    }

    /// An instruction that leaves no row, between two rows that mean nothing.
    pub fn unrecorded(self, by: Lanes, instruction: u128) -> Self {
        self.tick(by).instructions(by, &[instruction]).tick(by)
    }

    /// A fence under a condition, which the lanes may or may not have met.
    pub fn guarded_fence(self, by: Lanes) -> Self {
        self.unrecorded(by, MEMBAR_GPU & !ALWAYS)
    }

    /// A plain store with a fence right before it.
    pub fn fence_and_store(self, by: Lanes, address: u64) -> Self {
        self.tick(by).instructions(by, &[MEMBAR_GPU]).store(by, address)
    }

    /// A plain load of shared memory in a spin loop.
    pub fn poll(mut self, by: Lanes, address: u64) -> Self {
        let operand = self.operand(by, address, 4, |_| 0);
        self.row_at(by, POLL, Event { kind: Kind::SharedLoad, ..operand }).instructions(by, &SPIN)
    }

    /// A plain load of global memory, and a compare-and-swap that expects its value.
    pub fn guess_and_swap(mut self, by: Lanes, address: u64) -> Self {
        let operand = self.operand(by, address, 4, |_| 0);
        let guessed = self.row_at(by, GUESS, Event { kind: Kind::GlobalLoad, ..operand });
        guessed.row_at(by, EXCHANGE, Event { kind: Kind::GlobalAtomic, flags: GPU_SCOPE, ..operand })
    }

    pub fn volatile_load(mut self, by: Lanes, address: u64) -> Self {
        let operand = self.operand(by, address, 4, |_| 0);
        self.row_at(by, VOLATILE_LOAD, Event { kind: Kind::GlobalLoad, flags: SYSTEM_SCOPE, ..operand })
    }

    /// Compares the value of the volatile load before it.
    pub fn compare(self, by: Lanes) -> Self {
        self.instructions(by, &SPIN[..1])
    }

    /// A spin on a volatile word.
    pub fn volatile_poll(self, by: Lanes, address: u64) -> Self {
        self.volatile_load(by, address).instructions(by, &SPIN)
    }

    pub fn volatile_store(mut self, by: Lanes, address: u64) -> Self {
        let operand = self.operand(by, address, 4, |_| 0);
        self.row_at(by, VOLATILE_STORE, Event { kind: Kind::GlobalStore, flags: SYSTEM_SCOPE, ..operand })
    }

    /// Acquires a tensor map, which always lies at the same address, and loads [`BOX_BYTES`] through it from `tensor`.
    pub fn tensor_load(mut self, by: Lanes, to: u64, tensor: u64, barrier: u64) -> Self {
        // One dimension of bytes, and a box that is as long.
        let mut words = [0; 32];
        words[..2].copy_from_slice(&[tensor as u32, (tensor >> 32) as u32]);
        words[8] = BOX_BYTES - 1;
        words[13] = (BOX_BYTES - 1) << 24;
        let id = self.boxes.len() as u32 + 1;
        let map = words.map(u32::to_le_bytes).concat();
        self.boxes.push(TensorBox { id, map, coordinates: vec![0], mode: 0, im2col: 0 });
        let slot = 5 * GLOBAL;
        let load =
            Event { address: to, address2: slot, value: id, barrier: barrier as u32, ..Event::default() };
        self.row_at(
            by,
            ACQUIRE_MAP,
            Event { kind: Kind::TensorMapAcquire, address: slot, ..Event::default() },
        )
        .row(by, Kind::TensorLoad, load)
    }

    /// A `wgmma` by the four warps of a group in the first block, and its commit.
    pub fn wgmma(self, group: u32, a: u64, b: u64) -> Self {
        self.warps(0)[4 * group as usize..][..4].iter().fold(self, |this, &warp| {
            let [address, address2] = [a, b].map(|start| DENSE | start >> 4);
            let described = this.row_at(
                warp,
                WGMMA,
                Event { kind: Kind::WgmmaDescriptors, address, address2, ..Event::default() },
            );
            let operands = Event {
                address: a,
                size: A_BYTES,
                address2: b,
                value: B_BYTES,
                flags: flags::COMMITS,
                ..Event::default()
            };
            described.row(warp, Kind::Wgmma, operands).at_same_instruction()
        })
    }

    pub fn wgmma_wait(self, by: Lanes) -> Self {
        self.row(by, Kind::WgmmaWait, Event::default())
    }
}
