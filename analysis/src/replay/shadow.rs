//! The accesses that something may still race with, line by line.
//!
//! An access is kept until every thread knows of it, or until the same lanes repeat it. So the pairs of
//! sites that race do not depend on the order in which warps are replayed.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use warptrace_schema::lanes;

use super::clock::{Actor, Clock, Epoch};
use super::pieces::{LINE, Piece};
use crate::program::SiteId;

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
}

#[derive(Default)]
struct Line {
    /// Weak reads; weak writes; strong accesses.
    lists: [Vec<Entry>; 3],
    generation: u32,
    first_copy: Option<Epoch>,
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
    lines: FxHashMap<u64, Line>,
    /// What all threads know, and how often that has changed.
    floor: Arc<Clock>,
    generation: u32,
    /// Whether any access is strong within its block only.
    has_narrow: bool,
    pub warps_per_block: u16,
    /// Whether a thread's writes must be kept until a proxy fence follows them.
    pub tracks_proxy: bool,
    /// Set when two writes were excused because their digests are equal.
    pub compared_values: bool,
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

impl Shadow {
    pub fn set_floor(&mut self, floor: Arc<Clock>) {
        (self.floor, self.generation) = (floor, self.generation + 1);
    }

    pub fn floor(&self) -> &Clock {
        &self.floor
    }

    /// Lets go of every access.
    pub fn clear(&mut self) {
        self.lines.values_mut().flat_map(|line| &mut line.lists).for_each(Vec::clear);
    }

    /// Keeps an access that is known to race with nothing.
    pub fn restore(&mut self, first_line: u64, pieces: &[(i64, Piece)], access: &Access) {
        for &(offset, piece) in pieces {
            let line = self.lines.entry(first_line.wrapping_add_signed(offset)).or_default();
            line.lists[access.list()].push(Entry { piece, access: *access, after_copy: false });
        }
    }

    /// Whether a strong access to this byte is kept.
    pub fn has_strong(&self, address: u64) -> bool {
        let strong = self.lines.get(&(address / LINE)).map_or(&[][..], |line| &line.lists[2]);
        strong.iter().any(|entry| entry.piece.bytes() >> (address % LINE) & 1 == 1)
    }

    /// Notes a copy into these lines, which need not be checked.
    pub fn note_copy(&mut self, first_line: u64, pieces: &[(i64, Piece)], access: &Access) {
        for (offset, piece) in pieces {
            let line = self.lines.entry(first_line.wrapping_add_signed(*offset)).or_default();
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
        let reads_by_proxy =
            self.tracks_proxy && !access.writes && matches!(access.agent, Agent::Bulk | Agent::Wgmma);
        self.has_narrow |= access.strength == Strength::Block;
        for (offset, piece) in pieces {
            let index = first_line.wrapping_add_signed(*offset);
            let line = self.lines.entry(index).or_default();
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
            let fed = |copy| {
                viewers.iter().any(|viewer| viewer.clock.order.known(copy) | viewer.copied.covers(copy) != 0)
            };
            let new = Entry {
                piece: *piece,
                access: *access,
                after_copy: !access.writes && line.first_copy.is_some_and(fed),
            };
            let lists = usize::from(!access.writes)
                ..if access.strength == Strength::Strong && !self.has_narrow { 2 } else { 3 };
            for old in line.lists[lists].iter_mut().flatten() {
                let common = old.piece.bytes() & piece.bytes();
                if common == 0 || !old.access.conflicts(access, self.warps_per_block) {
                    continue;
                }
                let mut conflict = viewers
                    .iter()
                    .find_map(|viewer| unordered(old, piece, viewer))
                    .map(|lanes| (lanes, false));
                if conflict.is_some() && access.digest != 0 && access.digest == old.access.digest {
                    (conflict, self.compared_values) = (None, true);
                }
                if by_proxy && old.access.writes && old.access.agent == Agent::Thread && !old.after_copy {
                    old.after_copy = access.is_copy_into();
                    if conflict.is_none() && reads_by_proxy {
                        let writers = old.access.epoch(old.piece.lanes_at(common));
                        let unfenced = writers.lanes & !viewers[0].clock.proxy.known(writers);
                        conflict = (unfenced != 0)
                            .then_some(((unfenced & unfenced.wrapping_neg(), 0, common), true));
                    }
                }
                if let Some(((old_lanes, new_lanes, bytes), unfenced)) = conflict
                    && found.iter().all(|known| known.old.access.site != old.access.site)
                {
                    let address = index.wrapping_mul(LINE) + u64::from(bytes.trailing_zeros());
                    found.push(Conflict { old: *old, old_lanes, new, new_lanes, address, unfenced });
                }
            }
            if access.is_copy_into() {
                line.first_copy.get_or_insert(access.epoch(piece.lanes));
            }
            keep(&mut line.lists[access.list()], new);
        }
    }
}

/// A lane of `old` and one of the viewer's that share bytes and are not ordered, and those bytes.
#[inline(always)]
fn unordered(old: &Entry, new: &Piece, viewer: &Viewer) -> Option<(u32, u32, u128)> {
    if viewer.clock.order.whole(old.access.actor) >= old.access.time {
        return None;
    }
    let warp = viewer.own.filter(|own| own.0 == old.access.actor);
    // The lanes that come after their own part in the old access.
    let own = if warp.is_some() { u32::MAX } else { viewer.copied.covers(old.access.epoch(old.piece.lanes)) };
    if warp.is_some_and(|(_, synced)| old.access.time <= synced)
        || (old.piece.lanes & !own == 0 && old.piece.is_private_like(new))
    {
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

/// Adds an entry in place of one that it repeats. Scattered accesses seldom repeat as a whole, so a
/// list that has doubled is thinned lane by lane.
#[inline(always)]
fn keep(list: &mut Vec<Entry>, new: Entry) {
    const RECENT: usize = 96;
    let same_source =
        |a: &Entry, b: &Entry| a.access.site == b.access.site && a.access.actor == b.access.actor;
    if let Some(old) =
        list.iter_mut().rev().take(RECENT).find(|old| same_source(old, &new) && old.piece == new.piece)
    {
        *old = new;
        return;
    }
    if list.len() >= RECENT && list.len() == list.capacity() {
        list.sort_by_key(|entry| (entry.access.site, entry.access.actor, entry.access.time));
        for entries in list.chunk_by_mut(same_source) {
            for newest in (1..entries.len()).rev() {
                let (older, [newer, ..]) = entries.split_at_mut(newest) else { continue };
                older
                    .iter_mut()
                    .filter(|_| newer.piece.lanes != 0)
                    .for_each(|old| old.piece.remove_repeated(&newer.piece));
            }
        }
        list.retain(|entry| entry.piece.lanes != 0);
        list.reserve(list.len());
    }
    list.push(new);
}
