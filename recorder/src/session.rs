//! Serves one process of the program: reads its log, answers its questions, and fills the host tables.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::thread::{self, Scope};
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::Sender;
use rustc_hash::FxHashMap;
use warptrace_schema::{
    Allocation, ApiCall, ApiParam, GraphEdge, HostEvent, HostKind, Launch, Memcpy, Memset,
};
use warptrace_wire::log::{Log, Reader};
use warptrace_wire::{KernelPlan, Message, Patches, Welcome, socket};

use crate::code::Function;
use crate::drain;
use crate::following::may_be_wait;
use crate::launches::Launches;
use crate::module::Module;
use crate::recording::Recording;
use crate::span::Span;
use crate::{admit, patches};

pub struct Session<'a> {
    recording: &'a Recording<'a>,
    socket: UnixStream,
    process: u32,
    launches: Arc<Launches>,
    spans: Sender<Span>,
    modules: FxHashMap<u64, Module>,
    /// Whether all the patches that the process has been given can serve probes.
    reads_operands: bool,
    /// Indexed by the process's own numbers.
    kernels: Vec<Arc<Function>>,
    stacks: Vec<u32>,
    open_calls: FxHashMap<u64, ApiCall>,
}

impl<'a> Session<'a> {
    /// Returns when the process has ended and all that it wrote has been handed on.
    pub fn serve(recording: &'a Recording<'a>, socket: UnixStream, spans: Sender<Span>) -> Result<()> {
        let (options, log) = (recording.options, Log::create()?);
        let welcome = Welcome {
            library: recording.library.path.clone(),
            version: recording.library.version,
            quota: options.quota(),
            filters_ranges: !options.ranges.is_empty(),
            recorder: std::process::id(),
        };
        socket::send(&socket, &welcome, Some(log.0.fd()))?;
        let launches = Arc::new(Launches::new(log));
        let mut session = Self {
            recording,
            socket,
            process: recording.processes.fetch_add(1, Relaxed),
            launches: launches.clone(),
            spans,
            modules: FxHashMap::default(),
            reads_operands: true,
            kernels: Vec::new(),
            stacks: vec![0],
            open_calls: FxHashMap::default(),
        };
        thread::scope(|scope| {
            let outcome = session.read_log(scope);
            launches.close();
            outcome
        })?;
        session.close();
        Ok(())
    }

    fn read_log<'scope>(&mut self, scope: &'scope Scope<'scope, 'a>) -> Result<()> {
        let (mut reader, mut ended, mut idle) = (Reader::default(), false, 0u32);
        loop {
            if let Some(message) = reader.next(&self.launches.log)? {
                self.recording.tolerate(self.handle(message, scope));
                self.launches.note_read(reader.position());
                self.recording.messages.fetch_add(1, Relaxed);
                idle = 0;
            } else if reader.position() < self.launches.log.written() {
                continue;
            } else if ended {
                return Ok(());
            } else {
                self.launches.note_read(reader.position());
                idle = idle.saturating_add(1);
                thread::sleep(Duration::from_micros(if idle < 2000 { 20 } else { 500 }));
                ended = socket::closed(&self.socket, 0);
            }
        }
    }

    fn handle<'scope>(&mut self, message: Message, scope: &'scope Scope<'scope, 'a>) -> Result<()> {
        let (recording, process) = (self.recording, self.process);
        macro_rules! store {
            ($table:ident, $row:expr) => {
                if !recording.files.is_cut() {
                    self.check_room(recording.host.lock().unwrap().tables.$table.push(&recording.trace, $row))
                }
            };
            ($table:ident, $type:ident, $row:ident) => {
                store!($table, $type { process, stack: self.stack($row.stack), ..$row })
            };
        }
        if may_be_wait(&message) {
            recording.host.lock().unwrap().note_wait();
        }
        match message {
            Message::Enter(call) => drop(self.open_calls.insert(call.seq, call)),
            Message::Exit { call, seq, end_ns, context, result, stack } => {
                let entered =
                    self.open_calls.remove(&call).context("a call returned that was never entered")?;
                let call = ApiCall { exit_seq: seq, end_ns, context, result, stack, ..entered };
                store!(calls, ApiCall, call);
            }
            Message::Param(param) => store!(params, ApiParam { process, ..param }),
            Message::Edge(edge) => store!(edges, GraphEdge { process, ..edge }),
            Message::Memcpy(copy) => store!(memcpys, Memcpy, copy),
            Message::Memset(set) => store!(memsets, Memset, set),
            Message::Allocation(allocation) => store!(allocations, Allocation, allocation),
            Message::Host(event) => {
                if event.kind == HostKind::ModuleUnload {
                    self.modules.remove(&event.object);
                }
                store!(events, HostEvent, event);
            }
            Message::Launch { .. } if recording.files.is_cut() => {}
            Message::Launch { launch, tag } => self.admit(launch, tag)?,
            Message::ExpectRuns => {
                self.launches.runs.expect();
                socket::send(&self.socket, &(), None)?;
            }
            Message::Gap(gap) => recording.gap(gap.kind, gap.what, gap.count),
            Message::PythonStack { native, frames } => {
                self.stacks.push(recording.stacks.add_python(self.stack(native), frames))
            }
            Message::Stack(frames) => self.stacks.push(recording.stacks.add(frames)),
            Message::Module { module, cubin } => {
                drop(self.modules.insert(module, Module::new(module, cubin.0)))
            }
            Message::Function { module, symbol, pc } => {
                self.module(module)?.locate(&recording.code, &symbol, pc)?;
            }
            Message::NeedPatches { module } => {
                let compiled = self
                    .module(module)
                    .and_then(|module| patches::compile(module.arch()?, recording.library.version));
                let patches: Patches = recording.tolerate(compiled).unwrap_or_default();
                self.reads_operands &= patches.reads_operands;
                socket::send(&self.socket, &patches, None)?;
            }
            Message::NeedProbes { module } => {
                let reads_operands = self.reads_operands;
                let functions = self
                    .module(module)
                    .and_then(|module| module.early_probes(recording.options, reads_operands));
                socket::send(&self.socket, &recording.tolerate(functions).unwrap_or_default(), None)?;
            }
            Message::Probed { module, symbol } => self.module(module)?.note_probed(symbol),
            Message::NeedPlan { module, symbol, pc, barrier_count } => {
                let planned =
                    self.module(module).and_then(|module| module.plan(recording, &symbol, pc, barrier_count));
                let unknown = || (recording.code.unknown(&symbol), KernelPlan::default());
                let (kernel, plan) = recording.tolerate(planned).unwrap_or_else(unknown);
                self.kernels.push(kernel);
                socket::send(&self.socket, &plan, None)?;
            }
            Message::IsIdle { kernel } => {
                // Once the trace is cut, no rows are kept.
                let is_idle = self.kernels.get(kernel as usize).is_some_and(|kernel| kernel.is_idle());
                socket::send(&self.socket, &(is_idle || recording.files.is_cut()), None)?;
            }
            Message::NeedRange(path) => {
                let wanted = recording.options.ranges.iter().any(|pattern| pattern.is_match(&path));
                socket::send(&self.socket, &wanted, None)?;
            }
            Message::NeedRings { gpu, driver } => {
                let rings = recording.tolerate(recording.new_rings());
                let geometry = rings.as_ref().map(|rings| rings.geometry);
                socket::send(&self.socket, &geometry, rings.as_ref().map(|rings| rings.shared.fd()))?;
                let (launches, spans) = (self.launches.clone(), self.spans.clone());
                scope.spawn(move || rings.map(|rings| drain::serve(recording, &rings, &launches, &spans)));
                let provenance = &mut *recording.provenance.lock().unwrap();
                provenance.driver = driver;
                provenance.gpus.extend(Some(gpu).filter(|gpu| !provenance.gpus.contains(gpu)));
            }
        }
        Ok(())
    }

    fn module(&mut self, handle: u64) -> Result<&mut Module> {
        self.modules.get_mut(&handle).context("a kernel's module was loaded before the recorder was")
    }

    fn stack(&self, own: u32) -> u32 {
        self.stacks.get(own as usize).copied().unwrap_or(0)
    }

    fn admit(&mut self, launch: Launch, tag: u32) -> Result<()> {
        let kernel = self.kernels.get(launch.kernel as usize).context("a launch names an unknown kernel")?;
        let launch =
            Launch { process: self.process, stack: self.stack(launch.stack), kernel: kernel.id, ..launch };
        for call in self
            .open_calls
            .values_mut()
            .filter(|call| launch.node == 0 && [call.seq, call.parent].contains(&launch.call))
        {
            call.symbol = kernel.symbol().into();
        }
        admit::announced(self.recording, &self.launches, launch, tag, kernel.clone())
    }

    fn check_room(&self, written: warptrace_schema::Result<u64>) {
        if !matches!(written, Ok(0)) {
            self.recording.check_room(self.recording.files.end(), written);
        }
    }

    /// Stores what the end of the process left open.
    fn close(&self) {
        let (trace, tables) = (&self.recording.trace, &mut self.recording.host.lock().unwrap().tables);
        for call in self.open_calls.values() {
            let call = ApiCall { process: self.process, stack: self.stack(call.stack), ..call.clone() };
            self.check_room(tables.calls.push(trace, call));
        }
    }
}
