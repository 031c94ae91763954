//! What programs do to closed pages. Anonymous pages stand for pinned ones, and each case runs in a process of its own.

use std::ffi::{c_int, c_void};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::ptr::{null_mut, with_exposed_provenance_mut as pointer};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use warptrace_guard::{Access, Observer, Sort, Use, Work};

const PAGE: u64 = 4096;
const PAGES: u64 = 1024;

static SEEN: Mutex<Vec<Access>> = Mutex::new(Vec::new());
static GAVE_UP: AtomicU64 = AtomicU64::new(0);

/// The C library's calls that the cases make. Every pointer is to the test's own memory.
macro_rules! c {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: see above.
        unsafe { libc::$function($($argument),*) }
    };
}

fn map(pages: u64, protection: c_int) -> u64 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    c!(mmap(null_mut(), (pages * PAGE) as usize, protection, flags, -1, 0)).expose_provenance() as u64
}

fn pinned() -> u64 {
    let start = map(PAGES, libc::PROT_READ | libc::PROT_WRITE);
    warptrace_guard::add_memory(1, start..start + PAGES * PAGE, Sort::Pinned);
    start
}

/// Pinned memory whose first 100 bytes a copy is writing.
fn download() -> u64 {
    let start = pinned();
    assert!(warptrace_guard::watch(Work::default(), Use::Writes(start..start + 100)));
    start
}

fn load(address: u64) -> u8 {
    // SAFETY: the cases pass their own mappings.
    unsafe { pointer::<u8>(address as usize).read_volatile() }
}

fn store(address: u64, value: u8) {
    // SAFETY: as above.
    unsafe { pointer::<u8>(address as usize).write_volatile(value) }
}

fn at(address: u64) -> *mut c_void {
    pointer(address as usize)
}

/// The offset of each access since the last call, and whether it wrote.
fn seen(start: u64) -> Vec<(u64, bool)> {
    SEEN.lock().unwrap().drain(..).map(|access| (access.bytes.start - start, access.writes)).collect()
}

fn a_neighbour_is_innocent_and_hides_nothing() {
    let start = download();
    (100..600).for_each(|offset| store(start + offset, 7));
    assert_eq!((load(start + 599), load(start + 99)), (7, 0));
    assert_eq!((seen(start), GAVE_UP.load(SeqCst)), (vec![(99, false)], 0));
    warptrace_guard::release(|_| true);
    store(start, 1);
    assert_eq!(seen(start), []);
}

fn a_source_may_be_read() {
    let start = pinned();
    warptrace_guard::watch(Work::default(), Use::Reads(start..start + 2 * PAGE));
    load(start);
    store(start + PAGE, 1);
    assert_eq!(seen(start), [(PAGE, true)]);
}

fn one_wait_leaves_another_streams_watch() {
    let start = download();
    warptrace_guard::watch(Work { stream: 2, ..Work::default() }, Use::Writes(start + 100..start + 200));
    warptrace_guard::release(|work| work.stream == 2);
    load(start + 150);
    load(start + 50);
    assert_eq!(seen(start), [(50, false)]);
}

fn an_access_may_span_two_pages() {
    let start = pinned();
    warptrace_guard::watch(Work::default(), Use::Reaches(start..start + 2 * PAGE));
    // SAFETY: the bytes are the mapping's.
    unsafe { pointer::<u64>((start + PAGE - 4) as usize).write_unaligned(std::hint::black_box(u64::MAX)) };
    seen(start);
    assert_eq!((load(start + PAGE - 4), load(start + PAGE + 3)), (255, 255));
    assert_eq!(seen(start).len(), 2);
}

fn many_accesses_cost_few_faults() {
    let start = pinned();
    for _ in 0..100 {
        warptrace_guard::watch(Work::default(), Use::Reaches(start..start + PAGES * PAGE));
        (0..PAGES * PAGE).step_by(64).for_each(|offset| store(start + offset, 1));
    }
    assert!((1 << 13..20_000).contains(&seen(start).len()) && GAVE_UP.load(SeqCst) > 0);
}

fn a_polled_flag_is_let_through() {
    let start = download();
    (0..1_000_000).for_each(|_| _ = load(start));
    assert!((3..10).contains(&seen(start).len()));
}

fn system_calls_work_and_are_seen() {
    let start = download();
    let mut ends = [0; 2];
    c!(pipe(ends.as_mut_ptr()));
    store(start + 200, 9);
    assert_eq!(c!(write(ends[1], at(start + 200), 8)), 8);
    let vector = libc::iovec { iov_base: at(start + 300), iov_len: 8 };
    assert_eq!(c!(readv(ends[0], &vector, 1)), 8);
    assert_eq!(c!(syscall(libc::SYS_write, ends[1], start + 300, 8usize)), 8);
    assert_eq!(c!(fstat(ends[0], at(start + 1024).cast())), 0);
    let file = c!(fopen(c"/dev/zero".as_ptr(), c"r+".as_ptr()));
    assert_eq!(c!(fread(at(start + 2048), 1, 1 << 16, file)), 1 << 16);
    assert_eq!((load(start + 300), seen(start)), (9, vec![]));

    assert_eq!(c!(fwrite(at(start), 1, 1 << 16, file)), 1 << 16);
    assert_eq!(seen(start), [(0, false)]);
    assert_eq!(
        (c!(write(-1, at(start + 200), 1)), std::io::Error::last_os_error().raw_os_error()),
        (-1, Some(libc::EBADF))
    );
}

fn a_read_in_the_background_ends_all_watches() {
    let start = download();
    // SAFETY: all zeros is a valid request.
    let mut request: libc::aiocb = unsafe { std::mem::zeroed() };
    request.aio_fildes = c!(open(c"/dev/zero".as_ptr(), libc::O_RDONLY));
    request.aio_buf = at(start + 200);
    request.aio_nbytes = 8;
    c!(aio_read(&mut request));
    c!(aio_suspend(&(&raw const request), 1, std::ptr::null()));
    assert_eq!((c!(aio_return(&mut request)), GAVE_UP.load(SeqCst)), (8, 1));
    assert!(!warptrace_guard::watch(Work::default(), Use::Writes(start..start + 100)));
}

fn a_blocked_call_keeps_its_page() {
    let start = pinned();
    let mut ends = [0; 2];
    c!(pipe(ends.as_mut_ptr()));
    let reader = std::thread::spawn(move || c!(read(ends[0], at(start + 200), 1)));
    std::thread::sleep(std::time::Duration::from_millis(50));
    warptrace_guard::watch(Work::default(), Use::Writes(start..start + 100));
    c!(write(ends[1], c"x".as_ptr().cast(), 1));
    assert_eq!(reader.join().unwrap(), 1);
    load(start);
    assert_eq!(seen(start), [(0, false)]);
}

fn threads_share_a_page_and_a_lock_on_it() {
    let start = download();
    let lock = at(start + 1024).expose_provenance();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                block_all_signals();
                (0..200).for_each(|_| store(start + 512 + thread, load(start + 512 + thread) + 1));
                for _ in 0..50 {
                    c!(pthread_mutex_lock(pointer(lock)));
                    store(start + 600, load(start + 600) + 1);
                    warptrace_guard::watch(Work::default(), Use::Writes(start..start + 100));
                    c!(pthread_mutex_unlock(pointer(lock)));
                }
            });
        }
    });
    assert_eq!([512, 513, 514, 515, 600].map(|offset| load(start + offset)), [200; 5]);
}

fn taking_a_lock_spares_its_page() {
    let start = download();
    c!(pthread_mutex_lock(at(start + 1024).cast()));
    c!(pthread_mutex_unlock(at(start + 1024).cast()));
    warptrace_guard::watch(Work::default(), Use::Writes(start..start + 100));
    load(start);
    assert_eq!(seen(start), []);
}

/// The page could otherwise close between a thread's look at the lock and its sleep, which aborts the program.
fn a_lock_that_was_taken_before_any_watch_keeps_its_page_too() {
    let start = pinned();
    c!(pthread_mutex_lock(at(start + 1024).cast()));
    assert!(!warptrace_guard::watch(Work::default(), Use::Writes(start..start + 100)));
    assert!(warptrace_guard::watch(Work::default(), Use::Writes(start + PAGE..start + PAGE + 100)));
    load(start);
    load(start + PAGE);
    assert_eq!(seen(start), [(PAGE, false)]);
}

/// A load faults again and again while other threads open and close its page. Told each time, it would pass for a poll.
fn an_access_is_told_once_however_often_it_faults() {
    let start = pinned();
    warptrace_guard::watch(Work::default(), Use::Reaches(start..start + PAGE));
    let ready = &AtomicU64::new(0);
    std::thread::scope(|scope| {
        for thread in 0..2 {
            scope.spawn(move || {
                for turn in 0..PAGE / 2 {
                    ready.fetch_add(1, SeqCst);
                    while ready.load(SeqCst) < 2 * (turn + 1) {
                        std::thread::yield_now();
                    }
                    load(start + 2 * turn + thread);
                }
            });
        }
    });
    let mut told = seen(start);
    told.sort_unstable();
    assert!(told.len() as u64 >= PAGE / 2);
    assert_eq!(told.array_windows().filter(|[a, b]| a == b).count(), 0);
}

fn block_all_signals() {
    let mut all = std::mem::MaybeUninit::uninit();
    c!(sigfillset(all.as_mut_ptr()));
    c!(pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), null_mut()));
}

/// Starts a thread with every signal blocked, and lets it fall asleep in `work`.
fn older_thread(work: impl FnOnce() + Send + 'static) -> std::thread::JoinHandle<()> {
    let (blocked, has_blocked) = std::sync::mpsc::channel();
    let thread = std::thread::spawn(move || {
        block_all_signals();
        blocked.send(c!(gettid())).unwrap();
        work();
    });
    let status = format!("/proc/self/task/{}/status", has_blocked.recv().unwrap());
    while !std::fs::read_to_string(&status).unwrap().contains("sleeping") {
        std::thread::yield_now();
    }
    thread
}

fn an_older_worker_that_blocks_faults_survives_one() {
    let (sender, receiver) = std::sync::mpsc::channel();
    let worker = older_thread(move || _ = load(receiver.recv().unwrap()));
    let start = download();
    // The C library's own use of the signal still works.
    assert_eq!(c!(setuid(libc::getuid())), 0);
    sender.send(start).unwrap();
    worker.join().unwrap();
    assert_eq!(seen(start), [(0, false)]);
}

fn nothing_is_closed_under_such_a_thread_that_must_not_be_woken() {
    older_thread(|| _ = c!(pause()));
    let start = pinned();
    assert!(!warptrace_guard::watch(Work::default(), Use::Writes(start..start + 100)));
}

/// The C library blocks every signal in a thread that is starting or ending.
fn a_thread_that_blocks_faults_for_a_moment_is_waited_for() {
    let guard = format!("/proc/self/task/{}/status", c!(gettid()));
    let is_waiting = |status: String| status.contains("sleeping") && status.contains("SigBlk:\tffff");
    let ending = older_thread(move || {
        while !is_waiting(std::fs::read_to_string(&guard).unwrap()) {
            c!(usleep(100));
        }
    });
    download();
    ending.join().unwrap();
}

fn a_child_has_open_pages() {
    let start = download();
    let child = c!(fork());
    if child == 0 {
        store(start, 1);
        c!(_exit(seen(start).len() as c_int));
    }
    let mut status = -1;
    c!(waitpid(child, &mut status, 0));
    load(start);
    assert_eq!((status, seen(start)), (0, vec![(0, false)]));
}

fn the_programs_handler_gets_its_own_faults_only() {
    static OWN: AtomicU64 = AtomicU64::new(0);
    static CALLS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn open(_: c_int) {
        CALLS.fetch_add(1, SeqCst);
        c!(mprotect(at(OWN.load(SeqCst)), PAGE as usize, libc::PROT_READ));
    }
    let handler = open as *const () as usize;
    let touch_own = || {
        OWN.store(map(1, libc::PROT_NONE), SeqCst);
        load(OWN.load(SeqCst));
    };
    // Inlined, it would load the function's address once, before the guard has replaced it.
    #[inline(never)]
    fn set(handler: usize) -> usize {
        c!(signal(libc::SIGSEGV, handler))
    }
    set(handler);
    let start = download();
    touch_own();
    assert_eq!(set(libc::SIG_DFL), handler);
    load(start);
    assert_eq!(set(handler), libc::SIG_DFL);
    touch_own();
    load(start + 1);
    assert_eq!((CALLS.load(SeqCst), seen(start).len()), (2, 2));
}

/// Python's `subprocess` resets the handlers in such a child.
fn a_child_that_shares_memory_has_its_own_handlers() {
    extern "C" fn reset(_: *mut c_void) -> c_int {
        c!(signal(libc::SIGSEGV, libc::SIG_DFL));
        0
    }
    download();
    let stack = map(64, libc::PROT_READ | libc::PROT_WRITE) + 64 * PAGE;
    c!(clone(reset, at(stack), libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD, null_mut()));
    assert_ne!(c!(signal(libc::SIGSEGV, libc::SIG_DFL)), libc::SIG_DFL, "Rust's own handler is gone");
}

fn registered_memory_keeps_its_shared_pages_open() {
    let start = map(4, libc::PROT_READ | libc::PROT_WRITE);
    let bytes = start + 16..start + 3 * PAGE + 16;
    warptrace_guard::add_memory(1, bytes.clone(), Sort::Registered);
    assert!(!warptrace_guard::watch(Work::default(), Use::Writes(bytes.clone())));
    [16, PAGE, 3 * PAGE].into_iter().for_each(|offset| _ = load(start + offset));
    warptrace_guard::remove_memory(bytes.start);
    load(start + PAGE);
    assert_eq!(seen(start), [(PAGE, false)]);
}

fn dies_of_a_wild_access() {
    c!(signal(libc::SIGSEGV, libc::SIG_DFL));
    let start = download();
    c!(mprotect(at(start + 2 * PAGE), PAGE as usize, libc::PROT_NONE));
    load(start + 2 * PAGE);
}

fn dies_of_a_sent_signal() {
    c!(signal(libc::SIGSEGV, libc::SIG_DFL));
    download();
    c!(raise(libc::SIGSEGV));
}

fn main() {
    macro_rules! cases {
        ($($case:ident)+) => { [$((stringify!($case), $case as fn())),+] };
    }
    let cases = cases! {
        a_neighbour_is_innocent_and_hides_nothing
        a_source_may_be_read
        one_wait_leaves_another_streams_watch
        an_access_may_span_two_pages
        many_accesses_cost_few_faults
        a_polled_flag_is_let_through
        system_calls_work_and_are_seen
        a_read_in_the_background_ends_all_watches
        a_blocked_call_keeps_its_page
        threads_share_a_page_and_a_lock_on_it
        taking_a_lock_spares_its_page
        a_lock_that_was_taken_before_any_watch_keeps_its_page_too
        an_access_is_told_once_however_often_it_faults
        an_older_worker_that_blocks_faults_survives_one
        nothing_is_closed_under_such_a_thread_that_must_not_be_woken
        a_thread_that_blocks_faults_for_a_moment_is_waited_for
        a_child_has_open_pages
        the_programs_handler_gets_its_own_faults_only
        a_child_that_shares_memory_has_its_own_handlers
        registered_memory_keeps_its_shared_pages_open
        dies_of_a_wild_access
        dies_of_a_sent_signal
    };
    if let Ok(chosen) = std::env::var("GUARD_CASE") {
        warptrace_guard::observe(Observer {
            is_in_program: || true,
            // Some of these would overflow the alternate stack that Rust gives its threads.
            access: |access| SEEN.lock().unwrap().push(std::hint::black_box((access, [0u8; 1 << 16])).0),
            gave_up: || _ = GAVE_UP.fetch_add(1, SeqCst),
        });
        return cases.iter().filter(|case| case.0 == chosen).for_each(|case| case.1());
    }
    for (name, _) in cases.into_iter().filter(|_| cfg!(target_arch = "x86_64")) {
        let status = Command::new(std::env::current_exe().unwrap()).env("GUARD_CASE", name).status().unwrap();
        let is_right =
            if name.starts_with("dies") { status.signal() == Some(libc::SIGSEGV) } else { status.success() };
        assert!(is_right, "{name}: {status}");
        println!("test {name} ... ok");
    }
}
