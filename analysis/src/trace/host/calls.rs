//! What the checks need of `api_calls`, which is too long to keep.

use rustc_hash::{FxHashMap, FxHashSet};
use warptrace_schema::{ApiCall, Result, Trace};

use super::{HostThread, Item};

/// A process, and the `seq` of a call.
type CallKey = (u32, u64);

/// The program's own calls: those that lie within no other.
#[derive(Default)]
pub struct Calls {
    /// Those that failed, in order.
    pub failures: Vec<ApiCall>,
    /// Each process's first thread, and the calls of all others.
    first_threads: FxHashMap<u32, HostThread>,
    of_other_threads: FxHashMap<CallKey, HostThread>,
    copy_batches: FxHashSet<CallKey>,
}

impl Calls {
    pub fn load(trace: &Trace) -> Result<Self> {
        let mut calls = Self::default();
        trace.visit(|call: ApiCall| {
            if call.parent != 0 {
                return;
            }
            let key = (call.process, call.seq);
            let thread = HostThread(call.thread);
            if *calls.first_threads.entry(call.process).or_insert(thread) != thread {
                calls.of_other_threads.insert(key, thread);
            }
            if call.name.contains("BatchAsync") {
                calls.copy_batches.insert(key);
            }
            if call.result != 0 {
                calls.failures.push(call);
            }
        })?;
        calls.failures.sort_by_key(|call| (call.process, call.seq));
        Ok(calls)
    }

    /// The thread that asked for something.
    pub fn thread_of(&self, item: &Item) -> HostThread {
        let other = self.of_other_threads.get(&(item.process, item.call));
        other.or(self.first_threads.get(&item.process)).copied().unwrap_or_default()
    }

    pub fn is_in_copy_batch(&self, item: &Item) -> bool {
        self.copy_batches.contains(&(item.process, item.call))
    }
}
