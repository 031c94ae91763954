//! The bytes that each piece of the host's work touches.

use rustc_hash::FxHashMap;
use warptrace_schema::{ARRAY_SPACE, HostKind};

use crate::detect::questions::Details;
use crate::detect::summary::Extent;
use crate::detect::summary::Summaries;
use crate::order::host::dependent_launch::GridUse;
use crate::order::host::{Launches, Part, Work};
use crate::trace::Class;
use crate::trace::Program;
use crate::trace::bytes::{ByteSet, Span};
use crate::trace::host::{Lifetime, Lifetimes, Resources, Row, Tables, Through};
use crate::trace::{LaunchId, SiteId};

/// Physical memory that is mapped more than once is compared at made-up addresses from here on, below those of arrays.
const PHYSICAL_SPACE: u64 = ARRAY_SPACE / 2;

/// What makes a [`Use`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Site(SiteId),
    Resource(Through),
    /// A copy, a memset or a stream's write.
    Call,
    Allocation,
    Free,
    /// A pool lets a freed suballocation be handed out again.
    Recycle,
    /// An instruction or a system call of the host's.
    Cpu,
}

impl Source {
    /// Whether the bytes may not be touched at all.
    pub fn is_guess(self) -> bool {
        matches!(self, Self::Resource(Through::OtherTexture | Through::Unknown))
    }
}

#[derive(Clone, Copy)]
pub struct Use {
    pub bytes: Span,
    pub class: Class,
    pub source: Source,
    /// The program's address of the first byte.
    address: u64,
}

impl Use {
    fn new(bytes: Span, class: Class, source: Source) -> Self {
        Self { bytes, class, source, address: bytes.start }
    }

    /// Some of its bytes, at the program's addresses.
    pub fn as_addressed(&self, part: Span) -> Span {
        Span::new(self.address.wrapping_add(part.start - self.bytes.start), part.len())
    }
}

/// A mapping whose physical memory another maps too, and its first address in the physical space.
type Alias<'a> = (&'a Lifetime, u64);

pub struct Footprints<'a> {
    pub program: &'a Program,
    pub tables: &'a Tables,
    pub lifetimes: &'a Lifetimes,
    pub summaries: &'a Summaries,
    pub resources: Resources<'a>,
    aliases: Vec<Alias<'a>>,
    /// What copies write on the device outside every allocation: the variables of a trace that does not list them.
    unlisted: ByteSet,
}

impl<'a> Footprints<'a> {
    pub fn new(
        program: &'a Program,
        tables: &'a Tables,
        lifetimes: &'a Lifetimes,
        summaries: &'a Summaries,
    ) -> Self {
        Self {
            program,
            tables,
            lifetimes,
            summaries,
            resources: Resources::new(program, tables),
            aliases: aliases(lifetimes),
            unlisted: unlisted(tables, lifetimes),
        }
    }

    pub fn extents(&self, launch: LaunchId) -> &'a [Extent] {
        &self.summaries.of(launch).extents
    }

    /// With each instruction, copy and memset standing for all the bytes from its first to its last.
    pub fn hulls(&self, work: &Work) -> Vec<Use> {
        self.uses(work, None)
    }

    /// An instruction has bytes only if `details` were asked for them.
    pub fn exact(&self, work: &Work, details: &Details) -> Vec<Use> {
        self.uses(work, Some(details))
    }

    fn uses(&self, work: &Work, details: Option<&Details>) -> Vec<Use> {
        let mut uses = match work.item.row {
            Row::Launch(index) => self.of_launch(work, LaunchId::at(index), details),
            Row::Memcpy(_) | Row::Memset(_) => self.of_transfer(work, details.is_some()),
            Row::Allocation(index) => {
                let row = &self.tables.allocations[index];
                if !row.freed {
                    return vec![Use::new(
                        Span::new(row.address, row.size),
                        Class::Write,
                        Source::Allocation,
                    )];
                }
                let ended = self.lifetimes.ended_by(work.position);
                return ended.map(|lifetime| Use::new(lifetime.bytes, Class::Write, Source::Free)).collect();
            }
            Row::Event(index) => {
                let row = &self.tables.events[index];
                let bytes = Span::new(row.address, row.size);
                vec![match row.kind {
                    HostKind::StreamWrite | HostKind::StreamReduce => {
                        Use::new(Span::new(row.object, row.size.max(4)), Class::StrongWrite, Source::Call)
                    }
                    HostKind::CpuRead => Use::new(bytes, Class::Read, Source::Cpu),
                    HostKind::CpuWrite => Use::new(bytes, Class::Write, Source::Cpu),
                    HostKind::Recycle => Use::new(bytes, Class::Write, Source::Recycle),
                    _ => return Vec::new(),
                }]
            }
        };
        uses.extend(self.physical(work, &uses));
        uses
    }

    fn of_launch(&self, work: &Work, launch: LaunchId, details: Option<&Details>) -> Vec<Use> {
        let grid = self.grid_use(launch);
        let can_wait = self.program.kernel_of(self.row(launch)).features.grid_wait;
        let mut uses = Vec::new();
        for extent in self.extents(launch) {
            let hull = match work.part {
                Part::Early if can_wait => grid.early.get(&extent.site),
                Part::AssumedLate => grid.assumed_late.get(&extent.site),
                _ => Some(&extent.hull),
            };
            let Some(&hull) = hull else { continue };
            let new = |bytes| Use::new(bytes, extent.class, Source::Site(extent.site));
            match details {
                None => uses.push(new(hull)),
                Some(details) => {
                    let exact = details.get(&launch).and_then(|answer| answer.bytes.get(&extent.site));
                    uses.extend(exact.into_iter().flat_map(|bytes| bytes.within(hull)).map(new));
                }
            }
        }
        let row = self.row(launch);
        if row.recorded && (work.part == Part::Whole || !can_wait) {
            let constants = self.resources.constants(row, work.position, self.unlisted.spans());
            uses.extend(
                constants.into_iter().map(|(bytes, how)| Use::new(bytes, Class::Read, Source::Resource(how))),
            );
            // Which of several handles the surface is, is not known.
            let textures = self.resources.textures(row, work.position);
            let passed = textures.iter().filter(|texture| texture.1 == Through::Texture).count();
            let class = Class::new(self.resources.needs(row).writes_surfaces && passed == 1, false);
            uses.extend(
                textures.into_iter().map(|(bytes, how)| Use::new(bytes, class, Source::Resource(how))),
            );
        }
        uses
    }

    /// Pageable memory is read or written by the driver's own thread, in step with the program's, and is left out.
    fn of_transfer(&self, work: &Work, exact: bool) -> Vec<Use> {
        let mut uses = Vec::new();
        for (rows, is_reachable) in self.tables.operands(work.item.row).into_iter().zip(work.reachable) {
            let other_part = if rows.class.writes() { Part::Source } else { Part::Destination };
            if is_reachable && work.part != other_part {
                let spans = if exact { rows.spans() } else { vec![rows.hull()] };
                uses.extend(spans.into_iter().map(|bytes| Use::new(bytes, rows.class, Source::Call)));
            }
        }
        uses
    }

    /// The same uses again in the physical space, where they lie in memory that has several mappings.
    pub fn physical(&self, work: &Work, uses: &[Use]) -> Vec<Use> {
        let is_live =
            |alias: &&Alias| alias.0.process == work.item.process && alias.0.is_live_at(work.position);
        let mut physical = Vec::new();
        for &(mapping, start) in self.aliases.iter().filter(is_live) {
            for own in uses.iter().filter(|own| own.bytes.overlaps(mapping.bytes)) {
                let part = own.bytes.intersection(mapping.bytes);
                let bytes = Span::new(start.saturating_add(part.start - mapping.bytes.start), part.len());
                physical.push(Use { bytes, address: part.start, ..*own });
            }
        }
        physical
    }

    /// Whether other addresses lead to an allocation's memory too.
    pub fn is_aliased(&self, lifetime: &Lifetime) -> bool {
        lifetime.backing.is_some() && self.aliases.iter().any(|alias| alias.0.made == lifetime.made)
    }

    /// Whether a launch writes some memory, and reaches it through another mapping too.
    pub fn aliases_itself(&self, work: &Work) -> bool {
        if self.aliases.is_empty() {
            return false;
        }
        let mut uses = self.hulls(work);
        uses.retain(|own| own.address != own.bytes.start);
        let shift = |own: &Use| own.address.wrapping_sub(own.bytes.start);
        uses.iter().any(|own| {
            let mut others = uses.iter().filter(|other| shift(other) != shift(own));
            others.any(|other| own.class.conflicts(other.class) && own.bytes.overlaps(other.bytes))
        })
    }
}

impl Launches for Footprints<'_> {
    fn row(&self, launch: LaunchId) -> &warptrace_schema::Launch {
        &self.program.launches[launch.index()]
    }

    fn grid_use(&self, launch: LaunchId) -> &GridUse {
        &self.summaries.of(launch).grid
    }

    fn written(&self, launch: LaunchId) -> Box<dyn Iterator<Item = Span> + '_> {
        Box::new(self.extents(launch).iter().filter(|extent| extent.class.writes()).map(|extent| extent.hull))
    }

    fn strongly_written(&self, launch: LaunchId) -> Box<dyn Iterator<Item = Span> + '_> {
        let strong = self.extents(launch).iter().filter(|extent| extent.class == Class::StrongWrite);
        Box::new(strong.map(|extent| extent.hull))
    }
}

/// `cuMemMap`: one physical allocation can be mapped at several addresses.
fn aliases(lifetimes: &Lifetimes) -> Vec<Alias<'_>> {
    /// No physical allocation is larger.
    const STRIDE: u64 = 1 << 40;
    let mut by_backing = FxHashMap::<(u32, u64), Vec<&Lifetime>>::default();
    for lifetime in lifetimes.all() {
        if let Some((backing, _)) = lifetime.backing {
            by_backing.entry((lifetime.process, backing)).or_default().push(lifetime);
        }
    }
    let shared = by_backing
        .into_values()
        .filter(|mappings| mappings.iter().any(|mapping| mapping.bytes != mappings[0].bytes))
        .flatten();
    let place =
        |(backing, offset): (u64, u64)| PHYSICAL_SPACE + backing % (1 << 20) * STRIDE + offset % STRIDE;
    shared.filter_map(|mapping| Some((mapping, place(mapping.backing?)))).collect()
}

fn unlisted(tables: &Tables, lifetimes: &Lifetimes) -> ByteSet {
    let mut memory = lifetimes.address_space();
    let mut written = Vec::new();
    if tables.events.iter().any(|event| event.kind == HostKind::Constant) {
        return ByteSet::default();
    }
    for (position, item) in tables.items.iter().enumerate() {
        let Row::Memcpy(index) = item.row else { continue };
        let copy = &tables.memcpys[index];
        memory.advance_to(position);
        let [_, is_to_device] = tables.on_device(item.row);
        if is_to_device && copy.dst_address < ARRAY_SPACE && memory.cuda_holder(copy.dst_address).is_none() {
            written.push(Span::new(copy.dst_address, copy.size));
        }
    }
    ByteSet::new(written)
}
