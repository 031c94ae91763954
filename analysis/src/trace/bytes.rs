//! Sets of bytes, and maps from bytes.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// A half-open range of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    /// What `hull` leaves unchanged.
    pub const NONE: Self = Self { start: u64::MAX, end: 0 };

    pub fn new(start: u64, size: u64) -> Self {
        Self { start, end: start.saturating_add(size) }
    }

    pub fn is_empty(self) -> bool {
        self.start >= self.end
    }

    pub fn len(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub fn overlaps(self, other: Self) -> bool {
        !self.intersection(other).is_empty()
    }

    pub fn intersection(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

/// Sorted spans, none of which touches another.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ByteSet(Vec<Span>);

impl ByteSet {
    pub fn new(mut spans: Vec<Span>) -> Self {
        unite(&mut spans, |_| {});
        Self(spans)
    }

    pub fn spans(&self) -> &[Span] {
        &self.0
    }

    pub fn into_spans(self) -> Vec<Span> {
        self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The parts of `span` that are in the set.
    pub fn within(&self, span: Span) -> impl Iterator<Item = Span> {
        within(&self.0, span)
    }

    pub fn overlaps(&self, span: Span) -> bool {
        self.within(span).next().is_some()
    }

    /// The parts of `span` that are not in the set.
    pub fn outside(&self, span: Span) -> impl Iterator<Item = Span> {
        gaps(span, self.within(span))
    }
}

/// Makes `spans` a set. `twice` is given the bytes that more than one of them held.
#[inline]
pub fn unite(spans: &mut Vec<Span>, mut twice: impl FnMut(Span)) {
    spans.retain(|span| !span.is_empty());
    if !spans.is_sorted_by_key(|span| span.start) {
        sort(spans);
    }
    spans.dedup_by(|next, last| {
        if next.start < last.end {
            twice(next.intersection(*last));
        }
        let touches = next.start <= last.end;
        last.end = if touches { last.end.max(next.end) } else { last.end };
        touches
    });
}

#[inline(never)]
fn sort(spans: &mut [Span]) {
    if spans.len() < 1 << 8 {
        return spans.sort_unstable_by_key(|span| span.start);
    } else if spans.len() > 1 << 17 {
        return spans.par_sort_by_key(|span| span.start);
    }
    // Only the bits that differ are sorted by.
    let least = spans.iter().fold(u64::MAX, |least, span| least.min(span.start));
    let shift = spans.iter().fold(0, |bits, span| bits | (span.start - least)).trailing_zeros();
    radsort::sort_by_key(spans, |span| (span.start - least) >> shift);
}

/// As [`unite`], for long lists that are sets already. The addresses are shared out among the cores.
pub fn unite_sets(sets: &[Vec<Span>], mut twice: impl FnMut(Span)) -> Vec<Span> {
    const SAMPLE_EVERY: usize = 256;
    let mut samples: Vec<u64> =
        sets.iter().flat_map(|set| set.iter().step_by(SAMPLE_EVERY)).map(|span| span.start).collect();
    samples.sort_unstable();
    let bounds: Vec<u64> =
        [0].into_iter().chain(samples.into_iter().step_by(32).skip(1)).chain([u64::MAX]).collect();
    let shares = bounds.par_windows(2).map(|ends| {
        let (share, mut spans, mut repeated) =
            (Span { start: ends[0], end: ends[1] }, Vec::new(), Vec::new());
        sets.iter().for_each(|set| spans.extend(within(set, share)));
        unite(&mut spans, |span| repeated.push(span));
        spans.shrink_to_fit();
        (spans, ByteSet::new(repeated).0)
    });
    let (spans, repeated): (Vec<_>, Vec<_>) = shares.unzip();
    repeated.into_iter().flatten().for_each(&mut twice);
    ByteSet::new(spans.concat()).0
}

/// The bytes that are in both sets.
pub fn common<'a>(a: &'a [Span], b: &'a [Span]) -> impl Iterator<Item = Span> + 'a {
    let (few, many) = if a.len() < b.len() { (a, b) } else { (b, a) };
    few.iter().flat_map(|span| within(many, *span))
}

fn within(set: &[Span], span: Span) -> impl Iterator<Item = Span> {
    let first = set.partition_point(|own| own.end <= span.start);
    set[first..].iter().map(move |own| own.intersection(span)).take_while(|part| !part.is_empty())
}

impl FromIterator<Span> for ByteSet {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        Self::new(spans.into_iter().collect())
    }
}

/// What is left of `span` without `parts`, which must be in order and inside it.
pub fn gaps(span: Span, parts: impl Iterator<Item = Span>) -> impl Iterator<Item = Span> {
    let ends = parts.chain([Span { start: span.end, end: span.end }]);
    ends.scan(span.start, |at, part| Some(Span { start: std::mem::replace(at, part.end), end: part.start }))
        .filter(|gap| !gap.is_empty())
}

/// Gives each byte the value that was last set for it.
#[derive(Clone, Debug)]
pub struct ByteMap<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for ByteMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Copy> ByteMap<T> {
    /// The parts of `span` that have a value.
    pub fn within(&self, span: Span) -> impl Iterator<Item = (Span, T)> {
        let before = self.0.range(..span.start).next_back();
        let entries = before.into_iter().chain(self.0.range(span.start..span.end.max(span.start)));
        entries
            .map(move |(&start, &(end, value))| (span.intersection(Span { start, end }), value))
            .filter(|(part, _)| !part.is_empty())
    }

    pub fn clear(&mut self, span: Span) {
        if span.is_empty() {
            return;
        }
        while let Some((&start, &(end, value))) =
            self.0.range(..span.end).next_back().filter(|(_, old)| old.0 > span.start)
        {
            if start < span.start {
                self.0.insert(start, (span.start, value));
            } else {
                self.0.remove(&start);
            }
            if end > span.end {
                self.0.insert(span.end, (end, value));
            }
        }
    }

    pub fn set(&mut self, span: Span, value: T) {
        if !span.is_empty() {
            self.clear(span);
            self.0.insert(span.start, (span.end, value));
        }
    }
}
