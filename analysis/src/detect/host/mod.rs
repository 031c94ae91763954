//! Work on streams and in graphs whose bytes conflict, and that nothing orders.
//!
//! The same sweep runs twice. First each instruction stands for all the bytes from its first to its last, which finds the
//! launches worth a closer look; then for the bytes that it really touched. What only an assumption orders is counted from
//! the first kind of sweep alone, so that it costs no second reading of the events. That count can be too high.
//!
//! It can report too much where a kernel touches only a part of a texture or of a `__constant__` variable.

mod cpu;
mod flags;
mod hidden;
mod recycling;
mod sweep;
mod uses;

use std::collections::{BTreeMap, BTreeSet};

pub use sweep::{Conflict, Side};
pub use uses::{Footprints, Source};
use warptrace_schema::HostKind;

use self::cpu::CpuFlags;
use self::flags::Flags;
use self::hidden::HiddenUses;
use crate::detect::questions::{Details, Questions};
use crate::order::Caveats;
use crate::order::assumptions::{self, Assumption, AssumptionSet};
use crate::order::host::handover::Handovers;
use crate::order::host::{Clocks, Order, Part, StepId, Work};
use crate::trace::bytes::ByteSet;
use crate::trace::host::{Row, Through};
use crate::trace::{At, LaunchId, UncheckedKind, unchecked};

/// No seed or counter is longer.
const SCALAR_BYTES: u64 = 8;

/// One process's work, under the assumptions that hold.
pub struct Detector<'a> {
    footprints: &'a Footprints<'a>,
    pub order: Order,
    assumptions: &'a AssumptionSet,
    /// Those of them that any edge rests on.
    holding: Vec<&'static Assumption>,
    clocks: Clocks,
}

/// Where a side's use is in the program.
pub fn place(work: &Work, side: Side) -> At {
    if let Source::Site(site) = side.source { At::Site(site) } else { At::Stack(work.item.stack) }
}

impl<'a> Detector<'a> {
    pub fn new(footprints: &'a Footprints<'a>, order: Order, assumptions: &'a AssumptionSet) -> Self {
        let mut holding = order.assumptions();
        holding.retain(|assumption| assumptions.contains(assumption));
        Self { footprints, clocks: order.clocks(&holding), order, assumptions, holding }
    }

    /// Asks for the exact bytes of the instructions that may conflict with unordered work.
    pub fn ask(&self, questions: &mut Questions) {
        let (marked, disputed) = self.disputes();
        for (work, _) in self.order.steps.iter().zip(marked).filter(|(_, is_marked)| *is_marked) {
            let Some(launch) = work.item.launch() else { continue };
            for own in self.footprints.hulls(work).into_iter().filter(|own| disputed.overlaps(own.bytes)) {
                if let Source::Site(site) = own.source {
                    questions.about(launch, site).bytes = true;
                }
            }
        }
    }

    /// The launches that no work to come can make [`Self::ask`] name or [`Self::races`] need: the host has waited for them,
    /// and they have no part in a dispute or in a flag.
    pub fn settled_launches(&self) -> BTreeSet<LaunchId> {
        let (marked, _) = self.disputes();
        let (mut settled, mut open) = (BTreeSet::new(), BTreeSet::from_iter(self.flag_users()));
        for step in self.order.ids() {
            let is_settled = self.clocks.is_awaited(step) && !marked[step.0];
            if is_settled { &mut settled } else { &mut open }.extend(self.order.step(step).item.launch());
        }
        &settled - &open
    }

    fn disputes(&self) -> (Vec<bool>, ByteSet) {
        sweep::disputes(&self.order, &self.clocks, |step| self.footprints.hulls(self.order.step(step)))
    }

    /// The conflicts that streams, events and edges leave unordered.
    pub fn conflicts(&self, details: &Details) -> Vec<Conflict> {
        sweep::conflicts(&self.order, &self.clocks, |step| {
            self.footprints.exact(self.order.step(step), details)
        })
    }

    /// The launches whose releases and acquires [`Self::races`] needs to know.
    pub fn flag_users(&self) -> Vec<LaunchId> {
        flags::candidates(self.footprints, &self.order, &self.clocks)
    }

    /// Those of `conflicts` that nothing else explains. The others are counted.
    pub fn races(
        &self,
        mut conflicts: Vec<Conflict>,
        details: &Details,
        handovers: &Handovers,
        caveats: &mut Caveats,
    ) -> Vec<Conflict> {
        self.count_assumed_edges(caveats);
        if conflicts.is_empty() {
            return conflicts;
        }
        let concurrent = sweep::concurrent(&self.order, &self.clocks);
        let flags = Flags::new(self.footprints, &self.order, &self.clocks, &concurrent, handovers);
        if self.assumptions.contains(&assumptions::FLAG_BETWEEN_LAUNCHES) {
            conflicts = HiddenUses::new(self, details, &flags).add_to(conflicts);
        }
        let mut captures = Captures::new(self);
        let cpu_flags = CpuFlags::new(self, &conflicts);
        conflicts.retain(|&conflict| {
            let through = |how| {
                [conflict.earlier, conflict.later].iter().any(|side| side.source == Source::Resource(how))
            };
            let holds = |assumption| self.assumptions.contains(assumption);
            let assumption = if holds(&assumptions::FLAG_WITH_CPU) && cpu_flags.order(conflict) {
                Some(&assumptions::FLAG_WITH_CPU)
            } else if holds(&assumptions::FLAG_BETWEEN_LAUNCHES) && flags.order(conflict) {
                Some(&assumptions::FLAG_BETWEEN_LAUNCHES)
            } else if holds(&assumptions::SCALAR_SET_BEFORE_CAPTURE) && captures.excuse(conflict) {
                Some(&assumptions::SCALAR_SET_BEFORE_CAPTURE)
            } else if holds(&assumptions::TEXTURES_ARE_PARAMETERS) && through(Through::OtherTexture) {
                Some(&assumptions::TEXTURES_ARE_PARAMETERS)
            } else {
                None
            };
            if let Some(assumption) = assumption {
                caveats.assumed(assumption, self.place(conflict.later), 1);
                return false;
            }
            let unknown = self.unknown(conflict, &flags);
            match unknown.map(|(kind, side)| (kind, side, self.order.step(side.step).item.launch())) {
                Some((kind, Side { source: Source::Resource(_), .. }, Some(launch))) => {
                    caveats.unchecked(kind, launch, 1)
                }
                Some((kind, side, _)) => caveats.unchecked(kind, self.place(side), 1),
                None => {}
            }
            unknown.is_none()
        });
        recycling::sift(self, &mut conflicts, caveats);
        conflicts
    }

    fn place(&self, side: Side) -> At {
        place(self.order.step(side.step), side)
    }

    /// Why a conflict may not be one, and the side that this is about.
    fn unknown(&self, conflict: Conflict, flags: &Flags) -> Option<(&'static UncheckedKind, Side)> {
        let sides = [conflict.earlier, conflict.later];
        let [first, second] = sides.map(|side| self.order.step(side.step));
        let share_conditional = first.conditional.is_some()
            && (first.conditional, first.item.call) == (second.conditional, second.item.call);
        if let Some(side) = sides.into_iter().find(|side| side.source == Source::Resource(Through::Unknown)) {
            Some((&unchecked::UNKNOWN_TEXTURE_OR_CONSTANT, side))
        } else if share_conditional && [first, second].iter().any(|work| work.item.launch().is_none()) {
            Some((&unchecked::UNKNOWN_GRAPH, conflict.later))
        } else if flags.may_order_unseen(conflict) {
            Some((&unchecked::UNMATCHED_STREAM_WAIT, conflict.later))
        } else {
            None
        }
    }

    /// Counts the conflicts that are ordered, and would not be without the assumed edges.
    fn count_assumed_edges(&self, caveats: &mut Caveats) {
        if self.holding.is_empty() {
            return;
        }
        let strict = self.order.clocks(&[]);
        let mut alone = BTreeMap::<&Assumption, Clocks>::new();
        for conflict in
            sweep::conflicts(&self.order, &strict, |step| self.footprints.hulls(self.order.step(step)))
        {
            let is_ordered = |clocks: &Clocks| clocks.precedes(conflict.earlier.step, conflict.later.step);
            if !is_ordered(&self.clocks)
                || conflict.earlier.source.is_guess()
                || conflict.later.source.is_guess()
            {
                continue;
            }
            let suffices = |assumption: &&'static Assumption| {
                is_ordered(alone.entry(assumption).or_insert_with(|| self.order.clocks(&[assumption])))
            };
            // If no one assumption is enough, the order rests on several.
            let sufficient = self.holding.iter().copied().find(suffices);
            for assumption in sufficient.as_ref().map_or(&self.holding[..], std::slice::from_ref) {
                caveats.assumed(assumption, self.place(conflict.later), 1);
            }
        }
    }

    /// Counts the launches whose own accesses cannot all be compared with each other.
    pub fn count_unchecked_launches(&self, caveats: &mut Caveats) {
        for work in self.order.steps.iter().filter(|work| work.part == Part::Whole) {
            let Row::Launch(index) = work.item.row else { continue };
            let needs = self.footprints.resources.needs(&self.footprints.program.launches[index]);
            let launch = LaunchId::at(index);
            caveats.unchecked(&unchecked::SURFACE_WRITES, launch, needs.writes_surfaces.into());
            caveats.unchecked(
                &unchecked::ALIASED_MAPPINGS,
                launch,
                self.footprints.aliases_itself(work).into(),
            );
        }
    }
}

/// Applies [`assumptions::SCALAR_SET_BEFORE_CAPTURE`].
struct Captures<'a> {
    detector: &'a Detector<'a>,
    /// By process and stream, the `seq`s at which captures began, in order.
    begins: BTreeMap<(u32, u64), Vec<u64>>,
    /// For each write that is taken to have landed, the step that first overwrote it.
    overwritten: BTreeMap<StepId, StepId>,
}

impl<'a> Captures<'a> {
    fn new(detector: &'a Detector<'a>) -> Self {
        let tables = detector.footprints.tables;
        let mut begins = BTreeMap::<_, Vec<u64>>::new();
        let events = tables.items.iter().filter_map(|item| tables.event(item));
        for begin in events.filter(|event| event.kind == HostKind::CaptureBegin) {
            begins.entry((begin.process, begin.stream)).or_default().push(begin.seq);
        }
        Self { detector, begins, overwritten: BTreeMap::new() }
    }

    /// Conflicts must come in the order of their later steps.
    fn excuse(&mut self, Conflict { earlier, later, .. }: Conflict) -> bool {
        let Detector { footprints, order, clocks, .. } = self.detector;
        if let Some(&overwriter) = self.overwritten.get(&earlier.step) {
            return earlier.class.writes() && clocks.precedes(overwriter, later.step);
        }
        let [first, second] = [earlier, later].map(|side| order.step(side.step));
        let Some(begins) = self.begins.get(&(first.item.process, first.item.stream)) else { return false };
        let next = begins.get(begins.partition_point(|&seq| seq < first.item.seq));
        let uses: ByteSet = footprints.hulls(first).iter().map(|own| own.bytes).collect();
        let holds = next.is_some_and(|&begin| begin < second.item.seq)
            && earlier.class.writes()
            && later.class.writes()
            && !matches!(later.source, Source::Free | Source::Cpu)
            && uses.spans().iter().map(|bytes| bytes.len()).sum::<u64>() <= SCALAR_BYTES;
        if holds {
            self.overwritten.insert(earlier.step, later.step);
        }
        holds
    }
}
