//! The picture of a finding on the GPU: the rows of its warps around the ones that it names.
//!
//! Barriers line the warps up, and rows that have an `order` keep it. Within that, the two accesses at fault are
//! drawn as near each other as they can be, since nothing keeps them apart.

use std::collections::BTreeMap;

use anyhow::Result;
use indicatif::HumanCount;
use maud::{Markup, html};
use rustc_hash::{FxHashMap, FxHashSet};
use warptrace_analysis::{Family, Finding, Line, rules};
use warptrace_schema::{Event, Kind, Launch, Named, Site, coordinates, flags};

use super::diagram::{Band, Bar, Diagram, Item, Link};
use super::runs::{READ, Run, look, runs};
use super::{clipped, first_instance};
use crate::words;
use warptrace_slice::locate::{Spot, locate};
use warptrace_slice::rows::{Detail, Moment, Phase, Reader, is_block_barrier};

const MAX_LANES: usize = 6;
const MAX_BANDS: usize = 4;
/// How many boxes are drawn before and after one.
const DRAWN: [usize; 2] = [5, 3];

/// Fewer boxes than this are not worth a gap.
const LEAST_HIDDEN: usize = 4;

/// A launch, a block and a warp.
type Warp = (u32, u32, u32);

/// The pictures of those findings that have rows.
pub fn draw(reader: &mut Reader, findings: &[&Finding]) -> Result<Vec<Option<Markup>>> {
    let instances = findings
        .iter()
        .map(|finding| if finding.family == Family::Host { &[] } else { first_instance(finding) });
    let spots = locate(reader, &instances.collect::<Vec<_>>())?;
    let mut steps = BTreeMap::<_, BTreeMap<Warp, Vec<u32>>>::new();
    for spot in spots.iter().flatten().flatten() {
        let warps = steps.entry((spot.launch, Some(spot.cluster))).or_default();
        warps.entry((spot.launch, spot.block, spot.warp)).or_default().push(spot.moment.step);
    }
    let mut rows = BTreeMap::<Warp, Vec<(Event, Moment)>>::new();
    reader.scan(steps.keys().copied().collect(), Detail::Phases, |chunk, scopes| {
        let scope = (chunk.launch.id, Some(chunk.cluster));
        let Some(warps) = steps.get_mut(&scope) else { return Ok(()) };
        for (row, moment) in chunk.rows.iter().zip(chunk.moments) {
            let warp = (row.launch, row.block, row.warp);
            let Some(marked) = warps.get(&warp) else { continue };
            if marked.iter().any(|step| step.abs_diff(moment.step) <= READ) {
                rows.entry(warp).or_default().push((*row, *moment));
            } else if marked.iter().all(|&step| step < moment.step) {
                warps.remove(&warp);
            }
        }
        if warps.is_empty() {
            scopes.remove(&scope);
        }
        Ok(())
    })?;
    let used: FxHashSet<u32> = rows.values().flatten().map(|(row, _)| row.site).collect();
    let sites = reader.trace.select(|site: &Site| used.contains(&site.id))?;
    let sites = sites.into_iter().map(|site| (site.id, site)).collect();
    let pictures = findings.iter().zip(&spots).map(|(finding, spots)| {
        let launch = &reader.program.launches[spots.iter().flatten().next()?.launch as usize];
        Some(Picture::new(finding, launch, &sites, spots, &rows).render())
    });
    Ok(pictures.collect())
}

struct Picture<'a> {
    finding: &'a Finding,
    launch: &'a Launch,
    sites: &'a FxHashMap<u32, Site>,
    lanes: Vec<Vec<Run>>,
    diagram: Diagram,
}

/// A lane, and a run in it.
type Place = (usize, usize);

impl<'a> Picture<'a> {
    fn new(
        finding: &'a Finding,
        launch: &'a Launch,
        sites: &'a FxHashMap<u32, Site>,
        spots: &[Option<Spot>],
        rows: &BTreeMap<Warp, Vec<(Event, Moment)>>,
    ) -> Self {
        let mut warps = BTreeMap::<Warp, Vec<(usize, u32)>>::new();
        for (index, spot) in spots.iter().enumerate().filter_map(|(index, spot)| Some((index, (*spot)?))) {
            let warp = (spot.launch, spot.block, spot.warp);
            if index < words::MAX_LABELS && (warps.len() < MAX_LANES || warps.contains_key(&warp)) {
                warps.entry(warp).or_default().push((index, spot.moment.step));
            }
        }
        let mut picture = Self { finding, launch, sites, lanes: Vec::new(), diagram: Diagram::default() };
        for (warp, marks) in warps {
            let [x, y, z] = coordinates(warp.1, launch.grid());
            picture.diagram.lanes.push([format!("warp {}", warp.2), format!("block ({x},{y},{z})")]);
            picture.lanes.push(runs(rows.get(&warp).map_or(&[], Vec::as_slice), &marks));
        }
        picture
    }

    fn places(&self) -> impl Iterator<Item = (Place, &Run)> {
        let lanes = self.lanes.iter().enumerate();
        lanes.flat_map(|(lane, runs)| runs.iter().enumerate().map(move |(index, run)| ((lane, index), run)))
    }

    fn marked(&self, evidence: usize) -> Option<Place> {
        self.places().find(|(_, run)| run.marks.contains(&evidence)).map(|found| found.0)
    }

    fn run(&self, (lane, index): Place) -> &Run {
        &self.lanes[lane][index]
    }

    /// For an asynchronous operation, the wait that covers it, if one of these warps makes it.
    fn cover(&self, (lane, index): Place) -> Option<Option<Place>> {
        use Kind::*;
        let is_store = |kind| matches!(kind, BulkStore | BulkReduce | TensorStore | TensorReduce);
        let start = self.run((lane, index));
        let seen_complete = |user: &Run| {
            let used = user.moment.phase?;
            let waits = self.places().filter(|(_, run)| {
                run.row.kind == MbarrierWait
                    && run.moment.time > user.moment.time
                    && run.moment.phase.is_some_and(|seen| {
                        seen.barrier.offset() == used.barrier.offset()
                            && (seen.barrier != used.barrier || seen.number > used.number)
                    })
            });
            waits.min_by_key(|(_, run)| run.moment.time).map(|found| found.0)
        };
        let wait = match start.row.kind {
            CopyAsync => PipelineWait,
            kind if is_store(kind) => PipelineWait,
            Wgmma => WgmmaWait,
            _ => return (look(&start.row)?.0 == "copy").then(|| seen_complete(start)),
        };
        let has_commits = self.lanes[lane].iter().any(|run| run.row.kind == BulkCommit);
        let mut groups = 0;
        let mut step = start.moment.step;
        let mut before = wait;
        for (run, later) in self.lanes[lane][index..].iter().zip(index..) {
            if run.moment.step > step.saturating_add(READ) {
                break;
            }
            step = run.last_step;
            match (start.row.kind, run.row.kind) {
                (CopyAsync, CopyAsyncArrive) => return Some(seen_complete(run)),
                (CopyAsync, PipelineCommit) => groups += run.count,
                (Wgmma, Wgmma) => groups += run.row.flags & flags::COMMITS,
                (first, BulkCommit) if is_store(first) => groups += run.count,
                // Where their commits leave no row, each run of them is taken for a group.
                (first, kind) if is_store(first) && is_store(kind) && !has_commits => {
                    groups += u32::from(before != run.row.kind)
                }
                (_, kind) if kind == wait && groups > run.row.value => return Some(Some((lane, later))),
                _ => {}
            }
            before = run.row.kind;
        }
        Some(None)
    }

    /// Makes boxes of the runs near the marked ones, and gaps of the rest.
    fn add_items(&mut self) {
        let marked: Vec<Place> =
            self.places().filter(|(_, run)| !run.marks.is_empty()).map(|it| it.0).collect();
        let covers: Vec<Place> = marked.iter().filter_map(|&place| self.cover(place).flatten()).collect();
        for lane in 0..self.lanes.len() {
            let count = self.lanes[lane].len();
            let mut drawn: Vec<bool> = (0..count)
                .map(|index| {
                    let near = |&(other, at): &Place| {
                        other == lane && index + DRAWN[0] >= at && index <= at + DRAWN[1]
                    };
                    marked.iter().any(near) || covers.contains(&(lane, index))
                })
                .collect();
            drawn
                .chunk_by_mut(|a, b| a == b)
                .filter(|same| same.len() < LEAST_HIDDEN)
                .for_each(|same| same.fill(true));
            let mut drawn_to = 0;
            for (index, is_drawn) in drawn.into_iter().enumerate() {
                let (run, items) = (&self.lanes[lane][index], self.diagram.items.len());
                if is_drawn {
                    // Every warp's first row is its entry.
                    let skipped = run.moment.step.saturating_sub(drawn_to.max(1) + 1);
                    let hides = index > 0 && !self.lanes[lane][index - 1].is_drawn || skipped > READ / 2;
                    self.diagram
                        .items
                        .extend(hides.then(|| Item::gap(lane, HumanCount(skipped.into()).to_string())));
                    self.diagram.items.push(self.item(lane, run));
                    drawn_to = run.last_step;
                }
                let run = &mut self.lanes[lane][index];
                (run.item, run.is_drawn) =
                    (if is_drawn { self.diagram.items.len() - 1 } else { items }, is_drawn);
            }
            if self.lanes[lane].last().is_some_and(|run| !run.is_drawn) {
                self.diagram.items.push(Item::gap(lane, String::new()));
            }
        }
    }

    fn item(&self, lane: usize, run: &Run) -> Item {
        let (row, finding) = (&run.row, self.finding);
        let (class, word) = look(row).unwrap_or(("edge", row.kind.name().into()));
        let mut marks: Vec<usize> =
            run.marks.iter().filter_map(|&index| finding.evidence[index].site).collect();
        marks.dedup();
        let labels = &finding.sites[..finding.sites.len().min(words::MAX_LABELS)];
        let shown = |site: usize| labels.get(site).map(|label| words::shown(label, labels));
        let name = |file: &str| file.rsplit('/').next().map(String::from);
        // Lines are those of the finding's own file, as in its listing.
        let line = marks.first().and_then(|&site| shown(site)).map(|line| line.line).or_else(|| {
            let (site, Line { file, .. }) = (self.sites.get(&row.site)?, shown(0)?);
            let calls = site.inlined_files.iter().zip(site.inlined_lines.iter().map(|&line| line as u32));
            [(&site.file, site.line)]
                .into_iter()
                .chain(calls)
                .find(|it| name(it.0) == name(file))
                .map(|it| it.1)
        });
        let times = if run.count > 1 { format!(" ×{}", run.count) } else { String::new() };
        let place = self.sites.get(&row.site).filter(|site| site.line != 0);
        let tip = format!(
            "{}{times}: event {} of the warp, lanes {:#010x}{}{}",
            row.kind.name(),
            run.moment.step,
            row.mask,
            if row.address == 0 { String::new() } else { format!(", at {:#x}", row.address) },
            place.map(|site| format!("\n{}:{}", clipped(&site.file, 200), site.line)).unwrap_or_default()
        );
        let line = line.filter(|&line| line != 0).map(|line| format!(":{line}")).unwrap_or_default();
        Item { lane, class, lines: [word, (line + &times).trim().into()], tip, marks }
    }

    /// Lines up the warps of a block at its barriers, and keeps the order of the rows that have one.
    fn synchronise(&mut self) {
        let drawn = || self.lanes.iter().flatten().filter(|run| run.is_drawn);
        let mut barriers = BTreeMap::<_, Vec<usize>>::new();
        let mut turns = BTreeMap::new();
        for run in drawn() {
            if is_block_barrier(&run.row) {
                barriers.entry((run.row.block, run.moment.generation)).or_default().push(run.item);
            } else if run.moment.time != 0 && (run.row.needs_order() || run.row.kind == Kind::GlobalAtomic) {
                turns.insert((self.launch.cluster_of(run.row.block).0, run.moment.time), run.item);
            }
        }
        for pair in barriers.values().flat_map(|items| items.windows(2)) {
            if self.diagram.items[pair[0]].lane != self.diagram.items[pair[1]].lane
                && self.diagram.align(pair[0], pair[1])
            {
                self.diagram.links.push((pair[0], pair[1], Link::Meeting));
            }
        }
        // What one warp does before a barrier comes before all that another does after it.
        let blocks = |a: &Run, b: &Run| a.row.block == b.row.block && a.row.warp != b.row.warp;
        for earlier in drawn() {
            for runs in &self.lanes {
                let after = |run: &&Run| {
                    run.is_drawn && blocks(earlier, run) && run.moment.generation > earlier.moment.generation
                };
                runs.iter().find(after).inspect(|later| self.diagram.follow(earlier.item, later.item));
            }
        }
        for ((a, &earlier), (b, &later)) in turns.iter().zip(turns.iter().skip(1)) {
            if a.0 == b.0 {
                self.diagram.trail(earlier, later);
            }
        }
    }

    fn add_flights_and_pair(&mut self) {
        let flights = self.places().filter(|(_, run)| run.is_drawn).filter_map(|(place, run)| {
            let is_in_sight =
                |&(lane, index): &Place| self.lanes[lane][index..].iter().any(|run| run.is_drawn);
            let to = self.cover(place)?.filter(is_in_sight).map(|wait| self.run(wait).item);
            Some(Bar { from: run.item, to, is_hot: !run.marks.is_empty() })
        });
        let bars: Vec<Bar> = flights.collect();
        bars.iter()
            .filter_map(|bar| Some((bar.from, bar.to?)))
            .for_each(|(from, to)| self.diagram.follow(from, to));
        self.diagram.bars = bars;
        // A flag is written before it is read.
        if let Some((write, read)) =
            self.marked(2).zip(self.marked(3)).filter(|_| self.finding.family == Family::Race)
        {
            self.diagram.follow(self.run(write).item, self.run(read).item);
        }

        let is_pair = matches!(self.finding.family, Family::Race | Family::Async)
            && self
                .finding
                .evidence
                .get(1)
                .is_some_and(|second| second.instance == 0 && second.warp.is_some());
        let Some((a, b)) = self.marked(0).zip(self.marked(1)).filter(|(a, b)| is_pair && a != b) else {
            return;
        };
        let (a, b) = (self.run(a).item, self.run(b).item);
        let flight = |item: usize| self.diagram.bars.iter().find(|bar| bar.from == item).map(|bar| bar.to);
        let is_unfenced = self.finding.rule == rules::missing_proxy_fence::RULE.name;
        match (flight(b).map(|end| (b, a, end))).or(flight(a).map(|end| (a, b, end))) {
            _ if is_unfenced => self.diagram.follow(b, a),
            Some((operation, access, end)) => {
                self.diagram.trail(operation, access);
                end.inspect(|&end| self.diagram.trail(access, end));
            }
            None => _ = self.diagram.align(a, b),
        }
        self.diagram.links.push((a, b, Link::Pair(if is_unfenced { "no proxy fence" } else { "unordered" })));
    }

    fn add_bands(&mut self) {
        let mut uses = BTreeMap::<_, Vec<(usize, u32)>>::new();
        for run in self.lanes.iter().flatten().filter(|run| run.is_drawn) {
            if let Some(Phase { barrier, number }) = run.moment.phase {
                uses.entry((self.launch.cluster_of(run.row.block).0, barrier))
                    .or_default()
                    .push((run.item, number));
            }
        }
        let main = &self.finding.evidence[0];
        let bands = uses.into_iter().map(|((_, barrier), uses)| {
            let rank = barrier.rank().0;
            let address = barrier.offset();
            let owner =
                if self.launch.cluster() == [1; 3] { String::new() } else { format!(", rank {rank}") };
            let hot = if main.address == Some(address.into()) { main.phase } else { None };
            Band { title: ["mbarrier".into(), format!("{address:#x}{owner}")], uses, hot }
        });
        let mut bands: Vec<Band> = bands.collect();
        let marked: Vec<usize> =
            self.places().filter(|(_, run)| !run.marks.is_empty()).map(|(_, run)| run.item).collect();
        let distance = |&(item, _): &(usize, u32)| marked.iter().map(|other| other.abs_diff(item)).min();
        bands.sort_by_key(|band| band.uses.iter().map(distance).min());
        bands.truncate(MAX_BANDS);
        self.diagram.bands = bands;
    }

    fn render(mut self) -> Markup {
        self.add_items();
        self.diagram.line_up();
        self.synchronise();
        self.add_flights_and_pair();
        self.add_bands();
        let has = |class: &str| self.diagram.items.iter().any(|item| item.class == class);
        html! {
            figure.warps {
                (self.diagram.render("The events of the warps involved"))
                figcaption {
                    "Each warp's events in program order, with their lines."
                    @if has("global") { " “g.” is global memory." }
                    @if !self.diagram.bars.is_empty() { " A bar is an operation in flight, up to the wait that covers it." }
                    @if has("gap") { " “···” stands for events left out." }
                }
            }
        }
    }
}
