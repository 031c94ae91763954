//! What the replay of one cluster logs, so that it can be compared with the others.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use warptrace_sass::Scope;
use warptrace_schema::{Event, lanes};

use super::Contested;
use crate::replay::clock::{Actor, Clock, Epoch};
use crate::replay::flags::Reading;
use crate::replay::pieces::{LINE, Piece};
use crate::replay::shadow::{Access, Agent, Conflict, Entry, Strength};
use crate::replay::warp::Past;
use crate::rules::Observations;
use crate::trace::bytes::{ByteSet, Span};
use crate::trace::program::{Program, SiteId};

const MAX_LOCATIONS: usize = 1 << 10;
const MAX_WRITES: usize = 1 << 14;
const MAX_SUSPECTS: usize = 1 << 8;
const MAX_TOUCHES: usize = 1 << 20;
/// So many touches between two barriers are left as they are.
const FEW_TOUCHES: usize = 1 << 7;

/// An access to bytes that another cluster touches too.
pub struct Touch {
    pub line: u64,
    pub piece: Piece,
    pub access: Access,
    /// The lanes that had this clock.
    pub lanes: u32,
    pub clock: Arc<Clock>,
    /// Its ticket, if it is a strong write.
    pub ticket: u32,
    /// How many strong writes the cluster had made before it.
    pub writes_before: u32,
}

impl Touch {
    pub fn bytes(&self) -> u128 {
        if self.piece.lanes & !self.lanes == 0 {
            return self.piece.bytes();
        }
        lanes(self.piece.lanes & self.lanes).fold(0, |bytes, lane| bytes | self.piece.bytes_of(lane))
    }
}

/// A strong write, which may be a release.
pub struct Write {
    pub address: u64,
    /// Its place among the cluster's strong writes.
    pub number: u32,
    pub ticket: u32,
    pub site: SiteId,
    /// Whether its scope is less than the GPU.
    pub narrow: bool,
    pub clock: Arc<Clock>,
    past: Past,
    lanes: u32,
}

impl Write {
    /// Whether it comes after an access of its cluster, with a fence between them or without.
    pub fn follows(&self, access: Epoch) -> bool {
        self.clock.order.known(access) | self.past.known(self.lanes, access) == access.lanes
    }
}

/// An address that was read strongly. Its index stands for it in `Clock::seen`.
pub struct Location {
    pub address: u64,
    pub site: SiteId,
    pub narrow: bool,
}

/// Two accesses of one cluster that race, unless they are ordered by way of other clusters.
pub struct Suspect {
    pub touches: [Touch; 2],
    pub bytes: u128,
    /// The finding, should they race.
    pub found: Observations,
}

#[derive(Default)]
pub struct Log {
    pub cluster: u32,
    pub touches: Vec<Touch>,
    pub writes: Vec<Write>,
    pub locations: Vec<Location>,
    pub suspects: Vec<Suspect>,
    /// How many more there were.
    pub unjudged: u64,
    /// Whether it synchronised more than was logged.
    pub overflowed: bool,
    /// How many touches were left out.
    pub dropped: u64,
}

pub struct Watch<'a> {
    pub contested: &'a ByteSet,
    between: &'a ByteSet,
    /// Whether other clusters can matter, so that flags are logged.
    follows: bool,
    pub log: Log,
    locations: FxHashMap<(u64, bool), Actor>,
    /// The latest touch of a line from a site by an actor, since the last strong write.
    latest: FxHashMap<(u64, SiteId, Actor), usize>,
    /// How many touches and writes there were at the last barrier.
    settled: (usize, usize),
}

/// Tickets as clocks hold them. A kernel with no fence has none, and then all are equal.
fn ticket(event: &Event) -> u32 {
    event.ticket.clamp(1, u32::MAX.into()) as u32
}

impl<'a> Watch<'a> {
    /// `relays` says whether the launch has both fences and several clusters.
    pub fn new(contested: &'a Contested, cluster: u32, relays: bool) -> Self {
        let log = Log { cluster, ..Log::default() };
        Self {
            contested: &contested.all,
            between: &contested.between,
            follows: relays || !contested.between.is_empty(),
            log,
            locations: Default::default(),
            latest: Default::default(),
            settled: (0, 0),
        }
    }

    pub fn touch(
        &mut self,
        event: &Event,
        pieces: &[(i64, Piece)],
        access: &Access,
        lanes: u32,
        clock: &Arc<Clock>,
    ) {
        let shared = |line: u64| self.between.overlaps(Span::new(line.wrapping_mul(LINE), LINE));
        for &(line, piece) in
            pieces.iter().filter(|(line, piece)| piece.lanes & lanes != 0 && shared(*line as u64))
        {
            let (line, writes_before, touches) =
                (line as u64, self.log.writes.len() as u32, &mut self.log.touches);
            let touch = Touch {
                line,
                piece,
                access: *access,
                lanes,
                clock: clock.clone(),
                ticket: ticket(event),
                writes_before,
            };
            let latest =
                self.latest.get(&(line, access.site, access.actor)).map(|&index| &mut touches[index]);
            if let Some(old) = latest
                .filter(|old| (old.piece, old.lanes) == (piece, lanes) && Arc::ptr_eq(&old.clock, clock))
            {
                *old = touch;
            } else if touches.len() < MAX_TOUCHES {
                self.latest.insert((line, access.site, access.actor), touches.len());
                touches.push(touch);
            } else {
                self.log.dropped += 1;
            }
        }
    }

    /// All the cluster's threads have met. If none has released anything since they last did, others can be
    /// ordered only after all their atomics or after none. So one touch stands for those of a line.
    pub fn meet(&mut self, program: &Program) {
        let Log { touches, writes, .. } = &mut self.log;
        let (first, first_write) = self.settled;
        if touches.len() - first > FEW_TOUCHES
            && writes[first_write..].iter().all(|write| write.clock.block.is_empty())
        {
            let mut places = FxHashMap::default();
            for touch in touches.split_off(first) {
                let Access { site, agent, writes, strength, .. } = touch.access;
                let is_atomic = writes && strength == Strength::Strong && agent == Agent::Thread;
                let key = (touch.line, program.site(site).place, Arc::as_ptr(&touch.clock));
                let place =
                    if is_atomic { *places.entry(key).or_insert(touches.len()) } else { touches.len() };
                let Some(kept) = touches.get_mut(place) else {
                    touches.push(touch);
                    continue;
                };
                kept.piece = Piece::shared_by(kept.piece.lanes & kept.lanes, kept.bytes() | touch.bytes());
                (kept.ticket, kept.access.digest) = (kept.ticket.min(touch.ticket), 0);
            }
            touches.shrink_to_fit();
            self.latest.clear();
        }
        self.settled = (touches.len(), writes.len());
    }

    pub fn write(
        &mut self,
        address: u64,
        event: &Event,
        scope: Scope,
        clock: &Arc<Clock>,
        past: Past,
        lanes: u32,
    ) {
        // A write before which the cluster has touched nothing shared can only pass on what it has read.
        if !self.follows || (self.log.touches.is_empty() && clock.gpu.is_empty()) {
            return;
        }
        self.latest.clear();
        self.log.overflowed |= self.log.writes.len() >= MAX_WRITES;
        if !self.log.overflowed {
            let (number, narrow) = (self.log.writes.len() as u32, scope < Scope::Gpu);
            self.log.writes.push(Write {
                address,
                number,
                ticket: ticket(event),
                site: event.site,
                narrow,
                clock: clock.clone(),
                past,
                lanes,
            });
        }
    }

    /// Whether an access with this clock may have learnt, through other clusters, of one that went before.
    pub fn may_be_relayed(&self, clock: &Clock) -> bool {
        !clock.seen.is_empty() && !self.log.writes.is_empty()
    }

    /// Keeps a conflict for the comparison between clusters, if there is room.
    pub fn suspect(&mut self, conflict: &Conflict, clock: &Arc<Clock>, found: Observations) {
        let (line, bytes) = (conflict.address / LINE, 1 << (conflict.address % LINE));
        let touch = |entry: Entry, lanes, clock| Touch {
            line,
            piece: entry.piece,
            access: entry.access,
            lanes,
            clock,
            ticket: u32::MAX,
            writes_before: 0,
        };
        let touches = [
            touch(conflict.old, conflict.old_lanes, Arc::default()),
            touch(conflict.new, conflict.new_lanes, clock.clone()),
        ];
        if self.log.suspects.len() < MAX_SUSPECTS {
            self.log.suspects.push(Suspect { touches, bytes, found });
        } else {
            self.log.unjudged += 1;
        }
    }

    /// The location of a read, and the ticket up to which it may have seen writes.
    pub fn read(&mut self, read: &Reading, next: &Event) -> Option<(Actor, u32)> {
        let (address, narrow, locations) = (read.address, read.scope < Scope::Gpu, &mut self.log.locations);
        if !self.follows {
            return None;
        } else if locations.len() >= MAX_LOCATIONS && !self.locations.contains_key(&(address, narrow)) {
            self.log.overflowed = true;
            return None;
        }
        let location = self.locations.entry((address, narrow)).or_insert_with(|| {
            locations.push(Location { address, site: read.site, narrow });
            locations.len() as Actor - 1
        });
        Some((*location, ticket(next)))
    }
}
