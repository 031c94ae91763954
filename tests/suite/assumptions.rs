//! For each assumption about threads, a faulty program that looks like the correct ones that need it.

use warptrace_analysis::assumptions::*;
use warptrace_analysis::{Options, Report};
use warptrace_schema::{Event, Kind, flags};

use crate::builder::*;
use crate::instructions::BOX_BYTES;

const A: u64 = 0x800;
const B: u64 = 0x1000;
const FULL: u64 = 0x400;
const EMPTY: u64 = 0x408;
const FLAG: u64 = GLOBAL + 0x1000;
const T33: Lanes = Lanes { mask: 2, ..W1 };
const PEER: Lanes = T0.of_block(1);

/// The program is clean only by this assumption, which the report counts. Without it, `rule` finds the bug.
#[track_caller]
fn assert_hides(assumption: &'static Assumption, trace: Builder, rule: &str) {
    let trace = trace.finished();
    let with = trace.report("default", usize::MAX);
    assert!(with.findings.is_empty() && with.complete, "{with:#?}");
    let counted = with.assumed.iter().find(|used| used.assumption == assumption.name);
    assert!(counted.is_some_and(|used| used.count > 0 && !used.sites.is_empty()), "{:#?}", with.assumed);

    let options = Options { assumptions: AssumptionSet::without([assumption]), ..Options::default() };
    let without: Report = trace.report_with(&options, usize::MAX);
    assert_eq!(crate::rules_of(&without), [rule]);
    assert!(without.assumed.iter().all(|used| used.assumption != assumption.name));
}

fn two_blocks() -> Builder {
    Builder::new(2, 2)
}

fn with_barriers(trace: Builder) -> Builder {
    trace.mbarrier(T0, FULL, 1).mbarrier(T0, EMPTY, 1).syncthreads()
}

/// The second block acquires the flag, and reads what it guards.
fn taken_over(trace: Builder) -> Builder {
    trace.atomic(PEER, FLAG, GPU_SCOPE).fence(PEER, GPU_SCOPE).load(PEER, GLOBAL)
}

/// The first warp hands a word over through a flag in shared memory, which one lane of the second reads.
fn flagged_within_block() -> Builder {
    trace().store(T0, A).fence(T0, BLOCK_SCOPE).atomic(T0, B, 0).atomic(T32, B, 0)
}

#[test]
fn a_store_just_before_an_exit() {
    assert_hides(&EXIT_ARRIVES, trace().store(T0, A).exit(W0).syncthreads().load(T32, A), "shared-race");
}

#[test]
fn an_ldmatrix_with_no_syncwarp_before_it() {
    let trace = trace().store(T1, A).load(W0, A).but(|row| row.kind = Kind::MatrixLoad);
    assert_hides(&MATRIX_OPS_CONVERGE, trace, "shared-race");
}

#[test]
fn two_stores_whose_digests_are_equal() {
    let digest = |row: &mut Event| (row.value, row.flags) = (7, flags::ONE_VALUE);
    assert_hides(&EQUAL_WRITES, trace().store(T0, A).but(digest).store(T32, A).but(digest), "shared-race");
    let between_blocks = two_blocks().store(T0, GLOBAL).but(digest).store(PEER, GLOBAL).but(digest);
    assert_hides(&EQUAL_WRITES, between_blocks, "global-race");
}

#[test]
fn warps_that_take_turns_at_one_stmatrix() {
    let matrix = |row: &mut Event| (row.kind, row.value) = (Kind::MatrixStore, 0);
    let trace = trace().store(W0, A).but(matrix).store(W1, A).but(matrix).at_same_instruction();
    assert_hides(&MATRIX_STORES_ARE_REPLICAS, trace, "shared-race");
}

#[test]
fn a_spin_on_a_plain_word() {
    assert_hides(&POLLS_ARE_STRONG, trace().store(T0, A).poll(T32, A), "shared-race");
}

#[test]
fn a_plain_load_before_a_compare_and_swap() {
    let trace = two_blocks().atomic(T0, GLOBAL, GPU_SCOPE).guess_and_swap(PEER, GLOBAL);
    assert_hides(&GUESSES_ARE_STRONG, trace, "global-race");
}

#[test]
fn a_plain_store_that_races_with_an_atomic_after_a_fence() {
    let trace = two_blocks().atomic(PEER, FLAG, GPU_SCOPE).tick(PEER).fence_and_store(T0, FLAG);
    assert_hides(&STORE_AFTER_FENCE_IS_FLAG, trace, "global-race");
}

#[test]
fn volatile_data_whose_value_is_compared() {
    for reader in [PEER, T32] {
        let stored = || two_blocks().volatile_store(T0, GLOBAL);
        assert_hides(
            &WATCHED_WORDS_ARE_FLAGS,
            stored().volatile_load(reader, GLOBAL).compare(reader),
            "volatile-race",
        );
        assert_hides(&WATCHED_WORDS_ARE_FLAGS, stored().volatile_poll(reader, GLOBAL), "volatile-race");
    }
}

#[test]
fn threads_that_were_meant_to_have_a_volatile_word_each() {
    for other in [PEER, T32] {
        let trace =
            two_blocks().volatile_store(T0, GLOBAL).volatile_store(other, GLOBAL).at_same_instruction();
        assert_hides(&ANY_VOLATILE_STORE_MAY_WIN, trace, "volatile-race");
    }
}

#[test]
fn a_reader_that_ignores_the_value_of_its_flag() {
    let released = two_blocks().store(T0, GLOBAL).fence(T0, GPU_SCOPE).atomic(T0, FLAG, GPU_SCOPE);
    assert_hides(&READS_SEE_EARLIER_RELEASES, taken_over(released), "global-race");
}

#[test]
fn no_fence_after_a_flag() {
    assert_hides(&IMPLICIT_ACQUIRE, flagged_within_block().tick(T32).load(T32, A), "shared-race");
    let released = two_blocks().store(T0, GLOBAL).fence(T0, GPU_SCOPE).atomic(T0, FLAG, GPU_SCOPE);
    let read = released.atomic(PEER, FLAG, GPU_SCOPE).load(PEER, GLOBAL).but(|row| row.flags = GPU_SCOPE);
    assert_hides(&IMPLICIT_ACQUIRE, read, "missing-acquire");
}

#[test]
fn a_store_needs_no_acquire_only_where_its_bytes_were_read_strongly() {
    let flagged = |fences: bool| {
        let stored = two_blocks().store(T0, GLOBAL).but(|row| row.size = 8);
        let released = if fences { stored.fence(T0, GPU_SCOPE) } else { stored };
        released.atomic(T0, FLAG, GPU_SCOPE).atomic(PEER, FLAG, GPU_SCOPE)
    };
    let read = |trace: Builder| trace.load(PEER, GLOBAL).but(|row| row.flags = GPU_SCOPE).tick(PEER);
    assert_hides(&IMPLICIT_ACQUIRE, read(flagged(true)).store(PEER, GLOBAL), "missing-acquire");

    assert_rules(flagged(true).store(PEER, GLOBAL), ["missing-acquire"]);
    assert_rules(read(flagged(true)).store(PEER, GLOBAL).but(|row| row.size = 8), ["missing-acquire"]);
    assert_rules(read(flagged(true)).load(PEER, GLOBAL), ["missing-acquire"]);
    assert_rules(read(flagged(false)).store(PEER, GLOBAL), ["missing-release"]);
}

#[test]
fn a_flag_whose_own_thread_runs_no_fence() {
    let released =
        two_blocks().store(T0, GLOBAL).fence(T0, GPU_SCOPE).syncthreads().atomic(T32, FLAG, GPU_SCOPE);
    assert_hides(&FENCES_ARE_SHARED, taken_over(released), "global-race");
}

#[test]
fn a_flag_for_another_lane_with_no_syncwarp() {
    let released = two_blocks().store(T1, GLOBAL).fence(W0, GPU_SCOPE).atomic(T0, FLAG, GPU_SCOPE);
    assert_hides(&LANES_FENCE_TOGETHER, taken_over(released), "global-race");
}

#[test]
fn an_unrelated_shuffle_after_one_lane_has_waited() {
    assert_hides(&SHUFFLES_PASS_ACQUIRES, flagged_within_block().shuffle(W1).load(T33, A), "shared-race");
}

#[test]
fn a_fence_on_a_branch_that_was_not_taken() {
    let released = two_blocks().store(T0, GLOBAL).guarded_fence(T0).atomic(T0, FLAG, GPU_SCOPE);
    assert_hides(&POSSIBLE_OPS_RAN, taken_over(released), "missing-release");
}

#[test]
fn data_behind_a_relaxed_arrival() {
    let trace = with_barriers(trace()).store(T0, A).arrive(T0, FULL, 0).wait(T32, FULL).load(T32, A);
    assert_hides(&ARRIVALS_RELEASE, trace, "shared-race");
}

#[test]
fn data_behind_the_arrival_of_the_next_lane() {
    let arrived =
        with_barriers(trace()).store(T0, A).arrive(T0, FULL, 0).arrive(T1, EMPTY, 0).at_same_instruction();
    assert_hides(&LANES_ARRIVE_TOGETHER, arrived.wait(T32, EMPTY).load(T32, A), "shared-race");
}

#[test]
fn data_behind_the_completion_of_a_copy() {
    let stored = with_barriers(trace()).arrive(T32, FULL, 16).store(T1, A).arrive(T1, EMPTY, 0);
    let copied = stored.wait(T0, EMPTY).bulk_load(T0, B, 16, FULL);
    assert_hides(&COPIES_RELEASE, copied.wait(T32, FULL).load(T32, A), "shared-race");
}

#[test]
fn a_copy_by_an_elected_lane_with_no_syncwarp_before_it() {
    let copied = with_barriers(trace()).load(T1, A).arrive(T0, FULL, 16).bulk_load(W0, A, 16, FULL);
    assert_hides(&ANY_LANE_ISSUES, copied.wait(T0, FULL), "read-before-copy-completes");
}

#[test]
fn an_operand_that_one_warp_rewrites_after_its_own_wait() {
    let trace = Builder::new(1, 4).wgmma(0, A, B).wgmma_wait(W0).store(T0, B);
    assert_hides(&WARPGROUP_ACTS_AS_ONE, trace, "source-changed-in-flight");
}

#[test]
fn a_tensor_map_that_is_rewritten_after_a_wait_for_other_copies() {
    let first = with_barriers(trace()).arrive(T0, FULL, 2 * BOX_BYTES).tensor_load(T0, A, GLOBAL, FULL);
    let second = first.wait_group(T0, 0).tensor_load(T0, B, 2 * GLOBAL, FULL);
    assert_hides(&GROUP_WAIT_FREES_MAP, second.wait(T0, FULL), "source-changed-in-flight");
}

#[test]
fn a_surplus_arrival_beside_a_drop() {
    let first = trace().mbarrier(T0, FULL, 2).syncthreads().arrive(T0, FULL, 0);
    let dropped = first.arrive(T0, FULL, 0).but(|row| row.kind = Kind::MbarrierArriveDrop);
    assert_hides(&DROPS_ARE_TIMELY, dropped.arrive(T32, FULL, 0), "surplus-arrival");
}

#[test]
fn a_barrier_that_one_warp_skips_in_code_without_lines() {
    let mut trace = trace().syncthreads().row(W0, Kind::BarrierSync, Event::default()).at_same_instruction();
    trace.has_lines = false;
    assert_hides(&BARRIERS_WITHOUT_LINES_MATCH, trace, "divergent-barrier");
}
