//! The library that the CUDA driver loads into the recorded program, through `CUDA_INJECTION64_PATH`.
//!
//! It lives in another's process, so a callback never unwinds, exits or writes to stdout, and never waits
//! for a kernel. It calls the driver only from a thread of its own, while the program's thread stands at
//! the edge of an API call and holds none of the driver's locks. Everything that can be done elsewhere
//! is left to the record process.
//!
//! Beside the Sanitizer, NVTX calls it, as do PyTorch's allocator ([`pools`]) and the guard's handler of faults ([`cpu`]).

mod api;
mod backward;
mod bypass;
mod callback;
mod capture;
mod channel;
mod context;
mod copies;
mod cpu;
mod driver;
mod effects;
mod graph;
mod launch;
mod nvtx;
mod origins;
mod params;
mod pools;
mod probes;
mod progress;
mod python;
mod resources;
mod sanitizer;
mod signatures;
mod stack;
mod sys;
mod thread;
mod uploads;

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use warptrace_wire::SOCKET_VARIABLE;

use crate::callback::{Callback, Data};
use crate::channel::Channel;
use crate::sanitizer::Sanitizer;
use crate::thread::Thread;

/// All that the library knows. Each lock is held briefly, and never across a call of the program's.
struct Library {
    channel: Channel,
    sanitizer: Sanitizer,
    contexts: context::Contexts,
    kernels: Mutex<launch::Kernels>,
    graphs: Mutex<graph::Graphs>,
    streams: probes::Streams,
    stacks: Mutex<stack::Stacks>,
    arrays: Mutex<copies::Arrays>,
    backings: Mutex<effects::Backings>,
    captures: Mutex<capture::Captures>,
    origins: Mutex<origins::Origins>,
    uploads: Mutex<uploads::Uploads>,
    cpu: cpu::Watcher,
    pytorch: pools::pytorch::Allocator,
}

static LIBRARY: OnceLock<Library> = OnceLock::new();
/// Set in a forked child, which shares the parent's log and must not write to it.
static FORKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Borrowed while a callback runs, and for all the life of the library's own threads. Callbacks that
    /// the library itself causes find it so, and return. It is never dropped, since the runtime makes
    /// calls while a thread's destructors run.
    static THREAD: std::mem::ManuallyDrop<RefCell<Thread>> = std::mem::ManuallyDrop::new(RefCell::default());
}

/// The driver calls this once, when the program first uses CUDA.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    if let Ok(Err(cause)) = catch_unwind(start) {
        _ = writeln!(std::io::stderr(), "warptrace: this process is not recorded: {cause}");
    }
    1
}

fn start() -> Result<(), Box<dyn std::error::Error>> {
    let socket = std::env::var_os(SOCKET_VARIABLE).ok_or("it was not started by `warptrace record`")?;
    let channel = Channel::connect(socket.as_ref())?;
    let sanitizer = Sanitizer::load(&channel.welcome.library, channel.welcome.version)
        .inspect_err(|cause| channel.lost(format!("the Sanitizer library did not load: {cause}")))?;
    let library = LIBRARY.get_or_init(|| Library {
        channel,
        sanitizer,
        contexts: Default::default(),
        kernels: Default::default(),
        graphs: Default::default(),
        streams: Default::default(),
        stacks: Default::default(),
        arrays: Default::default(),
        backings: Default::default(),
        captures: Default::default(),
        origins: Default::default(),
        uploads: Default::default(),
        cpu: Default::default(),
        pytorch: Default::default(),
    });
    warptrace_guard::observe(cpu::OBSERVER);
    extern "C" fn forked() {
        FORKED.store(true, Relaxed);
        if let Some(library) = LIBRARY.get() {
            library.channel.close_in_child();
        }
    }
    // SAFETY: the handler only sets a flag and closes a descriptor, which a forked child may do.
    unsafe { libc::pthread_atfork(None, None, Some(forked)) };
    std::thread::Builder::new().name("warptrace".into()).spawn(|| {
        library.channel.await_end();
        library.contexts.abandon();
        library.channel.follow_recorder();
    })?;
    library.sanitizer.subscribe(callback).inspect_err(|cause| {
        library
            .channel
            .lost(format!("{cause}; another Sanitizer or CUPTI client may be attached to the program"));
    })?;
    Ok(())
}

extern "C" fn callback(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    with_thread(|library, thread| {
        // SAFETY: these are the Sanitizer's arguments, and the result does not outlive the callback.
        if let Some(callback) = unsafe { Data::new(data, library.sanitizer.full) }.decode(domain, id) {
            library.handle(thread, callback);
        }
    });
}

/// Every way into the library leads through this. It does nothing if the library itself is the cause, or is not recording.
#[inline(always)]
fn with_thread(work: impl FnOnce(&Library, &mut Thread)) {
    let Some(library) = LIBRARY.get().filter(|_| !FORKED.load(Relaxed)) else { return };
    let handled = catch_unwind(AssertUnwindSafe(|| {
        THREAD.with(|thread| {
            if let Ok(mut thread) = thread.try_borrow_mut() {
                work(library, &mut thread);
            }
        });
    }));
    if handled.is_err() {
        let _ = catch_unwind(|| library.channel.lost("a callback failed inside the injected library".into()));
    }
}

impl Library {
    fn handle(&self, thread: &mut Thread, callback: Callback) {
        match callback {
            Callback::Enter(call) => self.enter(thread, call),
            Callback::Exit(call, result) => self.exit(thread, call, result),
            Callback::ModuleLoaded(module, cubin) => self.module_loaded(thread, module, cubin),
            Callback::ArrayCreated(array) => self.array_created(thread, array),
            Callback::Launch(launch, name) => self.launch(thread, launch, name, 0),
            Callback::Memcpy(copy) => self.memcpy(thread, copy, 0),
            Callback::Memset(set) => self.memset(thread, set, 0),
            Callback::Allocation(allocation) => self.allocation(thread, allocation),
            Callback::Host(event) => self.host_callback(thread, event),
            Callback::GraphCreated(made) => self.graph_created(thread, made),
            Callback::GraphNode(node, kind, work) => self.graph_node(thread, node, kind, work),
        }
    }
}
