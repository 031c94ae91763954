//! The checks of the host's work that need no order: memory and failed calls.

pub mod api;
pub mod initial;
pub mod memory;
