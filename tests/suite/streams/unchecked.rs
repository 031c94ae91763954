//! Reaches each kind of the host's work that cannot be checked, beside a twin that can.

use warptrace_analysis::Options;
use warptrace_schema::{HostKind, Memory, wait};

use super::script::*;
use crate::builder::{T0, W0};
use crate::following::followed;

const NONE: [&str; 0] = [];

#[test]
fn memory_with_no_allocation() {
    assert_eq!(script().launch(FIRST, reads(2 * DATA)).verdict("default"), ["unknown-memory"]);
}

#[test]
fn a_wait_for_the_cpu_matters_only_where_work_conflicts() {
    for kind in [HostKind::StreamWait, HostKind::SemaphoreWait] {
        let waiting = script()
            .launch(FIRST, writes(DATA))
            .event(kind, SECOND, FLAG, 1)
            .but(|row| row.flags = wait::EQUAL);
        assert_eq!(waiting.clone().launch(SECOND, reads(DATA)).verdict("default"), ["unmatched-stream-wait"]);
        assert_eq!(waiting.clone().launch(SECOND, reads(DATA + 4)).verdict("default"), NONE);
        // Both are behind the wait, so it cannot be what orders them.
        let forked =
            waiting.event(HostKind::EventRecord, SECOND, 1, 0).event(HostKind::EventWait, FIRST, 1, 0);
        let both = forked.launch(FIRST, writes(DATA + 4)).launch(SECOND, reads(DATA + 4));
        assert_eq!(both.verdict("default"), ["stream-race"]);
    }
}

#[test]
fn a_graph_with_no_known_edges() {
    let nodes =
        |script: Script| script.in_node(2).launch(FIRST, writes(DATA)).in_node(4).launch(FIRST, reads(DATA));
    assert_eq!(script().graph(FIRST, 1, None, nodes).verdict("default"), ["unknown-graph"]);
    assert_eq!(script().graph(FIRST, 1, Some(&[(2, 4)]), nodes).verdict("default"), NONE);
    assert_eq!(script().graph(FIRST, 1, Some(&[]), nodes).verdict("default"), ["stream-race"]);
}

#[test]
fn memsets_in_the_two_branches_of_a_conditional_node() {
    const CONDITIONAL: u64 = 13;
    let nodes = |script: Script| {
        let branch = script.in_node(2).event(HostKind::GraphNode, FIRST, 0, CONDITIONAL);
        branch.in_node(4).memset(FIRST, DATA).in_node(6).memset(FIRST, DATA)
    };
    let edges = [(3, 4), (3, 6), (4, 2), (6, 2)];
    assert_eq!(script().graph(FIRST, 1, Some(&edges), nodes).verdict("default"), ["unknown-graph"]);
}

#[test]
fn copies_whose_bytes_or_order_are_not_known() {
    let copy = script().copy(FIRST, DATA, FLAG);
    let slices = copy.clone().but_copy(|copy| (copy.width, copy.height, copy.depth) = (4, 1, 2));
    assert_eq!(slices.verdict("default"), ["unknown-copy"]);
    assert_eq!(copy.clone().but_copy(|copy| copy.dst_address = 0).verdict("default"), ["unknown-copy"]);
    let batch = copy.with(|script| script.calls.last_mut().unwrap().name = "cudaMemcpyBatchAsync".into());
    assert_eq!(batch.verdict("default"), ["unknown-copy"]);
    assert_eq!(batch.but_copy(|copy| copy.source_order = 1).verdict("default"), NONE);
}

#[test]
fn a_memset_with_too_many_rows() {
    let of_rows = |rows| {
        let large = script().allocation(2 * DATA, 1 << 30, Memory::Device, false).memset(FIRST, 2 * DATA);
        large
            .with(|script| (script.memsets[0].height, script.memsets[0].pitch) = (rows, 8))
            .verdict("default")
    };
    assert_eq!(of_rows(1 << 22), NONE);
    assert_eq!(of_rows((1 << 22) + 1), ["too-many-rows"]);
}

#[test]
fn a_texture_or_constant_that_cannot_be_identified() {
    let texture =
        script().event(HostKind::TextureCreate, 0, 1, 0).but(|row| (row.address, row.size) = (DATA, 64));
    let sampling = texture.launch(FIRST, code().run(W0, TEXTURE_LOAD));
    assert_eq!(sampling.clone().memset(SECOND, DATA).verdict("default"), ["unknown-texture-or-constant"]);
    assert_eq!(sampling.clone().memset(SECOND, FLAG).verdict("default"), NONE);
    assert_eq!(sampling.verdict("uninitialised-global-read"), ["uninitialised-texture"]);

    let upload = script().copy(SECOND, DATA, 2 * DATA).launch(FIRST, code().run(W0, CONSTANT_LOAD));
    assert_eq!(upload.verdict("default"), ["unknown-texture-or-constant"]);
    let listed = upload.event(HostKind::Constant, 0, 0, 0).but(|row| (row.address, row.size) = (2 * DATA, 4));
    assert_eq!(listed.verdict("default"), ["stream-race"]);
}

#[test]
fn writes_through_a_surface() {
    assert_eq!(script().launch(FIRST, code().run(W0, SURFACE_STORE)).verdict("default"), ["surface-writes"]);
}

#[test]
fn one_launch_with_two_views_of_its_memory() {
    let map = |script: Script, address| {
        script
            .allocate(address, Memory::Mapped)
            .with(|script| script.allocations.last_mut().unwrap().backing = 1)
    };
    let mapped = map(map(script(), 2 * DATA), 3 * DATA);
    let through =
        |address| mapped.clone().launch(FIRST, writes(2 * DATA).then(|rows| rows.load(T0, address)));
    assert_eq!(through(3 * DATA).verdict("default"), ["aliased-mappings"]);
    assert_eq!(through(3 * DATA + 4).verdict("default"), NONE);
}

#[test]
fn events_are_kept_until_the_host_has_waited_for_them() {
    let follow = |seen: &Script, whole: &Script| {
        let (report, gone) = followed(seen.write(1).path(), whole.write(1).path(), &Options::default());
        let unchecked = Vec::from_iter(report.unchecked.iter().map(|item| item.kind));
        (crate::rules_of(&report), unchecked, !gone.is_empty())
    };
    let first = script().launch(FIRST, writes(DATA));
    let racing = first.clone().launch(SECOND, reads(DATA));
    assert_eq!(follow(&racing, &racing), (vec!["stream-race"], vec![], false));
    let late = racing.sync(FIRST).sync(SECOND);
    assert_eq!(follow(&late, &late), (vec!["stream-race"], vec![], false));
    let awaited = first.sync(FIRST).launch(SECOND, reads(DATA));
    assert_eq!(follow(&awaited, &awaited), (vec![], vec![], true));

    // A row that comes out of turn, here one that takes the wait back, must not end in a clean report.
    let changed = awaited.clone().with(|script| _ = script.events.pop());
    assert_eq!(follow(&awaited, &changed).1, ["events-not-kept"]);
}
