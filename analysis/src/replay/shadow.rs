//! The accesses that something may still race with, line by line.
//!
//! An access is kept until every thread knows of it, or until the same lanes repeat it. So the pairs of
//! sites that race do not depend on the order in which warps are replayed.

use std::sync::Arc;

use warptrace_schema::lanes;

use super::clock::{Actor, Clock, Epoch};
use super::lines::{Line, Lines};
use super::pieces::{self, LINE, Piece, Shape};
use super::tiles::{Kept, Tile, Tiles};
use crate::trace::program::SiteId;

/// Set in the addresses of shared memory, which then cannot meet global ones.
pub const SHARED: u64 = 1 << 62;

/// What makes an access.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent {
    Thread,
    /// `cp.async`, whose lanes copy separately.
    Copy,
    /// A bulk or tensor copy.
    Bulk,
    /// `st.async` or `red.async`.
    Store,
    Wgmma,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strength {
    Weak,
    /// Strong among the threads of its own block.
    Block,
    Strong,
}

#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub site: SiteId,
    /// The access is over for those who know this actor's time.
    pub actor: Actor,
    pub time: u32,
    /// The warp that made or started it, and its time then.
    pub issuer: u16,
    pub issued: u32,
    pub agent: Agent,
    pub writes: bool,
    pub strength: Strength,
    /// Writes with the same digest, other than 0, write the same values.
    pub digest: u16,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub piece: Piece,
    pub access: Access,
    /// For a read: whether it knew of a completed copy into its line. For a thread's write: whether a
    /// copy has overwritten it since.
    pub after_copy: bool,
    /// For a thread's write: whether its warp rewrites bytes that it has read from a completed copy.
    pub in_place: bool,
}

/// From where an access looks at the earlier ones.
pub struct Viewer<'a> {
    pub clock: &'a Clock,
    /// The lanes that have this clock.
    pub lanes: u32,
    /// For lanes that act on their own: their warp, and the time up to which its lanes know each other.
    pub own: Option<(Actor, u32)>,
    /// The copies that each of them has waited for.
    pub copied: Epoch,
}

/// Two accesses that share a byte, and what is wrong between them.
#[derive(Clone, Copy)]
pub struct Conflict {
    pub old: Entry,
    pub old_lanes: u32,
    pub new: Entry,
    pub new_lanes: u32,
    pub address: u64,
    /// They are ordered, but the new one reads through the asynchronous proxy, with no fence between.
    pub unfenced: bool,
}

#[derive(Default)]
pub struct Shadow {
    pub lines: Lines,
    tiles: Tiles,
    /// What all threads know, and how often that has changed.
    floor: Arc<Clock>,
    generation: u32,
    /// Whether any access is strong within its block only.
    has_narrow: bool,
    pub warps_per_block: u16,
    /// Whether a thread's writes must be kept until a proxy fence follows them.
    pub tracks_proxy: bool,
    /// How often two writes were excused because their digests are equal.
    pub compared_values: u64,
    /// Set when a `wgmma` was taken to see a tile that its warpgroup had rewritten in place. cuBLAS
    /// transposes operands so, with neither a barrier nor a fence.
    pub trusted_rewrites: bool,
}

impl Access {
    fn list(&self) -> usize {
        if self.strength == Strength::Weak { usize::from(self.writes) } else { 2 }
    }

    fn epoch(&self, lanes: u32) -> Epoch {
        Epoch { actor: self.actor, lanes, time: self.time }
    }

    #[inline(always)]
    fn conflicts(&self, other: &Self, warps_per_block: u16) -> bool {
        let mutual = match (self.strength, other.strength) {
            (Strength::Weak, _) | (_, Strength::Weak) => false,
            (Strength::Strong, Strength::Strong) => true,
            _ => self.issuer / warps_per_block == other.issuer / warps_per_block,
        };
        (self.writes || other.writes) && !mutual
    }

    pub fn is_copy_into(&self) -> bool {
        self.writes && self.agent != Agent::Thread
    }
}

impl Line {
    /// Whether a read with these views knows of a completed copy into it.
    #[inline(always)]
    fn is_fed(&self, viewers: &[Viewer]) -> bool {
        let knows = |copy, viewer: &Viewer| viewer.clock.order.known(copy) | viewer.copied.covers(copy) != 0;
        self.first_copy.is_some_and(|copy| viewers.iter().any(|viewer| knows(copy, viewer)))
    }
}

impl<'a> Viewer<'a> {
    /// For an access that belongs to no lane.
    pub fn of(clock: &'a Clock) -> Self {
        Self { clock, lanes: u32::MAX, own: None, copied: Epoch::default() }
    }

    /// Whether all its lanes know all that an actor had done by some time.
    #[inline(always)]
    fn knows(&self, actor: Actor, time: u32) -> bool {
        self.clock.order.whole(actor) >= time || self.own.is_some_and(|own| own.0 == actor && own.1 >= time)
    }
}

impl Shadow {
    pub fn set_floor(&mut self, floor: Arc<Clock>) {
        self.tiles.retain(|tile| floor.order.whole(tile.access.actor) < tile.access.time);
        (self.floor, self.generation) = (floor, self.generation + 1);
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
    pub fn restore(&mut self, first_line: u64, pieces: &[(i64, Piece)], access: &Access) {
        for &(offset, piece) in pieces {
            let index = first_line.wrapping_add_signed(offset);
            self.lines.entry(index).lists[access.list()].keep(Entry {
                piece,
                access: *access,
                after_copy: false,
                in_place: false,
            });
            self.lines.mark(index, [true; 2]);
        }
    }

    /// Whether a strong access to this byte is kept.
    pub fn has_strong(&self, address: u64) -> bool {
        let strong = self.lines.get(address / LINE).map_or(&[][..], |line| &line.lists[2].entries);
        strong.iter().any(|entry| entry.piece.bytes() >> (address % LINE) & 1 == 1)
    }

    /// Notes a copy into these lines, which need not be checked.
    pub fn note_copy(&mut self, first_line: u64, pieces: &[(i64, Piece)], access: &Access) {
        for (offset, piece) in pieces {
            let line = self.lines.entry(first_line.wrapping_add_signed(*offset));
            line.first_copy.get_or_insert(access.epoch(piece.lanes));
        }
    }

    /// Compares an access with the earlier ones, and keeps it. Each earlier site is reported once.
    pub fn access(
        &mut self,
        first_line: u64,
        pieces: &[(i64, Piece)],
        access: &Access,
        viewers: &[Viewer],
        found: &mut Vec<Conflict>,
    ) {
        self.compare_with_tiles(first_line, pieces, access, viewers, found);
        self.visit_lines::<true>(first_line, pieces, access, viewers, found);
    }

    /// Likewise, for an asynchronous operation on pieces that are in order.
    pub fn access_tile(
        &mut self,
        first_line: u64,
        shape: &Shape,
        access: &Access,
        viewers: &[Viewer],
        found: &mut Vec<Conflict>,
    ) {
        let Some(mut tile) =
            Tile::new(first_line, shape, *access).filter(|_| access.strength == Strength::Weak)
        else {
            return self.access(first_line, shape, access, viewers, found);
        };
        let [first, last] = tile.ends;
        tile.after_copy = !access.writes && self.lines.get(first).is_some_and(|line| line.is_fed(viewers));
        self.compare_tiles_within(tile.ends, first_line, shape, access, viewers, found);
        match self.tiles.keep(tile) {
            Kept::No => self.visit_lines::<true>(first_line, shape, access, viewers, found),
            Kept::Again | Kept::New if self.lines.may_hold(first, last, !access.writes) => {
                self.visit_lines::<false>(first_line, shape, access, viewers, found)
            }
            Kept::New if access.writes => self.note_copy(first_line, shape, access),
            Kept::Again | Kept::New => {}
        }
    }

    #[inline(always)]
    fn compare_with_tiles(
        &self,
        first_line: u64,
        pieces: &[(i64, Piece)],
        access: &Access,
        viewers: &[Viewer],
        found: &mut Vec<Conflict>,
    ) {
        if self.tiles.has_rivals(access.writes) {
            let ends = pieces::ends(first_line, pieces);
            self.compare_tiles_within(ends, first_line, pieces, access, viewers, found);
        }
    }

    fn compare_tiles_within(
        &self,
        ends: [u64; 2],
        first_line: u64,
        pieces: &[(i64, Piece)],
        access: &Access,
        viewers: &[Viewer],
        found: &mut Vec<Conflict>,
    ) {
        self.tiles.rivals(access.writes, ends, |tile| {
            if viewers.iter().all(|viewer| viewer.knows(tile.access.actor, tile.access.time))
                || found.iter().any(|known| known.old.access.site == tile.access.site)
            {
                return;
            }
            found.extend(pieces.iter().find_map(|(offset, piece)| {
                let index = first_line.wrapping_add_signed(*offset);
                let shared = tile.piece(index).filter(|old| old.bytes() & piece.bytes() != 0)?;
                let old = Entry {
                    piece: shared,
                    access: tile.access,
                    after_copy: tile.after_copy,
                    in_place: false,
                };
                let (old_lanes, new_lanes, bytes) =
                    viewers.iter().find_map(|viewer| unordered(&old, piece, viewer))?;
                let after_copy =
                    !access.writes && self.lines.get(index).is_some_and(|line| line.is_fed(viewers));
                let (new, address) = (
                    Entry { piece: *piece, access: *access, after_copy, in_place: false },
                    address_of(index, bytes),
                );
                Some(Conflict { old, old_lanes, new, new_lanes, address, unfenced: false })
            }));
        });
    }

    /// Compares an access with what its lines hold and, if it `KEEPS`, adds it to them.
    fn visit_lines<const KEEPS: bool>(
        &mut self,
        first_line: u64,
        pieces: &[(i64, Piece)],
        access: &Access,
        viewers: &[Viewer],
        found: &mut Vec<Conflict>,
    ) {
        let reads_by_proxy =
            self.tracks_proxy && !access.writes && matches!(access.agent, Agent::Bulk | Agent::Wgmma);
        // Such an access has business with a thread's writes even if it is ordered after them.
        let crosses_proxy = reads_by_proxy || (self.tracks_proxy && access.is_copy_into());
        self.has_narrow |= access.strength == Strength::Block;
        for (offset, piece) in pieces {
            let index = first_line.wrapping_add_signed(*offset);
            let line = self.lines.entry(index);
            let by_proxy = self.tracks_proxy && index.wrapping_mul(LINE) & SHARED != 0;
            if std::mem::replace(&mut line.generation, self.generation) != self.generation {
                let floor = &self.floor;
                line.lists.iter_mut().for_each(|list| {
                    list.retain(|old| {
                        let awaits_fence = by_proxy
                            && old.access.writes
                            && old.access.agent == Agent::Thread
                            && !old.after_copy;
                        (if awaits_fence { &floor.proxy } else { &floor.order }).whole(old.access.actor)
                            < old.access.time
                    });
                });
            }
            let rewrites = |read: &Entry| {
                read.after_copy
                    && read.access.actor == access.actor
                    && read.piece.bytes() & piece.bytes() != 0
            };
            let in_place = by_proxy
                && access.writes
                && access.agent == Agent::Thread
                && line.lists[0].entries.iter().any(rewrites);
            let new = Entry {
                piece: *piece,
                access: *access,
                after_copy: !access.writes && line.is_fed(viewers),
                in_place,
            };
            let lists = usize::from(!access.writes)
                ..if access.strength == Strength::Strong && !self.has_narrow { 2 } else { 3 };
            for list in &mut line.lists[lists] {
                let is_known = |(actor, time)| viewers.iter().all(|viewer| viewer.knows(actor, time));
                if list.bytes & piece.bytes() == 0 || (!crosses_proxy && list.author.is_some_and(is_known)) {
                    continue;
                }
                for old in &mut list.entries {
                    let common = old.piece.bytes() & piece.bytes();
                    if common == 0 || !old.access.conflicts(access, self.warps_per_block) {
                        continue;
                    }
                    let awaits_fence =
                        by_proxy && old.access.writes && old.access.agent == Agent::Thread && !old.after_copy;
                    old.after_copy |= awaits_fence && access.is_copy_into();
                    if found.iter().any(|known| known.old.access.site == old.access.site) {
                        continue;
                    }
                    let mut conflict = viewers
                        .iter()
                        .find_map(|viewer| unordered(old, piece, viewer))
                        .map(|lanes| (lanes, false));
                    if conflict.is_some() && access.digest != 0 && access.digest == old.access.digest {
                        (conflict, self.compared_values) = (None, self.compared_values + 1);
                    }
                    if awaits_fence && conflict.is_none() && reads_by_proxy {
                        let writers = old.access.epoch(old.piece.lanes_at(common));
                        let unfenced = writers.lanes & !viewers[0].clock.proxy.known(writers);
                        conflict = (unfenced != 0)
                            .then_some(((unfenced & unfenced.wrapping_neg(), 0, common), true));
                    }
                    let warpgroup = |access: &Access| {
                        (access.issuer / self.warps_per_block, access.issuer % self.warps_per_block / 4)
                    };
                    if conflict.is_some()
                        && old.in_place
                        && access.agent == Agent::Wgmma
                        && warpgroup(access) == warpgroup(&old.access)
                    {
                        (conflict, self.trusted_rewrites) = (None, true);
                    }
                    if let Some(((old_lanes, new_lanes, bytes), unfenced)) = conflict {
                        let address = address_of(index, bytes);
                        found.push(Conflict { old: *old, old_lanes, new, new_lanes, address, unfenced });
                    }
                }
            }
            if access.is_copy_into() {
                line.first_copy.get_or_insert(access.epoch(piece.lanes));
            }
            if KEEPS {
                line.lists[access.list()].keep(new);
            }
            let holds = line.holds();
            self.lines.mark(index, holds);
        }
    }
}

/// The first of some bytes of a line.
fn address_of(line: u64, bytes: u128) -> u64 {
    line.wrapping_mul(LINE) + u64::from(bytes.trailing_zeros())
}

/// A lane of `old` and one of the viewer's that share bytes and are not ordered, and those bytes.
#[inline(always)]
fn unordered(old: &Entry, new: &Piece, viewer: &Viewer) -> Option<(u32, u32, u128)> {
    if viewer.knows(old.access.actor, old.access.time) {
        return None;
    }
    let warp = viewer.own.filter(|own| own.0 == old.access.actor);
    // The lanes that come after their own part in the old access.
    let own = if warp.is_some() { u32::MAX } else { viewer.copied.covers(old.access.epoch(old.piece.lanes)) };
    if old.piece.lanes & !own == 0 && old.piece.is_private_like(new) {
        return None;
    }
    let unknown = old.piece.lanes & !viewer.clock.order.known(old.access.epoch(old.piece.lanes));
    lanes(unknown).find_map(|lane| {
        let mut bytes = old.piece.bytes_of(lane) & new.bytes();
        if (own & new.lanes) >> lane & 1 == 1 && !new.collides {
            bytes &= !new.bytes_of(lane);
        }
        let others = if bytes == 0 { 0 } else { new.lanes_at(bytes) & viewer.lanes & !(own & 1 << lane) };
        let other = lanes(others).next()?;
        Some((1 << lane, 1 << other, bytes & new.bytes_of(other)))
    })
}
