//! The first pass, and for most programs the only one: sums up each launch's global accesses, and hands
//! every cluster to `twins`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use warptrace_schema::{Ending, Event, Gap, GapKind, Kind, Launch, Result, Table, volume};

use crate::access::{Class, Global};
use crate::bounds::is_aligned;
use crate::defect::Tally;
use crate::global::{Claims, Contested, HeapCall};
use crate::program::{Program, SiteId};
use crate::ranges::Span;
use crate::replay::silent::ENTRY;
use crate::scan::{Chunk, Pass, Wanted, files_of, scan};
use crate::twins::{self, Backlog, Open};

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

    /// The files that hold events of these launches.
    pub fn files<'a>(&self, program: &'a Program, launches: impl Iterator<Item = u32>) -> Vec<Wanted<'a>> {
        files_of(program, launches.flat_map(|id| self.of(id).files.iter().map(move |&file| (file, id))))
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
    backlog: Backlog,
}

#[derive(Default)]
struct Scratch {
    twins: twins::Scratch,
    /// For each site, one more than the place of its extent in the current share.
    slots: Vec<u32>,
    writes: Vec<Global>,
    cluster: Claims,
}

struct Surveyor<'a>(&'a Program<'a>);

impl<'a> Pass<'a> for Surveyor<'a> {
    type Series = Open<'a>;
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
        let Output { share, heap, tally, backlog, .. } = output;
        let share = share.get_or_insert_with(|| Share { launch: launch.id, ..Share::default() });
        self.sum_up(chunk, scratch, share, heap, tally);
        share.finished_clusters +=
            u64::from(open.follow(self.0, (chunk, launch), true, &mut scratch.twins, backlog));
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
            let first = file.event(rows.start);
            // After a barrier, another thread's `griddepcontrol.wait` may cover this one.
            let mut early = may_start_early && (!waits || first.kind == BlockEnter);
            for (row, kind) in file.kinds(rows) {
                if !Global::may_be_in(kind) {
                    match kind {
                        BarrierSync | MbarrierWait | ClusterWait => early &= !waits,
                        Malloc | Free => heap.extend(HeapCall::of(file, &file.event(row))),
                        _ => {}
                    }
                    continue;
                }
                let event = file.event(row);
                let Some(operand) = Global::of(program, &event) else { continue };
                if kind.is_global_access() {
                    is_aligned(chunk, row, (event.address, event.pattern, event.size), tally);
                } else if kind == CopyAsync {
                    is_aligned(chunk, row, (event.address2, event.pattern2, event.size), tally);
                }
                let steps = &mut scratch.twins.replay.steps;
                early = early && !(waits && steps.between(program, first.site | ENTRY, event.site).grid_wait);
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
    let mut backlog = Backlog::default();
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
            backlog.merge(output.backlog);
        }
        backlog.settle();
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
    tally.merge(backlog.finish(program, open)?);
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
