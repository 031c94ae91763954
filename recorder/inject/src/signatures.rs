//! The parameters that are kept in `api_params`.

use crate::params::Fields;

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
pub fn describe(name: &str, params: Fields, mut sink: impl FnMut(&str, u32, u64)) {
    if name == "cuLaunchKernelEx" {
        params.attributes().for_each(|(id, value)| sink("attribute", id, value.word(0)));
    }
    let (mut offset, mut rank) = (0usize, 0usize);
    for &(name, shape) in signature(name) {
        let width = if matches!(shape, Shape::U32) { 4 } else { 8 };
        offset = offset.next_multiple_of(width);
        let (from, count, wide) = match shape {
            Shape::U32 | Shape::U64 => (Some(params.offset(offset)), 1, width == 8),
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
