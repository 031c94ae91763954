//! One block: what its warps ran, its asynchronous operations in flight, and the phases of its mbarriers.

use std::collections::{BTreeMap, VecDeque};

use warptrace_analysis::trace::op::{Arrive, Async, MbarrierArrival, Op, Queue, Wait};
use warptrace_analysis::trace::{File, LaunchId, Program, SharedAddress, SiteId};
use warptrace_analysis::{BarrierRole as Role, BarrierUse, barrier_uses};
use warptrace_schema::{Event, Named, Result};

use crate::schedule::{Instruction, schedule};
use crate::tracks::{Slice, Track};

pub struct Block<'a> {
    program: &'a Program,
    warps: BTreeMap<u32, Vec<Instruction>>,
    /// What its own warps did with mbarriers, in the order in which they did it.
    uses: Vec<BarrierUse>,
    /// The steps of its longest warp.
    pub steps: u64,
}

impl<'a> Block<'a> {
    /// Nothing if the trace has no event of it.
    pub fn load(program: &'a Program, launch: u32, block: u32) -> Result<Option<Self>> {
        let launches = launch..launch + 1;
        let mut warps = BTreeMap::<u32, Vec<Instruction>>::new();
        let mut cluster = None;
        for part in program.trace.parts::<Event>()?.iter().filter(|part| part.may_hold(&launches)) {
            File::default().read(program, part, &launches, |chunk| {
                for rows in chunk.warps().filter(|rows| chunk.geometry.block_of(rows.warp) == block) {
                    cluster = Some(chunk.geometry.cluster);
                    warps.entry(chunk.geometry.number_of(rows.warp)).or_default().extend(rows.all().map(
                        |row| {
                            let event = row.event();
                            let turn = (event.order != 0).then_some((part.number, event.order));
                            Instruction { event, op: row.op(), turn, steps: 0..0 }
                        },
                    ));
                }
            })?;
        }
        let Some(cluster) = cluster else { return Ok(None) };
        schedule(warps.values_mut());
        let mut uses = barrier_uses(program, launches, &|_: LaunchId, candidate| candidate == cluster)?;
        uses.retain(|used| used.block == block);
        let steps = warps.values().filter_map(|all| Some(all.last()?.steps.end)).max().unwrap_or(0);
        Ok(Some(Self { program, warps, uses, steps }))
    }

    /// Its tracks, timed in steps.
    pub fn tracks(&self) -> Vec<Track> {
        let phases = self.phases();
        let mut in_flight = self.deliveries(&phases);
        let mut tracks = Vec::new();
        for (warp, all) in &self.warps {
            tracks.push(Track::of(
                format!("warp {warp}"),
                all.iter().map(|one| self.slice(one, one.steps.end)).collect(),
            ));
            in_flight.extend(self.groups(all));
        }
        tracks.push(Track::of("in flight", in_flight));
        for (barrier, all) in phases {
            let slices = all.into_iter().map(|(phase, steps)| Slice::new(format!("phase {phase}"), steps));
            tracks.push(Track::of(format!("mbarrier {:#x}", barrier.0), slices.collect()));
        }
        tracks
    }

    /// An instruction, drawn until `end`.
    fn slice(&self, instruction: &Instruction, end: u64) -> Slice {
        let event = &instruction.event;
        let site = &self.program.site(SiteId(event.site)).row;
        let hex = |address: u64| if address == 0 { String::new() } else { format!("{address:#x}") };
        Slice::new(event.kind.name(), instruction.steps.start..end)
            .with("line", if site.line == 0 { String::new() } else { format!("{}:{}", site.file, site.line) })
            .with("site", event.site)
            .with("warp", event.warp)
            .with("mask", hex(event.mask.into()))
            .with("address", hex(event.address))
    }

    fn instruction(&self, used: &BarrierUse) -> Option<&Instruction> {
        self.warps.get(&used.warp)?.get(used.event.checked_sub(1)? as usize)
    }

    /// A phase runs from the first arrival or copy that counts towards it, until a warp is seen to be past it.
    fn phases(&self) -> Phases {
        let mut all = Phases::new();
        let mut open = BTreeMap::<SharedAddress, Vec<usize>>::new();
        for used in &self.uses {
            let Some(instruction) = self.instruction(used) else { continue };
            let phases = all.entry(used.barrier).or_default();
            let open = open.entry(used.barrier).or_default();
            for place in open
                .extract_if(.., |place| phases[*place].0 < used.phase || used.role == Role::Init)
                .collect::<Vec<_>>()
            {
                phases[place].1.end = instruction.steps.end;
            }
            let counts = matches!(used.role, Role::Arrive | Role::Copy);
            if counts && !open.iter().any(|&place| phases[place].0 == used.phase) {
                open.push(phases.len());
                phases.push((used.phase, instruction.steps.end - 1..self.steps));
            }
        }
        all
    }

    /// The copies that complete on an mbarrier, each until its phase ends.
    fn deliveries(&self, phases: &Phases) -> Vec<Slice> {
        let mut slices = Vec::new();
        let mut drawn = None;
        for used in &self.uses {
            let Some(instruction) = self.instruction(used) else { continue };
            let awaits_copies = matches!(
                instruction.op,
                Op::Async(Async::Delivery(_))
                    | Op::Arrive(Arrive::Mbarrier(MbarrierArrival { follows_copies: true, .. }))
            );
            // A multicast is a use for each block that it reaches.
            if !awaits_copies || drawn.replace((used.warp, used.event)) == Some((used.warp, used.event)) {
                continue;
            }
            let own = &phases[&used.barrier];
            let begun = &own[..own.partition_point(|phase| phase.1.start < instruction.steps.end)];
            let end =
                begun.iter().rfind(|phase| phase.0 == used.phase).map_or(self.steps, |phase| phase.1.end);
            slices.push(
                self.slice(instruction, end)
                    .with("mbarrier", format!("{:#x}", used.barrier.0))
                    .with("phase", used.phase),
            );
        }
        slices
    }

    /// A warp's groups of copies, stores and multiplies, each from its first operation until a wait covers it.
    fn groups(&self, all: &[Instruction]) -> Vec<Slice> {
        let [mut copies, mut stores, mut multiplies] = <[Groups; 3]>::default();
        let mut ended = Vec::new();
        for instruction in all {
            let end = instruction.steps.end;
            match instruction.op {
                Op::Async(Async::Copy { .. }) => copies.add(instruction),
                Op::Async(Async::BulkStore { .. }) => stores.add(instruction),
                Op::Async(Async::Wgmma { commits, .. }) => {
                    multiplies.add(instruction);
                    if commits {
                        multiplies.commit();
                    }
                }
                Op::Commit(Queue::Copies) => copies.commit(),
                Op::Commit(Queue::BulkStores) => stores.commit(),
                // From here on the arrival stands for them.
                Op::Arrive(Arrive::Mbarrier(arrival)) if arrival.follows_copies => {
                    ended.extend(copies.open.take().map(|first| (first, end)));
                }
                Op::Wait(Wait::Groups { pending, .. }) => {
                    ended.extend(copies.wait(pending).chain(stores.wait(pending)).map(|first| (first, end)));
                }
                Op::Wait(Wait::Wgmma(pending)) => {
                    ended.extend(multiplies.wait(pending).map(|first| (first, end)))
                }
                _ => {}
            }
        }
        for mut groups in [copies, stores, multiplies] {
            groups.commit();
            ended.extend(groups.wait(0).map(|first| (first, self.steps)));
        }
        ended.into_iter().map(|(first, end)| self.slice(first, end)).collect()
    }
}

/// Each barrier's phases with their steps, in the order in which they begin.
type Phases = BTreeMap<SharedAddress, Vec<(u32, std::ops::Range<u64>)>>;

/// One kind of operation of one warp. A group is known by its first operation; an empty one has none.
#[derive(Default)]
struct Groups<'a> {
    open: Option<&'a Instruction>,
    committed: VecDeque<Option<&'a Instruction>>,
}

impl<'a> Groups<'a> {
    fn add(&mut self, instruction: &'a Instruction) {
        self.open.get_or_insert(instruction);
    }

    fn commit(&mut self) {
        self.committed.push_back(self.open.take());
    }

    /// Takes out all groups but the latest `pending`.
    fn wait(&mut self, pending: u32) -> impl Iterator<Item = &'a Instruction> {
        self.committed.drain(..self.committed.len().saturating_sub(pending as usize)).flatten()
    }
}
