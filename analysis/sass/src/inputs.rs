//! The facts about a launch that code can read, and where it finds them.
//!
//! The driver puts the dimensions and the parameters in constant bank 0, and the indices are special
//! registers. Any other place is unknown, as is the shape of the cluster from sm_100 on.

/// Longer parameter lists may be laid out differently in the constant bank.
const MAX_PARAMS: usize = 4096;

/// What is known about one thread of one launch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Env<'a> {
    /// For a uniform instruction any active lane will do.
    pub thread: [u32; 3],
    pub block: [u32; 3],
    pub block_dim: [u32; 3],
    pub grid_dim: [u32; 3],
    pub cluster_dim: [u32; 3],
    pub cluster_rank: u32,
    /// The kernel's parameters as they lie in the constant bank. It may be empty.
    pub params: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Thread(usize),
    Block(usize),
    BlockDim(usize),
    GridDim(usize),
    ClusterDim(usize),
    ClusterSize,
    ClusterRank,
    /// The word at this offset in the parameters, which is a multiple of 4.
    Param(usize),
}

impl Input {
    pub fn read(self, env: &Env) -> Option<u32> {
        match self {
            Input::Thread(axis) => env.thread.get(axis).copied(),
            Input::Block(axis) => env.block.get(axis).copied(),
            Input::BlockDim(axis) => env.block_dim.get(axis).copied(),
            Input::GridDim(axis) => env.grid_dim.get(axis).copied(),
            Input::ClusterDim(axis) => env.cluster_dim.get(axis).copied(),
            Input::ClusterSize => env.cluster_dim.into_iter().reduce(u32::wrapping_mul),
            Input::ClusterRank => Some(env.cluster_rank),
            Input::Param(_) if env.params.len() > MAX_PARAMS => None,
            Input::Param(offset) => {
                let rest = env.params.get(offset..).filter(|rest| !rest.is_empty())?;
                Some(u32::from_le_bytes(std::array::from_fn(|n| rest.get(n).copied().unwrap_or(0))))
            }
        }
    }
}

pub fn special_register(number: usize) -> Option<Input> {
    match number {
        0x21..=0x23 => Some(Input::Thread(number - 0x21)),
        0x25..=0x27 => Some(Input::Block(number - 0x25)),
        0x88 => Some(Input::ClusterRank),
        _ => None,
    }
}

/// Where the parameters start in constant bank 0.
pub fn params_offset(arch: u32) -> Option<usize> {
    match arch {
        70..90 => Some(0x160),
        90 => Some(0x210),
        100..130 => Some(0x380),
        _ => None,
    }
}

/// The word at `offset` in a constant bank.
pub fn constant(arch: u32, bank: u32, offset: usize) -> Option<Input> {
    let params = params_offset(arch)?;
    let (block, grid) = if arch < 100 { (0, 0xc) } else { (0x360, 0x370) };
    match offset {
        _ if bank != 0 || !offset.is_multiple_of(4) => None,
        _ if offset >= params => Some(Input::Param(offset - params)),
        _ if (block..block + 12).contains(&offset) => Some(Input::BlockDim((offset - block) / 4)),
        _ if (grid..grid + 12).contains(&offset) => Some(Input::GridDim((offset - grid) / 4)),
        0x144..0x150 if arch == 90 => Some(Input::ClusterDim((offset - 0x144) / 4)),
        0x188 if arch == 90 => Some(Input::ClusterSize),
        _ => None,
    }
}

impl Env<'_> {
    /// The threads of this thread's warp.
    pub(crate) fn warp(&self) -> impl Iterator<Item = [u32; 3]> {
        let ([width, height, depth], [x, y, z]) = (
            self.block_dim.map(|n| u64::from(n.clamp(1, 1024))),
            self.thread.map(|n| u64::from(n.min(1024))),
        );
        let first = (x + width * (y + height * z)) / 32 * 32;
        (first..(first + 32).min(width * height * depth))
            .map(move |n| [n % width, n / width % height, n / width / height].map(|n| n as u32))
    }
}
