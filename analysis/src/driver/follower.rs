//! Analyses a recording's launches as they finish, and says which files of events will not be read again.
//!
//! Once a launch has its shard, only the checks of the host's work can ask for its events: for its bounds, or because
//! other work is not ordered with it. Nothing that is still to come can give them cause once the host has waited for the
//! launch. So a trial of those checks, on the program so far, tells which launches are *settled*. Their bounds are checked at
//! once, and their events are *forgotten*.

use std::collections::BTreeSet;

use warptrace_schema::{Event, Finished, Result, Table, Trace};

use super::host::Timeline;
use super::shard::{Shard, merge_with};
use super::summarise::Caches;
use crate::order::assumptions::HOST_THREADS_IN_ORDER;
use crate::rules::Observations;
use crate::trace::Program;
use crate::{Options, Report};

/// Makes shards of a recording's launches as they finish.
pub struct Follower<'a> {
    options: &'a Options,
    program: Option<Program>,
    caches: Caches,
    /// Of all the launches so far. Those up to the last trial have one.
    shards: Vec<Shard>,
    /// After an error it does nothing. [`Self::finish`] then meets that error in the finished trace.
    stopped: bool,
}

impl<'a> Follower<'a> {
    /// One that has seen no launch.
    pub fn new(options: &'a Options) -> Self {
        Self { options, program: None, caches: Caches::default(), shards: Vec::new(), stopped: false }
    }

    /// Analyses the next launches. If their trace [asks for that](Finished::needs_room), it returns the numbers of the
    /// files of events that [`Self::finish`] will not read.
    pub fn follow(&mut self, finished: Finished) -> Vec<u32> {
        if self.stopped {
            return Vec::new();
        }
        let unneeded = self.try_to_follow(finished);
        self.stopped = unneeded.is_err();
        unneeded.unwrap_or_default()
    }

    fn try_to_follow(&mut self, finished: Finished) -> Result<Vec<u32>> {
        let Finished { trace, launches, kernels, sites, needs_room } = finished;
        let Options { assumptions, .. } = self.options;
        let program =
            self.program.get_or_insert_with(|| Program::new(trace.clone(), assumptions.strictness()));
        program.trace = trace;
        let first = program.launches.len() as u32;
        program.add_code(kernels, sites)?;
        program.add_launches(launches)?;
        let end = program.launches.len() as u32;
        self.shards.push(Shard::of(program, self.options, &self.caches, first..end)?);
        // Without this assumption, another thread's next call may race with whatever the host has waited for.
        if !needs_room || !assumptions.contains(&HOST_THREADS_IN_ORDER) {
            return Ok(Vec::new());
        }

        self.shards = self.shards.drain(..).reduce(Shard::followed_by).into_iter().collect();
        let Shard { summaries, observations, .. } = &mut self.shards[0];
        let mut found = Observations::default();
        let settled = Timeline::so_far(program)?.settle(program, self.options, summaries, &mut found)?;
        observations.merge(found);
        for launch in settled {
            summaries.of_mut(launch).forget_events();
        }
        let needed = BTreeSet::from_iter(summaries.launches.iter().flat_map(|summary| &summary.files));
        let files = program.trace.manifest().parts(Event::NAME).iter();
        let followed = files.filter(|file| file.launches.is_some_and(|[_, last]| last < end));
        let numbers = followed.map(|file| file.number);
        Ok(numbers.filter(|number| !needed.contains(number)).collect())
    }

    /// Analyses the rest of the finished trace, and gives the report of all of it.
    pub fn finish(self, trace: &Trace) -> Result<Report> {
        merge_with(trace, self.options, self.shards, &self.caches)
    }
}
