//! The finer points of the PTX memory model, each as a mistake beside its repair.

use warptrace_schema::{Event, Kind};

use crate::builder::*;
use crate::instructions::{A_BYTES, B_BYTES};

const A: u64 = 0x800;
const B: u64 = 0x1000;
const FULL: u64 = 0x400;
const FLAG: u64 = GLOBAL + 0x10_0000;
const PEER: Lanes = T0.of_block(1);
/// `CCTL.IVALL`, which follows a wait for the writes of bulk stores.
const INVALIDATE: u128 = 0x000fe800_02000000_00000000_ff00798f;

fn taken_over(trace: Builder, address: u64) -> Builder {
    trace.atomic(T0, FLAG, GPU_SCOPE).atomic(PEER, FLAG, GPU_SCOPE).fence(PEER, GPU_SCOPE).load(PEER, address)
}

#[test]
fn a_fence_does_not_release_the_access_after_it() {
    let written = || Builder::new(2, 1).fence_and_store(T0, GLOBAL);
    assert_rules(taken_over(written(), GLOBAL), ["missing-release"]);
    assert_rules(taken_over(written().fence(T0, GPU_SCOPE), GLOBAL), []);
}

#[test]
fn a_lock_may_be_given_up_with_a_plain_store() {
    let section = |trace: Builder, by: Lanes, data: u64, lock: u64| {
        trace
            .atomic(by, lock, GPU_SCOPE)
            .fence(by, GPU_SCOPE)
            .store(by, data)
            .fence_and_store(by, lock)
            .tick(by)
    };
    for (second, data, lock) in [(PEER, GLOBAL, FLAG), (T32, GLOBAL, FLAG), (T32, A, B)] {
        assert_rules(section(section(Builder::new(2, 2), T0, data, lock), second, data, lock), []);
    }
}

#[test]
fn a_race_is_found_after_any_number_of_atomics() {
    let count = |trace: Builder, by: Lanes| {
        (0..100).fold(trace, |trace, line| trace.atomic(by, 2 * GLOBAL + 128 * line, GPU_SCOPE))
    };
    let counted = || count(count(Builder::new(2, 1), W0), W0.of_block(1)).fence(T0, GPU_SCOPE);
    assert_rules(counted().store(T0, GLOBAL).store(PEER, GLOBAL), ["global-race"]);
    assert_rules(counted().store(T0, GLOBAL).store(PEER, GLOBAL + 4), []);
}

#[test]
fn a_load_races_on_every_run_of_bytes_that_it_uses() {
    let load = |address| trace().load(T0, address).but(|row| (row.size, row.value) = (16, 0xf00f));
    for (address, rule) in [(A, "shared-race"), (GLOBAL, "global-race")] {
        assert_rules(load(address).store(T32, address + 12), [rule]);
        assert_rules(load(address).store(T32, address + 4), []);
    }
}

#[test]
fn a_polled_word_excuses_no_other() {
    assert_rules(trace().poll(T0, A).store(W0, A).load(W1, A), ["shared-race"]);
    assert_rules(trace().poll(T0, A).store(T0, A).load(T32, A), []);
}

#[test]
fn a_relaxed_cluster_arrival_shows_that_a_peer_has_started_and_releases_nothing() {
    let cluster = || Builder::new(2, 1).clustered();
    let visit = |trace: Builder| trace.load(PEER, A).but(|row| row.kind = Kind::RemoteLoad).cluster_sync();
    assert_rules(visit(cluster().store(T0, A).relaxed_cluster_sync()), ["shared-race"]);
    assert_rules(visit(cluster().store(T0, A).cluster_sync()), []);
    assert_rules(visit(cluster().relaxed_cluster_sync()), []);
    assert_rules(cluster().store(T0, A).relaxed_cluster_sync().load(T1, A), []);
}

#[test]
fn only_a_full_wait_completes_the_writes_of_a_bulk_store() {
    let stored =
        || Builder::new(2, 1).bulk_store(T0, A, 16).but(|row| row.address = GLOBAL).wait_group(T0, 0);
    let full = || stored().instructions(T0, &[INVALIDATE]);
    let later = |trace: Builder| trace.instructions(T0, &[0x7918; 8]).fence(T0, GPU_SCOPE);
    assert_rules(later(stored()).load(T0, GLOBAL), ["read-before-copy-completes"]);
    assert_rules(later(full()).load(T0, GLOBAL), []);
    assert_rules(taken_over(later(stored()), GLOBAL), ["global-race"]);
    assert_rules(taken_over(later(full()), GLOBAL), []);
}

#[test]
fn a_masked_bulk_store_writes_only_its_bytes() {
    let stored = || {
        let masked = |row: &mut Event| (row.address, row.value) = (GLOBAL, 0x00f0);
        Builder::new(2, 1).bulk_store(T0, A, 32).but(masked).wait_group(T0, 0)
    };
    assert_rules(stored().load(PEER, GLOBAL + 20), ["global-race"]);
    assert_rules(stored().load(PEER, GLOBAL + 16), []);
}

#[test]
fn a_bulk_load_of_a_threads_global_stores_needs_a_proxy_fence() {
    /// `FENCE.VIEW.ASYNC.G`.
    const GLOBAL_PROXY_FENCE: u128 = 1 << 72 | 0x73c6;
    let written = || trace().mbarrier(T0, FULL, 1).store(T0, 3 * GLOBAL);
    let loaded = |trace: Builder| trace.arrive(T0, FULL, 16).bulk_load(T0, A, 16, FULL).wait(T0, FULL);
    assert_rules(loaded(written()), ["missing-proxy-fence"]);
    assert_rules(loaded(written().proxy_fence(T0)), ["missing-proxy-fence"]);
    assert_rules(loaded(written().unrecorded(T0, GLOBAL_PROXY_FENCE)), []);
}

#[test]
fn a_barrier_in_use_is_invalidated_before_another_init() {
    let used = || trace().mbarrier(T0, FULL, 1).arrive(T0, FULL, 0).wait(T0, FULL);
    let invalidate = Event { address: FULL, ..Event::default() };
    assert_rules(used().mbarrier(T0, FULL, 1), ["barrier-overwritten"]);
    assert_rules(used().row(T0, Kind::MbarrierInvalidate, invalidate).mbarrier(T0, FULL, 1), []);
}

#[test]
fn one_misused_barrier_hides_no_other() {
    let other = FULL + 8;
    let trace = trace().mbarrier(T0, FULL, 1).mbarrier(T0, other, 1).syncthreads().store(T0, FULL);
    let report = trace.arrive(T0, other, 0).arrive(T32, other, 0).finished().report("default", usize::MAX);
    let rules: Vec<_> = report.findings.iter().map(|finding| finding.rule).collect();
    assert_eq!(rules, ["barrier-overwritten", "surplus-arrival"]);
}

/// `UMOV UR4, 0x400`, which code has if its shared variables follow the system's.
const MOVE_FIRST_ADDRESS: u128 = 0x000fe200_00000000_00000400_00047882;

#[test]
fn code_that_is_linked_at_address_0_may_use_the_first_kilobyte() {
    let enter = Event { size: 8192, ..Event::default() };
    assert_rules(Builder::new(1, 1).row(W0, Kind::BlockEnter, enter).store(T0, 1020), []);
}

#[test]
fn every_shared_operand_has_both_bounds() {
    const END: u64 = 1024 + 8192;
    let entered = || {
        let trace = Builder::new(1, 4).instructions(W0, &[MOVE_FIRST_ADDRESS]);
        let enter = Event { size: 8192, ..Event::default() };
        trace.warps(0).into_iter().fold(trace, |trace, warp| trace.row(warp, Kind::BlockEnter, enter))
    };
    let copied =
        |to| entered().mbarrier(T0, FULL, 1).arrive(T0, FULL, 32).bulk_load(T0, to, 32, FULL).wait(T0, FULL);
    let remote = |address| entered().load(T0, address).but(|row| row.kind = Kind::RemoteLoad);
    let resized = || entered().row(W0, Kind::SharedResize, Event { size: 1024, ..Event::default() });
    for (faulty, repaired) in [
        (entered().store(T0, 1020), entered().store(T0, 1024)),
        (copied(END - 16), copied(END - 32)),
        (remote(1 << 24 | A), remote(A)),
        (entered().wgmma(0, A, END - 128), entered().wgmma(0, A, END - u64::from(B_BYTES))),
        (resized().load(T0, B), resized().load(T32, B)),
    ] {
        assert_rules(faulty, ["out-of-bounds"]);
        assert_rules(repaired, []);
    }
}

#[test]
fn volatile_data_needs_order() {
    for other in [PEER, T32] {
        let stored = || Builder::new(2, 2).volatile_store(T0, GLOBAL);
        assert_rules(stored().volatile_load(other, GLOBAL), ["volatile-race"]);
        assert_rules(stored().volatile_store(other, GLOBAL), ["volatile-race"]);
        assert_rules(stored().volatile_store(other, GLOBAL + 4), []);
        let released = stored().fence(T0, GPU_SCOPE).atomic(T0, FLAG, GPU_SCOPE);
        assert_rules(released.volatile_poll(other, FLAG).volatile_load(other, GLOBAL), []);
    }
}

#[test]
fn a_flag_with_no_fence_shows_that_a_compared_word_is_data() {
    let handed_over = |trace: Builder| {
        trace.atomic(T0, FLAG, GPU_SCOPE).volatile_poll(PEER, FLAG).volatile_load(PEER, GLOBAL).compare(PEER)
    };
    let stored = || Builder::new(2, 1).volatile_store(T0, GLOBAL);
    assert_rules(handed_over(stored()), ["missing-release"]);
    assert_rules(handed_over(stored().fence(T0, BLOCK_SCOPE)), ["scope-too-narrow"]);
    assert_rules(handed_over(stored().fence(T0, GPU_SCOPE)), []);
}

#[test]
fn a_warpgroups_wait_does_not_complete_the_wgmma_of_another() {
    let second = Lanes { warp: 4, ..W0 };
    let rewritten =
        |trace: Builder| trace.wgmma(1, A, 2 * B).wgmma_wait(second).store(Lanes { mask: 1, ..second }, B);
    let issued = || Builder::new(1, 8).wgmma(0, A, B);
    assert_rules(rewritten(issued().syncthreads()), ["source-changed-in-flight"]);
    assert_rules(rewritten(issued().wgmma_wait(W0).syncthreads()), []);
}

#[test]
fn a_tile_that_is_rewritten_in_place_needs_a_fence() {
    let copied = Builder::new(1, 4).mbarrier(T0, FULL, 1).syncthreads().arrive(T0, FULL, A_BYTES);
    let scaled = copied.bulk_load(T0, A, A_BYTES, FULL).wait(W0, FULL).load(W0, A).store(W0, A);
    assert_rules(scaled.clone().wgmma(0, A, B), ["missing-proxy-fence"]);
    assert_rules(scaled.proxy_fence(W0).syncthreads().wgmma(0, A, B), []);
}

/// Four warps use a barrier for two. The third's row comes too late for the first generation, but the warp does not.
#[test]
fn a_warp_may_leave_a_barrier_in_the_place_of_one_whose_row_came_first() {
    let warp = |warp| Lanes { warp, ..W0 };
    let meet = |trace: Builder, by: Lanes| trace.named(by, Kind::BarrierSync, 1, 64);
    let start = Builder::new(1, 4).mbarrier(T0, FULL, 1).syncthreads();
    let three = [0, 1, 2].map(warp).into_iter().fold(start, meet);
    let left = three.arrive(Lanes { mask: 1, ..warp(2) }, FULL, 0);
    let report = meet(left, warp(3)).finished().report("default", usize::MAX);
    assert!(report.findings.is_empty() && report.unchecked.is_empty(), "{report:#?}");
}

#[test]
fn a_copy_does_not_release_the_stores_of_its_issuer() {
    let read = |trace: Builder| trace.bulk_load(T0, B, 16, FULL).wait(T32, FULL).load(T32, A);
    let start = || trace().mbarrier(T0, FULL, 1).syncthreads();
    assert_rules(read(start().arrive(T0, FULL, 16).store(T0, A)), ["shared-race"]);
    assert_rules(read(start().store(T0, A).arrive(T0, FULL, 16)), []);
}
