//! Counts of what could not be checked and of what was assumed, by place.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::assumptions::{Assumption, AssumptionSet};
use crate::trace::{At, LaunchId, SiteId, UncheckedKind};

/// What a caveat is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    At(At),
    /// A launch as a whole. The report gives its kernel.
    Launch(LaunchId),
}

impl From<At> for Subject {
    fn from(at: At) -> Self {
        Self::At(at)
    }
}

impl From<SiteId> for Subject {
    fn from(site: SiteId) -> Self {
        Self::At(At::Site(site))
    }
}

impl From<LaunchId> for Subject {
    fn from(launch: LaunchId) -> Self {
        Self::Launch(launch)
    }
}

/// Under these names, serde does not take the references for ones into what it reads.
type StoredKind = &'static UncheckedKind;
type StoredAssumption = &'static Assumption;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Caveats {
    pub unchecked: BTreeMap<(StoredKind, Subject), u64>,
    pub assumed: BTreeMap<(StoredAssumption, Subject), u64>,
}

impl Caveats {
    /// Counts something that could not be checked. A count of 0 adds nothing.
    pub fn unchecked(&mut self, kind: &'static UncheckedKind, subject: impl Into<Subject>, count: u64) {
        if count > 0 {
            *self.unchecked.entry((kind, subject.into())).or_default() += count;
        }
    }

    /// Counts uses of an assumption. A count of 0 adds nothing.
    pub fn assumed(&mut self, assumption: &'static Assumption, subject: impl Into<Subject>, count: u64) {
        if count > 0 {
            *self.assumed.entry((assumption, subject.into())).or_default() += count;
        }
    }

    pub fn has_unchecked(&self, kind: &UncheckedKind) -> bool {
        self.unchecked.keys().any(|(own, _)| *own == kind)
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        for (&(kind, subject), &count) in &other.unchecked {
            self.unchecked(kind, subject, count);
        }
        for (&(assumption, subject), &count) in &other.assumed {
            self.assumed(assumption, subject, count);
        }
    }
}

/// The caveats of one cluster. An assumption counts once for each site, so that the order in which warps are replayed
/// makes no difference.
pub struct Notes<'a> {
    pub assumptions: &'a AssumptionSet,
    pub assumed: FxHashSet<(&'static Assumption, SiteId)>,
    pub caveats: Caveats,
}

impl<'a> Notes<'a> {
    pub fn new(assumptions: &'a AssumptionSet) -> Self {
        Self { assumptions, assumed: FxHashSet::default(), caveats: Caveats::default() }
    }

    /// Says whether an assumption holds, and if so counts this use of it.
    #[inline]
    #[must_use]
    pub fn assume(&mut self, assumption: &'static Assumption, site: SiteId) -> bool {
        let holds = self.assumptions.contains(assumption);
        if holds {
            self.assumed.insert((assumption, site));
        }
        holds
    }

    /// Counts one operation that could not be checked.
    #[cold]
    pub fn unchecked(&mut self, kind: &'static UncheckedKind, site: SiteId) {
        self.caveats.unchecked(kind, site, 1);
    }

    pub fn add_to(&self, caveats: &mut Caveats) {
        caveats.add(&self.caveats);
        for &(assumption, site) in &self.assumed {
            caveats.assumed(assumption, site, 1);
        }
    }
}
