//! Skips stretches that are known to be clean.
//!
//! At a whole-block barrier, a block that uses nothing but barriers and `cp.async` forgets its past but
//! for the copies in flight. What happens up to the next such barrier then depends only on those copies
//! and on the rows in between, and most blocks and loop turns repeat both. A stretch is skipped if its
//! hash was found clean before, or if it only reads. One with a finding, or one that was clean only
//! because of the values it stored, is replayed every time, so skipping never changes the result.

use warptrace_schema::{Event, Kind, flags};

use super::pieces::{LINE, Shape};
use super::schedule::Queues;
use super::shadow::Access;
use super::{Cluster, Context};
use crate::driver::scan::{File, mix};

const MAX_HASHES: usize = 1 << 20;
const MAX_IN_FLIGHT: usize = 1 << 12;

pub struct State {
    /// Whether the cluster has used nothing that rules skipping out.
    possible: bool,
    at_barrier: bool,
    /// Whether the shadow lacks the copies in flight, because the last stretch was skipped.
    stale: bool,
    /// The hash of the stretch that is being replayed, while it is clean.
    trial: Option<u128>,
    /// The shadow's count when that began.
    compared_values: u64,
    in_flight: Vec<InFlight>,
}

struct InFlight {
    access: Access,
    lanes: u32,
    address: u64,
    shape: Shape,
    hash: u64,
}

#[derive(Default)]
struct Hash(u64, u64);

impl Hash {
    #[inline(always)]
    fn add(&mut self, a: u64, b: u64) {
        let mixed = mix(a, b);
        *self = Self(
            (self.0.rotate_left(23) ^ mixed).wrapping_mul(0x9e37_79b9_7f4a_7c15),
            self.1.rotate_left(1).wrapping_add(self.0 ^ b),
        );
    }
}

/// What a row means for shared memory, whichever block it is in.
#[inline(always)]
fn signature(file: &File, row: &Event, value: u32) -> (u64, u64) {
    let place = u64::from(row.site) << 32 | u64::from(row.mask);
    let operand = row.address ^ u64::from(value) << 32 ^ u64::from(row.size) << 26 ^ (row.kind as u64) << 56;
    (place ^ file.spread(row.pattern).hash, operand)
}

impl State {
    pub fn new(possible: bool) -> Self {
        Self {
            possible,
            at_barrier: possible,
            stale: false,
            trial: None,
            compared_values: 0,
            in_flight: Vec::new(),
        }
    }

    pub fn is_at_barrier(&self) -> bool {
        self.at_barrier
    }

    pub fn is_skipping(&self) -> bool {
        self.stale
    }

    pub fn spoil(&mut self) {
        self.trial = None;
    }

    /// The cluster has used something that outlives a barrier.
    pub fn rule_out(&mut self) {
        (self.possible, self.trial) = (false, None);
        self.in_flight.clear();
    }

    pub fn note_copy(&mut self, file: &File, event: &Event, access: Access, address: u64, shape: &Shape) {
        if self.in_flight.len() >= MAX_IN_FLIGHT && !self.stale {
            self.rule_out();
        } else if self.possible {
            let (a, b) = signature(file, event, 0);
            self.in_flight.push(InFlight {
                access,
                lanes: event.mask,
                address,
                shape: shape.clone(),
                hash: mix(a, b),
            });
        }
    }
}

/// What lies between here and the next barrier.
#[derive(Default)]
struct Stretch {
    hash: Hash,
    /// One bit each for loads, stores and atomics.
    accesses: u8,
    copies: bool,
}

impl Cluster<'_> {
    /// All threads have met, and the shadow's floor is what they know.
    pub(super) fn reach_quiet(&mut self) {
        let floor = &self.shadow.floor().order;
        self.quiet.in_flight.retain(|copy| floor.whole(copy.access.actor) < copy.access.time);
        self.quiet.at_barrier = self.quiet.possible && self.blocks[0].is_settled();
    }

    /// Rows are about to be replayed one by one.
    pub(super) fn leave_quiet(&mut self) {
        self.quiet.at_barrier = false;
        if std::mem::take(&mut self.quiet.stale) {
            for copy in &self.quiet.in_flight {
                self.shadow.restore(copy.address / LINE, &copy.shape, &copy.access);
            }
        }
    }

    pub(super) fn leave_quiet_for_good(&mut self) {
        self.leave_quiet();
        self.quiet.rule_out();
    }

    pub(super) fn skip_quiet(&mut self, context: &mut Context, queues: &mut Queues) {
        if (self.quiet.at_barrier || self.is_finished())
            && let Some(hash) =
                self.quiet.trial.take().filter(|_| self.shadow.compared_values == self.quiet.compared_values)
        {
            if context.scratch.clean.len() >= MAX_HASHES {
                context.scratch.clean.clear();
            }
            context.scratch.clean.insert(hash);
        }
        let (file, mut lengths) = (context.file, [0; 32]);
        while self.quiet.at_barrier && !self.is_finished() {
            let Some(stretch) = self.look_ahead(file, queues, &mut lengths) else { return };
            let hash = u128::from(stretch.hash.0) << 64 | u128::from(stretch.hash.1);
            let harmless = !stretch.copies && matches!(stretch.accesses, 0 | LOADS | ATOMICS);
            if !harmless && !context.scratch.clean.contains(&hash) {
                (self.quiet.trial, self.quiet.compared_values) = (Some(hash), self.shadow.compared_values);
                return;
            }
            if !std::mem::replace(&mut self.quiet.stale, true) {
                self.shadow.clear();
            }
            for (w, rows) in queues.iter_mut().enumerate() {
                let rows = std::mem::replace(rows, rows.start + lengths[w]..rows.end).start..rows.start;
                // A warp's time counts its rows, skipped or not, so that a finding can name one.
                let start = self.warps[w].time;
                for ((row, kind), time) in
                    file.kinds(rows.clone()).zip(start..).take_while(|_| stretch.copies)
                {
                    if matches!(kind, Kind::CopyAsync | Kind::PipelineCommit | Kind::PipelineWait) {
                        self.warps[w].time = time;
                        self.step(context, w, &file.event(row));
                    }
                }
                self.warps[w].time = start + rows.len() as u32;
                rows.last().inspect(|&last| self.pass_over(w, &file.event(last)));
            }
            if stretch.copies {
                self.meet_as_block(0);
            }
        }
    }

    /// Keeps track of where a warp is, and of its exits, over rows that are not replayed.
    #[inline(always)]
    fn pass_over(&mut self, w: usize, last: &Event) {
        let warp = &mut self.warps[w];
        warp.move_to(last.mask, last.site, |_, _| {});
        let gone = if last.kind == Kind::BlockExit { u32::MAX } else { !last.mask };
        if gone != warp.gone {
            self.retire(w, gone);
        }
    }

    /// Hashes the stretch, if every warp's rows up to one barrier or its exit are here, and are simple.
    fn look_ahead(&self, file: &File, queues: &Queues, lengths: &mut [usize; 32]) -> Option<Stretch> {
        use Kind::*;
        let (mut stretch, mut barrier) =
            (Stretch { copies: !self.quiet.in_flight.is_empty(), ..Stretch::default() }, None);
        for copy in &self.quiet.in_flight {
            let w = usize::from(copy.access.issuer);
            let epoch =
                super::clock::Epoch { actor: copy.access.actor, lanes: copy.lanes, time: copy.access.time };
            let groups =
                self.warps[w].queues.as_ref().map_or(0, |queues| queues.copies.hash_since(copy.access.time));
            stretch.hash.add(
                copy.hash ^ groups,
                (w as u64) << 32 | u64::from(self.shadow.floor().order.known(epoch)),
            );
        }
        for ((warp, rows), length) in self.warps.iter().zip(queues).zip(lengths) {
            let (mut gone, mut rows) = (warp.gone, rows.clone());
            let all = rows.len();
            stretch.hash.add(warp.actor.into(), gone.into());
            while gone != u32::MAX {
                let row = &file.event(rows.next()?);
                let value = match row.kind {
                    BlockEnter | GlobalLoad | GlobalStore | GlobalAtomic | LocalLoad | LocalStore
                    | Prefetch | Shuffle | Call | Return => continue,
                    SharedLoad | MatrixLoad => {
                        stretch.accesses |= LOADS;
                        row.value
                    }
                    SharedStore | MatrixStore => {
                        stretch.accesses |= STORES;
                        row.flags & flags::LANES_DISAGREE
                    }
                    SharedAtomic => {
                        stretch.accesses |= ATOMICS;
                        0
                    }
                    Syncwarp => {
                        // Anything but the whole warp at once takes a replay to judge.
                        stretch.accesses |=
                            if row.mask == !gone && row.mask & !row.value == 0 { 0 } else { STORES };
                        row.value
                    }
                    CopyAsync | PipelineCommit | PipelineWait => {
                        stretch.copies = true;
                        if row.kind == PipelineWait { row.value } else { 0 }
                    }
                    BlockExit => {
                        gone |= row.mask;
                        0
                    }
                    BarrierSync
                        if row.value == 0
                            && row.mask == !gone
                            && *barrier.get_or_insert((row.site, row.barrier)) == (row.site, row.barrier) =>
                    {
                        break;
                    }
                    _ => return None,
                };
                let (a, b) = signature(file, row, value);
                stretch.hash.add(a, b);
            }
            *length = all - rows.len();
        }
        Some(stretch)
    }
}

const LOADS: u8 = 1;
const STORES: u8 = 2;
const ATOMICS: u8 = 4;
