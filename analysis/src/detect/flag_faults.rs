//! What is wrong with a flag or a lock between two clusters.

use super::flag_chains::{Placed, newest_read};
use super::global_log::{LoggedRead, LoggedWrite, ReadLine};
use super::race::{BrokenFlag, Lack};
use crate::order::Strength;
use crate::trace::{Program, SiteId};

/// Only about so many of the words that a thread has read last are looked at.
const MAX_READS: u32 = 256;

impl<'a> Placed<'a> {
    /// The latest strong reads that it comes after, newest first.
    fn reads(self) -> impl Iterator<Item = &'a ReadLine> {
        let seen = &self.logged.clock.seen;
        let mut words = 0;
        let latest = self.log.log.reads[..newest_read(seen) as usize].iter().rev().take_while(move |line| {
            let has_room = words < MAX_READS;
            words += line.count();
            has_room
        });
        latest.filter(|line| seen.known(line.read.epoch).any())
    }

    fn has_acquired(self, read: &LoggedRead) -> bool {
        self.logged.clock.acquired.known(read.epoch).any()
    }

    /// Looks for a flag that was meant to put some of its bytes before `second`, and says what it lacks. `reads_flag`
    /// says which instructions may be reading one.
    #[cold]
    pub fn broken_flag(
        self,
        bytes: u128,
        second: Placed,
        reads_flag: impl Fn(SiteId) -> bool,
    ) -> Option<BrokenFlag> {
        let end = self.logged.end(bytes);
        let lines = second.reads().filter(|line| reads_flag(line.read.by.site));
        lines.flat_map(ReadLine::words).find_map(|read| {
            let is_flag = |write: &&LoggedWrite| {
                write.ticket <= read.ticket && write.follows(end) && write.site != self.logged.access.site
            };
            let write = self.later_writes(read.address).filter(is_flag).last()?;
            let is_released = write.clock.gpu.knows(end);
            let lacks = if write.is_narrow || read.is_narrow || (write.clock.block.knows(end) && !is_released)
            {
                Lack::Scope
            } else if !is_released {
                Lack::Release
            } else if second.has_acquired(&read) {
                Lack::Count
            } else {
                Lack::Acquire
            };
            Some(BrokenFlag { write: write.site, read: read.by.site, lacks })
        })
    }

    /// The compare-and-swap by which it holds a lock, and the write that then gives the lock up.
    fn lock(self, program: &Program) -> Option<(&'a LoggedRead, &'a LoggedWrite)> {
        let taken =
            self.reads().map(|line| &line.read).find(|read| program.site(read.by.site).is_exchange)?;
        let given_up = self.later_writes(taken.address).next()?;
        let is_unlock = given_up.site != taken.by.site && program.increment(given_up.site).is_none();
        is_unlock.then_some((taken, given_up))
    }

    /// Says so if it takes a lock without an acquire, and `other` holds that lock too. Either could have had the lock
    /// first, so the order in which they did has no say.
    pub fn unacquired_lock(self, program: &Program, other: Placed) -> Option<BrokenFlag> {
        let access = &self.logged.access;
        let clock = &self.logged.clock;
        // A strong read does not go through the cache that an acquire empties.
        if (access.strength != Strength::Weak && !access.writes) || clock.seen == clock.acquired {
            return None;
        }
        let (taken, _) = self.lock(program)?;
        let (_, given_up) = other.lock(program)?;
        let is_broken = taken.address == given_up.address && !self.has_acquired(taken);
        is_broken.then_some(BrokenFlag { write: given_up.site, read: taken.by.site, lacks: Lack::Acquire })
    }

    /// Whether a flag hands some of its bytes straight to `second`, and neither cluster has a proxy fence on the way.
    pub fn lacks_proxy_fence(self, bytes: u128, second: Placed) -> bool {
        let end = self.logged.end(bytes);
        let clock = &second.logged.clock;
        let mut is_handed_over = false;
        for read in second.log.links(&clock.seen, self.logged.ticket) {
            let writes = self.later_writes(read.address);
            for write in writes.filter(|write| write.ticket <= read.ticket && write.clock.gpu.knows(end)) {
                if write.clock.proxy.knows(end) || clock.proxy.known(read.by.epoch()).any() {
                    return false;
                }
                is_handed_over = true;
            }
        }
        is_handed_over
    }
}
