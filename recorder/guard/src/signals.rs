//! The handlers of `SIGSEGV` and `SIGTRAP`, with the program's own behind them.
//!
//! A thread that faults with the signal blocked is killed. So these two are taken out of every mask that the program sets,
//! and nothing is closed until they are out of those of the older [`threads`].

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use libc::{SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGSEGV, SIGTRAP};
use libc::{sigaction, siginfo_t, sigset_t, ucontext_t};

use crate::calls::Words;
use crate::watches::Passage;
use crate::{Access, OBSERVER, imports, machine, state, tell_of_giving_up, threads};

const OURS: [c_int; 2] = [SIGSEGV, SIGTRAP];
/// The `si_code`s of a fault on a page that is there, but closed.
const CLOSED: [c_int; 2] = [2, 4];
/// A thread that blocks our signals may be busy for now. The threads are tried this often.
const MOST_LOOKS: u32 = 16;
/// A gather can touch more pages than this. The others are opened.
const MOST_LOANS: usize = 4;

/// The kernel's set of signals.
#[derive(Clone, Copy)]
pub struct Mask(u64);

impl Mask {
    pub const ALL: Self = Self(u64::MAX);
    const OURS: Self = Self(1 << (SIGSEGV - 1) | 1 << (SIGTRAP - 1));

    /// The C library's set starts with the kernel's.
    fn within(set: &mut sigset_t) -> &mut u64 {
        // SAFETY: a set is an array of words.
        unsafe { &mut *(&raw mut *set).cast() }
    }

    pub fn has_ours(mask: u64) -> bool {
        mask & Self::OURS.0 != 0
    }

    pub fn allow_ours(set: &mut sigset_t) {
        *Self::within(set) &= !Self::OURS.0;
    }

    /// Makes it this thread's, and returns the old one.
    pub fn install(self) -> Self {
        Self(machine::swap_signal_mask(self.0))
    }
}

#[derive(Default)]
pub struct Handlers {
    /// What the program has asked for, in the order of [`OURS`]. There is none before ours are installed.
    programs: Option<[sigaction; 2]>,
    /// The process that they are installed in. A child of `vfork` shares this memory, but has handlers of its own.
    process: u32,
    looks: u32,
    are_unblocked: bool,
}

thread_local! {
    /// The addresses that are lent to the instruction that this thread is stepping over; 0 for none.
    static LOANS: Cell<[u64; MOST_LOANS]> = const { Cell::new([0; MOST_LOANS]) };
    /// The generation at which this thread last tried again a fault that no watch explained.
    static RETRIED: Cell<Option<u64>> = const { Cell::new(None) };
    /// The instruction and address of that fault, and how many watches had begun. Its page was open for another thread,
    /// and may close before the instruction has run. Telling of each try would make one access look like a loop that polls.
    static TOLD: Cell<Option<[u64; 3]>> = const { Cell::new(None) };
}

fn empty_action() -> sigaction {
    // SAFETY: all zeros is the default action.
    unsafe { std::mem::zeroed() }
}

/// Installs our handler, on the stack that the program's own would get. Returns what was installed before.
fn install(signal: c_int, programs: &sigaction) -> sigaction {
    let mut ours = empty_action();
    ours.sa_sigaction = handler as *const () as usize;
    ours.sa_flags = SA_SIGINFO | programs.sa_flags & (SA_ONSTACK | SA_RESTART);
    *Mask::within(&mut ours.sa_mask) = Mask::ALL.0;
    let mut old = empty_action();
    // SAFETY: both are valid actions.
    unsafe { libc::sigaction(signal, &ours, &mut old) };
    old
}

impl Handlers {
    /// Puts our handlers in front, and says whether it is safe to close pages.
    pub fn are_ready(&mut self) -> bool {
        if !self.are_unblocked && self.looks < MOST_LOOKS {
            self.looks += 1;
            self.are_unblocked = threads::unblock_others();
        }
        if !self.are_unblocked {
            return false;
        }
        self.adopt();
        // A library that has only just been loaded can have installed its own unseen.
        let programs = self.programs.get_or_insert([empty_action(); 2]);
        for (signal, programs) in OURS.into_iter().zip(programs) {
            let old = install(signal, programs);
            if old.sa_sigaction != handler as *const () as usize {
                *programs = old;
                install(signal, programs);
            }
        }
        true
    }

    /// Says that this process owns the memory, as a child of `fork` does.
    pub fn adopt(&mut self) {
        self.process = std::process::id();
    }

    fn of_program(&mut self, signal: c_int) -> Option<&mut sigaction> {
        if self.process != std::process::id() {
            return None;
        }
        Some(&mut self.programs.as_mut()?[OURS.iter().position(|&ours| ours == signal)?])
    }
}

/// For a thread whose mask is older than the guard.
pub fn unblock() {
    Mask(Mask::ALL.install().0 & !Mask::OURS.0).install();
}

extern "C-unwind" fn handler(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let errno = state::errno();
    // SAFETY: the kernel passes both, and a fault's details have an address.
    let is_handled = unsafe {
        let context = &mut *context.cast::<ucontext_t>();
        match (signal, (*info).si_code) {
            _ if state::is_holder() => false,
            (SIGSEGV, code) if CLOSED.contains(&code) => fault((*info).si_addr().addr() as u64, context),
            (SIGTRAP, libc::TRAP_TRACE) => stepped(context),
            _ => false,
        }
    };
    state::set_errno(errno);
    if !is_handled {
        // SAFETY: these are the kernel's arguments.
        unsafe { pass_on(signal, info, context) }
    }
}

/// Says whether the instruction is to be tried again.
fn fault(address: u64, context: &mut ucontext_t) -> bool {
    if !crate::memory::may_hold(&(address..address + 1)) {
        return false;
    }
    let access = Access { bytes: address..address + 1, writes: machine::is_write(context) };
    let mut passage = None;
    let mut tries_again = false;
    machine::on_interrupted_stack(context, &mut || {
        let observer = OBSERVER.get().filter(|observer| (observer.is_in_program)());
        let wanted = wanted_passage(context, &access, observer.is_some());
        let mut state = state::lock();
        let conflicts = state.watches.conflict_with(&access);
        passage = state.watches.pass(&access, wanted);
        // Another thread may have opened the page since the fault. If nothing has changed at the next, it is not ours.
        let generation = passage.is_none().then_some(state.watches.generation);
        tries_again = passage.is_some() || RETRIED.get() != generation;
        RETRIED.set(generation.filter(|_| tries_again));
        let attempt = [machine::instruction(context), address, state.watches.begun];
        let is_news = TOLD.replace(passage.is_none().then_some(attempt)) != Some(attempt);
        drop(state);
        if let Some(observer) = observer.filter(|_| conflicts && tries_again && is_news) {
            (observer.access)(access.clone());
        }
        if passage.is_some_and(|it| it != Passage::Step) {
            tell_of_giving_up();
        }
    });
    if passage == Some(Passage::Step) {
        let mut loans = LOANS.get();
        loans.rotate_right(1);
        loans[0] = address;
        LOANS.set(loans);
        machine::set_stepping(context, true);
    }
    tries_again
}

/// The C library hands memory to the kernel by itself: a string that it has measured, or a lock that it could not take.
fn wanted_passage(context: &ucontext_t, access: &Access, is_in_program: bool) -> Passage {
    let is_in_libc = imports::is_in_libc(machine::instruction(context));
    let blocks_traps = Mask::has_ours(*Mask::within(&mut context.uc_sigmask.clone()));
    if is_in_libc && machine::is_atomic(context) {
        Passage::Spare
    } else if !is_in_program
        || blocks_traps
        || (is_in_libc && !access.writes)
        || LOANS.get()[MOST_LOANS - 1] != 0
    {
        Passage::Open
    } else {
        Passage::Step
    }
}

/// Closes the pages that an instruction had. Another handler that ran in between may have done so already.
fn stepped(context: &mut ucontext_t) -> bool {
    machine::set_stepping(context, false);
    machine::on_interrupted_stack(context, &mut || {
        let mut state = state::lock();
        for address in LOANS.take().into_iter().filter(|&address| address != 0) {
            state.watches.take_back(&(address..address + 1));
        }
    });
    true
}

/// Does what the kernel would have done without our handler.
///
/// # Safety
/// The arguments must be those of a running handler.
unsafe fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let mut action = empty_action();
    if !state::is_holder()
        && let Some(programs) = state::lock().handlers.of_program(signal)
    {
        action = *programs;
        if action.sa_flags & SA_RESETHAND != 0 {
            programs.sa_sigaction = SIG_DFL;
        }
    }
    // SAFETY: as the caller promises; and the program has given a function of the type that its flags say.
    unsafe {
        let was_sent = (*info).si_code <= 0;
        match action.sa_sigaction {
            SIG_IGN if was_sent => {}
            SIG_DFL | SIG_IGN => {
                // The kernel's own structure, in which all zeros is the default action too.
                libc::syscall(libc::SYS_rt_sigaction, signal, &[0u64; 4], 0usize, 8usize);
                // A fault happens again by itself, with its own details.
                if was_sent || signal == SIGTRAP {
                    libc::raise(signal);
                }
            }
            function => {
                let interrupted = *Mask::within(&mut (*context.cast::<ucontext_t>()).uc_sigmask);
                Mask((interrupted | *Mask::within(&mut action.sa_mask)) & !Mask::OURS.0).install();
                type Handler = extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);
                std::mem::transmute::<usize, Handler>(function)(signal, info, context);
            }
        }
    }
}

/// Stands in for `sigaction`.
///
/// # Safety
/// The arguments must be valid for it.
pub unsafe fn set_action(words: Words, original: impl FnOnce(Words) -> usize) -> usize {
    let signal = words[0] as c_int;
    // SAFETY: as the caller promises.
    let mut new = unsafe { std::ptr::with_exposed_provenance::<sigaction>(words[1]).as_ref().copied() };
    let old = std::ptr::with_exposed_provenance_mut::<sigaction>(words[2]);
    if let Some(replaced) = exchange(signal, new) {
        if !old.is_null() {
            // SAFETY: as the caller promises.
            unsafe { old.write(replaced) };
        }
        return 0;
    }
    let mut words = words;
    if let Some(new) = &mut new {
        Mask::allow_ours(&mut new.sa_mask);
        words[1] = (&raw const *new).expose_provenance();
    }
    original(words)
}

/// Stands in for `signal` and its kin, whose handlers get these flags.
pub fn set_handler(words: Words, flags: c_int, original: impl FnOnce(Words) -> usize) -> usize {
    let new = sigaction { sa_sigaction: words[1], sa_flags: flags, ..empty_action() };
    exchange(words[0] as c_int, Some(new)).map_or_else(|| original(words), |old| old.sa_sigaction)
}

/// Returns the program's action and replaces it, if our handler stands in front of it.
fn exchange(signal: c_int, new: Option<sigaction>) -> Option<sigaction> {
    if !OURS.contains(&signal) || state::is_holder() {
        return None;
    }
    let mut state = state::lock();
    let programs = state.handlers.of_program(signal)?;
    let old = std::mem::replace(programs, new.unwrap_or(*programs));
    install(signal, programs);
    Some(old)
}

/// Stands in for `sigprocmask` and `pthread_sigmask`.
///
/// # Safety
/// The arguments must be valid for them.
pub unsafe fn set_mask(mut words: Words, original: impl FnOnce(Words) -> usize) -> usize {
    // SAFETY: as the caller promises.
    let mut set = unsafe { std::ptr::with_exposed_provenance::<sigset_t>(words[1]).as_ref().copied() };
    if let Some(set) = set.as_mut().filter(|_| words[0] as c_int != libc::SIG_UNBLOCK) {
        Mask::allow_ours(set);
        words[1] = (&raw const *set).expose_provenance();
    }
    original(words)
}
