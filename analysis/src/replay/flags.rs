//! Order through memory: fences, and the strong writes and reads that carry them.
//!
//! A strong write releases what lies before a fence that its thread knows of. Loaded values are not
//! recorded, so a strong read acquires every release of its address up to its thread's next row. Within
//! a cluster no acquire fence is needed, since at block scope it leaves no trace in the code.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use warptrace_sass::Scope;
use warptrace_schema::Event;

use super::Cluster;
use super::clock::Clock;

/// Stands for the device heap, which orders a `free` before a `malloc` that returns the same memory.
pub const HEAP: u64 = 1;
/// Stands for all addresses past the first `MAX_FLAGS`. Every strong read acquires it.
const ANY: u64 = 0;
const MAX_FLAGS: usize = 1 << 16;

#[derive(Default)]
pub struct Flags(FxHashMap<u64, Arc<Clock>>);

/// A strong read whose value is not there yet.
#[derive(Clone, Copy)]
pub struct Reading {
    pub lanes: u32,
    pub address: u64,
    pub site: u32,
    pub scope: Scope,
}

impl Cluster<'_> {
    pub(super) fn release_fence(&mut self, w: usize, lanes: u32, scope: Scope) {
        self.end_reductions(w);
        let (across, warp) = (self.watch.is_some() && scope >= Scope::Gpu, &mut self.warps[w]);
        // Lanes that run a fence together run it for each other.
        let before = warp.released(lanes).order;
        warp.update(lanes, |_, clock| {
            clock.block.join(&before);
            if across {
                clock.gpu.join(&clock.block);
            }
        });
    }

    pub(super) fn acquire_fence(&mut self, w: usize, lanes: u32) {
        self.finish_bulk_writes(w, lanes);
        if self.watch.is_some() {
            self.warps[w].update(lanes, |_, clock| clock.acquired.join(&clock.seen));
        }
    }

    pub(super) fn proxy_fence(&mut self, w: usize, lanes: u32) {
        if self.shadow.tracks_proxy {
            let own = self.warps[w].past();
            self.warps[w].update(lanes, |lanes, clock| {
                clock.proxy.join(&clock.order);
                own.add(lanes, &mut clock.proxy);
            });
        }
    }

    /// Whether strong accesses can order anything, or must be logged.
    pub(super) fn follows_flags(&self) -> bool {
        self.features.fences || self.watch.is_some()
    }

    pub(super) fn strong_write(&mut self, w: usize, event: &Event, lanes: u32, address: u64, scope: Scope) {
        let warp = &self.warps[w];
        for (lanes, clock) in warp.clocks(lanes) {
            if let Some(watch) = &mut self.watch {
                watch.write(address, event, scope, clock, warp.past(), lanes);
            }
            if clock.block.is_empty() {
                continue;
            }
            let flags = &mut self.flags.0;
            let address = if flags.len() < MAX_FLAGS || flags.contains_key(&address) { address } else { ANY };
            let released = flags.entry(address).or_insert_with(|| clock.clone());
            if !Arc::ptr_eq(released, clock) {
                Arc::make_mut(released).join(clock);
            }
        }
    }

    pub(super) fn strong_read(&mut self, w: usize, event: &Event, address: u64, scope: Scope) {
        let reading = &mut self.warps[w].reading;
        if reading.last().is_none_or(|last| (last.lanes, last.address) != (event.mask, address)) {
            reading.push(Reading { lanes: event.mask, address, site: event.site, scope });
        }
    }

    /// The lanes of `next` have their values now.
    pub(super) fn finish_reads(&mut self, w: usize, next: &Event) {
        let (warp, flags) = (&mut self.warps[w], &self.flags.0);
        let mut reading = std::mem::take(&mut warp.reading);
        reading.retain_mut(|read| {
            let lanes = read.lanes & next.mask;
            for released in
                [read.address, ANY].iter().filter_map(|address| flags.get(address)).filter(|_| lanes != 0)
            {
                warp.update(lanes, |_, clock| clock.join_released(released));
            }
            if let Some((location, bound)) =
                self.watch.as_mut().filter(|_| lanes != 0).and_then(|watch| watch.read(read, next))
            {
                warp.update(lanes, |_, clock| {
                    clock.seen.raise_whole(location, bound);
                    if read.address == HEAP {
                        clock.acquired.raise_whole(location, bound);
                    }
                });
            }
            read.lanes &= !lanes;
            read.lanes != 0
        });
        warp.reading = reading;
    }

    pub(super) fn heap_call(&mut self, w: usize, event: &Event) {
        if event.kind == warptrace_schema::Kind::Free {
            self.release_fence(w, event.mask, Scope::Gpu);
            self.strong_write(w, event, event.mask, HEAP, Scope::Gpu);
        } else {
            self.strong_read(w, event, HEAP, Scope::Gpu);
        }
    }
}
