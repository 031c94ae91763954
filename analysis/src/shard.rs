//! The analysis as a map over ranges of launches, and a reduce over their findings and footprints.
//! However the launches are divided, the report is the same.

use std::ops::Range;

use warptrace_schema::{Event, Finished, Result, Trace};

use crate::defect::Tally;
use crate::program::{Program, Traits};
use crate::survey::{self, Survey};
use crate::{Options, Report, findings, global, host};

/// All that some consecutive launches show by themselves.
pub struct Shard {
    survey: Survey,
    tally: Tally,
    /// What each launch's kernel was taken to be. A later launch may run code that changes that.
    traits: Vec<Traits>,
}

fn traits(program: &Program, launches: Range<u32>) -> Option<Vec<Traits>> {
    let launches = program.launches.get(launches.start as usize..launches.end as usize)?;
    Some(launches.iter().map(|launch| program.kernel_of(launch).traits).collect())
}

impl Shard {
    /// Analyses these launches of a trace. It reads only the files of events that may hold them.
    pub fn new(trace: &Trace, options: &Options, launches: Range<u32>) -> Result<Self> {
        Self::of(&Program::load(trace, options)?, launches)
    }

    fn of(program: &Program, launches: Range<u32>) -> Result<Self> {
        let (mut survey, mut tally) = survey::run(program, launches)?;
        let details = global::inspect(program, &survey, &global::Questions::of(&survey), &mut tally)?;
        global::contest(program, &survey, &details, &mut tally)?;
        survey.launches.iter_mut().for_each(|summary| summary.contested = Default::default());
        Ok(Self { traits: traits(program, survey.ids()).unwrap_or_default(), survey, tally })
    }

    /// Whether it is what the whole trace would give for the launches from `first` on.
    fn holds(&self, program: &Program, first: u32) -> bool {
        let last_file = program.trace.parts::<Event>().ok().and_then(<[_]>::last).map(|part| part.number);
        self.survey.first == first
            && traits(program, self.survey.ids()).is_some_and(|traits| traits == self.traits)
            && self.survey.launches.iter().all(|summary| summary.files.last().copied() <= last_file)
    }
}

/// Analyses a trace, given shards of its first launches, in order, that were made with the same rules.
pub fn merge(trace: &Trace, options: &Options, shards: Vec<Shard>) -> Result<Report> {
    let program = Program::load(trace, options)?;
    let (mut survey, mut tally) = (Survey::default(), Tally::default());
    for shard in shards {
        if shard.holds(&program, survey.ids().end) {
            survey.append(shard.survey);
            tally.merge(shard.tally);
        }
    }
    let (timeline, rest) =
        rayon::join(|| host::Timeline::load(&program), || survey::run(&program, survey.ids().end..u32::MAX));
    let (timeline, (rest, found)) = (timeline?, rest?);
    let mut questions = global::Questions::of(&rest);
    survey.append(rest);
    tally.merge(found);

    timeline.ask(&program, &survey, &mut questions, &mut tally);
    let details = global::inspect(&program, &survey, &questions, &mut tally)?;
    global::contest(&program, &survey, &details, &mut tally)?;
    timeline.check(&program, &survey, &details, &mut tally);
    findings::report(&program, &survey, timeline.moves_memory(), tally)
}

/// Makes shards of a recording's launches as they finish.
pub struct Follower<'a> {
    options: &'a Options,
    program: Option<Program<'a>>,
    shards: Vec<Shard>,
    /// After an error it does nothing. [`merge`] then meets that error in the finished trace.
    stopped: bool,
}

impl<'a> Follower<'a> {
    /// One that has seen no launch.
    pub fn new(options: &'a Options) -> Self {
        Self { options, program: None, shards: Vec::new(), stopped: false }
    }

    /// Analyses the next launches.
    pub fn follow(&mut self, Finished { trace, launches, kernels, sites }: Finished) {
        let program = self.program.get_or_insert_with(|| Program::new(trace.clone(), self.options));
        program.trace = trace;
        let next = || {
            let first = program.launches.len() as u32;
            program.add_code(kernels, sites).and_then(|()| program.add_launches(launches))?;
            Shard::of(program, first..program.launches.len() as u32)
        };
        self.stopped = self.stopped || next().map(|shard| self.shards.push(shard)).is_err();
    }

    /// What [`merge`] takes.
    pub fn into_shards(self) -> Vec<Shard> {
        self.shards
    }
}
