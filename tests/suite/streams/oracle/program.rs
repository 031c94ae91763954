//! A program of calls on streams, and the trace that it would leave.

use warptrace_schema::{GraphEdge, HostKind, early_event};

use crate::builder::{T0, W0};
use crate::streams::script::*;

// The values of `CUgraphNodeType` for nodes that touch no memory.
const CHILD_GRAPH_NODE: u64 = 4;
const EVENT_WAIT_NODE: u64 = 6;
const EVENT_RECORD_NODE: u64 = 7;

#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub word: u64,
    pub writes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event(pub u64);

/// A word that is set once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flag(pub u64);

/// What a kernel's one thread does next.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Access(Access),
    Trigger,
    GridWait,
    Release(Flag),
    Acquire(Flag),
}

/// How early work may start behind a kernel, through a graph's edge or an event of the kernel's launch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Early {
    AtTrigger,
    AtStart,
    /// As `AtStart`, but `griddepcontrol.wait` does not wait for the kernel.
    LaunchCompletion,
}

#[derive(Clone, Copy, Debug)]
pub enum Edge {
    Absent,
    Full,
    /// It is full unless it joins two kernels.
    Early(Early),
}

#[derive(Clone, Debug)]
pub enum NodeWork {
    Kernel(Vec<Step>),
    Memset { word: u64 },
    Record(Event),
    Wait(Event),
    Child(Vec<Node>),
    Empty,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub work: NodeWork,
    /// From each earlier node.
    pub edges: Vec<Edge>,
}

impl Node {
    /// The index of each node that it depends on, and how early it may start behind it.
    pub fn sources<'a>(&'a self, earlier: &'a [Node]) -> impl Iterator<Item = (usize, Option<Early>)> + 'a {
        let is_kernel = |node: &Node| matches!(node.work, NodeWork::Kernel(_));
        earlier.iter().zip(&self.edges).enumerate().filter_map(move |(index, (source, edge))| match *edge {
            Edge::Absent => None,
            Edge::Early(early) if is_kernel(source) && is_kernel(self) => Some((index, Some(early))),
            Edge::Early(_) | Edge::Full => Some((index, None)),
        })
    }
}

#[derive(Clone, Debug)]
pub enum Call {
    Launch { steps: Vec<Step>, programmatic: bool, event: Option<(Event, Early)> },
    Graph { exec: u64, nodes: Vec<Node> },
    Memset { word: u64 },
    BlockingCopyToHost { word: u64 },
    WriteFlag(Flag),
    WaitFlag(Flag),
    Record(Event),
    Wait(Event),
    SyncEvent(Event),
    SyncStream,
    SyncDevice,
}

/// Each call, with the index of its stream in [`STREAMS`].
pub type Program = Vec<(usize, Call)>;

fn address_of_word(word: u64) -> u64 {
    DATA + 4 * word
}

fn address_of_flag(flag: Flag) -> u64 {
    FLAG + 64 * flag.0
}

fn kernel(steps: &[Step]) -> Code {
    steps.iter().fold(code(), |code, step| match *step {
        Step::Access(Access { word, writes: true }) => {
            code.then(|rows| rows.store(T0, address_of_word(word)))
        }
        Step::Access(Access { word, writes: false }) => {
            code.then(|rows| rows.load(T0, address_of_word(word)))
        }
        Step::Trigger => code.run(W0, GRID_TRIGGER),
        Step::GridWait => code.run(W0, GRID_WAIT),
        Step::Release(flag) => code.release(address_of_flag(flag)),
        Step::Acquire(flag) => code.acquire(address_of_flag(flag)),
    })
}

/// A program's trace.
pub struct Recording {
    pub script: Script,
    /// The line of each kernel, memset and copy, in the program's order.
    pub lines: Vec<u32>,
    nodes: u64,
    /// Those of the graph that is being launched.
    edges: Vec<GraphEdge>,
}

impl Recording {
    pub fn of(program: &Program) -> Self {
        let mut this = Self { script: script(), lines: Vec::new(), nodes: 0, edges: Vec::new() };
        for (stream, call) in program {
            this.call(STREAMS[*stream], call);
        }
        this
    }

    fn add(&mut self, add: impl FnOnce(Script) -> Script) {
        self.script = add(std::mem::take(&mut self.script));
    }

    fn add_work(&mut self, add: impl FnOnce(Script) -> Script) {
        self.add(add);
        self.lines.push(self.script.line());
    }

    fn event(&mut self, kind: HostKind, stream: u64, object: u64, value: u64) {
        self.add(|script| script.event(kind, stream, object, value));
    }

    fn flag_operation(&mut self, kind: HostKind, stream: u64, flag: Flag) {
        self.add(|script| script.event(kind, stream, address_of_flag(flag), 1).but(|row| row.size = 4));
    }

    fn call(&mut self, stream: u64, call: &Call) {
        match *call {
            Call::Launch { ref steps, programmatic, event } => {
                self.add_work(|script| {
                    script.launch(stream, kernel(steps)).but_launch(|row| row.programmatic = programmatic)
                });
                if let Some((event, early)) = event {
                    self.event(HostKind::EventRecord, stream, event.0, 0);
                    self.script.events.last_mut().unwrap().flags = match early {
                        Early::AtTrigger => early_event::AT_TRIGGER,
                        Early::AtStart => early_event::AT_START,
                        Early::LaunchCompletion => early_event::LAUNCH_COMPLETION,
                    };
                }
            }
            Call::Graph { exec, ref nodes } => {
                let begun = std::mem::take(&mut self.script);
                self.script = begun.graph(stream, exec, Some(&[]), |script| {
                    self.script = script;
                    self.nodes(stream, nodes);
                    std::mem::take(&mut self.script)
                });
                let graph = self.script.events.last().unwrap().value;
                self.script.edges.extend(self.edges.drain(..).map(|edge| GraphEdge { graph, ..edge }));
            }
            Call::Memset { word } => self.add_work(|script| script.memset(stream, address_of_word(word))),
            Call::BlockingCopyToHost { word } => self.add_work(|script| {
                script.copy(stream, address_of_word(word), PAGEABLE).but_copy(|copy| copy.is_async = false)
            }),
            Call::WriteFlag(flag) => self.flag_operation(HostKind::StreamWrite, stream, flag),
            Call::WaitFlag(flag) => self.flag_operation(HostKind::StreamWait, stream, flag),
            Call::Record(event) => self.event(HostKind::EventRecord, stream, event.0, 0),
            Call::Wait(event) => self.event(HostKind::EventWait, stream, event.0, 0),
            Call::SyncEvent(event) => self.event(HostKind::EventSync, 0, event.0, 0),
            Call::SyncStream => self.event(HostKind::StreamSync, stream, 0, 0),
            Call::SyncDevice => self.event(HostKind::ContextSync, 0, 0, 0),
        }
    }

    fn edge(&mut self, source: u64, target: u64, early: Option<Early>) {
        let (port, edge_type) = match early {
            None => (0, 0),
            Some(Early::AtTrigger) => (1, 1),
            Some(Early::AtStart) => (2, 1),
            Some(Early::LaunchCompletion) => (2, 0),
        };
        let programmatic = early.is_some();
        self.edges.push(GraphEdge { source, target, programmatic, port, edge_type, ..GraphEdge::default() });
    }

    /// Adds the nodes of a graph, and returns the vertices at which each begins and ends.
    fn nodes(&mut self, stream: u64, nodes: &[Node]) -> Vec<(u64, u64)> {
        let mut vertices = Vec::<(u64, u64)>::new();
        for (index, node) in nodes.iter().enumerate() {
            self.nodes += 1;
            let handle = 2 * self.nodes;
            let beginning = handle + u64::from(matches!(node.work, NodeWork::Child(_)));
            self.script.node = handle;
            match node.work {
                NodeWork::Kernel(ref steps) => self.add_work(|script| script.launch(stream, kernel(steps))),
                NodeWork::Memset { word } => {
                    self.add_work(|script| script.memset(stream, address_of_word(word)))
                }
                NodeWork::Record(event) => {
                    self.event(HostKind::GraphNode, stream, 0, EVENT_RECORD_NODE);
                    self.event(HostKind::EventRecord, stream, event.0, 0);
                }
                NodeWork::Wait(event) => {
                    self.event(HostKind::GraphNode, stream, 0, EVENT_WAIT_NODE);
                    self.event(HostKind::EventWait, stream, event.0, 0);
                }
                NodeWork::Child(ref inner) => {
                    self.event(HostKind::GraphNode, stream, 0, CHILD_GRAPH_NODE);
                    for (first, last) in self.nodes(stream, inner) {
                        self.edge(beginning, first, None);
                        self.edge(last, handle, None);
                    }
                }
                NodeWork::Empty => {}
            }
            for (source, early) in node.sources(&nodes[..index]) {
                self.edge(vertices[source].1, beginning, early);
            }
            vertices.push((beginning, handle));
        }
        vertices
    }
}
