//! Happens-before between the host's work as a graph, and the vector clocks that answer for it.

use smallvec::SmallVec;

use super::{Part, Work};
use crate::order::assumptions::Assumption;

/// A moment: the end of some work, or the point at which several others have all passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Moment(u32);

/// A piece of work, by its position in an order that agrees with happens-before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(pub usize);

impl Moment {
    /// Before all else.
    pub const START: Self = Self(0);

    fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Default)]
struct Node {
    after: SmallVec<[Moment; 4]>,
    /// What it comes after only if an assumption holds.
    assumed: Option<(Moment, &'static Assumption)>,
    work: Option<u32>,
}

pub struct Dag {
    nodes: Vec<Node>,
    works: Vec<Work>,
}

impl Default for Dag {
    fn default() -> Self {
        Self { nodes: vec![Node::default()], works: Vec::new() }
    }
}

impl Dag {
    fn add(&mut self, node: Node) -> Moment {
        self.nodes.push(node);
        Moment(self.nodes.len() as u32 - 1)
    }

    /// The moment at which all of `after` have passed.
    pub fn join(&mut self, after: impl IntoIterator<Item = Moment>) -> Moment {
        let mut after: SmallVec<[Moment; 4]> = after.into_iter().filter(|&it| it != Moment::START).collect();
        after.dedup();
        match after[..] {
            [] => Moment::START,
            [only] => only,
            _ => self.add(Node { after, ..Node::default() }),
        }
    }

    /// A moment after `certain` and, if the assumption holds, after `assumed` too.
    pub fn assume(&mut self, certain: Moment, assumed: Moment, assumption: &'static Assumption) -> Moment {
        if assumed == certain || assumed == Moment::START {
            return certain;
        }
        self.add(Node {
            after: [certain].into_iter().collect(),
            assumed: Some((assumed, assumption)),
            work: None,
        })
    }

    /// The end of some work that starts after all of `after`.
    pub fn work(&mut self, after: impl IntoIterator<Item = Moment>, work: Work) -> Moment {
        self.works.push(work);
        let work = Some(self.works.len() as u32 - 1);
        self.add(Node { after: after.into_iter().collect(), assumed: None, work })
    }

    /// A moment after `after`, and after whatever [`Self::delay`] adds later.
    pub fn placeholder(&mut self, after: Moment) -> Moment {
        self.add(Node { after: [after].into_iter().collect(), ..Node::default() })
    }

    pub fn delay(&mut self, placeholder: Moment, until: Moment) {
        self.nodes[placeholder.index()].after.push(until);
    }

    /// Sorts the work. Only a stream's wait can have been added before what it depends on. `awaited` is all that the
    /// host has waited for.
    pub fn finish(self, awaited: Moment) -> Order {
        let mut entered = vec![false; self.nodes.len()];
        let mut sorted = Vec::with_capacity(self.nodes.len());
        let mut todo: Vec<(Moment, bool)> = Vec::new();
        for root in 0..self.nodes.len() as u32 {
            todo.push((Moment(root), false));
            while let Some((moment, is_ready)) = todo.pop() {
                let node = &self.nodes[moment.index()];
                if is_ready {
                    sorted.push(moment);
                } else if !std::mem::replace(&mut entered[moment.index()], true) {
                    todo.push((moment, true));
                    let earlier = node.after.iter().copied().chain(node.assumed.map(|assumed| assumed.0));
                    todo.extend(
                        earlier.filter(|earlier| !entered[earlier.index()]).map(|earlier| (earlier, false)),
                    );
                }
            }
        }
        let works = sorted.iter().filter_map(|moment| self.nodes[moment.index()].work);
        Order {
            steps: works.map(|work| self.works[work as usize]).collect(),
            nodes: self.nodes,
            sorted,
            awaited,
        }
    }
}

/// One process's work.
pub struct Order {
    /// Indexed by [`StepId`].
    pub steps: Vec<Work>,
    nodes: Vec<Node>,
    sorted: Vec<Moment>,
    awaited: Moment,
}

impl Order {
    pub fn step(&self, id: StepId) -> &Work {
        &self.steps[id.0]
    }

    pub fn ids(&self) -> impl Iterator<Item = StepId> + use<> {
        (0..self.steps.len()).map(StepId)
    }

    /// The assumptions that any of its edges rest on.
    pub fn assumptions(&self) -> Vec<&'static Assumption> {
        let mut used: Vec<_> =
            self.nodes.iter().filter_map(|node| node.assumed).map(|assumed| assumed.1).collect();
        used.sort_unstable();
        used.dedup();
        used
    }

    /// Puts the work on as few chains as a greedy choice finds, so that clocks stay as short as the program is wide.
    pub fn clocks(&self, holding: &[&Assumption]) -> Clocks {
        let mut of_moments: Vec<Clock> = vec![Clock::new(); self.nodes.len()];
        let mut lengths = Vec::<u32>::new();
        let mut places = Vec::with_capacity(self.steps.len());
        for &moment in &self.sorted {
            let node = &self.nodes[moment.index()];
            let assumed =
                node.assumed.filter(|assumed| holding.contains(&assumed.1)).map(|assumed| assumed.0);
            let mut clock = Clock::from_elem(0, lengths.len());
            for earlier in node.after.iter().copied().chain(assumed) {
                for (own, time) in clock.iter_mut().zip(&of_moments[earlier.index()]) {
                    *own = (*own).max(*time);
                }
            }
            if node.work.is_some() && self.steps[places.len()].part == Part::Probe {
                places.push((NO_CHAIN, moment));
            } else if node.work.is_some() {
                let finished = clock.iter().zip(&lengths).position(|(known, length)| known == length);
                let chain = finished.unwrap_or(lengths.len());
                if finished.is_none() {
                    lengths.push(0);
                    clock.push(0);
                }
                lengths[chain] += 1;
                clock[chain] = lengths[chain];
                places.push((chain, moment));
            }
            of_moments[moment.index()] = clock;
        }
        let awaited = of_moments[self.awaited.index()].clone();
        let place =
            |(chain, moment): (usize, Moment)| (chain, std::mem::take(&mut of_moments[moment.index()]));
        Clocks { places: places.into_iter().map(place).collect(), chains: lengths.len(), awaited }
    }
}

/// For each chain, how many of its steps have passed.
type Clock = SmallVec<[u32; 4]>;

/// The chain of a probe.
const NO_CHAIN: usize = usize::MAX;

/// Each step but a probe is on a chain, within which all is ordered, and knows how far every chain had come before it.
pub struct Clocks {
    places: Vec<(usize, Clock)>,
    pub chains: usize,
    awaited: Clock,
}

impl Clocks {
    pub fn chain(&self, step: StepId) -> usize {
        self.places[step.0].0
    }

    pub fn is_probe(&self, step: StepId) -> bool {
        self.chain(step) == NO_CHAIN
    }

    /// How many steps of a chain happen before this one, or are it.
    pub fn known(&self, step: StepId, chain: usize) -> u32 {
        self.places[step.0].1.get(chain).copied().unwrap_or(0)
    }

    /// A step's place on its chain, counted from 1.
    pub fn time(&self, step: StepId) -> u32 {
        self.known(step, self.chain(step))
    }

    /// Whether the host has waited for a step by the end.
    pub fn is_awaited(&self, step: StepId) -> bool {
        self.awaited.get(self.chain(step)).is_some_and(|&time| time >= self.time(step))
    }

    /// Whether `first` happens before `second`, or is it.
    pub fn precedes(&self, first: StepId, second: StepId) -> bool {
        if self.is_probe(first) {
            first == second
        } else {
            self.time(first) <= self.known(second, self.chain(first))
        }
    }
}
