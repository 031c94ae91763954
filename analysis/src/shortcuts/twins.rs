//! Twins among the clusters whose rows depend on timing: those that use mbarriers, counted barriers or fences.
//!
//! No two runs of a pipeline have the same rows. Waits fail any number of times, and a warp that tests its next stage
//! ahead of time passes either at that test, or at the wait that follows some rows later. An [outline](super::outline) leaves all
//! that out. Clusters with one outline are twins, and one replay stands for them all: that of their *model*, which is one
//! of them with each passed test postponed to where its wait would be.
//!
//! # Why a twin's verdict is the model's
//!
//! The model stands for others only if nothing is found in it, no conflict is excused, and nothing is unchecked but
//! stores that left no row.
//!
//! 1. Each warp of a twin runs the model's operations on the same shared bytes in the same order, but that some of its
//!    waits pass earlier, or twice. The outline holds all of that.
//! 2. In the model each arrival comes after the phase before its own, and each wait before the next phase is complete.
//!    Otherwise it would have a `surplus-arrival` or a `phase-overrun`. So by induction over the phases, every schedule of
//!    these operations gives each arrival and each wait the same phase, and the twin's schedule is one.
//! 3. No rule proves the like of counted barriers, so the outline holds which arrivals met. Where timing pairs them,
//!    a looser model is tried first, in which they order nothing between warps.
//! 4. Flags order threads by timing. A cluster has no outline if one of its strong reads could see another
//!    of its threads' writes.
//! 5. A test is a use of its barrier even if it fails. The outline holds where each thread first tests each barrier, and
//!    the model still has a failed test there. A cluster that invalidates a barrier has no outline.
//! 6. So the twin has each edge of the model's happens-before, and an earlier wait or a meeting only adds more. More order makes no
//!    race and no barrier error. What is counted and assumed follows from the operations alone.
//!
//! The model may also have races that are [waived](crate::Waivers). A twin can then have only the same pairs.
//!
//! Where the wait that follows a test lies is learnt from the tests that failed. That decides only how many clusters
//! are twins: the argument holds wherever a wait is postponed to.

use std::sync::{Arc, OnceLock, RwLock};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::order::assumptions::DROPS_ARE_TIMELY;
use crate::rules::Observations;
use crate::trace::SiteId;
use crate::trace::unchecked::UNRECORDED_STORES;

/// How many outlines are remembered.
const CAPACITY: usize = 1 << 14;
/// Once a kernel has had so many more unfit models than fit ones, no more are made.
const PATIENCE: i64 = 4;
/// So many places are remembered for the wait that follows one test.
const MAX_RETRIES: usize = 8;

/// Where a warp whose test had failed went on to wait: so many steps later, just before this site.
#[derive(Clone, Copy, PartialEq)]
pub struct Retry {
    pub distance: u32,
    pub before: SiteId,
}

/// By the site of the test.
#[derive(Default)]
pub struct Retries(FxHashMap<SiteId, SmallVec<[Retry; 2]>>);

impl Retries {
    pub fn of(&self, test: SiteId) -> &[Retry] {
        self.0.get(&test).map_or(&[], |retries| retries)
    }

    pub fn is_news(&self, test: SiteId, retry: Retry) -> bool {
        self.of(test).len() < MAX_RETRIES && !self.of(test).contains(&retry)
    }

    pub fn learn(&mut self, test: SiteId, retry: Retry) {
        if self.is_news(test, retry) {
            self.0.entry(test).or_default().push(retry);
        }
    }
}

/// What the replay of a model has shown.
#[derive(Clone)]
pub enum Model {
    /// Its twins are clean, and count the same.
    Clean(Arc<Observations>),
    /// The same, but for findings that are waived.
    Waived(Arc<Observations>),
    /// Each twin needs a replay of its own.
    Unfit,
}

impl Model {
    /// `is_waived` says that it had findings, and that all of them are waived.
    pub fn of(observed: &Observations, is_waived: bool) -> Self {
        let is_fit = (is_waived || observed.diagnostics.is_empty())
            && observed.stopped.is_none()
            && observed.caveats.unchecked.keys().all(|(kind, _)| *kind == &UNRECORDED_STORES)
            && observed.caveats.assumed.keys().all(|(assumption, _)| *assumption != &DROPS_ARE_TIMELY);
        let mut counts = Observations::default();
        counts.add_counts(observed);
        match (is_fit, is_waived) {
            (false, _) => Self::Unfit,
            (true, false) => Self::Clean(counts.into()),
            (true, true) => Self::Waived(counts.into()),
        }
    }
}

/// What all threads have learnt, kept from launch to launch.
#[derive(Default)]
pub struct Twins {
    pub retries: RwLock<Retries>,
    models: RwLock<FxHashMap<u64, Arc<OnceLock<Model>>>>,
    /// By kernel, its unfit models less its fit ones.
    failures: RwLock<FxHashMap<u32, i64>>,
}

impl Twins {
    /// The model of an outline, if it has been replayed.
    pub fn model(&self, outline: u64) -> Option<Model> {
        self.models.read().unwrap().get(&outline)?.get().cloned()
    }

    /// Whether a new model of this kernel may repay its replay.
    pub fn is_promising(&self, kernel: u32) -> bool {
        self.failures.read().unwrap().get(&kernel).is_none_or(|&failures| failures < PATIENCE)
    }

    /// The model of an outline, which `replay` gives unless another thread has. The clusters of a launch end at about the
    /// same time, so a thread waits for the replay that another has begun, and leaves its core to the recorder.
    pub fn model_or(&self, kernel: u32, outline: u64, replay: impl FnOnce() -> Model) -> Model {
        let cell = {
            let mut models = self.models.write().unwrap();
            if models.len() >= CAPACITY {
                models.clear();
            }
            models.entry(outline).or_default().clone()
        };
        let counted = || {
            let model = replay();
            *self.failures.write().unwrap().entry(kernel).or_default() +=
                if matches!(model, Model::Unfit) { 1 } else { -1 };
            model
        };
        cell.get_or_init(counted).clone()
    }
}
