//! Follows a loaded value forwards, to the instructions that use it.
//!
//! Where the operands of an instruction are not known, it is taken to use more registers than it does. A value that
//! reaches a call or a return, or that lives for too long, may go anywhere.

use rustc_hash::FxHashSet;

use crate::Code;
use crate::instruction::{File, Instruction, Register};

/// How many instructions one search may visit.
const MAX_STEPS: usize = 1 << 14;

/// Where a value, and whatever is computed from it, ends up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Destinations {
    /// In a comparison.
    pub compared: bool,
    /// In shared or local memory, where it is lost from sight.
    pub kept: bool,
    /// In global memory, or in an address.
    pub elsewhere: bool,
}

/// What an instruction does with the registers that it reads.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Arithmetic,
    Load,
    GlobalStore,
    /// Into shared or local memory.
    OtherStore,
    CallOrReturn,
    /// Control flow, fences and barriers, which take no data.
    Control,
}

impl Instruction {
    #[rustfmt::skip]
    fn role(self) -> Role {
        match self.operation() {
            0x180..=0x184 | 0x03b | 0x1ae => Role::Load,                        // LD to LDS, LDSM, LDGSTS
            0x186 | 0x18a | 0x18b | 0x18e | 0x1a2 | 0x1a3 => Role::GlobalStore, // STG, ATOM, RED, ATOMG
            0x1a6 | 0x1a8 | 0x1a9 => Role::GlobalStore,                         // RED, ATOMG
            0x185 | 0x187 | 0x188 | 0x18c | 0x18d => Role::OtherStore,          // ST, STL, STS, ATOMS
            0x044 | 0x1bd => Role::OtherStore,                                  // STSM, STAS
            0x143 | 0x144 | 0x150 => Role::CallOrReturn,
            0x005 | 0x02d | 0x02e | 0x118..=0x11d | 0x140..=0x15f => Role::Control,
            0x18f..=0x192 | 0x1ab | 0x1af | 0x1c3 | 0x1c5..=0x1c9 => Role::Control,
            _ => Role::Arithmetic,
        }
    }

    /// Whether it may take a word of data from this register.
    fn may_read(self, register: Register) -> bool {
        let is_among = |first: Option<Register>, words: u8| {
            first.is_some_and(|first| (0..words).any(|n| first.plus(n) == register))
        };
        let field = |start, words| is_among(self.register(File::General, start), words);
        match self.role() {
            Role::Control => false,
            Role::CallOrReturn => true,
            Role::Load => field(24, 2),
            Role::GlobalStore | Role::OtherStore => {
                let words = self.data_words();
                field(24, 2) || field(32, words) || (self.is_exchange() && field(64, words))
            }
            Role::Arithmetic => match self.reads() {
                Some(reads) => reads.contains(&register),
                None => self.sources().iter().any(|source| is_among(source.operand.register(), 2)),
            },
        }
    }

    /// At most how many words a store or an atomic has for each of its values.
    fn data_words(self) -> u8 {
        let size = self.field(73, 3) as usize;
        match self.operation() {
            0x185..=0x188 => [1, 1, 1, 1, 1, 2, 4, 4][size], // ST, STG, STL, STS
            0x18a..=0x18e | 0x1a8 | 0x1a9 => [1, 1, 2, 4, 4, 4, 4, 4][size], // Integer atomics
            _ => 4,
        }
    }

    /// Whether it sets a predicate from its operands' values. A carry does not count.
    fn compares(self) -> bool {
        let is_addition = matches!(self.arithmetic(), 0x010 | 0x011 | 0x024 | 0x025 | 0x027);
        !is_addition && self.writes().registers().any(Register::is_predicate)
    }
}

impl Code {
    /// The words that the instruction at `at` computes.
    pub(crate) fn results(&self, at: usize) -> Vec<Register> {
        let instruction = self.instruction(at);
        let words = self.writes(at).registers().filter(|register| !register.is_predicate());
        // The table of writes does not tell an atomic's size.
        let most = if instruction.role() == Role::GlobalStore {
            instruction.data_words().into()
        } else {
            usize::MAX
        };
        words.take(most).collect()
    }

    /// The instructions that may use what the one at `at` leaves in `register`. Nothing if `steps` run out.
    pub(crate) fn users(&self, at: usize, register: Register, steps: &mut usize) -> Option<Vec<usize>> {
        let mut users = Vec::new();
        let mut visited = FxHashSet::default();
        let mut pending = self.flow().successors(at).to_vec();
        while let Some(at) = pending.pop() {
            *steps += 1;
            if *steps > MAX_STEPS || self.flow().indirect {
                return None;
            } else if !visited.insert(at) {
                continue;
            }
            let instruction = self.instruction(at);
            if instruction.may_read(register) {
                users.push(at);
            }
            let writes = self.writes(at);
            if writes.everything || !writes.contains(register) || !instruction.guard().always() {
                pending.extend(self.flow().successors(at));
            }
        }
        Some(users)
    }

    /// Where the value of the load or atomic at `offset` ends up.
    pub fn destinations(&self, offset: u32) -> Destinations {
        const ANYWHERE: Destinations = Destinations { compared: true, kept: true, elsewhere: true };
        let mut destinations = Destinations::default();
        let mut steps = 0;
        let mut followed = FxHashSet::default();
        let mut pending = Vec::from_iter(self.index(offset));
        while let Some(at) = pending.pop() {
            for register in self.results(at) {
                let Some(users) = self.users(at, register, &mut steps) else { return ANYWHERE };
                for user in users.into_iter().filter(|&user| followed.insert(user)) {
                    let instruction = self.instruction(user);
                    match instruction.role() {
                        Role::Load | Role::GlobalStore => destinations.elsewhere = true,
                        Role::OtherStore => destinations.kept = true,
                        Role::Arithmetic if !self.writes(user).everything => {
                            destinations.compared |= instruction.compares();
                            pending.push(user);
                        }
                        _ => return ANYWHERE,
                    }
                }
            }
        }
        destinations
    }
}
