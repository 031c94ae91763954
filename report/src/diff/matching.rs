//! Says which findings of two reports are the same bugs.
//!
//! What is matched are pairs of places, one to one, so that a second pair that looks like a known one is new. A
//! finding is new if any of its pairs is, and gone if all of them are.

use std::collections::VecDeque;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use warptrace_analysis::{Finding, Label, Pair};

/// Two lists whose items are being matched one to one.
pub struct Matcher {
    /// Whether each item of the old list has a partner.
    pub old: Vec<bool>,
    /// Whether each item of the new list has one.
    pub new: Vec<bool>,
}

impl Matcher {
    /// For lists of these lengths.
    pub fn new(old: usize, new: usize) -> Self {
        Self { old: vec![false; old], new: vec![false; new] }
    }

    /// Matches, in order, the items that are still single and have equal keys. An item with no key takes no part.
    pub fn join<K: Hash + Eq>(&mut self, old: impl Fn(usize) -> Option<K>, new: impl Fn(usize) -> Option<K>) {
        let mut single = FxHashMap::<K, VecDeque<usize>>::default();
        for index in (0..self.old.len()).filter(|&index| !self.old[index]) {
            if let Some(key) = old(index) {
                single.entry(key).or_default().push_back(index);
            }
        }
        for index in 0..self.new.len() {
            if !self.new[index]
                && let Some(partner) = new(index).and_then(|key| single.get_mut(&key)?.pop_front())
            {
                self.old[partner] = true;
                self.new[index] = true;
            }
        }
    }
}

/// How the findings of two reports correspond.
#[derive(Debug, PartialEq)]
pub struct Matching {
    /// For each new finding, the positions of its pairs that no old finding has.
    pub new_pairs: Vec<Vec<usize>>,
    /// For each old finding, whether none of its pairs is left.
    pub is_gone: Vec<bool>,
}

fn pairs(findings: &[Finding]) -> Vec<(&Finding, &Pair)> {
    findings.iter().flat_map(|finding| finding.pairs.iter().map(move |pair| (finding, pair))).collect()
}

/// The fingerprint, with what tells look-alikes apart as long as nothing has moved.
fn exactly<'a>((finding, pair): (&'a Finding, &'a Pair)) -> (&'a str, Vec<u64>) {
    let position = |label: &Label| match label.line.line {
        0 => vec![label.offset],
        _ => label.chain().map(|line| line.line.into()).collect(),
    };
    (&pair.fingerprint, pair.sites.iter().flat_map(|&site| position(&finding.sites[site])).collect())
}

impl Matching {
    /// Matches by fingerprint, and then what is left by its machine code, unless both builds have its source text.
    pub fn of(old: &[Finding], new: &[Finding]) -> Self {
        let old_pairs = pairs(old);
        let new_pairs = pairs(new);
        let mut matcher = Matcher::new(old_pairs.len(), new_pairs.len());
        matcher.join(|at| Some(exactly(old_pairs[at])), |at| Some(exactly(new_pairs[at])));
        matcher.join(|at| Some(&old_pairs[at].1.fingerprint), |at| Some(&new_pairs[at].1.fingerprint));
        match_code(&mut matcher, &old_pairs, &new_pairs);

        let mut is_known = matcher.new.into_iter();
        let mut is_left = matcher.old.into_iter();
        let unknown =
            |finding: &Finding| (0..finding.pairs.len()).filter(|_| is_known.next() != Some(true)).collect();
        let is_gone =
            |finding: &Finding| is_left.by_ref().take(finding.pairs.len()).filter(|&left| left).count() == 0;
        Self { new_pairs: new.iter().map(unknown).collect(), is_gone: old.iter().map(is_gone).collect() }
    }
}

/// A pair of source lines stands for several pairs of instructions, so here those are matched one to one.
fn match_code(pairs: &mut Matcher, old: &[(&Finding, &Pair)], new: &[(&Finding, &Pair)]) {
    struct Code {
        pair: usize,
        is_quoted: bool,
        hashes: [u64; 2],
    }
    let unmatched = |all: &[(&Finding, &Pair)], is_matched: &[bool]| {
        let mut codes = Vec::new();
        for (index, (_, pair)) in all.iter().enumerate().filter(|(index, _)| !is_matched[*index]) {
            let hashes = pair.sightings.iter().map(|sighting| sighting.code);
            codes.extend(hashes.map(|hashes| Code { pair: index, is_quoted: pair.is_quoted, hashes }));
        }
        codes
    };
    let old = unmatched(old, &pairs.old);
    let new = unmatched(new, &pairs.new);
    let mut codes = Matcher::new(old.len(), new.len());
    for (old_is_quoted, new_is_quoted) in [(false, false), (true, false), (false, true)] {
        for end in 0..2 {
            let key =
                |code: &Code, is_quoted: bool| (code.is_quoted == is_quoted).then_some(code.hashes[end]);
            codes.join(|at| key(&old[at], old_is_quoted), |at| key(&new[at], new_is_quoted));
        }
    }
    for (code, is_matched) in old.iter().zip(codes.old) {
        pairs.old[code.pair] |= is_matched;
    }
    new.iter().for_each(|code| pairs.new[code.pair] = true);
    for (code, is_matched) in new.iter().zip(codes.new) {
        pairs.new[code.pair] &= is_matched;
    }
}
