//! Order through memory: fences, and the strong writes and reads that carry them (PTX ISA, "Release and Acquire
//! Patterns").
//!
//! A strong write releases what lies before a fence. All the writes to one address form a release sequence. Loaded
//! values are not recorded, so a strong read acquires that sequence as it stands at its thread's next row.
//!
//! That settles the order within a cluster. For the order between clusters, an observer of global memory is told of
//! each strong write and read, and clocks say which reads their thread has seen and acquired.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::order::assumptions::{
    FENCES_ARE_SHARED, IMPLICIT_ACQUIRE, LANES_FENCE_TOGETHER, SHUFFLES_PASS_ACQUIRES,
};
use crate::order::{Clock, Epoch, Observer, StrongRead, StrongWrite, Threads, Use};
use crate::trace::op::Scope;
use crate::trace::{Address, Lanes, Space, WarpId};

/// Stands for the device heap, which orders a `free` before a `malloc` that returns the same memory.
pub const HEAP: u64 = 1;

#[derive(Default)]
struct WarpState {
    /// Strong reads that take effect at their lanes' next row.
    reading: Vec<StrongRead>,
    /// The lanes that have had the value of one since their last shuffle.
    have_read: Lanes,
    /// What lanes knew right after their own latest fence.
    fences: SmallVec<[(Lanes, Arc<Clock>); 1]>,
    /// Releases that lanes have read, and that wait for a fence.
    unacquired: Vec<(Lanes, Arc<Clock>)>,
}

#[derive(Default)]
pub struct Flags {
    /// What each address's release sequence holds.
    released: FxHashMap<Address, Arc<Clock>>,
    /// By warp, as far as any has needed it.
    warps: Vec<WarpState>,
}

/// One address that lanes write strongly.
pub(in crate::order) struct FlagWrite {
    pub by: Use,
    pub address: Address,
    pub scope: Scope,
    pub ticket: u64,
    /// Whether it is a plain store, so that whoever reads it must also come after the store itself.
    pub is_plain: bool,
}

impl Flags {
    fn state(&mut self, warp: WarpId) -> &mut WarpState {
        if self.warps.len() <= warp.index() {
            self.warps.resize_with(warp.index() + 1, WarpState::default);
        }
        &mut self.warps[warp.index()]
    }

    /// `reaches_gpu` says whether it is for the whole GPU, and the order between clusters is followed.
    pub(in crate::order) fn release_fence(&mut self, threads: &mut Threads, by: Use, reaches_gpu: bool) {
        self.acquire_pending(threads, by);
        let together = by.lanes.is_single() || threads.notes.assume(&LANES_FENCE_TOGETHER, by.site);
        let warp = &mut threads[by.warp];
        let mut fence = |lanes: Lanes| {
            let before = warp.released(lanes).order;
            warp.update(lanes, |_, clock| {
                clock.block.join(&before);
                if reaches_gpu {
                    clock.gpu.join(&clock.block);
                }
            });
        };
        if together {
            fence(by.lanes);
        } else {
            by.lanes.iter().map(Lanes::one).for_each(fence);
        }
        let fences = &mut self.state(by.warp).fences;
        fences.retain(|(lanes, _)| {
            *lanes &= !by.lanes;
            lanes.any()
        });
        fences.extend(warp.clocks(by.lanes).map(|(lanes, clock)| (lanes, clock.clone())));
    }

    pub(in crate::order) fn acquire_fence(&mut self, threads: &mut Threads, by: Use) {
        self.acquire_pending(threads, by);
        let is_shared = threads.notes.assumptions.contains(&FENCES_ARE_SHARED);
        let warp = &mut threads[by.warp];
        if warp.clocks(by.lanes).all(|(_, clock)| clock.seen.is_empty()) {
            return;
        }
        warp.update(by.lanes, |_, Clock { seen, acquired, .. }| {
            if is_shared {
                acquired.join(seen);
            } else {
                seen.epochs()
                    .filter(|read| read.actor == by.warp.into())
                    .for_each(|read| acquired.raise(read));
            }
        });
    }

    fn acquire_pending(&mut self, threads: &mut Threads, by: Use) {
        let Some(state) = self.warps.get_mut(by.warp.index()) else { return };
        state.unacquired.retain_mut(|(lanes, released)| {
            threads[by.warp].update(*lanes & by.lanes, |_, clock| clock.join_released(released));
            *lanes &= !by.lanes;
            lanes.any()
        });
    }

    /// One lane writes a flag.
    pub(in crate::order) fn write(
        &mut self,
        threads: &mut Threads,
        observer: &mut impl Observer,
        write: FlagWrite,
    ) {
        let FlagWrite { by, address, scope, ticket, is_plain } = write;
        let Some((_, clock)) = threads[by.warp].clocks(by.lanes).next() else { return };
        let mut clock = clock.clone();
        if !clock.block.is_empty() {
            let own = self.state(by.warp).fences.iter().find(|(lanes, _)| lanes.overlaps(by.lanes));
            let knows_other_fences = own.is_none_or(|(_, own)| own.block != clock.block);
            if knows_other_fences && !threads.notes.assume(&FENCES_ARE_SHARED, by.site) {
                clock = own.map_or_else(Arc::default, |(_, own)| own.clone());
            }
        }
        if address.space == Space::Global {
            let past = threads[by.warp].past();
            observer.strong_write(&StrongWrite {
                by,
                address: address.value,
                scope,
                ticket,
                clock: &clock,
                past,
            });
        }
        if clock.block.is_empty() {
            return;
        }
        let released = self.released.entry(address).or_insert_with(|| clock.clone());
        if !Arc::ptr_eq(released, &clock) {
            Arc::make_mut(released).join(&clock);
        }
        if is_plain {
            Arc::make_mut(released).block.raise(by.epoch());
        }
    }

    /// Lanes start a strong read. In a spin loop they all have one address, which is then looked up once.
    #[inline]
    pub(in crate::order) fn read(&mut self, mut read: StrongRead) {
        read.addresses.dedup();
        self.state(read.by.warp).reading.push(read);
    }

    /// Whether any lane of a warp waits for the value of a strong read.
    #[inline(always)]
    pub(in crate::order) fn is_reading(&self, warp: WarpId) -> bool {
        self.warps.get(warp.index()).is_some_and(|state| !state.reading.is_empty())
    }

    /// Lanes have come to their next row, which has this ticket, so they have their values now.
    pub(in crate::order) fn finish_reads(
        &mut self,
        threads: &mut Threads,
        observer: &mut impl Observer,
        (warp, arrived): (WarpId, Lanes),
        ticket: u64,
    ) {
        let WarpState { reading, have_read, unacquired, .. } = &mut self.warps[warp.index()];
        reading.retain_mut(|read| {
            let lanes = read.by.lanes & arrived;
            if lanes.is_empty() {
                return true;
            }
            *have_read |= lanes;
            let is_heap = read.addresses[..] == [HEAP];
            let addresses = if self.released.is_empty() { &[] } else { &read.addresses[..] };
            let mut last = None;
            for &value in addresses {
                let Some(released) = self.released.get(&Address { space: read.space, value }) else {
                    continue;
                };
                // Neighbouring words were mostly released together.
                if last.replace(released).is_some_and(|last| Arc::ptr_eq(last, released)) {
                    continue;
                }
                if is_heap || threads.notes.assume(&IMPLICIT_ACQUIRE, read.by.site) {
                    threads[warp].update(lanes, |_, clock| clock.join_released(released));
                } else {
                    unacquired.push((lanes, released.clone()));
                }
            }
            if read.space == Space::Global
                && let Some(number) = observer.strong_read(read, lanes, ticket)
            {
                let epoch = Epoch { actor: warp.into(), lanes: lanes | threads[warp].absent, time: number };
                threads[warp].update(lanes, |_, clock| {
                    clock.seen.raise(epoch);
                    clock.latest_ticket = clock.latest_ticket.max(ticket);
                    if is_heap {
                        clock.acquired.raise(epoch);
                    }
                });
            }
            read.by.lanes &= !lanes;
            read.by.lanes.any()
        });
    }

    /// A shuffle may hand the value of a flag to the other lanes, and with it what the flag released.
    #[inline]
    pub(in crate::order) fn shuffle(&mut self, threads: &mut Threads, by: Use) {
        let Some(state) = self.warps.get_mut(by.warp.index()) else { return };
        let readers = state.have_read & by.lanes;
        state.have_read &= !by.lanes;
        if readers.any() && readers != by.lanes && threads.notes.assume(&SHUFFLES_PASS_ACQUIRES, by.site) {
            let mut passed = Clock::default();
            threads[by.warp].release_fenced(readers, &mut passed);
            threads[by.warp].acquire(by.lanes & !readers, &passed);
        }
    }
}
