//! Compares long runs of scattered atomics, as in a histogram, as one access.
//!
//! A warp's run of atomics whose results nobody uses becomes one access to all their bytes, by all their lanes, which
//! lasts from the first to the last. When a block meets, its atomics on each line become one access that lasts until
//! the meeting. A merged access races with all that its parts race with, and perhaps with more. So if a launch has any
//! finding, it must be replayed without this.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::detect::pieces::{LINE, Piece, Shapes, bits, span_of};
use crate::order::{Access, Notice, Observer, Order, Strength, StrongRead, StrongWrite, Threads, Touch};
use crate::rules::global_memory::GlobalChecks;
use crate::trace::op::{Op, Style};
use crate::trace::{File, Footprint, Lanes, Mode, SiteId, Space, WarpId};

/// The first rows of a run are checked one by one.
const EXACT_ROWS: u32 = 2;
const MAX_LINES: usize = 1 << 12;
/// So many logged accesses between two meetings are left as they are.
const FEW_ACCESSES: usize = 1 << 7;

#[derive(Default)]
struct Run {
    rows: u32,
    /// The latest row that was merged, and its ticket.
    latest: Option<(Access, u64)>,
    /// The lanes and the bytes of all that were.
    lanes: Lanes,
    lines: FxHashMap<u64, u128>,
}

/// The checks of global memory, with the runs that are open.
pub struct MergedReductions<'a> {
    pub checks: GlobalChecks<'a>,
    is_allowed: bool,
    /// Whether anything has been merged.
    pub has_merged: bool,
    /// By warp, as far as any has had one.
    runs: Vec<Option<Box<Run>>>,
    /// How many accesses the log had at the last meeting.
    settled: usize,
}

impl<'a> MergedReductions<'a> {
    pub fn new(checks: GlobalChecks<'a>, is_allowed: bool) -> Self {
        Self { checks, is_allowed, has_merged: false, runs: Vec::new(), settled: 0 }
    }

    /// Checks what is left of every run.
    pub fn end_runs(&mut self, order: &Order) {
        order.threads.geometry.warps().for_each(|warp| self.end_run(order, warp));
    }

    fn run_of(&self, warp: WarpId) -> Option<&Run> {
        self.runs.get(warp.index())?.as_deref()
    }

    /// Adds an access to its warp's run, and says whether that is all that it needs.
    fn merge(&mut self, order: &Order, file: &File, touch: &Touch) -> bool {
        let access = touch.access;
        let Footprint::Lanes(operand) = touch.operand.footprint else { return false };
        if !order.is_reduction(access.site, touch.operand)
            || order.threads[access.issuer].knows_a_fence(touch.lanes)
        {
            return false;
        }
        self.runs.resize_with(order.threads.geometry.warps().len(), || None);
        let run = self.runs[access.issuer.index()].get_or_insert_default();
        run.rows += 1;
        if run.rows <= EXACT_ROWS {
            return false;
        }
        run.latest = Some((access, touch.ticket));
        run.lanes |= touch.lanes;
        for (_, address) in operand.addresses(file) {
            *run.lines.entry(address / LINE).or_default() |= bits(address % LINE, operand.size.into());
        }
        self.has_merged = true;
        true
    }

    fn end_run(&mut self, order: &Order, warp: WarpId) {
        let Some(run) = self.runs.get_mut(warp.index()).and_then(Option::take) else { return };
        let Some((access, ticket)) = run.latest else { return };
        let contested =
            run.lines.into_iter().filter(|&(line, _)| self.checks.contested.overlaps(span_of(line)));
        let mut shape: Vec<_> =
            contested.map(|(line, bytes)| (line as i64, Piece::shared_by(run.lanes, bytes))).collect();
        shape.sort_unstable_by_key(|piece| piece.0);
        self.checks.check(order, &shape, &access, (run.lanes, ticket), None);
    }

    /// All the cluster's threads have met.
    fn merge_log(&mut self, threads: &Threads) {
        let writer = &mut self.checks.writer;
        if writer.log.accesses.len() - self.settled > FEW_ACCESSES {
            let mut places = FxHashMap::default();
            for new in writer.take_accesses(self.settled) {
                let accesses = &mut writer.log.accesses;
                let is_atomic = new.access.is_thread_write() && new.access.strength == Strength::Strong;
                let key = (new.line, Arc::as_ptr(&new.clock));
                let place =
                    if is_atomic { *places.entry(key).or_insert(accesses.len()) } else { accesses.len() };
                let Some(kept) = accesses.get_mut(place) else {
                    accesses.push(new);
                    continue;
                };
                let warp = &threads[kept.access.issuer];
                kept.piece = Piece::shared_by(!warp.absent, kept.bytes() | new.bytes());
                kept.lanes = Lanes::ALL;
                // Only a fence after the meeting releases this moment.
                kept.access = Access { time: warp.time, values: Default::default(), ..kept.access };
                kept.ticket = kept.ticket.max(new.ticket);
                self.has_merged = true;
            }
            writer.log.accesses.shrink_to_fit();
        }
        self.settled = writer.log.accesses.len();
    }
}

impl Observer for MergedReductions<'_> {
    const SPACE: Space = Space::Global;
    type Scratch = Shapes;

    /// A run ends before any step that could change what its lanes know.
    #[inline(always)]
    fn before(&mut self, order: &Order, warp: WarpId, site: SiteId, op: &Op) {
        let Some(run) = self.run_of(warp) else { return };
        let goes_on = match op {
            Op::Access(access) if access.style == Style::Plain => {
                let only_fetches = access.operand.mode == Mode::Read && access.operand.scope.is_none();
                only_fetches || order.is_reduction(site, &access.operand)
            }
            _ => false,
        };
        if !goes_on || run.lines.len() >= MAX_LINES {
            self.end_run(order, warp);
        }
    }

    #[inline]
    fn touch(&mut self, order: &Order, file: &File, touch: &Touch, shapes: &mut Shapes) {
        if !(self.is_allowed && self.merge(order, file, touch)) {
            self.checks.touch(order, file, touch, shapes);
        }
    }

    #[inline(always)]
    fn notice(&mut self, threads: &Threads, notice: Notice) {
        if self.is_allowed && threads.geometry.blocks == 1 && matches!(notice, Notice::AllKnow(_)) {
            self.merge_log(threads);
        }
        self.checks.notice(threads, notice);
    }

    /// A merged write follows no fence, so it releases nothing.
    fn strong_write(&mut self, write: &StrongWrite) {
        if !write.clock.block.is_empty() || self.run_of(write.by.warp).is_none_or(|run| run.latest.is_none())
        {
            self.checks.strong_write(write);
        }
    }

    fn strong_read(&mut self, read: &StrongRead, lanes: Lanes, ticket: u64) -> Option<u32> {
        self.checks.strong_read(read, lanes, ticket)
    }
}
