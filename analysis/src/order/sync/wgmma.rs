//! `wgmma`. The rows of a warpgroup's four warps are one operation, which starts when the last of them has issued it.
//!
//! Every warp reads all of B, so B must be ready for each of them. Each reads only its own rows of A.

use std::collections::VecDeque;

use crate::order::assumptions::WARPGROUP_ACTS_AS_ONE;
use crate::order::{Actor, Clock, Epoch, Threads, Use};
use crate::trace::{Lanes, WarpId};

const WARPS: usize = 4;
/// More groups than any wait can leave pending.
const MAX_GROUPS: usize = 16;

/// What the warps of a group knew when they issued one operation.
#[derive(Default)]
pub struct Issue {
    warps: usize,
    /// What any of them knew.
    pub any: Clock,
    /// What all of them knew.
    pub all: Clock,
}

/// A warp that waits for operations which not all warps have issued.
struct Waiter {
    by: Use,
    /// Its place in the group.
    member: usize,
    operations: u32,
}

struct Warpgroup {
    /// Its time counts the operations that are complete.
    completer: Actor,
    /// How many operations each warp has issued, and that count at each of its commits, newest first.
    counts: [u32; WARPS],
    commits: [VecDeque<u32>; WARPS],
    /// How many all four have issued.
    started: u32,
    /// Those that not all have.
    issuing: VecDeque<Box<Issue>>,
    /// The memory of one that has started, for the next.
    spare: Option<Box<Issue>>,
    /// For each group of operations, newest first: the count at its end, and what its completion comes after.
    groups: VecDeque<(u32, Clock)>,
    waiting: Vec<Waiter>,
}

/// Block by block.
#[derive(Default)]
pub struct Warpgroups(Vec<Option<Warpgroup>>);

impl Warpgroup {
    fn new(threads: &mut Threads) -> Self {
        Self {
            completer: threads.new_actor(),
            counts: [0; WARPS],
            commits: Default::default(),
            started: 0,
            issuing: VecDeque::new(),
            spare: None,
            groups: VecDeque::new(),
            waiting: Vec::new(),
        }
    }

    /// Adds a warp's clock to the operation with this number.
    fn join(&mut self, number: u32, clock: &Clock) {
        if let Some(issue) = self.issuing.get_mut((number - self.started - 1) as usize) {
            issue.warps += 1;
            issue.any.join(clock);
            issue.all.order.meet(&clock.order);
        } else {
            let mut issue = self.spare.take().unwrap_or_default();
            issue.warps = 1;
            issue.any.clear();
            issue.all.clear();
            issue.any.join(clock);
            issue.all.order.join(&clock.order);
            self.issuing.push_back(issue);
        }
    }

    fn wake(&mut self, threads: &mut Threads) {
        for Waiter { by, member, operations } in
            self.waiting.extract_if(.., |waiter| waiter.operations <= self.started)
        {
            threads[by.warp].blocked &= !by.lanes;
            let Some((count, clock)) = self.groups.iter().rfind(|group| group.0 >= operations) else {
                continue;
            };
            if threads.notes.assume(&WARPGROUP_ACTS_AS_ONE, by.site) {
                threads[by.warp].acquire(by.lanes, clock);
            } else {
                // Each warp stands for a quarter of the actor's lanes.
                let share = Epoch { actor: self.completer, lanes: Lanes(0xff << (8 * member)), time: *count };
                threads[by.warp].update(by.lanes, |_, clock| clock.order.raise(share));
            }
        }
    }
}

impl Warpgroups {
    /// The index of a warp's group, and its place in that.
    fn place(threads: &Threads, warp: WarpId) -> (usize, usize) {
        let number = threads.geometry.number_of(warp) as usize;
        (threads.geometry.rank_of(warp).index() * Self::per_block(threads) + number / WARPS, number % WARPS)
    }

    fn per_block(threads: &Threads) -> usize {
        usize::from(threads.geometry.warps_per_block).div_ceil(WARPS)
    }

    fn group(&mut self, threads: &mut Threads, index: usize) -> &mut Warpgroup {
        if self.0.len() <= index {
            self.0.resize_with(index + 1, || None);
        }
        self.0[index].get_or_insert_with(|| Warpgroup::new(threads))
    }

    /// A warp issues an operation. If it is the last to, this returns what they knew and the moment at which the
    /// operation is complete, and the caller must then call [`Self::start`].
    pub(in crate::order) fn issue(
        &mut self,
        threads: &mut Threads,
        by: Use,
        commits: bool,
        scratch: &mut Clock,
    ) -> Option<(Box<Issue>, Epoch)> {
        let (index, member) = Self::place(threads, by.warp);
        let group = self.group(threads, index);
        scratch.clear();
        threads[by.warp].release(by.lanes, scratch);
        group.counts[member] += 1;
        let number = group.counts[member];
        if commits {
            group.commits[member].push_front(number);
            group.commits[member].truncate(MAX_GROUPS);
        }
        group.join(number, scratch);
        let mut issue = group.issuing.pop_front_if(|issue| issue.warps == WARPS)?;
        group.started += 1;
        issue.all.order.join_lanes(&issue.any.order);
        issue.all.proxy.join(&issue.any.proxy);
        Some((issue, Epoch::whole(group.completer, number)))
    }

    /// The operation that [`Self::issue`] returned has touched its operands.
    pub(in crate::order) fn start(
        &mut self,
        threads: &mut Threads,
        by: Use,
        mut issue: Box<Issue>,
        commits: bool,
    ) {
        let (index, _) = Self::place(threads, by.warp);
        let group = self.group(threads, index);
        if commits {
            issue.any.order.raise_whole(group.completer, group.started);
            let oldest = if group.groups.len() >= 2 * MAX_GROUPS { group.groups.pop_back() } else { None };
            let clock = std::mem::replace(&mut issue.any, oldest.unwrap_or_default().1);
            group.groups.push_front((group.started, clock));
        }
        group.spare = Some(issue);
        group.wake(threads);
    }

    pub(in crate::order) fn wait(&mut self, threads: &mut Threads, by: Use, pending: u32) {
        let (index, member) = Self::place(threads, by.warp);
        let group = self.group(threads, index);
        if let Some(&operations) = group.commits[member].get(pending as usize) {
            group.waiting.push(Waiter { by, member, operations });
            threads[by.warp].blocked |= by.lanes;
            group.wake(threads);
        }
    }

    /// Ends a warp's waits, as if its operations were complete.
    pub(in crate::order) fn force(&mut self, threads: &mut Threads, warp: WarpId) {
        for group in self.0.iter_mut().flatten() {
            for waiter in group.waiting.extract_if(.., |waiter| waiter.by.warp == warp) {
                let done = Epoch::whole(group.completer, waiter.operations);
                threads[warp].update(waiter.by.lanes, |_, clock| clock.order.raise(done));
            }
        }
    }
}
