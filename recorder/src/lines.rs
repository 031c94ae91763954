//! Source lines and inlining, from a cubin's `.debug_line`.
//!
//! Two things set it apart from a host's DWARF. Every function starts at address zero, and only the
//! relocation of a sequence's first address names it. And inlining is in the line program itself: an
//! extended opcode gives the earlier row of the sequence at which the following rows were inlined.

use std::path::PathBuf;
use std::sync::OnceLock;

use addr2line::gimli::{
    self, AttributeValue, DebugLine, DebugLineOffset, LineInstruction, LineRow, LittleEndian, Reader,
};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};
use rustc_hash::FxHashMap;

use crate::cubin::Elf;

const INLINED_CALL: u8 = 0x90;

struct Row {
    offset: u32,
    file: u32,
    line: u32,
    /// The row of the call, counted from 1; 0 if this one is not inlined.
    context: u32,
    /// Where the inlined function's name is in `.debug_str`.
    name: u32,
}

#[derive(Default)]
struct Parsed {
    files: Vec<String>,
    /// Each function's sequences of rows.
    sequences: Vec<Vec<Vec<Row>>>,
}

#[derive(Default)]
pub struct LineTable {
    /// `.debug_line`, with each function's index in the upper half of its addresses.
    program: Vec<u8>,
    strings: Vec<u8>,
    functions: FxHashMap<String, usize>,
    parsed: OnceLock<Parsed>,
}

/// The inlined function that an instruction belongs to, if any, and its lines, innermost first.
pub type Place = (Option<String>, Vec<(String, u32)>);

impl LineTable {
    /// Keeps what is needed of the cubin. The table is empty if it has no lines that can be read.
    pub fn new(cubin: &[u8]) -> Self {
        Self::relocate(cubin).unwrap_or_default()
    }

    fn relocate(cubin: &[u8]) -> Option<Self> {
        let elf = Elf::parse(cubin).ok()?;
        let section = elf.section_by_name(".debug_line")?;
        let strings =
            elf.section_by_name(".debug_str").and_then(|strings| strings.data().ok()).unwrap_or_default();
        let mut table =
            Self { program: section.data().ok()?.to_vec(), strings: strings.to_vec(), ..Self::default() };
        for (at, relocation) in section.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            let symbol = elf.symbol_by_index(index).ok()?;
            let Some(home) = symbol.section_index().and_then(|index| elf.section_by_index(index).ok()) else {
                continue;
            };
            let Some(function) = home.name().ok()?.strip_prefix(".text.") else { continue };
            let count = table.functions.len();
            let function = *table.functions.entry(function.into()).or_insert(count) as u64;
            let slot = table.program.get_mut(at as usize..)?.first_chunk_mut()?;
            let addend = if relocation.has_implicit_addend() {
                u64::from_le_bytes(*slot)
            } else {
                relocation.addend() as u64
            };
            *slot = ((function + 1) << 32 | symbol.address().wrapping_add(addend)).to_le_bytes();
        }
        Some(table)
    }

    pub fn find(&self, function: &str, offset: u32) -> Option<Place> {
        let function = *self.functions.get(function)?;
        let parsed = self.parsed.get_or_init(|| {
            let mut parsed = Parsed {
                sequences: self.functions.iter().map(|_| Vec::new()).collect(),
                ..Parsed::default()
            };
            let mut unit = 0;
            while let Ok(next) = self.parse_unit(unit, &mut parsed) {
                unit = next;
            }
            parsed
        });
        let rows = parsed.sequences[function]
            .iter()
            .filter(|rows| rows[0].offset <= offset)
            .max_by_key(|rows| rows[0].offset)?;
        let mut index = rows.partition_point(|row| row.offset <= offset).checked_sub(1)?;
        let name = self.strings.get(rows[index].name as usize..).filter(|_| rows[index].context != 0);
        let name = name.and_then(|name| std::ffi::CStr::from_bytes_until_nul(name).ok());
        let mut chain = Vec::new();
        loop {
            let row = &rows[index];
            chain.push((parsed.files.get(row.file as usize)?.clone(), row.line));
            match (row.context as usize).checked_sub(1) {
                Some(call) if call < index => index = call,
                _ => return Some((name.map(|name| name.to_string_lossy().into()), chain)),
            }
        }
    }

    /// Runs the line program at `start`, and returns where the next one starts.
    fn parse_unit(&self, start: usize, parsed: &mut Parsed) -> gimli::Result<usize> {
        let mut program =
            DebugLine::new(&self.program, LittleEndian).program(DebugLineOffset(start), 8, None, None)?;
        let header = program.header().clone();
        let text = |value| match value {
            Some(AttributeValue::String(bytes)) => {
                String::from_utf8_lossy(gimli::EndianSlice::slice(&bytes)).into_owned()
            }
            _ => String::new(),
        };
        let first_file = parsed.files.len() as u64;
        parsed.files.extend(header.file_names().iter().map(|file| {
            let path = PathBuf::from(text(file.directory(&header))).join(text(Some(file.path_name())));
            path.components().collect::<PathBuf>().to_string_lossy().into_owned()
        }));
        let (mut state, mut instructions) = (LineRow::new(&header), header.instructions());
        let (mut rows, mut function, mut context, mut name) = (Vec::new(), 0, 0, 0);
        while let Some(instruction) = instructions.next_instruction(&header)? {
            if let LineInstruction::UnknownExtended(gimli::DwLne(INLINED_CALL), mut operands) = instruction {
                (context, name) = (operands.read_uleb128_u32()?, operands.read_uleb128_u32()?);
            } else if state.execute(instruction, &mut program)? {
                let owner = (state.address() >> 32) as usize;
                if state.end_sequence() || owner != function {
                    let sequences = function.checked_sub(1).and_then(|index| parsed.sequences.get_mut(index));
                    let ended = std::mem::take(&mut rows);
                    if let Some(sequences) = sequences.filter(|_| !ended.is_empty()) {
                        sequences.push(ended);
                    }
                    (function, context) = (owner, if state.end_sequence() { 0 } else { context });
                }
                if !state.end_sequence() {
                    let (file, line) = (
                        (first_file + state.file_index()).wrapping_sub(1),
                        state.line().map_or(0, u64::from),
                    );
                    rows.push(Row {
                        offset: state.address() as u32,
                        file: file as u32,
                        line: line as u32,
                        context,
                        name,
                    });
                }
                state.reset(&header);
            }
        }
        Ok(start + header.format().initial_length_size() as usize + header.unit_length())
    }
}
