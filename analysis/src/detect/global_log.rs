//! What the replay of one cluster logs, so that it can be compared with the others.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::pieces::{LINE, Piece, Pieces, first_address, span_of};
use super::race::{Gap, Race, Side};
use crate::order::{Access, Actor, Clock, Epoch, Order, Past, StrongRead, StrongWrite, Use};
use crate::trace::bytes::{ByteSet, Span};
use crate::trace::op::Scope;
use crate::trace::{Lanes, SiteId};

/// Strong writes that release nothing only serve to name a broken flag, so a cluster logs no more than this.
const MAX_HINTS: usize = 1 << 14;

/// An access to a line that another cluster touches too.
pub struct LoggedAccess {
    pub line: u64,
    pub piece: Piece,
    pub access: Access,
    /// The lanes that had this clock.
    pub lanes: Lanes,
    pub clock: Arc<Clock>,
    pub ticket: u64,
    /// How many strong writes the cluster had logged before it.
    pub writes_before: u32,
}

impl LoggedAccess {
    pub fn bytes(&self) -> u128 {
        if self.lanes.includes(self.piece.lanes) {
            self.piece.bytes()
        } else {
            self.piece.bytes_of_lanes(self.lanes)
        }
    }

    /// The moment at which it is done with these bytes.
    pub fn end(&self, bytes: u128) -> Epoch {
        self.access.end(self.piece.lanes_at(bytes) & self.lanes)
    }
}

/// A strong write, which may be a release.
pub struct LoggedWrite {
    pub address: u64,
    /// Its place among the cluster's strong writes.
    pub number: u32,
    pub ticket: u64,
    pub site: SiteId,
    /// Whether its scope is less than the GPU.
    pub is_narrow: bool,
    pub clock: Arc<Clock>,
    past: Past,
    lanes: Lanes,
}

impl LoggedWrite {
    /// Whether it comes after an access of its cluster, with a fence between them or without.
    pub fn follows(&self, access: Epoch) -> bool {
        self.clock.order.known(access) | self.past.known(self.lanes, access) == access.lanes
    }

    /// Whether it releases anything to other clusters.
    pub fn is_release(&self) -> bool {
        !self.is_narrow && !self.clock.gpu.is_empty()
    }
}

/// A strong read of one word.
#[derive(Clone, Copy)]
pub struct LoggedRead {
    pub address: u64,
    pub size: u32,
    /// It may have seen the writes up to this ticket.
    pub ticket: u64,
    pub is_narrow: bool,
    /// How [`Clock::seen`] names it. The time is its place in the log, counted from 1.
    pub epoch: Epoch,
    /// The read itself.
    pub by: Use,
}

/// Strong reads that one row makes of one line. A warp that looks at a row of flags takes one entry, and not 32.
#[derive(Clone, Copy)]
pub struct ReadLine {
    /// One of the reads. The others differ only in their addresses.
    pub read: LoggedRead,
    /// The bytes of the line at which they start.
    starts: u128,
}

impl ReadLine {
    pub fn new(read: LoggedRead) -> Self {
        Self { read, starts: 1 << (read.address % LINE) }
    }

    pub fn line(&self) -> u64 {
        self.read.address / LINE
    }

    /// Adds a read of another word of the line.
    pub fn add(&mut self, address: u64) {
        self.starts |= 1 << (address % LINE);
    }

    /// How many words are read.
    pub fn count(&self) -> u32 {
        self.starts.count_ones()
    }

    pub fn words(&self) -> impl Iterator<Item = LoggedRead> {
        let mut left = self.starts;
        std::iter::from_fn(move || {
            let address = (left != 0).then(|| first_address(self.line(), left))?;
            left &= left - 1;
            Some(LoggedRead { address, ..self.read })
        })
    }
}

/// A race within a cluster that stands unless other clusters have ordered its two accesses.
pub struct Suspect {
    pub race: Race,
    pub accesses: [LoggedAccess; 2],
}

#[derive(Default)]
pub struct GlobalLog {
    pub cluster: u32,
    pub accesses: Vec<LoggedAccess>,
    pub writes: Vec<LoggedWrite>,
    pub reads: Vec<ReadLine>,
    pub suspects: Vec<Suspect>,
    /// Between which addresses each instruction writes strongly, whether its writes are logged or not.
    pub write_hulls: FxHashMap<SiteId, Span>,
    /// Whether strong reads or releases were left out for lack of room.
    pub lacks_flags: bool,
    /// How many accesses and suspects were.
    pub dropped: u64,
}

impl GlobalLog {
    /// How many entries it has.
    pub fn size(&self) -> usize {
        self.accesses.len() + self.writes.len() + self.reads.len() + self.suspects.len()
    }

    /// Lets go of all its entries, and notes that they are missing.
    pub fn discard(&mut self) {
        *self = Self {
            cluster: self.cluster,
            lacks_flags: self.lacks_flags || !self.writes.is_empty() || !self.reads.is_empty(),
            dropped: self.dropped + (self.accesses.len() + self.suspects.len()) as u64,
            ..Self::default()
        };
    }
}

pub struct LogWriter<'a> {
    pub log: GlobalLog,
    /// The bytes that are contested between clusters.
    contested: &'a ByteSet,
    /// Whether other clusters can matter, so that flags are logged.
    logs_flags: bool,
    /// How many entries the log may have.
    room: usize,
    hints: usize,
    /// The latest access to a line from a site by an actor, since the last strong write.
    latest: FxHashMap<(u64, SiteId, Actor), usize>,
    /// For each warp, its latest read.
    last_reads: FxHashMap<Actor, ReadLine>,
}

impl<'a> LogWriter<'a> {
    /// `relays` says whether the launch has both fences and several clusters.
    pub fn new(cluster: u32, contested: &'a ByteSet, relays: bool, room: usize) -> Self {
        let log = GlobalLog { cluster, ..GlobalLog::default() };
        Self {
            log,
            contested,
            logs_flags: relays || !contested.is_empty(),
            room,
            hints: 0,
            latest: FxHashMap::default(),
            last_reads: FxHashMap::default(),
        }
    }

    fn is_full(&self) -> bool {
        self.log.size() >= self.room
    }

    /// The accesses from this place on, for a caller that will put others in their stead.
    pub fn take_accesses(&mut self, from: usize) -> Vec<LoggedAccess> {
        self.latest.clear();
        self.log.accesses.split_off(from)
    }

    /// Logs what `lanes`, which know `clock`, do to the lines that other clusters touch.
    pub fn access(&mut self, pieces: Pieces, access: &Access, ticket: u64, lanes: Lanes, clock: &Arc<Clock>) {
        for (line, &piece) in pieces.iter() {
            if !piece.lanes.overlaps(lanes) || !self.contested.overlaps(span_of(line)) {
                continue;
            }
            let writes_before = self.log.writes.len() as u32;
            let new = LoggedAccess {
                line,
                piece,
                access: *access,
                lanes,
                clock: clock.clone(),
                ticket,
                writes_before,
            };
            let key = (line, access.site, access.actor);
            let is_full = self.is_full();
            match self.latest.get(&key).map(|&index| &mut self.log.accesses[index]) {
                Some(old) if (old.piece, old.lanes) == (piece, lanes) && Arc::ptr_eq(&old.clock, clock) => {
                    *old = new
                }
                _ if is_full => self.log.dropped += 1,
                _ => {
                    self.latest.insert(key, self.log.accesses.len());
                    self.log.accesses.push(new);
                }
            }
        }
    }

    pub fn write(&mut self, &StrongWrite { by, address, scope, ticket, clock, past }: &StrongWrite) {
        let is_narrow = scope < Scope::Gpu;
        let is_hint = is_narrow || clock.gpu.is_empty();
        if !self.logs_flags {
            return;
        }
        let hull = self.log.write_hulls.entry(by.site).or_insert(Span::NONE);
        *hull = hull.hull(Span::new(address, 1));
        if is_hint && (self.log.accesses.is_empty() || self.hints >= MAX_HINTS) {
            return;
        } else if self.is_full() {
            self.log.lacks_flags |= !is_hint;
            return;
        }
        self.hints += usize::from(is_hint);
        self.latest.clear();
        let number = self.log.writes.len() as u32;
        let clock = clock.clone();
        self.log.writes.push(LoggedWrite {
            address,
            number,
            ticket,
            site: by.site,
            is_narrow,
            clock,
            past,
            lanes: by.lanes,
        });
    }

    /// Logs that some lanes have the values of a read, and returns the number of its last entry.
    pub fn read(&mut self, read: &StrongRead, lanes: Lanes, ticket: u64) -> Option<u32> {
        if !self.logs_flags {
            return None;
        }
        let by = Use { lanes, ..read.by };
        let is_narrow = read.scope < Scope::Gpu;
        let mut number = None;
        for words in read.addresses.chunk_by(|a, b| a / LINE == b / LINE) {
            let epoch = Epoch { time: self.log.reads.len() as u32 + 1, ..by.epoch() };
            let first = LoggedRead { address: words[0], size: read.size, ticket, is_narrow, epoch, by };
            let mut line = ReadLine::new(first);
            words.iter().for_each(|&address| line.add(address));
            number = self.read_line(line).or(number);
        }
        number
    }

    /// A read that can have seen nothing new, as in a spin loop, is left out.
    fn read_line(&mut self, line: ReadLine) -> Option<u32> {
        let gist = |&ReadLine { read, starts }: &ReadLine| {
            (read.address, starts, read.size, read.ticket, read.is_narrow, read.epoch.lanes)
        };
        let Epoch { actor, time, .. } = line.read.epoch;
        if self.last_reads.get(&actor).is_some_and(|last| gist(last) == gist(&line)) {
            return None;
        } else if self.is_full() {
            self.log.lacks_flags = true;
            return None;
        }
        self.last_reads.insert(actor, line);
        self.log.reads.push(line);
        Some(time)
    }

    /// Keeps a race for later if its second access may have learnt of its first through other clusters, and says
    /// whether it does.
    #[cold]
    pub fn suspect(&mut self, order: &Order, race: &Race) -> bool {
        let Race { first, second, address, gap: Gap::Order { .. } } = *race else { return false };
        let lanes_of = |side: Side| if side.lanes.any() { side.lanes } else { Lanes::ALL };
        let mut clocks = order.threads[second.access.issuer].clocks(lanes_of(second));
        let Some((_, clock)) = clocks.find(|(_, clock)| !clock.seen.is_empty()) else { return false };
        if self.log.writes.is_empty() {
            return false;
        } else if self.is_full() {
            self.log.dropped += 1;
            return true;
        }
        let logged = |side: Side, clock| LoggedAccess {
            line: address.value / LINE,
            piece: Piece::shared_by(lanes_of(side), 1 << (address.value % LINE)),
            access: side.access,
            lanes: lanes_of(side),
            clock,
            // The shadow does not keep tickets.
            ticket: 0,
            writes_before: 0,
        };
        let accesses = [logged(first, Arc::default()), logged(second, clock.clone())];
        self.log.suspects.push(Suspect { race: *race, accesses });
        true
    }
}
