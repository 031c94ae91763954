//! Times the encoder and the analysis with no GPU: `cargo bench --bench cpu [-- TRACE...]`.
//!
//! Without arguments it feeds made-up rows through the recorder's rings, and then uses the recordings in
//! `datasets/workloads` too. It needs nvcc and the Sanitizer library, which `tests/run` installs.

#[allow(dead_code)]
#[path = "../tests/suite/feed.rs"]
mod feed;

use std::path::{Path, PathBuf};
use std::time::Instant;

use feed::{BASE, Feed, compile, encode, record_feed};
use warptrace_analysis::{Options, analyze};
use warptrace_schema::{Allocation, Columns, Event, Events, Kind, Part, Patterns, Trace, TraceWriter};
use warptrace_wire::Message;
use warptrace_wire::rings::RINGS;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const KERNEL: &str = "tests/cases/async_read_before_wait.cu";
const SYMBOL: &str = "_Z14stage_and_readILb0EEvPK4int4Pi";
const INPUT: u64 = 1 << 40;
const WARPS: u32 = 8;
const TURNS: u64 = 8;

/// In each turn a warp loads from global memory, and hands the values to the next warp.
fn feed_blocks(feed: &mut Feed, blocks: u32, index: fn(u64) -> u64) {
    use Kind::*;
    feed.send(Message::Allocation(Allocation { address: INPUT, size: 1 << 32, ..Allocation::default() }));
    feed.launch(0, blocks, 32 * WARPS);
    for (block, warp) in (0..blocks).flat_map(|block| (0..WARPS).map(move |warp| (block, warp))) {
        let mut row = |kind: Kind, at: Option<&dyn Fn(u64) -> u64>| {
            let size = if kind == BlockEnter { 4 * 32 * WARPS } else { 4 * u32::from(at.is_some()) };
            let site = 16 * kind as u32;
            let event = Event { block, warp, kind, site, size, mask: u32::MAX, ..Event::default() };
            let addresses = at.map(|at| std::array::from_fn(|lane| at(lane as u64)));
            feed.write(block as usize % RINGS, &encode(&event, addresses.as_ref()));
        };
        let slot = |warp: u32, lane: u64| 0x400 + 4 * (32 * u64::from(warp % WARPS) + lane);
        row(BlockEnter, None);
        for turn in 0..TURNS {
            let first = 32 * (u64::from(block * WARPS + warp) * TURNS + turn);
            row(GlobalLoad, Some(&|lane| INPUT + 4 * index(first + lane)));
            row(SharedStore, Some(&|lane| slot(warp, lane)));
            row(BarrierSync, None);
            row(SharedLoad, Some(&|lane| slot(warp + 1, lane)));
            row(BarrierSync, None);
        }
        row(BlockExit, None);
    }
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Prints millions of events a second, for each stage that takes a trace.
fn measure(name: &str, path: &Path, recording: Option<f64>) {
    let (trace, copy) = (Trace::open(path).unwrap(), tempfile::tempdir().unwrap());
    let (writer, mut part) = (TraceWriter::create(copy.path()).unwrap(), Part::default());
    let (mut reading, mut writing, mut events, mut patterns) =
        (0.0, 0.0, Events::default(), Patterns::default());
    for info in trace.parts::<Event>().unwrap() {
        reading += seconds(|| {
            let mut batches = trace.events(info, 0..u32::MAX).unwrap();
            trace.read_columns_beside(info, &mut patterns).unwrap();
            while batches.append_to(&mut events).unwrap() {
                events.clear();
            }
        });
        trace.read_part(info, &mut part).unwrap();
        writing += seconds(|| writer.write_part(info.number, info.series, &part).unwrap());
    }
    let [alone, together] = [1, 0].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        seconds(|| drop(pool.install(|| analyze(&trace, &Options::default())).unwrap()))
    });
    let millions = trace.manifest().rows("events") as f64 / 1e6;
    let rates = [recording, Some(writing), Some(reading), Some(alone), Some(together)]
        .map(|seconds| seconds.map_or(String::new(), |seconds| format!("{:.1}", millions / seconds)));
    println!("| {name} | {millions:.2} | {} |", rates.join(" | "));
}

fn main() {
    std::env::set_current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..")).unwrap();
    println!("Millions of events a second, on {} cores\n", rayon::current_num_threads());
    println!(
        "| Trace | Events (M) | Rings to files | Write, 1 core | Read, 1 core | Analyse, 1 core | Analyse |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    let mut traces: Vec<PathBuf> =
        std::env::args().skip(1).filter(|word| word != "--bench").map(Into::into).collect();
    if traces.is_empty() {
        let cubin = compile(KERNEL.as_ref());
        let regular: fn(u64) -> u64 = |index| index;
        let random = |index: u64| {
            index.wrapping_mul(index | 0x9e37_79b9_7f4a_7c15).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 38
        };
        for (name, blocks, index) in
            [("regular", 6_000, regular), ("regular", 60_000, regular), ("random", 6_000, random)]
        {
            let folder = tempfile::tempdir().unwrap();
            let body = |feed: &mut Feed| {
                feed.kernel(&cubin, SYMBOL, BASE);
                feed_blocks(feed, blocks, index);
            };
            let recording = seconds(|| record_feed(|_| {}, folder.path(), body));
            let report = analyze(&Trace::open(folder.path()).unwrap(), &Options::default()).unwrap();
            assert!(report.findings.is_empty(), "the made-up program should be correct");
            measure(&format!("made up, {name}"), folder.path(), Some(recording));
        }
        traces.extend(std::fs::read_dir("datasets/workloads").unwrap().map(|entry| entry.unwrap().path()));
        traces.sort();
    }
    traces.iter().for_each(|path| measure(&path.display().to_string(), path, None));
}
