//! Checks the shared memory of clusters whose rows depend on timing, each with all its rows at hand.
//!
//! Such a cluster is held until it ends. Then it is either the [twin](crate::shortcuts::twins) of an earlier one, or is
//! replayed in one piece, so that it needs no [second look](super::whole_launches) whatever it has to report.

use rustc_hash::FxHashMap;
use warptrace_schema::volume;

use super::shared_replay::{ClusterId, Scratch, SharedReplay};
use crate::rules::Observations;
use crate::shortcuts::Shortcut;
use crate::shortcuts::meetings::Hashes;
use crate::shortcuts::outline::Outline;
use crate::shortcuts::twins::Model;
use crate::trace::{Chunk, File, Joiner, KernelFeatures, LaunchId};

/// How many rows one series may hold. A cluster that would take it past that is replayed as its rows come. The
/// pipelines that use mbarriers have few and long clusters, and gain the most.
const MAX_ROWS: usize = 1 << 18;
const MAX_ROWS_OF_PIPELINES: usize = 3 << 18;

/// Whether the rows of a kernel's clusters depend on timing.
pub fn is_timed(features: KernelFeatures) -> bool {
    features.mbarriers || features.fences
}

/// The clusters of a series that have not ended, each with how many of its threads have exited.
#[derive(Default)]
pub struct Held {
    clusters: FxHashMap<ClusterId, (Joiner, u64)>,
    rows: usize,
}

/// What became of a chunk.
pub enum Taken {
    /// It is all of its cluster.
    Alone,
    /// It is held.
    Kept,
    /// It was the last of this cluster.
    Whole(File),
    /// There is no room for more of this cluster.
    Part(File),
}

impl Held {
    pub fn take(&mut self, chunk: Chunk) -> Taken {
        let launch = chunk.geometry.launch;
        let id = (LaunchId::of(launch), chunk.geometry.cluster);
        let threads = volume(launch.block()) * u64::from(chunk.geometry.blocks);
        let earlier = self.clusters.remove(&id);
        let exits = chunk.exits() + earlier.as_ref().map_or(0, |(_, exits)| *exits);
        if earlier.is_none() && exits >= threads {
            return Taken::Alone;
        }
        let mut rows = earlier.unwrap_or_default().0;
        self.rows -= rows.len();
        rows.add(chunk);
        let is_pipeline = chunk.program.kernel_of(launch).features.mbarriers;
        if exits >= threads {
            Taken::Whole(rows.into_file())
        } else if self.rows + rows.len() > if is_pipeline { MAX_ROWS_OF_PIPELINES } else { MAX_ROWS } {
            Taken::Part(rows.into_file())
        } else {
            self.rows += rows.len();
            self.clusters.insert(id, (rows, exits));
            Taken::Kept
        }
    }

    /// The clusters that never ended.
    pub fn into_files(self) -> impl Iterator<Item = File> {
        self.clusters.into_values().map(|(rows, _)| rows.into_file())
    }
}

impl SharedReplay<'_> {
    /// Checks a cluster that has all its rows in one chunk.
    pub(super) fn check_whole(self, chunk: Chunk, scratch: &mut Scratch) -> Observations {
        let may_have_twins = self.options.shortcuts.contains(Shortcut::Twins);
        let hashes = may_have_twins.then(|| scratch.outline.trace(chunk, &self.twins.retries)).flatten();
        let tries = hashes.map(|Hashes { loose, exact }| [(loose, true), (Some(exact), false)]);
        for (hash, is_loose) in
            tries.into_iter().flatten().filter_map(|(hash, is_loose)| Some((hash?, is_loose)))
        {
            let (model, own) = self.model_of(chunk, hash, is_loose, scratch);
            if let Some(observed) = own {
                return observed;
            }
            match model {
                Model::Waived(_) if chunk.geometry.cluster == 0 => break,
                Model::Clean(counts) | Model::Waived(counts) => {
                    return Observations {
                        tensor_maps: scratch.outline.map_uses(chunk),
                        ..(*counts).clone()
                    };
                }
                Model::Unfit => {}
            }
        }
        self.replay_whole(chunk, scratch).observed
    }

    /// The model for a hash of the outline that was traced last. If the cluster has just been replayed as that model,
    /// what was observed of it comes too.
    fn model_of(
        self,
        chunk: Chunk,
        hash: u64,
        is_loose: bool,
        scratch: &mut Scratch,
    ) -> (Model, Option<Observations>) {
        if let Some(model) = self.twins.model(hash) {
            return (model, None);
        }
        let kernel = chunk.geometry.launch.kernel;
        let is_its_own = scratch.outline.postponed.is_empty() && !is_loose;
        if !is_its_own && !self.twins.is_promising(kernel) {
            return (Model::Unfit, None);
        }
        let mut own = None;
        let model = self.twins.model_or(kernel, hash, || {
            if is_its_own {
                let (model, observed) = self.replay_model(chunk, scratch);
                own = Some(observed);
                return model;
            }
            let Outline { postponed, meetings, .. } = &scratch.outline;
            let file = File::weakened(chunk, postponed, if is_loose { &meetings.unpaired } else { &[] });
            self.replay_model(file.only_chunk(self.program), scratch).0
        });
        (model, own)
    }

    /// Replays a model of the outline that was traced last.
    fn replay_model(self, chunk: Chunk, scratch: &mut Scratch) -> (Model, Observations) {
        let replayed = self.replay_whole(chunk, scratch);
        // A twin's uses of tensor maps come from its outline, which knows of no acquires.
        let is_foreseen = scratch.outline.map_uses(chunk).has_the_sites_of(&replayed.observed.tensor_maps);
        let is_fit = is_foreseen && replayed.excuses == 0;
        let model = if is_fit { Model::of(&replayed.observed, replayed.is_waived) } else { Model::Unfit };
        (model, replayed.observed)
    }
}
