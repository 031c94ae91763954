//! Finds the contested bytes: those that more than one owner lays conflicting claims to.
//!
//! An owner is a lane within a cluster, and a cluster within a launch. One that comes in several parts, as across
//! files, may be taken for several, which costs only a replay.

use crate::trace::bytes::{ByteSet, Span, common, unite, unite_sets};
use crate::trace::{Class, File, Footprint, Operand, PerLane, Row};

/// A list of so many spans is not worth copying.
const LONG: usize = 1 << 10;
/// Atomics that are scattered over so few bytes soon hit them all, and claim them all at once.
const TABLE_BYTES: u64 = 1 << 16;

#[derive(Default)]
pub struct Contested {
    /// Between any two threads.
    pub all: ByteSet,
    /// Between two clusters.
    pub between: ByteSet,
    /// Of the bytes near volatile accesses, those that a thread waits for, and those that one may react to.
    pub awaited: ByteSet,
    pub watched: ByteSet,
}

impl Contested {
    pub fn union(&self, other: &Self) -> Self {
        let both = |a: &ByteSet, b: &ByteSet| a.spans().iter().chain(b.spans()).copied().collect();
        Self {
            all: both(&self.all, &other.all),
            between: both(&self.between, &other.between),
            awaited: both(&self.awaited, &other.awaited),
            watched: both(&self.watched, &other.watched),
        }
    }
}

#[derive(Default)]
pub struct OverlapFinder {
    /// By class. Each span has one owner, or has been settled.
    spans: [Vec<Span>; 4],
    /// Likewise: long lists that have been settled, and are not worth copying.
    sets: [Vec<Vec<Span>>; 4],
    /// The operands of the current warp.
    warp: Vec<(PerLane, Class)>,
    /// Contested between these owners, and within one.
    between: Vec<Span>,
    within: Vec<Span>,
    /// How many spans there were after the last settling.
    settled: usize,
}

impl OverlapFinder {
    /// Takes an operand of the current warp. A copy does not belong to the lanes that start it.
    #[inline(always)]
    pub fn claim(&mut self, file: &File, row: &Row, operand: &Operand) {
        match operand.footprint {
            // Volatile data may need order, like any other.
            Footprint::Lanes(lanes) if operand.scope.is_some() && row.is_volatile() => {
                self.claim_for_lanes(lanes, Class::new(operand.writes(), false))
            }
            Footprint::Lanes(lanes) if row.is_plain_access() => self.claim_for_lanes(lanes, operand.class()),
            footprint => self.claim_bytes(file, footprint, operand.class()),
        }
    }

    /// Likewise, for a load, store or atomic.
    #[inline(always)]
    pub fn claim_for_lanes(&mut self, lanes: PerLane, class: Class) {
        self.warp.push((lanes, class));
    }

    /// The warp has no more. Those of its operands that are equal belong to the same lanes, and count once.
    #[inline(always)]
    pub fn end_warp(&mut self, file: &File) {
        if !self.warp.is_empty() {
            self.claim_for_warp(file);
        }
    }

    fn claim_for_warp(&mut self, file: &File) {
        let mut operands = std::mem::take(&mut self.warp);
        operands.sort_unstable();
        operands.dedup();
        for same in operands.chunk_by(|a, b| a.0 == b.0) {
            // A plain write conflicts with all that the others do.
            let write = same.iter().position(|operand| operand.1 == Class::Write);
            for &(lanes, class) in write.map_or(same, |at| &same[at..=at]) {
                if class == Class::StrongWrite
                    && lanes.is_scattered(file)
                    && lanes.hull(file).len() <= TABLE_BYTES
                {
                    self.spans[class as usize].push(lanes.hull(file));
                } else {
                    lanes.spans(file, |span| self.claim_span(span, class));
                }
            }
        }
        operands.clear();
        self.warp = operands;
    }

    #[inline(never)]
    fn claim_bytes(&mut self, file: &File, footprint: Footprint, class: Class) {
        footprint.spans(file, |span| self.claim_span(span, class));
    }

    #[inline(always)]
    fn claim_span(&mut self, span: Span, class: Class) {
        let spans = &mut self.spans[class as usize];
        match spans.last_mut() {
            Some(last) if last.end == span.start => last.end = span.end,
            Some(last) if !class.conflicts(class) && last.intersection(span) == span => {}
            _ => spans.push(span),
        }
    }

    /// Takes a cluster's claims, and leaves it empty.
    #[inline]
    pub fn add_cluster(&mut self, cluster: &mut Self) {
        if cluster.spans.iter().any(|spans| !spans.is_empty()) {
            cluster.settle();
            self.within.append(&mut cluster.between);
            for (all, more) in
                self.spans.iter_mut().zip(&mut cluster.spans).filter(|lists| !lists.1.is_empty())
            {
                all.append(more);
            }
        }
    }

    /// Takes claims that have just been settled.
    pub fn append(&mut self, mut other: Self) {
        for ((spans, sets), more) in self.spans.iter_mut().zip(&mut self.sets).zip(other.spans) {
            if more.len() < LONG { spans.extend(more) } else { sets.push(more) }
        }
        self.between.append(&mut other.between);
        self.within.append(&mut other.within);
    }

    fn len(&self) -> usize {
        self.spans.iter().chain(self.sets.iter().flatten()).map(Vec::len).sum::<usize>()
            + self.between.len()
            + self.within.len()
    }

    /// Merges the spans, as if they had one owner from now on, and notes what was contested.
    pub fn settle(&mut self) {
        let Self { spans, sets, between, within, .. } = self;
        let mut classes = 0;
        for (class, (spans, sets)) in Class::ALL.into_iter().zip(spans.iter_mut().zip(sets)) {
            let mut twice = |span| {
                if class.conflicts(class) && between.last() != Some(&span) {
                    between.push(span);
                }
            };
            if !spans.is_empty() {
                unite(spans, &mut twice);
            }
            if !sets.is_empty() {
                sets.push(std::mem::take(spans));
                *spans = unite_sets(&std::mem::take(sets), twice);
            }
            classes += usize::from(!spans.is_empty());
        }
        if classes > 1 {
            for a in Class::ALL {
                for b in Class::ALL.into_iter().filter(|&b| a < b && a.conflicts(b)) {
                    between.extend(common(&spans[a as usize], &spans[b as usize]));
                }
            }
        }
        for spans in [between, within].into_iter().filter(|spans| !spans.is_empty()) {
            unite(spans, |_| {});
        }
        self.settled = self.len();
    }

    /// Settles if that is due, which keeps both the memory and the time in proportion.
    pub fn tidy(&mut self) {
        if self.len() > 2 * self.settled {
            self.settle();
        }
    }

    pub fn into_contested(self) -> Contested {
        Contested {
            all: self.within.into_iter().chain(self.between.iter().copied()).collect(),
            between: self.between.into_iter().collect(),
            ..Contested::default()
        }
    }
}
