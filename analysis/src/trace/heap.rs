//! The device heap. Its calls and accesses are ordered by their launches, and within one by tickets.

use serde::{Deserialize, Serialize};

use super::bytes::Span;
use super::op::Op;
use super::{File, LaunchId, Program, Row, SiteId};

/// An access this near past the end of a block is taken to be meant for it.
const MARGIN: u64 = 64;

/// A launch, and a ticket in it.
pub type Moment = (LaunchId, u64);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct HeapCall {
    at: Moment,
    site: SiteId,
    address: u64,
    /// Nothing for a `free`.
    size: Option<u64>,
}

impl HeapCall {
    /// Adds those that a row makes.
    #[inline(never)]
    pub fn collect(row: &Row, file: &File, calls: &mut Vec<Self>) {
        let (lanes, size) = match row.op() {
            Op::Malloc(lanes) => (lanes, Some(lanes.size.into())),
            Op::Free(lanes) => (lanes, None),
            _ => return,
        };
        let at = (LaunchId::of(row.geometry().launch), row.ticket());
        let addresses = lanes.addresses(file).filter(|(_, address)| *address != 0);
        calls.extend(addresses.map(|(_, address)| Self { at, site: row.site(), address, size }));
    }
}

#[derive(Clone, Copy)]
pub struct Block {
    pub span: Span,
    pub made: SiteId,
    pub freed: Option<SiteId>,
    process: u32,
    life: (Moment, Moment),
}

/// Every block that there ever was, by address and then by time.
pub struct Heap {
    blocks: Vec<Block>,
    longest: u64,
}

pub enum Verdict {
    Live,
    Freed(Block),
    Beyond(Block),
    /// Not in the heap, as far as is known.
    Elsewhere,
}

impl Heap {
    pub fn new(program: &Program, calls: &[HeapCall]) -> Self {
        let process = |call: &HeapCall| program.launch(call.at.0).process;
        let mut calls = calls.to_vec();
        let mut blocks = Vec::<Block>::new();
        calls.sort_unstable_by_key(|call| (process(call), call.address, call.at));
        for call in calls {
            let process = process(&call);
            if let Some(size) = call.size {
                let life = (call.at, (LaunchId(u32::MAX), 0));
                blocks.push(Block {
                    span: Span::new(call.address, size),
                    made: call.site,
                    freed: None,
                    process,
                    life,
                });
            } else if let Some(block) = blocks
                .last_mut()
                .filter(|last| (last.process, last.span.start, last.freed) == (process, call.address, None))
            {
                block.freed = Some(call.site);
                block.life.1 = call.at;
            }
        }
        Self { longest: blocks.iter().map(|block| block.span.len()).max().unwrap_or(0), blocks }
    }

    pub fn judge(&self, process: u32, span: Span, now: Moment) -> Verdict {
        let before = |address: u64| {
            self.blocks.partition_point(|block| (block.process, block.span.start) < (process, address))
        };
        let mut near =
            &self.blocks[before(span.start.saturating_sub(self.longest + MARGIN))..before(span.end)];
        let mut verdict = Verdict::Elsewhere;
        // From the nearest start backwards, the block that was last made at each.
        while let Some(last) = near.last() {
            let same = near
                .split_off(near.partition_point(|block| block.span.start < last.span.start)..)
                .unwrap_or_default();
            let Some(&block) = same[..same.partition_point(|block| block.life.0 <= now)].last() else {
                continue;
            };
            let live = now < block.life.1;
            if live && block.span.end > span.start && block.span.start <= span.start {
                return Verdict::Live;
            } else if !live && block.span.overlaps(span) {
                verdict = Verdict::Freed(block);
            } else if live && span.start < block.span.end + MARGIN && matches!(verdict, Verdict::Elsewhere) {
                verdict = Verdict::Beyond(block);
            }
        }
        verdict
    }
}
