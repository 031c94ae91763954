//! The first pass, and for most programs the only one: sums up each launch's global accesses, and hands every cluster
//! to the replay of shared memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;
use warptrace_schema::{Ending, Event, Gap, GapKind, Result, Table};

use super::extents::{Carried, FileSummary, SummaryBuilder};
use super::scan::{Pass, Spare, scan_with};
use super::shared_replay::{self, Backlog, Open, SharedReplay};
use crate::detect::overlaps::OverlapFinder;
use crate::detect::summary::{Extent, Summaries, Summary};
use crate::rules::Observations;
use crate::shortcuts::Shortcut;
use crate::shortcuts::twins::Twins;
use crate::trace::unchecked::UNRECORDED_ARRIVALS;
use crate::trace::{Chunk, LaunchId, Program, clusters};
use crate::{Assumption, Options};

/// What one file holds of one launch.
#[derive(Default)]
struct Share {
    launch: LaunchId,
    finished_clusters: u64,
    events: u64,
    summary: FileSummary,
}

#[derive(Default)]
struct Output {
    shares: Vec<Share>,
    /// The share that has no summary yet.
    growing: Option<Share>,
    observations: Observations,
    backlog: Backlog,
}

/// What is kept from one range of a program's launches to the next. None of it changes a result.
#[derive(Default)]
pub struct Caches {
    twins: Twins,
    spare: Spare<(shared_replay::Scratch, SummaryBuilder)>,
}

struct Summariser<'a>(SharedReplay<'a>);

impl<'a> Pass for Summariser<'a> {
    type Series = (Open<'a>, Carried);
    type Scratch = (shared_replay::Scratch, SummaryBuilder);
    type Output = Output;

    fn chunk(
        &self,
        (open, carried): &mut Self::Series,
        scratch: &mut Self::Scratch,
        chunk: Chunk,
        output: &mut Output,
    ) {
        let launch = LaunchId::of(chunk.geometry.launch);
        if output.growing.as_ref().is_some_and(|share| share.launch != launch) {
            self.end_file(scratch, output, 0);
        }
        let finds_in_place = self.0.options.shortcuts.contains(Shortcut::InPlaceLoads);
        scratch.1.add(chunk, carried, finds_in_place, &mut output.observations);
        let is_finished = self.0.take(open, chunk, &mut scratch.0, &mut output.backlog);
        let share = output.growing.get_or_insert_with(|| Share { launch, ..Share::default() });
        share.finished_clusters += u64::from(is_finished);
        share.events += chunk.range().len() as u64;
    }

    fn end_file(&self, (_, builder): &mut Self::Scratch, output: &mut Output, events: u64) {
        if let Some(share) = output.growing.take() {
            output.shares.push(Share { summary: builder.take(), ..share });
        }
        if events > 0 {
            self.0.options.progress.fetch_add(events, Relaxed);
        }
    }
}

/// The summaries in the making.
struct Gathering<'a> {
    program: &'a Program,
    summaries: Summaries,
    /// The plain writes of the launches that have not ended.
    running: BTreeMap<LaunchId, OverlapFinder>,
}

impl Gathering<'_> {
    fn add(&mut self, file: u32, Share { launch, finished_clusters, events, summary: part }: Share) {
        self.summaries.heap.extend(part.heap);
        let summary = self.summaries.of_mut(launch);
        summary.files.push(file);
        summary.finished_clusters += finished_clusters;
        summary.events += events;
        summary.grid.add(part.grid);
        part.extents.into_iter().for_each(|extent| extent.add_to(&mut summary.extents));
        if summary.files.len() == 1 && finished_clusters >= clusters(self.program.launch(launch)) {
            summary.contested = part.writes.into_contested();
        } else {
            self.running.entry(launch).or_default().append(part.writes);
        }
    }

    /// Works out the contested bytes of the launches that have ended, or of `all`.
    fn settle(&mut self, all: bool) {
        let is_over = |&launch: &LaunchId| {
            all || self.summaries.of(launch).finished_clusters >= clusters(self.program.launch(launch))
        };
        self.running
            .par_iter_mut()
            .for_each(|(launch, writes)| if is_over(launch) { writes.settle() } else { writes.tidy() });
        let over: Vec<_> = self.running.extract_if(.., |launch, _| is_over(launch)).collect();
        for (launch, writes) in over {
            self.summaries.of_mut(launch).contested = writes.into_contested();
        }
    }
}

/// Summarises those of the launches that the program has.
pub fn run(
    program: &Program,
    options: &Options,
    caches: &Caches,
    launches: Range<u32>,
) -> Result<(Summaries, Observations)> {
    let manifest = program.trace.manifest();
    let parts = manifest.parts(Event::NAME).iter().filter(|part| part.may_hold(&launches));
    let files: Vec<_> = parts.map(|part| (part, launches.clone())).collect();
    let is_cut = manifest.provenance.ending == Ending::Unknown
        || !program.trace.select(|gap: &Gap| gap.kind == GapKind::Lost)?.is_empty();
    let ids = launches.start..launches.end.min(program.launches.len() as u32);
    let launches = ids.clone().map(|_| Summary::default()).collect();
    let summaries = Summaries { first: ids.start, launches, heap: Vec::new(), is_cut };

    let replay = SharedReplay { program, options, twins: &caches.twins };
    let mut gathering = Gathering { program, summaries, running: BTreeMap::new() };
    let mut observations = Observations::default();
    let mut backlog = Backlog::default();
    let series = scan_with(program, &files, &Summariser(replay), &caches.spare, |outputs| {
        for (file, output) in outputs {
            output.shares.into_iter().for_each(|share| gathering.add(file, share));
            observations.merge(output.observations);
            backlog.merge(output.backlog);
        }
        backlog.settle();
        gathering.settle(false);
    })?;
    gathering.settle(true);
    let mut summaries = gathering.summaries;
    let (open, carried): (_, Vec<_>) = series.into_iter().unzip();
    for Carried { loads, early } in carried {
        for (launch, site) in loads.into_unmatched() {
            Extent::unmatched(site).add_to(&mut summaries.of_mut(launch).extents);
        }
        early.into_unfinished().for_each(|(launch, grid)| summaries.of_mut(launch).grid.add(grid));
    }
    observations.merge(replay.finish(backlog, open, &summaries)?);
    count_caveats(program, &summaries, &mut observations);
    Ok((summaries, observations))
}

/// Counts the launches that could not be ordered, and the plain loads of global memory that were decoded as strong.
fn count_caveats(program: &Program, summaries: &Summaries, observations: &mut Observations) {
    for (id, summary) in summaries.iter() {
        let launch = program.launch(id);
        if launch.recorded && program.kernel_of(launch).features.unseen_arrivals {
            observations.caveats.unchecked(&UNRECORDED_ARRIVALS, id, 1);
        }
        for extent in &summary.extents {
            if let Some(peek) = program.site(extent.site).peek {
                observations.caveats.assumed(Assumption::behind(peek), extent.site, 1);
            }
        }
    }
}
