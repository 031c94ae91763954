//! What a kernel has among its instructions, as far as the analysis must know before it meets them.

use serde::{Deserialize, Serialize};
use warptrace_sass::{Blind, Code, Op};
use warptrace_schema::{BULK_LIBRARY, FULL_LIBRARY, Version};

macro_rules! features {
    ($($(#[doc = $doc:literal])+ $field:ident,)+) => {
        /// What a kernel, with the functions that it may call, has among its instructions.
        #[derive(Clone, Copy, Default, PartialEq, Hash, Serialize, Deserialize)]
        pub struct KernelFeatures { $($(#[doc = $doc])+ pub $field: bool,)+ }

        impl KernelFeatures {
            pub(super) fn join(&mut self, other: Self) {
                $(self.$field |= other.$field;)+
            }
        }
    };
}

features! {
    /// Memory fences.
    fences,
    /// Any instruction that leaves no row and that the replay must know of.
    unrecorded_ops,
    /// Loads from shared memory in a spin loop.
    polls,
    /// The cluster's barrier.
    cluster_barrier,
    /// mbarriers.
    mbarriers,
    /// Bulk stores or `wgmma`, which read shared memory through the asynchronous proxy.
    proxy_reads,
    /// Changes to an mbarrier's expected bytes that leave no row.
    untraced_bytes,
    /// Arrivals that the library does not report, without which nothing can be ordered.
    unseen_arrivals,
    /// `cp.async.mbarrier.arrive`, ahead of which the library reports an arrival that no instruction makes.
    false_arrivals,
    /// Writes to global memory that leave no row.
    unseen_stores,
    /// Writes to shared memory that leave no row.
    unseen_loads,
    /// `griddepcontrol.wait`.
    grid_wait,
}

impl KernelFeatures {
    /// Those of one function, recorded with this Sanitizer library.
    pub(super) fn of(code: &Code, library: Version, blind: Blind) -> Self {
        let older = library < FULL_LIBRARY;
        let oldest = library < BULK_LIBRARY;
        let probed = blind == Blind::Probed;
        let mut features = Self::default();
        for (_, op) in code.ops() {
            match op {
                Op::Fence(_) => features.fences = true,
                Op::Acquire | Op::TensorMemory | Op::ProxyFence { shared: false } => {
                    features.unrecorded_ops = true
                }
                Op::ClusterArrive => features.cluster_barrier = true,
                Op::MbarInit => features.mbarriers = true,
                Op::BulkCommit => {
                    features.proxy_reads = true;
                    features.unrecorded_ops |= !probed;
                    features.unseen_stores |= oldest;
                }
                Op::Wgmma => features.proxy_reads = true,
                Op::MbarExpect | Op::MbarCompleteTx => features.untraced_bytes |= !probed,
                Op::TensorLoad => features.unseen_loads |= older,
                Op::CopyArrive { .. } | Op::MbarArrive { expects: true } if oldest => {
                    features.unseen_arrivals = true
                }
                Op::CopyArrive { .. } => features.false_arrivals |= older,
                Op::BarArrive => features.unseen_arrivals |= older,
                Op::TensorStore | Op::TensorReduce => {
                    features.proxy_reads = true;
                    features.unseen_stores |= !probed;
                }
                Op::GridWait => features.grid_wait = true,
                _ => {}
            }
        }
        features.untraced_bytes |= features.unseen_loads;
        features.unrecorded_ops |= features.fences || features.unseen_stores || features.unseen_loads;
        features
    }
}
