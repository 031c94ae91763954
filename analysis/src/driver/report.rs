//! Turns all that was observed into a report.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use warptrace_schema::{Ending, Result, volume};

use crate::detect::summary::Summaries;
use crate::findings::gaps::Gaps;
use crate::findings::{Label, Places, group};
use crate::order::{Caveats, Subject};
use crate::rules::{Observations, RuleSet};
use crate::trace::Program;
use crate::trace::{At, clusters, short_name};
use crate::{Assumed, Coverage, Report, Unchecked};

pub fn assemble(
    program: &Program,
    rules: &RuleSet,
    summaries: &Summaries,
    moves_memory: bool,
    observations: Observations,
) -> Result<Report> {
    let gaps = Gaps::load(&program.trace)?;
    let stopped = observations.stopped.map_or(Vec::new(), |(_, lines)| lines);
    let incomplete = why_incomplete(program, summaries, &gaps, stopped, moves_memory);

    let mut diagnostics = observations.diagnostics;
    diagnostics.retain(|key, _| rules.contains(key.rule) && !gaps.inapplicable.contains(&key.rule));
    let places = Places::load(program)?;
    let unchecked = list_unchecked(program, &places, &observations.caveats);
    let recorded = program.launches.iter().filter(|launch| launch.recorded).count() as u64;
    Ok(Report {
        complete: incomplete.is_empty() && unchecked.is_empty(),
        incomplete,
        findings: group(&places, diagnostics),
        unchecked,
        assumed: list_assumed(&places, &observations.caveats),
        coverage: Coverage {
            launches: recorded,
            filtered_launches: program.launches.len() as u64 - recorded,
            events: summaries.launches.iter().map(|summary| summary.events).sum(),
            async_operations: observations.async_operations,
            barrier_phases: observations.barrier_phases,
            omissions: gaps.omissions,
        },
    })
}

/// `stopped` says where the warps of an unfinished cluster were.
fn why_incomplete(
    program: &Program,
    summaries: &Summaries,
    gaps: &Gaps,
    stopped: Vec<String>,
    moves_memory: bool,
) -> Vec<String> {
    let ending = program.trace.manifest().provenance.ending;
    let mut reasons = Vec::new();
    if ending != Ending::Exit(0) {
        reasons.push(format!("the program {ending}"));
    }
    reasons.extend(gaps.lost.iter().cloned());
    if gaps.is_slice {
        reasons.push("this is a slice, which says nothing of the rest of its trace".into());
        if ending != Ending::Exit(0) {
            reasons.extend(stopped);
        }
        return reasons;
    }
    reasons.extend(unfinished_launches(program, summaries));
    reasons.extend(stopped);
    if program.launches.is_empty() && !moves_memory {
        reasons.push(
            "no CUDA work was recorded: the program did none, or ran under compute-sanitizer or a profiler"
                .into(),
        );
    } else if !program.launches.is_empty() && program.launches.iter().all(|launch| !launch.recorded) {
        reasons.push("the filters left out every launch".into());
    }
    reasons
}

fn unfinished_launches(program: &Program, summaries: &Summaries) -> Option<String> {
    let mut unfinished = (program.launches.iter().zip(&summaries.launches))
        .filter(|(launch, summary)| launch.recorded && summary.finished_clusters != clusters(launch));
    let (launch, summary) = unfinished.next()?;
    let name = short_name(&program.kernel_of(launch).name);
    let unit = if clusters(launch) < volume(launch.grid()) { "clusters" } else { "blocks" };
    let others = match unfinished.count() {
        0 => String::new(),
        1 => ", and 1 more launch did not finish".into(),
        more => format!(", and {more} more launches did not finish"),
    };
    let (finished, all) = (summary.finished_clusters, clusters(launch));
    Some(format!("{finished} of the {all} {unit} of launch {} ({name}) finished{others}", launch.id))
}

/// What two labels share if they are one place to a reader: their lines, or else their instruction.
fn place_of(label: &Label) -> (Vec<crate::Line>, String, u64) {
    let offset = if label.line.line == 0 { label.offset } else { 0 };
    (label.chain().cloned().collect(), label.function.clone(), offset)
}

fn list_unchecked(program: &Program, places: &Places, caveats: &Caveats) -> Vec<Unchecked> {
    let mut items = BTreeMap::new();
    for (&(kind, subject), &count) in &caveats.unchecked {
        let (kernel, site) = match subject {
            Subject::At(at @ At::Site(site)) => {
                (Some(program.function_of(program.site(site))), places.label(at, ""))
            }
            Subject::At(at) => (None, places.label(at, "")),
            Subject::Launch(launch) => (Some(program.kernel_of(program.launch(launch))), None),
        };
        let kernel = kernel.map(|kernel| kernel.name.clone());
        // Without lines, one entry stands for all of a kernel's instructions.
        let place = site.as_ref().filter(|site| site.line.line != 0 || kernel.is_none()).map(place_of);
        let item = items.entry((kind, kernel.clone(), place)).or_insert(Unchecked {
            kind: kind.name,
            what: kind.summary(),
            kernel,
            site,
            count: 0,
            remedy: kind.remedy(),
        });
        item.count += count;
    }
    items.into_values().collect()
}

fn list_assumed(places: &Places, caveats: &Caveats) -> Vec<Assumed> {
    let mut uses = Vec::from_iter(&caveats.assumed);
    uses.sort_by_key(|&(&(assumption, _), &count)| (assumption, Reverse(count)));
    let by_assumption = uses.chunk_by(|(a, _), (b, _)| a.0 == b.0);
    let listed = by_assumption.map(|uses| {
        let (&(assumption, _), _) = uses[0];
        let mut sites = Vec::<Label>::new();
        for &(&(_, subject), _) in uses {
            if sites.len() < Assumed::MAX_SITES
                && let Subject::At(at) = subject
                && let Some(label) = places.label(at, "")
                && sites.iter().all(|known| place_of(known) != place_of(&label))
            {
                sites.push(label);
            }
        }
        let count = uses.iter().map(|(_, count)| **count).sum();
        Assumed { assumption: assumption.name, what: assumption.summary(), count, sites }
    });
    listed.collect()
}
