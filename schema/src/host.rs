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

/// The function of a made-up frame, which comes before the Python frames of a call that PyTorch's backward pass has made.
pub const BACKWARD_PASS: &str = "<backward pass>";
/// The function of a frame that is one of PyTorch's operators is this, followed by the operator's name.
pub const OPERATORS: &str = "at::_ops::";
/// Likewise for a node of a backward pass.
pub const BACKWARD_NODES: &str = "torch::autograd::generated::";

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
