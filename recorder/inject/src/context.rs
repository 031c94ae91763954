//! Contexts and modules: each context gets rings and the patches, and each module is patched as it loads.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use warptrace_schema::{Allocation, HostEvent, HostKind, Memory};
use warptrace_wire::rings::{CONTROL_BITS, CONTROL_BYTES, Rings};
use warptrace_wire::{Cubin, Message, Patches, RingSet, Shared, Variable};

use crate::thread::Thread;
use crate::{Library, driver, sys};

#[derive(Default)]
pub struct Contexts {
    /// Each context's rings, and the address of its control block.
    rings: Mutex<FxHashMap<u64, (Arc<Rings>, u64)>>,
    /// The instructions that each context's patches serve. The lock also serialises patching, as the API asks.
    patches: Mutex<FxHashMap<u64, Vec<u32>>>,
}

impl Contexts {
    /// The callback data for a launch in this context, if it has rings.
    pub fn callback_data(&self, context: u64, tag: u32) -> Option<u64> {
        let control = self.rings.lock().unwrap().get(&context)?.1;
        Some((control / CONTROL_BYTES as u64) | u64::from(tag) << CONTROL_BITS)
    }

    /// Frees the warps that wait for a record process that has gone.
    pub fn abandon(&self) {
        self.rings.lock().unwrap().values().for_each(|(rings, _)| rings.abandon());
    }
}

fn event(kind: HostKind, context: u64, object: u64, value: u64) -> HostEvent {
    HostEvent { kind, context, object, value, ..HostEvent::default() }
}

impl Library {
    pub fn open_context(&self, thread: &Thread, context: u64, device: u32) {
        if let Some(stream) = self.sanitizer.stream_handle(context, 0) {
            self.host_event(thread, HostEvent { stream, ..event(HostKind::StreamLegacy, context, 0, 0) });
        }
        let opened = driver::within(context, |driver| {
            let (gpu, version) = driver.identify(device)?;
            let answer = self.channel.ask::<RingSet>(&Message::NeedRings { gpu, driver: version });
            let Some((Some(geometry), Some(fd))) = answer else {
                return Err("there is no memory for them".into());
            };
            let rings = Arc::new(Rings { shared: Shared::map(fd)?, geometry });
            if let Some(stream) = self.sanitizer.stream_handle(context, driver.independent_stream()?) {
                self.streams.insert(context, stream);
            }
            Ok((driver.install(&rings)?, rings))
        });
        match opened {
            Ok((control, rings)) => {
                drop(self.contexts.rings.lock().unwrap().insert(context, (rings, control)))
            }
            Err(cause) => self.channel.lost(format!("a context could not be given its rings: {cause}")),
        }
    }

    pub fn context_destroyed(&self, thread: &mut Thread, context: u64) {
        thread.errands.clear();
        self.contexts.patches.lock().unwrap().remove(&context);
        self.streams.forget(context);
        // The driver has the memory pinned until the context is gone, and tells of no moment after that.
        std::mem::forget(self.contexts.rings.lock().unwrap().remove(&context));
    }

    /// Patching later, in a launch's callback, hangs.
    pub fn module_loaded(&self, thread: &Thread, loaded: &sys::Module, cubin: &[u8]) {
        let &sys::Module { context, module, .. } = loaded;
        let text = self.note_origin(thread, loaded);
        self.host_event(
            thread,
            HostEvent { text, ..event(HostKind::ModuleLoad, context, module, cubin.len() as u64) },
        );
        self.channel.send(&Message::Module { module, cubin: Cubin(cubin.to_vec()) });
        let mut patches = self.contexts.patches.lock().unwrap();
        if let Entry::Vacant(entry) = patches.entry(context) {
            let Some((Patches { cubin, instructions, .. }, _)) =
                self.channel.ask(&Message::NeedPatches { module })
            else {
                return;
            };
            if cubin.is_empty() {
                return;
            } else if let Err(cause) = self.sanitizer.add_patches(&cubin, context) {
                return self.channel.lost(cause);
            }
            // The API does not say that it copies them.
            std::mem::forget(cubin);
            entry.insert(instructions);
        }
        let functions =
            self.channel.ask(&Message::NeedProbes { module }).map_or(Vec::new(), |answer| answer.0);
        let patch = || self.sanitizer.patch(module, &patches[&context]);
        if let Err(cause) = self.probe(context, module, functions, patch) {
            self.channel.lost(cause);
        }
    }

    pub fn module_unloaded(&self, module: u64) {
        self.kernels.lock().unwrap().forget(module);
        self.origins.lock().unwrap().forget(module);
    }

    /// No callback tells of `__device__` and `__constant__` variables, so the driver is asked where they are.
    pub fn find_variables(&self, thread: &Thread, context: u64, module: u64, variables: &[Variable]) {
        let places = driver::within(context, |driver| {
            Ok(variables.iter().map(|variable| driver.variable(module, &variable.name)).collect())
        });
        for (variable, place) in variables.iter().zip(places.unwrap_or(Vec::new())) {
            let Some((address, size)) = place else { continue };
            let memory = Memory::Module;
            self.allocation(
                thread,
                Allocation { context, memory, address, size, permissions: 7, ..Allocation::default() },
            );
            if let Some(offset) = variable.constant_offset {
                let row = event(HostKind::Constant, context, module, offset.into());
                self.host_event(thread, HostEvent { address, size, text: variable.name.clone(), ..row });
            }
        }
    }
}
