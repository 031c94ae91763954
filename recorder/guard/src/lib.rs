//! Notices the CPU's accesses to pinned and managed memory while work on the GPU may be using it.
//!
//! The pages of such memory are *closed* to the CPU, and an access to them faults. The handler tells the [`Observer`], opens
//! the page for that one instruction, and closes it again. Whether the access is a race is for the analysis to say.
//!
//! The program must not notice any of this:
//!
//! | It | So |
//! | --- | --- |
//! | hands a closed page to the kernel, which would fail the call | [`calls`] opens the page until the call returns |
//! | handles or blocks `SIGSEGV` | [`signals`] keeps its handler behind ours, and the signal unblocked |
//! | starts transfers in the background | nothing is closed from then on |
//! | forks | the child starts with every page open |
//! | keeps busy on a closed page | [`watches`] steps over only so many accesses, and then leaves the page open |
//!
//! It misses accesses to a page that is open. A system call still fails on a closed page if it bypasses the
//! functions that have stand-ins. It needs x86-64, and for managed memory protection keys.

mod calls;
mod imports;
mod machine;
mod memory;
mod signals;
mod state;
mod threads;
mod watches;

use std::ops::Range;
use std::sync::OnceLock;

pub use crate::memory::Sort;

/// A range of addresses.
pub type Bytes = Range<u64>;

/// Work that the GPU has been given.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// Its context's handle.
    pub context: u64,
    /// Its stream's handle.
    pub stream: u64,
    /// Its place in the order of all work.
    pub seq: u64,
}

/// How some work uses the host's memory.
#[derive(Clone, Debug, PartialEq)]
pub enum Use {
    /// A copy reads all of these bytes.
    Reads(Bytes),
    /// A copy or a memset writes all of these bytes.
    Writes(Bytes),
    /// A kernel may read or write any of them.
    Reaches(Bytes),
}

/// What the CPU did to bytes that work may be using.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    /// Of an instruction's bytes, only the first is known.
    pub bytes: Bytes,
    /// Whether it writes them.
    pub writes: bool,
}

/// Its functions run on the thread that made the access, perhaps in a signal handler, and with no lock held.
pub struct Observer {
    /// Whether this thread runs the program's code now, and not the driver's or the recorder's.
    pub is_in_program: fn() -> bool,
    /// An access is about to happen.
    pub access: fn(Access),
    /// Some pages are open from now on, although work may be using them.
    pub gave_up: fn(),
}

static OBSERVER: OnceLock<Observer> = OnceLock::new();

fn tell_of_giving_up() {
    if let Some(observer) = OBSERVER.get() {
        (observer.gave_up)();
    }
}

/// Only the first call counts. Nothing changes in the process until some work is watched.
pub fn observe(observer: Observer) {
    OBSERVER.get_or_init(|| observer);
}

/// Tells of memory that both the CPU and the GPU can reach.
pub fn add_memory(context: u64, bytes: Bytes, sort: Sort) {
    if machine::IS_SUPPORTED {
        // A call that blocks may be given the memory long before any work is.
        imports::redirect();
    }
    state::lock().memory.add(context, bytes, sort);
}

/// The memory that starts at an address is about to be freed.
pub fn remove_memory(address: u64) {
    if memory::may_hold(&(address..address + 1)) {
        let state = &mut *state::lock();
        if let Some(bytes) = state.memory.remove(address) {
            state.watches.forget(&bytes);
        }
    }
}

/// A context is about to be destroyed, with its memory.
pub fn remove_context(context: u64) {
    let starts = state::lock().memory.of_context(context);
    starts.into_iter().for_each(remove_memory);
}

/// The sort of memory that holds an address, if any does.
pub fn sort_of(address: u64) -> Option<Sort> {
    if !memory::may_hold(&(address..address + 1)) {
        return None;
    }
    state::lock().memory.holder(address).map(|region| region.sort)
}

/// The host's memory that a kernel with these parameters may use, and whether that leaves out any managed memory.
pub fn reachable_from(params: &[u8]) -> (Vec<Bytes>, bool) {
    let words = params.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
    let mut pointers = words.filter(|&word| memory::may_hold(&(word..word.saturating_add(1)))).peekable();
    if pointers.peek().is_none() && !memory::has_had_managed() {
        return (Vec::new(), false);
    }
    state::lock().memory.reachable_from(pointers)
}

/// Closes the pages of a use, and says whether all its bytes are now watched.
pub fn watch(work: Work, used: Use) -> bool {
    if !machine::IS_SUPPORTED {
        return false;
    }
    imports::redirect();
    signals::unblock();
    let state = &mut *state::lock();
    let Some(area) = state.memory.area_of(used.bytes()) else { return false };
    state.handlers.are_ready() && state.watches.add(work, used, area)
}

/// Whether any work is watched.
pub fn is_watching() -> bool {
    watches::any()
}

/// Ends the watch on the work that the host now knows to be over.
pub fn release(is_over: impl Fn(&Work) -> bool) {
    if is_watching() {
        state::lock().watches.release(is_over);
    }
}

impl Use {
    /// Its bytes.
    pub fn bytes(&self) -> &Bytes {
        let (Self::Reads(bytes) | Self::Writes(bytes) | Self::Reaches(bytes)) = self;
        bytes
    }
}

fn common(a: &Bytes, b: &Bytes) -> Bytes {
    a.start.max(b.start)..a.end.min(b.end)
}

fn overlap(a: &Bytes, b: &Bytes) -> bool {
    !common(a, b).is_empty()
}
