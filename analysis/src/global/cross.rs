//! The third pass: races on contested global bytes.
//!
//! Each cluster is replayed on its own, which settles the races within it. An access is ordered before
//! one in another cluster if it lies before a fence and a strong write that the other's thread may have
//! read, directly or through further clusters, and has then acquired. That is searched for pair by
//! pair, since a clock with an entry for every block would not scale.
//!
//! This errs towards order. A fence counts for every thread that it happens before or after, and a
//! strong access needs no acquire, since it does not read a stale cache.

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use warptrace_schema::{Launch, Result, volume};

use super::watch::{Log, Suspect, Touch, Write};
use super::{Contested, Details, Watch};
use crate::driver::scan::{Chunk, Pass, scan};
use crate::driver::summarise::{Summaries, clusters};
use crate::replay::clock::{Epoch, View};
use crate::replay::pieces::LINE;
use crate::replay::shadow::Strength;
use crate::replay::{self, Cluster};
use crate::rules::{DedupKey, Observations, Origin, Who};
use crate::rules::{Party, global_race, missing_acquire, missing_release, scope_too_narrow, shared_race};
use crate::trace::footprint::Class;
use crate::trace::program::Program;
use crate::trace::{LaunchId, unchecked};

/// How many touches of one launch are compared.
const MAX_TOUCHES: usize = 6 << 20;
/// How many steps of search each touch pays for. What is left undecided is taken to be ordered.
const STEPS_PER_TOUCH: i64 = 4000;

struct Replayer<'a> {
    program: &'a Program<'a>,
    contested: &'a BTreeMap<u32, Contested>,
}

#[derive(Default)]
struct Output {
    /// The launches that the file holds, each with the logs of the clusters that ended in it.
    logs: BTreeMap<u32, Vec<Log>>,
    observations: Observations,
}

impl<'a> Pass<'a> for Replayer<'a> {
    const WINDOW_EVENTS: u64 = 1 << 22;
    type Series = FxHashMap<(u32, u32), Cluster<'a>>;
    type Scratch = replay::Scratch;
    type Output = Output;

    fn chunk(
        &self,
        open: &mut Self::Series,
        scratch: &mut Self::Scratch,
        chunk: Chunk,
        launch: &'a Launch,
        output: &mut Output,
    ) {
        let Some(contested) = self.contested.get(&launch.id) else { return };
        let key = (launch.id, chunk.cluster);
        let logs = output.logs.entry(launch.id).or_default();
        let relays = self.program.kernel_of(launch).features.fences && clusters(launch) > 1;
        let new = || {
            Cluster::new(
                self.program,
                launch,
                chunk.cluster,
                Some(Watch::new(contested, chunk.cluster, relays)),
            )
        };
        let mut cluster = open.remove(&key).unwrap_or_else(new);
        cluster.run(chunk, scratch);
        if cluster.is_finished() {
            let log = cluster.finish(&mut output.observations).map(|watch| watch.log);
            logs.extend(log.filter(|log| !log.touches.is_empty() || !log.writes.is_empty()));
        } else {
            open.insert(key, cluster);
        }
    }
}

#[derive(Default)]
struct Gathered {
    logs: Vec<Log>,
    touches: usize,
    files: usize,
}

pub fn contest(
    program: &Program,
    summaries: &Summaries,
    launches: Range<u32>,
    details: &Details,
    observations: &mut Observations,
) -> Result<()> {
    let none = Contested::default();
    let launches =
        launches.filter(|&id| !program.kernel_of(&program.launches[id as usize]).features.unseen_arrivals);
    let contested = launches.map(|id| {
        (
            id,
            summaries
                .of(id)
                .contested
                .union(details.get(&LaunchId(id)).map_or(&none, |answer| &answer.contested)),
        )
    });
    let contested: BTreeMap<u32, Contested> =
        contested.filter(|(_, contested)| !contested.all.is_empty()).collect();

    let is_cut = |id: u32| {
        summaries.of(id).finished_clusters < clusters(&program.launches[id as usize]) && summaries.is_cut
    };
    let mut gathered = BTreeMap::<u32, Gathered>::new();
    let open = scan(
        program,
        &summaries.files(program, contested.keys().copied()),
        &Replayer { program, contested: &contested },
        |outputs| {
            for (_, output) in outputs {
                observations.merge(output.observations);
                for (id, logs) in output.logs {
                    let launch = gathered.entry(id).or_default();
                    launch.files += 1;
                    for mut log in logs {
                        if launch.touches >= MAX_TOUCHES {
                            log.dropped += std::mem::take(&mut log.touches).len() as u64;
                        }
                        launch.touches += log.touches.len();
                        observations.caveats.unchecked(
                            &unchecked::TOO_MANY_ACCESSES,
                            LaunchId(id),
                            log.dropped,
                        );
                        launch.logs.push(log);
                    }
                }
            }
            let whole: Vec<_> =
                gathered.extract_if(.., |&id, launch| launch.files >= summaries.of(id).files.len()).collect();
            let found = whole.into_par_iter().map(|(id, launch)| {
                compare(program, &program.launches[id as usize], is_cut(id), launch.logs)
            });
            found.collect::<Vec<_>>().into_iter().for_each(|found| observations.merge(found));
        },
    )?;
    // A cluster that never finished is compared with no other, so its suspects stay open.
    open.into_iter().flat_map(FxHashMap::into_values).for_each(|cluster| drop(cluster.finish(observations)));
    Ok(())
}

/// A touch, its cluster's log, and the latest ticket that it may have seen.
#[derive(Clone, Copy)]
struct Placed<'a> {
    touch: &'a Touch,
    log: &'a Log,
    seen: u32,
    /// Copies of theirs, so that sorting follows no reference.
    line: u64,
    cluster: u32,
}

struct Comparison<'a> {
    launch: &'a Launch,
    fences: bool,
    /// Whether the recording lacks clusters through which others may have been ordered.
    is_cut: bool,
    /// Every cluster's releases of each address, by ticket.
    releases: FxHashMap<u64, Vec<(&'a Write, &'a Log)>>,
}

fn compare(program: &Program, launch: &Launch, is_cut: bool, mut logs: Vec<Log>) -> Observations {
    logs.par_iter_mut().for_each(|log| log.writes.sort_by_key(|write| write.address));
    let suspects: Vec<_> = logs.iter_mut().map(|log| std::mem::take(&mut log.suspects)).collect();
    let mut releases = FxHashMap::<_, Vec<_>>::default();
    for (write, log) in logs.iter().flat_map(|log| log.writes.iter().map(move |write| (write, log))) {
        if !write.narrow && !write.clock.gpu.is_empty() {
            releases.entry(write.address).or_default().push((write, log));
        }
    }
    releases.values_mut().for_each(|writes| writes.sort_by_key(|(write, log)| (write.ticket, log.cluster)));
    let fences = program.kernel_of(launch).features.fences || !releases.is_empty();
    let comparison = Comparison { launch, fences, is_cut, releases };

    // Whatever is ordered after a touch has seen a later ticket, so this order never goes against it.
    let mut touches: Vec<Placed> = logs
        .par_iter()
        .flat_map_iter(|log| log.touches.iter().map(move |touch| Placed::new(touch, log)))
        .collect();
    touches.par_sort_by_key(|placed| (placed.line, placed.seen, placed.cluster));
    let lines = touches.par_chunk_by(|a, b| a.line == b.line);
    let found = lines.fold(Observations::default, |mut observations, line| {
        comparison.line(line, &mut observations);
        observations
    });
    let judged =
        suspects.into_par_iter().zip(&logs).map(|(suspects, log)| comparison.suspects(suspects, log));
    found.chain(judged).reduce(Observations::default, |mut all, more| {
        all.merge(more);
        all
    })
}

impl Touch {
    /// The moment at which it is done with these bytes.
    fn epoch(&self, bytes: u128) -> Epoch {
        Epoch {
            actor: self.access.actor,
            lanes: self.piece.lanes_at(bytes) & self.lanes,
            time: self.access.time,
        }
    }
}

impl<'a> Placed<'a> {
    fn new(touch: &'a Touch, log: &'a Log) -> Self {
        let seen = touch.clock.seen.times().map(|(_, ticket)| ticket).max().unwrap_or(0);
        Self { touch, log, seen, line: touch.line, cluster: log.cluster }
    }

    /// Its cluster's later strong writes to an address, from the last backwards.
    fn later_writes(&self, address: u64) -> impl Iterator<Item = &Write> {
        let writes = &self.log.writes[..self.log.writes.partition_point(|write| write.address <= address)];
        writes
            .iter()
            .rev()
            .take_while(move |write| write.address == address && write.number >= self.touch.writes_before)
    }

    fn party(&self, launch: &Launch, bytes: u128) -> Party {
        let (issuer, warps) =
            (u32::from(self.touch.access.issuer), volume(launch.block()).div_ceil(32) as u32);
        let lanes = self.touch.epoch(bytes).lanes;
        let lane = if lanes == u32::MAX && self.touch.piece.lanes_at(bytes & bytes.wrapping_neg()) == lanes {
            0
        } else {
            lanes & lanes.wrapping_neg()
        };
        Party::new(
            &self.touch.access,
            Who::new(launch, launch.block_of(self.log.cluster, issuer / warps), issuer % warps, lane),
        )
    }
}

/// The addresses that a view holds, with their tickets. Reads of too narrow a scope do not count.
fn frontier<'a>(view: &'a View, log: &'a Log) -> impl Iterator<Item = (u64, u32)> {
    let locations = view.times().map(|(index, ticket)| (&log.locations[index as usize], ticket));
    locations.filter(|(location, _)| !location.narrow).map(|(location, ticket)| (location.address, ticket))
}

impl Comparison<'_> {
    fn line(&self, touches: &[Placed], observations: &mut Observations) {
        // Weak reads; writes; strong reads; strong writes. Each with the bytes that no write has touched since.
        let (mut kept, mut steps) = (<[Vec<(Placed, u128)>; 4]>::default(), 0);
        for &new in touches {
            let (access, bytes) = (&new.touch.access, new.touch.bytes());
            let class = Class::new(access.writes, access.strength == Strength::Strong);
            let mut reported = Vec::new();
            steps += STEPS_PER_TOUCH;
            for rival in Class::ALL.into_iter().filter(|rival| rival.conflicts(class)) {
                let (list, mut undecided) = (&mut kept[rival as usize], false);
                for (old, left) in list.iter_mut().rev() {
                    steps -= 1;
                    let (common, site) = (*left & bytes, old.touch.access.site);
                    let equal = access.digest != 0 && access.digest == old.touch.access.digest;
                    if common != 0 && old.cluster != new.cluster && !equal && !reported.contains(&site) {
                        match self.ordered(*old, new, common, &mut steps) {
                            Some(false)
                                if old.seen < new.seen
                                    || self.ordered(new, *old, common, &mut steps) == Some(false) =>
                            {
                                reported.push(site);
                                self.report(*old, new, common, observations);
                            }
                            Some(_) => {}
                            None => undecided = true,
                        }
                    }
                    if class == Class::Write {
                        *left &= !bytes;
                    }
                    if steps < 0 {
                        (steps, undecided) = (0, true);
                        break;
                    }
                }
                if class == Class::Write {
                    list.retain(|(_, left)| *left != 0);
                }
                observations.caveats.unchecked(
                    &unchecked::SEARCH_TOO_LONG,
                    LaunchId::of(self.launch),
                    undecided.into(),
                );
            }
            kept[class as usize].push((new, bytes));
        }
    }

    fn suspects(&self, suspects: Vec<Suspect>, log: &Log) -> Observations {
        let (mut observations, mut steps) = (Observations::default(), 0);
        observations.caveats.unchecked(&unchecked::SEARCH_TOO_LONG, LaunchId::of(self.launch), log.unjudged);
        for Suspect { touches, bytes, found } in suspects {
            let [first, second] = touches.each_ref().map(|touch| Placed::new(touch, log));
            steps = steps.max(0) + STEPS_PER_TOUCH;
            match self.ordered(first, second, bytes, &mut steps) {
                Some(true) => {}
                Some(false) => observations.merge(found),
                None => {
                    observations.caveats.unchecked(&unchecked::SEARCH_TOO_LONG, LaunchId::of(self.launch), 1)
                }
            }
        }
        observations
    }

    /// Whether `first` happens before `second`; nothing if that cannot be told.
    fn ordered(&self, first: Placed, second: Placed, bytes: u128, steps: &mut i64) -> Option<bool> {
        let (epoch, clock) = (first.touch.epoch(bytes), &second.touch.clock);
        if first.touch.access.writes && first.touch.access.strength == Strength::Strong {
            // Having read a strong write is enough to come after it.
            let in_line = |address: u64| address / LINE == first.touch.line && bytes >> (address % LINE) != 0;
            let own = |address: u64| in_line(address) && first.touch.bytes() >> (address % LINE) & 1 == 1;
            if frontier(&clock.seen, second.log)
                .any(|(address, ticket)| own(address) && ticket >= first.touch.ticket)
            {
                return Some(true);
            }
        }
        if !self.fences {
            return Some(false);
        }
        let releases = |(address, ticket): (u64, u32), steps: &mut i64| {
            first
                .later_writes(address)
                .inspect(|_| *steps -= 1)
                .any(|write| write.ticket <= ticket && !write.narrow && write.clock.gpu.knows(epoch))
        };
        let start =
            if second.touch.access.strength == Strength::Weak { &clock.acquired } else { &clock.seen };
        if frontier(start, second.log).any(|read| releases(read, steps)) {
            return Some(true);
        }

        let (mut todo, mut searched) = (Vec::from_iter(frontier(start, second.log)), FxHashMap::default());
        let mut blind = (self.is_cut && !todo.is_empty()) || first.log.overflowed || second.log.overflowed;
        while let Some((address, ticket)) = todo.pop() {
            let floor = searched.entry(address).or_insert(first.seen.saturating_sub(1));
            let writes = self.releases.get(&address).map_or(&[][..], Vec::as_slice);
            let writes = writes[..writes.partition_point(|(write, _)| write.ticket <= ticket)].iter().rev();
            for (write, log) in writes.take_while(|(write, _)| write.ticket > *floor) {
                blind |= log.overflowed;
                for read in frontier(&write.clock.seen, log) {
                    *steps -= 1;
                    if releases(read, steps) {
                        return Some(true);
                    }
                    todo.push(read);
                }
                *steps -= 1;
                if *steps < 0 {
                    return None;
                }
            }
            *floor = ticket.max(*floor);
        }
        (!blind).then_some(false)
    }

    /// Looks for a flag that was meant to order the two, and names what it lacks.
    #[cold]
    fn report(&self, a: Placed, b: Placed, bytes: u128, observations: &mut Observations) {
        let meant = |first: Placed, second: Placed| {
            let (epoch, mut seen) = (first.touch.epoch(bytes), second.touch.clock.seen.times());
            seen.find_map(|(index, ticket)| {
                let read = &second.log.locations[index as usize];
                let is_flag = |write: &&Write| {
                    write.ticket <= ticket && write.follows(epoch) && write.site != first.touch.access.site
                };
                let write = first.later_writes(read.address).find(is_flag)?;
                let rule = if write.narrow
                    || read.narrow
                    || (write.clock.block.knows(epoch) && !write.clock.gpu.knows(epoch))
                {
                    &scope_too_narrow::RULE
                } else if write.clock.gpu.knows(epoch) {
                    &missing_acquire::RULE
                } else {
                    &missing_release::RULE
                };
                Some((rule, write.site, read.site))
            })
        };
        let (first, second, flag) = match (meant(a, b), meant(b, a)) {
            (None, Some(flag)) => (b, a, Some(flag)),
            (flag, _) => (a, b, flag),
        };
        let both_strong = [a, b].iter().all(|placed| placed.touch.access.strength != Strength::Weak);
        let flag = flag.filter(|_| !both_strong);
        let rule = flag
            .map_or(if both_strong { &scope_too_narrow::RULE } else { &global_race::RULE }, |flag| flag.0);
        observations.add(
            DedupKey::new(rule, a.touch.access.site, b.touch.access.site),
            Origin::Launch(LaunchId::of(self.launch)),
            || {
                let (first, second) = (first.party(self.launch, bytes), second.party(self.launch, bytes));
                let diagnostic = match flag {
                    None if both_strong => scope_too_narrow::accesses(first, second),
                    None if first.writes => shared_race::diagnostic(first, second),
                    None => shared_race::diagnostic(second, first),
                    Some((_, write, read)) if rule == &missing_release::RULE => {
                        missing_release::diagnostic(first, second, write, read)
                    }
                    Some((_, write, read)) if rule == &missing_acquire::RULE => {
                        missing_acquire::diagnostic(first, second, write, read)
                    }
                    Some((_, write, read)) => scope_too_narrow::flag(first, second, write, read),
                };
                diagnostic.at(a.touch.line * LINE + u64::from(bytes.trailing_zeros()))
            },
        );
    }
}
