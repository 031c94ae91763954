//! The trace's small tables, checked and indexed: launches, kernels with their machine code, and sites.

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use warptrace_sass::{Blind, Code};
use warptrace_schema::{self as schema, Error, FULL_LIBRARY, Launch, Result, Table, Trace};

use super::unrecorded_ops::Decoded;
use super::{KernelFeatures, LaunchId, Peek, RESERVED_SHARED_BYTES, Site, SiteId, Strictness, Watch};
use warptrace_sass::Awaited;

const MAX_SITE_ID: u32 = 1 << 27;

/// All that is needed to decode a trace's events.
pub struct Program {
    /// The trace.
    pub trace: Trace,
    /// In the order of their ids. Each has a possible shape, and its `kernel` is a position in `kernels`.
    pub launches: Vec<Launch>,
    /// The kernels, and the separately compiled functions.
    pub kernels: Vec<Kernel>,
    strictness: Strictness,
    /// Whether the Sanitizer library is one that reports less than release 13.5.
    pub(super) has_older_library: bool,
    sites: Vec<Site>,
    /// For each site's id, one more than its position.
    site_positions: Vec<u32>,
    kernel_positions: FxHashMap<u32, u32>,
    /// What the separately compiled functions of each module have.
    callees: FxHashMap<u64, KernelFeatures>,
    places: FxHashMap<Place, u32>,
    /// The modules that have a site that peeks.
    peeking: FxHashSet<u64>,
    pub(super) decoded: Decoded,
}

/// A site's lines and, if it has none, its id.
type Place = (String, u32, Vec<String>, Vec<i64>, u32);

/// A kernel, or a separately compiled function.
pub struct Kernel {
    /// Its id in the trace.
    pub id: u32,
    /// Its demangled name.
    pub name: String,
    /// The handle of its module.
    pub module: u64,
    /// Whether it can be launched, as opposed to called.
    pub entry: bool,
    /// The SM version that it was compiled for.
    pub arch: u32,
    /// Its machine code.
    pub code: Code,
    /// Which of its instructions leave no row.
    pub(super) blind: Blind,
    /// What it has among its instructions.
    pub features: KernelFeatures,
    /// Whether its shared variables follow the system's. From sm_90 on they usually do, and the code then holds the
    /// address of the first. Some code is linked with its own at address 0.
    pub follows_reserved_memory: bool,
}

impl Program {
    /// A program with no launches yet.
    pub(crate) fn new(trace: Trace, strictness: Strictness) -> Self {
        Self {
            has_older_library: trace.manifest().provenance.library < FULL_LIBRARY,
            trace,
            launches: Vec::new(),
            kernels: Vec::new(),
            strictness,
            sites: Vec::new(),
            site_positions: Vec::new(),
            kernel_positions: FxHashMap::default(),
            callees: FxHashMap::default(),
            places: FxHashMap::default(),
            peeking: FxHashSet::default(),
            decoded: Decoded::default(),
        }
    }

    /// Reads a trace's launches, kernels and sites.
    pub fn load(trace: &Trace) -> Result<Self> {
        Self::load_with(trace, Strictness::default())
    }

    pub(crate) fn load_with(trace: &Trace, strictness: Strictness) -> Result<Self> {
        let mut program = Self::new(trace.clone(), strictness);
        let code = || {
            let (kernels, sites) = rayon::join(|| trace.table(), || trace.table());
            program.add_code(kernels?, sites?)
        };
        let (launches, code) = rayon::join(|| trace.table(), code);
        let launches = launches?;
        code?;
        program.add_launches(launches)?;
        Ok(program)
    }

    /// Adds the launches that follow those that it has.
    pub(crate) fn add_launches(&mut self, mut launches: Vec<Launch>) -> Result<()> {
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

    /// Adds kernels, and those of the sites that it does not have yet.
    pub(crate) fn add_code(&mut self, kernels: Vec<schema::Kernel>, sites: Vec<schema::Site>) -> Result<()> {
        self.add_kernels(kernels);
        self.add_sites(sites)
    }

    fn add_kernels(&mut self, mut rows: Vec<schema::Kernel>) {
        rows.sort_unstable_by_key(|kernel| kernel.id);
        let known = self.kernels.len();
        let library = self.trace.manifest().provenance.library;
        self.kernels.par_extend(rows.par_iter().map(|row| {
            let blind = if library < FULL_LIBRARY {
                Blind::Older
            } else if row.is_probed() {
                Blind::Probed
            } else {
                Blind::Newer
            };
            let code = Code::new(&row.code, row.arch);
            let features = KernelFeatures::of(&code, library, blind);
            let name = row.name.clone();
            Kernel {
                id: row.id,
                name,
                module: row.module,
                entry: row.entry,
                arch: row.arch,
                follows_reserved_memory: row.arch >= 90 && code.moves_constant(RESERVED_SHARED_BYTES),
                code,
                blind,
                features,
            }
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
    }

    fn add_sites(&mut self, rows: Vec<schema::Site>) -> Result<()> {
        let known = self.sites.len();
        let mut new = Vec::new();
        for mut row in rows {
            let bad = |what: &str| damaged::<schema::Site>(&self.trace, format!("site {} {what}", row.id));
            let kernel =
                *self.kernel_positions.get(&row.kernel).ok_or_else(|| bad("names an unknown kernel"))?;
            if row.id >= MAX_SITE_ID {
                return Err(bad("is past the limit"));
            } else if self.has_site(SiteId(row.id)) {
                continue;
            }
            row.kernel = kernel;
            self.site_positions.resize(self.site_limit().max(row.id as usize + 1), 0);
            self.site_positions[row.id as usize] = (known + new.len()) as u32 + 1;
            let unplaced = if row.line == 0 { row.id } else { 0 };
            let place =
                (row.file.clone(), row.line, row.inlined_files.clone(), row.inlined_lines.clone(), unplaced);
            let next = self.places.len() as u32;
            new.push((row, *self.places.entry(place).or_insert(next)));
        }
        self.sites.par_extend(new.into_par_iter().map(|(row, place)| {
            let code = &self.kernels[row.kernel as usize].code;
            Site::new(row, place, code, self.strictness)
        }));
        for site in self.sites[known..].iter().filter(|site| site.peek.is_some()) {
            let kernel = &mut self.kernels[site.row.kernel as usize];
            kernel.features.polls |= site.peek == Some(Peek::Poll);
            self.peeking.insert(kernel.module);
        }
        Ok(())
    }

    /// One more than the greatest id of a site.
    pub(crate) fn site_limit(&self) -> usize {
        self.site_positions.len()
    }

    /// Whether the trace has a site with this id.
    #[inline(always)]
    pub fn has_site(&self, id: SiteId) -> bool {
        self.site_positions.get(id.0 as usize).is_some_and(|&position| position != 0)
    }

    /// The site with this id, which the trace must have.
    #[inline]
    pub fn site(&self, id: SiteId) -> &Site {
        &self.sites[self.site_positions[id.0 as usize] as usize - 1]
    }

    /// The launch with this id, which the trace must have.
    pub fn launch(&self, id: LaunchId) -> &Launch {
        &self.launches[id.index()]
    }

    /// The kernel of one of its launches.
    pub fn kernel_of(&self, launch: &Launch) -> &Kernel {
        &self.kernels[launch.kernel as usize]
    }

    /// The function that holds a site.
    pub fn function_of(&self, site: &Site) -> &Kernel {
        &self.kernels[site.row.kernel as usize]
    }

    /// What threads do with the value of a strong access.
    pub(crate) fn watch(&self, id: SiteId) -> Option<Watch> {
        let site = self.site(id);
        site.watch(&self.function_of(site).code)
    }

    /// At least how much a strong write adds to a counter. Nothing if it may lower it.
    pub(crate) fn increment(&self, id: SiteId) -> Option<u32> {
        let site = self.site(id);
        site.increment(&self.function_of(site).code)
    }

    /// What the value of a strong read is compared with, if it has no other use.
    pub(crate) fn awaited(&self, id: SiteId) -> Option<&Awaited> {
        let site = self.site(id);
        site.awaited(&self.function_of(site).code)
    }

    /// Whether a launch may run a site that peeks.
    pub(crate) fn may_peek(&self, launch: &Launch) -> bool {
        self.peeking.contains(&self.kernel_of(launch).module)
    }
}

fn damaged<T: Table>(trace: &Trace, what: String) -> Error {
    Error::File(trace.root().join(T::NAME), what)
}
