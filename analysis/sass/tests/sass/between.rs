use warptrace_sass::{Blind, Code, Op, Scope};

use crate::toolkit::{ARCHS, kernel};

const BLOCK: Op = Op::Fence(Scope::Block);
const GPU: Op = Op::Fence(Scope::Gpu);
const SYSTEM: Op = Op::Fence(Scope::System);

/// The steps between two marks of a kernel, with whether each is certain. Mark 0 is the entry.
fn steps(arch: u32, name: &str, from: usize, to: usize, blind: Blind) -> Vec<(Op, bool)> {
    let kernel = kernel("flow", arch, name);
    let marks = kernel.find(".STRONG");
    let mark = |n: usize| marks[n - 1];
    let steps = kernel.code.between((from != 0).then(|| mark(from)), mark(to), blind);
    steps.into_iter().map(|step| (step.op, step.certain)).collect()
}

fn certain<const N: usize>(ops: [Op; N]) -> Vec<(Op, bool)> {
    ops.map(|op| (op, true)).to_vec()
}

#[test]
fn compiled_kernels() {
    for arch in ARCHS {
        let check = |name, from, to, expected: Vec<(Op, bool)>| {
            assert_eq!(
                steps(arch, name, from, to, Blind::Newer),
                expected,
                "{name}, {from} to {to}, sm_{arch}"
            );
        };
        check("straight", 0, 1, certain([BLOCK]));
        check("straight", 1, 2, certain([GPU, Op::Acquire]));
        check("straight", 2, 3, vec![]);
        check("straight", 2, 1, vec![]);
        check("optional", 1, 2, vec![(BLOCK, false)]);
        check("alternatives", 1, 2, certain([SYSTEM, Op::Acquire]));
        check("alternatives", 1, 3, vec![]);
        check("looped", 0, 1, certain([BLOCK]));
        check("looped", 1, 1, certain([SYSTEM, Op::Acquire, BLOCK]));
        check("released", 1, 2, certain([GPU]));
    }
}

#[test]
fn the_older_library_misses_more() {
    assert_eq!(steps(90, "straight", 3, 4, Blind::Older), certain([Op::BarArrive]));
    assert_eq!(steps(90, "straight", 3, 4, Blind::Newer), []);
    let all = [BLOCK, Op::ProxyFence { shared: true }, Op::TensorStore, Op::BulkCommit, Op::GridWait];
    assert_eq!(steps(90, "bulk_store", 0, 1, Blind::Older), certain(all));
}

#[test]
fn rows_that_were_left_out_do_not_hide_a_fence() {
    assert_eq!(steps(90, "straight", 1, 3, Blind::Newer), certain([GPU, Op::Acquire]));
}

#[test]
fn paths_go_through_subroutines_and_jump_tables() {
    let kernel = kernel("ops", 90, "branches");
    let (call, jump) = (kernel.find("CALL.REL")[0], kernel.find("BRXU")[0]);
    let inside = *kernel.find("LDG").last().unwrap();
    let steps = kernel.code.between(call, inside, Blind::Newer);
    assert_eq!(
        steps.iter().map(|step| (step.op, step.certain)).collect::<Vec<_>>(),
        certain([GPU, Op::Acquire])
    );
    let steps = kernel.code.between(jump, *kernel.find("STG").last().unwrap(), Blind::Newer);
    assert!(steps.iter().any(|step| step.op == GPU) && steps.iter().all(|step| !step.certain));
}

/// The compiler chooses for itself where to use guards, so these instructions are assembled here.
#[test]
fn a_row_proves_its_guard() {
    let (store, fence, sets_p0) = (0x388, 0x992, 0x3f0_5270_u128 << 64 | 0x20c);
    let (p0, not_p0, p1, always) = (0, 8, 1, 7);
    let certainty = |program: &[(u128, u128)]| -> Vec<bool> {
        let text: Vec<u8> =
            program.iter().flat_map(|(guard, word)| (word | guard << 12).to_le_bytes()).collect();
        let steps = Code::new(&text, 90).between(0, text.len() as u32 - 16, Blind::Newer);
        steps.into_iter().map(|step| step.certain).collect()
    };
    assert_eq!(certainty(&[(p0, store), (p0, fence), (always, store)]), [true]);
    assert_eq!(certainty(&[(always, store), (always, sets_p0), (p0, fence), (p0, store)]), [true]);
    assert_eq!(certainty(&[(p0, store), (p1, fence), (always, store)]), [false]);
    assert_eq!(certainty(&[(p0, store), (always, sets_p0), (p0, fence), (always, store)]), [false]);
    assert_eq!(certainty(&[(always, store), (p0, fence), (always, sets_p0), (p0, store)]), [false]);
    assert_eq!(certainty(&[(p0, store), (not_p0, fence), (always, store)]), []);
}
