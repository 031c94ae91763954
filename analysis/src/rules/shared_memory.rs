//! The checks of one cluster's shared memory and barriers.

use rustc_hash::FxHashMap;

use super::barriers::BarrierChecks;
use super::bounds::SharedBounds;
use super::reporter::Reporter;
use super::tensor_maps::TensorMapChecks;
use super::{DedupKey, Family, Observations, RuleSet, out_of_bounds, races, uninitialised_shared_read};
use crate::detect::pieces::{LINE, Pieces, Shapes, first_address};
use crate::detect::race::Race;
use crate::detect::shadow::{Lines, Shadow};
use crate::order::assumptions::AssumptionSet;
use crate::order::{Access, Notice, Observer, Order, Strength, Threads, Touch};
use crate::trace::bytes::Span;
use crate::trace::{Chunk, File, Footprint, Geometry, Lanes, Peek, Program, SharedAddress, Space};

/// Caches that one thread keeps from cluster to cluster.
#[derive(Default)]
pub struct Scratch {
    pub shapes: Shapes,
    /// Memory that is used again.
    lines: Lines,
}

pub struct SharedChecks<'a> {
    pub shadow: Shadow<'a>,
    pub barriers: BarrierChecks<'a>,
    pub reporter: Reporter<'a>,
    bounds: SharedBounds,
    tensor_maps: TensorMapChecks,
    /// The bytes of each line that have been written, if reads are checked against them.
    written: Option<FxHashMap<u64, u128>>,
}

impl<'a> SharedChecks<'a> {
    pub fn new(
        program: &'a Program,
        geometry: Geometry<'a>,
        rules: &'a RuleSet,
        assumptions: &'a AssumptionSet,
        scratch: &mut Scratch,
    ) -> Self {
        let features = program.kernel_of(geometry.launch).features;
        let mut shadow = Shadow::new(Space::Shared, geometry, features, assumptions);
        shadow.lines = std::mem::take(&mut scratch.lines);
        let tracks_writes = rules.contains(&uninitialised_shared_read::RULE) && !features.unseen_loads;
        Self {
            shadow,
            barriers: BarrierChecks::new(program, geometry, assumptions),
            reporter: Reporter::new(program, rules, geometry),
            tensor_maps: TensorMapChecks::default(),
            bounds: SharedBounds::new(program, geometry),
            written: tracks_writes.then(FxHashMap::default),
        }
    }

    /// Whether it must see every access, whatever barriers lie between them.
    pub fn tracks_writes(&self) -> bool {
        self.written.is_some()
    }

    /// Checks what a chunk's rows show by themselves. This comes before their replay.
    pub fn check_rows(&mut self, chunk: Chunk) {
        self.bounds.check(chunk, &mut self.reporter.observations);
    }

    /// Judges what only the end can tell, and returns all that was found.
    pub fn finish(mut self, order: &Order, scratch: &mut Scratch) -> Observations {
        if !order.features.unseen_arrivals {
            self.barriers.finish(order, &mut self.reporter);
        }
        let Reporter { rules, mut observations, .. } = self.reporter;
        let is_misused = (observations.diagnostics.keys())
            .any(|key| key.rule.spoils_order() && !key.downstream && rules.contains(key.rule));
        if is_misused {
            for (key, instances) in std::mem::take(&mut observations.diagnostics) {
                let downstream = key.downstream || matches!(key.rule.family, Family::Race | Family::Async);
                observations.merge_instances(DedupKey { downstream, ..key }, instances);
            }
        }
        observations.async_operations += order.async_operations;
        order.threads.notes.add_to(&mut observations.caveats);
        self.shadow.judge.notes.add_to(&mut observations.caveats);
        scratch.lines = self.shadow.lines;
        scratch.lines.reset();
        observations
    }

    /// Checks an access in which each lane acts for itself.
    #[inline(always)]
    pub fn touch_by_lanes(&mut self, order: &Order, pieces: Pieces, access: &Access, lanes: Lanes) {
        let races = self.shadow.by_lanes(order, pieces, access, lanes);
        self.after_access(order, pieces, access, races);
    }

    /// Checks an access by a bulk copy or a `wgmma`.
    fn touch_whole(&mut self, order: &Order, file: &File, touch: &Touch, shapes: &mut Shapes) {
        let access = &touch.access;
        let (Some(clock), Some((first_line, shape))) =
            (touch.clock, shapes.of_whole(file, touch.operand.footprint))
        else {
            return;
        };
        let pieces = Pieces { first_line, shape };
        self.check_bounds(pieces, access);
        let races = self.shadow.as_tile(order, (first_line, shape), access, clock);
        self.after_access(order, pieces, access, races);
    }

    /// The pieces must be in order.
    fn check_bounds(&mut self, pieces: Pieces, access: &Access) {
        let [Some((first, first_piece)), Some((last, last_piece))] =
            [pieces.shape.first(), pieces.shape.last()]
        else {
            return;
        };
        let start = first_address(pieces.first_line.wrapping_add_signed(*first), first_piece.bytes());
        let end = (pieces.first_line.wrapping_add_signed(*last) + 1) * LINE
            - u64::from(last_piece.bytes().leading_zeros());
        if let Some(bytes) = self.bounds.broken_by(Span { start, end }) {
            let who = self.reporter.who(access.issuer, Lanes::NONE).at(access.issued);
            let is_start_inside = self.bounds.broken_by(Span::new(start, 1)).is_none();
            let stray = SharedAddress::new(if is_start_inside { end - 1 } else { start });
            self.reporter.report(DedupKey::new(&out_of_bounds::RULE, access.site, access.site), |_| {
                out_of_bounds::shared(access.site, who, stray, bytes)
            });
        }
    }

    #[inline(always)]
    fn after_access(&mut self, order: &Order, pieces: Pieces, access: &Access, races: Vec<Race>) {
        for race in &races {
            let reporter = &mut self.reporter;
            races::report(race, reporter.geometry.launch, reporter.origin(), &mut reporter.observations);
            reporter.reports += 1;
        }
        if access.writes && !order.mbarriers.all.is_empty() {
            self.barriers.check_write(order, pieces, access, &self.reporter);
        }
        if self.written.is_some() {
            self.check_written(pieces, access);
        }
    }

    fn check_written(&mut self, pieces: Pieces, access: &Access) {
        let Some(written) = &mut self.written else { return };
        let mut unwritten = None;
        for (line, piece) in pieces.iter() {
            let bytes = written.entry(line).or_default();
            let fresh = piece.bytes() & !*bytes;
            if access.writes {
                *bytes |= fresh;
            } else if fresh != 0 {
                unwritten
                    .get_or_insert((SharedAddress::new(first_address(line, fresh)), piece.lanes_at(fresh)));
            }
        }
        if let Some((address, lanes)) = unwritten {
            self.reporter.report(
                DedupKey::new(&uninitialised_shared_read::RULE, access.site, access.site),
                |reporter| {
                    uninitialised_shared_read::diagnostic(
                        access.site,
                        reporter.who(access.issuer, lanes),
                        address,
                    )
                },
            );
        }
    }
}

impl Observer for SharedChecks<'_> {
    const SPACE: Space = Space::Shared;
    type Scratch = Scratch;

    #[inline]
    fn touch(&mut self, order: &Order, file: &File, touch: &Touch, scratch: &mut Scratch) {
        let access = &touch.access;
        let Footprint::Lanes(operand) = touch.operand.footprint else {
            return self.touch_whole(order, file, touch, &mut scratch.shapes);
        };
        if access.strength != Strength::Weak && order.program.site(access.site).peek == Some(Peek::Poll) {
            return operand.addresses(file).for_each(|(_, address)| self.shadow.note_flag(address));
        }
        self.touch_by_lanes(order, scratch.shapes.of_lanes(file, operand), access, touch.lanes);
    }

    #[inline(always)]
    fn notice(&mut self, threads: &Threads, notice: Notice) {
        match notice {
            Notice::AllKnow(floor) => self.shadow.set_floor(floor.clone()),
            Notice::UnknownWrite => self.written = None,
            Notice::TensorMapAcquired(by, address) => self.tensor_maps.acquired(by, address),
            Notice::TensorMapUsed(by, map, end) => self.tensor_maps.used(
                threads,
                (by, end),
                map,
                &mut self.reporter,
                &mut self.shadow.judge.notes,
            ),
            Notice::GroupsAwaited(by) => self.tensor_maps.awaited(by),
            _ => self.barriers.notice(threads, notice, &mut self.reporter),
        }
    }
}
