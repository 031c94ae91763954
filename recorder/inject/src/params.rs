//! The parameters of driver calls. The Sanitizer hands them over as a C structure with one field for
//! each parameter, in the order of the call's signature.

use std::ffi::c_void;

use cudarc::driver::sys::{CUDA_MEMCPY3D, CUDA_MEMCPY3D_PEER, CUlaunchConfig};

/// The parameters of a call that has not returned yet.
#[derive(Clone, Copy)]
pub struct Params(*const u8);

/// What a launch call says beyond the launch callback.
pub struct LaunchCall {
    pub shared_bytes: u32,
    pub cooperative: bool,
    pub programmatic: bool,
    values: *const *const u8,
    extra: *const usize,
}

const COOPERATIVE: u32 = 2;
const PROGRAMMATIC_SERIALIZATION: u32 = 6;

impl Params {
    /// # Safety
    /// `fields` must stay valid while the result is used. Its methods must be used only with the name of
    /// the call that it came from, and with fields that this call has.
    pub unsafe fn new(fields: *const c_void) -> Self {
        Self(fields.cast())
    }

    fn at<T: Copy>(self, offset: usize) -> T {
        // SAFETY: see `new`.
        unsafe { self.0.add(offset).cast::<T>().read_unaligned() }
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
    fn pointee(self, index: usize) -> Option<Self> {
        Some(Self(self.at(8 * index))).filter(|pointee| !pointee.0.is_null())
    }

    /// The rows from one slice to the next, in the source and the destination of a 3D copy.
    pub fn slice_heights(self, name: &str) -> Option<(u64, u64)> {
        use std::mem::offset_of;
        let (source, destination) = match name {
            "cuMemcpy3D" | "cuMemcpy3DAsync" => {
                (offset_of!(CUDA_MEMCPY3D, srcHeight), offset_of!(CUDA_MEMCPY3D, dstHeight))
            }
            "cuMemcpy3DPeer" | "cuMemcpy3DPeerAsync" => {
                (offset_of!(CUDA_MEMCPY3D_PEER, srcHeight), offset_of!(CUDA_MEMCPY3D_PEER, dstHeight))
            }
            _ => return None,
        };
        self.pointee(0).map(|copy| (copy.at(source), copy.at(destination)))
    }

    /// The id and the first word of each attribute of `cuLaunchKernelEx`.
    fn attributes(self) -> impl Iterator<Item = (u32, u64)> {
        const ATTRIBUTE_BYTES: usize = 72;
        let config = self.pointee(0).map(|config| config.at::<CUlaunchConfig>(0));
        let (list, count) =
            config.map_or((std::ptr::null_mut(), 0), |config| (config.attrs, config.numAttrs as usize));
        let list = Self(list.cast());
        (0..count).map(move |index| (list.at(index * ATTRIBUTE_BYTES), list.at(index * ATTRIBUTE_BYTES + 8)))
    }

    pub fn launch(self, name: &str) -> Option<LaunchCall> {
        let is_set = |wanted| self.attributes().any(|(id, value)| id == wanted && value as u32 != 0);
        let cooperative = name == "cuLaunchCooperativeKernel";
        match name {
            "cuLaunchKernel" | "cuLaunchCooperativeKernel" => Some(LaunchCall {
                shared_bytes: self.at(32),
                cooperative,
                programmatic: false,
                values: self.at(48),
                extra: if cooperative { std::ptr::null() } else { self.at(56) },
            }),
            "cuLaunchKernelEx" => Some(LaunchCall {
                shared_bytes: self.pointee(0)?.at::<CUlaunchConfig>(0).sharedMemBytes,
                cooperative: is_set(COOPERATIVE),
                programmatic: is_set(PROGRAMMATIC_SERIALIZATION),
                values: self.at(16),
                extra: self.at(24),
            }),
            _ => None,
        }
    }
}

impl LaunchCall {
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

/// How a parameter is stored.
#[derive(Clone, Copy)]
enum Shape {
    U32,
    U64,
    /// A pointer through which the call returned 64 bits.
    Out,
    /// A pointer to one 32-bit number for each dimension of a tensor.
    PerDimension32,
    /// A pointer to a 64-bit number for each dimension, less this many.
    PerDimension64(usize),
    /// A pointer to a tensor map.
    Map,
}

fn signature(name: &str) -> &'static [(&'static str, Shape)] {
    use Shape::*;
    match name {
        "cuStreamCreate" => &[("stream", Out), ("flags", U32)],
        "cuStreamCreateWithPriority" => &[("stream", Out), ("flags", U32), ("priority", U32)],
        "cuStreamBeginCapture" | "cuStreamEndCapture" | "cuStreamQuery" => &[("stream", U64)],
        "cuStreamWaitEvent" => &[("stream", U64), ("event", U64), ("flags", U32)],
        "cuStreamWaitValue32" | "cuStreamWriteValue32" => {
            &[("stream", U64), ("address", U64), ("value", U32), ("flags", U32)]
        }
        "cuStreamWaitValue64" | "cuStreamWriteValue64" => {
            &[("stream", U64), ("address", U64), ("value", U64), ("flags", U32)]
        }
        "cuEventCreate" => &[("event", Out), ("flags", U32)],
        "cuEventRecord" => &[("event", U64), ("stream", U64)],
        "cuEventRecordWithFlags" => &[("event", U64), ("stream", U64), ("flags", U32)],
        "cuMemHostAlloc" | "cuMemAllocManaged" => &[("address", Out), ("size", U64), ("flags", U32)],
        "cuMemHostRegister" => &[("address", U64), ("size", U64), ("flags", U32)],
        "cuMemAddressReserve" => &[("address", Out), ("size", U64), ("alignment", U64)],
        "cuMemMap" => &[("address", U64), ("size", U64), ("offset", U64), ("handle", U64), ("flags", U64)],
        "cuMemUnmap" | "cuMemSetAccess" | "cuMemAddressFree" => &[("address", U64), ("size", U64)],
        "cuCtxSetLimit" => &[("limit", U32), ("value", U64)],
        "cuGraphInstantiateWithFlags" => &[("exec", Out), ("graph", U64), ("flags", U64)],
        "cuGraphLaunch" => &[("exec", U64), ("stream", U64)],
        "cuTensorMapEncodeTiled" => &[
            ("map", Map),
            ("data_type", U32),
            ("rank", U32),
            ("address", U64),
            ("dimensions", PerDimension64(0)),
            ("strides", PerDimension64(1)),
            ("box", PerDimension32),
            ("element_strides", PerDimension32),
            ("interleave", U32),
            ("swizzle", U32),
            ("l2_promotion", U32),
            ("fill", U32),
        ],
        _ => &[],
    }
}

/// Gives `sink` the name, index and value of each parameter of a call that succeeded.
pub fn describe(name: &str, params: Params, mut sink: impl FnMut(&str, u32, u64)) {
    if name == "cuLaunchKernelEx" {
        params.attributes().for_each(|(id, value)| sink("attribute", id, value));
    }
    let (mut offset, mut rank) = (0usize, 0usize);
    for &(name, shape) in signature(name) {
        let width = if matches!(shape, Shape::U32) { 4 } else { 8 };
        offset = offset.next_multiple_of(width);
        let (from, count, wide) = match shape {
            Shape::U32 | Shape::U64 => (Some(Params(params.0.wrapping_add(offset))), 1, width == 8),
            Shape::Out => (params.pointee(offset / 8), 1, true),
            Shape::PerDimension32 => (params.pointee(offset / 8), rank, false),
            Shape::PerDimension64(less) => (params.pointee(offset / 8), rank.saturating_sub(less), true),
            Shape::Map => (params.pointee(offset / 8), 16, true),
        };
        for (from, index) in from.into_iter().flat_map(|from| (0..count).map(move |index| (from, index))) {
            sink(name, index as u32, if wide { from.word(index) } else { from.at::<u32>(4 * index).into() });
        }
        if name == "rank" {
            rank = params.at::<u32>(offset) as usize;
        }
        offset += width;
    }
}
