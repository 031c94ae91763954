//! What each kernel of a trace did, as totals: launches, bytes moved and synchronisation.
//!
//! Bytes are those that instructions asked for, lane by lane, whatever the caches made of them. Synchronising
//! instructions count once for each warp. Files are read in parallel.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Index};

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
use warptrace_schema::{
    Columns, Direction, Event, Events, HostEvent, HostKind, Kernel, Kind, Launch, Memcpy, Memset, PartInfo,
    Result, TensorBox, Trace, volume,
};

use crate::trace::program::damaged;
use crate::trace::tensor_map::TiledBox;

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
    /// By loads and copies, in any block of the cluster.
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

    /// Adds an event. `tile` gives the bytes of a tensor copy's box.
    #[inline(always)]
    fn count(&mut self, event: &Event, tile: impl Fn(u32) -> u64) {
        use Kind::*;
        let (size, times) = (u64::from(event.size), 1 + u64::from(event.repeats));
        let lanes = u64::from(event.mask.count_ones());
        let (by_lanes, peers) =
            ((size * lanes).saturating_mul(times), u64::from(event.peers.count_ones().max(1)));
        let mut add = |amounts: &[(Measure, u64)]| amounts.iter().for_each(|part| self.add(part.0, part.1));
        match event.kind {
            GlobalLoad => add(&[(GlobalRead, by_lanes)]),
            GlobalStore => add(&[(GlobalWritten, by_lanes)]),
            GlobalAtomic => add(&[(GlobalWritten, by_lanes), (Atomics, times)]),
            SharedLoad | RemoteLoad | MatrixLoad => add(&[(SharedRead, by_lanes)]),
            SharedStore | RemoteStore | MatrixStore | AsyncStore => add(&[(SharedWritten, by_lanes)]),
            SharedAtomic | RemoteAtomic | AsyncReduce => add(&[(SharedWritten, by_lanes), (Atomics, times)]),
            SharedFill => add(&[(SharedWritten, size)]),
            LocalLoad | LocalStore => add(&[(Local, by_lanes)]),
            CopyAsync => add(&[
                (GlobalRead, size.saturating_sub(event.value.into()) * lanes),
                (SharedWritten, by_lanes),
            ]),
            BulkLoad => add(&[(GlobalRead, size), (SharedWritten, size * peers)]),
            TensorLoad => add(&[(GlobalRead, tile(event.value)), (SharedWritten, tile(event.value) * peers)]),
            BulkStore | BulkReduce => add(&[(SharedRead, size), (GlobalWritten, size)]),
            BulkCopyShared | BulkReduceShared => add(&[(SharedRead, size), (SharedWritten, size)]),
            BarrierSync | BarrierArrive => add(&[(BlockBarriers, 1)]),
            Syncwarp => add(&[(WarpBarriers, 1)]),
            ClusterWait => add(&[(ClusterBarriers, 1)]),
            MbarrierArrive
            | MbarrierArriveDrop
            | MbarrierArriveNoComplete
            | MbarrierDropNoComplete
            | CopyAsyncArrive
            | TensorCoreCommit => add(&[(MbarrierArrivals, 1)]),
            MbarrierWait => add(&[(MbarrierWaits, 1)]),
            PipelineWait | WgmmaWait => add(&[(GroupWaits, 1)]),
            ProxyFence => add(&[(ProxyFences, 1)]),
            _ => {}
        }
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
        let (mut kernel_of, mut totals) = (FxHashMap::default(), FxHashMap::<u32, Totals>::default());
        trace.visit(|launch: Launch| {
            kernel_of.insert(launch.id, launch.kernel);
            let totals = totals.entry(launch.kernel).or_default();
            totals.add(Launches, 1);
            match launch.recorded {
                true => totals.add(Threads, volume(launch.grid()).saturating_mul(volume(launch.block()))),
                false => totals.add(Filtered, 1),
            }
        })?;
        let merge = |mut all: FxHashMap<u32, Totals>, more: FxHashMap<u32, Totals>| {
            more.into_iter().for_each(|(kernel, more)| *all.entry(kernel).or_default() += more);
            all
        };
        let files = trace.parts::<Event>()?.par_iter();
        let counted = files
            .map(|info| count_file(trace, info, &kernel_of))
            .try_reduce(FxHashMap::default, |all, more| Ok(merge(all, more)))?;

        let (mut totals, mut activity) =
            (merge(totals, counted), Self { host: host(trace)?, ..Self::default() });
        trace.visit(|kernel: Kernel| {
            if let Some(totals) = totals.remove(&kernel.id) {
                *activity.kernels.entry(kernel.name.clone()).or_default() += totals;
            }
        })?;
        match totals.is_empty() {
            true => Ok(activity),
            false => Err(damaged::<Launch>(trace, "a launch names an unknown kernel".into())),
        }
    }
}

fn count_file(
    trace: &Trace,
    info: &PartInfo,
    kernel_of: &FxHashMap<u32, u32>,
) -> Result<FxHashMap<u32, Totals>> {
    let (mut batches, mut batch, mut boxes) =
        (trace.events(info, 0..u32::MAX)?, Events::default(), Vec::<TensorBox>::new());
    trace.read_beside(info, &mut boxes)?;
    let tiles: FxHashMap<u32, u64> =
        boxes.iter().filter_map(|row| Some((row.id, TiledBox::decode(row)?.bytes()))).collect();
    let mut totals = FxHashMap::<u32, Totals>::default();
    while batches.append_to(&mut batch)? {
        let mut rows = 0..;
        for launches in batch.launch.chunk_by(|a, b| a == b) {
            let kernel = kernel_of.get(&launches[0]);
            let kernel =
                kernel.ok_or_else(|| trace.damaged(info, "an event names an unknown launch".into()))?;
            let totals = totals.entry(*kernel).or_default();
            for row in rows.by_ref().take(launches.len()) {
                totals.count(&batch.get(row), |id| tiles.get(&id).copied().unwrap_or(0));
            }
        }
        batch.clear();
    }
    Ok(totals)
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
