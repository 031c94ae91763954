//! What is known of the CPU's accesses where their pages could not be watched: pinned sources that changed before the host
//! could know their upload to be done.

use warptrace_schema::{HostEvent, HostKind, Memory};

use crate::detect::host::Footprints;
use crate::order::assumptions::{AssumptionSet, GPU_CHANGES_OR_RELEASES_SOURCE, UNWATCHED_CPU_IS_ORDERED};
use crate::order::host::Launches;
use crate::rules::stream_race::{RULE, source_overwritten};
use crate::rules::{At, DedupKey, Observations, Origin, Work};
use crate::trace::bytes::{ByteMap, Span};
use crate::trace::host::{AddressSpace, Item, Row, Tables};
use crate::trace::unchecked::UNWATCHED_CPU;

pub fn count_unwatched(tables: &Tables, assumptions: &AssumptionSet, observations: &mut Observations) {
    for row in tables.events.iter().filter(|row| row.kind == HostKind::CpuUnwatched) {
        if assumptions.contains(&UNWATCHED_CPU_IS_ORDERED) {
            observations.caveats.assumed(&UNWATCHED_CPU_IS_ORDERED, At::Stack(row.stack), 1);
        } else {
            observations.caveats.unchecked(&UNWATCHED_CPU, At::Stack(row.stack), 1);
        }
    }
}

pub fn check(footprints: &Footprints, assumptions: &AssumptionSet, observations: &mut Observations) {
    let tables = footprints.tables;
    if tables.events.iter().all(|event| event.kind != HostKind::SourceChanged) {
        return;
    }
    let mut memory = footprints.lifetimes.address_space();
    for positions in tables.processes() {
        // The host's bytes that the GPU has been asked to write, and the `seq` of the last work that may signal the CPU.
        let mut written = ByteMap::default();
        let mut last_signal = 0;
        for position in positions {
            let item = &tables.items[position];
            memory.advance_to(position);
            let to_host = writes_to_host(footprints, &memory, item);
            let is_unknown = item.launch().is_some_and(|launch| !footprints.row(launch).recorded);
            if is_unknown || (!to_host.is_empty() && !matches!(item.row, Row::Memcpy(_) | Row::Memset(_))) {
                last_signal = item.seq;
            }
            to_host.into_iter().for_each(|bytes| written.set(bytes, ()));

            let Some(change) = tables.event(item).filter(|event| event.kind == HostKind::SourceChanged)
            else {
                continue;
            };
            let Ok(copy) = tables.items.binary_search_by_key(&(item.process, change.value), Item::when)
            else {
                continue;
            };
            let copy = &tables.items[copy];
            let bytes = Span::new(change.address, change.size);
            let at = At::Stack(copy.stack);
            // On the pages that were watched, the write itself has been found.
            let is_write = |row: &HostEvent| {
                row.kind == HostKind::CpuWrite && bytes.overlaps(Span::new(row.address, row.size))
            };
            let since = tables.items[..position].iter().rev().take_while(|item| item.when() > copy.when());
            if since.filter_map(|item| tables.event(item)).any(is_write) {
                continue;
            }
            let has_other_cause = last_signal > copy.seq || written.within(bytes).next().is_some();
            if has_other_cause && assumptions.contains(&GPU_CHANGES_OR_RELEASES_SOURCE) {
                observations.caveats.assumed(&GPU_CHANGES_OR_RELEASES_SOURCE, at, 1);
                continue;
            }
            let work = |item: &Item| Work { process: item.process, seq: item.seq, launch: None };
            observations.add(
                DedupKey::directed(&RULE, [at, at], [copy.stack, 0]),
                Origin::Host(copy.seq),
                || source_overwritten((at, work(copy)), (At::Stack(item.stack), work(item)), bytes),
            );
        }
    }
}

/// What an item writes of the memory that the CPU can read.
fn writes_to_host(footprints: &Footprints, memory: &AddressSpace, item: &Item) -> Vec<Span> {
    let tables = footprints.tables;
    let written: Vec<Span> = match (item.launch(), tables.event(item)) {
        (Some(launch), _) => footprints.written(launch).collect(),
        (_, Some(event)) if matches!(event.kind, HostKind::StreamWrite | HostKind::StreamReduce) => {
            vec![Span::new(event.object, event.size)]
        }
        _ => tables
            .operands(item.row)
            .iter()
            .filter(|rows| rows.class.writes())
            .map(|rows| rows.hull())
            .collect(),
    };
    let parts = written.into_iter().flat_map(|bytes| memory.within(bytes));
    parts
        .filter(|(_, holder)| matches!(holder.memory, Memory::Pinned | Memory::Managed))
        .map(|(part, _)| part)
        .collect()
}
