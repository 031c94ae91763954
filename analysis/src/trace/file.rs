//! One file of events, checked as it is read.

mod whole;

use std::ops::Range;

use warptrace_schema::{
    Columns, Event, Events, Kind, PartInfo, Patterns, Result, TensorBox, run_length, volume,
};

use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::whole::{Joiner, Postponed};
use super::patterns::Spread;
use super::tensor_map::TiledBox;
use super::{BoxId, Chunk, Geometry, Lanes, LaunchId, PatternId, Program, Rank, Row, SiteId};

/// No instruction touches more for one lane; a device `malloc` may.
const MAX_SIZE: u32 = 1 << 20;
/// A kernel with regular accesses has fewer.
const FEW_PATTERNS: u64 = 256;
/// A flag that no trace has. It is set as a file is read, on loads whose site peeks.
pub(super) const PEEKS: u32 = 1 << 31;
/// Another. It marks a wait that [`File::weakened`] has taken from its place in the code.
pub(super) const POSTPONED: u32 = 1 << 30;

/// Events with their patterns and boxes, which are numbered from 1 within it.
#[derive(Default)]
pub struct File {
    number: u32,
    events: Events,
    patterns: Patterns,
    spreads: Vec<Spread>,
    /// Each with a digest of its tensor map.
    boxes: Vec<(Option<TiledBox>, u64)>,
    /// The ids in the trace of the first pattern and the first box.
    first_ids: [u32; 2],
    is_scattered: bool,
    /// Where the rows of each warp start.
    warps: Vec<u32>,
    /// Only a cluster that another entry follows is whole.
    clusters: Vec<ClusterStart>,
}

#[derive(Clone, Copy, Default)]
struct ClusterStart {
    launch: u32,
    cluster: u32,
    /// The place of its first warp in [`File::warps`].
    warp: usize,
}

/// The launch, cluster, block and warp of the last row that was checked.
type Cursor = Option<(u32, u32, u32, u32)>;

const NOT_CONSECUTIVE: &str = "the ids of its patterns or boxes are not consecutive";
const IMPOSSIBLE: &str = "an event has an impossible warp, mask or size";

impl File {
    /// Reads a whole file into memory.
    pub fn load(program: &Program, info: &PartInfo) -> Result<Self> {
        let mut file = Self::default();
        file.read_batches(program, info, &(0..u32::MAX), |_| {})?;
        Ok(file)
    }

    /// Gives `visit` each cluster of these launches, and returns how many events they have. Only a few clusters are in
    /// memory at a time, so that their rows are found in the cache.
    pub fn read(
        &mut self,
        program: &Program,
        info: &PartInfo,
        launches: &Range<u32>,
        mut visit: impl FnMut(Chunk),
    ) -> Result<u64> {
        self.read_batches(program, info, launches, |file| {
            file.chunks(program).for_each(&mut visit);
            file.forget_whole_clusters();
        })
    }

    /// How many rows are in memory.
    pub fn len(&self) -> usize {
        self.events.kind.len()
    }

    /// Whether none are.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The clusters that are in memory.
    pub fn chunks<'a>(&'a self, program: &'a Program) -> impl Iterator<Item = Chunk<'a>> {
        self.clusters.array_windows().map(move |[start, next]| Chunk {
            program,
            file: self,
            geometry: Geometry::new(program.launch(LaunchId(start.launch)), start.cluster),
            starts: &self.warps[start.warp..=next.warp],
        })
    }

    /// The row at a position.
    #[inline]
    pub fn row<'a>(&'a self, program: &'a Program, index: usize) -> Row<'a> {
        let event = self.event(index);
        let launch = program.launch(LaunchId(event.launch));
        let (cluster, rank) = launch.cluster_of(event.block);
        Row { program, file: self, geometry: Geometry::new(launch, cluster), rank: Rank(rank as u8), index }
    }

    /// Its number in the trace.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Its rows, column by column.
    pub fn events(&self) -> &Events {
        &self.events
    }

    #[inline(always)]
    pub(crate) fn event(&self, index: usize) -> Event {
        self.events.get(index)
    }

    /// The lanes of a row, and its turn.
    #[inline(always)]
    pub(crate) fn lanes_and_turn(&self, index: usize) -> (Lanes, u32) {
        (Lanes(self.events.mask[index]), self.events.order.get(index).copied().unwrap_or(0))
    }

    /// The places in time of some rows among those of their cluster; 0 for a row that has none.
    #[inline(always)]
    pub(crate) fn turns(&self, rows: Range<usize>) -> impl Iterator<Item = u32> {
        self.events.order.get(rows).unwrap_or_default().iter().copied()
    }

    #[inline(always)]
    pub(crate) fn spread(&self, pattern: PatternId) -> &Spread {
        &self.spreads[pattern.0 as usize]
    }

    pub(super) fn offsets(&self, pattern: PatternId) -> &[i64; 32] {
        pattern.0.checked_sub(1).map_or(&[0; 32], |index| &self.patterns.offsets[index as usize])
    }

    pub(super) fn tiled_box(&self, id: BoxId) -> Option<&TiledBox> {
        self.boxes[id.0 as usize - 1].0.as_ref()
    }

    pub(super) fn map_digest(&self, id: BoxId) -> u64 {
        self.boxes[id.0 as usize - 1].1
    }

    /// Whether many of its rows have patterns of their own.
    pub(crate) fn is_scattered(&self) -> bool {
        self.is_scattered
    }

    /// Reads and checks the rows a batch at a time, and returns how many there were.
    fn read_batches(
        &mut self,
        program: &Program,
        info: &PartInfo,
        launches: &Range<u32>,
        mut after_batch: impl FnMut(&mut Self),
    ) -> Result<u64> {
        let bad = |what: &str| program.trace.damaged(info, what.into());
        let mut rows = program.trace.events(info, launches.clone())?;
        if !self.read_patterns(program, info)? {
            return Err(bad(NOT_CONSECUTIVE));
        }
        self.boxes.clear();
        self.number = info.number;
        self.is_scattered = self.spreads.len() as u64 > FEW_PATTERNS + info.rows / 64;
        self.events.clear();
        self.warps.clear();
        self.clusters.clear();
        let mut cursor = Cursor::default();
        let mut count = 0;
        loop {
            let checked = self.len();
            let more = rows.append_to(&mut self.events)?;
            count += (self.len() - checked) as u64;
            if !self.read_boxes(program, info, checked)? {
                return Err(bad(NOT_CONSECUTIVE));
            }
            self.check_columns(program, checked).map_err(bad)?;
            self.check_places(program, launches, checked, &mut cursor).map_err(bad)?;
            if !more {
                // The boxes were not needed, but a damaged trace is never clean.
                if self.boxes.is_empty() {
                    program.trace.verify_beside::<TensorBox>(info)?;
                }
                self.close();
            }
            after_batch(self);
            if !more {
                return Ok(count);
            }
        }
    }

    /// Marks the end of the last cluster.
    fn close(&mut self) {
        self.clusters.push(ClusterStart { warp: self.warps.len(), ..ClusterStart::default() });
        self.warps.push(self.len() as u32);
    }

    /// Keeps only the last cluster, which may go on in the next batch.
    fn forget_whole_clusters(&mut self) {
        let [_, .., last] = self.clusters[..] else { return };
        let start = self.warps[last.warp];
        self.events.remove(0..start as usize);
        self.warps.drain(..last.warp);
        self.warps.iter_mut().for_each(|row| *row -= start);
        self.clusters.clear();
        self.clusters.push(ClusterStart { warp: 0, ..last });
    }

    /// Reads the patterns, and says whether their ids are consecutive.
    fn read_patterns(&mut self, program: &Program, info: &PartInfo) -> Result<bool> {
        program.trace.read_columns_beside(info, &mut self.patterns)?;
        self.spreads.clear();
        self.spreads
            .extend([Spread::default()].into_iter().chain(self.patterns.offsets.iter().map(Spread::of)));
        self.first_ids[0] = self.patterns.id.first().copied().unwrap_or(1);
        Ok(self.patterns.id.array_windows().all(|[id, next]| id.wrapping_add(1) == *next))
    }

    /// The same for the boxes, once the events from `first` on name one. They are slow to read, and most launches that
    /// share a file with them have no use for them.
    fn read_boxes(&mut self, program: &Program, info: &PartInfo, first: usize) -> Result<bool> {
        if !self.boxes.is_empty()
            || !self.events.kind[first..].iter().fold(false, |any, kind| any | kind.has_box())
        {
            return Ok(true);
        }
        let mut boxes = Vec::<TensorBox>::new();
        program.trace.read_beside(info, &mut boxes)?;
        self.boxes.extend(boxes.iter().map(|tensor| (TiledBox::decode(tensor), xxh3_64(&tensor.map))));
        self.first_ids[1] = boxes.first().map_or(1, |tensor| tensor.id);
        Ok(boxes.array_windows().all(|[tensor, next]| tensor.id.wrapping_add(1) == next.id))
    }

    /// Checks and renumbers the events from `first` on. It does not stop at a fault, so that its loops are simple.
    #[inline(never)]
    fn check_columns(&mut self, program: &Program, first: usize) -> std::result::Result<(), &'static str> {
        let [first_pattern, first_box] = self.first_ids;
        let patterns = self.patterns.id.len() as u32;
        let Events { kind, site, mask, pattern, pattern2, size, value, .. } = &mut self.events;
        let mut is_known = site[first..].iter().fold(true, |all, &site| all & program.has_site(SiteId(site)));
        for ids in [pattern, pattern2] {
            for id in ids.get_mut(first..).unwrap_or_default() {
                let index = id.wrapping_sub(first_pattern);
                is_known &= (*id == 0) | (index < patterns);
                *id = if *id == 0 { 0 } else { index.wrapping_add(1) };
            }
        }
        let (kinds, sizes) = (&kind[first..], &size[first..]);
        if kinds.iter().fold(false, |any, &kind| any | kind.has_box()) {
            for (_, id) in kinds.iter().zip(&mut value[first..]).filter(|row| row.0.has_box()) {
                let index = id.wrapping_sub(first_box);
                is_known &= (index as usize) < self.boxes.len();
                *id = index.wrapping_add(1);
            }
        }
        let is_large = |(&kind, &size)| (size > MAX_SIZE) & (kind != Kind::Malloc);
        if !is_known {
            Err("an event names an unknown site, pattern or box")
        } else if mask[first..].contains(&0)
            || kinds.iter().zip(sizes).fold(false, |any, row| any | is_large(row))
        {
            Err(IMPOSSIBLE)
        } else {
            Ok(())
        }
    }

    /// Checks the places of the events from `first` on, and notes where warps and clusters start.
    #[inline(never)]
    fn check_places(
        &mut self,
        program: &Program,
        launches: &Range<u32>,
        first: usize,
        cursor: &mut Cursor,
    ) -> std::result::Result<(), &'static str> {
        let Events { launch: ids, block: blocks, warp: warps, kind, site, mask, flags, .. } =
            &mut self.events;
        let mut start = first;
        while let Some(&id) = ids.get(start) {
            let launch =
                program.launches.get(id as usize).filter(|launch| launch.recorded && launches.contains(&id));
            let launch = launch.ok_or("an event names an unknown launch")?;
            let rows = start..start + run_length(&ids[start..]);
            let threads = volume(launch.block());
            while start < rows.end {
                let block = blocks[start];
                let block_end = start + run_length(&blocks[start..rows.end]);
                if u64::from(block) >= volume(launch.grid()) {
                    return Err("an event lies outside its launch's grid");
                }
                let cluster = launch.cluster_of(block).0;
                while start < block_end {
                    let warp = warps[start];
                    let end = start + run_length(&warps[start..block_end]);
                    let next = Some((id, cluster, block, warp));
                    if next < *cursor {
                        return Err("its rows are not sorted by launch, cluster, block and warp");
                    } else if next > *cursor {
                        if cursor.is_none_or(|last| (last.0, last.1) != (id, cluster)) {
                            self.clusters.push(ClusterStart { launch: id, cluster, warp: self.warps.len() });
                        }
                        self.warps.push(start as u32);
                        *cursor = next;
                    }
                    let lanes = threads.saturating_sub(32 * u64::from(warp));
                    if lanes < 32 && mask[start..end].iter().any(|mask| mask >> lanes != 0) {
                        return Err(IMPOSSIBLE);
                    }
                    start = end;
                }
            }
            if program.may_peek(launch) {
                for row in rows.filter(|&row| {
                    matches!(kind[row], Kind::GlobalLoad | Kind::SharedLoad | Kind::RemoteLoad)
                }) {
                    let peeks = program.site(SiteId(site[row])).peek.is_some();
                    flags[row] = flags[row] & !PEEKS | if peeks { PEEKS } else { 0 };
                }
            }
        }
        Ok(())
    }
}
