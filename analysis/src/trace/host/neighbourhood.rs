//! The allocations around some addresses at one moment, and what they make of bytes that none of them holds.
//!
//! Some memory has no callback: the device heap, kernel parameters, the system's own. So such bytes are wrong only
//! where they must be: in freed memory, in an arena, on a page that holds the program's allocations, or anywhere in a launch that
//! faulted.

use warptrace_schema::Memory;

use super::{AddressSpace, Lifetime, Tables, pointers};
use crate::trace::bytes::{ByteSet, Span};

const PAGE: u64 = 2 << 20;
/// Allocations of device memory start at multiples of this, and those of other sorts at multiples of its half.
const ALIGNMENT: u64 = 512;

/// An allocation's bytes, and those after them that no other can start in.
pub fn padded(bytes: Span) -> Span {
    Span { start: bytes.start, end: bytes.end.checked_next_multiple_of(ALIGNMENT).unwrap_or(u64::MAX) }
}

/// An allocation, with the stacks of its calls.
#[derive(Clone, Copy)]
pub struct Region {
    pub bytes: Span,
    pub memory: Memory,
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
    /// The bytes of arenas that were never handed out.
    vacant: ByteSet,
    /// The bytes after suballocations that the instruction is allowed to read.
    padding: ByteSet,
    /// The suballocation that the instruction is known to work on.
    home: Option<Region>,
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
        let (vacant, held): (Vec<_>, Vec<_>) =
            memory.within(pages).partition(|(_, lifetime)| lifetime.memory == Memory::Arena);
        let regions: Vec<(Span, Region)> =
            held.into_iter().map(|(part, lifetime)| (part, Region::of(tables, memory, lifetime))).collect();
        let is_freed = |&word: &u64| {
            memory.within(Span::new(word, 1)).any(|(_, lifetime)| !lifetime.is_live_at(memory.position()))
        };
        Self {
            live: regions
                .iter()
                .filter(|(_, region)| region.freed.is_none())
                .map(|(part, _)| *part)
                .collect(),
            regions,
            vacant: vacant.into_iter().map(|(part, _)| part).collect(),
            padding: ByteSet::default(),
            home: None,
            hull,
            dangling: pointers(params).filter(is_freed).collect(),
            faulted,
            call: tables.items[memory.position()].stack,
        }
    }

    /// Says which suballocation the instruction works on, so that what it touches around that is an overrun.
    pub fn working_on(self, home: Option<Region>) -> Self {
        Self { home, ..self }
    }

    pub fn allow_padding(&mut self) {
        let live =
            self.regions.iter().map(|(_, region)| region).filter(|region| region.is_live_suballocation());
        self.padding = live.map(|region| padded(region.bytes)).collect();
    }

    pub fn is_allowed_padding(&self, stray: Span) -> bool {
        self.padding.outside(stray).next().is_none()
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
        if self.vacant.overlaps(stray) {
            Stray::Beyond(self.home.or(nearest.filter(|region| region.freed.is_none())))
        } else if self.faulted || nearest.is_some_and(|region| region.shares_page_with(stray.start)) {
            Stray::Beyond(nearest)
        } else {
            Stray::Unknown
        }
    }

    /// The live allocation from which an instruction has run on into the freed region at `index`: one that it uses too,
    /// and that lies right beside that region, when no parameter points into the region.
    fn overrun_into(&self, index: usize) -> Option<Region> {
        let (freed, region) = self.regions[index];
        if self.dangling.iter().any(|&word| freed.overlaps(Span::new(word, 1))) {
            return None;
        }
        // What is left of a freed suballocation behind a newer one is the newer one's padding.
        let before = index.checked_sub(1).map(|before| self.regions[before].1);
        let newer = before.filter(|before| {
            before.is_live_suballocation()
                && before.bytes.overlaps(region.bytes)
                && before.bytes.end == freed.start
        });
        if let Some(home) = self.home.or(newer) {
            return Some(home);
        }
        let beside = self.regions[index.saturating_sub(1)..].iter().take(3);
        let mut used = beside.filter(|(part, region)| region.freed.is_none() && part.overlaps(self.hull));
        let gap =
            |part: &Span| freed.start.saturating_sub(part.end).max(part.start.saturating_sub(freed.end));
        used.find(|(part, _)| gap(part) < ALIGNMENT).map(|(_, region)| *region)
    }
}

impl Region {
    /// As it is now.
    pub fn of(tables: &Tables, memory: &AddressSpace, lifetime: &Lifetime) -> Self {
        let stack = |position: usize| tables.items[position].stack;
        let end = if lifetime.is_live_at(memory.position()) { None } else { lifetime.end };
        Self {
            bytes: lifetime.bytes,
            memory: lifetime.memory,
            made: stack(lifetime.made),
            freed: end.map(|(_, position)| stack(position)),
        }
    }

    fn is_live_suballocation(&self) -> bool {
        self.memory == Memory::Suballocation && self.freed.is_none()
    }

    fn shares_page_with(&self, address: u64) -> bool {
        let page = match self.memory {
            Memory::Driver => return false,
            Memory::Device | Memory::Pool | Memory::Managed | Memory::Suballocation => PAGE,
            _ => ALIGNMENT / 2,
        };
        (self.bytes.start / page..=self.bytes.end.saturating_sub(1) / page).contains(&(address / page))
    }
}
