//! Assumptions about the threads of a launch.

assumptions! {
    /// A thread that has exited counts as arrived at every later barrier of its whole block or cluster.
    ///
    /// Needed by: kernels whose spare threads store something and return before a `__syncthreads`.
    ///
    /// Can hide: a read of what a thread wrote just before it exited. The hardware stops waiting for that thread, but
    /// PTX does not say that the barrier orders its accesses.
    EXIT_ARRIVES = "exit-arrives",

    /// `ldmatrix`, `stmatrix` and `wgmma` order the lanes of their warp, as `__syncwarp` does.
    ///
    /// Needed by: warps that pass a tile between their own lanes with these instructions alone.
    ///
    /// Can hide: a missing `__syncwarp`. They make the lanes wait for each other, but PTX promises no order of memory.
    MATRIX_OPS_CONVERGE = "matrix-ops-converge",

    /// Two writes whose digests are equal store the same values, and do not race.
    ///
    /// Needed by: many threads that set one flag, or copy the same source to the same place.
    ///
    /// Can hide: two stores of different values, about once in 32,768 pairs, since a digest has 15 bits. It also hides a
    /// race that the recorded input happened to make harmless.
    EQUAL_WRITES = "equal-writes",

    /// Warps that run one `stmatrix` on the same rows store the same values.
    ///
    /// Needed by: Triton, which lets several warps store a tile that each of them holds. It applies only where no probe
    /// has read the values.
    ///
    /// Can hide: warps that take turns at one tile, with nothing between the turns.
    MATRIX_STORES_ARE_REPLICAS = "matrix-stores-are-replicas",

    /// A plain load that a spin loop repeats is strong, and in shared memory its word is a flag that never races.
    ///
    /// Needed by: every `volatile` flag in shared memory, which compiles like any other word.
    ///
    /// Can hide: a flag that is neither volatile nor atomic, and two threads that set one flag to different values.
    POLLS_ARE_STRONG = "polls-are-strong",

    /// A plain load whose value a compare-and-swap then expects is strong.
    ///
    /// Needed by: floating-point and narrow atomics, which compile to such loops.
    ///
    /// Can hide: a racy load whose value is also used before the compare-and-swap has confirmed it.
    GUESSES_ARE_STRONG = "guesses-are-strong",

    /// One lane's plain store of one word right after a fence sets a flag, and does not race with strong accesses.
    ///
    /// Needed by: locks that are given up with `__threadfence(); *lock = 0;`.
    ///
    /// Can hide: a plain store that races with an atomic, where a fence happens to come before it.
    STORE_AFTER_FENCE_IS_FLAG = "store-after-fence-is-flag",

    /// A word of global memory that some thread waits for, or acts on, is a flag: volatile accesses to it need no order.
    ///
    /// Needed by: `volatile` locks, counters and stop flags, and words that hold a value together with its status.
    ///
    /// Can hide: a race on volatile data whose value is compared or put into shared memory. Between clusters it is still
    /// reported if another flag was meant to order it.
    WATCHED_WORDS_ARE_FLAGS = "watched-words-are-flags",

    /// Threads that run one volatile store on one word do not care whose value stays.
    ///
    /// Needed by: error codes and progress marks that any thread may set, for the host to read.
    ///
    /// Can hide: threads that were each meant to have a word of their own.
    ANY_VOLATILE_STORE_MAY_WIN = "any-volatile-store-may-win",

    /// A strong read saw every write of its address that came before its thread's next event.
    ///
    /// Needed by: all flags and locks in memory, since loaded values are not recorded.
    ///
    /// Can hide: a reader that ignores the flag's value, or waits for the wrong one, and came late in the recorded run. Too
    /// low a count is found between clusters, if the code shows the count and the launch only adds to the counter.
    READS_SEE_EARLIER_RELEASES = "reads-see-earlier-releases",

    /// A flag needs no acquire within a cluster. Between clusters a strong access needs none, nor a store to what one has read.
    ///
    /// Needed by: acquires at block scope, which leave nothing in the machine code, and `volatile` or `__ldcg` reads
    /// after a flag, as where the last block to arrive adds its part to another's.
    ///
    /// Can hide: a missing fence after a flag is read or a lock is taken.
    IMPLICIT_ACQUIRE = "implicit-acquire",

    /// A fence counts for every thread that it happens before or after.
    ///
    /// Needed by: blocks in which all threads fence, and one then sets the flag after a `__syncthreads`.
    ///
    /// Can hide: a flag whose own thread runs no fence, as PTX's release pattern asks.
    FENCES_ARE_SHARED = "fences-are-shared",

    /// Lanes that run a fence together release each other's writes.
    ///
    /// Needed by: warps in which all lanes store and fence, and one then sets the flag.
    ///
    /// Can hide: a missing `__syncwarp` before the flag is set.
    LANES_FENCE_TOGETHER = "lanes-fence-together",

    /// A shuffle passes on to its other lanes what one lane has just acquired from a flag.
    ///
    /// Needed by: warps in which one lane waits or draws a ticket, and shuffles the result to the rest.
    ///
    /// Can hide: a missing `__syncwarp` after the wait, where an unrelated shuffle follows it.
    SHUFFLES_PASS_ACQUIRES = "shuffles-pass-acquires",

    /// A fence or a bulk commit that may have run between two events of a thread did run.
    ///
    /// Needed by: fences under a condition, and calls between separately compiled functions, as in a `-G` build. Fences
    /// leave no event, and are found in the machine code.
    ///
    /// Can hide: a fence on a branch that the thread did not take.
    POSSIBLE_OPS_RAN = "possible-ops-ran",

    /// Every arrival on an mbarrier releases, to whichever block waits.
    ///
    /// Needed by: all mbarriers. At block scope `.release` and `.relaxed` compile alike, and pipelines free a peer's
    /// stage with an arrival of block scope.
    ///
    /// Can hide: data that is handed over by a `.relaxed` arrival, or to another block without `.cluster` scope.
    ARRIVALS_RELEASE = "arrivals-release",

    /// Lanes that arrive on different mbarriers with one instruction do so at the same moment.
    ///
    /// Needed by: consumers that free a stage in every block of a cluster, one lane for each.
    ///
    /// Can hide: a later arrival that overtakes one of them, and a missing `__syncwarp` between those lanes.
    LANES_ARRIVE_TOGETHER = "lanes-arrive-together",

    /// Whoever sees a bulk copy complete comes after all that its issuer had waited for.
    ///
    /// Needed by: multicast pipelines, in which only the copy tells one block that the other has freed the stage.
    ///
    /// Can hide: another thread's stores that are handed on by the completion of a copy. PTX orders only the copy's own writes.
    COPIES_RELEASE = "copies-release",

    /// A bulk copy that has one row for a whole warp comes after what any of its lanes did.
    ///
    /// Needed by: copies that an elected lane issues. Which lane that is, is not recorded.
    ///
    /// Can hide: a missing `__syncwarp` between another lane's access and the copy.
    ANY_LANE_ISSUES = "any-lane-issues",

    /// A wait by one warp completes its whole warpgroup's `wgmma`, and A need be ready for only one of the warps.
    ///
    /// Needed by: pipelines in which one thread frees the stage for its warpgroup, and warps that each write their own
    /// rows of A.
    ///
    /// Can hide: a warp that rewrites an operand, or writes another warp's rows of A, with no barrier between the four.
    WARPGROUP_ACTS_AS_ONE = "warpgroup-acts-as-one",

    /// A tensor copy has read its map once its warp has waited for any group of copies.
    ///
    /// Needed by: grouped GEMMs, which commit and wait for a bulk group before they rewrite the map of their loads.
    ///
    /// Can hide: a map that is rewritten in flight, where the wait is for older copies or comes after the rewrite.
    GROUP_WAIT_FREES_MAP = "group-wait-frees-map",

    /// A phase in which a thread drops out of an mbarrier gets the right arrivals, and none of its waiters is lapped.
    ///
    /// Needed by: `arrive_and_drop`, whose thread does not wait for the phase before.
    ///
    /// Can hide: a surplus arrival or an overrun in such a phase.
    DROPS_ARE_TIMELY = "drops-are-timely",

    /// Threads at different `__syncthreads` instructions that have no source lines are at copies of the same one.
    ///
    /// Needed by: code without `-lineinfo`, in which the compiler has duplicated a barrier.
    ///
    /// Can hide: a barrier that only some threads reach, if no race follows from it.
    BARRIERS_WITHOUT_LINES_MATCH = "barriers-without-lines-match",
}
