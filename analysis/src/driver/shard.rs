//! The analysis as a map over ranges of launches, and a reduce over their findings and footprints.
//! However the launches are divided, the report is the same.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use warptrace_schema::{ApiParam, Event, Frame, Launch, Result, SourceLine, Table, Trace};

use super::summarise::Caches;
use super::{exact_footprints, global_replay, host, report, summarise};
use crate::detect::questions::Questions;
use crate::detect::summary::Summaries;
use crate::rules::Observations;
use crate::trace::{KernelFeatures, Program};
use crate::{Options, Report};

/// All that some consecutive launches show by themselves.
#[derive(Serialize, Deserialize)]
pub struct Shard {
    pub(super) summaries: Summaries,
    pub(super) observations: Observations,
    /// What each launch's kernel was taken to be. A later launch may run code that changes that.
    features: Vec<KernelFeatures>,
}

fn features(program: &Program, launches: Range<u32>) -> Option<Vec<KernelFeatures>> {
    let launches = program.launches.get(launches.start as usize..launches.end as usize)?;
    Some(launches.iter().map(|launch| program.kernel_of(launch).features).collect())
}

impl Shard {
    /// Divides a trace's launches into at most `count` ranges with about as many events each.
    pub fn plan(trace: &Trace, count: u32) -> Vec<Range<u32>> {
        let launches = trace.manifest().rows(Launch::NAME).clamp(1, u32::MAX.into()) as u32;
        // A file's events are taken to be spread evenly over its launches.
        let before = |launch: u32| -> f64 {
            let files = trace.manifest().parts(Event::NAME).iter();
            let shares = files.map(|file| {
                let [first, last] = file.launches.unwrap_or([0, launches - 1]).map(f64::from);
                file.rows as f64 * ((f64::from(launch) - first) / (last - first + 1.0)).clamp(0.0, 1.0)
            });
            shares.sum()
        };
        let (count, all, mut ranges) = (count.clamp(1, launches), before(launches), Vec::<Range<u32>>::new());
        for share in 1..=count {
            let start = ranges.last().map_or(0, |last| last.end);
            let mut ends = start + 1..launches;
            while !ends.is_empty() && share < count {
                let middle = ends.start.midpoint(ends.end);
                ends = if before(middle) < all * f64::from(share) / f64::from(count) {
                    middle + 1..ends.end
                } else {
                    ends.start..middle
                };
            }
            ranges.push(start..ends.end);
            if ends.end == launches {
                break;
            }
        }
        ranges
    }

    /// Analyses these launches of a trace. It reads only the files of events that may hold them.
    pub fn new(trace: &Trace, options: &Options, launches: Range<u32>) -> Result<Self> {
        let program = Program::load_with(trace, options.assumptions.strictness())?;
        Self::of(&program, options, &Caches::default(), launches)
    }

    pub(super) fn of(
        program: &Program,
        options: &Options,
        caches: &Caches,
        launches: Range<u32>,
    ) -> Result<Self> {
        let (mut summaries, mut observations) = summarise::run(program, options, caches, launches)?;
        let details = exact_footprints::run(
            program,
            &summaries,
            &Questions::of(program, &summaries),
            &mut observations,
        )?;
        observations.merge(global_replay::run(program, options, &summaries, summaries.ids(), &details)?);
        summaries.launches.iter_mut().for_each(|summary| summary.contested = Default::default());
        Ok(Self { features: features(program, summaries.ids()).unwrap_or_default(), summaries, observations })
    }

    /// One for these launches and the next.
    pub(super) fn followed_by(mut self, mut later: Self) -> Self {
        self.summaries.append(later.summaries);
        self.observations.merge(later.observations);
        self.features.append(&mut later.features);
        self
    }

    /// Its launches.
    pub fn launches(&self) -> Range<u32> {
        self.summaries.ids()
    }

    /// Whether it is what the whole trace would give for the launches from `first` on. One whose events are gone
    /// cannot be made again, and stands: all the code that its launches ran was known.
    fn holds(&self, program: &Program, first: u32) -> bool {
        if self.summaries.launches.iter().any(|summary| summary.is_forgotten) {
            return self.summaries.first == first;
        }
        let last_file = program.trace.parts::<Event>().ok().and_then(<[_]>::last).map(|part| part.number);
        self.summaries.first == first
            && features(program, self.summaries.ids()).is_some_and(|features| features == self.features)
            && self.summaries.launches.iter().all(|summary| summary.files.last().copied() <= last_file)
    }
}

/// Analyses a trace, given shards of its first launches, in order, that were made with the same rules.
pub fn merge(trace: &Trace, options: &Options, shards: Vec<Shard>) -> Result<Report> {
    merge_with(trace, options, shards, &Caches::default())
}

/// The same, with what the making of those shards has left.
pub(super) fn merge_with(
    trace: &Trace,
    options: &Options,
    shards: Vec<Shard>,
    caches: &Caches,
) -> Result<Report> {
    // A report may need none of these, but a damaged trace is never clean.
    let unread = || trace.verify::<ApiParam>().and(trace.verify::<Frame>()).and(trace.verify::<SourceLine>());
    let (program, unread) =
        rayon::join(|| Program::load_with(trace, options.assumptions.strictness()), unread);
    let program = unread.and(program)?;
    let mut summaries = Summaries::default();
    let mut observations = Observations::default();
    for shard in shards {
        if shard.holds(&program, summaries.ids().end) {
            summaries.append(shard.summaries);
            observations.merge(shard.observations);
        }
    }
    let (timeline, rest) = rayon::join(
        || host::Timeline::load(&program),
        || summarise::run(&program, options, caches, summaries.ids().end..u32::MAX),
    );
    let timeline = timeline?;
    let (rest, found) = rest?;
    let questions = Questions::of(&program, &rest);
    let new = rest.ids();
    summaries.append(rest);
    observations.merge(found);

    timeline.check(
        &program,
        options,
        &summaries,
        questions,
        &mut observations,
        |questions, observations| {
            let details = exact_footprints::run(&program, &summaries, questions, observations)?;
            observations.merge(global_replay::run(&program, options, &summaries, new, &details)?);
            Ok(details)
        },
    )?;
    report::assemble(&program, &options.rules, &summaries, timeline.moves_memory(), observations)
}
