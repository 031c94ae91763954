//! Installs probes in device code. `warptrace_sass::Probing` says what they are.
//!
//! Functions that need stand-ins get their probes as their module is patched. Asking where such a function lies
//! makes the driver load it. The far more numerous others stay lazily loaded, and get theirs at their first launch.

use std::ffi::CString;
use std::sync::Mutex;

use rustc_hash::FxHashMap;
use warptrace_sass::{Code, CodeMemory, Outcome, PROBED_ARCH, Probing};
use warptrace_wire::{Message, ToProbe, tag};

use crate::Library;
use crate::sanitizer::Sanitizer;

const INSTRUCTION_BYTES: usize = 16;
/// Code is read ahead to the end of a page, which is mapped if its start is.
const PAGE_BYTES: u64 = 4096;

/// For each context, a stream that waits for no work of the program's.
#[derive(Default)]
pub struct Streams(Mutex<FxHashMap<u64, u64>>);

impl Streams {
    pub fn insert(&self, context: u64, stream: u64) {
        self.0.lock().unwrap().insert(context, stream);
    }

    pub fn of(&self, context: u64) -> Option<u64> {
        self.0.lock().unwrap().get(&context).copied()
    }

    pub fn forget(&self, context: u64) {
        self.0.lock().unwrap().remove(&context);
    }
}

struct DeviceCode<'a> {
    sanitizer: &'a Sanitizer,
    stream: u64,
    known: FxHashMap<u64, u128>,
}

impl CodeMemory for DeviceCode<'_> {
    type Error = String;

    fn read(&mut self, address: u64) -> Result<u128, String> {
        if !self.known.contains_key(&address) {
            let mut bytes = vec![0; (PAGE_BYTES - address % PAGE_BYTES) as usize];
            // The Sanitizer refuses a read that leaves the allocations that it knows.
            if self.sanitizer.read_device(address, &mut bytes, self.stream).is_err() {
                bytes.truncate(INSTRUCTION_BYTES);
                self.sanitizer.read_device(address, &mut bytes, self.stream)?;
            }
            let words = bytes.as_chunks().0.iter().copied().map(u128::from_le_bytes);
            self.known.extend((address..).step_by(INSTRUCTION_BYTES).zip(words));
        }
        self.known.get(&address).copied().ok_or_else(|| "an instruction is misaligned".into())
    }

    fn write(&mut self, address: u64, instruction: u128) -> Result<(), String> {
        self.known.insert(address, instruction);
        self.sanitizer.write_device(address, &instruction.to_le_bytes(), self.stream)
    }
}

impl Library {
    /// Puts stand-ins into these functions, calls `patch`, and completes their probes. For functions that are
    /// patched already, and need no stand-ins, `patch` does nothing.
    pub fn probe<T>(
        &self,
        context: u64,
        module: u64,
        functions: Vec<ToProbe>,
        patch: impl FnOnce() -> T,
    ) -> T {
        if functions.is_empty() {
            return patch();
        }
        // A context has no stream of ours yet only while it is being made, and then nothing runs in it.
        let stream =
            self.streams.of(context).or_else(|| self.sanitizer.stream_handle(context, 0)).unwrap_or(0);
        let mut memory = DeviceCode { sanitizer: &self.sanitizer, stream, known: FxHashMap::default() };
        let complain = |cause: String| self.channel.lost(format!("a function could not be probed: {cause}"));

        let mut begun = Vec::new();
        for ToProbe { symbol, code, reads_operands } in functions {
            let name = CString::new(symbol.as_str()).unwrap_or_default();
            let Some(pc) = self.sanitizer.function_pc(module, &name) else { continue };
            let probing = Probing::new(&Code::new(&code.0, PROBED_ARCH), pc, reads_operands);
            probing.begin(&mut memory).unwrap_or_else(complain);
            begun.push((symbol, probing, reads_operands));
        }
        self.sanitizer.synchronize(stream).unwrap_or_else(complain);

        let patched = patch();

        for (symbol, probing, reads_operands) in begun {
            memory.known.clear();
            match probing.finish(&mut memory, tag::encode) {
                Ok(Outcome::Probed) if reads_operands => {
                    self.channel.send(&Message::Probed { module, symbol })
                }
                Ok(Outcome::Probed | Outcome::Unprobed) => {}
                Ok(Outcome::LostCallback) => {
                    complain(format!("the Sanitizer patched {symbol} in an unknown way"))
                }
                Err(cause) => complain(cause),
            }
        }
        self.sanitizer.synchronize(stream).unwrap_or_else(complain);
        patched
    }
}
