//! The NVTX ranges that are open. NVTX loads this library too, through `NVTX_INJECTION64_PATH`, and
//! may do so before CUDA does. A pushed range is its thread's; a started one is the whole process's.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use libc::wchar_t;

/// The start of `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category_and_colour: [u32; 3],
    payload_type: [u32; 2],
    payload: u64,
    message_type: u32,
    message: *const c_void,
}

/// The start of `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    size: usize,
    functions_of: unsafe extern "C" fn(module: u32, slots: *mut *const *mut usize, count: *mut u32) -> c_int,
}

struct Range {
    id: u64,
    /// The thread that pushed it, and the domain whose stack it is on.
    stack: Option<(libc::pthread_t, usize)>,
    name: String,
}

struct State {
    open: Vec<Range>,
    ranges: u64,
    /// The names of domains, and registered strings. A handle is one more than a position.
    names: Vec<String>,
}

/// A program that never ends its ranges must not fill its memory. The oldest are forgotten.
const MOST_OPEN: usize = 256;

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(State { open: Vec::new(), ranges: 0, names: Vec::new() });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn this_thread() -> libc::pthread_t {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::pthread_self() }
}

/// The ranges that this thread is in, or the thread that it works for, outermost first.
pub fn path() -> String {
    let threads = [Some(this_thread()), crate::backward::waiting_thread()];
    let state = state();
    let own =
        state.open.iter().filter(|range| range.stack.is_none_or(|stack| threads.contains(&Some(stack.0))));
    own.map(|range| range.name.as_str()).collect::<Vec<_>>().join("/")
}

/// What NVTX passes as a message. Each pointer is null, or valid for the length of the call.
trait Message {
    fn text(self) -> String;
}

impl Message for *const c_char {
    fn text(self) -> String {
        // SAFETY: see the trait.
        if self.is_null() { String::new() } else { unsafe { CStr::from_ptr(self) }.to_string_lossy().into() }
    }
}

impl Message for *const wchar_t {
    fn text(self) -> String {
        let units = if self.is_null() {
            &[]
        } else {
            // SAFETY: see the trait; the string ends in a zero.
            unsafe { std::slice::from_raw_parts(self, libc::wcslen(self)) }
        };
        units.iter().map(|&unit| char::from_u32(unit as u32).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }
}

impl Message for *const Attributes {
    fn text(self) -> String {
        // SAFETY: see the trait. Every version of the structure has these fields.
        match unsafe { self.as_ref() }.map(|attributes| (attributes.message_type, attributes.message)) {
            Some((1, text)) => text.cast::<c_char>().text(),
            Some((2, text)) => text.cast::<wchar_t>().text(),
            Some((3, handle)) => {
                state().names.get(handle.addr().wrapping_sub(1)).cloned().unwrap_or_default()
            }
            _ => String::new(),
        }
    }
}

impl State {
    fn begin(&mut self, domain: usize, stack: Option<(libc::pthread_t, usize)>, text: String) -> u64 {
        let name =
            self.names.get(domain.wrapping_sub(1)).map_or(text.clone(), |domain| format!("{domain}@{text}"));
        self.ranges += 1;
        self.open.drain(..usize::from(self.open.len() == MOST_OPEN));
        self.open.push(Range { id: self.ranges, stack, name });
        self.ranges
    }

    fn depth(&self, domain: usize) -> c_int {
        self.open.iter().filter(|range| range.stack == Some((this_thread(), domain))).count() as c_int
    }
}

extern "C" fn start_in<M: Message>(domain: usize, message: M) -> u64 {
    let text = message.text();
    state().begin(domain, None, text)
}

extern "C" fn end_in(_domain: usize, id: u64) {
    state().open.retain(|range| range.id != id);
}

/// Like `pop_in`, returns the range's depth, counted from 0.
extern "C" fn push_in<M: Message>(domain: usize, message: M) -> c_int {
    let (text, mut state) = (message.text(), state());
    state.begin(domain, Some((this_thread(), domain)), text);
    state.depth(domain) - 1
}

extern "C" fn pop_in(domain: usize) -> c_int {
    let mut state = state();
    let top = state.open.iter().rposition(|range| range.stack == Some((this_thread(), domain)));
    top.map(|top| state.open.remove(top)).map_or(-1, |_| state.depth(domain))
}

extern "C" fn register<M: Message>(_domain: usize, message: M) -> usize {
    let (text, names) = (message.text(), &mut state().names);
    names.push(text);
    names.len()
}

/// Domains of one name are one domain.
extern "C" fn create_domain<M: Message>(message: M) -> usize {
    let (text, names) = (message.text(), &mut state().names);
    names.iter().position(|name| *name == text).map_or_else(|| (names.push(text), names.len()).1, |at| at + 1)
}

extern "C" fn start<M: Message>(message: M) -> u64 {
    start_in(0, message)
}

extern "C" fn end(id: u64) {
    end_in(0, id);
}

extern "C" fn push<M: Message>(message: M) -> c_int {
    push_in(0, message)
}

extern "C" fn pop() -> c_int {
    pop_in(0)
}

/// Each library that uses NVTX calls this once, with its own table of functions to be filled.
///
/// # Safety
/// The argument must be NVTX's `nvtxGetExportTable`.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(
    export: unsafe extern "C" fn(u32) -> *const Callbacks,
) -> c_int {
    type Ex = *const Attributes;
    type Narrow = *const c_char;
    type Wide = *const wchar_t;
    macro_rules! by_id {
        ($($id:literal $function:expr),+) => { &[$(($id, $function as *const () as usize)),+] };
    }
    let core: &[(u32, usize)] = by_id![4 start::<Ex>, 5 start::<Narrow>, 6 start::<Wide>, 7 end, 8 push::<Ex>,
        9 push::<Narrow>, 10 push::<Wide>, 11 pop];
    let domains: &[(u32, usize)] = by_id![2 start_in::<Ex>, 3 end_in, 4 push_in::<Ex>, 5 pop_in, 10 register::<Narrow>,
        11 register::<Wide>, 12 create_domain::<Narrow>, 13 create_domain::<Wide>];
    // SAFETY: table 1 is the callbacks. A module's slots are indexed by the ids above, up to its count,
    // and each takes a function of the signature that it is given here.
    unsafe {
        let Some(callbacks) = export(1).as_ref() else { return 0 };
        for (module, functions) in [(1, core), (5, domains)] {
            let (mut slots, mut count) = (std::ptr::null(), 0);
            if (callbacks.functions_of)(module, &mut slots, &mut count) != 0 {
                let known = functions.iter().filter(|function| function.0 < count);
                known.for_each(|&(id, function)| {
                    slots.add(id as usize).read().as_mut().into_iter().for_each(|slot| *slot = function)
                });
            }
        }
    }
    1
}
