//! Turns what the rules observed into one finding for each cause.
//!
//! An observation is a pair of instructions or host calls. [`identity`] says which of them are one pair of places in
//! the source, and [`grouping`] which pairs have one cause. Nothing is dropped: a finding that may follow from another
//! names that one as its cause.

mod advice;
pub mod evidence;
mod finding;
mod former;
pub mod gaps;
mod grouping;
mod identity;
mod pair;
mod places;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use warptrace_schema::BACKWARD_PASS;

use self::evidence::Evidence;
pub use self::finding::*;
use self::identity::{Identities, Identity};
pub use self::pair::{Former, Pair, Setting, Side, Sighting};
pub use self::places::Places;
use self::places::file_name;
use crate::rules::{DedupKey, Instances, out_of_bounds};
use crate::trace::At;

/// A note names this many of the lines from which a host call was reached.
const MAX_NAMED_CALLERS: usize = 4;

struct Observed {
    key: DedupKey,
    instances: Instances,
    identity: Identity,
}

/// The findings, in the order of the launches in which they first appear. Within a launch, causes come first.
pub fn group(places: &Places, diagnostics: BTreeMap<DedupKey, Instances>) -> Vec<Finding> {
    if diagnostics.is_empty() {
        return Vec::new();
    }
    let mut identities = Identities::new(places);
    let identified = diagnostics.into_iter().map(|(key, instances)| {
        let identity = identities.of(&key, &instances);
        Observed { key, instances, identity }
    });
    let mut all: Vec<Observed> = identified.collect();
    all.sort_by_key(|Observed { key, instances, .. }| {
        let (launch, origin) = instances.origin.rank();
        (launch, key.downstream, key.rule != &out_of_bounds::RULE, origin, *key)
    });

    let causes = grouping::causes(&all);
    let formers = former::of(places, &all, &causes);
    let groups = grouping::group(&all);
    let mut numbers = vec![0; all.len()];
    for (members, number) in groups.iter().zip(1..) {
        members.iter().for_each(|&member| numbers[member] = number);
    }
    let findings = groups.iter().map(|members| {
        let mut members = members.clone();
        members.sort_by_key(|&member| all[member].instances.reach);
        let first = members[0];
        let mut builder = Builder::new(places, numbers[first], &all[first]);
        members.iter().for_each(|&member| builder.add(&all[member], &formers[member]));
        if members.iter().all(|&member| causes[member].is_some()) {
            builder.finding.caused_by =
                causes[first].map(|cause| numbers[cause]).filter(|&it| it != numbers[first]);
        }
        if let Some(help) = advice::in_python(places, &all[first]) {
            builder.finding.help = help.into();
        }
        builder.finding
    });
    findings.collect()
}

/// A finding to which observations are being added.
struct Builder<'a> {
    places: &'a Places<'a>,
    finding: Finding,
    /// The positions in the finding's `sites`, by lines, or else by function and offset.
    sites: FxHashMap<(Vec<Line>, String, u64), Vec<usize>>,
    /// The positions in its `pairs`.
    pairs: FxHashMap<(String, [u64; 2]), usize>,
    tests: BTreeSet<String>,
}

impl<'a> Builder<'a> {
    fn new(places: &'a Places, number: usize, first: &Observed) -> Self {
        let Observed { key, instances: Instances { origin, example, settings, .. }, .. } = first;
        let launch = origin.launch().map(|launch| places.program.launch(launch));
        let of_host = || settings.first().map(<[String; 2]>::each_ref);
        let setting = launch.map(|launch| [&launch.test, &launch.nvtx]).or_else(of_host);
        let unless_empty = |text: &String| if text.is_empty() { None } else { Some(text.clone()) };
        let finding = Finding {
            number,
            rule: key.rule.name,
            family: key.rule.family,
            severity: key.rule.severity,
            message: example.message.clone(),
            caused_by: None,
            kernel: launch.map(|launch| places.program.kernel_of(launch).name.clone()),
            launch: launch.map(|launch| launch.id),
            nvtx: setting.and_then(|[_, nvtx]| unless_empty(nvtx)),
            test: setting.and_then(|[test, _]| unless_empty(test)),
            tests: Vec::new(),
            sites: Vec::new(),
            pairs: Vec::new(),
            count: 0,
            blocks: 0,
            notes: example.notes.iter().cloned().chain(callers(places, first)).collect(),
            help: example.help.clone(),
            evidence: Vec::new(),
        };
        let (sites, pairs, tests) = Default::default();
        Self { places, finding, sites, pairs, tests }
    }

    fn add(&mut self, Observed { instances, identity, .. }: &Observed, former: &Option<Former>) {
        let Instances { origin, example, count, clusters, .. } = instances;
        let known_sites = self.finding.sites.len();
        let sites: Vec<Option<usize>> = example
            .marks
            .iter()
            .map(|mark| Some(self.site(self.places.label(mark.at, &mark.label)?)))
            .collect();

        let finding = &mut self.finding;
        finding.count += count;
        finding.blocks = finding.blocks.max(*clusters);
        for test in identity.sighting.settings.iter().map(|setting| &*setting.test) {
            if !test.is_empty() && self.tests.insert(test.into()) {
                finding.tests.push(test.into());
            }
        }
        let known_pairs = finding.pairs.len();
        let at = *self.pairs.entry((identity.fingerprint.clone(), identity.position)).or_insert(known_pairs);
        if at == known_pairs {
            finding.pairs.push(Pair {
                fingerprint: identity.fingerprint.clone(),
                sites: Vec::new(),
                count: 0,
                is_quoted: identity.is_quoted,
                sightings: Vec::new(),
                former: former.clone(),
            });
        }
        let pair = &mut finding.pairs[at];
        pair.count += count;
        pair.sightings.push(identity.sighting.clone());
        for &site in sites.iter().flatten() {
            if !pair.sites.contains(&site) {
                pair.sites.push(site);
            }
        }

        if at == known_pairs || finding.sites.len() > known_sites {
            let instance = finding.evidence.last().map_or(0, |last| last.instance + 1);
            for (index, (mark, site)) in example.marks.iter().zip(sites).enumerate() {
                let evidence = Evidence::of(self.places.program, *origin, mark, index == 0);
                finding.evidence.push(Evidence { instance, site, ..evidence });
            }
        }
    }

    /// The position of a label in the finding's sites. Only the first instance may label one place twice.
    fn site(&mut self, label: Label) -> usize {
        let address =
            if label.line.line == 0 { (label.function.clone(), label.offset) } else { Default::default() };
        let known = self.sites.entry((label.chain().cloned().collect(), address.0, address.1)).or_default();
        let sites = &mut self.finding.sites;
        let is_first_instance = self.finding.pairs.is_empty();
        if let Some(&same) =
            known.iter().find(|&&site| !is_first_instance || sites[site].label == label.label)
        {
            return same;
        }
        known.push(sites.len());
        sites.push(label);
        sites.len() - 1
    }
}

/// Notes on the host's lines that are part of a finding's identity, and that its labels do not show.
fn callers(places: &Places, Observed { key, instances, .. }: &Observed) -> Vec<String> {
    let own_stacks =
        key.places.iter().filter_map(|&at| if let At::Stack(stack) = at { Some(stack) } else { None });
    // A kernel that Python launches says little of where in the script that is.
    let launch =
        instances.origin.launch().filter(|_| key.calls == [0, 0]).map(|launch| places.program.launch(launch));
    let launching = launch.map(|launch| launch.stack).filter(|&stack| places.is_python(stack));
    let mut notes = Vec::new();
    for stack in key.calls.into_iter().chain(own_stacks).chain(launching) {
        let frames = places.frames(stack).filter(|frame| places.is_users(frame)).take(MAX_NAMED_CALLERS + 1);
        let lines: Vec<String> =
            frames.map(|frame| format!("{}:{}", file_name(&frame.file), frame.line)).collect();
        let is_labelled = instances.example.marks.iter().any(|mark| mark.at == At::Stack(stack));
        let is_backward = places.frames(stack).any(|frame| frame.function == BACKWARD_PASS);
        let note = match lines.split_first() {
            None if is_backward => "this is in a backward pass".into(),
            Some(_) if is_backward => format!("this is in the backward pass of {}", lines.join(", from ")),
            Some((call, outer @ [_, ..])) if is_labelled => {
                format!("{call} is called from {}", outer.join(", from "))
            }
            Some(_) if !is_labelled => format!("the host calls it at {}", lines.join(", from ")),
            _ => continue,
        };
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
    notes
}
