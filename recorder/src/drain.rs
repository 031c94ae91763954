//! Empties a context's rings into spans for the encoders.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use warptrace_schema::GapKind;
use warptrace_wire::rings::{RINGS, Ring, Rings};
use warptrace_wire::row::{MAX_PIECES, TICKET};

use crate::admit;
use crate::launches::Launches;
use crate::recording::{Recording, cores};
use crate::span::{Arrival, Rows, Span, widen};

/// A span is handed on when it has this many pieces.
const FULL: usize = 1 << 18;
/// When the GPU pauses after it has written this many to each ring, all spans are, so that the launches
/// which have ended can be analysed while the program does something else.
const WORTHWHILE: usize = 1 << 13;
const PAUSE: Duration = Duration::from_millis(2);
/// The most pieces that are taken from a ring at once.
const GULP: usize = 1 << 11;
/// A wait in which no ring of the default size fills.
const BREATH: Duration = Duration::from_micros(100);

/// So many spans are ready before the first row.
const WARM_FOR_A_CORE: usize = 6;
/// After so many spans, only so many wait for an encoder, if the run is being analysed too. All cores are busy then, and
/// the analysis has better use for the memory.
const LONG_RUN: u32 = 1 << 9;
const SHORT_QUEUE: usize = 24;

struct Reader<'a> {
    ring: Ring<'a>,
    position: u64,
    rows: Rows,
    /// Set once a span has been handed on.
    series: Option<u32>,
}

impl Reader<'_> {
    /// Moves the rows that are whole among the next `most` pieces to the span. Returns where the last starts.
    #[inline(always)]
    fn take(&mut self, most: usize) -> Option<usize> {
        let first = self.rows.pieces.len();
        self.ring.copy(self.position, most, &mut self.rows.pieces);
        self.rows.list_from(first);
        self.position += (self.rows.pieces.len() - first) as u64;
        self.rows.arrivals.last().map(|last| last.at() as usize).filter(|&last| last >= first)
    }

    fn gulp(&self) -> usize {
        (self.ring.capacity() as usize / 4).clamp(MAX_PIECES, GULP)
    }

    /// Takes some of what there is, and says how many pieces that was.
    fn poll(&mut self, newest_ticket: &AtomicU64) -> usize {
        let first = self.rows.pieces.len();
        let Some(last) = self.take(self.gulp()) else { return 0 };
        self.ring.release(self.position);
        let near = newest_ticket.load(Relaxed);
        let ticket = widen(&self.rows.pieces[last..], near);
        if ticket > near {
            newest_ticket.fetch_max(ticket, Relaxed);
        }
        if self.rows.tickets.last().is_none_or(|mark| mark.1.abs_diff(near) > TICKET.max() / 16) {
            self.rows.tickets.push((first as u32, near));
        }
        self.rows.pieces.len() - first
    }

    /// After a fault or a kill, takes the rows beyond slots that were reserved and never written.
    /// Returns how many such holes there were.
    fn salvage(&mut self, newest_ticket: u64) -> u64 {
        let (end, mut holes, mut in_hole) = (self.position + self.ring.capacity(), 0, false);
        self.rows.tickets.push((self.rows.pieces.len() as u32, newest_ticket));
        while self.position < end {
            let torn = self.ring.get(self.position).is_some();
            if torn && self.take(MAX_PIECES).is_some() {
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

impl Recording<'_> {
    fn spare_rows(&self) -> Rows {
        let spare = self.spare_rows.lock().unwrap().pop();
        spare.unwrap_or_else(|| Rows::with_capacity(FULL + GULP))
    }

    fn keeps_few_spans(&self) -> bool {
        self.is_followed.load(Relaxed) && self.files.numbered.load(Relaxed) > LONG_RUN
    }

    /// Takes back the memory of a span that has been encoded.
    pub fn recycle(&self, mut rows: Rows) {
        rows.clear();
        let mut spare = self.spare_rows.lock().unwrap();
        if !self.keeps_few_spans() || spare.len() < SHORT_QUEUE {
            spare.push(rows);
        }
    }

    /// Gets the memory for the first spans from the system, while the program is still starting.
    pub fn warm_up(&self, is_over: impl Fn() -> bool) {
        let _ = rustix::process::nice(10);
        for _ in (0..WARM_FOR_A_CORE * cores().min(16))
            .take_while(|_| !is_over() && self.files.numbered.load(Relaxed) == 0)
        {
            let mut rows = Rows::with_capacity(FULL + GULP);
            rows.pieces.resize(FULL + GULP, [1; 2]);
            rows.arrivals.resize(rows.arrivals.capacity(), Arrival::default());
            std::hint::black_box(&mut rows).clear();
            self.spare_rows.lock().unwrap().push(rows);
        }
    }
}

/// Drains the rings until their process has ended.
pub fn serve(recording: &Recording, rings: &Rings, launches: &Arc<Launches>, spans: &Sender<Span>) {
    let hand_on = |rows: &mut Rows, series: &mut Option<u32>| {
        while recording.keeps_few_spans() && spans.len() >= SHORT_QUEUE {
            thread::sleep(BREATH);
        }
        admit::runs_in(recording, launches, rows);
        let series = *series.get_or_insert_with(|| recording.series.fetch_add(1, Relaxed));
        let number = recording.files.numbered.fetch_add(1, Relaxed);
        let rows = std::mem::replace(rows, recording.spare_rows());
        // The encoders outlive every sender.
        drop(spans.send(Span { rows, launches: launches.clone(), number, series }));
    };
    // Tickets start a lap in, so that none is zero.
    let newest_ticket = AtomicU64::new(TICKET.max() + 1);
    let drain = |readers: &mut [Reader]| {
        let (mut busy_at, mut taken) = (Instant::now(), 0);
        let (mut pauses, mut saves) = (recording.pauses.load(Relaxed), recording.saves.load(Relaxed));
        loop {
            let (closed, before, mut is_behind) = (launches.is_closed(), taken, false);
            for reader in readers.iter_mut() {
                let pieces = reader.poll(&newest_ticket);
                (taken, is_behind) = (taken + pieces, is_behind || pieces > reader.gulp() / 2);
                if reader.rows.pieces.len() >= FULL {
                    hand_on(&mut reader.rows, &mut reader.series);
                }
            }
            let (busy, idle) = (taken > before, busy_at.elapsed());
            let paused = !busy && idle > PAUSE;
            if paused && taken >= WORTHWHILE * readers.len() {
                recording.pauses.fetch_add(1, Relaxed);
            }
            let is_due =
                |seen: &mut u32, count: &AtomicU32| std::mem::replace(seen, count.load(Relaxed)) != *seen;
            if (paused && is_due(&mut pauses, &recording.pauses)) | is_due(&mut saves, &recording.saves) {
                let started = readers.iter_mut().filter(|reader| !reader.rows.pieces.is_empty());
                started.for_each(|reader| hand_on(&mut reader.rows, &mut reader.series));
                taken = 0;
            }
            match (busy, closed) {
                (true, _) => {
                    busy_at = Instant::now();
                    // Reading the lines that the GPU is writing slows both down.
                    if !is_behind {
                        thread::sleep(BREATH);
                    }
                }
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
        |index| Reader { ring: rings.ring(index), position: 0, rows: recording.spare_rows(), series: None };
    let mut readers: Vec<Reader> = (0..RINGS).map(new_reader).collect();
    thread::scope(|scope| {
        for share in readers.chunks_mut(RINGS.div_ceil(cores().div_ceil(2))) {
            scope.spawn(|| drain(share));
        }
    });

    // Rings that never filled a span share one file, so that a small trace has few.
    let mut small = Rows::with_capacity(0);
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
        small.list_anew();
        hand_on(&mut small, &mut None);
    }
}
