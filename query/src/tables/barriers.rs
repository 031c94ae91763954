//! The view `barrier_uses`, from the analysis's own count of phases.

use anyhow::Result;
use polars::prelude::*;
use warptrace_analysis::trace::LaunchId;
use warptrace_analysis::{BarrierRole, BarrierUse, barrier_uses};
use warptrace_schema::volume;

use super::events::numbers;
use super::source::{Ask, Source};

/// A test on `block` is tried beforehand on every block of grids up to this size.
const MAX_TESTED_BLOCKS: u64 = 1 << 22;

/// Only the clusters that can pass the tests are replayed.
pub fn uses(source: &Source, ask: &Ask) -> Result<DataFrame> {
    let program = source.program()?;
    let launches = source
        .passing_launches(ask)?
        .unwrap_or_else(|| program.launches.iter().map(|launch| launch.id).collect());
    let largest = launches.iter().map(|&id| volume(program.launch(LaunchId(id)).grid())).max().unwrap_or(0);
    let blocks = (ask.tests("block") && largest <= MAX_TESTED_BLOCKS)
        .then(|| ask.passing(&numbers(0..largest as u32).with_name("block".into()).into_frame()));
    let is_wanted = |id: LaunchId, cluster: u32| {
        let launch = program.launch(id);
        let mut own =
            (0..volume(launch.cluster()) as u32).map(|rank| launch.block_of(cluster, rank) as usize);
        launches.binary_search(&id.0).is_ok()
            && blocks.as_ref().is_none_or(|blocks| own.any(|block| blocks.binary_search(&block).is_ok()))
    };
    let range = launches.first().copied().unwrap_or(0)..launches.last().map_or(0, |last| last + 1);
    let all = barrier_uses(&program, range, &is_wanted)?;

    let each = |cell: fn(&BarrierUse) -> u32| numbers(all.iter().map(cell));
    let by_cluster = all.chunk_by(|a, b| (a.launch, a.cluster) == (b.launch, b.cluster));
    let mut frame = df!(
        "launch" => each(|used| used.launch.0),
        "block" => each(|used| used.block),
        "warp" => each(|used| used.warp),
        "step" => numbers(by_cluster.flat_map(|uses| 1..=uses.len() as u32)),
        "warp_event" => each(|used| used.event),
        "barrier_address" => each(|used| used.barrier.0),
        "role" => all.iter().map(|used| name(used.role)).collect::<Vec<_>>(),
        "phase" => each(|used| used.phase),
        "mask" => each(|used| used.lanes),
        "site" => each(|used| used.site.0),
    )?;
    for (name, lookup) in source.lookups(ask)? {
        let ids = all.iter().map(|used| if name == "kernel" { used.launch.0 } else { used.site.0 });
        frame.with_column(lookup.of(ids)?.with_name(name.into()).into_column())?;
    }
    Ok(frame)
}

fn name(role: BarrierRole) -> &'static str {
    match role {
        BarrierRole::Init => "init",
        BarrierRole::Arrive => "arrive",
        BarrierRole::Expect => "expect",
        BarrierRole::Copy => "copy",
        BarrierRole::Wait => "wait",
        BarrierRole::FailedWait => "failed_wait",
    }
}
