//! Global memory within a launch.
//!
//! Replaying every global access would cost far more than all else, so the bytes are narrowed down
//! first. Those that one thread writes and another touches are *contested*. Only they are replayed.

mod claims;
mod cross;
mod extents;
mod heap;
mod in_place;
mod inspect;
mod watch;

pub use claims::{Claims, Contested};
pub use cross::contest;
pub use extents::{Adder, Extent, Sums};
pub use heap::HeapCall;
pub use in_place::Unfinished;
pub use inspect::{Details, Questions, inspect};
pub use watch::Watch;
