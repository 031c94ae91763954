use warptrace_sass::{Env, Expr};

use crate::toolkit::{ARCHS, kernel};

const ENV: Env = Env {
    thread: [5, 1, 0],
    block: [2, 0, 9],
    block_dim: [32, 2, 3],
    grid_dim: [4, 6, 10],
    cluster_dim: [4, 2, 1],
    cluster_rank: 2,
    params: &[],
};

fn count(arch: u32, name: &str) -> Expr {
    let kernel = kernel("operands", arch, name);
    kernel.code.initial_count([kernel.find("SYNCS.EXCH"), kernel.find("STS.64")].concat()[0])
}

fn bytes(arch: u32, name: &str) -> Expr {
    let kernel = kernel("operands", arch, name);
    let [offset] = kernel.find("SYNCS.ARRIVE")[..] else {
        panic!("{name} should have one arrival on sm_{arch}")
    };
    kernel.code.expected_bytes(offset)
}

fn with(expr: &Expr, a: i32, b: i32) -> Option<u32> {
    expr.eval(&Env { params: &[a.to_le_bytes(), b.to_le_bytes()].concat(), ..ENV })
}

#[test]
fn initial_counts() {
    for arch in [80, 90, 100, 120] {
        assert_eq!(count(arch, "count_fixed").constant(), Some(33), "sm_{arch}");
        assert_eq!(count(arch, "count_per_lane").constant(), Some(7), "sm_{arch}");
        assert_eq!(count(arch, "count_of_block").eval(&ENV), Some(192), "sm_{arch}");
        assert_eq!(with(&count(arch, "count_of_param"), 130, 3), Some(7), "sm_{arch}");
        assert_eq!(count(arch, "count_of_param").eval(&ENV), None, "sm_{arch}");
        assert_eq!(with(&count(arch, "count_loaded"), 1, 1), None, "sm_{arch}");
        assert_eq!(with(&count(arch, "count_varies"), 4, 0), None, "sm_{arch}");
    }
}

#[test]
fn bytes_follow_the_source() {
    type Formula = fn(i32, i32) -> i32;
    let formulas: [(&str, Formula); 14] = [
        ("fixed", |_, _| 4096),
        ("tail", |a, _| 4 * (a - 256).min(128)),
        ("largest", |a, b| a.max(b) + (a as u32).max(b as u32) as i32),
        ("chosen", |a, b| if a < b { 384 } else { 14 }),
        ("divided", |a, b| a / 7 + (b as u32 % 12) as i32),
        ("shifted", |a, b| (a >> (b & 7)) ^ (b << 3) ^ (a as u32 >> 9) as i32 ^ (a << (b & 3))),
        ("logic", |a, b| (a & !b | 0x30) - b),
        ("wide", |a, b| ((i64::from(a) * i64::from(b) + 0x1_ffff_ffff) >> 20) as i32),
        ("permuted", |a, b| (a >> 8 & 0xff | (b & 0xffff) << 8 | a << 24) + i32::from(a as i16) + (b & 0xff)),
        ("of_thread", |_, _| 81),
        ("of_cluster", |_, _| 32),
        ("narrow", |a, _| (a & 0xff) + i32::from((a >> 8) as i8) * (a >> 16)),
        ("lone", |a, _| a * 2),
        ("branched", |a, b| if a > b { 48 } else { 16 }),
    ];
    for arch in [90, 100, 120] {
        for (name, formula) in formulas {
            let expr = bytes(arch, name);
            for (a, b) in [(300, 7), (1000, 4001), (-77, 13), (123_456, -98_765), (-40_000, -3), (0, 0)] {
                assert_eq!(with(&expr, a, b), Some(formula(a, b) as u32), "{name}({a}, {b}) on sm_{arch}");
            }
        }
    }
}

#[test]
fn the_cluster_shape_is_known_on_sm_90() {
    assert_eq!(bytes(90, "of_cluster_shape").eval(&ENV), Some(408));
    assert_eq!(bytes(100, "of_cluster_shape").eval(&ENV), None);
}

#[test]
fn bytes_are_known_only_if_they_are_the_same_each_time() {
    for arch in [90, 100, 120] {
        assert_eq!(with(&bytes(arch, "invariant"), 9, 16), Some(128), "sm_{arch}");
        let early = bytes(arch, "branched_early");
        assert_eq!((with(&early, 1, 2), with(&early, 2, 1)), (Some(48), None), "sm_{arch}");
        for name in ["loaded", "varies", "from_last_trip"] {
            assert_eq!(with(&bytes(arch, name), 9, 16), None, "{name} on sm_{arch}");
        }
    }
}

#[test]
fn other_instructions_have_no_operands() {
    let code = &kernel("operands", 90, "fixed").code;
    for offset in [0, 8, u32::MAX] {
        assert_eq!(
            (code.initial_count(offset).eval(&ENV), code.expected_bytes(offset).eval(&ENV)),
            (None, None)
        );
        assert_eq!(code.wgmma(offset), None);
    }
}

#[test]
fn padding_and_unused_fields_of_parameters_are_cleared() {
    for arch in ARCHS {
        let kept = |name| {
            let mut params = [1; 48];
            kernel("ops", arch, name).code.loaded_params().clear_the_rest(&mut params);
            (0..48).filter(|&at| params[at] == 1).collect::<Vec<_>>()
        };
        assert_eq!(
            kept("some_fields"),
            [0..1, 8..16, 28..32, 40..48].into_iter().flatten().collect::<Vec<_>>(),
            "sm_{arch}"
        );
        assert!(kept("indexed_field").ends_with(&(32..48).collect::<Vec<_>>()), "sm_{arch}");
    }
}

#[test]
fn a_shuffle_is_a_reduction_only_if_all_lanes_use_its_result() {
    use warptrace_sass::Reduction::{Butterfly, Down};
    for arch in ARCHS {
        let reductions = |name| {
            let kernel = kernel("ops", arch, name);
            Vec::from_iter(kernel.find("SHFL").into_iter().map(|offset| kernel.code.reduction(offset)))
        };
        assert_eq!(reductions("butterflies"), [Some(Butterfly(16)), Some(Butterfly(2)), None], "sm_{arch}");
        let [whole, eight] = [(16, 32), (4, 8)].map(|(distance, width)| Some(Down { distance, width }));
        assert_eq!(reductions("trees"), [whole, eight, None], "sm_{arch}");
    }
}
