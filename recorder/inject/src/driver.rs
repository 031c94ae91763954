//! The library's own calls of the driver.

use std::ffi::{CStr, CString};
use std::hash::{BuildHasher, RandomState};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use cudarc::driver::sys::*;
use warptrace_schema::{GraphEdge, HostEvent, Version};
use warptrace_wire::rings::{CONTROL_BYTES, Control, Rings};

use crate::copies::Described;
use crate::effects::memops;
use crate::params::{Fields, LaunchCall};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Proof that this is a thread of the library's own, with a context.
pub struct Driver(());

macro_rules! call {
    ($function:ident($($arg:expr),*)) => {
        // SAFETY: handles come from the driver, and pointers from live references of the right size.
        match unsafe { $function($($arg),*) } {
            CUresult::CUDA_SUCCESS => Result::Ok(()),
            status => Err(format!("{} gave {status:?}", stringify!($function)).into()),
        }
    };
}

/// Runs `work` on a new thread, and waits for it. A callback itself may not call the driver.
pub fn within<T: Send>(context: u64, work: impl FnOnce(&Driver) -> Result<T> + Send) -> Result<T> {
    let body = || {
        crate::THREAD.with(|thread| {
            let _mute = thread.borrow_mut();
            // Another thread's capture must not be disturbed by what is done here.
            let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            call!(cuThreadExchangeStreamCaptureMode(&mut mode))?;
            call!(cuCtxSetCurrent(context as CUcontext))?;
            work(&Driver(()))
        })
    };
    std::thread::scope(|scope| scope.spawn(body).join())
        .unwrap_or_else(|_| Err("the driver could not be called".into()))
}

impl Driver {
    /// A device's name, and the driver's version.
    pub fn identify(&self, device: u32) -> Result<(String, Version)> {
        let (mut name, mut version) = ([0u8; 256], 0);
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device as CUdevice))?;
        call!(cuDriverGetVersion(&mut version))?;
        let version = Version(version as u32 / 1000, version as u32 % 1000 / 10);
        Ok((CStr::from_bytes_until_nul(&name)?.to_string_lossy().into(), version))
    }

    /// Pins the rings, and returns the address of a new control block that leads to them.
    pub fn install(&self, rings: &Rings) -> Result<u64> {
        let words = rings.shared.words();
        let (host, mut shared, mut block) = (words.as_ptr().cast_mut().cast(), 0, 0);
        call!(cuMemHostRegister_v2(host, size_of_val(words), CU_MEMHOSTREGISTER_DEVICEMAP))?;
        call!(cuMemHostGetDevicePointer_v2(&mut shared, host, 0))?;
        // Two whole megabytes, so that none of the program's small allocations has it for a neighbour.
        call!(cuMemAlloc_v2(&mut block, 2 << 20))?;
        let block = block.next_multiple_of(CONTROL_BYTES as u64);
        let secret = RandomState::new().hash_one(block) as u32;
        let control = Control { shared, secret, log_pieces: rings.geometry.log_pieces };
        call!(cuMemsetD8_v2(block, 0, CONTROL_BYTES))?;
        call!(cuMemcpyHtoD_v2(block, (&raw const control).cast(), size_of::<Control>()))?;
        call!(cuStreamSynchronize(null_mut()))?;
        Ok(block)
    }

    /// A new stream that never waits for the default one.
    pub fn independent_stream(&self) -> Result<u64> {
        let mut stream = null_mut();
        call!(cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
        Ok(stream as u64)
    }

    /// The address and size of a module's variable.
    pub fn variable(&self, module: u64, name: &str) -> Option<(u64, u64)> {
        let (name, mut address, mut size) = (CString::new(name).ok()?, 0, 0);
        call!(cuModuleGetGlobal_v2(&mut address, &mut size, module as CUmodule, name.as_ptr())).ok()?;
        Some((address, size as u64))
    }

    /// The edges that end at a node.
    pub fn dependencies(&self, target: u64) -> Result<Vec<GraphEdge>> {
        let node = target as CUgraphNode;
        let mut count = 0;
        call!(cuGraphNodeGetDependencies_v2(node, null_mut(), null_mut(), &mut count))?;
        let mut sources = vec![0u64; count];
        // An edge's data is its two ports and its type, one byte each, and padding.
        let mut edges = vec![[0u8; size_of::<CUgraphEdgeData>()]; count];
        if count > 0 {
            call!(cuGraphNodeGetDependencies_v2(
                node,
                sources.as_mut_ptr().cast(),
                edges.as_mut_ptr().cast(),
                &mut count
            ))?;
        }
        let edge = |(source, [port, _, kind, ..]): (u64, [u8; 8])| GraphEdge {
            source,
            target,
            programmatic: port != 0 || kind != 0,
            port: port.into(),
            edge_type: kind.into(),
            ..GraphEdge::default()
        };
        Ok(sources.into_iter().zip(edges).map(edge).collect())
    }

    pub fn nodes(&self, graph: u64) -> Result<Vec<u64>> {
        let mut count = 0;
        call!(cuGraphGetNodes(graph as CUgraph, null_mut(), &mut count))?;
        let mut nodes = vec![0u64; count];
        if count > 0 {
            call!(cuGraphGetNodes(graph as CUgraph, nodes.as_mut_ptr().cast(), &mut count))?;
        }
        Ok(nodes)
    }

    /// A node's `CUgraphNodeType`.
    pub fn node_type(&self, node: u64) -> Result<u32> {
        let mut kind = 0u32;
        call!(cuGraphNodeGetType(node as CUgraphNode, (&raw mut kind).cast()))?;
        Ok(kind)
    }

    pub fn child_graph(&self, node: u64) -> Result<u64> {
        let mut graph = null_mut();
        call!(cuGraphChildGraphNodeGetGraph(node as CUgraphNode, &mut graph))?;
        Ok(graph as u64)
    }

    /// A kernel node's dynamic shared memory, and its packed parameters.
    pub fn kernel_node(&self, node: u64) -> Result<(u32, Vec<u8>)> {
        let mut params = MaybeUninit::<CUDA_KERNEL_NODE_PARAMS>::zeroed();
        call!(cuGraphKernelNodeGetParams_v2(node as CUgraphNode, params.as_mut_ptr()))?;
        // SAFETY: it holds only integers and pointers, and was zeroed.
        let params = unsafe { params.assume_init() };
        let place = |index| {
            let mut offset = 0;
            let mut size = 0;
            let asked = if params.func.is_null() {
                call!(cuKernelGetParamInfo(params.kern, index, &mut offset, &mut size))
            } else {
                call!(cuFuncGetParamInfo(params.func, index, &mut offset, &mut size))
            };
            asked.ok().map(|()| (offset as u32, size as u32))
        };
        let layout: Vec<_> = (0..).map_while(place).collect();
        Ok((params.sharedMemBytes, LaunchCall::of_node(&params).pack(&layout)))
    }

    pub fn copy_node(&self, node: u64) -> Result<Described> {
        let mut copy = MaybeUninit::<CUDA_MEMCPY3D>::zeroed();
        call!(cuGraphMemcpyNodeGetParams(node as CUgraphNode, copy.as_mut_ptr()))?;
        // SAFETY: the structure is filled, and outlives this use.
        Ok(Described::of_3d(unsafe { Fields::new(copy.as_ptr().cast()) }))
    }

    /// The waits and writes of a node of stream memory operations.
    pub fn memop_node(&self, node: u64) -> Result<Vec<HostEvent>> {
        let mut batch = MaybeUninit::<CUDA_BATCH_MEM_OP_NODE_PARAMS>::zeroed();
        call!(cuGraphBatchMemOpNodeGetParams(node as CUgraphNode, batch.as_mut_ptr()))?;
        // SAFETY: it holds only integers and pointers, and its list lasts as long as the node.
        unsafe {
            let batch = batch.assume_init();
            Ok(memops(Fields::new(batch.paramArray.cast()), batch.count))
        }
    }
}
