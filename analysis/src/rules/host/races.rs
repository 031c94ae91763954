//! Puts conflicts between the host's work into words.

use std::collections::BTreeSet;

use warptrace_schema::{Frame, Result};

use crate::detect::host::{self as detect, Conflict, Source};
use crate::order::host::{Order, Part, StreamName};
use crate::rules::stream_race::{self, Cause, Side};
use crate::rules::{DedupKey, Observations, Origin, Work, free_while_in_use};
use crate::trace::Program;
use crate::trace::host::{Row, Tables, Through};
use crate::trace::telling_name;

pub fn report(
    program: &Program,
    tables: &Tables,
    order: &Order,
    races: &[Conflict],
    observations: &mut Observations,
) -> Result<()> {
    if races.is_empty() {
        return Ok(());
    }
    let mut in_pytorch = BTreeSet::new();
    let mut with_lines = BTreeSet::new();
    program.trace.visit(|frame: Frame| {
        if frame.object.contains("/libtorch_") || frame.object.contains("/libc10") {
            in_pytorch.insert(frame.stack);
        }
        if frame.line != 0 {
            with_lines.insert(frame.stack);
        }
    })?;
    // A library's workers share a loop with the thread that has the program's line.
    let has_line = |race: &Conflict| with_lines.contains(&order.step(race.later.step).item.stack);
    let met_at_a_line: BTreeSet<_> = races
        .iter()
        .filter(|race| race.later.source == Source::Cpu && has_line(race))
        .map(|race| race.earlier.step)
        .collect();
    // An instance is a piece of work that meets a cause, with however many of its parts and earlier steps.
    let mut counted = BTreeSet::new();
    for (index, race) in races.iter().enumerate() {
        // A free that overtakes a use overtakes the allocation too, which needs no finding of its own.
        let beside = || races[index.saturating_sub(1)..].iter().take(3);
        if (race.earlier.source, race.later.source) == (Source::Allocation, Source::Free)
            && beside().any(|other| other.later == race.later && other.earlier.source != Source::Allocation)
        {
            continue;
        }
        if race.later.source == Source::Cpu && !has_line(race) && met_at_a_line.contains(&race.earlier.step) {
            continue;
        }
        let sides = [race.earlier, race.later];
        let works = sides.map(|side| order.step(side.step));
        let free = sides.iter().position(|side| matches!(side.source, Source::Free | Source::Recycle));
        let rule = if free.is_some() { &free_while_in_use::RULE } else { &stream_race::RULE };
        let places = [0, 1].map(|index| detect::place(works[index], sides[index]));
        let key = DedupKey::directed(rule, places, works.map(|work| work.item.stack));
        if !counted.insert((works[1].position, key)) {
            continue;
        }
        let launch = works[1].item.launch().or(works[0].item.launch());
        observations.add(key, launch.map_or(Origin::Host(works[1].item.seq), Origin::Launch), || {
            let described = sides.map(|side| describe(program, tables, order, side, &in_pytorch));
            match free {
                Some(_) if race.later.source == Source::Recycle => {
                    free_while_in_use::recycled(&described[1], &described[0], race.bytes)
                }
                None if race.later.source == Source::Cpu => stream_race::with_cpu(&described, race.bytes),
                Some(index) => {
                    free_while_in_use::diagnostic(&described[index], &described[1 - index], race.bytes)
                }
                None => stream_race::diagnostic(&described, race.bytes, cause(tables, order, race)),
            }
        });
        if launch.is_none()
            && let Some(setting) = works.iter().rev().find_map(|work| tables.setting(&work.item))
        {
            observations.note_setting(key, setting);
        }
    }
    Ok(())
}

fn cause(tables: &Tables, order: &Order, race: &Conflict) -> Cause {
    let [first, second] = [race.earlier, race.later].map(|side| order.step(side.step));
    let is_same_call = first.item.call == second.item.call && first.item.call != 0;
    let is_staged = matches!(first.item.row, Row::Memcpy(index) if !tables.memcpys[index].is_async)
        && !first.reachable[0];
    match second.part {
        Part::Early | Part::AssumedLate if first.item.stream == second.item.stream => Cause::StartsEarly,
        Part::Early | Part::AssumedLate => Cause::StartsEarlyElsewhere,
        _ if first.part == Part::Source || second.part == Part::Source => Cause::SourceOrder,
        _ if is_same_call && first.item.node != 0 => Cause::NoEdge,
        _ if is_same_call => Cause::SameBatch,
        _ if is_staged => Cause::Staged,
        _ => Cause::NoWait,
    }
}

fn describe(
    program: &Program,
    tables: &Tables,
    order: &Order,
    side: detect::Side,
    in_pytorch: &BTreeSet<u32>,
) -> Side {
    let work = order.step(side.step);
    let item = &work.item;
    let what = match item.row {
        Row::Launch(index) => {
            format!("launch {index} of {}", telling_name(&program.kernel_of(&program.launches[index]).name))
        }
        Row::Memcpy(_) => "a copy".into(),
        Row::Memset(_) => "a memset".into(),
        Row::Allocation(index) if tables.allocations[index].freed => "the free".into(),
        Row::Allocation(_) => "the allocation".into(),
        Row::Event(_) if side.source == Source::Cpu => "the CPU".into(),
        Row::Event(_) if side.source == Source::Recycle => "the free".into(),
        Row::Event(_) => "a stream's write".into(),
    };
    let stream = match work.stream {
        StreamName::Host => None,
        StreamName::Legacy => Some("the legacy default stream".into()),
        StreamName::PerThread => Some(format!("a per-thread default stream ({:#x})", item.stream)),
        StreamName::Made { number, blocking: true } => Some(format!("stream {number}")),
        StreamName::Made { number, blocking: false } => Some(format!("stream {number} (non-blocking)")),
    };
    Side {
        what,
        stream,
        is_in_graph: item.node != 0,
        is_pytorch: in_pytorch.contains(&item.stack),
        work: Work { process: item.process, seq: item.seq, launch: item.launch() },
        stack: item.stack,
        site: if let Source::Site(site) = side.source { Some(site) } else { None },
        through: match side.source {
            Source::Resource(Through::Constant) => Some("a __constant__ variable"),
            Source::Resource(_) => Some("a texture or surface"),
            _ => None,
        },
        writes: side.class.writes(),
    }
}
