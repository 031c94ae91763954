//! Who ran into a finding: the rows of the trace behind each of its places.
//!
//! A finding stands for many instances. It keeps the first, and each later one that adds a place or a pair.

use serde::Serialize;

use crate::rules::{Mark, Origin};
use crate::trace::At;
pub use crate::trace::Space;
use crate::trace::program::Program;

macro_rules! optional_fields {
    ($(#[doc = $doc:literal] $field:ident: $type:ty,)+) => {
        /// One place of one instance of a finding, with as much as is known of who was there.
        #[derive(Clone, Debug, Default, PartialEq, Serialize)]
        pub struct Evidence {
            /// Counted from 0, which is the instance that the message describes.
            pub instance: usize,
            $(#[doc = $doc] #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)+
        }
    };
}

optional_fields! {
    /// Its position in the finding's `sites`.
    site: usize,
    /// Its `id` in the trace's `sites`.
    instruction: u32,
    /// For a host call, its `stack` in the trace's `stacks`.
    stack: u32,
    /// The process of a host operation.
    process: u32,
    /// A host operation's `seq`.
    seq: u64,
    /// The launch.
    launch: u32,
    /// The cluster's linear index, which without clusters is the block's.
    cluster: u32,
    /// The block's linear index.
    block: u32,
    /// The warp within the block.
    warp: u32,
    /// The lanes, one bit each.
    lanes: u32,
    /// Which of the warp's events it is, counted from 1.
    event: u32,
    /// Where `address` points.
    space: Space,
    /// The byte that was touched, or the first of an mbarrier or an allocation.
    address: u64,
    /// The bytes of an allocation.
    size: u64,
    /// The phase of the mbarrier that the finding is about.
    phase: u32,
}

impl Evidence {
    /// The origin says where a mark was, if the mark itself does not.
    pub(crate) fn of(program: &Program, origin: Origin, mark: &Mark, is_main: bool) -> Self {
        let mut evidence = Self {
            space: mark.address.map(|at| at.space),
            address: mark.address.map(|at| at.printed()),
            size: mark.size,
            phase: mark.phase,
            ..Self::default()
        };
        match mark.at {
            At::Site(site) => {
                evidence.instruction = Some(program.site(site).row.id);
                // A block of the device heap may have been made or freed in any earlier launch.
                evidence.launch = origin.launch().map(|launch| launch.0).filter(|_| mark.size.is_none());
                if let Origin::Cluster { cluster, .. } = origin {
                    evidence.cluster = Some(cluster);
                }
            }
            At::Stack(stack) => {
                evidence.stack = Some(stack);
                if let (Origin::Host(seq), true) = (origin, is_main) {
                    evidence.seq = Some(seq);
                }
            }
        }
        if let Some(work) = mark.work {
            (evidence.process, evidence.seq, evidence.launch) =
                (Some(work.process), Some(work.seq), work.launch.map(|launch| launch.0));
        }
        if let Some(who) = mark.who.or(mark.beside) {
            (evidence.launch, evidence.cluster) = (Some(who.launch.0), Some(who.cluster));
        }
        if let Some(who) = mark.who {
            (evidence.block, evidence.warp) = (Some(who.index), Some(who.warp));
            evidence.lanes = Some(who.lanes).filter(|&lanes| lanes != 0);
            evidence.event = Some(who.event).filter(|&event| event != 0);
        }
        evidence
    }
}
