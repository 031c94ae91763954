//! PyTorch's caching allocator, which calls its *trace trackers* for every tensor.
//!
//! Only C++ can attach a tracker, through a virtual function whose place in the table moves from release to release. So
//! the function is looked up in the library's own table of symbols, which PyTorch's builds keep. That happens at the
//! allocator's first request for memory, when it is set up and has handed out nothing.
//!
//! Private pools are left out. A graph's tensors are freed during its capture, and used again by every replay. Releases
//! before 2.8 do not say which pool a tensor is from, so they are followed only up to the first capture.

use std::ffi::{CStr, CString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use object::{Object, ObjectSymbol};
use rustc_hash::FxHashMap;
use warptrace_schema::{ARRAY_SPACE, Allocation, HostEvent, HostKind, Memory};

use super::row;
use crate::thread::Thread;
use crate::{Library, stack, with_thread};

const LIBRARY: &str = "libc10_cuda.so";
const ALLOCATOR: &CStr = c"_ZN3c104cuda20CUDACachingAllocator9allocatorE";
/// Parts of mangled names: the native allocator's table of virtual functions, and the one that attaches a tracker.
const VIRTUALS: [&str; 2] = ["_ZTVN3c10", "22NativeCachingAllocatorE"];
const ATTACH: [&str; 2] = ["_ZN3c10", "22NativeCachingAllocator27attachAllocatorTraceTracker"];
/// The function that makes entries takes a pair of numbers in the releases whose entries name their pool.
const NAMES_POOL: [&str; 3] = ["_ZN3c10", "22DeviceCachingAllocator12record_trace", "St4pairIyyE"];

/// The start of `TraceEntry`.
#[repr(C)]
struct Entry {
    action: u32,
    device: i8,
    address: u64,
    context: [usize; 2],
    stream: u64,
    size: u64,
    pool: [u64; 2],
}

/// The values of `TraceEntry::Action`. A free is completed once the streams given to `record_stream` are done with it.
mod action {
    pub const ALLOC: u32 = 0;
    pub const FREE_REQUESTED: u32 = 1;
    pub const FREE_COMPLETED: u32 = 2;
    pub const SEGMENT_ALLOC: u32 = 3;
    pub const SEGMENT_FREE: u32 = 4;
    pub const SEGMENT_MAP: u32 = 5;
    pub const SEGMENT_UNMAP: u32 = 6;
}

/// libstdc++'s `std::function`, for a callable with no state.
#[repr(C)]
struct Tracker {
    state: [usize; 2],
    manage: extern "C" fn(usize, usize, c_int) -> bool,
    invoke: extern "C" fn(usize, &Entry),
}

/// Which tensors are recorded.
#[derive(Clone, Copy, Default, PartialEq)]
enum Following {
    #[default]
    None,
    OutsidePrivatePools,
    UntilCapture,
}

#[derive(Default)]
pub struct Allocator {
    is_found: AtomicBool,
    has_captured: AtomicBool,
    following: Mutex<Following>,
    /// The context and the Sanitizer's handle of each stream that has an arena, by its device and its public handle.
    streams: Mutex<FxHashMap<(i8, u64), (u64, u64)>>,
}

/// Returns whether its entries name their pool.
///
/// # Safety
/// The path must be that of the loaded library, whose allocator is set up.
unsafe fn attach(path: &Path) -> Result<bool, Box<dyn std::error::Error>> {
    let bytes = std::fs::read(path)?;
    let file = object::File::parse(&*bytes)?;
    let find = |parts: &[&str]| {
        // Pieces that the compiler has split off a function have a suffix.
        let is_it = |name: &str| !name.contains('.') && parts.iter().all(|part| name.contains(part));
        file.symbols().find(|symbol| symbol.name().is_ok_and(is_it)).map(|symbol| symbol.address() as usize)
    };
    let (virtuals, attach) =
        find(&VIRTUALS).zip(find(&ATTACH)).ok_or("PyTorch's allocator has no symbols")?;
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: as the caller promises. The loader's map of an object starts with its base, and a C++ object with the
    // address of its first virtual function, which is two words into the table. C++ copies the tracker.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let mut map = std::ptr::null::<usize>();
        if handle.is_null() || libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) != 0 {
            return Err("the loader does not know PyTorch's library".into());
        }
        // An executable may hold the variable in the library's stead.
        let variables = [libc::RTLD_DEFAULT, handle].map(|scope| libc::dlsym(scope, ALLOCATOR.as_ptr()));
        let allocator =
            variables.into_iter().find_map(|variable| variable.cast::<Option<&usize>>().as_ref()?.as_ref());
        let is_native = |allocator: &&&usize| ***allocator == *map + virtuals + 2 * size_of::<usize>();
        let allocator = allocator.filter(is_native).ok_or("PyTorch does not use its native allocator")?;
        let attach = std::mem::transmute::<usize, extern "C" fn(*const usize, &mut Tracker)>(*map + attach);
        attach(*allocator, &mut Tracker { state: [0; 2], manage, invoke });
    }
    Ok(find(&NAMES_POOL).is_some())
}

extern "C" fn manage(_destination: usize, _source: usize, _operation: c_int) -> bool {
    false
}

extern "C" fn invoke(_state: usize, entry: &Entry) {
    with_thread(|library, thread| {
        let is_wanted = match *library.pytorch.following.lock().unwrap() {
            Following::OutsidePrivatePools => entry.pool == [0, 0],
            following => following == Following::UntilCapture,
        };
        if is_wanted {
            library.track(thread, entry);
        }
    });
}

impl Library {
    /// At the entry of the program's own calls.
    pub fn find_pytorch(&self, thread: &Thread, call: &str) {
        if matches!(call, "cudaMalloc" | "cuMemCreate")
            && !self.pytorch.is_found.load(Relaxed)
            && let Some(path) = stack::caller_named(LIBRARY)
            && !self.pytorch.is_found.swap(true, Relaxed)
        {
            // SAFETY: the allocator is running.
            match unsafe { attach(&path) } {
                Ok(true) => *self.pytorch.following.lock().unwrap() = Following::OutsidePrivatePools,
                Ok(false) => *self.pytorch.following.lock().unwrap() = Following::UntilCapture,
                Err(cause) => self.pool_unseen(thread, cause.to_string()),
            }
            if self.pytorch.has_captured.load(Relaxed) {
                self.note_capture(thread);
            }
        }
    }

    /// When a stream begins to capture a graph.
    pub fn note_capture(&self, thread: &Thread) {
        self.pytorch.has_captured.store(true, Relaxed);
        let following = &mut *self.pytorch.following.lock().unwrap();
        if *following == Following::UntilCapture {
            *following = Following::None;
            self.allocation(thread, row(Memory::Arena, 0, ARRAY_SPACE, true));
            self.pool_unseen(thread, "this PyTorch does not say which tensors are a graph's".into());
        }
    }

    fn pool_unseen(&self, thread: &Thread, text: String) {
        self.host_event(thread, HostEvent { kind: HostKind::PoolUnseen, text, ..HostEvent::default() });
    }

    fn track(&self, thread: &mut Thread, entry: &Entry) {
        use self::action::*;
        let &Entry { action, address, size, .. } = entry;
        let key = (entry.device, entry.stream);
        if matches!(action, SEGMENT_ALLOC | SEGMENT_MAP) {
            let stream = self.sanitizer.stream_handle(thread.context, entry.stream).unwrap_or(0);
            self.pytorch.streams.lock().unwrap().insert(key, (thread.context, stream));
        }
        let (context, stream) = self.pytorch.streams.lock().unwrap().get(&key).copied().unwrap_or_default();
        let row = |memory, freed| Allocation {
            context,
            device: entry.device as u32,
            ..row(memory, address, size, freed)
        };
        match action {
            SEGMENT_ALLOC | SEGMENT_MAP => self.pool_row(thread, row(Memory::Arena, false)),
            SEGMENT_FREE | SEGMENT_UNMAP => self.pool_row(thread, row(Memory::Arena, true)),
            ALLOC => self.pool_row(thread, Allocation { stream, ..row(Memory::Suballocation, false) }),
            FREE_REQUESTED => {
                self.pool_row(thread, Allocation { stream, ..row(Memory::Suballocation, true) });
                thread.last_free = (address, thread.stack);
            }
            FREE_COMPLETED => {
                if std::mem::take(&mut thread.last_free) != (address, thread.stack) {
                    thread.stack = self.stack(&mut thread.recent);
                }
                let row =
                    HostEvent { kind: HostKind::Recycle, value: thread.id().into(), ..HostEvent::default() };
                self.host_event(thread, HostEvent { context, stream, address, size, ..row });
            }
            _ => {}
        }
    }
}
