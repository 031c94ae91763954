//! What may go unchecked in the host's work.

kinds! {
    /// An access goes to memory that no recorded allocation holds, so its bounds were not checked.
    ///
    /// Remedy: allocate that memory through CUDA, or accept this for the kernel.
    UNKNOWN_MEMORY = "unknown-memory",

    /// A stream waits for a value that no stream writes, so its later work was not compared.
    ///
    /// Remedy: order the stream with an event as well.
    UNMATCHED_STREAM_WAIT = "unmatched-stream-wait",

    /// A graph has nested graphs, events or host nodes, so its work was not compared.
    ///
    /// Remedy: check the same work without a graph.
    UNKNOWN_GRAPH = "unknown-graph",

    /// A copy or memset has more than 4,194,304 rows with gaps between, and the later ones were not checked.
    ///
    /// Remedy: check a smaller input.
    TOO_MANY_ROWS = "too-many-rows",
}
