//! Reads the events in parallel, and hands them out cluster by cluster.
//!
//! A cluster's events all lie in one series of files. Series are read side by side, and each in order.
//! Files are taken a window at a time, in the order of the recording, so that whatever is kept for a
//! launch can be let go soon after it ends.

use std::sync::Mutex;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use warptrace_schema::{Event, Kind, Launch, Part, PartInfo, Result, lanes, volume};

use crate::program::Program;
use crate::ranges::Span;
use crate::tensor_map::TiledBox;

/// No instruction touches more for one lane; a device `malloc` may.
const MAX_SIZE: u32 = 1 << 20;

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

/// One file of events. Sites are `SiteId`s, and patterns and boxes are numbered from 1 within it.
#[derive(Default)]
pub struct File {
    part: Part,
    spreads: Vec<Spread>,
    boxes: Vec<Option<TiledBox>>,
    has_order: bool,
    /// Where the rows of each warp start, and where the last one's end.
    warps: Vec<u32>,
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
        self.starts.windows(2).map(|ends| &self.file.part.events[ends[0] as usize..ends[1] as usize])
    }
}

impl File {
    pub fn spread(&self, pattern: u32) -> &Spread {
        &self.spreads[pattern as usize]
    }

    pub fn offsets(&self, pattern: u32) -> &[i64; 32] {
        pattern.checked_sub(1).map_or(&[0; 32], |index| &self.part.patterns[index as usize].offsets)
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

    pub fn events(&self) -> usize {
        self.part.events.len()
    }

    pub fn chunks<'a>(&'a self, program: &'a Program) -> impl Iterator<Item = Chunk<'a>> {
        let (events, mut rest) = (&self.part.events, &self.warps[..]);
        std::iter::from_fn(move || {
            let first = events.get(*rest.first()? as usize)?;
            let launch = &program.launches[first.launch as usize];
            let cluster = launch.cluster_of(first.block).0;
            let inside = |next: &Event| {
                next.launch == first.launch
                    && (next.block == first.block || launch.cluster_of(next.block).0 == cluster)
            };
            let count =
                rest.iter().take_while(|&&start| events.get(start as usize).is_some_and(inside)).count();
            let starts = &rest[..=count];
            rest = &rest[count..];
            Some(Chunk { launch, cluster, starts, file: self })
        })
    }

    fn load(&mut self, program: &Program, info: &PartInfo) -> Result<()> {
        program.trace.read_part(info, &mut self.part)?;
        let Part { events, patterns, boxes } = &mut self.part;
        let bad = |what: &str| program.trace.damaged(info, what.into());
        let first_pattern = patterns.first().map_or(1, |pattern| pattern.id);
        let first_box = boxes.first().map_or(1, |tensor| tensor.id);
        let consecutive = |first: u32, ids: &mut dyn Iterator<Item = u32>| {
            ids.zip(u64::from(first)..).all(|(id, n)| u64::from(id) == n)
        };
        if !consecutive(first_pattern, &mut patterns.iter().map(|p| p.id))
            || !consecutive(first_box, &mut boxes.iter().map(|b| b.id))
        {
            return Err(bad("the ids of its patterns or boxes are not consecutive"));
        }
        self.spreads.clear();
        self.spreads.push(Spread::default());
        self.spreads.extend(patterns.iter().map(|pattern| spread(&pattern.offsets)));
        self.boxes = boxes.iter().map(TiledBox::decode).collect();

        let local = |id: u32, first: u32, count: usize| {
            Some(id.wrapping_sub(first)).filter(|&at| (at as usize) < count).map(|at| at + 1)
        };
        let pattern = |id: u32| if id == 0 { Some(0) } else { local(id, first_pattern, patterns.len()) };
        let (mut last, mut place, mut existing) = (None, None, 0);
        self.warps.clear();
        self.has_order = false;
        for (event, index) in events.iter_mut().zip(0..) {
            self.has_order |= event.order != 0;
            if last.replace((event.launch, event.block, event.warp))
                != Some((event.launch, event.block, event.warp))
            {
                let launch = program.launches.get(event.launch as usize).filter(|launch| launch.recorded);
                let launch = launch.ok_or_else(|| bad("an event names an unknown launch"))?;
                let threads = volume(launch.block()).saturating_sub(32 * u64::from(event.warp));
                if u64::from(event.block) >= volume(launch.grid()) || threads == 0 {
                    return Err(bad("an event lies outside its launch's grid"));
                }
                let next = Some((event.launch, launch.cluster_of(event.block).0, event.block, event.warp));
                if std::mem::replace(&mut place, next) > next {
                    return Err(bad("its rows are not sorted by launch, cluster, block and warp"));
                }
                self.warps.push(index);
                existing = u32::MAX >> (32 - threads.min(32));
            }
            let (Some(site), Some(first), Some(second)) =
                (program.site_id(event.site), pattern(event.pattern), pattern(event.pattern2))
            else {
                return Err(bad("an event names an unknown site or pattern"));
            };
            (event.site, event.pattern, event.pattern2) = (site, first, second);
            if event.mask == 0
                || event.mask & !existing != 0
                || (event.size > MAX_SIZE && event.kind != Kind::Malloc)
            {
                return Err(bad("an event has an impossible mask or size"));
            } else if event.kind == Kind::TensorLoad {
                event.value = local(event.value, first_box, boxes.len())
                    .ok_or_else(|| bad("an event names an unknown box"))?;
            }
        }
        self.warps.push(events.len() as u32);
        Ok(())
    }
}

fn spread(offsets: &[i64; 32]) -> Spread {
    let step = offsets[1];
    let run = (0..32).take_while(|&lane| offsets[lane] == step.wrapping_mul(lane as i64)).count();
    Spread {
        hash: offsets.as_chunks().0.iter().fold(0, |hash, &[a, b]| mix(hash ^ a as u64, b as u64)),
        lowest: offsets.iter().copied().min().unwrap_or(0),
        highest: offsets.iter().copied().max().unwrap_or(0),
        bits: offsets.iter().fold(0, |bits, &offset| bits | offset as u64),
        step,
        run: if offsets[run..].iter().all(|&offset| offset == 0) { run as u32 } else { 0 },
    }
}

/// Folds two words into one, for hashes that stand in for what they hash.
#[inline(always)]
pub fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a ^ 0x9e37_79b9_7f4a_7c15) * u128::from(b ^ 0xd1b5_4a32_d192_ed03);
    (product >> 64) as u64 ^ product as u64
}

/// One pass over some of the files.
pub trait Pass: Sync {
    /// How many events are read before their outputs are gathered.
    const WINDOW_EVENTS: u64 = 1 << 26;
    /// What is carried from one file of a series to the next.
    type Series: Default + Send;
    /// Caches that belong to no series, and do not change the result.
    type Scratch: Default + Send;
    type Output: Send;

    fn file(&self, series: &mut Self::Series, scratch: &mut Self::Scratch, file: &File) -> Self::Output;
}

/// Runs a pass. `gather` gets a window's outputs in the order of `parts`. Returns each series' last state.
pub fn scan<P: Pass>(
    program: &Program,
    parts: &[&PartInfo],
    pass: &P,
    mut gather: impl FnMut(Vec<P::Output>),
) -> Result<Vec<P::Series>> {
    let spare = Mutex::new(Vec::<(File, P::Scratch)>::new());
    let mut states = FxHashMap::<u32, P::Series>::default();
    let mut rest = parts;
    while !rest.is_empty() {
        let mut events = 0;
        let count = rest
            .iter()
            .take_while(|part| {
                let room = events < P::WINDOW_EVENTS;
                events = part.rows.saturating_add(events);
                room
            })
            .count();
        let mut by_series = FxHashMap::<u32, Vec<(usize, &PartInfo)>>::default();
        for (index, part) in rest.split_off(..count).unwrap_or_default().iter().enumerate() {
            by_series.entry(part.series).or_default().push((index, part));
        }
        let mut jobs: Vec<_> = by_series
            .into_iter()
            .map(|(id, parts)| (id, states.remove(&id).unwrap_or_default(), parts))
            .collect();
        let outputs = jobs.par_iter_mut().with_max_len(1).flat_map_iter(|(_, series, parts)| {
            let (mut file, mut scratch) = spare.lock().unwrap().pop().unwrap_or_default();
            let mut visit = |part| file.load(program, part).map(|()| pass.file(series, &mut scratch, &file));
            let outputs: Vec<_> = parts.iter().map(|&(index, part)| (index, visit(part))).collect();
            spare.lock().unwrap().push((file, scratch));
            outputs
        });
        let mut outputs: Vec<_> = outputs.collect();
        outputs.sort_unstable_by_key(|output| output.0);
        gather(outputs.into_iter().map(|output| output.1).collect::<Result<_>>()?);
        states.extend(jobs.into_iter().map(|(id, series, _)| (id, series)));
    }
    let mut states: Vec<_> = states.into_iter().collect();
    states.sort_unstable_by_key(|state| state.0);
    Ok(states.into_iter().map(|state| state.1).collect())
}
