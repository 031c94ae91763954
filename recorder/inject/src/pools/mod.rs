//! Pools that the program carves its own allocations from. CUDA sees only their arenas, so each pool has to tell of the rest.

mod nvtx;
pub mod pytorch;

use warptrace_schema::{Allocation, Memory};

use crate::Library;
use crate::thread::Thread;

fn row(memory: Memory, address: u64, size: u64, freed: bool) -> Allocation {
    Allocation { memory, address, size, freed, permissions: 7, ..Allocation::default() }
}

impl Library {
    /// Sends a row that no call of CUDA's has caused, with the present stack.
    fn pool_row(&self, thread: &mut Thread, row: Allocation) {
        if thread.calls.is_empty() {
            thread.stack = self.stack(&mut thread.recent);
        }
        self.allocation(thread, row);
    }
}
