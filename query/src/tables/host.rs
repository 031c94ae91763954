//! The view `host_accesses`, and the allocation that holds a byte.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use polars::prelude::*;
use rustc_hash::FxHashMap;
use warptrace_analysis::trace::host::{Lifetime, Lifetimes, Row, Tables};
use warptrace_analysis::trace::{LaunchId, Program};

/// The host's tables, with the analysis's record of when each allocation is there.
pub struct Memory {
    tables: Tables,
    lifetimes: Lifetimes,
    /// Each launch's position among the items of `tables`.
    positions: FxHashMap<LaunchId, usize>,
}

impl Memory {
    pub fn of(program: &Program) -> Result<Self> {
        let tables = Tables::load(&program.trace, &program.launches)?;
        let positions =
            tables.items.iter().zip(0..).filter_map(|(item, position)| Some((item.launch()?, position)));
        Ok(Self { lifetimes: Lifetimes::of(&tables), positions: positions.collect(), tables })
    }

    pub fn finder(&self) -> Finder<'_> {
        Finder { memory: self, launch: None, live: Vec::new() }
    }

    /// The `seq` of the row of `allocations` that made it.
    fn seq(&self, lifetime: &Lifetime) -> u64 {
        self.tables.items[lifetime.made].seq
    }

    /// One row for each run of bytes that a copy or memset reads or writes.
    pub fn accesses(&self) -> Result<DataFrame> {
        let mut rows = Vec::new();
        let mut memory = self.lifetimes.address_space();
        for (position, item) in self.tables.items.iter().enumerate() {
            let (kind, nvtx, test) = match item.row {
                Row::Memcpy(index) => {
                    ("memcpy", &self.tables.memcpys[index].nvtx, &self.tables.memcpys[index].test)
                }
                Row::Memset(index) => {
                    ("memset", &self.tables.memsets[index].nvtx, &self.tables.memsets[index].test)
                }
                _ => continue,
            };
            memory.advance_to(position);
            for operand in self.tables.operands(item.row) {
                ensure!(
                    !operand.is_too_long(),
                    "the {kind} with seq {} has too many rows to list them",
                    item.seq
                );
                let op = if operand.class.writes() { "write" } else { "read" };
                for bytes in operand.spans().into_iter().filter(|bytes| !bytes.is_empty()) {
                    let allocation = memory.holder(bytes.start).map(|lifetime| self.seq(lifetime));
                    rows.push((item, [kind, op, nvtx.as_str(), test.as_str()], bytes, allocation));
                }
            }
        }
        let texts = |place: usize| rows.iter().map(|row| row.1[place]).collect::<Vec<_>>();
        Ok(df!(
            "process" => rows.iter().map(|row| row.0.process).collect::<Vec<_>>(),
            "seq" => rows.iter().map(|row| row.0.seq).collect::<Vec<_>>(),
            "stream" => rows.iter().map(|row| row.0.stream).collect::<Vec<_>>(),
            "kind" => texts(0),
            "op" => texts(1),
            "address" => rows.iter().map(|row| row.2.start).collect::<Vec<_>>(),
            "size" => rows.iter().map(|row| row.2.len()).collect::<Vec<_>>(),
            "allocation" => rows.iter().map(|row| row.3).collect::<Vec<_>>(),
            "stack" => rows.iter().map(|row| (row.0.stack != 0).then_some(row.0.stack)).collect::<Vec<_>>(),
            "nvtx" => texts(2),
            "test" => texts(3),
        )?)
    }
}

/// Finds the allocations of one launch after another, in any order.
pub struct Finder<'a> {
    memory: &'a Memory,
    launch: Option<LaunchId>,
    /// Those that are there for that launch, by address and the outer first, each with the highest end so far.
    live: Vec<(&'a Lifetime, u64)>,
}

impl Finder<'_> {
    /// The `seq` of the innermost allocation that holds a byte when a launch is made.
    pub fn at_launch(&mut self, launch: LaunchId, address: u64) -> Option<u64> {
        if self.launch.replace(launch) != Some(launch) {
            let position = self.memory.positions[&launch];
            let process = self.memory.tables.items[position].process;
            let is_live = |lifetime: &&Lifetime| lifetime.process == process && lifetime.is_live_at(position);
            self.live =
                self.memory.lifetimes.all().iter().filter(is_live).map(|lifetime| (lifetime, 0)).collect();
            self.live.sort_by_key(|(lifetime, _)| (lifetime.bytes.start, Reverse(lifetime.bytes.end)));
            let mut highest = 0;
            for (lifetime, reach) in &mut self.live {
                highest = lifetime.bytes.end.max(highest);
                *reach = highest;
            }
        }
        let below = &self.live[..self.live.partition_point(|(lifetime, _)| lifetime.bytes.start <= address)];
        let mut near = below.iter().rev().take_while(|(_, reach)| *reach > address);
        near.find(|(lifetime, _)| lifetime.bytes.end > address).map(|(lifetime, _)| self.memory.seq(lifetime))
    }
}
