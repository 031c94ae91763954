//! The first pass, and for most programs the only one: sums up each launch's global accesses, and hands
//! every cluster to `twins`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use warptrace_schema::{Ending, Event, Gap, GapKind, Launch, Result, Table, volume};

use crate::driver::scan::{Chunk, Pass, Wanted, files_of, scan};
use crate::global::{Adder, Claims, Contested, Extent, HeapCall, Sums, Unfinished};
use crate::rules::Observations;
use crate::shortcuts::cluster_cache::{self as twins, Backlog, Open};
use crate::trace::program::Program;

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
pub struct Summaries {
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

impl Summaries {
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
struct Share {
    launch: u32,
    finished_clusters: u64,
    sums: Sums,
}

#[derive(Default)]
struct Output {
    shares: Vec<Share>,
    /// The launch of the share that is still growing, and its finished clusters.
    growing: Option<(u32, u64)>,
    observations: Observations,
    backlog: Backlog,
}

struct Surveyor<'a>(&'a Program<'a>);

impl<'a> Pass<'a> for Surveyor<'a> {
    type Series = (Open<'a>, Unfinished);
    type Scratch = (twins::Scratch, Adder);
    type Output = Output;

    fn chunk(
        &self,
        (open, unfinished): &mut Self::Series,
        scratch: &mut Self::Scratch,
        chunk: Chunk,
        launch: &'a Launch,
        output: &mut Output,
    ) {
        if output.growing.is_some_and(|(id, _)| id != launch.id) {
            self.end_file(scratch, output, 0);
        }
        scratch.1.add(self.0, chunk, unfinished, &mut output.observations);
        let is_finished = open.follow(self.0, (chunk, launch), true, &mut scratch.0, &mut output.backlog);
        output.growing.get_or_insert((launch.id, 0)).1 += u64::from(is_finished);
    }

    fn end_file(&self, (_, adder): &mut Self::Scratch, output: &mut Output, events: u64) {
        if let Some((launch, finished_clusters)) = output.growing.take() {
            output.shares.push(Share { launch, finished_clusters, sums: adder.take() });
        }
        if events > 0 {
            self.0.options.progress.fetch_add(events, Relaxed);
        }
    }
}

/// Surveys those of the launches that the program has.
pub fn run(program: &Program, launches: Range<u32>) -> Result<(Summaries, Observations)> {
    let parts = program.trace.manifest().parts(Event::NAME);
    let files: Vec<_> =
        parts.iter().filter(|part| part.may_hold(&launches)).map(|part| (part, launches.clone())).collect();
    let summaries =
        (launches.start..launches.end.min(program.launches.len() as u32)).map(|_| Summary::default());
    let is_cut = program.trace.manifest().provenance.ending == Ending::Unknown
        || !program.trace.select(|gap: &Gap| gap.kind == GapKind::Lost)?.is_empty();
    let mut summaries =
        Summaries { first: launches.start, launches: summaries.collect(), heap: Vec::new(), is_cut };
    let (mut observations, mut running) = (Observations::default(), BTreeMap::<u32, Claims>::new());
    let mut backlog = Backlog::default();
    let open = scan(program, &files, &Surveyor(program), |outputs| {
        for (file, output) in outputs {
            for Share { launch, finished_clusters, sums } in output.shares {
                summaries.heap.extend(sums.heap);
                let summary = summaries.of_mut(launch);
                summary.files.push(file);
                summary.finished_clusters += finished_clusters;
                sums.extents.into_iter().for_each(|extent| extent.add_to(&mut summary.extents));
                if finished_clusters >= clusters(&program.launches[launch as usize])
                    && summary.files.len() == 1
                {
                    summary.contested = sums.claims.into_contested();
                } else {
                    running.entry(launch).or_default().append(sums.claims);
                }
            }
            observations.merge(output.observations);
            backlog.merge(output.backlog);
        }
        backlog.settle();
        let is_over =
            |id: u32| summaries.of(id).finished_clusters >= clusters(&program.launches[id as usize]);
        running
            .par_iter_mut()
            .for_each(|(&id, claims)| if is_over(id) { claims.settle() } else { claims.tidy() });
        let over: Vec<_> = running.extract_if(.., |&id, _| is_over(id)).collect();
        over.into_iter().for_each(|(id, claims)| summaries.of_mut(id).contested = claims.into_contested());
    })?;
    for (id, mut claims) in running {
        claims.settle();
        summaries.of_mut(id).contested = claims.into_contested();
    }
    let (open, unfinished): (_, Vec<_>) = open.into_iter().unzip();
    for (launch, site) in unfinished.into_iter().flat_map(Unfinished::into_unmatched) {
        Extent::unmatched(site).add_to(&mut summaries.of_mut(launch).extents);
    }
    observations.merge(backlog.finish(program, open)?);
    Ok((summaries, observations))
}
