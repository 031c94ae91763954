//! The first pass, and for most programs the only one: replays every cluster, and sums up each
//! launch's global accesses.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use warptrace_schema::{Ending, Event, Gap, GapKind, Kind, Launch, Result, Table, volume};

use crate::access::{Class, Global, used_bytes};
use crate::defect::{Key, Scene, Tally, Who};
use crate::global::{Claims, Contested, HeapCall};
use crate::program::{Program, RESERVED_SHARED_BYTES, SiteId};
use crate::ranges::Span;
use crate::replay::silent::ENTRY;
use crate::replay::{self, Cluster};
use crate::rules::{misaligned_access, out_of_bounds};
use crate::scan::{Chunk, Pass, Wanted, scan};

/// Between which addresses an instruction stays in one launch.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Extent {
    pub site: SiteId,
    pub class: Class,
    pub hull: Span,
    /// Whether it only ever runs before `griddepcontrol.wait`.
    pub early: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    /// In the order of their sites.
    pub extents: Vec<Extent>,
    /// As far as plain writes alone show.
    #[serde(skip)]
    pub contested: Contested,
    pub finished_clusters: u64,
    /// The numbers of the files that hold its events.
    pub files: Vec<u32>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    /// The id of the first launch.
    pub first: u32,
    pub launches: Vec<Summary>,
    pub heap: Vec<HeapCall>,
    /// Whether the recording ended at a different moment in each ring.
    pub is_cut: bool,
}

pub fn clusters(launch: &Launch) -> u64 {
    volume(launch.grid()) / volume(launch.cluster())
}

impl Survey {
    pub fn of(&self, launch: u32) -> &Summary {
        &self.launches[(launch - self.first) as usize]
    }

    fn of_mut(&mut self, launch: u32) -> &mut Summary {
        &mut self.launches[(launch - self.first) as usize]
    }

    pub fn ids(&self) -> Range<u32> {
        self.first..self.first + self.launches.len() as u32
    }

    /// Adds the launches that follow.
    pub fn append(&mut self, mut later: Self) {
        self.launches.append(&mut later.launches);
        self.heap.append(&mut later.heap);
        self.is_cut = later.is_cut;
    }

    /// The files that hold events of these launches, which must come in order.
    pub fn files<'a>(&self, program: &'a Program, launches: impl Iterator<Item = u32>) -> Vec<Wanted<'a>> {
        let mut wanted = FxHashMap::<u32, Range<u32>>::default();
        for launch in launches {
            self.of(launch)
                .files
                .iter()
                .for_each(|&file| wanted.entry(file).or_insert(launch..0).end = launch + 1);
        }
        let parts = program.trace.manifest().parts(Event::NAME);
        parts.iter().filter_map(|part| Some((part, wanted.remove(&part.number)?))).collect()
    }
}

/// What one file holds of one launch.
#[derive(Default)]
struct Share {
    launch: u32,
    extents: Vec<Extent>,
    claims: Claims,
    finished_clusters: u64,
}

#[derive(Default)]
struct Output {
    shares: Vec<Share>,
    /// The one that is still growing.
    share: Option<Share>,
    heap: Vec<HeapCall>,
    tally: Tally,
}

#[derive(Default)]
struct Scratch {
    replay: replay::Scratch,
    /// For each site, one more than the place of its extent in the current share.
    slots: Vec<u32>,
    writes: Vec<Global>,
    cluster: Claims,
}

struct Surveyor<'a>(&'a Program<'a>);

impl<'a> Pass<'a> for Surveyor<'a> {
    /// The clusters that have not finished, each with its shared memory's size.
    type Series = FxHashMap<(u32, u32), (Cluster<'a>, u64)>;
    type Scratch = Scratch;
    type Output = Output;

    fn chunk(
        &self,
        open: &mut Self::Series,
        scratch: &mut Scratch,
        chunk: Chunk,
        launch: &'a Launch,
        output: &mut Output,
    ) {
        if output.share.as_ref().is_some_and(|share| share.launch != launch.id) {
            self.end_file(scratch, output, 0);
        }
        if scratch.slots.len() < self.0.site_limit() {
            scratch.slots = vec![0; self.0.site_limit()];
        }
        let key = (launch.id, chunk.cluster);
        let (mut cluster, mut shared_end) = open
            .remove(&key)
            .unwrap_or_else(|| (Cluster::new(self.0, launch, chunk.cluster, None), u64::MAX));
        let Output { share, heap, tally, .. } = output;
        let share = share.get_or_insert_with(|| Share { launch: launch.id, ..Share::default() });
        self.sum_up(chunk, &mut shared_end, scratch, share, heap, tally);
        cluster.run(chunk, &mut scratch.replay);
        if cluster.is_finished() {
            share.finished_clusters += 1;
            cluster.finish(tally);
        } else {
            open.insert(key, (cluster, shared_end));
        }
    }

    fn end_file(&self, scratch: &mut Scratch, output: &mut Output, events: u64) {
        if let Some(mut share) = output.share.take() {
            share.extents.iter().for_each(|extent| scratch.slots[extent.site as usize] = 0);
            share.claims.settle();
            output.shares.push(share);
        }
        self.0.options.progress.fetch_add(events, Relaxed);
    }
}

impl Surveyor<'_> {
    fn sum_up(
        &self,
        chunk: Chunk,
        shared_end: &mut u64,
        scratch: &mut Scratch,
        share: &mut Share,
        heap: &mut Vec<HeapCall>,
        tally: &mut Tally,
    ) {
        use Kind::*;
        let (program, file) = (self.0, chunk.file);
        let waits = program.kernel_of(chunk.launch).traits.grid_wait;
        let may_start_early = chunk.launch.programmatic || chunk.launch.node != 0;
        for rows in chunk.warps() {
            // After a barrier, another thread's `griddepcontrol.wait` may cover this one.
            let mut early = may_start_early && (!waits || rows[0].kind == BlockEnter);
            for event in rows {
                match event.kind {
                    BlockEnter => *shared_end = u64::from(event.size) + RESERVED_SHARED_BYTES,
                    SharedResize => *shared_end = u64::MAX,
                    BarrierSync | MbarrierWait | ClusterWait => early &= !waits,
                    SharedLoad | SharedStore | SharedAtomic | MatrixLoad | MatrixStore | CopyAsync => {
                        let (skipped, size) = used_bytes(event);
                        if file.hull((event.address & 0xff_ffff) + skipped, event.pattern, size).end
                            > *shared_end
                        {
                            self.beyond_shared(chunk, event, *shared_end, tally);
                        }
                        self.check_alignment(chunk, event, event.address, event.pattern, tally);
                    }
                    Malloc | Free => heap.extend(HeapCall::of(file, event)),
                    _ => {}
                }
                let Some(operand) = Global::of(program, event) else { continue };
                if event.kind.is_global_access() {
                    self.check_alignment(chunk, event, event.address, event.pattern, tally);
                } else if event.kind == CopyAsync {
                    self.check_alignment(chunk, event, event.address2, event.pattern2, tally);
                }
                early = early
                    && !(waits
                        && scratch.replay.steps.between(program, rows[0].site | ENTRY, event.site).grid_wait);
                let slot = &mut scratch.slots[event.site as usize];
                if *slot == 0 {
                    share.extents.push(Extent {
                        site: event.site,
                        class: operand.class,
                        hull: Span::NONE,
                        early,
                    });
                    *slot = share.extents.len() as u32;
                }
                let extent = &mut share.extents[*slot as usize - 1];
                (extent.hull, extent.early) = (extent.hull.hull(operand.hull(file)), extent.early && early);
                if operand.class == Class::Write {
                    scratch.writes.push(operand);
                }
            }
            scratch.cluster.add_warp(file, &mut scratch.writes);
        }
        share.claims.add_cluster(&mut scratch.cluster);
    }

    #[inline(always)]
    fn check_alignment(&self, chunk: Chunk, event: &Event, address: u64, pattern: u32, tally: &mut Tally) {
        let low_bits = u64::from(event.size).saturating_sub(1);
        if (address | chunk.file.spread(pattern).bits) & low_bits != 0
            && let Some((lane, address)) = chunk
                .file
                .addresses(address, pattern, event.mask)
                .find(|(_, address)| address & low_bits != 0)
        {
            let who = Who::new(chunk.launch, event.block, event.warp, 1 << lane);
            let key = Key::new(&misaligned_access::RULE, event.site, event.site);
            tally.add(key, Scene::Launch(event.launch), || {
                misaligned_access::defect(event.site, who, address, event.size)
            });
        }
    }

    #[cold]
    fn beyond_shared(&self, chunk: Chunk, event: &Event, end: u64, tally: &mut Tally) {
        let addresses = chunk.file.addresses(event.address & 0xff_ffff, event.pattern, event.mask);
        let (lane, address) = addresses.max_by_key(|(_, address)| *address).unwrap_or_default();
        let who = Who::new(chunk.launch, event.block, event.warp, 1 << lane);
        tally.add(
            Key::new(&out_of_bounds::RULE, event.site, event.site),
            Scene::Launch(event.launch),
            || out_of_bounds::shared(event.site, who, address, end - RESERVED_SHARED_BYTES),
        );
    }
}

/// Surveys those of the launches that the program has.
pub fn run(program: &Program, launches: Range<u32>) -> Result<(Survey, Tally)> {
    let parts = program.trace.manifest().parts(Event::NAME);
    let files: Vec<_> =
        parts.iter().filter(|part| part.may_hold(&launches)).map(|part| (part, launches.clone())).collect();
    let summaries =
        (launches.start..launches.end.min(program.launches.len() as u32)).map(|_| Summary::default());
    let is_cut = program.trace.manifest().provenance.ending == Ending::Unknown
        || !program.trace.select(|gap: &Gap| gap.kind == GapKind::Lost)?.is_empty();
    let mut survey =
        Survey { first: launches.start, launches: summaries.collect(), heap: Vec::new(), is_cut };
    let (mut tally, mut running) = (Tally::default(), BTreeMap::<u32, Claims>::new());
    let open = scan(program, &files, &Surveyor(program), |outputs| {
        for (file, output) in outputs {
            for share in output.shares {
                let summary = survey.of_mut(share.launch);
                summary.files.push(file);
                summary.finished_clusters += share.finished_clusters;
                merge_extents(&mut summary.extents, share.extents);
                running.entry(share.launch).or_default().append(share.claims);
            }
            survey.heap.extend(output.heap);
            tally.merge(output.tally);
        }
        let is_over = |id: u32| survey.of(id).finished_clusters >= clusters(&program.launches[id as usize]);
        running
            .par_iter_mut()
            .for_each(|(&id, claims)| if is_over(id) { claims.settle() } else { claims.tidy() });
        let over: Vec<_> = running.extract_if(.., |&id, _| is_over(id)).collect();
        over.into_iter().for_each(|(id, claims)| survey.of_mut(id).contested = claims.into_contested());
    })?;
    for (id, mut claims) in running {
        claims.settle();
        survey.of_mut(id).contested = claims.into_contested();
    }
    for (cluster, _) in open.into_iter().flat_map(FxHashMap::into_values) {
        cluster.finish(&mut tally);
    }
    Ok((survey, tally))
}

fn merge_extents(all: &mut Vec<Extent>, more: Vec<Extent>) {
    for new in more {
        match all.binary_search_by_key(&new.site, |extent| extent.site) {
            Ok(at) => {
                all[at] =
                    Extent { hull: all[at].hull.hull(new.hull), early: all[at].early && new.early, ..all[at] }
            }
            Err(at) => all.insert(at, new),
        }
    }
}
