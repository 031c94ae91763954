//! Random work on streams, on which the analysis must agree with an explicit graph of CUDA's rules.

mod program;
mod reference;

use std::collections::BTreeSet;
use std::ops::Range;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use self::program::*;
use super::script::STREAMS;
use crate::builder::assert_same;
use crate::following::followed;

/// The streams that wait for no other, as long as the legacy stream is not used.
const INDEPENDENT_STREAMS: Range<usize> = 2..STREAMS.len();
const MAX_NODES: usize = 5;

fn word() -> impl Strategy<Value = u64> {
    0..4u64
}

fn event() -> impl Strategy<Value = Event> {
    (1..3u64).prop_map(Event)
}

fn early() -> impl Strategy<Value = Early> {
    select(&[Early::AtTrigger, Early::AtTrigger, Early::AtStart, Early::LaunchCompletion][..])
}

/// One or two accesses, perhaps a trigger and a wait, and the steps given, in any order.
fn kernel(given: Vec<Step>) -> impl Strategy<Value = Vec<Step>> {
    let access = (word(), any::<bool>()).prop_map(|(word, writes)| Step::Access(Access { word, writes }));
    (vec(access, 1..3), subsequence(&[Step::Trigger, Step::GridWait][..], 0..=2))
        .prop_map(move |(accesses, grid_steps)| [accesses, grid_steps, given.clone()].concat())
        .prop_shuffle()
}

fn launch(given: Vec<Step>, programmatic_share: f64, event_share: f64) -> impl Strategy<Value = Call> {
    (
        kernel(given),
        prop::bool::weighted(programmatic_share),
        option::weighted(event_share, (event(), early())),
    )
        .prop_map(|(steps, programmatic, event)| Call::Launch { steps, programmatic, event })
}

fn nodes(work: impl Strategy<Value = NodeWork>) -> impl Strategy<Value = Vec<Node>> {
    let edge = prop_oneof![Just(Edge::Absent), Just(Edge::Full), early().prop_map(Edge::Early)];
    vec((work, vec(edge, MAX_NODES - 1)).prop_map(|(work, edges)| Node { work, edges }), 1..=MAX_NODES)
}

fn graph() -> impl Strategy<Value = Call> {
    let plain = || {
        prop_oneof![
            5 => kernel(Vec::new()).prop_map(NodeWork::Kernel),
            1 => word().prop_map(|word| NodeWork::Memset { word }),
            1 => Just(NodeWork::Empty),
        ]
    };
    let work = prop_oneof![
        7 => plain(),
        1 => nodes(plain()).prop_map(NodeWork::Child),
        1 => event().prop_map(NodeWork::Record),
        1 => event().prop_map(NodeWork::Wait),
    ];
    // CUDA does not say which record counts where unordered nodes of one graph use the same event.
    let uses_each_event_once = |nodes: &Vec<Node>| {
        let mut used = BTreeSet::new();
        nodes.iter().all(|node| match node.work {
            NodeWork::Record(event) | NodeWork::Wait(event) => used.insert(event),
            _ => true,
        })
    };
    (1..3u64, nodes(work).prop_filter("an event is used twice", uses_each_event_once))
        .prop_map(|(exec, nodes)| Call::Graph { exec, nodes })
}

fn any_call() -> impl Strategy<Value = Call> {
    prop_oneof![
        6 => launch(Vec::new(), 0.5, 0.2),
        2 => graph(),
        1 => word().prop_map(|word| Call::Memset { word }),
        1 => word().prop_map(|word| Call::BlockingCopyToHost { word }),
        3 => event().prop_map(Call::Record),
        3 => event().prop_map(Call::Wait),
        1 => event().prop_map(Call::SyncEvent),
        2 => Just(Call::SyncStream),
        1 => Just(Call::SyncDevice),
    ]
}

/// Launches that overtake each other on their streams, and through their events.
fn dependent_launches() -> impl Strategy<Value = Program> {
    let call = prop_oneof![3 => launch(Vec::new(), 0.8, 0.5), 1 => event().prop_map(Call::Wait)];
    vec((3..STREAMS.len(), call), 2..8)
}

/// A kernel or a stream sets a flag, and another waits for it, among other work and in any order of submission. A kernel
/// between them may wait for the flag and set a second one.
fn with_flags() -> impl Strategy<Value = Program> {
    let with = |steps| launch(steps, 0.3, 0.1);
    let signal = move |flag| prop_oneof![Just(Call::WriteFlag(flag)), with(vec![Step::Release(flag)])];
    let waiter = move |flag| prop_oneof![Just(Call::WaitFlag(flag)), with(vec![Step::Acquire(flag)])];
    let relay = with(vec![Step::Acquire(Flag(0)), Step::Release(Flag(1))]);
    let through_flags = prop_oneof![
        (signal(Flag(0)), waiter(Flag(0))).prop_map(|(signal, waiter)| vec![signal, waiter]),
        (signal(Flag(0)), relay, waiter(Flag(1)))
            .prop_map(|(signal, relay, waiter)| vec![signal, relay, waiter]),
    ];
    let other = prop_oneof![
        4 => with(Vec::new()),
        1 => event().prop_map(Call::Record),
        1 => event().prop_map(Call::Wait),
    ];
    (through_flags, vec(other, 0..6), vec(INDEPENDENT_STREAMS, 8))
        .prop_map(|(flags, others, streams)| {
            streams.into_iter().zip([flags, others].concat()).collect::<Program>()
        })
        .prop_shuffle()
        .prop_filter("it never ends", |program| reference::pairs(program).is_some())
}

/// Every pair that is found must race. Of several unordered uses of a byte in a row only the latest is named, so a pair
/// that races must be found, or have a later use in the place of one of its two.
fn assert_agrees(program: &Program, file_rows: usize) -> Result<(), TestCaseError> {
    let Recording { script, lines, .. } = Recording::of(program);
    let expected = reference::pairs(program).unwrap();
    let report = script.report("default", None, file_rows);
    prop_assert!(report.unchecked.is_empty(), "{:?}", report.unchecked);
    let trace = script.write(file_rows);
    assert_same(&followed(trace.path(), trace.path(), &Default::default()).0, &report);

    let mut found = BTreeSet::new();
    for finding in &report.findings {
        let work_on = |line| lines.binary_search(&line).unwrap();
        let works: BTreeSet<usize> = finding.sites.iter().map(|site| work_on(site.line.line)).collect();
        let [first, second] = Vec::from_iter(works).try_into().expect("a finding names two");
        prop_assert!(expected.racing.contains(&(first, second)), "{first} and {second} do not race");
        found.extend([(first, second), (second, first)]);
    }
    let is_named = |kept: usize, replaced: usize| {
        found.iter().any(|&(first, second)| {
            first == kept && (second == replaced || expected.in_a_row.contains(&(replaced, second)))
        })
    };
    for &(first, second) in &expected.racing {
        prop_assert!(is_named(first, second) || is_named(second, first), "{first} and {second} race");
    }
    Ok(())
}

proptest! {
    #![proptest_config(crate::seeded(120))]

    #[test]
    fn streams_events_and_graphs(program in vec((0..STREAMS.len(), any_call()), 1..16)) {
        assert_agrees(&program, usize::MAX)?;
    }

    #[test]
    fn graphs_with_programmatic_edges_events_and_children(program in vec((INDEPENDENT_STREAMS, graph()), 1..4)) {
        assert_agrees(&program, usize::MAX)?;
    }

    /// Files end anywhere within the warps.
    #[test]
    fn chains_of_dependent_launches(program in dependent_launches(), file_rows in 2..9usize) {
        assert_agrees(&program, file_rows)?;
    }

    #[test]
    fn flags_between_launches(program in with_flags(), file_rows in 3..20usize) {
        assert_agrees(&program, file_rows)?;
    }
}
