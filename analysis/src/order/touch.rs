//! The part of the replay that places accesses: who makes each, what it comes after, and when it is over.

use super::assumptions::{
    ANY_LANE_ISSUES, Assumption, READS_SEE_EARLIER_RELEASES, STORE_AFTER_FENCE_IS_FLAG, WARPGROUP_ACTS_AS_ONE,
};
use super::replay::Context;
use super::sync::release_acquire::FlagWrite;
use super::{Access, Agent, Clock, Epoch, Notice, Observer, Replay, Strength, StrongRead, Touch, Use};
use crate::trace::op::{Async, Delivery, Scope, Style, TensorMap, ThreadAccess, Values};
use crate::trace::unchecked::UNKNOWN_FOOTPRINT;
use crate::trace::{Address, Footprint, Lanes, Mode, Operand, PerLane, SharedAddress, Space};

/// No flag is larger.
const WORD_BYTES: u32 = 8;

/// An access by `agent`, which is over at `end`.
#[inline(always)]
fn placed(by: Use, operand: &Operand, agent: Agent, end: Epoch) -> Access {
    Access {
        site: by.site,
        actor: end.actor,
        time: end.time,
        issuer: by.warp,
        issued: by.time,
        agent,
        writes: operand.writes(),
        strength: Strength::of(operand.scope),
        values: Values::Unknown,
        may_be_flag: false,
    }
}

impl<O: Observer> Replay<'_, O> {
    /// Shows the observer an access, if it is to its memory.
    #[inline(always)]
    fn show(
        &mut self,
        context: &mut Context<O::Scratch>,
        operand: &Operand,
        access: Access,
        clock: Option<&Clock>,
    ) {
        if operand.space == O::SPACE && !matches!(operand.footprint, Footprint::Unknown) {
            let touch = Touch { access, operand, lanes: context.by.lanes, ticket: context.ticket, clock };
            self.observer.touch(&self.order, context.file, &touch, &mut context.scratch.observer);
        }
    }

    #[inline(always)]
    pub(super) fn access(&mut self, context: &mut Context<O::Scratch>, thread_access: &ThreadAccess) {
        let ThreadAccess { operand, style, values } = thread_access;
        let by = context.by;
        let mut access = Access { values: *values, ..placed(by, operand, Agent::Thread, by.epoch()) };
        let Footprint::Lanes(lanes) = operand.footprint else {
            let clock = self.issuer_clock(by);
            return self.show(context, operand, access, Some(&clock));
        };
        match style {
            Style::Matrix => {
                let warp = &self.order.threads[by.warp];
                self.converge_for_matrix_op(by, !(warp.gone | warp.blocked));
            }
            Style::Remote => {
                for (_, address) in lanes.addresses(context.file) {
                    self.visit(by, SharedAddress::new(address).rank(), by.epoch());
                }
            }
            Style::Plain | Style::Uniform => {}
        }
        access.may_be_flag = context.follows_fence
            && operand.mode == Mode::Write
            && operand.scope.is_none()
            && lanes.size <= WORD_BYTES
            && by.lanes.is_single()
            && self.order.threads.notes.assumptions.contains(&STORE_AFTER_FENCE_IS_FLAG);
        if operand.space == Space::Shared && operand.mode == Mode::Read && operand.scope.is_some() {
            self.note_peek(by);
        }
        self.show(context, operand, access, None);
        // Without a fence, flags order nothing within a cluster.
        if self.order.features.fences || (O::SPACE == Space::Global && operand.space == Space::Global) {
            self.follow_flags(context, operand, lanes, access.may_be_flag);
        }
    }

    /// Counts a plain load of shared memory that was decoded as strong.
    #[cold]
    fn note_peek(&mut self, by: Use) {
        if let Some(peek) = self.order.program.site(by.site).peek {
            self.order.threads.notes.assumed.insert((Assumption::behind(peek), by.site));
        }
    }

    /// Lets a strong access release and acquire.
    #[inline(never)]
    fn follow_flags(
        &mut self,
        context: &Context<O::Scratch>,
        operand: &Operand,
        lanes: PerLane,
        may_be_flag: bool,
    ) {
        let Context { by, ticket, file, .. } = *context;
        let order = &mut self.order;
        // A volatile store to shared memory looks like any other.
        let may_be_polled = operand.space == Space::Shared
            && operand.mode == Mode::Write
            && order.features.polls
            && lanes.size <= WORD_BYTES;
        let scope = match operand.scope {
            Some(scope) => scope,
            None if operand.space != Space::Local && (may_be_flag || may_be_polled) => Scope::Gpu,
            None => return,
        };
        let is_reduction = order.is_reduction(by.site, operand);
        // Scattered reductions that follow no fence are no flags, not even by intent.
        if is_reduction && lanes.is_scattered(file) && !order.threads[by.warp].knows_a_fence(by.lanes) {
            return;
        }
        let reads = operand.mode != Mode::Write
            && !is_reduction
            && order.threads.notes.assume(&READS_SEE_EARLIER_RELEASES, by.site);
        let is_observed = operand.space == Space::Global && O::SPACE == Space::Global;
        if operand.writes() && (is_observed || order.threads[by.warp].knows_a_fence(by.lanes)) {
            for (lane, address) in lanes.addresses(file) {
                let by = Use { lanes: Lanes::one(lane), ..by };
                let address = Address { space: operand.space, value: address };
                let write = FlagWrite { by, address, scope, ticket, is_plain: may_be_flag };
                order.flags.write(&mut order.threads, &mut self.observer, write);
            }
        }
        if reads {
            let addresses = lanes.addresses(file).map(|(_, address)| address).collect();
            order.flags.read(StrongRead { by, space: operand.space, addresses, size: lanes.size, scope });
        }
    }

    /// What an operation comes after that one lane issues for its warp. Which lane that is, is not recorded.
    fn issuer_clock(&mut self, by: Use) -> Clock {
        let threads = &mut self.order.threads;
        let is_any = by.lanes.is_single() || threads.notes.assume(&ANY_LANE_ISSUES, by.site);
        threads[by.warp].released(if is_any { by.lanes } else { by.lanes.lowest() })
    }

    /// Counts an asynchronous operation as checked, or as unchecked if any of its bytes are unknown.
    #[inline(always)]
    fn count(&mut self, by: Use, operands: [Option<&Operand>; 2]) {
        let mut is_known = true;
        for operand in operands.into_iter().flatten() {
            if matches!(operand.footprint, Footprint::Unknown) {
                is_known = false;
                if operand.space == Space::Shared && operand.writes() {
                    self.observer.notice(&self.order.threads, Notice::UnknownWrite);
                }
            }
        }
        if is_known {
            self.order.async_operations += 1;
        } else {
            self.order.threads.notes.unchecked(&UNKNOWN_FOOTPRINT, by.site);
        }
    }

    pub(super) fn start(&mut self, context: &mut Context<O::Scratch>, operation: &Async) {
        let by = context.by;
        match operation {
            Async::Copy { source, target, values } => {
                self.count(by, [source.as_ref(), None]);
                let end =
                    Epoch::whole(self.order.commit_groups.start_copy(&mut self.order.threads, by), by.time);
                if let Some(source) = source {
                    self.show(context, source, placed(by, source, Agent::Copy, end), None);
                }
                self.show(
                    context,
                    target,
                    Access { values: *values, ..placed(by, target, Agent::Copy, end) },
                    None,
                );
            }
            Async::Delivery(delivery) => self.deliver(context, delivery),
            Async::BulkStore { source, target, map } => {
                self.count(by, [Some(source), Some(target)]);
                let actors = self.order.commit_groups.start_store(&mut self.order.threads, by);
                self.use_map(by, *map, Epoch::whole(actors.read, by.time));
                let clock = self.issuer_clock(by);
                for (operand, actor) in [(source, actors.read), (target, actors.written)] {
                    let access = placed(by, operand, Agent::Bulk, Epoch::whole(actor, by.time));
                    self.show(context, operand, access, Some(&clock));
                }
            }
            Async::Wgmma { a, b, commits } => self.multiply(context, [a.as_ref(), b.as_ref()], *commits),
        }
    }

    fn use_map(&mut self, by: Use, map: Option<TensorMap>, end: Epoch) {
        if let Some(map) = map {
            self.observer.notice(&self.order.threads, Notice::TensorMapUsed(by, map, end));
        }
    }

    fn deliver(&mut self, context: &mut Context<O::Scratch>, delivery: &Delivery) {
        let Delivery { source, target, barriers, bytes, map } = delivery;
        let by = context.by;
        self.count(by, [source.as_ref(), Some(target)]);
        let by_lanes = matches!(target.footprint, Footprint::Lanes(_));
        let clock =
            if by_lanes { self.order.threads[by.warp].released(by.lanes) } else { self.issuer_clock(by) };
        let geometry = self.order.threads.geometry;
        let mut source_read = None;
        for address in barriers.each(geometry.blocks) {
            let threads = &mut self.order.threads;
            let barrier = self.order.mbarriers.used(threads, &mut self.observer, by, address);
            let end = barrier.deliver(threads, &mut self.observer, by, *bytes, &clock);
            self.visit(by, address.rank(), end);
            let target = &target.in_block(address.rank());
            if by_lanes {
                self.show(context, target, placed(by, target, Agent::Store, end), None);
            } else {
                self.show(context, target, placed(by, target, Agent::Bulk, end), Some(&clock));
            }
            // Any of a multicast's barriers says that its source has been read. The issuer's own stands for them.
            if source_read.is_none() || address.rank() == geometry.rank_of(by.warp) {
                source_read = Some(end);
            }
        }
        if let (Some(source), Some(end)) = (source, source_read) {
            self.use_map(by, *map, end);
            self.show(context, source, placed(by, source, Agent::Bulk, end), Some(&clock));
        }
    }

    fn multiply(&mut self, context: &mut Context<O::Scratch>, [a, b]: [Option<&Operand>; 2], commits: bool) {
        let by = context.by;
        self.converge_for_matrix_op(by, by.lanes);
        let order = &mut self.order;
        let Some((issue, end)) =
            order.warpgroups.issue(&mut order.threads, by, commits, &mut context.scratch.clock)
        else {
            return;
        };
        if b.is_some() {
            self.count(by, [a, b]);
        }
        if let Some(a) = a {
            // Which rows of A each warp reads is not worked out.
            let is_one = self.order.threads.notes.assume(&WARPGROUP_ACTS_AS_ONE, by.site);
            let clock = if is_one { &issue.any } else { &issue.all };
            self.show(context, a, placed(by, a, Agent::Wgmma, end), Some(clock));
        }
        if let Some(b) = b {
            self.show(context, b, placed(by, b, Agent::Wgmma, end), Some(&issue.all));
        }
        self.order.warpgroups.start(&mut self.order.threads, by, issue, commits);
    }
}
