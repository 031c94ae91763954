//! All that the guard knows, behind one lock.
//!
//! Signal handlers take the lock too. So its holder has every signal blocked, and touches none of the program's memory.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::memory::Memory;
use crate::signals::{Handlers, Mask};
use crate::watches::Watches;

#[derive(Default)]
pub struct State {
    pub memory: Memory,
    pub watches: Watches,
    pub handlers: Handlers,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
    // SAFETY: the handlers are plain functions that live as long as the process.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    Mutex::default()
});

thread_local! {
    static IS_HOLDER: Cell<bool> = const { Cell::new(false) };
    static HELD_FOR_FORK: RefCell<Option<Locked>> = const { RefCell::new(None) };
}

/// Its fields are dropped in this order.
pub struct Locked {
    state: MutexGuard<'static, State>,
    _quiet: Quiet,
}

/// What the thread had before it asked for the lock.
struct Quiet {
    mask: Mask,
    errno: i32,
}

pub fn lock() -> Locked {
    let quiet = Quiet { errno: errno(), mask: Mask::ALL.install() };
    IS_HOLDER.set(true);
    Locked { state: STATE.lock().unwrap_or_else(PoisonError::into_inner), _quiet: quiet }
}

/// Whether this thread holds the lock or waits for it. Its own calls of the C library must then pass untouched.
pub fn is_holder() -> bool {
    IS_HOLDER.get()
}

pub fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

pub fn set_errno(value: i32) {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = value };
}

impl Drop for Quiet {
    fn drop(&mut self) {
        // A signal that is pending arrives as the mask changes, and its handler may need the lock.
        IS_HOLDER.set(false);
        self.mask.install();
        set_errno(self.errno);
    }
}

impl Deref for Locked {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

extern "C" fn before_fork() {
    _ = HELD_FOR_FORK.try_with(|held| held.replace(Some(lock())));
}

extern "C" fn in_parent() {
    _ = HELD_FOR_FORK.try_with(RefCell::take);
}

extern "C" fn in_child() {
    if let Ok(Some(mut state)) = HELD_FOR_FORK.try_with(RefCell::take) {
        state.watches.release(|_| true);
        state.handlers.adopt();
    }
}
