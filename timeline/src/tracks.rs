//! A timeline, before it is written: a tree of tracks, each with slices of time.

use std::ops::Range;

#[derive(Default)]
pub struct Track {
    pub name: String,
    pub slices: Vec<Slice>,
    /// Whether a slice within another is part of it, as a call is of its caller. If not, it gets a row of its own.
    pub nests: bool,
    pub children: Vec<Track>,
}

pub struct Slice {
    pub name: String,
    /// In nanoseconds. An empty one is drawn as an instant.
    pub time: Range<u64>,
    /// What Perfetto lists when the slice is selected.
    pub details: Vec<(&'static str, String)>,
}

impl Track {
    pub fn of(name: impl Into<String>, slices: Vec<Slice>) -> Self {
        Self { name: name.into(), slices, ..Self::default() }
    }

    pub fn group(name: impl Into<String>, children: Vec<Self>) -> Self {
        Self { name: name.into(), children, ..Self::default() }
    }

    pub fn nesting(self) -> Self {
        Self { nests: true, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.slices.is_empty() && self.children.iter().all(Self::is_empty)
    }

    /// Moves every slice, in the tracks below too.
    pub fn retime(&mut self, time: &impl Fn(u64) -> u64) {
        for slice in &mut self.slices {
            slice.time = time(slice.time.start)..time(slice.time.end);
        }
        self.children.iter_mut().for_each(|child| child.retime(time));
    }
}

impl Slice {
    pub fn new(name: impl Into<String>, time: Range<u64>) -> Self {
        Self { name: name.into(), time: time.start..time.end.max(time.start), details: Vec::new() }
    }

    /// Adds a detail, unless it is empty.
    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        let value = value.to_string();
        if !value.is_empty() {
            self.details.push((name, value));
        }
        self
    }
}
