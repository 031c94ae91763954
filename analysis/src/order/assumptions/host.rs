//! Assumptions about the host's work.

assumptions! {
    /// What one host thread has waited for, the others know of in their later calls.
    ///
    /// Needed by: programs whose threads hand work to each other through locks and queues, which are not recorded.
    ///
    /// Can hide: a race with a thread that never hears of the wait, and only happened to call later.
    HOST_THREADS_IN_ORDER = "host-threads-in-order",

    /// A host function tells the host how far its stream has come.
    ///
    /// Needed by: programs that wake a host thread from a callback, which is not recorded.
    ///
    /// Can hide: a race with work that the host submits later without waiting.
    HOST_FUNCTIONS_SIGNAL = "host-functions-signal",

    /// `cudaFree` and `cudaFreeHost` wait for all the context's work, unless the memory is a pool's.
    ///
    /// Needed by: programs that free a buffer right after its last launch. The driver does wait, but its manual says only
    /// that it may.
    ///
    /// Can hide: a race that appears when the free is moved, or is replaced by a caching allocator's.
    FREE_SYNCHRONISES = "free-synchronises",

    /// An asynchronous copy into pageable memory is over when its call returns.
    ///
    /// Needed by: programs that use `cudaMemcpyAsync` on memory from `malloc`. The driver does wait, but its manual says
    /// only that it may.
    ///
    /// Can hide: a race that appears when the buffer is pinned.
    PAGEABLE_DOWNLOAD_BLOCKS = "pageable-download-blocks",

    /// A blocking copy or memset of managed memory is over when its call returns.
    ///
    /// Needed by: programs that read such memory right after `cudaMemcpy` or `cudaMemset`. The driver does wait, but its manual
    /// promises that only for the host's memory.
    ///
    /// Can hide: a race that appears when the buffer is moved to the device.
    MANAGED_TRANSFER_BLOCKS = "managed-transfer-blocks",

    /// A kernel or stream that acquires a flag has seen the latest signal that another stream sent through it.
    ///
    /// Needed by: kernels that wait for a copy, a stream or another kernel, since the values that they load are not
    /// recorded. Only what comes before the release and after the acquire is ordered.
    ///
    /// Can hide: a wait for the wrong value, or an atomic that is no wait at all.
    FLAG_BETWEEN_LAUNCHES = "flag-between-launches",

    /// The CPU and the GPU order their accesses through a flag in pinned or managed memory, where both can be seen to use one.
    ///
    /// Needed by: programs that poll for a kernel's volatile write, a stream's write or a copy, and kernels and streams that
    /// wait for the CPU. The values are not recorded.
    ///
    /// Can hide: a look at the flag that does not wait for the right value, and a loop that reads one word of a download again
    /// and again.
    FLAG_WITH_CPU = "flag-with-cpu",

    /// The CPU's accesses to pinned and managed memory are ordered where they could not be watched.
    ///
    /// Needed by: programs that make thousands of accesses beside bytes that the GPU is using, register parts of pages, have
    /// host functions, or use managed memory on a processor with no protection keys.
    ///
    /// Can hide: a race with one of those accesses.
    UNWATCHED_CPU_IS_ORDERED = "unwatched-cpu-is-ordered",

    /// A stream that waits for another right after one of its tensors is freed would always do so before it used the bytes again.
    ///
    /// Needed by: code that begins each piece of work on a side stream with `wait_stream`, in place of `record_stream`.
    ///
    /// Can hide: another path of the program, on which that stream allocates first.
    STREAM_WAITS_BEFORE_REUSE = "stream-waits-before-reuse",

    /// A kernel with no line information ignores what it reads between a suballocation's end and the next multiple of 512 bytes.
    ///
    /// Needed by: libraries that load whole vectors and tiles, since every allocator pads to that.
    ///
    /// Can hide: such an overrun in a kernel of the program's own that was built without `-lineinfo`.
    PADDING_IS_IGNORED = "padding-is-ignored",

    /// A `griddepcontrol.wait` under a condition ran, and a warp with none is behind another's once it has passed an mbarrier or a named barrier.
    ///
    /// Needed by: kernels in which one thread, or only the producer warp, waits for the previous kernel. The wait has no callback.
    ///
    /// Can hide: an access by a warp that skipped the wait, or behind a barrier that the waiting warp had arrived at before its wait.
    POSSIBLE_GRID_WAIT = "possible-grid-wait",

    /// A scalar that a stream wrote before it began a capture has landed when another stream overwrites it afterwards.
    ///
    /// Needed by: code that sets a graph's seed or counter on the capturing stream, and again on the stream of each replay.
    /// Nothing orders the two writes but the time that capture and instantiation take.
    ///
    /// Can hide: the first write landing last, behind long work on the capturing stream.
    SCALAR_SET_BEFORE_CAPTURE = "scalar-set-before-capture",

    /// A kernel that has texture objects among its parameters uses no others.
    ///
    /// Needed by: programs that fill one texture while a kernel reads another.
    ///
    /// Can hide: a race on a texture whose handle the kernel loads from memory.
    TEXTURES_ARE_PARAMETERS = "textures-are-parameters",

    /// The pinned source of an upload may change where the GPU writes it too, or writes a word that the CPU may poll.
    ///
    /// Needed by: programs that download into their staging buffer, or that learn of the GPU's progress through mapped
    /// memory. Only the change is recorded, not who made it.
    ///
    /// Can hide: the CPU overwriting such a buffer while it is uploaded.
    GPU_CHANGES_OR_RELEASES_SOURCE = "gpu-changes-or-releases-source",

    /// A query that fails, and a call that finds no memory or no support, gives an answer that the program handles.
    ///
    /// Needed by: libraries that find out what works by trying it, and allocators that try again when memory is short.
    ///
    /// Can hide: such a failure that the program ignores.
    FAILURE_IS_AN_ANSWER = "failure-is-an-answer",

    /// A program that exits with an error need not free its memory.
    ///
    /// Needed by: programs that stop at their first failure.
    ///
    /// Can hide: a leak that a successful run has too.
    FAILED_RUN_MAY_LEAK = "failed-run-may-leak",

    /// A launch that the filters left out has initialised all memory.
    ///
    /// Needed by: checks of one kernel whose inputs others write.
    ///
    /// Can hide: a read of memory that those others do not write either.
    FILTERED_LAUNCH_INITIALISES = "filtered-launch-initialises",

    /// A byte that another warp of the same launch writes, without reading it first, is written before it is read.
    ///
    /// Needed by: kernels whose threads pass data through global memory. If nothing orders the two, that is a race.
    ///
    /// Can hide: a read that a barrier puts before the first write.
    LAUNCH_INITIALISES_ITSELF = "launch-initialises-itself",
}
