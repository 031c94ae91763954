//! What differs from one processor to the next.

#[cfg(not(target_arch = "x86_64"))]
pub use other::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use libc::{REG_EFL, REG_ERR, REG_RIP, REG_RSP, ucontext_t};

    pub const IS_SUPPORTED: bool = true;
    const TRAP_FLAG: i64 = 1 << 8;
    /// Code may keep data this far below its stack pointer.
    const RED_ZONE: usize = 128;

    fn register(context: &ucontext_t, number: i32) -> i64 {
        context.uc_mcontext.gregs[number as usize]
    }

    pub fn instruction(context: &ucontext_t) -> u64 {
        register(context, REG_RIP) as u64
    }

    pub fn is_write(context: &ucontext_t) -> bool {
        register(context, REG_ERR) & 2 != 0
    }

    /// Whether the interrupted instruction has a lock prefix, or is an exchange.
    pub fn is_atomic(context: &ucontext_t) -> bool {
        // SAFETY: an instruction with an operand in memory has at least two bytes.
        let bytes =
            unsafe { std::ptr::with_exposed_provenance::<[u8; 2]>(instruction(context) as usize).read() };
        matches!(bytes, [0xf0 | 0x86 | 0x87, _] | [0x40..=0x4f, 0x86 | 0x87])
    }

    /// It bypasses the C library, whose functions for this have stand-ins that need it.
    pub fn swap_signal_mask(mask: u64) -> u64 {
        let mut old = 0u64;
        // SAFETY: both sets are as long as the call is told, and it changes no other register.
        unsafe {
            std::arch::asm!(
                "syscall",
                inout("rax") libc::SYS_rt_sigprocmask => _,
                in("rdi") libc::SIG_SETMASK as usize,
                in("rsi") &raw const mask,
                in("rdx") &raw mut old,
                in("r10") size_of::<u64>(),
                out("rcx") _,
                out("r11") _,
            )
        };
        old
    }

    /// Asks for a `SIGTRAP` after each instruction, or for no more.
    pub fn set_stepping(context: &mut ucontext_t, is_on: bool) {
        let flags = &mut context.uc_mcontext.gregs[REG_EFL as usize];
        *flags = if is_on { *flags | TRAP_FLAG } else { *flags & !TRAP_FLAG };
    }

    /// Runs `work` on the stack that a handler interrupted, since an alternate one may be too small for it. Every signal
    /// must be blocked.
    pub fn on_interrupted_stack(context: &ucontext_t, mut work: &mut dyn FnMut()) {
        extern "C" fn run(work: &mut &mut dyn FnMut()) {
            work();
        }
        let alternate =
            context.uc_stack.ss_sp.addr()..context.uc_stack.ss_sp.addr() + context.uc_stack.ss_size;
        let interrupted = register(context, REG_RSP) as usize;
        if alternate.contains(&(&raw const work).addr()) && !alternate.contains(&interrupted) {
            // SAFETY: nothing uses the interrupted stack below its red zone, and no other handler can start.
            unsafe { call_on((interrupted - RED_ZONE) & !15, run, &mut work) }
        } else {
            work();
        }
    }

    /// The directives let an unwinder find its way back to the handler.
    #[unsafe(naked)]
    unsafe extern "C" fn call_on(
        top: usize,
        run: extern "C" fn(&mut &mut dyn FnMut()),
        work: &mut &mut dyn FnMut(),
    ) {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "push rbp",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset rbp, -16",
            "mov rbp, rsp",
            ".cfi_def_cfa_register rbp",
            "mov rsp, rdi",
            "mov rdi, rdx",
            "call rsi",
            "leave",
            ".cfi_def_cfa rsp, 8",
            "ret",
            ".cfi_endproc",
        )
    }
}

/// No page is ever closed here, so no handler runs.
#[cfg(not(target_arch = "x86_64"))]
mod other {
    use libc::ucontext_t;

    pub const IS_SUPPORTED: bool = false;

    pub fn instruction(_: &ucontext_t) -> u64 {
        unreachable!()
    }

    pub fn is_write(_: &ucontext_t) -> bool {
        unreachable!()
    }

    pub fn is_atomic(_: &ucontext_t) -> bool {
        unreachable!()
    }

    pub fn swap_signal_mask(mask: u64) -> u64 {
        mask
    }

    pub fn set_stepping(_: &mut ucontext_t, _: bool) {
        unreachable!()
    }

    pub fn on_interrupted_stack(_: &ucontext_t, _: &mut dyn FnMut()) {
        unreachable!()
    }
}
