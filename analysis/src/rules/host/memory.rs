//! Checks each piece of work against the memory that is there when it is asked for, and finds what is never freed.

use std::collections::BTreeSet;

use warptrace_schema::{ApiCall, Ending, HostKind, Memory};

use super::overruns::{self, Suspect};
use crate::detect::host::Footprints;
use crate::detect::questions::Questions;
use crate::order::assumptions::{AssumptionSet, FAILED_RUN_MAY_LEAK, PADDING_IS_IGNORED};
use crate::rules::{At, DedupKey, Observations, Origin, leak, out_of_bounds, use_after_free};
use crate::trace::bytes::Span;
use crate::trace::clusters;
use crate::trace::host::{AddressSpace, Calls, End, Item, Neighbourhood, Row, Stray, Through, padded};
use crate::trace::{LaunchId, unchecked};

/// `cudaErrorIllegalAddress`.
const ILLEGAL_ADDRESS: u32 = 700;

/// Reports bytes outside every live allocation, if they must be wrong, and returns the key of that report.
pub fn report_stray(
    around: &Neighbourhood,
    at: At,
    origin: Origin,
    stray: Span,
    actor: impl FnOnce() -> out_of_bounds::Actor,
    observations: &mut Observations,
) -> Option<DedupKey> {
    match around.judge(stray) {
        Stray::Freed(region) => {
            let freed = region.freed.unwrap_or(0);
            let key = DedupKey::new(&use_after_free::RULE, at, at).called_from([around.call, freed]);
            observations.add(key, origin, || {
                use_after_free::diagnostic(
                    at,
                    actor(),
                    stray,
                    region.bytes,
                    At::Stack(region.made),
                    At::Stack(freed),
                )
            });
            Some(key)
        }
        Stray::Beyond(nearest) => {
            let made = nearest.map_or(0, |region| region.made);
            let key = DedupKey::new(&out_of_bounds::RULE, at, at).called_from([around.call, made]);
            let nearest = nearest.map(|region| (region.bytes, At::Stack(region.made)));
            observations.add(key, origin, || out_of_bounds::global(at, actor(), stray, nearest));
            Some(key)
        }
        Stray::Unknown => None,
    }
}

/// Checks the copies and memsets, and asks about the instructions that leave their allocation. Returns those that may
/// run on into another.
pub fn check_bounds(
    footprints: &Footprints,
    calls: &Calls,
    assumptions: &AssumptionSet,
    questions: &mut Questions,
    observations: &mut Observations,
) -> Vec<Suspect> {
    let mut suspects = Vec::new();
    let mut memory = footprints.lifetimes.address_space();
    let faults: Vec<&ApiCall> = calls.failures.iter().filter(|call| call.result == ILLEGAL_ADDRESS).collect();
    for (position, item) in footprints.tables.items.iter().enumerate() {
        memory.advance_to(position);
        match item.row {
            Row::Launch(index) => {
                let has_faulted = faults.iter().any(|call| call.process == item.process);
                let id = LaunchId::at(index);
                check_launch(footprints, &memory, id, has_faulted, assumptions, questions, observations);
                suspects.extend(overruns::ask(footprints, &memory, id, questions));
            }
            Row::Memcpy(_) | Row::Memset(_) => check_transfer(footprints, &memory, item, observations),
            Row::Allocation(_) | Row::Event(_) => {}
        }
    }
    suspects
}

fn check_launch(
    footprints: &Footprints,
    memory: &AddressSpace,
    id: LaunchId,
    has_faulted: bool,
    assumptions: &AssumptionSet,
    questions: &mut Questions,
    observations: &mut Observations,
) {
    let launch = &footprints.program.launches[id.index()];
    let faulted =
        has_faulted && footprints.summaries.launches[id.index()].finished_clusters < clusters(launch);
    let around = |hull| Neighbourhood::of(footprints.tables, memory, hull, &launch.params, faulted);
    for extent in footprints.extents(id).iter().filter(|extent| !memory.holds(extent.hull)) {
        let may_read_padding = !extent.class.writes()
            && footprints.program.site(extent.site).row.line == 0
            && assumptions.contains(&PADDING_IS_IGNORED);
        let first = memory.holder(extent.hull.start).filter(|first| first.memory == Memory::Suballocation);
        if may_read_padding && first.is_some_and(|first| extent.hull.end <= padded(first.bytes).end) {
            observations.caveats.assumed(&PADDING_IS_IGNORED, extent.site, 1);
            continue;
        }
        let mut around = around(extent.hull).working_on(overruns::home(footprints, memory, id, extent));
        if may_read_padding {
            around.allow_padding();
        }
        if !around.holds(extent.hull) {
            questions.about(id, extent.site).bounds = Some(around);
        }
    }
    for (bytes, through) in footprints.resources.textures(launch, memory.position()) {
        let first = Span::new(bytes.start, 1);
        if through == Through::Texture && matches!(around(first).judge(first), Stray::Freed(_)) {
            let actor = || ("read through a texture by this launch".into(), None);
            report_stray(
                &around(first),
                At::Stack(launch.stack),
                Origin::Launch(id),
                first,
                actor,
                observations,
            );
        }
    }
}

fn check_transfer(
    footprints: &Footprints,
    memory: &AddressSpace,
    item: &Item,
    observations: &mut Observations,
) {
    let tables = footprints.tables;
    for (rows, is_on_device) in tables.operands(item.row).into_iter().zip(tables.on_device(item.row)) {
        // What starts outside every allocation is a variable or an array, which the driver has checked.
        let starts_inside = memory.within(Span::new(rows.first.start, 1)).next().is_some();
        if !is_on_device || !starts_inside || memory.holds(rows.hull()) {
            continue;
        }
        let around = Neighbourhood::of(tables, memory, rows.hull(), &[], false);
        let Some(stray) = rows.spans().into_iter().find_map(|span| around.outside(span).next()) else {
            continue;
        };
        let actor =
            || (format!("{} by this call", if rows.class.writes() { "written" } else { "read" }), None);
        let at = At::Stack(item.stack);
        let key = report_stray(&around, at, Origin::Host(item.seq), stray, actor, observations);
        if let Some((key, setting)) = key.zip(tables.setting(item)) {
            observations.note_setting(key, setting);
        }
        observations.caveats.unchecked(&unchecked::UNKNOWN_MEMORY, at, key.is_none().into());
    }
}

/// Counts the pools whose suballocations are not in the trace.
pub fn count_unseen_pools(footprints: &Footprints, observations: &mut Observations) {
    for row in footprints.tables.events.iter().filter(|row| row.kind == HostKind::PoolUnseen) {
        observations.caveats.unchecked(&unchecked::UNKNOWN_TENSORS, At::Stack(row.stack), 1);
    }
}

/// Counts the copies and memsets whose bytes are not all known.
pub fn count_unchecked_transfers(footprints: &Footprints, calls: &Calls, observations: &mut Observations) {
    let tables = footprints.tables;
    for item in tables.items.iter().filter(|item| matches!(item.row, Row::Memcpy(_) | Row::Memset(_))) {
        let at = At::Stack(item.stack);
        let is_cut = tables.operands(item.row).into_iter().any(|rows| rows.is_too_long());
        observations.caveats.unchecked(&unchecked::TOO_MANY_ROWS, at, is_cut.into());
        if let Row::Memcpy(index) = item.row {
            let lacks_order = tables.memcpys[index].source_order == 0 && calls.is_in_copy_batch(item);
            let is_unknown = lacks_order || tables.has_unknown_bytes(item.row);
            observations.caveats.unchecked(&unchecked::UNKNOWN_COPY, at, is_unknown.into());
        }
    }
}

pub fn check_leaks(footprints: &Footprints, assumptions: &AssumptionSet, observations: &mut Observations) {
    let has_failed = footprints.program.trace.manifest().provenance.ending != Ending::Exit(0);
    // A pool keeps its arenas for as long as the process lives.
    let arenas = footprints.lifetimes.all().iter().filter(|lifetime| lifetime.memory == Memory::Arena);
    let arenas: BTreeSet<_> = arenas.map(|arena| (arena.process, arena.bytes)).collect();
    for lifetime in footprints.lifetimes.all().iter().filter(|it| !arenas.contains(&(it.process, it.bytes))) {
        let is_programs =
            matches!(lifetime.memory, Memory::Device | Memory::Pool | Memory::Managed | Memory::Pinned);
        if !is_programs || !matches!(lifetime.end, None | Some((End::WithContext, _))) {
            continue;
        }
        let made = &footprints.tables.items[lifetime.made];
        let at = At::Stack(made.stack);
        if has_failed && assumptions.contains(&FAILED_RUN_MAY_LEAK) {
            observations.caveats.assumed(&FAILED_RUN_MAY_LEAK, at, 1);
        } else {
            let key = DedupKey::new(&leak::RULE, at, at);
            observations.add(key, Origin::Host(made.seq), || leak::diagnostic(at, lifetime.bytes));
        }
    }
}
