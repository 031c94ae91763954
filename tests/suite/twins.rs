//! Blocks that repeat another are not replayed, which must not change what is found.

use proptest::prelude::*;
use warptrace_analysis::{Options, Shortcut, ShortcutSet};
use warptrace_schema::{Event, Kind};

use crate::builder::*;
use crate::random::{Features, choices, program};

const BLOCKS: u32 = 5;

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
    fn twins_are_judged_as_if_each_were_unique(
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
        let alike = trace.report("all", file_rows);
        let shortcuts = ShortcutSet::without([Shortcut::ClusterCache]);
        let unique = trace.report_with(&Options { rules: "all".parse().unwrap(), shortcuts, ..Options::default() }, file_rows);
        prop_assert_eq!(alike, unique);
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
