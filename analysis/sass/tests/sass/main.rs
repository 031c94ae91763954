//! Decodes kernels that are compiled at test time. It needs `nvcc` and `cuobjdump` with `nvdisasm` on `PATH`,
//! and no GPU.

mod between;
mod hostile;
mod listing;
mod operands;
mod polls;
mod probes;
mod toolkit;
mod values;
mod wgmma;
