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
        /// Dynamic shared memory for each block, in bytes. 0 for a node of a graph that the program has destroyed; `block_enter` events give the total.
        shared_bytes: u32,
        /// Whether the launch is cooperative; not known for graph nodes.
        cooperative: bool,
        /// Whether it may start before the previous kernel of its stream has ended. A graph says so in its edges.
        programmatic: bool,
        /// The kernel's parameters as the GPU sees them; empty for graph nodes.
        params: Vec<u8>,
        /// False if a filter left its events out.
        recorded: bool,
        /// The NVTX ranges that were open on the launching thread, outermost first, with `/` between. Older traces lack this column.
        nvtx: String as Added,
        /// The id of the pytest test that was running. Older traces lack this column.
        test: String as Added,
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
    /// Every copy that the host started, plain or from a graph.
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
    }
}

named! {
    /// What happened on the host.
    HostKind {
        /// A context was made on device `value`.
        ContextCreate = "context_create",
        /// A context is destroyed.
        ContextDestroy = "context_destroy",
        /// The host waited for all of a context's work.
        ContextSync = "context_sync",
        /// The module `object` of `value` bytes was loaded.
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
        /// The event `object` was recorded on a stream or, without one, on the whole context.
        EventRecord = "event_record",
        /// A stream or, without one, the whole context waits for the event `object`.
        EventWait = "event_wait",
        /// The host waited for the event `object`, or found it complete.
        EventSync = "event_sync",
        /// A stream writes `value` to the address `object`.
        StreamWrite = "stream_write",
        /// A stream waits until the word at `object` compares with `value`.
        StreamWait = "stream_wait",
        /// A stream calls the host function `object`.
        HostFunction = "host_function",
        /// The executable graph `object` was made.
        GraphCreate = "graph_create",
        /// The executable graph `object` is destroyed.
        GraphDestroy = "graph_destroy",
        /// The executable graph `object` is launched. Its nodes follow, with the same `call`.
        GraphBegin = "graph_begin",
        /// A node that is no kernel, copy, memset, allocation or free. `value` is its `CUgraphNodeType`.
        GraphNode = "graph_node",
        /// The launch of `object` is submitted. `value` is its `graph` in `graph_edges`; 0 if not known.
        GraphEnd = "graph_end",
        /// The driver reserved `value` bytes of address space at `object`.
        AddressReserve = "address_reserve",
        /// The driver released `value` bytes of address space at `object`.
        AddressRelease = "address_release",
        /// The memory pool `object` was made.
        PoolCreate = "pool_create",
        /// The memory pool `object` is destroyed.
        PoolDestroy = "pool_destroy",
        /// The array `object` was made.
        ArrayCreate = "array_create",
        /// The array `object` is destroyed.
        ArrayDestroy = "array_destroy",
        /// The managed memory at `object` was attached to a stream.
        MemoryAttach = "memory_attach",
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
    }
}

table! {
    /// The dependencies between the nodes of the graphs that were launched.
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
