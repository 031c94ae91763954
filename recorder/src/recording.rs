//! One recording: the threads that serve it, and what they share.

use std::collections::BTreeMap;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};
use std::thread;

use anyhow::Result;
use crossbeam_channel::bounded;
use rustix::net::sockopt::socket_peercred;
use warptrace_schema::{Ending, Gap, GapKind, Provenance, TraceWriter};
use warptrace_wire::rings::{Geometry, Rings};
use warptrace_wire::row::Piece;

use crate::code::Code;
use crate::files::Files;
use crate::host::Host;
use crate::install::SanitizerLibrary;
use crate::program::Program;
use crate::session::Session;
use crate::stacks::Stacks;
use crate::{Follower, Options, Progress, encode};

/// Spans that wait for an encoder, at 4 MiB each. With room for a burst, the GPU is done with it sooner,
/// and the encoders work while the program does something else.
const QUEUED_FOR_A_CORE: usize = 8;
const MOST_QUEUED: usize = 128;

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
    /// Memory for the first spans.
    pub spare_pieces: Mutex<Vec<Vec<Piece>>>,
    /// The bytes of the files that the trace will keep.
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
            size: 0.into(),
            pauses: 0.into(),
            saves: 0.into(),
            spare_pieces: Mutex::default(),
            series: 0.into(),
            processes: 0.into(),
            gaps: Mutex::default(),
            spare_rings: Mutex::default(),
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

    pub fn new_rings(&self) -> std::io::Result<Rings> {
        let geometry = Geometry { log_pieces: (self.options.ring_kib * 64).ilog2() };
        let spare = self.spare_rings.lock().unwrap().take();
        spare.map_or_else(|| Rings::create(geometry), Ok)
    }

    pub fn run(
        self,
        program: &mut Program,
        listener: UnixListener,
        follower: Option<Follower>,
    ) -> Result<Ending> {
        let (attached, over) = (Mutex::new(Vec::new()), AtomicBool::new(false));
        let (this, address) = (&self, listener.local_addr()?);
        self.host.lock().unwrap().unfollowed = follower.is_some().then(Default::default);
        let ending = thread::scope(|scope| {
            let (running, ended) = bounded(0);
            if let Some((follower, ended)) = follower.zip(Some(ended.clone())) {
                scope.spawn(move || this.feed(follower, &ended));
            }
            scope.spawn(move || this.keep_saving(&ended));
            // A full queue holds up the draining, and with it the GPU. That is what bounds memory.
            let (spans, queue) = bounded((QUEUED_FOR_A_CORE * cores()).min(MOST_QUEUED));
            for _ in 0..cores() {
                let queue = queue.clone();
                scope.spawn(move || encode::serve(this, queue));
            }
            let (attached, over) = (&attached, &over);
            scope.spawn(move || {
                let rings = this.new_rings().ok();
                *this.spare_rings.lock().unwrap() = rings;
                for socket in listener.incoming().flatten().take_while(|_| !over.load(Acquire)) {
                    let Some(pid) = this.tolerate(socket_peercred(&socket)).map(|peer| peer.pid) else {
                        continue;
                    };
                    attached.lock().unwrap().push(pid);
                    if this.processes.load(Relaxed) == 0 {
                        scope.spawn(|| this.warm_up(|| over.load(Acquire)));
                    }
                    let spans = spans.clone();
                    scope.spawn(move || {
                        this.tolerate(Session::serve(this, socket, spans));
                        attached.lock().unwrap().retain(|other| *other != pid);
                    });
                }
            });
            let ending = program.supervise(this.options.timeout, attached);
            over.store(true, Release);
            drop(running);
            // Wakes the thread that listens.
            drop(UnixStream::connect_addr(&address));
            ending
        })?;
        self.finish(ending)?;
        Ok(ending)
    }
}
