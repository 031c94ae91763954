//! Has the guard watch the host's memory from the call that gives it to the GPU until the host has waited for that work,
//! and records what the CPU does to it meanwhile.

use std::cell::RefCell;
use std::sync::Mutex;

use rustc_hash::FxHashSet;
use warptrace_guard::{self as guard, Access, Bytes, Observer, Sort, Use, Work};
use warptrace_schema::{Allocation, Direction, HostEvent, HostKind, Launch, Memcpy, Memory, Memset};

use crate::graph::node_type;
use crate::progress::{Clock, Progress};
use crate::thread::Thread;
use crate::{Library, stack, with_thread};

pub const OBSERVER: Observer = Observer { is_in_program, access, gave_up };

#[derive(Default)]
pub struct Watcher {
    progress: Mutex<Progress>,
    /// The latest host function of each stream that may not have run yet. It can touch any memory that is in stream order
    /// with it, from a thread of the driver's, so nothing is watched while there is one.
    host_functions: Mutex<Vec<Work>>,
    /// The stacks that have a row of `cpu_unwatched`.
    unwatched: Mutex<FxHashSet<u32>>,
}

/// What a thread's call has done so far. The driver may still touch the memory until the call returns.
#[derive(Default)]
pub struct Pending {
    memory: RefCell<Vec<(u64, Bytes, Sort)>>,
    uses: RefCell<Vec<(Work, Use)>>,
    /// Whether the thread is the driver's own.
    is_drivers: Option<bool>,
}

fn is_in_program() -> bool {
    let mut is_in_program = false;
    with_thread(|_, thread| {
        is_in_program = thread.calls.is_empty()
            && !*thread.cpu.is_drivers.get_or_insert_with(|| stack::caller_named("libcuda.so").is_some());
    });
    is_in_program
}

fn access(Access { bytes, writes }: Access) {
    with_thread(|library, thread| {
        thread.stack = library.interrupted_stack(&mut thread.recent);
        let row = HostEvent {
            kind: if writes { HostKind::CpuWrite } else { HostKind::CpuRead },
            value: thread.id().into(),
            address: bytes.start,
            size: bytes.end - bytes.start,
            ..HostEvent::default()
        };
        library.host_event(thread, row);
    });
}

fn gave_up() {
    with_thread(|library, thread| {
        if thread.calls.is_empty() {
            thread.stack = library.interrupted_stack(&mut thread.recent);
        }
        library.note_unwatched(thread);
    });
}

/// The bytes from the first of some rows to the last.
fn hull(address: u64, width: u64, rows: u64, pitch: u64) -> Bytes {
    address..address.saturating_add(rows.saturating_sub(1).saturating_mul(pitch)).saturating_add(width)
}

impl Library {
    fn note_unwatched(&self, thread: &Thread) {
        if self.cpu.unwatched.lock().unwrap().insert(thread.stack) {
            self.host_event(thread, HostEvent { kind: HostKind::CpuUnwatched, ..HostEvent::default() });
        }
    }

    pub fn watch_memory(&self, thread: &Thread, row: &Allocation) {
        let is_pools = matches!(row.memory, Memory::Arena | Memory::Suballocation);
        let Some(call) = thread.driver_call().filter(|_| !is_pools) else { return };
        if row.freed {
            if matches!(call.name, "cuMemFree" | "cuMemFreeHost") && row.memory != Memory::Pool {
                self.release(|work| work.context == row.context);
            }
            return guard::remove_memory(row.address);
        }
        let sort = match (row.memory, call.name) {
            (Memory::Pinned, "cuMemHostAlloc" | "cuMemAllocHost") => Sort::Pinned,
            (Memory::Pinned, "cuMemHostRegister") => Sort::Registered,
            _ if row.is_managed() => Sort::Managed,
            _ => return,
        };
        thread.cpu.memory.borrow_mut().push((row.context, row.address..row.address + row.size, sort));
    }

    pub fn watch_launch(&self, thread: &Thread, launch: &Launch) {
        if !launch.recorded {
            return;
        }
        let work = Work { context: launch.context, stream: launch.stream, seq: launch.seq };
        let (reachable, leaves_out) = guard::reachable_from(&launch.params);
        thread.cpu.uses.borrow_mut().extend(reachable.into_iter().map(|bytes| (work, Use::Reaches(bytes))));
        if leaves_out {
            self.note_unwatched(thread);
        }
    }

    pub fn watch_copy(&self, thread: &Thread, copy: &Memcpy) {
        let work = Work { context: copy.context, stream: copy.stream, seq: copy.seq };
        let [source, destination] = [copy.src_address, copy.dst_address].map(guard::sort_of);
        let has_managed = [source, destination].contains(&Some(Sort::Managed));
        let blocks = match copy.direction {
            Direction::DeviceToDevice => !copy.is_async && has_managed,
            Direction::HostToHost => !copy.is_async || !has_managed,
            Direction::DeviceToHost => !copy.is_async || destination.is_none(),
            _ => !copy.is_async,
        };
        if blocks && copy.node == 0 {
            return self.release_stream(work);
        }
        let operand = |address, pitch, slice_height: u64, whole: fn(Bytes) -> Use| {
            let rows = copy.height + copy.depth.saturating_sub(1) * slice_height.max(copy.height);
            let bytes = if rows <= 1 {
                hull(address, copy.size, 1, 0)
            } else {
                hull(address, copy.width, rows, pitch)
            };
            (work, if bytes.end - bytes.start == copy.size { whole(bytes) } else { Use::Reaches(bytes) })
        };
        let read =
            source.map(|_| operand(copy.src_address, copy.src_pitch, copy.src_slice_height, Use::Reads));
        let written = destination
            .map(|_| operand(copy.dst_address, copy.dst_pitch, copy.dst_slice_height, Use::Writes));
        thread.cpu.uses.borrow_mut().extend(read.into_iter().chain(written));
    }

    pub fn watch_memset(&self, thread: &Thread, set: &Memset) {
        let work = Work { context: set.context, stream: set.stream, seq: set.seq };
        if guard::sort_of(set.address).is_none() {
            return;
        } else if !set.is_async && set.node == 0 {
            return self.release_stream(work);
        }
        let bytes = hull(set.address, set.width * u64::from(set.element_size), set.height, set.pitch);
        let used = if set.height > 1 { Use::Reaches(bytes) } else { Use::Writes(bytes) };
        thread.cpu.uses.borrow_mut().push((work, used));
    }

    /// For work that its call waits for.
    fn release_stream(&self, last: Work) {
        if self.has_work_in_flight() {
            let clock = self.cpu.progress.lock().unwrap().of_stream(last.stream, last.seq);
            self.release(|work| clock.covers(work));
        }
    }

    /// As the outermost call returns.
    pub fn start_watches(&self, thread: &Thread, has_succeeded: bool) {
        for (context, bytes, sort) in thread.cpu.memory.take() {
            guard::add_memory(context, bytes, sort);
        }
        for (work, used) in thread.cpu.uses.take().into_iter().filter(|_| has_succeeded) {
            if !self.cpu.host_functions.lock().unwrap().is_empty() {
                self.note_unwatched(thread);
            } else if !guard::watch(work, used.clone()) {
                self.note_unwatched(thread);
                if let Use::Reads(bytes) = used {
                    self.hash_source(thread, work.seq, bytes.start, bytes.end - bytes.start);
                }
            }
        }
    }

    /// Takes each row of `host_events`.
    pub fn follow(&self, thread: &Thread, event: &HostEvent) {
        use HostKind::*;
        match event.kind {
            StreamLegacy | StreamCreate | StreamDestroy => {
                self.cpu.progress.lock().unwrap().note_stream(event)
            }
            ContextSync => self.release(|work| work.context == event.context),
            ContextDestroy => {
                self.release(|work| work.context == event.context);
                guard::remove_context(event.context);
            }
            HostFunction => self.host_function(thread, event),
            GraphNode if event.value == u64::from(node_type::HOST) => self.host_function(thread, event),
            EventRecord | EventDestroy | EventWait | EventSync | StreamSync if self.has_work_in_flight() => {
                let clock: Option<Clock> = self.cpu.progress.lock().unwrap().follow(event);
                clock.into_iter().for_each(|clock| self.release(|work| clock.covers(work)));
            }
            _ => {}
        }
    }

    fn host_function(&self, thread: &Thread, event: &HostEvent) {
        let mut pending = self.cpu.host_functions.lock().unwrap();
        pending.retain(|work| work.stream != event.stream);
        pending.push(Work { context: event.context, stream: event.stream, seq: event.seq });
        drop(pending);
        if guard::is_watching() {
            self.note_unwatched(thread);
            guard::release(|_| true);
        }
    }

    fn has_work_in_flight(&self) -> bool {
        guard::is_watching() || !self.cpu.host_functions.lock().unwrap().is_empty()
    }

    fn release(&self, is_over: impl Fn(&Work) -> bool) {
        self.cpu.host_functions.lock().unwrap().retain(|work| !is_over(work));
        guard::release(is_over);
        if !self.has_work_in_flight() {
            self.cpu.progress.lock().unwrap().forget_clocks();
        }
    }
}
