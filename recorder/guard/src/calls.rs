//! Stand-ins for the C library's functions that hand memory to the kernel, or that deal with signals.
//!
//! The kernel does not fault on a closed page: it fails the call. So a stand-in opens the pages of its arguments, calls the
//! original, and closes them again. All these functions take integers and pointers only, so one signature serves.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::memory::may_hold;
use crate::{Access, Bytes, OBSERVER, signals, state, tell_of_giving_up};

/// A call's arguments, and junk after them.
pub type Words = [usize; 7];
/// A thread can be cancelled in most of these calls, which unwinds it.
type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize) -> usize;

/// No call takes a longer list of buffers.
const MOST_VECTORS: usize = 1024;

const BACKGROUND_CALLS: [i64; 2] = [libc::SYS_io_submit, libc::SYS_io_uring_enter];

/// Whether a call reads its buffers, or fills them.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Out,
    In,
}

/// What a function's arguments are, by their positions.
#[derive(Clone, Copy)]
enum Shape {
    /// A buffer, and the factors of its length.
    Buffer(Way, usize, &'static [usize]),
    /// The second is a list of `iovec`, and the third its length.
    Vectors(Way),
    /// The second is a `msghdr`.
    Message(Way),
    /// Any may point to something, of a length that is not known.
    Pointers,
    /// The first is a lock, which the kernel reads if the thread has to wait.
    Lock,
    /// It starts transfers that outlast it.
    Background,
    Action,
    /// `signal`, and the flags that it implies.
    Handler(c_int),
    Mask,
}

macro_rules! functions {
    ($($shape:expr => $($name:literal)+;)+) => { &[$($(($name, $shape),)+)+] };
}

const FUNCTIONS: &[(&CStr, Shape)] = {
    use self::{Shape::*, Way::*};
    functions! {
        Buffer(Out, 1, &[2]) => c"write" c"pwrite" c"pwrite64" c"send" c"sendto";
        Buffer(In, 1, &[2]) => c"read" c"pread" c"pread64" c"recv" c"recvfrom";
        Buffer(In, 1, &[2]) => c"__read_chk" c"__pread_chk" c"__pread64_chk" c"__recv_chk" c"__recvfrom_chk";
        Buffer(Out, 0, &[1, 2]) => c"fwrite" c"fwrite_unlocked";
        Buffer(In, 0, &[1, 2]) => c"fread" c"fread_unlocked";
        Buffer(In, 0, &[2, 3]) => c"__fread_chk" c"__fread_unlocked_chk";
        Buffer(In, 0, &[1]) => c"getrandom" c"getentropy";
        Vectors(Out) => c"writev" c"pwritev" c"pwritev64" c"pwritev2" c"pwritev64v2" c"vmsplice";
        Vectors(In) => c"readv" c"preadv" c"preadv64" c"preadv2" c"preadv64v2" c"process_vm_readv";
        Message(Out) => c"sendmsg";
        Message(In) => c"recvmsg";
        Pointers => c"syscall" c"ioctl" c"open" c"open64" c"openat" c"fopen" c"fopen64" c"mlock" c"madvise";
        Pointers => c"stat" c"stat64" c"fstat" c"fstat64" c"__fxstat" c"__fxstat64" c"__xstat" c"__xstat64";
        Pointers => c"poll" c"select" c"epoll_wait" c"pipe" c"pipe2" c"nanosleep" c"clock_nanosleep" c"waitpid";
        Pointers => c"getcwd" c"readlink" c"uname" c"getrusage";
        Lock => c"pthread_mutex_lock" c"pthread_mutex_timedlock" c"pthread_mutex_clocklock" c"pthread_barrier_wait";
        Lock => c"pthread_rwlock_rdlock" c"pthread_rwlock_timedrdlock" c"pthread_rwlock_clockrdlock";
        Lock => c"pthread_rwlock_wrlock" c"pthread_rwlock_timedwrlock" c"pthread_rwlock_clockwrlock";
        Lock => c"sem_wait" c"sem_timedwait" c"sem_clockwait";
        Background => c"aio_read" c"aio_read64" c"aio_write" c"aio_write64" c"lio_listio" c"lio_listio64";
        Background => c"io_submit" c"io_uring_submit" c"io_uring_submit_and_wait";
        Action => c"sigaction";
        Handler(libc::SA_RESTART) => c"signal";
        Handler(libc::SA_RESETHAND) => c"__sysv_signal";
        Mask => c"sigprocmask" c"pthread_sigmask";
    }
};

/// What each of [`FUNCTIONS`] was before.
static ORIGINALS: [AtomicUsize; FUNCTIONS.len()] = [const { AtomicUsize::new(0) }; FUNCTIONS.len()];

/// One stand-in for each number below 96.
const STAND_INS: [[Function; 8]; 12] = {
    macro_rules! rows {
        ($($row:literal)+) => {
            [$([stand_in::<$row, 0>, stand_in::<$row, 1>, stand_in::<$row, 2>, stand_in::<$row, 3>,
                stand_in::<$row, 4>, stand_in::<$row, 5>, stand_in::<$row, 6>, stand_in::<$row, 7>]),+]
        };
    }
    rows!(0 1 2 3 4 5 6 7 8 9 10 11)
};
const _: () = assert!(FUNCTIONS.len() <= STAND_INS.as_flattened().len());

/// The name and the stand-in of each function that `find` has an address for.
pub fn stand_ins(find: impl Fn(&CStr) -> Option<usize>) -> Vec<(&'static CStr, usize)> {
    let found = FUNCTIONS.iter().enumerate().filter_map(|(number, &(name, _))| {
        ORIGINALS[number].store(find(name)?, Relaxed);
        Some((name, STAND_INS.as_flattened()[number] as usize))
    });
    found.collect()
}

unsafe extern "C-unwind" fn stand_in<const ROW: usize, const COLUMN: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    g: usize,
) -> usize {
    // SAFETY: the program has called the function of this number.
    unsafe { call(ROW * 8 + COLUMN, [a, b, c, d, e, f, g]) }
}

/// # Safety
/// The arguments must be valid for the function of this number.
#[inline(never)]
unsafe fn call(number: usize, words: Words) -> usize {
    // SAFETY: as the caller promises. A function ignores the arguments that it does not have.
    unsafe {
        let function = std::mem::transmute::<usize, Function>(ORIGINALS[number].load(Relaxed));
        let original = |[a, b, c, d, e, f, g]: Words| function(a, b, c, d, e, f, g);
        match FUNCTIONS[number].1 {
            Shape::Action => signals::set_action(words, original),
            Shape::Handler(flags) => signals::set_handler(words, flags, original),
            Shape::Mask => signals::set_mask(words, original),
            Shape::Lock => {
                spare(words[0] as u64);
                original(words)
            }
            Shape::Background => {
                stop_watching();
                original(words)
            }
            shape => {
                if FUNCTIONS[number].0 == c"syscall" && BACKGROUND_CALLS.contains(&(words[0] as i64)) {
                    stop_watching();
                }
                let _loans = Loans::for_call(shape, words);
                original(words)
            }
        }
    }
}

/// Nothing tells when the kernel is done with the buffers of a transfer in the background.
fn stop_watching() {
    let had_any = state::lock().watches.stop();
    if had_any {
        tell_of_giving_up();
    }
}

/// Keeps a lock's page open for good. A loan would not do, since waking a waiter hands the page to the kernel too.
fn spare(lock: u64) {
    let bytes = lock..lock.saturating_add(1);
    if !may_hold(&bytes) || state::is_holder() {
        return;
    }
    let mut state = state::lock();
    let was_watched = state.memory.holder(lock).is_some() && state.watches.spare(bytes);
    drop(state);
    if was_watched {
        tell_of_giving_up();
    }
}

/// Bytes that are open until this is dropped.
struct Loans(Vec<Bytes>);

impl Loans {
    /// # Safety
    /// The arguments must be valid for a function of this shape.
    unsafe fn for_call(shape: Shape, words: Words) -> Self {
        let mut loans = Self(Vec::new());
        let pointer = std::ptr::with_exposed_provenance::<u8>;
        // SAFETY: as the caller promises. Lists are read once their own pages are open.
        unsafe {
            match shape {
                Shape::Buffer(way, at, factors) => {
                    let length =
                        factors.iter().fold(1usize, |all, &factor| all.saturating_mul(words[factor]));
                    loans.buffer(way, words[at], length);
                }
                Shape::Vectors(way) => loans.vectors(way, words[1], words[2] as u32 as usize),
                Shape::Message(way) => {
                    loans.pointee(words[1]);
                    if let Some(message) = pointer(words[1]).cast::<libc::msghdr>().as_ref() {
                        loans.pointee(message.msg_control.addr());
                        loans.vectors(way, message.msg_iov.addr(), message.msg_iovlen);
                    }
                }
                _ => words.into_iter().for_each(|word| loans.pointee(word)),
            }
        }
        loans
    }

    /// # Safety
    /// The address must be null, or that of so many `iovec`.
    unsafe fn vectors(&mut self, way: Way, address: usize, count: usize) {
        if address == 0 || count > MOST_VECTORS {
            return;
        }
        self.pointee(address);
        for index in 0..count {
            // SAFETY: as the caller promises.
            let vector =
                unsafe { std::ptr::with_exposed_provenance::<libc::iovec>(address).add(index).read() };
            self.buffer(way, vector.iov_base.addr(), vector.iov_len);
        }
    }

    fn buffer(&mut self, way: Way, address: usize, length: usize) {
        let bytes = address as u64..address.saturating_add(length) as u64;
        if bytes.is_empty() || !may_hold(&bytes) || state::is_holder() {
            return;
        }
        // A call may fill less than it is given.
        let certain = if way == Way::In { bytes.start..bytes.start + 1 } else { bytes.clone() };
        let access = Access { bytes: certain, writes: way == Way::In };
        let mut state = state::lock();
        let conflicts = state.watches.conflict_with(&access);
        state.watches.lend(bytes.clone());
        drop(state);
        self.0.push(bytes);
        if let Some(observer) = OBSERVER.get().filter(|observer| conflicts && (observer.is_in_program)()) {
            (observer.access)(access);
        }
    }

    /// Opens all that follows an address in its region.
    fn pointee(&mut self, address: usize) {
        let address = address as u64;
        if !may_hold(&(address..address.saturating_add(1))) || state::is_holder() {
            return;
        }
        let mut state = state::lock();
        if let Some(end) = state.memory.holder(address).map(|region| region.bytes.end) {
            state.watches.lend(address..end);
            self.0.push(address..end);
        }
    }
}

impl Drop for Loans {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            let mut state = state::lock();
            self.0.iter().for_each(|bytes| state.watches.take_back(bytes));
        }
    }
}
