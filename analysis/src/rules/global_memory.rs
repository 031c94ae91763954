//! The checks of the contested bytes of global memory.

use super::reporter::Reporter;
use super::{Observations, Origin, RuleSet, races};
use crate::detect::between_clusters::{Collector, Setting};
use crate::detect::global_log::{GlobalLog, LogWriter};
use crate::detect::overlaps::Contested;
use crate::detect::pieces::{self, Piece, Pieces, Shapes, span_of};
use crate::detect::race::Race;
use crate::detect::shadow::Shadow;
use crate::order::assumptions::{AssumptionSet, WATCHED_WORDS_ARE_FLAGS};
use crate::order::{
    Access, Clock, Notice, Observer, Order, Strength, StrongRead, StrongWrite, Threads, Touch,
};
use crate::trace::bytes::ByteSet;
use crate::trace::{File, Footprint, Geometry, Lanes, LaunchId, Program, Space, clusters};

/// Finds the races within one cluster, and logs what must be compared with the other clusters.
pub struct GlobalChecks<'a> {
    /// Between any two threads of the launch.
    pub contested: &'a ByteSet,
    /// See [`Contested::awaited`].
    awaited: &'a ByteSet,
    watched: &'a ByteSet,
    pub writer: LogWriter<'a>,
    shadow: Shadow<'a>,
    reporter: Reporter<'a>,
}

impl<'a> GlobalChecks<'a> {
    /// The log may have `room` entries.
    pub fn new(
        program: &'a Program,
        geometry: Geometry<'a>,
        rules: &'a RuleSet,
        assumptions: &'a AssumptionSet,
        contested: &'a Contested,
        room: usize,
    ) -> Self {
        let features = program.kernel_of(geometry.launch).features;
        let relays = features.fences && clusters(geometry.launch) > 1;
        Self {
            contested: &contested.all,
            awaited: &contested.awaited,
            watched: &contested.watched,
            writer: LogWriter::new(geometry.cluster, &contested.between, relays, room),
            shadow: Shadow::new(Space::Global, geometry, features, assumptions),
            reporter: Reporter::new(program, rules, geometry),
        }
    }

    pub fn finish(mut self) -> (Observations, GlobalLog) {
        self.shadow.judge.notes.add_to(&mut self.reporter.observations.caveats);
        (self.reporter.observations, self.writer.log)
    }

    /// The strength of a volatile access. One to a word that a thread waits for is like an atomic.
    #[cold]
    fn volatile_strength(&mut self, file: &File, touch: &Touch) -> Strength {
        let overlaps = |bytes: &ByteSet| {
            let mut overlaps = false;
            touch.operand.footprint.spans(file, |span| overlaps |= bytes.overlaps(span));
            overlaps
        };
        if overlaps(self.awaited)
            && self.shadow.judge.notes.assume(&WATCHED_WORDS_ARE_FLAGS, touch.access.site)
        {
            Strength::Strong
        } else {
            Strength::Volatile { is_watched: overlaps(self.watched) }
        }
    }

    /// Checks and logs an access by `lanes`. With a clock, it belongs to none of them. Lines count from address zero.
    pub fn check(
        &mut self,
        order: &Order,
        shape: &[(i64, Piece)],
        access: &Access,
        (lanes, ticket): (Lanes, u64),
        clock: Option<&Clock>,
    ) {
        let pieces = Pieces { first_line: 0, shape };
        for (own, own_clock) in order.threads[access.issuer].clocks(lanes) {
            self.writer.access(
                pieces,
                access,
                ticket,
                if clock.is_some() { Lanes::ALL } else { own },
                own_clock,
            );
        }
        let races = match clock {
            Some(clock) => self.shadow.as_one(order, pieces, access, clock),
            None => self.shadow.by_lanes(order, pieces, access, lanes),
        };
        for race in races.iter().filter(|race| !self.writer.suspect(order, race)) {
            races::report(
                race,
                self.reporter.geometry.launch,
                self.reporter.origin(),
                &mut self.reporter.observations,
            );
        }
    }
}

impl Observer for GlobalChecks<'_> {
    const SPACE: Space = Space::Global;
    type Scratch = Shapes;

    fn touch(&mut self, order: &Order, file: &File, touch: &Touch, shapes: &mut Shapes) {
        let footprint = touch.operand.footprint;
        if !self.contested.overlaps(footprint.hull(file)) {
            return;
        }
        let shape = if let Footprint::Lanes(operand) = footprint {
            let pieces = shapes.of_lanes(file, operand).iter();
            let contested = pieces.filter(|(line, _)| self.contested.overlaps(span_of(*line)));
            contested.map(|(line, piece)| (line as i64, *piece)).collect()
        } else {
            let mut spans = Vec::new();
            footprint.spans(file, |span| spans.extend(self.contested.within(span)));
            pieces::of_spans(ByteSet::new(spans))
        };
        let mut access = touch.access;
        if access.strength == Strength::Strong && order.program.site(access.site).is_volatile {
            access.strength = self.volatile_strength(file, touch);
        }
        self.check(order, &shape, &access, (touch.lanes, touch.ticket), touch.clock);
    }

    #[inline(always)]
    fn notice(&mut self, _: &Threads, notice: Notice) {
        if let Notice::AllKnow(floor) = notice {
            self.shadow.set_floor(floor.clone());
        }
    }

    fn strong_write(&mut self, write: &StrongWrite) {
        self.writer.write(write);
    }

    fn strong_read(&mut self, read: &StrongRead, lanes: Lanes, ticket: u64) -> Option<u32> {
        self.writer.read(read, lanes, ticket)
    }
}

impl Collector for Observations {
    fn race(&mut self, setting: Setting, race: &Race) {
        let launch = LaunchId::of(setting.launch);
        let cluster = race.first.cluster;
        let origin = if race.second.cluster == cluster {
            Origin::Cluster { launch, cluster }
        } else {
            Origin::Launch(launch)
        };
        races::report(race, setting.launch, origin, self);
    }

    fn merge(&mut self, later: Self) {
        Observations::merge(self, later);
    }
}
