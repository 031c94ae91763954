//! Turns the Sanitizer's callbacks into the same terms for every library.

use std::ffi::{CStr, c_char, c_void};

use warptrace_schema::{Allocation, HostEvent, HostKind, Memory};

use crate::params::Fields;
use crate::sys::{self, Id, older};

/// An API call at its entry or exit.
#[derive(Clone, Copy)]
pub struct Call {
    pub is_driver: bool,
    pub name: &'static str,
    pub context: u64,
    /// Valid only while this callback runs.
    pub fields: Fields,
}

/// What a graph's node does.
pub enum Work<'a> {
    Launch(&'a sys::Launch, &'a CStr),
    Memcpy(&'a sys::Memcpy),
    Memset(&'a sys::Memset),
    Allocation(Allocation),
    Other,
}

pub enum Callback<'a> {
    Enter(Call),
    Exit(Call, u32),
    ModuleLoaded(&'a sys::Module, &'a [u8]),
    ArrayCreated(&'a sys::Array),
    Launch(&'a sys::Launch, &'a CStr),
    Memcpy(&'a sys::Memcpy),
    Memset(&'a sys::Memset),
    Allocation(Allocation),
    Host(HostEvent),
    GraphCreated(&'a sys::GraphExec),
    /// The node, its `CUgraphNodeType`, and what it does.
    GraphNode(u64, u32, Work<'a>),
}

/// A callback's data. It lives as long as the callback.
#[derive(Clone, Copy)]
pub struct Data {
    pointer: *const c_void,
    /// Whether the library lays it out as 13.5 does.
    is_current: bool,
}

impl Data {
    /// # Safety
    /// `pointer` must be the data of a running callback. Neither the result nor what is decoded from it
    /// may outlive the callback, and it must be decoded with that callback's domain and id.
    pub unsafe fn new(pointer: *const c_void, is_current: bool) -> Self {
        Self { pointer, is_current }
    }

    fn get<'a, T>(self) -> &'a T {
        // SAFETY: each caller asks for the type that the API documents for its id.
        unsafe { &*self.pointer.cast() }
    }

    /// For a structure that older libraries lay out as `Older`.
    fn either<T: Copy, Older: Copy + Into<T>>(self) -> T {
        if self.is_current { *self.get::<T>() } else { (*self.get::<Older>()).into() }
    }

    /// `None` for the callbacks of a graph's upload, which runs nothing, and for ids newer than the header.
    pub fn decode<'a>(self, domain: u32, id: u32) -> Option<Callback<'a>> {
        if domain == sys::DRIVER_API || domain == sys::RUNTIME_API {
            return self.call(domain == sys::DRIVER_API);
        }
        let memory = |usual, freed| Callback::Allocation(allocation(self.get(), usual, freed));
        let id = Id::new(domain, id)?;
        Some(match id {
            Id::ModuleLoad => {
                let module: &sys::Module = self.get();
                if module.cubin.is_null() {
                    return Some(Callback::ModuleLoaded(module, &[]));
                }
                // SAFETY: a cubin that is given has this size.
                Callback::ModuleLoaded(module, unsafe {
                    std::slice::from_raw_parts(module.cubin, module.size)
                })
            }
            Id::DeviceAlloc | Id::DeviceFree => memory(Memory::Device, id == Id::DeviceFree),
            Id::HostAlloc | Id::HostFree => memory(Memory::Pinned, id == Id::HostFree),
            Id::PoolAlloc | Id::PoolFree => memory(Memory::Pool, id == Id::PoolFree),
            Id::PoolImport => memory(Memory::Mapped, false),
            Id::ExternalMap => {
                let &sys::External { context, device, address, size, .. } = self.get();
                Callback::Allocation(Allocation { context, device, address, size, ..mapping() })
            }
            Id::ArrayCreate => Callback::ArrayCreated(self.get()),
            Id::Launch => Callback::Launch(self.get(), text(self.get::<sys::Launch>().name)),
            Id::Memcpy | Id::BatchItem => Callback::Memcpy(self.get()),
            Id::Memset => Callback::Memset(self.get()),
            Id::GraphCreate => Callback::GraphCreated(self.get()),
            Id::GraphNode | Id::GraphNodeEnd if self.get::<sys::Node>().is_upload != 0 => return None,
            Id::GraphBegin | Id::GraphSubmitted if self.get::<sys::GraphLaunch>().is_upload != 0 => {
                return None;
            }
            Id::GraphNode => graph_node(self.get()),
            _ => Callback::Host(self.host_event(id)),
        })
    }

    fn call<'a>(self, is_driver: bool) -> Option<Callback<'a>> {
        let raw: &sys::Call = self.get();
        let name = text(raw.name).to_str().ok()?;
        // SAFETY: the parameters last as long as the callback.
        let call = Call { is_driver, name, context: raw.context, fields: unsafe { Fields::new(raw.params) } };
        if raw.is_exit == 0 {
            return Some(Callback::Enter(call));
        }
        // Some of the runtime's calls return a string or nothing in place of a status.
        let has_status = !name.starts_with("cudaGetError") && !name.starts_with("cudaCreateChannelDesc");
        // SAFETY: at an exit the result is null or points to a status.
        let status = if has_status { unsafe { raw.result.as_ref() } } else { None };
        Some(Callback::Exit(call, status.copied().unwrap_or(0)))
    }

    /// The callbacks that become one row of `host_events`.
    fn host_event(self, id: Id) -> HostEvent {
        let none = HostEvent::default;
        let context = || {
            let sys::Context { context, green, device } = self.either::<_, older::Context>();
            HostEvent { context, green, value: device.into(), ..none() }
        };
        let stream = || {
            let sys::Stream { context, green, public, stream } = self.either::<_, older::Stream>();
            HostEvent { context, green, stream, object: public, ..none() }
        };
        let event = || {
            let sys::Event { event, on } = self.either::<_, older::Event>();
            let is_on_stream = matches!(id, Id::EventRecord | Id::EventWait);
            let is_on_green = matches!(id, Id::GreenRecord | Id::GreenWait);
            HostEvent {
                context: on.context,
                stream: if is_on_stream { on.stream } else { 0 },
                green: if is_on_green { on.green } else { 0 },
                object: event,
                ..none()
            }
        };
        let on = |on: &sys::OnStream| HostEvent { context: on.context, stream: on.stream, ..none() };
        let pool = |device: fn(&sys::Pool) -> u32| {
            let pool: &sys::Pool = self.get();
            HostEvent { object: pool.pool, value: device(pool).into(), ..none() }
        };
        let functions = || {
            let &sys::Functions { context, module, count, .. } = self.get();
            HostEvent { context, object: module, value: count.into(), ..none() }
        };
        let range = || {
            let &sys::Range { address, size } = self.get();
            HostEvent { object: address, value: size, ..none() }
        };
        let endpoint = || {
            let &sys::Endpoint { address, size, id, .. } = self.get();
            HostEvent { object: id.into(), address, size, ..none() }
        };
        let launch = || {
            let launch: &sys::Launch = self.get();
            HostEvent { object: launch.function, ..on(&launch.on) }
        };
        let memop = |flags| {
            let memop: &sys::Memop = self.get();
            let size = if memop.is_64_bits == 0 { 4 } else { 8 };
            HostEvent { object: memop.address, value: memop.value, size, flags, ..on(&memop.on) }
        };
        let graph_launch = || {
            let launch: &sys::GraphLaunch = self.get();
            HostEvent { object: launch.exec, ..on(&launch.on) }
        };
        let external = || {
            let &sys::External { context, handle, .. } = self.get();
            HostEvent { context, object: handle, ..none() }
        };
        let (kind, row) = match id {
            Id::DriverReady => (HostKind::DriverReady, none()),
            Id::ContextCreating => (HostKind::ContextCreating, context()),
            Id::ContextCreate => (HostKind::ContextCreate, context()),
            Id::ContextDestroy => (HostKind::ContextDestroy, context()),
            Id::ContextDestroyed => (HostKind::ContextDestroyed, context()),
            Id::GreenCreate => (HostKind::GreenCreate, context()),
            Id::GreenDestroy => (HostKind::GreenDestroy, context()),
            Id::GreenDestroyed => (HostKind::GreenDestroyed, context()),
            Id::StreamCreate => (HostKind::StreamCreate, stream()),
            Id::StreamDestroy => (HostKind::StreamDestroy, stream()),
            Id::StreamDestroyed => (HostKind::StreamDestroyed, stream()),
            Id::ModuleUnload => {
                let &sys::Module { context, module, .. } = self.get();
                (HostKind::ModuleUnload, HostEvent { context, object: module, ..none() })
            }
            Id::FreeDone => {
                let &sys::Memory { context, stream, address, size, .. } = self.get();
                (HostKind::FreeDone, HostEvent { context, stream, address, size, ..none() })
            }
            Id::PoolCreate => (HostKind::PoolCreate, pool(|pool| pool.device)),
            Id::PoolDestroy => (HostKind::PoolDestroy, pool(|pool| pool.device)),
            Id::PoolAccessGrant => (HostKind::PoolAccessGrant, pool(|pool| pool.peer)),
            Id::PoolAccessRevoke => (HostKind::PoolAccessRevoke, pool(|pool| pool.peer)),
            Id::ArrayDestroy => {
                let &sys::Array { context, array, .. } = self.get();
                (HostKind::ArrayDestroy, HostEvent { context, object: array, ..none() })
            }
            Id::FunctionsLoad => (HostKind::FunctionsLoad, functions()),
            Id::FunctionsPatch => (HostKind::FunctionsPatch, functions()),
            Id::AddressReserve => (HostKind::AddressReserve, range()),
            Id::AddressRelease => (HostKind::AddressRelease, range()),
            Id::EndpointCreate => (HostKind::EndpointCreate, endpoint()),
            Id::EndpointDestroy => (HostKind::EndpointDestroy, endpoint()),
            Id::StreamSync => (HostKind::StreamSync, on(self.get())),
            Id::ContextSync => (HostKind::ContextSync, HostEvent { stream: 0, ..on(self.get()) }),
            Id::GreenSync => {
                let sync: &sys::Synchronize = self.get();
                (HostKind::ContextSync, HostEvent { stream: 0, green: sync.green, ..on(&sync.on) })
            }
            Id::LaunchReady => (HostKind::LaunchReady, launch()),
            Id::LaunchEnd => (HostKind::LaunchEnd, launch()),
            Id::BatchItemEnd => (HostKind::BatchItemEnd, on(self.get())),
            Id::BatchPushBegin => (HostKind::BatchPushBegin, on(&self.get::<sys::Push>().on)),
            Id::BatchPushEnd => (HostKind::BatchPushEnd, on(&self.get::<sys::Push>().on)),
            Id::StreamWrite => (HostKind::StreamWrite, memop(0)),
            Id::StreamWait => (HostKind::StreamWait, memop(warptrace_schema::wait::UNKNOWN)),
            Id::StreamReduce => {
                // SAFETY: a reduction sets this field.
                (HostKind::StreamReduce, memop(unsafe { self.get::<sys::Memop>().operation.assume_init() }))
            }
            Id::MemoryAttach => {
                let &sys::Attach { context, stream, address, visibility, .. } = self.get();
                let row = HostEvent { context, stream, object: address, value: visibility.into(), ..none() };
                (HostKind::MemoryAttach, row)
            }
            Id::GraphCreating => {
                let &sys::GraphExec { graph, exec, .. } = self.get();
                (HostKind::GraphCreating, HostEvent { object: exec, value: graph, ..none() })
            }
            Id::GraphDestroy => {
                (HostKind::GraphDestroy, HostEvent { object: self.get::<sys::GraphExec>().exec, ..none() })
            }
            Id::GraphNodeEnd => {
                (HostKind::GraphNodeEnd, HostEvent { node: self.get::<sys::Node>().node, ..none() })
            }
            Id::GraphBegin => (HostKind::GraphBegin, graph_launch()),
            Id::GraphSubmitted => (HostKind::GraphSubmitted, graph_launch()),
            Id::EventCreate => (HostKind::EventCreate, event()),
            Id::EventDestroy => (HostKind::EventDestroy, event()),
            Id::EventRecord | Id::ContextRecord | Id::GreenRecord => (HostKind::EventRecord, event()),
            Id::EventWait | Id::ContextWait | Id::GreenWait => (HostKind::EventWait, event()),
            Id::EventSync | Id::ContextEventSync => (HostKind::EventSync, event()),
            Id::ExternalImport => (HostKind::ExternalImport, external()),
            Id::ExternalDestroy => (HostKind::ExternalDestroy, external()),
            Id::DriverMessage => {
                let &sys::Logged { message, level, .. } = self.get();
                let text = text(message).to_string_lossy().into();
                (HostKind::DriverMessage, HostEvent { text, value: level.into(), ..none() })
            }
            Id::ModuleLoad
            | Id::DeviceAlloc
            | Id::DeviceFree
            | Id::HostAlloc
            | Id::HostFree
            | Id::PoolAlloc
            | Id::PoolFree
            | Id::PoolImport
            | Id::ExternalMap
            | Id::ArrayCreate
            | Id::Launch
            | Id::Memcpy
            | Id::BatchItem
            | Id::Memset
            | Id::GraphCreate
            | Id::GraphNode => unreachable!("`decode` has taken these"),
        };
        HostEvent { kind, ..row }
    }
}

fn text<'a>(text: *const c_char) -> &'a CStr {
    // SAFETY: a callback's texts are null, or C strings that last as long as the callback.
    if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } }
}

fn graph_node(node: &sys::Node) -> Callback<'_> {
    use crate::graph::node_type::*;
    // SAFETY: the node's type says which member of the union is set.
    let work = unsafe {
        match node.kind {
            KERNEL => Work::Launch(&node.work.launch, text(node.work.launch.name)),
            MEMCPY => Work::Memcpy(&node.work.memcpy),
            MEMSET => Work::Memset(&node.work.memset),
            ALLOC => Work::Allocation(allocation(&node.work.memory, Memory::Pool, false)),
            FREE => Work::Allocation(Allocation {
                freed: true,
                memory: Memory::Pool,
                address: node.work.freed,
                ..Allocation::default()
            }),
            _ => Work::Other,
        }
    };
    Callback::GraphNode(node.node, node.kind, work)
}

/// A mapping that may be read, written and used by atomics.
pub fn mapping() -> Allocation {
    Allocation { memory: Memory::Mapped, permissions: 7, ..Allocation::default() }
}

fn allocation(from: &sys::Memory, usual: Memory, freed: bool) -> Allocation {
    const MODULE: u32 = 1;
    const MANAGED: u32 = 2;
    const DRIVER: u32 = 0x40 | 0x80;
    let marks = [(MODULE, Memory::Module), (DRIVER, Memory::Driver), (MANAGED, Memory::Managed)];
    let is_pooled = usual == Memory::Pool;
    Allocation {
        context: from.context,
        stream: if is_pooled { from.stream } else { 0 },
        freed,
        memory: marks.iter().find(|(bits, _)| from.flags & bits != 0).map_or(usual, |mark| mark.1),
        address: from.address,
        size: from.size,
        device: from.device,
        permissions: from.permissions,
        pool: if is_pooled { from.pool } else { 0 },
        flags: from.flags,
        ..Allocation::default()
    }
}
