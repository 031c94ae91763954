//! Happens-before. It knows no rule.

pub mod assumptions;
mod caveats;
pub mod host;

pub use caveats::{Caveats, Subject};
