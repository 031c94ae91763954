//! What ran on the GPU.

named! {
    /// What a warp did. Addresses are `address` unless the meaning names another column.
    Kind {
        /// The lanes started. `size` is the block's shared memory in bytes.
        BlockEnter = "block_enter",
        /// The lanes exited.
        BlockExit = "block_exit",
        /// A load from global memory.
        GlobalLoad = "global_load",
        /// A store to global memory.
        GlobalStore = "global_store",
        /// An atomic or a reduction on global memory.
        GlobalAtomic = "global_atomic",
        /// A load from the block's shared memory.
        SharedLoad = "shared_load",
        /// A store to the block's shared memory.
        SharedStore = "shared_store",
        /// An atomic on the block's shared memory.
        SharedAtomic = "shared_atomic",
        /// A load from the shared memory of another block of the cluster.
        RemoteLoad = "remote_load",
        /// A store to the shared memory of another block of the cluster.
        RemoteStore = "remote_store",
        /// An atomic on the shared memory of another block of the cluster.
        RemoteAtomic = "remote_atomic",
        /// A load from local memory.
        LocalLoad = "local_load",
        /// A store to local memory.
        LocalStore = "local_store",
        /// `ldmatrix`. `mask` holds only the lanes whose addresses are used.
        MatrixLoad = "matrix_load",
        /// `stmatrix`. `mask` holds only the lanes whose addresses are used.
        MatrixStore = "matrix_store",
        /// A prefetch into a cache.
        Prefetch = "prefetch",
        /// `bar.sync` or `bar.red` on barrier `barrier`, for `value` threads (0: the whole block).
        BarrierSync = "barrier_sync",
        /// `bar.arrive` on barrier `barrier`, for `value` threads.
        BarrierArrive = "barrier_arrive",
        /// `__syncwarp` with the mask `value`.
        Syncwarp = "syncwarp",
        /// A warp shuffle.
        Shuffle = "shuffle",
        /// A call to the code at `address`.
        Call = "call",
        /// A return from a call.
        Return = "return",
        /// `malloc` on the device returned `size` bytes.
        Malloc = "malloc",
        /// `free` on the device.
        Free = "free",
        /// `mbarrier.init`. With `EXACT`, `value` is its count.
        MbarrierInit = "mbarrier_init",
        /// `mbarrier.arrive`, with or without `expect_tx`, counting `value` for each lane.
        MbarrierArrive = "mbarrier_arrive",
        /// `mbarrier.arrive_drop`, counting `value`.
        MbarrierArriveDrop = "mbarrier_arrive_drop",
        /// `mbarrier.arrive.noComplete`, counting `value`.
        MbarrierArriveNoComplete = "mbarrier_arrive_no_complete",
        /// `mbarrier.arrive_drop.noComplete`, counting `value`.
        MbarrierDropNoComplete = "mbarrier_drop_no_complete",
        /// A test or wait that found its phase complete.
        MbarrierWait = "mbarrier_wait",
        /// A test or wait that failed. One row stands for all the failures in a row.
        MbarrierWaitFailed = "mbarrier_wait_failed",
        /// `mbarrier.inval`.
        MbarrierInvalidate = "mbarrier_invalidate",
        /// `mbarrier.expect_tx` of `value` bytes for each lane: a lone one, or that of the `EXACT` arrival that follows.
        MbarrierExpect = "mbarrier_expect",
        /// `mbarrier.complete_tx` of `value` bytes.
        MbarrierCompleteTx = "mbarrier_complete_tx",
        /// The notice that precedes a `copy_async_arrive`. `value` is 1 if it is known to be `.noinc`.
        MbarrierCopyNotice = "mbarrier_copy_notice",
        /// `cp.async` of `size` bytes from `address2`, of which the last `value` are filled with zeros.
        CopyAsync = "copy_async",
        /// `cp.async.mbarrier.arrive`.
        CopyAsyncArrive = "copy_async_arrive",
        /// `cp.async.commit_group`.
        PipelineCommit = "pipeline_commit",
        /// `cp.async.wait_group` or `cp.async.bulk.wait_group`, leaving `value` groups pending.
        PipelineWait = "pipeline_wait",
        /// `barrier.cluster.arrive`.
        ClusterArrive = "cluster_arrive",
        /// The lanes reached `barrier.cluster.wait`.
        ClusterWaitEnter = "cluster_wait_enter",
        /// The lanes passed `barrier.cluster.wait`.
        ClusterWait = "cluster_wait",
        /// A bulk copy from global `address2` to shared memory, which completes on `barrier`.
        BulkLoad = "bulk_load",
        /// A bulk copy from shared `address2` to global memory. `value` is its byte mask, or 0.
        BulkStore = "bulk_store",
        /// A bulk reduction from shared `address2` into global memory.
        BulkReduce = "bulk_reduce",
        /// A bulk copy from shared `address2` to shared memory, which completes on `barrier`.
        BulkCopyShared = "bulk_copy_shared",
        /// A bulk reduction from shared `address2` into shared memory, which completes on `barrier`.
        BulkReduceShared = "bulk_reduce_shared",
        /// A copy of the box `value` (see `boxes`) to shared memory, which completes on `barrier`. Its tensor map is at `address2`.
        TensorLoad = "tensor_load",
        /// `st.async`, which completes on `barrier`.
        AsyncStore = "async_store",
        /// `red.async`, which completes on `barrier`.
        AsyncReduce = "async_reduce",
        /// `wgmma.mma_async`: A is `size` bytes at `address` (0: in registers), B `value` bytes at `address2`.
        Wgmma = "wgmma",
        /// `wgmma.fence`.
        WgmmaFence = "wgmma_fence",
        /// `wgmma.wait_group`, leaving `value` groups pending.
        WgmmaWait = "wgmma_wait",
        /// `fence.proxy.async`.
        ProxyFence = "proxy_fence",
        /// `tcgen05.commit`, which arrives on `barrier`.
        TensorCoreCommit = "tensor_core_commit",
        /// `st.bulk`: `size` bytes of shared memory are set to zero.
        SharedFill = "shared_fill",
        /// The block's shared memory is resized to `size` bytes.
        SharedResize = "shared_resize",
        /// `clusterlaunchcontrol.try_cancel`, whose 16-byte answer completes on `barrier`.
        LaunchControl = "launch_control",
        /// A copy from shared `address2` to the box `value` (see `boxes`), whose tensor map is at `address`.
        TensorStore = "tensor_store",
        /// A reduction from shared `address2` into the box `value`, whose tensor map is at `address`.
        TensorReduce = "tensor_reduce",
        /// `cp.async.bulk.commit_group`.
        BulkCommit = "bulk_commit",
        /// `fence.proxy.tensormap::generic.acquire` of the tensor map at `address`.
        TensorMapAcquire = "tensor_map_acquire",
        /// The descriptors of the `wgmma` that follows, where the code does not show them: A's is `address`, B's `address2`.
        WgmmaDescriptors = "wgmma_descriptors",
        /// The instruction ran, but its operands could not be recovered.
        Unrecovered = "unrecovered",
    }
}

/// The bits of [`Event::flags`]. Their meaning depends on the kind.
pub mod flags {
    macro_rules! flags {
        ($(#[doc = $doc:literal] $name:ident = $value:literal,)+) => {
            $(#[doc = $doc] pub const $name: u32 = $value;)+
            /// Every flag with its name and meaning.
            pub const ALL: &[(u32, &str, &str)] = &[$(($value, stringify!($name), $doc),)+];
        };
    }

    flags! {
        /// Accesses: the scope of a strong one. 0 weak or not reported, 1 block, 3 cluster or GPU, 4 system.
        SCOPE = 7,
        /// Stores: lanes that share an address store different values.
        LANES_DISAGREE = 8,
        /// Stores: all lanes store one value, so the digest does not depend on their addresses.
        ONE_VALUE = 16,
        /// Block barriers and calls: the warp need not be converged.
        UNALIGNED = 1,
        /// mbarrier: one operation for the whole warp, by an unknown lane of the mask.
        UNIFORM = 1,
        /// mbarrier: a uniform arrival that counts `value` for each lane all the same.
        PER_LANE = 2,
        /// mbarrier and copies that complete on one: the parity of its current phase was asked.
        PARITY_KNOWN = 4,
        /// With `PARITY_KNOWN`: an odd number of phases had completed.
        PARITY_ODD = 8,
        /// mbarrier: an init whose count is in `value`, or an arrival whose bytes are in the `mbarrier_expect` before it.
        EXACT = 16,
        /// wgmma: the last of its group.
        COMMITS = 1,
        /// wgmma: predicated off, so that it reads nothing.
        SKIPPED = 2,
        /// Proxy fences: it covers the shared memory of the whole cluster.
        COVERS_CLUSTER = 1,
        /// Proxy fences: it orders earlier reads, and no writes.
        READS_ONLY = 2,
    }
}

table! {
    /// One row for each instruction that a warp ran. A file's rows are sorted by launch, cluster, block and
    /// warp, and a warp's rows are in program order. A shared address holds its block's rank in the cluster in
    /// bits 24 and up.
    Event + Copy in "events" as Events {
        /// See `launches`.
        launch: u32 as Runs,
        /// The block's linear index: x + y × width + z × width × height.
        block: u32 as Runs,
        /// The warp within the block.
        warp: u32 as Runs,
        /// What the warp did.
        kind: Kind as Name,
        /// The instruction: see `sites`.
        site: u32,
        /// The lanes that took part, one bit each.
        mask: u32,
        /// The address of the first lane of the mask.
        address: u64,
        /// Every lane's distance from `address`: see `patterns`. 0 when there is no address.
        pattern: u32,
        /// Bytes for each lane.
        size: u32,
        /// See the list of flags.
        flags: u32,
        /// A store's digest of its values, under a key that was thrown away (0: none). A load's mask of
        /// the bytes that are used (0: all). For other kinds, see the kind.
        value: u32,
        /// The first lane's second address: the source of a copy.
        address2: u64 as Sparse,
        /// Every lane's distance from `address2`.
        pattern2: u32 as Sparse,
        /// The index of a block barrier, or the address of the mbarrier on which an operation completes.
        barrier: u32 as Sparse,
        /// The blocks of the cluster that a multicast reaches, one bit for each rank.
        peers: u32 as Sparse,
        /// The row's place in time within its cluster and file. Kept on rows that use an mbarrier or a barrier
        /// with a count, and on all rows of a kernel that has a fence or uses the heap.
        order: u32 as Sparse,
        /// In a kernel that has a fence or uses the heap: a counter that strong writes and heap calls advance.
        /// A read can have seen a write only if the reader's next ticket is at least the write's.
        ticket: u64 as Sparse,
        /// In such a kernel: how many identical loads or atomics followed at once, and are folded into this row.
        repeats: u32 as Sparse,
    }
}

table! {
    /// Where the lanes of an event point. Each file serves the events file of the same name.
    Pattern in "patterns" as Patterns {
        /// Unique within the trace.
        id: u32 as Counted,
        /// For each of the 32 lanes, its distance in bytes from the event's address; 0 if it is not active.
        offsets: [i64; 32],
    }
}

table! {
    /// What a tensor copy moves. Each file serves the events file of the same name.
    TensorBox in "boxes" {
        /// Unique within the trace.
        id: u32,
        /// The 128 bytes of the tensor map, as the GPU read them.
        map: Vec<u8>,
        /// The box's first element, innermost dimension first.
        coordinates: Vec<i64>,
        /// 0 tiled, 1 im2col, 2 im2col::w::128, 3 im2col::w, 4 gather4.
        mode: u32,
        /// The packed im2col offsets.
        im2col: u32,
    }
}

impl Event {
    /// Whether it has an `order` in any kernel. Whole-block and cluster barriers pair up in one way
    /// only, so their rows need none.
    #[inline]
    pub fn needs_order(&self) -> bool {
        use Kind::*;
        // Without branches, since the recorder asks this of rows in no predictable order.
        let is_named = (self.kind == BarrierSync) | (self.kind == BarrierArrive);
        let is_mbarrier =
            (self.kind >= MbarrierInit) & (self.kind <= MbarrierCopyNotice) | (self.kind == CopyAsyncArrive);
        is_mbarrier | (if is_named { self.value } else { self.barrier } != 0)
    }
}

impl Kind {
    /// Whether this is a load, store or atomic on global memory.
    #[inline]
    pub fn is_global_access(self) -> bool {
        matches!(self, Self::GlobalLoad | Self::GlobalStore | Self::GlobalAtomic)
    }

    /// Whether the event's `value` is the id of a [`TensorBox`].
    #[inline]
    pub fn has_box(self) -> bool {
        matches!(self, Self::TensorLoad | Self::TensorStore | Self::TensorReduce)
    }
}

/// The lanes of a mask, lowest first.
pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}
