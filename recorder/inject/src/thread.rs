//! What one of the program's threads is doing.

use rustc_hash::FxHashMap;
use warptrace_schema::HostEvent;
use warptrace_wire::Variable;

use crate::graph::GraphLaunch;
use crate::params::OpenCall;

#[derive(Default)]
pub struct Thread {
    /// The operating system's; 0 until it is first asked for.
    id: u32,
    /// The current context as of its last call.
    pub context: u64,
    /// Outermost first.
    pub calls: Vec<OpenCall>,
    /// The stack of the outermost call, once it has been taken.
    pub stack: u32,
    /// For each name of a call that it has made, whether that submits work.
    pub submitting_calls: FxHashMap<String, bool>,
    pub recent: crate::stack::Recent,
    /// Work for the library's own thread, which waits until this thread is outside the driver.
    pub errands: Vec<Errand>,
    pub graph: Option<GraphLaunch>,
    /// What the driver has said during the outermost call.
    pub messages: Vec<HostEvent>,
    /// How many copies the current driver call has reported.
    pub copies: usize,
    /// Whether it has reported an event's record or wait. In a capture it does not.
    pub saw_event: bool,
    pub cpu: crate::cpu::Pending,
    /// The address and the stack of the tensor that it has freed last.
    pub last_free: (u64, u32),
}

pub enum Errand {
    OpenContext { context: u64, device: u32 },
    FindVariables { context: u64, module: u64, variables: Vec<Variable> },
    ReadGraph { context: u64, graph: u64, exec: u64 },
}

impl Thread {
    pub fn id(&mut self) -> u32 {
        if self.id == 0 {
            // SAFETY: the call has no arguments and cannot fail.
            self.id = unsafe { libc::gettid() } as u32;
        }
        self.id
    }

    /// The innermost call of the driver.
    pub fn driver_call(&self) -> Option<&OpenCall> {
        self.calls.iter().rfind(|call| call.is_driver)
    }
}
