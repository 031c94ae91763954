//! Decides which clusters are replayed. Of those with one [`Signature`], one is enough if it is clean, and
//! was not so only because of the values it stored. Otherwise all are, so this never changes the result.
//!
//! A signature is known only at a cluster's end. One that goes on in another file is therefore put off, and
//! its files are read again if no clean twin has turned up by then.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use warptrace_schema::{Launch, Result};

use crate::bounds::Bounds;
use crate::driver::scan::{Chunk, Pass, files_of, scan};
use crate::replay::{self, Cluster};
use crate::rules::Observations;
use crate::shortcuts::signature::Signature;
use crate::trace::program::Program;
use crate::trace::unchecked;

/// How many signatures are remembered, and how many of one file are passed on.
const MAX_CLEAN: usize = 1 << 14;
const MAX_OF_A_FILE: usize = 1 << 8;

/// A cluster's launch and index.
type Id = (u32, u32);
/// What the replay of a clean cluster counted, by its signature.
type Clean = FxHashMap<u64, Observations>;

struct Replay<'a> {
    cluster: Cluster<'a>,
    bounds: Bounds,
}

struct Followed<'a> {
    signature: Signature,
    /// Nothing if it is put off.
    replay: Option<Box<Replay<'a>>>,
    files: SmallVec<[u32; 4]>,
}

struct PutOff {
    id: Id,
    hash: Option<u64>,
    files: SmallVec<[u32; 4]>,
}

/// The clusters of a series that have not finished.
#[derive(Default)]
pub struct Open<'a>(FxHashMap<Id, Followed<'a>>);

#[derive(Default)]
pub struct Scratch {
    replay: replay::Scratch,
    clean: Clean,
    /// The kernels of which a cluster was not clean. Putting off their others would be in vain.
    unclean: FxHashSet<u32>,
}

/// What has been found, and what is left to do.
#[derive(Default)]
pub struct Backlog {
    observations: Observations,
    clean: Clean,
    put_off: Vec<PutOff>,
}

fn remember(clean: &mut Clean, hash: u64, counted: Observations) {
    if clean.len() >= MAX_CLEAN {
        clean.clear();
    }
    clean.insert(hash, counted);
}

impl<'a> Open<'a> {
    /// Takes a cluster's next rows, and says whether they were its last.
    pub fn follow(
        &mut self,
        program: &'a Program,
        (chunk, launch): (Chunk, &'a Launch),
        may_wait: bool,
        scratch: &mut Scratch,
        backlog: &mut Backlog,
    ) -> bool {
        let id = (launch.id, chunk.cluster);
        let (mut followed, is_new) = match self.0.remove(&id) {
            Some(followed) => (followed, false),
            None => (
                Followed { signature: Signature::new(program, launch), replay: None, files: SmallVec::new() },
                true,
            ),
        };
        let Followed { signature, replay, files } = &mut followed;
        if signature.hash().is_some() || (replay.is_none() && !is_new) {
            signature.add(chunk);
        }
        let known = signature.hash().filter(|_| replay.is_none() && signature.is_finished());
        if let Some(counted) = known.and_then(|hash| scratch.clean.get(&hash)) {
            backlog.observations.add_counts(counted);
            return true;
        }
        // The first is replayed at once, so that a launch whose clusters are all alike is read only once.
        let waits = || {
            may_wait
                && chunk.cluster != 0
                && signature.hash().is_some()
                && !signature.is_finished()
                && !chunk.file.is_scattered()
                && !scratch.unclean.contains(&launch.kernel)
        };
        if is_new && !waits() {
            let cluster = Cluster::new(program, launch, chunk.cluster, None);
            *replay = Some(Box::new(Replay { cluster, bounds: Bounds::default() }));
        }
        let is_finished = if let Some(replay) = replay {
            replay.bounds.check_shared(chunk, &mut backlog.observations);
            replay.cluster.run(chunk, &mut scratch.replay);
            replay.cluster.is_finished()
        } else {
            files.push(chunk.file.number());
            signature.is_finished()
        };
        if !is_finished {
            self.0.insert(id, followed);
        } else if let Some((hash, counted)) = backlog.close(id, followed) {
            remember(&mut scratch.clean, hash, counted);
        } else if chunk.cluster == 0 || is_new {
            scratch.unclean.insert(launch.kernel);
        }
        is_finished
    }
}

impl Backlog {
    /// Returns the cluster's signature and counts, if it has been replayed and can stand for its twins.
    fn close(
        &mut self,
        id: Id,
        Followed { signature, replay, files }: Followed,
    ) -> Option<(u64, Observations)> {
        let hash = signature.hash().filter(|_| signature.is_finished());
        let Some(Replay { cluster, bounds }) = replay.map(|replay| *replay) else {
            self.put_off.push(PutOff { id, hash, files });
            return None;
        };
        let (mut own, is_clean) =
            (Observations::default(), !cluster.compared_values() && !bounds.were_broken());
        cluster.finish(&mut own);
        let is_clean = is_clean
            && own.diagnostics.is_empty()
            && !own.caveats.has_unchecked(&unchecked::UNEXPLAINED_WAIT);
        let clean = hash.filter(|_| is_clean).map(|hash| (hash, own.clone()));
        self.clean.extend(clean.clone().filter(|_| self.clean.len() < MAX_OF_A_FILE));
        self.observations.merge(own);
        clean
    }

    pub fn merge(&mut self, other: Self) {
        self.observations.merge(other.observations);
        self.put_off.extend(other.put_off);
        other.clean.into_iter().for_each(|(hash, counted)| remember(&mut self.clean, hash, counted));
    }

    /// Lets go of the clusters that have a clean twin.
    pub fn settle(&mut self) {
        self.put_off.retain(|cluster| {
            let counted = cluster.hash.and_then(|hash| self.clean.get(&hash));
            counted.inspect(|counted| self.observations.add_counts(counted)).is_none()
        });
    }

    fn close_all(&mut self, open: Vec<Open>) {
        open.into_iter().flat_map(|open| open.0).for_each(|(id, followed)| drop(self.close(id, followed)));
        self.settle();
    }

    /// Replays what was put off: first one cluster of each signature, and then the twins of unclean ones.
    pub fn finish(mut self, program: &Program, open: Vec<Open>) -> Result<Observations> {
        self.close_all(open);
        for is_last in [false, true] {
            self.put_off.sort_by_key(|cluster| (cluster.files.len(), cluster.files[0]));
            let mut tried = FxHashSet::default();
            let is_due =
                |cluster: &mut PutOff| is_last || cluster.hash.is_some_and(|hash| tried.insert(hash));
            let due: Vec<_> = self.put_off.extract_if(.., is_due).collect();
            let files = due.iter().flat_map(|cluster| cluster.files.iter().map(|&file| (file, cluster.id.0)));
            let pass = Belated { program, ids: due.iter().map(|cluster| cluster.id).collect() };
            let open = scan(program, &files_of(program, files), &pass, |outputs| {
                outputs.into_iter().for_each(|(_, output)| self.merge(output));
                self.settle();
            })?;
            self.close_all(open);
        }
        Ok(self.observations)
    }
}

struct Belated<'a> {
    program: &'a Program<'a>,
    ids: FxHashSet<Id>,
}

impl<'a> Pass<'a> for Belated<'a> {
    type Series = Open<'a>;
    type Scratch = Scratch;
    type Output = Backlog;

    fn chunk(
        &self,
        open: &mut Open<'a>,
        scratch: &mut Scratch,
        chunk: Chunk,
        launch: &'a Launch,
        output: &mut Backlog,
    ) {
        if self.ids.contains(&(launch.id, chunk.cluster)) {
            open.follow(self.program, (chunk, launch), false, scratch, output);
        }
    }
}
