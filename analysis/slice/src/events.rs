//! Copies the events of a slice, and shortens the clusters that are long.
//!
//! A long cluster keeps its accesses only around the finding's rows. If nothing but whole-block barriers joins
//! its warps, all the barriers far from there go too, for every warp alike. Otherwise all that synchronises is
//! kept from the start, since phases and counts depend on it, up to the end of a file, which is a moment in time.
//! `splice` then finds turns of it that can go.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use warptrace_schema::{Event, Kind, Part, Pattern, TensorBox, TraceWriter};

use crate::locate::Spot;
use crate::rows::{Chunk, Detail, Moment, Reader, Scope, is_block_barrier};
use crate::splice::{Splice, Splicer};

/// A cluster with more events than this is worth shortening.
const LONG: usize = 30_000;
/// A pattern of scattered lanes takes the room of this many events.
const PATTERN_ROWS: usize = 20;
const FILE_ROWS: usize = 1 << 16;

/// How a long cluster is shortened.
#[derive(Clone, Copy, Debug)]
pub struct Shortening {
    /// How many of a warp's rows stay on each side of one of the finding's.
    pub margin: u32,
    /// Whether turns of a pipeline are left out.
    pub splices: bool,
    /// Whether the threads still exit.
    pub exits: bool,
}

/// The rows of a finding in a long cluster.
pub struct Focus {
    spots: Vec<Spot>,
    /// Whether more than whole-block barriers joins its warps.
    has_phases: bool,
    splice: Splice,
    /// The last file that is needed.
    end: u32,
}

pub type Foci = BTreeMap<Scope, Focus>;

fn has_phase(row: &Event) -> bool {
    use Kind::*;
    row.needs_order() && !is_block_barrier(row)
        || matches!(
            row.kind,
            BarrierArrive | ClusterArrive | ClusterWaitEnter | ClusterWait | Wgmma | WgmmaWait
        )
}

/// Those of the spots' clusters that are long.
pub fn long_clusters(reader: &mut Reader, spots: &[Spot]) -> Result<Foci> {
    let mut all = BTreeMap::<Scope, (usize, Focus, Splicer)>::new();
    for &spot in spots {
        let new = (
            0,
            Focus { spots: Vec::new(), has_phases: false, splice: Splice::default(), end: 0 },
            Splicer::default(),
        );
        all.entry((spot.launch, Some(spot.cluster))).or_insert(new).1.spots.push(spot);
    }
    reader.scan(all.keys().copied().collect(), Detail::Phases, |chunk, scopes| {
        let scope = (chunk.launch.id, Some(chunk.cluster));
        let Some((rows, focus, splicer)) = all.get_mut(&scope) else { return Ok(()) };
        let patterns: FxHashSet<u32> =
            chunk.rows.iter().flat_map(|row| [row.pattern, row.pattern2]).collect();
        *rows += chunk.rows.len() + PATTERN_ROWS * patterns.len();
        focus.end = chunk.file.number;
        focus.has_phases |= chunk.rows.iter().any(has_phase);
        splicer.watch(chunk, &focus.spots);
        if *rows > LONG && focus.spots.iter().all(|spot| spot.file < focus.end) {
            scopes.remove(&scope);
        }
        Ok(())
    })?;
    Ok(all
        .into_iter()
        .filter(|(_, (rows, ..))| *rows > LONG)
        .map(|(scope, (_, focus, splicer))| (scope, Focus { splice: splicer.splice(), ..focus }))
        .collect())
}

impl Focus {
    fn keeps(&self, how: Shortening, file: u32, row: &Event, moment: Moment) -> bool {
        let near = |spot: &Spot| {
            self.has_phases || spot.moment.generation.abs_diff(moment.generation) <= how.margin / 64
        };
        let beside = |spot: &Spot| {
            (spot.block, spot.warp) == (row.block, row.warp)
                && spot.moment.step.abs_diff(moment.step) <= how.margin
        };
        match row.kind {
            Kind::BlockEnter | Kind::SharedResize => true,
            Kind::BlockExit => how.exits || file <= self.end,
            _ if file > self.end => false,
            _ if how.splices
                && self
                    .splice
                    .get(&(row.block, row.warp))
                    .is_some_and(|steps| steps.contains(&moment.step)) =>
            {
                false
            }
            _ if is_block_barrier(row) => self.spots.iter().any(near),
            Kind::Malloc | Kind::Free => true,
            Kind::Syncwarp | Kind::ProxyFence if self.has_phases => true,
            kind if kind != Kind::MbarrierWaitFailed && has_phase(row) => true,
            _ => self.spots.iter().any(|spot| beside(spot) && near(spot)),
        }
    }
}

/// A file that is being filled, from any number of files of one series.
#[derive(Default)]
struct Draft {
    part: Part,
    /// The new id of each of the trace's patterns, and of each list of offsets.
    ids: FxHashMap<u32, u32>,
    patterns: FxHashMap<[i64; 32], u32>,
    /// Above every `order` so far.
    order: u32,
}

impl Draft {
    fn pattern(&mut self, chunk: &Chunk, old: u32) -> Option<u32> {
        if let Some(&id) = self.ids.get(&old).or((old == 0).then_some(&0)) {
            return Some(id);
        }
        let patterns = &chunk.part.patterns;
        let offsets = patterns.get(old.checked_sub(patterns.first()?.id)? as usize)?.offsets;
        let id = *self.patterns.entry(offsets).or_insert_with(|| {
            self.part.patterns.push(Pattern { id: self.part.patterns.len() as u32 + 1, offsets });
            self.part.patterns.len() as u32
        });
        self.ids.insert(old, id);
        Some(id)
    }

    /// Gives nothing if a row names a pattern or box that is not there.
    fn add<'r>(&mut self, chunk: &Chunk, launch: u32, rows: impl Iterator<Item = &'r Event>) -> Option<()> {
        let base = self.order;
        for row in rows {
            let pattern = self.pattern(chunk, row.pattern)?;
            let pattern2 = self.pattern(chunk, row.pattern2)?;
            let order = if row.order == 0 { 0 } else { base.saturating_add(row.order) };
            let mut row = Event { launch, pattern, pattern2, order, ..*row };
            if row.kind.has_box() {
                let boxes = &chunk.part.boxes;
                let old = boxes.get(row.value.checked_sub(boxes.first()?.id)? as usize)?;
                row.value = self.part.boxes.len() as u32 + 1;
                self.part.boxes.push(TensorBox { id: row.value, ..old.clone() });
            }
            self.order = self.order.max(order);
            self.part.events.push(row);
        }
        Some(())
    }
}

/// Writes the events of the scopes, and returns how many they are. `renumbered` is the new trace's launches.
pub fn copy(
    reader: &mut Reader,
    scopes: &BTreeSet<Scope>,
    shortened: Option<(&Foci, Shortening)>,
    renumbered: &BTreeMap<u32, u32>,
    writer: &TraceWriter,
) -> Result<u64> {
    let trace = reader.trace;
    let launches = &reader.program.launches;
    let old_ids = Vec::from_iter(renumbered.keys().copied());
    // The file that each series is filling, and those that wait to be written.
    let mut drafts = BTreeMap::<u32, Draft>::new();
    let mut full = Vec::<(u32, Draft)>::new();
    let mut files = 0;
    let mut events = 0;
    let mut write = |full: Vec<(u32, Draft)>| {
        let numbers = files..files + full.len() as u32;
        files = numbers.end;
        events += full.iter().map(|(_, draft)| draft.part.events.len() as u64).sum::<u64>();
        full.into_par_iter().zip(numbers).try_for_each(|((series, Draft { mut part, .. }), number)| {
            part.events.sort_by_key(|row| {
                let launch = &launches[old_ids[row.launch as usize] as usize];
                (row.launch, launch.cluster_of(row.block).0, row.block, row.warp)
            });
            writer.write_part(number, series, &part)
        })
    };
    reader.scan(scopes.clone(), Detail::Steps, |chunk, scopes| {
        let scope = (chunk.launch.id, Some(chunk.cluster));
        let file = chunk.file;
        let focus = shortened.and_then(|(foci, how)| Some((foci.get(&scope)?, how)));
        let rows = chunk.rows.iter().zip(chunk.moments).filter(|(row, moment)| {
            focus.is_none_or(|(focus, how)| focus.keeps(how, file.number, row, **moment))
        });
        let draft = drafts.entry(file.series).or_default();
        if !draft.part.events.is_empty() && draft.part.events.len() + rows.clone().count() > 4 * FILE_ROWS {
            full.push((file.series, std::mem::take(draft)));
        }
        draft
            .add(chunk, renumbered[&chunk.launch.id], rows.map(|pair| pair.0))
            .ok_or_else(|| trace.damaged(file, "an event names an unknown pattern or box".into()))?;
        if draft.part.events.len() >= FILE_ROWS || draft.order >= 1 << 31 {
            full.push((file.series, std::mem::take(draft)));
        }
        if focus.is_some_and(|(focus, how)| !how.exits && file.number >= focus.end) {
            scopes.remove(&scope);
        }
        if full.len() >= rayon::current_num_threads() {
            write(std::mem::take(&mut full))?;
        }
        Ok(())
    })?;
    full.extend(drafts.into_iter().filter(|(_, draft)| !draft.part.events.is_empty()));
    write(full)?;
    Ok(events)
}
