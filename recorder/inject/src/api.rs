//! The rows of API calls.

use rustc_hash::FxHashMap;
use warptrace_schema::{ApiCall, ApiParam};
use warptrace_wire::Message;

use crate::Library;
use crate::callback::Call;
use crate::params::{OpenCall, plain_name};
use crate::thread::{Errand, Thread};

/// Where a row belongs: `(seq, call, stack)`.
pub type Origin = (u64, u64, u32);

/// The status of a query whose work is not done; the runtime and the driver agree on it.
const NOT_READY: u32 = 600;

/// Whether a finding may have to name the place from which this call was made.
fn submits_work(name: &str, known: &mut FxHashMap<String, bool>) -> bool {
    const WORDS: [&str; 18] = [
        "Launch",
        "Memcpy",
        "Memset",
        "alloc",
        "Alloc",
        "Free",
        "MemMap",
        "MemUnmap",
        "egister",
        "ArrayDestroy",
        "EventRecord",
        "WaitEvent",
        "Semaphores",
        "AddCallback",
        "Value",
        "MemOp",
        "Node",
        "Synchronize",
    ];
    // The search takes longer than the calls that frameworks make most, such as `cudaGetDevice`.
    if let Some(&answer) = known.get(name) {
        return answer;
    }
    *known.entry(name.into()).or_insert(WORDS.iter().any(|word| name.contains(word)))
}

impl Library {
    pub fn origin(&self, thread: &Thread) -> Origin {
        (self.channel.next_seq(), thread.calls.first().map_or(0, |call| call.seq), thread.stack)
    }

    pub fn enter(&self, thread: &mut Thread, call: Call) {
        self.run_errands(thread);
        let name = plain_name(call.name);
        if thread.calls.is_empty() {
            self.find_pytorch(thread, name);
            let needs_stack = submits_work(call.name, &mut thread.submitting_calls);
            thread.stack = if needs_stack { self.stack(&mut thread.recent) } else { 0 };
        }
        let seq = self.channel.next_seq();
        self.channel.send(&Message::Enter(ApiCall {
            seq,
            thread: thread.id(),
            parent: thread.calls.last().map_or(0, |parent| parent.seq),
            name: call.name.into(),
            context: call.context,
            stack: thread.stack,
            start_ns: self.channel.now_ns(),
            ..ApiCall::default()
        }));
        thread.calls.push(OpenCall::new(seq, call.is_driver, call.name, call.context, call.fields));
        thread.copies = 0;
        thread.saw_event = false;
        if call.is_driver {
            self.check_sources(thread, name, false);
        }
    }

    pub fn exit(&self, thread: &mut Thread, call: Call, result: u32) {
        // The call within which the library was loaded has an exit but no entry.
        let name = plain_name(call.name);
        let entered = thread.calls.iter().rposition(|open| open.name == name);
        let Some(depth) = entered else { return };
        let call_seq = thread.calls[depth].seq;
        if call.is_driver {
            self.graph_end(thread);
            self.check_sources(thread, name, true);
            if result == 0 {
                crate::signatures::describe(name, call.fields, |name, index, value| {
                    let param = ApiParam { process: 0, call: call_seq, name: name.into(), index, value };
                    self.channel.send(&Message::Param(param));
                });
            }
            self.effects(thread, call, result == 0);
        }
        if depth == 0 {
            let has_failed = result != 0 && result != NOT_READY;
            if has_failed && thread.stack == 0 {
                thread.stack = self.stack(&mut thread.recent);
            }
            let messages = std::mem::take(&mut thread.messages);
            if has_failed {
                messages.into_iter().for_each(|message| self.host_event(thread, message));
            }
        }
        self.channel.send(&Message::Exit {
            call: call_seq,
            seq: self.channel.next_seq(),
            end_ns: self.channel.now_ns(),
            context: call.context,
            result,
            stack: thread.stack,
        });
        if depth == 0 {
            self.start_watches(thread, result == 0);
        }
        thread.context = call.context;
        thread.calls.truncate(depth);
        self.run_errands(thread);
    }

    fn run_errands(&self, thread: &mut Thread) {
        if thread.errands.is_empty() || thread.driver_call().is_some() {
            return;
        }
        for errand in std::mem::take(&mut thread.errands) {
            match errand {
                Errand::OpenContext { context, device } => self.open_context(thread, context, device),
                Errand::FindVariables { context, module, variables } => {
                    self.find_variables(thread, context, module, &variables)
                }
                Errand::ReadGraph { context, graph, exec } => self.read_graph(context, graph, exec),
            }
        }
    }
}
