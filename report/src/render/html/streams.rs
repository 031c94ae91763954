//! The host's work, stream by stream in the order in which it was asked for. A trace has no times of the GPU.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use indicatif::HumanCount;
use maud::{Markup, html};
use rustc_hash::FxHashMap;
use warptrace_analysis::tables::Row;
use warptrace_analysis::{Family, Finding, rules, short_name};
use warptrace_schema::{ApiCall, Direction, HostKind, Kernel, Memory, Named, Trace};

use super::diagram::{Diagram, Item, Link};
use super::{clipped, first_instance};
use crate::words::counted;
use warptrace_slice::host::Host;

const MAX_LANES: usize = 12;
/// With more operations than this, the overview shows only how they are spread.
const MAX_BOXES: usize = 24;
const BINS: usize = 180;
/// How many operations are drawn on each side of a marked one.
const AROUND: usize = 3;

/// A process, and the number of a stream in it: 0 is the host itself.
type Lane = (u32, usize);

pub struct Streams<'a> {
    host: &'a Host,
    /// The calls near those that failed, in order.
    calls: Vec<ApiCall>,
    kernels: FxHashMap<u32, String>,
    names: Vec<String>,
    /// The positions in the host's items of those worth drawing, each with its lane.
    operations: Vec<(usize, Lane)>,
}

impl<'a> Streams<'a> {
    pub fn new(trace: &Trace, host: &'a Host, findings: &[&Finding]) -> Result<Self> {
        let failures = findings.iter().filter(|finding| finding.rule == rules::api_error::RULE.name);
        let failures: Vec<u64> = failures.filter_map(|finding| finding.evidence.first()?.seq).collect();
        let is_near =
            |call: &ApiCall| call.parent == 0 && failures.iter().any(|seq| seq.abs_diff(call.seq) < 4096);
        let mut calls = if failures.is_empty() { Vec::new() } else { trace.select(is_near)? };
        calls.sort_by_key(|call| (call.process, call.seq));
        let mut kernels = FxHashMap::default();
        trace
            .visit(|kernel: Kernel| _ = kernels.insert(kernel.id, clipped(&short_name(&kernel.name), 200)))?;
        let mut streams = Self { host, calls, kernels, names: vec!["host".into()], operations: Vec::new() };
        let (mut lanes, mut made) = (FxHashMap::default(), FxHashMap::<u32, u32>::default());
        for (at, item) in host.items.iter().enumerate() {
            let (process, names) = (item.process, &mut streams.names);
            let mut name = |name: String| {
                names.push(name);
                names.len() - 1
            };
            let event = if let Row::Event(index) = item.row { Some(&host.events[index]) } else { None };
            match event.map(|event| (event.kind, event.object)) {
                Some((HostKind::StreamLegacy, _)) => {
                    _ = lanes.insert((process, item.stream), name("legacy stream".into()))
                }
                Some((HostKind::StreamCreate, 0)) => _ = lanes.remove(&(process, item.stream)),
                Some((HostKind::StreamCreate, _)) => {
                    let number = made.entry(process).or_default();
                    *number += 1;
                    lanes.insert((process, item.stream), name(format!("stream {number}")));
                }
                _ if class(host, item.row).is_none() => {}
                _ if item.stream == 0 => streams.operations.push((at, (process, 0))),
                _ => {
                    let lane = *lanes
                        .entry((process, item.stream))
                        .or_insert_with(|| name("per-thread stream".into()));
                    streams.operations.push((at, (process, lane)));
                }
            }
        }
        Ok(streams)
    }

    fn title(&self, (process, lane): Lane) -> [String; 2] {
        let has_others = self.host.items.last().is_some_and(|last| last.process > 0);
        [self.names[lane].clone(), if has_others { format!("process {process}") } else { String::new() }]
    }

    fn words(&self, row: Row) -> [String; 2] {
        let host = self.host;
        let bytes = |count: u64| format!("{} B", HumanCount(count));
        match row {
            Row::Launch(id) => {
                let name = self.kernels.get(&host.launches[id].kernel).map_or("", |name| name);
                [clipped(name.rsplit("::").next().unwrap_or(name), 16), format!("launch {id}")]
            }
            Row::Memcpy(index) => {
                let word = match host.memcpys[index].direction {
                    Direction::HostToDevice => "copy in",
                    Direction::DeviceToHost => "copy out",
                    _ => "copy",
                };
                [word.into(), bytes(host.memcpys[index].size)]
            }
            Row::Memset(_) => ["memset".into(), String::new()],
            Row::Allocation(index) if host.allocations[index].freed => ["free".into(), String::new()],
            Row::Allocation(index) => ["alloc".into(), bytes(host.allocations[index].size)],
            Row::Event(index) => match host.events[index].kind {
                HostKind::ContextSync => ["sync".into(), "device".into()],
                HostKind::StreamSync => ["sync".into(), "stream".into()],
                HostKind::Recycle => ["reuse".into(), String::new()],
                kind => kind
                    .name()
                    .split_once('_')
                    .map(|(noun, verb)| [verb.into(), noun.into()])
                    .unwrap_or_default(),
            },
        }
    }

    /// The operations that a finding names: their positions in `operations`, each with that of its evidence.
    fn marks(&self, finding: &Finding) -> Vec<(usize, usize)> {
        let host = self.host;
        let instance = first_instance(finding);
        let main = instance.first().and_then(|main| host.operation(main));
        let named = instance.iter().enumerate().filter_map(|(index, evidence)| {
            let at = host.operation(evidence).or_else(|| {
                let lifetime = host.allocation(evidence.address.or(instance[0].address)?, main?)?;
                // Where one call site does both, a finding names the free before the allocation.
                let is_free =
                    |at: &usize| index + 1 < instance.len() && Some(host.items[*at].stack) == evidence.stack;
                let is_making = Some(host.items[lifetime.made].stack) == evidence.stack;
                lifetime.freed().filter(is_free).or(is_making.then_some(lifetime.made))
            })?;
            Some((self.operations.binary_search_by_key(&at, |operation| operation.0).ok()?, index))
        });
        named.collect()
    }

    /// Boxes for some positions in `operations`, with gaps for the rest. Returns the box of each.
    fn diagram(&self, drawn: &BTreeSet<usize>) -> (Diagram, BTreeMap<usize, usize>) {
        let lanes: Vec<Lane> =
            drawn.iter().map(|&at| self.operations[at].1).collect::<BTreeSet<_>>().into_iter().collect();
        let mut diagram = Diagram::default();
        diagram.lanes = lanes.iter().map(|&lane| self.title(lane)).collect();
        let (mut items, mut records, mut next) = (BTreeMap::new(), FxHashMap::default(), 0);
        for &position in drawn {
            let (at, lane) = self.operations[position];
            let (row, lane) = (self.host.items[at].row, lanes.binary_search(&lane).unwrap_or(0));
            if position > next {
                diagram.items.push(Item::gap(lane, HumanCount((position - next) as u64).to_string()));
                records.clear();
            }
            let (item, lines) = (diagram.items.len(), self.words(row));
            let tip = match row {
                Row::Launch(id) => {
                    self.kernels.get(&self.host.launches[id].kernel).cloned().unwrap_or_default()
                }
                _ => format!("seq {}", self.host.items[at].seq),
            };
            diagram.items.push(Item {
                lane,
                class: class(self.host, row).unwrap_or("edge"),
                lines,
                tip,
                marks: Vec::new(),
            });
            if let Row::Event(index) = row {
                let event = &self.host.events[index];
                match event.kind {
                    HostKind::EventRecord => _ = records.insert((event.process, event.object), item),
                    HostKind::EventWait | HostKind::EventSync => {
                        let record = records.get(&(event.process, event.object));
                        diagram.links.extend(record.map(|&record| (record, item, Link::Order)));
                    }
                    _ => {}
                }
            }
            items.insert(position, item);
            next = position + 1;
        }
        if let Some(last) = diagram.items.last().filter(|_| next < self.operations.len()) {
            diagram
                .items
                .push(Item::gap(last.lane, HumanCount((self.operations.len() - next) as u64).to_string()));
        }
        diagram.line_up();
        (1..diagram.items.len()).for_each(|item| diagram.follow(item - 1, item));
        (diagram, items)
    }

    /// The operations that a finding names, among their neighbours.
    pub fn around(&self, finding: &Finding) -> Markup {
        let marks = self.marks(finding);
        if marks.is_empty() {
            return self.around_call(finding).unwrap_or_default();
        }
        let near =
            |&(at, _): &(usize, usize)| at.saturating_sub(AROUND)..self.operations.len().min(at + AROUND + 1);
        let (mut diagram, items) = self.diagram(&marks.iter().flat_map(near).collect());
        for (at, evidence) in &marks {
            let marks = &mut diagram.items[items[at]].marks;
            marks.extend(finding.evidence[*evidence].site.filter(|site| !marks.contains(site)));
        }
        if let ([first, .., last], Family::Host) = (&marks[..], finding.family) {
            diagram.links.push((items[&first.0], items[&last.0], Link::Pair("unordered")));
        }
        figure(
            diagram.render("The host's operations around the finding"),
            "The host's operations, in the order of its calls.",
        )
    }

    /// The calls around one that left no other row, as one that failed does.
    fn around_call(&self, finding: &Finding) -> Option<Markup> {
        let evidence = finding.evidence.first()?;
        let seq = evidence.seq?;
        let process =
            self.calls.iter().find(|call| (call.seq, Some(call.stack)) == (seq, evidence.stack))?.process;
        let calls: Vec<&ApiCall> = self.calls.iter().filter(|call| call.process == process).collect();
        let at = calls.partition_point(|call| call.seq < seq);
        let mut diagram = Diagram::default();
        diagram.lanes = vec![self.title((process, 0))];
        diagram.items.extend(calls[at.saturating_sub(AROUND)..calls.len().min(at + AROUND + 1)].iter().map(
            |call| {
                let result = if call.result == 0 { String::new() } else { format!("error {}", call.result) };
                let marks = evidence.site.filter(|_| call.seq == seq).into_iter().collect();
                Item { class: "global", lines: [clipped(&call.name, 28), result], marks, ..Item::default() }
            },
        ));
        diagram.line_up();
        Some(figure(diagram.render("The calls around the finding"), "The host's calls, in order."))
    }

    pub fn overview(&self, findings: &[&Finding]) -> Markup {
        let count = self.operations.len();
        let marks = |finding: &&Finding| {
            let number = finding.number;
            self.marks(finding).into_iter().take(1).map(move |(at, _)| (at, number))
        };
        let marks: Vec<(usize, usize)> = findings.iter().flat_map(marks).collect();
        let caption = format!(
            "{}, in the order of the host's calls.{}",
            counted(count as u64, "operation", "operations"),
            if marks.is_empty() { "" } else { " A number is a finding's." }
        );
        if count > MAX_BOXES {
            return figure(self.spread(&marks), &caption);
        }
        let (mut diagram, items) = self.diagram(&(0..count).collect());
        marks.iter().for_each(|(at, number)| diagram.items[items[at]].marks.push(number - 1));
        figure(diagram.render("The host's operations on each stream"), &caption)
    }

    /// How many operations of each class each stretch of each lane has.
    fn spread(&self, marks: &[(usize, usize)]) -> Markup {
        const CLASSES: [&str; 4] = ["load", "copy", "sync", "global"];
        let (count, bins) = (self.operations.len(), BINS.min(self.operations.len()));
        let mut lanes = BTreeMap::<Lane, (usize, BTreeMap<usize, [usize; 4]>)>::new();
        for (position, &(at, lane)) in self.operations.iter().enumerate() {
            let class = class(self.host, self.host.items[at].row);
            let (all, cells) = lanes.entry(lane).or_default();
            cells.entry(position * bins / count).or_default()
                [CLASSES.iter().position(|it| Some(*it) == class).unwrap_or(3)] += 1;
            *all += 1;
        }
        let mut lanes: Vec<_> = lanes.into_iter().collect();
        lanes.sort_by_key(|(lane, (all, _))| {
            (!marks.iter().any(|mark| self.operations[mark.0].1 == *lane), !all)
        });
        let others = lanes.split_off(lanes.len().min(MAX_LANES)).len();
        lanes.sort_by_key(|lane| lane.0);
        let (width, x) = (900 / bins, |bin: usize| 150 + bin * (900 / bins));
        html! {
            div.scroll {
                svg role="img" aria-label="How the host's operations are spread over the streams"
                    viewBox={ "0 0 1060 " (48 * lanes.len() + 8) } style="max-width:1060px;min-width:740px" {
                    @for ((lane, (all, cells)), y) in lanes.iter().zip((16..).step_by(48)) {
                        g.lane {
                            @let [name, process] = self.title(*lane);
                            text.title x="0" y=(y + 14) { (name) }
                            text.subtitle x="0" y=(y + 27) { (HumanCount(*all as u64)) " " (process) }
                            line.track x1="144" x2="1056" y1=(y + 16) y2=(y + 16) {}
                            @for (&bin, counts) in cells {
                                @for class in (0..4).filter(|&class| counts[class] > 0) {
                                    rect.cell.(CLASSES[class]) x=(x(bin)) y=(y + 8 * class) width=(width.max(2) - 1) height="7" {}
                                }
                            }
                            @for &(at, number) in marks.iter().filter(|mark| self.operations[mark.0].1 == *lane) {
                                a.item href={ "#finding-" (number) } {
                                    circle.main cx=(x(at * bins / count) + width / 2) cy=(y - 7) r="8" {}
                                    text.number x=(x(at * bins / count) + width / 2) y=(y - 3) { (number) }
                                }
                            }
                        }
                    }
                }
            }
            p.key {
                @for (class, word) in CLASSES.iter().zip(["launches", "copies and memsets", "synchronisation", "allocations"]) {
                    span.cell.(class) { (word) }
                }
                @if others > 0 { "Not drawn: " (counted(others as u64, "quieter stream", "quieter streams")) "." }
            }
        }
    }
}

fn figure(picture: Markup, caption: &str) -> Markup {
    html! { figure.streams { (picture) figcaption { (caption) } } }
}

/// The class of a row's box, if it is worth one.
fn class(host: &Host, row: Row) -> Option<&'static str> {
    use HostKind::*;
    match row {
        Row::Launch(_) => Some("load"),
        Row::Memcpy(_) | Row::Memset(_) => Some("copy"),
        Row::Allocation(index) => {
            let memory = host.allocations[index].memory;
            (!matches!(memory, Memory::Driver | Memory::Module | Memory::Arena)).then_some("global")
        }
        Row::Event(index) => match host.events[index].kind {
            ContextSync | StreamSync | EventRecord | EventWait | EventSync | StreamWrite | StreamWait
            | StreamReduce | HostFunction | GraphBegin | GraphEnd => Some("sync"),
            CpuRead | CpuWrite => Some("copy"),
            _ => None,
        },
    }
}
