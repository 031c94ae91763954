//! The host's side of the conversation. Rows travel as the schema declares them; the record process
//! fills in `process`, and turns the process's own numbers for kernels and stacks into the trace's.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use warptrace_schema::{
    Allocation, ApiCall, ApiParam, Gap, GraphEdge, HostEvent, Launch, Memcpy, Memset, Version,
};

use crate::Quota;
use crate::rings::Geometry;

/// The library's tags lie below this. The rest are for the runs of kernels in conditional graph nodes.
pub const FIRST_RUN_TAG: u32 = 1 << (crate::row::TAG.bits - 1);

/// From the library to the record process.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// A call was entered.
    Enter(ApiCall),
    /// The call `call` returned. `stack` is set if it failed.
    Exit { call: u64, seq: u64, end_ns: u64, context: u64, result: u32, stack: u32 },
    /// A parameter of a call.
    Param(ApiParam),
    /// A launch, whose rows will carry `tag`.
    Launch { launch: Launch, tag: u32 },
    /// A graph with conditional nodes may be launched from now on. The empty answer says that this is known.
    ExpectRuns,
    /// A copy.
    Memcpy(Memcpy),
    /// A memset.
    Memset(Memset),
    /// An allocation or a free.
    Allocation(Allocation),
    /// Anything else that happened on the host.
    Host(HostEvent),
    /// A dependency in a graph.
    Edge(GraphEdge),
    /// Something could not be recorded.
    Gap(Gap),
    /// The next stack, counted from 1: objects and offsets, innermost first.
    Stack(Vec<(PathBuf, u64)>),
    /// The next stack, which is an earlier one with Python's frames around it: files, functions and lines, innermost first.
    PythonStack { native: u32, frames: Vec<(String, String, u32)> },
    /// A module's cubin.
    Module { module: u64, cubin: Cubin },
    /// Asks for a [`Patches`] that suits this module's code.
    NeedPatches { module: u64 },
    /// Asks for a list of [`ToProbe`]: the functions that need stand-ins before their module is patched.
    NeedProbes { module: u64 },
    /// A function's probes are in place.
    Probed { module: u64, symbol: String },
    /// Asks for a [`RingSet`] for a new context.
    NeedRings { gpu: String, driver: Version },
    /// Announces the next kernel, counted from 0, and asks for its [`KernelPlan`].
    NeedPlan { module: u64, symbol: String, pc: u64, barrier_count: u32 },
    /// Asks whether launches in these NVTX ranges are wanted.
    NeedRange(String),
    /// Asks whether all the launches of a kernel that write rows have been seen to end.
    IsIdle { kernel: u32 },
    /// Where a separately compiled function lies.
    Function { module: u64, symbol: String, pc: u64 },
}

/// Bytes that are copied in one piece.
#[derive(Clone, Debug)]
pub struct Cubin(pub Vec<u8>);

impl Serialize for Cubin {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Cubin {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(bytes.to_vec()))
    }
}

/// The first thing that a library hears. It comes with the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    /// The Sanitizer library to load.
    pub library: PathBuf,
    /// Its release.
    pub version: Version,
    /// The limits on the launches that the other filters accept.
    pub quota: Quota,
    /// Whether only the launches in some NVTX ranges are wanted.
    pub filters_ranges: bool,
    /// The id of the record process.
    pub recorder: u32,
}

/// The compiled device patches; empty if they could not be compiled.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Patches {
    /// Their code.
    pub cubin: Vec<u8>,
    /// The Sanitizer's instruction ids that they serve. The one for id N is called `patch_N`.
    pub instructions: Vec<u32>,
    /// Whether they can read the operands of probed instructions.
    pub reads_operands: bool,
}

/// A function that is to get probes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToProbe {
    /// Its name in the cubin.
    pub symbol: String,
    /// Its code as it was compiled.
    pub code: Cubin,
    /// Whether its operands are to be read. Some probes are needed only to keep it running.
    pub reads_operands: bool,
}

/// Comes with the memory of a context's rings, if they could be made.
pub type RingSet = Option<Geometry>;

/// What the library needs to know of a kernel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KernelPlan {
    /// Whether the name filters accept it.
    pub wanted: bool,
    /// The offset and size of each parameter.
    pub params: Vec<(u32, u32)>,
    /// The module's separately compiled functions whose place is not known yet.
    pub functions: Vec<String>,
    /// The kernel and the separately compiled functions, as far as they need probes and have none yet.
    pub probes: Vec<ToProbe>,
    /// The module's variables, the first time that one of its kernels is planned.
    pub variables: Vec<Variable>,
    /// Its own code, if some of its launches may be filtered out, and can then run without patches.
    pub unpatched: Option<Unpatched>,
}

/// A function as it was compiled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unpatched {
    /// Its code.
    pub code: Cubin,
    /// The offsets of the instructions that the loader edits.
    pub relocated: Vec<u32>,
}

/// A `__device__` or `__constant__` variable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    /// Its name in the cubin.
    pub name: String,
    /// For a constant, its offset in the bank that holds a module's constants.
    pub constant_offset: Option<u32>,
}
