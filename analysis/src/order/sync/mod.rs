//! The synchronisation primitives. Each owns its state, and works on the clocks of [`Threads`](super::Threads).

pub mod cluster_barrier;
pub mod commit_groups;
pub mod mbarrier;
pub mod named_barrier;
pub mod release_acquire;
pub mod syncwarp;
pub mod wgmma;
