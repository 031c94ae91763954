//! The parameters of driver calls. The Sanitizer hands them over as a C structure with one field for
//! each parameter, in the order of the call's signature.

use std::ffi::c_void;

use cudarc::driver::sys::CUlaunchConfig;
use warptrace_schema::early_event;

/// A C structure or array: a call's parameters, or something that they point to.
#[derive(Clone, Copy)]
pub struct Fields(*const u8);

const COOPERATIVE: u32 = 2;
const PROGRAMMATIC_SERIALIZATION: u32 = 6;
const PROGRAMMATIC_EVENT: u32 = 7;
const LAUNCH_COMPLETION_EVENT: u32 = 12;

impl Fields {
    /// # Safety
    /// `fields` must stay valid while the result is used. Its methods must be used only with the name of
    /// the call that it came from, and with fields that this call has.
    pub unsafe fn new(fields: *const c_void) -> Self {
        Self(fields.cast())
    }

    pub fn at<T: Copy>(self, offset: usize) -> T {
        // SAFETY: see `new`.
        unsafe { self.0.add(offset).cast::<T>().read_unaligned() }
    }

    pub fn offset(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    /// The 64-bit word number `index`.
    pub fn word(self, index: usize) -> u64 {
        self.at(8 * index)
    }

    /// The 32-bit field at the start of the word number `index`.
    pub fn low_half(self, index: usize) -> u32 {
        self.at(8 * index)
    }

    /// What the word number `index` points to.
    pub fn pointee(self, index: usize) -> Option<Self> {
        Some(Self(self.at(8 * index))).filter(|pointee| !pointee.0.is_null())
    }

    /// The handle that a call has returned through its parameter number `index`.
    pub fn output(self, index: usize) -> u64 {
        self.pointee(index).map_or(0, |output| output.word(0))
    }

    /// The id and the value of each attribute of `cuLaunchKernelEx`.
    pub fn attributes(self) -> impl Iterator<Item = (u32, Self)> {
        const ATTRIBUTE_BYTES: usize = 72;
        let config = self.pointee(0).map(|config| config.at::<CUlaunchConfig>(0));
        let (list, count) =
            config.map_or((std::ptr::null_mut(), 0), |config| (config.attrs, config.numAttrs as usize));
        let attributes = (0..count).map(move |index| Self(list.cast()).offset(index * ATTRIBUTE_BYTES));
        attributes.map(|attribute| (attribute.at(0), attribute.offset(8)))
    }
}

/// A call that has been entered and has not returned.
///
/// The Sanitizer's structure of parameters ends with the entry's callback, so what later callbacks need
/// of it is copied. What the parameters point to is the caller's, and lasts for the whole call.
#[derive(Clone, Copy)]
pub struct OpenCall {
    pub seq: u64,
    pub is_driver: bool,
    /// Without its suffixes for versions and default streams.
    pub name: &'static str,
    pub context: u64,
    kept: [u64; 8],
}

/// What a launch call says beyond the launch callback.
pub struct LaunchCall {
    pub shared_bytes: u32,
    pub cooperative: bool,
    pub programmatic: bool,
    values: *const *const u8,
    extra: *const usize,
}

pub fn plain_name(name: &str) -> &str {
    &name[..name.bytes().position(|byte| byte == b'_').unwrap_or(name.len())]
}

/// How many bytes of a driver call's parameters are read before it returns.
fn bytes_to_keep(name: &str) -> usize {
    match name {
        "cuLaunchKernel" => 64,
        "cuLaunchCooperativeKernel" | "cuMemcpyBatchAsync" => 56,
        "cuLaunchKernelEx" => 32,
        "cuMemcpy3DBatchAsync" | "cuLibraryLoadData" | "cuLibraryLoadFromFile" => 16,
        "cuModuleLoad" | "cuModuleLoadData" | "cuModuleLoadDataEx" | "cuModuleLoadFatBinary" => 16,
        "cuMemHostAlloc" | "cuMemHostRegister" => 20,
        "cuStreamCreate" | "cuStreamCreateWithPriority" => 12,
        "cuMemcpy3D" | "cuMemcpy3DAsync" | "cuMemcpy3DPeer" | "cuMemcpy3DPeerAsync" => 8,
        _ => 0,
    }
}

impl OpenCall {
    pub fn new(seq: u64, is_driver: bool, name: &'static str, context: u64, fields: Fields) -> Self {
        let mut call = Self { seq, is_driver, name: plain_name(name), context, kept: [0; 8] };
        let bytes = if is_driver { bytes_to_keep(call.name) } else { 0 };
        if bytes > 0 {
            // SAFETY: a call of this name has at least so many bytes of parameters, and they fit.
            unsafe { fields.0.copy_to(call.kept.as_mut_ptr().cast(), bytes) };
        }
        call
    }

    /// The parameters that were kept. The result must not outlive the call.
    pub fn fields(&self) -> Fields {
        Fields(self.kept.as_ptr().cast())
    }

    pub fn makes_non_blocking_stream(&self) -> bool {
        match self.name {
            "cuStreamCreate" | "cuStreamCreateWithPriority" => self.fields().low_half(1) & 1 == 1,
            name => name == "cuGreenCtxStreamCreate",
        }
    }

    /// Whether it pins memory that the CPU can read at its usual speed: none that is write-combined or a device's.
    pub fn pins_ordinary_memory(&self) -> bool {
        const WRITE_COMBINED_OR_IO: u32 = 4;
        match self.name {
            "cuMemHostAlloc" | "cuMemHostRegister" => self.fields().low_half(2) & WRITE_COMBINED_OR_IO == 0,
            name => name == "cuMemAllocHost",
        }
    }

    pub fn is_memop(&self) -> bool {
        ["cuStreamWaitValue", "cuStreamWriteValue", "cuStreamBatchMemOp"]
            .iter()
            .any(|start| self.name.starts_with(start))
    }

    /// When an event fires that this launch records; 0 if that is at the kernel's end.
    pub fn early_event(&self, event: u64) -> u32 {
        const AT_BLOCK_START: usize = 12;
        if self.name != "cuLaunchKernelEx" {
            return 0;
        }
        let when = self.fields().attributes().find_map(|(id, value)| match id {
            PROGRAMMATIC_EVENT | LAUNCH_COMPLETION_EVENT if value.word(0) != event => None,
            PROGRAMMATIC_EVENT if value.at::<u32>(AT_BLOCK_START) == 0 => Some(early_event::AT_TRIGGER),
            PROGRAMMATIC_EVENT => Some(early_event::AT_START),
            LAUNCH_COMPLETION_EVENT => Some(early_event::LAUNCH_COMPLETION),
            _ => None,
        });
        when.unwrap_or(0)
    }

    pub fn launch(&self) -> Option<LaunchCall> {
        let fields = self.fields();
        let is_set = |wanted| fields.attributes().any(|(id, value)| id == wanted && value.low_half(0) != 0);
        match self.name {
            "cuLaunchKernel" | "cuLaunchCooperativeKernel" => Some(LaunchCall {
                shared_bytes: fields.at(32),
                cooperative: self.name == "cuLaunchCooperativeKernel",
                programmatic: false,
                values: fields.at(48),
                extra: fields.at(56),
            }),
            "cuLaunchKernelEx" => Some(LaunchCall {
                shared_bytes: fields.pointee(0)?.at::<CUlaunchConfig>(0).sharedMemBytes,
                cooperative: is_set(COOPERATIVE),
                programmatic: is_set(PROGRAMMATIC_SERIALIZATION),
                values: fields.at(16),
                extra: fields.at(24),
            }),
            _ => None,
        }
    }
}

impl LaunchCall {
    /// The same of a kernel node, whose graph must outlive the result.
    pub fn of_node(node: &cudarc::driver::sys::CUDA_KERNEL_NODE_PARAMS) -> Self {
        Self {
            shared_bytes: node.sharedMemBytes,
            cooperative: false,
            programmatic: false,
            values: node.kernelParams.cast_const().cast(),
            extra: node.extra.cast_const().cast(),
        }
    }

    /// The kernel's parameters, packed as `layout` says.
    pub fn pack(&self, layout: &[(u32, u32)]) -> Vec<u8> {
        const BUFFER_POINTER: usize = 1;
        const BUFFER_SIZE: usize = 2;
        let mut packed =
            vec![0; layout.iter().map(|(offset, size)| (offset + size) as usize).max().unwrap_or(0)];
        // SAFETY: the driver has accepted the launch, so either there is a pointer to each parameter that
        // the cubin declares, or `extra` is a list of pairs that ends in zero and names one buffer.
        unsafe {
            if !self.values.is_null() {
                for (index, &(offset, size)) in layout.iter().enumerate() {
                    self.values
                        .add(index)
                        .read()
                        .copy_to(packed.as_mut_ptr().add(offset as usize), size as usize);
                }
            } else if !self.extra.is_null() {
                let pairs = (0..).map(|index| self.extra.add(2 * index)).take_while(|pair| pair.read() != 0);
                let find = |key| pairs.clone().find(|pair| pair.read() == key).map(|pair| pair.add(1).read());
                let Some((buffer, size)) = find(BUFFER_POINTER).zip(find(BUFFER_SIZE)) else {
                    return Vec::new();
                };
                (buffer as *const u8)
                    .copy_to(packed.as_mut_ptr(), (size as *const usize).read().min(packed.len()));
            }
        }
        packed
    }
}
