//! Orders one process's launches, copies, memsets and frees as CUDA's documentation does. `docs/streams.md` has the
//! model. Where it cites a section, that is of the CUDA Driver API's manual unless it names another.
//!
//! An edge that the documentation does not promise carries its [`Assumption`](super::assumptions::Assumption), and can
//! be left out. One thing is taken as it came: the order of two threads' calls on one stream.

mod builder;
mod copies;
mod dag;
pub mod dependent_launch;
mod graphs;
pub mod handover;
mod launches;
mod signals;
mod stages;
mod streams;

pub use builder::{Launches, order};
pub use dag::{Clocks, Order, StepId};
pub use signals::satisfies;

use crate::trace::host::{Item, NodeHandle};

/// Something that touches memory on the GPU's side, or waits for it.
#[derive(Clone, Copy)]
pub struct Work {
    pub item: Item,
    /// That of `item` among the host's rows.
    pub position: usize,
    pub stream: StreamName,
    pub part: Part,
    /// For a copy or memset, whether each operand lies in memory that the GPU can reach.
    pub reachable: [bool; 2],
    /// The outermost conditional node in whose body it lies.
    pub conditional: Option<NodeHandle>,
}

/// A launch or a copy whose parts are ordered differently is one piece of work for each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Whole,
    /// What a dependent launch does before `griddepcontrol.wait`.
    Early,
    /// What it does behind a wait that may cover it.
    AssumedLate,
    /// The read of a copy whose source is not read in stream order, and its write.
    Source,
    Destination,
    /// A stream's wait that no stream's write is known to end.
    Wait,
    /// Something that is only compared with the work before it, and that nothing comes after: the CPU's own access, or a
    /// pool taking bytes back.
    Probe,
}

/// How a finding names a stream.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum StreamName {
    /// No stream: the calling thread does it.
    Host,
    Legacy,
    #[default]
    PerThread,
    /// Counted from 1 among the streams that the program made.
    Made {
        number: u32,
        blocking: bool,
    },
}
