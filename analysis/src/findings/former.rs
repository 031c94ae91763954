//! Findings as release 0.1 grouped and hashed them. Its archives hold such fingerprints, and are migrated by them.
//!
//! That release kept one example for each two places, whatever their order and the host's calls. It left out what
//! followed from another finding, and joined all examples of a rule that shared a line. A fingerprint was a hash of the
//! rule and the set of all the examples' places.

use std::collections::BTreeSet;

use super::grouping::Sets;
use super::identity::{code, wording};
use super::pair::{hash, hex};
use super::{Former, Label, Line, Observed, Places};
use crate::rules::{barrier_invalidated, barrier_not_initialised, barrier_overwritten};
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

/// The places by which it told examples apart. For a barrier's lifetime, that was one side alone.
fn key_places(Observed { key, instances, .. }: &Observed) -> [At; 2] {
    let marks = &instances.example.marks;
    let only = if key.rule == &barrier_invalidated::RULE || key.rule == &barrier_not_initialised::RULE {
        marks.last()
    } else if key.rule == &barrier_overwritten::RULE {
        marks.first()
    } else {
        None
    };
    only.map_or(key.places, |mark| [mark.at; 2])
}

/// For each observation that has no cause, the finding that it was part of.
pub fn of(places: &Places, all: &[Observed], causes: &[Option<usize>]) -> Vec<Option<Former>> {
    let mut sets = Sets::new(all.len());
    let kept = all.iter().enumerate().filter(|(index, _)| causes[*index].is_none());
    sets.join_by(kept.flat_map(|(index, observed)| {
        key_places(observed).map(|at| (index, (observed.key.rule.name, place(places, at))))
    }));
    let mut formers = vec![None; all.len()];
    for (group, members) in sets.into_lists().into_iter().enumerate() {
        if causes[members[0]].is_none() {
            let mut seen = BTreeSet::new();
            let observed = members.iter().map(|&member| &all[member]);
            let examples: Vec<&Observed> =
                observed.filter(|it| seen.insert(BTreeSet::from(key_places(it)))).collect();
            let former =
                Former { group, fingerprint: fingerprint(places, &examples), examples: examples.len() };
            members.iter().for_each(|&member| formers[member] = Some(former.clone()));
        }
    }
    formers
}

fn fingerprint(places: &Places, examples: &[&Observed]) -> String {
    let program = places.program;
    let first = &examples[0].instances;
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
    let marks = examples.iter().flat_map(|it| &it.instances.example.marks);
    let mut texts: BTreeSet<String> = marks.filter_map(|mark| text(places.label(mark.at, "")?)).collect();
    if texts.is_empty() {
        texts.insert(wording(&first.example.message));
    }
    let parts: Vec<&str> =
        [examples[0].key.rule.name].into_iter().chain(texts.iter().map(|it| &**it)).collect();
    hex(hash(&parts))
}
