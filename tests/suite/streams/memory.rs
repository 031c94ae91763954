//! Lifetimes of allocations, and the rules that rest on them.

use warptrace_analysis::trace::host::{End, Lifetimes, Tables};
use warptrace_schema::{HostKind, Memory, Trace};

use super::script::*;
use crate::builder::T0;

const NONE: [&str; 0] = [];

#[test]
fn destroying_a_context_ends_only_its_own_allocations() {
    let destroyed =
        |context| script().event(HostKind::ContextDestroy, 0, 0, 0).but(|row| row.context = context);
    assert_eq!(destroyed(2).launch(FIRST, writes(DATA)).verdict("default"), NONE);
    assert_eq!(destroyed(2).launch(FIRST, writes(DATA + 1024)).verdict("default"), ["out-of-bounds"]);
    assert_eq!(destroyed(1).launch(FIRST, writes(DATA)).verdict("default"), ["use-after-free"]);
}

#[test]
fn an_allocation_within_another_gives_its_bytes_back() {
    let nested = script().allocation(DATA + 64, 64, Memory::Pinned, false).allocation(
        DATA + 64,
        64,
        Memory::Pinned,
        true,
    );
    let script =
        nested.launch(FIRST, writes(DATA + 64)).sync(FIRST).free(DATA).allocate(DATA, Memory::Device);
    assert_eq!(script.verdict("default"), NONE);

    let folder = script.write(usize::MAX);
    let tables = Tables::load(&Trace::open(folder.path()).unwrap(), &script.launches).unwrap();
    let lifetimes = Lifetimes::of(&tables);
    let parent_of = |parent: Option<_>| parent.map(|id| lifetimes.get(id).bytes.start);
    let all: Vec<_> = lifetimes
        .all()
        .iter()
        .map(|it| (it.bytes.start, parent_of(it.parent), it.end.map(|end| end.0)))
        .collect();
    let freed = Some(End::Freed);
    assert_eq!(
        all,
        [(DATA, None, freed), (FLAG, None, None), (DATA + 64, Some(DATA), freed), (DATA, None, None)]
    );
}

#[test]
fn an_overrun_into_freed_memory_is_an_overrun() {
    let beside = script().allocate(DATA + 1024, Memory::Device).free(DATA + 1024);
    // One instruction, whose first lane is inside and whose second is not.
    let straddling = code().then(|rows| rows.store(crate::builder::Lanes { mask: 3, ..T0 }, DATA + 1020));
    let overrun = beside.clone().launch(FIRST, straddling);
    assert_eq!(overrun.verdict("default"), ["out-of-bounds"]);
    let dangling = overrun.but_launch(|launch| launch.params = (DATA + 1024).to_le_bytes().into());
    assert_eq!(dangling.verdict("default"), ["use-after-free"]);
    assert_eq!(beside.launch(FIRST, writes(DATA + 1024)).verdict("default"), ["use-after-free"]);
}

/// The pool has made sure that the free is over, but that orders no other memory.
#[test]
fn memory_that_a_pool_hands_out_again_orders_nothing_else() {
    let on = |stream| move |script: &mut Script| script.allocations.last_mut().unwrap().stream = stream;
    let pooled = 2 * DATA;
    let reused = script()
        .allocate(pooled, Memory::Pool)
        .with(on(FIRST))
        .launch(FIRST, writes(pooled).then(|rows| rows.store(T0, DATA)))
        .allocation(pooled, 1024, Memory::Pool, true)
        .with(on(FIRST))
        .allocate(pooled, Memory::Pool)
        .with(on(SECOND));
    assert_eq!(reused.clone().launch(SECOND, writes(pooled)).verdict("default"), NONE);
    assert_eq!(reused.launch(SECOND, writes(DATA)).verdict("default"), ["stream-race"]);
}

#[test]
fn a_copy_of_unwritten_bytes_is_unwritten() {
    let read = |script: Script| {
        script.copy(FIRST, DATA, FLAG).launch(FIRST, reads(FLAG)).verdict("uninitialised-global-read")
    };
    assert_eq!(read(script()), ["uninitialised-global-read"]);
    assert_eq!(read(script().memset(FIRST, DATA)), NONE);
}

#[test]
fn a_texture_outlives_its_memory() {
    let texture =
        script().event(HostKind::TextureCreate, 0, 1, 0).but(|row| (row.address, row.size) = (DATA, 64));
    let sampling = texture.free(DATA).launch(FIRST, code().run(crate::builder::W0, TEXTURE_LOAD));
    assert_eq!(
        sampling.but_launch(|launch| launch.params = 1u64.to_le_bytes().into()).verdict("default"),
        ["use-after-free"]
    );
}
