//! Long runs of scattered atomics whose results nobody uses, as in a histogram.
//!
//! Such an atomic acquires nothing, and before any fence it releases nothing. So a warp's run of them
//! is checked as one access to all their bytes, made by all their lanes at the time of the last. That
//! can hide only a race between lanes of that warp.

use rustc_hash::FxHashMap;
use warptrace_sass::Scope;
use warptrace_schema::{Event, Kind};

use super::pieces::{LINE, Piece, bits};
use super::shadow::Strength;
use super::{Cluster, Context};
use crate::trace::bytes::Span;
use crate::trace::footprint as access;

/// The first rows of a run are checked one by one.
const EXACT_ROWS: u32 = 2;
const MAX_LINES: usize = 1 << 12;

#[derive(Default)]
pub struct Run {
    rows: u32,
    /// The first row that was gathered, with the lanes of all. It stands for their sites too.
    first: Option<Event>,
    time: u32,
    lines: FxHashMap<u64, u128>,
}

impl Cluster<'_> {
    pub(super) fn is_reduction(&self, event: &Event) -> bool {
        event.kind == Kind::GlobalAtomic
            && !event.mask.is_power_of_two()
            && self.program.site(event.site).drops_result
            && access::scope(self.program, event) >= Some(Scope::Gpu)
    }

    /// Whether a strong write by these lanes would release anything.
    pub(super) fn has_fenced(&self, w: usize, lanes: u32) -> bool {
        self.warps[w].clocks(lanes).any(|(_, clock)| !clock.block.is_empty())
    }

    /// Adds a row to its warp's run, and says whether that is all that the row needs.
    pub(super) fn gather_reduction(&mut self, context: &Context, w: usize, event: &Event) -> bool {
        if self.watch.is_none() || !self.is_reduction(event) || self.has_fenced(w, event.mask) {
            return false;
        }
        let time = self.warps[w].time;
        let run = self.warps[w].reductions.get_or_insert_default();
        run.rows += 1;
        if run.rows <= EXACT_ROWS {
            return false;
        }
        run.first.get_or_insert(*event).mask |= event.mask;
        run.time = time;
        for (_, address) in context.file.addresses(event.address, event.pattern, event.mask) {
            *run.lines.entry(address / LINE).or_default() |= bits(address % LINE, event.size.into());
        }
        true
    }

    /// Ends the warp's run, unless `next` only continues it or fetches its inputs.
    pub(super) fn interrupt_reductions(&mut self, w: usize, next: &Event) {
        let Some(run) = &self.warps[w].reductions else { return };
        let place = |event: &Event| self.program.site(event.site).place;
        let continues = self.is_reduction(next) && run.first.is_none_or(|first| place(&first) == place(next));
        let fetches =
            matches!(next.kind, Kind::GlobalLoad | Kind::SharedLoad | Kind::LocalLoad | Kind::Shuffle);
        if run.lines.len() >= MAX_LINES || !(continues || fetches) {
            self.end_reductions(w);
        }
    }

    pub(super) fn end_reductions(&mut self, w: usize) {
        let Some(run) = self.warps[w].reductions.take() else { return };
        let Some(event) = run.first else { return };
        let mut access = self.own_access(w, &event, true, Strength::Strong);
        (access.time, access.issued, access.digest) = (run.time, run.time, 0);
        let Some(watch) = &mut self.watch else { return };
        let contested = |line: u64| watch.contested.overlaps(Span::new(line * LINE, LINE));
        let mut pieces: Vec<_> = (run.lines.into_iter())
            .filter(|&(line, _)| contested(line))
            .map(|(line, bytes)| (line as i64, Piece::shared_by(event.mask, bytes)))
            .collect();
        pieces.sort_unstable_by_key(|piece| piece.0);
        for (lanes, clock) in self.warps[w].clocks(event.mask) {
            watch.touch(&event, &pieces, &access, lanes, clock);
        }
        self.touch_as_one(0, &pieces, &access, &self.warps[w].released(event.mask));
        self.warps[w].synced = self.warps[w].synced.max(run.time);
    }
}
