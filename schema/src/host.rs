//! What the host asked of CUDA. Within a process, `seq` orders the rows of all these tables. Handles and
//! addresses are reused over time and between processes, so none of them is a key.

table! {
    /// Every call of the runtime and the driver.
    ApiCall in "api_calls" {
        /// Counted from 0 in the order in which processes first used CUDA.
        process: u32,
        /// When it was entered. Other tables name a call by this number.
        seq: u64,
        /// When it returned; null if it never did.
        exit_seq: u64 as Sparse,
        /// The operating system's id of the thread.
        thread: u32,
        /// The call within which this one was made.
        parent: u64 as Sparse,
        /// The function.
        name: String,
        /// The current context on return.
        context: u64,
        /// Its `cudaError_t` or `CUresult`.
        result: u32,
        /// The kernel that the call launched.
        symbol: String,
        /// See `stacks`: kept for calls that submit or order work, and for calls that fail.
        stack: u32 as Sparse,
        /// Nanoseconds from the start of the process's recording to the entry.
        start_ns: u64,
        /// Likewise, to the return.
        end_ns: u64 as Sparse,
    }
}

table! {
    /// The parameters of the driver calls that shape memory and ordering.
    ApiParam in "api_params" {
        /// See `api_calls`.
        process: u32,
        /// See `api_calls`.
        call: u64,
        /// The parameter. Outputs hold what the call returned.
        name: String,
        /// The position, for an array; the attribute's id, for a launch attribute.
        index: u32,
        /// The value.
        value: u64,
    }
}

table! {
    /// Every kernel launch, plain or from a graph, filtered or not.
    Launch in "launches" {
        /// Counted from 0 across the trace.
        id: u32,
        /// See `api_calls`.
        process: u32,
        /// Its place in the process's order.
        seq: u64,
        /// See `api_calls`.
        call: u64,
        /// See `stacks`.
        stack: u32 as Sparse,
        /// See `kernels`.
        kernel: u32,
        /// The context's handle.
        context: u64,
        /// The stream's handle.
        stream: u64,
        /// The graph node's handle.
        node: u64 as Sparse,
        /// The driver's number for the grid: `%gridid`.
        grid_id: u64,
        /// Blocks along x.
        grid_x: u32,
        /// Blocks along y.
        grid_y: u32,
        /// Blocks along z.
        grid_z: u32,
        /// Threads along x.
        block_x: u32,
        /// Threads along y.
        block_y: u32,
        /// Threads along z.
        block_z: u32,
        /// A cluster's blocks along x; 1 without clusters.
        cluster_x: u32,
        /// A cluster's blocks along y.
        cluster_y: u32,
        /// A cluster's blocks along z.
        cluster_z: u32,
        /// Dynamic shared memory for each block, in bytes. 0 for a node of a graph that the program has destroyed or updated; `block_enter` events give the total.
        shared_bytes: u32,
        /// Whether the launch is cooperative; not known for graph nodes.
        cooperative: bool,
        /// Whether it may start before the previous kernel of its stream has ended. A graph says so in its edges.
        programmatic: bool,
        /// The kernel's parameters as the GPU sees them, with zeros for the bytes that its code cannot load; empty for a node of a graph that the program has destroyed or updated.
        params: Vec<u8>,
        /// False if a filter left its events out.
        recorded: bool,
        /// The NVTX ranges that were open on the launching thread, outermost first, with `/` between. Older traces lack this column.
        nvtx: String as Added,
        /// The id of the pytest test that was running. Older traces lack this column.
        test: String as Added,
        /// The device's ordinal; null for 0. Older traces lack this column.
        device: u32 as Added,
        /// The executable or shared library that holds the kernel's code or, for code made at run time, that loaded it. Older traces lack this column.
        library: String as Added,
        /// The outermost conditional node in whose body it lies. Such a kernel has one row for each time that it ran. Older traces lack this column.
        conditional: u64 as Added,
        /// How often it had run before in the same launch of its graph. Older traces lack this column.
        run: u32 as Added,
    }
}

impl Launch {
    /// Blocks along each axis.
    pub fn grid(&self) -> [u32; 3] {
        [self.grid_x, self.grid_y, self.grid_z]
    }

    /// A block's threads along each axis.
    pub fn block(&self) -> [u32; 3] {
        [self.block_x, self.block_y, self.block_z]
    }

    /// A cluster's blocks along each axis.
    pub fn cluster(&self) -> [u32; 3] {
        [self.cluster_x, self.cluster_y, self.cluster_z]
    }

    /// Whether a GPU can run its shape. The methods below need that.
    pub fn has_possible_shape(&self) -> bool {
        const MAX_BLOCK_THREADS: u64 = 1024;
        const MAX_CLUSTER_BLOCKS: u64 = 32;
        let tiles = |(&grid, cluster): (&u32, u32)| grid > 0 && cluster > 0 && grid % cluster == 0;
        self.grid().iter().zip(self.cluster()).all(tiles)
            && (1..=MAX_BLOCK_THREADS).contains(&volume(self.block()))
            && volume(self.cluster()) <= MAX_CLUSTER_BLOCKS
            && (!self.recorded || volume(self.grid()) <= u32::MAX.into())
    }

    /// The linear index of a block's cluster, and the block's rank in it.
    pub fn cluster_of(&self, block: u32) -> (u32, u32) {
        let ([gx, gy, _], [cx, cy, cz]) = (self.grid(), self.cluster());
        if cy == 1 && cz == 1 {
            return if cx == 1 { (block, 0) } else { (block / cx, block % cx) };
        }
        let [x, y, z] = coordinates(block, self.grid());
        (x / cx + gx / cx * (y / cy + gy / cy * (z / cz)), x % cx + cx * (y % cy + cy * (z % cz)))
    }

    /// The inverse of [`Self::cluster_of`].
    pub fn block_of(&self, cluster: u32, rank: u32) -> u32 {
        let ([gx, gy, gz], [cx, cy, cz]) = (self.grid(), self.cluster());
        let [x, y, z] = coordinates(cluster, [gx / cx, gy / cy, gz / cz]);
        let [i, j, k] = coordinates(rank, self.cluster());
        x * cx + i + gx * (y * cy + j + gy * (z * cz + k))
    }
}

/// The x, y and z of a linear index.
pub fn coordinates(index: u32, [x, y, _]: [u32; 3]) -> [u32; 3] {
    [index % x, index / x % y, index / x / y]
}

/// The product of three extents.
pub fn volume(extents: [u32; 3]) -> u64 {
    extents.iter().fold(1, |product, &extent| product.saturating_mul(u64::from(extent)))
}

named! {
    /// Which way a copy goes.
    Direction {
        /// The driver did not say.
        Unknown = "unknown",
        /// Within the host.
        HostToHost = "host_to_host",
        /// To the device.
        HostToDevice = "host_to_device",
        /// From the device.
        DeviceToHost = "device_to_host",
        /// Within or between devices.
        DeviceToDevice = "device_to_device",
    }
}

table! {
    /// Every copy that the host started, plain or from a graph. An array has a made-up address: see `array_create`.
    Memcpy in "memcpys" {
        /// See `api_calls`.
        process: u32,
        /// Its place in the process's order.
        seq: u64,
        /// See `api_calls`.
        call: u64,
        /// See `stacks`.
        stack: u32 as Sparse,
        /// The context in which it was asked for.
        context: u64,
        /// The stream on which it was asked for.
        stream: u64,
        /// The graph node's handle.
        node: u64 as Sparse,
        /// Which way it goes.
        direction: Direction as Name,
        /// Whether an asynchronous call started it.
        is_async: bool,
        /// The first byte read.
        src_address: u64,
        /// The first byte written.
        dst_address: u64,
        /// All its bytes.
        size: u64,
        /// The bytes of a row.
        width: u64,
        /// The rows of a slice.
        height: u64,
        /// Its slices.
        depth: u64,
        /// The bytes from one source row to the next.
        src_pitch: u64,
        /// The bytes from one destination row to the next.
        dst_pitch: u64,
        /// The rows from one source slice to the next; null if not known.
        src_slice_height: u64 as Sparse,
        /// The rows from one destination slice to the next; null if not known.
        dst_slice_height: u64 as Sparse,
        /// The context that owns the source.
        src_context: u64,
        /// The context that owns the destination.
        dst_context: u64,
        /// The stream in the source's context.
        src_stream: u64,
        /// The stream in the destination's context.
        dst_stream: u64,
        /// For a copy of a batch, its `CUmemcpySrcAccessOrder`: 1 in stream order, 2 during the call, 3 at any time. Older traces lack this column.
        source_order: u32 as Added,
        /// As in `launches`. Older traces lack this column.
        nvtx: String as Added,
        /// As in `launches`. Older traces lack this column.
        test: String as Added,
    }
}

table! {
    /// Every memset, plain or from a graph.
    Memset in "memsets" {
        /// See `api_calls`.
        process: u32,
        /// Its place in the process's order.
        seq: u64,
        /// See `api_calls`.
        call: u64,
        /// See `stacks`.
        stack: u32 as Sparse,
        /// The context's handle.
        context: u64,
        /// The stream's handle.
        stream: u64,
        /// The graph node's handle.
        node: u64 as Sparse,
        /// Whether an asynchronous call started it.
        is_async: bool,
        /// The first byte written.
        address: u64,
        /// The elements of a row.
        width: u64,
        /// Its rows.
        height: u64,
        /// The bytes from one row to the next.
        pitch: u64,
        /// The bytes of an element.
        element_size: u32,
        /// What each element is set to.
        value: u32,
        /// As in `launches`. Older traces lack this column.
        nvtx: String as Added,
        /// As in `launches`. Older traces lack this column.
        test: String as Added,
    }
}

named! {
    /// What sort of memory an allocation is.
    Memory {
        /// Device memory.
        Device = "device",
        /// Pinned or registered host memory.
        Pinned = "pinned",
        /// Managed memory.
        Managed = "managed",
        /// Stream-ordered memory, from a pool or a graph.
        Pool = "pool",
        /// A mapping made with `cuMemMap`, or memory imported from elsewhere.
        Mapped = "mapped",
        /// A module's `__device__` variable.
        Module = "module",
        /// The driver's own.
        Driver = "driver",
    }
}

table! {
    /// Every allocation and every free that the host made.
    Allocation in "allocations" {
        /// See `api_calls`.
        process: u32,
        /// Its place in the process's order.
        seq: u64,
        /// See `api_calls`.
        call: u64,
        /// See `stacks`.
        stack: u32 as Sparse,
        /// The context's handle.
        context: u64,
        /// The stream, if it is stream-ordered.
        stream: u64 as Sparse,
        /// The graph node's handle.
        node: u64 as Sparse,
        /// True for a free.
        freed: bool,
        /// What sort of memory it is.
        memory: Memory as Name,
        /// The first byte.
        address: u64,
        /// Its bytes; 0 for a graph's free.
        size: u64,
        /// The device's ordinal.
        device: u32,
        /// 1 read, 2 write, 4 atomic.
        permissions: u32,
        /// The memory pool's handle. Older traces lack this column.
        pool: u64 as Added,
        /// 1 a module's, 2 managed, 4 mapped host memory, 8 pinned, 16 a peer's, 32 with peer atomics, 64 and 128 the driver's. Older traces lack this column.
        flags: u32 as Added,
        /// For a mapping, its physical memory, counted from 1 within the process. Older traces lack this column.
        backing: u64 as Added,
        /// Where in that memory the mapping starts. Older traces lack this column.
        backing_offset: u64 as Added,
    }
}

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

/// The `source_order` of a [`Memcpy`] of a batch.
pub mod source_order {
    /// Its source is read in stream order.
    pub const STREAM: u32 = 1;
    /// Its source is read before the call returns.
    pub const DURING_CALL: u32 = 2;
    /// Its source is read at any time after the call is made.
    pub const ANY: u32 = 3;
}

/// The first of the made-up addresses that stand for the bytes of arrays.
pub const ARRAY_SPACE: u64 = 1 << 62;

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

named! {
    /// Why something is not in the trace.
    GapKind {
        /// Rows were lost. The trace is incomplete.
        Lost = "lost",
        /// A filter left launches out.
        Filtered = "filtered",
        /// The Sanitizer API cannot report this.
        Blind = "blind",
        /// `warptrace slice` cut this away.
        Cut = "cut",
        /// A slice lacks writes to global memory, so no read of it is called uninitialised.
        CutGlobalWrites = "cut_global_writes",
        /// A slice lacks writes to shared memory, so no read of it is called uninitialised.
        CutSharedWrites = "cut_shared_writes",
    }
}

table! {
    /// All that was lost, filtered or could not be seen.
    Gap in "gaps" {
        /// Why.
        kind: GapKind as Name,
        /// What is missing.
        what: String,
        /// How many, if that is known.
        count: u64 as Sparse,
    }
}
