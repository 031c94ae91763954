//! Writes the events. A file's patterns and boxes have consecutive ids, which are unique within the trace.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::codec::Packed;
use super::file::FileEncoder;
use super::steps::{Steps, stored_name};
use super::{Error, Part, Result, Table, TraceWriter};
use crate::{Event, PartInfo, Pattern, TensorBox};

impl TraceWriter {
    /// Writes file `number` of the events. The part's patterns and boxes must be numbered from 1; they
    /// get other numbers in the file, so that they are unique within the trace.
    pub fn write_part(&self, number: u32, series: u32, part: &Part) -> Result<()> {
        let mut writer = PartWriter::new(self);
        writer.reserve([part.patterns.len(), part.boxes.len()], 1)?;
        let [patterns, boxes] = [0, 1].map(|which| writer.ids[which].start - 1);
        let shift = |id: u32| if id == 0 { 0 } else { id + patterns };
        part.patterns.iter().for_each(|pattern| _ = writer.add_pattern(pattern.offsets));
        part.boxes.iter().for_each(|tensor| _ = writer.add_box(tensor.clone()));
        for event in &part.events {
            let value = event.value + if event.kind.has_box() { boxes } else { 0 };
            writer.push(Event {
                pattern: shift(event.pattern),
                pattern2: shift(event.pattern2),
                value,
                ..*event
            });
        }
        writer.finish(number, series).map(drop)
    }
}

/// Writes files of events, with their patterns and boxes, one after another and row by row.
pub struct PartWriter<'a> {
    trace: &'a TraceWriter,
    events: FileEncoder<Event>,
    patterns: FileEncoder<Pattern>,
    boxes: FileEncoder<TensorBox>,
    /// The ids of patterns, and of boxes, that are this writer's to give.
    ids: [Range<u32>; 2],
    first_launch: u32,
    /// Only for a temporary trace.
    steps: Option<Steps>,
}

impl<'a> PartWriter<'a> {
    /// A writer with no file begun.
    pub fn new(trace: &'a TraceWriter) -> Self {
        let mut columns = Event::columns();
        if trace.is_temporary {
            columns.iter_mut().for_each(|column| column.name = stored_name(column.name));
        }
        let (patterns, boxes, ids) = Default::default();
        let steps = trace.is_temporary.then(Steps::default);
        Self { trace, events: FileEncoder::new(columns), patterns, boxes, ids, first_launch: 0, steps }
    }

    /// Begins a file that will have at most this many patterns and boxes.
    pub fn begin(&mut self, patterns: usize, boxes: usize) -> Result<()> {
        // Most files need far fewer, and the rest serves the next ones.
        self.reserve([patterns, boxes], 4)
    }

    fn reserve(&mut self, needed: [usize; 2], times: usize) -> Result<()> {
        for ((ids, given), needed) in self.ids.iter_mut().zip(&self.trace.ids).zip(needed) {
            if ids.len() < needed || ids.start == 0 {
                let end = |given: u32| u32::try_from(needed * times + 1).ok()?.checked_add(given);
                let start = given.fetch_update(Relaxed, Relaxed, |given| Some(end(given)? - 1));
                let start = start
                    .map_err(|_| Error::File(self.trace.root.clone(), "too many lane patterns".into()))?;
                *ids = start + 1..start + 1 + (needed * times) as u32;
            }
        }
        Ok(())
    }

    /// Adds an event. They must come sorted by launch, cluster, block and warp.
    #[inline(always)]
    pub fn push(&mut self, mut event: Event) {
        if let Some(steps) = &mut self.steps {
            steps.take(&mut event);
        }
        if self.events.rows() == 0 {
            self.first_launch = event.launch;
        }
        self.events.push(event);
    }

    /// Counts one more of the [`repeats`](Event::repeats) of the file's latest event.
    pub fn repeat_last(&mut self) {
        self.events.last_mut().into_iter().for_each(|(batch, at)| batch.repeats[at] += 1);
    }

    /// Adds a pattern, and returns its id.
    #[inline]
    pub fn add_pattern(&mut self, offsets: [i64; 32]) -> u32 {
        let id = self.ids[0].next().expect("`begin` was told of enough patterns");
        self.patterns.push(Pattern { id, offsets });
        id
    }

    /// Adds a box, and returns the id that it was given.
    pub fn add_box(&mut self, tensor: TensorBox) -> u32 {
        let id = self.ids[1].next().expect("`begin` was told of enough boxes");
        self.boxes.push(TensorBox { id, ..tensor });
        id
    }

    /// How many events the file has.
    pub fn events(&self) -> u64 {
        self.events.rows()
    }

    /// Writes the files that have any rows, and returns their size. If that fails, the trace has no such events.
    pub fn finish(&mut self, number: u32, series: u32) -> Result<u64> {
        fn write<T: Table>(trace: &TraceWriter, info: PartInfo, file: &mut FileEncoder<T>) -> Result<u64> {
            if file.rows() == 0 { Ok(0) } else { trace.write(info, file) }
        }
        self.steps = self.trace.is_temporary.then(Steps::default);
        let (trace, info) = (self.trace, PartInfo { number, series, ..PartInfo::default() });
        let launches = self.events.last_mut().map(|(batch, at)| [self.first_launch, batch.launch[at]]);
        match (write(trace, info.clone(), &mut self.patterns), write(trace, info.clone(), &mut self.boxes)) {
            (Ok(patterns), Ok(boxes)) => {
                Ok(patterns + boxes + write(trace, PartInfo { launches, ..info }, &mut self.events)?)
            }
            (patterns, boxes) => {
                drop(self.events.finish(Ok(std::io::sink())));
                patterns.and(boxes)
            }
        }
    }
}
