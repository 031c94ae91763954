//! For each assumption about the host's work, a faulty program that it hides.

use warptrace_schema::{Ending, HostKind, Memory};

use super::script::*;
use crate::builder::{Builder, T0, T32, W0, W1, trace};

/// The program is silent, with the assumption counted, and breaks the rule without it.
#[track_caller]
pub fn assert_hides(assumption: &str, rule: &str, script: Script) {
    let rules = format!("default,{rule}");
    let report = script.report(&rules, None, usize::MAX);
    assert!(report.findings.is_empty() && report.unchecked.is_empty(), "{report:#?}");
    assert!(
        report.assumed.iter().any(|used| used.assumption == assumption && !used.sites.is_empty()),
        "{report:#?}"
    );
    let strict = script.report(&rules, Some(assumption), usize::MAX);
    assert!(crate::rules_of(&strict).contains(&rule), "{strict:#?}");
    assert!(strict.assumed.iter().all(|used| used.assumption != assumption), "{strict:#?}");
}

#[test]
fn another_thread_never_hears_of_a_wait() {
    let waited = script().launch(FIRST, writes(DATA)).sync(FIRST);
    let elsewhere = waited.clone().with(|script| script.thread = 2).launch(SECOND, reads(DATA));
    assert_hides("host-threads-in-order", "stream-race", elsewhere);
    assert_eq!(waited.launch(SECOND, reads(DATA)).report("default", None, usize::MAX).assumed, []);
}

#[test]
fn the_host_does_not_wait_for_its_function() {
    let called = script().launch(FIRST, writes(DATA)).event(HostKind::HostFunction, FIRST, 1, 0);
    assert_hides("host-functions-signal", "stream-race", called.launch(SECOND, reads(DATA)));
}

#[test]
fn only_a_free_stands_between_two_streams() {
    let freed = script().launch(FIRST, writes(DATA)).free(FLAG);
    assert_hides("free-synchronises", "stream-race", freed.launch(SECOND, reads(DATA)));
    assert_hides("free-synchronises", "free-while-in-use", script().launch(FIRST, writes(DATA)).free(DATA));
}

#[test]
fn a_source_is_overwritten_after_an_asynchronous_download() {
    let copied = script().copy(FIRST, DATA, PAGEABLE);
    assert_hides("pageable-download-blocks", "stream-race", copied.launch(SECOND, writes(DATA)));
}

/// The consumer looks at the flag once, and goes on whatever it finds.
#[test]
fn a_flag_is_read_and_not_waited_for() {
    let consumer = code().acquire(FLAG).then(|rows| rows.load(T0, DATA));
    let both = script().launch(FIRST, writes(DATA).release(FLAG)).launch(SECOND, consumer);
    assert_hides("flag-between-launches", "stream-race", both);
}

#[test]
fn a_producer_arrives_before_its_grid_wait() {
    const BARRIER: u64 = 1024;
    let arrived = |rows: Builder| rows.mbarrier(T0, BARRIER, 1).syncthreads().arrive(T32, BARRIER, 0);
    let dependent =
        Code::of(trace()).then(arrived).run(W1, GRID_WAIT).then(|rows| rows.wait(W0, BARRIER).load(T0, DATA));
    let both = script().launch(FIRST, writes(DATA)).dependent(FIRST, dependent);
    assert_hides("possible-grid-wait", "stream-race", both);
}

#[test]
fn a_grid_wait_is_skipped() {
    // The guard of an instruction is in bits 12 to 15, where 7 stands for always.
    let under_condition = GRID_WAIT & !0xf000;
    let dependent = |wait| code().run(W0, wait).then(|rows| rows.load(T0, DATA));
    let both = |wait| script().launch(FIRST, writes(DATA)).dependent(FIRST, dependent(wait));
    assert_hides("possible-grid-wait", "stream-race", both(under_condition));
    assert_eq!(both(GRID_WAIT).report("default", None, usize::MAX).assumed, []);
}

#[test]
fn a_seed_is_set_on_the_capturing_stream_and_again_elsewhere() {
    let captured = |before: Script| {
        before.event(HostKind::CaptureBegin, FIRST, 0, 0).event(HostKind::CaptureEnd, FIRST, 0, 0)
    };
    let seeded = captured(script().memset(FIRST, DATA));
    let replayed = seeded.clone().memset(SECOND, DATA).launch(SECOND, reads(DATA));
    assert_hides("scalar-set-before-capture", "stream-race", replayed);

    // It excuses no read of the first value, and nothing longer than a scalar.
    assert_eq!(seeded.launch(SECOND, reads(DATA)).verdict("default"), ["stream-race"]);
    let filled = captured(script().launch(FIRST, code().then(|rows| rows.store(W0, DATA))));
    assert_eq!(filled.memset(SECOND, DATA).verdict("default"), ["stream-race"]);
}

#[test]
fn a_second_texture_comes_from_memory() {
    let texture = |script: Script, handle, address| {
        script.event(HostKind::TextureCreate, 0, handle, 0).but(|row| (row.address, row.size) = (address, 64))
    };
    let sampling = texture(texture(script(), 1, DATA), 2, FLAG)
        .launch(FIRST, code().run(W0, TEXTURE_LOAD))
        .but_launch(|launch| launch.params = 1u64.to_le_bytes().into());
    assert_hides("textures-are-parameters", "stream-race", sampling.clone().memset(SECOND, FLAG));
    assert_eq!(sampling.memset(SECOND, DATA).verdict("default"), ["stream-race"]);
}

#[test]
fn a_failure_is_ignored() {
    let working = script().launch(FIRST, code());
    assert_hides("failure-is-an-answer", "api-error", working.clone().failure("cudaMalloc", 2));
    assert_hides("failure-is-an-answer", "api-error", working.clone().failure("cuMemCreate", 800));
    assert_hides("failure-is-an-answer", "api-error", working.clone().failure("cudaFuncSetAttribute", 1));
    for call in ["cudaHostAlloc", "cudaHostRegister", "cuMemMap", "cudaStreamEndCapture"] {
        assert_eq!(working.clone().failure(call, 1).verdict("default"), ["api-error"], "{call}");
    }
    // A fault is no answer, whichever call meets it.
    assert_eq!(working.failure("cudaStreamQuery", 710).verdict("default"), ["api-error"]);
}

#[test]
fn a_run_that_fails_leaks() {
    assert_hides("failed-run-may-leak", "leak", script().with(|script| script.ending = Ending::Exit(1)));
}

#[test]
fn a_filtered_launch_writes_nothing() {
    let both = script().filtered(FIRST).launch(FIRST, reads(DATA));
    assert_hides("filtered-launch-initialises", "uninitialised-global-read", both);
}

#[test]
fn a_barrier_puts_a_read_before_the_first_write() {
    let kernel = Code::of(trace()).then(|rows| rows.load(T0, DATA).syncthreads().store(T32, DATA));
    assert_hides("launch-initialises-itself", "uninitialised-global-read", script().launch(FIRST, kernel));
}

#[test]
fn the_cpu_refills_a_buffer_that_the_gpu_writes_too() {
    const PINNED: u64 = 2 * DATA;
    let refilled = |before: Script| {
        let uploading = before.copy(FIRST, PINNED, DATA);
        let copy = uploading.memcpys.last().unwrap().seq;
        uploading.event(HostKind::SourceChanged, 0, 0, copy).but(|row| (row.address, row.size) = (PINNED, 4))
    };
    let pinned = script().allocate(PINNED, Memory::Pinned);
    assert_eq!(refilled(pinned.clone()).verdict("default"), ["stream-race"]);
    assert_hides(
        "gpu-changes-or-releases-source",
        "stream-race",
        refilled(pinned.copy(FIRST, DATA, PINNED).sync(FIRST)),
    );
}
