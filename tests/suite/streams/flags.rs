//! Flags between launches that order less, or more, than whole kernels.

use super::script::*;
use crate::builder::{T0, W0};

const THIRD: u64 = STREAMS[2];
const OTHER_FLAG: u64 = FLAG + 64;
const RACE: [&str; 1] = ["stream-race"];
const CLEAN: [&str; 0] = [];

fn reads_after(flag: u64) -> Code {
    code().acquire(flag).then(|rows| rows.load(T0, DATA))
}

#[test]
fn a_dependent_signals_for_its_primary_only_once_it_has_waited() {
    let verdict = |dependent| {
        let chain = script().launch(FIRST, writes(DATA)).dependent(FIRST, dependent);
        chain.launch(SECOND, reads_after(FLAG)).verdict("default")
    };
    assert_eq!(verdict(code().release(FLAG).run(W0, GRID_WAIT)), RACE);
    assert_eq!(verdict(code().run(W0, GRID_WAIT).release(FLAG)), CLEAN);
}

#[test]
fn a_dependent_may_wait_for_a_flag_of_its_primary() {
    let verdict = |dependent| {
        script().launch(FIRST, writes(DATA).release(FLAG)).dependent(FIRST, dependent).verdict("default")
    };
    assert_eq!(verdict(reads(DATA).acquire(FLAG)), RACE);
    assert_eq!(verdict(reads_after(FLAG)), CLEAN);
}

#[test]
fn a_kernel_passes_on_only_what_it_has_acquired() {
    let verdict = |relay| {
        let relayed = script().launch(FIRST, writes(DATA).release(FLAG)).launch(SECOND, relay);
        relayed.launch(THIRD, reads_after(OTHER_FLAG)).verdict("default")
    };
    assert_eq!(verdict(code().release(OTHER_FLAG).acquire(FLAG)), RACE);
    assert_eq!(verdict(code().acquire(FLAG).release(OTHER_FLAG)), CLEAN);
}

#[test]
fn a_read_after_the_wait_does_not_hide_one_before_it() {
    let verdict = |readers: Script| readers.launch(SECOND, writes(DATA).release(FLAG)).verdict("default");
    let twice = reads(DATA).acquire(FLAG).then(|rows| rows.load(T0, DATA));
    assert_eq!(verdict(script().launch(FIRST, twice)), RACE);
    assert_eq!(verdict(script().launch(FIRST, reads(DATA)).launch(FIRST, reads_after(FLAG))), RACE);
    assert_eq!(verdict(script().launch(FIRST, reads_after(FLAG)).launch(FIRST, reads(DATA))), CLEAN);
}
