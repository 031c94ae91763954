//! What driver calls do that no callback tells of, read from their parameters as they return.

use cudarc::driver::sys::CUstreamBatchMemOpParams;
use rustc_hash::FxHashMap;
use warptrace_schema::{Allocation, HostEvent, HostKind, Memory};

use crate::Library;
use crate::callback::{Call, mapping};
use crate::params::{Fields, plain_name};
use crate::thread::Thread;

/// Numbers the physical allocations. A handle can be released, and used again, while its memory is mapped.
#[derive(Default)]
pub struct Backings {
    by_handle: FxHashMap<u64, u64>,
    count: u64,
}

impl Backings {
    fn number(&mut self, handle: u64) -> u64 {
        *self.by_handle.entry(handle).or_insert_with(|| {
            self.count += 1;
            self.count
        })
    }
}

/// A wait or a write, from its address, value and flags. `fields` start at the address.
fn memop(kind: HostKind, size: u64, fields: Fields, flags_offset: usize) -> HostEvent {
    const COMPARISON: u32 = 3;
    let value = if size == 4 { fields.low_half(1).into() } else { fields.word(1) };
    let flags = if kind == HostKind::StreamWait { fields.at::<u32>(flags_offset) & COMPARISON } else { 0 };
    HostEvent { kind, object: fields.word(0), value, size, flags, ..HostEvent::default() }
}

/// The waits and writes in a list of `CUstreamBatchMemOpParams`.
pub fn memops(list: Fields, count: u32) -> Vec<HostEvent> {
    let operations =
        (0..count as usize).map(|index| list.offset(index * size_of::<CUstreamBatchMemOpParams>()));
    let row = |operation: Fields| {
        let (kind, size) = match operation.low_half(0) {
            1 => (HostKind::StreamWait, 4),
            2 => (HostKind::StreamWrite, 4),
            4 => (HostKind::StreamWait, 8),
            5 => (HostKind::StreamWrite, 8),
            _ => return None,
        };
        Some(memop(kind, size, operation.offset(8), 16))
    };
    operations.filter_map(row).collect()
}

impl Library {
    /// The Sanitizer's handle for a stream that a call names.
    pub fn stream_of(&self, call: Call, public: u64) -> u64 {
        const PER_THREAD: u64 = 2;
        let is_per_thread = public == 0 && (call.name.ends_with("_ptsz") || call.name.ends_with("_ptds"));
        self.sanitizer
            .stream_handle(call.context, if is_per_thread { PER_THREAD } else { public })
            .unwrap_or(0)
    }

    pub fn effects(&self, thread: &Thread, call: Call, has_succeeded: bool) {
        let Call { context, fields, .. } = call;
        let name = plain_name(call.name);
        let row = |kind, object| HostEvent { kind, object, ..HostEvent::default() };
        let send = |row| self.host_event(thread, HostEvent { context, ..row });
        let stream = |index| self.stream_of(call, fields.word(index));
        let enqueue = |stream, row| {
            if !self.captures.lock().unwrap().has(stream) {
                send(HostEvent { stream, ..row });
            }
        };
        match name {
            // A capture that has failed is over too.
            "cuStreamEndCapture" => {
                let stream = stream(0);
                self.captures.lock().unwrap().end(stream);
                send(HostEvent { stream, ..row(HostKind::CaptureEnd, 0) });
            }
            _ if !has_succeeded => {}
            "cuStreamBeginCapture" | "cuStreamBeginCaptureToGraph" => {
                let stream = stream(0);
                self.captures.lock().unwrap().begin(stream);
                self.note_capture(thread);
                send(HostEvent { stream, ..row(HostKind::CaptureBegin, 0) });
            }
            "cuEventRecord" | "cuEventRecordWithFlags" if !thread.saw_event => {
                let stream = stream(1);
                self.captures.lock().unwrap().record(fields.word(0), stream)
            }
            "cuStreamWaitEvent" if !thread.saw_event => {
                let stream = stream(0);
                self.captures.lock().unwrap().wait(stream, fields.word(1))
            }
            "cuEventQuery" => send(row(HostKind::EventSync, fields.word(0))),
            // A time can be measured only between events that are complete.
            "cuEventElapsedTime" => {
                send(row(HostKind::EventSync, fields.word(1)));
                send(row(HostKind::EventSync, fields.word(2)));
            }
            "cuLaunchHostFunc" | "cuStreamAddCallback" => {
                enqueue(stream(0), row(HostKind::HostFunction, fields.word(1)))
            }
            "cuWaitExternalSemaphoresAsync" => enqueue(stream(3), row(HostKind::SemaphoreWait, 0)),
            "cuStreamWaitValue32" => enqueue(stream(0), memop(HostKind::StreamWait, 4, fields.offset(8), 12)),
            "cuStreamWaitValue64" => enqueue(stream(0), memop(HostKind::StreamWait, 8, fields.offset(8), 16)),
            "cuStreamWriteValue32" => {
                enqueue(stream(0), memop(HostKind::StreamWrite, 4, fields.offset(8), 12))
            }
            "cuStreamWriteValue64" => {
                enqueue(stream(0), memop(HostKind::StreamWrite, 8, fields.offset(8), 16))
            }
            "cuStreamBatchMemOp" => {
                let rows = fields.pointee(2).map(|list| memops(list, fields.low_half(1)));
                rows.into_iter().flatten().for_each(|row| enqueue(stream(0), row));
            }
            "cuTexObjectCreate" | "cuSurfObjectCreate" => {
                let (address, size) = fields.pointee(1).map_or((0, 0), |resource| self.resource(resource));
                send(HostEvent { address, size, ..row(HostKind::TextureCreate, fields.output(0)) });
            }
            "cuTexObjectDestroy" | "cuSurfObjectDestroy" => {
                send(row(HostKind::TextureDestroy, fields.word(0)))
            }
            "cuMemCreate" | "cuMemImportFromShareableHandle" => {
                self.backings.lock().unwrap().by_handle.remove(&fields.output(0));
            }
            "cuMemMap" => {
                let backing = self.backings.lock().unwrap().number(fields.word(3));
                let [address, size, backing_offset] = fields.at(0);
                self.allocation(
                    thread,
                    Allocation { context, address, size, backing, backing_offset, ..mapping() },
                );
            }
            "cuMemUnmap" => {
                let [address, size] = fields.at(0);
                self.allocation(thread, Allocation { context, address, size, freed: true, ..mapping() });
            }
            // A module with no launch of its own has its variables listed nowhere else.
            "cuModuleGetGlobal" | "cuLibraryGetGlobal" if fields.output(0) != 0 && fields.output(1) != 0 => {
                let variable = Allocation { context, memory: Memory::Module, ..mapping() };
                self.allocation(
                    thread,
                    Allocation { address: fields.output(0), size: fields.output(1), ..variable },
                );
            }
            "cuLibraryLoadData" | "cuLibraryLoadFromFile" => self.note_library(name, fields),
            "cuGraphAddNode" => self.graphs.lock().unwrap().node_added(call),
            "cuGraphExecUpdate"
            | "cuGraphExecKernelNodeSetParams"
            | "cuGraphExecNodeSetParams"
            | "cuGraphExecChildGraphNodeSetParams" => self.graphs.lock().unwrap().updated(fields.word(0)),
            _ if name.starts_with("cuMemcpy") && thread.copies == 0 => self.array_copies(thread, call),
            _ => {}
        }
    }

    /// The address and size of what a `CUDA_RESOURCE_DESC` names; zeros if they are not known.
    fn resource(&self, resource: Fields) -> (u64, u64) {
        const ARRAY: u32 = 0;
        const LINEAR: u32 = 2;
        const PITCHED: u32 = 3;
        match resource.low_half(0) {
            ARRAY => self.arrays.lock().unwrap().bytes(resource.word(1)),
            LINEAR => (resource.word(1), resource.word(3)),
            PITCHED => (resource.word(1), resource.word(4).saturating_mul(resource.word(5))),
            _ => (0, 0),
        }
    }
}
