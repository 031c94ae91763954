//! The Python frames of the calling thread, for CPython 3.10 to 3.14 with its usual lock.
//!
//! Frameworks call CUDA without that lock, and taking it here could deadlock with a thread that holds it and waits
//! for the framework. But a thread's own frames stand still while it is in a call. So they are read where they lie,
//! and only functions that neither allocate nor count references are called.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

/// Enough to get out of a framework's modules and hooks.
const DEPTH: usize = 64;
/// From 3.12 on, the owners from this one up mark the interpreter's own frames, which have no code of the program's.
const OWNED_BY_INTERPRETER: u8 = 3;

/// The offsets of the fields that are read.
struct Layout {
    /// From a thread's state to its innermost frame, one pointer after the other.
    innermost: &'static [usize],
    /// In a frame.
    previous: usize,
    code: usize,
    instruction: usize,
    owner: Option<usize>,
    /// In a code object. Its function's name follows its file.
    file: usize,
    /// A frame points among these. In 3.10 it has an index instead.
    instructions: Option<usize>,
}

impl Layout {
    fn of(version: &str) -> Option<Self> {
        let newest = Self {
            innermost: &[72],
            previous: 8,
            code: 0,
            instruction: 56,
            owner: Some(74),
            file: 112,
            instructions: Some(208),
        };
        if version.contains("free-threading") {
            return None;
        }
        Some(match version.get(..5)? {
            "3.14." => newest,
            "3.13." => Self { owner: Some(70), instructions: Some(200), ..newest },
            "3.12." => Self { innermost: &[56, 0], owner: Some(70), instructions: Some(192), ..newest },
            "3.11." => Self {
                innermost: &[56, 8],
                previous: 48,
                code: 32,
                owner: None,
                instructions: Some(184),
                ..newest
            },
            "3.10." => Self {
                innermost: &[24],
                previous: 24,
                code: 32,
                instruction: 96,
                owner: None,
                file: 104,
                instructions: None,
            },
            _ => return None,
        })
    }
}

/// The interpreter that this process has. Objects are kept as their addresses.
pub struct Interpreter {
    layout: Layout,
    is_initialised: extern "C" fn() -> c_int,
    this_thread: extern "C" fn() -> usize,
    line: unsafe extern "C" fn(usize, c_int) -> c_int,
    length: unsafe extern "C" fn(usize) -> isize,
    character: unsafe extern "C" fn(usize, isize) -> u32,
}

/// Where a frame is. A code object's address can be used again, so those of its names are part of this.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position {
    code: usize,
    file: usize,
    name: usize,
    /// In bytes.
    instruction: c_int,
}

/// The address of a `PyThreadState`.
#[derive(Clone, Copy, PartialEq)]
pub struct ThreadState(usize);

/// Reads bytes that may not be mapped.
fn try_read<const N: usize>(address: usize) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    let to = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: N };
    let from = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), iov_len: N };
    // SAFETY: the destination is this long, and the kernel checks the source.
    (unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) } == N as isize).then_some(bytes)
}

/// # Safety
/// There must be a `T` at the address.
unsafe fn read<T>(address: usize) -> T {
    // SAFETY: as the caller promises.
    unsafe { std::ptr::with_exposed_provenance::<T>(address).read() }
}

/// # Safety
/// `F` must be the type of a pointer to the function of this name.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: as the caller promises.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

impl Interpreter {
    /// There is none in a program that is not Python's, or for a version whose layout is not known.
    pub fn get() -> Option<&'static Self> {
        static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();
        // SAFETY: these are the signatures of CPython's API, and its version is a C string that is never freed.
        let find = || unsafe {
            // A debug build lays its objects out differently.
            if function::<usize>(c"_Py_NegativeRefcount").is_some() {
                return None;
            }
            let version = function::<extern "C" fn() -> *const c_char>(c"Py_GetVersion")?;
            Some(Self {
                layout: Layout::of(CStr::from_ptr(version()).to_str().ok()?)?,
                is_initialised: function(c"Py_IsInitialized")?,
                this_thread: function(c"PyGILState_GetThisThreadState")?,
                line: function(c"PyCode_Addr2Line")?,
                length: function(c"PyUnicode_GetLength")?,
                character: function(c"PyUnicode_ReadChar")?,
            })
        };
        // Not under the cell's lock, since `dlsym` takes the loader's.
        INTERPRETER
            .get()
            .unwrap_or_else(|| {
                let found = find();
                INTERPRETER.get_or_init(|| found)
            })
            .as_ref()
    }

    /// This thread's state, if it has run Python.
    pub fn this_thread(&self) -> Option<ThreadState> {
        let state = if (self.is_initialised)() == 0 { 0 } else { (self.this_thread)() };
        (state != 0).then_some(ThreadState(state))
    }

    /// Replaces `positions` with this thread's, innermost first.
    pub fn positions(&self, positions: &mut Vec<Position>) {
        positions.clear();
        if let Some(thread) = self.this_thread() {
            // SAFETY: this thread's state and frames do not change during its call.
            unsafe { self.add_positions(thread, positions) }
        }
    }

    /// Whether a thread's innermost frame is that of a function with this name, which must be ASCII. The thread may be
    /// running or gone, so each read is one that can fail.
    pub fn is_in(&self, thread: ThreadState, function: &str) -> bool {
        /// A string's characters follow a header of 40 bytes, or of 48 before 3.12.
        const HEADERS: [usize; 2] = [40, 48];
        let layout = &self.layout;
        let follow =
            |object: usize, offset: &usize| try_read(object.wrapping_add(*offset)).map(usize::from_ne_bytes);
        let name = || {
            let frame = layout.innermost.iter().try_fold(thread.0, follow)?;
            let code = follow(frame, &layout.code)? & !3;
            try_read::<80>(follow(code, &(layout.file + size_of::<usize>()))?)
        };
        name()
            .is_some_and(|name| HEADERS.iter().any(|&header| name[header..].starts_with(function.as_bytes())))
    }

    /// Appends a thread's positions, innermost first.
    ///
    /// # Safety
    /// The thread must stay in one call for as long as they are used.
    pub unsafe fn add_positions(&self, thread: ThreadState, positions: &mut Vec<Position>) {
        let layout = &self.layout;
        // SAFETY: the layout is this version's, and the caller promises that the frames stand still.
        unsafe {
            let follow = |object: usize, offset: &usize| if object == 0 { 0 } else { read(object + offset) };
            let mut frame = layout.innermost.iter().fold(thread.0, follow);
            while frame != 0 && positions.len() < DEPTH {
                if layout.owner.is_none_or(|owner| read::<u8>(frame + owner) < OWNED_BY_INTERPRETER) {
                    // From 3.14 on, the low bits of a reference are a tag.
                    let code = read::<usize>(frame + layout.code) & !3;
                    let instruction = match layout.instructions {
                        Some(first) => {
                            read::<usize>(frame + layout.instruction).wrapping_sub(code + first) as c_int
                        }
                        None => 2 * read::<c_int>(frame + layout.instruction),
                    };
                    let [file, name] = read(code + layout.file);
                    positions.push(Position { code, file, name, instruction });
                }
                frame = read(frame + layout.previous);
            }
        }
    }

    /// The file, function and line of a position. The interpreter's trampolines have no line, and give nothing.
    ///
    /// # Safety
    /// Its thread must still be in the call that it was taken in.
    pub unsafe fn describe(&self, position: Position) -> Option<(String, String, u32)> {
        // SAFETY: the frame keeps its code object and that its names, which are strings.
        unsafe {
            let text = |string: usize| -> String {
                let characters = (0..(self.length)(string)).map(|index| (self.character)(string, index));
                characters.map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
            };
            let line = (self.line)(position.code, position.instruction);
            Some((text(position.file), text(position.name), line.try_into().ok()?))
        }
    }
}
