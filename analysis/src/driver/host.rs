//! Runs the checks of the host's work: launches, copies, memsets, allocations and the calls that order them.

use std::collections::{BTreeMap, BTreeSet};

use warptrace_schema::{Launch, Result};

use super::exact_footprints;
use super::scan::{Pass, files_of_launches, scan};
use crate::Options;
use crate::detect::host::{Detector, Footprints};
use crate::detect::questions::{Details, Questions};
use crate::detect::summary::Summaries;
use crate::order::host::handover::{HandoverFinder, Handovers};
use crate::order::host::order;
use crate::rules::host::overruns::Suspect;
use crate::rules::host::{api, initial, memory, overruns, races, uploads};
use crate::rules::{
    Observations, Rule, api_error, free_while_in_use, leak, out_of_bounds, stream_race, tensor_maps,
    uninitialised_global_read, use_after_free,
};
use crate::trace::Program;
use crate::trace::host::{Calls, Lifetimes, Tables};
use crate::trace::unchecked::EVENTS_NOT_KEPT;
use crate::trace::{Chunk, LaunchId};

/// What the host did. Loading it needs no events.
pub struct Timeline {
    tables: Tables,
    calls: Calls,
    lifetimes: Lifetimes,
}

impl Timeline {
    pub fn load(program: &Program) -> Result<Self> {
        let (calls, tables) =
            rayon::join(|| Calls::load(&program.trace), || Tables::load(&program.trace, &program.launches));
        let tables = tables?;
        Ok(Self { lifetimes: Lifetimes::of(&tables), calls: calls?, tables })
    }

    /// That of a program which still runs, up to each process's first launch that `program` lacks.
    pub fn so_far(program: &Program) -> Result<Self> {
        let mut tables = Tables::load(&program.trace, &program.launches)?;
        let mut ends = BTreeMap::new();
        program.trace.visit(|launch: Launch| {
            if launch.id as usize >= program.launches.len() {
                let end = ends.entry(launch.process).or_insert(launch.seq);
                *end = launch.seq.min(*end);
            }
        })?;
        tables.items.retain(|item| ends.get(&item.process).is_none_or(|&end| item.seq < end));
        Ok(Self { lifetimes: Lifetimes::of(&tables), calls: Calls::load(&program.trace)?, tables })
    }

    /// Finds the launches that the work to come cannot be compared with, and makes the last checks that need their events.
    /// [`Self::check`] leaves those out once the launches are forgotten.
    pub fn settle(
        &self,
        program: &Program,
        options: &Options,
        summaries: &Summaries,
        observations: &mut Observations,
    ) -> Result<BTreeSet<LaunchId>> {
        let footprints = Footprints::new(program, &self.tables, &self.lifetimes, summaries);
        // What needs no events is observed again at the end.
        let repeated = &mut Observations::default();
        let detectors = self.detectors(&footprints, options, repeated);
        let mut open = Questions::default();
        if options.rules.contains(&uninitialised_global_read::RULE) {
            initial::ask(&footprints, &mut open);
        }
        let mut settled = BTreeSet::from_iter(detectors.iter().flat_map(Detector::settled_launches));
        settled.retain(|launch| !open.0.contains_key(launch) && !summaries.of(*launch).is_forgotten);

        let mut questions = Questions::default();
        let suspects = self.ask_of_bounds(&footprints, options, &mut questions, repeated);
        questions.0.retain(|launch, _| settled.contains(launch));
        let details = exact_footprints::run(program, summaries, &questions, observations)?;
        overruns::check(&footprints, &suspects, &details, observations);
        Ok(settled)
    }

    /// One for each process.
    fn detectors<'a>(
        &self,
        footprints: &'a Footprints<'a>,
        options: &'a Options,
        observations: &mut Observations,
    ) -> Vec<Detector<'a>> {
        let Self { tables, calls, lifetimes } = self;
        let detector = |positions| {
            let memory = lifetimes.address_space();
            let order = order(tables, calls, memory, footprints, positions, &mut observations.caveats);
            Detector::new(footprints, order, &options.assumptions)
        };
        tables.processes().map(detector).collect()
    }

    /// Asks about the instructions that leave their allocation, and returns those that may run on into another.
    fn ask_of_bounds(
        &self,
        footprints: &Footprints,
        Options { rules, assumptions, .. }: &Options,
        questions: &mut Questions,
        observations: &mut Observations,
    ) -> Vec<Suspect> {
        if !rules.contains(&out_of_bounds::RULE) && !rules.contains(&use_after_free::RULE) {
            return Vec::new();
        }
        memory::check_bounds(footprints, &self.calls, assumptions, questions, observations)
    }

    /// Whether the program copied or set any memory.
    pub fn moves_memory(&self) -> bool {
        !self.tables.memcpys.is_empty() || !self.tables.memsets.is_empty()
    }

    /// Makes all the checks. `inspect` reads the launches again, to answer `questions` and those that these checks add.
    pub fn check(
        &self,
        program: &Program,
        options: &Options,
        summaries: &Summaries,
        mut questions: Questions,
        observations: &mut Observations,
        inspect: impl FnOnce(&Questions, &mut Observations) -> Result<Details>,
    ) -> Result<()> {
        let Self { tables, calls, lifetimes } = self;
        let Options { rules, assumptions, .. } = options;
        let wants = |any: &[&Rule]| any.iter().any(|rule| rules.contains(rule));
        let wants_races = wants(&[&stream_race::RULE, &free_while_in_use::RULE]);
        let wants_unwritten = wants(&[&uninitialised_global_read::RULE]);
        let footprints = Footprints::new(program, tables, lifetimes, summaries);
        let mut detectors = Vec::new();
        if wants_races || wants_unwritten {
            detectors = self.detectors(&footprints, options, observations);
        }

        memory::count_unchecked_transfers(&footprints, calls, observations);
        if wants_unwritten || wants(&[&out_of_bounds::RULE, &use_after_free::RULE, &free_while_in_use::RULE])
        {
            memory::count_unseen_pools(&footprints, observations);
        }
        let suspects = self.ask_of_bounds(&footprints, options, &mut questions, observations);
        questions.0.retain(|&launch, _| !summaries.of(launch).is_forgotten);
        if wants_races {
            detectors.iter().for_each(|detector| detector.ask(&mut questions));
        }
        if wants_unwritten {
            initial::ask(&footprints, &mut questions);
        }
        for &launch in questions.0.keys().filter(|&&launch| summaries.of(launch).is_forgotten) {
            observations.caveats.unchecked(&EVENTS_NOT_KEPT, launch, 1);
        }
        let details = inspect(&questions, observations)?;

        overruns::check(&footprints, &suspects, &details, observations);
        for detector in &detectors {
            detector.count_unchecked_launches(&mut observations.caveats);
            if wants_races {
                let conflicts = detector.conflicts(&details);
                let flag_users = if conflicts.is_empty() { Vec::new() } else { detector.flag_users() };
                let handovers = handovers(program, summaries, flag_users)?;
                let found = detector.races(conflicts, &details, &handovers, &mut observations.caveats);
                races::report(program, tables, &detector.order, &found, observations)?;
            }
            if wants_unwritten {
                initial::check(&footprints, &detector.order, &details, assumptions, observations);
            }
        }
        if wants(&[&stream_race::RULE]) {
            uploads::check(&footprints, assumptions, observations);
            uploads::count_unwatched(tables, assumptions, observations);
        }
        tensor_maps::check_between_launches(tables, lifetimes, observations);
        if wants(&[&leak::RULE]) {
            memory::check_leaks(&footprints, assumptions, observations);
        }
        if wants(&[&api_error::RULE]) {
            api::check(tables, &calls.failures, assumptions, observations);
        }
        Ok(())
    }
}

/// Reads some launches again, for their releases and acquires.
struct HandoverPass(BTreeSet<LaunchId>);

impl Pass for HandoverPass {
    type Series = HandoverFinder;
    type Scratch = ();
    type Output = Handovers;

    fn chunk(&self, finder: &mut HandoverFinder, (): &mut (), chunk: Chunk, handovers: &mut Handovers) {
        let launch = LaunchId::of(chunk.geometry.launch);
        if self.0.contains(&launch)
            && let Some(handover) = finder.follow(chunk)
        {
            handovers.entry(launch).or_default().add(handover);
        }
    }
}

fn handovers(program: &Program, summaries: &Summaries, launches: Vec<LaunchId>) -> Result<Handovers> {
    let files = files_of_launches(program, summaries, launches.iter().copied());
    let mut handovers = Handovers::new();
    scan(program, &files, &HandoverPass(launches.into_iter().collect()), |outputs| {
        for (launch, part) in outputs.into_iter().flat_map(|(_, found)| found) {
            handovers.entry(launch).or_default().add(part);
        }
    })?;
    Ok(handovers)
}
