//! Edits a function and its trampolines in device memory, before and after the library patches it.

use super::trampoline::{CodeMemory, Edit, STEP, Trampoline, decode};
use super::{Action, END_COLLECTIVE, Operands, Probe};
use crate::Code;
use crate::instruction::{Instruction, NOP};

/// The scheduling bits of an instruction that takes one cycle and sets no scoreboard.
const IDLE: u128 = 0x7f1 << 105;

/// What the probes of a function came to. In every case the function computes what it did before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// Every instruction that [`crate::Op::needs_probe`] has one.
    Probed,
    /// Some of those have none.
    Unprobed,
    /// A shuffle has lost its callback.
    LostCallback,
}

/// The probes of one function. From [`Probing::begin`] until [`Probing::finish`] it must not run.
#[derive(Debug)]
pub struct Probing {
    start: u64,
    probes: Vec<Probe>,
}

impl Probing {
    /// Plans the probes of the function that was compiled to this code, and lies at `start`.
    pub fn new(code: &Code, start: u64, reads_operands: bool) -> Probing {
        Probing { start, probes: code.probes(reads_operands).collect() }
    }

    /// Puts the stand-ins in place, before the library patches the function.
    pub fn begin<M: CodeMemory>(&self, memory: &mut M) -> Result<(), M::Error> {
        for probe in &self.probes {
            if let Action::Read { stand_in: Some(stand_in), .. } = probe.action {
                memory.write(self.start + u64::from(probe.offset), stand_in)?;
            }
        }
        Ok(())
    }

    /// Brings the real instructions back, once the library has patched the function or has failed to.
    pub fn finish<M: CodeMemory>(
        self,
        memory: &mut M,
        tag: fn(Operands) -> u32,
    ) -> Result<Outcome, M::Error> {
        let mut worst = Outcome::Probed;
        for &Probe { offset, original, action } in &self.probes {
            let site = self.start + u64::from(offset);
            let trampoline = Trampoline::of(site, memory);
            let edits = trampoline.and_then(|trampoline| match action {
                Action::Read { operands, stand_in, passed } => {
                    let mut edits = vec![trampoline.tag(tag(operands))?];
                    if let Some(stand_in) = stand_in {
                        edits.push(trampoline.replace(stand_in, original)?);
                    }
                    if let Some(passed) = passed {
                        edits.extend(trampoline.pass(passed)?);
                    }
                    Some(edits)
                }
                Action::LeaveCollective { start } => {
                    leave_collective(memory, self.start + u64::from(start), (site, original), &trampoline)
                }
            });
            let (edits, outcome) = match (edits, action) {
                (Some(edits), _) => (edits, Outcome::Probed),
                // With no tag the event is there all the same, and its operands are worked out from the code.
                (None, Action::Read { stand_in: None, .. }) => (Vec::new(), Outcome::Probed),
                (None, Action::Read { .. }) => (vec![(site, original)], Outcome::Unprobed),
                (None, Action::LeaveCollective { .. }) => (vec![(site, original)], Outcome::LostCallback),
            };
            for (address, word) in edits {
                memory.write(address, word)?;
            }
            worst = worst.max(outcome);
        }
        Ok(worst)
    }
}

/// Puts the shuffle back in its place, and makes its trampoline call the patch once the section has ended.
///
/// Lanes leave a section in two ways: those that ran it go on after its last instruction, and those that joined
/// them from another section go to the target of their own first instruction. Both ways now lead to the trampoline.
fn leave_collective(
    memory: &mut impl CodeMemory,
    section: u64,
    (site, shuffle): Edit,
    trampoline: &Trampoline,
) -> Option<Vec<Edit>> {
    // The library has mostly moved the first instruction too, to report it as a `__syncwarp`.
    let moved = Trampoline::of(section, memory).and_then(|own| own.find(Instruction::opens_collective));
    let first = moved.unwrap_or(section);
    let opening = decode(memory.read(first).ok()?);
    let closing = decode(memory.read(site + STEP).ok()?);
    let after = site + 2 * STEP;
    let is_usual = opening.opens_collective()
        && closing.operation() == END_COLLECTIVE
        && (first + STEP).wrapping_add_signed(opening.distance()) == after;
    if !is_usual {
        return None;
    }
    Some(vec![
        (site, shuffle),
        (site + STEP, trampoline.jump_to(trampoline.start)),
        trampoline.start_with(closing.word)?,
        (first, opening.with_distance(trampoline.start.wrapping_sub(first) as i64)),
        trampoline.replace(shuffle, NOP | IDLE)?,
        trampoline.end_at(after),
    ])
}
