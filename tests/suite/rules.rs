//! Each mistake in a few rows, beside its repaired twin.

use warptrace_schema::{Event, Kind, flags};

use crate::builder::*;

const A: u64 = 0x800;
const B: u64 = 0xc00;
const FULL: u64 = 0x400;
const EMPTY: u64 = 0x408;
const FLAG: u64 = GLOBAL + 0x1000;
const PEER: Lanes = T0.of_block(1);

#[test]
fn warps_need_a_block_barrier() {
    assert_rules(trace().store(T0, A).load(T32, A), ["shared-race"]);
    assert_rules(trace().load(T0, A).store(T32, A), ["shared-race"]);
    assert_rules(trace().store(T0, A).syncwarp(W0).syncwarp(W1).load(T32, A), ["shared-race"]);
    assert_rules(trace().store(T0, A).syncthreads().load(T32, A), []);
}

#[test]
fn lanes_need_a_syncwarp_that_names_both() {
    assert_rules(trace().store(T0, A).load(T1, A), ["shared-race"]);
    assert_rules(trace().store(T0, A).syncwarp(Lanes { mask: 5, ..W0 }).load(T1, A), ["shared-race"]);
    assert_rules(trace().store(T0, A).syncwarp(Lanes { mask: 3, ..W0 }).load(T1, A), []);
    assert_rules(trace().store(W0, A).load(W0, A), []);
}

#[test]
fn races_are_byte_exact() {
    let byte = |row: &mut Event| row.size = 1;
    assert_rules(trace().store(T0, A).store(T32, A + 3).but(byte), ["shared-race"]);
    assert_rules(trace().store(T0, A + 2).but(byte).store(T32, A + 3).but(byte), []);
    // A load of which only the first two bytes are used.
    assert_rules(trace().load(T0, A).but(|row| row.value = 0b11).store(T32, A + 2).but(byte), []);
}

#[test]
fn stores_of_the_same_values_do_not_race() {
    let digest = |value| move |row: &mut Event| (row.value, row.flags) = (value, flags::ONE_VALUE);
    assert_rules(trace().store(T0, A).but(digest(7)).store(T32, A).but(digest(8)), ["shared-race"]);
    assert_rules(trace().store(T0, A).but(digest(7)).store(T32, A).but(digest(7)), []);
}

#[test]
fn a_stretch_that_repeats_a_clean_one_is_judged_by_its_own_values() {
    let mut both =
        Builder::new(2, 2).store(T0, A).but(|row| row.value = 7).store(T32, A).but(|row| row.value = 7);
    let again: Vec<Event> =
        both.rows.iter().map(|row| Event { block: 1, value: 7 + row.warp, ..*row }).collect();
    both.rows.extend(again);
    assert_rules(both, ["shared-race"]);
}

#[test]
fn atomics_race_only_with_plain_accesses() {
    assert_rules(trace().atomic(T0, A, 0).load(T32, A), ["shared-race"]);
    assert_rules(trace().atomic(T0, A, 0).atomic(T32, A, 0), []);
}

#[test]
fn an_arrival_on_a_named_barrier_orders_one_way() {
    let meet =
        |trace: Builder| trace.named(W0, Kind::BarrierArrive, 1, 64).named(W1, Kind::BarrierSync, 1, 64);
    assert_rules(meet(trace().store(T32, A)).load(T0, A), ["shared-race"]);
    assert_rules(meet(trace().store(T0, A)).load(T32, A), []);
}

#[test]
fn an_exit_counts_at_the_next_block_barrier() {
    assert_rules(trace().store(T0, A).exit(W0).load(T32, A), ["shared-race"]);
    assert_rules(trace().store(T0, A).exit(W0).syncthreads().load(T32, A), []);
}

#[test]
fn a_copy_needs_its_commit_and_a_tight_enough_wait() {
    let two = || trace().copy(T0, A).commit(T0).copy(T0, B).commit(T0);
    assert_rules(trace().copy(T0, A).wait_group(T0, 0).load(T0, A), ["read-before-copy-completes"]);
    assert_rules(two().wait_group(T0, 1).load(T0, B), ["read-before-copy-completes"]);
    assert_rules(two().wait_group(T0, 1).store(T0, B), ["write-before-copy-completes"]);
    assert_rules(two().commit(T0).wait_group(T0, 1).load(T0, B), []);
    assert_rules(two().wait_group(T0, 1).load(T0, A), []);
}

#[test]
fn a_refill_must_follow_the_reads() {
    let read = || trace().copy(T0, A).commit(T0).wait_group(T0, 0).syncthreads().load(T32, A);
    assert_rules(read().copy(T0, A), ["stage-refilled-while-read"]);
    assert_rules(read().syncthreads().copy(T0, A), []);
}

#[test]
fn a_bulk_store_needs_a_proxy_fence_and_a_wait() {
    let stored = || trace().store(T32, A).proxy_fence(T32).syncthreads().bulk_store(T0, A, 16);
    assert_rules(
        trace().store(T32, A).syncthreads().bulk_store(T0, A, 16).wait_group(T0, 0),
        ["missing-proxy-fence"],
    );
    assert_rules(stored().store(T0, A).wait_group(T0, 0), ["source-changed-in-flight"]);
    assert_rules(stored(), ["exit-before-store-completes"]);
    assert_rules(stored().wait_group(T0, 0).store(T0, A), []);
    assert_rules(
        trace().store(T32, A).syncthreads().proxy_fence(T0).bulk_store(T0, A, 16).wait_group(T0, 0),
        [],
    );
}

fn with_barriers(count: u32) -> Builder {
    trace().mbarrier(T0, FULL, count).mbarrier(T0, EMPTY, 1).syncthreads()
}

#[test]
fn a_phase_expects_the_bytes_of_its_copies_in_either_order() {
    let read = |trace: Builder| trace.wait(T32, FULL).load(T32, A);
    assert_rules(
        read(with_barriers(1).arrive(T0, FULL, 16).bulk_load(T0, A, 32, FULL)),
        ["expected-bytes-mismatch"],
    );
    assert_rules(read(with_barriers(1).arrive(T0, FULL, 32).bulk_load(T0, A, 32, FULL)), []);
    assert_rules(read(with_barriers(1).bulk_load(T0, A, 32, FULL).arrive(T0, FULL, 32)), []);
}

#[test]
fn arrivals_match_the_count() {
    assert_rules(with_barriers(1).arrive(T0, FULL, 0).arrive(T32, FULL, 0), ["surplus-arrival"]);
    assert_rules(
        with_barriers(3).arrive(T0, FULL, 0).arrive(T32, FULL, 0).wait_in_vain(T32, FULL),
        ["missing-arrival"],
    );
    assert_rules(with_barriers(2).arrive(T0, FULL, 0).arrive(T32, FULL, 0).wait(T32, FULL), []);
}

#[test]
fn a_waiter_holds_the_next_phase_back() {
    let first = || with_barriers(1).arrive(T0, FULL, 0).wait(T32, FULL);
    assert_rules(first().arrive(T0, FULL, 0), ["phase-overrun"]);
    assert_rules(first().arrive(T32, EMPTY, 0).wait(T0, EMPTY).arrive(T0, FULL, 0), []);
    assert_rules(with_barriers(1).wait(T32, FULL).arrive(T0, FULL, 0), ["stale-phase-wait"]);
}

#[test]
fn a_race_between_warps_is_shown_before_one_between_lanes() {
    let read = trace().load(W0, A);
    let site = read.rows.last().unwrap().site;
    let racy = read.store(T0, A + 4).load(W1, A).but(|row| row.site = site);
    let report = racy.report("default", usize::MAX);
    assert!(report.findings.len() == 1 && report.findings[0].help.contains("__syncthreads"), "{report:#?}");
}

/// Both threads start on the opposite parity, but only the first holds phase 0 back.
#[test]
fn an_idle_waiter_is_lapped_and_has_no_wrong_parity() {
    let first = with_barriers(1).wait(T0, FULL);
    let site = first.rows.last().unwrap().site;
    let both = first.wait(T32, FULL).but(|row| row.site = site);
    assert_rules(both.arrive(T0, FULL, 0), ["phase-overrun"]);
}

#[test]
fn an_mbarrier_is_used_between_its_init_and_its_invalidation() {
    let invalidated =
        || with_barriers(1).row(T0, Kind::MbarrierInvalidate, Event { address: FULL, ..Event::default() });
    assert_rules(trace().mbarrier(T0, FULL, 1).arrive(T32, FULL, 0), ["barrier-not-initialised"]);
    assert_rules(invalidated().arrive(T0, FULL, 0), ["barrier-invalidated"]);
    assert_rules(with_barriers(1).store(T0, FULL + 4), ["barrier-overwritten"]);
    assert_rules(invalidated().store(T0, FULL + 4), []);
}

#[test]
fn a_stopped_program_is_a_deadlock_only_if_every_warp_waits() {
    let one = || with_barriers(1).wait_in_vain(W0, FULL);
    assert_rules(one().wait_in_vain(W1, EMPTY).stopped(), ["deadlock"]);
    let running = one().load(W1, A).stopped().report("default", usize::MAX);
    assert_eq!((running.findings.len(), running.complete), (0, false));
    let said = running.incomplete.join("\n");
    assert!(said.contains("warp 0: waiting at test.cu:") && said.contains("0 of 1 arrivals"), "{said}");
    assert!(said.contains("warp 1: last seen at test.cu:"), "{said}");
}

#[test]
fn a_peer_is_used_between_two_cluster_barriers() {
    let visit = |trace: Builder| trace.load(PEER, A).but(|row| row.kind = Kind::RemoteLoad);
    let cluster = || Builder::new(2, 1).clustered();
    assert_rules(visit(cluster()).cluster_sync(), ["peer-not-started"]);
    assert_rules(visit(cluster().cluster_sync()), ["peer-exited"]);
    assert_rules(visit(cluster().cluster_sync().store(T0, A)).cluster_sync(), ["shared-race"]);
    assert_rules(visit(cluster().store(T0, A).cluster_sync()).cluster_sync(), []);
}

#[test]
fn blocks_hand_over_with_a_fence_on_each_side() {
    let hand_over = |release: Option<u32>, scope, acquire: Option<u32>| {
        let written = release
            .into_iter()
            .fold(Builder::new(2, 1).store(T0, GLOBAL), |trace, scope| trace.fence(T0, scope));
        let flagged = written.atomic(T0, FLAG, GPU_SCOPE).atomic(PEER, FLAG, scope).tick(PEER);
        acquire.into_iter().fold(flagged, |trace, scope| trace.fence(PEER, scope)).load(PEER, GLOBAL)
    };
    assert_rules(hand_over(None, GPU_SCOPE, Some(GPU_SCOPE)), ["missing-release"]);
    assert_rules(hand_over(Some(GPU_SCOPE), GPU_SCOPE, None), ["missing-acquire"]);
    assert_rules(hand_over(Some(BLOCK_SCOPE), GPU_SCOPE, Some(GPU_SCOPE)), ["scope-too-narrow"]);
    assert_rules(hand_over(Some(GPU_SCOPE), GPU_SCOPE, Some(GPU_SCOPE)), []);
}

#[test]
fn order_within_a_block_can_pass_through_another_block() {
    let reader = Lanes { warp: 1, ..T0 };
    let relay = |acquired: u64| {
        let trace = Builder::new(2, 2).store(T0, GLOBAL).fence(T0, GPU_SCOPE).atomic(T0, FLAG, GPU_SCOPE);
        let trace =
            trace.atomic(PEER, acquired, GPU_SCOPE).fence(PEER, GPU_SCOPE).atomic(PEER, FLAG + 8, GPU_SCOPE);
        trace.atomic(reader, FLAG + 8, GPU_SCOPE).fence(reader, GPU_SCOPE).load(reader, GLOBAL)
    };
    assert_rules(relay(FLAG), []);
    assert_rules(relay(FLAG + 16), ["global-race"]);
}

#[test]
fn a_long_run_of_reductions_is_released_by_a_fence_after_its_last() {
    let warp = Builder::new(2, 1).live(0, 0);
    let reduce = |trace: Builder, turns: std::ops::Range<u64>| {
        turns.fold(trace, |trace, turn| trace.reduction(warp, GLOBAL + 128 * turn))
    };
    let read = |trace: Builder| {
        let flagged =
            trace.syncwarp(warp).atomic(T0, FLAG, GPU_SCOPE).atomic(PEER, FLAG, GPU_SCOPE).tick(PEER);
        flagged.fence(PEER, GPU_SCOPE).load(PEER, GLOBAL + 128 * 9)
    };
    assert_rules(read(reduce(Builder::new(2, 1), 0..10).fence(warp, GPU_SCOPE)), []);
    assert_rules(
        read(reduce(reduce(Builder::new(2, 1), 0..9).fence(warp, GPU_SCOPE), 9..10)),
        ["missing-release"],
    );
    assert_rules(read(reduce(Builder::new(2, 1), 0..10)), ["missing-release"]);
    assert_rules(reduce(Builder::new(2, 1), 0..10).load(PEER, GLOBAL + 128 * 10), []);
}

#[test]
fn a_block_releases_the_atomics_before_its_barrier_together() {
    let add = |trace: Builder, warp: Lanes, first: u64| {
        (first..first + 100).fold(trace, |trace, line| trace.reduction(warp, GLOBAL + 128 * line))
    };
    let release =
        |trace: Builder| trace.fence(T0, GPU_SCOPE).atomic(T0, FLAG + (1 << 20), GPU_SCOPE).tick(T0);
    let read = |trace: Builder| {
        let acquired = trace.atomic(PEER, FLAG + (1 << 20), GPU_SCOPE).tick(PEER).fence(PEER, GPU_SCOPE);
        (0..101).fold(acquired, |trace, line| trace.load(PEER, GLOBAL + 128 * line))
    };
    let first = || add(Builder::new(2, 2), W0, 0).syncwarp(W0);
    assert_rules(read(release(add(first(), W1, 1).syncthreads())), []);
    // The second warp's are released only by way of the barrier, and here that comes too late.
    assert_rules(read(release(add(first(), W1, 0)).syncthreads()), ["global-race"]);
    assert_rules(read(add(release(add(first(), W1, 0).syncthreads()), W1, 0).syncthreads()), ["global-race"]);
}

#[test]
fn a_load_is_excused_by_a_store_of_its_own_lanes_alone() {
    let other = W0.of_block(1);
    let update = |trace: Builder, by: Lanes, from: u64, to: u64| trace.load(by, from).tick(by).store(by, to);
    for file_rows in [1, 2, usize::MAX] {
        let rules = |trace: Builder| crate::rules_of(&trace.finished().report("default", file_rows));
        let first = || update(Builder::new(2, 1), W0, GLOBAL, GLOBAL);
        assert_eq!(rules(update(first(), other, GLOBAL + 128, GLOBAL + 128)), [""; 0]);
        assert_eq!(rules(update(first(), other, GLOBAL, GLOBAL + 128)), ["global-race"]);
        assert_eq!(rules(trace().load(W1, GLOBAL).store(W0, GLOBAL).stopped()), ["global-race"]);
        assert_eq!(rules(update(Builder::new(1, 1), W0, GLOBAL + 4, GLOBAL)), ["global-race"]);
    }
}

#[test]
fn a_read_acquires_only_releases_that_it_may_have_seen() {
    let release = |trace: Builder| trace.store(T0, GLOBAL).fence(T0, GPU_SCOPE).atomic(T0, FLAG, GPU_SCOPE);
    let acquire = |trace: Builder| trace.atomic(PEER, FLAG, GPU_SCOPE).fence(PEER, GPU_SCOPE);
    assert_rules(release(acquire(Builder::new(2, 1))).load(PEER, GLOBAL), ["global-race"]);
    assert_rules(acquire(release(Builder::new(2, 1))).load(PEER, GLOBAL), []);
}

#[test]
fn order_passes_through_barriers_and_third_blocks() {
    let (last, second_flag) = (T32.of_block(2), FLAG + 64);
    let relay = |barrier: bool| {
        let written = Builder::new(3, 2).store(T32, GLOBAL);
        let released = if barrier { written.syncthreads() } else { written }
            .fence(T0, GPU_SCOPE)
            .atomic(T0, FLAG, GPU_SCOPE);
        let relayed = released.atomic(PEER, FLAG, GPU_SCOPE).fence(PEER, GPU_SCOPE).atomic(
            PEER,
            second_flag,
            GPU_SCOPE,
        );
        relayed.atomic(last, second_flag, GPU_SCOPE).fence(last, GPU_SCOPE).load(last, GLOBAL)
    };
    assert_rules(relay(false), ["global-race"]);
    assert_rules(relay(true), []);
}

#[test]
fn an_access_is_aligned_and_inside_shared_memory() {
    let entered = || trace().row(W0, Kind::BlockEnter, Event { size: 2048, ..Event::default() });
    assert_rules(entered().load(T0, GLOBAL + 2), ["misaligned-access"]);
    assert_rules(entered().load(T0, 1024 + 2048), ["out-of-bounds"]);
    assert_rules(entered().load(T0, 1024 + 2044), []);
}
