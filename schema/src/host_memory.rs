//! The host's copies, memsets and allocations. They share the order of `seq` with its other tables.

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
        /// Bytes of other allocations that a pool of the program's hands out in parts. Part of an arena can be freed.
        Arena = "arena",
        /// Such a part, like the storage of a tensor. Its stream is the one that may get its bytes next.
        Suballocation = "suballocation",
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

impl Allocation {
    /// Whether it is managed memory, or a module's `__managed__` variable.
    pub fn is_managed(&self) -> bool {
        const MANAGED: u32 = 2;
        self.memory == Memory::Managed || (self.memory == Memory::Module && self.flags & MANAGED != 0)
    }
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
