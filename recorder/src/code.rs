//! The kernels and functions that ran, and the sites in them that events name.
//!
//! A function reserves one site id for each of its instructions, so that an encoder finds a site by
//! arithmetic. Only those that were used get a row.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use warptrace_schema::{GapKind, Kernel, Site};
use warptrace_wire::KernelPlan;
use warptrace_wire::row::PC;
use warptrace_wire::{Cubin, ToProbe};

use crate::Options;
use crate::cubin::{Contents, Symbol};
use crate::descriptors::{Layouts, Shown};
use crate::lines::LineTable;
use crate::recording::Recording;

const INSTRUCTION_BYTES: usize = 16;
/// The low 12 bits of `MEMBAR`.
const FENCE_OPCODE: u16 = 0x992;

/// A loaded module.
pub struct Module {
    handle: u64,
    cubin: Vec<u8>,
    contents: Option<Contents>,
    common: Arc<Common>,
    planned: bool,
    /// Whether its patches can read the operands of probed instructions.
    reads_operands: bool,
    /// The functions that have been looked at for probes, and those whose probes are in place.
    offered: FxHashSet<String>,
    probed: FxHashSet<String>,
}

/// What the functions of a module share.
#[derive(Default)]
struct Common {
    lines: OnceLock<LineTable>,
    /// Its separately compiled functions.
    callees: RwLock<Vec<(String, std::sync::Weak<Function>)>>,
}

pub struct Function {
    pub id: u32,
    /// Whether the name filters accept it.
    pub wanted: bool,
    /// Whether its threads may order one another through memory, which takes a fence or the heap.
    pub synchronises: bool,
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

impl Module {
    pub fn new(handle: u64, cubin: Vec<u8>) -> Self {
        Self {
            handle,
            cubin,
            contents: None,
            common: Arc::default(),
            planned: false,
            reads_operands: false,
            offered: FxHashSet::default(),
            probed: FxHashSet::default(),
        }
    }

    pub fn arch(&self) -> Result<u32> {
        crate::cubin::arch(&self.cubin)
    }

    fn read_contents(&mut self) -> Result<()> {
        if self.contents.is_none() {
            self.contents = Some(Contents::read(&self.cubin)?);
        }
        Ok(())
    }

    /// The functions that need stand-ins, and so get their probes before the module is patched.
    pub fn early_probes(&mut self, options: &Options, reads_operands: bool) -> Result<Vec<ToProbe>> {
        self.reads_operands = reads_operands;
        if !reads_operands {
            return Ok(Vec::new());
        }
        self.read_contents()?;
        let functions = self.contents.iter().flat_map(|contents| &contents.functions);
        let chosen = functions.filter(|(symbol, found)| {
            self.decode(found).needs_stand_ins()
                && (!found.entry || options.wants([symbol, &demangle(symbol)]))
        });
        let probes: Vec<_> = chosen.map(|(symbol, found)| self.to_probe(symbol, found, true)).collect();
        self.offered.extend(probes.iter().map(|probe| probe.symbol.clone()));
        Ok(probes)
    }

    /// The probes that a kernel, and whatever it may call, still need before its first launch.
    fn late_probes(&mut self, kernel: &str) -> Result<Vec<ToProbe>> {
        let callees = self.find(kernel)?.0.callees.clone();
        let mut probes = Vec::new();
        for symbol in callees.iter().map(String::as_str).chain([kernel]) {
            if self.offered.insert(symbol.into()) {
                let found = self.find(symbol)?.1;
                let code = self.decode(found);
                let reads_operands = self.reads_operands && !code.needs_stand_ins();
                if code.has_probes(reads_operands) {
                    probes.push(self.to_probe(symbol, found, reads_operands));
                }
            }
        }
        Ok(probes)
    }

    fn decode(&self, function: &Symbol) -> warptrace_sass::Code {
        warptrace_sass::Code::new(&self.cubin[function.text.clone()], self.arch().unwrap_or(0))
    }

    fn to_probe(&self, symbol: &str, found: &Symbol, reads_operands: bool) -> ToProbe {
        ToProbe {
            symbol: symbol.into(),
            code: Cubin(self.cubin[found.text.clone()].to_vec()),
            reads_operands,
        }
    }

    pub fn note_probed(&mut self, symbol: String) {
        self.probed.insert(symbol);
    }

    pub fn plan(
        &mut self,
        recording: &Recording,
        symbol: &str,
        pc: u64,
        barrier_count: u32,
    ) -> Result<(Arc<Function>, KernelPlan)> {
        self.read_contents()?;
        let probes = self.late_probes(symbol)?;
        let wanted = recording.options.wants([symbol, &demangle(symbol)]);
        let kernel =
            self.add(&recording.code, symbol, Kernel { pc, barrier_count, ..Kernel::default() }, wanted)?;
        let (contents, found) = self.find(symbol)?;
        if wanted && contents.launches_kernels {
            recording.gap(
                GapKind::Lost,
                "the program can launch kernels from the device, and those cannot be recorded",
                0,
            );
        }
        let located = self.common.callees.read().unwrap();
        let callees =
            contents.callees.iter().filter(|name| wanted && located.iter().all(|known| known.0 != **name));
        let plan = KernelPlan {
            wanted,
            params: found.params(&self.cubin),
            functions: callees.cloned().collect(),
            probes,
            variables: if self.planned { Vec::new() } else { contents.variables.clone() },
        };
        self.planned = true;
        Ok((kernel, plan))
    }

    /// Learns where a separately compiled function lies.
    pub fn locate(&self, code: &Code, symbol: &str, pc: u64) -> Result<()> {
        let function = self.add(code, symbol, Kernel { pc, ..Kernel::default() }, true)?;
        self.common.callees.write().unwrap().push((symbol.into(), Arc::downgrade(&function)));
        Ok(())
    }

    fn find(&self, symbol: &str) -> Result<(&Contents, &Symbol)> {
        let found =
            self.contents.as_ref().and_then(|contents| Some((contents, contents.functions.get(symbol)?)));
        found.with_context(|| format!("{symbol} is not in its module's cubin"))
    }

    fn add(&self, code: &Code, symbol: &str, row: Kernel, wanted: bool) -> Result<Arc<Function>> {
        let (contents, found) = self.find(symbol)?;
        let text = if wanted { &self.cubin[found.text.clone()] } else { &[] };
        if wanted {
            self.common.lines.get_or_init(|| LineTable::new(&self.cubin));
        }
        let fences = text
            .chunks_exact(INSTRUCTION_BYTES)
            .any(|op| u16::from_le_bytes([op[0], op[1]]) & 0xfff == FENCE_OPCODE);
        let row = Kernel {
            entry: found.entry,
            module: self.handle,
            arch: self.arch()?,
            size: found.text.len() as u64,
            code: text.to_vec(),
            recovery: if self.probed.contains(symbol) { Kernel::PROBES.into() } else { String::new() },
            ..row
        };
        Ok(code.add(symbol, row, |function| {
            function.wanted = wanted;
            function.synchronises = fences || contents.uses_heap || !contents.callees.is_empty();
            function.subroutines = found.subroutines.clone();
            function.common = self.common.clone();
        }))
    }
}

impl Code {
    /// Stands for a kernel whose code could not be read.
    pub fn unknown(&self, symbol: &str) -> Arc<Function> {
        self.add(symbol, Kernel { entry: true, ..Kernel::default() }, |_| {})
    }

    fn add(&self, symbol: &str, row: Kernel, complete: impl FnOnce(&mut Function)) -> Arc<Function> {
        let mut functions = self.0.lock().unwrap();
        let id = functions.len() as u32;
        let mut function = Function {
            id,
            wanted: false,
            synchronises: false,
            pc: row.pc.into(),
            first_site: functions.last().map_or(0, |last| last.first_site + last.used.len() as u32),
            used: (0..=row.code.len() / INSTRUCTION_BYTES).map(|_| false.into()).collect(),
            row: Kernel { id, name: demangle(symbol), symbol: symbol.into(), ..row },
            sites: Mutex::default(),
            subroutines: Vec::new(),
            shown: Shown::default(),
            common: Arc::default(),
        };
        complete(&mut function);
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
