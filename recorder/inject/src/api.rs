//! API calls: their rows, and what only they reveal.

use warptrace_schema::{Allocation, ApiCall, ApiParam, HostEvent, HostKind, Memory};
use warptrace_wire::Message;

use crate::Library;
use crate::graph::GraphLaunch;
use crate::params::{self, Params};
use crate::sanitizer::Call;

/// A call that has been entered and has not returned.
#[derive(Clone, Copy)]
pub struct OpenCall {
    pub seq: u64,
    pub is_driver: bool,
    /// Without its suffixes for versions and default streams.
    pub name: &'static str,
    pub params: Params,
}

/// What one of the program's threads is doing.
#[derive(Default)]
pub struct Thread {
    id: u32,
    calls: Vec<OpenCall>,
    /// The stack of the outermost call, once it has been taken.
    stack: u32,
    recent: crate::stack::Recent,
    /// Work for the library's own thread, which waits until this thread is outside the driver.
    pub errands: Vec<Errand>,
    pub graph: Option<GraphLaunch>,
}

pub enum Errand {
    OpenContext { context: u64, device: u32 },
    FindVariables { context: u64, module: u64, names: Vec<String> },
}

impl Thread {
    /// The innermost call of the driver.
    pub fn driver_call(&self) -> Option<&OpenCall> {
        self.calls.iter().rfind(|call| call.is_driver)
    }
}

/// Where a row belongs: `(seq, call, stack)`.
pub type Origin = (u64, u64, u32);

/// The statuses of a query whose work is not done; the runtime and the driver agree on it.
const NOT_READY: u32 = 600;

/// Whether a finding may have to name the place from which this call was made.
fn submits_work(name: &str) -> bool {
    [
        "Launch",
        "Memcpy",
        "Memset",
        "alloc",
        "Alloc",
        "Free",
        "EventRecord",
        "WaitEvent",
        "Value",
        "MemOp",
        "Node",
    ]
    .iter()
    .any(|word| name.contains(word))
}

fn plain_name(name: &str) -> &str {
    name.split('_').next().unwrap_or(name)
}

impl Library {
    pub fn origin(&self, thread: &Thread) -> Origin {
        (self.channel.next_seq(), thread.calls.first().map_or(0, |call| call.seq), thread.stack)
    }

    pub fn enter(&self, thread: &mut Thread, call: Call) {
        self.run_errands(thread);
        if thread.id == 0 {
            // SAFETY: the call has no arguments and cannot fail.
            thread.id = unsafe { libc::gettid() } as u32;
        }
        if thread.calls.is_empty() {
            thread.stack = if submits_work(call.name) { self.stack(&mut thread.recent) } else { 0 };
        }
        let seq = self.channel.next_seq();
        self.channel.send(&Message::Enter(ApiCall {
            seq,
            thread: thread.id,
            parent: thread.calls.last().map_or(0, |parent| parent.seq),
            name: call.name.into(),
            context: call.context,
            stack: thread.stack,
            start_ns: self.channel.now_ns(),
            ..ApiCall::default()
        }));
        thread.calls.push(OpenCall {
            seq,
            is_driver: call.is_driver,
            name: plain_name(call.name),
            params: call.params,
        });
    }

    pub fn exit(&self, thread: &mut Thread, call: Call, result: u32) {
        // The call within which the library was loaded has an exit but no entry.
        let entered = thread.calls.iter().rposition(|open| open.name == plain_name(call.name));
        let Some(depth) = entered else { return };
        let open = OpenCall { params: call.params, ..thread.calls[depth] };
        if call.is_driver {
            self.graph_end(thread);
            if result == 0 {
                params::describe(open.name, open.params, |name, index, value| {
                    let param = ApiParam { process: 0, call: open.seq, name: name.into(), index, value };
                    self.channel.send(&Message::Param(param));
                });
                self.effects(thread, call, open);
            }
        }
        if depth == 0 && thread.stack == 0 && result != 0 && result != NOT_READY {
            thread.stack = self.stack(&mut thread.recent);
        }
        let (seq, end_ns) = (self.channel.next_seq(), self.channel.now_ns());
        self.channel.send(&Message::Exit {
            call: open.seq,
            seq,
            end_ns,
            context: call.context,
            result,
            stack: thread.stack,
        });
        thread.calls.truncate(depth);
        self.run_errands(thread);
    }

    /// What a successful call did, where no other callback tells of it.
    fn effects(&self, thread: &Thread, call: Call, open: OpenCall) {
        let (context, word) = (call.context, |index| open.params.word(index));
        let host = |kind, stream, object, value| {
            self.host_event(
                thread,
                HostEvent { kind, context, stream, object, value, ..HostEvent::default() },
            );
        };
        let stream = || {
            const PER_THREAD: u64 = 2;
            let public = if word(0) == 0 && call.name.ends_with("_ptsz") { PER_THREAD } else { word(0) };
            self.sanitizer.stream_handle(context, public).unwrap_or(0)
        };
        match open.name {
            "cuEventQuery" => host(HostKind::EventSync, 0, word(0), 0),
            // A time can be measured only between events that are complete.
            "cuEventElapsedTime" => {
                [1, 2].into_iter().for_each(|index| host(HostKind::EventSync, 0, word(index), 0))
            }
            "cuLaunchHostFunc" | "cuStreamAddCallback" => host(HostKind::HostFunction, stream(), word(1), 0),
            "cuStreamWaitValue32" if !self.sanitizer.full => {
                host(HostKind::StreamWait, stream(), word(1), open.params.low_half(2).into());
            }
            "cuStreamWaitValue64" if !self.sanitizer.full => {
                host(HostKind::StreamWait, stream(), word(1), word(2))
            }
            "cuMemMap" | "cuMemUnmap" => self.allocation(
                thread,
                Allocation {
                    context,
                    freed: open.name == "cuMemUnmap",
                    memory: Memory::Mapped,
                    address: word(0),
                    size: word(1),
                    permissions: 7,
                    ..Allocation::default()
                },
            ),
            _ => {}
        }
    }

    fn run_errands(&self, thread: &mut Thread) {
        if thread.errands.is_empty() || thread.driver_call().is_some() {
            return;
        }
        for errand in std::mem::take(&mut thread.errands) {
            match errand {
                Errand::OpenContext { context, device } => self.open_context(thread, context, device),
                Errand::FindVariables { context, module, names } => {
                    self.find_variables(thread, context, module, &names)
                }
            }
        }
    }
}
