//! What cannot be checked within a launch is named, and only where the trace holds such code.

use warptrace_analysis::trace::unchecked::*;
use warptrace_analysis::{Limits, Options, Report};
use warptrace_schema::{Event, Kind};

use crate::builder::*;

const A: u64 = 0x800;
const FULL: u64 = 0x400;
const FLAG: u64 = GLOBAL + (1 << 20);
const PEER: Lanes = T0.of_block(1);
/// `UTMASTG`, and `UTCHMMA` of sm_100.
const TENSOR_STORE: u128 = 0x73b5;
const TENSOR_CORE_MULTIPLY: u128 = 0x75ea;

/// The report has no finding, and is incomplete for these reasons alone.
#[track_caller]
fn assert_unchecked(report: Report, expected: &[&UncheckedKind]) {
    let mut kinds: Vec<_> = report.unchecked.iter().map(|item| item.kind).collect();
    kinds.dedup();
    assert_eq!(kinds, expected.iter().map(|kind| kind.name).collect::<Vec<_>>());
    assert!(report.findings.is_empty() && report.incomplete.is_empty(), "{report:#?}");
    assert_eq!(report.complete, expected.is_empty());
    assert!(report.unchecked.iter().all(|item| item.kernel.is_some() && item.count > 0));
}

fn report(trace: Builder) -> Report {
    trace.finished().report("default", usize::MAX)
}

#[test]
fn an_older_library_is_blind_only_to_some_kernels() {
    let recorded = |case: &str| {
        crate::analyze(&crate::project(&format!("tests/fixtures/library-13.0/{case}.ok")), "default").unwrap()
    };
    assert_unchecked(recorded("race_global_flag_no_fence"), &[]);
    assert_unchecked(recorded("race_named_barrier_wrong_id"), &[&UNRECORDED_ARRIVALS]);
    assert_unchecked(recorded("clean_cp_async_zero_fill"), &[&UNKNOWN_FOOTPRINT]);
    assert_unchecked(
        recorded("async_tma_tensor_stage_overwritten"),
        &[&UNKNOWN_BARRIER_BYTES, &UNRECORDED_LOADS],
    );
}

#[test]
fn a_tensor_store_with_no_event_counts_only_if_it_may_have_run() {
    let ran = report(trace().unrecorded(T0, TENSOR_STORE));
    assert!(ran.unchecked[0].site.as_ref().is_some_and(|site| site.line.line != 0));
    assert_unchecked(ran, &[&UNRECORDED_STORES]);
    assert_unchecked(report(trace().tick(W0).exit(W0).instructions(W0, &[TENSOR_STORE])), &[]);
}

#[test]
fn the_tensor_cores_of_blackwell_are_not_modelled() {
    let mut trace = trace().unrecorded(T0, TENSOR_CORE_MULTIPLY);
    trace.arch = 100;
    assert_unchecked(report(trace), &[&UNMODELLED_INSTRUCTION]);
}

#[test]
fn operands_that_were_not_recovered() {
    assert_unchecked(report(trace().row(T0, Kind::Unrecovered, Event::default())), &[&UNKNOWN_FOOTPRINT]);
    let init = Event { address: FULL, size: 8, ..Event::default() };
    assert_unchecked(report(trace().row(T0, Kind::MbarrierInit, init)), &[&UNKNOWN_BARRIER_COUNT]);
}

#[test]
fn a_phase_that_completes_with_bytes_that_nothing_delivered() {
    let trace = trace().mbarrier(T0, FULL, 1).syncthreads().arrive(T0, FULL, 32).bulk_load(T0, A, 16, FULL);
    assert_unchecked(report(trace.wait(T32, FULL)), &[&UNKNOWN_BARRIER_BYTES]);
}

#[test]
fn a_wait_that_nobody_ended() {
    let trace = Builder::new(1, 3).named(W0, Kind::BarrierSync, 1, 64).tick(W0);
    assert_unchecked(report(trace), &[&UNEXPLAINED_WAIT]);
}

/// Each block but the last passes the flag on through another, and the last reads what the first wrote.
fn relay(blocks: u32) -> Builder {
    let flag = |block: u32| FLAG + 8 * u64::from(block);
    let first = Builder::new(blocks, 1).store(T0, GLOBAL).fence(T0, GPU_SCOPE).atomic(T0, flag(0), GPU_SCOPE);
    let relayed = (1..blocks).fold(first, |trace, block| {
        let by = T0.of_block(block);
        trace.atomic(by, flag(block - 1), GPU_SCOPE).fence(by, GPU_SCOPE).atomic(by, flag(block), GPU_SCOPE)
    });
    relayed.load(T0.of_block(blocks - 1), GLOBAL).finished()
}

fn within(limits: Limits, trace: &Builder) -> Report {
    trace.report_with(&Options { limits, ..Options::default() }, usize::MAX)
}

#[test]
fn a_search_past_its_limit() {
    assert_unchecked(within(Limits::default(), &relay(40)), &[]);
    assert_unchecked(
        within(Limits { search_steps: 20, ..Limits::default() }, &relay(40)),
        &[&SEARCH_TOO_LONG],
    );
}

#[test]
fn a_log_past_the_limit_of_its_launch() {
    assert_unchecked(
        within(Limits { logged_accesses: 60, ..Limits::default() }, &relay(40)),
        &[&TOO_MANY_ACCESSES],
    );
}

/// As in a radix sort, whose warps look back at a row of flags in each earlier block.
#[test]
fn a_row_of_flags_takes_one_entry_of_the_log() {
    const ROWS: u64 = 8;
    let look_back = |flag: u64| {
        let written = Builder::new(2, 1).store(T0, GLOBAL).fence(T0, GPU_SCOPE).atomic(T0, flag, GPU_SCOPE);
        let look = |trace: Builder, row| {
            let load = trace.load(Lanes { mask: 0x0fff_ffff, ..PEER }, FLAG + 128 * row);
            load.but(|event| event.flags = GPU_SCOPE)
        };
        let trace = (0..ROWS).fold(written, look).fence(PEER, GPU_SCOPE).load(PEER, GLOBAL).finished();
        within(Limits { logged_accesses: 6 * 2 * ROWS as usize, ..Limits::default() }, &trace)
    };
    assert_unchecked(look_back(FLAG + 4 * 17), &[]);
    // No lane reads this word of the line.
    let report = look_back(FLAG + 4 * 30);
    assert_eq!((report.findings.len(), report.unchecked.len()), (1, 0));
}

#[test]
fn a_log_past_the_limit_of_its_cluster() {
    let lines = |trace: Builder, access: fn(Builder, Lanes, u64) -> Builder, by| {
        (0..20).fold(trace, |trace, line| access(trace, by, GLOBAL + 128 * line))
    };
    let written =
        lines(Builder::new(2, 1), Builder::store, T0).fence(T0, GPU_SCOPE).atomic(T0, FLAG, GPU_SCOPE);
    let trace =
        lines(written.atomic(PEER, FLAG, GPU_SCOPE).fence(PEER, GPU_SCOPE), Builder::load, PEER).finished();
    assert_unchecked(within(Limits::default(), &trace), &[]);
    // With room for ten entries a cluster loses its release, and the accesses that it did log are no race.
    assert_unchecked(
        within(Limits { logged_accesses: 60, ..Limits::default() }, &trace),
        &[&TOO_MANY_ACCESSES],
    );
}
