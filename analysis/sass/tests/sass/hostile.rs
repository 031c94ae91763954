//! Damaged and degenerate code must get an answer, and soon.

use warptrace_sass::{Blind, Code, Env, Expr, Op, Step, Wgmma};

use crate::toolkit::{ARCHS, kernel, kernels};

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

fn ask_everything(text: &[u8], arch: u32, random: &mut Random) {
    let code = Code::new(text, arch);
    let env = Env { thread: [u32::MAX; 3], cluster_dim: [u32::MAX; 3], params: &[0xff; 7], ..Env::default() };
    code.loaded_params().clear_the_rest(&mut [0xff; 100]);
    code.has_probes(true);
    for (offset, _) in code.ops() {
        code.fences_global_proxy(offset);
        code.wgmma_with(offset, [u64::MAX; 2]);
        code.initial_count(offset).eval(&env);
        code.expected_bytes(offset).eval(&env);
        code.polls(offset);
        code.reduction(offset).map(|reduction| reduction.partner(31));
        code.feeds_exchange(offset);
        code.branch_target(offset);
        code.destinations(offset);
        code.increment(offset);
        code.awaited(offset).and_then(|awaited| awaited.count(&env));
        for tile in code.wgmma(offset).into_iter().flat_map(|wgmma| [wgmma.a, wgmma.b]).flatten() {
            for start in [0, u32::MAX - 100] {
                assert!(tile.ranges(start).is_sorted_by(|a, b| a.end < b.start));
            }
        }
    }
    for blind in [Blind::Older, Blind::Newer] {
        let mut offset = || 16 * random.below(text.len() / 16 + 2) as u32;
        code.between(offset(), offset(), blind);
        code.between(None, offset(), blind);
    }
}

#[test]
fn random_bytes() {
    let mut random = Random(1);
    for round in 0..600 {
        let text: Vec<u8> = (0..random.below(2000)).map(|_| random.below(256) as u8).collect();
        ask_everything(&text, [0, 80, 90, 120, u32::MAX][round % 5], &mut random);
    }
}

#[test]
fn mutated_kernels() {
    let mut random = Random(2);
    let files = [("ops", 90), ("flow", 90), ("wgmma", 90), ("operands", 90), ("operands", 120)];
    for kernel in files.into_iter().flat_map(|(file, arch)| kernels(file, arch)) {
        for round in 0..60 {
            let mut text = kernel.text.clone();
            for _ in 0..1 + random.below(40) {
                let (at, other) = (random.below(text.len()), random.below(text.len()));
                match random.below(4) {
                    0 => text.copy_within(other / 16 * 16..other / 16 * 16 + 16, at / 16 * 16),
                    _ => text[at] ^= 1 << random.below(8),
                }
            }
            ask_everything(&text, if round < 50 { kernel.arch } else { ARCHS[round % 6] }, &mut random);
        }
    }
}

/// A long chain of additions, each behind a branch or not, that feeds an `expect_tx`.
#[test]
fn long_chains_exhaust_the_budget_and_not_the_stack() {
    let kernel = kernel("operands", 90, "fixed");
    let at = kernel.find("SYNCS.ARRIVE")[0] as usize;
    let arrive = u128::from_le_bytes(kernel.text[at..at + 16].try_into().unwrap()) & !(0xff << 32);
    let (increment, skip_one, fence) = (1 << 32 | 0x7836_u128, 0x380_0000 << 64 | 0x4_0947, 0x7992);
    for body in [[increment; 3], [skip_one, increment, fence]] {
        let words = body.into_iter().cycle().take(60_000).chain([arrive]);
        let code = Code::new(&words.flat_map(u128::to_le_bytes).collect::<Vec<_>>(), 90);
        assert_eq!(code.op(960_000), Op::MbarArrive { expects: true });
        assert_eq!(code.expected_bytes(960_000).eval(&Env::default()), None);
        let fences =
            code.between(None, 960_000, Blind::Newer).into_iter().filter(|step| step.certain).count();
        assert_eq!(fences, if body.contains(&fence) { 20_000 } else { 0 });
    }
}

#[test]
fn answers_can_be_shared_between_threads() {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Code, Expr, Step, Wgmma)>();
}
