//! Happens-before, under the PTX memory model. It knows no rule.
//!
//! A [`Replay`] runs one cluster's operations and keeps a vector clock for each thread. Lanes are separate threads.
//! An asynchronous operation is an actor of its own, which touches its bytes from its issue to the wait or phase
//! that covers it. Each primitive in [`sync`] owns its state and speaks to the same clocks. An [`Observer`] is shown
//! every access to one memory, and is told what happens at barriers. [`host`] orders launches and copies.
//!
//! Where a trace cannot tell whether two operations were ordered, one of the [`assumptions`] says that they were.
//! So the replay errs towards missing a race, and counts where it may have.

mod access;
pub mod assumptions;
mod caveats;
mod clock;
pub mod host;
mod observer;
mod replay;
mod schedule;
pub mod sync;
mod threads;
mod touch;
mod warp;

pub use access::{Access, Agent, Strength, Touch};
pub use caveats::{Caveats, Notes, Subject};
pub use clock::{Actor, Clock, Epoch, View};
pub use observer::{MbarrierNotice, Notice, Observer, StrongRead, StrongWrite};
pub use replay::{Order, Replay, Scratch};
pub use schedule::Pending;
pub use threads::{Threads, Use};
pub use warp::{Past, Warp};
