//! Suballocations, as PyTorch's allocator makes them.

use warptrace_schema::{ARRAY_SPACE, HostKind, Memory};

use super::assumptions::assert_hides;
use super::script::*;
use crate::builder::{Lanes, T0, W0};

const NONE: [&str; 0] = [];
const OVERRUN: [&str; 1] = ["out-of-bounds"];
const POOL: u64 = 2 * DATA;
const POOL_BYTES: u64 = 2 << 20;
const NEXT: u64 = POOL + 512;

fn pool() -> Script {
    script().allocation(POOL, POOL_BYTES, Memory::Device, false).allocation(
        POOL,
        POOL_BYTES,
        Memory::Arena,
        false,
    )
}

impl Script {
    fn suballocation(self, address: u64, size: u64, freed: bool) -> Self {
        let made = self.allocation(address, size, Memory::Suballocation, freed);
        made.with(|script| script.allocations.last_mut().unwrap().stream = FIRST)
    }

    fn tensor(self, address: u64, size: u64) -> Self {
        self.suballocation(address, size, false)
    }

    fn recycle(self, address: u64, size: u64) -> Self {
        self.event(HostKind::Recycle, FIRST, 0, 0).but(|row| {
            row.address = address;
            row.size = size;
        })
    }

    fn delete(self, address: u64, size: u64) -> Self {
        self.suballocation(address, size, true).recycle(address, size)
    }

    fn passing(self, pointers: &[u64]) -> Self {
        self.but_launch(|launch| launch.params = pointers.iter().flat_map(|it| it.to_le_bytes()).collect())
    }

    fn wait_stream(self, waiter: u64, other: u64) -> Self {
        self.event(HostKind::EventRecord, other, 7, 0).event(HostKind::EventWait, waiter, 7, 0)
    }

    fn without_lines(self) -> Self {
        self.with(|script| script.sites.iter_mut().for_each(|site| site.line = 0))
    }
}

/// Two lanes, of which the second is just behind the first 512 bytes.
fn straddles() -> Code {
    code().then(|rows| rows.store(Lanes { mask: 3, ..T0 }, NEXT - 4))
}

#[test]
fn an_overrun_is_one_whatever_lies_behind() {
    let first = pool().tensor(POOL, 512);
    let neighbours =
        [first.clone(), first.clone().tensor(NEXT, 512), first.tensor(NEXT, 512).delete(NEXT, 512)];
    for script in neighbours {
        assert_eq!(script.clone().launch(FIRST, straddles()).passing(&[POOL]).verdict("default"), OVERRUN);
        assert_eq!(script.launch(FIRST, writes(NEXT - 4)).passing(&[POOL]).verdict("default"), NONE);
    }
    let padding = pool().tensor(POOL, 512).delete(POOL, 512).tensor(POOL, 100);
    assert_eq!(padding.launch(FIRST, writes(POOL + 200)).verdict("default"), OVERRUN);
}

#[test]
fn one_instruction_may_serve_two_arguments() {
    let both =
        |size| pool().tensor(POOL, 512).tensor(NEXT, size).launch(FIRST, straddles()).passing(&[POOL, NEXT]);
    assert_eq!(both(4).verdict("default"), NONE);
    assert_eq!(both(512).verdict("default"), OVERRUN);
    // The pointers come from a table in memory.
    assert_eq!(both(512).passing(&[]).verdict("default"), NONE);
}

#[test]
fn a_pointer_outlives_its_tensor() {
    let dangling = pool().tensor(POOL, 512).tensor(NEXT, 512).delete(NEXT, 512);
    assert_eq!(
        dangling.clone().launch(FIRST, reads(NEXT)).passing(&[POOL]).verdict("default"),
        ["use-after-free"]
    );
    assert_eq!(dangling.clone().copy(FIRST, NEXT, DATA).verdict("default"), ["use-after-free"]);
    assert_eq!(dangling.tensor(NEXT, 512).launch(FIRST, reads(NEXT)).verdict("default"), NONE);
}

#[test]
fn a_tensor_may_be_its_whole_segment_or_span_several() {
    let whole = pool().tensor(POOL, POOL_BYTES).delete(POOL, POOL_BYTES).tensor(POOL, 512);
    assert_eq!(whole.launch(FIRST, writes(POOL)).verdict("default"), NONE);
    let end = POOL + POOL_BYTES;
    let grown =
        pool().allocation(end, 4096, Memory::Mapped, false).allocation(end, 4096, Memory::Arena, false);
    let across = grown.tensor(end - 512, 1024).launch(FIRST, code().then(|rows| rows.store(W0, end - 64)));
    assert_eq!(across.verdict("default"), NONE);
}

#[test]
fn an_arena_ends_with_its_memory() {
    let freed = pool().tensor(POOL, 512).allocation(POOL, POOL_BYTES, Memory::Device, true);
    let plain = freed.allocation(POOL, POOL_BYTES, Memory::Device, false);
    assert_eq!(plain.launch(FIRST, writes(POOL + 4096)).verdict("default"), NONE);
    assert_eq!(pool().tensor(POOL, 512).free(DATA).free(FLAG).verdict("leak"), NONE);
}

#[test]
fn a_pool_that_is_given_up_is_plain_memory_again() {
    let given_up = pool().tensor(POOL, 512).delete(POOL, 512).allocation(0, ARRAY_SPACE, Memory::Arena, true);
    assert_eq!(given_up.launch(FIRST, straddles()).verdict("default"), NONE);
}

#[test]
fn recycled_bytes_are_unwritten_again() {
    let written = pool().tensor(POOL, 512).launch(FIRST, writes(POOL));
    let read = |script: Script| script.launch(FIRST, reads(POOL)).verdict("uninitialised-global-read");
    assert_eq!(read(written.clone()), NONE);
    assert_eq!(read(written.clone().tensor(POOL, 1024)), NONE, "it has only grown");
    assert_eq!(read(written.delete(POOL, 512).tensor(POOL, 512)), ["uninitialised-global-read"]);
}

#[test]
fn another_streams_use_must_be_over_before_the_bytes_go_back() {
    let used = pool().tensor(POOL, 512).launch(SECOND, reads(POOL));
    assert_eq!(used.clone().delete(POOL, 512).sync(SECOND).verdict("default"), ["free-while-in-use"]);
    assert_eq!(used.clone().wait_stream(FIRST, SECOND).delete(POOL, 512).verdict("default"), NONE);
    // `record_stream` has the allocator wait.
    let recorded = used.clone().suballocation(POOL, 512, true).sync(SECOND).recycle(POOL, 512);
    assert_eq!(recorded.verdict("default"), NONE);
    let reused = used.delete(POOL, 512).tensor(POOL, 512).launch(FIRST, writes(POOL));
    assert_eq!(reused.verdict("default"), ["stream-race"]);
}

#[test]
fn a_free_orders_nothing() {
    let on_legacy = pool().tensor(POOL, 512).launch(STREAMS[1], writes(DATA)).delete(POOL, 512);
    let between = on_legacy.but(|row| row.stream = LEGACY).launch(STREAMS[2], reads(DATA));
    assert_eq!(between.verdict("default"), ["stream-race"]);
}

#[test]
fn a_stream_waits_only_after_the_free() {
    let freed = pool().tensor(POOL, 512).launch(SECOND, reads(POOL)).delete(POOL, 512);
    let waited = freed.clone().wait_stream(FIRST, SECOND).launch(FIRST, writes(DATA));
    assert_hides("stream-waits-before-reuse", "free-while-in-use", waited);
    let for_another = freed.wait_stream(FIRST, LEGACY).launch(FIRST, writes(DATA));
    assert_eq!(for_another.verdict("default"), ["free-while-in-use"]);
}

#[test]
fn a_kernel_without_lines_reads_past_its_tensor() {
    let run = |code| pool().tensor(POOL, 100).launch(FIRST, code);
    assert_hides("padding-is-ignored", "out-of-bounds", run(reads(POOL + 100)).without_lines());
    assert_eq!(run(reads(POOL + 100)).verdict("default"), OVERRUN);
    assert_eq!(run(writes(POOL + 100)).without_lines().verdict("default"), OVERRUN);
    assert_eq!(run(reads(NEXT)).without_lines().verdict("default"), OVERRUN);
}

#[test]
fn an_allocator_that_could_not_be_followed_is_not_clean() {
    let unseen = script().event(HostKind::PoolUnseen, 0, 0, 0).launch(FIRST, writes(DATA));
    assert_eq!(unseen.verdict("default"), ["unknown-tensors"]);
    assert_eq!(unseen.verdict("stream-race"), NONE);
}
