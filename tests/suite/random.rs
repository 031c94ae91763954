//! Random programs, on which the analysis must agree with the reference checker.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use warptrace_analysis::Report;
use warptrace_sass::Code;
use warptrace_schema::{Event, Kind, flags};

use crate::builder::*;
use crate::reference::Recording;

/// The rules that report two unordered accesses.
pub const RACES: &str = "shared-race,global-race,volatile-race,missing-release,missing-acquire,scope-too-narrow,read-before-copy-completes,\
                         write-before-copy-completes,stage-refilled-while-read,source-changed-in-flight";
const WARPS: u32 = 3;
const DATA: u64 = 0x800;
const MBARRIER: u64 = 0x400;

/// What a program may use.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Features {
    /// Only what lets stretches be skipped.
    Barriers,
    Mbarriers,
    /// Global memory, fences and flags, in two blocks.
    Flags,
}

/// The choices for one step of a program.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    what: u32,
    who: u32,
    mask: u32,
    place: u64,
    detail: u32,
}

pub fn choices() -> impl Strategy<Value = Vec<Choice>> {
    let mask =
        prop_oneof![4 => Just(u32::MAX), 2 => Just(1), 1 => Just(2), 1 => Just(0xffff), 1 => any::<u32>()];
    let choice = (0..24u32, 0..2 * WARPS, mask, 0..6u64, any::<u32>());
    prop::collection::vec(
        choice.prop_map(|(what, who, mask, place, detail)| Choice { what, who, mask, place, detail }),
        1..36,
    )
}

/// Adds one step. Every step is whole in itself, so any sequence of them could have run.
fn step(trace: Builder, features: Features, Choice { what, who, mask, place, detail }: Choice) -> Builder {
    let block = if features == Features::Flags { who / WARPS } else { 0 };
    let warp = trace.live(block, who % WARPS);
    let (by, warps) = (Lanes { mask: warp.mask & mask, ..warp }, trace.warps(block));
    let one = Lanes { mask: by.mask & by.mask.wrapping_neg(), ..by };
    let address = if features == Features::Flags && what % 2 == 1 { GLOBAL } else { DATA } + 96 * place;
    let (flag, scope) =
        (GLOBAL + 0x4000 + 8 * (place % 2), if detail % 5 == 0 { BLOCK_SCOPE } else { GPU_SCOPE });
    match what {
        _ if by.mask == 0 => trace,
        0..=3 => {
            let size = 1 << (detail % 5);
            let shapes = [|lane| lane, |lane| 31 - lane, |lane| lane / 4, |lane| lane * 7 % 32];
            let (mut trace, shape) = (trace, shapes[(detail >> 3) as usize % 4]);
            let operand =
                trace.operand(by, address, size, |lane| u64::from(size) * shape(lane as u64 % 32) % 160);
            let kinds = if address < GLOBAL {
                [Kind::SharedLoad, Kind::SharedStore]
            } else {
                [Kind::GlobalLoad, Kind::GlobalStore]
            };
            // Stores write one value, which is either their own or the one that others write too.
            // Between blocks an equal store takes the place of the earlier one, which the reference keeps.
            let value =
                if detail >> 5 & 3 == 0 && address < GLOBAL { 1 } else { trace.rows.len() as u32 + 2 };
            match what / 2 {
                0 => trace.row(by, kinds[0], operand),
                _ => trace.row(by, kinds[1], Event { value, flags: flags::ONE_VALUE, ..operand }),
            }
        }
        4 => trace.atomic(by, DATA + 96 * place, 0),
        5 | 6 => trace.syncwarp(by),
        7..=10 => trace.syncthreads_in(block),
        11 if detail % 3 == 0 => trace.exit(by),
        12 if features != Features::Flags => trace.copy(by, address),
        13 | 14 if features != Features::Flags => trace.commit(by).wait_group(by, detail % 2),
        15 if features == Features::Barriers => trace.commit(by),
        15 | 16 if features > Features::Barriers && warps.len() == WARPS as usize => {
            let (other, kind) = (
                warps[(who as usize + 1) % warps.len()],
                if what == 15 { Kind::BarrierArrive } else { Kind::BarrierSync },
            );
            trace.named(warp, kind, 1 + detail % 2, 64).named(other, Kind::BarrierSync, 1 + detail % 2, 64)
        }
        17..=19 if features == Features::Mbarriers => {
            let waiter = warps[detail as usize % warps.len()];
            let arrived = if what == 17 {
                trace.arrive(one, MBARRIER, 48).bulk_load(one, address, 48, MBARRIER)
            } else {
                trace.arrive(one, MBARRIER, 0)
            };
            arrived.wait(waiter, MBARRIER)
        }
        // Flags go from the first block to the second, and within each.
        12 | 13 | 17 if features == Features::Flags => {
            let fenced = if detail >> 8 & 7 == 0 { trace } else { trace.fence(warp, scope) };
            fenced.store(one, flag + 64 * u64::from(block)).but(|row| row.flags = GPU_SCOPE)
        }
        14 | 18 | 19 if features == Features::Flags => {
            let read = trace
                .load(warp, flag)
                .but(|row| (row.flags, row.pattern) = (scope.max(GPU_SCOPE * block), 0))
                .tick(warp);
            if detail >> 8 & 7 == 0 { read } else { read.fence(warp, GPU_SCOPE) }
        }
        // A block keeps to one scope for each counter: the reference does not order a read after the write it saw.
        20 if features == Features::Flags => {
            let scope = if place % 3 == u64::from(block) { BLOCK_SCOPE } else { GPU_SCOPE };
            trace.atomic(by, GLOBAL + 0x8000 + 128 * (place % 3), scope).tick(by)
        }
        21 if features == Features::Flags => trace.volatile_load(one, GLOBAL + 0xc000).tick(one),
        22 if features == Features::Flags => trace.volatile_store(one, GLOBAL + 0xc000),
        _ => trace,
    }
}

pub fn program(features: Features, choices: &[Choice]) -> Builder {
    let empty = Builder::new(if features == Features::Flags { 2 } else { 1 }, WARPS);
    let start =
        if features == Features::Mbarriers { empty.mbarrier(T0, MBARRIER, 1).syncthreads() } else { empty };
    choices.iter().fold(start, |trace, &choice| step(trace, features, choice))
}

/// The lines of all the accesses that findings name.
pub fn racing_lines(report: &Report) -> BTreeSet<u32> {
    let labels = report.findings.iter().flat_map(|finding| &finding.sites);
    labels
        .filter(|site| site.label.starts_with("read by") || site.label.starts_with("written by"))
        .map(|site| site.line.line)
        .collect()
}

fn expected_lines(trace: &Builder) -> BTreeSet<u32> {
    let (kernel, sites) = trace.code();
    let offsets: BTreeMap<u32, u32> = sites.iter().map(|site| (site.id, site.offset)).collect();
    let code = Code::new(&kernel.code, kernel.arch);
    let recording = Recording {
        launch: &trace.launch,
        rows: &trace.rows,
        patterns: &trace.patterns,
        boxes: &[],
        code: &code,
        offsets: &offsets,
    };
    recording.races().into_iter().flat_map(|(a, b)| [a + 1, b + 1]).collect()
}

/// Swaps neighbouring rows wherever the other order could have happened too.
fn reinterleave(trace: &mut Builder, swaps: &[usize]) {
    use Kind::*;
    let synchronises = |row: &Event| {
        row.needs_order()
            || row.flags & flags::SCOPE != 0 && row.kind.is_global_access()
            || matches!(row.kind, BarrierSync | BlockExit | Prefetch | SharedAtomic)
    };
    let rows = &mut trace.rows;
    for index in
        swaps.iter().map(|swap| swap % rows.len()).collect::<Vec<_>>().into_iter().filter(|&index| index > 0)
    {
        let (first, second) = (rows[index - 1], rows[index]);
        let same_warp = |row: &&Event| (row.block, row.warp) == (second.block, second.warp);
        let waited = rows[..index - 1]
            .iter()
            .rfind(same_warp)
            .is_some_and(|row| matches!(row.kind, BarrierSync | SharedAtomic));
        if !same_warp(&&first) && !(synchronises(&first) && (synchronises(&second) || waited)) {
            rows.swap(index - 1, index);
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn barriers_and_copies_agree_with_the_reference(choices in choices(), file_rows in 5..200usize) {
        // The same turn three times, so that later ones can be skipped. A thread exits only once.
        let mut trace = program(Features::Barriers, &choices.into_iter().filter(|choice| choice.what != 11).collect::<Vec<_>>());
        let turn = trace.rows.clone();
        let turns = (1..3).flat_map(|nth| turn.iter().map(move |row| Event { address2: if row.address2 == 0 { 0 } else { row.address2 + (nth << 32) }, ..*row }));
        trace.rows.extend(turns);
        let trace = trace.finished();
        prop_assert_eq!(racing_lines(&trace.report(RACES, file_rows)), expected_lines(&trace));
    }

    #[test]
    fn exits_and_mbarriers_agree_with_the_reference(choices in choices(), with_mbarriers: bool, file_rows in 5..200usize) {
        let trace = program(if with_mbarriers { Features::Mbarriers } else { Features::Barriers }, &choices).finished();
        prop_assert_eq!(racing_lines(&trace.report(RACES, file_rows)), expected_lines(&trace));
    }

    /// Between blocks only the latest write of a byte is kept, so fewer lines may be named.
    #[test]
    fn scopes_and_fences_agree_with_the_reference(choices in choices(), file_rows in 5..200usize) {
        let trace = program(Features::Flags, &choices).finished();
        let (found, expected) = (racing_lines(&trace.report(RACES, file_rows)), expected_lines(&trace));
        prop_assert!(found.is_subset(&expected) && found.is_empty() == expected.is_empty(), "{found:?} for {expected:?}");
    }

    #[test]
    fn findings_do_not_depend_on_the_interleaving(choices in choices(), flags: bool, swaps in prop::collection::vec(any::<usize>(), 600)) {
        let mut trace = program(if flags { Features::Flags } else { Features::Mbarriers }, &choices).finished();
        let before = trace.report(RACES, usize::MAX);
        reinterleave(&mut trace, &swaps);
        let after = trace.report(RACES, 7);
        prop_assert_eq!((racing_lines(&after), after.complete), (racing_lines(&before), true));
    }
}

/// Random programs seldom have this shape.
#[test]
fn a_store_behind_a_strong_read_agrees_with_the_reference() {
    let (peer, flag) = (T0.of_block(1), GLOBAL + 0x4000);
    for is_read in [false, true] {
        let released =
            Builder::new(2, WARPS).store(T0, GLOBAL).fence(W0, GPU_SCOPE).atomic(T0, flag, GPU_SCOPE);
        let mut trace = released.atomic(peer, flag, GPU_SCOPE).tick(peer);
        if is_read {
            trace = trace.load(peer, GLOBAL).but(|row| row.flags = GPU_SCOPE);
        }
        let trace = trace.store(peer, GLOBAL).finished();
        let expected = expected_lines(&trace);
        assert_eq!(
            (racing_lines(&trace.report(RACES, usize::MAX)), expected.is_empty()),
            (expected, is_read)
        );
    }
}
