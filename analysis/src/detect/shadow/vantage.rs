//! From where an access looks at the earlier ones.

use super::lines::Entry;
use crate::detect::pieces::Piece;
use crate::order::{Clock, Epoch, Warp};
use crate::trace::Lanes;

pub struct Vantage<'a> {
    clock: &'a Clock,
    /// The lanes that have this clock.
    lanes: Lanes,
    /// For lanes that act on their own: the moment up to which all lanes of their warp know each other.
    synced: Option<Epoch>,
    /// The copies that each of them has waited for.
    copied: Epoch,
}

/// Bytes of a line that a lane of an earlier access and a lane of a later one share.
#[derive(Clone, Copy)]
pub struct Overlap {
    pub old_lane: Lanes,
    pub new_lane: Lanes,
    pub bytes: u128,
}

impl<'a> Vantage<'a> {
    /// For lanes of a warp that have one clock.
    #[inline(always)]
    pub fn of_lanes(warp: &Warp, lanes: Lanes, clock: &'a Clock) -> Self {
        Self { clock, lanes, synced: Some(Epoch::whole(warp.actor, warp.synced)), copied: warp.copied }
    }

    /// For an access that belongs to no lane.
    pub fn of_clock(clock: &'a Clock) -> Self {
        Self { clock, lanes: Lanes::ALL, synced: None, copied: Epoch::default() }
    }

    /// Whether all its lanes know all that an actor had done by some time, whichever lanes did it.
    #[inline(always)]
    pub fn knows(&self, Epoch { actor, time, .. }: Epoch) -> bool {
        self.clock.order.whole(actor) >= time
            || self.synced.is_some_and(|synced| synced.actor == actor && synced.time >= time)
    }

    /// Whether any lane of a copy is known to be over.
    #[inline(always)]
    pub fn knows_any_lane(&self, copy: Epoch) -> bool {
        (self.clock.order.known(copy) | self.copied.covers(copy)).any()
    }

    /// Finds a lane of `old` and one of its own that share some of `bytes`, and are not ordered.
    #[inline(always)]
    pub fn unordered(&self, old: &Entry, new: &Piece, bytes: u128) -> Option<Overlap> {
        let end = old.access.end(old.piece.lanes);
        if self.knows(end) {
            return None;
        }
        // The lanes that come after their own part in the old access.
        let is_own_warp = self.synced.is_some_and(|synced| synced.actor == end.actor);
        let own = if is_own_warp { Lanes::ALL } else { self.copied.covers(end) };
        if own.includes(old.piece.lanes) && old.piece.is_private_like(new) {
            return None;
        }
        (end.lanes & !self.clock.order.known(end)).iter().find_map(|lane| {
            let old_lane = Lanes::one(lane);
            let mut bytes = old.piece.bytes_of(lane) & bytes;
            if (own & new.lanes).overlaps(old_lane) && !new.collides {
                bytes &= !new.bytes_of(lane);
            }
            if bytes == 0 {
                return None;
            }
            let other = (new.lanes_at(bytes) & self.lanes & !(own & old_lane)).iter().next()?;
            Some(Overlap { old_lane, new_lane: Lanes::one(other), bytes: bytes & new.bytes_of(other) })
        })
    }

    /// Finds a lane of a thread's write to some of `bytes` that no known proxy fence follows.
    pub fn unfenced(&self, write: &Entry, bytes: u128) -> Option<Overlap> {
        if self.clock.proxy.whole(write.access.actor) >= write.access.time {
            return None;
        }
        let writers = write.access.end(write.piece.lanes_at(bytes));
        let unfenced = writers.lanes & !self.clock.proxy.known(writers);
        unfenced.any().then_some(Overlap { old_lane: unfenced.lowest(), new_lane: Lanes::NONE, bytes })
    }
}
