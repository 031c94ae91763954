//! A second look at launches that have something to report.
//!
//! Whether a cluster is clean does not depend on the order in which its warps are replayed. Which instance of a race is
//! met first, and how many are met, does; and that order depends on where the cluster's files end. So such a launch is
//! read into memory whole and replayed again, unless it is too large.

use rayon::prelude::*;
use warptrace_schema::Result;

use super::scan::files_of_launches;
use crate::detect::summary::Summaries;
use crate::trace::{Chunk, File, LaunchId, Program};

/// How many events are in memory at a time, and so the most that a launch may have.
const MAX_EVENTS: u64 = 1 << 22;

/// Whether a launch can be looked at whole.
pub fn fits(summaries: &Summaries, launch: LaunchId) -> bool {
    summaries.of(launch).events <= MAX_EVENTS
}

/// Gives `look` the clusters of each of these launches, which must fit. Returns what it says, in their order.
pub fn look_at<T: Send>(
    program: &Program,
    summaries: &Summaries,
    mut launches: &[LaunchId],
    look: impl Fn(LaunchId, Vec<Chunk>) -> T + Sync,
) -> Result<Vec<T>> {
    let mut all = Vec::new();
    while !launches.is_empty() {
        let totals = launches.iter().scan(0, |events, &launch| {
            *events += summaries.of(launch).events;
            Some(*events)
        });
        let count = totals.take_while(|&events| events <= MAX_EVENTS).count().max(1);
        let batch;
        (batch, launches) = launches.split_at(count);
        let results = batch.par_iter().map(|&launch| {
            let files = files_of_launches(program, summaries, [launch]);
            let file = File::gather(program, files.iter().map(|wanted| wanted.0), launch)?;
            Ok(look(launch, file.chunks(program).collect()))
        });
        all.extend(results.collect::<Result<Vec<T>>>()?);
    }
    Ok(all)
}
