//! What only a copy's call says of it: the distance between its slices, and when a batch reads its
//! sources. Copies to and from arrays have no callback, so their whole rows come from here.

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_BATCH_OP, CUmemcpyAttributes};
use rustc_hash::FxHashMap;
use warptrace_schema::{ARRAY_SPACE, Direction, HostEvent, HostKind, Memcpy};

use crate::callback::Call;
use crate::params::{Fields, OpenCall, plain_name};
use crate::thread::Thread;
use crate::{Library, sys};

/// No element of an array is longer.
const ELEMENT_BYTES: u64 = 16;

/// An array's layout is the driver's secret, so each gets a made-up one, at addresses of its own.
#[derive(Clone, Copy)]
struct Layout {
    address: u64,
    pitch: u64,
    height: u64,
    size: u64,
}

#[derive(Default)]
pub struct Arrays {
    by_handle: FxHashMap<u64, Layout>,
    used: u64,
}

impl Arrays {
    /// An array's address and size; zeros for one that was not seen to be made, such as a mipmap's level.
    pub fn bytes(&self, array: u64) -> (u64, u64) {
        self.by_handle.get(&array).map_or((0, 0), |layout| (layout.address, layout.size))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Host(u64),
    Device(u64),
    Array(u64),
}

/// The source or the destination of a copy.
#[derive(Clone, Copy)]
struct Operand {
    place: Place,
    /// Bytes, rows and slices from its start.
    offset: [u64; 3],
    pitch: u64,
    slice_height: u64,
}

impl Operand {
    fn linear(place: Place, offset: u64) -> Self {
        Self { place, offset: [offset, 0, 0], pitch: 0, slice_height: 0 }
    }

    /// `fields` are a `CUmemorytype`, a host pointer, a device pointer and an array.
    fn place(fields: Fields) -> Place {
        match fields.low_half(0) {
            1 => Place::Host(fields.word(1)),
            3 => Place::Array(fields.word(3)),
            _ => Place::Device(fields.word(2)),
        }
    }

    /// The first byte, the pitch and the rows of a slice. The address is 0 for an unknown array.
    fn locate(self, arrays: &Arrays) -> (u64, u64, u64) {
        let (base, pitch, height) = match self.place {
            Place::Host(address) | Place::Device(address) => (address, self.pitch, self.slice_height),
            Place::Array(array) => match arrays.by_handle.get(&array) {
                Some(layout) => (layout.address, layout.pitch, layout.height),
                None => return (0, 0, 0),
            },
        };
        let [x, y, z] = self.offset;
        (base + x + (y + z * height) * pitch, pitch, height)
    }
}

/// A copy as its call describes it.
#[derive(Clone, Copy)]
pub struct Described {
    source: Operand,
    destination: Operand,
    /// Bytes, rows and slices.
    extent: [u64; 3],
}

impl Described {
    /// From a `CUDA_MEMCPY3D` or a `CUDA_MEMCPY3D_PEER`, which differ only in fields that are not read.
    pub fn of_3d(copy: Fields) -> Self {
        use std::mem::offset_of;
        let operand = |fields: Fields| Operand {
            place: Operand::place(fields.offset(offset_of!(CUDA_MEMCPY3D, srcMemoryType))),
            offset: fields.at(0),
            pitch: fields.at(offset_of!(CUDA_MEMCPY3D, srcPitch)),
            slice_height: fields.at(offset_of!(CUDA_MEMCPY3D, srcHeight)),
        };
        Self {
            source: operand(copy),
            destination: operand(copy.offset(offset_of!(CUDA_MEMCPY3D, dstXInBytes))),
            extent: copy.at(offset_of!(CUDA_MEMCPY3D, WidthInBytes)),
        }
    }

    fn of_2d(copy: Fields) -> Self {
        use std::mem::offset_of;
        let operand = |fields: Fields| Operand {
            place: Operand::place(fields.offset(offset_of!(CUDA_MEMCPY2D, srcMemoryType))),
            offset: [fields.word(0), fields.word(1), 0],
            pitch: fields.at(offset_of!(CUDA_MEMCPY2D, srcPitch)),
            slice_height: 0,
        };
        let [width, height] = copy.at(offset_of!(CUDA_MEMCPY2D, WidthInBytes));
        Self {
            source: operand(copy),
            destination: operand(copy.offset(offset_of!(CUDA_MEMCPY2D, dstXInBytes))),
            extent: [width, height, 1],
        }
    }

    /// A call that may copy to or from an array, and the number of its parameter that is a stream.
    fn of_call(name: &str, fields: Fields) -> Option<(Self, usize)> {
        let array = |index| Operand::linear(Place::Array(fields.word(index)), fields.word(index + 1));
        let host = |index| Operand::linear(Place::Host(fields.word(index)), 0);
        let device = |index| Operand::linear(Place::Device(fields.word(index)), 0);
        let linear =
            |destination, source, size| Self { source, destination, extent: [fields.word(size), 1, 1] };
        Some(match name.trim_end_matches("Async") {
            "cuMemcpy3D" | "cuMemcpy3DPeer" => (Self::of_3d(fields.pointee(0)?), 1),
            "cuMemcpy2D" | "cuMemcpy2DUnaligned" => (Self::of_2d(fields.pointee(0)?), 1),
            "cuMemcpyHtoA" => (linear(array(0), host(2), 3), 4),
            "cuMemcpyDtoA" => (linear(array(0), device(2), 3), 4),
            "cuMemcpyAtoH" => (linear(host(0), array(1), 3), 4),
            "cuMemcpyAtoD" => (linear(device(0), array(1), 3), 4),
            "cuMemcpyAtoA" => (linear(array(0), array(2), 4), 5),
            _ => return None,
        })
    }

    pub fn has_slices(&self) -> bool {
        self.extent[2] > 1
    }

    pub fn has_array(&self) -> bool {
        [self.source, self.destination].iter().any(|operand| matches!(operand.place, Place::Array(_)))
    }

    /// Whether a callback's row is this copy.
    pub fn is(&self, row: &Memcpy) -> bool {
        let arrays = Arrays::default();
        self.extent == [row.width, row.height, row.depth]
            && self.source.locate(&arrays).0 == row.src_address
            && self.destination.locate(&arrays).0 == row.dst_address
    }

    pub fn give_slice_heights(&self, row: &mut Memcpy) {
        row.src_slice_height = self.source.slice_height;
        row.dst_slice_height = self.destination.slice_height;
    }

    pub fn row(&self, arrays: &Arrays) -> Memcpy {
        let (src_address, src_pitch, src_slice_height) = self.source.locate(arrays);
        let (dst_address, dst_pitch, dst_slice_height) = self.destination.locate(arrays);
        let [width, height, depth] = self.extent;
        Memcpy {
            direction: match (self.source.place, self.destination.place) {
                (Place::Host(_), _) => Direction::HostToDevice,
                (_, Place::Host(_)) => Direction::DeviceToHost,
                _ => Direction::DeviceToDevice,
            },
            src_address,
            dst_address,
            size: width * height * depth,
            width,
            height,
            depth,
            src_pitch,
            dst_pitch,
            src_slice_height,
            dst_slice_height,
            ..Memcpy::default()
        }
    }
}

/// Adds what `call` says to the row of a copy, which is the one that it has reported after `reported` others.
pub fn complete(call: &OpenCall, reported: usize, row: &mut Memcpy) -> Option<()> {
    let fields = call.fields();
    // The copies of a batch come in their order as a rule, so the search starts at the likely one.
    let find = |count: u64, is_it: &dyn Fn(usize) -> bool| {
        let count = count as usize;
        (reported.min(count)..count).chain(0..reported.min(count)).find(|&index| is_it(index))
    };
    match call.name {
        "cuMemcpy3D" | "cuMemcpy3DAsync" | "cuMemcpy3DPeer" | "cuMemcpy3DPeerAsync" => {
            Described::of_3d(fields.pointee(0)?).give_slice_heights(row)
        }
        "cuMemcpyBatchAsync" => {
            let destinations = fields.pointee(0)?;
            let index = find(fields.word(3), &|index| destinations.word(index) == row.dst_address)?;
            // Each attribute holds from the copy that it names up to the next attribute's.
            let firsts = fields.pointee(5)?;
            let attribute = (0..fields.word(6) as usize).rfind(|&at| firsts.word(at) <= index as u64)?;
            row.source_order = fields.pointee(4)?.at(attribute * size_of::<CUmemcpyAttributes>());
        }
        "cuMemcpy3DBatchAsync" => {
            use std::mem::offset_of;
            const DESTINATION: usize = offset_of!(CUDA_MEMCPY3D_BATCH_OP, dst);
            let list = fields.pointee(1)?;
            let copy = |index| list.offset(index * size_of::<CUDA_MEMCPY3D_BATCH_OP>());
            let index =
                find(fields.word(0), &|index| copy(index).offset(DESTINATION).word(1) == row.dst_address)?;
            // An operand is a type, a pointer, a row's length and a slice's rows, which are 0 if it is dense.
            let slice_height =
                |operand: Fields| if operand.word(3) == 0 { row.height } else { operand.word(3) };
            let heights = [copy(index), copy(index).offset(DESTINATION)].map(slice_height);
            [row.src_slice_height, row.dst_slice_height] = heights;
            row.source_order = copy(index).at(offset_of!(CUDA_MEMCPY3D_BATCH_OP, srcAccessOrder));
        }
        _ => {}
    }
    Some(())
}

impl Library {
    pub fn array_created(&self, thread: &Thread, made: &sys::Array) {
        let [width, height, depth] = made.extent.map(|extent| extent.max(1));
        let pitch = width * ELEMENT_BYTES;
        let size = pitch * height * depth;
        let mut arrays = self.arrays.lock().unwrap();
        let address = ARRAY_SPACE + arrays.used;
        arrays.used += size;
        arrays.by_handle.insert(made.array, Layout { address, pitch, height, size });
        drop(arrays);
        let kind = HostKind::ArrayCreate;
        let row = HostEvent { kind, context: made.context, object: made.array, ..HostEvent::default() };
        self.host_event(thread, HostEvent { address, size, ..row });
    }

    /// After a copying call that has reported no copy.
    pub fn array_copies(&self, thread: &Thread, call: Call) {
        let name = plain_name(call.name);
        let Some((copy, stream_index)) = Described::of_call(name, call.fields) else { return };
        if !copy.has_array() {
            return;
        }
        let is_async = name.ends_with("Async");
        let stream = self.stream_of(call, if is_async { call.fields.word(stream_index) } else { 0 });
        if !self.captures.lock().unwrap().has(stream) {
            let row = copy.row(&self.arrays.lock().unwrap());
            self.copy(thread, Memcpy { context: call.context, stream, is_async, ..row });
        }
    }
}
