//! Gives the instructions of one block's warps their steps in time.
//!
//! No instruction has a timestamp. Each takes one step, and as early as three things allow: its warp's program
//! order, the order in which the rows that use mbarriers were recorded, and barriers of the whole block.

use std::ops::Range;

use warptrace_analysis::trace::op::{Arrive, BlockArrival, Op};
use warptrace_schema::Event;

pub struct Instruction {
    pub event: Event,
    pub op: Op,
    /// Its file and its place in time within that, if it was recorded with one.
    pub turn: Option<(u32, u32)>,
    /// From when its warp reaches it until it is done, so a wait is as long as its warp is held up.
    pub steps: Range<u64>,
}

impl Instruction {
    fn joins_block(&self) -> bool {
        matches!(self.op, Op::Arrive(Arrive::Block(BlockArrival { threads: 0, waits: true, .. })))
    }
}

/// A warp's instructions, and how many of them have their steps.
struct Progress<'a> {
    all: &'a mut [Instruction],
    done: usize,
    clock: u64,
}

impl Progress<'_> {
    fn next(&self) -> Option<&Instruction> {
        self.all.get(self.done)
    }

    /// Runs the next instruction, but not before `earliest`.
    fn run(&mut self, earliest: u64) {
        let end = self.clock.max(earliest) + 1;
        self.all[self.done].steps = self.clock..end;
        self.clock = end;
        self.done += 1;
    }
}

pub fn schedule<'a>(warps: impl Iterator<Item = &'a mut Vec<Instruction>>) {
    let mut warps: Vec<_> = warps.map(|all| Progress { all, done: 0, clock: 0 }).collect();
    let mut last_turn_ended = 0;
    loop {
        for warp in &mut warps {
            while warp.next().is_some_and(|next| next.turn.is_none() && !next.joins_block()) {
                warp.run(0);
            }
        }
        // No warp passes a barrier while another still has a turn to take before it.
        let turn = |warp: &Progress| warp.next().filter(|next| !next.joins_block())?.turn;
        if let Some(warp) = warps.iter_mut().filter(|warp| turn(warp).is_some()).min_by_key(|warp| turn(warp))
        {
            warp.run(last_turn_ended);
            last_turn_ended = warp.clock;
            continue;
        }
        let Some(last_arrival) =
            warps.iter().filter(|warp| warp.next().is_some()).map(|warp| warp.clock).max()
        else {
            return;
        };
        warps.iter_mut().filter(|warp| warp.next().is_some()).for_each(|warp| warp.run(last_arrival));
    }
}
