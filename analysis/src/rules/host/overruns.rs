//! Overruns of a suballocation that land in its live neighbour, where every byte is allocated.
//!
//! Which pointer an access was computed from is not recorded. So this goes by the bytes: one instruction starts in a
//! suballocation that a parameter points into, and its source line runs without a gap across the end, into the next. That is
//! an overrun if no parameter points into the next. If one does, a kernel may switch between the two on purpose, and it is an
//! overrun only if the kernel has no table of pointers, and stops within the first half.
//!
//! It misses an instruction that touches only the neighbour, and an overrun with a stride that skips the boundary.

use warptrace_schema::Memory;

use crate::detect::host::Footprints;
use crate::detect::questions::{Details, Questions};
use crate::detect::summary::Extent;
use crate::order::host::Launches;
use crate::rules::{At, DedupKey, Observations, Origin, out_of_bounds};
use crate::trace::LaunchId;
use crate::trace::bytes::Span;
use crate::trace::host::{AddressSpace, Lifetime, Region, pointers};

/// An instruction whose extent reaches from one suballocation into the next.
pub struct Suspect {
    launch: LaunchId,
    extent: Extent,
    home: Region,
    /// The stack that allocated the next.
    next: u32,
}

/// The instructions of a launch that the compiler has made from the same access in the source.
fn copies_of<'a>(
    footprints: &'a Footprints,
    launch: LaunchId,
    extent: &'a Extent,
) -> impl Iterator<Item = &'a Extent> {
    let site = footprints.program.site(extent.site);
    footprints.extents(launch).iter().filter(move |other| {
        let is_same_line = site.row.line != 0 && footprints.program.site(other.site).place == site.place;
        other.site == extent.site || (is_same_line && other.class == extent.class)
    })
}

fn is_parameter(footprints: &Footprints, launch: LaunchId, lifetime: &Lifetime) -> bool {
    pointers(&footprints.row(launch).params).any(|pointer| lifetime.bytes.overlaps(Span::new(pointer, 1)))
}

fn suballocation<'a>(memory: &AddressSpace<'a>, address: u64) -> Option<&'a Lifetime> {
    memory.holder(address).filter(|holder| holder.memory == Memory::Suballocation)
}

/// The suballocation among the parameters that an instruction which strays is meant for: the one that it starts or ends in,
/// or else the one in which the nearest lower copy of it starts, if that copy strays too or reaches its end.
pub fn home(
    footprints: &Footprints,
    memory: &AddressSpace,
    launch: LaunchId,
    extent: &Extent,
) -> Option<Region> {
    let passed =
        |address| suballocation(memory, address).filter(|holder| is_parameter(footprints, launch, holder));
    let of_copy = || {
        let lower = copies_of(footprints, launch, extent).filter(|copy| copy.hull.start < extent.hull.start);
        let homes =
            lower.filter_map(|copy| passed(copy.hull.start).filter(|home| home.bytes.end <= copy.hull.end));
        homes.max_by_key(|home| home.bytes.start)
    };
    let home =
        passed(extent.hull.start).or_else(|| passed(extent.hull.end.saturating_sub(1))).or_else(of_copy)?;
    Some(Region::of(footprints.tables, memory, home))
}

/// Finds the suspects of a launch, and asks for their bytes.
pub fn ask(
    footprints: &Footprints,
    memory: &AddressSpace,
    launch: LaunchId,
    questions: &mut Questions,
) -> Vec<Suspect> {
    let has_table = std::cell::LazyCell::new(|| {
        footprints.program.kernel_of(footprints.row(launch)).code.loaded_params().is_indexed()
    });
    let suspect = |extent: &Extent| {
        let home =
            suballocation(memory, extent.hull.start).filter(|home| home.bytes.end < extent.hull.end)?;
        let next = suballocation(memory, home.bytes.end)?;
        let stops_early = extent.hull.end - next.bytes.start <= next.bytes.len() / 2;
        let is_suspect = is_parameter(footprints, launch, home)
            && (!is_parameter(footprints, launch, next) || (stops_early && !*has_table));
        let next = footprints.tables.items[next.made].stack;
        is_suspect.then(|| Suspect {
            launch,
            extent: *extent,
            home: Region::of(footprints.tables, memory, home),
            next,
        })
    };
    let suspects: Vec<Suspect> = footprints.extents(launch).iter().filter_map(suspect).collect();
    for copy in suspects.iter().flat_map(|suspect| copies_of(footprints, launch, &suspect.extent)) {
        questions.about(launch, copy.site).bytes = true;
    }
    suspects
}

pub fn check(
    footprints: &Footprints,
    suspects: &[Suspect],
    details: &Details,
    observations: &mut Observations,
) {
    for Suspect { launch, extent, home, next } in suspects {
        let Some(answer) = details.get(launch) else { continue };
        let touches = |address| {
            let mut bytes =
                copies_of(footprints, *launch, extent).filter_map(|copy| answer.bytes.get(&copy.site));
            bytes.any(|bytes| bytes.overlaps(Span::new(address, 1)))
        };
        if !touches(home.bytes.end - 1) || !touches(home.bytes.end) {
            continue;
        }
        let at = At::Site(extent.site);
        let calls = [footprints.row(*launch).stack, home.made];
        observations.add(
            DedupKey::new(&out_of_bounds::RULE, at, at).called_from(calls),
            Origin::Launch(*launch),
            || {
                let actor = (if extent.class.writes() { "written here" } else { "read here" }.into(), None);
                let stray = Span { start: home.bytes.end, end: extent.hull.end };
                out_of_bounds::global(at, actor, stray, Some((home.bytes, At::Stack(home.made))))
                    .mark(At::Stack(*next), "it runs on into this allocation")
            },
        );
    }
}
