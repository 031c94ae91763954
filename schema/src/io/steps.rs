//! How a temporary trace stores addresses: each as the step from the one that its instruction had before.
//!
//! Addresses never repeat, and finding their likenesses takes zstd longer than all other columns together. Steps do repeat.
//! But only this crate can add them up again, so a trace that is kept has the addresses themselves. The column of steps
//! has another name, so that no other reader takes it for them.

use crate::Events;

pub const ADDRESS: &str = "address";
pub const ADDRESS_STEP: &str = "address_step";

/// Instructions that share a place only make each other's steps less regular.
const PLACES: usize = 1 << 10;

/// For each instruction, the launch and the address of its latest event in one file.
pub struct Steps(Box<[(u32, u64); PLACES]>);

impl Default for Steps {
    fn default() -> Self {
        Self(Box::new([(0, 0); PLACES]))
    }
}

impl Steps {
    /// Each launch starts from zero, so that it can be read without those before it.
    #[inline(always)]
    fn latest(&mut self, launch: u32, site: u32) -> &mut u64 {
        let latest = &mut self.0[site as usize % PLACES];
        if latest.0 != launch {
            *latest = (launch, 0);
        }
        &mut latest.1
    }

    /// The step to the next event's address.
    #[inline(always)]
    pub fn step_to(&mut self, launch: u32, site: u32, address: u64) -> u64 {
        address.wrapping_sub(std::mem::replace(self.latest(launch, site), address))
    }

    /// Turns the steps of the events from `first` on into addresses.
    pub fn add_up(&mut self, events: &mut Events, first: usize) {
        let places = events.launch.iter().zip(&events.site);
        for ((&launch, &site), cell) in places.zip(&mut events.address).skip(first) {
            let latest = self.latest(launch, site);
            *latest = latest.wrapping_add(*cell);
            *cell = *latest;
        }
    }
}
