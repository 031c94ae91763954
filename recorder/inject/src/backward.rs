//! PyTorch runs a backward pass on threads of its own, while the thread that asked for it waits.
//!
//! The Python frames and the NVTX ranges that a user looks for are the waiting thread's. That is taken to be the last other
//! thread that ran Python and called CUDA, if it now stands in the function that starts the pass.

use std::cell::Cell;
use std::sync::{Mutex, PoisonError};

use crate::python::{Interpreter, Position, ThreadState};

const WORKER_NAME: &[u8] = b"pt_autograd_";
const WAITING_FUNCTION: &str = "_engine_run_backward";
/// A loader's thread may have called CUDA after the one that trains.
const MOST_CALLERS: usize = 4;

/// The latest first.
static CALLERS: Mutex<Vec<(ThreadState, libc::pthread_t)>> = Mutex::new(Vec::new());

thread_local! {
    static WAITING: Cell<Option<libc::pthread_t>> = const { Cell::new(None) };
}

/// The thread that waited for this one when its stack was last taken.
pub fn waiting_thread() -> Option<libc::pthread_t> {
    WAITING.get()
}

#[derive(Default)]
pub struct Backward {
    is_worker: Option<bool>,
}

impl Backward {
    /// Whether this thread runs backward passes.
    pub fn is_worker(&mut self) -> bool {
        *self.is_worker.get_or_insert_with(|| {
            let mut name = [0u8; 16];
            // SAFETY: a thread's name is no longer than this.
            unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
            name.starts_with(WORKER_NAME)
        })
    }

    /// Takes this thread's own positions, and on a worker adds those of the thread that waits for it.
    pub fn follow(&mut self, python: &Interpreter, positions: &mut Vec<Position>) {
        let is_worker = self.is_worker();
        let mut callers = CALLERS.lock().unwrap_or_else(PoisonError::into_inner);
        if is_worker {
            let mut waiting = callers.iter().filter(|caller| python.is_in(caller.0, WAITING_FUNCTION));
            // Of two, one may be waiting for other work, and go on at any moment.
            let only = waiting.next().filter(|_| waiting.next().is_none());
            WAITING.set(only.map(|caller| caller.1));
            if let Some(&(state, _)) = only {
                // SAFETY: it waits until the pass that this thread is a part of is over.
                unsafe { python.add_positions(state, positions) };
            }
        } else if let Some(state) = python.this_thread()
            && callers.first().is_none_or(|latest| latest.0 != state)
        {
            callers.retain(|caller| caller.0 != state);
            callers.insert(0, (state, crate::nvtx::this_thread()));
            callers.truncate(MOST_CALLERS);
        }
    }
}
