//! An `mbarrier.init` whose address or count may differ by lane. Its callback is on a `NOP` just before it.
//!
//! The barrier's state is in uniform registers by then, or else in general ones, from which a loop takes each lane's in
//! turn. All lanes get the callback, also those that skip the init, and whose registers hold something else:
//!
//! ```text
//! NOP                                  the callback
//! VOTEU.ALL UP0, P2                    the lanes with P2 skip the init
//! @P3 R2UR P0, UR4, R8                 the state's lower word
//! @!UP0 SYNCS.EXCH.64 URZ, [UR8], UR4
//! ```

use super::{Action, Operands, Passed};
use crate::instruction::{File, Instruction, Register};
use crate::{Code, Op};

/// How many instructions before an init its callback may come.
const REACH: usize = 16;

const VOTE_TO_UNIFORM: u32 = 0x086;
const MOVE_TO_UNIFORM: u32 = 0x0ca;

const URZ: u8 = 63;
/// `!PT`, as an instruction encodes it.
const NEVER: u8 = 0xf;
/// The register of an mbarrier patch's sixth argument. The library does not set the fifth for an init.
const WAIT_RESULT: u8 = 12;

/// The last of some instructions that writes a register.
fn last_writer(instructions: &[Instruction], register: Register) -> Option<Instruction> {
    instructions.iter().copied().rfind(|instruction| instruction.writes().contains(register))
}

/// The condition under which a lane skips an init, if it is known at the start of the instructions before it.
fn skip_condition(before: &[Instruction], init: Instruction) -> Option<u8> {
    let guard = init.guard();
    if guard.always() {
        return Some(NEVER);
    }
    let vote = last_writer(before, guard.register?)?;
    let asks_for_all = vote.operation() == VOTE_TO_UNIFORM && vote.field(72, 2) == 0;
    let predicate = vote.register(File::Predicate, 87)?;
    let is_known = guard.negated && asks_for_all && last_writer(before, predicate).is_none();
    is_known.then(|| vote.field(87, 4) as u8)
}

impl Code {
    /// What to read at the `NOP` with this index, if it marks an init.
    pub(super) fn read_init_after(&self, at: usize) -> Option<Action> {
        let init_at = (at + 1..=at + REACH).find(|&at| self.instruction(at).op() == Op::MbarInit)?;
        let init = self.instruction(init_at);
        let before: Vec<Instruction> = (at + 1..init_at).map(|at| self.instruction(at)).collect();
        if before.iter().any(|instruction| instruction.is_branch_or_exit()) {
            return None;
        }
        let state = init.register(File::Uniform, 32)?;
        match [state, state.plus(1)].map(|word| last_writer(&before, word)) {
            [None, None] => init.read_action(),
            [Some(copy), _] if copy.operation() == MOVE_TO_UNIFORM => {
                let source = copy.register(File::General, 24)?;
                if last_writer(&before, source).is_some() {
                    return None;
                }
                let map = skip_condition(&before, init)?;
                let operands = Operands { op: Op::MbarInit, first: URZ, map, rank: 0, im2col: false };
                let passed = Passed {
                    register: source.number,
                    count: 1,
                    argument: WAIT_RESULT,
                    with_predicates: true,
                };
                Some(Action::Read { operands, stand_in: None, passed: Some(passed) })
            }
            _ => None,
        }
    }
}
