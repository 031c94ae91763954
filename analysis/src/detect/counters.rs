//! Which of a counter's releases a read must have seen.
//!
//! A thread that waits until a counter is at least 2 may have come late, when it was 3. It could have gone on as soon as
//! the first two had added to it, so it acquires only from those.
//!
//! Values are not recorded. The counter is taken to start at 0, and each atomic to add the least that its code allows.
//! Both err towards seeing more releases. An address that the launch writes in any other way is no counter.

use rustc_hash::{FxHashMap, FxHashSet};

use super::between_clusters::Setting;
use super::global_log::{GlobalLog, LoggedRead, ReadLine};
use super::pieces::LINE;
use crate::order::Strength;
use crate::trace::Geometry;
use crate::trace::bytes::{ByteSet, Span};

/// By address: the ticket of each addition, in order, with the sum up to it.
#[derive(Default)]
pub struct Counters(FxHashMap<u64, Vec<(u64, u64)>>);

impl Counters {
    pub fn new(Setting { program, .. }: Setting, logs: &[GlobalLog]) -> Self {
        let lines = logs.iter().flat_map(|log| &log.reads);
        let reads =
            lines.filter(|line| program.awaited(line.read.by.site).is_some()).flat_map(ReadLine::words);
        let mut addresses: FxHashSet<u64> = reads.map(|read| read.address).collect();
        if addresses.is_empty() || logs.iter().any(|log| log.lacks_flags || log.dropped > 0) {
            return Self::default();
        }

        let hulls = logs.iter().flat_map(|log| &log.write_hulls);
        let overwritten: ByteSet =
            hulls.filter(|(site, _)| program.increment(**site).is_none()).map(|(_, hull)| *hull).collect();
        addresses.retain(|&address| !overwritten.overlaps(Span::new(address, 1)));
        let lines: FxHashSet<u64> = addresses.iter().map(|address| address / LINE).collect();
        for logged in logs.iter().flat_map(|log| &log.accesses) {
            if logged.access.writes
                && logged.access.strength == Strength::Weak
                && lines.contains(&logged.line)
            {
                let bytes = logged.bytes();
                for byte in (0..LINE).filter(|byte| bytes >> byte & 1 == 1) {
                    addresses.remove(&(logged.line * LINE + byte));
                }
            }
        }

        let mut counters = FxHashMap::<u64, Vec<_>>::default();
        for write in
            logs.iter().flat_map(|log| &log.writes).filter(|write| addresses.contains(&write.address))
        {
            let amount = program.increment(write.site).unwrap_or(0);
            counters.entry(write.address).or_default().push((write.ticket, u64::from(amount)));
        }
        for additions in counters.values_mut() {
            additions.sort_unstable();
            let mut sum = 0;
            for (_, amount) in additions {
                sum += *amount;
                *amount = sum;
            }
        }
        Self(counters)
    }

    /// The ticket up to which a read by a thread of this cluster is sure to have seen the writes.
    pub fn ticket_of(
        &self,
        Setting { program, launch, .. }: Setting,
        cluster: u32,
        read: &LoggedRead,
    ) -> u64 {
        let needed = || {
            let additions = self.0.get(&read.address)?;
            let awaited = program.awaited(read.by.site)?;
            let geometry = Geometry::new(launch, cluster);
            let mut count = 0;
            for lane in read.by.lanes.iter() {
                count = awaited.count(&geometry.env(read.by.warp, lane))?.max(count);
            }
            let (ticket, _) = additions.get(additions.partition_point(|&(_, sum)| sum < count.into()))?;
            Some(*ticket)
        };
        needed().map_or(read.ticket, |ticket| ticket.min(read.ticket))
    }
}
