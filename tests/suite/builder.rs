//! Writes synthetic traces, a row at a time in the order in which they ran.
//!
//! Each warp gets straight-line code of its own, with one site for each row. A site's line is its id.

use std::collections::BTreeMap;
use std::path::Path;

use warptrace_analysis::{Options, Report};
use warptrace_schema::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lanes {
    pub block: u32,
    pub warp: u32,
    pub mask: u32,
}

pub const W0: Lanes = Lanes { block: 0, warp: 0, mask: u32::MAX };
pub const W1: Lanes = Lanes { warp: 1, ..W0 };
pub const T0: Lanes = Lanes { mask: 1, ..W0 };
pub const T1: Lanes = Lanes { mask: 2, ..W0 };
pub const T32: Lanes = Lanes { mask: 1, ..W1 };

impl Lanes {
    pub const fn of_block(self, block: u32) -> Self {
        Self { block, ..self }
    }
}

/// Addresses from here on are global, and those below it shared.
pub const GLOBAL: u64 = 1 << 40;
pub const GPU_SCOPE: u32 = 3;
pub const BLOCK_SCOPE: u32 = 1;

const REGION: usize = 512;
const NOP: u128 = 0x000fe400_00000000_00000000_00007918;
const MEMBAR_BLOCK: u128 = 0x000fec00_00000000_00000000_00007992;
pub const MEMBAR_GPU: u128 = 0x000fec00_00002000_00000000_00007992;
const INVALIDATE_CACHE: u128 = 0x000fe800_02000000_00000000_ff00798f;
const REDUCE: u128 = 0x000fe200_0c10e188_00000005_0200798e;
const BULK_COMMIT: u128 = 0x0007e200_00000000_00000000_000079b7;
/// An init from UR34 and UR35, and an arrival that expects R6 bytes.
const INIT: u128 = 0x000ea200_08000100_00000022_093f75b2;
const ARRIVE_EXPECT: u128 = 0x000be200_08000409_00000006_ffff79a7;

fn set_uniform(register: u128, value: u32) -> u128 {
    0x000fe200_00000000_00000000_00007882 | register << 16 | u128::from(value) << 32
}

fn set_r6(value: u32) -> u128 {
    0x000fe200_00000f00_00000000_00067802 | u128::from(value) << 32
}

/// A launch with its events in the order in which they ran.
#[derive(Clone)]
pub struct Builder {
    pub launch: Launch,
    pub rows: Vec<Event>,
    pub patterns: Vec<Pattern>,
    pub boxes: Vec<TensorBox>,
    code: BTreeMap<(u32, u32), Vec<u128>>,
    /// By block and barrier: its count, and the arrivals so far.
    mbarriers: BTreeMap<(u32, u64), (u32, u32)>,
    exited: BTreeMap<(u32, u32), u32>,
    ending: Ending,
    /// The source file of every site.
    pub file: String,
    /// Whether sites have lines.
    pub has_lines: bool,
    pub arch: u32,
}

/// One block of two warps.
pub fn trace() -> Builder {
    Builder::new(1, 2)
}

impl Builder {
    pub fn new(blocks: u32, warps: u32) -> Self {
        let launch = Launch { seq: 1000, ..crate::feed::linear_launch(blocks, 32 * warps) };
        let (code, mbarriers, exited) = Default::default();
        Self {
            launch,
            rows: Vec::new(),
            patterns: Vec::new(),
            boxes: Vec::new(),
            code,
            mbarriers,
            exited,
            ending: Ending::default(),
            file: "test.cu".into(),
            has_lines: true,
            arch: 90,
        }
    }

    pub fn clustered(mut self) -> Self {
        self.launch.cluster_x = self.launch.grid_x;
        self
    }

    /// Says in which NVTX range and pytest test the launch is made.
    pub fn within(mut self, nvtx: &str, test: &str) -> Self {
        (self.launch.nvtx, self.launch.test) = (nvtx.into(), test.into());
        self
    }

    /// Ends the trace here, as `--timeout` does.
    pub fn stopped(mut self) -> Self {
        self.ending = Ending::Timeout;
        self
    }

    pub fn live(&self, block: u32, warp: u32) -> Lanes {
        Lanes { block, warp, mask: !self.exited.get(&(block, warp)).copied().unwrap_or(0) }
    }

    pub fn warps(&self, block: u32) -> Vec<Lanes> {
        (0..self.launch.block_x / 32)
            .map(|warp| self.live(block, warp))
            .filter(|lanes| lanes.mask != 0)
            .collect()
    }

    pub fn instructions(mut self, by: Lanes, words: &[u128]) -> Self {
        self.code.entry((by.block, by.warp)).or_default().extend(words);
        self
    }

    pub fn row_at(self, by: Lanes, instruction: u128, event: Event) -> Self {
        let mut this = self.instructions(by, &[instruction]);
        let region = (by.block * this.launch.block_x / 32 + by.warp) as usize;
        let site = (region * REGION + this.code[&(by.block, by.warp)].len() - 1) as u32;
        this.rows.push(Event { block: by.block, warp: by.warp, mask: by.mask, site, ..event });
        this
    }

    pub fn row(self, by: Lanes, kind: Kind, event: Event) -> Self {
        self.row_at(by, NOP, Event { kind, ..event })
    }

    /// An operand in which lane `l` is at `address` + `offset(l)`.
    pub fn operand(&mut self, by: Lanes, address: u64, size: u32, offset: impl Fn(usize) -> u64) -> Event {
        let (first, mut pattern) = (offset(by.mask.trailing_zeros() as usize), Pattern::default());
        lanes(by.mask).for_each(|lane| pattern.offsets[lane] = offset(lane) as i64 - first as i64);
        pattern.id = self.patterns.len() as u32 + 1;
        self.patterns.push(pattern);
        Event { address: address + first, pattern: self.patterns.len() as u32, size, ..Event::default() }
    }

    /// An access of four bytes for each lane, side by side from `address`. A store's values are its own.
    fn access(mut self, by: Lanes, kinds: [Kind; 2], address: u64, flags: u32) -> Self {
        let lead = u64::from(by.mask.trailing_zeros());
        let operand = self.operand(by, address, 4, |lane| 4 * (lane as u64 - lead));
        let value = if matches!(kinds[0], Kind::SharedStore) { self.rows.len() as u32 + 1 } else { 0 };
        self.row(by, kinds[usize::from(address >= GLOBAL)], Event { flags, value, ..operand })
    }

    pub fn load(self, by: Lanes, address: u64) -> Self {
        self.access(by, [Kind::SharedLoad, Kind::GlobalLoad], address, 0)
    }

    pub fn store(self, by: Lanes, address: u64) -> Self {
        self.access(by, [Kind::SharedStore, Kind::GlobalStore], address, 0)
    }

    pub fn atomic(self, by: Lanes, address: u64, scope: u32) -> Self {
        self.access(by, [Kind::SharedAtomic, Kind::GlobalAtomic], address, scope)
    }

    /// A global atomic whose result is not used. All of them have one source line.
    pub fn reduction(mut self, by: Lanes, address: u64) -> Self {
        let operand = self.operand(by, address, 4, |lane| 4 * lane as u64);
        self.row_at(by, REDUCE, Event { kind: Kind::GlobalAtomic, flags: GPU_SCOPE, ..operand })
    }

    /// Changes the last row.
    pub fn but(mut self, change: impl FnOnce(&mut Event)) -> Self {
        change(self.rows.last_mut().unwrap());
        self
    }

    /// A row that means nothing, but marks a moment.
    pub fn tick(self, by: Lanes) -> Self {
        self.row(by, Kind::Prefetch, Event::default())
    }

    /// A fence by all of a warp's live lanes.
    pub fn fence(self, by: Lanes, scope: u32) -> Self {
        let all = self.live(by.block, by.warp);
        self.tick(all)
            .instructions(
                by,
                if scope == GPU_SCOPE { &[MEMBAR_GPU, INVALIDATE_CACHE] } else { &[MEMBAR_BLOCK] },
            )
            .tick(all)
    }

    pub fn syncwarp(self, by: Lanes) -> Self {
        self.row(by, Kind::Syncwarp, Event { value: by.mask, ..Event::default() })
    }

    pub fn syncthreads(self) -> Self {
        self.syncthreads_in(0)
    }

    pub fn syncthreads_in(self, block: u32) -> Self {
        self.warps(block)
            .into_iter()
            .fold(self, |this, warp| this.row(warp, Kind::BarrierSync, Event::default()))
    }

    pub fn named(self, by: Lanes, kind: Kind, barrier: u32, threads: u32) -> Self {
        self.row(by, kind, Event { barrier, value: threads, ..Event::default() })
    }

    pub fn exit(mut self, by: Lanes) -> Self {
        *self.exited.entry((by.block, by.warp)).or_default() |= by.mask;
        self.row(by, Kind::BlockExit, Event::default())
    }

    pub fn cluster_sync(self) -> Self {
        let warps: Vec<Lanes> = (0..self.launch.grid_x).flat_map(|block| self.warps(block)).collect();
        let fenced =
            warps.into_iter().fold(self, |this, warp| this.tick(warp).instructions(warp, &[MEMBAR_GPU]));
        fenced.relaxed_cluster_sync()
    }

    /// The same with no fence before the arrivals.
    pub fn relaxed_cluster_sync(self) -> Self {
        let warps: Vec<Lanes> = (0..self.launch.grid_x).flat_map(|block| self.warps(block)).collect();
        let steps = [Kind::ClusterArrive, Kind::ClusterWaitEnter, Kind::ClusterWait].into_iter();
        steps
            .flat_map(|kind| warps.iter().map(move |&warp| (warp, kind)))
            .fold(self, |this, (warp, kind)| this.row(warp, kind, Event::default()))
    }

    /// `cp.async` of four bytes for each lane, from a source of its own.
    pub fn copy(self, by: Lanes, address: u64) -> Self {
        let source = 2 * GLOBAL + 4096 * self.rows.len() as u64;
        self.access(by, [Kind::CopyAsync; 2], address, 0)
            .but(|row| (row.address2, row.pattern2) = (source, row.pattern))
    }

    pub fn commit(self, by: Lanes) -> Self {
        self.row(by, Kind::PipelineCommit, Event::default())
    }

    pub fn wait_group(self, by: Lanes, pending: u32) -> Self {
        self.row(by, Kind::PipelineWait, Event { value: pending, ..Event::default() })
    }

    pub fn mbarrier(mut self, by: Lanes, address: u64, count: u32) -> Self {
        self.mbarriers.insert((by.block, address), (count, 0));
        let negated = (1 << 20) - count;
        let state = [set_uniform(34, negated << 1), set_uniform(35, negated << 11)];
        self.instructions(by, &state).row_at(
            by,
            INIT,
            Event { kind: Kind::MbarrierInit, address, size: 8, ..Event::default() },
        )
    }

    fn on_mbarrier(&self, by: Lanes, kind: Kind, address: u64) -> Event {
        let (count, arrivals) = self.mbarriers.get(&(by.block, address)).copied().unwrap_or((1, 0));
        let flags = flags::PARITY_KNOWN | if arrivals / count % 2 == 1 { flags::PARITY_ODD } else { 0 };
        Event {
            kind,
            address,
            size: 8,
            flags,
            value: u32::from(kind == Kind::MbarrierArrive),
            ..Event::default()
        }
    }

    /// One arrival for each lane, which expects `bytes` unless that is 0.
    pub fn arrive(mut self, by: Lanes, address: u64, bytes: u32) -> Self {
        let event = self.on_mbarrier(by, Kind::MbarrierArrive, address);
        self.mbarriers.entry((by.block, address)).or_insert((1, 0)).1 += by.mask.count_ones();
        if bytes == 0 {
            self.row_at(by, NOP, event)
        } else {
            self.instructions(by, &[set_r6(bytes)]).row_at(by, ARRIVE_EXPECT, event)
        }
    }

    /// A wait that passes on the last phase that has all its arrivals.
    pub fn wait(self, by: Lanes, address: u64) -> Self {
        let event = self.on_mbarrier(by, Kind::MbarrierWait, address);
        self.row_at(by, NOP, event)
    }

    pub fn wait_in_vain(self, by: Lanes, address: u64) -> Self {
        self.wait(by, address).but(|row| row.kind = Kind::MbarrierWaitFailed)
    }

    pub fn bulk_load(self, by: Lanes, address: u64, size: u32, barrier: u64) -> Self {
        self.row(
            by,
            Kind::BulkLoad,
            Event { address, size, address2: 3 * GLOBAL, barrier: barrier as u32, ..Event::default() },
        )
    }

    /// A bulk store, and its commit.
    pub fn bulk_store(self, by: Lanes, from: u64, size: u32) -> Self {
        let address = 4 * GLOBAL + 4096 * self.rows.len() as u64;
        self.row(by, Kind::BulkStore, Event { address, size, address2: from, ..Event::default() })
            .instructions(by, &[BULK_COMMIT])
    }

    pub fn proxy_fence(self, by: Lanes) -> Self {
        self.row(by, Kind::ProxyFence, Event::default())
    }

    /// Lets every thread that is left exit, unless the program was stopped.
    pub fn finished(self) -> Self {
        let warps: Vec<Lanes> = (0..self.launch.grid_x).flat_map(|block| self.warps(block)).collect();
        if self.ending == Ending::Timeout { self } else { warps.into_iter().fold(self, Self::exit) }
    }

    /// The kernel, and its sites. Whole-block barriers share one line.
    pub fn code(&self) -> (Kernel, Vec<Site>) {
        let mut words = vec![NOP; REGION * (self.launch.grid_x * self.launch.block_x / 32) as usize];
        for (&(block, warp), code) in &self.code {
            words[REGION * (block * self.launch.block_x / 32 + warp) as usize..][..code.len()]
                .copy_from_slice(code);
        }
        let code = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let sites = self.rows.iter().map(|row| {
            let line = if !self.has_lines {
                0
            } else if (row.kind, row.value) == (Kind::BarrierSync, 0) {
                u32::MAX
            } else if words[row.site as usize] == REDUCE {
                u32::MAX - 1
            } else {
                row.site + 1
            };
            (
                row.site,
                Site {
                    id: row.site,
                    offset: 16 * row.site,
                    file: self.file.clone(),
                    line,
                    ..Site::default()
                },
            )
        });
        let kernel =
            Kernel { name: "kernel".into(), entry: true, arch: self.arch, code, ..Kernel::default() };
        (kernel, sites.collect::<BTreeMap<_, _>>().into_values().collect())
    }

    /// The rows with their tickets, and an order on those that the recorder would give one.
    pub fn stamped(&self) -> Vec<Event> {
        let fences = self.code.values().flatten().any(|word| word & 0xfff == MEMBAR_GPU & 0xfff);
        let mut ticket = 1;
        let stamp = |(row, order): (&Event, u32)| {
            ticket += u64::from(
                row.kind == Kind::GlobalAtomic
                    || (row.kind == Kind::GlobalStore && row.flags & flags::SCOPE != 0),
            );
            Event {
                order: if fences || row.needs_order() { order } else { 0 },
                ticket: if fences { ticket } else { 0 },
                ..*row
            }
        };
        self.rows.iter().zip(1..).map(stamp).collect()
    }

    /// Writes the trace, with a new file of events after every `file_rows`.
    pub fn write(&self, folder: &Path, file_rows: usize) {
        let (writer, (kernel, sites)) = (TraceWriter::create(folder).unwrap(), self.code());
        write_events(
            &writer,
            std::slice::from_ref(&self.launch),
            &self.stamped(),
            &self.patterns,
            &self.boxes,
            file_rows,
        );
        writer
            .write_table(&[kernel])
            .and(writer.write_table(&sites))
            .and(writer.write_table(std::slice::from_ref(&self.launch)))
            .unwrap();
        // A module's variables start out written, and never leak.
        let memory = Allocation {
            seq: 1,
            address: GLOBAL,
            size: 8 * GLOBAL,
            memory: Memory::Module,
            ..Allocation::default()
        };
        writer.write_table(&[memory]).unwrap();
        writer
            .finish(Provenance { library: FULL_LIBRARY, ending: self.ending, ..Provenance::default() })
            .unwrap();
    }

    pub fn report(&self, rules: &str, file_rows: usize) -> Report {
        self.report_with(&Options { rules: rules.parse().unwrap(), ..Options::default() }, file_rows)
    }

    pub fn report_with(&self, options: &Options, file_rows: usize) -> Report {
        let folder = tempfile::tempdir().unwrap();
        self.write(folder.path(), file_rows);
        warptrace_analysis::analyze(&Trace::open(folder.path()).unwrap(), options).unwrap()
    }
}

/// Writes rows that are in the order in which they ran as one series of files.
pub fn write_events(
    writer: &TraceWriter,
    launches: &[Launch],
    rows: &[Event],
    patterns: &[Pattern],
    boxes: &[TensorBox],
    file_rows: usize,
) {
    for (rows, number) in rows.chunks(file_rows).zip(0..) {
        let mut part = Part { events: rows.to_vec(), patterns: patterns.to_vec(), boxes: boxes.to_vec() };
        part.events.sort_by_key(|row| {
            (row.launch, launches[row.launch as usize].cluster_of(row.block).0, row.block, row.warp)
        });
        writer.write_part(number, 0, &part).unwrap();
    }
}

#[track_caller]
pub fn assert_rules<const N: usize>(builder: Builder, expected: [&str; N]) {
    assert_eq!(crate::rules_of(&builder.finished().report("default", usize::MAX)), expected);
}

/// Says where two reports first differ, since whole ones are long.
#[track_caller]
pub fn assert_same(found: &Report, expected: &Report) {
    if found != expected {
        let texts = [found, expected].map(|report| format!("{report:#?}"));
        let [found, expected] = texts.each_ref().map(|text| Vec::from_iter(text.lines().map(str::trim)));
        let same = found.iter().zip(&expected).take_while(|(a, b)| a == b).count();
        let around = |lines: &[&str]| lines[same.saturating_sub(12)..lines.len().min(same + 4)].join(" ");
        panic!("found: {}\nexpected: {}", around(&found), around(&expected));
    }
}
