//! What identifies a finding from one build of a program to the next.
//!
//! A finding is its rule and the set of its places. A place is a function's name and the text of its source
//! lines, without spacing or trailing comments. Paths, line numbers, offsets, addresses and counts play no part,
//! so editing one of the finding's own lines is what makes it another finding. Where the trace keeps no text,
//! only names are left, and two findings may well look alike: they are therefore paired off one to one.

use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Finding, Label, Line, short_name};

impl Finding {
    /// Sixteen hexadecimal digits that stay the same when the program is rebuilt, moved or run again.
    /// Several findings of one report may have the same.
    pub fn fingerprint(&self) -> String {
        let parts: Vec<String> = [self.rule.into()].into_iter().chain(self.places()).collect();
        format!("{:016x}", xxh3_64(parts.join("\0").as_bytes()))
    }

    fn places(&self) -> BTreeSet<String> {
        let places: BTreeSet<_> = self.sites.iter().filter_map(|label| self.place(label)).collect();
        if places.is_empty() { [self.wording()].into() } else { places }
    }

    fn place(&self, label: &Label) -> Option<String> {
        if label.line.line != 0 {
            // One finding covers all the instances of a template, and names whichever ran first.
            let parts = [short_name(&label.function)].into_iter().chain(label.chain().filter_map(code));
            return Some(parts.collect::<Vec<_>>().join("\n"));
        }
        // A host call without debug information bears the name of its executable, which any build may change.
        let is_kernel = self.kernel.as_ref() == Some(&label.function) || label.function.contains('(');
        is_kernel.then(|| label.function.clone())
    }

    /// The message without its numbers.
    fn wording(&self) -> String {
        self.message.split(' ').filter(|word| !word.starts_with(|c: char| c.is_ascii_digit())).collect()
    }

    fn is_quoted(&self) -> bool {
        self.sites.iter().flat_map(Label::chain).any(|line| line.text.is_some())
    }
}

fn code(line: &Line) -> Option<String> {
    let comment = if line.file.ends_with(".py") { "#" } else { "//" };
    Some(line.text.as_ref()?.split(comment).next()?.split_whitespace().collect())
}

/// For each finding of `new`, the index of the finding of `old` that it continues. None is used twice.
///
/// Equal fingerprints pair first, and among those the ones on equal lines. Of what is left, a finding continues
/// one that had all its places and more, as after a partial repair; or one of the same rule and kernel, if
/// only one of the two builds had source text.
pub fn pair(old: &[Finding], new: &[Finding]) -> Vec<Option<usize>> {
    let mut pairs = Pairs { old, new, partners: vec![None; new.len()], taken: vec![false; old.len()] };
    let lines = |finding: &Finding| -> Vec<u32> {
        finding.sites.iter().flat_map(Label::chain).map(|line| line.line).collect()
    };
    let kernel = |finding: &Finding| (finding.rule, finding.kernel.as_deref().map(short_name));
    pairs.join(|finding| (finding.fingerprint(), lines(finding)), |_, _| true);
    pairs.join(Finding::fingerprint, |_, _| true);
    pairs.join(
        |finding| (kernel(finding), finding.wording()),
        |old, new| new.is_quoted() && new.places().is_subset(&old.places()),
    );
    pairs.join(|finding| (kernel(finding), finding.wording()), |old, new| old.is_quoted() != new.is_quoted());
    pairs.partners
}

struct Pairs<'a> {
    old: &'a [Finding],
    new: &'a [Finding],
    partners: Vec<Option<usize>>,
    taken: Vec<bool>,
}

impl Pairs<'_> {
    /// Pairs, in order, the findings that are still single, have equal keys and fit.
    fn join<K: Hash + Eq>(&mut self, key: impl Fn(&Finding) -> K, fit: impl Fn(&Finding, &Finding) -> bool) {
        let mut single = FxHashMap::<K, VecDeque<usize>>::default();
        for index in (0..self.old.len()).filter(|&index| !self.taken[index]) {
            single.entry(key(&self.old[index])).or_default().push_back(index);
        }
        for (new, partner) in self.new.iter().zip(&mut self.partners).filter(|pair| pair.1.is_none()) {
            *partner = single
                .get_mut(&key(new))
                .and_then(|alike| alike.remove(alike.iter().position(|&old| fit(&self.old[old], new))?));
            partner.iter().for_each(|&old| self.taken[old] = true);
        }
    }
}
