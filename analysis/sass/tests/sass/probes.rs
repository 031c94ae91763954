//! Probes, against a model of the Sanitizer library's patching. The real one is met in `tests/gpu`.

use std::collections::BTreeMap;
use std::convert::Infallible;

use warptrace_sass::{Code, CodeMemory, Op, Operands, Outcome, Probing};

use crate::toolkit::{Kernel, kernel};

const START: u64 = 0x7f12_3456_0000;
const TRAMPOLINES: u64 = START + (1 << 20);
const SCHEDULING: u128 = u128::MAX << 105;
const NOP: u128 = 0x7918;
const CALL: u128 = 0x7943;
/// Where the model's trampolines save the first four general registers.
const SAVED_AT: u128 = 0xff_fe00;
const PREDICATES_AT: u128 = 0xff_fe58;
const GATHER_PREDICATES: u128 = 0x7803;

#[derive(Clone, PartialEq)]
struct Memory(BTreeMap<u64, u128>);

impl CodeMemory for Memory {
    type Error = Infallible;

    fn read(&mut self, address: u64) -> Result<u128, Infallible> {
        Ok(self.0.get(&address).copied().unwrap_or(0))
    }

    fn write(&mut self, address: u64, instruction: u128) -> Result<(), Infallible> {
        assert!(self.0.insert(address, instruction).is_some(), "{address:#x} holds no code");
        Ok(())
    }
}

fn jump(target: u64) -> u128 {
    let units = u128::from(target / 4);
    0x794a | (units & 0xff) << 16 | units >> 8 << 34
}

fn target(word: u128) -> Option<u64> {
    (word & 0xffff == 0x794a).then_some(4 * ((word >> 34 & 0xffff_ffff_ffff) << 8 | word >> 16 & 0xff) as u64)
}

fn set(register: u128, value: u64) -> u128 {
    0x7802 | register << 16 | u128::from(value as u32) << 32
}

fn op(word: u128) -> Op {
    Code::new(&word.to_le_bytes(), 90).op(0)
}

impl Memory {
    fn with(kernel: &Kernel) -> Memory {
        let words = kernel.text.as_chunks().0.iter().copied().map(u128::from_le_bytes);
        Memory((START..).step_by(16).zip(words).collect())
    }

    /// Gives a trampoline to each instruction of the kinds that probes rely on the library to know.
    fn patch(&mut self) {
        let is_known = |word: u128| {
            let is_bulk_copy_or_shuffle = matches!(word & 0x1ff, 0x1ba | 0x189);
            let may_mark_init = word & !SCHEDULING == NOP;
            is_bulk_copy_or_shuffle
                || may_mark_init
                || matches!(
                    op(word),
                    Op::MbarArrive { .. } | Op::MbarInit | Op::Wgmma | Op::MatrixStore { .. }
                )
        };
        let sites: Vec<_> = self.0.clone().into_iter().filter(|&(_, word)| is_known(word)).collect();
        for ((site, word), start) in sites.into_iter().zip((TRAMPOLINES..).step_by(256)) {
            let save = 0x7387 | 0xff << 24 | SAVED_AT << 40 | 6 << 73;
            let save_predicates = 0x7387 | 0xff << 24 | PREDICATES_AT << 40 | 4 << 73;
            let arguments = [set(6, site), set(7, site >> 32)].into_iter().chain((9..14).map(|n| set(n, 1)));
            let code = [NOP, save, GATHER_PREDICATES, save_predicates, CALL]
                .into_iter()
                .chain(arguments)
                .chain([CALL, word, jump(site + 16)]);
            self.0.extend((start..).step_by(16).zip(code));
            self.0.insert(site, jump(start));
        }
    }

    /// What runs from the instruction at `offset` on, until the function's own code is reached again at `until`.
    fn run(&self, offset: u32, until: u32) -> Vec<u128> {
        let mut at = START + u64::from(offset);
        let mut ran = Vec::new();
        while at != START + u64::from(until) {
            let word = self.0[&at];
            ran.extend(target(word).is_none().then_some(word & !SCHEDULING));
            at = target(word).unwrap_or(at + 16);
        }
        ran
    }
}

fn tag(operands: Operands) -> u32 {
    u32::from_le_bytes([operands.first, operands.map, operands.rank, 0x80])
}

fn probed(kernel: &Kernel, patch: impl FnOnce(&mut Memory)) -> (Memory, Outcome) {
    let mut memory = Memory::with(kernel);
    let probing = Probing::new(&kernel.code, START, true);
    let Ok(()) = probing.begin(&mut memory);
    patch(&mut memory);
    let Ok(outcome) = probing.finish(&mut memory, tag);
    (memory, outcome)
}

fn original(kernel: &Kernel, offset: u32) -> u128 {
    Memory::with(kernel).0[&(START + u64::from(offset))] & !SCHEDULING
}

/// The numbers of the registers in a line of the listing that have this prefix.
fn registers(kernel: &Kernel, offset: u32, prefix: &str) -> Vec<u8> {
    let line = &kernel.listing[offset as usize / 16].1;
    line.split([' ', ',', '[', ']', '+']).filter_map(|word| word.strip_prefix(prefix)?.parse().ok()).collect()
}

/// Asserts that a trampoline gives the patch the program's value of a general register in place of an argument.
#[track_caller]
fn assert_fetches(ran: &[u128], argument: u128, register: u128) {
    let (opcode, source) =
        if register < 4 { (0x7983, (SAVED_AT + 4 * register) << 8) } else { (0x7202, register) };
    let fetch = (argument << 16 | opcode, source);
    assert!(ran.iter().any(|word| (word & 0xff_ffff, word >> 32 & 0xffff_ffff) == fetch), "{ran:x?}");
}

#[test]
fn a_tensor_store_runs_after_a_patch_that_is_told_its_registers() {
    let kernel = kernel("ops", 90, "bulk");
    let (memory, outcome) = probed(kernel, Memory::patch);
    assert_eq!(outcome, Outcome::Probed);
    let stores = [kernel.find("UTMASTG"), kernel.find("UTMAREDG")].concat();
    assert_eq!(stores.len(), 2);
    for offset in stores {
        let [first, map] = registers(kernel, offset, "UR")[..] else { panic!("{offset:#x}") };
        let ran = memory.run(offset, offset + 16);
        assert_eq!(ran.last(), Some(&original(kernel, offset)));
        assert!(ran.contains(&set(7, u32::from_le_bytes([first, map, 2, 0x80]).into())));
    }
}

#[test]
fn the_bytes_of_an_expect_reach_the_patch_from_where_their_register_is() {
    let kernel = kernel("ops", 90, "mbarriers");
    let (memory, _) = probed(kernel, Memory::patch);
    let expects = kernel.find("A0TR");
    assert!(!expects.is_empty());
    for offset in expects {
        let bytes = u128::from(*registers(kernel, offset, "R").last().unwrap());
        let ran = memory.run(offset, offset + 16);
        assert_fetches(&ran, 11, bytes);
        assert_eq!(ran.last(), Some(&original(kernel, offset)));
    }
}

#[test]
fn the_values_of_an_stmatrix_reach_the_patch() {
    let kernel = kernel("ops", 90, "matrices");
    let (memory, _) = probed(kernel, Memory::patch);
    let stores = kernel.find("STSM");
    assert_eq!(stores.len(), 3);
    for (offset, count) in stores.into_iter().zip([1, 2, 4]) {
        let first = u128::from(*registers(kernel, offset, "R").last().unwrap());
        let ran = memory.run(offset, offset + 16);
        (0..count).for_each(|n| assert_fetches(&ran, 9 + n, first + n));
        assert!(ran.contains(&set(7, u32::from_le_bytes([0, 0, count as u8, 0x80]).into())));
    }
}

#[test]
fn the_state_of_an_init_that_differs_by_lane_reaches_the_patch_with_the_predicates() {
    const URZ: u8 = 63;
    const NEVER: u8 = 15;
    for name in ["count_of_each_lane", "count_of_some_lanes"] {
        let kernel = kernel("ops", 90, name);
        let (memory, _) = probed(kernel, Memory::patch);
        let mark = kernel.find("NOP")[0];
        let next = |text| kernel.find(text).into_iter().find(|&offset| offset > mark);
        let state = u128::from(*registers(kernel, next("R2UR").unwrap(), "R").last().unwrap());
        let skips = next("VOTEU").map_or(NEVER, |vote| registers(kernel, vote, "P")[0]);
        assert_eq!(skips == NEVER, name == "count_of_each_lane");

        let ran = memory.run(mark, mark + 16);
        let sets = |register: u128, opcode: u128, source: u128| {
            ran.iter()
                .any(|word| (word & 0xff_ffff, word >> 32 & 0xffff_ffff) == (register << 16 | opcode, source))
        };
        assert!(ran.contains(&set(7, u32::from_le_bytes([URZ, skips, 0, 0x80]).into())), "{name}");
        assert!(sets(12, 0x7202, state) || sets(12, 0x7983, (SAVED_AT + 4 * state) << 8), "{name}");
        assert!(sets(13, 0x7983, PREDICATES_AT << 8), "{name}");
    }
}

#[test]
fn a_function_that_the_library_leaves_alone_is_as_it_was() {
    for name in ["bulk", "mbarriers", "other_fences"] {
        let kernel = kernel("ops", 90, name);
        let (memory, outcome) = probed(kernel, |_| {});
        assert!(memory == Memory::with(kernel) && outcome == Outcome::Unprobed, "{name}");
    }
}

#[test]
fn no_stand_in_is_left_to_run_by_a_trampoline_of_another_form() {
    let kernel = kernel("ops", 90, "bulk");
    let (memory, outcome) = probed(kernel, |memory| {
        memory.patch();
        memory.0.values_mut().filter(|word| **word == set(7, START >> 32)).for_each(|word| *word = NOP);
    });
    assert_eq!(outcome, Outcome::Unprobed);
    for (offset, _) in kernel.code.ops().filter(|(_, op)| op.needs_probe()) {
        assert_eq!(memory.run(offset, offset + 16), [original(kernel, offset)]);
    }
}

#[test]
fn nothing_is_called_inside_the_collective_section_of_a_shuffle() {
    let kernel = kernel("ops", 90, "diverged_shuffle");
    let (memory, outcome) = probed(kernel, Memory::patch);
    assert_eq!(outcome, Outcome::Probed);
    let sections = kernel.find("WARPSYNC.COLLECTIVE");
    assert!(!sections.is_empty());
    for start in sections {
        let ran = memory.run(start + 16, start + 48);
        assert_eq!(ran[..2], [original(kernel, start + 16), original(kernel, start + 32)]);
        assert!(ran.contains(&set(6, START + u64::from(start) + 16)) && !ran[2..].contains(&ran[0]));
    }
}

#[test]
fn other_architectures_and_plain_kernels_get_no_probes() {
    assert!(kernel("ops", 90, "bulk").code.has_probes(true));
    assert!(!kernel("ops", 90, "bulk").code.has_probes(false));
    assert!(!kernel("ops", 100, "bulk").code.has_probes(true));
    assert!(!kernel("ops", 90, "accesses").code.has_probes(true));
}

#[test]
fn a_bypass_leaves_relocated_instructions_and_collective_sections_patched() {
    const OPENS_COLLECTIVE: u128 = 0x7348 | 1 << 86;
    const ENDS_COLLECTIVE: u128 = 0x791b;
    let own = [NOP, NOP, NOP, OPENS_COLLECTIVE, NOP, ENDS_COLLECTIVE, NOP];
    let bytes = |words: [u128; 7]| words.map(u128::to_le_bytes).concat();
    let [away, edited] = [jump(TRAMPOLINES), NOP | 1 << 40];
    let patched = bytes([away, away, edited, away, away, away, away]);
    let bypassed = Code::new(&bytes(own), 90).bypassing(&patched, &[16]);
    assert_eq!(bypassed, bytes([NOP, away, edited, away, away, away, NOP]));
}
