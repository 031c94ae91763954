//! A hash of all that a cluster's replay depends on. Most blocks of a launch have the same.
//!
//! It leaves out global and local addresses and the digests of stores. It is a sum over rows, each salted with
//! its warp and its place there, so it does not depend on where files end.

use smallvec::{SmallVec, smallvec};
use warptrace_schema::{Events, Kind, Launch, Named, flags, volume};

use crate::driver::scan::{Chunk, mix};
use crate::trace::program::Program;

/// The bits of a row's fields that count, by its kind.
#[derive(Clone, Copy)]
struct Counts {
    address: u64,
    address2: u64,
    value: u32,
    flags: u32,
    /// Whether its effect depends on timing, or on its launch's parameters.
    is_unique: bool,
}

const COUNTS: [Counts; Kind::ALL.len()] = {
    use Kind::*;
    const ALL: Counts = Counts { address: !0, address2: !0, value: !0, flags: !0, is_unique: false };
    const NONE: Counts = Counts { address: 0, address2: 0, value: 0, flags: 0, is_unique: false };
    let (mut counts, mut index) = ([ALL; Kind::ALL.len()], 0);
    while index < counts.len() {
        counts[index] = match Kind::ALL[index].0 {
            GlobalLoad | GlobalStore | GlobalAtomic | LocalLoad | LocalStore | Prefetch => NONE,
            SharedStore | RemoteStore | MatrixStore => Counts { value: 0, flags: !flags::ONE_VALUE, ..ALL },
            CopyAsync => Counts { address2: 0, ..ALL },
            BulkStore | BulkReduce => Counts { address: 0, ..ALL },
            BlockEnter | BlockExit | SharedLoad | SharedAtomic | RemoteLoad | RemoteAtomic | MatrixLoad
            | BarrierSync | Syncwarp | Shuffle | Call | Return | PipelineCommit | PipelineWait
            | ClusterArrive | ClusterWaitEnter | ClusterWait | Wgmma | WgmmaFence | WgmmaWait
            | ProxyFence | SharedFill => ALL,
            _ => Counts { is_unique: true, ..ALL },
        };
        index += 1;
    }
    counts
};

pub struct Signature {
    hash: u64,
    /// Whether no other cluster can be taken to be like it.
    is_unique: bool,
    /// For each warp: how many rows it has had, and its lanes that are still running.
    warps: SmallVec<[(u32, u32); 32]>,
    warps_per_block: u32,
}

impl Signature {
    pub fn new(program: &Program, launch: &Launch) -> Self {
        let (threads, blocks) = (volume(launch.block()) as u32, volume(launch.cluster()) as u32);
        let warps_per_block = threads.div_ceil(32);
        let mut warps: SmallVec<[(u32, u32); 32]> =
            smallvec![(0, u32::MAX); (blocks * warps_per_block) as usize];
        for block in warps.chunks_mut(warps_per_block as usize) {
            block[block.len() - 1].1 >>= 32 * warps_per_block - threads;
        }
        Self {
            hash: mix(launch.kernel.into(), u64::from(blocks) << 32 | u64::from(threads)),
            is_unique: program.kernel_of(launch).features.fences,
            warps,
            warps_per_block,
        }
    }

    /// The hash of the rows so far, unless the cluster is unique.
    pub fn hash(&self) -> Option<u64> {
        (!self.is_unique).then_some(self.hash)
    }

    pub fn is_finished(&self) -> bool {
        self.warps.iter().all(|warp| warp.1 == 0)
    }

    pub fn add(&mut self, chunk: Chunk) {
        let (file, events) = (chunk.file, chunk.file.events());
        let Events { kind, site, mask, address, pattern, size, flags, value, .. } = events;
        let has_more =
            !events.barrier.is_empty() || !events.repeats.is_empty() || !events.address2.is_empty();
        self.is_unique |=
            events.order.get(chunk.rows()).is_some_and(|orders| orders.iter().any(|&order| order != 0));
        for rows in chunk.warps() {
            let first = file.event(rows.start);
            let w = chunk.launch.cluster_of(first.block).1 * self.warps_per_block + first.warp;
            let (count, running) = &mut self.warps[w as usize];
            let salt = u64::from(w) << 32 | u64::from(*count);
            *count = count.wrapping_add(rows.len() as u32);

            let (kind, address) = (&kind[rows.clone()], &address[rows.clone()]);
            let [site, mask, pattern, size, flags, value] =
                [site, mask, pattern, size, flags, value].map(|cells| &cells[rows.clone()]);
            let (mut hash, mut is_unique, mut exits) = (0u64, false, 0);
            for at in 0..kind.len() {
                let counts = &COUNTS[kind[at] as usize];
                let what =
                    u64::from(size[at]) << 32 | u64::from(flags[at] & counts.flags) << 8 | kind[at] as u64;
                let place = mix(u64::from(site[at]) << 32 | u64::from(mask[at]), salt + at as u64);
                let lanes = (file.spread(pattern[at]).hash ^ address[at]) & counts.address;
                let mut row = mix(place ^ what, lanes ^ u64::from(value[at] & counts.value) << 32);
                if has_more {
                    let rest = file.event(rows.start + at);
                    let source = (file.spread(rest.pattern2).hash ^ rest.address2) & counts.address2;
                    let more = u64::from(rest.barrier) << 32 | u64::from(rest.repeats);
                    // Zeros count as if the file lacked these columns.
                    row = if more | source == 0 { row } else { mix(row ^ more, source) };
                }
                hash = hash.wrapping_add(row);
                is_unique |= counts.is_unique;
                exits |= if kind[at] == Kind::BlockExit { mask[at] } else { 0 };
            }
            *running &= !exits;
            (self.hash, self.is_unique) = (self.hash.wrapping_add(hash), self.is_unique || is_unique);
        }
    }
}
