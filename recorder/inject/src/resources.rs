//! Copies, memsets, allocations, streams and events: rows that are completed, stamped and passed on.

use warptrace_schema::{Allocation, Direction, HostEvent, HostKind, Memcpy, Memory, Memset};
use warptrace_wire::Message;

use crate::launch::running_test;
use crate::params::OpenCall;
use crate::thread::{Errand, Thread};
use crate::{Library, nvtx, sys};

impl Library {
    /// A callback that has become a row. Only the call that caused it knows some of its columns.
    pub fn host_callback(&self, thread: &mut Thread, mut event: HostEvent) {
        let call = thread.driver_call();
        match event.kind {
            HostKind::ContextCreate => thread
                .errands
                .push(Errand::OpenContext { context: event.context, device: event.value as u32 }),
            HostKind::ContextDestroy => self.context_destroyed(thread, event.context),
            HostKind::ModuleUnload => self.module_unloaded(event.object),
            // Default streams come from no call that has flags, and block.
            HostKind::StreamCreate => {
                event.value = call.is_some_and(|call| call.makes_non_blocking_stream()).into()
            }
            HostKind::EventRecord => event.flags = call.map_or(0, |call| call.early_event(event.object)),
            // The parameters of these calls say more, and have a batch's operations in their order.
            HostKind::StreamWrite | HostKind::StreamWait if call.is_some_and(|call| call.is_memop()) => {
                return;
            }
            // The Sanitizer's own questions cause messages too, within calls that succeed.
            HostKind::DriverMessage if !thread.calls.is_empty() => return thread.messages.push(event),
            HostKind::GraphBegin => self.graph_begin(thread, &event),
            HostKind::GraphDestroy => self.graphs.lock().unwrap().forget(event.object),
            _ => {}
        }
        if let Some(graph) = &mut thread.graph {
            graph.claim(&mut event);
        }
        thread.saw_event |= matches!(event.kind, HostKind::EventRecord | HostKind::EventWait);
        self.host_event(thread, event);
    }

    pub fn host_event(&self, thread: &Thread, event: HostEvent) {
        let (seq, call, stack) = self.origin(thread);
        let event = HostEvent { seq, call, stack, ..event };
        self.follow(thread, &event);
        self.channel.send(&Message::Host(event));
    }

    pub fn allocation(&self, thread: &Thread, allocation: Allocation) {
        if allocation.memory == Memory::Pinned && allocation.freed {
            self.uploads.lock().unwrap().unpin(allocation.address);
        } else if allocation.memory == Memory::Pinned
            && thread.driver_call().is_some_and(OpenCall::pins_ordinary_memory)
        {
            self.uploads.lock().unwrap().pin(allocation.address, allocation.size);
        }
        self.watch_memory(thread, &allocation);
        let (seq, call, stack) = self.origin(thread);
        self.channel.send(&Message::Allocation(Allocation { seq, call, stack, ..allocation }));
    }

    pub fn copy(&self, thread: &Thread, copy: Memcpy) {
        let (seq, call, stack) = self.origin(thread);
        let copy = Memcpy { seq, call, stack, ..copy };
        self.channel.send(&Message::Memcpy(Memcpy { nvtx: nvtx::path(), test: running_test(), ..copy }));
        self.end_sources_if_blocking(thread, &copy);
        self.watch_copy(thread, &copy);
    }

    /// `node` is 0 for a copy that is not from a graph.
    pub fn memcpy(&self, thread: &mut Thread, copy: &sys::Memcpy, node: u64) {
        use Direction::*;
        let directions = [Unknown, HostToHost, HostToDevice, DeviceToHost, DeviceToDevice];
        let mut row = Memcpy {
            context: copy.api.context,
            stream: copy.api.stream,
            node,
            direction: directions.get(copy.direction as usize).copied().unwrap_or(Unknown),
            is_async: copy.is_async != 0,
            src_address: copy.src_address,
            dst_address: copy.dst_address,
            size: copy.size,
            width: copy.width,
            height: copy.height,
            depth: copy.depth,
            src_pitch: copy.src_pitch,
            dst_pitch: copy.dst_pitch,
            src_context: copy.src_context,
            dst_context: copy.dst_context,
            src_stream: copy.src_stream,
            dst_stream: copy.dst_stream,
            ..Memcpy::default()
        };
        if let Some(graph) = &mut thread.graph {
            graph.complete_copy(&mut row);
        } else if let Some(call) = thread.driver_call() {
            crate::copies::complete(call, thread.copies, &mut row);
        }
        thread.copies += 1;
        self.copy(thread, row);
    }

    pub fn memset(&self, thread: &Thread, set: &sys::Memset, node: u64) {
        let (seq, call, stack) = self.origin(thread);
        let &sys::Memset { on, address, width, height, pitch, element_size, value, is_async } = set;
        let row = Memset {
            process: 0,
            seq,
            call,
            stack,
            context: on.context,
            stream: on.stream,
            node,
            is_async: is_async != 0,
            address,
            width,
            height,
            pitch,
            element_size,
            value,
            nvtx: nvtx::path(),
            test: running_test(),
        };
        self.watch_memset(thread, &row);
        self.channel.send(&Message::Memset(row));
    }
}
