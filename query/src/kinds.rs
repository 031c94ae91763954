//! A trace's events counted by kind, without a string being made for each.

use rayon::prelude::*;
use warptrace_schema::{Columns, Event, Events, Kind, Named, PartInfo, Result, Trace};

use crate::launches::ALL;

type Counts = [u64; Kind::ALL.len()];

/// The name of each kind that the trace has, with its count.
pub fn count(trace: &Trace) -> Result<Vec<(&'static str, u64)>> {
    let files = trace
        .parts::<Event>()?
        .par_iter()
        .map_init(Events::default, |batch, file| of_file(trace, file, batch));
    let counts = files.try_reduce(|| [0; _], |a, b| Ok(std::array::from_fn(|kind| a[kind] + b[kind])))?;
    Ok(Kind::ALL.iter().map(|kind| kind.1).zip(counts).filter(|kind| kind.1 > 0).collect())
}

fn of_file(trace: &Trace, file: &PartInfo, batch: &mut Events) -> Result<Counts> {
    // Four counters for each kind, so that a run of one kind does not wait on one counter.
    let (mut batches, mut seen) = (trace.events(file, ALL)?.only("kind"), [[0; 4]; Kind::ALL.len()]);
    while batches.append_to(batch)? {
        let (fours, rest) = batch.kind.as_chunks::<4>();
        fours.iter().for_each(|kinds| (0..4).for_each(|at| seen[kinds[at].index()][at] += 1));
        rest.iter().for_each(|kind| seen[kind.index()][0] += 1);
        batch.clear();
    }
    Ok(seen.map(|counters| counters.iter().sum()))
}
