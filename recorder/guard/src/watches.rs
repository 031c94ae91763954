//! Which pages are closed, and when the guard gives up on one.
//!
//! Stepping over an access takes some microseconds, and a correct program can make millions beside the GPU's bytes. So the
//! process has a budget of steps. A new watch may use half of what is left, and a few in any case. Then it opens the pages
//! that are touched, twice as many each time, until the same bytes are given to the GPU again.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::memory::{Area, PAGE, Rights, pages_around};
use crate::{Access, Bytes, Use, Work, common, overlap};

const BUDGET: u32 = 1 << 14;
/// Enough to tell a polling loop from a single read.
const FEW_STEPS: u32 = 5;
/// Each change looks at every watch. The oldest give way to keep that short.
const MOST_WATCHES: usize = 256;

static ANY: AtomicBool = AtomicBool::new(false);

pub fn any() -> bool {
    ANY.load(Relaxed)
}

struct Watch {
    work: Work,
    used: Use,
    area: Area,
    /// The parts of its area that it has given up.
    opened: Vec<Bytes>,
    steps_left: u32,
}

#[derive(Default)]
pub struct Watches {
    all: Vec<Watch>,
    /// Bytes that stay open for an instruction or a call that is under way.
    loans: Vec<Bytes>,
    /// Bytes that stay open until they are freed.
    spared: Vec<Bytes>,
    steps_taken: u32,
    is_stopped: bool,
    /// The address of the latest fault, and how many in a row have had it.
    latest: (u64, u32),
    /// Counts the changes of any page's rights.
    pub generation: u64,
    /// Counts the watches that have begun.
    pub begun: u64,
}

/// What becomes of a page after a fault.
#[derive(Clone, Copy, PartialEq)]
pub enum Passage {
    /// It is lent for one instruction.
    Step,
    /// It is opened.
    Open,
    /// It is never closed again.
    Spare,
}

impl Watch {
    fn rights_at(&self, address: u64) -> Rights {
        if !self.area.pages.contains(&address) || self.opened.iter().any(|part| part.contains(&address)) {
            Rights::All
        } else if matches!(self.used, Use::Reads(_)) && !self.area.is_managed {
            Rights::Read
        } else {
            Rights::Nothing
        }
    }

    fn forbids(&self, access: &Access) -> bool {
        self.rights_at(access.bytes.start) < if access.writes { Rights::All } else { Rights::Read }
    }

    fn conflicts(&self, access: &Access) -> bool {
        overlap(self.used.bytes(), &access.bytes) && (access.writes || !matches!(self.used, Use::Reads(_)))
    }
}

impl Watches {
    /// Says whether all the bytes of this use and of the earlier ones are watched.
    pub fn add(&mut self, work: Work, used: Use, area: Area) -> bool {
        if self.is_stopped {
            return false;
        }
        self.begun += 1;
        let steps_left = (BUDGET.saturating_sub(self.steps_taken) / 2).max(FEW_STEPS);
        let mut is_whole = common(&area.pages, used.bytes()) == *used.bytes()
            && self.spared.iter().all(|bytes| area.part(bytes).pages.is_empty());
        let watch = Watch { work, used, area: area.clone(), opened: Vec::new(), steps_left };
        let same = self.all.iter_mut().find(|old| old.work.stream == work.stream && old.used == watch.used);
        if let Some(old) = same {
            // Later work on a stream is over only once the earlier is.
            if std::mem::replace(old, watch).opened.is_empty() {
                return is_whole;
            }
        } else {
            self.all.push(watch);
            ANY.store(true, Relaxed);
        }
        if self.all.len() > MOST_WATCHES {
            let oldest = self.all.remove(0);
            self.refresh(&oldest.area);
            is_whole = false;
        }
        self.refresh(&area) && is_whole
    }

    pub fn release(&mut self, is_over: impl Fn(&Work) -> bool) {
        self.remove(|watch| is_over(&watch.work));
    }

    /// Ends all watches and refuses new ones. Says whether there were any.
    pub fn stop(&mut self) -> bool {
        let had_any = !self.all.is_empty();
        self.is_stopped = true;
        self.release(|_| true);
        had_any
    }

    /// Ends the watches that lie within memory that is being freed.
    pub fn forget(&mut self, freed: &Bytes) {
        self.spared.retain(|bytes| !overlap(bytes, freed));
        self.remove(|watch| {
            let bytes = watch.used.bytes();
            if watch.area.is_managed { common(bytes, freed) == *bytes } else { overlap(bytes, freed) }
        });
    }

    fn remove(&mut self, is_ended: impl Fn(&Watch) -> bool) {
        let mut areas: Vec<Area> =
            self.all.extract_if(.., |watch| is_ended(watch)).map(|watch| watch.area).collect();
        areas.dedup();
        areas.iter().for_each(|area| _ = self.refresh(area));
        ANY.store(!self.all.is_empty(), Relaxed);
    }

    /// Whether work may be using an access's bytes, so that the two conflict.
    pub fn conflict_with(&self, access: &Access) -> bool {
        self.all.iter().any(|watch| watch.conflicts(access))
    }

    /// Lets a faulting access through, no more narrowly than `wanted`. There is no passage if no watch closes its page.
    pub fn pass(&mut self, access: &Access, wanted: Passage) -> Option<Passage> {
        let address = access.bytes.start;
        let fewest = self.all.iter().filter(|watch| watch.forbids(access)).map(|it| it.steps_left).min()?;
        // A loan ends, so it does not do for a page that must stay open.
        let loans = self.loans.iter().filter(|_| wanted != Passage::Spare);
        if loans.chain(&self.spared).any(|bytes| self.keeps_open(bytes, address)) {
            return None;
        }
        self.latest = (address, if self.latest.0 == address { self.latest.1 + 1 } else { 0 });
        let is_tired = fewest == 0 || self.latest.1 > FEW_STEPS;
        let passage = if wanted == Passage::Step && is_tired { Passage::Open } else { wanted };
        let mut changed = access.bytes.clone();
        for watch in self.all.iter_mut().filter(|watch| watch.forbids(access)) {
            if passage == Passage::Open {
                let run = address..address.saturating_add(1 + ((PAGE << watch.opened.len().min(32)) - PAGE));
                changed.end = changed.end.max(run.end);
                watch.opened.push(watch.area.part(&run).pages);
            } else if watch.conflicts(access) && !matches!(watch.used, Use::Reaches(_)) {
                // One access to a copy's own bytes says nearly all.
                watch.steps_left = watch.steps_left.min(FEW_STEPS).saturating_sub(1);
            } else {
                watch.steps_left = watch.steps_left.saturating_sub(1);
            }
        }
        match passage {
            Passage::Step => {
                self.steps_taken = self.steps_taken.saturating_add(1);
                self.loans.push(access.bytes.clone());
            }
            Passage::Open => self.latest = (0, 0),
            Passage::Spare => self.spared.push(access.bytes.clone()),
        }
        self.refresh_around(&changed);
        Some(passage)
    }

    /// Whether opening `bytes` opens an address too.
    fn keeps_open(&self, bytes: &Bytes, address: u64) -> bool {
        self.all.iter().any(|watch| watch.area.part(bytes).pages.contains(&address))
    }

    /// Keeps the page of these bytes open until they are freed. Says whether a watch loses it.
    pub fn spare(&mut self, bytes: Bytes) -> bool {
        if self.spared.contains(&bytes) {
            return false;
        }
        self.spared.push(bytes.clone());
        self.refresh_around(&bytes);
        self.keeps_open(&bytes, bytes.start)
    }

    pub fn lend(&mut self, bytes: Bytes) {
        self.loans.push(bytes.clone());
        self.refresh_around(&bytes);
    }

    pub fn take_back(&mut self, bytes: &Bytes) {
        if let Some(at) = self.loans.iter().position(|loan| loan == bytes) {
            self.loans.swap_remove(at);
            self.refresh_around(bytes);
        }
    }

    fn refresh_around(&mut self, bytes: &Bytes) {
        let parts = self.all.iter().map(|watch| watch.area.part(bytes));
        let mut areas: Vec<Area> = parts.filter(|area| !area.pages.is_empty()).collect();
        areas.sort_unstable_by_key(|area| (area.pages.start, area.pages.end));
        areas.dedup();
        areas.iter().for_each(|area| _ = self.refresh(area));
    }

    /// Gives an area's pages the rights that the watches and loans now leave them, and says whether that worked.
    fn refresh(&mut self, area: &Area) -> bool {
        self.generation += 1;
        let watches: Vec<&Watch> =
            self.all.iter().filter(|it| overlap(&it.area.pages, &area.pages)).collect();
        let open: Vec<Bytes> =
            self.loans.iter().chain(&self.spared).map(|bytes| area.part(bytes).pages).collect();
        let parts = watches.iter().flat_map(|watch| watch.opened.iter().chain([&watch.area.pages]));
        let ends =
            parts.chain(&open).chain([&area.pages]).map(pages_around).flat_map(|it| [it.start, it.end]);
        let mut ends: Vec<u64> =
            ends.filter(|end| (area.pages.start..=area.pages.end).contains(end)).collect();
        ends.sort_unstable();
        ends.dedup();
        let mut has_worked = true;
        for &[start, end] in ends.array_windows() {
            let rights = if open.iter().any(|pages| pages.contains(&start)) {
                Rights::All
            } else {
                watches.iter().map(|watch| watch.rights_at(start)).min().unwrap_or(Rights::All)
            };
            has_worked &= Area { pages: start..end, ..*area }.protect(rights);
        }
        has_worked
    }
}
