//! Reads of global memory that nothing has written.
//!
//! Only device and pool memory starts out unwritten, and a copy of unwritten bytes is unwritten too. Work counts as done in
//! an order that agrees with happens-before: if a write is not ordered before a read, that is a race. A launch with writes
//! that leave no row may have written anything, and is unchecked for that.

use warptrace_schema::Memory;

use crate::detect::host::Footprints;
use crate::detect::questions::{Details, Questions};
use crate::order::assumptions::{AssumptionSet, FILTERED_LAUNCH_INITIALISES, LAUNCH_INITIALISES_ITSELF};
use crate::order::host::{Order, Part, Work};
use crate::rules::uninitialised_global_read::{RULE, diagnostic};
use crate::rules::{At, DedupKey, Observations, Origin};
use crate::trace::bytes::{ByteMap, ByteSet, Span};
use crate::trace::host::{AddressSpace, Lifetime, Row, padded};
use crate::trace::{Class, LaunchId, SiteId, unchecked};

/// Asks for the bytes of every instruction. Only where a launch may both read and write a byte does their order matter.
pub fn ask(footprints: &Footprints, questions: &mut Questions) {
    for launch in (0..footprints.program.launches.len()).map(LaunchId::at) {
        let extents = footprints.extents(launch);
        let hulls_of = |keep: fn(Class) -> bool| -> ByteSet {
            extents.iter().filter(|extent| keep(extent.class)).map(|extent| extent.hull).collect()
        };
        let written = hulls_of(Class::writes);
        // A strong write may be an atomic, which reads.
        let read = hulls_of(|class| class != Class::Write);
        for extent in extents {
            let question = questions.about(launch, extent.site);
            question.first_touches = written.overlaps(extent.hull) && read.overlaps(extent.hull);
            question.bytes |= extent.class.writes() || !question.first_touches;
        }
    }
}

/// A byte that nothing has written.
#[derive(Clone, Copy)]
struct Unwritten {
    /// The stack of its allocation.
    made: u32,
    /// The position from which it has been so.
    since: usize,
}

struct Checker<'a> {
    footprints: &'a Footprints<'a>,
    assumptions: &'a AssumptionSet,
    observations: &'a mut Observations,
    unwritten: ByteMap<Unwritten>,
    /// The position of the latest launch that the filters left out.
    filtered: Option<usize>,
}

pub fn check(
    footprints: &Footprints,
    order: &Order,
    details: &Details,
    assumptions: &AssumptionSet,
    observations: &mut Observations,
) {
    let Some(process) = order.steps.first().map(|work| work.item.process) else { return };
    let mut checker =
        Checker { footprints, assumptions, observations, unwritten: ByteMap::default(), filtered: None };
    // Allocations on no stream are no steps.
    let is_immediate = |lifetime: &&Lifetime| {
        let item = &footprints.tables.items[lifetime.made];
        item.process == process && (item.stream == 0 || lifetime.is_pooled())
    };
    let mut immediate = footprints.lifetimes.all().iter().filter(is_immediate).peekable();
    let mut address_space = footprints.lifetimes.address_space();
    for work in order.steps.iter().filter(|work| matches!(work.part, Part::Whole | Part::Destination)) {
        while let Some(lifetime) = immediate.next_if(|lifetime| lifetime.live_from <= work.position) {
            if lifetime.is_pooled() {
                address_space.advance_to(lifetime.made);
                checker.hand_out(lifetime, &address_space);
                continue;
            }
            // What is written through one mapping is not followed to the others.
            let memory = if footprints.is_aliased(lifetime) { Memory::Mapped } else { lifetime.memory };
            checker.allocate(memory, lifetime.bytes, lifetime.made);
        }
        match work.item.row {
            Row::Launch(index) => checker.launch(work, LaunchId::at(index), details),
            Row::Allocation(index) => {
                let row = &footprints.tables.allocations[index];
                if row.freed {
                    footprints
                        .lifetimes
                        .ended_by(work.position)
                        .for_each(|ended| checker.unwritten.clear(ended.bytes));
                } else {
                    checker.allocate(row.memory, Span::new(row.address, row.size), work.position);
                }
            }
            Row::Memcpy(_) | Row::Memset(_) | Row::Event(_) => checker.transfer(work, details),
        }
    }
}

impl Checker<'_> {
    fn allocate(&mut self, memory: Memory, bytes: Span, position: usize) {
        if matches!(memory, Memory::Device | Memory::Pool) {
            self.unwritten.set(
                bytes,
                Unwritten { made: self.footprints.tables.items[position].stack, since: position },
            );
        } else {
            self.unwritten.clear(bytes);
        }
    }

    /// A suballocation starts out as its pool's memory did. What lies around it is out of bounds, and not unwritten.
    fn hand_out(&mut self, lifetime: &Lifetime, memory: &AddressSpace) {
        let fresh = Span { start: lifetime.bytes.start + lifetime.kept, end: lifetime.bytes.end };
        for (part, old) in memory.within(padded(fresh)) {
            if !old.is_usable_at(memory.position()) || lifetime.memory == Memory::Arena {
                self.unwritten.clear(part);
            }
        }
        let holder = memory.cuda_holder(fresh.start).filter(|holder| !self.footprints.is_aliased(holder));
        if let Some(holder) = holder.filter(|_| lifetime.memory == Memory::Suballocation) {
            self.allocate(holder.memory, fresh, lifetime.made);
        }
    }

    fn transfer(&mut self, work: &Work, details: &Details) {
        let tables = self.footprints.tables;
        if tables.has_unknown_bytes(work.item.row) {
            self.unwritten = ByteMap::default();
        }
        let mut carried = Vec::new();
        if let [source, destination] = tables.operands(work.item.row)[..] {
            for (from, to) in source.rows().zip(destination.rows()) {
                let moved = |(part, state): (Span, _)| {
                    (Span::new(to.start.saturating_add(part.start - from.start), part.len()), state)
                };
                carried.extend(self.unwritten.within(from).map(moved));
            }
        }
        for written in self.footprints.exact(work, details).into_iter().filter(|own| own.class.writes()) {
            self.unwritten.clear(written.bytes);
        }
        // The CPU may write what has been copied to the host.
        if tables.on_device(work.item.row) == [true; 2] {
            carried.into_iter().for_each(|(bytes, state)| self.unwritten.set(bytes, state));
        }
    }

    fn launch(&mut self, work: &Work, id: LaunchId, details: &Details) {
        let program = self.footprints.program;
        let launch = &program.launches[id.index()];
        if !launch.recorded {
            self.filtered = Some(work.position);
            return;
        } else if program.kernel_of(launch).features.unseen_stores {
            self.unwritten = ByteMap::default();
        }
        let textures = self.footprints.resources.textures(launch, work.position);
        let may_read_unwritten =
            textures.iter().any(|(bytes, _)| self.unwritten.within(*bytes).next().is_some());
        self.observations.caveats.unchecked(&unchecked::UNINITIALISED_TEXTURE, id, may_read_unwritten.into());

        let Some(answer) = details.get(&id) else { return };
        let writers = self.footprints.extents(id).iter().filter(|extent| extent.class.writes());
        let bytes_of = |site: SiteId| answer.bytes.get(&site).map_or(&[][..], ByteSet::spans);
        let by_others: ByteSet = answer.first_writes.values().flat_map(ByteSet::spans).copied().collect();
        for extent in self.footprints.extents(id) {
            let site = extent.site;
            let reads = match answer.first_reads.get(&site) {
                Some(first_reads) => first_reads.spans(),
                None if extent.class.writes() => continue,
                None => bytes_of(site),
            };
            let mut assumed = None;
            let mut suspects = reads.iter().flat_map(|&span| self.unwritten.within(span));
            let found = suspects.find_map(|(bytes, state)| {
                if self.assumptions.contains(&FILTERED_LAUNCH_INITIALISES)
                    && self.filtered > Some(state.since)
                {
                    assumed = Some(&FILTERED_LAUNCH_INITIALISES);
                    return None;
                } else if !self.assumptions.contains(&LAUNCH_INITIALISES_ITSELF) {
                    return Some((bytes, state));
                }
                assumed = Some(&LAUNCH_INITIALISES_ITSELF);
                Some((by_others.outside(bytes).next()?, state))
            });
            match (found, assumed) {
                (Some((bytes, state)), _) => {
                    let key = DedupKey::new(&RULE, site, site).called_from([work.item.stack, 0]);
                    self.observations
                        .add(key, Origin::Launch(id), || diagnostic(site, bytes, At::Stack(state.made)))
                }
                (None, Some(assumption)) => self.observations.caveats.assumed(assumption, site, 1),
                (None, None) => {}
            }
        }
        writers.flat_map(|extent| bytes_of(extent.site)).for_each(|&bytes| self.unwritten.clear(bytes));
    }
}
