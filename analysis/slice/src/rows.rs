//! Reads the events of a few clusters, and says how far its warp had come at each.
//!
//! A file is skipped if the manifest shows other launches, or if it is of another series than the cluster.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use warptrace_schema::{Event, Kind, Launch, Part, PartInfo, Trace, flags, lanes, volume};

/// A launch, and one of its clusters or all of them.
pub type Scope = (u32, Option<u32>);

pub struct Reader<'a> {
    pub trace: &'a Trace,
    /// In the order of their ids.
    pub launches: &'a [Launch],
    files: &'a [PartInfo],
    /// The first file of each cluster that has been asked for and seen.
    starts: FxHashMap<(u32, u32), &'a PartInfo>,
}

/// Where a row stands among the others of its cluster.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// Which of its warp's rows it is, counted from 1.
    pub step: u32,
    /// How many whole-block barriers its warp has passed.
    pub generation: u32,
    /// Its file and its `order`; 0 if it has none.
    pub time: u64,
    /// The phase that its mbarrier was in, going by the parities that the hardware gave.
    pub phase: Option<u32>,
}

/// What one file holds of one cluster.
pub struct Chunk<'a> {
    pub launch: &'a Launch,
    pub cluster: u32,
    pub file: &'a PartInfo,
    pub part: &'a Part,
    pub rows: &'a [Event],
    pub moments: &'a [Moment],
}

impl Chunk<'_> {
    pub fn offsets(&self, pattern: u32) -> Option<&[i64; 32]> {
        let index = pattern.checked_sub(self.part.patterns.first()?.id)?;
        Some(&self.part.patterns.get(index as usize)?.offsets)
    }

    /// Whether an operand or the mbarrier of a row holds a byte. Only the bits of `bits` are compared.
    pub fn touches(&self, row: &Event, byte: u64, bits: u64) -> bool {
        let holds = |address: u64, pattern: u32, size: u32| {
            let offsets = self.offsets(pattern).unwrap_or(&[0; 32]);
            let start = |lane: usize| address.wrapping_add_signed(offsets[lane]) & bits;
            lanes(row.mask).any(|lane| byte.wrapping_sub(start(lane)) < size.max(1).into())
        };
        holds(row.address, row.pattern, row.size)
            || holds(row.address2, row.pattern2, row.size)
            || u64::from(row.barrier) & bits == byte
    }
}

/// The mbarrier that a row uses, with the rank of its block.
pub fn mbarrier(launch: &Launch, row: &Event) -> Option<u32> {
    use Kind::*;
    match row.kind {
        MbarrierInit | MbarrierWait | MbarrierWaitFailed | MbarrierInvalidate | CopyAsyncArrive => {
            Some(row.address as u32 & 0xff_ffff | launch.cluster_of(row.block).1 << 24)
        }
        kind if is_arrival(kind) && kind != TensorCoreCommit => Some(row.address as u32),
        BarrierSync | BarrierArrive => None,
        _ => Some(row.barrier).filter(|&barrier| barrier != 0),
    }
}

pub fn is_arrival(kind: Kind) -> bool {
    use Kind::*;
    (MbarrierArrive..=MbarrierDropNoComplete).contains(&kind)
        || matches!(kind, CopyAsyncArrive | TensorCoreCommit)
}

pub fn is_block_barrier(row: &Event) -> bool {
    row.kind == Kind::BarrierSync && row.value == 0
}

/// The launches of a trace, in the order of their ids and with shapes that can be worked with.
pub fn launches(trace: &Trace) -> Result<Vec<Launch>> {
    let mut launches = trace.table::<Launch>()?;
    launches.sort_unstable_by_key(|launch| launch.id);
    for (launch, id) in launches.iter().zip(0..) {
        ensure!(
            launch.id == id && launch.has_possible_shape(),
            "{}: launch {} is out of sequence, or has an impossible shape",
            trace.root().display(),
            launch.id
        );
    }
    Ok(launches)
}

impl<'a> Reader<'a> {
    pub fn new(trace: &'a Trace, launches: &'a [Launch]) -> Result<Self> {
        let files = trace.parts::<Event>()?;
        Ok(Self { trace, launches, files, starts: FxHashMap::default() })
    }

    /// Gives `visit` the chunks of the scopes, each cluster's in order. It may drop scopes to end sooner.
    pub fn scan(
        &mut self,
        mut scopes: BTreeSet<Scope>,
        mut visit: impl FnMut(&Chunk, &mut BTreeSet<Scope>) -> Result<()>,
    ) -> Result<()> {
        let mut counters = FxHashMap::<(u32, u32), Counter>::default();
        let mut parts = vec![Part::default(); rayon::current_num_threads().min(8)];
        let (mut files, mut moments) = (self.files.iter(), Vec::new());
        loop {
            let wanted = files.by_ref().filter(|file| {
                let [first, last] = file.launches.unwrap_or([0, u32::MAX]);
                scopes.range((first, None)..=(last.max(first), Some(u32::MAX))).any(|&(launch, cluster)| {
                    let start = cluster.and_then(|cluster| self.starts.get(&(launch, cluster)));
                    start.is_none_or(|start| start.series == file.series && start.number <= file.number)
                })
            });
            let batch: Vec<&PartInfo> = wanted.take(parts.len()).collect();
            if batch.is_empty() {
                return Ok(());
            }
            batch.par_iter().zip(&mut parts).try_for_each(|(file, part)| self.trace.read_part(file, part))?;
            for (&file, part) in batch.iter().zip(&parts) {
                let mut rest = &part.events[..];
                while let Some(first) = rest.first() {
                    let launch = self.launches.get(first.launch as usize).filter(|launch| launch.recorded);
                    let launch =
                        launch.filter(|launch| u64::from(first.block) < volume(launch.grid())).ok_or_else(
                            || self.trace.damaged(file, "an event lies in no launch's grid".into()),
                        )?;
                    let cluster = launch.cluster_of(first.block).0;
                    let inside = |row: &Event| {
                        row.launch == launch.id
                            && u64::from(row.block) < volume(launch.grid())
                            && launch.cluster_of(row.block).0 == cluster
                    };
                    let rows;
                    (rows, rest) = rest.split_at(rest.partition_point(inside).max(1));
                    let (key, own) = ((launch.id, cluster), (launch.id, Some(cluster)));
                    if scopes.contains(&own) {
                        self.starts.entry(key).or_insert(file);
                    } else if !scopes.contains(&(launch.id, None)) {
                        continue;
                    }
                    let counter = counters.entry(key).or_default();
                    counter.count(launch, file, rows, &mut moments);
                    visit(&Chunk { launch, cluster, file, part, rows, moments: &moments }, &mut scopes)?;
                    if counter.exited >= volume(launch.block()).saturating_mul(volume(launch.cluster())) {
                        counters.remove(&key);
                        scopes.remove(&own);
                    }
                }
            }
        }
    }
}

/// How far a cluster has come.
#[derive(Default)]
struct Counter {
    /// By block and warp.
    warps: FxHashMap<(u32, u32), Warp>,
    mbarriers: FxHashMap<u32, Phase>,
    exited: u64,
}

#[derive(Default)]
struct Warp {
    last: Moment,
    arrived: u32,
    gone: u32,
}

#[derive(Default)]
struct Phase {
    number: u32,
    is_odd: Option<bool>,
    has_arrivals: bool,
}

impl Counter {
    fn count(&mut self, launch: &Launch, file: &PartInfo, rows: &[Event], moments: &mut Vec<Moment>) {
        let mut turns = Vec::new();
        moments.clear();
        for rows in rows.chunk_by(|a, b| (a.block, a.warp) == (b.block, b.warp)) {
            let threads = volume(launch.block()).saturating_sub(32 * u64::from(rows[0].warp)).min(32);
            let warp = (self.warps.entry((rows[0].block, rows[0].warp)))
                .or_insert(Warp { gone: u32::MAX.unbounded_shl(threads as u32), ..Warp::default() });
            for row in rows {
                warp.last.step = warp.last.step.saturating_add(1);
                warp.last.time =
                    if row.order == 0 { 0 } else { u64::from(file.number) << 32 | u64::from(row.order) };
                if row.order != 0 {
                    turns.push((row.order, moments.len()));
                }
                moments.push(warp.last);
                if is_block_barrier(row) {
                    warp.arrived |= row.mask;
                } else if row.kind == Kind::BlockExit {
                    self.exited += u64::from((row.mask & !warp.gone).count_ones());
                    warp.gone |= row.mask;
                }
                if warp.arrived != 0 && warp.arrived | warp.gone == u32::MAX {
                    (warp.arrived, warp.last.generation) = (0, warp.last.generation.saturating_add(1));
                }
            }
        }
        turns.sort_unstable();
        for (row, index) in turns.into_iter().map(|(_, index)| (&rows[index], index)) {
            let Some(address) = mbarrier(launch, row) else { continue };
            let phase = self.mbarriers.entry(address).or_default();
            let is_odd = row.flags & flags::PARITY_ODD != 0;
            if row.kind == Kind::MbarrierInit {
                *phase = Phase::default();
            // A parity may be older than its row, so it ends only a phase on which something has arrived.
            } else if row.flags & flags::PARITY_KNOWN != 0
                && row.kind != Kind::MbarrierWaitFailed
                && *phase.is_odd.get_or_insert(is_odd) != is_odd
                && phase.has_arrivals
            {
                *phase = Phase { number: phase.number + 1, is_odd: Some(is_odd), has_arrivals: false };
            }
            phase.has_arrivals |= is_arrival(row.kind);
            moments[index].phase = Some(phase.number);
        }
    }
}
