//! What a cubin's ELF tables say of its functions and variables.

use std::ops::Range;

use anyhow::{Context, Result};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;
use warptrace_wire::Variable;

pub type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// A function with a section of its own.
pub struct Symbol {
    pub entry: bool,
    /// Where its code lies in the file.
    pub text: Range<usize>,
    /// The offsets and names of the functions within that code, in order.
    pub subroutines: Vec<(u32, String)>,
    /// The offsets of the instructions that the loader edits.
    pub relocated: Vec<u32>,
    /// Where its attributes lie in the file.
    info: Range<usize>,
}

pub struct Contents {
    pub functions: FxHashMap<String, Symbol>,
    /// The functions that are called, not launched.
    pub callees: Vec<String>,
    pub variables: Vec<Variable>,
    pub uses_heap: bool,
    pub launches_kernels: bool,
}

/// The SM version that a cubin was compiled for.
pub fn arch(cubin: &[u8]) -> Result<u32> {
    const ABI_VERSION: usize = 8;
    const FLAGS: usize = 48;
    let header =
        cubin.get(..64).filter(|header| header.starts_with(b"\x7fELF")).context("a module has no cubin")?;
    // The number moved up a byte with version 8 of the ABI.
    Ok(header[FLAGS + usize::from(header[ABI_VERSION] >= 8)].into())
}

impl Contents {
    pub fn read(cubin: &[u8]) -> Result<Self> {
        const ENTRY: u8 = 0x10;
        let elf = Elf::parse(cubin).context("reading a cubin")?;
        let range = |section: &object::read::elf::ElfSection64<LittleEndian>| {
            let (start, size) = section.file_range().unwrap_or_default();
            Some(start as usize..start.saturating_add(size) as usize).filter(|range| range.end <= cubin.len())
        };
        let infos: FxHashMap<&str, Range<usize>> = elf
            .sections()
            .filter_map(|section| Some((section.name().ok()?.strip_prefix(".nv.info.")?, range(&section)?)))
            .collect();
        let mut contents = Self {
            functions: FxHashMap::default(),
            callees: Vec::new(),
            variables: Vec::new(),
            uses_heap: false,
            launches_kernels: false,
        };
        let mut subroutines = Vec::new();
        for symbol in elf.symbols() {
            let name = symbol.name()?;
            contents.launches_kernels |=
                ["cudaLaunchDevice", "__cudaCDP2LaunchDevice"].iter().any(|start| name.starts_with(start));
            let Some(section) = symbol.section_index().and_then(|index| elf.section_by_index(index).ok())
            else {
                contents.uses_heap |= ["malloc", "free", "__nv_aligned_device_malloc_impl"].contains(&name);
                continue;
            };
            let is_function = symbol.elf_symbol().st_type() == object::elf::STT_FUNC;
            match section.name()?.strip_prefix(".text.").filter(|_| is_function) {
                Some(owner) if owner == name => {
                    let entry = symbol.elf_symbol().st_other.0 & ENTRY != 0;
                    let text = range(&section).context("a cubin's code lies outside it")?;
                    let info = infos.get(name).cloned().unwrap_or_default();
                    contents.callees.extend((!entry).then(|| name.to_owned()));
                    let relocated =
                        section.relocations().map(|(offset, _)| offset as u32 / 16 * 16).collect();
                    let function = Symbol { entry, text, info, relocated, subroutines: Vec::new() };
                    contents.functions.insert(name.into(), function);
                }
                // A kernel's own copy of a function is called `$kernel$function`.
                Some(owner) => subroutines.push((
                    owner,
                    symbol.address() as u32,
                    name.rsplit('$').next().unwrap_or(name),
                )),
                None if symbol.kind() != SymbolKind::Section && symbol.size() > 0 => {
                    let is_constant = section.name()? == ".nv.constant3";
                    if is_constant || section.name()?.starts_with(".nv.global") {
                        let constant_offset = is_constant.then_some(symbol.address() as u32);
                        contents.variables.push(Variable { name: name.into(), constant_offset });
                    }
                }
                None => {}
            }
        }
        subroutines.sort_unstable();
        for (owner, offset, name) in subroutines {
            if let Some(owner) = contents.functions.get_mut(owner) {
                owner.subroutines.push((offset, name.into()));
            }
        }
        Ok(contents)
    }
}

impl Symbol {
    /// The offset and size of each parameter; none unless they add up to the size that the cubin declares.
    pub fn params(&self, cubin: &[u8]) -> Vec<(u32, u32)> {
        const SIZED: u8 = 4;
        const PARAMETER: u8 = 0x17;
        const ALL_PARAMETERS: u8 = 0x19;
        let half = |bytes: &[u8], at: usize| u32::from(u16::from_le_bytes([bytes[at], bytes[at + 1]]));
        let (mut rest, mut params, mut total) = (&cubin[self.info.clone()], Vec::new(), 0);
        // An attribute is a format, an id and a value, which for one format is the size of what follows.
        while let Some(head) = rest.split_off(..4) {
            let Some(body) = rest.split_off(..if head[0] == SIZED { half(head, 2) as usize } else { 0 })
            else {
                break;
            };
            match (head[1], body.len()) {
                (PARAMETER, 12) => params.push((half(body, 4), half(body, 6), half(body, 10) >> 2)),
                (ALL_PARAMETERS, 0) => total = half(head, 2),
                _ => {}
            }
        }
        params.sort_unstable();
        let whole = params.iter().zip(0..).all(|(param, ordinal)| param.0 == ordinal)
            && params.last().is_some_and(|(_, offset, size)| offset + size == total);
        params.into_iter().filter(|_| whole).map(|(_, offset, size)| (offset, size)).collect()
    }
}
