//! What each kernel of a trace did, as totals: launches, bytes moved and synchronisation.
//!
//! Bytes are those of the operations' footprints, lane by lane, whatever the caches made of them. Synchronising
//! instructions count once for each warp. Files are read in parallel.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Index};

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
use warptrace_schema::{
    Direction, Event, HostEvent, HostKind, Memcpy, Memset, PartInfo, Result, Trace, volume,
};

use super::op::{Arrive, Fence, Op, Wait};
use super::{File, Mode, Program, Row, Space};

macro_rules! measures {
    ($($(#[doc = $doc:literal])+ $variant:ident = $name:literal,)+) => {
        /// Something that is counted.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Measure { $($(#[doc = $doc])+ $variant,)+ }

        /// Every measure, with its name.
        pub const MEASURES: &[(Measure, &str)] = &[$((Measure::$variant, $name),)+];
    };
}

measures! {
    /// All launches, filtered or not.
    Launches = "launches",
    /// Those that filters left out, which add nothing to the measures below.
    Filtered = "filtered_launches",
    /// The threads of the recorded launches.
    Threads = "threads",
    /// By loads and copies.
    GlobalRead = "global_bytes_read",
    /// By stores, atomics and copies.
    GlobalWritten = "global_bytes_written",
    /// By loads, copies and `wgmma`, in any block of the cluster.
    SharedRead = "shared_bytes_read",
    /// By stores, atomics and copies.
    SharedWritten = "shared_bytes_written",
    /// Read or written in local memory.
    Local = "local_bytes",
    /// Atomics and reductions.
    Atomics = "atomics",
    /// `bar.sync` and `bar.arrive`.
    BlockBarriers = "block_barriers",
    /// `__syncwarp`.
    WarpBarriers = "warp_barriers",
    /// `barrier.cluster.wait`.
    ClusterBarriers = "cluster_barriers",
    /// Arrivals of any kind on an mbarrier.
    MbarrierArrivals = "mbarrier_arrivals",
    /// Waits on an mbarrier that passed.
    MbarrierWaits = "mbarrier_waits",
    /// Waits for groups of copies or of multiplies.
    GroupWaits = "group_waits",
    /// `fence.proxy.async`.
    ProxyFences = "proxy_fences",
    /// By the host's copies.
    ToDevice = "bytes_to_device",
    /// By the host's copies.
    ToHost = "bytes_to_host",
    /// By the host's other copies.
    Copied = "bytes_copied_otherwise",
    /// By the host's memsets.
    Set = "bytes_set",
    /// The host's waits for a context, a stream or an event.
    HostWaits = "host_waits",
    /// Streams' waits for an event or a value.
    StreamWaits = "stream_waits",
}

use Measure::*;

/// A total for each measure. It serialises as a map of those that are not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals([u64; MEASURES.len()]);

impl Totals {
    fn add(&mut self, measure: Measure, amount: u64) {
        self.0[measure as usize] = self[measure].saturating_add(amount);
    }

    #[inline(always)]
    fn count(&mut self, row: &Row, file: &File) {
        let times = 1 + u64::from(row.event().repeats);
        row.for_each_operand(|operand| {
            let measure = match (operand.space, operand.writes()) {
                (Space::Global, false) => GlobalRead,
                (Space::Global, true) => GlobalWritten,
                (Space::Shared, false) => SharedRead,
                (Space::Shared, true) => SharedWritten,
                (Space::Local, _) => Local,
            };
            self.add(measure, operand.footprint.bytes(file).saturating_mul(times));
            self.add(Atomics, if operand.mode == Mode::Update { times } else { 0 });
        });
        let measure = match row.op() {
            Op::Arrive(Arrive::Block(_)) => BlockBarriers,
            Op::Arrive(Arrive::Warp(_)) => WarpBarriers,
            Op::Arrive(Arrive::Mbarrier(_)) => MbarrierArrivals,
            Op::Wait(Wait::Cluster) => ClusterBarriers,
            Op::Wait(Wait::Mbarrier { passed: true, .. }) => MbarrierWaits,
            Op::Wait(Wait::Groups { .. } | Wait::Wgmma(_)) => GroupWaits,
            Op::Fence(Fence::Proxy { .. }) => ProxyFences,
            _ => return,
        };
        self.add(measure, 1);
    }
}

impl Index<Measure> for Totals {
    type Output = u64;

    fn index(&self, measure: Measure) -> &u64 {
        &self.0[measure as usize]
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        MEASURES.iter().for_each(|&(measure, _)| self.add(measure, other[measure]));
    }
}

impl Serialize for Totals {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let totals = MEASURES.iter().map(|&(measure, name)| (name, self[measure]));
        serializer.collect_map(totals.filter(|total| total.1 != 0))
    }
}

/// The totals of one trace.
#[derive(Debug, Default)]
pub struct Activity {
    /// By the full names of the kernels that were launched.
    pub kernels: BTreeMap<String, Totals>,
    /// The copies, memsets and waits that the host asked for.
    pub host: Totals,
}

impl Activity {
    /// Reads all of a trace's events once.
    pub fn of(trace: &Trace) -> Result<Self> {
        let program = Program::load(trace)?;
        let merge = |mut all: ByKernel, more: ByKernel| {
            more.into_iter().for_each(|(kernel, more)| *all.entry(kernel).or_default() += more);
            Ok(all)
        };
        let files = trace.parts::<Event>()?.par_iter();
        let mut totals = files.map(|info| count_file(&program, info)).try_reduce(ByKernel::default, merge)?;
        for launch in &program.launches {
            let totals = totals.entry(launch.kernel).or_default();
            totals.add(Launches, 1);
            if launch.recorded {
                totals.add(Threads, volume(launch.grid()).saturating_mul(volume(launch.block())));
            } else {
                totals.add(Filtered, 1);
            }
        }
        let mut activity = Self { host: host(trace)?, ..Self::default() };
        for (kernel, totals) in totals {
            *activity.kernels.entry(program.kernels[kernel as usize].name.clone()).or_default() += totals;
        }
        Ok(activity)
    }
}

/// By the position of the kernel.
type ByKernel = FxHashMap<u32, Totals>;

fn count_file(program: &Program, info: &PartInfo) -> Result<ByKernel> {
    let mut by_kernel = ByKernel::default();
    File::default().read(program, info, &(0..u32::MAX), |chunk| {
        let totals = by_kernel.entry(chunk.geometry.launch.kernel).or_default();
        for rows in chunk.warps() {
            rows.all().for_each(|row| totals.count(&row, chunk.file));
        }
    })?;
    Ok(by_kernel)
}

fn host(trace: &Trace) -> Result<Totals> {
    let mut totals = Totals::default();
    trace.visit(|copy: Memcpy| {
        let measure = match copy.direction {
            Direction::HostToDevice => ToDevice,
            Direction::DeviceToHost => ToHost,
            _ => Copied,
        };
        totals.add(measure, copy.size);
    })?;
    trace.visit(|set: Memset| {
        totals.add(Set, set.width.saturating_mul(set.height.max(1)).saturating_mul(set.element_size.into()));
    })?;
    trace.visit(|event: HostEvent| match event.kind {
        HostKind::ContextSync | HostKind::StreamSync | HostKind::EventSync => totals.add(HostWaits, 1),
        HostKind::EventWait | HostKind::StreamWait => totals.add(StreamWaits, 1),
        _ => {}
    })?;
    Ok(totals)
}
