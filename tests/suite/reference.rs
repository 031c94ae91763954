//! A slow checker that is easy to believe: an explicit happens-before graph, with a node for each
//! thread's every synchronising step, and a comparison of every two accesses to a byte.
//!
//! It shares no code with the analysis but the decoder of machine code. It takes a barrier's phases
//! from the recorded parities alone, where the analysis counts arrivals.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::iter::once;
use std::ops::Range;

use warptrace_sass::{Blind, Code, Op, Scope};
use warptrace_schema::{Event, Kind, Launch, Pattern, TensorBox, flags, lanes};

/// Block, warp and lane.
type Thread = (u32, u32, usize);
type Node = usize;
/// A cluster, or none for global memory, and the number of a 16-byte chunk there.
type Chunk = (Option<u32>, u64);
/// A warp's row at a barrier, and its lanes' nodes.
type Arrival = (Event, Vec<Node>);

/// One launch, with its rows in an order in which they could have run. Patterns and boxes count from 1.
pub struct Recording<'a> {
    pub launch: &'a Launch,
    pub rows: &'a [Event],
    pub patterns: &'a [Pattern],
    pub boxes: &'a [TensorBox],
    pub code: &'a Code,
    pub offsets: &'a BTreeMap<u32, u32>,
}

#[derive(Default)]
struct Access {
    site: u32,
    block: u32,
    writes: bool,
    scope: Option<Scope>,
    /// Whether it is to volatile data, which needs order though it is strong.
    volatile: bool,
    digest: u64,
    /// For a thread's own access: the thread, and how many nodes it had made.
    own: Option<(Thread, usize)>,
    /// It begins after these nodes: after each, or after any one.
    begins: Vec<Node>,
    begins_after_each: bool,
    /// For a store to bytes that were read strongly before it: the releases that it has seen and not acquired.
    follows_writes_before: Vec<Node>,
    /// For an asynchronous access: the nodes at which it is known to be over.
    ends: Vec<Node>,
}

#[derive(Default)]
struct Lane {
    nodes: Vec<Node>,
    /// The nodes of other threads and barriers that it has waited for.
    learnt: Vec<Node>,
    site: Option<u32>,
    /// What its next row comes after: nodes, barriers that may not be complete yet, and flags.
    awaits: Vec<Node>,
    awaits_syncthreads: Option<usize>,
    awaits_wgmma: Option<usize>,
    reads: Vec<(u64, Scope)>,
    /// Its copies, and how many of them each commit covers.
    copies: Vec<usize>,
    commits: Vec<usize>,
}

#[derive(Default)]
struct Phase {
    arrivals: Vec<Node>,
    copies: Vec<usize>,
}

#[derive(Default)]
struct Multiply {
    issues: Vec<Node>,
    accesses: Vec<usize>,
    commits: bool,
}

#[derive(Default)]
struct Graph {
    /// For each node, all the nodes that reach it, one bit each.
    reach: Vec<Vec<u64>>,
    lanes: BTreeMap<Thread, Lane>,
    accesses: Vec<Access>,
    /// Accesses, with their bytes of the chunk.
    chunks: BTreeMap<Chunk, Vec<(usize, u16)>>,
    /// By block: the arrivals at each whole-block barrier, the barriers that each thread has passed, and exits.
    syncthreads: BTreeMap<(u32, usize), Vec<Node>>,
    passed: BTreeMap<Thread, usize>,
    exits: BTreeMap<u32, Vec<Node>>,
    joins: BTreeMap<(u32, usize), Node>,
    /// By block and id: the warps at a named barrier or at the cluster's, and whether each waits.
    gathering: BTreeMap<(u32, u32), Vec<Arrival>>,
    cluster_arrivals: Vec<Node>,
    /// By cluster and address: the last parity seen, and the phases.
    mbarriers: BTreeMap<(u32, u64), (u32, Vec<Phase>)>,
    multiplies: BTreeMap<(u32, u32), Vec<Multiply>>,
    issued: BTreeMap<(u32, u32), usize>,
    /// Each lane's fence, and what it releases with the lanes that ran it together.
    fences: Vec<(Node, (Node, u32, Scope))>,
    /// By address: the fences that strong writes have released, with the block and the scope of both.
    released: BTreeMap<u64, Vec<(Node, u32, Scope)>>,
    /// Reads of another block's releases, which an acquire has still to follow.
    unacquired: Vec<(Node, Node)>,
}

impl Graph {
    fn node(&mut self, after: &[Node]) -> Node {
        let node = self.reach.len();
        let mut reach = vec![0u64; node / 64 + 1];
        reach[node / 64] |= 1 << (node % 64);
        for &earlier in after {
            reach.iter_mut().zip(&self.reach[earlier]).for_each(|(own, theirs)| *own |= theirs);
        }
        self.reach.push(reach);
        node
    }

    fn reaches(&self, from: Node, to: Node) -> bool {
        self.reach[to].get(from / 64).is_some_and(|word| word >> (from % 64) & 1 == 1)
    }

    fn lane(&mut self, thread: Thread) -> &mut Lane {
        self.lanes.entry(thread).or_default()
    }

    /// A thread's next node.
    fn step(&mut self, thread: Thread, after: &[Node]) -> Node {
        self.lane(thread).learnt.extend(after);
        let after: Vec<Node> = self.lane(thread).nodes.last().into_iter().chain(after).copied().collect();
        let node = self.node(&after);
        self.lane(thread).nodes.push(node);
        node
    }

    fn steps(&mut self, threads: &[Thread], after: &[Node]) -> Vec<Node> {
        threads.iter().map(|&thread| self.step(thread, after)).collect()
    }

    /// One node that all these threads pass through.
    fn meet(&mut self, threads: &[Thread]) -> Node {
        let last: Vec<Node> =
            threads.iter().filter_map(|&thread| self.lane(thread).nodes.last().copied()).collect();
        let node = self.node(&last);
        threads.iter().for_each(|&thread| self.lane(thread).nodes.push(node));
        node
    }

    fn access(
        &mut self,
        space: Option<u32>,
        bytes: impl IntoIterator<Item = Range<u64>>,
        access: Access,
    ) -> usize {
        let mut masks = BTreeMap::<u64, u16>::new();
        for range in bytes {
            for chunk in range.start / 16..range.end.div_ceil(16) {
                let own = range.start.max(16 * chunk)..range.end.min(16 * chunk + 16);
                *masks.entry(chunk).or_default() |= own.fold(0, |mask, byte| mask | 1 << (byte % 16));
            }
        }
        masks.into_iter().for_each(|(chunk, mask)| {
            self.chunks.entry((space, chunk)).or_default().push((self.accesses.len(), mask))
        });
        self.accesses.push(access);
        self.accesses.len() - 1
    }

    fn happens_before(&self, first: &Access, second: &Access) -> bool {
        let next_node = first.own.and_then(|(thread, made)| self.lanes[&thread].nodes.get(made));
        let is_before =
            |&begin: &Node| next_node.into_iter().chain(&first.ends).any(|&end| self.reaches(end, begin));
        let same_thread = first.own.zip(second.own).is_some_and(|(a, b)| a.0 == b.0);
        same_thread
            || (first.writes && second.follows_writes_before.iter().any(is_before))
            || if second.begins_after_each {
                second.begins.iter().all(is_before)
            } else {
                second.begins.iter().any(is_before)
            }
    }

    /// Whether a thread, at this node, comes after a strong read of an address of global memory.
    fn has_read(&self, thread: Thread, node: Node, address: u64) -> bool {
        let touches = self.chunks.get(&(None, address / 16)).into_iter().flatten();
        let mut reads = touches
            .filter(|(_, bytes)| bytes >> (address % 16) & 1 == 1)
            .map(|touch| &self.accesses[touch.0]);
        let here = Access { own: Some((thread, 0)), begins: vec![node], ..Access::default() };
        reads.any(|read| !read.writes && read.scope >= Some(Scope::Gpu) && self.happens_before(read, &here))
    }

    /// Notes a parity, and returns the phases of the barrier.
    fn phases(&mut self, key: (u32, u64), row: &Event) -> &mut Vec<Phase> {
        let (parity, phases) = self.mbarriers.entry(key).or_insert((u32::MAX, vec![Phase::default()]));
        if row.flags & flags::PARITY_KNOWN != 0
            && matches!(row.kind, Kind::MbarrierWait | Kind::MbarrierArrive)
        {
            let old = std::mem::replace(parity, u32::from(row.flags & flags::PARITY_ODD != 0));
            phases.extend((old != *parity).then(Phase::default));
        }
        phases
    }
}

impl Recording<'_> {
    /// The pairs of sites that race.
    pub fn races(&self) -> BTreeSet<(u32, u32)> {
        let mut graph = Graph::default();
        for row in self.rows {
            let threads: Vec<Thread> = lanes(row.mask).map(|lane| (row.block, row.warp, lane)).collect();
            self.catch_up(&mut graph, row, &threads);
            self.apply(&mut graph, row, &threads);
        }
        let (mut races, mut compared) = (BTreeSet::new(), HashSet::new());
        for touches in graph.chunks.values() {
            for (index, &(second, bytes)) in touches.iter().enumerate() {
                for &(first, _) in touches[..index].iter().filter(|first| first.1 & bytes != 0) {
                    let (a, b) = (&graph.accesses[first], &graph.accesses[second]);
                    let needed = if a.block == b.block { Scope::Block } else { Scope::Gpu };
                    let harmless = !(a.writes || b.writes)
                        || (a.scope.min(b.scope) >= Some(needed) && !a.volatile && !b.volatile)
                        || (a.digest != 0 && a.digest == b.digest);
                    let sites = (a.site.min(b.site), a.site.max(b.site));
                    if !harmless
                        && !races.contains(&sites)
                        && compared.insert((first, second))
                        && !graph.happens_before(a, b)
                        && !graph.happens_before(b, a)
                    {
                        races.insert(sites);
                    }
                }
            }
        }
        races
    }

    /// What the row's threads waited for since their last rows, and the fences that they ran.
    fn catch_up(&self, graph: &mut Graph, row: &Event, threads: &[Thread]) {
        let (mut ran, mut fencing) = (BTreeMap::new(), BTreeMap::<_, Vec<Node>>::new());
        for &thread in threads {
            let lane = graph.lane(thread);
            let (mut after, reads) = (std::mem::take(&mut lane.awaits), std::mem::take(&mut lane.reads));
            let (barrier, multiplies, site) =
                (lane.awaits_syncthreads.take(), lane.awaits_wgmma.take(), lane.site.replace(row.site));
            if let Some(key) = barrier.map(|nth| (row.block, nth)) {
                if !graph.joins.contains_key(&key) {
                    let arrivals = [
                        graph.syncthreads[&key].clone(),
                        graph.exits.get(&row.block).cloned().unwrap_or_default(),
                    ];
                    let join = graph.node(&arrivals.concat());
                    graph.joins.insert(key, join);
                }
                after.push(graph.joins[&key]);
            }
            let group = (row.block, row.warp / 4);
            let done = multiplies.map_or(&[][..], |count| &graph.multiplies[&group][..count]);
            after.extend(done.last().iter().flat_map(|multiply| &multiply.issues));
            let (done, mut foreign): (Vec<usize>, Vec<Node>) = (
                done.iter().rev().take(64).flat_map(|multiply| multiply.accesses.clone()).collect(),
                Vec::new(),
            );
            for (address, scope) in reads {
                for &(fence, block, released) in graph.released.get(&address).into_iter().flatten() {
                    if block == row.block {
                        after.push(fence);
                    } else if released.min(scope) >= Scope::Gpu {
                        foreign.push(fence);
                    }
                }
            }
            if !after.is_empty() || !foreign.is_empty() || graph.lane(thread).nodes.is_empty() {
                let node = graph.step(thread, &after);
                done.into_iter().for_each(|access| graph.accesses[access].ends.push(node));
                graph.unacquired.extend(foreign.into_iter().map(|fence| (fence, node)));
            }

            let steps = ran.entry(site).or_insert_with(|| {
                site.map_or(Vec::new(), |site| {
                    self.code.between(self.offsets[&site], self.offsets[&row.site], Blind::Newer)
                })
            });
            if steps.iter().any(|step| step.op == Op::Acquire) {
                let here = graph.step(thread, &[]);
                let fences: Vec<Node> = graph
                    .unacquired
                    .iter()
                    .filter(|(_, read)| graph.reaches(*read, here))
                    .map(|read| read.0)
                    .collect();
                graph.step(thread, &fences);
            }
            if let Some(scope) = steps
                .iter()
                .filter_map(|step| if let Op::Fence(scope) = step.op { Some(scope) } else { None })
                .max()
            {
                let fence = graph.step(thread, &[]);
                fencing.entry((site, scope)).or_default().push(fence);
            }
        }
        for ((_, scope), fences) in fencing {
            let together = graph.node(&fences);
            graph.fences.extend(fences.into_iter().map(|fence| (fence, (together, row.block, scope))));
        }
    }

    fn apply(&self, graph: &mut Graph, row: &Event, threads: &[Thread]) {
        use Kind::*;
        let (cluster, rank) = self.launch.cluster_of(row.block);
        let at = |lane: usize| {
            row.address.wrapping_add_signed(
                row.pattern.checked_sub(1).map_or(0, |index| self.patterns[index as usize].offsets[lane]),
            )
        };
        let own = |address: u64| address & 0xff_ffff | u64::from(rank) << 24;
        let described = || Access { site: row.site, block: row.block, ..Access::default() };
        let whole_warp: Vec<Thread> = (0..32).map(|lane| (row.block, row.warp, lane)).collect();
        match row.kind {
            SharedLoad | SharedStore | SharedAtomic | MatrixLoad | MatrixStore | GlobalLoad | GlobalStore
            | GlobalAtomic => {
                let (is_matrix, is_global) =
                    (matches!(row.kind, MatrixLoad | MatrixStore), row.kind.is_global_access());
                let scope = match (row.flags & flags::SCOPE, row.kind) {
                    (0, SharedAtomic) | (1, _) => Some(Scope::Block),
                    (0, _) => None,
                    _ => Some(Scope::Gpu),
                };
                let (writes, reads) = (
                    !matches!(row.kind, SharedLoad | MatrixLoad | GlobalLoad),
                    !matches!(row.kind, SharedStore | GlobalStore),
                );
                if is_matrix {
                    graph.meet(&whole_warp);
                }
                for &thread in threads {
                    let address = if is_global { at(thread.2) } else { own(at(thread.2)) };
                    let (nodes, digest) = (
                        &graph.lanes[&thread].nodes,
                        if writes && row.flags & flags::LANES_DISAGREE == 0 { row.value.into() } else { 0 },
                    );
                    let (own, last) = (Some((thread, nodes.len())), nodes[nodes.len() - 1]);
                    // A strong read needs no acquire, and so begins after whatever it has seen.
                    let seen = graph.unacquired.iter().filter(|(_, read)| graph.reaches(*read, last));
                    let seen = |counts: bool| seen.clone().map(|read| read.0).filter(move |_| counts);
                    let overwrites_read = is_global && writes && graph.has_read(thread, last, address);
                    let access = Access {
                        writes,
                        scope,
                        volatile: self.code.is_volatile(self.offsets[&row.site]),
                        digest,
                        own,
                        begins: seen(scope.is_some()).chain([last]).collect(),
                        follows_writes_before: seen(overwrites_read).collect(),
                        ..described()
                    };
                    graph.access(
                        (!is_global).then_some(cluster),
                        once(address..address + u64::from(row.size)),
                        access,
                    );
                    let flag = if is_global { address } else { address | u64::from(cluster) << 32 };
                    if let Some(scope) = scope.filter(|_| writes) {
                        let known = graph
                            .fences
                            .iter()
                            .filter(|(own, (_, block, _))| *block == row.block && graph.reaches(*own, last));
                        let known: Vec<_> =
                            known.map(|&(_, (fence, block, wide))| (fence, block, wide.min(scope))).collect();
                        graph.released.entry(flag).or_default().extend(known);
                    }
                    // The lanes of a row share what they read.
                    for &reader in threads.iter().filter(|_| reads) {
                        graph.lane(reader).reads.extend(scope.map(|scope| (flag, scope)));
                    }
                }
                if is_matrix {
                    graph.meet(&whole_warp);
                }
            }
            BlockExit => {
                let nodes = graph.steps(threads, &[]);
                graph.exits.entry(row.block).or_default().extend(nodes);
            }
            Syncwarp => {
                let waiting = graph.gathering.entry((row.block, 1000 + row.warp)).or_default();
                waiting.push((*row, Vec::new()));
                if waiting.iter().fold(0, |arrived, (row, _)| arrived | row.mask) == row.value {
                    waiting.clear();
                    graph.meet(&lanes(row.value).map(|lane| whole_warp[lane]).collect::<Vec<_>>());
                }
            }
            BarrierSync if row.value == 0 => {
                let (node, nth) = (graph.meet(threads), graph.passed.get(&threads[0]).copied().unwrap_or(0));
                graph.syncthreads.entry((row.block, nth)).or_default().push(node);
                for &thread in threads {
                    graph.passed.insert(thread, nth + 1);
                    graph.lane(thread).awaits_syncthreads = Some(nth);
                }
            }
            BarrierSync | BarrierArrive => {
                let nodes = graph.steps(threads, &[]);
                let warps = graph.gathering.entry((row.block, row.barrier)).or_default();
                warps.push((*row, nodes));
                if 32 * warps.len() as u32 >= row.value {
                    let warps = std::mem::take(warps);
                    let join = graph.node(&warps.iter().flat_map(|warp| warp.1.clone()).collect::<Vec<_>>());
                    for (row, _) in warps.iter().filter(|(row, _)| row.kind == BarrierSync) {
                        lanes(row.mask)
                            .for_each(|lane| graph.lane((row.block, row.warp, lane)).awaits.push(join));
                    }
                }
            }
            ClusterArrive => {
                let nodes = graph.steps(threads, &[]);
                graph.cluster_arrivals.extend(nodes);
            }
            ClusterWait => {
                let join = graph.node(&graph.cluster_arrivals.clone());
                graph.steps(threads, &[join]);
            }
            CopyAsync => {
                for &thread in threads {
                    let (address, begins) = (own(at(thread.2)), vec![graph.step(thread, &[])]);
                    let source = row
                        .address2
                        .wrapping_add_signed(self.patterns[row.pattern2 as usize - 1].offsets[thread.2]);
                    let access = Access {
                        writes: true,
                        digest: source.wrapping_sub(address) | 1 << 63,
                        begins,
                        ..described()
                    };
                    let access =
                        graph.access(Some(cluster), once(address..address + u64::from(row.size)), access);
                    graph.lane(thread).copies.push(access);
                }
            }
            PipelineCommit => threads.iter().for_each(|&thread| {
                let lane = graph.lane(thread);
                lane.commits.push(lane.copies.len());
            }),
            PipelineWait => {
                for &thread in threads {
                    let (node, lane) = (graph.step(thread, &[]), graph.lane(thread));
                    let covered = lane.commits.iter().rev().nth(row.value as usize).copied().unwrap_or(0);
                    let copies = lane.copies[..covered].to_vec();
                    copies.into_iter().for_each(|copy| graph.accesses[copy].ends.push(node));
                }
            }
            MbarrierInit => {
                let parity = self.code.initial_parity(self.offsets[&row.site]).constant().unwrap_or(0);
                graph.mbarriers.insert((cluster, own(row.address)), (parity, vec![Phase::default()]));
            }
            MbarrierArrive => {
                let nodes = graph.steps(threads, &[]);
                graph.phases((cluster, row.address), row).last_mut().unwrap().arrivals.extend(nodes);
            }
            MbarrierWait => {
                let complete = graph.phases((cluster, own(row.address)), row).split_last().unwrap().1;
                let arrivals: Vec<Node> = complete.iter().flat_map(|phase| phase.arrivals.clone()).collect();
                let copies: Vec<usize> = complete.iter().flat_map(|phase| phase.copies.clone()).collect();
                let join = graph.node(&arrivals);
                copies.into_iter().for_each(|copy| graph.accesses[copy].ends.push(join));
                graph.steps(threads, &[join]);
            }
            BulkLoad | TensorLoad | AsyncStore => {
                let begins = graph.steps(threads, &[]);
                // A copy hands on what its issuer has waited for, and none of the issuer's own accesses since.
                let learnt: Vec<Node> =
                    threads.iter().flat_map(|thread| graph.lanes[thread].learnt.clone()).collect();
                let handed_on = graph.node(&learnt);
                let size = if row.kind == TensorLoad {
                    box_bytes(&self.boxes[row.value as usize - 1])
                } else {
                    row.size.into()
                };
                for target in lanes(if row.peers == 0 { 1 << (row.barrier >> 24) } else { row.peers }) {
                    let there = |address: u64| address & 0xff_ffff | (target as u64) << 24;
                    let starts = lanes(if row.kind == AsyncStore { row.mask } else { 1 << threads[0].2 })
                        .map(|lane| there(at(lane)));
                    let access = Access { writes: true, begins: begins.clone(), ..described() };
                    let access = graph.access(Some(cluster), starts.map(|start| start..start + size), access);
                    let phase = graph.phases((cluster, there(row.barrier.into())), row).last_mut().unwrap();
                    phase.copies.push(access);
                    phase.arrivals.push(handed_on);
                }
            }
            Wgmma => {
                let (issue, nth) =
                    (graph.meet(threads), graph.issued.entry((row.block, row.warp)).or_default());
                let (index, group) = (std::mem::replace(nth, *nth + 1), (row.block, row.warp / 4));
                let mut multiplies = graph.multiplies.remove(&group).unwrap_or_default();
                if multiplies.len() == index {
                    let tiles =
                        self.code.wgmma(self.offsets[&row.site]).filter(|_| row.flags & flags::SKIPPED == 0);
                    let operands = tiles
                        .into_iter()
                        .flat_map(|tiles| [(tiles.a, row.address, false), (tiles.b, row.address2, true)]);
                    let accesses = operands.filter_map(|(tile, start, begins_after_each)| {
                        let ranges = tile?
                            .ranges(start as u32 & 0x3_ffff)
                            .into_iter()
                            .map(|range| own(range.start.into())..own(range.end.into()));
                        Some(graph.access(Some(cluster), ranges, Access { begins_after_each, ..described() }))
                    });
                    multiplies.push(Multiply {
                        issues: Vec::new(),
                        accesses: accesses.collect(),
                        commits: row.flags & flags::COMMITS != 0,
                    });
                }
                multiplies[index].issues.push(issue);
                multiplies[index]
                    .accesses
                    .iter()
                    .for_each(|&access| graph.accesses[access].begins.push(issue));
                graph.multiplies.insert(group, multiplies);
            }
            WgmmaWait => {
                graph.meet(threads);
                let issued = graph.issued.get(&(row.block, row.warp)).copied().unwrap_or(0);
                let commits = (1..=issued)
                    .rev()
                    .filter(|&count| graph.multiplies[&(row.block, row.warp / 4)][count - 1].commits);
                let covered = commits.into_iter().nth(row.value as usize);
                threads.iter().for_each(|&thread| graph.lane(thread).awaits_wgmma = covered);
            }
            _ => {}
        }
    }
}

/// A map holds the lengths of its box, each less one, from offset 55. These have 16-bit elements or floats.
fn box_bytes(tensor: &TensorBox) -> u64 {
    let is_float = u16::from_le_bytes([tensor.map[8], tensor.map[9]]) >> 7 & 15 == 7;
    let lengths = tensor.map[55..][..tensor.coordinates.len()].iter();
    lengths.map(|&length| u64::from(length) + 1).product::<u64>() << (1 + u8::from(is_float))
}
