//! What may go unchecked within a launch.

kinds! {
    /// The Sanitizer library does not report all of a kernel's arrivals at barriers, so it was not checked for races.
    ///
    /// Library 13.0 and older miss `bar.arrive`. Library 12.6 also misses `mbarrier.arrive.expect_tx` and
    /// `cp.async.mbarrier.arrive`.
    ///
    /// Remedy: record with Sanitizer library 13.5.
    UNRECORDED_ARRIVALS = "unrecorded-arrivals",

    /// A kernel writes through a tensor map or a bulk store that left no event, so those bytes were not checked.
    ///
    /// Remedy: record again with this release of warptrace and Sanitizer library 13.5.
    UNRECORDED_STORES = "unrecorded-stores",

    /// A kernel loads through a tensor map, which Sanitizer library 13.0 and older do not report.
    ///
    /// Remedy: record with Sanitizer library 13.5.
    UNRECORDED_LOADS = "unrecorded-loads",

    /// A kernel runs `tcgen05` instructions, whose operands and order are not modelled.
    ///
    /// Remedy: accept this for the kernel. Its other accesses are checked.
    UNMODELLED_INSTRUCTION = "unmodelled-instruction",

    /// The bytes that a copy or a `wgmma` touches could not be worked out, so they were not checked.
    ///
    /// Remedy: record again with this release of warptrace, or accept this for the kernel.
    UNKNOWN_FOOTPRINT = "unknown-footprint",

    /// An mbarrier's count is not known, so it orders accesses but its use was not judged.
    ///
    /// Before sm_90 an mbarrier is software, whose arrivals are not all reported.
    ///
    /// Remedy: record on sm_90 or later with Sanitizer library 13.5, or accept this for the kernel.
    UNKNOWN_BARRIER_COUNT = "unknown-barrier-count",

    /// The bytes that a phase of an mbarrier expects are not known, so they were not compared with its copies.
    ///
    /// Remedy: record again with this release of warptrace, or accept this for the kernel.
    UNKNOWN_BARRIER_BYTES = "unknown-barrier-bytes",

    /// A wait ended for no recorded reason, so nothing before it was compared with what follows it.
    ///
    /// This follows from a misused barrier, or from synchronisation that the replay does not know.
    ///
    /// Remedy: mend the kernel's barrier findings. If it has none, report this as a bug in warptrace.
    UNEXPLAINED_WAIT = "unexplained-wait",

    /// The search for a chain of flags between two blocks' accesses grew too long, so they were not judged.
    ///
    /// Remedy: check a launch with fewer blocks.
    SEARCH_TOO_LONG = "search-too-long",

    /// A launch has too many accesses to bytes that its blocks share, so the later ones were not compared.
    ///
    /// Remedy: check a smaller input, or fewer blocks.
    TOO_MANY_ACCESSES = "too-many-accesses",
}
