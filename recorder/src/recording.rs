//! What the threads of one recording share.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};
use std::thread;

use anyhow::Result;
use warptrace_schema::{Gap, GapKind, Provenance, TraceWriter};
use warptrace_wire::rings::{Geometry, Rings};

use crate::code::Code;
use crate::files::Files;
use crate::following::Lead;
use crate::host::Host;
use crate::install::SanitizerLibrary;
use crate::options::{Options, Progress};
use crate::span::Rows;
use crate::stacks::Stacks;

pub struct Recording<'a> {
    pub options: &'a Options,
    pub library: SanitizerLibrary,
    pub trace: TraceWriter,
    pub progress: &'a Progress,
    pub provenance: Mutex<Provenance>,
    pub host: Mutex<Host>,
    pub code: Code,
    pub stacks: Stacks,
    pub files: Files,
    /// Counters that number the series of files, and processes.
    pub series: AtomicU32,
    pub processes: AtomicU32,
    /// How many messages the processes have sent.
    pub messages: AtomicU64,
    /// Counters that ask every ring to hand on its rows: at its next pause, and at once.
    pub pauses: AtomicU32,
    pub saves: AtomicU32,
    /// Memory for the next spans.
    pub spare_rows: Mutex<Vec<Rows>>,
    /// Whether launches are analysed as they finish.
    pub is_followed: AtomicBool,
    pub lead: Lead,
    size: AtomicU64,
    gaps: Mutex<BTreeMap<(GapKind, String), u64>>,
    /// Rings made while the program starts, since touching their pages takes a while.
    spare_rings: Mutex<Option<Rings>>,
}

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

impl<'a> Recording<'a> {
    pub fn new(
        options: &'a Options,
        library: SanitizerLibrary,
        trace: TraceWriter,
        progress: &'a Progress,
    ) -> Self {
        let provenance = Provenance {
            recorder: env!("CARGO_PKG_VERSION").into(),
            command: options.command.iter().map(|word| word.to_string_lossy().into()).collect(),
            library: library.version,
            ..Provenance::default()
        };
        Self {
            options,
            library,
            trace,
            progress,
            provenance: provenance.into(),
            host: Mutex::default(),
            code: Code::default(),
            stacks: Stacks::default(),
            files: Files::default(),
            messages: 0.into(),
            lead: Lead::default(),
            size: 0.into(),
            pauses: 0.into(),
            saves: 0.into(),
            spare_rows: Mutex::default(),
            series: 0.into(),
            processes: 0.into(),
            gaps: Mutex::default(),
            spare_rings: Mutex::default(),
            is_followed: false.into(),
        }
    }

    pub fn gap(&self, kind: GapKind, what: impl Into<String>, count: u64) {
        *self.gaps.lock().unwrap().entry((kind, what.into())).or_default() += count;
    }

    pub fn gaps(&self) -> Vec<Gap> {
        let gaps = self.gaps.lock().unwrap();
        gaps.iter().map(|((kind, what), &count)| Gap { kind: *kind, what: what.clone(), count }).collect()
    }

    /// Ends the trace before this file of events. The program goes on, and its rows are thrown away.
    pub fn stop_at(&self, file: u32, cause: String) {
        if self.files.cut_at(file) {
            self.gap(GapKind::Lost, format!("all that followed, because {cause}"), 0);
        }
    }

    /// How many bytes have been written, those that were freed again too.
    pub fn written(&self) -> u64 {
        self.size.load(Relaxed)
    }

    /// Counts what was written towards the limit. Past that, or if it failed, the trace ends before `file`.
    pub fn check_room(&self, file: u32, written: warptrace_schema::Result<u64>) {
        match written.map(|bytes| self.size.fetch_add(bytes, Relaxed) + bytes) {
            Ok(size) => match self.options.max_size {
                Some(limit) if size > limit => {
                    self.stop_at(file, format!("the trace reached --max-size ({limit} bytes)"))
                }
                _ => {}
            },
            Err(cause) => self.stop_at(file, format!("of {cause}")),
        }
    }

    /// A failure must not stop the draining, or the program would hang. It makes the trace incomplete.
    pub fn tolerate<T, E: Into<anyhow::Error>>(&self, result: Result<T, E>) -> Option<T> {
        result.map_err(|cause| self.gap(GapKind::Lost, format!("{:#}", cause.into()), 0)).ok()
    }

    /// Makes the first context's rings ahead of time.
    pub fn prepare_rings(&self) {
        let rings = self.new_rings().ok();
        *self.spare_rings.lock().unwrap() = rings;
    }

    pub fn new_rings(&self) -> std::io::Result<Rings> {
        let geometry = Geometry { log_pieces: (self.options.ring_kib * 64).ilog2() };
        let spare = self.spare_rings.lock().unwrap().take();
        spare.map_or_else(|| Rings::create(geometry), Ok)
    }
}
