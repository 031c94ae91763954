//! How the checks of one cluster report.

use super::{DedupKey, Diagnostic, Observations, Origin, Party, RuleSet, Who};
use crate::order::{Access, Use};
use crate::trace::{Geometry, Lanes, LaunchId, Program, SiteId, WarpId};

pub struct Reporter<'a> {
    pub program: &'a Program,
    pub rules: &'a RuleSet,
    pub geometry: Geometry<'a>,
    pub observations: Observations,
    /// How many instances it has been given.
    pub reports: u64,
}

impl<'a> Reporter<'a> {
    pub fn new(program: &'a Program, rules: &'a RuleSet, geometry: Geometry<'a>) -> Self {
        Self { program, rules, geometry, observations: Observations::default(), reports: 0 }
    }

    pub fn origin(&self) -> Origin {
        Origin::Cluster { launch: LaunchId::of(self.geometry.launch), cluster: self.geometry.cluster }
    }

    pub fn who(&self, warp: WarpId, lanes: Lanes) -> Who {
        Who::new(self.geometry, warp, lanes)
    }

    pub fn user(&self, by: Use) -> (SiteId, Who) {
        (by.site, self.who(by.warp, by.lanes).at(by.time))
    }

    pub fn party(&self, access: &Access) -> Party {
        Party::new(access, self.who(access.issuer, Lanes::NONE))
    }

    /// Counts an instance. Only the first of each key is put into words.
    #[cold]
    pub fn report(&mut self, key: DedupKey, describe: impl FnOnce(&Self) -> Diagnostic) {
        let mut observations = std::mem::take(&mut self.observations);
        observations.add(key, self.origin(), || describe(self));
        self.observations = observations;
        self.reports += 1;
    }
}
