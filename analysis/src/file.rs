//! One file of events, checked as it is read. Only a few clusters of it are in memory at a time, so
//! that a pass finds their rows in the cache.

use std::ops::Range;

use warptrace_schema::{Event, Kind, Launch, PartInfo, Pattern, Result, TensorBox, flags, lanes, volume};

use crate::program::Program;
use crate::ranges::Span;
use crate::tensor_map::TiledBox;

/// No instruction touches more for one lane; a device `malloc` may.
const MAX_SIZE: u32 = 1 << 20;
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
    events: Vec<Event>,
    patterns: Vec<Pattern>,
    spreads: Vec<Spread>,
    boxes: Vec<Option<TiledBox>>,
    /// The ids in the trace of the first pattern and the first box.
    first_ids: [u32; 2],
    has_order: bool,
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
    /// The rows of each warp that has any.
    pub fn warps(self) -> impl Iterator<Item = &'a [Event]> {
        self.starts.windows(2).map(|ends| &self.file.events[ends[0] as usize..ends[1] as usize])
    }
}

/// The warp whose rows are being checked.
#[derive(Default)]
struct Cursor {
    /// Its launch, cluster, block and index.
    place: Option<(u32, u32, u32, u32)>,
    lanes: u32,
}

impl File {
    pub fn spread(&self, pattern: u32) -> &Spread {
        &self.spreads[pattern as usize]
    }

    pub fn offsets(&self, pattern: u32) -> &[i64; 32] {
        pattern.checked_sub(1).map_or(&[0; 32], |index| &self.patterns[index as usize].offsets)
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

    /// Whether any of its rows has an `order`.
    pub fn has_order(&self) -> bool {
        self.has_order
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
        self.has_order = false;
        self.events.clear();
        self.warps.clear();
        self.clusters.clear();
        loop {
            let checked = self.events.len();
            let more = rows.append_to(&mut self.events)?;
            count += (self.events.len() - checked) as u64;
            self.check(program, launches, checked, &mut cursor).map_err(bad)?;
            if !more {
                self.clusters.push((0, 0, self.warps.len() as u32));
                self.warps.push(self.events.len() as u32);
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
                    self.events.drain(..start as usize);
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
        self.patterns.clear();
        self.spreads.clear();
        self.spreads.push(Spread::default());
        let (mut rows, mut boxes) = (program.trace.beside(info)?, Vec::<TensorBox>::new());
        let mut consecutive = true;
        while rows.as_mut().map_or(Ok(false), |rows| rows.append_to(&mut self.patterns))? {
            let known = self.spreads.len() - 1;
            for (pattern, index) in self.patterns[known..].iter().zip(known as u32..) {
                consecutive &= pattern.id.wrapping_sub(self.patterns[0].id) == index;
                self.spreads.push(spread(&pattern.offsets));
            }
        }
        program.trace.read_beside(info, &mut boxes)?;
        self.boxes = boxes.iter().map(TiledBox::decode).collect();
        self.first_ids = [
            self.patterns.first().map_or(1, |pattern| pattern.id),
            boxes.first().map_or(1, |tensor| tensor.id),
        ];
        Ok(consecutive
            && boxes.iter().zip(0..).all(|(tensor, index)| tensor.id.wrapping_sub(boxes[0].id) == index))
    }

    /// Checks and renumbers the events from `first` on, and notes where warps and clusters start.
    #[inline(never)]
    fn check(
        &mut self,
        program: &Program,
        launches: &Range<u32>,
        first: usize,
        cursor: &mut Cursor,
    ) -> std::result::Result<(), &'static str> {
        let ([first_pattern, first_box], patterns) = (self.first_ids, self.patterns.len() as u32);
        let (mut start, mut orders) = (first as u32, 0);
        for rows in self.events[first..]
            .chunk_by_mut(|a, b| (a.launch, a.block, a.warp) == (b.launch, b.block, b.warp))
        {
            let Event { launch: id, block, warp, .. } = rows[0];
            let launch =
                program.launches.get(id as usize).filter(|launch| launch.recorded && launches.contains(&id));
            let launch = launch.ok_or("an event names an unknown launch")?;
            let same_block = cursor.place.filter(|last| (last.0, last.2) == (id, block));
            if same_block.is_none() && u64::from(block) >= volume(launch.grid()) {
                return Err("an event lies outside its launch's grid");
            }
            let cluster = same_block.map_or_else(|| launch.cluster_of(block).0, |last| last.1);
            let (next, last) = (Some((id, cluster, block, warp)), cursor.place);
            if next < last {
                return Err("its rows are not sorted by launch, cluster, block and warp");
            } else if next > last {
                if last.is_none_or(|last| (last.0, last.1) != (id, cluster)) {
                    self.clusters.push((id, cluster, self.warps.len() as u32));
                }
                self.warps.push(start);
                let threads = volume(launch.block()).saturating_sub(32 * u64::from(warp));
                *cursor = Cursor { place: next, lanes: u32::MAX.unbounded_shr(32 - threads.min(32) as u32) };
            }
            start += rows.len() as u32;

            let (mut is_known, mut is_possible) = (true, true);
            for event in &mut *rows {
                let mut renumber = |id: &mut u32| {
                    let index = id.wrapping_sub(first_pattern);
                    is_known &= (*id == 0) | (index < patterns);
                    *id = if *id == 0 { 0 } else { index.wrapping_add(1) };
                };
                renumber(&mut event.pattern);
                renumber(&mut event.pattern2);
                is_known &= program.has_site(event.site);
                is_possible &= (event.mask != 0)
                    & (event.mask & !cursor.lanes == 0)
                    & ((event.size <= MAX_SIZE) | (event.kind == Kind::Malloc));
                orders |= event.order;
                if event.kind == Kind::TensorLoad {
                    let index = event.value.wrapping_sub(first_box);
                    is_known &= (index as usize) < self.boxes.len();
                    event.value = index.wrapping_add(1);
                }
            }
            if !is_known {
                return Err("an event names an unknown site, pattern or box");
            } else if !is_possible {
                return Err("an event has an impossible warp, mask or size");
            } else if program.may_peek(launch) {
                let peeking = rows
                    .iter_mut()
                    .filter(|event| event.flags & flags::SCOPE == 0 && program.site(event.site).peeks);
                peeking
                    .filter(|event| event.kind != Kind::BlockEnter)
                    .for_each(|event| event.flags |= GPU_SCOPE);
            }
        }
        self.has_order |= orders != 0;
        Ok(())
    }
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
