//! How a temporary trace stores the columns that count up: each value as the step from an earlier one.
//!
//! Addresses never repeat, and finding their likenesses takes zstd longer than all other columns together. Steps do repeat.
//! But only this crate can add them up again, so a trace that is kept has the values themselves. A column of steps has a
//! name of its own, so that no other reader mistakes it.

use crate::{Event, Events};

pub const ADDRESS_STEP: &str = "address_step";

/// What a column of events is called in a file that has steps.
pub fn stored_name(column: &'static str) -> &'static str {
    match column {
        "address" => ADDRESS_STEP,
        "order" => "order_step",
        other => other,
    }
}

/// Instructions that share a place only make each other's steps less regular.
const PLACES: usize = 1 << 10;

/// The latest values in one file, each with its launch.
pub struct Steps {
    /// One for each instruction.
    addresses: Box<[(u32, u64); PLACES]>,
    order: (u32, u32),
}

impl Default for Steps {
    fn default() -> Self {
        Self { addresses: Box::new([(0, 0); PLACES]), order: (0, 0) }
    }
}

/// Each launch starts from zero, so that it can be read without those before it.
#[inline(always)]
fn latest<T: Default>(cell: &mut (u32, T), launch: u32) -> &mut T {
    if cell.0 != launch {
        *cell = (launch, T::default());
    }
    &mut cell.1
}

/// A sum in ones' complement, where `!a` is minus `a`. It is 0 only if both are, so no step looks like a missing `order`.
#[inline(always)]
fn sum(a: u32, b: u32) -> u32 {
    let (sum, carry) = a.overflowing_add(b);
    sum + u32::from(carry)
}

impl Steps {
    /// Turns the next event's values into steps.
    #[inline(always)]
    pub fn take(&mut self, event: &mut Event) {
        let address = latest(&mut self.addresses[event.site as usize % PLACES], event.launch);
        event.address = event.address.wrapping_sub(std::mem::replace(address, event.address));
        if event.order != 0 {
            let order = latest(&mut self.order, event.launch);
            event.order = sum(event.order, !std::mem::replace(order, event.order));
        }
    }

    /// Turns the steps of the events from `first` on into values.
    pub fn add_up(&mut self, events: &mut Events, first: usize) {
        let Events { launch: launches, site: sites, address: addresses, order: orders, .. } = events;
        for ((&launch, &site), cell) in launches.iter().zip(&*sites).zip(addresses).skip(first) {
            let address = latest(&mut self.addresses[site as usize % PLACES], launch);
            *address = address.wrapping_add(*cell);
            *cell = *address;
        }
        for (&launch, cell) in launches.iter().zip(orders).skip(first).filter(|row| *row.1 != 0) {
            let order = latest(&mut self.order, launch);
            *order = sum(*order, *cell);
            *cell = *order;
        }
    }
}
