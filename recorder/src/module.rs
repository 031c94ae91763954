//! A loaded module: what the injected library must know of its functions, and which of them get probes.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;
use warptrace_schema::{GapKind, Kernel};
use warptrace_wire::{Cubin, KernelPlan, ToProbe, Unpatched};

use crate::code::{Code, Common, Facts, Function, demangle};
use crate::cubin::{Contents, Symbol};
use crate::lines::LineTable;
use crate::options::Options;
use crate::recording::Recording;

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
        // Like probes, this is measured only where operands can be read.
        let may_bypass = self.reads_operands && (!wanted || recording.options.filters_launches());
        let plan = KernelPlan {
            unpatched: may_bypass.then(|| Unpatched {
                code: Cubin(self.cubin[found.text.clone()].to_vec()),
                relocated: found.relocated.clone(),
            }),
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
        let row = Kernel {
            entry: found.entry,
            module: self.handle,
            arch: self.arch()?,
            size: found.text.len() as u64,
            code: text.to_vec(),
            recovery: if self.probed.contains(symbol) { Kernel::PROBES.into() } else { String::new() },
            ..row
        };
        let facts = Facts {
            wanted,
            may_synchronise: contents.uses_heap || !contents.callees.is_empty(),
            subroutines: found.subroutines.clone(),
            common: self.common.clone(),
        };
        Ok(code.add(symbol, row, facts))
    }
}
