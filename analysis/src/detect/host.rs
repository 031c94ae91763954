//! Unordered work whose bytes conflict.
//!
//! The same sweep runs twice. First each instruction stands for all the bytes of its extent, which
//! finds the launches worth a closer look; then for the bytes that it really touched.

use crate::detect::questions::{Details, Questions};
use crate::detect::summary::Extent;
use crate::detect::summary::Summaries;
use crate::order::host::{Name, Order, Step, Work};
use crate::rules::stream_race::Side;
use crate::rules::{self, At, DedupKey, Observations, Origin};
use crate::rules::{free_while_in_use, stream_race};
use crate::trace::Class;
use crate::trace::LaunchId;
use crate::trace::bytes::{ByteMap, ByteSet, Span};
use crate::trace::host::{Item, Row, Tables};
use crate::trace::{Program, SiteId};

/// Some bytes that a step touches, and the instruction if it is a launch.
type Use = (Span, Class, Option<SiteId>);

/// Marks steps, and with one step all the earlier ones of a chain that it does not know of.
struct Marks {
    marked: Vec<bool>,
    /// For each chain, the steps so far that are not marked.
    unmarked: Vec<Vec<usize>>,
}

impl Marks {
    fn new(steps: &[Step]) -> Self {
        Self {
            marked: vec![false; steps.len()],
            unmarked: vec![Vec::new(); steps.last().map_or(0, |last| last.clock.len())],
        }
    }

    fn mark(&mut self, steps: &[Step], step: usize, chain: usize) {
        self.marked[step] = true;
        while let Some(earlier) =
            self.unmarked[chain].pop_if(|earlier| steps[*earlier].clock[chain] > steps[step].clock[chain])
        {
            self.marked[earlier] = true;
        }
    }
}

/// Which steps are unordered with any other.
fn concurrent(steps: &[Step]) -> Vec<bool> {
    let mut marks = Marks::new(steps);
    let mut lengths = vec![0; marks.unmarked.len()];
    for (index, step) in steps.iter().enumerate() {
        (0..step.clock.len())
            .filter(|&chain| step.clock[chain] < lengths[chain])
            .for_each(|chain| marks.mark(steps, index, chain));
        lengths[step.chain] += 1;
        marks.unmarked[step.chain].push(index);
    }
    marks.marked
}

/// Gives `conflict` each use, with the latest conflicting use of each other chain that it does not know of.
fn sweep(
    steps: &[Step],
    mut uses: impl FnMut(usize) -> Vec<Use>,
    mut conflict: impl FnMut((usize, Use), (usize, Use)),
) {
    let mut latest = Vec::<(u32, [ByteMap<(usize, Option<SiteId>)>; 4])>::new();
    for (index, step) in steps.iter().enumerate() {
        let uses = uses(index);
        latest.resize_with(step.clock.len(), Default::default);
        for (chain, (_, maps)) in
            latest.iter().enumerate().filter(|(chain, (length, _))| *length > step.clock[*chain])
        {
            for (&(span, class, site), rival) in
                uses.iter().flat_map(|own| Class::ALL.map(|rival| (own, rival)))
            {
                for (common, (earlier, their_site)) in
                    maps[rival as usize].within(if rival.conflicts(class) { span } else { Span::NONE })
                {
                    if steps[earlier].clock[chain] > step.clock[chain] {
                        conflict((earlier, (common, rival, their_site)), (index, (common, class, site)));
                    }
                }
            }
        }
        let (length, maps) = &mut latest[step.chain];
        *length = if uses.is_empty() { *length } else { step.clock[step.chain] };
        uses.into_iter().for_each(|(span, class, site)| maps[class as usize].set(span, (index, site)));
    }
}

fn extents<'a>(summaries: &'a Summaries, work: &Work) -> impl Iterator<Item = &'a Extent> {
    let extents =
        if let Row::Launch(index) = work.item.row { &summaries.launches[index].extents[..] } else { &[] };
    let early = work.early;
    extents.iter().filter(move |extent| early.is_none_or(|early| early == extent.early))
}

/// What a step that is no launch touches. Pageable memory is the host's affair.
fn host_uses(tables: &Tables, work: &Work, exact: bool) -> Vec<Use> {
    let operands =
        tables.operands(work.item.row).into_iter().zip(work.reachable).filter(|(_, reachable)| *reachable);
    let spans = operands.flat_map(|(rows, _)| {
        if exact { rows.spans() } else { vec![rows.hull()] }
            .into_iter()
            .map(move |span| (span, rows.class, None))
    });
    spans.chain((!work.span.is_empty()).then_some((work.span, Class::Write, None))).collect()
}

fn is_wanted(rules: &crate::RuleSet) -> bool {
    rules.contains(&stream_race::RULE) || rules.contains(&free_while_in_use::RULE)
}

pub fn ask(
    rules: &crate::RuleSet,
    _program: &Program,
    tables: &Tables,
    order: &Order,
    summaries: &Summaries,
    questions: &mut Questions,
) {
    let steps = &order.steps[..if is_wanted(rules) { order.steps.len() } else { 0 }];
    let (concurrent, mut overlaps, mut disputed) = (concurrent(steps), Vec::new(), Vec::new());
    let uses = |index: usize| match &steps[index].work {
        _ if !concurrent[index] => Vec::new(),
        work => extents(summaries, work)
            .map(|extent| (extent.hull, extent.class, Some(extent.site)))
            .chain(host_uses(tables, work, false))
            .collect(),
    };
    sweep(steps, uses, |(earlier, (span, ..)), (later, _)| {
        overlaps.push((later, steps[earlier].chain));
        disputed.push(span);
    });
    // An earlier step of the chain may hide behind the latest one's extent.
    let (mut marks, disputed, mut overlaps) =
        (Marks::new(steps), ByteSet::from_iter(disputed), overlaps.into_iter().peekable());
    for (index, step) in steps.iter().enumerate() {
        while let Some((_, chain)) = overlaps.next_if(|overlap| overlap.0 == index) {
            marks.mark(steps, index, chain);
        }
        marks.unmarked[step.chain].push(index);
    }
    for (step, _) in steps.iter().zip(marks.marked).filter(|(_, marked)| *marked) {
        let Row::Launch(launch) = step.work.item.row else { continue };
        for extent in extents(summaries, &step.work).filter(|extent| disputed.overlaps(extent.hull)) {
            questions.about(LaunchId::at(launch), extent.site).bytes = true;
        }
    }
}

pub fn check(
    rules: &crate::RuleSet,
    program: &Program,
    tables: &Tables,
    order: &Order,
    summaries: &Summaries,
    details: &Details,
    observations: &mut Observations,
) {
    let steps = &order.steps[..if is_wanted(rules) { order.steps.len() } else { 0 }];
    let concurrent = concurrent(steps);
    let uses = |index: usize| match steps[index].work {
        _ if !concurrent[index] => Vec::new(),
        ref work @ Work { item: Item { row: Row::Launch(launch), .. }, .. } => {
            let bytes = |extent: &Extent| {
                details
                    .get(&LaunchId::at(launch))
                    .and_then(|answer| answer.bytes.get(&extent.site))
                    .map_or(&[][..], ByteSet::spans)
            };
            extents(summaries, work)
                .flat_map(|extent| bytes(extent).iter().map(|&span| (span, extent.class, Some(extent.site))))
                .collect()
        }
        ref work => host_uses(tables, work, true),
    };
    let (mut reported, mut current) = (Vec::new(), 0);
    sweep(steps, uses, |earlier, later| {
        let works = [earlier.0, later.0].map(|index| &steps[index].work);
        let [first, second] = [(works[0], earlier.1), (works[1], later.1)]
            .map(|(work, (_, _, site))| site.map_or(At::Stack(work.item.stack), At::Site));
        let frees = works.iter().position(
            |work| matches!(work.item.row, Row::Allocation(index) if tables.allocations[index].freed),
        );
        let key = DedupKey::new(
            if frees.is_some() { &free_while_in_use::RULE } else { &stream_race::RULE },
            first,
            second,
        );
        if std::mem::replace(&mut current, later.0) != later.0 {
            reported.clear();
        }
        if reported.contains(&key) || talk_through_memory(program, summaries, works) {
            return;
        }
        reported.push(key);
        let launch = works.iter().rev().find_map(|work| {
            if let Row::Launch(index) = work.item.row { Some(LaunchId::at(index)) } else { None }
        });
        observations.add(key, launch.map_or(Origin::Host(works[1].item.seq), Origin::Launch), || {
            let sides =
                [side(program, tables, works[0], earlier.1), side(program, tables, works[1], later.1)];
            match frees {
                Some(index) => free_while_in_use::diagnostic(&sides[index], &sides[1 - index], later.1.0),
                None => stream_race::diagnostic(&sides, later.1.0, works[1].early == Some(true)),
            }
        });
    });
}

/// Whether two launches have fences and share a flag, by which they may order each other.
fn talk_through_memory(program: &Program, summaries: &Summaries, works: [&Work; 2]) -> bool {
    let [Row::Launch(a), Row::Launch(b)] = works.map(|work| work.item.row) else { return false };
    let strong =
        |launch: usize| summaries.launches[launch].extents.iter().filter(|extent| extent.class.is_strong());
    [a, b].iter().any(|&launch| program.kernel_of(&program.launches[launch]).features.fences)
        && strong(a).any(|ours| {
            strong(b).any(|theirs| {
                ours.hull.overlaps(theirs.hull) && (ours.class.writes() || theirs.class.writes())
            })
        })
}

fn side(program: &Program, tables: &Tables, work: &Work, (_, class, site): Use) -> Side {
    let what = match work.item.row {
        Row::Launch(index) => format!(
            "launch {index} of {}",
            crate::trace::short_name(&program.kernel_of(&program.launches[index]).name)
        ),
        Row::Memcpy(_) => "a copy".into(),
        Row::Memset(_) => "a memset".into(),
        Row::Allocation(index) if tables.allocations[index].freed => "the free".into(),
        Row::Allocation(_) | Row::Event(_) => "the allocation".into(),
    };
    let stream = match work.stream {
        Name::Legacy => "the legacy default stream".into(),
        Name::PerThread => format!("a per-thread default stream ({:#x})", work.item.stream),
        Name::Made { number, blocking } => {
            format!("stream {number}{}", if blocking { "" } else { " (non-blocking)" })
        }
    };
    let launch = if let Row::Launch(index) = work.item.row { Some(LaunchId::at(index)) } else { None };
    Side {
        what,
        stream,
        graph_launch: (work.item.node != 0).then_some(work.item.call),
        work: rules::Work { process: work.item.process, seq: work.item.seq, launch },
        stack: work.item.stack,
        site,
        writes: class.writes(),
    }
}
