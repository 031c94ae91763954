//! The search for order between clusters.
//!
//! A vector clock with an entry for every block would not scale, so order is searched for pair by pair, backwards
//! from the later access. Say that block A stores `x`, fences and sets flag `f`; B reads `f`, fences and sets `g`; and C
//! reads `g`, fences and loads `x`. Is the store before the load?
//!
//! 1. The load's clock has acquired one read, of `g`. A has not written `g`, so that is no direct answer.
//! 2. The read's ticket says which writes of `g` it may have seen. B's is among them.
//! 3. The clock of B's write has seen a read of `f`. A has written `f`, early enough for that read's ticket, and the
//!    clock of A's write has the store before a fence. So the answer is yes.
//!
//! Nothing with a ticket below the store's can carry it, which bounds the search.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::between_clusters::Setting;
use super::counters::Counters;
use super::global_log::{GlobalLog, LoggedAccess, LoggedRead, LoggedWrite, ReadLine};
use super::pieces::{LINE, bits};
use crate::order::{Epoch, View};

/// A cluster's log, indexed for the search.
pub struct IndexedLog {
    /// Its writes are in the order of their addresses, and then of their numbers.
    pub log: GlobalLog,
    /// The reads that may have seen a release, in order, each with the greatest ticket of them so far.
    links: Vec<(ReadLine, u64)>,
    /// The places of all its reads, in the order of their lines.
    by_line: Vec<u32>,
}

/// An access, with its cluster's log.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub logged: &'a LoggedAccess,
    pub log: &'a IndexedLog,
}

/// The steps that a search may still take.
pub struct Budget(pub i64);

/// The releases of a launch.
pub struct FlagChains<'a> {
    /// By address, in the order of their tickets.
    releases: FxHashMap<u64, Vec<(&'a LoggedWrite, &'a IndexedLog)>>,
}

impl IndexedLog {
    pub fn index_all(setting: Setting, mut logs: Vec<GlobalLog>) -> Vec<Self> {
        logs.sort_unstable_by_key(|log| log.cluster);
        let counters = Counters::new(setting, &logs);
        let mut first_release = FxHashMap::<u64, u64>::default();
        for write in logs.iter().flat_map(|log| &log.writes).filter(|write| write.is_release()) {
            let first = first_release.entry(write.address).or_insert(write.ticket);
            *first = write.ticket.min(*first);
        }
        let is_link = |read: &LoggedRead| {
            !read.is_narrow && first_release.get(&read.address).is_some_and(|&first| first <= read.ticket)
        };
        let index = |mut log: GlobalLog| {
            log.writes.sort_by_key(|write| write.address);
            let mut links = Vec::<(ReadLine, u64)>::new();
            let mut greatest = 0;
            for read in log.reads.iter().flat_map(ReadLine::words).filter(is_link) {
                let ticket = counters.ticket_of(setting, log.cluster, &read);
                greatest = ticket.max(greatest);
                match links.last_mut() {
                    Some((last, _)) if (last.read.epoch, last.read.ticket) == (read.epoch, ticket) => {
                        last.add(read.address)
                    }
                    _ => links.push((ReadLine::new(LoggedRead { ticket, ..read }), greatest)),
                }
            }
            let mut by_line = Vec::from_iter(0..log.reads.len() as u32);
            by_line.sort_by_key(|&place| log.reads[place as usize].line());
            Self { links, by_line, log }
        };
        logs.into_par_iter().map(index).collect()
    }

    /// The links that a view of reads holds and that may have seen a ticket from `floor` on, newest first.
    pub fn links(&self, view: &View, floor: u64) -> impl Iterator<Item = LoggedRead> {
        let newest = if self.links.is_empty() { 0 } else { newest_read(view) };
        let links = &self.links[..self.links.partition_point(|(line, _)| line.read.epoch.time <= newest)];
        let recent =
            links.iter().rev().take_while(move |(_, greatest)| *greatest >= floor).map(|(line, _)| line);
        recent
            .filter(move |line| line.read.ticket >= floor && view.known(line.read.epoch).any())
            .flat_map(ReadLine::words)
    }
}

pub fn newest_read(view: &View) -> u32 {
    view.epochs().map(|epoch| epoch.time).max().unwrap_or(0)
}

impl<'a> Placed<'a> {
    /// Its cluster's later strong writes to an address, in order.
    pub fn later_writes(self, address: u64) -> impl Iterator<Item = &'a LoggedWrite> {
        let writes = &self.log.log.writes;
        let first = writes
            .partition_point(|write| (write.address, write.number) < (address, self.logged.writes_before));
        writes[first..].iter().take_while(move |write| write.address == address)
    }

    /// The ticket of a write that releases its `end` directly to a read.
    pub fn release_for(self, end: Epoch, read: &LoggedRead, budget: &mut Budget) -> Option<u64> {
        let mut writes = self.later_writes(read.address).inspect(|_| budget.0 -= 1);
        let release = writes
            .find(|write| write.ticket <= read.ticket && !write.is_narrow && write.clock.gpu.knows(end));
        release.map(|write| write.ticket)
    }

    /// Whether it comes after a read that may have seen `write`, a strong one.
    pub fn has_read(self, write: &LoggedAccess, budget: &mut Budget) -> bool {
        let bytes = write.bytes();
        self.reads_of(write, budget).any(|read| bytes >> (read.address % LINE) & 1 == 1)
    }

    /// Whether it comes after strong reads of all these bytes of `write`.
    pub fn has_read_all(self, write: &LoggedAccess, mut bytes: u128, budget: &mut Budget) -> bool {
        self.reads_of(write, budget).any(|read| {
            let offset = read.address % LINE;
            bytes &= !bits(offset, u64::from(read.size).clamp(1, LINE - offset));
            bytes == 0
        })
    }

    /// The strong reads of a write's line that it comes after, and that were late enough to see the write.
    fn reads_of(self, write: &LoggedAccess, budget: &mut Budget) -> impl Iterator<Item = LoggedRead> {
        let IndexedLog { log, by_line, .. } = self.log;
        let seen = &self.logged.clock.seen;
        let places = if seen.is_empty() { &[] } else { &by_line[..] };
        let end = places.partition_point(|&place| log.reads[place as usize].line() <= write.line);
        let lines = places[..end].iter().rev().map(|&place| &log.reads[place as usize]);
        lines
            .take_while(|line| line.line() == write.line)
            .inspect(|_| budget.0 -= 1)
            .filter(|ReadLine { read, .. }| {
                !read.is_narrow && read.ticket >= write.ticket && seen.known(read.epoch).any()
            })
            .flat_map(ReadLine::words)
    }
}

impl<'a> FlagChains<'a> {
    pub fn new(logs: &'a [IndexedLog]) -> Self {
        let mut releases = FxHashMap::<_, Vec<_>>::default();
        for log in logs {
            for write in log.log.writes.iter().filter(|write| write.is_release()) {
                releases.entry(write.address).or_default().push((write, log));
            }
        }
        releases.values_mut().for_each(|writes| writes.sort_by_key(|(write, _)| write.ticket));
        Self { releases }
    }

    /// Whether anything is released at all.
    pub fn has_releases(&self) -> bool {
        !self.releases.is_empty()
    }

    /// Whether a chain of flags leads from the `end` of `first` to any of the reads in `view`, which is a view of a
    /// thread in the cluster of `log`. Nothing if the budget runs out.
    pub fn lead(
        &self,
        first: Placed,
        end: Epoch,
        log: &IndexedLog,
        view: &View,
        budget: &mut Budget,
    ) -> Option<bool> {
        let floor = first.logged.ticket;
        let mut todo = Vec::new();
        if Self::follow(first, end, log.links(view, floor), &mut todo, budget)? {
            return Some(true);
        }
        // For each address, the least ticket of a release that has not been followed.
        let mut unsearched = FxHashMap::default();
        while let Some(read) = todo.pop() {
            let least = unsearched.entry(read.address).or_insert(floor);
            let from = std::mem::replace(least, read.ticket.saturating_add(1).max(*least));
            let writes = self.releases.get(&read.address).map_or(&[][..], Vec::as_slice);
            let writes =
                writes[..writes.partition_point(|(write, _)| write.ticket <= read.ticket)].iter().rev();
            for (write, log) in writes.take_while(|(write, _)| write.ticket >= from) {
                if Self::follow(first, end, log.links(&write.clock.seen, floor), &mut todo, budget)? {
                    return Some(true);
                }
            }
        }
        Some(false)
    }

    /// Says whether `first` is released directly to any of these reads, and adds the others to `todo`.
    fn follow(
        first: Placed,
        end: Epoch,
        reads: impl Iterator<Item = LoggedRead>,
        todo: &mut Vec<LoggedRead>,
        budget: &mut Budget,
    ) -> Option<bool> {
        budget.0 -= 1;
        for read in reads {
            budget.0 -= 1;
            if first.release_for(end, &read, budget).is_some() {
                return Some(true);
            } else if budget.0 < 0 {
                return None;
            }
            todo.push(read);
        }
        (budget.0 >= 0).then_some(false)
    }
}
