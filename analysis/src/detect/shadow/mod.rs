//! Shadow memory: the accesses of one cluster that something may still race with, line by line.
//!
//! An access is kept until every thread knows of it, or until the same lanes repeat it. So the pairs of sites that
//! race do not depend on the order in which warps are replayed.

mod lines;
mod tiles;
mod vantage;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use self::lines::Lines;
use self::lines::{Entry, Line};
use self::tiles::{Kept, Tile, Tiles};
use self::vantage::{Overlap, Vantage};
use super::conflict::{Conflict, conflict, excuse, volatile_excuse};
use super::pieces::{LINE, Piece, Pieces, Shape, bits, first_address};
use super::race::{Gap, Race, Side};
use crate::order::assumptions::{Assumption, AssumptionSet};
use crate::order::{Access, Agent, Clock, Epoch, Notes, Order, Strength};
use crate::trace::op::Values;
use crate::trace::{Address, Geometry, KernelFeatures, Lanes, Space};

/// A flag in shared memory takes up a word.
const FLAG_BYTES: u64 = 4;

pub struct Shadow<'a> {
    pub lines: Lines,
    tiles: Tiles,
    /// What all threads know, and how often that has changed.
    floor: Arc<Clock>,
    generation: u32,
    /// Whether any strong access can conflict with another: it is of block scope, or volatile.
    has_narrow: bool,
    pub judge: Judge<'a>,
}

/// Decides whether two accesses to one line race.
pub struct Judge<'a> {
    space: Space,
    geometry: Geometry<'a>,
    /// Whether a thread's writes must be kept until a proxy fence follows them.
    tracks_proxy: bool,
    /// By line, the bytes that spin loops poll.
    flags: FxHashMap<u64, u128>,
    pub notes: Notes<'a>,
    /// How often an assumption has excused a conflict.
    pub excuses: u64,
}

/// An access that is being compared with the earlier ones.
struct Query<'a> {
    access: &'a Access,
    vantages: &'a [Vantage<'a>],
    /// At most one for each earlier site.
    found: Vec<Found>,
}

struct Found {
    old: Entry,
    new: Entry,
    line: u64,
    overlap: Overlap,
    /// Whether they are ordered, but for a proxy fence.
    is_unfenced: bool,
}

impl Query<'_> {
    #[inline(always)]
    fn has_reported(&self, old: &Access) -> bool {
        self.found.iter().any(|found| found.old.access.site == old.site)
    }

    #[inline(always)]
    fn knows(&self, epoch: Epoch) -> bool {
        self.vantages.iter().all(|vantage| vantage.knows(epoch))
    }

    /// Whether it is a read that knows of a completed copy into a line.
    #[inline(always)]
    fn is_fed_by(&self, line: &Line) -> bool {
        !self.access.writes
            && line
                .first_copy
                .is_some_and(|copy| self.vantages.iter().any(|vantage| vantage.knows_any_lane(copy)))
    }

    #[inline(always)]
    fn unordered(&self, old: &Entry, new: &Piece, bytes: u128) -> Option<Overlap> {
        self.vantages.iter().find_map(|vantage| vantage.unordered(old, new, bytes))
    }
}

impl<'a> Shadow<'a> {
    pub fn new(
        space: Space,
        geometry: Geometry<'a>,
        features: KernelFeatures,
        assumptions: &'a AssumptionSet,
    ) -> Self {
        let tracks_proxy = Order::uses_async_proxy(features, geometry, space);
        let notes = Notes::new(assumptions);
        Self {
            lines: Lines::default(),
            tiles: Tiles::default(),
            floor: Arc::default(),
            generation: 0,
            has_narrow: false,
            judge: Judge { space, geometry, tracks_proxy, flags: FxHashMap::default(), notes, excuses: 0 },
        }
    }

    /// Every thread knows this now.
    pub fn set_floor(&mut self, floor: Arc<Clock>) {
        self.tiles.retain(|tile| floor.order.whole(tile.access.actor) < tile.access.time);
        self.floor = floor;
        self.generation += 1;
    }

    pub fn floor(&self) -> &Clock {
        &self.floor
    }

    /// Lets go of every access.
    pub fn clear(&mut self) {
        self.lines.clear_accesses();
        self.tiles.retain(|_| false);
    }

    /// Keeps an access that is known to race with nothing.
    pub fn restore(&mut self, pieces: Pieces, access: &Access) {
        for (index, piece) in pieces.iter() {
            self.lines.entry(index).keep(Entry::new(*piece, *access));
            self.lines.mark(index, [true; 2]);
        }
    }

    /// Notes a copy into these lines, which need not be checked.
    pub fn note_copy(&mut self, pieces: Pieces, access: &Access) {
        for (index, piece) in pieces.iter() {
            self.lines.entry(index).first_copy.get_or_insert(access.end(piece.lanes));
        }
    }

    /// Notes that a spin loop polls the word at this address. Threads' accesses to it do not race from now on.
    pub fn note_flag(&mut self, address: u64) {
        let word = address / FLAG_BYTES * FLAG_BYTES;
        *self.judge.flags.entry(word / LINE).or_default() |= bits(word % LINE, FLAG_BYTES);
    }

    /// Compares an access in which each of `lanes` acts for itself with the earlier ones, and keeps it.
    #[inline]
    pub fn by_lanes(&mut self, order: &Order, pieces: Pieces, access: &Access, lanes: Lanes) -> Vec<Race> {
        let warp = &order.threads[access.issuer];
        let mut races = if let [(_, clock)] = &warp.groups[..] {
            self.compare(order, pieces, access, &[Vantage::of_lanes(warp, lanes, clock)])
        } else {
            let vantages = warp.clocks(lanes).map(|(lanes, clock)| Vantage::of_lanes(warp, lanes, clock));
            self.compare(order, pieces, access, &vantages.collect::<SmallVec<[_; 4]>>())
        };
        if access.values == Values::LanesDisagree && access.strength == Strength::Weak {
            races.extend(self.judge.collision(pieces, access));
        }
        races
    }

    /// Likewise, for an access that belongs to no lane and comes after `clock`.
    pub fn as_one(&mut self, order: &Order, pieces: Pieces, access: &Access, clock: &Clock) -> Vec<Race> {
        self.compare(order, pieces, access, &[Vantage::of_clock(clock)])
    }

    /// Likewise, for a shape whose pieces are in order. A large one is kept in one piece.
    pub fn as_tile(
        &mut self,
        order: &Order,
        (first_line, shape): (u64, &Shape),
        access: &Access,
        clock: &Clock,
    ) -> Vec<Race> {
        let pieces = Pieces { first_line, shape };
        let Some(mut tile) = Tile::new(first_line, shape, *access) else {
            return self.as_one(order, pieces, access, clock);
        };
        let query = &mut Query { access, vantages: &[Vantage::of_clock(clock)], found: Vec::new() };
        let [first, last] = tile.ends;
        tile.after_copy = self.lines.get(first).is_some_and(|line| query.is_fed_by(line));
        self.compare_with_tiles(query, pieces, tile.ends);
        match self.tiles.keep(tile) {
            Kept::No => self.compare_with_lines::<true>(query, pieces),
            _ if self.lines.may_hold(first, last, !access.writes) => {
                self.compare_with_lines::<false>(query, pieces)
            }
            Kept::New if access.writes => self.note_copy(pieces, access),
            Kept::Again | Kept::New => {}
        }
        self.judge.describe_all(order, &query.found)
    }

    #[inline]
    fn compare(&mut self, order: &Order, pieces: Pieces, access: &Access, vantages: &[Vantage]) -> Vec<Race> {
        let query = &mut Query { access, vantages, found: Vec::new() };
        if self.tiles.has_rivals(access.writes) {
            self.compare_with_tiles(query, pieces, pieces.ends());
        }
        self.compare_with_lines::<true>(query, pieces);
        self.judge.describe_all(order, &query.found)
    }

    /// Tiles are weak and have no digests, so any overlap with one is a conflict.
    fn compare_with_tiles(&self, query: &mut Query, pieces: Pieces, ends: [u64; 2]) {
        self.tiles.rivals(query.access.writes, ends, |tile| {
            if query.knows(tile.access.end(Lanes::ALL)) || query.has_reported(&tile.access) {
                return;
            }
            let found = pieces.iter().find_map(|(line, piece)| {
                let old = Entry { after_copy: tile.after_copy, ..Entry::new(tile.piece(line)?, tile.access) };
                let overlap = query.unordered(&old, piece, old.piece.bytes() & piece.bytes())?;
                let after_copy = self.lines.get(line).is_some_and(|line| query.is_fed_by(line));
                let new = Entry { after_copy, ..Entry::new(*piece, *query.access) };
                Some(Found { old, new, line, overlap, is_unfenced: false })
            });
            query.found.extend(found);
        });
    }

    /// Compares an access with what its lines hold and, if it `KEEPS`, adds it to them.
    fn compare_with_lines<const KEEPS: bool>(&mut self, query: &mut Query, pieces: Pieces) {
        let access = query.access;
        let tracks_proxy = self.judge.tracks_proxy;
        // Such an access has business with a thread's writes even if it is ordered after them.
        let crosses_proxy = tracks_proxy && (access.is_copy_into() || access.agent.uses_async_proxy());
        self.has_narrow |= !matches!(access.strength, Strength::Weak | Strength::Strong);
        let rivals = Line::rivals(access, self.has_narrow);
        for (index, piece) in pieces.iter() {
            let line = self.lines.entry(index);
            if std::mem::replace(&mut line.generation, self.generation) != self.generation {
                line.forget_known(&self.floor, tracks_proxy);
            }
            let new = Entry { piece: *piece, access: *access, after_copy: query.is_fed_by(line) };
            for list in &mut line.lists[rivals.clone()] {
                let is_known = || !crosses_proxy && list.author.is_some_and(|author| query.knows(author));
                if list.bytes & piece.bytes() == 0 || is_known() {
                    continue;
                }
                for old in list.entries.iter_mut().filter(|old| old.piece.bytes() & piece.bytes() != 0) {
                    self.judge.compare(query, index, old, &new);
                }
            }
            if access.is_copy_into() {
                line.first_copy.get_or_insert(access.end(piece.lanes));
            }
            if KEEPS {
                line.keep(new);
            }
            let holds = line.holds();
            self.lines.mark(index, holds);
        }
    }
}

impl Judge<'_> {
    /// Compares two accesses that share a byte of a line.
    #[inline(always)]
    fn compare(&mut self, query: &mut Query, line: u64, old: &mut Entry, new: &Entry) {
        let access = query.access;
        if self.conflict(&old.access, access).is_none() {
            return;
        }
        let awaits_fence = self.tracks_proxy && old.awaits_proxy_fence();
        // Once a copy has overwritten it, nothing reads what the thread wrote.
        old.after_copy |= awaits_fence && access.is_copy_into();
        let mut bytes = old.piece.bytes() & new.piece.bytes();
        if !self.flags.is_empty() && old.access.agent == Agent::Thread && access.agent == Agent::Thread {
            bytes &= !self.flags.get(&line).copied().unwrap_or(0);
        }
        if query.has_reported(&old.access) {
            return;
        }
        if let Some(overlap) = query.unordered(old, &new.piece, bytes) {
            self.add(query, Found { old: *old, new: *new, line, overlap, is_unfenced: false });
        } else if awaits_fence
            && !access.writes
            && access.agent.uses_async_proxy()
            && let Some(overlap) = query.vantages[0].unfenced(old, bytes)
        {
            self.add(query, Found { old: *old, new: *new, line, overlap, is_unfenced: true });
        }
    }

    /// Adds a race, unless an assumption excuses it.
    #[inline(never)]
    fn add(&mut self, query: &mut Query, found: Found) {
        let sites = [found.old.access.site, found.new.access.site];
        if let Some(assumption) = self.excuse_for(&found)
            && sites.into_iter().all(|site| self.notes.assume(assumption, site))
        {
            self.excuses += 1;
        } else {
            query.found.push(found);
        }
    }

    #[inline(always)]
    fn conflict(&self, a: &Access, b: &Access) -> Option<Conflict> {
        conflict(a, b, self.geometry.rank_of(a.issuer) == self.geometry.rank_of(b.issuer))
    }

    fn excuse_for(&self, Found { old, new, .. }: &Found) -> Option<&'static Assumption> {
        let [old, new] = [&old.access, &new.access];
        match excuse(old, new) {
            None if self.conflict(old, new) == Some(Conflict::Volatile) => volatile_excuse(old, new),
            assumption => assumption,
        }
    }

    fn side(&self, entry: &Entry, lanes: Lanes) -> Side {
        let lanes = if entry.access.agent.acts_by_lanes() { lanes } else { Lanes::NONE };
        Side { access: entry.access, cluster: self.geometry.cluster, lanes, after_copy: entry.after_copy }
    }

    #[inline(always)]
    fn describe_all(&self, order: &Order, found: &[Found]) -> Vec<Race> {
        if found.is_empty() {
            Vec::new()
        } else {
            found.iter().map(|found| self.describe(order, found)).collect()
        }
    }

    /// Adds what the order can tell of why two accesses race.
    #[cold]
    fn describe(&self, order: &Order, found: &Found) -> Race {
        let Found { old, new, line, overlap, is_unfenced } = found;
        let askers = if new.access.agent == Agent::Thread { overlap.new_lane } else { Lanes::ALL };
        let issue = Epoch::whole(old.access.issuer.into(), old.access.issued);
        let has_begun = order.threads[new.access.issuer].known(askers, issue).any();
        let why = |copy, lanes, has_begun| {
            order.commit_groups.why_unfinished(&order.threads, copy, lanes, has_begun)
        };
        let unfinished = if old.access.is_copy_into() && !new.access.writes {
            Some(why(&old.access, overlap.old_lane, has_begun))
        } else if new.access.is_copy_into() && !old.access.writes {
            Some(why(&new.access, overlap.new_lane, false))
        } else {
            None
        };
        Race {
            first: self.side(old, overlap.old_lane),
            second: self.side(new, overlap.new_lane),
            address: Address { space: self.space, value: first_address(*line, overlap.bytes) },
            gap: if *is_unfenced { Gap::ProxyFence } else { Gap::Order { has_begun, unfinished } },
        }
    }

    /// Finds lanes of one store that share an address.
    #[cold]
    fn collision(&self, pieces: Pieces, access: &Access) -> Option<Race> {
        pieces.iter().filter(|(_, piece)| piece.collides).find_map(|(line, piece)| {
            let bytes = piece
                .lanes
                .iter()
                .map(|lane| piece.bytes_of(lane))
                .find(|&own| !piece.lanes_at(own).is_single())?;
            let side = self.side(&Entry::new(*piece, *access), piece.lanes_at(bytes));
            let address = Address { space: self.space, value: first_address(line, bytes) };
            Some(Race { first: side, second: side, address, gap: Gap::SameInstruction })
        })
    }
}
