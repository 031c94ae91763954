//! The host's tables, with their rows in the order in which things were asked for.

pub(crate) mod calls;
mod ids;
mod lifetimes;
mod neighbourhood;
mod pitched;
mod resources;

use std::ops::Range;

pub(crate) use calls::Calls;
pub use ids::*;
pub use lifetimes::{AddressSpace, End, Lifetime, Lifetimes};
pub(crate) use neighbourhood::{Neighbourhood, Region, Stray, padded};
pub use pitched::Pitched;
pub(crate) use resources::{Resources, Through};
use warptrace_schema::{Allocation, GraphEdge, HostEvent, Launch, Memcpy, Memset, Result, Trace};

use super::LaunchId;

/// The words of a launch's parameters, any of which may be a pointer.
pub(crate) fn pointers(params: &[u8]) -> impl Iterator<Item = u64> {
    params.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}

/// A position in one of the tables.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Row {
    Launch(usize),
    Memcpy(usize),
    Memset(usize),
    Allocation(usize),
    Event(usize),
}

/// A row, with the columns that all these tables have.
#[derive(Clone, Copy)]
pub struct Item {
    pub process: u32,
    pub seq: u64,
    pub call: u64,
    pub stack: u32,
    pub context: u64,
    pub stream: u64,
    pub node: u64,
    pub row: Row,
}

impl Item {
    /// Its place in the order.
    pub fn when(&self) -> (u32, u64) {
        (self.process, self.seq)
    }

    /// Its launch, if it is one.
    pub fn launch(&self) -> Option<LaunchId> {
        if let Row::Launch(index) = self.row { Some(LaunchId::at(index)) } else { None }
    }
}

/// All but the launches, which the caller keeps.
pub struct Tables {
    pub memcpys: Vec<Memcpy>,
    pub memsets: Vec<Memset>,
    pub allocations: Vec<Allocation>,
    pub events: Vec<HostEvent>,
    /// By process, graph and target.
    pub edges: Vec<GraphEdge>,
    /// In order.
    pub items: Vec<Item>,
}

impl Tables {
    /// `launches` are the trace's, in the order of their ids.
    pub fn load(trace: &Trace, launches: &[Launch]) -> Result<Self> {
        let mut tables = Self {
            memcpys: trace.table()?,
            memsets: trace.table()?,
            allocations: trace.table()?,
            events: trace.table()?,
            edges: trace.table()?,
            items: Vec::new(),
        };
        macro_rules! list {
            ($($rows:expr => $row:ident),+) => {$(
                tables.items.extend($rows.iter().enumerate().map(|(index, it)| Item {
                    process: it.process, seq: it.seq, call: it.call, stack: it.stack, context: it.context,
                    stream: it.stream, node: it.node, row: Row::$row(index),
                }));
            )+};
        }
        list!(launches => Launch, tables.memcpys => Memcpy, tables.memsets => Memset, tables.allocations => Allocation, tables.events => Event);
        tables.items.sort_by_key(Item::when);
        tables.edges.sort_by_key(|edge| (edge.process, edge.graph, edge.target));
        Ok(tables)
    }

    /// The positions in `items` of each process's rows.
    pub fn processes(&self) -> impl Iterator<Item = Range<usize>> {
        let processes = self.items.chunk_by(|a, b| a.process == b.process);
        processes.scan(0, |end, items| Some(std::mem::replace(end, *end + items.len())..*end))
    }

    /// The test and the NVTX ranges of a copy or a memset.
    pub fn setting(&self, item: &Item) -> Option<[&str; 2]> {
        match item.row {
            Row::Memcpy(index) => Some([&self.memcpys[index].test, &self.memcpys[index].nvtx]),
            Row::Memset(index) => Some([&self.memsets[index].test, &self.memsets[index].nvtx]),
            _ => None,
        }
    }

    /// An item's row of `host_events`, if it is one.
    pub fn event(&self, item: &Item) -> Option<&HostEvent> {
        if let Row::Event(index) = item.row { Some(&self.events[index]) } else { None }
    }
}
