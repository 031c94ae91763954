//! Copies, memsets and frees: what they wait for, and whether the host waits for them.

use warptrace_schema::{Direction, Memcpy, Memory, source_order};

use super::builder::Builder;
use super::dag::Moment;
use super::{Part, StreamName, Work};
use crate::order::assumptions::{FREE_SYNCHRONISES, MANAGED_TRANSFER_BLOCKS, PAGEABLE_DOWNLOAD_BLOCKS};
use crate::trace::host::{ContextHandle, Row};

impl Builder<'_> {
    /// Places a copy, memset, allocation or free.
    pub fn transfer(&mut self, mut work: Work, start: Moment) -> Moment {
        if let Row::Memcpy(index) = work.item.row {
            work.reachable = self.reachable(work.item.row, &self.tables.memcpys[index]);
        }
        let written = self.tables.operands(work.item.row).into_iter().filter(|rows| rows.class.writes());
        self.signals.disturb(written.map(|rows| rows.hull()));
        self.dag.work([start], work)
    }

    /// Whether the source and the destination are anything but pageable memory. A module's variables and arrays have no row
    /// in `allocations` when they are first copied to, so the direction decides where it can.
    fn reachable(&self, row: Row, copy: &Memcpy) -> [bool; 2] {
        let [source, destination] = self.tables.on_device(row);
        let is_known = |address| self.memory.cuda_holder(address).is_some();
        [source || is_known(copy.src_address), destination || is_known(copy.dst_address)]
    }

    /// "API synchronization behavior".
    pub fn copy(&mut self, work: Work, copy: &Memcpy) {
        if copy.source_order != 0 {
            return self.copy_of_batch(work, copy);
        }
        let start = self.next_on_stream(&work.item);
        let end = self.transfer(work, start);
        self.append(&work.item, end);
        let [source_is_reachable, destination_is_reachable] = self.reachable(work.item.row, copy);
        let is_managed = self.is_managed(copy.src_address) || self.is_managed(copy.dst_address);
        match copy.direction {
            Direction::DeviceToDevice if is_managed && !copy.is_async => {
                self.threads.wait(&mut self.dag, end, Some(&MANAGED_TRANSFER_BLOCKS))
            }
            Direction::DeviceToDevice => {}
            Direction::HostToHost if !is_managed => self.threads.wait(&mut self.dag, end, None),
            _ if copy.is_async && destination_is_reachable => {}
            _ if copy.is_async => self.threads.wait(&mut self.dag, end, Some(&PAGEABLE_DOWNLOAD_BLOCKS)),
            // The stream is waited for first, but the call returns once the data is staged.
            Direction::HostToDevice if !source_is_reachable => {
                self.threads.wait(&mut self.dag, start, None);
                if is_managed {
                    self.threads.wait(&mut self.dag, end, Some(&MANAGED_TRANSFER_BLOCKS));
                }
            }
            _ => self.threads.wait(&mut self.dag, end, None),
        }
    }

    /// `cuMemcpyBatchAsync`: a batch is in stream order as a whole, its copies are in no order among themselves, and each
    /// says when its source may be read.
    fn copy_of_batch(&mut self, work: Work, copy: &Memcpy) {
        let last = self.next_on_stream(&work.item);
        let start = match self.batch {
            Some((call, start)) if call == work.item.call => start,
            _ => last,
        };
        self.batch = Some((work.item.call, start));
        let end = if copy.source_order == source_order::STREAM {
            self.transfer(work, start)
        } else {
            let called = self.threads.now(&mut self.dag);
            let read = self.transfer(Work { part: Part::Source, ..work }, called);
            if copy.source_order == source_order::DURING_CALL {
                self.threads.wait(&mut self.dag, read, None);
            }
            let start = self.dag.join([start, read]);
            self.transfer(Work { part: Part::Destination, ..work }, start)
        };
        let all = self.dag.join([last, end]);
        self.append(&work.item, all);
    }

    /// "API synchronization behavior": a blocking memset waits only when it sets pinned memory.
    pub fn memset(&mut self, work: Work, index: usize) {
        let start = self.next_on_stream(&work.item);
        let end = self.transfer(work, start);
        self.append(&work.item, end);
        let set = &self.tables.memsets[index];
        if !set.is_async
            && self.memory.cuda_holder(set.address).is_some_and(|holder| holder.memory == Memory::Pinned)
        {
            self.threads.wait(&mut self.dag, end, None);
        } else if !set.is_async && self.is_managed(set.address) {
            self.threads.wait(&mut self.dag, end, Some(&MANAGED_TRANSFER_BLOCKS));
        }
    }

    /// A `__managed__` variable is a module's, and says so only in its flags.
    fn is_managed(&self, address: u64) -> bool {
        self.memory.cuda_holder(address).is_some_and(|holder| match self.tables.items[holder.made].row {
            Row::Allocation(index) => self.tables.allocations[index].is_managed(),
            _ => false,
        })
    }

    /// A free that is on no stream. `cuMemFree` may wait for the device, but never does for a pool's memory. `cuMemUnmap`
    /// promises no wait.
    pub fn free(&mut self, work: Work, index: usize) {
        let row = &self.tables.allocations[index];
        let holder = self.memory.cuda_holder(row.address);
        let may_wait = holder.is_none_or(|holder| holder.memory != Memory::Pool && holder.backing.is_none());
        if matches!(row.memory, Memory::Driver | Memory::Module) {
            return;
        } else if may_wait && row.memory != Memory::Mapped {
            let all = self.streams.all_of(&mut self.dag, ContextHandle(row.context));
            self.threads.wait(&mut self.dag, all, Some(&FREE_SYNCHRONISES));
        }
        let called = self.threads.now(&mut self.dag);
        let freed = self.dag.work([called], Work { stream: StreamName::Host, ..work });
        self.threads.wait(&mut self.dag, freed, None);
    }
}
