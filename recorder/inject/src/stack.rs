//! Host call stacks. Of native code only return addresses are taken here; the record process turns them into lines.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use warptrace_schema::BACKWARD_PASS;
use warptrace_wire::Message;

use crate::Library;
use crate::backward::Backward;
use crate::python::{Interpreter, Position};

/// Enough to get out of this library, the driver, the runtime and a framework's launcher.
const DEPTH: usize = 20;

/// A thread remembers so many of its stacks that end at one depth.
const MOST_AT_A_DEPTH: usize = 64;

#[derive(Default)]
pub struct Stacks {
    native: FxHashMap<[usize; DEPTH], u32>,
    /// By the number of their native part.
    python: FxHashMap<u32, FxHashMap<Vec<Position>, u32>>,
    count: u32,
}

/// Return addresses, innermost first, and where on the stack each lay.
#[derive(Default)]
struct Unwound {
    frames: [usize; DEPTH],
    slots: Vec<usize>,
}

/// A thread's earlier stacks with their numbers, by the stack pointer. Unwinding takes longer than most
/// CUDA calls, and seeing that the same return addresses lie in the same places does not.
#[derive(Default)]
pub struct Recent {
    native: FxHashMap<usize, Vec<(Unwound, u32)>>,
    /// Kept for its memory.
    python: Vec<Position>,
    pub backward: Backward,
}

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void)
    -> c_int;
    fn _Unwind_GetIPInfo(frame: *mut c_void, is_interrupted: &mut c_int) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
}

impl Unwound {
    #[inline(always)]
    fn here() -> Self {
        extern "C" fn visit(frame: *mut c_void, unwound: *mut c_void) -> c_int {
            const END_OF_STACK: c_int = 5;
            let mut is_interrupted = 0;
            // SAFETY: the unwinder passes a valid frame, and the pointer that it is given below.
            let (address, bottom, unwound) = unsafe {
                (
                    _Unwind_GetIPInfo(frame, &mut is_interrupted),
                    _Unwind_GetCFA(frame),
                    &mut *unwound.cast::<Unwound>(),
                )
            };
            if address != 0 {
                // A return address lies just after its call. That of an interrupted instruction is made to do so too.
                unwound.frames[unwound.slots.len()] = address + usize::from(is_interrupted != 0);
                unwound.slots.push(bottom - size_of::<usize>());
            }
            if unwound.slots.len() < DEPTH { 0 } else { END_OF_STACK }
        }
        let mut unwound = Self::default();
        // SAFETY: `visit` has the signature that the unwinder expects.
        unsafe { _Unwind_Backtrace(visit, (&raw mut unwound).cast()) };
        unwound
    }

    /// Whether it is the current stack, which must be as deep as it was then. Where return addresses are
    /// kept elsewhere than at a frame's top, it never is.
    fn is_current(&self) -> bool {
        // The first is the return from the unwinder itself.
        let mut callers = self.slots.iter().zip(self.frames).skip(1);
        // SAFETY: each slot is read only once all below it have shown that its frame is there.
        callers.all(|(&slot, address)| unsafe { std::ptr::with_exposed_provenance::<usize>(slot).read_volatile() } == address)
    }
}

impl Library {
    /// The number of the current thread's stack.
    pub fn stack(&self, recent: &mut Recent) -> u32 {
        let native = self.native_stack(recent);
        self.with_python(native, recent)
    }

    /// The same, in a signal handler. Such a stack's return addresses do not all lie at the tops of their frames.
    pub fn interrupted_stack(&self, recent: &mut Recent) -> u32 {
        self.with_python(self.number(Unwound::here().frames), recent)
    }

    fn with_python(&self, native: u32, recent: &mut Recent) -> u32 {
        let Some(python) = Interpreter::get() else { return native };
        python.positions(&mut recent.python);
        recent.backward.follow(python, &mut recent.python);
        if recent.python.is_empty() && !recent.backward.is_worker() {
            return native;
        }
        let stacks = &mut *self.stacks.lock().unwrap();
        let known = stacks.python.entry(native).or_default();
        if let Some(&id) = known.get(&recent.python) {
            return id;
        }
        // SAFETY: the positions have just been taken, of this thread and of one that waits for it.
        let frames = recent.python.iter().filter_map(|&position| unsafe { python.describe(position) });
        let mark = recent.backward.is_worker().then(|| (String::new(), BACKWARD_PASS.into(), 0));
        let frames = mark.into_iter().chain(frames).collect();
        self.channel.send(&Message::PythonStack { native, frames });
        stacks.count += 1;
        known.insert(recent.python.clone(), stacks.count);
        stacks.count
    }

    #[inline(never)]
    fn native_stack(&self, recent: &mut Recent) -> u32 {
        let local = 0u8;
        let known = recent.native.entry((&raw const local).addr()).or_default();
        if let Some((_, id)) = known.iter().rfind(|stack| stack.0.is_current()) {
            return *id;
        } else if known.len() == MOST_AT_A_DEPTH {
            known.remove(0);
        }
        let unwound = Unwound::here();
        let id = self.number(unwound.frames);
        known.push((unwound, id));
        id
    }

    fn number(&self, frames: [usize; DEPTH]) -> u32 {
        if let Some(&id) = self.stacks.lock().unwrap().native.get(&frames) {
            return id;
        }
        // Outside the lock, because this takes the loader's, which a thread may hold while it calls CUDA.
        let places: Vec<_> = frames.iter().filter_map(|&address| place(address)).collect();
        let own = places.iter().take_while(|frame| frame.0 == places[0].0).count();
        let Stacks { native, count, .. } = &mut *self.stacks.lock().unwrap();
        *native.entry(frames).or_insert_with(|| {
            self.channel.send(&Message::Stack(places[own..].to_vec()));
            *count += 1;
            *count
        })
    }
}

/// The objects whose code is on this thread's stack, innermost first.
pub fn callers() -> impl Iterator<Item = PathBuf> {
    Unwound::here().frames.into_iter().filter_map(place).map(|(object, _)| object)
}

/// The object on this thread's stack whose file's name starts so.
pub fn caller_named(start: &str) -> Option<PathBuf> {
    callers()
        .find(|object| object.file_name().is_some_and(|name| name.as_bytes().starts_with(start.as_bytes())))
}

/// The object that holds an address, and the address as that object's file counts it.
pub fn place(address: usize) -> Option<(PathBuf, u64)> {
    type Search = (u64, Option<(PathBuf, u64)>);
    unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `search` is the one below.
        let (object, (address, found)) = unsafe { (&*object, &mut *search.cast::<Search>()) };
        // SAFETY: the description has this many headers, and a name.
        let (headers, name) = unsafe {
            (
                std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()),
                CStr::from_ptr(object.dlpi_name),
            )
        };
        let offset = address.wrapping_sub(object.dlpi_addr);
        if headers.iter().any(|header| {
            header.p_type == libc::PT_LOAD && offset.wrapping_sub(header.p_vaddr) < header.p_memsz
        }) {
            let path = match name.is_empty() {
                true => std::env::current_exe(),
                false => std::path::absolute(OsStr::from_bytes(name.to_bytes())),
            };
            *found = Some((path.unwrap_or_default(), offset));
        }
        found.is_some().into()
    }
    let mut search: Search = (address as u64, None);
    // SAFETY: `visit` treats its last argument as this `Search`.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}
