//! The table of opcodes: which registers each instruction writes, and which the simple ones read.
//!
//! The writes err towards too many, which only turns answers into "unknown". An operation that is missing
//! from the table writes every register.

use crate::Code;
use crate::instruction::{File, Instruction, Register};

/// The registers that an instruction may write.
#[derive(Clone, Copy, Debug, Default)]
pub struct Writes {
    /// The first of a run of words, and its length.
    run: Option<(Register, u8)>,
    /// One bit for each of P0 to P7, then one for each of UP0 to UP7.
    predicates: u16,
    pub everything: bool,
}

impl Writes {
    pub fn contains(self, register: Register) -> bool {
        self.everything
            || match register.file {
                File::Predicate | File::UniformPredicate => self.predicates & predicate_bit(register) != 0,
                file => self.run.is_some_and(|(first, count)| {
                    first.file == file && register.number.checked_sub(first.number).is_some_and(|n| n < count)
                }),
            }
    }

    /// The registers by name. It is empty if `everything` is set.
    pub fn registers(self) -> impl Iterator<Item = Register> {
        let words = self.run.into_iter().flat_map(|(first, count)| (0..count).map(move |n| first.plus(n)));
        let predicates = [File::Predicate, File::UniformPredicate]
            .into_iter()
            .flat_map(|file| (0..7).map(move |number| Register { file, number }));
        words.chain(predicates.filter(move |&register| self.predicates & predicate_bit(register) != 0))
    }
}

fn predicate_bit(register: Register) -> u16 {
    1 << ((register.number & 7) + if register.file == File::UniformPredicate { 8 } else { 0 })
}

/// A mask of the bits `start..start + width`.
const fn bits(start: u32, width: u32) -> u128 {
    ((1 << width) - 1) << start
}

impl Instruction {
    pub(crate) fn writes(self) -> Writes {
        if self.guard().never() {
            return Writes::default();
        }
        let Some((count, outputs)) = self.outputs() else {
            return Writes { everything: true, ..Writes::default() };
        };
        let (file, predicate_file) = match self.operation() {
            0x086 => (File::Uniform, File::UniformPredicate), // VOTEU
            0x02f | 0x0ca | 0x1c4 | 0x0cc => (File::Uniform, File::Predicate), // ELECT, R2UR, REDUX, CREDUX
            _ => self.files(),
        };
        let named =
            [81, 84].into_iter().take(outputs).filter_map(|start| self.register(predicate_file, start));
        let predicates = match self.operation() {
            0x004 => 0x007f, // R2P
            0x084 => 0x7f00, // UR2UP
            // nvdisasm's life ranges have LDGSTS writing the predicate that it takes.
            0x1ae => self.condition(87).register.map_or(0, predicate_bit),
            _ => named.map(predicate_bit).fold(0, |all, one| all | one),
        };
        Writes { run: self.register(file, 16).map(|first| (first, count)), predicates, everything: false }
    }

    /// How many words it writes from the destination on, and how many predicates at bits 81 and 84.
    #[rustfmt::skip]
    fn outputs(self) -> Option<(u8, usize)> {
        // A run of registers is aligned, which bounds the length of one whose size is not decoded.
        let up_to = |most: u8| most.min(1 << self.field(16, 8).trailing_zeros().min(3));
        let sized = [1, 1, 1, 1, 1, 2, 4, 4][self.field(73, 3) as usize];
        // From sm_100 on, many operations have a 64-bit variant.
        let old = self.arch < 100;
        let word = if old || self.is_plain() { 1 } else { up_to(2) };
        let pair_if = |bit| 1 + u8::from(self.bit(bit));
        let sums = || self.wgmma_columns().map(|columns| (columns / 2) as u8);
        let matrices = 1 << self.field(72, 2).min(2);
        Some(match self.arithmetic() {
            0x002 | 0x003 | 0x007 | 0x008 | 0x00a | 0x013 => (word, 0),  // MOV P2R SEL FSEL FSET IABS
            0x016 | 0x019 | 0x01a | 0x01b | 0x083 => (word, 0),          // PRMT SHF SGXT BMSK UP2UR
            0x011 | 0x012 | 0x014 | 0x015 | 0x024 | 0x027 => (word, 1),  // LEA LOP3 VABSDIFF IMAD IMAD.HI
            0x017 if self.is_uniform() => (2, 2),                        // UIADD3.64
            0x009 | 0x017 | 0x040 | 0x046 if old => (1, 0),              // FMNMX IMNMX HMNMX2 VIADDMNMX
            0x009 | 0x010 | 0x017 | 0x040 | 0x046 | 0x048 => (word, 2),  // those again, IADD3 VIMNMX
            0x035 if old => (1, 0),                                      // HFMA2.MMA
            0x035 => (pair_if(73), 1),                                   // IADD
            0x025 => (2, 1),                                             // IMAD.WIDE
            0x020..=0x023 | 0x026 | 0x036 => (1, 0),                     // FMUL FADD FSWZADD FFMA IDP VIADD
            0x030..=0x033 => (1, 0),                                     // HADD2 HFMA2 HMUL2 HSET2
            0x038..=0x03a | 0x03e | 0x043 | 0x045 => (1, 0),             // I2I I2IP MOVM F2FP F2IP I2FP
            0x028 | 0x029 | 0x02b | 0x049..=0x04b | 0x14e => (2, 0),     // DMUL DADD DFMA FFMA2 FADD2 LEPC
            0x00b | 0x00c | 0x01c | 0x02a | 0x034 => (0, 2),             // FSETP ISETP PLOP3 DSETP HSETP2
            0x037 | 0x03c | 0x03d | 0x07a => (4, 0),                     // IMMA HMMA BMMA QMMA
            0x03f => (8, 0),                                             // DMMA
            0x1f0..=0x1f3 if self.arch == 90 => (sums()?, 0),            // HGMMA IGMMA BGMMA QGMMA
            0x006 | 0x02f | 0x086 | 0x0ca | 0x189 | 0x1a1 => (1, 1),     // VOTE ELECT VOTEU R2UR SHFL MATCH
            0x0bd | 0x100 | 0x11c | 0x1aa => (1, 1),                     // UFLO FLO B2R QSPC
            0x0be | 0x0bf | 0x101 | 0x108 | 0x109 => (1, 0),             // UBREV UPOPC BREV MUFU POPC
            0x104..=0x107 => (1, 0),                                     // F2F F2I I2F FRND
            0x110..=0x113 => (up_to(2), 0),                              // those again, from or to 64 bits
            0x0cc | 0x119 | 0x155 | 0x1c3 | 0x1c4 => (1, 0),             // CREDUX S2R BMOV S2UR REDUX
            0x005 | 0x1cb => (pair_if(80), 0),                           // CS2R CS2UR
            0x102 | 0x1c8 => (0, 1),                                     // FCHK USETMAXREG
            0x0b9 | 0x0bb | 0x1ac | 0x180 | 0x182..=0x184 => (sized, 0), // ULDC LDCU LD LDC LDL LDS
            0x181 => (sized, 1),                                         // LDG
            0x03b => (matrices, 0),                                      // LDSM
            0x18c => (up_to(4), 0),                                      // ATOMS
            0x18a | 0x18b | 0x18d | 0x1a2 => (up_to(4), 1),              // ATOM ATOMS.CAS
            0x1a3 | 0x1a8 | 0x1a9 => (up_to(4), 1),                      // ATOMG
            0x1a7 if self.form() == 2 => (0, 1),                         // SYNCS.PHASECHK
            0x1a7 | 0x1b2 => (2, 0),                                     // SYNCS.ARRIVE SYNCS.EXCH
            0x004 | 0x084 | 0x118 | 0x11a | 0x156 => (0, 0),             // R2P UR2UP NOP DEPBAR BMOV
            0x02d | 0x02e | 0x11b | 0x11d => (0, 0),                     // PREEXIT ACQBULK ENDCOLLECTIVE BAR
            0x140..=0x142 | 0x144..=0x14a => (0, 0),                     // control flow, but not CALL.ABS
            0x14d | 0x150 | 0x158 | 0x15c | 0x15d => (0, 0),             // EXIT RET BRXU BPT NANOSLEEP
            0x044 | 0x185..=0x188 | 0x18e | 0x1a6 => (0, 0),             // stores and reductions
            0x18f | 0x190 | 0x192 | 0x1ab => (0, 0),                     // CCTL CCTLL MEMBAR ERRBAR
            0x1ae..=0x1b1 | 0x1b4..=0x1be => (0, 0),                     // asynchronous copies
            0x1c5..=0x1c7 | 0x1c9 => (0, 0),                             // WARPGROUP FENCE UCGABAR USETSHMSZ
            _ => return None,
        })
    }

    /// Whether this is 32-bit integer arithmetic whose every modifier is understood.
    #[rustfmt::skip]
    pub(crate) fn is_plain(self) -> bool {
        const CONDITIONS: u128 = bits(81, 10);
        let whole_word = self.field(72, 4) == if self.is_uniform() { 0 } else { 15 };
        let (sources, modifiers) = match self.arithmetic() {
            0x002 if whole_word => (2, bits(72, 4)),                                 // MOV
            0x007 => (2, CONDITIONS),                                                // SEL
            0x00c => (2, bits(72, 7) | CONDITIONS),                                  // ISETP
            0x010 => (3, bits(72, 1) | bits(74, 2) | bits(77, 14)),                  // IADD3
            0x011 | 0x012 => (3, bits(72, 19)),                                      // LEA, LOP3
            0x016 => (3, 0),                                                         // PRMT
            0x017 if !self.is_uniform() => (2, bits(73, 1) | bits(87, 4)),           // IMNMX
            0x019 => (3, bits(73, 4) | bits(80, 1)),                                 // SHF
            0x01a => (2, bits(73, 1)),                                               // SGXT
            0x01c if self.form() == 4 => (2, bits(72, 19)),                          // PLOP3
            0x024 | 0x025 | 0x027 => (3, bits(73, 3) | CONDITIONS),                  // IMAD
            0x035 if self.arch >= 100 => (2, bits(72, 1) | CONDITIONS),              // IADD
            0x036 => (2, 0),                                                         // VIADD
            0x046 => (3, bits(72, 1) | bits(75, 1) | CONDITIONS),                    // VIADDMNMX
            0x048 => (2, bits(72, 1) | CONDITIONS),                                  // VIMNMX
            _ => return false,
        };
        let uses_uniform = bits(91, 1);
        let has_form = sources == 3 || matches!(self.form(), 1 | 4 | 5 | 6);
        has_form && self.word & bits(72, 33) & !(modifiers | uses_uniform) == 0
    }

    /// The registers that it computes from, or `None` if the result depends on anything else that can
    /// change, such as memory or a clock. Of a 64-bit operand only the first register is listed.
    pub(crate) fn reads(self) -> Option<Vec<Register>> {
        let (words, conditions): (&[usize], &[u32]) = match self.arithmetic() {
            0x002 | 0x013 | 0x0bd..=0x0bf | 0x100 | 0x101 | 0x104..=0x109 | 0x045 => (&[1], &[]),
            0x006 | 0x086 => (&[], &[87]),
            0x007 | 0x008 | 0x009 | 0x00b | 0x017 | 0x02a | 0x048 => (&[0, 1], &[87]),
            0x00c => (&[0, 1], &[68, 87]),
            0x010..=0x012 | 0x024 | 0x025 | 0x027 | 0x046 => (&[0, 1, 2], &[87]),
            0x016 | 0x019 => (&[0, 1, 2], &[]),
            0x01a | 0x020 | 0x021 | 0x035 | 0x036 | 0x189 => (&[0, 1], &[]),
            0x01c => (&[], &[68, 77, 87]),
            0x0b9 => (&[], &[]),
            0x0bb | 0x0ca | 0x182 | 0x1ac => (&[0], &[]),
            // The special registers below the clocks, and the block's rank, never change.
            0x119 | 0x1c3 if matches!(self.field(72, 8), ..0x48 | 0x88) => (&[], &[]),
            _ => return None,
        };
        let sources = self.sources();
        let words = words.iter().filter_map(|&n| sources[n].operand.register());
        let conditions = conditions.iter().filter_map(|&start| match (start, self.operation()) {
            (68, 0x01c) if self.bit(67) => self.register(File::UniformPredicate, start),
            _ => self.condition(start).register,
        });
        Some(words.chain(conditions).collect())
    }
}

impl Code {
    /// Whether the table lets the instruction write the register that nvdisasm calls `name`. It is public
    /// so that the tests can compare the two.
    #[doc(hidden)]
    pub fn may_write(&self, offset: u32, name: &str) -> bool {
        let files = [
            ("R", File::General),
            ("UR", File::Uniform),
            ("P", File::Predicate),
            ("UP", File::UniformPredicate),
        ];
        let register = files.into_iter().find_map(|(prefix, file)| {
            Some(Register { file, number: name.strip_prefix(prefix)?.parse().ok()? })
        });
        self.index(offset).zip(register).is_some_and(|(at, register)| self.writes(at).contains(register))
    }
}
