//! Finds the bytes that more than one owner lays claim to. An owner is a lane within a cluster, and a
//! cluster within a launch. One that comes in several parts may be taken for several, which costs only
//! a replay.

use crate::driver::scan::File;
use crate::trace::bytes::{ByteSet, Span, common, unite, unite_sets};
use crate::trace::footprint::{Class, Global};

const LONG: usize = 1 << 10;
/// Atomics that are scattered over so few bytes soon hit them all, and claim them all at once.
const TABLE_BYTES: u64 = 1 << 16;

#[derive(Default)]
pub struct Contested {
    /// Between any two threads.
    pub all: ByteSet,
    /// Between two clusters.
    pub between: ByteSet,
}

impl Contested {
    pub fn union(&self, other: &Self) -> Self {
        let both = |a: &ByteSet, b: &ByteSet| a.spans().iter().chain(b.spans()).copied().collect();
        Self { all: both(&self.all, &other.all), between: both(&self.between, &other.between) }
    }
}

#[derive(Default)]
pub struct Claims {
    /// By class. Each span has one owner, or has been settled.
    spans: [Vec<Span>; 4],
    /// Likewise: long lists that have been settled, and are not worth copying.
    sets: [Vec<Vec<Span>>; 4],
    /// Contested between these owners, and within one.
    between: Vec<Span>,
    within: Vec<Span>,
    /// How many spans there were after the last settling.
    settled: usize,
}

impl Claims {
    /// Takes a warp's operands. Those that are equal belong to the same lanes, and count once.
    #[inline(always)]
    pub fn add_warp(&mut self, file: &File, operands: &mut Vec<Global>) {
        if !operands.is_empty() {
            self.add_operands(file, operands);
        }
    }

    fn add_operands(&mut self, file: &File, operands: &mut Vec<Global>) {
        operands.sort_unstable();
        for same in operands.chunk_by(|a, b| Global { class: b.class, ..*a } == *b) {
            let writes = same.iter().any(|operand| operand.class == Class::Write);
            for class in same
                .chunk_by(|a, b| a.class == b.class)
                .filter(|class| !writes || class[0].class == Class::Write)
            {
                let spans = &mut self.spans[class[0].class as usize];
                let mut claim = |span: Span| match spans.last_mut() {
                    Some(last) if last.end == span.start => last.end = span.end,
                    _ => spans.push(span),
                };
                let operand = class[0];
                let is_table =
                    || file.spread(operand.pattern).run == 0 && operand.hull(file).len() <= TABLE_BYTES;
                if operand.class == Class::StrongWrite && is_table() {
                    claim(operand.hull(file))
                } else {
                    operand.spans(file, claim)
                }
            }
        }
        operands.clear();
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
        let (Self { spans, sets, between, within, .. }, mut classes) = (&mut *self, 0);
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
        for a in Class::ALL.into_iter().take_while(|_| classes > 1) {
            for b in Class::ALL.into_iter().filter(|&b| a < b && a.conflicts(b)) {
                between.extend(common(&spans[a as usize], &spans[b as usize]));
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
        }
    }
}
