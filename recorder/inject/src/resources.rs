//! Copies, memsets, allocations, streams and events, which need only be stamped and passed on.

use warptrace_schema::{Allocation, Direction, HostEvent, HostKind, Memcpy, Memset};
use warptrace_wire::Message;

use crate::api::Thread;
use crate::{Library, sys};

impl Library {
    pub fn host_event(&self, thread: &Thread, event: HostEvent) {
        if event.kind == HostKind::GraphDestroy {
            self.graphs.lock().unwrap().forget(event.object);
        }
        let (seq, call, stack) = self.origin(thread);
        self.channel.send(&Message::Host(HostEvent { seq, call, stack, ..event }));
    }

    pub fn allocation(&self, thread: &Thread, allocation: Allocation) {
        let (seq, call, stack) = self.origin(thread);
        self.channel.send(&Message::Allocation(Allocation { seq, call, stack, ..allocation }));
    }

    /// Only the call that makes a stream knows its flags. Default streams come from no such call, and block.
    pub fn stream_created(&self, thread: &Thread, event: HostEvent) {
        let value = thread.driver_call().map_or(0, |call| match call.name {
            "cuStreamCreate" | "cuStreamCreateWithPriority" => call.params.low_half(1) & 1,
            "cuGreenCtxStreamCreate" => 1,
            _ => 0,
        });
        self.host_event(thread, HostEvent { value: value.into(), ..event });
    }

    pub fn memcpy(&self, thread: &Thread, copy: &sys::Memcpy, node: u64) {
        use Direction::*;
        let (seq, call, stack) = self.origin(thread);
        let heights = thread.driver_call().and_then(|call| call.params.slice_heights(call.name));
        let (src_slice_height, dst_slice_height) = heights.unwrap_or_default();
        let directions = [Unknown, HostToHost, HostToDevice, DeviceToHost, DeviceToDevice];
        self.channel.send(&Message::Memcpy(Memcpy {
            process: 0,
            seq,
            call,
            stack,
            context: copy.api_context,
            stream: copy.api_stream,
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
            src_slice_height,
            dst_slice_height,
            src_context: copy.src_context,
            dst_context: copy.dst_context,
            src_stream: copy.src_stream,
            dst_stream: copy.dst_stream,
        }));
    }

    pub fn memset(&self, thread: &Thread, set: &sys::Memset, node: u64) {
        let (seq, call, stack) = self.origin(thread);
        let &sys::Memset {
            on: [context, _, stream], address, width, height, pitch, element_size, value, ..
        } = set;
        self.channel.send(&Message::Memset(Memset {
            process: 0,
            seq,
            call,
            stack,
            context,
            stream,
            node,
            is_async: set.is_async != 0,
            address,
            width,
            height,
            pitch,
            element_size,
            value,
        }));
    }
}
