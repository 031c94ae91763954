//! No shortcut changes a report.

use proptest::prelude::*;
use rayon::prelude::*;
use warptrace_analysis::{Options, Shortcut, ShortcutSet, analyze};
use warptrace_schema::{Event, Kind, Trace};

use crate::builder::*;
use crate::random::{Features, choices, program};

const BLOCKS: u32 = 5;

fn without_shortcuts(rules: &str) -> Options {
    Options {
        rules: rules.parse().unwrap(),
        shortcuts: ShortcutSet::without(Shortcut::ALL),
        ..Options::default()
    }
}

#[test]
fn every_stored_trace_gives_the_same_report_without_them() {
    crate::stored_traces().par_iter().for_each(|path| {
        let trace = Trace::open(path).unwrap();
        for rules in ["default", "all"] {
            let slow = analyze(&trace, &without_shortcuts(rules)).unwrap();
            assert_eq!(crate::analyze(path, rules).unwrap(), slow, "{} with {rules} rules", path.display());
        }
    });
}

/// All blocks run the first one's rows, each some rows behind the one before. `change` may edit or drop a row.
fn repeated(one: &Builder, lag: usize, change: impl Fn(usize, Event) -> Option<Event>) -> Builder {
    let mut all = one.clone();
    let copies = (0..BLOCKS).flat_map(|block| {
        one.rows
            .iter()
            .enumerate()
            .map(move |(at, row)| (at + lag * block as usize, at, Event { block, ..*row }))
    });
    let mut copies: Vec<_> = copies.collect();
    copies.sort_by_key(|copy| copy.0);
    all.rows = copies.into_iter().filter_map(|(_, at, row)| change(at, row)).collect();
    all.launch.grid_x = BLOCKS;
    all
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn blocks_that_repeat_another_are_judged_as_if_each_were_unique(
        choices in choices(), length in 1..12usize, odd in 0..BLOCKS, place: usize, what in 0..6, lag in 0..40usize, file_rows in 5..300usize,
    ) {
        let one = program(Features::Barriers, &choices[..length.min(choices.len())]).tick(W0).finished();
        let alter = |at: usize, row: Event| match (what, row.kind) {
            _ if row.block != odd || at != place % one.rows.len() => Some(row),
            (0, Kind::Syncwarp | Kind::PipelineCommit | Kind::PipelineWait) => None,
            (1, Kind::SharedStore | Kind::PipelineWait) => Some(Event { value: row.value + 1, ..row }),
            (2, Kind::SharedLoad) => Some(Event { kind: Kind::SharedStore, ..row }),
            (3, _) if row.size > 0 => Some(Event { size: 2 * row.size, ..row }),
            _ if row.size > 0 => Some(Event { address: row.address + 96, ..row }),
            _ => Some(row),
        };
        let trace = repeated(&one, lag, alter);
        for rules in ["default", "all"] {
            assert_same(&trace.report(rules, file_rows), &trace.report_with(&without_shortcuts(rules), file_rows));
        }
    }

    #[test]
    fn merged_reductions_are_judged_as_if_each_were_alone(
        steps in prop::collection::vec((0..12u32, 0..4u32, 0..3u64), 1..14), file_rows in 20..600usize,
    ) {
        let flag = GLOBAL + (1 << 20);
        let step = |trace: Builder, &(what, who, place): &(u32, u32, u64)| {
            let warp = trace.live(who / 2, who % 2);
            let one = Lanes { mask: 1 << place, ..warp };
            match what {
                0..=3 => (0..70).fold(trace, |trace, line| trace.reduction(warp, GLOBAL + 128 * (place + line))),
                4 | 5 => trace.syncthreads_in(warp.block),
                6 | 7 => trace.fence(one, GPU_SCOPE).atomic(one, flag, GPU_SCOPE).tick(one),
                8 | 9 => trace.atomic(one, flag, GPU_SCOPE).fence(one, GPU_SCOPE),
                _ => trace.load(one, GLOBAL + 128 * (place + 30)),
            }
        };
        // A warp's code has room for only a few runs.
        let mut runs = [0; 4];
        let steps = steps.iter().filter(|(what, who, _)| {
            runs[*who as usize] += u32::from(*what <= 3);
            runs[*who as usize] <= 5
        });
        let trace = steps.fold(Builder::new(2, 2), step).finished();
        assert_same(&trace.report("default", file_rows), &trace.report_with(&without_shortcuts("default"), file_rows));
    }
}

#[test]
fn a_block_that_was_put_off_is_replayed_if_it_never_ends() {
    let one = trace().store(T0, 0x800).tick(W0).load(T32, 0x900).stopped();
    let last = |at: usize, row: Event| (at, row.block) == (2, BLOCKS - 1);
    let racy =
        repeated(&one, 0, |at, row| Some(if last(at, row) { Event { address: 0x800, ..row } } else { row }));
    assert_eq!(crate::rules_of(&racy.report("default", 4)), ["shared-race"]);
}

#[test]
fn a_block_that_is_clean_by_its_values_stands_for_no_other() {
    let same = |row: &mut Event| row.value = 7;
    let one = trace().store(T0, 0x800).but(same).store(T32, 0x800).but(same).finished();
    let differs = |at: usize, row: Event| u32::from((at, row.block) == (1, BLOCKS - 1));
    let racy = repeated(&one, 9, |at, row| Some(Event { value: row.value + differs(at, row), ..row }));
    assert_eq!(crate::rules_of(&racy.report("default", usize::MAX)), ["shared-race"]);
}
