//! Random work on streams, on which the analysis must agree with an explicit graph of CUDA's rules.

use std::collections::BTreeSet;

use proptest::prelude::*;
use warptrace_schema::*;

use crate::builder::{Builder, GLOBAL, T0, write_events};

/// The legacy default stream, two blocking ones, and two that are not.
const STREAMS: [u64; 5] = [10, 11, 12, 13, 14];
const LEGACY: usize = 0;

#[derive(Clone, Copy, Debug)]
enum Call {
    Launch { word: u64, writes: bool },
    Memset { word: u64 },
    BlockingCopyToHost { word: u64 },
    Record(u64),
    Wait(u64),
    SyncEvent(u64),
    SyncStream,
    SyncDevice,
}

fn calls() -> impl Strategy<Value = Vec<(usize, Call)>> {
    let (word, event) = (|| 0..4u64, || 1..3u64);
    let call = prop_oneof![
        4 => (word(), any::<bool>()).prop_map(|(word, writes)| Call::Launch { word, writes }),
        1 => word().prop_map(|word| Call::Memset { word }),
        1 => word().prop_map(|word| Call::BlockingCopyToHost { word }),
        3 => event().prop_map(Call::Record),
        3 => event().prop_map(Call::Wait),
        1 => event().prop_map(Call::SyncEvent),
        2 => Just(Call::SyncStream),
        1 => Just(Call::SyncDevice),
    ];
    prop::collection::vec((0..STREAMS.len(), call), 1..20)
}

/// The pairs of calls that race.
fn reference(calls: &[(usize, Call)]) -> BTreeSet<(usize, usize)> {
    let on_stream = |call: Call| !matches!(call, Call::SyncEvent(_) | Call::SyncDevice);
    let blocks_host = |call: Call| {
        matches!(
            call,
            Call::SyncEvent(_) | Call::SyncDevice | Call::SyncStream | Call::BlockingCopyToHost { .. }
        )
    };
    let mut before: Vec<BTreeSet<usize>> = Vec::new();
    for (index, &(stream, call)) in calls.iter().enumerate() {
        let recorded = |event| {
            calls[..index]
                .iter()
                .rposition(|earlier| matches!(earlier.1, Call::Record(other) if other == event))
        };
        let edges = calls[..index].iter().enumerate().filter(|&(at, &(other, earlier))| {
            let streams_meet = stream == other || (stream.min(other) == LEGACY && stream.max(other) <= 2);
            blocks_host(earlier)
                || (on_stream(call) && on_stream(earlier) && streams_meet)
                || matches!(call, Call::SyncDevice)
                || matches!(call, Call::Wait(event) | Call::SyncEvent(event) if recorded(event) == Some(at))
        });
        before.push(edges.flat_map(|(at, _)| before[at].iter().copied().chain([at])).collect());
    }
    let touch = |index: usize| match calls[index].1 {
        Call::Launch { word, writes } => Some((word, writes)),
        Call::Memset { word } => Some((word, true)),
        Call::BlockingCopyToHost { word } => Some((word, false)),
        _ => None,
    };
    let pairs = (0..calls.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    pairs
        .filter(|&(a, b)| {
            !before[b].contains(&a) && touch(a).zip(touch(b)).is_some_and(|(a, b)| a.0 == b.0 && (a.1 || b.1))
        })
        .collect()
}

/// The calls that findings name. Call `n` is made from line `n` of a file, and launches a kernel of its own.
fn found(calls: &[(usize, Call)]) -> BTreeSet<usize> {
    let (folder, one_warp) = (tempfile::tempdir().unwrap(), Builder::new(1, 1));
    let host = |seq, kind, stream, object, value| HostEvent {
        seq,
        kind,
        context: 1,
        stream,
        object,
        value,
        ..HostEvent::default()
    };
    let mut events = vec![host(1, HostKind::StreamLegacy, STREAMS[LEGACY], 0, 0)];
    events.extend(
        (1..STREAMS.len())
            .map(|index| host(2, HostKind::StreamCreate, STREAMS[index], 1, u64::from(index > 2))),
    );
    let (mut launches, mut memsets, mut memcpys, mut rows, mut sites) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (&(stream, call), stack) in calls.iter().zip(1u32..) {
        let (seq, stream, context) = (u64::from(stack) + 10, STREAMS[stream], 1);
        match call {
            Call::Launch { word, writes } => {
                let (id, kernel) = (launches.len() as u32, one_warp.clone());
                let kernel = if writes {
                    kernel.store(T0, GLOBAL + 4 * word)
                } else {
                    kernel.load(T0, GLOBAL + 4 * word)
                }
                .finished();
                rows.extend(kernel.rows.iter().map(|row| Event {
                    launch: id,
                    site: stack,
                    pattern: 0,
                    ..*row
                }));
                sites.push(Site { id: stack, file: "kernel.cu".into(), line: stack, ..Site::default() });
                launches.push(Launch { id, seq, stack, context, stream, ..kernel.launch });
            }
            Call::Memset { word } => {
                let shape = Memset {
                    address: GLOBAL + 4 * word,
                    width: 4,
                    height: 1,
                    element_size: 1,
                    is_async: true,
                    ..Memset::default()
                };
                memsets.push(Memset { seq, stack, context, stream, ..shape });
            }
            Call::BlockingCopyToHost { word } => {
                let shape = Memcpy {
                    src_address: GLOBAL + 4 * word,
                    dst_address: 4096,
                    size: 4,
                    ..Memcpy::default()
                };
                memcpys.push(Memcpy {
                    seq,
                    stack,
                    context,
                    stream,
                    direction: Direction::DeviceToHost,
                    ..shape
                });
            }
            Call::Record(event) => events.push(host(seq, HostKind::EventRecord, stream, event, 0)),
            Call::Wait(event) => events.push(host(seq, HostKind::EventWait, stream, event, 0)),
            Call::SyncEvent(event) => events.push(host(seq, HostKind::EventSync, 0, event, 0)),
            Call::SyncStream => events.push(host(seq, HostKind::StreamSync, stream, 0, 0)),
            Call::SyncDevice => events.push(host(seq, HostKind::ContextSync, 0, 0, 0)),
        }
    }
    let frames: Vec<Frame> = (1..=calls.len() as u32)
        .map(|stack| Frame { stack, file: "host.cu".into(), line: stack, ..Frame::default() })
        .collect();
    let writer = TraceWriter::create(folder.path()).unwrap();
    write_events(&writer, &launches, &rows, &[], &[], 6);
    writer.write_table(&[Allocation { address: GLOBAL, size: 64, ..Allocation::default() }]).unwrap();
    writer
        .write_table(&[one_warp.code().0])
        .and(writer.write_table(&sites))
        .and(writer.write_table(&frames))
        .unwrap();
    writer
        .write_table(&launches)
        .and(writer.write_table(&memsets))
        .and(writer.write_table(&memcpys))
        .and(writer.write_table(&events))
        .unwrap();
    writer.finish(Provenance { library: FULL_LIBRARY, ..Provenance::default() }).unwrap();
    let report = crate::analyze(folder.path(), "default").unwrap();
    report
        .findings
        .iter()
        .flat_map(|finding| &finding.sites)
        .map(|site| site.line.line as usize - 1)
        .collect()
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    /// Of several unordered uses of a byte in a row, only the latest is named.
    #[test]
    fn streams_agree_with_the_reference(calls in calls()) {
        let (found, races) = (found(&calls), reference(&calls));
        prop_assert!(races.iter().all(|(_, later)| found.contains(later)), "{found:?} for {races:?}");
        prop_assert!(found.iter().all(|call| races.iter().any(|(a, b)| call == a || call == b)), "{found:?} for {races:?}");
    }
}
