//! The rows of operations on mbarriers. Operands that a row lacks are worked out from the machine code.

use warptrace_sass as sass;
use warptrace_schema::{Event, Kind, flags};

use super::{RESERVED_SHARED_BYTES, Row};
use crate::trace::op::{Arrive, Barriers, Expects, MbarrierArrival, MbarrierOp, Op};
use crate::trace::{Lanes, SharedAddress};

impl Row<'_> {
    pub(super) fn barriers(&self, address: SharedAddress) -> Barriers {
        let flags = self.event().flags;
        let parity = (flags & flags::PARITY_KNOWN != 0).then_some(flags & flags::PARITY_ODD != 0);
        Barriers { address, multicast: self.event().peers, parity }
    }

    /// The lanes for which an operation on an mbarrier counts. A uniform one counts once for its warp.
    pub(super) fn acting_lanes(&self) -> Lanes {
        let once = self.event().flags & (flags::UNIFORM | flags::PER_LANE) == flags::UNIFORM;
        if once { self.lanes().lowest() } else { self.lanes() }
    }

    /// Evaluates one of [`Site::barrier_operands`] for a lane.
    fn barrier_operand(&self, which: usize, lane: usize) -> Option<u32> {
        let site = self.code();
        let warp = self.geometry.warp_at(self.event().block, self.event().warp);
        site.barrier_operands(&self.program.function_of(site).code)[which]
            .eval(&self.geometry.env(warp, lane))
    }

    pub(super) fn mbarrier_init(&self) -> Op {
        let Event { address, mask, flags, value, .. } = self.event();
        let kernel = self.program.kernel_of(self.geometry.launch);
        let address = self.own_block(address);
        let is_hardware = kernel.arch >= 90;
        // An init that is marked on a `NOP` is reported for lanes that skip it too, with junk for an address.
        if is_hardware && address.offset() < RESERVED_SHARED_BYTES {
            return Op::Other;
        }
        let [count, parity] = if flags & flags::EXACT != 0 {
            [Some(value), Some(u32::from(flags & flags::PARITY_ODD != 0))]
        } else {
            [0, 1].map(|which| self.barrier_operand(which, mask.trailing_zeros() as usize))
        };
        // Before sm_90 not all arrivals are reported. A multicast that is not orders two blocks' phases unseen.
        let sees_all = is_hardware && !(kernel.features.unseen_loads && self.geometry.blocks > 1);
        let count = count.filter(|&count| count > 0 && sees_all);
        Op::Mbarrier(MbarrierOp::Init { address, count, starts_odd: parity == Some(1) })
    }

    pub(super) fn mbarrier_arrival(&self) -> Op {
        let Event { kind, address, flags, value, .. } = self.event();
        let op = self.code().op;
        let mut arrival = MbarrierArrival {
            barriers: self.barriers(SharedAddress::new(address)),
            count: None,
            expects: Expects::Nothing,
            drops: matches!(kind, Kind::MbarrierArriveDrop | Kind::MbarrierDropNoComplete),
            follows_copies: kind == Kind::CopyAsyncArrive,
        };
        if kind == Kind::TensorCoreCommit {
            arrival.barriers.address = SharedAddress(self.event().barrier);
        } else if kind == Kind::CopyAsyncArrive {
            arrival.barriers = Barriers { address: self.own_block(address), multicast: 0, parity: None };
            if let sass::Op::CopyArrive { counted } = op {
                arrival.count = Some(if counted { self.lanes().count() } else { 0 });
            }
        } else if self.program.kernel_of(self.geometry.launch).features.false_arrivals
            && !matches!(op, sass::Op::MbarArrive { .. })
        {
            return Op::Other;
        } else {
            let lanes = self.acting_lanes();
            arrival.count = Some(value.saturating_mul(lanes.count()));
            if op == (sass::Op::MbarArrive { expects: true }) && flags & flags::EXACT == 0 {
                let bytes: Option<u64> =
                    lanes.iter().map(|lane| self.barrier_operand(0, lane).map(u64::from)).sum();
                arrival.expects = bytes.map_or(Expects::Unknown, Expects::Bytes);
            }
        }
        Op::Arrive(Arrive::Mbarrier(arrival))
    }
}
