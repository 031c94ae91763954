//! What a launch reads through `__constant__` variables and textures, and writes through surfaces. None of these has a
//! callback, so the footprint comes from the kernel's code and parameters: all of each variable that the code names, and
//! all that lies behind each handle among the parameters. It can be more than the launch touched.

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use warptrace_sass::{Code, ConstantRead, Op};
use warptrace_schema::{HostEvent, HostKind, Launch};

use super::{Row, Tables};
use crate::trace::bytes::Span;
use crate::trace::{Kernel, Program};

const BANK_BYTES: u32 = 1 << 16;
const ANYWHERE: Span = Span { start: 0, end: u64::MAX };

/// How a launch reaches some bytes without an instruction that has a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Through {
    Constant,
    Texture,
    /// A texture that is live, and not among its parameters, though another is.
    OtherTexture,
    /// A texture or variable that could not be identified, and that may be these bytes.
    Unknown,
}

/// What a kernel's code has.
#[derive(Default)]
pub struct Needs {
    constants: Vec<ConstantRead>,
    /// If an index is added to any of those, the numbers in the code that may be offsets in the bank.
    offsets: Vec<u32>,
    pub textures: bool,
    pub writes_surfaces: bool,
}

impl Needs {
    fn of(kernel: &Kernel, callees: &[&Kernel]) -> Self {
        let callees = callees.iter().copied().filter(|callee| callee.module == kernel.module);
        let codes = callees.chain([kernel]).map(|function| &function.code);
        let mut needs =
            Self { constants: codes.clone().flat_map(Code::constant_reads).collect(), ..Self::default() };
        needs.constants.sort_unstable();
        needs.constants.dedup();
        if needs.constants.iter().any(|read| read.is_indexed) {
            needs.offsets =
                codes.clone().flat_map(Code::immediates).filter(|&number| number < BANK_BYTES).collect();
        }
        for (_, op) in codes.flat_map(Code::ops) {
            needs.textures |= matches!(op, Op::Texture | Op::Surface { .. });
            needs.writes_surfaces |= op == Op::Surface { writes: true };
        }
        needs
    }
}

/// A row of `host_events` that holds from its position until another.
struct Entry<'a> {
    row: &'a HostEvent,
    from: usize,
    until: usize,
}

impl Entry<'_> {
    fn bytes(&self) -> Span {
        Span::new(self.row.address, self.row.size)
    }
}

pub struct Resources<'a> {
    program: &'a Program,
    /// By kernel.
    needs: Vec<Needs>,
    textures: Vec<Entry<'a>>,
    /// By process and module.
    constants: FxHashMap<(u32, u64), Vec<Entry<'a>>>,
}

impl<'a> Resources<'a> {
    pub fn new(program: &'a Program, tables: &'a Tables) -> Self {
        let mut textures = Vec::<Entry>::new();
        let mut constants = FxHashMap::<_, Vec<Entry>>::default();
        let mut loads = FxHashMap::default();
        let mut live_textures = FxHashMap::default();
        for (position, item) in tables.items.iter().enumerate() {
            let Row::Event(index) = item.row else { continue };
            let row = &tables.events[index];
            let key = (row.process, row.object);
            match row.kind {
                HostKind::TextureCreate => {
                    live_textures.insert(key, textures.len());
                    textures.push(Entry { row, from: position, until: usize::MAX });
                }
                HostKind::TextureDestroy => {
                    if let Some(index) = live_textures.remove(&key) {
                        textures[index].until = position;
                    }
                }
                HostKind::ModuleLoad => {
                    loads.insert(key, position);
                    for earlier in constants.get_mut(&key).into_iter().flatten() {
                        earlier.until = earlier.until.min(position);
                    }
                }
                // A module's variables are listed only after its first launch.
                HostKind::Constant => {
                    let from = loads.get(&key).copied().unwrap_or(0);
                    constants.entry(key).or_default().push(Entry { row, from, until: usize::MAX });
                }
                _ => {}
            }
        }
        let callees: Vec<&Kernel> = program.kernels.iter().filter(|function| !function.entry).collect();
        let needs = program.kernels.par_iter().map(|kernel| Needs::of(kernel, &callees)).collect();
        Self { program, needs, textures, constants }
    }

    pub fn needs(&self, launch: &Launch) -> &Needs {
        &self.needs[launch.kernel as usize]
    }

    /// What the launch at `position` reads of variables. `unlisted` stands in for those of a trace that lists none.
    pub fn constants(&self, launch: &Launch, position: usize, unlisted: &[Span]) -> Vec<(Span, Through)> {
        let Needs { constants: reads, offsets, .. } = self.needs(launch);
        if reads.is_empty() {
            return Vec::new();
        }
        let listed = self.constants.get(&(launch.process, self.program.kernel_of(launch).module));
        let variables: Vec<&Entry> = listed
            .into_iter()
            .flatten()
            .filter(|entry| (entry.from..entry.until).contains(&position))
            .collect();
        if variables.is_empty() {
            return unlisted.iter().map(|&bytes| (bytes, Through::Unknown)).collect();
        }
        // An indexed read whose own offset lies in the first variable may have that of another in its register.
        let holds = |variable: &Entry, offset: u32| {
            u64::from(offset).wrapping_sub(variable.row.value) < variable.row.size
        };
        let may_be_in_register = |variable: &Entry| {
            variable.row.value != 0 && offsets.iter().any(|&offset| holds(variable, offset))
        };
        let has_rivals = variables.iter().any(|variable| may_be_in_register(variable));
        let is_vague = |read: &ConstantRead| {
            let is_based = |variable: &&Entry| variable.row.value != 0 && holds(variable, read.offset);
            read.is_indexed && has_rivals && !variables.iter().any(is_based)
        };
        let through = |variable: &Entry| {
            let mut named = reads.iter().filter(|read| holds(variable, read.offset));
            if named.clone().any(|read| !is_vague(read)) {
                Some(Through::Constant)
            } else if named.next().is_some() || (may_be_in_register(variable) && reads.iter().any(is_vague)) {
                Some(Through::Unknown)
            } else {
                None
            }
        };
        variables.iter().filter_map(|variable| Some((variable.bytes(), through(variable)?))).collect()
    }

    /// What lies behind the textures and surfaces of the launch at `position`.
    pub fn textures(&self, launch: &Launch, position: usize) -> Vec<(Span, Through)> {
        if !self.needs(launch).textures {
            return Vec::new();
        }
        let is_live = |entry: &&Entry| {
            entry.row.process == launch.process && (entry.from..entry.until).contains(&position)
        };
        let is_passed = |entry: &Entry| launch.params.as_chunks().0.contains(&entry.row.object.to_le_bytes());
        let live: Vec<&Entry> = self.textures.iter().filter(is_live).collect();
        if live.is_empty() {
            return vec![(ANYWHERE, Through::Unknown)];
        }
        let any_passed = live.iter().any(|entry| is_passed(entry));
        let footprint = |entry: &&Entry| match (is_passed(entry), entry.bytes()) {
            (false, bytes) if any_passed => (bytes, Through::OtherTexture),
            (_, bytes) if bytes.is_empty() => (ANYWHERE, Through::Unknown),
            (true, bytes) => (bytes, Through::Texture),
            (false, bytes) => (bytes, Through::Unknown),
        };
        live.iter().map(footprint).collect()
    }
}
