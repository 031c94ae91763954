//! Reads the events of a few clusters as they are stored, and says how far its warp had come at each.
//!
//! A file is skipped if the manifest shows other launches, or if it is of another series than the cluster. What a row
//! touches, and which phase of an mbarrier it belongs to, are the analysis's answers.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use warptrace_analysis::barrier_uses;
use warptrace_analysis::trace::bytes::Span;
use warptrace_analysis::trace::op::Op;
use warptrace_analysis::trace::{File, LaunchId, Program, SharedAddress, Space};
use warptrace_schema::{Event, Kind, Launch, Part, PartInfo, Trace, volume};

/// At most so many files are in memory at once.
const MAX_OPEN_FILES: usize = 8;

/// A launch, and one of its clusters or all of them.
pub type Scope = (u32, Option<u32>);

/// A cluster's uses of mbarriers, by block, warp and the row's step.
type Phases = FxHashMap<(u32, u32, u32), Phase>;

pub struct Reader<'a> {
    pub trace: &'a Trace,
    pub program: &'a Program,
    files: &'a [PartInfo],
    /// The first file of each cluster that has been asked for and seen.
    starts: FxHashMap<(u32, u32), &'a PartInfo>,
    /// By launch and cluster.
    phases: FxHashMap<(u32, u32), Phases>,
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
    /// Known only in a scan that asks for phases, and there in the clusters that its scopes name one by one.
    pub phase: Option<Phase>,
}

/// The mbarrier that a row uses, and the phase that it was in. For a multicast it is the first of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Phase {
    pub barrier: SharedAddress,
    pub number: u32,
}

/// What one file holds of one cluster.
pub struct Chunk<'a> {
    pub launch: &'a Launch,
    pub cluster: u32,
    pub file: &'a PartInfo,
    pub part: &'a Part,
    pub rows: &'a [Event],
    pub moments: &'a [Moment],
    program: &'a Program,
    /// The position of its first row in the file.
    start: usize,
    /// The file, once something has needed it decoded.
    decoded: &'a OnceCell<File>,
}

impl Chunk<'_> {
    /// Whether the operands or the mbarrier of one of its rows hold a byte. A shared address is without a rank.
    pub fn touches(&self, index: usize, space: Space, byte: u64) -> Result<bool> {
        if space == Space::Shared
            && self.moments[index].phase.is_some_and(|it| byte == u64::from(it.barrier.offset()))
        {
            return Ok(true);
        }
        let file = match self.decoded.get() {
            Some(file) => file,
            None => {
                let file = File::load(self.program, self.file)?;
                self.decoded.get_or_init(|| file)
            }
        };
        let holds = |span: Span| {
            let start = if space == Space::Shared {
                SharedAddress::new(span.start).offset().into()
            } else {
                span.start
            };
            byte.wrapping_sub(start) < span.len()
        };
        let row = file.row(self.program, self.start + index);
        let op = row.op();
        if let Op::Malloc(lanes) | Op::Free(lanes) = op {
            return Ok(lanes.addresses(file).any(|(_, address)| address == byte));
        }
        let mut touches = false;
        op.for_each_operand(row.geometry().blocks, |operand| {
            if operand.space == space {
                operand.footprint.spans(file, |span| touches |= holds(span));
            }
        });
        Ok(touches)
    }
}

pub fn is_block_barrier(row: &Event) -> bool {
    row.kind == Kind::BarrierSync && row.value == 0
}

/// Whether a scan works out the phases of mbarriers, which takes a replay of each cluster that has any.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Steps,
    Phases,
}

impl<'a> Reader<'a> {
    pub fn new(program: &'a Program) -> Result<Self> {
        let trace = &program.trace;
        let files = trace.parts::<Event>()?;
        Ok(Self { trace, program, files, starts: FxHashMap::default(), phases: FxHashMap::default() })
    }

    /// Gives `visit` the chunks of the scopes, each cluster's in order. It may drop scopes to end sooner.
    pub fn scan(
        &mut self,
        mut scopes: BTreeSet<Scope>,
        detail: Detail,
        mut visit: impl FnMut(&Chunk, &mut BTreeSet<Scope>) -> Result<()>,
    ) -> Result<()> {
        let program = self.program;
        let mut counters = FxHashMap::<(u32, u32), Counter>::default();
        let mut parts = vec![Part::default(); rayon::current_num_threads().min(MAX_OPEN_FILES)];
        let mut files = self.files.iter();
        loop {
            let batch: Vec<&PartInfo> =
                files.by_ref().filter(|file| self.may_hold(file, &scopes)).take(parts.len()).collect();
            if batch.is_empty() {
                return Ok(());
            }
            batch.par_iter().zip(&mut parts).try_for_each(|(file, part)| self.trace.read_part(file, part))?;
            for (&file, part) in batch.iter().zip(&parts) {
                let decoded = &OnceCell::new();
                let mut end = 0;
                while end < part.events.len() {
                    let start = end;
                    let (launch, cluster, rows) = self.first_cluster(file, &part.events[start..])?;
                    end += rows.len();
                    let key = (launch.id, cluster);
                    let own = (launch.id, Some(cluster));
                    if scopes.contains(&own) {
                        self.starts.entry(key).or_insert(file);
                        if detail == Detail::Phases
                            && !self.phases.contains_key(&key)
                            && rows.iter().any(uses_mbarrier)
                        {
                            self.count_phases(launch.id, &scopes)?;
                        }
                    } else if !scopes.contains(&(launch.id, None)) {
                        continue;
                    }
                    let counter = counters.entry(key).or_default();
                    let moments = &counter.count(launch, file, rows, self.phases.get(&key));
                    visit(
                        &Chunk { launch, cluster, file, part, rows, moments, program, start, decoded },
                        &mut scopes,
                    )?;
                    if counter.exited >= volume(launch.block()).saturating_mul(volume(launch.cluster())) {
                        counters.remove(&key);
                        scopes.remove(&own);
                    }
                }
            }
        }
    }

    fn may_hold(&self, file: &PartInfo, scopes: &BTreeSet<Scope>) -> bool {
        let [first, last] = file.launches.unwrap_or([0, u32::MAX]);
        scopes.range((first, None)..=(last.max(first), Some(u32::MAX))).any(|&(launch, cluster)| {
            let start = cluster.and_then(|cluster| self.starts.get(&(launch, cluster)));
            start.is_none_or(|start| start.series == file.series && start.number <= file.number)
        })
    }

    /// The launch and the cluster of the first of some rows, and the rows that are that cluster's.
    fn first_cluster<'r>(
        &self,
        file: &PartInfo,
        rows: &'r [Event],
    ) -> Result<(&'a Launch, u32, &'r [Event])> {
        let first = &rows[0];
        let is_in_grid = |launch: &Launch, row: &Event| u64::from(row.block) < volume(launch.grid());
        let launch = match self.program.launches.get(first.launch as usize) {
            Some(launch) if launch.recorded && is_in_grid(launch, first) => launch,
            _ => return Err(self.trace.damaged(file, "an event lies in no launch's grid".into()).into()),
        };
        let cluster = launch.cluster_of(first.block).0;
        let is_inside = |row: &Event| {
            row.launch == launch.id && is_in_grid(launch, row) && launch.cluster_of(row.block).0 == cluster
        };
        Ok((launch, cluster, &rows[..rows.partition_point(is_inside).max(1)]))
    }

    /// Replays those clusters of a launch that the scopes name, and that have not been replayed yet.
    fn count_phases(&mut self, launch: u32, scopes: &BTreeSet<Scope>) -> Result<()> {
        let named = scopes.range((launch, Some(0))..=(launch, Some(u32::MAX))).filter_map(|scope| scope.1);
        let clusters: BTreeSet<u32> =
            named.filter(|&cluster| !self.phases.contains_key(&(launch, cluster))).collect();
        self.phases.extend(clusters.iter().map(|&cluster| ((launch, cluster), Phases::default())));
        let is_wanted = |_: LaunchId, cluster: u32| clusters.contains(&cluster);
        for used in barrier_uses(self.program, launch..launch + 1, &is_wanted)? {
            let phases = self.phases.entry((launch, used.cluster)).or_default();
            let phase = Phase { barrier: used.barrier, number: used.phase };
            phases.entry((used.block, used.warp, used.event)).or_insert(phase);
        }
        Ok(())
    }
}

fn uses_mbarrier(row: &Event) -> bool {
    use Kind::*;
    matches!(row.kind, MbarrierInit | MbarrierArrive | MbarrierWait | MbarrierWaitFailed)
}

/// How far a cluster has come.
#[derive(Default)]
struct Counter {
    /// By block and warp.
    warps: FxHashMap<(u32, u32), Warp>,
    /// How many threads have exited.
    exited: u64,
}

#[derive(Default)]
struct Warp {
    last: Moment,
    /// The lanes that wait at a whole-block barrier.
    arrived: u32,
    /// The lanes that have exited, or that the block does not have.
    gone: u32,
}

impl Counter {
    /// The moment of each of the cluster's next rows.
    fn count(
        &mut self,
        launch: &Launch,
        file: &PartInfo,
        rows: &[Event],
        phases: Option<&Phases>,
    ) -> Vec<Moment> {
        let mut moments = Vec::with_capacity(rows.len());
        for rows in rows.chunk_by(|a, b| (a.block, a.warp) == (b.block, b.warp)) {
            let threads = volume(launch.block()).saturating_sub(32 * u64::from(rows[0].warp)).min(32);
            let warp = (self.warps.entry((rows[0].block, rows[0].warp)))
                .or_insert(Warp { gone: u32::MAX.unbounded_shl(threads as u32), ..Warp::default() });
            for row in rows {
                let last = &mut warp.last;
                last.step = last.step.saturating_add(1);
                last.time =
                    if row.order == 0 { 0 } else { u64::from(file.number) << 32 | u64::from(row.order) };
                last.phase = phases.and_then(|phases| phases.get(&(row.block, row.warp, last.step)).copied());
                moments.push(*last);
                if is_block_barrier(row) {
                    warp.arrived |= row.mask;
                } else if row.kind == Kind::BlockExit {
                    self.exited += u64::from((row.mask & !warp.gone).count_ones());
                    warp.gone |= row.mask;
                }
                if warp.arrived != 0 && warp.arrived | warp.gone == u32::MAX {
                    warp.arrived = 0;
                    last.generation = last.generation.saturating_add(1);
                }
            }
        }
        moments
    }
}
