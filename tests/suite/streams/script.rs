//! Writes synthetic traces of the host's work, a call at a time. Call number `n` is made from line `n` of `host.cu`, and
//! every instruction of a kernel that it launches is on line `n` of `kernel.cu`.

use warptrace_analysis::{Assumption, AssumptionSet, Options, Report};
use warptrace_schema::*;

use crate::builder::{Builder, GLOBAL, GPU_SCOPE, Lanes, T0, W0, write_events};

/// The legacy default stream, two blocking ones, and two that are not.
pub const STREAMS: [u64; 5] = [10, 11, 12, 13, 14];
pub const LEGACY: u64 = STREAMS[0];
pub const FIRST: u64 = STREAMS[3];
pub const SECOND: u64 = STREAMS[4];
/// Two allocations that every script starts with, and a word in the second.
pub const DATA: u64 = GLOBAL;
pub const FLAG: u64 = GLOBAL + 4096;
pub const PAGEABLE: u64 = 4096;
const BYTES: u64 = 1024;
const CONTEXT: u64 = 1;

// Instructions that leave no row.
pub const GRID_WAIT: u128 = 0x000fe200_00000000_00000000_0000782e;
pub const GRID_TRIGGER: u128 = 0x000fe200_00000000_00000000_0000782d;
pub const TEXTURE_LOAD: u128 = 0x000fe200_00000000_00000000_00007b66;
pub const SURFACE_STORE: u128 = 0x000fe200_00000000_00000000_00007b9d;
const VOLATILE_STORE: u128 = 0x001fe200_0c115904_00000005_02007986;
/// `LDC` of the first word of the bank of variables.
pub const CONSTANT_LOAD: u128 = 0x000fe200_00000800_00c00000_ff027b82;

/// A kernel's rows, and the instructions between them.
#[derive(Clone)]
pub struct Code {
    builder: Builder,
    unrecorded: Vec<(u32, u128)>,
}

pub fn code() -> Code {
    Code::of(Builder::new(1, 1))
}

pub fn reads(address: u64) -> Code {
    code().then(|rows| rows.load(T0, address))
}

pub fn writes(address: u64) -> Code {
    code().then(|rows| rows.store(T0, address))
}

impl Code {
    pub fn of(builder: Builder) -> Self {
        let warps = builder.warps(0);
        let entered =
            warps.into_iter().fold(builder, |rows, warp| rows.row(warp, Kind::BlockEnter, Event::default()));
        Self { builder: entered, unrecorded: Vec::new() }
    }

    pub fn then(self, add: impl FnOnce(Builder) -> Builder) -> Self {
        Self { builder: add(self.builder), ..self }
    }

    pub fn run(self, by: Lanes, instruction: u128) -> Self {
        let mut this = self.then(|rows| rows.tick(by).tick(by));
        this.unrecorded.push((this.builder.rows.pop().unwrap().site, instruction));
        this.then(|rows| rows.tick(by))
    }

    pub fn volatile_store(self, address: u64) -> Self {
        let mut this = self.then(|rows| rows.store(T0, address).but(|row| row.flags = GPU_SCOPE));
        this.unrecorded.push((this.builder.rows.last().unwrap().site, VOLATILE_STORE));
        this
    }

    pub fn release(self, flag: u64) -> Self {
        self.then(|rows| rows.fence(W0, GPU_SCOPE).store(T0, flag).but(|row| row.flags = GPU_SCOPE))
    }

    pub fn acquire(self, flag: u64) -> Self {
        self.then(|rows| rows.load(T0, flag).but(|row| row.flags = GPU_SCOPE).fence(W0, GPU_SCOPE))
    }
}

#[derive(Clone, Default)]
pub struct Script {
    pub calls: Vec<ApiCall>,
    pub launches: Vec<Launch>,
    pub memcpys: Vec<Memcpy>,
    pub memsets: Vec<Memset>,
    pub allocations: Vec<Allocation>,
    pub events: Vec<HostEvent>,
    pub edges: Vec<GraphEdge>,
    pub ending: Ending,
    /// Who makes the next call.
    pub thread: u32,
    /// The node that the next work is, and the call that launches its graph.
    pub node: u64,
    open_call: Option<u64>,
    seq: u64,
    kernels: Vec<Kernel>,
    pub sites: Vec<Site>,
    rows: Vec<Event>,
    patterns: Vec<Pattern>,
}

pub fn script() -> Script {
    let mut script = Script::default().event(HostKind::StreamLegacy, LEGACY, 0, 0);
    for stream in &STREAMS[1..] {
        script = script.event(HostKind::StreamCreate, *stream, 1, u64::from(*stream >= FIRST));
    }
    script.allocate(DATA, Memory::Device).allocate(FLAG, Memory::Device)
}

/// Gives a row the place of the next call.
macro_rules! stamped {
    ($script:ident, $type:ident { $($fields:tt)* }) => {{
        let (seq, call, stack) = $script.next();
        $type { seq, call, stack, context: CONTEXT, node: $script.node, $($fields)* }
    }};
}

impl Script {
    /// The line of the latest call.
    pub fn line(&self) -> u32 {
        self.calls.len() as u32
    }

    fn next(&mut self) -> (u64, u64, u32) {
        self.seq += 3;
        let stack = self.line() + 1;
        let (seq, exit_seq) = (self.seq - 1, self.seq + 1);
        self.calls.push(ApiCall { seq, exit_seq, stack, thread: self.thread, ..ApiCall::default() });
        (self.seq, self.open_call.unwrap_or(seq), stack)
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn failure(mut self, name: &str, status: u32) -> Self {
        self.next();
        self.with(|script| {
            let call = script.calls.last_mut().unwrap();
            call.name = name.into();
            call.result = status;
        })
    }

    pub fn event(mut self, kind: HostKind, stream: u64, object: u64, value: u64) -> Self {
        let row = stamped!(self, HostEvent { kind, stream, object, value, ..HostEvent::default() });
        self.events.push(row);
        self
    }

    /// Changes the latest row of `host_events`.
    pub fn but(self, change: impl FnOnce(&mut HostEvent)) -> Self {
        self.with(|script| change(script.events.last_mut().unwrap()))
    }

    pub fn sync(self, stream: u64) -> Self {
        self.event(HostKind::StreamSync, stream, 0, 0)
    }

    pub fn allocation(mut self, address: u64, size: u64, memory: Memory, freed: bool) -> Self {
        let row = stamped!(self, Allocation { address, size, memory, freed, ..Allocation::default() });
        self.allocations.push(row);
        self
    }

    pub fn allocate(self, address: u64, memory: Memory) -> Self {
        self.allocation(address, BYTES, memory, false)
    }

    pub fn free(self, address: u64) -> Self {
        self.allocation(address, BYTES, Memory::Device, true)
    }

    pub fn memset(mut self, stream: u64, address: u64) -> Self {
        let shape = Memset { width: 4, height: 1, element_size: 1, is_async: true, ..Memset::default() };
        let row = stamped!(self, Memset { stream, address, ..shape });
        self.memsets.push(row);
        self
    }

    /// An asynchronous copy of a word.
    pub fn copy(mut self, stream: u64, src_address: u64, dst_address: u64) -> Self {
        let direction = match (src_address < GLOBAL, dst_address < GLOBAL) {
            (true, _) => Direction::HostToDevice,
            (_, true) => Direction::DeviceToHost,
            _ => Direction::DeviceToDevice,
        };
        let shape = Memcpy { size: 4, is_async: true, direction, ..Memcpy::default() };
        let row = stamped!(self, Memcpy { stream, src_address, dst_address, ..shape });
        self.memcpys.push(row);
        self
    }

    pub fn but_copy(self, change: impl FnOnce(&mut Memcpy)) -> Self {
        self.with(|script| change(script.memcpys.last_mut().unwrap()))
    }

    pub fn launch(mut self, stream: u64, code: Code) -> Self {
        let builder = code.builder.finished();
        let id = self.launches.len() as u32;
        let (mut kernel, sites) = builder.code();
        for (site, word) in code.unrecorded {
            kernel.code[16 * site as usize..][..16].copy_from_slice(&word.to_le_bytes());
        }
        let launch = stamped!(self, Launch { id, kernel: id, stream, ..builder.launch.clone() });
        let first_site = self.sites.last().map_or(0, |last| last.id + 1);
        let first_pattern = self.patterns.len() as u32;
        self.sites.extend(sites.into_iter().map(|site| Site {
            id: first_site + site.id,
            kernel: id,
            file: "kernel.cu".into(),
            line: launch.stack,
            ..site
        }));
        self.rows.extend(builder.stamped().into_iter().map(|row| Event {
            launch: id,
            site: first_site + row.site,
            pattern: if row.pattern == 0 { 0 } else { first_pattern + row.pattern },
            ..row
        }));
        self.patterns.extend(
            builder.patterns.iter().map(|pattern| Pattern { id: first_pattern + pattern.id, ..*pattern }),
        );
        self.kernels.push(Kernel { id, ..kernel });
        self.launches.push(launch);
        self
    }

    pub fn but_launch(self, change: impl FnOnce(&mut Launch)) -> Self {
        self.with(|script| change(script.launches.last_mut().unwrap()))
    }

    /// A launch with programmatic stream serialisation.
    pub fn dependent(self, stream: u64, code: Code) -> Self {
        self.launch(stream, code).but_launch(|launch| launch.programmatic = true)
    }

    /// A launch that the filters left out.
    pub fn filtered(self, stream: u64) -> Self {
        let rows = self.rows.len();
        self.launch(stream, code())
            .but_launch(|launch| launch.recorded = false)
            .with(|script| script.rows.truncate(rows))
    }

    /// Launches an executable graph. `add_nodes` sets `node` before each piece of work; `edges` are `None` if not known.
    pub fn graph(
        mut self,
        stream: u64,
        exec: u64,
        edges: Option<&[(u64, u64)]>,
        add_nodes: impl FnOnce(Self) -> Self,
    ) -> Self {
        let graph = if edges.is_some() { self.seq } else { 0 };
        for &(source, target) in edges.unwrap_or_default() {
            self.edges.push(GraphEdge { graph, source, target, ..GraphEdge::default() });
        }
        self.open_call = Some(self.seq + 2);
        let submitted = add_nodes(self.event(HostKind::GraphBegin, stream, exec, 0)).in_node(0);
        submitted.event(HostKind::GraphEnd, stream, exec, graph).with(|script| script.open_call = None)
    }

    pub fn in_node(self, node: u64) -> Self {
        Self { node, ..self }
    }

    pub fn write(&self, file_rows: usize) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        let writer = TraceWriter::create(folder.path()).unwrap();
        let frame = |stack| Frame { stack, file: "host.cu".into(), line: stack, ..Frame::default() };
        write_events(&writer, &self.launches, &self.rows, &self.patterns, &[], file_rows);
        macro_rules! write {
            ($($rows:expr),+) => { $(writer.write_table(&$rows).unwrap();)+ };
        }
        write!(
            self.calls,
            self.launches,
            self.memcpys, self.memsets, self.allocations, self.events, self.edges
        );
        write!(self.kernels, self.sites, (1..=self.line()).map(frame).collect::<Vec<_>>());
        writer
            .finish(Provenance { library: FULL_LIBRARY, ending: self.ending, ..Provenance::default() })
            .unwrap();
        folder
    }

    /// `dropped` names an assumption that does not hold.
    pub fn report(&self, rules: &str, dropped: Option<&str>, file_rows: usize) -> Report {
        let assumptions = AssumptionSet::without(dropped.map(|name| Assumption::named(name).unwrap()));
        let options = Options { rules: rules.parse().unwrap(), assumptions, ..Options::default() };
        warptrace_analysis::analyze(&Trace::open(self.write(file_rows).path()).unwrap(), &options).unwrap()
    }

    /// The rules that are broken, and the kinds of work that are unchecked.
    pub fn verdict(&self, rules: &str) -> Vec<&'static str> {
        let report = self.report(rules, None, usize::MAX);
        crate::rules_of(&report).into_iter().chain(report.unchecked.iter().map(|entry| entry.kind)).collect()
    }
}
