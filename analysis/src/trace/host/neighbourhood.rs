//! The allocations around some addresses at one moment, and what they make of bytes that none of them holds.
//!
//! Some memory has no callback: the device heap, kernel parameters, the system's own. So such bytes are wrong only
//! where they must be: in freed memory, on a page that holds the program's allocations, or anywhere in a launch that
//! faulted.

use warptrace_schema::Memory;

use super::{AddressSpace, Tables};
use crate::trace::bytes::{ByteSet, Span};

const PAGE: u64 = 2 << 20;
/// Allocations of device memory start at multiples of this, and those of other sorts at multiples of its half.
const ALIGNMENT: u64 = 512;

/// An allocation, with the stacks of its calls.
#[derive(Clone, Copy)]
pub struct Region {
    pub bytes: Span,
    memory: Memory,
    pub made: u32,
    pub freed: Option<u32>,
}

/// What bytes outside every live allocation are.
pub enum Stray {
    /// They belong to an allocation that has been freed.
    Freed(Region),
    /// They are out of bounds, of this allocation if one is near.
    Beyond(Option<Region>),
    /// They may be memory that has no callback.
    Unknown,
}

pub struct Neighbourhood {
    live: ByteSet,
    /// In order. A freed region keeps the bytes that nothing has taken since.
    regions: Vec<(Span, Region)>,
    hull: Span,
    /// The words of the launch's parameters that point into freed regions.
    dangling: Vec<u64>,
    faulted: bool,
    /// The stack of the launch or copy.
    pub call: u32,
}

impl Neighbourhood {
    /// Around the bytes between which an instruction or a copy stays. `params` are those of its launch.
    pub fn of(tables: &Tables, memory: &AddressSpace, hull: Span, params: &[u8], faulted: bool) -> Self {
        let pages = Span {
            start: hull.start / PAGE * PAGE,
            end: hull.end.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX),
        };
        let stack = |position: usize| tables.items[position].stack;
        let regions: Vec<(Span, Region)> = memory
            .within(pages)
            .map(|(part, lifetime)| {
                let end = if lifetime.is_live_at(memory.position()) { None } else { lifetime.end };
                let freed = end.map(|(_, position)| stack(position));
                (
                    part,
                    Region {
                        bytes: lifetime.bytes,
                        memory: lifetime.memory,
                        made: stack(lifetime.made),
                        freed,
                    },
                )
            })
            .collect();
        let words = params.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        let is_freed =
            |&word: &u64| memory.holder(word).is_none() && memory.within(Span::new(word, 1)).count() > 0;
        Self {
            live: regions
                .iter()
                .filter(|(_, region)| region.freed.is_none())
                .map(|(part, _)| *part)
                .collect(),
            regions,
            hull,
            dangling: words.filter(is_freed).collect(),
            faulted,
            call: stack(memory.position()),
        }
    }

    pub fn holds(&self, span: Span) -> bool {
        self.outside(span).next().is_none()
    }

    pub fn outside(&self, span: Span) -> impl Iterator<Item = Span> {
        self.live.outside(span)
    }

    pub fn judge(&self, stray: Span) -> Stray {
        let next = self.regions.partition_point(|(part, _)| part.end <= stray.start);
        if let Some(&(part, region)) = self.regions.get(next)
            && part.overlaps(stray)
            && region.freed.is_some()
        {
            return self.overrun_into(next).map_or(Stray::Freed(region), |home| Stray::Beyond(Some(home)));
        }
        let distance =
            |part: Span| stray.start.saturating_sub(part.end).max(part.start.saturating_sub(stray.end));
        let around = self.regions[next.saturating_sub(1)..].iter().take(2);
        let nearest = around.min_by_key(|(part, region)| (region.freed.is_some(), distance(*part)));
        let nearest = nearest.map(|(_, region)| *region);
        if self.faulted || nearest.is_some_and(|region| region.shares_page_with(stray.start)) {
            Stray::Beyond(nearest)
        } else {
            Stray::Unknown
        }
    }

    /// The live allocation from which an instruction has run on into the freed region at `index`: one that it uses too,
    /// and that lies right beside that region, when no parameter points into the region.
    fn overrun_into(&self, index: usize) -> Option<Region> {
        let (freed, _) = self.regions[index];
        if self.dangling.iter().any(|&word| freed.overlaps(Span::new(word, 1))) {
            return None;
        }
        let beside = self.regions[index.saturating_sub(1)..].iter().take(3);
        let mut used = beside.filter(|(part, region)| region.freed.is_none() && part.overlaps(self.hull));
        let gap =
            |part: &Span| freed.start.saturating_sub(part.end).max(part.start.saturating_sub(freed.end));
        used.find(|(part, _)| gap(part) < ALIGNMENT).map(|(_, region)| *region)
    }
}

impl Region {
    fn shares_page_with(&self, address: u64) -> bool {
        let page = match self.memory {
            Memory::Driver => return false,
            Memory::Device | Memory::Pool | Memory::Managed => PAGE,
            _ => ALIGNMENT / 2,
        };
        (self.bytes.start / page..=self.bytes.end.saturating_sub(1) / page).contains(&(address / page))
    }
}
