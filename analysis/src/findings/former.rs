//! Findings as release 0.1 grouped and hashed them. Its archives hold such fingerprints, and are migrated by them.
//!
//! That release kept one example for each two places, whatever their order and the host's calls. It left out what
//! followed from another finding, and joined all examples of a rule that shared a line. A fingerprint was a hash of the
//! rule and the set of all the examples' places.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::grouping::Sets;
use super::identity::{code, wording};
use super::pair::{hash, hex};
use super::{Former, Label, Line, Observed, Places};
use crate::trace::{At, short_name};

/// What two places had in common if they were one line.
#[derive(PartialEq, Eq, Hash)]
enum Place {
    Lines(u32),
    Kernel(u32),
    Call(Option<(Line, u64)>),
}

fn place(places: &Places, at: At) -> Place {
    match at {
        At::Site(site) => match places.program.site(site) {
            site if site.row.line == 0 => Place::Kernel(site.row.kernel),
            site => Place::Lines(site.place),
        },
        At::Stack(_) => Place::Call(places.label(at, "").map(|label| {
            let offset = if label.line.line == 0 { label.offset } else { 0 };
            (label.line, offset)
        })),
    }
}

/// For each observation that has no cause, the finding that it was part of.
pub fn of(places: &Places, all: &[Observed], causes: &[Option<usize>]) -> Vec<Option<Former>> {
    let mut sets = Sets::new(all.len());
    let kept = all.iter().enumerate().filter(|(index, _)| causes[*index].is_none());
    sets.join_by(kept.flat_map(|(index, Observed { key, .. })| {
        key.places.map(|at| (index, (key.rule.name, place(places, at))))
    }));
    let mut formers = vec![None; all.len()];
    for (group, members) in sets.into_lists().into_iter().enumerate() {
        if causes[members[0]].is_none() {
            let observed: Vec<&Observed> = members.iter().map(|&member| &all[member]).collect();
            let former = Former { group, fingerprint: fingerprint(places, &observed) };
            members.iter().for_each(|&member| formers[member] = Some(former.clone()));
        }
    }
    formers
}

fn fingerprint(places: &Places, members: &[&Observed]) -> String {
    let program = places.program;
    let first = &members[0].instances;
    let kernel = first.origin.launch().map(|launch| &program.kernel_of(program.launch(launch)).name);
    let text = |label: Label| {
        if label.line.line != 0 {
            let parts = [short_name(&label.function)].into_iter().chain(label.chain().filter_map(code));
            Some(parts.collect::<Vec<_>>().join("\n"))
        } else if kernel == Some(&label.function) || label.function.contains('(') {
            Some(label.function)
        } else {
            None
        }
    };
    let mut examples = FxHashMap::default();
    for Observed { key, instances, .. } in members {
        examples.entry(BTreeSet::from(key.places)).or_insert(&instances.example);
    }
    let marks = examples.values().flat_map(|example| &example.marks);
    let mut texts: BTreeSet<String> = marks.filter_map(|mark| text(places.label(mark.at, "")?)).collect();
    if texts.is_empty() {
        texts.insert(wording(&first.example.message));
    }
    let parts: Vec<&str> =
        [members[0].key.rule.name].into_iter().chain(texts.iter().map(|it| &**it)).collect();
    hex(hash(&parts))
}
