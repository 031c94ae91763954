//! Assumptions about the host's work.

assumptions! {
    /// A host function tells the host how far its stream has come.
    ///
    /// Needed by: programs that wake a host thread from a callback, which is not recorded.
    ///
    /// Can hide: a race with work that the host submits later without waiting.
    HOST_FUNCTIONS_SIGNAL = "host-functions-signal",
}
