//! The Sanitizer library, loaded at run time, behind safe calls.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use warptrace_schema::{Allocation, FULL_LIBRARY, HostEvent, HostKind, Memory, Version};

use crate::params::Params;
use crate::sys::{self, domain};

macro_rules! functions {
    ($($field:ident: $symbol:literal fn($($arg:ty),*);)+) => {
        pub struct Sanitizer {
            /// Whether this is a library that reports all that 13.5 does.
            pub full: bool,
            $($field: unsafe extern "C" fn($($arg),*) -> u32,)+
        }

        impl Sanitizer {
            pub fn load(path: &Path, version: Version) -> Result<Self, String> {
                let path = CString::new(path.as_os_str().as_bytes()).map_err(|cause| cause.to_string())?;
                // SAFETY: the record process has checked that this is a release with these signatures.
                // It is never unloaded.
                unsafe {
                    let found = |pointer: *mut c_void| match pointer.is_null() {
                        true => Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned()),
                        false => Ok(pointer),
                    };
                    let library = found(libc::dlopen(path.as_ptr(), libc::RTLD_NOW))?;
                    Ok(Self {
                        full: version >= FULL_LIBRARY,
                        $($field: std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($arg),*) -> u32>(
                            found(libc::dlsym(library, $symbol.as_ptr()))?,
                        ),)+
                    })
                }
            }
        }
    };
}

functions! {
    subscribe: c"sanitizerSubscribe" fn(*mut u64, sys::Handler, *mut c_void);
    enable_domain: c"sanitizerEnableDomain" fn(u32, u64, u32);
    add_patches: c"sanitizerAddPatches" fn(*const u8, u64);
    patch_instructions: c"sanitizerPatchInstructions" fn(u32, u64, *const c_char);
    patch_module: c"sanitizerPatchModule" fn(u64);
    set_launch_data: c"sanitizerSetLaunchCallbackData" fn(u64, u64, u64, u64);
    function_pc: c"sanitizerGetFunctionPcAndSize" fn(u64, *const c_char, *mut u64, *mut u64);
    barrier_count: c"sanitizerGetCudaBarrierCount" fn(u64, *mut u32);
    stream_handle: c"sanitizerGetStreamHandle" fn(u64, u64, *mut u64);
}

/// Calls one of the library's functions, and names it in the error.
macro_rules! call {
    ($sanitizer:ident.$function:ident($($arg:expr),*)) => {
        // SAFETY: handles come from the Sanitizer's own callbacks, and pointers from live references.
        match unsafe { ($sanitizer.$function)($($arg),*) } {
            0 => Ok(()),
            code => Err(format!("the Sanitizer's {} failed with code {code}", stringify!($function))),
        }
    };
}

/// An API call at its entry or exit.
#[derive(Clone, Copy)]
pub struct Call {
    pub is_driver: bool,
    pub name: &'static str,
    pub context: u64,
    pub params: Params,
}

/// What a graph's node does.
pub enum Work<'a> {
    Launch(&'a sys::Launch, &'a CStr),
    Memcpy(&'a sys::Memcpy),
    Memset(&'a sys::Memset),
    Allocation(Allocation),
    /// Its `CUgraphNodeType`.
    Other(u32),
}

/// A callback that matters, in the same terms for every library.
pub enum Callback<'a> {
    Enter(Call),
    Exit(Call, u32),
    ContextCreated { context: u64, device: u32 },
    ContextDestroyed(u64),
    ModuleLoaded(&'a sys::Module, &'a [u8]),
    ModuleUnloaded(&'a sys::Module),
    StreamCreated(HostEvent),
    Launch(&'a sys::Launch, &'a CStr),
    Memcpy(&'a sys::Memcpy),
    Memset(&'a sys::Memset),
    Allocation(Allocation),
    Host(HostEvent),
    GraphBegin(HostEvent),
    GraphNode(u64, Work<'a>),
    DeviceGraph,
}

impl Sanitizer {
    pub fn subscribe(&self, handler: sys::Handler) -> Result<(), String> {
        let mut subscriber = 0;
        call!(self.subscribe(&mut subscriber, handler, null_mut()))?;
        (domain::DRIVER_API..=domain::EXTERNAL_MEMORY)
            .try_for_each(|id| call!(self.enable_domain(1, subscriber, id)))
    }

    pub fn add_patches(&self, cubin: &[u8], context: u64) -> Result<(), String> {
        call!(self.add_patches(cubin.as_ptr(), context))
    }

    pub fn patch(&self, module: u64, instructions: &[u32]) -> Result<(), String> {
        for &id in instructions {
            let name = format!("patch_{id}\0");
            call!(self.patch_instructions(id, module, name.as_ptr().cast()))
                .map_err(|why| format!("{why} for id {id}"))?;
        }
        call!(self.patch_module(module))
    }

    pub fn set_launch_data(&self, launch: &sys::Launch, data: u64) -> Result<(), String> {
        call!(self.set_launch_data(launch.launch, launch.function, launch.stream, data))
    }

    pub fn function_pc(&self, module: u64, symbol: &CStr) -> Option<u64> {
        let (mut pc, mut size) = (0, 0);
        call!(self.function_pc(module, symbol.as_ptr(), &mut pc, &mut size))
            .ok()
            .map(|()| pc)
            .filter(|&pc| pc != 0)
    }

    pub fn barrier_count(&self, function: u64) -> u32 {
        let mut count = 0;
        call!(self.barrier_count(function, &mut count)).map_or(0, |()| count)
    }

    pub fn stream_handle(&self, context: u64, public: u64) -> Option<u64> {
        let mut handle = 0;
        call!(self.stream_handle(context, public, &mut handle)).ok().map(|()| handle)
    }

    /// # Safety
    /// The arguments must be those of a running callback, which the result must not outlive.
    pub unsafe fn decode<'a>(&self, domain: u32, id: u32, data: *const c_void) -> Option<Callback<'a>> {
        // SAFETY: as the caller promises.
        unsafe { if self.full { decode::<1>(domain, id, data) } else { decode::<0>(domain, id, data) } }
    }
}

fn event(kind: HostKind, context: u64, stream: u64, object: u64, value: u64) -> HostEvent {
    HostEvent { kind, context, stream, object, value, ..HostEvent::default() }
}

fn allocation(from: &sys::Memory, usual: Memory, freed: bool) -> Allocation {
    const MODULE: u32 = 1;
    const MANAGED: u32 = 2;
    const DRIVER: u32 = 0x40 | 0x80;
    let marks = [(MODULE, Memory::Module), (DRIVER, Memory::Driver), (MANAGED, Memory::Managed)];
    Allocation {
        context: from.context,
        stream: if usual == Memory::Pool { from.stream } else { 0 },
        freed,
        memory: marks.iter().find(|(bits, _)| from.flags & bits != 0).map_or(usual, |mark| mark.1),
        address: from.address,
        size: from.size,
        device: from.device,
        permissions: from.permissions,
        ..Allocation::default()
    }
}

/// # Safety
/// As for [`Sanitizer::decode`].
unsafe fn decode<'a, const GREEN: usize>(domain: u32, id: u32, data: *const c_void) -> Option<Callback<'a>> {
    use HostKind::*;
    macro_rules! data {
        ($type:ty) => {
            // SAFETY: the API documents this type for the domain and id that are matched here.
            unsafe { &*data.cast::<$type>() }
        };
    }
    // SAFETY: names are null, or C strings that last as long as the callback.
    let text = |name: *const c_char| (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    let host =
        |kind, context, stream, object, value| Callback::Host(event(kind, context, stream, object, value));
    let memory = |usual, freed| Callback::Allocation(allocation(data!(sys::Memory), usual, freed));
    Some(match (domain, id) {
        (domain::DRIVER_API | domain::RUNTIME_API, _) => {
            let raw = data!(sys::Call);
            let name = text(raw.name)?.to_str().ok()?;
            let call = Call {
                is_driver: domain == domain::DRIVER_API,
                name,
                context: raw.context,
                // SAFETY: the parameters last until the call's exit callback has returned.
                params: unsafe { Params::new(raw.params) },
            };
            // Some of the runtime's calls return a string or nothing in place of a status.
            let has_status = !name.starts_with("cudaGetError") && !name.starts_with("cudaCreateChannelDesc");
            match raw.is_exit {
                0 => Callback::Enter(call),
                // SAFETY: at an exit the result is null or points to a status.
                _ => Callback::Exit(
                    call,
                    unsafe { raw.result.as_ref() }.filter(|_| has_status).map_or(0, |code| *code),
                ),
            }
        }
        (domain::RESOURCE, 3) => {
            let made = data!(sys::Context<GREEN>);
            Callback::ContextCreated { context: made.context, device: made.device }
        }
        (domain::RESOURCE, 4) => Callback::ContextDestroyed(*data!(u64)),
        (domain::RESOURCE, 6) => {
            let made = data!(sys::Stream<GREEN>);
            Callback::StreamCreated(event(StreamCreate, made.context, made.stream, made.public, 0))
        }
        (domain::RESOURCE, 7) => {
            let gone = data!(sys::Stream<GREEN>);
            host(StreamDestroy, gone.context, gone.stream, gone.public, 0)
        }
        (domain::RESOURCE, 9) => {
            let module = data!(sys::Module);
            // SAFETY: a cubin that is given has this size.
            let cubin = (!module.cubin.is_null())
                .then(|| unsafe { std::slice::from_raw_parts(module.cubin, module.size) });
            Callback::ModuleLoaded(module, cubin.unwrap_or_default())
        }
        (domain::RESOURCE, 10) => Callback::ModuleUnloaded(data!(sys::Module)),
        (domain::RESOURCE, 11 | 12) => memory(Memory::Device, id == 12),
        (domain::RESOURCE, 13 | 14) => memory(Memory::Pinned, id == 14),
        (domain::RESOURCE, 15 | 16) => memory(Memory::Pool, id == 16),
        (domain::RESOURCE, 28) => memory(Memory::Mapped, false),
        (domain::RESOURCE, 18 | 19) => {
            host(if id == 18 { PoolCreate } else { PoolDestroy }, 0, 0, *data!(u64), 0)
        }
        (domain::RESOURCE, 22 | 23) => {
            let [context, array] = *data!([u64; 2]);
            host(if id == 22 { ArrayCreate } else { ArrayDestroy }, context, 0, array, 0)
        }
        (domain::RESOURCE, 26 | 27) => {
            let [address, size] = *data!([u64; 2]);
            host(if id == 26 { AddressReserve } else { AddressRelease }, 0, 0, address, size)
        }
        (domain::SYNCHRONIZE, 1) => {
            let on = data!(sys::Stream<0>);
            host(StreamSync, on.context, on.stream, 0, 0)
        }
        (domain::SYNCHRONIZE, 2 | 3) => host(ContextSync, *data!(u64), 0, 0, 0),
        (domain::LAUNCH, 1) => {
            Callback::Launch(data!(sys::Launch), text(data!(sys::Launch).name).unwrap_or_default())
        }
        (domain::MEMCPY, 1 | 2) => Callback::Memcpy(data!(sys::Memcpy)),
        (domain::MEMSET, 1) => Callback::Memset(data!(sys::Memset)),
        (domain::BATCH_MEMOP, 1..=3) => {
            let op = data!(sys::Memop);
            host(
                if id == 2 { StreamWait } else { StreamWrite },
                op.on.context,
                op.on.stream,
                op.address,
                op.value,
            )
        }
        (domain::UVM, 1) => {
            let attach = data!(sys::Attach);
            host(MemoryAttach, attach.context, attach.stream, attach.address, attach.visibility.into())
        }
        (domain::GRAPHS, 2) if data!(sys::GraphExec).is_device_launch != 0 => Callback::DeviceGraph,
        (domain::GRAPHS, 2 | 3) => {
            host(if id == 2 { GraphCreate } else { GraphDestroy }, 0, 0, data!(sys::GraphExec).exec, 0)
        }
        (domain::GRAPHS, 4) if data!(sys::Node).is_upload == 0 => {
            let node = data!(sys::Node);
            // SAFETY: the node's type says which member of the union is set.
            let work = unsafe {
                match node.kind {
                    0 => Work::Launch(&node.work.launch, text(node.work.launch.name).unwrap_or_default()),
                    1 => Work::Memcpy(&node.work.memcpy),
                    2 => Work::Memset(&node.work.memset),
                    10 => Work::Allocation(allocation(&node.work.memory, Memory::Pool, false)),
                    11 => Work::Allocation(Allocation {
                        freed: true,
                        memory: Memory::Pool,
                        address: node.work.freed,
                        ..Allocation::default()
                    }),
                    other => Work::Other(other),
                }
            };
            Callback::GraphNode(node.node, work)
        }
        (domain::GRAPHS, 6) if data!(sys::GraphLaunch).is_upload == 0 => {
            let launch = data!(sys::GraphLaunch);
            Callback::GraphBegin(event(GraphBegin, launch.on.context, launch.on.stream, launch.exec, 0))
        }
        (domain::EVENTS, 1..=10) => {
            let sys::Event { event, on } = data!(sys::Event<GREEN>);
            let kind = match id {
                1 => EventCreate,
                2 => EventDestroy,
                3 | 6 | 7 => EventRecord,
                4 | 8 | 9 => EventWait,
                _ => EventSync,
            };
            host(kind, on.context, if matches!(id, 3 | 4) { on.stream } else { 0 }, *event, 0)
        }
        (domain::EXTERNAL_MEMORY, 2) => {
            let &sys::External { context, device, address, size, .. } = data!(sys::External);
            let memory = Memory::Mapped;
            Callback::Allocation(Allocation {
                context,
                device,
                address,
                size,
                memory,
                permissions: 7,
                ..Allocation::default()
            })
        }
        _ => return None,
    })
}
