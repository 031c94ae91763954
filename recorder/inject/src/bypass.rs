//! Lets the launches that are filtered out run without their patches, which cost much even when they record nothing.
//!
//! The Sanitizer patches whole modules, and only as they load. So a kernel's code is overwritten, with either of two
//! versions: see `warptrace_sass::Code::bypassing`. That never waits for the program's work. The patches come back before
//! a launch that needs them, and go only once the record process has seen all such launches end.

use std::ffi::CStr;

use warptrace_sass::{Code, PROBED_ARCH};
use warptrace_wire::{Message, Unpatched};

use crate::{Library, sys};

/// Which version of one kernel is in device memory.
pub struct Bypass {
    /// The kernel's number in this process.
    kernel: u32,
    unpatched: Unpatched,
    versions: Option<Versions>,
    is_bypassed: bool,
    /// How many launches in a row have had no use for the patches, and after how many they go. Writing code takes
    /// milliseconds, so the second doubles with each try.
    idle: u32,
    patience: u32,
}

struct Versions {
    address: u64,
    patched: Vec<u8>,
    bypassed: Vec<u8>,
}

impl Bypass {
    pub fn new(kernel: u32, unpatched: Unpatched) -> Self {
        Self { kernel, unpatched, versions: None, is_bypassed: false, idle: 0, patience: 1 }
    }
}

impl Library {
    /// Gets a kernel's code ready for a launch, which `writes` rows or does not.
    pub fn prepare_code(&self, bypass: &mut Bypass, launch: &sys::Launch, name: &CStr, writes: bool) {
        bypass.idle = if writes { 0 } else { bypass.idle.saturating_add(1) };
        let is_due = if bypass.is_bypassed { writes } else { bypass.idle >= bypass.patience };
        if !is_due {
            return;
        }
        bypass.patience = bypass.patience.saturating_mul(2);
        let is_idle =
            || self.channel.ask(&Message::IsIdle { kernel: bypass.kernel }).is_some_and(|answer| answer.0);
        if (writes || is_idle())
            && let Err(cause) = self.swap_code(bypass, launch, name)
        {
            self.channel.lost(format!("a kernel's patches could not be switched: {cause}"));
        }
    }

    fn swap_code(&self, bypass: &mut Bypass, launch: &sys::Launch, name: &CStr) -> Result<(), String> {
        let Some(stream) = self.streams.of(launch.on.context) else { return Ok(()) };
        let versions = match &mut bypass.versions {
            Some(versions) => versions,
            unread => {
                let Some(address) = self.sanitizer.function_pc(launch.module, name) else { return Ok(()) };
                let Unpatched { code, relocated } = &bypass.unpatched;
                let mut patched = vec![0; code.0.len()];
                self.sanitizer.read_device(address, &mut patched, stream)?;
                let bypassed = Code::new(&code.0, PROBED_ARCH).bypassing(&patched, relocated);
                unread.insert(Versions { address, patched, bypassed })
            }
        };
        bypass.is_bypassed = !bypass.is_bypassed;
        let code = if bypass.is_bypassed { &versions.bypassed } else { &versions.patched };
        self.sanitizer.write_device(versions.address, code, stream)?;
        self.sanitizer.synchronize(stream)
    }
}
