//! One file of events, checked as it is read. Only a few clusters of it are in memory at a time, so
//! that a pass finds their rows in the cache.

use std::ops::Range;

use warptrace_schema::{
    Columns, Event, Events, Kind, Launch, PartInfo, Patterns, Result, TensorBox, flags, lanes, volume,
};

use crate::trace::bytes::Span;
use crate::trace::program::Program;
use crate::trace::tensor_map::TiledBox;

/// No instruction touches more for one lane; a device `malloc` may.
const MAX_SIZE: u32 = 1 << 20;
/// A kernel with regular accesses has fewer.
const FEW_PATTERNS: u64 = 256;
/// See `flags::SCOPE`.
const GPU_SCOPE: u32 = 3;

/// A lane pattern, with what is asked of it most.
#[derive(Clone, Copy, Default)]
pub struct Spread {
    /// The same for equal patterns in any file.
    pub hash: u64,
    pub lowest: i64,
    pub highest: i64,
    /// All the offsets, ORed together.
    pub bits: u64,
    /// The distance from each of the first `run` lanes to the next, if no other lane has an offset.
    pub step: i64,
    pub run: u32,
}

/// Patterns and boxes are numbered from 1 within it.
#[derive(Default)]
pub struct File {
    number: u32,
    events: Events,
    patterns: Patterns,
    spreads: Vec<Spread>,
    boxes: Vec<Option<TiledBox>>,
    /// The ids in the trace of the first pattern and the first box.
    first_ids: [u32; 2],
    is_scattered: bool,
    /// Where the rows of each warp start.
    warps: Vec<u32>,
    /// Each cluster's launch and index, and the place of its first warp in `warps`.
    clusters: Vec<(u32, u32, u32)>,
}

/// What one file holds of one cluster.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    pub launch: &'a Launch,
    pub cluster: u32,
    pub file: &'a File,
    starts: &'a [u32],
}

impl<'a> Chunk<'a> {
    pub fn rows(self) -> Range<usize> {
        self.starts[0] as usize..self.starts[self.starts.len() - 1] as usize
    }

    /// The rows of each warp that has any.
    pub fn warps(self) -> impl Iterator<Item = Range<usize>> {
        self.starts.array_windows().map(|&[start, end]| start as usize..end as usize)
    }
}

/// The launch, cluster, block and warp of the last row that was checked.
type Cursor = Option<(u32, u32, u32, u32)>;

const IMPOSSIBLE: &str = "an event has an impossible warp, mask or size";

impl File {
    pub fn number(&self) -> u32 {
        self.number
    }

    pub fn events(&self) -> &Events {
        &self.events
    }

    #[inline(always)]
    pub fn event(&self, row: usize) -> Event {
        self.events.get(row)
    }

    #[inline(always)]
    pub fn kinds(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, Kind)> {
        rows.clone().zip(self.events.kind[rows].iter().copied())
    }

    #[inline(always)]
    pub fn spread(&self, pattern: u32) -> &Spread {
        &self.spreads[pattern as usize]
    }

    pub fn offsets(&self, pattern: u32) -> &[i64; 32] {
        pattern.checked_sub(1).map_or(&[0; 32], |index| &self.patterns.offsets[index as usize])
    }

    /// Each lane of `mask` with its address.
    pub fn addresses(&self, address: u64, pattern: u32, mask: u32) -> impl Iterator<Item = (usize, u64)> {
        let offsets = self.offsets(pattern);
        lanes(mask).map(move |lane| (lane, address.wrapping_add_signed(offsets[lane])))
    }

    /// From the first to the last byte of an operand.
    #[inline(always)]
    pub fn hull(&self, address: u64, pattern: u32, size: u32) -> Span {
        let spread = self.spread(pattern);
        let end = address.saturating_add_signed(spread.highest).saturating_add(size.into());
        Span { start: address.saturating_add_signed(spread.lowest), end }
    }

    pub fn tiled_box(&self, id: u32) -> Option<&TiledBox> {
        self.boxes[id as usize - 1].as_ref()
    }

    /// Whether many of its rows have patterns of their own.
    pub fn is_scattered(&self) -> bool {
        self.is_scattered
    }

    /// Gives `visit` each cluster of these launches. Returns how many events they have.
    pub fn read<'a>(
        &mut self,
        program: &'a Program,
        info: &PartInfo,
        launches: &Range<u32>,
        mut visit: impl FnMut(Chunk, &'a Launch),
    ) -> Result<u64> {
        let bad = |what: &str| program.trace.damaged(info, what.into());
        let mut rows = program.trace.events(info, launches.clone())?;
        if !self.read_operands(program, info)? {
            return Err(bad("the ids of its patterns or boxes are not consecutive"));
        }
        let (mut cursor, mut count) = (Cursor::default(), 0);
        (self.number, self.is_scattered) =
            (info.number, self.spreads.len() as u64 > FEW_PATTERNS + info.rows / 64);
        self.events.clear();
        self.warps.clear();
        self.clusters.clear();
        loop {
            let checked = self.events.kind.len();
            let more = rows.append_to(&mut self.events)?;
            count += (self.events.kind.len() - checked) as u64;
            self.check_columns(program, checked).map_err(bad)?;
            self.check_places(program, launches, checked, &mut cursor).map_err(bad)?;
            if !more {
                self.clusters.push((0, 0, self.warps.len() as u32));
                self.warps.push(self.events.kind.len() as u32);
            }
            for &[(launch, cluster, first), (.., end)] in self.clusters.array_windows() {
                let (launch, starts) =
                    (&program.launches[launch as usize], &self.warps[first as usize..=end as usize]);
                visit(Chunk { launch, cluster, starts, file: self }, launch);
            }
            match self.clusters[..] {
                _ if !more => return Ok(count),
                // The last cluster may go on in the next batch.
                [_, .., (launch, cluster, first)] => {
                    let start = self.warps[first as usize];
                    self.events.remove(0..start as usize);
                    self.warps.drain(..first as usize);
                    self.warps.iter_mut().for_each(|row| *row -= start);
                    self.clusters.clear();
                    self.clusters.push((launch, cluster, 0));
                }
                _ => {}
            }
        }
    }

    /// Reads the patterns and boxes, and says whether their ids are consecutive.
    fn read_operands(&mut self, program: &Program, info: &PartInfo) -> Result<bool> {
        let mut boxes = Vec::<TensorBox>::new();
        program.trace.read_columns_beside(info, &mut self.patterns)?;
        program.trace.read_beside(info, &mut boxes)?;
        self.spreads.clear();
        self.spreads.extend([Spread::default()].into_iter().chain(self.patterns.offsets.iter().map(spread)));
        self.boxes = boxes.iter().map(TiledBox::decode).collect();
        let ids = [&self.patterns.id, &boxes.iter().map(|tensor| tensor.id).collect()];
        self.first_ids = ids.map(|ids| ids.first().copied().unwrap_or(1));
        Ok(ids.iter().all(|ids| ids.array_windows().all(|[id, next]| id.wrapping_add(1) == *next)))
    }

    /// Checks and renumbers the events from `first` on. It does not stop at a fault, so that its loops are simple.
    #[inline(never)]
    fn check_columns(&mut self, program: &Program, first: usize) -> std::result::Result<(), &'static str> {
        let ([first_pattern, first_box], patterns) = (self.first_ids, self.patterns.id.len() as u32);
        let Events { kind, site, mask, pattern, pattern2, size, value, .. } = &mut self.events;
        let mut is_known = site[first..].iter().fold(true, |all, &site| all & program.has_site(site));
        for ids in [pattern, pattern2] {
            for id in ids.get_mut(first..).unwrap_or_default() {
                let index = id.wrapping_sub(first_pattern);
                is_known &= (*id == 0) | (index < patterns);
                *id = if *id == 0 { 0 } else { index.wrapping_add(1) };
            }
        }
        let (kinds, sizes) = (&kind[first..], &size[first..]);
        if kinds.iter().fold(false, |any, &kind| any | (kind == Kind::TensorLoad)) {
            for (_, id) in kinds.iter().zip(&mut value[first..]).filter(|row| *row.0 == Kind::TensorLoad) {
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
            let (rows, threads) = (start..start + run_length(&ids[start..]), volume(launch.block()));
            while start < rows.end {
                let (block, block_end) = (blocks[start], start + run_length(&blocks[start..rows.end]));
                if u64::from(block) >= volume(launch.grid()) {
                    return Err("an event lies outside its launch's grid");
                }
                let cluster = launch.cluster_of(block).0;
                while start < block_end {
                    let (warp, end) = (warps[start], start + run_length(&warps[start..block_end]));
                    let next = Some((id, cluster, block, warp));
                    if next < *cursor {
                        return Err("its rows are not sorted by launch, cluster, block and warp");
                    } else if next > *cursor {
                        if cursor.is_none_or(|last| (last.0, last.1) != (id, cluster)) {
                            self.clusters.push((id, cluster, self.warps.len() as u32));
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
            for row in if program.may_peek(launch) { rows } else { 0..0 } {
                if flags[row] & flags::SCOPE == 0
                    && kind[row] != Kind::BlockEnter
                    && program.site(site[row]).peeks
                {
                    flags[row] |= GPU_SCOPE;
                }
            }
        }
        Ok(())
    }
}

/// How many of the cells at the front are equal to the first.
#[inline(always)]
fn run_length(cells: &[u32]) -> usize {
    let same = cells.as_chunks::<8>().0.iter().take_while(|chunk| **chunk == [cells[0]; 8]).count() * 8;
    same + cells[same..].iter().take_while(|&&cell| cell == cells[0]).count()
}

fn spread(offsets: &[i64; 32]) -> Spread {
    let step = offsets[1];
    let run = (0..32).take_while(|&lane| offsets[lane] == step.wrapping_mul(lane as i64)).count();
    let mut spread = Spread { step, lowest: offsets[0], highest: offsets[0], ..Spread::default() };
    for (&[a, b], salt) in offsets.as_chunks().0.iter().zip(1u64..) {
        // No product waits for another.
        spread.hash = spread.hash.wrapping_add(mix(a as u64 ^ salt << 58, b as u64));
        (spread.lowest, spread.highest) = (spread.lowest.min(a.min(b)), spread.highest.max(a.max(b)));
        spread.bits |= (a | b) as u64;
    }
    Spread { run: if offsets[run..].iter().all(|&offset| offset == 0) { run as u32 } else { 0 }, ..spread }
}

/// Folds two words into one, for hashes that stand in for what they hash.
#[inline(always)]
pub fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a ^ 0x9e37_79b9_7f4a_7c15) * u128::from(b ^ 0xd1b5_4a32_d192_ed03);
    (product >> 64) as u64 ^ product as u64
}
