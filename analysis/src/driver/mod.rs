//! Runs the passes over a trace, and puts their results together.
//!
//! Each pass reads only the files that it needs:
//!
//! 1. [`summarise`] notes which global bytes each launch writes, and between which addresses each of its instructions
//!    stays. Meanwhile [`shared_replay`] checks the shared memory and barriers of each distinct cluster.
//! 2. [`exact_footprints`] looks closely at the instructions whose ranges overlap something.
//! 3. [`global_replay`] checks the launches in which threads do share global bytes.
//!
//! [`host`] orders the launches and copies, and compares their footprints. All else concerns one launch alone, so
//! ranges of launches can be analysed apart, as [`shard`]s.

mod exact_footprints;
mod extents;
pub mod follower;
mod global_replay;
mod host;
pub mod phases;
mod report;
mod scan;
pub mod shard;
mod shared_replay;
mod summarise;
mod timed_clusters;
mod whole_launches;
