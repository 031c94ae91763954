use crate::toolkit::{ARCHS, kernel};

fn polls(arch: u32, name: &str) -> Vec<bool> {
    let kernel = kernel("flow", arch, name);
    let loads = [kernel.find("LDS"), kernel.find("LD.E.STRONG")].concat();
    assert!(!loads.is_empty(), "{name} on sm_{arch}");
    loads.into_iter().map(|offset| kernel.code.polls(offset)).collect()
}

#[test]
fn every_copy_of_a_spinning_load_polls() {
    for arch in ARCHS {
        for name in ["", "_sleeping", "_on_two", "_voting", "_generic", "_bounded", "_per_stage"] {
            assert!(!polls(arch, &format!("spin{name}")).contains(&false), "spin{name} on sm_{arch}");
        }
    }
    assert_eq!(polls(90, "spin_sleeping").len(), 2, "the first trip should be peeled");
}

#[test]
fn other_loads_do_not() {
    for arch in ARCHS {
        for name in ["search", "chase", "sum", "storing", "converging"] {
            assert!(!polls(arch, name).contains(&true), "{name} on sm_{arch}");
        }
        assert_eq!(polls(arch, "spin_then_read").last(), Some(&false), "sm_{arch}");
    }
}

#[test]
fn only_the_load_of_an_expected_value_feeds_an_exchange() {
    for arch in ARCHS {
        let feeds = |name: &str, load: &str| {
            let kernel = kernel("flow", arch, name);
            kernel.find(load).into_iter().map(|offset| kernel.code.feeds_exchange(offset)).collect::<Vec<_>>()
        };
        assert_eq!(feeds("exchange_shared", "LDS"), [true, false], "sm_{arch}");
        assert!(feeds("exchange_global", "LDG").contains(&true), "sm_{arch}");
        assert_eq!(feeds("exchange_other", "LDG"), [false], "sm_{arch}");
    }
}
