//! The trace's small tables, checked and indexed: launches, kernels with their machine code, and sites.

use std::sync::OnceLock;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use warptrace_sass::{Blind, Code, Expr, Op, Scope, Wgmma};
use warptrace_schema::{self as schema, Error, FULL_LIBRARY, Launch, Result, Table, Trace, volume};

use crate::{Options, Rule};

/// The position of a site in [`Program::sites`]. Events are renumbered to these as they are read.
pub type SiteId = u32;

/// Shared memory that the system keeps for itself. From sm_90 on it comes before a block's own.
pub const RESERVED_SHARED_BYTES: u64 = 1024;

const MAX_SITE_ID: u32 = 1 << 27;
const MAX_BLOCK_THREADS: u64 = 1024;
const MAX_CLUSTER_BLOCKS: u64 = 32;

pub struct Program<'a> {
    pub trace: &'a Trace,
    pub options: &'a Options,
    /// In the order of their ids.
    pub launches: Vec<Launch>,
    pub kernels: Vec<Kernel>,
    pub sites: Vec<Site>,
    /// Which instructions the recording's library reports.
    pub blind: Blind,
    /// For each of the trace's site ids, one more than its `SiteId`.
    site_ids: Vec<u32>,
}

pub struct Kernel {
    pub name: String,
    pub arch: u32,
    pub code: Code,
    pub traits: Traits,
}

/// What a kernel, with the functions that it may call, has among its instructions.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    pub fences: bool,
    /// Any instruction that has no callback and that the replay must know of.
    pub silent_steps: bool,
    /// Loads from shared memory in a spin loop.
    pub polls: bool,
    /// Reads of shared memory through the asynchronous proxy.
    pub proxy_reads: bool,
    /// Changes to a barrier's expected bytes that cannot be traced to a barrier.
    pub untraced_bytes: bool,
    /// `bar.arrive` that the library does not report, without which nothing can be ordered.
    pub unseen_arrivals: bool,
    /// `cp.async.mbarrier.arrive`, ahead of which the library reports an arrival that no instruction makes.
    pub false_arrivals: bool,
    /// Writes to global memory that leave no event.
    pub unseen_stores: bool,
    /// Writes to shared memory that leave no event.
    pub unseen_loads: bool,
    pub grid_wait: bool,
}

pub struct Site {
    pub row: schema::Site,
    pub op: Op,
    pub polls: bool,
    pub drops_result: bool,
    /// The same for sites with the same source lines, which the compiler has duplicated.
    pub place: u32,
    operands: OnceLock<[Expr; 2]>,
    wgmma: OnceLock<Option<Wgmma>>,
}

impl Site {
    /// The scope of a strong access, from the code.
    pub fn scope(&self) -> Option<Scope> {
        if let Op::Access { scope } = self.op { scope } else { None }
    }
}

impl Traits {
    fn add(&mut self, code: &Code, blind: Blind) {
        let older = blind == Blind::Older;
        for (_, op) in code.ops() {
            match op {
                Op::Fence(_) => (self.fences, self.silent_steps) = (true, true),
                Op::Acquire => self.silent_steps = true,
                Op::BulkCommit => (self.proxy_reads, self.silent_steps) = (true, true),
                Op::Wgmma => self.proxy_reads = true,
                Op::MbarExpect | Op::MbarCompleteTx => self.untraced_bytes = true,
                Op::TensorLoad if older => (self.untraced_bytes, self.unseen_loads) = (true, true),
                Op::CopyArrive { .. } if older => self.false_arrivals = true,
                Op::BarArrive if older => self.unseen_arrivals = true,
                Op::TensorStore => self.unseen_stores = true,
                Op::GridWait => self.grid_wait = true,
                _ => {}
            }
        }
    }
}

impl<'a> Program<'a> {
    pub fn load(trace: &'a Trace, options: &'a Options) -> Result<Self> {
        let blind =
            if trace.manifest().provenance.library < FULL_LIBRARY { Blind::Older } else { Blind::Newer };
        let (launches, code) = rayon::join(
            || trace.table::<Launch>(),
            || (trace.table::<schema::Kernel>(), trace.table::<schema::Site>()),
        );
        let (mut launches, mut rows, sites) = (launches?, code.0?, code.1?);
        launches.sort_unstable_by_key(|launch| launch.id);
        rows.sort_unstable_by_key(|kernel| kernel.id);
        let mut program = Self {
            trace,
            options,
            launches,
            kernels: Vec::new(),
            sites: Vec::new(),
            blind,
            site_ids: Vec::new(),
        };

        // Launches and sites name kernels by position from here on.
        let position = |id: u32| rows.binary_search_by_key(&id, |kernel| kernel.id).ok().map(|at| at as u32);
        for (index, launch) in program.launches.iter_mut().enumerate() {
            let bad = |what: &str| damaged::<Launch>(trace, format!("launch {} {what}", launch.id));
            let tiles = launch
                .grid()
                .iter()
                .zip(launch.cluster())
                .all(|(&grid, cluster)| grid > 0 && cluster > 0 && grid % cluster == 0);
            if launch.id as usize != index {
                return Err(bad("is out of sequence"));
            } else if !tiles
                || !(1..=MAX_BLOCK_THREADS).contains(&volume(launch.block()))
                || volume(launch.cluster()) > MAX_CLUSTER_BLOCKS
                || (launch.recorded && volume(launch.grid()) > u32::MAX.into())
            {
                return Err(bad("has an impossible shape"));
            }
            launch.kernel = position(launch.kernel).ok_or_else(|| bad("names an unknown kernel"))?;
        }

        let code: Vec<Code> = rows.par_iter().map(|kernel| Code::new(&kernel.code, kernel.arch)).collect();
        let mut callees = FxHashMap::<u64, Traits>::default();
        for (kernel, code) in rows.iter().zip(&code).filter(|(kernel, _)| !kernel.entry) {
            callees.entry(kernel.module).or_default().add(code, blind);
        }
        program.kernels = (rows.par_iter().zip(code))
            .map(|(kernel, code)| {
                let mut traits = callees.get(&kernel.module).copied().unwrap_or_default();
                traits.add(&code, blind);
                Kernel { name: kernel.name.clone(), arch: kernel.arch, code, traits }
            })
            .collect();

        let mut places = FxHashMap::default();
        for mut row in sites {
            let bad = |what: &str| damaged::<schema::Site>(trace, format!("site {} {what}", row.id));
            let kernel = position(row.kernel).ok_or_else(|| bad("names an unknown kernel"))?;
            if row.id >= MAX_SITE_ID {
                return Err(bad("is past the limit"));
            }
            row.kernel = kernel;
            let ids = &mut program.site_ids;
            ids.resize(ids.len().max(row.id as usize + 1), 0);
            ids[row.id as usize] = program.sites.len() as u32 + 1;
            let lines = (row.file.clone(), row.line, row.inlined_files.clone(), row.inlined_lines.clone());
            let next = places.len() as u32;
            let place = *places.entry((lines, if row.line == 0 { row.id } else { 0 })).or_insert(next);
            let op = program.kernels[kernel as usize].code.op(row.offset);
            program.sites.push(Site {
                row,
                op,
                polls: false,
                drops_result: false,
                place,
                operands: OnceLock::new(),
                wgmma: OnceLock::new(),
            });
        }
        let kernels = &program.kernels;
        program.sites.par_iter_mut().for_each(|site| {
            let (code, offset) = (&kernels[site.row.kernel as usize].code, site.row.offset);
            (site.polls, site.drops_result) = (code.polls(offset), code.drops_result(offset));
        });
        for site in program.sites.iter().filter(|site| site.polls && site.scope().is_none()) {
            program.kernels[site.row.kernel as usize].traits.polls = true;
        }
        Ok(program)
    }

    pub fn wants(&self, rule: &Rule) -> bool {
        self.options.rules.contains(rule)
    }

    pub fn site_id(&self, stored: u32) -> Option<SiteId> {
        self.site_ids.get(stored as usize)?.checked_sub(1)
    }

    pub fn site(&self, id: SiteId) -> &Site {
        &self.sites[id as usize]
    }

    pub fn kernel_of(&self, launch: &Launch) -> &Kernel {
        &self.kernels[launch.kernel as usize]
    }

    pub fn code_of(&self, site: &Site) -> &Code {
        &self.kernels[site.row.kernel as usize].code
    }

    /// The count and the parity of an `mbarrier.init`, or the bytes of an `expect_tx` twice.
    pub fn barrier_operands(&self, id: SiteId) -> &[Expr; 2] {
        let site = self.site(id);
        let (code, offset) = (self.code_of(site), site.row.offset);
        site.operands.get_or_init(|| match site.op {
            Op::MbarArrive { .. } => [(); 2].map(|()| code.expected_bytes(offset)),
            _ => {
                // Some compilers mark a `NOP` just before the instruction as the init.
                let mut following = (0..8).map(|step| offset.saturating_add(16 * step));
                let offset = following.find(|&offset| code.op(offset) == Op::MbarInit).unwrap_or(offset);
                [code.initial_count(offset), code.initial_parity(offset)]
            }
        })
    }

    pub fn wgmma(&self, id: SiteId) -> Option<&Wgmma> {
        let site = self.site(id);
        site.wgmma.get_or_init(|| self.code_of(site).wgmma(site.row.offset)).as_ref()
    }
}

pub fn damaged<T: Table>(trace: &Trace, what: String) -> Error {
    Error::File(trace.root().join(T::NAME), what)
}
