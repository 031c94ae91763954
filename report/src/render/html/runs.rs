//! A warp's rows as a picture shows them: those of interest, with like ones run together.

use warptrace_schema::{Event, Kind, Named, flags};

use warptrace_slice::rows::Moment;

/// How many of a warp's rows are read on each side of a marked one.
pub const READ: u32 = 1000;

/// Rows of one warp that follow one another and are alike.
pub struct Run {
    pub row: Event,
    pub moment: Moment,
    pub count: u32,
    pub last_step: u32,
    /// Positions in the finding's evidence.
    pub marks: Vec<usize>,
    /// Its box, or the gap that stands for it.
    pub item: usize,
    pub is_drawn: bool,
}

/// The class and the word of a row's box, unless it is of no interest.
pub fn look(row: &Event) -> Option<(&'static str, String)> {
    use Kind::*;
    let (class, word) = match row.kind {
        SharedLoad | RemoteLoad | MatrixLoad => ("load", "load"),
        SharedStore | RemoteStore | MatrixStore | SharedFill => ("store", "store"),
        SharedAtomic | RemoteAtomic => ("store", "atomic"),
        GlobalLoad => ("global", "g.load"),
        GlobalStore => ("global", "g.store"),
        GlobalAtomic => ("global", "g.atomic"),
        Malloc | Free => ("global", row.kind.name()),
        BarrierSync if row.value == 0 => ("sync", "barrier"),
        BarrierSync => return Some(("sync", format!("bar {}", row.barrier))),
        BarrierArrive => return Some(("sync", format!("arrive {}", row.barrier))),
        Syncwarp => ("sync", "syncwarp"),
        ClusterArrive => ("sync", "cl.arrive"),
        ClusterWaitEnter => ("sync", "cl.wait"),
        ProxyFence => ("sync", "fence"),
        MbarrierInit => ("phased", "init"),
        MbarrierInvalidate => ("phased", "inval"),
        MbarrierArrive
        | MbarrierArriveDrop
        | MbarrierArriveNoComplete
        | MbarrierDropNoComplete
        | CopyAsyncArrive
        | TensorCoreCommit => ("phased", "arrive"),
        MbarrierExpect => ("phased", "expect"),
        MbarrierWait => ("phased", "wait"),
        MbarrierWaitFailed => ("phased", "waiting"),
        CopyAsync => ("copy", "cp.async"),
        BulkLoad | TensorLoad | BulkCopyShared | BulkReduceShared | LaunchControl => ("copy", "bulk load"),
        BulkStore | BulkReduce | TensorStore | TensorReduce => ("copy", "bulk store"),
        AsyncStore | AsyncReduce => ("copy", "st.async"),
        Wgmma => ("copy", "wgmma"),
        PipelineCommit | BulkCommit => ("wait", "commit"),
        PipelineWait | WgmmaWait => return Some(("wait", format!("wait ≤{}", row.value))),
        BlockExit if row.mask == u32::MAX => ("edge", "exit"),
        BlockExit => ("edge", "lanes exit"),
        _ => return None,
    };
    Some((class, word.into()))
}

/// `marks` are positions in the evidence, each with its step.
pub fn runs(rows: &[(Event, Moment)], marks: &[(usize, u32)]) -> Vec<Run> {
    let mut runs = Vec::<Run>::new();
    for &(row, moment) in
        rows.iter().filter(|row| marks.iter().any(|mark| mark.1.abs_diff(row.1.step) <= READ))
    {
        let marks: Vec<usize> =
            marks.iter().filter(|mark| mark.1 == moment.step).map(|mark| mark.0).collect();
        let repeats = |last: &&mut Run| {
            let same_barrier = (last.row.address, last.moment.phase) == (row.address, moment.phase);
            marks.is_empty()
                && last.marks.is_empty()
                && look(&last.row) == look(&row)
                && (last.moment.generation, last.row.barrier) == (moment.generation, row.barrier)
                && (moment.phase.is_none() || row.barrier != 0 || same_barrier)
                && (row.kind != Kind::Wgmma || last.row.flags & flags::COMMITS == 0)
                && moment.step - last.last_step <= READ
        };
        if let Some(last) = runs.last_mut().filter(repeats) {
            (last.count, last.last_step, last.row.flags) = (last.count + 1, moment.step, row.flags);
        } else if look(&row).is_some() || !marks.is_empty() {
            runs.push(Run { row, moment, count: 1, last_step: moment.step, marks, item: 0, is_drawn: false });
        }
    }
    runs
}
