//! What one row shows by itself: a misaligned access, or one outside its block's shared memory.

use super::{DedupKey, Diagnostic, Observations, Who, misaligned_access, out_of_bounds};
use crate::trace::bytes::Span;
use crate::trace::op::Op;
use crate::trace::{
    Address, Chunk, Geometry, Lanes, PerLane, Program, RESERVED_SHARED_BYTES, Row, SharedAddress, SiteId,
    Space, WarpId,
};

/// The toolkit's headers keep scratch space in the system's shared memory, but not in so many bytes at its end.
const GUARD_BYTES: u32 = 256;

/// The shared memory of each block of one cluster.
pub struct SharedBounds {
    /// The greatest size that it has had, if any is known.
    bytes: Option<u32>,
    /// The warps that have given it another size, with that size.
    resized: Vec<(WarpId, u32)>,
    /// Offsets that an access must stay clear of, just before the block's own memory.
    guard: Span,
    blocks: u8,
}

impl SharedBounds {
    pub fn new(program: &Program, geometry: Geometry) -> Self {
        let is_reserved_first = program.kernel_of(geometry.launch).follows_reserved_memory;
        let guard = Span::new((RESERVED_SHARED_BYTES - GUARD_BYTES).into(), GUARD_BYTES.into());
        Self {
            bytes: None,
            resized: Vec::new(),
            guard: if is_reserved_first { guard } else { Span::new(0, 0) },
            blocks: geometry.blocks,
        }
    }

    /// The block's size, if some bytes of shared memory do not lie within one block's own or the system's.
    #[inline(always)]
    pub fn broken_by(&self, span: Span) -> Option<u32> {
        self.broken_within(self.bytes, span)
    }

    #[inline(always)]
    fn broken_within(&self, bytes: Option<u32>, span: Span) -> Option<u32> {
        let bytes = bytes?;
        let start = SharedAddress::new(span.start);
        let own = Span::new(start.offset().into(), span.len());
        let is_inside = start.rank().0 < self.blocks
            && own.end <= u64::from(bytes) + u64::from(RESERVED_SHARED_BYTES)
            && !own.overlaps(self.guard);
        (!is_inside && !span.is_empty()).then_some(bytes)
    }

    /// Checks the accesses in which each lane acts for itself.
    pub fn check(&mut self, chunk: Chunk, observations: &mut Observations) {
        for rows in chunk.warps() {
            let mut bytes = self.size_for(rows.warp);
            for row in rows.on_shared_memory() {
                let Some(operand) = row.shared_lanes() else {
                    bytes = self.set_size(rows.warp, &row);
                    continue;
                };
                if self.broken_within(bytes, operand.hull(chunk.file)).is_some() {
                    self.check_lanes(chunk, rows.warp, row.site(), operand, observations);
                }
                check_alignment(chunk, rows.warp, row.site(), (Space::Shared, operand), observations);
            }
        }
    }

    fn size_for(&self, warp: WarpId) -> Option<u32> {
        self.resized.iter().find(|resized| resized.0 == warp).map_or(self.bytes, |resized| Some(resized.1))
    }

    /// Takes a row that gives a size, and returns that.
    #[inline(never)]
    fn set_size(&mut self, warp: WarpId, row: &Row) -> Option<u32> {
        let op = row.op();
        let (Op::Enter(bytes) | Op::Resize(bytes)) = op else { return self.size_for(warp) };
        self.bytes = self.bytes.max(Some(bytes));
        if matches!(op, Op::Resize(_)) {
            self.resized.retain(|resized| resized.0 != warp);
            self.resized.push((warp, bytes));
        }
        Some(bytes)
    }

    /// Lanes may be in different blocks, so only each by itself tells.
    #[cold]
    fn check_lanes(
        &self,
        chunk: Chunk,
        warp: WarpId,
        site: SiteId,
        operand: PerLane,
        observations: &mut Observations,
    ) {
        let strays = operand.addresses(chunk.file).filter_map(|(lane, address)| {
            Some((address, lane, self.broken_within(self.size_for(warp), operand.hull_at(address))?))
        });
        if let Some((address, lane, bytes)) = strays.max() {
            let who = Who::new(chunk.geometry, warp, Lanes::one(lane));
            add(observations, DedupKey::new(&out_of_bounds::RULE, site, site), who, || {
                out_of_bounds::shared(site, who, SharedAddress::new(address), bytes)
            });
        }
    }
}

/// Checks that each lane of an operand is aligned to its size.
#[inline(always)]
pub fn check_alignment(
    chunk: Chunk,
    warp: WarpId,
    site: SiteId,
    (space, operand): (Space, PerLane),
    observations: &mut Observations,
) {
    if let Some((lane, value)) = operand.misaligned(chunk.file) {
        let who = Who::new(chunk.geometry, warp, Lanes::one(lane));
        add(observations, DedupKey::new(&misaligned_access::RULE, site, site), who, || {
            misaligned_access::diagnostic(site, who, Address { space, value }, operand.size)
        });
    }
}

#[cold]
#[inline(never)]
fn add(observations: &mut Observations, key: DedupKey, who: Who, describe: impl FnOnce() -> Diagnostic) {
    observations.add(key, who.origin(), describe);
}
