//! What a finding says of a phase of an mbarrier.

use crate::order::sync::mbarrier::{Mbarrier, Phase};
use crate::rules::Diagnostic;
use crate::trace::{SharedAddress, SiteId};

pub struct PhaseFacts {
    pub address: SharedAddress,
    pub number: u32,
    pub init: Option<SiteId>,
    pub count: u32,
    pub arrivals: u32,
    pub arrivers: Vec<SiteId>,
    pub expected: u64,
    pub delivered: u64,
    pub expecting: Vec<SiteId>,
    pub copying: Vec<SiteId>,
}

impl PhaseFacts {
    pub fn of(barrier: &Mbarrier, phase: &Phase) -> Self {
        let mut arrivers: Vec<SiteId> = phase.arrivers.iter().map(|arrival| arrival.by.site).collect();
        arrivers.sort_unstable();
        arrivers.dedup();
        Self {
            address: barrier.address,
            number: phase.number,
            init: barrier.init.map(|init| init.site),
            count: barrier.count.unwrap_or(0),
            arrivals: phase.arrivals,
            arrivers,
            expected: phase.expected,
            delivered: phase.delivered,
            expecting: phase.expecting.to_vec(),
            copying: phase.copying.to_vec(),
        }
    }
}

impl Diagnostic {
    /// Says which phase of which mbarrier the marks are about.
    pub fn about(mut self, phase: &PhaseFacts) -> Self {
        for mark in &mut self.marks {
            mark.address = Some(phase.address.into());
            mark.phase = Some(phase.number);
        }
        self.note(format!("the mbarrier is at shared address {:#x}", phase.address.offset()))
    }
}
