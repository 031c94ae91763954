//! `wgmma`. The four rows of a warpgroup are one operation, which any member's wait completes.
//!
//! Every warp reads all of B, so B must be ready for each of them. Each reads only its own rows of A,
//! and which those are is not worked out, so A need only be ready for one.
//!
//! The tensor cores are taken to work in order: an operation that is issued after another warpgroup's
//! completes after it too. The PTX manual does not promise that, but NVIDIA's own kernels rely on it.

use std::collections::VecDeque;

use warptrace_schema::{Event, flags};

use super::clock::{Actor, Clock};
use super::shadow::{Agent, SHARED};
use super::{Cluster, Context};
use crate::trace::bytes::Span;
use crate::trace::unchecked;

/// More groups than any wait can leave pending.
const MAX_GROUPS: usize = 16;

/// An operation that not all four warps have issued.
#[derive(Default)]
struct Issuing {
    issued: u32,
    /// What any of them knew, and what all of them did.
    any: Clock,
    all: Clock,
}

#[derive(Default)]
pub struct Warpgroup {
    /// Its time counts the operations that are complete. The next actor's counts those that are issued.
    actor: Option<Actor>,
    /// How many operations each warp has issued, and that count at each of its commits.
    counts: [u32; 4],
    commits: [VecDeque<u32>; 4],
    issuing: VecDeque<Box<Issuing>>,
    /// The memory of one that is issued, for the next.
    spare: VecDeque<Box<Issuing>>,
    /// How many all four have issued, and what those that end a group knew.
    issued: u32,
    groups: VecDeque<(u32, Clock)>,
    /// Warps that wait for an operation that is still being issued: warp, lanes and count.
    waiting: Vec<(usize, u32, u32)>,
}

impl Cluster<'_> {
    /// A warp's group, and its place in it.
    fn warpgroup(&mut self, w: usize) -> (usize, usize) {
        let within = w % self.warps_per_block;
        let index = self.rank_of(w) * self.warps_per_block.div_ceil(4) + within / 4;
        self.warpgroups.resize_with(self.warpgroups.len().max(index + 1), Warpgroup::default);
        if self.warpgroups[index].actor.is_none() {
            self.warpgroups[index].actor = Some(self.new_actor());
            self.new_actor();
        }
        (index, within % 4)
    }

    pub(super) fn wgmma(&mut self, context: &mut Context, w: usize, event: &Event) {
        let (index, member) = self.warpgroup(w);
        self.warps[w].converge(event.mask);
        let (group, clock) = (&mut self.warpgroups[index], &mut context.scratch.clock);
        clock.clear();
        self.warps[w].release(event.mask, clock);
        group.counts[member] += 1;
        let (count, commits) = (group.counts[member], event.flags & flags::COMMITS != 0);
        if commits {
            group.commits[member].push_front(count);
            group.commits[member].truncate(MAX_GROUPS);
        }
        let actor = group.actor.unwrap_or_default();
        if commits {
            self.warps[w].update(event.mask, |_, clock| clock.order.raise_whole(actor + 1, count));
        }
        let Some(place) = count.checked_sub(group.issued + 1) else { return };
        if let Some(operation) = group.issuing.get_mut(place as usize) {
            operation.issued += 1;
            operation.any.join(clock);
            operation.all.order.meet(&clock.order);
        } else {
            let mut operation = group.spare.pop_back().unwrap_or_default();
            operation.issued = 1;
            [&mut operation.any, &mut operation.all].into_iter().for_each(Clock::clear);
            operation.any.join(clock);
            operation.all.order.join(&clock.order);
            group.issuing.push_back(operation);
        }
        let Some(mut operation) = group.issuing.pop_front_if(|operation| operation.issued == 4) else {
            return;
        };
        let Issuing { any, all, .. } = &mut *operation;

        group.issued += 1;

        if event.flags & flags::SKIPPED == 0 && self.watch.is_none() {
            let (access, tiles) =
                (self.async_access(w, event, Agent::Wgmma, actor, count), self.program.wgmma(event.site));
            all.order.join_lanes(&any.order);
            all.proxy.join(&any.proxy);
            let a = (event.address, event.size, tiles.and_then(|tiles| tiles.a.as_ref()), &*any);
            let b = (event.address2, event.value, tiles.and_then(|tiles| tiles.b.as_ref()), &*all);
            let mut exact = true;
            for (operand, (address, _, tile, clock)) in
                [a, b].into_iter().enumerate().filter(|(_, operand)| operand.1 != 0)
            {
                let start = (address & 0x3_ffff) as u32;
                exact &= tile.is_some();
                let shape = context.scratch.shapes.of_spans((event.site, start, operand as u32), || {
                    let ranges = tile.map_or_else(Vec::new, |tile| tile.ranges(start));
                    ranges.into_iter().map(|range| Span { start: range.start.into(), end: range.end.into() })
                });
                self.touch_tile(
                    (SHARED | self.own_address(w, 0)) / super::pieces::LINE,
                    shape,
                    &access,
                    clock,
                );
            }
            self.observations.async_operations += u64::from(exact);
            self.count_unchecked(&unchecked::UNKNOWN_FOOTPRINT, u64::from(!exact));
        }
        if commits {
            let in_block = self.warps_per_block.div_ceil(4);
            let neighbours = self.warpgroups.iter().skip(index / in_block * in_block).take(in_block);
            for other in neighbours.filter_map(|group| group.actor) {
                any.order.raise_whole(other, any.order.whole(other + 1));
            }
            any.order.raise_whole(actor, count);
            let groups = &mut self.warpgroups[index].groups;
            let oldest = (groups.len() >= 2 * MAX_GROUPS).then(|| groups.pop_back()).flatten();
            groups.push_front((count, std::mem::replace(any, oldest.unwrap_or_default().1)));
        }
        self.warpgroups[index].spare.push_back(operation);
        self.wake_warpgroup(index);
    }

    pub(super) fn wgmma_wait(&mut self, w: usize, event: &Event) {
        let (index, member) = self.warpgroup(w);
        self.warps[w].converge(event.mask);
        let group = &mut self.warpgroups[index];
        if let Some(&count) = group.commits[member].get(event.value as usize) {
            group.waiting.push((w, event.mask, count));
            self.warps[w].blocked |= event.mask;
            self.wake_warpgroup(index);
        }
    }

    fn wake_warpgroup(&mut self, index: usize) {
        let Warpgroup { waiting, issued, groups, .. } = &mut self.warpgroups[index];
        for (w, lanes, count) in waiting.extract_if(.., |waiter| waiter.2 <= *issued) {
            if let Some((_, clock)) = groups.iter().rfind(|group| group.0 >= count) {
                self.warps[w].acquire(lanes, clock);
            }
            self.warps[w].blocked &= !lanes;
        }
    }

    pub(super) fn force_wgmma(&mut self, w: usize) {
        for group in &mut self.warpgroups {
            for (_, lanes, count) in group.waiting.extract_if(.., |waiter| waiter.0 == w) {
                self.warps[w].update(lanes, |_, clock| {
                    clock.order.raise_whole(group.actor.unwrap_or_default(), count)
                });
            }
        }
    }
}
