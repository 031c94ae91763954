//! What one row shows by itself: a misaligned access, or one past the end of shared memory.

use warptrace_schema::{Event, Kind};

use crate::driver::scan::Chunk;
use crate::rules::{DedupKey, Observations, Origin, Who};
use crate::rules::{misaligned_access, out_of_bounds};
use crate::trace::footprint::used_bytes;
use crate::trace::program::RESERVED_SHARED_BYTES;

/// Follows one cluster.
#[derive(Default)]
pub struct Bounds {
    /// The size of each block's shared memory, if that is known.
    shared_bytes: Option<u64>,
    were_broken: bool,
}

impl Bounds {
    pub fn were_broken(&self) -> bool {
        self.were_broken
    }

    pub fn check_shared(&mut self, chunk: Chunk, observations: &mut Observations) {
        use Kind::*;
        for (row, kind) in chunk.file.kinds(chunk.rows()) {
            match kind {
                BlockEnter => self.shared_bytes = Some(chunk.file.event(row).size.into()),
                SharedResize => self.shared_bytes = None,
                SharedLoad | SharedStore | SharedAtomic | MatrixLoad | MatrixStore | CopyAsync => {
                    let event = chunk.file.event(row);
                    let (skipped, size) = used_bytes(&event);
                    let end = chunk.file.hull((event.address & 0xff_ffff) + skipped, event.pattern, size).end;
                    if let Some(bytes) = self.shared_bytes.filter(|bytes| end > bytes + RESERVED_SHARED_BYTES)
                    {
                        self.were_broken = true;
                        report_overrun(chunk, row, bytes, observations);
                    }
                    self.were_broken |=
                        !is_aligned(chunk, row, (event.address, event.pattern, event.size), observations);
                }
                _ => {}
            }
        }
    }
}

/// Says whether each lane of a row's operand is aligned to its size, and reports it if not.
#[inline(always)]
pub fn is_aligned(
    chunk: Chunk,
    row: usize,
    (address, pattern, size): (u64, u32, u32),
    observations: &mut Observations,
) -> bool {
    let low_bits = u64::from(size).saturating_sub(1);
    (address | chunk.file.spread(pattern).bits) & low_bits == 0
        || are_lanes_aligned(chunk, row, address, pattern, observations)
}

/// The same, lane by lane.
#[cold]
fn are_lanes_aligned(
    chunk: Chunk,
    row: usize,
    address: u64,
    pattern: u32,
    observations: &mut Observations,
) -> bool {
    let Event { launch, block, warp, site, mask, size, .. } = chunk.file.event(row);
    let is_misaligned = |&(_, address): &(_, u64)| address & u64::from(size - 1) != 0;
    let Some((lane, address)) = chunk.file.addresses(address, pattern, mask).find(is_misaligned) else {
        return true;
    };
    let who = Who::new(chunk.launch, block, warp, 1 << lane);
    observations.add(
        DedupKey::new(&misaligned_access::RULE, site, site),
        Origin::Launch(crate::trace::LaunchId(launch)),
        || misaligned_access::diagnostic(site, who, address, size),
    );
    false
}

#[cold]
fn report_overrun(chunk: Chunk, row: usize, bytes: u64, observations: &mut Observations) {
    let Event { launch, block, warp, site, mask, address, pattern, .. } = chunk.file.event(row);
    let addresses = chunk.file.addresses(address & 0xff_ffff, pattern, mask);
    let (lane, address) = addresses.max_by_key(|(_, address)| *address).unwrap_or_default();
    let who = Who::new(chunk.launch, block, warp, 1 << lane);
    observations.add(
        DedupKey::new(&out_of_bounds::RULE, site, site),
        Origin::Launch(crate::trace::LaunchId(launch)),
        || out_of_bounds::shared(site, who, address, bytes),
    );
}
