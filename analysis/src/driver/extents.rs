//! Sums up the global accesses that one file holds of one launch.

use crate::detect::overlaps::OverlapFinder;
use crate::detect::summary::Extent;
use crate::order::host::dependent_launch::{EarlyParts, GridUse};
use crate::rules::Observations;
use crate::rules::bounds::check_alignment;
use crate::shortcuts::in_place_loads::{Loads, SuspendedLoads};
use crate::trace::bytes::Span;
use crate::trace::heap::HeapCall;
use crate::trace::{Chunk, Class, File, LaunchId, Row, Space};

#[derive(Default)]
pub struct FileSummary {
    pub extents: Vec<Extent>,
    /// Of the plain writes.
    pub writes: OverlapFinder,
    pub grid: GridUse,
    pub heap: Vec<HeapCall>,
}

/// What is carried from one file of a series to the next.
#[derive(Default)]
pub struct Carried {
    pub loads: SuspendedLoads,
    pub early: EarlyParts,
}

/// Keeps its memory from launch to launch.
#[derive(Default)]
pub struct SummaryBuilder {
    summary: FileSummary,
    /// For each site, one more than the place of its extent.
    slots: Vec<u32>,
    loads: Loads,
    cluster: OverlapFinder,
}

/// The extent of `new`'s site, which is `new` if there was none.
#[inline(always)]
fn extent_of<'a>(extents: &'a mut Vec<Extent>, slots: &mut [u32], new: Extent) -> &'a mut Extent {
    let slot = &mut slots[new.site.0 as usize];
    if *slot == 0 {
        extents.push(new);
        *slot = extents.len() as u32;
    }
    &mut extents[*slot as usize - 1]
}

/// Adds a bulk or tensor copy, or a call to the device's heap.
#[inline(never)]
fn add_rare(
    file: &File,
    row: Row,
    summary: &mut FileSummary,
    slots: &mut [u32],
    cluster: &mut OverlapFinder,
) {
    let Some(operand) = row.global_operand() else { return HeapCall::collect(&row, file, &mut summary.heap) };
    let class = operand.class();
    let new = Extent { site: row.site(), class, hull: Span::NONE, in_place: false };
    let extent = extent_of(&mut summary.extents, slots, new);
    extent.hull = extent.hull.hull(operand.footprint.hull(file));
    if class == Class::Write {
        cluster.claim(file, &row, &operand);
    }
}

impl SummaryBuilder {
    /// `finds_in_place` says whether to look for loads that their own lanes then overwrite.
    pub fn add(
        &mut self,
        chunk: Chunk,
        carried: &mut Carried,
        finds_in_place: bool,
        observations: &mut Observations,
    ) {
        let Self { summary, slots, loads, cluster } = self;
        let file = chunk.file;
        if slots.len() < chunk.program.site_limit() {
            slots.resize(chunk.program.site_limit(), 0);
        }
        if let Some(grid) = carried.early.follow(chunk) {
            summary.grid.add(grid);
        }
        for rows in chunk.warps() {
            let warp = (LaunchId::of(chunk.geometry.launch), chunk.geometry.cluster, rows.warp);
            if !rows.begins() {
                carried.loads.resume(warp, loads);
            }
            for row in rows.on_global_memory() {
                let Some((class, lanes)) = row.global_lanes() else {
                    add_rare(file, row, summary, slots, cluster);
                    continue;
                };
                let site = row.site();
                let new = Extent { site, class, hull: Span::NONE, in_place: finds_in_place };
                let extent = extent_of(&mut summary.extents, slots, new);
                extent.hull = extent.hull.hull(lanes.hull(file));
                check_alignment(chunk, rows.warp, site, (Space::Global, lanes), observations);
                if extent.in_place {
                    extent.in_place =
                        class == Class::Read && row.is_plain_access() && loads.add(file, lanes, site);
                }
                if class == Class::Write {
                    loads.overwrite(file, lanes);
                    cluster.claim_for_lanes(lanes, class);
                }
            }
            carried.loads.suspend(warp, rows.ends_in_exit(), loads, |site| {
                extent_of(&mut summary.extents, slots, Extent::unmatched(site)).in_place = false
            });
            cluster.end_warp(file);
        }
        summary.writes.add_cluster(cluster);
    }

    /// What has been added since the last time.
    pub fn take(&mut self) -> FileSummary {
        self.summary.extents.iter().for_each(|extent| self.slots[extent.site.0 as usize] = 0);
        self.summary.writes.settle();
        std::mem::take(&mut self.summary)
    }
}
