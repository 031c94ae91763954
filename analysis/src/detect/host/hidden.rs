//! Finds the uses that hide behind one that a flag orders.
//!
//! The sweep names only a chain's latest use of a byte, because what orders that one orders those before it. A flag does
//! not: a kernel may read a buffer, wait for the flag that says that it is written, and read it again.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Detector;
use super::flags::Flags;
use super::sweep::{Conflict, Side};
use super::uses::{Footprints, Source};
use crate::detect::questions::Details;
use crate::order::host::{Clocks, Order, StepId};
use crate::trace::bytes::ByteSet;

pub struct HiddenUses<'a> {
    footprints: &'a Footprints<'a>,
    order: &'a Order,
    clocks: &'a Clocks,
    details: &'a Details,
    flags: &'a Flags<'a>,
    /// The steps of each chain, in order.
    chains: FxHashMap<usize, Vec<StepId>>,
}

impl<'a> HiddenUses<'a> {
    pub fn new(detector: &'a Detector<'a>, details: &'a Details, flags: &'a Flags<'a>) -> Self {
        let Detector { footprints, order, clocks, .. } = detector;
        let mut chains = FxHashMap::<_, Vec<_>>::default();
        for step in order.ids() {
            chains.entry(clocks.chain(step)).or_default().push(step);
        }
        Self { footprints, order, clocks, details, flags, chains }
    }

    /// The same conflicts, each followed by the one that it hides, if that is new.
    pub fn add_to(&self, conflicts: Vec<Conflict>) -> Vec<Conflict> {
        let sides = |conflict: &Conflict| (conflict.earlier, conflict.later);
        let mut known: FxHashSet<_> = conflicts.iter().map(sides).collect();
        let mut all = Vec::new();
        for conflict in conflicts {
            all.push(conflict);
            if self.flags.order(conflict)
                && let Some(hidden) = self.behind(conflict)
                && known.insert(sides(&hidden))
            {
                all.push(hidden);
            }
        }
        all
    }

    /// For a conflict that flags order, the latest one behind it that they do not.
    fn behind(&self, Conflict { earlier, later, .. }: Conflict) -> Option<Conflict> {
        let uses = |step| self.footprints.exact(self.order.step(step), self.details).into_iter();
        let rival: ByteSet = uses(later.step)
            .filter(|own| (own.source, own.class) == (later.source, later.class))
            .map(|own| own.bytes)
            .collect();
        let chain = &self.chains[&self.clocks.chain(earlier.step)];
        for &step in chain[..chain.partition_point(|&step| step <= earlier.step)].iter().rev() {
            let whole = Side { step, source: Source::Call, ..earlier };
            if self.clocks.precedes(step, later.step) || self.flags.leads(whole, later) {
                return None;
            }
            for own in uses(step).filter(|own| own.class.conflicts(later.class)) {
                let Some(common) = rival.within(own.bytes).next() else { continue };
                // Before that the bytes were other memory.
                if matches!(own.source, Source::Allocation | Source::Free) {
                    return None;
                }
                let hidden = Side { step, source: own.source, class: own.class };
                let conflict = Conflict { earlier: hidden, later, bytes: own.as_addressed(common) };
                if !self.flags.order(conflict) {
                    return Some(conflict);
                }
            }
        }
        None
    }
}
