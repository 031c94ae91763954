//! One recording: the threads that serve it, and what they share.

use std::collections::BTreeMap;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use std::thread;

use anyhow::Result;
use crossbeam_channel::bounded;
use rustix::net::sockopt::socket_peercred;
use warptrace_schema::{Ending, Gap, GapKind, Provenance, TraceWriter};
use warptrace_wire::rings::{Geometry, Rings};

use crate::code::Code;
use crate::encode::Encoder;
use crate::install::SanitizerLibrary;
use crate::session::{HostTables, Session};
use crate::stacks::Stacks;
use crate::{Options, Progress, patches, program, sources};

pub struct Recording<'a> {
    pub options: &'a Options,
    pub library: SanitizerLibrary,
    pub trace: TraceWriter,
    pub progress: &'a Progress,
    pub provenance: Mutex<Provenance>,
    pub host: Mutex<HostTables>,
    pub code: Code,
    pub stacks: Stacks,
    /// Counters that number files of events, their series, and processes.
    pub parts: AtomicU32,
    pub series: AtomicU32,
    pub processes: AtomicU32,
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
            parts: 0.into(),
            series: 0.into(),
            processes: 0.into(),
            gaps: Mutex::default(),
            spare_rings: Mutex::default(),
        }
    }

    pub fn gap(&self, kind: GapKind, what: impl Into<String>, count: u64) {
        *self.gaps.lock().unwrap().entry((kind, what.into())).or_default() += count;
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

    pub fn run(self, command: Command, listener: UnixListener) -> Result<Ending> {
        let (attached, over) = (Mutex::new(Vec::new()), AtomicBool::new(false));
        let (this, address) = (&self, listener.local_addr()?);
        let ending = thread::scope(|scope| {
            // A full queue holds up the draining, and with it the GPU. That is what bounds memory.
            let (spans, queue) = bounded(cores());
            for _ in 0..cores() {
                let queue = queue.clone();
                scope.spawn(move || Encoder::new(this).serve(queue));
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
                    let spans = spans.clone();
                    scope.spawn(move || {
                        this.tolerate(Session::serve(this, socket, spans));
                        attached.lock().unwrap().retain(|other| *other != pid);
                    });
                }
            });
            let ending = program::supervise(command, this.options.timeout, attached);
            over.store(true, Release);
            // Wakes the thread that listens.
            drop(UnixStream::connect_addr(&address));
            ending
        })?;
        self.finish(ending)?;
        Ok(ending)
    }

    fn finish(&self, ending: Ending) -> Result<()> {
        let ((sites, kernels), frames) = rayon::join(|| self.code.tables(), || self.stacks.frames());
        let lines = sources::excerpts(&sites, &frames);
        let (trace, host) = (&self.trace, &mut *self.host.lock().unwrap());
        rayon::scope(|scope| {
            scope.spawn(|_| _ = self.tolerate(host.flush(trace)));
            scope.spawn(|_| _ = self.tolerate(trace.write_table(&kernels)));
            self.tolerate(
                trace.write_table(&sites).and(trace.write_table(&frames)).and(trace.write_table(&lines)),
            );
        });
        for what in patches::blind_spots(self.library.version) {
            self.gap(GapKind::Blind, what, 0);
        }
        let gaps = std::mem::take(&mut *self.gaps.lock().unwrap());
        trace.write_table(
            &gaps.into_iter().map(|((kind, what), count)| Gap { kind, what, count }).collect::<Vec<_>>(),
        )?;
        Ok(trace.finish(Provenance { ending, ..self.provenance.lock().unwrap().clone() })?)
    }
}
