//! Joins what several files hold of some clusters, as if they had been recorded into a single file.

use std::ops::Range;

use warptrace_schema::{Events, Kind, PartInfo, Result};

use super::{ClusterStart, File, POSTPONED};
use crate::trace::patterns::Spread;
use crate::trace::{Chunk, LaunchId, PatternId, Program, WarpId};

/// A pattern is copied once for a chunk, unless more than about this many are in use at a time.
const RECENT_PATTERNS: usize = 64;

/// A wait that is to take effect later than its row says. Both are positions in the file.
#[derive(Clone, Copy)]
pub struct Postponed {
    pub wait: usize,
    /// A later row of the same warp. With none, the wait never takes effect.
    pub before: Option<usize>,
}

/// The chunks of one launch that have been added so far.
#[derive(Default)]
pub struct Joiner {
    /// Their patterns and boxes.
    file: File,
    /// The rows of each. One growing table would be copied again and again, and hold up to twice the memory.
    parts: Vec<Events>,
    rows: usize,
    launch: u32,
    runs: Vec<Run>,
    /// The greatest turn so far.
    turns: u32,
}

/// Consecutive rows of a warp, in one of the parts.
struct Run {
    cluster: u32,
    warp: WarpId,
    part: usize,
    rows: Range<usize>,
}

impl Joiner {
    /// How many rows it holds.
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Copies a chunk. Those of one cluster must come in the order of their files.
    pub fn add(&mut self, chunk: Chunk) {
        let source = chunk.range();
        self.launch = chunk.geometry.launch.id;
        self.rows += source.len();
        self.runs.extend(chunk.warps().map(|rows| Run {
            cluster: chunk.geometry.cluster,
            warp: rows.warp,
            part: self.parts.len(),
            rows: rows.range.start - source.start..rows.range.end - source.start,
        }));
        let mut part = Events::default();
        part.extend_from(chunk.file.events(), source);
        self.copy_operands(chunk.file, &mut part);

        // Turns count anew in each file.
        let earlier = self.turns;
        for turn in &mut part.order {
            *turn = if *turn == 0 { 0 } else { turn.saturating_add(earlier) };
            self.turns = self.turns.max(*turn);
        }
        self.parts.push(part);
    }

    /// Copies the patterns and boxes that some rows name, and gives the rows their new ids.
    fn copy_operands(&mut self, from: &File, events: &mut Events) {
        let File { patterns, spreads, boxes, .. } = &mut self.file;
        if spreads.is_empty() {
            spreads.push(Spread::default());
        }
        let Events { kind, pattern, pattern2, value, .. } = events;
        let mut recent = [(0, 0); RECENT_PATTERNS];
        for ids in [pattern, pattern2] {
            for id in ids {
                // The first slot is that of id 0 alone, which stands for no pattern.
                let (old, new) = &mut recent[(*id as usize % RECENT_PATTERNS).max(usize::from(*id != 0))];
                if old != id {
                    patterns.offsets.push(*from.offsets(PatternId(*id)));
                    spreads.push(*from.spread(PatternId(*id)));
                    *old = *id;
                    *new = patterns.offsets.len() as u32;
                }
                *id = *new;
            }
        }
        for (_, id) in kind.iter().zip(value).filter(|row| row.0.has_box()) {
            boxes.push(from.boxes[*id as usize - 1].clone());
            *id = boxes.len() as u32;
        }
    }

    /// A file with one chunk for each cluster.
    pub fn into_file(self) -> File {
        let Self { mut file, parts, launch, mut runs, .. } = self;
        let rows = runs.iter().map(|run| run.rows.len()).sum();
        parts.iter().for_each(|part| file.events.reserve_like(part, rows));
        runs.sort_by_key(|run| (run.cluster, run.warp));
        for runs in runs.chunk_by(|a, b| (a.cluster, a.warp) == (b.cluster, b.warp)) {
            let cluster = runs[0].cluster;
            if file.clusters.last().is_none_or(|last| last.cluster != cluster) {
                file.clusters.push(ClusterStart { launch, cluster, warp: file.warps.len() });
            }
            file.warps.push(file.len() as u32);
            runs.iter().for_each(|run| file.events.extend_from(&parts[run.part], run.rows.clone()));
        }
        file.close();
        file
    }
}

impl File {
    /// A copy of a chunk in which some `waits` come later, and some `arrivals` at a named barrier order only their warp.
    ///
    /// A test that fails stays where each wait was, and keeps its turn. The wait has none: its phase is complete.
    pub(crate) fn weakened(chunk: Chunk, waits: &[Postponed], arrivals: &[usize]) -> Self {
        let mut joiner = Joiner::default();
        joiner.add(chunk);
        let first = chunk.range().start;
        let Events { kind, mask, value, .. } = &mut joiner.parts[0];
        for row in arrivals.iter().map(|row| row - first) {
            kind[row] = Kind::Syncwarp;
            value[row] = mask[row];
        }
        waits.iter().for_each(|wait| kind[wait.wait - first] = Kind::MbarrierWaitFailed);
        let mut waits = Vec::from_iter(waits.iter().filter_map(|wait| Some((wait.before?, wait.wait))));
        waits.sort_unstable();
        let mut waits = waits.into_iter().peekable();
        let mut late = Events::default();
        for mut run in std::mem::take(&mut joiner.runs) {
            while let Some((before, wait)) = waits.next_if(|(before, _)| before - first < run.rows.end) {
                let copy = late.kind.len();
                late.extend_from(chunk.file.events(), wait..wait + 1);
                late.flags[copy] |= POSTPONED;
                late.pattern[copy] = 0;
                late.order.get_mut(copy).into_iter().for_each(|turn| *turn = 0);
                joiner.runs.push(Run { rows: run.rows.start..before - first, ..run });
                joiner.runs.push(Run { part: joiner.parts.len(), rows: copy..copy + 1, ..run });
                run.rows.start = before - first;
            }
            joiner.runs.push(run);
        }
        joiner.parts.push(late);
        joiner.into_file()
    }

    /// The chunk of a file that was joined from those of one cluster.
    pub(crate) fn only_chunk<'a>(&'a self, program: &'a Program) -> Chunk<'a> {
        self.chunks(program).next().expect("a chunk was added")
    }

    /// Reads all that these files hold of one launch.
    pub(crate) fn gather<'a>(
        program: &Program,
        parts: impl Iterator<Item = &'a PartInfo>,
        launch: LaunchId,
    ) -> Result<Self> {
        let mut joiner = Joiner::default();
        let mut file = Self::default();
        for info in parts {
            file.read(program, info, &(launch.0..launch.0 + 1), |chunk| joiner.add(chunk))?;
        }
        Ok(joiner.into_file())
    }
}
