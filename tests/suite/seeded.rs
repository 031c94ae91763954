//! Recordings of library kernels. They are silent as they are, and with synchronisation taken out of
//! one cluster their findings are those of the reference checker.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use warptrace_sass::Code;
use warptrace_schema::*;

use crate::builder::write_events;
use crate::random::{RACES, racing_lines};
use crate::reference::Recording;

/// What the reference can check in a moment.
const MOST_ROWS: usize = 2500;

/// The start of the first cluster of a launch, with its rows in an order in which they could have run.
struct Excerpt {
    launch: Launch,
    kernel: Kernel,
    sites: Vec<Site>,
    part: Part,
}

/// An excerpt of each kernel that has asynchronous operations.
fn excerpts(name: &str) -> Vec<Excerpt> {
    let trace = Trace::open(&crate::project("datasets/workloads").join(name)).unwrap();
    let (launches, kernels, sites) =
        (trace.table::<Launch>().unwrap(), trace.table::<Kernel>().unwrap(), trace.table::<Site>().unwrap());
    let (mut all, mut file) = (BTreeMap::<u32, Part>::new(), Part::default());
    for info in trace.parts::<Event>().unwrap() {
        trace.read_part(info, &mut file).unwrap();
        for rows in file.events.chunk_by(|a, b| a.launch == b.launch) {
            let launch = &launches[rows[0].launch as usize];
            let part = all.entry(launch.id).or_default();
            let (first_pattern, first_box) = (part.patterns.len() as u32, part.boxes.len() as u32);
            let pattern = |id: u32| if id == 0 { 0 } else { id - file.patterns[0].id + 1 + first_pattern };
            let later = part.events.iter().map(|row| row.order).max().unwrap_or(0);
            part.events.extend(rows.iter().filter(|row| launch.cluster_of(row.block).0 == 0).map(|row| {
                Event {
                    launch: 0,
                    pattern: pattern(row.pattern),
                    pattern2: pattern(row.pattern2),
                    value: if row.kind == Kind::TensorLoad {
                        row.value - file.boxes[0].id + 1 + first_box
                    } else {
                        row.value
                    },
                    order: if row.order == 0 { 0 } else { row.order + later },
                    ..*row
                }
            }));
            part.patterns.extend(
                file.patterns.iter().zip(first_pattern + 1..).map(|(pattern, id)| Pattern { id, ..*pattern }),
            );
            part.boxes.extend(
                file.boxes.iter().zip(first_box + 1..).map(|(tensor, id)| TensorBox { id, ..tensor.clone() }),
            );
        }
    }
    let mut seen = BTreeSet::new();
    all.retain(|&id, part| {
        part.events.iter().any(|row| matches!(row.kind, Kind::CopyAsync | Kind::TensorLoad))
            && seen.insert(launches[id as usize].kernel)
    });
    let excerpt = |(id, mut part): (u32, Part)| {
        let launch = &launches[id as usize];
        part.events.retain(|row| row.order != 0 || !row.kind.is_global_access());
        part.events = interleave(part.events);
        let own = sites.iter().filter(|site| site.kernel == launch.kernel);
        Excerpt {
            launch: Launch { id: 0, ..launch.clone() },
            kernel: kernels.iter().find(|kernel| kernel.id == launch.kernel).unwrap().clone(),
            sites: own
                .map(|site| Site {
                    file: "kernel".into(),
                    line: site.id,
                    inlined_files: vec![],
                    inlined_lines: vec![],
                    ..site.clone()
                })
                .collect(),
            part,
        }
    };
    all.into_iter().map(excerpt).collect()
}

/// Puts a cluster's first rows into an order in which they could have run.
fn interleave(rows: Vec<Event>) -> Vec<Event> {
    use Kind::*;
    let mut warps = BTreeMap::<(u32, u32), (Vec<Event>, VecDeque<Event>)>::new();
    rows.into_iter().for_each(|row| warps.entry((row.block, row.warp)).or_default().1.push_back(row));
    let mut all = Vec::<Event>::new();
    while all.len() < MOST_ROWS {
        let turn = warps
            .values()
            .filter_map(|(_, left)| left.iter().map(|row| row.order).find(|&order| order != 0))
            .min();
        let is_ready = |&(block, warp): &(u32, u32), (done, left): &(Vec<Event>, VecDeque<Event>)| {
            // Whether some warps have each run as many of some rows as this one, or have ended.
            let caught_up = |among: &dyn Fn(u32, u32) -> bool, like: &dyn Fn(&&Event) -> bool| {
                let mut others = warps.iter().filter(|(id, (_, left))| among(id.0, id.1) && !left.is_empty());
                others.all(|(_, (theirs, _))| {
                    theirs.iter().filter(like).count() >= done.iter().filter(like).count()
                })
            };
            let Some(next) = left.front() else { return false };
            (next.order == 0 || Some(next.order) == turn)
                && (next.kind != ClusterWait || caught_up(&|_, _| true, &|row| row.kind == ClusterArrive))
                && done.last().is_none_or(|last| match (last.kind, last.value) {
                    (BarrierSync, 0) => caught_up(&|other, _| other == block, &|row| {
                        (row.kind, row.value) == (BarrierSync, 0)
                    }),
                    (BarrierSync, threads) => {
                        let same = all.iter().filter(|row| {
                            matches!(row.kind, BarrierSync | BarrierArrive)
                                && (row.block, row.barrier, row.value) == (block, last.barrier, threads)
                        });
                        let own = same.clone().filter(|row| row.order <= last.order).count();
                        same.count() >= own.next_multiple_of(threads as usize / 32)
                    }
                    (WgmmaWait, _) => {
                        caught_up(&|other, peer| (other, peer / 4) == (block, warp / 4), &|row| {
                            row.kind == Wgmma
                        })
                    }
                    _ => true,
                })
        };
        let Some(&id) = warps.iter().find(|(id, warp)| is_ready(id, warp)).map(|(id, _)| id) else { break };
        let (done, left) = warps.get_mut(&id).unwrap();
        done.extend(left.pop_front());
        all.extend(done.last());
    }
    assert!(all.len() == MOST_ROWS || warps.values().all(|(_, left)| left.is_empty()), "no warp can run");
    all
}

impl Excerpt {
    /// The sites that race without some rows, as the analysis and as the reference find them.
    fn races_without(&self, gone: impl Fn(&Event) -> bool) -> (BTreeSet<u32>, BTreeSet<u32>) {
        // A row that is taken out stays as one that does nothing, so that the code around it still runs.
        let blank =
            |row: &Event| if gone(row) { Event { kind: Kind::Prefetch, barrier: 0, ..*row } } else { *row };
        let (rows, Part { patterns, boxes, .. }) =
            (self.part.events.iter().map(blank).collect::<Vec<_>>(), &self.part);
        let folder = tempfile::tempdir().unwrap();
        let writer = TraceWriter::create(folder.path()).unwrap();
        write_events(&writer, std::slice::from_ref(&self.launch), &rows, patterns, boxes, usize::MAX);
        writer.write_table(std::slice::from_ref(&self.kernel)).and(writer.write_table(&self.sites)).unwrap();
        writer.write_table(std::slice::from_ref(&self.launch)).unwrap();
        writer.finish(Provenance { library: FULL_LIBRARY, ..Provenance::default() }).unwrap();

        let (code, offsets) = (
            Code::new(&self.kernel.code, self.kernel.arch),
            self.sites.iter().map(|site| (site.id, site.offset)).collect(),
        );
        let expected =
            Recording { launch: &self.launch, rows: &rows, patterns, boxes, code: &code, offsets: &offsets }
                .races();
        (
            racing_lines(&crate::analyze(folder.path(), RACES).unwrap()),
            expected.into_iter().flat_map(|(a, b)| [a, b]).collect(),
        )
    }
}

/// Takes out each site that waits or arrives, in turn. The recording may have these kinds of `unchecked` work.
fn check(name: &str, unchecked: &[&str]) {
    let path = crate::project("datasets/workloads").join(name);
    assert!(crate::gate::json(&["analyze", crate::command::text(&path)])["findings"][0].is_null());
    let report = crate::analyze(&path, "default").unwrap();
    assert!(report.incomplete.is_empty(), "{report:#?}");
    assert!(report.coverage.async_operations > 0, "{report:#?}");
    assert!(report.unchecked.iter().all(|item| unchecked.contains(&item.kind)), "{report:#?}");

    for excerpt in excerpts(name) {
        use Kind::*;
        // A vendor's kernel may have races of its own, which are suppressed.
        let (own, expected) = excerpt.races_without(|_| false);
        assert_eq!(own, expected, "{}", excerpt.kernel.name);
        let is_sync = |row: &&Event| {
            matches!(row.kind, PipelineWait | WgmmaWait | MbarrierWait | MbarrierArrive)
                || (row.kind, row.value) == (BarrierSync, 0)
        };
        let (sites, mut noticed): (BTreeSet<u32>, _) =
            (excerpt.part.events.iter().filter(is_sync).map(|row| row.site).collect(), 0);
        for site in sites {
            let (found, expected) = excerpt.races_without(|row| row.site == site);
            assert_eq!(found, expected, "{} without site {site}", excerpt.kernel.name);
            noticed += usize::from(found != own);
        }
        assert!(noticed > 0, "nothing in {} matters", excerpt.kernel.name);
    }
}

#[test]
fn pipelined() {
    check("pipelined", &[]);
}

#[test]
fn cublas() {
    check("cublas", &["unrecorded-stores"]);
}

#[test]
fn attention() {
    check("attention", &[]);
}

#[test]
fn triton_matmul() {
    check("triton_matmul", &[]);
}

#[test]
fn train() {
    check("train", &["unrecorded-stores", "unknown-barrier-count"]);
}
