//! The names of things on the host. The driver's handles are reused over time and between processes.

macro_rules! handles {
    ($($(#[doc = $doc:literal])+ $name:ident,)+) => {$(
        $(#[doc = $doc])+
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);
    )+};
}

handles! {
    /// A context or a green context.
    ContextHandle,
    /// A stream.
    StreamHandle,
    /// An event.
    EventHandle,
    /// An executable graph.
    GraphHandle,
    /// A node of a graph.
    NodeHandle,
}

/// The operating system's id of a host thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct HostThread(pub u32);

/// A position among [`Lifetimes::all`](super::Lifetimes::all).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AllocationId(pub usize);
