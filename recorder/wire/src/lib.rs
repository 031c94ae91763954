//! What the injected library, the GPU and the record process say to each other.
//!
//! The record process makes all shared memory and hands it over a Unix socket. The library writes
//! [`Message`]s to a [`log`], and the GPU writes [`row`]s to [`rings`]. Neither is buffered in the user's
//! process, so whatever was written survives its death.

pub mod log;
mod message;
pub mod prefetch;
mod quota;
pub mod rings;
pub mod row;
mod shared;
pub mod socket;
pub mod tag;

pub use message::*;
pub use quota::{Quota, Tally};
pub use shared::Shared;

/// The environment variable that holds the path of the record process's socket.
pub const SOCKET_VARIABLE: &str = "WARPTRACE_SOCKET";
