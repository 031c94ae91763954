//! The program's code, and where it came from.

table! {
    /// The kernels that were launched, and the separately compiled functions that they ran.
    Kernel in "kernels" {
        /// Unique within the trace.
        id: u32,
        /// The demangled name.
        name: String,
        /// The name in the cubin.
        symbol: String,
        /// Whether it can be launched, as opposed to called.
        entry: bool,
        /// The handle of its module.
        module: u64,
        /// The SM version that it was compiled for: 90 for sm_90.
        arch: u32,
        /// The address of its first instruction; 0 if it never became known.
        pc: u64,
        /// The bytes of code from `pc` on.
        size: u64,
        /// What `sanitizerGetCudaBarrierCount` gave.
        barrier_count: u32,
        /// The machine code; empty if every launch was filtered out.
        code: Vec<u8>,
        /// `probes` if its tensor stores and reductions, bulk commits, lone `expect_tx`, `complete_tx` and tensor-map acquires have events.
        recovery: String as Added,
    }
}

impl Kernel {
    /// The [`Kernel::recovery`] of a function that [`Kernel::is_probed`].
    pub const PROBES: &str = "probes";

    /// Whether each run of a tensor store or reduction, bulk commit, lone `expect_tx`, `complete_tx` or tensor-map
    /// acquire has an event: one of its own kind, or else `unrecovered`.
    pub fn is_probed(&self) -> bool {
        self.recovery == Self::PROBES
    }
}

table! {
    /// The instructions that events name.
    Site in "sites" {
        /// Unique within the trace.
        id: u32,
        /// See `kernels`.
        kernel: u32,
        /// The distance in bytes from the kernel's `pc`.
        offset: u32,
        /// The innermost function, demangled.
        function: String,
        /// The innermost source file; empty without `-lineinfo`.
        file: String,
        /// The line in it; 0 without `-lineinfo`.
        line: u32,
        /// The files of the calls through which it was inlined, innermost first.
        inlined_files: Vec<String>,
        /// The lines of those calls.
        inlined_lines: Vec<i64>,
    }
}

table! {
    /// The host call stacks from which work was submitted, one row for each frame.
    Frame in "stacks" {
        /// Unique within the trace.
        stack: u32,
        /// 0 is innermost. Inlined calls count as frames.
        depth: u32,
        /// The executable or library; empty for a frame of Python, which follow all the native ones.
        object: String,
        /// The return address, relative to where the object was loaded.
        offset: u64,
        /// The demangled function; empty without debug information, unless it is an operator of PyTorch's.
        function: String,
        /// The source file; empty without debug information.
        file: String,
        /// The line in it.
        line: u32,
    }
}

table! {
    /// The source lines that sites and stacks name. Reports quote these, and never read other files.
    SourceLine in "sources" {
        /// As in `sites` and `stacks`.
        file: String,
        /// Counted from 1.
        line: u32,
        /// The line as it was when the program was recorded.
        text: String,
    }
}
