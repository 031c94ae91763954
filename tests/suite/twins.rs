//! Pipelines whose blocks differ only by their timing are judged as if each were unique.

use proptest::prelude::*;
use warptrace_analysis::{Options, Report, Shortcut, ShortcutSet, Waivers, rules};
use warptrace_schema::{Event, Kind};

use crate::builder::*;

const BLOCKS: u32 = 6;
const STAGES: u64 = 2;
const TRIPS: u64 = 5;
/// The producer is warp 0, and the others are consumers.
const WARPS: u32 = 5;
/// The producers draw their tiles from this. Each block has a flag of its own after it.
const COUNTER: u64 = GLOBAL + 0x10000;
const FLAG: u64 = COUNTER + 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// A consumer reads the next stage after its test, whether or not that has passed.
    TrustsItsTest,
    /// The producer does not wait until a stage is free.
    RefillsEarly,
    /// One consumer reads what another wrote, which is right only if the two meet at a barrier for any two.
    TrustsItsPartner,
    /// The producer's bulk store reads what a consumer writes.
    StoresTooSoon,
    /// A consumer's first test comes before the barrier that follows the init.
    TestsTooSoon,
    /// One consumer reads what another wrote, which is right only if it came second to a flag in global memory.
    TrustsAFlag,
}

fn fault() -> impl Strategy<Value = Fault> {
    use Fault::*;
    prop::sample::select(
        &[None, TrustsItsTest, RefillsEarly, TrustsItsPartner, StoresTooSoon, TestsTooSoon, TrustsAFlag][..],
    )
}

fn consumers() -> impl Iterator<Item = Lanes> {
    (1..WARPS).map(|warp| Lanes { warp, ..W0 })
}

/// One block. Each consumer tests the next stage early, and has the wait too that follows if the test fails.
fn block(fault: Fault) -> Builder {
    let full = |trip: u64| 0x400 + 8 * (trip % STAGES);
    let empty = |trip: u64| 0x440 + 8 * (trip % STAGES);
    let stage = |trip: u64| 0x800 + 128 * (trip % STAGES);
    let fill = |trace: Builder, trip: u64| {
        let waits = trip >= STAGES && fault != Fault::RefillsEarly;
        let trace = if waits { trace.wait(T0, empty(trip)) } else { trace };
        trace.arrive(T0, full(trip), 128).bulk_load(T0, stage(trip), 128, full(trip))
    };
    let mut trace = Builder::new(1, WARPS);
    for trip in 0..STAGES {
        trace = trace.mbarrier(T0, full(trip), 1).mbarrier(T0, empty(trip), 32 * (WARPS - 1));
    }
    trace = fill(trace, 0);
    if fault == Fault::TestsTooSoon {
        trace = trace.wait_in_vain(W1, full(0));
    }
    trace = trace.syncthreads().fence(W0, GPU_SCOPE);
    for trip in 0..TRIPS {
        trace = fill(trace.atomic(T0, COUNTER, GPU_SCOPE), trip + 1);
        for warp in consumers() {
            trace = trace.wait(warp, full(trip)).wait_in_vain(warp, full(trip + 1)).load(warp, stage(trip));
            if fault == Fault::TrustsItsTest {
                trace = trace.load(warp, stage(trip + 1));
            }
            trace = trace.arrive(warp, empty(trip), 0);
        }
    }
    trace = consumers().fold(trace, |trace, warp| trace.wait(warp, full(TRIPS)).tick(warp));
    trace = trace.store(W1, 0xa00).proxy_fence(W1);
    trace = consumers().fold(trace, |trace, warp| trace.named(warp, Kind::BarrierSync, 1, 64));
    // It hands the turn to a warp that has no more work.
    trace = trace.named(W1, Kind::BarrierArrive, 2, 64);
    // A test whose answer is not used, after which one lane waits in any case.
    trace = trace.wait_in_vain(W0, empty(TRIPS - 1)).wait(T0, empty(TRIPS - 1));
    match fault {
        Fault::TrustsItsPartner => trace.load(Lanes { warp: 2, ..W0 }, 0xa00),
        Fault::StoresTooSoon => trace.bulk_store(T0, 0xa00, 128).wait_group(T0, 0),
        Fault::TrustsAFlag => {
            let reader = Lanes { warp: 2, ..T0 };
            let stored = trace.store(T32, 0xb00).fence(T32, GPU_SCOPE);
            stored
                .atomic(reader, FLAG, GPU_SCOPE)
                .tick(reader)
                .load(reader, 0xb00)
                .atomic(T32, FLAG, GPU_SCOPE)
        }
        _ => trace,
    }
    .finished()
}

/// The rows of that block in one timing. `fails` says of each test whether it does, and `swaps` pairs other warps,
/// and lets a flag be read before it is set.
fn timed(one: &Builder, block: u32, mut fails: impl FnMut() -> bool, swaps: bool) -> Vec<Event> {
    let mut rows = Vec::new();
    let mut has_passed = [false; WARPS as usize];
    for &row in &one.rows {
        let mut row = Event { block, ..row };
        if row.kind == Kind::BulkStore {
            row.address += 128 * u64::from(block);
        } else if row.address == FLAG {
            row.address += 4 * u64::from(block);
        } else if row.kind == Kind::MbarrierWaitFailed && !fails() {
            row.kind = Kind::MbarrierWait;
            has_passed[row.warp as usize] = row.warp != 0;
        } else if row.kind == Kind::MbarrierWait && std::mem::take(&mut has_passed[row.warp as usize]) {
            continue;
        }
        rows.push(row);
    }
    let first = rows.iter().position(|row| row.barrier == 1).unwrap();
    if swaps {
        rows.swap(first + 1, first + 2);
    } else if let Some(read) = rows.iter().position(|row| row.address >= FLAG) {
        rows[read..read + 4].rotate_right(1);
    }
    rows
}

/// `timings` has a word for each block: its top bit swaps warps, and the others say which tests fail.
fn grid(fault: Fault, timings: &[u32]) -> Builder {
    let one = block(fault);
    let mut all = one.clone();
    all.launch.grid_x = timings.len() as u32;
    all.rows.clear();
    for (block, &timing) in (0..).zip(timings) {
        let mut bits = (0..).map(|bit| timing >> bit & 1 == 1);
        all.rows.extend(timed(&one, block, || bits.next().unwrap(), timing >> 31 == 1));
    }
    all
}

fn report(trace: &Builder, dropped: &[Shortcut], waives: bool, file_rows: usize) -> Report {
    let waivers = Waivers::new(move |rule, _, _| waives && rule == &rules::source_changed_in_flight::RULE);
    let shortcuts = ShortcutSet::without(dropped.iter().copied());
    trace.report_with(&Options { shortcuts, waivers, ..Options::default() }, file_rows)
}

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn twins_change_no_report(
        fault in fault(), words in prop::collection::vec(any::<[u32; 3]>(), BLOCKS as usize), waives: bool, file_rows in 20..900usize,
    ) {
        // Few tests fail, and in some blocks none does.
        let timings = Vec::from_iter(words.iter().map(|[a, b, c]| if c % 2 == 0 { a & b } else { a & 1 << 31 }));
        let trace = grid(fault, &timings);
        assert_same(&report(&trace, &[], waives, file_rows), &report(&trace, &Shortcut::ALL, waives, usize::MAX));
    }
}

#[test]
fn a_fault_that_only_one_block_s_timing_shows_is_found() {
    let found = |fault, last| {
        let report = report(&grid(fault, &[0, 0, 0, last]), &[], false, usize::MAX);
        Vec::from_iter(report.findings.iter().map(|finding| finding.rule))
    };
    assert_eq!(found(Fault::None, u32::MAX), [""; 0]);
    assert_eq!(found(Fault::TrustsItsTest, 0), [""; 0]);
    assert_eq!(found(Fault::TrustsItsTest, 1), ["read-before-copy-completes"]);
    assert_eq!(found(Fault::TrustsItsPartner, 0), [""; 0]);
    assert_eq!(found(Fault::TrustsItsPartner, 1 << 31), ["shared-race"]);
    assert_eq!(found(Fault::TrustsAFlag, 0), [""; 0]);
    assert_eq!(found(Fault::TrustsAFlag, 1 << 31), ["shared-race"]);
}

#[test]
fn a_waived_finding_is_reported_from_the_first_block_alone() {
    let trace = grid(Fault::StoresTooSoon, &[0, 5, 0, 9]);
    for (waives, blocks) in [(false, 4), (true, 1)] {
        let report = report(&trace, &[], waives, usize::MAX);
        assert_eq!(crate::rules_of(&report), ["source-changed-in-flight"]);
        assert_eq!(report.findings[0].blocks, blocks);
    }
}

#[test]
fn a_test_before_the_init_is_known_is_found_in_every_block_whatever_its_answer() {
    let report = report(&grid(Fault::TestsTooSoon, &[0, 1, 0, 0, 1]), &[], false, usize::MAX);
    assert_eq!(crate::rules_of(&report), ["barrier-not-initialised"]);
    assert_eq!(report.findings[0].blocks, 5);
}
