//! All else that happens on the host, and the edges of graphs. It shares the order of `seq` with its other tables.

named! {
    /// What happened on the host.
    HostKind {
        /// A context was made on device `value`.
        ContextCreate = "context_create",
        /// A context is destroyed.
        ContextDestroy = "context_destroy",
        /// The host waited for all the work of a context or, with `green`, of a green context.
        ContextSync = "context_sync",
        /// The module `object` of `value` bytes was loaded from the file `text`.
        ModuleLoad = "module_load",
        /// The module `object` is unloaded.
        ModuleUnload = "module_unload",
        /// A stream was made with the public handle `object`. `value` is 1 if it is non-blocking.
        StreamCreate = "stream_create",
        /// This stream is its context's legacy default stream.
        StreamLegacy = "stream_legacy",
        /// A stream is destroyed.
        StreamDestroy = "stream_destroy",
        /// The host waited for a stream, or found it idle.
        StreamSync = "stream_sync",
        /// The event `object` was made.
        EventCreate = "event_create",
        /// The event `object` is destroyed.
        EventDestroy = "event_destroy",
        /// The event `object` was recorded on a stream or, without one, on the whole context. With `flags` 1 it fires when the last kernel triggers its dependents, and with 2 or 3 when that kernel starts: 2 as a programmatic event, 3 as a launch completion event.
        EventRecord = "event_record",
        /// A stream or, without one, the whole context waits for the event `object`.
        EventWait = "event_wait",
        /// The host waited for the event `object`, or found it complete.
        EventSync = "event_sync",
        /// A stream writes `value` to the `size` bytes at `object`.
        StreamWrite = "stream_write",
        /// A stream waits until the `size` bytes at `object` compare with `value`. `flags` is 0 for at least, 1 for equal, 2 for AND, 3 for NOR, 4 if not known.
        StreamWait = "stream_wait",
        /// A stream calls the host function `object`.
        HostFunction = "host_function",
        /// The executable graph `object` was made.
        GraphCreate = "graph_create",
        /// The executable graph `object` is destroyed.
        GraphDestroy = "graph_destroy",
        /// The executable graph `object` is launched. Its nodes follow, with the same `call`.
        GraphBegin = "graph_begin",
        /// A node that is no kernel, copy, memset, allocation or free. `value` is its `CUgraphNodeType`. What it does follows, with the same `node`.
        GraphNode = "graph_node",
        /// The launch of `object` is submitted. `value` is its `graph` in `graph_edges`; 0 if not known.
        GraphEnd = "graph_end",
        /// The driver reserved `value` bytes of address space at `object`.
        AddressReserve = "address_reserve",
        /// The driver released `value` bytes of address space at `object`.
        AddressRelease = "address_release",
        /// The memory pool `object` was made on device `value`.
        PoolCreate = "pool_create",
        /// The memory pool `object` is destroyed.
        PoolDestroy = "pool_destroy",
        /// The array `object` was made. Copies and textures name its bytes by the made-up `address` and `size`, from 2^62 up.
        ArrayCreate = "array_create",
        /// The array `object` is destroyed.
        ArrayDestroy = "array_destroy",
        /// The managed memory at `object` was attached to a stream.
        MemoryAttach = "memory_attach",
        /// The driver is initialised.
        DriverReady = "driver_ready",
        /// A context is being made on device `value`.
        ContextCreating = "context_creating",
        /// A context's destruction is over.
        ContextDestroyed = "context_destroyed",
        /// The green context `green` was made.
        GreenCreate = "green_create",
        /// The green context `green` is destroyed.
        GreenDestroy = "green_destroy",
        /// Its destruction is over.
        GreenDestroyed = "green_destroyed",
        /// A stream's destruction is over.
        StreamDestroyed = "stream_destroyed",
        /// A stream combines `value` with the `size` bytes at `object`. `flags` is 0 for OR, 1 for AND, 2 for a sum.
        StreamReduce = "stream_reduce",
        /// A stream waits for external semaphores.
        SemaphoreWait = "semaphore_wait",
        /// A stream begins to capture a graph.
        CaptureBegin = "capture_begin",
        /// A stream ends its capture.
        CaptureEnd = "capture_end",
        /// `value` functions of the module `object` were loaded lazily.
        FunctionsLoad = "functions_load",
        /// `value` functions of the module `object` were patched lazily.
        FunctionsPatch = "functions_patch",
        /// The module `object` has the `__constant__` variable `text`, of `size` bytes at `address`, and at offset `value` in its bank.
        Constant = "constant",
        /// The texture or surface object `object` was made, on `size` bytes at `address`; on none if they are not known.
        TextureCreate = "texture_create",
        /// The texture or surface object `object` is destroyed.
        TextureDestroy = "texture_destroy",
        /// The stream-ordered free of `size` bytes at `address` has happened.
        FreeDone = "free_done",
        /// The device `value` may now use the pool `object`.
        PoolAccessGrant = "pool_access_grant",
        /// The device `value` may no longer use the pool `object`.
        PoolAccessRevoke = "pool_access_revoke",
        /// The logical endpoint `object` was made, with `size` bytes at `address`.
        EndpointCreate = "endpoint_create",
        /// The logical endpoint `object` is destroyed.
        EndpointDestroy = "endpoint_destroy",
        /// The external memory `object` was imported.
        ExternalImport = "external_import",
        /// The external memory `object` is destroyed.
        ExternalDestroy = "external_destroy",
        /// The driver has set up the system calls of the function `object`, for a launch or a graph.
        LaunchReady = "launch_ready",
        /// The launch of the function `object` is submitted.
        LaunchEnd = "launch_end",
        /// The driver starts to submit several copies of a batch as one.
        BatchPushBegin = "batch_push_begin",
        /// It has submitted them.
        BatchPushEnd = "batch_push_end",
        /// A copy of a batch, or several as one, is submitted.
        BatchItemEnd = "batch_item_end",
        /// An executable graph is being made from the graph `value`.
        GraphCreating = "graph_creating",
        /// A node is submitted. The body of a conditional node lies between its `graph_node` and this.
        GraphNodeEnd = "graph_node_end",
        /// The driver has submitted all the nodes of `object`.
        GraphSubmitted = "graph_submitted",
        /// The driver explained, in `text`, why a call failed. `value` is 0 for an error and 1 for a warning.
        DriverMessage = "driver_message",
        /// The `size` pinned bytes at `address` differ from what they were at the upload whose `seq` is `value`, and the host has not waited for anything since.
        SourceChanged = "source_changed",
        /// The thread `value` reads `size` bytes at `address`, which work that the host has not waited for may be writing. Of an instruction's bytes only the first is known.
        CpuRead = "cpu_read",
        /// The thread `value` writes `size` bytes at `address`, which such work may be using.
        CpuWrite = "cpu_write",
        /// Not all of the CPU's accesses to the memory of such work are seen from here on. Each stack has one such row at most.
        CpuUnwatched = "cpu_unwatched",
        /// The thread `value` lets the freed suballocation of `size` bytes at `address` be handed out again, to work on its stream.
        Recycle = "recycle",
        /// The program has a pool whose suballocations cannot be recorded, for the reason in `text`.
        PoolUnseen = "pool_unseen",
    }
}

table! {
    /// Contexts, modules, streams, events, synchronisation, stream memory operations and graph launches.
    HostEvent in "host_events" {
        /// See `api_calls`.
        process: u32,
        /// Its place in the process's order.
        seq: u64,
        /// See `api_calls`.
        call: u64,
        /// See `stacks`.
        stack: u32 as Sparse,
        /// What happened.
        kind: HostKind as Name,
        /// The context's handle.
        context: u64,
        /// The stream's handle.
        stream: u64 as Sparse,
        /// The graph node's handle.
        node: u64 as Sparse,
        /// See the kind.
        object: u64,
        /// See the kind.
        value: u64,
        /// The green context's handle. Older traces lack this column.
        green: u64 as Added,
        /// See the kind. Older traces lack this column.
        address: u64 as Added,
        /// See the kind. Older traces lack this column.
        size: u64 as Added,
        /// See the kind. Older traces lack this column.
        flags: u32 as Added,
        /// See the kind. Older traces lack this column.
        text: String as Added,
    }
}

/// The `flags` of a [`HostKind::StreamWait`]: how the word in memory is compared with the value.
pub mod wait {
    /// Their difference, as a signed number, is not negative.
    pub const AT_LEAST: u32 = 0;
    /// They are equal.
    pub const EQUAL: u32 = 1;
    /// They share a set bit.
    pub const AND: u32 = 2;
    /// They share a clear bit.
    pub const NOR: u32 = 3;
    /// The driver did not say.
    pub const UNKNOWN: u32 = 4;
}

/// The `flags` of a [`HostKind::EventRecord`] that a launch makes, and that fires before its kernel ends.
pub mod early_event {
    /// A programmatic event that fires when every block has triggered its dependents.
    pub const AT_TRIGGER: u32 = 1;
    /// A programmatic event that fires when every block has started.
    pub const AT_START: u32 = 2;
    /// Likewise, but `griddepcontrol.wait` in a dependent does not wait for the kernel.
    pub const LAUNCH_COMPLETION: u32 = 3;
}

table! {
    /// The dependencies between the nodes of the graphs that were launched. A node that holds other graphs begins at its handle plus 1, and ends at its handle.
    GraphEdge in "graph_edges" {
        /// See `api_calls`.
        process: u32,
        /// Counted from 1 within the process.
        graph: u64,
        /// The node that comes first.
        source: u64,
        /// The node that depends on it.
        target: u64,
        /// Whether the target may start before the source has ended.
        programmatic: bool,
        /// When that is: 1 when the source has triggered its dependents, 2 when it has started. Older traces lack this column.
        port: u32 as Added,
        /// 1 if `griddepcontrol.wait` in the target waits for the source. Older traces lack this column.
        edge_type: u32 as Added,
    }
}
