//! Checks the shared memory and barriers of every cluster, and decides which of them need a replay for that.
//!
//! A cluster's signature is known only at its end. One that goes on in another file is therefore put off, and its
//! files are read again if no clean cluster with its signature has turned up by then. [Clusters whose rows depend on
//! timing](super::timed_clusters) have no signature.

use std::collections::BTreeMap;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use warptrace_schema::Result;

use super::scan::{Pass, files_of, scan};
use super::timed_clusters::{Held, Taken, is_timed};
use super::whole_launches;
use crate::Options;
use crate::detect::summary::Summaries;
use crate::order::{self, Replay};
use crate::rules::Observations;
use crate::rules::shared_memory::SharedChecks;
use crate::shortcuts::Shortcut;
use crate::shortcuts::cluster_cache::ClusterCache;
use crate::shortcuts::interval_cache::{self, CachedReplay, IntervalCache};
use crate::shortcuts::outline::Outline;
use crate::shortcuts::signature::Signature;
use crate::shortcuts::twins::Twins;
use crate::trace::{Chunk, Geometry, LaunchId, Program};

/// How many signatures of one file are passed on to the other threads.
const MAX_SIGNATURES_OF_A_FILE: usize = 1 << 8;

/// A cluster's launch and index.
pub type ClusterId = (LaunchId, u32);

#[derive(Clone, Copy)]
pub struct SharedReplay<'a> {
    pub program: &'a Program,
    pub options: &'a Options,
    pub twins: &'a Twins,
}

/// What came of a cluster's replay.
pub struct Replayed {
    pub observed: Observations,
    /// Whether it had findings, all of which are waived. Only a launch's first cluster keeps those.
    pub is_waived: bool,
    /// How many conflicts an assumption excused.
    pub excuses: u64,
}

struct Followed<'a> {
    signature: Signature,
    /// Nothing if it is put off.
    replay: Option<Box<CachedReplay<'a>>>,
    /// The numbers of the files that it was in so far.
    files: SmallVec<[u32; 4]>,
}

struct Deferred {
    id: ClusterId,
    signature: Option<u64>,
    files: SmallVec<[u32; 4]>,
}

/// The clusters of a series that have not finished.
#[derive(Default)]
pub struct Open<'a> {
    followed: FxHashMap<ClusterId, Followed<'a>>,
    held: Held,
}

#[derive(Default)]
pub struct Scratch {
    replay: order::Scratch<interval_cache::Scratch>,
    pub outline: Outline,
    clean: ClusterCache,
    /// The kernels of which a cluster was not clean. Putting off their others would be in vain.
    unclean: FxHashSet<u32>,
}

/// What has been found, and what is left to do.
#[derive(Default)]
pub struct Backlog {
    observations: Observations,
    clean: ClusterCache,
    deferred: Vec<Deferred>,
    /// By launch: the clusters that are not clean and lie in several files, and what was observed of them.
    for_second_look: BTreeMap<LaunchId, (FxHashSet<u32>, Observations)>,
}

impl<'a> SharedReplay<'a> {
    fn start(self, (launch, cluster): ClusterId, scratch: &mut Scratch) -> Box<CachedReplay<'a>> {
        let Options { rules, assumptions, shortcuts, .. } = self.options;
        let geometry = Geometry::new(self.program.launch(launch), cluster);
        let checks = SharedChecks::new(
            self.program,
            geometry,
            rules,
            assumptions,
            &mut scratch.replay.observer.checks,
        );
        let observer = IntervalCache::new(checks, assumptions, shortcuts.contains(Shortcut::IntervalCache));
        Box::new(Replay::new(self.program, geometry, assumptions, observer))
    }

    fn end(self, mut replay: Box<CachedReplay>, scratch: &mut Scratch) -> Replayed {
        interval_cache::end_trial(&mut replay, None);
        let Geometry { launch, cluster, .. } = replay.order.threads.geometry;
        let checks = replay.observer.checks;
        let excuses = checks.shadow.judge.excuses;
        let mut observed = checks.finish(&replay.order, &mut scratch.replay.observer.checks);
        let is_waived =
            !observed.diagnostics.is_empty() && self.options.waivers.cover(self.program, launch, &observed);
        if is_waived && cluster != 0 {
            observed.diagnostics.clear();
        }
        Replayed { observed, is_waived, excuses }
    }

    /// Replays a cluster that has no rows but these.
    pub(super) fn replay_whole(self, chunk: Chunk, scratch: &mut Scratch) -> Replayed {
        let mut replay = self.start((LaunchId::of(chunk.geometry.launch), chunk.geometry.cluster), scratch);
        interval_cache::run(&mut replay, chunk, &mut scratch.replay);
        self.end(replay, scratch)
    }

    /// Takes a cluster's next rows, and says whether they were its last.
    pub fn take(
        self,
        open: &mut Open<'a>,
        chunk: Chunk,
        scratch: &mut Scratch,
        backlog: &mut Backlog,
    ) -> bool {
        let Geometry { launch, cluster, .. } = chunk.geometry;
        if !is_timed(self.program.kernel_of(launch).features)
            || open.followed.contains_key(&(LaunchId::of(launch), cluster))
        {
            return self.follow(open, chunk, true, scratch, backlog);
        }
        let observed = match open.held.take(chunk) {
            Taken::Alone => self.check_whole(chunk, scratch),
            Taken::Whole(file) => self.check_whole(file.only_chunk(self.program), scratch),
            Taken::Kept => return false,
            Taken::Part(file) => {
                return self.follow(open, file.only_chunk(self.program), false, scratch, backlog);
            }
        };
        let is_finished = observed.stopped.is_none();
        backlog.observations.merge(observed);
        is_finished
    }

    /// The same, for a cluster whose rows are not held.
    fn follow(
        self,
        open: &mut Open<'a>,
        chunk: Chunk,
        may_defer: bool,
        scratch: &mut Scratch,
        backlog: &mut Backlog,
    ) -> bool {
        let Geometry { launch, cluster, .. } = chunk.geometry;
        let id = (LaunchId::of(launch), cluster);
        let mut followed = open.followed.remove(&id).unwrap_or_else(|| {
            let is_unique = !self.options.shortcuts.contains(Shortcut::ClusterCache)
                || is_timed(self.program.kernel_of(launch).features);
            Followed {
                signature: Signature::new(self.program, chunk.geometry, is_unique),
                replay: None,
                files: SmallVec::new(),
            }
        });
        let Followed { signature, replay, files } = &mut followed;
        let is_new = files.is_empty();
        files.push(chunk.file.number());
        // Once a cluster is being replayed, a signature that no other can have is of no use.
        if signature.hash().is_some() || (replay.is_none() && !is_new) {
            signature.add(chunk);
        }
        if replay.is_none()
            && let Some(counted) = signature.final_hash().and_then(|hash| scratch.clean.get(hash))
        {
            backlog.observations.add_counts(counted);
            return true;
        }
        // The first is replayed at once, so that a launch whose clusters are all alike is read only once.
        let is_deferred = may_defer
            && cluster != 0
            && signature.hash().is_some()
            && !signature.is_finished()
            && !chunk.file.is_scattered()
            && !scratch.unclean.contains(&launch.kernel);
        if is_new && !is_deferred {
            *replay = Some(self.start(id, scratch));
        }
        let is_finished = match replay {
            Some(replay) => {
                interval_cache::run(replay, chunk, &mut scratch.replay);
                replay.is_finished()
            }
            None => signature.is_finished(),
        };
        if !is_finished {
            open.followed.insert(id, followed);
        } else if !backlog.close(self, id, followed, scratch) && (cluster == 0 || is_new) {
            scratch.unclean.insert(launch.kernel);
        }
        is_finished
    }

    /// Replays what was put off: first one cluster of each signature, and then the likes of the unclean ones.
    pub fn finish(
        self,
        mut backlog: Backlog,
        open: Vec<Open>,
        summaries: &Summaries,
    ) -> Result<Observations> {
        backlog.close_all(self, open);
        for is_last in [false, true] {
            backlog.deferred.sort_by_key(|cluster| (cluster.files.len(), cluster.files[0]));
            let mut tried = FxHashSet::default();
            let is_due =
                |cluster: &mut Deferred| is_last || cluster.signature.is_some_and(|hash| tried.insert(hash));
            let due: Vec<_> = backlog.deferred.extract_if(.., is_due).collect();
            let files = due.iter().flat_map(|cluster| cluster.files.iter().map(|&file| (file, cluster.id.0)));
            let pass = DeferredReplay { replay: self, ids: due.iter().map(|cluster| cluster.id).collect() };
            let open = scan(self.program, &files_of(self.program, files), &pass, |outputs| {
                outputs.into_iter().for_each(|(_, output)| backlog.merge(output));
                backlog.settle();
            })?;
            backlog.close_all(self, open);
        }
        self.look_again(backlog, summaries)
    }

    fn look_again(self, backlog: Backlog, summaries: &Summaries) -> Result<Observations> {
        let Backlog { mut observations, mut for_second_look, .. } = backlog;
        for (_, (_, found)) in
            for_second_look.extract_if(.., |&launch, _| !whole_launches::fits(summaries, launch))
        {
            observations.merge(found);
        }
        let launches = Vec::from_iter(for_second_look.keys().copied());
        let found = whole_launches::look_at(self.program, summaries, &launches, |launch, mut chunks| {
            chunks.retain(|chunk| for_second_look[&launch].0.contains(&chunk.geometry.cluster));
            let replayed = chunks
                .into_par_iter()
                .map_init(Scratch::default, |scratch, chunk| self.replay_whole(chunk, scratch).observed);
            replayed.reduce(Observations::default, Observations::merged)
        })?;
        Ok(found.into_iter().fold(observations, Observations::merged))
    }
}

impl Backlog {
    /// Takes a cluster that has no more rows. Says whether it has been replayed, and can stand for its likes.
    fn close(
        &mut self,
        driver: SharedReplay,
        id: ClusterId,
        followed: Followed,
        scratch: &mut Scratch,
    ) -> bool {
        let Followed { signature, replay, files } = followed;
        let signature = signature.final_hash();
        let Some(replay) = replay else {
            self.deferred.push(Deferred { id, signature, files });
            return false;
        };
        let Replayed { observed, is_waived, .. } = driver.end(replay, scratch);
        let mut is_cached = false;
        if let Some(signature) = signature
            && !is_waived
            && ClusterCache::can_stand_for_others(&observed)
        {
            scratch.clean.insert(signature, observed.clone());
            if self.clean.len() < MAX_SIGNATURES_OF_A_FILE {
                self.clean.insert(signature, observed.clone());
            }
            is_cached = true;
        }
        if files.len() > 1 && !observed.is_clean() {
            let (clusters, found) = self.for_second_look.entry(id.0).or_default();
            clusters.insert(id.1);
            found.merge(observed);
        } else {
            self.observations.merge(observed);
        }
        is_cached
    }

    pub fn merge(&mut self, other: Self) {
        self.observations.merge(other.observations);
        self.deferred.extend(other.deferred);
        self.clean.extend(other.clean);
        for (launch, (clusters, found)) in other.for_second_look {
            let own = self.for_second_look.entry(launch).or_default();
            own.0.extend(clusters);
            own.1.merge(found);
        }
    }

    /// Lets go of the clusters whose signature is that of a clean one.
    pub fn settle(&mut self) {
        self.deferred.retain(|cluster| {
            let Some(counted) = cluster.signature.and_then(|hash| self.clean.get(hash)) else { return true };
            self.observations.add_counts(counted);
            false
        });
    }

    fn close_all(&mut self, driver: SharedReplay, open: Vec<Open>) {
        let scratch = &mut Scratch::default();
        for Open { followed, held } in open {
            for (id, followed) in followed {
                self.close(driver, id, followed, scratch);
            }
            for file in held.into_files() {
                self.observations
                    .merge(driver.replay_whole(file.only_chunk(driver.program), scratch).observed);
            }
        }
        self.settle();
    }
}

/// The pass that replays clusters which were put off.
struct DeferredReplay<'a> {
    replay: SharedReplay<'a>,
    ids: FxHashSet<ClusterId>,
}

impl<'a> Pass for DeferredReplay<'a> {
    type Series = Open<'a>;
    type Scratch = Scratch;
    type Output = Backlog;

    fn chunk(&self, open: &mut Open<'a>, scratch: &mut Scratch, chunk: Chunk, output: &mut Backlog) {
        if self.ids.contains(&(LaunchId::of(chunk.geometry.launch), chunk.geometry.cluster)) {
            self.replay.follow(open, chunk, false, scratch, output);
        }
    }
}
