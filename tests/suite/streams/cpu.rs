//! The CPU's own accesses to pinned and managed memory.

use warptrace_schema::{Direction, HostKind, Memory};

use super::assumptions::assert_hides;
use super::script::*;
use crate::builder::{GPU_SCOPE, T0, W0};

const NONE: [&str; 0] = [];
const RACE: [&str; 1] = ["stream-race"];
const SHARED: u64 = 2 * DATA;

fn with(memory: Memory) -> Script {
    script().allocate(SHARED, memory)
}

fn download() -> Script {
    with(Memory::Pinned).copy(FIRST, DATA, SHARED).but_copy(|copy| copy.direction = Direction::DeviceToHost)
}

impl Script {
    fn cpu(self, kind: HostKind, address: u64) -> Self {
        self.event(kind, 0, 0, 0).but(|row| {
            row.address = address;
            row.size = 1;
        })
    }

    fn cpu_reads(self, address: u64) -> Self {
        self.cpu(HostKind::CpuRead, address)
    }

    fn cpu_writes(self, address: u64) -> Self {
        self.cpu(HostKind::CpuWrite, address)
    }

    /// Another read from the place of the last.
    fn cpu_reads_again(self, address: u64) -> Self {
        let stack = self.events.last().unwrap().stack;
        self.cpu_reads(address).but(|row| row.stack = stack)
    }
}

#[test]
fn a_download_is_read_only_behind_a_wait_for_its_stream() {
    assert_eq!(download().cpu_reads(SHARED + 3).verdict("default"), RACE);
    assert_eq!(download().sync(SECOND).cpu_reads(SHARED).verdict("default"), RACE);
    assert_eq!(download().sync(FIRST).cpu_reads(SHARED).verdict("default"), NONE);
    assert_eq!(download().cpu_reads(SHARED + 4).verdict("default"), NONE);
}

#[test]
fn what_a_kernel_only_reads_the_cpu_may_read_too() {
    let running = with(Memory::Managed).launch(FIRST, reads(SHARED));
    assert_eq!(running.clone().cpu_reads(SHARED).verdict("default"), NONE);
    assert_eq!(running.cpu_writes(SHARED).verdict("default"), RACE);
}

#[test]
fn an_access_orders_nothing_and_races_with_no_later_work() {
    let touched = with(Memory::Managed).launch(FIRST, writes(DATA)).cpu_writes(SHARED);
    assert_eq!(touched.clone().launch(SECOND, reads(SHARED)).verdict("default"), NONE);
    assert_eq!(touched.launch(SECOND, reads(DATA)).verdict("default"), RACE);
}

#[test]
fn a_copy_within_the_host_is_over_when_its_call_returns() {
    let copied = download().but_copy(|copy| copy.direction = Direction::HostToHost);
    assert_eq!(copied.cpu_reads(SHARED).verdict("default"), NONE);
}

#[test]
fn a_finding_without_a_launch_has_its_copys_test() {
    let early = download().but_copy(|copy| copy.test = "test_a.py::test_b".into()).cpu_reads(SHARED);
    assert_eq!(early.report("default", None, usize::MAX).findings[0].tests, ["test_a.py::test_b"]);
}

#[test]
fn a_loop_reads_one_word_of_a_download() {
    let twice = download().cpu_reads(SHARED).cpu_reads_again(SHARED);
    assert_eq!(twice.verdict("default"), RACE);
    assert_hides("flag-with-cpu", "stream-race", twice.cpu_reads_again(SHARED));
}

#[test]
fn a_kernels_flag_must_be_fenced_and_then_read() {
    let flag = SHARED + 64;
    let signalled = |payload: Code| with(Memory::Managed).launch(FIRST, payload.volatile_store(flag));
    let fenced = signalled(writes(SHARED).then(|rows| rows.fence(W0, GPU_SCOPE)));
    assert_hides("flag-with-cpu", "stream-race", fenced.clone().cpu_reads(flag).cpu_reads(SHARED));
    assert_eq!(fenced.cpu_reads(SHARED).cpu_reads(flag).verdict("default"), RACE);
    assert_eq!(signalled(writes(SHARED)).cpu_reads(flag).cpu_reads(SHARED).verdict("default"), RACE);
}

#[test]
fn a_streams_write_covers_only_what_is_before_it() {
    let signalled = download().event(HostKind::StreamWrite, FIRST, SHARED + 64, 1);
    assert_hides("flag-with-cpu", "stream-race", signalled.clone().cpu_reads(SHARED));
    let later = signalled.launch(FIRST, code().then(|rows| rows.store(T0, SHARED + 8)));
    assert_eq!(later.cpu_reads(SHARED + 8).verdict("default"), RACE);
}

#[test]
fn managed_memory_is_read_right_after_a_blocking_transfer() {
    let copied = with(Memory::Managed).copy(FIRST, DATA, SHARED);
    assert_eq!(copied.clone().cpu_reads(SHARED).verdict("default"), RACE);
    let blocking = copied.but_copy(|copy| copy.is_async = false);
    assert_hides("managed-transfer-blocks", "stream-race", blocking.cpu_reads(SHARED));
    let set = with(Memory::Managed).memset(FIRST, SHARED).with(|script| script.memsets[0].is_async = false);
    assert_hides("managed-transfer-blocks", "stream-race", set.cpu_reads(SHARED));
}

#[test]
fn pages_that_were_left_open_are_counted() {
    let open = download().event(HostKind::CpuUnwatched, 0, 0, 0);
    let report = open.report("default", None, usize::MAX);
    assert!(report.complete && report.assumed[0].assumption == "unwatched-cpu-is-ordered", "{report:#?}");
    let strict = open.report("default", Some("unwatched-cpu-is-ordered"), usize::MAX);
    assert_eq!(strict.unchecked[0].kind, "unwatched-cpu");
}
