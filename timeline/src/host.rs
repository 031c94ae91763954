//! The host's side: calls by thread, work by stream, NVTX ranges and findings.
//!
//! A trace times the host's calls and nothing on the GPU. So work is drawn over the call that submitted it, and
//! the nodes of a graph share their launch's call evenly.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use warptrace_analysis::trace::Program;
use warptrace_analysis::{Finding, short_name};
use warptrace_schema::{ApiCall, HostEvent, Memcpy, Memset, Named, Result};

use crate::tracks::{Slice, Track};

/// A row's process, and its place in that process's order.
type When = (u32, u64);

/// Something that a call put on a stream.
struct Work {
    call: When,
    stream: u64,
    /// The open NVTX ranges, if its table records them.
    nvtx: Option<String>,
    slice: Slice,
}

pub struct Host {
    calls: Vec<ApiCall>,
    work: BTreeMap<When, Work>,
    launches: FxHashMap<u32, When>,
}

fn time_of(call: &ApiCall) -> Range<u64> {
    call.start_ns..call.end_ns.max(call.start_ns)
}

impl Host {
    pub fn load(program: &Program) -> Result<Self> {
        let trace = &program.trace;
        let mut work = BTreeMap::new();
        let mut add = |(process, seq): When, call: u64, stream: u64, nvtx: Option<String>, slice: Slice| {
            work.insert(
                (process, seq),
                Work { call: (process, call), stream, nvtx, slice: slice.with("seq", seq) },
            );
        };
        let size = |[x, y, z]: [u32; 3]| format!("{x}, {y}, {z}");
        for launch in &program.launches {
            let name = &program.kernel_of(launch).name;
            let slice = Slice::new(short_name(name), 0..0)
                .with("launch", launch.id)
                .with("kernel", name)
                .with("grid", size(launch.grid()))
                .with("block", size(launch.block()))
                .with("recorded", launch.recorded)
                .with("test", &launch.test);
            add((launch.process, launch.seq), launch.call, launch.stream, Some(launch.nvtx.clone()), slice);
        }
        trace.visit(|copy: Memcpy| {
            let slice = Slice::new(format!("copy {}", copy.direction.name()), 0..0)
                .with("bytes", copy.size)
                .with("from", format!("{:#x}", copy.src_address))
                .with("to", format!("{:#x}", copy.dst_address))
                .with("test", copy.test);
            add(
                (copy.process, copy.seq),
                copy.call,
                copy.stream,
                Some(copy.nvtx).filter(|nvtx| !nvtx.is_empty()),
                slice,
            );
        })?;
        trace.visit(|set: Memset| {
            let slice = Slice::new("memset", 0..0)
                .with("address", format!("{:#x}", set.address))
                .with("test", set.test);
            add(
                (set.process, set.seq),
                set.call,
                set.stream,
                Some(set.nvtx).filter(|nvtx| !nvtx.is_empty()),
                slice,
            );
        })?;
        trace.visit(|event: HostEvent| {
            if event.stream != 0 {
                let slice =
                    Slice::new(event.kind.name(), 0..0).with("object", format!("{:#x}", event.object));
                add((event.process, event.seq), event.call, event.stream, None, slice);
            }
        })?;
        let launches =
            program.launches.iter().map(|launch| (launch.id, (launch.process, launch.seq))).collect();
        let mut host = Self { calls: trace.table()?, work, launches };
        host.calls.sort_by_key(|call| (call.process, call.seq));
        host.share_out_calls();
        Ok(host)
    }

    /// The time of a call; or, as a slice may have cut that away, the end of the one before it.
    fn time_of_call(&self, when: When) -> Range<u64> {
        let before = &self.calls[..self.calls.partition_point(|call| (call.process, call.seq) <= when)];
        match before.last().filter(|call| call.process == when.0) {
            Some(call) if call.seq == when.1 => time_of(call),
            Some(call) => time_of(call).end..time_of(call).end,
            None => 0..0,
        }
    }

    fn share_out_calls(&mut self) {
        let mut by_call = BTreeMap::<When, Vec<When>>::new();
        for (&when, work) in &self.work {
            by_call.entry(if work.call.1 == 0 { when } else { work.call }).or_default().push(when);
        }
        for (call, all) in by_call {
            let time = self.time_of_call(call);
            let share = (time.end - time.start) / all.len() as u64;
            for (when, place) in all.iter().zip(0..) {
                let start = time.start + place * share;
                self.work.entry(*when).and_modify(|work| work.slice.time = start..start + share);
            }
        }
    }

    pub fn time_of_launch(&self, id: u32) -> Option<Range<u64>> {
        Some(self.work.get(self.launches.get(&id)?)?.slice.time.clone())
    }

    /// Each finding is an instant at the work in which it first happened.
    pub fn findings(&self, findings: &[Finding]) -> Track {
        let slice = |finding: &Finding| {
            let on_host = finding
                .evidence
                .iter()
                .find_map(|evidence| Some((evidence.process.unwrap_or(0), evidence.seq?)));
            let on_host = on_host.map(|when| {
                self.work.get(&when).map_or(self.time_of_call(when), |work| work.slice.time.clone())
            });
            let time = finding
                .launch
                .and_then(|id| self.time_of_launch(id))
                .or(on_host)
                .map_or(0, |time| time.start);
            let places = finding
                .sites
                .iter()
                .map(|site| format!("{}:{}: {}", site.line.file, site.line.line, site.label));
            Slice::new(finding.rule, time..time)
                .with("number", finding.number)
                .with("message", &finding.message)
                .with("places", places.collect::<Vec<_>>().join("\n"))
                .with("help", &finding.help)
        };
        Track::of("findings", findings.iter().map(slice).collect())
    }

    /// A group of tracks for each process.
    pub fn processes(self) -> Vec<Track> {
        let mut ranges = BTreeMap::<u32, Ranges>::new();
        let mut threads = BTreeMap::<(u32, u32), Vec<Slice>>::new();
        let mut streams = BTreeMap::<(u32, u64), Vec<Slice>>::new();
        for call in self.calls {
            let slice =
                Slice::new(&call.name, time_of(&call)).with("seq", call.seq).with("result", call.result);
            threads.entry((call.process, call.thread)).or_default().push(slice);
        }
        for ((process, _), work) in self.work {
            if let Some(nvtx) = &work.nvtx {
                ranges.entry(process).or_default().add(nvtx, &work.slice.time);
            }
            streams.entry((process, work.stream)).or_default().push(work.slice);
        }
        let mut processes = BTreeMap::<u32, Vec<Track>>::new();
        for (process, ranges) in ranges {
            processes.entry(process).or_default().push(Track::of("NVTX ranges", ranges.all).nesting());
        }
        for ((process, thread), calls) in threads {
            processes
                .entry(process)
                .or_default()
                .push(Track::of(format!("thread {thread}"), calls).nesting());
        }
        for ((process, stream), work) in streams {
            processes.entry(process).or_default().push(Track::of(format!("stream {stream:#x}"), work));
        }
        processes
            .into_iter()
            .map(|(process, tracks)| Track::group(format!("process {process}"), tracks))
            .collect()
    }
}

/// A trace says in which ranges each piece of work lies. A range is drawn from its first to its last.
#[derive(Default)]
struct Ranges {
    all: Vec<Slice>,
    /// The places in `all` of those around the latest work, outermost first.
    open: Vec<usize>,
}

impl Ranges {
    fn add(&mut self, path: &str, time: &Range<u64>) {
        let names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).collect();
        let still_open =
            self.open.iter().zip(&names).take_while(|&(&place, &name)| self.all[place].name == name);
        self.open.truncate(still_open.count());
        for name in &names[self.open.len()..] {
            self.open.push(self.all.len());
            self.all.push(Slice::new(*name, time.clone()));
        }
        for &place in &self.open {
            self.all[place].time.end = self.all[place].time.end.max(time.end);
        }
    }
}
