//! A hash of all that a cluster's replay depends on. Most blocks of a launch have the same.
//!
//! It leaves out global and local addresses and the digests of stores. It is a sum over rows, each salted with
//! its warp and its place there, so it does not depend on where files end.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use warptrace_schema::{Events, Kind, Named, flags, volume};

use crate::trace::{Chunk, File, Geometry, PatternId, Program, WarpRows, mix};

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
    const TIMED: Counts =
        Counts { flags: !(flags::PARITY_KNOWN | flags::PARITY_ODD), is_unique: true, ..ALL };
    let mut counts = [ALL; Kind::ALL.len()];
    let mut index = 0;
    while index < counts.len() {
        counts[index] = match Kind::ALL[index].0 {
            GlobalLoad | GlobalStore | GlobalAtomic | LocalLoad | LocalStore | Prefetch => NONE,
            SharedStore | RemoteStore | MatrixStore => Counts { value: 0, flags: !flags::ONE_VALUE, ..ALL },
            CopyAsync => Counts { address2: 0, ..ALL },
            BulkStore | BulkReduce => Counts { address: 0, ..ALL },
            BlockEnter | BlockExit | SharedLoad | SharedAtomic | RemoteLoad | RemoteAtomic | MatrixLoad
            | BarrierSync | Syncwarp | Shuffle | Call | Return | PipelineCommit | PipelineWait
            | ClusterArrive | ClusterWaitEnter | ClusterWait | Wgmma | WgmmaFence | WgmmaWait
            | ProxyFence | SharedFill | BulkCommit | WgmmaDescriptors => ALL,
            BulkLoad => Counts { address2: 0, ..TIMED },
            TensorLoad => Counts { address2: 0, value: 0, ..TIMED },
            TensorStore | TensorReduce => Counts { address: 0, value: 0, ..TIMED },
            _ => TIMED,
        };
        index += 1;
    }
    counts
};

/// Whether the effect of a row of this kind depends on timing, or on more than its columns.
#[inline(always)]
pub fn depends_on_timing(kind: Kind) -> bool {
    COUNTS[kind as usize].is_unique
}

/// A hash of a cluster's kernel and shape.
pub fn seed(program: &Program, geometry: Geometry) -> u64 {
    let launch = geometry.launch;
    // While a program runs, more may become known of a kernel.
    let kernel = program.kernel_of(launch);
    let shape = u64::from(geometry.blocks) << 32 | volume(launch.block());
    mix(FxBuildHasher.hash_one((kernel.id, kernel.features)), shape)
}

/// Hashes the fields that count, of some consecutive rows.
pub struct RowHasher<'a> {
    file: &'a File,
    first: usize,
    pub kinds: &'a [Kind],
    addresses: &'a [u64],
    /// Their `site`, `mask`, `pattern`, `size`, `flags` and `value`.
    words: [&'a [u32]; 6],
    /// Whether the file has any of the columns that few rows use.
    has_more: bool,
}

impl<'a> RowHasher<'a> {
    #[inline(always)]
    pub fn new(file: &'a File, rows: Range<usize>) -> Self {
        let events = file.events();
        let Events { kind, site, mask, address, pattern, size, flags, value, .. } = events;
        Self {
            file,
            first: rows.start,
            kinds: &kind[rows.clone()],
            addresses: &address[rows.clone()],
            words: [site, mask, pattern, size, flags, value].map(|cells| &cells[rows.clone()]),
            has_more: !events.barrier.is_empty() || !events.repeats.is_empty() || !events.address2.is_empty(),
        }
    }

    /// The hash of the row `at` this distance from the first, salted with its place in its cluster.
    #[inline(always)]
    pub fn hash(&self, at: usize, salt: u64) -> u64 {
        let file = self.file;
        let [site, mask, pattern, size, flags, value] = self.words;
        let kind = self.kinds[at];
        let counts = &COUNTS[kind as usize];
        let what = u64::from(size[at]) << 32 | u64::from(flags[at] & counts.flags) << 8 | kind as u64;
        let place = mix(u64::from(site[at]) << 32 | u64::from(mask[at]), salt);
        let lanes = (file.spread(PatternId(pattern[at])).hash ^ self.addresses[at]) & counts.address;
        let row = mix(place ^ what, lanes ^ u64::from(value[at] & counts.value) << 32);
        if !self.has_more {
            return row;
        }
        let rest = file.event(self.first + at);
        let source = (file.spread(PatternId(rest.pattern2)).hash ^ rest.address2) & counts.address2;
        let more = u64::from(rest.barrier) << 32 | u64::from(rest.repeats);
        // Zeros count as if the file lacked these columns.
        if more | source == 0 { row } else { mix(row ^ more, source) }
    }
}

pub struct Signature {
    hash: u64,
    /// Whether no other cluster can be taken to be like it.
    is_unique: bool,
    /// For each warp: how many rows it has had, and its lanes that are still running.
    warps: SmallVec<[(u32, u32); 32]>,
}

impl Signature {
    pub fn new(program: &Program, geometry: Geometry, is_unique: bool) -> Self {
        Self {
            hash: seed(program, geometry),
            is_unique,
            warps: geometry.warps().map(|warp| (0, !geometry.absent_lanes(warp).0)).collect(),
        }
    }

    /// The hash of the rows so far, unless the cluster is unique.
    pub fn hash(&self) -> Option<u64> {
        (!self.is_unique).then_some(self.hash)
    }

    /// The same, if the cluster has finished.
    pub fn final_hash(&self) -> Option<u64> {
        if self.is_finished() { self.hash() } else { None }
    }

    pub fn is_finished(&self) -> bool {
        self.warps.iter().all(|warp| warp.1 == 0)
    }

    pub fn add(&mut self, chunk: Chunk) {
        self.is_unique |= chunk.has_turns();
        for WarpRows { warp, range: rows, .. } in chunk.warps() {
            let (count, running) = &mut self.warps[warp.index()];
            let salt = u64::from(warp.0) << 32 | u64::from(*count);
            *count = count.wrapping_add(rows.len() as u32);

            let masks = &chunk.file.events().mask[rows.clone()];
            let hasher = RowHasher::new(chunk.file, rows);
            let mut hash = 0u64;
            let mut is_unique = false;
            let mut exits = 0;
            for (at, (&kind, &mask)) in hasher.kinds.iter().zip(masks).enumerate() {
                hash = hash.wrapping_add(hasher.hash(at, salt + at as u64));
                is_unique |= depends_on_timing(kind);
                exits |= if kind == Kind::BlockExit { mask } else { 0 };
            }
            *running &= !exits;
            self.hash = self.hash.wrapping_add(hash);
            self.is_unique |= is_unique;
        }
    }
}
