//! Where the lanes of a request point, and what that costs.
//!
//! These are elementwise expressions, so Polars pushes filters past them and drops those that nothing reads. A
//! file's patterns are loaded when its first row arrives, and only the last few files' are kept.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use polars::prelude::*;
use rustc_hash::FxHashMap;
use warptrace_schema::{PartInfo, Patterns, Trace, lanes};

const BANKS: usize = 32;
const WORD: u64 = 4;
const SECTOR: u64 = 32;
/// All banks together. Costs do not change when every lane moves by a multiple of this.
const ROW: u64 = BANKS as u64 * WORD;

/// One operand of one warp instruction.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    address: u64,
    pattern: u32,
    mask: u32,
    size: u32,
    offsets: &'a [i64; 32],
}

impl Request<'_> {
    fn addresses(self, mask: u32) -> impl Iterator<Item = u64> {
        lanes(self.mask & mask).map(move |lane| self.address.wrapping_add_signed(self.offsets[lane]))
    }

    /// The first and last `unit` of each of these lanes, in order.
    fn spans(self, mask: u32, unit: u64) -> Vec<(u64, u64)> {
        let last = u64::from(self.size.max(1)) - 1;
        let mut spans: Vec<_> =
            self.addresses(mask).map(|at| (at / unit, at.saturating_add(last) / unit)).collect();
        spans.sort_unstable();
        spans
    }

    fn distinct(self, unit: u64) -> u64 {
        let spans = self.spans(u32::MAX, unit);
        let more =
            spans.windows(2).map(|pair| (pair[1].1 - pair[1].0 + 1).min(pair[1].1.saturating_sub(pair[0].1)));
        spans.first().map_or(0, |first| first.1 - first.0 + 1) + more.sum::<u64>()
    }

    pub fn bytes(self) -> u64 {
        self.distinct(1)
    }

    pub fn sectors(self) -> u64 {
        self.distinct(SECTOR)
    }

    /// Lanes are served 128 bytes at a time: the warp, its halves for 8 bytes, its quarters for 16. Each group
    /// takes a pass for each distinct word of its fullest bank. A bulk copy has no conflicts.
    pub fn conflicts(self) -> u64 {
        let group = match self.size {
            ..=4 => 32,
            5..=8 => 16,
            9..=16 => 8,
            _ => return 0,
        };
        let extra_passes = |first: u32| {
            let spans = self.spans(u32::MAX >> (32 - group) << first, WORD);
            let mut words: Vec<u64> = spans.into_iter().flat_map(|(first, last)| first..=last).collect();
            words.sort_unstable();
            words.dedup();
            let mut banks = [0u64; BANKS];
            words.iter().for_each(|&word| banks[word as usize % BANKS] += 1);
            banks.into_iter().max().unwrap_or(0).saturating_sub(1)
        };
        (0..32).step_by(group as usize).map(extra_passes).sum()
    }

    pub fn low(self) -> u64 {
        self.addresses(u32::MAX).min().unwrap_or(self.address)
    }

    pub fn high(self) -> u64 {
        self.addresses(u32::MAX).max().unwrap_or(self.address).saturating_add(u64::from(self.size.max(1)) - 1)
    }
}

/// Makes expressions over rows that have `part`, `address`, `pattern`, `mask` and `size`.
pub struct Lanes {
    trace: Arc<Trace>,
    recent: Mutex<VecDeque<(u32, Arc<Patterns>)>>,
}

impl Lanes {
    pub fn new(trace: &Arc<Trace>) -> Arc<Self> {
        Arc::new(Self { trace: trace.clone(), recent: Mutex::default() })
    }

    fn patterns(&self, part: u32) -> PolarsResult<Arc<Patterns>> {
        let recent = || self.recent.lock().expect("nothing panics under the lock");
        if let Some((_, known)) = recent().iter().find(|file| file.0 == part) {
            return Ok(known.clone());
        }
        let (file, mut patterns) = (PartInfo { number: part, ..PartInfo::default() }, Patterns::default());
        self.trace
            .read_columns_beside(&file, &mut patterns)
            .map_err(|error| polars_err!(ComputeError: "{error}"))?;
        let patterns = Arc::new(patterns);
        let mut recent = recent();
        recent.truncate(3);
        recent.push_front((part, patterns.clone()));
        Ok(patterns)
    }

    fn each(&self, columns: &[Column], mut visit: impl FnMut(Request)) -> PolarsResult<()> {
        let address = columns[0].u64()?.rechunk();
        let [part, pattern, mask, size] =
            [1, 2, 3, 4].map(|at| columns[at].u32().map(|column| column.rechunk()));
        let (part, pattern, mask, size) = (part?, pattern?, mask?, size?);
        let (addresses, ids, masks, sizes) =
            (address.cont_slice()?, pattern.cont_slice()?, mask.cont_slice()?, size.cont_slice()?);
        let mut start = 0;
        for file in part.cont_slice()?.chunk_by(|a, b| a == b) {
            let patterns = self.patterns(file[0])?;
            for row in start..start + file.len() {
                let pattern = ids[row];
                // A file's ids are consecutive.
                let place = pattern.wrapping_sub(patterns.id.first().copied().unwrap_or(0)) as usize;
                let found = patterns.offsets.get(place).filter(|_| patterns.id[place] == pattern);
                let offsets = found.or((pattern == 0).then_some(&[0; 32])).ok_or_else(
                    || polars_err!(ComputeError: "the trace is damaged: part {} lacks pattern {pattern}", file[0]),
                )?;
                visit(Request {
                    address: addresses[row],
                    pattern,
                    mask: masks[row],
                    size: sizes[row],
                    offsets,
                });
            }
            start += file.len();
        }
        Ok(())
    }

    fn expression(
        self: &Arc<Self>,
        data_type: DataType,
        compute: impl Fn(&Self, &[Column]) -> PolarsResult<Series> + Send + Sync + 'static,
    ) -> Expr {
        let lanes = self.clone();
        map_multiple(
            move |columns| Ok(compute(&lanes, columns)?.into()),
            ["address", "part", "pattern", "mask", "size"].map(col),
            move |_, _| Ok(Field::new("address".into(), data_type.clone())),
        )
    }

    /// A number for each request. One that `moves` is an address, and moves with the request.
    pub fn measure(self: &Arc<Self>, measure: fn(Request) -> u64, moves: bool) -> Expr {
        self.expression(DataType::UInt64, move |lanes, columns| {
            let (mut values, mut known) = (Vec::with_capacity(columns[0].len()), FxHashMap::default());
            lanes.each(columns, |request| {
                let Request { address, pattern, mask, size, .. } = request;
                let base = if moves { address } else { 0 };
                let key = (if moves { 0 } else { address % ROW }, pattern, mask, size);
                let relative = known.entry(key).or_insert_with(|| measure(request).wrapping_sub(base));
                values.push(relative.wrapping_add(base));
            })?;
            Ok(UInt64Chunked::from_vec("address".into(), values).into_series())
        })
    }

    /// The list of each request's addresses.
    pub fn addresses(self: &Arc<Self>) -> Expr {
        self.expression(DataType::UInt64.implode(), |lanes, columns| {
            let mut lists = Lists::<UInt64Type>::new("address", columns[0].len());
            lanes.each(columns, |request| lists.push(request.addresses(u32::MAX)))?;
            Ok(lists.0.finish().into_series())
        })
    }
}

/// The list of each request's lanes.
pub fn numbers() -> Expr {
    col("mask").map(
        |masks| {
            let mut lists = Lists::<UInt32Type>::new("mask", masks.len());
            masks.u32()?.iter().for_each(|mask| lists.push(lanes(mask.unwrap_or(0)).map(|lane| lane as u32)));
            Ok(lists.0.finish().into_column())
        },
        |_, _| Ok(Field::new("mask".into(), DataType::UInt32.implode())),
    )
}

/// Lists with an item for each lane.
struct Lists<T: PolarsNumericType>(ListPrimitiveChunkedBuilder<T>);

impl<T: PolarsNumericType> Lists<T> {
    fn new(name: &str, rows: usize) -> Self {
        Self(ListPrimitiveChunkedBuilder::new(name.into(), rows, rows * 32, T::get_static_dtype()))
    }

    fn push(&mut self, items: impl Iterator<Item = T::Native>) {
        let mut list = [T::Native::default(); 32];
        let count = list.iter_mut().zip(items).map(|(slot, item)| *slot = item).count();
        self.0.append_slice(&list[..count]);
    }
}
