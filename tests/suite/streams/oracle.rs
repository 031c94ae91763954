//! Random work on streams, on which the analysis must agree with an explicit graph of CUDA's rules.

use std::collections::BTreeSet;

use proptest::prelude::*;
use warptrace_schema::HostKind;

use super::script::*;
use crate::builder::{T0, W0};

#[derive(Clone, Copy, Debug)]
struct Access {
    word: u64,
    writes: bool,
}

/// What a kernel does between its two accesses.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Middle {
    Nothing,
    TriggerThenWait,
    WaitThenTrigger,
    Release,
    Acquire,
}

#[derive(Clone, Debug)]
enum Call {
    Launch {
        accesses: [Access; 2],
        middle: Middle,
        programmatic: bool,
    },
    /// Each node, and the earlier nodes that it depends on, one bit each.
    Graph {
        exec: u64,
        nodes: Vec<(Access, u8)>,
    },
    Memset {
        word: u64,
    },
    BlockingCopyToHost {
        word: u64,
    },
    WriteFlag,
    Record(u64),
    Wait(u64),
    SyncEvent(u64),
    SyncStream,
    SyncDevice,
}

type Calls = Vec<(usize, Call)>;

fn access() -> impl Strategy<Value = Access> {
    (0..6u64, any::<bool>()).prop_map(|(word, writes)| Access { word, writes })
}

fn launch(
    middles: &'static [Middle],
    programmatic: impl Strategy<Value = bool>,
) -> impl Strategy<Value = Call> {
    ([access(), access()], prop::sample::select(middles), programmatic)
        .prop_map(|(accesses, middle, programmatic)| Call::Launch { accesses, middle, programmatic })
}

fn any_call() -> impl Strategy<Value = Call> {
    use Middle::*;
    let event = || 1..3u64;
    prop_oneof![
        6 => launch(&[Nothing, TriggerThenWait, WaitThenTrigger], any::<bool>()),
        2 => (1..3u64, prop::collection::vec((access(), any::<u8>()), 1..4))
            .prop_map(|(exec, nodes)| Call::Graph { exec, nodes }),
        1 => access().prop_map(|access| Call::Memset { word: access.word }),
        1 => access().prop_map(|access| Call::BlockingCopyToHost { word: access.word }),
        3 => event().prop_map(Call::Record),
        3 => event().prop_map(Call::Wait),
        1 => event().prop_map(Call::SyncEvent),
        2 => Just(Call::SyncStream),
        1 => Just(Call::SyncDevice),
    ]
}

/// One stream of dependent launches.
fn chain() -> impl Strategy<Value = Calls> {
    use Middle::*;
    let call = launch(&[Nothing, TriggerThenWait, WaitThenTrigger], prop::bool::weighted(0.8));
    prop::collection::vec((Just(3), call), 2..6)
}

/// A signal on one stream, and then a kernel on another that acquires it, among other work.
fn with_flag() -> impl Strategy<Value = Calls> {
    let others = || prop::collection::vec((3..5usize, launch(&[Middle::Nothing], Just(false))), 0..3);
    let signal = prop_oneof![Just(Call::WriteFlag), launch(&[Middle::Release], Just(false))];
    (others(), signal, others(), launch(&[Middle::Acquire], Just(false)), others())
        .prop_map(|(a, signal, b, waiter, c)| [a, vec![(3, signal)], b, vec![(4, waiter)], c].concat())
}

/// A point in time, with all that reach it. An access has the line of its call.
#[derive(Default)]
struct Reference {
    before: Vec<BTreeSet<usize>>,
    accesses: Vec<(usize, u32, Access)>,
}

/// The points of a call that others wait for.
#[derive(Clone, Copy)]
struct Ends {
    trigger: usize,
    end: usize,
}

impl Reference {
    fn point(&mut self, after: impl IntoIterator<Item = usize>) -> usize {
        let reached = after.into_iter().flat_map(|at| self.before[at].iter().copied().chain([at])).collect();
        self.before.push(reached);
        self.before.len() - 1
    }

    fn access(&mut self, after: impl IntoIterator<Item = usize>, line: u32, access: Access) -> usize {
        let point = self.point(after);
        self.accesses.push((point, line, access));
        point
    }

    /// The pairs of lines that race. `lines` has the first line of each call.
    fn races(calls: &Calls, lines: &[u32]) -> BTreeSet<(u32, u32)> {
        let on_stream = |call: &Call| !matches!(call, Call::SyncEvent(_) | Call::SyncDevice);
        let blocks_host = |call: &Call| {
            matches!(
                call,
                Call::SyncEvent(_) | Call::SyncDevice | Call::SyncStream | Call::BlockingCopyToHost { .. }
            )
        };
        let mut this = Self::default();
        let mut ends = Vec::<Ends>::new();
        let mut signal = None;
        for (index, ((stream, call), &line)) in calls.iter().zip(lines).enumerate() {
            let earlier = &calls[..index];
            let recorded =
                |event| earlier.iter().rposition(|it| matches!(it.1, Call::Record(other) if other == event));
            let own_last = earlier.iter().rposition(|(other, call)| other == stream && on_stream(call));
            let overtaken = own_last.filter(|&at| {
                matches!((call, &calls[at].1), (Call::Launch { programmatic: true, .. }, Call::Launch { .. }))
            });
            let waits_for = |at: usize| {
                let (other, earlier) = &calls[at];
                let meets_legacy = other != stream && *stream.min(other) == 0 && *stream.max(other) <= 2;
                blocks_host(earlier)
                    || (on_stream(call) && on_stream(earlier) && meets_legacy)
                    || (on_stream(call) && own_last == Some(at) && overtaken.is_none())
                    || matches!(call, Call::SyncDevice)
                    || matches!(call, Call::Wait(event) | Call::SyncEvent(event) if recorded(*event) == Some(at))
                    || matches!((call, earlier), (Call::Graph { exec, .. }, Call::Graph { exec: same, .. }) if exec == same)
            };
            let after = (0..index).filter(|&at| waits_for(at)).map(|at| ends[at].end);
            let start = this.point(after.chain(overtaken.map(|at| ends[at].trigger)));
            let primary = overtaken.map(|at| ends[at].end);
            let mut trigger = start;
            let end = match *call {
                Call::Launch { accesses: [first, second], middle, .. } => {
                    let first = this.access([start], line, first);
                    let awaited = match middle {
                        Middle::TriggerThenWait | Middle::WaitThenTrigger => primary,
                        Middle::Acquire => signal,
                        Middle::Nothing | Middle::Release => None,
                    };
                    if middle == Middle::Release {
                        signal = Some(first);
                    } else if middle == Middle::WaitThenTrigger {
                        trigger = this.point(primary.into_iter().chain([start]));
                    }
                    let second = this.access(awaited.into_iter().chain([first]), line, second);
                    this.point(primary.into_iter().chain([second]))
                }
                Call::Graph { ref nodes, .. } => {
                    let mut points = Vec::new();
                    for (&(access, sources), line) in nodes.iter().zip(line + 1..) {
                        let after = points
                            .iter()
                            .enumerate()
                            .filter(|(at, _)| sources >> at & 1 == 1)
                            .map(|it| *it.1);
                        points.push(this.access(after.chain([start]).collect::<Vec<_>>(), line, access));
                    }
                    this.point(points)
                }
                Call::Memset { word } => this.access([start], line, Access { word, writes: true }),
                Call::BlockingCopyToHost { word } => {
                    this.access([start], line, Access { word, writes: false })
                }
                Call::WriteFlag => *signal.insert(start),
                _ => start,
            };
            ends.push(Ends { trigger, end });
        }
        let mut races = BTreeSet::new();
        for (index, &(point, line, access)) in this.accesses.iter().enumerate() {
            for &(other_point, other_line, other) in &this.accesses[..index] {
                let conflicts = access.word == other.word && (access.writes || other.writes);
                if conflicts && !this.before[point].contains(&other_point) {
                    races.insert((other_line, line));
                }
            }
        }
        races
    }
}

fn touch(code: Code, Access { word, writes }: Access) -> Code {
    code.then(|rows| if writes { rows.store(T0, DATA + 4 * word) } else { rows.load(T0, DATA + 4 * word) })
}

fn add(script: Script, stream: u64, call: &Call) -> Script {
    match *call {
        Call::Launch { accesses: [first, second], middle, programmatic } => {
            let begun = touch(code(), first);
            let halfway = match middle {
                Middle::Nothing => begun,
                Middle::TriggerThenWait => begun.run(W0, GRID_TRIGGER).run(W0, GRID_WAIT),
                Middle::WaitThenTrigger => begun.run(W0, GRID_WAIT).run(W0, GRID_TRIGGER),
                Middle::Release => begun.release(FLAG),
                Middle::Acquire => begun.acquire(FLAG),
            };
            script
                .launch(stream, touch(halfway, second))
                .but_launch(|launch| launch.programmatic = programmatic)
        }
        Call::Graph { exec, ref nodes } => {
            let handle = |index: usize| 2 * index as u64 + 2;
            let pairs = (0..nodes.len()).flat_map(|target| (0..target).map(move |source| (source, target)));
            let edges: Vec<_> = pairs
                .filter(|&(source, target)| nodes[target].1 >> source & 1 == 1)
                .map(|(source, target)| (handle(source), handle(target)))
                .collect();
            script.graph(stream, exec, Some(&edges), |script| {
                let add = |script: Script, (index, node): (usize, &(Access, u8))| {
                    script.in_node(handle(index)).launch(stream, touch(code(), node.0))
                };
                nodes.iter().enumerate().fold(script, add)
            })
        }
        Call::Memset { word } => script.memset(stream, DATA + 4 * word),
        Call::BlockingCopyToHost { word } => {
            script.copy(stream, DATA + 4 * word, PAGEABLE).but_copy(|copy| copy.is_async = false)
        }
        Call::WriteFlag => script.event(HostKind::StreamWrite, stream, FLAG, 1),
        Call::Record(event) => script.event(HostKind::EventRecord, stream, event, 0),
        Call::Wait(event) => script.event(HostKind::EventWait, stream, event, 0),
        Call::SyncEvent(event) => script.event(HostKind::EventSync, 0, event, 0),
        Call::SyncStream => script.sync(stream),
        Call::SyncDevice => script.event(HostKind::ContextSync, 0, 0, 0),
    }
}

/// Of several unordered uses of a byte in a row, only the latest is named. So every pair that is found must race, and
/// every call that races with an earlier one must be in a pair.
fn assert_agrees(calls: &Calls, file_rows: usize) -> Result<(), TestCaseError> {
    let mut lines = Vec::new();
    let script = calls.iter().fold(script(), |script, (stream, call)| {
        lines.push(script.line() + 1);
        add(script, STREAMS[*stream], call)
    });
    let races = Reference::races(calls, &lines);
    let report = script.report("default", None, file_rows);
    let found: Vec<BTreeSet<u32>> = report
        .findings
        .iter()
        .map(|finding| finding.sites.iter().map(|site| site.line.line).collect())
        .collect();
    let is_race = |lines: &BTreeSet<u32>| races.iter().any(|&(a, b)| *lines == BTreeSet::from([a, b]));
    prop_assert!(found.iter().all(is_race), "{found:?} for {races:?}");
    prop_assert!(
        races.iter().all(|(_, later)| found.iter().any(|lines| lines.last() == Some(later))),
        "{found:?} for {races:?}"
    );
    prop_assert!(report.unchecked.is_empty());
    Ok(())
}

proptest! {
    #![proptest_config(crate::seeded(120))]

    #[test]
    fn streams_events_and_graphs(calls in prop::collection::vec((0..STREAMS.len(), any_call()), 1..16)) {
        assert_agrees(&calls, usize::MAX)?;
    }

    /// Files end anywhere within the warps.
    #[test]
    fn chains_of_dependent_launches(calls in chain(), file_rows in 2..9usize) {
        assert_agrees(&calls, file_rows)?;
    }

    #[test]
    fn flags_between_launches(calls in with_flag(), file_rows in 3..20usize) {
        assert_agrees(&calls, file_rows)?;
    }
}
