//! Turns a span of ring rows into a file of events: sorted warp by warp.

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::Receiver;
use warptrace_schema::{Event, GapKind, Kind, PartWriter, Result, flags};
use warptrace_wire::row::*;

use crate::drain::{Rows, Span, widen};
use crate::intern::Interner;
use crate::recording::Recording;
use crate::sort::Sorter;

/// A row is fetched from memory this many rows before its turn.
const AHEAD: usize = 16;

/// Encodes spans until there are no more.
pub fn serve(recording: &Recording, spans: Receiver<Span>) {
    // The program and the draining come first.
    let _ = rustix::process::nice(5);
    let (mut sorter, mut writer) = (Sorter::default(), None);
    for Span { mut rows, launches, number, series } in spans {
        if recording.files.takes(number) {
            recording.await_follower();
            let strays = sorter.sort(&mut rows.pieces, &launches);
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
        rows.pieces.clear();
        recording.spare_pieces.lock().unwrap().push(rows.pieces);
    }
}

#[inline(never)]
fn decode(sorter: &Sorter, rows: &Rows, number: u32, writer: &mut PartWriter) -> Result<()> {
    let pieces = &rows.pieces[..];
    writer.begin(pieces.len() / 2, pieces.len() / BOX_PIECES)?;
    let mut interner = Interner::new(writer, pieces.len());
    let (mut next, mut all_exits) = (0, vec![0; sorter.launches.len()]);
    for (block, starts) in sorter.blocks() {
        let running = &sorter.launches[block.launch as usize];
        // Other encoders write beside these, so they are read once.
        let (kernel, id, is_recorded) = (&*running.kernel, running.launch.id, running.launch.recorded);
        let (synchronises, mut exits) = (kernel.synchronises, 0);
        for &start in starts {
            // A warp's rows lie far apart, and in another core's cache.
            if let Some(later) = sorter.sorted.get(next + AHEAD) {
                prefetch(pieces, later.at());
                prefetch(pieces, later.at() + 2);
                if sorter.has_lists {
                    prefetch(pieces, later.at() + 5);
                    prefetch(pieces, later.at() + 9);
                }
            }
            next += 1;
            let row = &pieces[start.at()..];
            let mut event = interner.event(row, kernel);
            if event.kind == Kind::BlockExit {
                exits += event.mask.count_ones();
            }
            if !is_recorded {
                continue;
            }
            event.launch = id;
            if synchronises {
                if let Some(last) = interner.writer.last_mut().filter(|last| repeats(last, &event)) {
                    last.repeats += 1;
                    continue;
                }
                event.ticket = widen(
                    row,
                    rows.tickets[rows.tickets.partition_point(|mark| mark.0 as usize <= start.at()) - 1].1,
                );
            }
            event.order = start.order(row);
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

#[inline(always)]
fn prefetch(pieces: &[Piece], at: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing, so any address will do.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(
            pieces.as_ptr().wrapping_add(at).cast(),
        );
    }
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
        && Event { order: 0, ticket: 0, repeats: 0, ..*last } == *next
}
