//! The kernels and functions that ran, and the sites in them that events name.
//!
//! A function reserves one site id for each of its instructions, so that an encoder finds a site by
//! arithmetic. Only those that were used get a row.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use warptrace_sass::{LoadedParams, Op};
use warptrace_schema::{Kernel, Site};
use warptrace_wire::row::PC;

use crate::descriptors::{Layouts, Shown};
use crate::lines::LineTable;

const INSTRUCTION_BYTES: usize = 16;

/// What the functions of a module share.
#[derive(Default)]
pub struct Common {
    pub lines: OnceLock<LineTable>,
    /// Its separately compiled functions.
    pub callees: RwLock<Vec<(String, std::sync::Weak<Function>)>>,
}

/// What its module says of a function.
#[derive(Default)]
pub struct Facts {
    pub wanted: bool,
    /// Whether it can use the heap, or call a function that has a fence.
    pub may_synchronise: bool,
    pub subroutines: Vec<(u32, String)>,
    pub common: Arc<Common>,
}

pub struct Function {
    pub id: u32,
    /// Whether the name filters accept it.
    pub wanted: bool,
    /// Whether its threads may order one another through memory, which takes a fence or the heap.
    pub synchronises: bool,
    pub loaded_params: LoadedParams,
    /// How many of its launches write rows, and have not been seen to end.
    pub running: AtomicU64,
    pc: AtomicU64,
    /// The site of rows that lie in no known function. Those of its instructions follow.
    first_site: u32,
    used: Vec<AtomicBool>,
    /// The rows of the used sites, as of the last time that they were asked for.
    sites: Mutex<Arc<[Site]>>,
    row: Kernel,
    /// The offsets and names of the functions within its code.
    subroutines: Vec<(u32, String)>,
    shown: Shown,
    common: Arc<Common>,
}

/// All the functions of a recording.
#[derive(Default)]
pub struct Code(Mutex<Vec<Arc<Function>>>);

pub fn demangle(symbol: &str) -> String {
    addr2line::demangle_auto(symbol.into(), None).into_owned()
}

impl Code {
    /// Stands for a kernel whose code could not be read.
    pub fn unknown(&self, symbol: &str) -> Arc<Function> {
        self.add(symbol, Kernel { entry: true, ..Kernel::default() }, Facts::default())
    }

    pub fn add(&self, symbol: &str, row: Kernel, facts: Facts) -> Arc<Function> {
        let Facts { wanted, may_synchronise, subroutines, common } = facts;
        let code = warptrace_sass::Code::new(&row.code, row.arch);
        let synchronises = may_synchronise || code.ops().any(|(_, op)| matches!(op, Op::Fence(_)));
        let loaded_params = code.loaded_params();
        let mut functions = self.0.lock().unwrap();
        let id = functions.len() as u32;
        let function = Function {
            id,
            wanted,
            synchronises,
            loaded_params,
            running: 0.into(),
            pc: row.pc.into(),
            first_site: functions.last().map_or(0, |last| last.first_site + last.used.len() as u32),
            used: (0..=row.code.len() / INSTRUCTION_BYTES).map(|_| false.into()).collect(),
            row: Kernel { id, name: demangle(symbol), symbol: symbol.into(), ..row },
            sites: Mutex::default(),
            subroutines,
            shown: Shown::default(),
            common,
        };
        functions.push(Arc::new(function));
        functions[id as usize].clone()
    }

    pub fn tables(&self) -> (Vec<Site>, Vec<Kernel>) {
        self.news(&mut Vec::new())
    }

    /// The functions that are new, and the sites of those that have new ones. `told` counts, for each
    /// function that an earlier call gave, its sites then.
    pub fn news(&self, told: &mut Vec<Option<usize>>) -> (Vec<Site>, Vec<Kernel>) {
        let functions = self.0.lock().unwrap().clone();
        let all: Vec<_> = functions.par_iter().map(|function| function.sites()).collect();
        let (mut sites, mut kernels) = (Vec::new(), Vec::new());
        told.resize(functions.len(), None);
        for ((function, own), told) in functions.iter().zip(all).zip(told) {
            if (function.row.entry || !own.is_empty()) && *told != Some(own.len()) {
                sites.extend_from_slice(&own);
                if told.replace(own.len()).is_none() {
                    kernels.push(Kernel { pc: function.pc.load(Relaxed), ..function.row.clone() });
                }
            }
        }
        (sites, kernels)
    }
}

impl Function {
    pub fn symbol(&self) -> &str {
        &self.row.symbol
    }

    /// A block starts at the kernel's first instruction, which gives its address if the API did not.
    pub fn note_entry(&self, pc: u64) {
        if self.lacks_pc() {
            self.pc.store(pc, Relaxed);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.load(Relaxed) == 0
    }

    pub fn lacks_pc(&self) -> bool {
        self.pc.load(Relaxed) == 0
    }

    /// Whether the code alone gives the tiles of the wgmma at `site`, when it runs with these layouts.
    pub fn shows(&self, site: u32, layouts: Layouts) -> bool {
        // One in a separately compiled function is always told.
        let index =
            site.checked_sub(self.first_site + 1).filter(|&index| index as usize + 1 < self.used.len());
        let code = || warptrace_sass::Code::new(&self.row.code, self.row.arch);
        index.is_some_and(|index| self.shown.by(code, index * INSTRUCTION_BYTES as u32, layouts))
    }

    /// The site of a row that a launch of this kernel wrote.
    #[inline(always)]
    pub fn site(&self, pc: u64) -> u32 {
        self.own_site(pc).unwrap_or_else(|| self.foreign_site(pc))
    }

    #[inline(always)]
    fn own_site(&self, pc: u64) -> Option<u32> {
        let base = self.pc.load(Relaxed);
        let index = (pc.wrapping_sub(base / INSTRUCTION_BYTES as u64) & PC.max()) as usize + 1;
        let used = self.used.get(index).filter(|_| base != 0)?;
        if !used.load(Relaxed) {
            used.store(true, Relaxed);
        }
        Some(self.first_site + index as u32)
    }

    #[cold]
    fn foreign_site(&self, pc: u64) -> u32 {
        // Another encoder has the span with the block's entry.
        let start = Instant::now();
        while self.pc.load(Relaxed) == 0
            && !self.used[0].load(Relaxed)
            && start.elapsed() < Duration::from_secs(5)
        {
            std::thread::sleep(Duration::from_micros(100));
        }
        let callees = self.common.callees.read().unwrap();
        self.own_site(pc)
            .or_else(|| callees.iter().find_map(|callee| callee.1.upgrade()?.own_site(pc)))
            .unwrap_or_else(|| {
                self.used[0].store(true, Relaxed);
                self.first_site
            })
    }

    fn sites(&self) -> Arc<[Site]> {
        let mut sites = self.sites.lock().unwrap();
        if sites.len() != self.used.iter().filter(|used| used.load(Relaxed)).count() {
            *sites = self.describe_sites();
        }
        sites.clone()
    }

    fn describe_sites(&self) -> Arc<[Site]> {
        let used = self.used.iter().zip(0u32..).filter(|(used, _)| used.load(Relaxed));
        used.map(|(_, index)| {
            // The site of unknown code gets the offset just past the end.
            let offset =
                index.checked_sub(1).map_or(self.row.size as u32, |index| index * INSTRUCTION_BYTES as u32);
            let place = self
                .common
                .lines
                .get()
                .filter(|_| index > 0)
                .and_then(|lines| lines.find(&self.row.symbol, offset));
            let (inlined, mut chain) = place.unwrap_or_default();
            let (file, line) = if chain.is_empty() { Default::default() } else { chain.remove(0) };
            let subroutine = self.subroutines.iter().rfind(|(start, _)| index > 0 && *start <= offset);
            Site {
                id: self.first_site + index,
                kernel: self.id,
                offset,
                function: inlined
                    .as_ref()
                    .or(subroutine.map(|found| &found.1))
                    .map_or(self.row.name.clone(), |name| demangle(name)),
                file,
                line,
                inlined_lines: chain.iter().map(|call| call.1.into()).collect(),
                inlined_files: chain.into_iter().map(|call| call.0).collect(),
            }
        })
        .collect()
    }
}
