//! What becomes of the values of strong accesses.

use warptrace_sass::{Destinations, Env};

use crate::toolkit::{ARCHS, kernel};

/// The answer for each strong access of a kernel.
fn of_each<T>(arch: u32, name: &str, ask: impl Fn(&warptrace_sass::Code, u32) -> T) -> Vec<T> {
    let kernel = kernel("values", arch, name);
    let accesses = kernel.find("STRONG");
    assert!(!accesses.is_empty(), "{name} on sm_{arch}");
    accesses.into_iter().map(|offset| ask(&kernel.code, offset)).collect()
}

#[test]
fn a_value_is_followed_to_where_it_ends_up() {
    let nowhere = Destinations::default();
    for (name, expected) in [
        ("summed", Destinations { elsewhere: true, ..nowhere }),
        ("compared", Destinations { compared: true, ..nowhere }),
        ("kept", Destinations { kept: true, ..nowhere }),
    ] {
        for arch in ARCHS {
            assert_eq!(
                of_each(arch, name, |code, at| code.destinations(at)),
                [expected],
                "{name} on sm_{arch}"
            );
        }
    }
}

#[test]
fn an_atomic_type_is_not_volatile() {
    for arch in ARCHS {
        assert_eq!(of_each(arch, "summed", |code, at| code.is_volatile(at)), [true], "sm_{arch}");
        assert_eq!(of_each(arch, "relaxed", |code, at| code.is_volatile(at)), [false; 2], "sm_{arch}");
    }
}

#[test]
fn a_spin_waits_for_the_count_that_it_compares_with() {
    let params = [&[0; 8][..], &5u32.to_le_bytes()].concat();
    let env = Env { grid_dim: [9, 1, 1], params: &params, ..Env::default() };
    for (name, expected) in [
        ("below", Some(5)),
        ("up_to", Some(8)),
        ("by_atomic", Some(5)),
        ("acquiring", Some(4)),
        ("ticket", Some(8)),
        ("until_zero", None),
        ("used_later", None),
    ] {
        for arch in ARCHS {
            for count in of_each(arch, name, |code, at| code.awaited(at)?.count(&env)) {
                assert_eq!(count, expected, "{name} on sm_{arch}");
            }
        }
    }
}

#[test]
fn only_a_sure_increment_is_known() {
    let known = [
        ("add_one", Some(1)),
        ("add_four", Some(4)),
        ("add_released", Some(1)),
        ("count_up", Some(1)),
        ("by_atomic", Some(0)),
    ];
    let unknown = ["add_any", "add_votes", "subtract", "wrap"].map(|name| (name, None));
    for (name, expected) in known.into_iter().chain(unknown) {
        for arch in ARCHS {
            assert_eq!(of_each(arch, name, |code, at| code.increment(at)), [expected], "{name} on sm_{arch}");
        }
    }
}
