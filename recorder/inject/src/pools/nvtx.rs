//! NVTX's memory extension, through which a pool names its heaps and the regions in them. It names no streams.
//!
//! A heap's or a region's handle is its first address.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Mutex, PoisonError};

use warptrace_schema::Memory;

use super::row;
use crate::with_thread;

const MEMORY_MODULE: u16 = 1;
/// The high byte of the version of its structures.
const MAJOR_VERSION: u16 = 1;
/// The use of a heap whose bytes may be touched only within its regions.
const SUB_ALLOCATOR: u32 = 1;
const VIRTUAL_ADDRESS: u32 = 1;

/// The start of `nvtxExtModuleInfo_t`.
#[repr(C)]
struct Module {
    version_and_size: u32,
    id: u16,
    version: u16,
    segment_count: usize,
    segments: *const Segment,
}

#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: *mut usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Range {
    size: u64,
    address: u64,
}

/// The start of `nvtxMemHeapDesc_t`.
#[repr(C)]
struct Heap {
    header: [u32; 2],
    usage: u32,
    kind: u32,
    range_size: usize,
    range: *const Range,
}

#[repr(C)]
struct List<T> {
    count: usize,
    stride: usize,
    first: *const T,
}

/// `nvtxMemRegionsRegisterBatch_t`.
#[repr(C)]
struct NewRegions {
    header: u32,
    kind: u32,
    heap: u64,
    ranges: List<Range>,
    handles: *mut u64,
}

/// The batches that resize regions, and that unregister them.
#[repr(C)]
struct Batch<T> {
    header: u32,
    kind: u32,
    list: List<T>,
}

impl<T: Copy> List<T> {
    fn iter(&self) -> impl Iterator<Item = T> {
        // SAFETY: the program has passed so many elements, this far apart.
        (0..self.count).map(|index| unsafe { self.first.byte_add(index * self.stride).read() })
    }
}

/// Sizes by first address.
struct Known {
    heaps: BTreeMap<u64, u64>,
    regions: BTreeMap<u64, u64>,
}

fn known() -> std::sync::MutexGuard<'static, Known> {
    static KNOWN: Mutex<Known> = Mutex::new(Known { heaps: BTreeMap::new(), regions: BTreeMap::new() });
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn send(memory: Memory, address: u64, size: u64, freed: bool) {
    with_thread(|library, thread| library.pool_row(thread, row(memory, address, size, freed)));
}

extern "C" fn register_heap(_domain: usize, heap: &Heap) -> u64 {
    if (heap.usage, heap.kind) != (SUB_ALLOCATOR, VIRTUAL_ADDRESS) {
        return u64::MAX;
    }
    // SAFETY: a heap of this kind is described by a range.
    let Range { size, address } = unsafe { heap.range.read() };
    known().heaps.insert(address, size);
    send(Memory::Arena, address, size, false);
    address
}

extern "C" fn unregister_heap(domain: usize, heap: u64) {
    reset_heap(domain, heap);
    let size = known().heaps.remove(&heap);
    size.into_iter().for_each(|size| send(Memory::Arena, heap, size, true));
}

extern "C" fn reset_heap(_domain: usize, heap: u64) {
    let mut known = known();
    let end = heap.saturating_add(known.heaps.get(&heap).copied().unwrap_or(0));
    let regions: Vec<_> = known.regions.extract_if(heap..end, |_, _| true).collect();
    drop(known);
    regions.into_iter().for_each(|(address, size)| send(Memory::Suballocation, address, size, true));
}

extern "C" fn register_regions(_domain: usize, batch: &NewRegions) {
    for (index, Range { size, address }) in
        batch.ranges.iter().take_while(|_| batch.kind == VIRTUAL_ADDRESS).enumerate()
    {
        known().regions.insert(address, size);
        send(Memory::Suballocation, address, size, false);
        if !batch.handles.is_null() {
            // SAFETY: there is room for a handle for each region.
            unsafe { batch.handles.add(index).write(address) };
        }
    }
}

/// A suballocation that starts where a live one does takes its place.
extern "C" fn resize_regions(_domain: usize, batch: &Batch<Range>) {
    for Range { size, address } in batch.list.iter().take_while(|_| batch.kind == VIRTUAL_ADDRESS) {
        known().regions.insert(address, size);
        send(Memory::Suballocation, address, size, false);
    }
}

extern "C" fn unregister_regions(_domain: usize, batch: &Batch<u64>) {
    for address in batch.list.iter() {
        let size = known().regions.remove(&address);
        size.into_iter().for_each(|size| send(Memory::Suballocation, address, size, true));
    }
}

/// Each library calls this once for each extension of NVTX that it uses.
///
/// # Safety
/// The module's segments must be as it says.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(module: &Module) -> c_int {
    // In the order of their slots.
    let functions = [
        register_heap as *const (),
        unregister_heap as *const (),
        reset_heap as *const (),
        register_regions as *const (),
        resize_regions as *const (),
        unregister_regions as *const (),
    ];
    if module.id == MEMORY_MODULE && module.version >> 8 == MAJOR_VERSION && module.segment_count > 0 {
        // SAFETY: as the caller promises.
        let slots = unsafe {
            std::slice::from_raw_parts_mut((*module.segments).slots, (*module.segments).slot_count)
        };
        slots.iter_mut().zip(functions).for_each(|(slot, function)| *slot = function.expose_provenance());
    }
    1
}
