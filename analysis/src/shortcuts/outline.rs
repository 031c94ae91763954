//! What is left of a cluster's rows without their timing. [`twins`](super::twins) says what it is for.
//!
//! A warp's *steps* are its rows, but for the waits on mbarriers and the exits at its end, and the stretches between rows that hold instructions
//! with no row. A wait that passed is known by its barrier, its parity, and the step that it comes before.

use std::sync::RwLock;

use smallvec::SmallVec;
use warptrace_schema::{Kind, flags};

use super::meetings::{Hashes, Meetings};
use super::own_flags::OwnFlags;
use super::signature::{RowHasher, depends_on_timing, seed};
use super::twins::{Retries, Retry};
use crate::rules::Who;
use crate::rules::tensor_maps::MapUses;
use crate::trace::op::{Arrive, Async, Expects, MbarrierOp, Op, TensorMap};
use crate::trace::{
    Chunk, File, Footprint, Lanes, Mode, Postponed, Row, SiteId, UnrecordedOps, WarpDecoder, WarpId,
    WarpRows, mix,
};

/// The outline of one cluster. It keeps its memory for the next.
#[derive(Default)]
pub struct Outline {
    /// The waits that its model has later, or not at all.
    pub postponed: Vec<Postponed>,
    pub meetings: Meetings,
    unrecorded: UnrecordedOps,
    hash: u64,
    /// Those of the current warp.
    steps: Vec<Step>,
    waits: Vec<Passed>,
    /// The address of each barrier that it has tested, and the lanes that have.
    tested: Vec<(u64, Lanes)>,
    /// Each test that failed and was retried some steps later: its site, and the numbers of the steps after the two.
    retried: Vec<(SiteId, u32, u32)>,
    flags: OwnFlags,
    /// Each warp's first use of each tensor map.
    maps: Vec<MapUse>,
}

#[derive(Clone, Copy)]
struct Step {
    site: SiteId,
    lanes: Lanes,
    /// The row that it begins, if a wait can be put before that.
    row: Option<u32>,
}

#[derive(Clone, Copy)]
struct Passed {
    /// The number of the step after it.
    step: u32,
    /// A hash of its barrier and parity.
    what: u64,
    lanes: Lanes,
    site: SiteId,
    row: usize,
    /// The row that it is postponed to, if it is.
    before: Option<usize>,
}

struct MapUse {
    turn: u32,
    map: TensorMap,
    warp: WarpId,
    site: SiteId,
    who: Who,
}

impl Outline {
    /// Takes a cluster that has all its rows in one chunk. Returns nothing if it has no outline.
    pub fn trace(&mut self, chunk: Chunk, retries: &RwLock<Retries>) -> Option<Hashes> {
        self.hash = seed(chunk.program, chunk.geometry);
        self.postponed.clear();
        self.meetings.clear();
        self.flags.clear();
        self.maps.clear();
        for rows in chunk.warps() {
            self.add_steps(chunk, &rows)?;
            self.learn(retries);
            self.add_waits(rows.warp, &retries.read().unwrap());
        }
        let flags = self.flags.hash()?;
        self.meetings.hash(self.hash.wrapping_add(flags))
    }

    /// What a replay of the cluster would note of tensor maps, if no instruction acquires one.
    pub fn map_uses(&mut self, chunk: Chunk) -> MapUses {
        let mut uses = MapUses::default();
        let mut seen = SmallVec::<[_; 16]>::new();
        self.maps.sort_by_key(|used| used.turn);
        for &MapUse { map, warp, site, who, .. } in &self.maps {
            let key = (chunk.geometry.rank_of(warp), map.address);
            if !seen.contains(&key) {
                seen.push(key);
                uses.add_unfenced(map, site, who);
            }
        }
        uses
    }

    fn add(&mut self, term: u64) {
        self.hash = self.hash.wrapping_add(term);
    }

    /// The current warp's next step.
    fn place(&self, warp: WarpId) -> u64 {
        u64::from(warp.0) << 32 | self.steps.len() as u64
    }

    /// Hashes a warp's steps, and lists its waits.
    fn add_steps(&mut self, chunk: Chunk, rows: &WarpRows) -> Option<()> {
        self.steps.clear();
        self.waits.clear();
        self.tested.clear();
        self.retried.clear();
        let features = chunk.program.kernel_of(chunk.geometry.launch).features;
        let hasher = RowHasher::new(chunk.file, rows.range.clone());
        let mut decoder = WarpDecoder::default();
        // For each barrier whose latest test failed: its address, and the site and the next step of the first failure.
        let mut failing = SmallVec::<[(u64, SiteId, u32); 4]>::new();
        let mut last_site = None;
        // Lanes that have nothing left to do but wait may exit in any order and in any groups.
        let is_work =
            |kind: &Kind| !matches!(kind, Kind::MbarrierWait | Kind::MbarrierWaitFailed | Kind::BlockExit);
        let last_work = hasher.kinds.iter().rposition(is_work);
        let mut last_exits = Lanes::NONE;
        for (at, row) in rows.all().enumerate() {
            let kind = hasher.kinds[at];
            let site = row.site();
            // Rows of one site may be parts of one instruction.
            let is_continued = last_site.replace(site) == Some(site);
            let mut begins = (!is_continued).then_some(row.index() as u32);
            if features.unrecorded_ops {
                decoder.move_to(&row, |lanes, from| {
                    if !self.unrecorded.between(chunk.program, from, site).is_empty() {
                        let ends = u64::from(from.site.0) << 32 | u64::from(site.0);
                        let who = u64::from(lanes.0) << 1 | u64::from(from.is_entry);
                        self.add(mix(mix(ends, who), self.place(rows.warp)));
                        self.steps.push(Step { site, lanes, row: begins.take() });
                    }
                });
            }
            if matches!(kind, Kind::MbarrierWait | Kind::MbarrierWaitFailed) {
                self.note_first_test(rows.warp, &row);
                self.list_wait(&row, &mut failing);
                continue;
            }
            if Some(at) > last_work {
                last_exits |= row.lanes();
                continue;
            }
            let mut term = hasher.hash(at, self.place(rows.warp));
            if depends_on_timing(kind) || kind == Kind::BarrierSync {
                term = mix(term ^ u64::from(is_continued), self.operands(chunk, rows, &row)?);
            } else if features.fences {
                self.note_flags(chunk.file, rows.warp, &row)?;
            }
            self.add(term);
            self.steps.push(Step { site, lanes: row.lanes(), row: begins });
        }
        self.add(mix(self.place(rows.warp), last_exits.0.into()));
        Some(())
    }

    /// Hashes where lanes first test a barrier, whatever the answer, since that must come after its init.
    fn note_first_test(&mut self, warp: WarpId, row: &Row) {
        let address = row.event().address;
        let index = self.tested.iter().position(|tested| tested.0 == address).unwrap_or_else(|| {
            self.tested.push((address, Lanes::NONE));
            self.tested.len() - 1
        });
        let new = row.lanes() & !self.tested[index].1;
        if new.any() {
            self.tested[index].1 |= new;
            self.add(mix(mix(address, new.0.into()), !self.place(warp)));
        }
    }

    fn list_wait(&mut self, row: &Row, failing: &mut SmallVec<[(u64, SiteId, u32); 4]>) {
        let event = row.event();
        let step = self.steps.len() as u32;
        let failed = failing.iter().position(|failure| failure.0 == event.address);
        if event.kind == Kind::MbarrierWaitFailed {
            if failed.is_none() {
                failing.push((event.address, row.site(), step));
            }
            return;
        }
        if let Some((_, test, tested)) = failed.map(|index| failing.swap_remove(index))
            && tested < step
            && self.steps[tested as usize..].iter().all(|between| between.lanes.overlaps(row.lanes()))
        {
            self.retried.push((test, tested, step));
        }
        let parity = event.flags & (flags::PARITY_KNOWN | flags::PARITY_ODD);
        let what = mix(event.address, parity.into());
        self.waits.push(Passed {
            step,
            what,
            lanes: row.lanes(),
            site: row.site(),
            row: row.index(),
            before: None,
        });
    }

    /// Notes where the current warp has retried its tests.
    fn learn(&self, retries: &RwLock<Retries>) {
        for &(test, tested, step) in &self.retried {
            let Some(next) = self.steps.get(step as usize) else { continue };
            let retry = Retry { distance: step - tested, before: next.site };
            if retries.read().unwrap().is_news(test, retry) {
                retries.write().unwrap().learn(test, retry);
            }
        }
    }

    /// Hashes the current warp's waits, each as late as it is known to have passed.
    fn add_waits(&mut self, warp: WarpId, retries: &Retries) {
        for wait in &mut self.waits {
            let places = retries.of(wait.site).iter().filter_map(|retry| {
                let step = wait.step.checked_add(retry.distance)?;
                let next = self.steps.get(step as usize).filter(|next| next.site == retry.before)?;
                Some((step, next.row?))
            });
            if let Some((step, before)) = places.max() {
                wait.step = step;
                wait.before = Some(before as usize);
            }
        }
        // Waits with no step between them have the same effect in any order. One that the next repeats, for some of its
        // lanes, is left out: whatever passes the next one's checks passes its own.
        self.waits.sort_by_key(|wait| (wait.step, wait.what));
        for (index, wait) in self.waits.iter().enumerate() {
            let is_repeated = self.waits.get(index + 1).is_some_and(|next| {
                (next.step, next.what) == (wait.step, wait.what) && wait.lanes.includes(next.lanes)
            });
            if is_repeated {
                self.postponed.push(Postponed { wait: wait.row, before: None });
                continue;
            }
            self.postponed
                .extend(wait.before.map(|before| Postponed { wait: wait.row, before: Some(before) }));
            let place = u64::from(warp.0) << 32 | u64::from(wait.step);
            self.hash = self.hash.wrapping_add(mix(mix(wait.what, wait.lanes.0.into()), place));
        }
    }

    /// A hash of what a replay takes from elsewhere than the row's columns: from the launch's parameters or from a box.
    #[inline(never)]
    fn operands(&mut self, chunk: Chunk, rows: &WarpRows, row: &Row) -> Option<u64> {
        let shape = |footprint| match footprint {
            Footprint::Range(range) => Some(range.size.into()),
            Footprint::SharedBox(shared) => Some(shared.shape_hash(chunk.file)),
            Footprint::Lanes(_) => Some(0),
            _ => None,
        };
        let number = |count: Option<u32>| count.map(u64::from);
        let operands = match row.op() {
            Op::Other | Op::Resize(_) => 0,
            Op::Arrive(Arrive::Block(arrival)) => {
                self.meetings.add(row, rows.warp, self.steps.len() as u32, arrival)?;
                1
            }
            Op::Mbarrier(MbarrierOp::Init { count, starts_odd, .. }) => {
                mix(number(count)?, starts_odd.into())
            }
            Op::Mbarrier(MbarrierOp::Expect(..) | MbarrierOp::Complete(..)) => 1,
            Op::Arrive(Arrive::Mbarrier(arrival)) => match arrival.expects {
                Expects::Nothing => number(arrival.count)?,
                Expects::Bytes(bytes) => mix(number(arrival.count)?, bytes),
                Expects::Unknown => return None,
            },
            Op::Async(Async::Delivery(delivery)) => {
                let map = self.number_of_map(chunk, rows, row, delivery.map)?;
                mix(mix(shape(delivery.target.footprint)?, delivery.bytes?), map)
            }
            Op::Async(Async::BulkStore { source, map, .. }) => {
                mix(shape(source.footprint)?, self.number_of_map(chunk, rows, row, map)?)
            }
            _ => return None,
        };
        Some(mix(operands, row.event().peers.into()))
    }

    /// Tells the cluster's tensor maps apart in the same way for every launch. None may change while it runs.
    fn number_of_map(
        &mut self,
        chunk: Chunk,
        rows: &WarpRows,
        row: &Row,
        map: Option<TensorMap>,
    ) -> Option<u64> {
        let Some(map) = map else { return Some(0) };
        let is_its_address = |used: &MapUse| used.map.address == map.address;
        if !self.maps.iter().rev().take_while(|used| used.warp == rows.warp).any(is_its_address) {
            let time = (row.index() - rows.range.start) as u32 + 1;
            let who = Who::new(chunk.geometry, rows.warp, row.lanes()).at(time);
            self.maps.push(MapUse { turn: row.event().order, map, warp: rows.warp, site: row.site(), who });
        }
        let first = self.maps.iter().position(is_its_address)?;
        (self.maps[first].map.digest == map.digest).then_some(first as u64 + 1)
    }

    /// In a kernel with fences, notes the accesses through which threads may order one another.
    #[inline(always)]
    fn note_flags(&mut self, file: &File, warp: WarpId, row: &Row) -> Option<()> {
        use Kind::*;
        let operand = match row.event().kind {
            GlobalLoad | GlobalStore | GlobalAtomic => row.global_operand()?,
            SharedLoad | SharedAtomic | RemoteLoad | RemoteAtomic => {
                return matches!(row.op(), Op::Access(access) if access.operand.scope.is_none())
                    .then_some(());
            }
            _ => return Some(()),
        };
        let Footprint::Lanes(lanes) = operand.footprint else { return None };
        // One lane's plain store may be taken for a flag too.
        if operand.scope.is_some() || (operand.mode == Mode::Write && lanes.lanes.is_single()) {
            self.flags.add(file, warp, lanes, operand.mode, self.place(warp))?;
        }
        Some(())
    }
}
