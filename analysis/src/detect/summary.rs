//! What the first pass keeps of each launch.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::overlaps::Contested;
use crate::order::host::dependent_launch::GridUse;
use crate::trace::bytes::Span;
use crate::trace::heap::HeapCall;
use crate::trace::{Class, LaunchId, SiteId};

/// Between which global addresses an instruction stays in one launch.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Extent {
    pub site: SiteId,
    pub class: Class,
    pub hull: Span,
    /// Whether it only ever loads what the same lanes then overwrite.
    pub in_place: bool,
}

impl Extent {
    /// Adds it to a list that is in the order of the sites.
    pub fn add_to(self, all: &mut Vec<Self>) {
        match all.binary_search_by_key(&self.site, |extent| extent.site) {
            Ok(at) => {
                let old = &mut all[at];
                old.hull = old.hull.hull(self.hull);
                old.in_place &= self.in_place;
            }
            Err(at) => all.insert(at, self),
        }
    }

    /// Says only that a site is not in place after all.
    pub fn unmatched(site: SiteId) -> Self {
        Self { site, class: Class::Read, hull: Span::NONE, in_place: false }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    /// In the order of their sites.
    pub extents: Vec<Extent>,
    pub grid: GridUse,
    /// As far as plain writes alone show.
    #[serde(skip)]
    pub contested: Contested,
    pub finished_clusters: u64,
    pub events: u64,
    /// The numbers of the files that hold its events.
    pub files: Vec<u32>,
    /// Whether those may have been deleted. None is listed then.
    pub is_forgotten: bool,
}

impl Summary {
    pub fn forget_events(&mut self) {
        self.is_forgotten |= !std::mem::take(&mut self.files).is_empty();
    }
}

/// Those of consecutive launches.
#[derive(Default, Serialize, Deserialize)]
pub struct Summaries {
    /// The id of the first launch.
    pub first: u32,
    pub launches: Vec<Summary>,
    pub heap: Vec<HeapCall>,
    /// Whether the recording ended at a different moment in each ring.
    pub is_cut: bool,
}

impl Summaries {
    pub fn of(&self, launch: LaunchId) -> &Summary {
        &self.launches[(launch.0 - self.first) as usize]
    }

    pub fn of_mut(&mut self, launch: LaunchId) -> &mut Summary {
        &mut self.launches[(launch.0 - self.first) as usize]
    }

    pub fn ids(&self) -> Range<u32> {
        self.first..self.first + self.launches.len() as u32
    }

    /// Each with its launch.
    pub fn iter(&self) -> impl Iterator<Item = (LaunchId, &Summary)> {
        self.ids().map(LaunchId).zip(&self.launches)
    }

    /// Adds the launches that follow.
    pub fn append(&mut self, mut later: Self) {
        self.launches.append(&mut later.launches);
        self.heap.append(&mut later.heap);
        self.is_cut = later.is_cut;
    }
}
