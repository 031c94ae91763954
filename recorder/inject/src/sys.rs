//! The Sanitizer API's callback data, as libraries 13.0 and 13.5 lay it out. Handles are kept as
//! integers. A structure ends at the last field that is read, where a longer one would do no harm.

use std::ffi::{c_char, c_void};

pub mod domain {
    pub const DRIVER_API: u32 = 1;
    pub const RUNTIME_API: u32 = 2;
    pub const RESOURCE: u32 = 3;
    pub const SYNCHRONIZE: u32 = 4;
    pub const LAUNCH: u32 = 5;
    pub const MEMCPY: u32 = 6;
    pub const MEMSET: u32 = 7;
    pub const BATCH_MEMOP: u32 = 8;
    pub const UVM: u32 = 9;
    pub const GRAPHS: u32 = 10;
    pub const EVENTS: u32 = 11;
    pub const EXTERNAL_MEMORY: u32 = 12;
}

pub type Handler = extern "C" fn(*mut c_void, u32, u32, *const c_void);

#[repr(C)]
pub struct Call {
    pub is_exit: u32,
    pub name: *const c_char,
    pub params: *const c_void,
    pub result: *const u32,
    /// Not always a valid pointer, even in a launch call.
    pub symbol: usize,
    pub context: u64,
}

/// 13.5 put a green context into the middle of three structures: `GREEN` is 1 there, and 0 in 13.0.
#[repr(C)]
pub struct Context<const GREEN: usize> {
    pub context: u64,
    pub green: [u64; GREEN],
    pub device: u32,
}

#[repr(C)]
pub struct Stream<const GREEN: usize> {
    pub context: u64,
    pub green: [u64; GREEN],
    pub public: u64,
    pub stream: u64,
}

#[repr(C)]
pub struct Event<const GREEN: usize> {
    pub event: u64,
    pub on: Stream<GREEN>,
}

#[repr(C)]
pub struct Module {
    pub context: u64,
    pub module: u64,
    pub size: usize,
    pub cubin: *const u8,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Memory {
    pub address: u64,
    pub size: u64,
    pub context: u64,
    pub device: u32,
    pub public_stream: u64,
    pub stream: u64,
    pub pool: u64,
    pub flags: u32,
    pub permissions: u32,
    pub visibility: u32,
    pub source_device: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Launch {
    pub context: u64,
    pub public_stream: u64,
    pub stream: u64,
    pub module: u64,
    pub function: u64,
    pub name: *const c_char,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: [u32; 3],
    pub grid_id: u64,
    pub launch: u64,
    pub device: u32,
    pub api_context: u64,
    pub api_public_stream: u64,
    pub api_stream: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Memcpy {
    pub src_context: u64,
    pub dst_context: u64,
    pub src_public_stream: u64,
    pub src_stream: u64,
    pub dst_public_stream: u64,
    pub dst_stream: u64,
    pub src_address: u64,
    pub dst_address: u64,
    pub size: u64,
    pub width: u64,
    pub height: u64,
    pub depth: u64,
    pub src_pitch: u64,
    pub dst_pitch: u64,
    pub is_async: u32,
    pub direction: u32,
    pub api_context: u64,
    pub api_public_stream: u64,
    pub api_stream: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Memset {
    pub on: [u64; 3],
    pub address: u64,
    pub width: u64,
    pub height: u64,
    pub pitch: u64,
    pub element_size: u32,
    pub value: u32,
    pub is_async: u32,
}

#[repr(C)]
pub struct Memop {
    pub on: Stream<0>,
    pub address: u64,
    pub value: u64,
}

#[repr(C)]
pub struct Attach {
    pub context: u64,
    pub visibility: u32,
    pub public_stream: u64,
    pub stream: u64,
    pub address: u64,
}

#[repr(C)]
pub struct External {
    pub context: u64,
    pub device: u32,
    pub handle: u64,
    pub address: u64,
    pub size: u64,
}

#[repr(C)]
pub struct GraphExec {
    pub graph: u64,
    pub exec: u64,
    pub is_device_launch: u32,
}

#[repr(C)]
pub struct GraphLaunch {
    pub on: Stream<0>,
    pub exec: u64,
    pub is_upload: u32,
}

#[repr(C)]
pub struct Node {
    pub exec: u64,
    pub launch_id: u32,
    pub node: u64,
    pub kind: u32,
    pub work: NodeWork,
    pub is_upload: u32,
}

#[repr(C)]
pub union NodeWork {
    pub launch: Launch,
    pub memory: Memory,
    pub freed: u64,
    pub memcpy: Memcpy,
    pub memset: Memset,
}

// The copy is the largest member in both libraries, so `is_upload` does not move.
const _: () =
    assert!(size_of::<Memcpy>() == 144 && size_of::<Launch>() + 8 <= 144 && size_of::<Node>() == 184);
