//! Order between the CPU and the GPU through a word in pinned or managed memory.
//!
//! A *signal* is work that writes a flag: a kernel with a write or a fence of system scope, a stream's write, or anything
//! whose bytes the CPU polls. All that is before it is before what the CPU does once it has read the flag. A *gate* is work
//! that waits for one, and all that is behind it is behind what the CPU did before it wrote the flag.
//!
//! The CPU's access to the flag must be in the trace, unless the recorder may have missed it. Values are not recorded.

use rustc_hash::{FxHashMap, FxHashSet};
use warptrace_sass::{Op, Scope};
use warptrace_schema::{HostEvent, HostKind, Memory};

use super::{Conflict, Detector, Source};
use crate::detect::summary::Extent;
use crate::order::host::{Launches, Part, StepId};
use crate::trace::bytes::{ByteMap, Span};
use crate::trace::host::Lifetime;
use crate::trace::{Class, LaunchId};

/// So many reads of one address from one place, with nothing between, are a loop that waits.
const POLLING_READS: usize = 3;
/// No flag is longer.
const WORD_BYTES: u64 = 8;

/// A signal or a gate.
struct Flag {
    step: StepId,
    /// For a signal, the `seq` of the first read of it; for a gate, that of the last write. There is none if it is not known.
    touched: Option<u64>,
}

pub struct CpuFlags<'a> {
    detector: &'a Detector<'a>,
    signals: Vec<Flag>,
    gates: Vec<Flag>,
    /// The kernels that write a flag and have no fence, so that it says nothing of their other writes.
    unfenced: FxHashSet<StepId>,
}

/// What is needed to find the flags.
struct Finder<'a> {
    detector: &'a Detector<'a>,
    /// In order.
    accesses: Vec<&'a HostEvent>,
    shared: ByteMap<&'a Lifetime>,
    /// Whether the accesses are all that there were, and all by one thread.
    is_complete: bool,
    /// By a kernel's position, whether it has a fence of system scope.
    fences: FxHashMap<u32, bool>,
}

impl<'a> CpuFlags<'a> {
    pub fn new(detector: &'a Detector<'a>, conflicts: &[Conflict]) -> Self {
        let mut flags =
            Self { detector, signals: Vec::new(), gates: Vec::new(), unfenced: FxHashSet::default() };
        if conflicts.iter().all(|conflict| conflict.later.source != Source::Cpu) {
            return flags;
        }
        let Detector { footprints, order, .. } = detector;
        let mut finder = Finder::new(detector);
        for (step, work) in order.ids().zip(&order.steps) {
            let is_stream_write =
                footprints.tables.event(&work.item).is_some_and(|row| row.kind == HostKind::StreamWrite);
            if work.part == Part::Wait {
                flags.gates.push(Flag { step, touched: None });
            } else if is_stream_write {
                flags.signals.push(Flag { step, touched: None });
            } else if let Some(launch) = work.item.launch().filter(|_| work.part == Part::Whole) {
                let signal = finder.flag(step, launch, HostKind::CpuRead);
                if signal.is_some() && !footprints.program.kernel_of(footprints.row(launch)).features.fences {
                    flags.unfenced.insert(step);
                }
                flags.signals.extend(signal);
                flags.gates.extend(finder.flag(step, launch, HostKind::CpuWrite));
            }
        }
        let polls = finder.polls();
        let is_polled = |conflict: &&Conflict| polls.contains(&order.step(conflict.later.step).item.seq);
        let polled = conflicts.iter().filter(is_polled).map(|conflict| conflict.earlier.step);
        flags.signals.extend(polled.map(|step| Flag { step, touched: None }));
        flags
    }

    /// Whether a flag orders a conflict between work and the CPU.
    pub fn order(&self, Conflict { earlier, later, .. }: Conflict) -> bool {
        if later.source != Source::Cpu {
            return false;
        }
        let Detector { footprints, order, clocks, .. } = self.detector;
        let seq = order.step(later.step).item.seq;
        let is_flag =
            matches!(earlier.source, Source::Site(site) if is_system_wide(footprints.program.site(site).op));
        let is_unreleased = earlier.class == Class::Write && self.unfenced.contains(&earlier.step);
        let mut signals = self
            .signals
            .iter()
            .filter(|it| it.step < later.step && !(is_unreleased && it.step == earlier.step));
        let mut gates = self.gates.iter().filter(|gate| !clocks.precedes(gate.step, later.step));
        is_flag
            || signals
                .any(|it| it.touched.is_none_or(|read| read <= seq) && clocks.precedes(earlier.step, it.step))
            || gates.any(|it| {
                it.touched.is_none_or(|write| seq <= write) && clocks.precedes(it.step, earlier.step)
            })
    }
}

/// Volatile accesses have this scope too.
fn is_system_wide(op: Op) -> bool {
    op == Op::Access { scope: Some(Scope::System) }
}

impl<'a> Finder<'a> {
    fn new(detector: &'a Detector<'a>) -> Self {
        let Detector { footprints, order, .. } = detector;
        let process = order.steps.first().map_or(0, |work| work.item.process);
        let events = || footprints.tables.events.iter().filter(|row| row.process == process);
        let mut accesses: Vec<&HostEvent> =
            events().filter(|row| matches!(row.kind, HostKind::CpuRead | HostKind::CpuWrite)).collect();
        accesses.sort_by_key(|row| row.seq);
        let mut shared = ByteMap::default();
        for lifetime in footprints.lifetimes.all().iter().filter(|lifetime| lifetime.process == process) {
            if matches!(lifetime.memory, Memory::Pinned | Memory::Managed | Memory::Module) {
                shared.set(lifetime.bytes, lifetime);
            }
        }
        // A second thread can read a flag before the launching call has returned, and so before it is watched.
        let is_complete = events().all(|row| row.kind != HostKind::CpuUnwatched)
            && accesses.iter().all(|row| row.value == accesses[0].value);
        Self { detector, accesses, shared, is_complete, fences: FxHashMap::default() }
    }

    /// The launch as a signal, if `touch` is a read, or else as a gate.
    fn flag(&mut self, step: StepId, id: LaunchId, touch: HostKind) -> Option<Flag> {
        let footprints = self.detector.footprints;
        let launch = footprints.row(id);
        if !launch.recorded {
            return Some(Flag { step, touched: None });
        }
        let in_shared = |extent: &&Extent| self.shared.within(extent.hull).next().is_some();
        let mut extents = footprints.extents(id).iter().filter(in_shared).peekable();
        extents.peek()?;
        let has_fence = *self.fences.entry(launch.kernel).or_insert_with(|| {
            footprints.program.kernel_of(launch).code.ops().any(|(_, op)| op == Op::Fence(Scope::System))
        });
        let is_flag = |extent: &&Extent| {
            let is_wide = is_system_wide(footprints.program.site(extent.site).op);
            match (touch, extent.class) {
                (HostKind::CpuRead, Class::Write) => has_fence && extent.hull.len() <= WORD_BYTES,
                (HostKind::CpuRead, Class::StrongWrite) => is_wide || has_fence,
                (HostKind::CpuWrite, Class::StrongRead) => true,
                (HostKind::CpuWrite, Class::StrongWrite) => {
                    let site = footprints.program.site(extent.site);
                    (is_wide || has_fence) && !site.drops_result
                }
                _ => false,
            }
        };
        let words: Vec<Span> = extents.filter(is_flag).map(|extent| extent.hull).collect();
        let is_watched = |&word: &Span| {
            self.shared
                .within(word)
                .all(|(_, held)| held.memory == Memory::Managed || launch_names(&launch.params, held))
        };
        if words.is_empty() {
            return None;
        } else if !self.is_complete || !words.iter().all(is_watched) {
            return Some(Flag { step, touched: None });
        }
        let later = &self.accesses[self.accesses.partition_point(|row| row.seq < launch.seq)..];
        let mut touches = later.iter().filter(|row| {
            // An atomic of the CPU's counts as a write, and reads too.
            (row.kind == touch || row.kind == HostKind::CpuWrite)
                && words.iter().any(|word| word.overlaps(Span::new(row.address, row.size)))
        });
        let touched = if touch == HostKind::CpuRead { touches.next() } else { touches.next_back() };
        touched.map(|row| Flag { step, touched: Some(row.seq) })
    }

    /// The `seq`s of the reads that poll.
    fn polls(&self) -> FxHashSet<u64> {
        let mut by_thread = self.accesses.clone();
        by_thread.sort_by_key(|row| row.value);
        let runs = by_thread.chunk_by(|a, b| {
            (a.value, a.kind, a.stack, a.address) == (b.value, b.kind, b.stack, b.address)
                && !self.has_work_between(a, b)
        });
        let polls = runs.filter(|run| run.len() >= POLLING_READS && run[0].kind == HostKind::CpuRead);
        polls.flatten().map(|row| row.seq).collect()
    }

    /// A loop that submits a download and reads it, again and again, does not poll.
    fn has_work_between(&self, first: &HostEvent, second: &HostEvent) -> bool {
        let tables = self.detector.footprints.tables;
        let start = tables.items.partition_point(|item| item.when() <= (first.process, first.seq));
        let mut between =
            tables.items[start..].iter().take_while(|item| item.when() < (second.process, second.seq));
        between.any(|item| tables.event(item).is_none())
    }
}

fn launch_names(params: &[u8], allocation: &Lifetime) -> bool {
    crate::trace::host::pointers(params).any(|pointer| allocation.bytes.overlaps(Span::new(pointer, 1)))
}
