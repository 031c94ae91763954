//! Which memory is there when each piece of work is asked for.
//!
//! Some memory has no callback: the device heap, kernel parameters, the system's own. So a stray access
//! is reported only where it must be wrong: in freed memory, on a page that holds the program's
//! allocations, or anywhere in a launch that faulted.

use warptrace_schema::{ApiCall, Direction, Ending, Memory};

use crate::detect::questions::Questions;
use crate::detect::summary::Summaries;
use crate::rules::{At, DedupKey, Observations, Origin};
use crate::rules::{leak, out_of_bounds, use_after_free};
use crate::trace::Program;
use crate::trace::bytes::{ByteMap, ByteSet, Span};
use crate::trace::clusters;
use crate::trace::host::{Item, Row, Tables};
use crate::trace::{LaunchId, unchecked};

const PAGE: u64 = 2 << 20;
/// `cudaErrorIllegalAddress`.
const ILLEGAL_ADDRESS: u32 = 700;

#[derive(Clone, Copy)]
struct Region {
    span: Span,
    memory: Memory,
    made: u32,
    seq: u64,
    /// The stack of its free.
    freed: Option<u32>,
}

/// The allocations in and around some addresses at one moment.
pub struct Neighbourhood {
    live: ByteSet,
    /// In order. A freed region keeps the bytes that nothing has taken since.
    regions: Vec<(Span, Region)>,
    faulted: bool,
}

impl Neighbourhood {
    fn of(regions: &ByteMap<Region>, hull: Span, faulted: bool) -> Self {
        let pages = Span {
            start: hull.start / PAGE * PAGE,
            end: hull.end.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX),
        };
        let regions: Vec<_> = regions.within(pages).collect();
        Self {
            live: regions
                .iter()
                .filter(|(_, region)| region.freed.is_none())
                .map(|(span, _)| *span)
                .collect(),
            regions,
            faulted,
        }
    }

    pub fn holds(&self, span: Span) -> bool {
        self.outside(span).next().is_none()
    }

    pub fn outside(&self, span: Span) -> impl Iterator<Item = Span> {
        self.live.outside(span)
    }

    /// Reports bytes outside every live allocation, if they must be wrong, and says whether they were.
    pub fn report(
        &self,
        at: At,
        origin: Origin,
        stray: Span,
        actor: impl FnOnce() -> out_of_bounds::Actor,
        observations: &mut Observations,
    ) -> bool {
        let next = self.regions.partition_point(|(span, _)| span.end <= stray.start);
        let inside = self.regions.get(next).filter(|(span, _)| span.overlaps(stray));
        if let Some(&(_, Region { span, made, freed: Some(freed), .. })) = inside {
            observations.add(DedupKey::new(&use_after_free::RULE, at, at), origin, || {
                use_after_free::diagnostic(at, actor(), stray, span, At::Stack(made), At::Stack(freed))
            });
            return true;
        }
        let distance =
            |span: Span| stray.start.saturating_sub(span.end).max(span.start.saturating_sub(stray.end));
        let around = self.regions[next.saturating_sub(1)..].iter().take(2);
        let nearest = around
            .min_by_key(|(span, region)| (region.freed.is_some(), distance(*span)))
            .map(|(_, region)| region);
        let on_its_page = nearest.is_some_and(|region| {
            let own_pages = matches!(region.memory, Memory::Device | Memory::Pool | Memory::Managed);
            let page = if own_pages { PAGE } else { 256 };
            region.memory != Memory::Driver
                && (region.span.start / page..=region.span.end.saturating_sub(1) / page)
                    .contains(&(stray.start / page))
        });
        if on_its_page || self.faulted {
            let nearest = nearest.map(|region| (region.span, At::Stack(region.made)));
            observations.add(DedupKey::new(&out_of_bounds::RULE, at, at), origin, || {
                out_of_bounds::global(at, actor(), stray, nearest)
            });
        }
        on_its_page || self.faulted
    }
}

#[allow(clippy::too_many_arguments)]
pub fn check(
    rules: &crate::RuleSet,
    program: &Program,
    tables: &Tables,
    failures: &[ApiCall],
    items: &[Item],
    summaries: &Summaries,
    questions: &mut Questions,
    observations: &mut Observations,
) {
    let mut regions = ByteMap::<Region>::default();
    let checks_bounds = rules.contains(&out_of_bounds::RULE) || rules.contains(&use_after_free::RULE);
    let faulted =
        failures.iter().any(|call| call.process == items[0].process && call.result == ILLEGAL_ADDRESS);
    let region = |item: &Item, index: usize| {
        let allocation = &tables.allocations[index];
        Region {
            span: Span::new(allocation.address, allocation.size),
            memory: allocation.memory,
            made: item.stack,
            seq: item.seq,
            freed: None,
        }
    };
    // A module's variables are listed only after its first launch.
    let variables = items.iter().filter_map(|item| match item.row {
        Row::Allocation(index) if tables.allocations[index].memory == Memory::Module => {
            Some((item.call, region(item, index)))
        }
        _ => None,
    });
    let mut variables = variables.peekable();

    for item in items {
        while let Some((_, variable)) = variables.next_if(|(call, _)| *call <= item.seq) {
            regions.set(variable.span, variable);
        }
        let is_inside = |hull: Span| {
            hull.is_empty()
                || regions
                    .within(hull)
                    .next()
                    .is_some_and(|(part, region)| part == hull && region.freed.is_none())
        };
        match item.row {
            Row::Allocation(index) if tables.allocations[index].freed => {
                let freed =
                    Span::new(tables.allocations[index].address, tables.allocations[index].size.max(1));
                for (_, old) in
                    regions.within(freed).filter(|(_, old)| old.freed.is_none()).collect::<Vec<_>>()
                {
                    regions.set(old.span, Region { freed: Some(item.stack), ..old });
                }
            }
            Row::Allocation(index) => regions.set(region(item, index).span, region(item, index)),
            Row::Launch(index) if checks_bounds => {
                let summary = &summaries.launches[index];
                let faulted = faulted && summary.finished_clusters < clusters(&program.launches[index]);
                for extent in summary.extents.iter().filter(|extent| !is_inside(extent.hull)) {
                    let around = Neighbourhood::of(&regions, extent.hull, faulted);
                    if !around.holds(extent.hull) {
                        questions.about(LaunchId::at(index), extent.site).bounds = Some(around);
                    }
                }
            }
            Row::Memcpy(_) | Row::Memset(_) => {
                let is_cut = tables.operands(item.row).into_iter().any(|rows| rows.is_too_long());
                observations.caveats.unchecked(
                    &unchecked::TOO_MANY_ROWS,
                    At::Stack(item.stack),
                    is_cut.into(),
                );
                let on_device = match if let Row::Memcpy(index) = item.row {
                    tables.memcpys[index].direction
                } else {
                    Direction::DeviceToDevice
                } {
                    Direction::DeviceToDevice => [true, true],
                    Direction::HostToDevice => [false, true],
                    Direction::DeviceToHost => [true, false],
                    Direction::HostToHost | Direction::Unknown => [false, false],
                };
                for (rows, _) in tables
                    .operands(item.row)
                    .into_iter()
                    .zip(on_device)
                    .filter(|(rows, on_device)| *on_device && !is_inside(rows.hull()))
                {
                    let around = Neighbourhood::of(&regions, rows.hull(), false);
                    // What starts outside every allocation may be a variable or an array, which the driver has checked.
                    let stray = rows.spans().into_iter().find_map(|span| around.outside(span).next());
                    let actor = || {
                        (
                            format!("{} by this call", if rows.class.writes() { "written" } else { "read" }),
                            None,
                        )
                    };
                    if let Some(stray) =
                        stray.filter(|_| regions.within(Span::new(rows.first.start, 1)).next().is_some())
                    {
                        around.report(
                            At::Stack(item.stack),
                            Origin::Host(item.seq),
                            stray,
                            actor,
                            observations,
                        );
                    }
                }
            }
            Row::Event(index) if tables.events[index].kind == warptrace_schema::HostKind::ContextDestroy => {
                report_leaks(program, &std::mem::take(&mut regions), observations);
            }
            _ => {}
        }
    }
    report_leaks(program, &regions, observations);
}

fn report_leaks(program: &Program, regions: &ByteMap<Region>, observations: &mut Observations) {
    if program.trace.manifest().provenance.ending != Ending::Exit(0) {
        return;
    }
    let is_programs = |region: &Region| {
        matches!(region.memory, Memory::Device | Memory::Pool | Memory::Managed | Memory::Pinned)
    };
    for (_, region) in regions
        .within(Span { start: 0, end: u64::MAX })
        .filter(|(_, region)| region.freed.is_none() && is_programs(region))
    {
        let at = At::Stack(region.made);
        observations.add(DedupKey::new(&leak::RULE, at, at), Origin::Host(region.seq), || {
            leak::diagnostic(at, region.span)
        });
    }
}
