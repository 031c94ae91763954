//! Empties a context's rings into spans for the encoders. It does as little as it can to each row.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use warptrace_schema::GapKind;
use warptrace_wire::rings::{RINGS, Ring, Rings};
use warptrace_wire::row::{self, MAX_PIECES, Piece, TICKET};

use crate::launches::Launches;
use crate::recording::{Recording, cores};

/// A span is handed on when it has this many pieces.
const FULL: usize = 1 << 18;
/// When the GPU pauses, so is a span with this many: encoding it then costs nobody any time.
const WORTHWHILE: usize = 1 << 13;
const PAUSE: Duration = Duration::from_millis(5);

/// Consecutive rows of one ring, which become one file of events.
pub struct Span {
    pub rows: Rows,
    pub launches: Arc<Launches>,
    pub number: u32,
    pub series: u32,
}

#[derive(Default)]
pub struct Rows {
    pub pieces: Vec<Piece>,
    /// From each of these pieces on, tickets are near this value. Rows carry only their low bits.
    pub tickets: Vec<(u32, u64)>,
}

/// The full ticket that is nearest to `near` and has a row's low bits.
pub fn widen(row: &[Piece], near: u64) -> u64 {
    near.wrapping_add_signed(row::signed(TICKET.get(row).wrapping_sub(near), TICKET.bits))
}

struct Reader<'a> {
    ring: Ring<'a>,
    position: u64,
    rows: Rows,
    /// Set once a span has been handed on.
    series: Option<u32>,
}

impl Reader<'_> {
    /// Moves one row to the span, if all of it has been written.
    #[inline(always)]
    fn take_row(&mut self) -> Option<usize> {
        let (start, pieces) = (self.rows.pieces.len(), &mut self.rows.pieces);
        let take = |from: usize, to: usize, pieces: &mut Vec<Piece>| {
            (from..to).try_for_each(|index| {
                self.ring.get(self.position + index as u64).map(|piece| pieces.push(piece))
            })
        };
        let whole = take(0, 2, pieces).and_then(|()| {
            let header = row::header_pieces(&pieces[start..]);
            take(2, header, pieces)?;
            take(header, row::pieces(&pieces[start..]), pieces)
        });
        if whole.is_none() {
            pieces.truncate(start);
        }
        self.position += (pieces.len() - start) as u64;
        whole.map(|()| start)
    }

    /// Takes what there is, up to a quarter of the ring, and says whether there was anything.
    fn poll(&mut self, newest_ticket: &AtomicU64) -> bool {
        let (first, stop) = (self.rows.pieces.len(), self.position + self.ring.capacity() / 4);
        let Some(mut last) = self.take_row() else { return false };
        self.rows.pieces.reserve((FULL + MAX_PIECES).saturating_sub(first) * usize::from(first > WORTHWHILE));
        while self.position < stop && self.rows.pieces.len() < FULL {
            let Some(start) = self.take_row() else { break };
            last = start;
        }
        self.ring.release(self.position);
        let near = newest_ticket.load(Relaxed);
        let ticket = widen(&self.rows.pieces[last..], near);
        if ticket > near {
            newest_ticket.fetch_max(ticket, Relaxed);
        }
        if self.rows.tickets.last().is_none_or(|mark| mark.1.abs_diff(near) > TICKET.max() / 16) {
            self.rows.tickets.push((first as u32, near));
        }
        true
    }

    /// After a fault or a kill, takes the rows beyond slots that were reserved and never written.
    /// Returns how many such holes there were.
    fn salvage(&mut self, newest_ticket: u64) -> u64 {
        let (end, mut holes, mut in_hole) = (self.position + self.ring.capacity(), 0, false);
        self.rows.tickets.push((self.rows.pieces.len() as u32, newest_ticket));
        while self.position < end {
            let torn = self.ring.get(self.position).is_some();
            if self.take_row().is_some() {
                holes += u64::from(std::mem::take(&mut in_hole));
            } else {
                holes += u64::from(torn && !in_hole);
                in_hole = !torn;
                self.position += 1;
            }
        }
        holes
    }
}

/// Drains the rings until their process has ended.
pub fn serve(recording: &Recording, rings: &Rings, launches: &Arc<Launches>, spans: &Sender<Span>) {
    let hand_on = |rows: &mut Rows, series: &mut Option<u32>| {
        let series = *series.get_or_insert_with(|| recording.series.fetch_add(1, Relaxed));
        let number = recording.parts.fetch_add(1, Relaxed);
        // The encoders outlive every sender.
        drop(spans.send(Span { rows: std::mem::take(rows), launches: launches.clone(), number, series }));
    };
    // Tickets start a lap in, so that none is zero.
    let newest_ticket = AtomicU64::new(TICKET.max() + 1);
    let drain = |readers: &mut [Reader]| {
        let mut busy_at = Instant::now();
        loop {
            let (closed, mut busy) = (launches.is_closed(), false);
            let idle = busy_at.elapsed();
            for reader in readers.iter_mut() {
                busy |= reader.poll(&newest_ticket);
                if reader.rows.pieces.len() >= if idle > PAUSE && !busy { WORTHWHILE } else { FULL } {
                    hand_on(&mut reader.rows, &mut reader.series);
                }
            }
            match (busy, closed) {
                (true, _) => busy_at = Instant::now(),
                (false, true) => break,
                (false, false) => {
                    thread::sleep((idle / 8).clamp(Duration::from_micros(20), Duration::from_millis(1)))
                }
            }
        }
        let holes: u64 = readers.iter_mut().map(|reader| reader.salvage(newest_ticket.load(Relaxed))).sum();
        if holes > 0 {
            recording.gap(GapKind::Lost, "runs of rows that the GPU began and never finished", holes);
        }
    };

    let new_reader =
        |index| Reader { ring: rings.ring(index), position: 0, rows: Rows::default(), series: None };
    let mut readers: Vec<Reader> = (0..RINGS).map(new_reader).collect();
    thread::scope(|scope| {
        for share in readers.chunks_mut(RINGS.div_ceil(cores().div_ceil(2))) {
            scope.spawn(|| drain(share));
        }
    });

    // Rings that never filled a span share one file, so that a small trace has few.
    let mut small = Rows::default();
    for Reader { mut rows, mut series, .. } in
        readers.into_iter().filter(|reader| !reader.rows.pieces.is_empty())
    {
        if series.is_some() || rows.pieces.len() >= WORTHWHILE {
            hand_on(&mut rows, &mut series);
        } else {
            let shift = small.pieces.len() as u32;
            small.tickets.extend(rows.tickets.iter().map(|&(piece, near)| (piece + shift, near)));
            small.pieces.append(&mut rows.pieces);
        }
    }
    if !small.pieces.is_empty() {
        hand_on(&mut small, &mut None);
    }
}
