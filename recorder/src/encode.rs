//! Turns a span of ring rows into a file of events: sorted warp by warp, with lane patterns interned.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::Receiver;
use rustc_hash::FxHashMap;
use warptrace_schema::{Event, GapKind, Kind, Named, Part, Pattern, TensorBox, lanes, volume};
use warptrace_wire::row::{self, *};

use crate::drain::{Rows, Span, widen};
use crate::launches::{self, Launches, Running};
use crate::recording::Recording;

const WARPS: usize = 32;

/// A block that has rows in the span.
struct Block {
    running: Arc<Running>,
    cluster: u32,
    index: u32,
    /// First how many rows each warp has, then where the next one goes.
    warps: [u32; WARPS],
}

/// The buffers of one thread, reused from span to span.
pub struct Encoder<'a> {
    recording: &'a Recording<'a>,
    part: Part,
    blocks: Vec<Block>,
    /// Each row's first piece, and its block and warp.
    arrived: Vec<(u32, u32)>,
    sorted: Vec<u32>,
}

impl<'a> Encoder<'a> {
    pub fn new(recording: &'a Recording<'a>) -> Self {
        Self { recording, part: Part::default(), blocks: Vec::new(), arrived: Vec::new(), sorted: Vec::new() }
    }

    pub fn serve(mut self, spans: Receiver<Span>) {
        // The program and the draining come first.
        let _ = rustix::process::nice(5);
        for Span { rows, launches, number, series } in spans {
            self.sort(&rows.pieces, &launches);
            self.decode(&rows);
            drop(rows);
            if !self.part.events.is_empty() {
                self.recording.tolerate(self.recording.trace.write_part(number, series, &mut self.part));
                self.recording.progress.events.fetch_add(self.part.events.len() as u64, Relaxed);
            }
        }
    }

    /// A counting sort by launch, cluster, block and warp, which keeps each warp's rows in order.
    fn sort(&mut self, pieces: &[Piece], launches: &Launches) {
        let (mut running, mut blocks) = (FxHashMap::default(), FxHashMap::default());
        let (mut at, mut strays) = (0, 0);
        self.blocks.clear();
        self.arrived.clear();
        while at < pieces.len() {
            let row = &pieces[at..];
            let (key, index) = (launches::key(TAG.get(row), GRID.get(row)), BLOCK.get(row) as u32);
            let block = *blocks.entry((key, index)).or_insert_with(|| {
                let running = running.entry(key).or_insert_with(|| launches.get(key)).clone();
                let running = running.filter(|running| u64::from(index) < volume(running.launch.grid()))?;
                let (cluster, _) = running.launch.cluster_of(index);
                self.blocks.push(Block { running, cluster, index, warps: [0; WARPS] });
                Some(self.blocks.len() as u32 - 1)
            });
            match block.filter(|_| (KIND.get(row) as usize) < Kind::ALL.len() && MASK.get(row) != 0) {
                Some(block) => {
                    let (warp, owner) = (WARP.get(row) as u32, &mut self.blocks[block as usize]);
                    owner.warps[warp as usize] += 1;
                    self.arrived.push((at as u32, block * WARPS as u32 + warp));
                    if KIND.get(row) == Kind::BlockEnter as u64 {
                        owner.running.kernel.note_entry(ADDRESS.get(&row[OPERAND_PIECE..]));
                    }
                }
                None => strays += 1,
            }
            at += row::pieces(row);
        }
        if strays > 0 {
            self.recording.gap(GapKind::Lost, "rows that belong to no known launch", strays);
        }

        let place = |block: &Block| (block.running.launch.id, block.cluster, block.index);
        let mut by_place: Vec<&mut Block> = self.blocks.iter_mut().collect();
        by_place.sort_unstable_by_key(|block| place(block));
        let mut next = 0;
        for count in by_place.into_iter().flat_map(|block| &mut block.warps) {
            next += std::mem::replace(count, next);
        }
        self.sorted.resize(self.arrived.len(), 0);
        for &(at, owner) in &self.arrived {
            let slot = &mut self.blocks[owner as usize / WARPS].warps[owner as usize % WARPS];
            self.sorted[*slot as usize] = at;
            *slot += 1;
        }
        self.blocks.sort_unstable_by_key(place);
    }

    fn decode(&mut self, rows: &Rows) {
        let Part { events, patterns, boxes } = &mut self.part;
        events.clear();
        patterns.clear();
        boxes.clear();
        let mut interner = Interner { patterns, boxes, even: Default::default(), listed: Default::default() };
        let (mut first, mut timed) = (0, Vec::new());
        for cluster in
            self.blocks.chunk_by(|a, b| a.cluster == b.cluster && Arc::ptr_eq(&a.running, &b.running))
        {
            let (running, end) = (&cluster[0].running, cluster[cluster.len() - 1].warps[WARPS - 1] as usize);
            let (kernel, start, mut exits) = (&running.kernel, events.len(), 0);
            for &at in &self.sorted[std::mem::replace(&mut first, end)..end] {
                let row = &rows.pieces[at as usize..];
                let mut event = interner.event(row);
                exits += if event.kind == Kind::BlockExit { event.mask.count_ones() } else { 0 };
                if !running.launch.recorded {
                    continue;
                }
                (event.launch, event.site) = (running.launch.id, kernel.site(PC.get(row)));
                if kernel.synchronises {
                    if let Some(last) = events[start..].last_mut().filter(|last| repeats(last, &event)) {
                        last.repeats += 1;
                        continue;
                    }
                    event.ticket =
                        widen(row, rows.tickets[rows.tickets.partition_point(|mark| mark.0 <= at) - 1].1);
                }
                if kernel.synchronises || event.needs_order() {
                    timed.push((at, events.len() as u32));
                }
                events.push(event);
            }
            timed.sort_unstable();
            timed.drain(..).zip(1..).for_each(|((_, index), rank)| events[index as usize].order = rank);
            running.note_exits(exits.into());
        }
    }
}

/// Whether `next` is one more turn of a loop that spins on what `last` reads.
fn repeats(last: &Event, next: &Event) -> bool {
    use Kind::*;
    last.site == next.site
        && matches!(
            next.kind,
            GlobalLoad | GlobalAtomic | SharedLoad | SharedAtomic | RemoteLoad | RemoteAtomic
        )
        && Event { order: 0, ticket: 0, repeats: 0, ..*last } == *next
}

/// Gives ids, from 1, to the patterns and boxes of one span.
struct Interner<'a, 'span> {
    patterns: &'a mut Vec<Pattern>,
    boxes: &'a mut Vec<TensorBox>,
    /// By mask and stride.
    even: FxHashMap<u64, u32>,
    /// By mask and pieces. Boxes have the mask 0.
    listed: FxHashMap<(u32, &'span [Piece]), u32>,
}

impl<'span> Interner<'_, 'span> {
    /// All of an event that its row alone gives.
    #[inline(always)]
    fn event(&mut self, row: &'span [Piece]) -> Event {
        let (kind, mask) = (Kind::ALL[KIND.get(row) as usize].0, MASK.get(row) as u32);
        let mut event = Event {
            block: BLOCK.get(row) as u32,
            warp: WARP.get(row) as u32,
            kind,
            mask,
            size: (1 << SHORT_SIZE.get(row)) >> 1,
            flags: FLAGS.get(row) as u32,
            value: signed(SHORT_VALUE.get(row), SHORT_VALUE.bits) as u32,
            ..Event::default()
        };
        let mut rest = &row[header_pieces(row)..];
        if kind != Kind::BlockEnter {
            (event.address, event.pattern) = self.operand(mask, &row[OPERAND_PIECE..], &mut rest);
        }
        if LONG.get(row) != 0 {
            (event.size, event.value) = (SIZE.get(row) as u32, VALUE.get(row) as u32);
            (event.barrier, event.peers) = (BARRIER.get(row) as u32, PEERS.get(row) as u32);
            (event.address2, event.pattern2) = self.operand(mask, &row[OPERAND2_PIECE..], &mut rest);
            if kind == Kind::TensorLoad {
                event.value = self.tensor_box(&rest[..BOX_PIECES]);
            }
        }
        event
    }

    /// An operand's address and pattern. Its offsets are taken off the front of `rest`.
    #[inline(always)]
    fn operand(&mut self, mask: u32, operand: &[Piece], rest: &mut &'span [Piece]) -> (u64, u32) {
        let (address, stride, form) = (ADDRESS.get(operand), STRIDE.get(operand), FORM.get(operand) as usize);
        let patterns = &mut *self.patterns;
        let mut add = |offset: &dyn Fn(usize) -> i64| {
            let mut pattern = Pattern { id: patterns.len() as u32 + 1, offsets: [0; 32] };
            lanes(mask).for_each(|lane| pattern.offsets[lane] = offset(lane));
            patterns.push(pattern);
            patterns.len() as u32
        };
        let lead = mask.trailing_zeros() as usize;
        if form == FORM_AFFINE {
            if stride == NO_ADDRESS as u64 {
                return (0, 0);
            }
            let new = || add(&|lane| signed(stride, STRIDE.bits) * (lane - lead) as i64);
            return (address, *self.even.entry(stride << 32 | u64::from(mask)).or_insert_with(new));
        }
        let list = rest.split_off(..offset_pieces(operand)).unwrap_or_default();
        // Each form doubles the width of an element, whose top bit is not part of it.
        let (words, bits) = (list.as_flattened(), 8u32 << form);
        let element =
            |lane: usize| signed(words[lane * bits as usize / 64] >> (lane as u32 * bits % 64), bits - 1);
        let base = if form == FORM_WIDE { element(lead) } else { 0 };
        let id =
            *self.listed.entry((mask, list)).or_insert_with(|| add(&|lane| element(lane).wrapping_sub(base)));
        (if form == FORM_WIDE { base as u64 } else { address }, id)
    }

    fn tensor_box(&mut self, pieces: &'span [Piece]) -> u32 {
        *self.listed.entry((0, pieces)).or_insert_with(|| {
            let words: Vec<u32> =
                pieces.iter().flat_map(|&[a, b]| [a as u32, (a >> 32) as u32, b as u32]).collect();
            let (map, (coordinates, rest)) = (&words[..32], words[32..].split_at(5));
            self.boxes.push(TensorBox {
                id: self.boxes.len() as u32 + 1,
                map: map.iter().flat_map(|word| word.to_le_bytes()).collect(),
                coordinates: coordinates.iter().take(rest[0] as usize).map(|&x| (x as i32).into()).collect(),
                mode: rest[1],
                im2col: rest[2],
            });
            self.boxes.len() as u32
        })
    }
}
