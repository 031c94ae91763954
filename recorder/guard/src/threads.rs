//! Threads that blocked our signals before the guard was there to keep them from it. A fault would kill such a thread.
//!
//! Libraries start their workers with every signal blocked, but the C library never blocks the one by which it spreads a
//! change of user. A handler for that changes the mask to which the thread returns. A signal can interrupt a call, so it is
//! sent only to a thread that sleeps on a futex, where waking for nothing is allowed.

use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use libc::{siginfo_t, ucontext_t};

use crate::signals::Mask;

/// glibc's `SIGSETXID`. Its own is sent by `tgkill`, and ours is queued.
const NEVER_BLOCKED: c_int = 33;
/// How often a thread is given a tenth of a millisecond to get there.
const PATIENCE: u32 = 200;

/// The kernel's `struct sigaction`. The C library refuses to pass one for this signal.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// The C library's handler, if ours stands in front of it.
static ORIGINAL: OnceLock<Option<Handler>> = OnceLock::new();

extern "C" fn handler(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both.
    unsafe {
        if (*info).si_code == libc::SI_QUEUE {
            Mask::allow_ours(&mut (*context.cast::<ucontext_t>()).uc_sigmask);
        } else if let Some(Some(original)) = ORIGINAL.get() {
            original(signal, info, context);
        }
    }
}

fn install() -> Option<Handler> {
    let mut old = Action::default();
    // SAFETY: the structures are the kernel's, and a handler with `SA_SIGINFO` has this type.
    unsafe {
        libc::syscall(libc::SYS_rt_sigaction, NEVER_BLOCKED, 0usize, &raw mut old, size_of::<u64>());
        if old.flags & libc::SA_SIGINFO as u64 == 0 {
            return None;
        }
        let new = Action { handler: handler as *const () as usize, ..old };
        libc::syscall(libc::SYS_rt_sigaction, NEVER_BLOCKED, &raw const new, 0usize, size_of::<u64>());
        Some(std::mem::transmute::<usize, Handler>(old.handler))
    }
}

fn blocks_ours(thread: &Path) -> bool {
    let status = std::fs::read_to_string(thread.join("status")).unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigBlk:")?.trim(), 16).ok());
    mask.is_some_and(Mask::has_ours)
}

/// There is nothing if the signal was not sent.
fn ask_to_unblock(thread: &Path) -> Option<()> {
    let call = std::fs::read_to_string(thread.join("syscall")).ok()?;
    if call.split(' ').next()?.parse() != Ok(libc::SYS_futex) {
        return None;
    }
    let id: c_int = thread.file_name()?.to_str()?.parse().ok()?;
    (*ORIGINAL.get_or_init(install))?;
    // SAFETY: all zeros is a valid `siginfo_t`, and it outlives the call.
    let result = unsafe {
        let mut info: siginfo_t = std::mem::zeroed();
        info.si_code = libc::SI_QUEUE;
        libc::syscall(libc::SYS_rt_tgsigqueueinfo, std::process::id(), id, NEVER_BLOCKED, &raw const info)
    };
    (result == 0).then_some(())
}

/// Unblocks our signals in the other threads, and says whether none has them blocked now. A thread that is starting or
/// ending has every signal blocked for a moment, and is waited for.
pub fn unblock_others() -> bool {
    let own = std::fs::read_link("/proc/thread-self").unwrap_or_default();
    let Ok(threads) = std::fs::read_dir("/proc/self/task") else { return false };
    let others = threads.flatten().filter(|thread| !own.ends_with(thread.file_name()));
    // Each with whether it has been asked.
    let mut blocking: Vec<(PathBuf, bool)> = others.map(|thread| (thread.path(), false)).collect();
    for _ in 0..PATIENCE {
        blocking.retain(|(thread, _)| blocks_ours(thread));
        if blocking.is_empty() {
            return true;
        }
        for (thread, is_asked) in blocking.iter_mut().filter(|(_, is_asked)| !is_asked) {
            *is_asked = ask_to_unblock(thread).is_some();
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    false
}
