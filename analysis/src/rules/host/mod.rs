//! The rules about the host's work.

pub mod api;
pub mod initial;
pub mod memory;
pub mod overruns;
pub mod races;
pub mod uploads;
