//! Loads, stores and atomics.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use warptrace_sass::Scope;
use warptrace_schema::{Event, Kind, flags};

use super::pieces::{self, LINE, Piece, Shape};
use super::shadow::{Access, Agent, SHARED, Strength, Viewer};
use super::{Cluster, Context};
use crate::driver::scan::mix;
use crate::rules::DedupKey;
use crate::rules::{shared_race, uninitialised_shared_read};
use crate::trace::bytes::Span;
use crate::trace::footprint::{self as access, Global, used_bytes};
use crate::trace::program::{KernelFeatures, Program};

pub struct State {
    /// Whether the row that is being replayed comes right after a fence.
    pub just_fenced: bool,
    /// The shared words that are polled in a loop. They are flags, and never race.
    pub polled: FxHashSet<u64>,
    /// The bytes of each shared line that have been written, if reads are checked against them.
    written: Option<FxHashMap<u64, u128>>,
}

impl State {
    pub fn new(program: &Program, features: KernelFeatures) -> Self {
        let wanted = program.wants(&uninitialised_shared_read::RULE) && !features.unseen_loads;
        Self { just_fenced: false, polled: FxHashSet::default(), written: wanted.then(FxHashMap::default) }
    }

    pub fn tracks_writes(&self) -> bool {
        self.written.is_some()
    }

    /// Something has been written, but not where is known.
    pub fn lose_track(&mut self) {
        self.written = None;
    }
}

impl Cluster<'_> {
    pub(super) fn own_access(&self, w: usize, event: &Event, writes: bool, strength: Strength) -> Access {
        let (warp, is_store) = (&self.warps[w], writes && event.value != 0);
        let digest = event.value as u16 & 0x7fff | u16::from(event.flags & flags::ONE_VALUE != 0) << 15;
        Access {
            site: event.site,
            actor: warp.actor,
            time: warp.time,
            issuer: w as u16,
            issued: warp.time,
            agent: Agent::Thread,
            writes,
            strength,
            digest: if is_store && event.flags & flags::LANES_DISAGREE == 0 { digest } else { 0 },
        }
    }

    /// One lane's store of one word right after a fence is how a release looks.
    fn looks_like_release(&self, store: &Event) -> bool {
        self.memory.just_fenced && store.size <= 8 && store.mask.is_power_of_two()
    }

    pub(super) fn shared_access(&mut self, context: &mut Context, w: usize, event: &Event) {
        use Kind::*;
        let (skipped, size) = used_bytes(event);
        let remote = matches!(event.kind, RemoteLoad | RemoteStore | RemoteAtomic);
        let address =
            SHARED | if remote { event.address & 0xffff_ffff } else { self.own_address(w, event.address) };
        let (atomic, stores) = (
            matches!(event.kind, SharedAtomic | RemoteAtomic),
            matches!(event.kind, SharedStore | RemoteStore),
        );
        let polls = !stores && !atomic && self.program.site(event.site).polls;
        let releases = stores && self.looks_like_release(event);
        if remote {
            let ranks = context
                .file
                .addresses(event.address, event.pattern, event.mask)
                .map(|(_, at)| 1u32.unbounded_shl(at as u32 >> 24));
            self.visit_peers(w, event, ranks.fold(0, |all, rank| all | rank), self.warps[w].now(event.mask));
        }
        if polls
            || (self.follows_flags() && (atomic || releases || (stores && self.features.polls && size <= 8)))
        {
            for (lane, at) in context.file.addresses(address, event.pattern, event.mask) {
                if polls {
                    self.memory.polled.insert(at & !3);
                    self.quiet.rule_out();
                } else {
                    self.strong_write(w, event, 1 << lane, at, Scope::Block);
                }
                if !stores {
                    self.strong_read(w, event, at, Scope::Block);
                }
            }
        }
        if !polls {
            let strong = atomic || event.flags & flags::SCOPE != 0;
            let access = self.own_access(
                w,
                event,
                stores || atomic,
                if strong { Strength::Strong } else { Strength::Weak },
            );
            // A release of a word that atomics use is the unlocking of a lock.
            if releases && self.shadow.has_strong(address) {
                self.memory.polled.insert(address & !3);
            }
            self.touch_lanes(context, w, event, address.wrapping_add(skipped), size, &access);
        }
    }

    /// The lanes exchange their rows, so they have met before it and after it.
    pub(super) fn matrix_access(&mut self, context: &mut Context, w: usize, event: &Event) {
        let lanes = !(self.warps[w].gone | self.warps[w].blocked);
        self.warps[w].time -= 1;
        self.warps[w].converge(lanes);
        self.warps[w].time += 1;
        let mut access = self.own_access(w, event, event.kind == Kind::MatrixStore, Strength::Weak);
        // Its values are not reported. Warps that run one instruction on the same rows are taken to be replicas.
        if access.writes && event.value == 0 {
            let rows = context.file.spread(event.pattern).hash ^ event.address;
            access.digest = (mix(rows, event.site.into()) as u16).max(1);
        }
        self.touch_lanes(context, w, event, SHARED | self.own_address(w, event.address), event.size, &access);
        self.warps[w].converge(lanes);
    }

    pub(super) fn shared_fill(&mut self, w: usize, event: &Event) {
        let pieces =
            pieces::of_spans([Span::new(SHARED | self.own_address(w, event.address), event.size.into())]);
        self.warps[w].converge(event.mask);
        let clock = self.warps[w].released(event.mask);
        let access = self.own_access(w, event, true, Strength::Weak);
        self.touch_as_one(0, &pieces, &access, &clock);
        self.warps[w].synced = self.warps[w].time;
    }

    pub(super) fn global_access(&mut self, context: &mut Context, w: usize, event: &Event) {
        if !self.follows_flags() || self.gather_reduction(context, w, event) {
            return;
        }
        let releases = event.kind == Kind::GlobalStore && self.looks_like_release(event);
        let scope = access::scope(self.program, event).or(releases.then_some(Scope::Gpu));
        if self.watch.is_some() {
            let strength = scope.map_or(Strength::Weak, |scope| {
                if scope >= Scope::Gpu { Strength::Strong } else { Strength::Block }
            });
            self.touch_global(
                context,
                w,
                event,
                self.own_access(w, event, event.kind != Kind::GlobalLoad, strength),
            );
        }
        let Some(scope) = scope else { return };
        let is_reduction = self.is_reduction(event);
        // Scattered ones that follow no fence are no flags, not even by intent.
        if is_reduction && context.file.spread(event.pattern).run == 0 && !self.has_fenced(w, event.mask) {
            return;
        }
        let reads = event.kind != Kind::GlobalStore && !is_reduction;
        for (lane, address) in context.file.addresses(event.address, event.pattern, event.mask) {
            if event.kind != Kind::GlobalLoad {
                self.strong_write(w, event, 1 << lane, address, scope);
            }
            if reads {
                self.strong_read(w, event, address, scope);
            }
        }
    }

    /// Checks an event's global operand, as far as other threads touch it too.
    pub(super) fn touch_global(&mut self, context: &mut Context, w: usize, event: &Event, access: Access) {
        let Some((watch, operand)) = self.watch.as_mut().zip(Global::of(self.program, event)) else { return };
        if !watch.contested.overlaps(operand.hull(context.file)) {
            return;
        }
        let by_lanes = matches!(access.agent, Agent::Thread | Agent::Copy);
        let mut pieces = if by_lanes {
            let shape = context
                .scratch
                .shapes
                .of_lanes(context.file, (operand.address, operand.pattern, operand.mask, operand.size));
            shape
                .iter()
                .map(|(line, piece)| (line.wrapping_add((operand.address / LINE) as i64), *piece))
                .collect()
        } else {
            let mut spans = Vec::new();
            operand.spans(context.file, |span| spans.extend(watch.contested.within(span)));
            pieces::of_spans(spans)
        };
        pieces
            .retain(|(line, _)| watch.contested.overlaps(Span::new((*line as u64).wrapping_mul(LINE), LINE)));
        for (lanes, clock) in self.warps[w].clocks(event.mask) {
            watch.touch(event, &pieces, &access, if by_lanes { lanes } else { u32::MAX }, clock);
        }
        if by_lanes {
            self.touch_as_lanes(w, event, 0, &pieces, &access);
        } else {
            self.touch_as_one(0, &pieces, &access, &self.warps[w].released(event.mask));
        }
    }

    /// Checks the first operand of an event in shared memory.
    fn touch_lanes(
        &mut self,
        context: &mut Context,
        w: usize,
        event: &Event,
        address: u64,
        size: u32,
        access: &Access,
    ) {
        if self.watch.is_none() {
            let shape =
                context.scratch.shapes.of_lanes(context.file, (address, event.pattern, event.mask, size));
            self.touch_as_lanes(w, event, address / LINE, shape, access);
        }
    }

    /// Checks an access in which each lane acts for itself.
    pub(super) fn touch_as_lanes(
        &mut self,
        w: usize,
        event: &Event,
        first_line: u64,
        pieces: &[(i64, Piece)],
        access: &Access,
    ) {
        let (warp, mut found) = (&self.warps[w], Vec::new());
        let own = Some((warp.actor, warp.synced));
        let mut viewers =
            warp.clocks(event.mask).map(|(lanes, clock)| Viewer { clock, lanes, own, copied: warp.copied });
        if warp.groups.len() == 1 {
            self.shadow.access(first_line, pieces, access, viewers.next().as_slice(), &mut found);
            drop(viewers);
        } else {
            self.shadow.access(
                first_line,
                pieces,
                access,
                &viewers.collect::<SmallVec<[_; 4]>>(),
                &mut found,
            );
        }

        self.after_access(first_line, pieces, access, found);
        if access.writes
            && access.agent == Agent::Thread
            && access.strength == Strength::Weak
            && event.flags & flags::LANES_DISAGREE != 0
        {
            self.report_collision(first_line, pieces, access);
        }
    }

    /// Checks an access that belongs to no lane, by an actor that knows `clock`.
    pub(super) fn touch_as_one(
        &mut self,
        first_line: u64,
        pieces: &[(i64, Piece)],
        access: &Access,
        clock: &super::Clock,
    ) {
        let mut found = Vec::new();
        self.shadow.access(first_line, pieces, access, &[Viewer::of(clock)], &mut found);
        self.after_access(first_line, pieces, access, found);
    }

    /// Likewise, for an asynchronous operation on shared memory.
    pub(super) fn touch_tile(
        &mut self,
        first_line: u64,
        shape: &Shape,
        access: &Access,
        clock: &super::Clock,
    ) {
        let mut found = Vec::new();
        self.shadow.access_tile(first_line, shape, access, &[Viewer::of(clock)], &mut found);
        self.after_access(first_line, shape, access, found);
    }

    fn after_access(
        &mut self,
        first_line: u64,
        pieces: &[(i64, Piece)],
        access: &Access,
        found: Vec<super::shadow::Conflict>,
    ) {
        found.into_iter().for_each(|conflict| self.report_or_suspect(conflict));
        if self.watch.is_some() {
            return;
        }
        if access.writes {
            self.check_barrier_bytes(first_line, pieces, access);
        }
        let Some(written) = &mut self.memory.written else { return };
        let mut unwritten = None;
        for (line, piece) in pieces {
            let line = first_line.wrapping_add_signed(*line);
            let bytes = written.entry(line).or_default();
            let fresh = piece.bytes() & !*bytes;
            if access.writes {
                *bytes |= fresh;
            } else if fresh != 0 {
                unwritten.get_or_insert((
                    line.wrapping_mul(LINE) + u64::from(fresh.trailing_zeros()),
                    piece.lanes_at(fresh),
                ));
            }
        }
        if let Some((address, lanes)) = unwritten {
            let key = DedupKey::new(&uninitialised_shared_read::RULE, access.site, access.site);
            self.report(key, |this| {
                uninitialised_shared_read::diagnostic(
                    access.site,
                    this.who(access.issuer.into(), lanes),
                    address & 0xff_ffff,
                )
            });
        }
    }

    /// Lanes of one instruction store different values to one address.
    #[cold]
    fn report_collision(&mut self, first_line: u64, pieces: &[(i64, Piece)], access: &Access) {
        let pair = pieces.iter().filter(|(_, piece)| piece.collides).find_map(|(line, piece)| {
            let sharing =
                warptrace_schema::lanes(piece.lanes).map(|lane| (lane, piece.lanes_at(piece.bytes_of(lane))));
            let (lane, lanes) = sharing.into_iter().find(|(_, lanes)| !lanes.is_power_of_two())?;
            Some((
                first_line.wrapping_add_signed(*line).wrapping_mul(LINE)
                    + u64::from(piece.bytes_of(lane).trailing_zeros()),
                lanes,
            ))
        });
        let Some((address, lanes)) = pair else { return };
        let rule = if address & SHARED == 0 { &crate::rules::global_race::RULE } else { &shared_race::RULE };
        self.report_any(DedupKey::new(rule, access.site, access.site), |this| {
            shared_race::collision(
                access.site,
                this.who(access.issuer.into(), lanes).at(access.issued),
                address,
            )
        });
    }
}
