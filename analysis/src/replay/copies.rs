//! Asynchronous copies: what each reads and writes, and which actor's time says that it is over.

use warptrace_sass::Op;
use warptrace_schema::{Event, Kind, lanes};

use super::clock::{Actor, Epoch};
use super::pieces::LINE;
use super::shadow::{Access, Agent, SHARED, Strength};
use super::{Cluster, Context};
use crate::driver::scan::{File, mix};
use crate::trace::bytes::Span;
use crate::trace::unchecked;

/// Copies of the same source to the same place write the same values.
fn digest(file: &File, event: &Event) -> u16 {
    let (to, from) = (file.spread(event.pattern), file.spread(event.pattern2));
    let lanes = if to.hash == from.hash { 0 } else { mix(to.hash, from.hash) };
    let source = if event.value == event.size {
        0
    } else {
        mix(event.address2.wrapping_sub(event.address), lanes ^ u64::from(event.value))
    };
    (source as u16).max(1)
}

impl Cluster<'_> {
    pub(super) fn async_access(
        &self,
        w: usize,
        event: &Event,
        agent: Agent,
        actor: Actor,
        time: u32,
    ) -> Access {
        let issued = self.warps[w].time;
        Access {
            site: event.site,
            actor,
            time,
            issuer: w as u16,
            issued,
            agent,
            writes: false,
            strength: Strength::Weak,
            digest: 0,
        }
    }

    pub(super) fn copy_async(&mut self, context: &mut Context, w: usize, event: &Event) {
        let time = self.warps[w].time;
        let queues = self.queues(w);
        queues.copies.latest = time;
        let copier = queues.copier;
        let read = self.async_access(w, event, Agent::Copy, copier, time);
        self.observations.async_operations += 1;
        if self.watch.is_some() {
            return self.touch_global(context, w, event, read);
        }
        let write = Access { writes: true, digest: digest(context.file, event), ..read };
        let address = SHARED | self.own_address(w, event.address);
        let shape = context
            .scratch
            .shapes
            .shape_of_lanes(context.file, (address, event.pattern, event.mask, event.size));
        self.quiet.note_copy(context.file, event, write, address, shape);
        if self.quiet.is_skipping() {
            self.shadow.note_copy(address / LINE, shape, &write);
        } else {
            self.touch_as_lanes(w, event, address / LINE, shape, &write);
        }
    }

    pub(super) fn copy_async_arrive(&mut self, w: usize, event: &Event) {
        let (time, absent) = (self.warps[w].time, self.warps[w].absent);
        let queues = self.queues(w);
        queues.arrives = true;
        let copies = Epoch { actor: queues.copier, lanes: event.mask | absent, time };
        let count = match self.program.site(event.site).op {
            Op::CopyArrive { counted } => Some(if counted { event.mask.count_ones() } else { 0 }),
            _ => None,
        };
        self.arrive_for_copies(w, event, copies, count);
    }

    /// A copy into shared memory that completes on an mbarrier, in each block that it reaches.
    pub(super) fn copy_to_barrier(&mut self, context: &mut Context, w: usize, event: &Event) {
        use Kind::*;
        let tile = (event.kind == TensorLoad).then(|| context.file.tiled_box(event.value));
        let by_lanes = matches!(event.kind, AsyncStore | AsyncReduce);
        let bytes = match tile {
            Some(tile) => tile.map(|tile| tile.bytes()),
            None => {
                Some(u64::from(event.size) * u64::from(if by_lanes { event.mask.count_ones() } else { 1 }))
            }
        };
        let footprint = bytes.filter(|_| tile.flatten().is_none_or(|tile| tile.is_dense()));
        if footprint.is_none() {
            self.doubt(&unchecked::UNKNOWN_FOOTPRINT);
            self.memory.lose_track();
        }
        self.observations.async_operations += u64::from(footprint.is_some());

        let clock = self.warps[w].released(event.mask);
        let home = event.barrier >> 24;
        let targets = if event.peers == 0 { 1u32.unbounded_shl(home) } else { event.peers };
        for rank in lanes(targets & u32::MAX >> (32 - self.blocks.len())) {
            let there = |address: u64| address & 0xff_ffff | (rank as u64) << 24;
            let Some(done) = self.deliver(w, event, there(event.barrier.into()) as u32, bytes, &clock) else {
                continue;
            };
            self.visit_peers(w, event, 1 << rank, done);
            let read = self.async_access(
                w,
                event,
                if by_lanes { Agent::Store } else { Agent::Bulk },
                done.actor,
                done.time,
            );
            if self.watch.is_some() {
                // Of a multicast's barriers, the issuer's own says that the source has been read.
                if event.peers == 0 || rank == self.rank_of(w) {
                    self.touch_global(context, w, event, read);
                }
                continue;
            }
            let strength = if matches!(event.kind, AsyncReduce | BulkReduceShared) {
                Strength::Strong
            } else {
                Strength::Weak
            };
            let (write, address) = (Access { writes: true, strength, ..read }, SHARED | there(event.address));
            if by_lanes {
                let shape = context
                    .scratch
                    .shapes
                    .of_lanes(context.file, (address, event.pattern, event.mask, event.size));
                self.touch_as_lanes(w, event, address / LINE, shape, &write);
            } else if let Some(bytes) = footprint {
                self.touch_range(context, address, bytes as u32, &write, &clock);
            }
            if matches!(event.kind, BulkCopyShared | BulkReduceShared) {
                self.read_shared_source(context, w, event, &read, &clock);
            }
        }
    }

    pub(super) fn bulk_store(&mut self, context: &mut Context, w: usize, event: &Event) {
        let time = self.warps[w].time;
        let queues = self.queues(w);
        (queues.stores.latest, queues.last_store) = (time, Some(event.site));
        let (reader, writer) = (queues.read, queues.written);
        let read = self.async_access(w, event, Agent::Bulk, reader, time);
        self.observations.async_operations += 1;
        if self.watch.is_some() {
            let strength = if event.kind == Kind::BulkReduce { Strength::Strong } else { Strength::Weak };
            self.touch_global(context, w, event, Access { actor: writer, writes: true, strength, ..read });
        } else {
            let clock = self.warps[w].released(event.mask);
            self.read_shared_source(context, w, event, &read, &clock);
        }
    }

    /// A bulk copy's read of its own block's shared memory.
    fn read_shared_source(
        &mut self,
        context: &mut Context,
        w: usize,
        event: &Event,
        read: &Access,
        clock: &super::Clock,
    ) {
        self.touch_range(context, SHARED | self.own_address(w, event.address2), event.size, read, clock);
    }

    fn touch_range(
        &mut self,
        context: &mut Context,
        address: u64,
        size: u32,
        access: &Access,
        clock: &super::Clock,
    ) {
        let start = address % LINE;
        let shape = context
            .scratch
            .shapes
            .of_spans((u32::MAX, start as u32, size), || [Span::new(start, size.into())]);
        self.touch_tile(address / LINE, shape, access, clock);
    }
}
