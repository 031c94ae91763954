//! The third pass: races on the contested bytes of global memory.
//!
//! Each cluster is replayed on its own, which settles the races within it. Then the clusters' logs are compared.

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use warptrace_schema::Result;

use super::scan::{Pass, files_of_launches, scan};
use super::whole_launches;
use crate::Options;
use crate::detect::between_clusters::{self, Setting};
use crate::detect::global_log::GlobalLog;
use crate::detect::overlaps::Contested;
use crate::detect::pieces::Shapes;
use crate::detect::questions::Details;
use crate::detect::summary::Summaries;
use crate::order::{Replay, Scratch};
use crate::rules::Observations;
use crate::rules::global_memory::GlobalChecks;
use crate::shortcuts::Shortcut;
use crate::shortcuts::merged_reductions::MergedReductions;
use crate::trace::unchecked::{TOO_MANY_ACCESSES, UNEXPLAINED_WAIT};
use crate::trace::{Chunk, Geometry, LaunchId, Program, clusters};

/// One cluster may have this share of a launch's log, since many are open at a time.
const CLUSTERS_PER_LOG: usize = 6;

type ClusterReplay<'a> = Replay<'a, MergedReductions<'a>>;

#[derive(Clone, Copy)]
struct GlobalReplay<'a> {
    program: &'a Program,
    options: &'a Options,
    summaries: &'a Summaries,
    contested: &'a BTreeMap<LaunchId, Contested>,
    merges_reductions: bool,
}

/// What the clusters of one launch have given so far.
#[derive(Default)]
struct Gathered {
    observations: Observations,
    logs: Vec<GlobalLog>,
    /// How many entries those have.
    logged: usize,
    /// How many of the launch's files have been read.
    files: usize,
    has_merged: bool,
    /// Whether a cluster lies in several files.
    is_divided: bool,
    has_forced_waits: bool,
}

/// Checks those of some launches that have contested bytes.
pub fn run(
    program: &Program,
    options: &Options,
    summaries: &Summaries,
    launches: Range<u32>,
    details: &Details,
) -> Result<Observations> {
    let mut contested = BTreeMap::new();
    for launch in launches.map(LaunchId) {
        let by_writes = &summaries.of(launch).contested;
        let bytes =
            by_writes.union(details.get(&launch).map_or(&Contested::default(), |answer| &answer.contested));
        if !bytes.all.is_empty() && !program.kernel_of(program.launch(launch)).features.unseen_arrivals {
            contested.insert(launch, bytes);
        }
    }
    let merges_reductions = options.shortcuts.contains(Shortcut::MergedReductions);
    let quick = GlobalReplay { program, options, summaries, contested: &contested, merges_reductions };
    let exact = GlobalReplay { merges_reductions: false, ..quick };

    let mut observations = Observations::default();
    let mut whole = Vec::new();
    let mut unmerged = Vec::new();
    quick.stream(&Vec::from_iter(contested.keys().copied()), |launch, found| {
        let Observations { diagnostics, caveats, .. } = &found.observations;
        let is_clean = diagnostics.is_empty() && !found.has_forced_waits;
        // Without merging, a launch that is past a limit would only be further past it.
        let is_exact = !found.has_merged || diagnostics.is_empty();
        if !(is_clean && caveats.unchecked.is_empty())
            && found.is_divided
            && whole_launches::fits(summaries, launch)
        {
            whole.push(launch);
        } else if is_exact {
            observations.merge(found.observations);
        } else {
            unmerged.push(launch);
        }
    })?;
    exact.stream(&unmerged, |_, found| observations.merge(found.observations))?;
    let found =
        whole_launches::look_at(program, summaries, &whole, |launch, chunks| exact.whole(launch, chunks))?;
    Ok(found.into_iter().fold(observations, Observations::merged))
}

impl<'a> GlobalReplay<'a> {
    fn start(self, launch: LaunchId, cluster: u32) -> ClusterReplay<'a> {
        let Options { rules, assumptions, limits, .. } = self.options;
        let geometry = Geometry::new(self.program.launch(launch), cluster);
        let room = limits.logged_accesses / CLUSTERS_PER_LOG;
        let checks =
            GlobalChecks::new(self.program, geometry, rules, assumptions, &self.contested[&launch], room);
        Replay::new(
            self.program,
            geometry,
            assumptions,
            MergedReductions::new(checks, self.merges_reductions),
        )
    }

    /// A cluster that never finished is compared with no other.
    fn end(mut replay: ClusterReplay) -> Gathered {
        replay.observer.end_runs(&replay.order);
        let is_finished = replay.is_finished();
        let has_merged = replay.observer.has_merged;
        let (observations, log) = replay.observer.checks.finish();
        let is_needed = is_finished && (log.size() > 0 || log.dropped > 0);
        Gathered {
            observations,
            logged: log.size(),
            logs: if is_needed { vec![log] } else { Vec::new() },
            has_merged,
            has_forced_waits: replay.order.threads.notes.caveats.has_unchecked(&UNEXPLAINED_WAIT),
            ..Gathered::default()
        }
    }

    fn add(self, all: &mut Gathered, mut more: Gathered) {
        all.observations.merge(more.observations);
        all.has_merged |= more.has_merged;
        all.is_divided |= more.is_divided;
        all.has_forced_waits |= more.has_forced_waits;
        for log in &mut more.logs {
            if all.logged >= self.options.limits.logged_accesses {
                log.discard();
            }
            all.logged += log.size();
        }
        all.logs.append(&mut more.logs);
    }

    /// Compares the logs of a launch, and adds what that finds.
    fn compare(self, id: LaunchId, gathered: &mut Gathered) {
        let launch = self.program.launch(id);
        let logs = std::mem::take(&mut gathered.logs);
        let observations = &mut gathered.observations;
        observations.caveats.unchecked(&TOO_MANY_ACCESSES, id, logs.iter().map(|log| log.dropped).sum());
        let setting = Setting {
            program: self.program,
            launch,
            assumptions: &self.options.assumptions,
            steps_per_access: self.options.limits.search_steps.into(),
            is_cut: self.summaries.is_cut && self.summaries.of(id).finished_clusters < clusters(launch),
        };
        let (races, notes) = between_clusters::compare(setting, logs);
        observations.merge(races);
        notes.add_to(&mut observations.caveats);
    }

    /// Checks launches file by file, and gives `done` each one's result.
    fn stream(self, launches: &[LaunchId], mut done: impl FnMut(LaunchId, Gathered)) -> Result<()> {
        let mut running = BTreeMap::<LaunchId, Gathered>::new();
        let mut finish = |mut over: Vec<(LaunchId, Gathered)>| {
            over.par_iter_mut().for_each(|(launch, gathered)| self.compare(*launch, gathered));
            over.into_iter().for_each(|(launch, gathered)| done(launch, gathered));
        };
        let files = files_of_launches(self.program, self.summaries, launches.iter().copied());
        let open = scan(self.program, &files, &Streaming { replay: self, launches }, |outputs| {
            for (launch, share) in outputs.into_iter().flat_map(|(_, output)| output) {
                let gathered = running.entry(launch).or_default();
                gathered.files += 1;
                self.add(gathered, share);
            }
            let is_over = |&launch: &LaunchId, gathered: &mut Gathered| {
                let summary = self.summaries.of(launch);
                gathered.files >= summary.files.len()
                    && summary.finished_clusters >= clusters(self.program.launch(launch))
            };
            finish(running.extract_if(.., is_over).collect());
        })?;
        for ((launch, _), replay) in open.into_iter().flatten() {
            self.add(running.entry(launch).or_default(), Self::end(replay));
        }
        finish(running.into_iter().collect());
        Ok(())
    }

    /// Checks a launch whose clusters are all in memory.
    fn whole(self, launch: LaunchId, chunks: Vec<Chunk>) -> Observations {
        let replayed = chunks.into_par_iter().map_init(Scratch::default, |scratch, chunk| {
            let mut replay = self.start(launch, chunk.geometry.cluster);
            replay.run(chunk, scratch);
            Self::end(replay)
        });
        let mut gathered = Gathered::default();
        replayed.collect::<Vec<_>>().into_iter().for_each(|cluster| self.add(&mut gathered, cluster));
        self.compare(launch, &mut gathered);
        gathered.observations
    }
}

struct Streaming<'a> {
    replay: GlobalReplay<'a>,
    /// In order.
    launches: &'a [LaunchId],
}

impl<'a> Pass for Streaming<'a> {
    const WINDOW_EVENTS: u64 = 1 << 22;
    type Series = FxHashMap<(LaunchId, u32), ClusterReplay<'a>>;
    type Scratch = Scratch<Shapes>;
    type Output = BTreeMap<LaunchId, Gathered>;

    fn chunk(
        &self,
        open: &mut Self::Series,
        scratch: &mut Self::Scratch,
        chunk: Chunk,
        output: &mut Self::Output,
    ) {
        let key @ (launch, cluster) = (LaunchId::of(chunk.geometry.launch), chunk.geometry.cluster);
        if self.launches.binary_search(&launch).is_err() {
            return;
        }
        let gathered = output.entry(launch).or_default();
        gathered.is_divided |= open.contains_key(&key);
        let mut replay = open.remove(&key).unwrap_or_else(|| self.replay.start(launch, cluster));
        replay.run(chunk, scratch);
        if replay.is_finished() {
            self.replay.add(gathered, GlobalReplay::end(replay));
        } else {
            open.insert(key, replay);
        }
    }
}
