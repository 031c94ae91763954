//! Turns a span of ring rows into a file of events: sorted warp by warp.

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::Receiver;
use warptrace_schema::{Event, GapKind, Kind, PartWriter, Result, flags};
use warptrace_wire::prefetch::prefetch;
use warptrace_wire::row::*;

use crate::intern::Interner;
use crate::recording::Recording;
use crate::sort::Sorter;
use crate::span::{Rows, Span};

/// A row is fetched from memory this many rows before its turn.
const AHEAD: usize = 16;

/// Encodes spans until there are no more.
pub fn serve(recording: &Recording, spans: Receiver<Span>) {
    // The program and the draining come first.
    let _ = rustix::process::nice(5);
    let (mut sorter, mut writer) = (Sorter::default(), None);
    for Span { rows, launches, number, series } in spans {
        if recording.files.takes(number) {
            recording.await_follower();
            let strays = sorter.sort(&rows, &launches);
            if strays > 0 {
                recording.gap(GapKind::Lost, "rows that belong to no known launch", strays);
            }
            let writer = writer.get_or_insert_with(|| PartWriter::new(&recording.trace));
            let written = decode(&sorter, &rows, number, writer).and_then(|()| {
                recording.progress.events.fetch_add(writer.events(), Relaxed);
                writer.finish(number, series)
            });
            match written {
                Ok(bytes) => recording
                    .files
                    .note_written(number, bytes, |file, bytes| recording.check_room(file, Ok(bytes))),
                failed => recording.check_room(number, failed),
            }
        }
        recording.recycle(rows);
    }
}

#[inline(never)]
fn decode(sorter: &Sorter, rows: &Rows, number: u32, writer: &mut PartWriter) -> Result<()> {
    let pieces = &rows.pieces[..];
    writer.begin(pieces.len() / 2, pieces.len() / BOX_PIECES)?;
    let mut interner = Interner::new(writer, pieces.len());
    let (mut next, mut all_exits) = (0, vec![0; sorter.launches.len()]);
    // Rows with lists of offsets are longer, so more of each is fetched ahead.
    let has_lists = 2 * pieces.len() > 7 * rows.arrivals.len();
    // The latest event of a kernel that synchronises, without its place in time.
    let mut last = Event::default();
    for (block, starts) in sorter.blocks() {
        let running = &sorter.launches[block.launch as usize];
        // Other encoders write beside these, so they are read once.
        let (kernel, id, is_recorded) = (&*running.kernel, running.launch.id, running.launch.recorded);
        let (synchronises, mut exits) = (kernel.synchronises, 0);
        for &start in starts {
            // A warp's rows lie far apart, and in another core's cache.
            if let Some(later) = sorter.sorted.get(next + AHEAD).map(|later| later.at as usize) {
                let later = pieces.as_ptr().wrapping_add(later);
                prefetch(later);
                prefetch(later.wrapping_add(3));
                if has_lists {
                    prefetch(later.wrapping_add(6));
                    prefetch(later.wrapping_add(9));
                }
            }
            next += 1;
            let row = &pieces[start.at as usize..];
            let mut event = interner.event(row, kernel);
            if event.kind == Kind::BlockExit {
                exits += event.mask.count_ones();
            }
            if !is_recorded {
                continue;
            }
            event.launch = id;
            if synchronises {
                if repeats(&last, &event) {
                    interner.writer.repeat_last();
                    continue;
                }
                last = event;
                event.ticket = rows.ticket(start.at as usize);
            }
            event.order = start.order;
            if event.kind == Kind::Wgmma && event.flags & flags::EXACT != 0 {
                event.flags &= !flags::EXACT;
                if let Some(descriptors) = interner.descriptors(row, &event, kernel) {
                    interner.writer.push(descriptors);
                }
            }
            interner.writer.push(event);
        }
        all_exits[block.launch as usize] += u64::from(exits);
    }
    sorter.launches.iter().zip(all_exits).for_each(|(running, exits)| running.note_exits(exits, number));
    Ok(())
}

/// Whether `next` is one more turn of a loop that spins on what `last` reads.
#[inline(always)]
fn repeats(last: &Event, next: &Event) -> bool {
    use Kind::*;
    last.site == next.site
        && matches!(
            next.kind,
            GlobalLoad | GlobalAtomic | SharedLoad | SharedAtomic | RemoteLoad | RemoteAtomic
        )
        && last == next
}
