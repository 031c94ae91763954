//! What may go unchecked in the host's work.

kinds! {
    /// An access goes to memory that no recorded allocation holds, so its bounds were not checked.
    ///
    /// Remedy: allocate that memory through CUDA, or accept this for the kernel.
    UNKNOWN_MEMORY = "unknown-memory",

    /// The tensors of PyTorch's allocator could not be recorded, so only whole segments were checked.
    ///
    /// Remedy: use a build of PyTorch that keeps its symbols, as its own wheels do, and for CUDA graphs 2.8 or later; or accept this.
    UNKNOWN_TENSORS = "unknown-tensors",

    /// Some of the CPU's accesses to pinned or managed memory could not be watched.
    ///
    /// Remedy: allow the assumption `unwatched-cpu-is-ordered`, or give the GPU's bytes pages of their own.
    UNWATCHED_CPU = "unwatched-cpu",

    /// Work conflicts with other work, and only a wait that ends outside the trace may order the two.
    ///
    /// The stream waits for an external semaphore, or for a value that the CPU or another process writes.
    ///
    /// Remedy: order the two with an event as well.
    UNMATCHED_STREAM_WAIT = "unmatched-stream-wait",

    /// `check` had let go of a launch's events, and then needed them to compare it with other work.
    ///
    /// It lets go only of launches that the host has waited for, so this takes work that was recorded out of turn.
    ///
    /// Remedy: check again with `-o`, which keeps the whole trace.
    EVENTS_NOT_KEPT = "events-not-kept",

    /// The order of a graph's nodes is not known, so they were not compared with each other.
    ///
    /// A graph with nested graphs may hide it once the program has destroyed what it instantiated. Nor is it known which
    /// copies and memsets in the bodies of a conditional node ran.
    ///
    /// Remedy: destroy the graph only after its launches, or check the same work without a graph.
    UNKNOWN_GRAPH = "unknown-graph",

    /// Not all the bytes of a copy are known, or when it reads them.
    ///
    /// It copies a level of a mipmapped array, or is a 3D copy in a graph that was updated. In a trace whose `memcpys` have
    /// no `source_order`, it is any 3D copy in a graph, or a copy of a batch.
    ///
    /// Remedy: record the program again, or accept this for the copy.
    UNKNOWN_COPY = "unknown-copy",

    /// A copy or memset has more than 4,194,304 rows with gaps between, and the later ones were not checked.
    ///
    /// Remedy: check a smaller input.
    TOO_MANY_ROWS = "too-many-rows",

    /// Unordered work writes bytes that a kernel may read through a texture or a `__constant__` variable.
    ///
    /// Such reads have no callback, and neither the kernel's parameters nor its code say which texture or variable it is.
    ///
    /// Remedy: pass texture objects as parameters, or order the two.
    UNKNOWN_TEXTURE_OR_CONSTANT = "unknown-texture-or-constant",

    /// A kernel writes through a surface, which has no callback, so its threads were not compared with each other.
    ///
    /// Remedy: accept this for the kernel.
    SURFACE_WRITES = "surface-writes",

    /// Reads through a texture have no callback, so they were not checked for uninitialised bytes.
    ///
    /// Remedy: leave out the rule `uninitialised-global-read`, or accept this for the kernel.
    UNINITIALISED_TEXTURE = "uninitialised-texture",

    /// A launch writes memory that it also reaches through a second mapping, and the two views were not compared.
    ///
    /// Remedy: use one mapping within a launch, or accept this for the kernel.
    ALIASED_MAPPINGS = "aliased-mappings",
}
