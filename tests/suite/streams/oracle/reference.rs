//! CUDA's rules of order, as an explicit graph of points in time. It is slow, and shares nothing with the analysis.

use std::collections::{BTreeMap, BTreeSet};

use super::program::*;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Point(usize);

/// The points of a call or a node that others wait for.
#[derive(Clone, Copy)]
struct Ends {
    start: Point,
    trigger: Point,
    end: Point,
}

/// What work starts behind, and what its `griddepcontrol.wait` waits for.
#[derive(Clone, Default)]
struct Dependencies {
    start: Vec<Point>,
    awaited: Vec<Point>,
}

impl Dependencies {
    fn add(&mut self, source: Ends, early: Option<Early>) {
        self.start.push(match early {
            None => source.end,
            Some(Early::AtTrigger) => source.trigger,
            Some(Early::AtStart | Early::LaunchCompletion) => source.start,
        });
        if matches!(early, Some(Early::AtTrigger | Early::AtStart)) {
            self.awaited.push(source.end);
        }
    }
}

#[derive(Default)]
struct Reference {
    /// The points right before each point.
    sources: Vec<Vec<Point>>,
    /// The start of each kernel, memset and copy.
    starts: Vec<Point>,
    /// Each access, with the number of the one that makes it.
    accesses: Vec<(usize, Point, Access)>,
    /// The latest record of each event.
    events: BTreeMap<Event, (Ends, Option<Early>)>,
    /// When each flag is set. A wait may be submitted before its signal.
    flags: BTreeMap<Flag, Point>,
    /// For each stream, the kernels whose programmatic events it has waited for since its last launch.
    awaited: BTreeMap<usize, Vec<Point>>,
}

fn is_on_stream(call: &Call) -> bool {
    !matches!(call, Call::SyncEvent(_) | Call::SyncDevice)
}

/// Whether a call waits for the whole of an earlier one, other than by being next on its stream.
fn waits_for((stream, call): &(usize, Call), (other_stream, earlier): &(usize, Call)) -> bool {
    let blocks_host = matches!(
        earlier,
        Call::SyncEvent(_) | Call::SyncDevice | Call::SyncStream | Call::BlockingCopyToHost { .. }
    );
    // Stream 0 is the legacy default stream, and 1 and 2 are blocking.
    let meets_legacy = matches!((stream, other_stream), (0, 1 | 2) | (1 | 2, 0));
    blocks_host
        || (meets_legacy && is_on_stream(call) && is_on_stream(earlier))
        || matches!(call, Call::SyncDevice)
        || matches!((call, earlier), (Call::Graph { exec, .. }, Call::Graph { exec: same, .. }) if exec == same)
}

impl Reference {
    fn point(&mut self, after: impl IntoIterator<Item = Point>) -> Point {
        self.sources.push(after.into_iter().collect());
        Point(self.sources.len() - 1)
    }

    fn flag(&mut self, flag: Flag) -> Point {
        let unused = self.point([]);
        *self.flags.entry(flag).or_insert(unused)
    }

    fn set(&mut self, flag: Flag, after: Point) {
        let set = self.flag(flag);
        self.sources[set.0].push(after);
    }

    /// Work that has no parts, and that ends once it has started and `also` have come.
    fn whole(&mut self, start: Point, also: impl IntoIterator<Item = Point>) -> Ends {
        Ends { start, trigger: start, end: self.point(also.into_iter().chain([start])) }
    }

    fn transfer(&mut self, start: Point, access: Access) -> Ends {
        let point = self.point([start]);
        self.accesses.push((self.starts.len(), point, access));
        self.starts.push(start);
        self.whole(start, [point])
    }

    /// A trigger makes none of the kernel's own accesses visible. A kernel with none triggers as it exits.
    fn kernel(&mut self, start: Point, awaited: &[Point], steps: &[Step]) -> Ends {
        let mut now = start;
        let mut waited = start;
        let mut trigger = None;
        for step in steps {
            match *step {
                Step::Access(access) => {
                    now = self.point([now]);
                    self.accesses.push((self.starts.len(), now, access));
                }
                Step::Trigger => trigger = trigger.or(Some(waited)),
                Step::GridWait => {
                    waited = self.point(awaited.iter().copied().chain([start]));
                    now = self.point([now, waited]);
                }
                Step::Release(flag) => self.set(flag, now),
                Step::Acquire(flag) => {
                    let set = self.flag(flag);
                    now = self.point([now, set]);
                }
            }
        }
        self.starts.push(start);
        let end = self.point(awaited.iter().copied().chain([now]));
        Ends { start, trigger: trigger.unwrap_or(waited), end }
    }

    fn record(&mut self, event: Event, start: Point) -> Ends {
        let ends = self.whole(start, []);
        self.events.insert(event, (ends, None));
        ends
    }

    /// An event that was never recorded holds nothing back.
    fn dependencies_on(&self, event: Event) -> Dependencies {
        let mut dependencies = Dependencies::default();
        if let Some(&(source, early)) = self.events.get(&event) {
            dependencies.add(source, early);
        }
        dependencies
    }

    fn graph(&mut self, begin: Point, nodes: &[Node]) -> Ends {
        let mut placed = Vec::<Ends>::new();
        for (index, node) in nodes.iter().enumerate() {
            let mut after = Dependencies { start: vec![begin], awaited: Vec::new() };
            for (source, early) in node.sources(&nodes[..index]) {
                after.add(placed[source], early);
            }
            let start = self.point(after.start);
            placed.push(match node.work {
                NodeWork::Kernel(ref steps) => self.kernel(start, &after.awaited, steps),
                NodeWork::Memset { word } => self.transfer(start, Access { word, writes: true }),
                NodeWork::Record(event) => self.record(event, start),
                NodeWork::Wait(event) => self.whole(start, self.dependencies_on(event).start),
                NodeWork::Child(ref inner) => self.graph(start, inner),
                NodeWork::Empty => self.whole(start, []),
            });
        }
        self.whole(begin, placed.iter().map(|node| node.end))
    }

    fn call(&mut self, (stream, call): &(usize, Call), after: Dependencies) -> Ends {
        let start = self.point(after.start);
        match *call {
            Call::Launch { ref steps, event, .. } => {
                let awaited = [after.awaited, self.awaited.remove(stream).unwrap_or_default()].concat();
                let ends = self.kernel(start, &awaited, steps);
                self.events.extend(event.map(|(event, early)| (event, (ends, Some(early)))));
                ends
            }
            Call::Graph { ref nodes, .. } => self.graph(start, nodes),
            Call::Memset { word } => self.transfer(start, Access { word, writes: true }),
            Call::BlockingCopyToHost { word } => self.transfer(start, Access { word, writes: false }),
            Call::WriteFlag(flag) => {
                self.set(flag, start);
                self.whole(start, [])
            }
            Call::WaitFlag(flag) => {
                let set = self.flag(flag);
                self.whole(start, [set])
            }
            Call::Record(event) => self.record(event, start),
            Call::Wait(event) => {
                let on_event = self.dependencies_on(event);
                self.awaited.entry(*stream).or_default().extend(on_event.awaited);
                self.whole(start, on_event.start)
            }
            Call::SyncEvent(event) => self.whole(start, self.dependencies_on(event).start),
            Call::SyncStream | Call::SyncDevice => self.whole(start, []),
        }
    }

    fn of(program: &Program) -> Self {
        let mut this = Self::default();
        let mut placed = Vec::<Ends>::new();
        for (index, own @ (stream, call)) in program.iter().enumerate() {
            let earlier = &program[..index];
            let mut after = Dependencies::default();
            for (_, &ends) in earlier.iter().zip(&placed).filter(|(other, _)| waits_for(own, other)) {
                after.add(ends, None);
            }
            let previous = earlier.iter().rposition(|(other, call)| other == stream && is_on_stream(call));
            if let Some(previous) = previous
                && is_on_stream(call)
            {
                let overtakes = matches!(
                    (&earlier[previous].1, call),
                    (Call::Launch { .. }, Call::Launch { programmatic: true, .. })
                );
                after.add(placed[previous], overtakes.then_some(Early::AtTrigger));
            }
            placed.push(this.call(own, after));
        }
        this
    }

    fn all_before(&self, point: Point) -> BTreeSet<Point> {
        let mut found = BTreeSet::new();
        let mut todo = self.sources[point.0].clone();
        while let Some(next) = todo.pop() {
            if found.insert(next) {
                todo.extend(&self.sources[next.0]);
            }
        }
        found
    }
}

/// How the kernels, memsets and copies that share a word stand to each other. They are counted in the program's order.
#[derive(Debug, Default)]
pub struct Pairs {
    /// Each both ways round.
    pub racing: BTreeSet<(usize, usize)>,
    /// The first starts before the second uses the word.
    pub in_a_row: BTreeSet<(usize, usize)>,
}

/// `None` if the program never ends, because a flag is set only after a wait for it.
pub fn pairs(program: &Program) -> Option<Pairs> {
    let reference = Reference::of(program);
    if reference.flags.values().any(|&set| reference.all_before(set).contains(&set)) {
        return None;
    }
    let mut pairs = Pairs::default();
    for &(first_work, first, a) in &reference.accesses {
        for &(second_work, second, b) in &reference.accesses {
            if first_work == second_work || a.word != b.word {
                continue;
            }
            let before_second = reference.all_before(second);
            if before_second.contains(&reference.starts[first_work]) {
                pairs.in_a_row.insert((first_work, second_work));
            }
            let is_ordered = before_second.contains(&first) || reference.all_before(first).contains(&second);
            if (a.writes || b.writes) && !is_ordered {
                pairs.racing.insert((first_work, second_work));
            }
        }
    }
    Some(pairs)
}
