//! Sums up the global accesses that one file holds of one launch.

use serde::{Deserialize, Serialize};
use warptrace_schema::Kind;

use super::in_place::{Loads, Unfinished};
use super::{Claims, HeapCall};
use crate::bounds::is_aligned;
use crate::driver::scan::Chunk;
use crate::order::host::dependent_launch::EarlyPart;
use crate::replay::silent;
use crate::rules::Observations;
use crate::trace::bytes::Span;
use crate::trace::footprint::{Class, Global, Shape};
use crate::trace::program::{Program, SiteId};

/// Between which addresses an instruction stays in one launch.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Extent {
    pub site: SiteId,
    pub class: Class,
    pub hull: Span,
    /// Whether it only ever runs before `griddepcontrol.wait`.
    pub early: bool,
    /// Whether it only ever loads what the same lanes then overwrite.
    pub in_place: bool,
}

impl Extent {
    /// Adds it to a list that is in the order of the sites.
    pub fn add_to(self, all: &mut Vec<Self>) {
        match all.binary_search_by_key(&self.site, |extent| extent.site) {
            Ok(at) => {
                let old = &mut all[at];
                (old.hull, old.early, old.in_place) =
                    (old.hull.hull(self.hull), old.early && self.early, old.in_place && self.in_place);
            }
            Err(at) => all.insert(at, self),
        }
    }

    /// Says only that a site is not in place after all.
    pub fn unmatched(site: SiteId) -> Self {
        Self { site, class: Class::Read, hull: Span::NONE, early: true, in_place: false }
    }
}

#[derive(Default)]
pub struct Sums {
    pub extents: Vec<Extent>,
    /// Of the plain writes.
    pub claims: Claims,
    pub heap: Vec<HeapCall>,
}

/// Keeps its memory from launch to launch.
#[derive(Default)]
pub struct Adder {
    sums: Sums,
    /// For each site, one more than the place of its extent.
    slots: Vec<u32>,
    steps: silent::Cache,
    writes: Vec<Global>,
    loads: Loads,
    cluster: Claims,
}

/// The extent of `new`'s site, which is `new` if there was none.
#[inline(always)]
fn extent_of<'a>(extents: &'a mut Vec<Extent>, slots: &mut [u32], new: Extent) -> &'a mut Extent {
    let slot = &mut slots[new.site as usize];
    if *slot == 0 {
        extents.push(new);
        *slot = extents.len() as u32;
    }
    &mut extents[*slot as usize - 1]
}

impl Adder {
    pub fn add(
        &mut self,
        program: &Program,
        chunk: Chunk,
        unfinished: &mut Unfinished,
        observations: &mut Observations,
    ) {
        use Kind::*;
        let (file, Self { sums, slots, steps, writes, loads, cluster }) = (chunk.file, self);
        if slots.len() < program.site_limit() {
            *slots = vec![0; program.site_limit()];
        }
        for rows in chunk.warps() {
            let (first, last) = (file.event(rows.start), file.event(rows.end - 1));
            let warp = (chunk.launch.id, first.block, first.warp);
            if first.kind != BlockEnter {
                unfinished.resume(warp, loads);
            }
            let mut early_part = EarlyPart::new(program, chunk, first);
            for (row, kind) in file.kinds(rows) {
                if !Global::may_be_in(kind) {
                    match kind {
                        Malloc | Free => sums.heap.extend(HeapCall::of(file, &file.event(row))),
                        _ => early_part.pass(kind),
                    }
                    continue;
                }
                let event = file.event(row);
                let Some(operand) = Global::of(program, &event) else { continue };
                if kind.is_global_access() {
                    is_aligned(chunk, row, (event.address, event.pattern, event.size), observations);
                } else if kind == CopyAsync {
                    is_aligned(chunk, row, (event.address2, event.pattern2, event.size), observations);
                }
                let early = early_part.includes(program, steps, &event);
                let (site, class, by_lanes) = (event.site, operand.class, operand.shape == Shape::Lanes);
                let new = Extent { site, class, hull: Span::NONE, early, in_place: true };
                let extent = extent_of(&mut sums.extents, slots, new);
                (extent.hull, extent.early) = (extent.hull.hull(operand.hull(file)), extent.early && early);
                if extent.in_place {
                    extent.in_place = class == Class::Read && by_lanes && loads.add(file, &operand, site);
                }
                if class == Class::Write {
                    writes.push(operand);
                    if by_lanes {
                        loads.overwrite(file, &operand);
                    }
                }
            }
            unfinished.suspend(warp, last.kind == BlockExit, loads, |site| {
                extent_of(&mut sums.extents, slots, Extent::unmatched(site)).in_place = false
            });
            cluster.add_warp(file, writes);
        }
        sums.claims.add_cluster(cluster);
    }

    /// What has been added since the last time.
    pub fn take(&mut self) -> Sums {
        self.sums.extents.iter().for_each(|extent| self.slots[extent.site as usize] = 0);
        self.sums.claims.settle();
        std::mem::take(&mut self.sums)
    }
}
