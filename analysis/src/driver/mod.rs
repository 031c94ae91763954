//! Runs the passes over a trace, and puts their results together.

mod host;
mod report;
pub mod scan;
pub mod shard;
pub mod summarise;
