//! A file's events, as requests.

use anyhow::Result;
use warptrace_schema::{Columns, Events, Kind, Patterns, Trace};

use crate::tables::lanes::{Access, by_lane};
use crate::tables::source::EventFile;

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Global,
    Shared,
    Local,
}

#[derive(Clone, Copy)]
pub enum Op {
    Read,
    Write,
    Atomic,
}

/// One memory operand of one warp instruction.
pub struct Request {
    /// The event's place among those that were read of its file.
    pub row: u32,
    pub launch: u32,
    pub block: u32,
    pub warp: u32,
    pub kind: Kind,
    pub site: u32,
    pub repeats: u32,
    pub space: Space,
    pub op: Op,
    pub address: u64,
    /// Requests of one shape, mask and size differ only by their address.
    pub shape: u32,
    pub mask: u32,
    pub size: u32,
}

impl Request {
    pub fn uses_banks(&self) -> bool {
        self.space == Space::Shared
    }
}

pub struct Decoded {
    pub requests: Vec<Request>,
    patterns: Patterns,
}

/// The space and operation of `address`, and the space that a copy reads at `address2`.
fn operands(kind: Kind) -> Option<(Space, Op, Option<Space>)> {
    use {Kind::*, Op::*, Space::*};
    Some(match kind {
        GlobalLoad => (Global, Read, None),
        GlobalStore => (Global, Write, None),
        GlobalAtomic => (Global, Atomic, None),
        SharedLoad | RemoteLoad | MatrixLoad => (Shared, Read, None),
        SharedStore | RemoteStore | MatrixStore | AsyncStore | SharedFill => (Shared, Write, None),
        SharedAtomic | RemoteAtomic | AsyncReduce => (Shared, Atomic, None),
        LocalLoad => (Local, Read, None),
        LocalStore => (Local, Write, None),
        CopyAsync | BulkLoad => (Shared, Write, Some(Global)),
        BulkStore => (Global, Write, Some(Shared)),
        BulkReduce => (Global, Atomic, Some(Shared)),
        BulkCopyShared => (Shared, Write, Some(Shared)),
        BulkReduceShared => (Shared, Atomic, Some(Shared)),
        _ => return None,
    })
}

impl Decoded {
    pub fn of(trace: &Trace, file: &EventFile) -> Result<Self> {
        let mut decoded = Self { requests: Vec::new(), patterns: Patterns::default() };
        trace.read_columns_beside(&file.info, &mut decoded.patterns)?;
        let (mut batches, mut batch) = (trace.events(&file.info, file.launches.clone())?, Events::default());
        let mut rows = 0..;
        while batches.append_to(&mut batch)? {
            for (place, row) in (0..batch.kind.len()).zip(&mut rows) {
                let event = batch.get(place);
                let Some((space, op, source)) = operands(event.kind) else { continue };
                let is_bulk = source.is_some() && event.kind != Kind::CopyAsync;
                let mask = if is_bulk { event.mask & event.mask.wrapping_neg() } else { event.mask };
                let zeros = if is_bulk { 0 } else { event.value };
                let source = source.filter(|_| event.address2 != 0);
                let read = source.map(|space| {
                    (space, Op::Read, event.address2, event.pattern2, event.size.saturating_sub(zeros))
                });
                for (space, op, address, shape, size) in
                    read.into_iter().chain([(space, op, event.address, event.pattern, event.size)])
                {
                    if decoded.offsets(shape).is_none() {
                        return Err(trace.damaged(&file.info, format!("it lacks pattern {shape}")).into());
                    }
                    let warptrace_schema::Event { launch, block, warp, kind, site, repeats, .. } = event;
                    let request = Request {
                        row,
                        launch,
                        block,
                        warp,
                        kind,
                        site,
                        repeats,
                        space,
                        op,
                        address,
                        shape,
                        mask,
                        size,
                    };
                    decoded.requests.extend((size > 0).then_some(request));
                }
            }
            batch.clear();
        }
        Ok(decoded)
    }

    fn offsets(&self, pattern: u32) -> Option<&[i64; 32]> {
        let place = pattern.wrapping_sub(self.patterns.id.first().copied().unwrap_or(0)) as usize;
        self.patterns.offsets.get(place).or((pattern == 0).then_some(&[0; 32]))
    }

    /// Adds a request's accesses to `all`.
    pub fn accesses(&self, request: &Request, all: &mut Vec<Access>) {
        all.extend(by_lane(
            request.address,
            self.offsets(request.shape).unwrap_or(&[0; 32]),
            request.mask,
            request.size,
        ));
    }
}
