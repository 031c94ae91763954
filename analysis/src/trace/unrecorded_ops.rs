//! The instructions that leave no row, recovered from the code between two rows of a thread.

use std::sync::{Arc, RwLock};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warptrace_sass::{self as sass, Scope};
use warptrace_schema::{BULK_LIBRARY, Kind};

use super::decode::Descriptors;
use super::op::{Fence, Op, Queue, Step};
use super::{Lanes, Program, Row, SiteId, unchecked};

/// An instruction with no row that a thread may have run.
#[derive(Clone, Copy, Debug)]
pub struct Unrecorded {
    /// What it does.
    pub op: Op,
    /// Whether it ran whichever way the thread went.
    pub certain: bool,
}

/// Where a thread had its latest row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    /// The row's instruction.
    pub site: SiteId,
    /// Whether the row is a block's entry, which comes before its instruction and not with it.
    pub is_entry: bool,
}

/// What lies between pairs of rows. It is valid for one [`Program`].
#[derive(Default)]
pub struct UnrecordedOps(FxHashMap<u64, Arc<[Unrecorded]>>);

/// All that any thread has decoded for a program, since each pair takes a search of the code.
#[derive(Default)]
pub(super) struct Decoded(RwLock<UnrecordedOps>);

impl Decoded {
    #[cold]
    fn get_or(&self, key: u64, decode: impl FnOnce() -> Arc<[Unrecorded]>) -> Arc<[Unrecorded]> {
        if let Some(ops) = self.0.read().unwrap().0.get(&key) {
            return ops.clone();
        }
        let ops = decode();
        self.0.write().unwrap().0.insert(key, ops.clone());
        ops
    }
}

impl UnrecordedOps {
    /// What a thread may have run after one row and before its next, in program order.
    #[inline(always)]
    pub fn between(&mut self, program: &Program, from: Position, to: SiteId) -> &[Unrecorded] {
        // Ids of sites have fewer than 31 bits.
        let key = u64::from(from.is_entry) << 63 | u64::from(from.site.0) << 32 | u64::from(to.0);
        self.0.entry(key).or_insert_with(|| program.decoded.get_or(key, || decode(program, from, to)))
    }
}

fn decode(program: &Program, from: Position, to: SiteId) -> Arc<[Unrecorded]> {
    let before = program.site(from.site);
    let after = program.site(to);
    let function = program.function_of(after);
    if before.row.kernel != after.row.kernel {
        return across_call([before, after].map(|site| program.function_of(site).features));
    }
    let start = (!from.is_entry).then_some(before.row.offset);
    let mut ops = Vec::new();
    for step in function.code.between(start, after.row.offset, function.blind) {
        let mut add = |op| ops.push(Unrecorded { op, certain: step.certain });
        match step.op {
            sass::Op::Fence(scope) => add(Op::Fence(Fence::Release(scope))),
            sass::Op::Acquire => add(Op::Fence(Fence::Acquire)),
            sass::Op::ProxyFence { shared } => add(Op::Fence(Fence::Proxy {
                shared,
                global: function.code.fences_global_proxy(step.offset),
            })),
            sass::Op::TensorMapAcquire => add(Op::Fence(Fence::TensorMap(None))),
            sass::Op::GridWait => add(Op::GridWait),
            sass::Op::GridTrigger => add(Op::GridTrigger),
            sass::Op::BulkCommit => {
                add(Op::Commit(Queue::BulkStores));
                if program.trace.manifest().provenance.library < BULK_LIBRARY {
                    add(Op::Unchecked(&unchecked::UNRECORDED_STORES));
                }
            }
            sass::Op::TensorStore | sass::Op::TensorReduce => {
                add(Op::Unchecked(&unchecked::UNRECORDED_STORES))
            }
            sass::Op::TensorLoad => add(Op::Unchecked(&unchecked::UNRECORDED_LOADS)),
            sass::Op::TensorMemory => add(Op::Unchecked(&unchecked::UNMODELLED_INSTRUCTION)),
            _ => {}
        }
    }
    ops.into()
}

/// The path of a call or return between separately compiled functions is not followed: all that either has may have run.
fn across_call([caller, callee]: [super::KernelFeatures; 2]) -> Arc<[Unrecorded]> {
    let mut ops = Vec::new();
    if caller.fences || callee.fences {
        ops.extend([Fence::Release(Scope::System), Fence::Acquire].map(Op::Fence));
    }
    if caller.unseen_stores || callee.unseen_stores {
        ops.push(Op::Unchecked(&unchecked::UNRECORDED_STORES));
    }
    if caller.unseen_loads || callee.unseen_loads {
        ops.push(Op::Unchecked(&unchecked::UNRECORDED_LOADS));
    }
    ops.into_iter().map(|op| Unrecorded { op, certain: false }).collect()
}

/// Decodes one warp's rows in order. It is carried from file to file, so where a file ends makes no difference.
#[derive(Default)]
pub struct WarpDecoder {
    /// Where the lanes are. Those that ran their latest row together share an entry.
    positions: SmallVec<[(Lanes, Position); 2]>,
    descriptors: Option<Descriptors>,
}

impl WarpDecoder {
    /// Where the lanes that have had a row are.
    pub fn positions(&self) -> &[(Lanes, Position)] {
        &self.positions
    }

    /// Moves a row's lanes to it, and tells `came_from` where each of them was. [`UnrecordedOps::between`] gives what
    /// they did on the way.
    #[inline(always)]
    pub fn move_to(&mut self, row: &Row, mut came_from: impl FnMut(Lanes, Position)) {
        if row.event().kind == Kind::MbarrierWait && row.event().flags & super::file::POSTPONED != 0 {
            return;
        }
        let lanes = row.lanes();
        let here = Position { site: row.site(), is_entry: row.event().kind == Kind::BlockEnter };
        // These two rows of one instruction have nothing between them.
        let is_second_row = match row.event().kind {
            Kind::ClusterWait => true,
            Kind::Wgmma => self.descriptors.is_some(),
            Kind::MbarrierArrive | Kind::MbarrierArriveDrop => {
                row.event().flags & warptrace_schema::flags::EXACT != 0
            }
            _ => false,
        };
        if let Some((_, position)) = self.positions.iter_mut().find(|(group, _)| *group == lanes) {
            let old = std::mem::replace(position, here);
            if !is_second_row {
                came_from(lanes, old);
            }
            return;
        }
        self.positions.retain(|(group, old)| {
            if group.overlaps(lanes) && !is_second_row {
                came_from(*group & lanes, *old);
            }
            *group &= !lanes;
            group.any()
        });
        self.positions.push((lanes, here));
    }

    /// What the warp's next row does.
    #[inline(always)]
    pub fn decode(&mut self, row: &Row) -> Step {
        let op = row.op_with(self.follow_descriptors(row));
        Step { site: row.site(), lanes: row.lanes(), ticket: row.ticket(), repeats: row.event().repeats, op }
    }

    /// Takes the warp's next row without decoding it.
    #[inline(always)]
    pub(crate) fn skip(&mut self, row: &Row) {
        self.follow_descriptors(row);
    }

    /// Keeps a row's descriptors until the `wgmma` that follows, and gives them to that.
    #[inline(always)]
    fn follow_descriptors(&mut self, row: &Row) -> Option<Descriptors> {
        let event = &row.event();
        if event.kind == Kind::WgmmaDescriptors {
            self.descriptors = Some([event.address, event.address2]);
        }
        if event.kind == Kind::Wgmma { self.descriptors.take() } else { None }
    }
}
