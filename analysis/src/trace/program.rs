//! The trace's small tables, checked and indexed: launches, kernels with their machine code, and sites.

use std::sync::OnceLock;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use warptrace_sass::{Blind, Code, Expr, Op, Scope, Wgmma};
use warptrace_schema::{
    self as schema, BULK_LIBRARY, Error, FULL_LIBRARY, Launch, Result, Table, Trace, Version,
};

use crate::{Options, Rule};

use super::LaunchId;
pub use super::SiteId;

/// Shared memory that the system keeps for itself. From sm_90 on it comes before a block's own.
pub const RESERVED_SHARED_BYTES: u64 = 1024;

const MAX_SITE_ID: u32 = 1 << 27;

pub struct Program<'a> {
    pub trace: Trace,
    pub options: &'a Options,
    /// In the order of their ids.
    pub launches: Vec<Launch>,
    pub kernels: Vec<Kernel>,
    sites: Vec<Site>,
    /// Which instructions the recording's library reports.
    pub blind: Blind,
    /// For each site's id, one more than its position.
    site_positions: Vec<u32>,
    kernel_positions: FxHashMap<u32, u32>,
    /// What the separately compiled functions of each module have.
    callees: FxHashMap<u64, KernelFeatures>,
    places: FxHashMap<Place, u32>,
    /// The modules that have a site that peeks.
    peeking: FxHashSet<u64>,
}

/// A site's lines and, if it has none, its id.
type Place = (String, u32, Vec<String>, Vec<i64>, u32);

pub struct Kernel {
    /// Its id in the trace.
    pub id: u32,
    pub name: String,
    module: u64,
    pub arch: u32,
    pub code: Code,
    pub features: KernelFeatures,
}

/// What a kernel, with the functions that it may call, has among its instructions.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelFeatures {
    pub fences: bool,
    /// Any instruction that has no callback and that the replay must know of.
    pub silent_steps: bool,
    /// Loads from shared memory in a spin loop.
    pub polls: bool,
    /// Reads of shared memory through the asynchronous proxy.
    pub proxy_reads: bool,
    /// Changes to a barrier's expected bytes that cannot be traced to a barrier.
    pub untraced_bytes: bool,
    /// Arrivals that the library does not report, without which nothing can be ordered.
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
    /// A load that counts as strong however it was compiled, since it only looks at a flag or guesses a value.
    pub peeks: bool,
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

impl KernelFeatures {
    fn add(&mut self, code: &Code, library: Version) {
        let (older, oldest) = (library < FULL_LIBRARY, library < BULK_LIBRARY);
        for (_, op) in code.ops() {
            match op {
                Op::Fence(_) => (self.fences, self.silent_steps) = (true, true),
                Op::Acquire => self.silent_steps = true,
                Op::BulkCommit => {
                    (self.proxy_reads, self.silent_steps, self.unseen_stores) =
                        (true, true, self.unseen_stores || oldest)
                }
                Op::Wgmma => self.proxy_reads = true,
                Op::MbarExpect | Op::MbarCompleteTx => self.untraced_bytes = true,
                Op::TensorLoad if older => (self.untraced_bytes, self.unseen_loads) = (true, true),
                Op::CopyArrive { .. } | Op::MbarArrive { expects: true } if oldest => {
                    self.unseen_arrivals = true
                }
                Op::CopyArrive { .. } if older => self.false_arrivals = true,
                Op::BarArrive if older => self.unseen_arrivals = true,
                Op::TensorStore | Op::TensorReduce => self.unseen_stores = true,
                Op::GridWait => self.grid_wait = true,
                _ => {}
            }
        }
    }

    fn join(&mut self, other: Self) {
        macro_rules! join {
            ($($field:ident)+) => { *self = Self { $($field: self.$field | other.$field),+ } };
        }
        join!(fences silent_steps polls proxy_reads untraced_bytes unseen_arrivals false_arrivals unseen_stores unseen_loads grid_wait);
    }
}

impl<'a> Program<'a> {
    /// A program with no launches yet.
    pub fn new(trace: Trace, options: &'a Options) -> Self {
        let blind =
            if trace.manifest().provenance.library < FULL_LIBRARY { Blind::Older } else { Blind::Newer };
        let (launches, kernels, sites, site_positions, kernel_positions, callees, places) =
            Default::default();
        Self {
            trace,
            options,
            launches,
            kernels,
            sites,
            blind,
            site_positions,
            kernel_positions,
            callees,
            places,
            peeking: FxHashSet::default(),
        }
    }

    pub fn load(trace: &Trace, options: &'a Options) -> Result<Self> {
        let mut program = Self::new(trace.clone(), options);
        let code = || {
            let (kernels, sites) = rayon::join(|| trace.table(), || trace.table());
            program.add_code(kernels?, sites?)
        };
        let (launches, code) = rayon::join(|| trace.table(), code);
        let launches = launches?;
        code.and_then(|()| program.add_launches(launches))?;
        Ok(program)
    }

    /// Launches and sites name kernels by position from here on.
    pub fn add_launches(&mut self, mut launches: Vec<Launch>) -> Result<()> {
        launches.sort_unstable_by_key(|launch| launch.id);
        for (index, launch) in (self.launches.len()..).zip(&mut launches) {
            let bad = |what: &str| damaged::<Launch>(&self.trace, format!("launch {} {what}", launch.id));
            if launch.id as usize != index {
                return Err(bad("is out of sequence"));
            } else if !launch.has_possible_shape() {
                return Err(bad("has an impossible shape"));
            }
            launch.kernel =
                *self.kernel_positions.get(&launch.kernel).ok_or_else(|| bad("names an unknown kernel"))?;
        }
        self.launches.append(&mut launches);
        Ok(())
    }

    /// Sites that it has already are passed over.
    pub fn add_code(&mut self, mut rows: Vec<schema::Kernel>, sites: Vec<schema::Site>) -> Result<()> {
        rows.sort_unstable_by_key(|kernel| kernel.id);
        let (known, library) = (self.kernels.len(), self.trace.manifest().provenance.library);
        self.kernels.par_extend(rows.par_iter().map(|row| {
            let (code, mut features) = (Code::new(&row.code, row.arch), KernelFeatures::default());
            features.add(&code, library);
            Kernel { id: row.id, name: row.name.clone(), module: row.module, arch: row.arch, code, features }
        }));
        for (row, position) in rows.iter().zip(known..) {
            self.kernel_positions.insert(row.id, position as u32);
            if !row.entry {
                self.callees.entry(row.module).or_default().join(self.kernels[position].features);
            }
        }
        for kernel in &mut self.kernels {
            kernel.features.join(self.callees.get(&kernel.module).copied().unwrap_or_default());
        }

        let known = self.sites.len();
        for mut row in sites {
            let bad = |what: &str| damaged::<schema::Site>(&self.trace, format!("site {} {what}", row.id));
            let kernel =
                *self.kernel_positions.get(&row.kernel).ok_or_else(|| bad("names an unknown kernel"))?;
            if row.id >= MAX_SITE_ID {
                return Err(bad("is past the limit"));
            } else if self.has_site(row.id) {
                continue;
            }
            row.kernel = kernel;
            self.site_positions.resize(self.site_limit().max(row.id as usize + 1), 0);
            self.site_positions[row.id as usize] = self.sites.len() as u32 + 1;
            let unplaced = if row.line == 0 { row.id } else { 0 };
            let place =
                (row.file.clone(), row.line, row.inlined_files.clone(), row.inlined_lines.clone(), unplaced);
            let next = self.places.len() as u32;
            self.sites.push(Site {
                op: self.kernels[kernel as usize].code.op(row.offset),
                row,
                polls: false,
                peeks: false,
                drops_result: false,
                place: *self.places.entry(place).or_insert(next),
                operands: OnceLock::new(),
                wgmma: OnceLock::new(),
            });
        }
        let (kernels, sites) = (&mut self.kernels, &mut self.sites[known..]);
        sites.par_iter_mut().for_each(|site| {
            let (code, offset) = (&kernels[site.row.kernel as usize].code, site.row.offset);
            (site.polls, site.drops_result) = (code.polls(offset), code.drops_result(offset));
            site.peeks = site.scope().is_none() && (site.polls || code.feeds_exchange(offset));
        });
        for site in sites.iter().filter(|site| site.peeks) {
            self.peeking.insert(kernels[site.row.kernel as usize].module);
        }
        for site in sites.iter().filter(|site| site.polls && site.scope().is_none()) {
            kernels[site.row.kernel as usize].features.polls = true;
        }
        Ok(())
    }

    pub fn wants(&self, rule: &Rule) -> bool {
        self.options.rules.contains(rule)
    }

    /// One more than the greatest id of a site.
    pub fn site_limit(&self) -> usize {
        self.site_positions.len()
    }

    #[inline(always)]
    pub fn has_site(&self, id: SiteId) -> bool {
        self.site_positions.get(id as usize).is_some_and(|&position| position != 0)
    }

    #[inline]
    pub fn site(&self, id: SiteId) -> &Site {
        &self.sites[self.site_positions[id as usize] as usize - 1]
    }

    pub fn kernel_with_id(&self, id: u32) -> &Kernel {
        &self.kernels[self.kernel_positions[&id] as usize]
    }

    pub fn launch(&self, id: LaunchId) -> &Launch {
        &self.launches[id.index()]
    }

    pub fn kernel_of(&self, launch: &Launch) -> &Kernel {
        &self.kernels[launch.kernel as usize]
    }

    /// Whether a launch may run a site that peeks.
    pub fn may_peek(&self, launch: &Launch) -> bool {
        self.peeking.contains(&self.kernel_of(launch).module)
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
