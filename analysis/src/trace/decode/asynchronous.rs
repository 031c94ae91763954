//! The rows of asynchronous operations: copies of every kind, and `wgmma`.

use warptrace_sass::{self as sass, Tile};
use warptrace_schema::{Event, Kind, flags};

use super::{Descriptors, Row, low_bits, range, weak};
use crate::trace::op::{Async, Delivery, Scope, TensorMap, Values};
use crate::trace::{
    BoxId, Footprint, Mode, Operand, PatternId, PerLane, Range, SharedAddress, SharedBox, Space, mix,
};

/// The bits of a `wgmma`'s reported address that are an offset in shared memory.
const DESCRIPTOR_START: u64 = 0x3_ffff;

impl Row<'_> {
    /// What a `cp.async` reads. Its `value` is how many bytes at the end it fills with zeros instead.
    #[inline(always)]
    pub(super) fn copy_source(&self) -> Option<Operand> {
        let Event { address2, pattern2, size, value, .. } = self.event();
        if value >= size || address2 == 0 {
            return None;
        }
        // The older library does not say how much is filled.
        if self.program.has_older_library && self.code().op == (sass::Op::CopyAsync { zero_fill: true }) {
            return Some(weak(Space::Global, Mode::Read, Footprint::Unknown));
        }
        let unused = low_bits(size) & !low_bits(size - value);
        let lanes = PerLane { pattern: PatternId(pattern2), unused, ..self.per_lane(address2) };
        Some(weak(Space::Global, Mode::Read, Footprint::Lanes(lanes)))
    }

    /// Copies of the same source to the same place write the same values.
    #[inline]
    pub(super) fn copied_values(&self) -> Values {
        let Event { address, address2, pattern, pattern2, size, value, .. } = self.event();
        if value == size {
            return Values::Digest(1);
        }
        let [to, from] = [pattern, pattern2].map(|pattern| self.file.spread(PatternId(pattern)).hash);
        let lanes = if to == from { 0 } else { mix(to, from) };
        Values::Digest(mix(address2.wrapping_sub(address), lanes ^ u64::from(value)) as u16)
    }

    /// The tensor map at `address`, if the row is a tensor copy.
    fn map_at(&self, address: u64) -> Option<TensorMap> {
        let Event { kind, value, .. } = self.event();
        kind.has_box().then(|| TensorMap { address, digest: self.file.map_digest(BoxId(value)) })
    }

    /// The two sides of a tensor copy whose side in shared memory starts at `address`, and the bytes that it moves.
    fn tensor_sides(&self, address: u64) -> (Footprint, Footprint, Option<u64>) {
        let id = BoxId(self.event().value);
        let Some(tile) = self.file.tiled_box(id) else {
            return (Footprint::Unknown, Footprint::Unknown, None);
        };
        let is_clipped = self.event().kind != Kind::TensorLoad && tile.is_clipped();
        let shared = if tile.is_dense() && !is_clipped {
            range(address, tile.bytes() as u32)
        } else {
            Footprint::SharedBox(SharedBox { id, start: SharedAddress::new(address), is_clipped })
        };
        (Footprint::Box(id), shared, Some(tile.bytes()))
    }

    pub(super) fn delivery(&self) -> Delivery {
        use Kind::*;
        let Event { kind, address, address2, size, .. } = self.event();
        let address = SharedAddress::new(address).0.into();
        let mut footprint = range(address, size);
        let mut bytes = Some(size.into());
        let source = match kind {
            BulkLoad => Some(weak(Space::Global, Mode::Read, range(address2, size))),
            BulkCopyShared | BulkReduceShared => {
                Some(weak(Space::Shared, Mode::Read, range(self.own_block(address2).0.into(), size)))
            }
            TensorLoad => {
                let global;
                (global, footprint, bytes) = self.tensor_sides(address);
                Some(weak(Space::Global, Mode::Read, global))
            }
            AsyncStore | AsyncReduce => {
                footprint = self.by_lanes(address);
                bytes = Some(footprint.bytes(self.file));
                None
            }
            _ => None,
        };
        let target = written(Space::Shared, matches!(kind, AsyncReduce | BulkReduceShared), footprint);
        Delivery {
            source,
            target,
            barriers: self.barriers(SharedAddress(self.event().barrier)),
            bytes,
            map: self.map_at(address2),
        }
    }

    pub(super) fn bulk_store(&self) -> Async {
        let Event { kind, address, address2, size, value, .. } = self.event();
        let from = self.own_block(address2).0.into();
        let (global, shared) = if kind.has_box() {
            let (global, shared, _) = self.tensor_sides(from);
            (global, shared)
        } else {
            // A store's `value` has a bit for each of every sixteen bytes that it writes, or is 0 if it writes all.
            let unused = if kind == Kind::BulkStore && value != 0 { !value as u16 } else { 0 };
            (Footprint::Range(Range { address, size, unused }), range(from, size))
        };
        Async::BulkStore {
            source: weak(Space::Shared, Mode::Read, shared),
            target: written(Space::Global, matches!(kind, Kind::BulkReduce | Kind::TensorReduce), global),
            map: self.map_at(address),
        }
    }

    #[inline]
    pub(super) fn wgmma(&self, descriptors: Option<Descriptors>) -> Async {
        let Event { address, address2, size, flags, value, .. } = self.event();
        let site = self.code();
        let code = &self.program.function_of(site).code;
        let tiles = match descriptors {
            Some(descriptors) => code.wgmma_with(site.row.offset, descriptors),
            None => site.wgmma(code),
        };
        let reads = flags & flags::SKIPPED == 0 && !code.is_bare_commit(site.row.offset);
        let operand = |address: u64, size: u32, tile: Option<Tile>| {
            let start = self.own_block(address & DESCRIPTOR_START);
            let footprint = tile.map_or(Footprint::Unknown, |tile| Footprint::Tile(tile, start));
            (reads && size != 0).then_some(weak(Space::Shared, Mode::Read, footprint))
        };
        Async::Wgmma {
            a: operand(address, size, tiles.and_then(|tiles| tiles.a)),
            b: operand(address2, value, tiles.and_then(|tiles| tiles.b)),
            commits: flags & flags::COMMITS != 0,
        }
    }
}

/// The target of a copy, or of a reduction, which is atomic.
fn written(space: Space, reduces: bool, footprint: Footprint) -> Operand {
    let mode = if reduces { Mode::Update } else { Mode::Write };
    Operand { space, mode, scope: reduces.then_some(Scope::Gpu), footprint }
}
