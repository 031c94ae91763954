//! Reads the events in parallel, and hands them out cluster by cluster.
//!
//! A cluster's events all lie in one series of files. Series are read side by side, and each in order.
//! Files are taken a window at a time, in the order of the recording, so that whatever is kept for a
//! launch can be let go soon after it ends.

use std::ops::Range;
use std::sync::Mutex;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use warptrace_schema::{Event, PartInfo, Result, Table};

use crate::detect::summary::Summaries;
use crate::trace::{Chunk, File, LaunchId, Program};

/// A file, and the launches that are wanted of it.
pub type Wanted<'a> = (&'a PartInfo, Range<u32>);

/// What to read, given the numbers of files, each with a launch that is wanted of it.
pub fn files_of<'a>(
    program: &'a Program,
    launches: impl Iterator<Item = (u32, LaunchId)>,
) -> Vec<Wanted<'a>> {
    let mut wanted = FxHashMap::<u32, Range<u32>>::default();
    for (file, LaunchId(launch)) in launches {
        let range = wanted.entry(file).or_insert(launch..launch);
        *range = range.start.min(launch)..range.end.max(launch + 1);
    }
    let parts = program.trace.manifest().parts(Event::NAME);
    parts.iter().filter_map(|part| Some((part, wanted.remove(&part.number)?))).collect()
}

/// The files that hold events of these launches.
pub fn files_of_launches<'a>(
    program: &'a Program,
    summaries: &Summaries,
    launches: impl IntoIterator<Item = LaunchId>,
) -> Vec<Wanted<'a>> {
    let files = |launch| summaries.of(launch).files.iter().map(move |&file| (file, launch));
    files_of(program, launches.into_iter().flat_map(files))
}

/// One pass over some of the files.
pub trait Pass: Sync {
    /// How many events are read before their outputs are gathered.
    const WINDOW_EVENTS: u64 = 1 << 26;
    /// What is carried from one file of a series to the next.
    type Series: Default + Send;
    /// Caches that belong to no series, and do not change the result.
    type Scratch: Default + Send;
    /// What one file gives.
    type Output: Default + Send;

    fn chunk(
        &self,
        series: &mut Self::Series,
        scratch: &mut Self::Scratch,
        chunk: Chunk,
        output: &mut Self::Output,
    );

    /// The file has no more chunks. They had this many events.
    fn end_file(&self, _: &mut Self::Scratch, _: &mut Self::Output, _events: u64) {}
}

/// The memory and the caches of threads that have read a file, for those that read the next.
pub type Spare<Scratch> = Mutex<Vec<(File, Scratch)>>;

/// Runs a pass. `gather` gets a window's outputs, each with its file's number, in the order of `files`.
/// Returns each series' last state.
pub fn scan<P: Pass>(
    program: &Program,
    files: &[Wanted],
    pass: &P,
    gather: impl FnMut(Vec<(u32, P::Output)>),
) -> Result<Vec<P::Series>> {
    scan_with(program, files, pass, &Spare::default(), gather)
}

/// The same, with what earlier scans of this program have left.
pub fn scan_with<P: Pass>(
    program: &Program,
    files: &[Wanted],
    pass: &P,
    spare: &Spare<P::Scratch>,
    mut gather: impl FnMut(Vec<(u32, P::Output)>),
) -> Result<Vec<P::Series>> {
    let mut states = FxHashMap::<u32, P::Series>::default();
    let mut rest = files;
    while !rest.is_empty() {
        let mut events = 0;
        let has_room = |(part, _): &&Wanted| {
            let room = events < P::WINDOW_EVENTS;
            events = part.rows.saturating_add(events);
            room
        };
        let mut by_series = FxHashMap::<u32, Vec<&Wanted>>::default();
        for wanted in rest.split_off(..rest.iter().take_while(has_room).count()).unwrap_or_default() {
            by_series.entry(wanted.0.series).or_default().push(wanted);
        }
        let mut jobs: Vec<_> = by_series
            .into_iter()
            .map(|(id, files)| (id, states.remove(&id).unwrap_or_default(), files))
            .collect();
        let outputs = jobs.par_iter_mut().with_max_len(1).flat_map_iter(|(_, series, files)| {
            let (mut file, mut scratch) = spare.lock().unwrap().pop().unwrap_or_default();
            let mut outputs = Vec::new();
            for (part, launches) in files {
                let mut output = P::Output::default();
                let read = file.read(program, part, launches, |chunk| {
                    pass.chunk(series, &mut scratch, chunk, &mut output)
                });
                pass.end_file(&mut scratch, &mut output, *read.as_ref().unwrap_or(&0));
                let failed = read.is_err();
                outputs.push((part.number, read.map(|_| output)));
                if failed {
                    break;
                }
            }
            spare.lock().unwrap().push((file, scratch));
            outputs
        });
        let mut outputs: Vec<_> = outputs.collect();
        outputs.sort_by_key(|output| output.0);
        gather(outputs.into_iter().map(|(number, output)| Ok((number, output?))).collect::<Result<_>>()?);
        states.extend(jobs.into_iter().map(|(id, series, _)| (id, series)));
    }
    let mut states: Vec<_> = states.into_iter().collect();
    states.sort_unstable_by_key(|state| state.0);
    Ok(states.into_iter().map(|state| state.1).collect())
}
