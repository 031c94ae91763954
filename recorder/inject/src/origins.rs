//! Which executable or shared library each module's code came from.

use std::ffi::{CStr, c_char};
use std::path::Path;

use rustc_hash::FxHashMap;

use crate::params::Fields;
use crate::thread::Thread;
use crate::{Library, stack, sys};

/// Paths by handle. A library's modules are loaded lazily, long after the call that named its image.
#[derive(Default)]
pub struct Origins {
    libraries: FxHashMap<u64, String>,
    modules: FxHashMap<u64, String>,
}

impl Origins {
    pub fn of_module(&self, module: u64) -> String {
        self.modules.get(&module).cloned().unwrap_or_default()
    }

    pub fn forget(&mut self, module: u64) {
        self.modules.remove(&module);
    }
}

/// The file that a call loads code from, if it is such a call.
fn loaded_from(name: &str, fields: Fields) -> Option<String> {
    let path = match name {
        "cuModuleLoad" | "cuLibraryLoadFromFile" => {
            fields.pointee(1)?;
            // SAFETY: the parameter is a file's name, and is not null.
            return Some(unsafe { CStr::from_ptr(fields.at::<*const c_char>(8)) }.to_string_lossy().into());
        }
        "cuLibraryLoadData" | "cuModuleLoadData" | "cuModuleLoadDataEx" | "cuModuleLoadFatBinary" => {
            stack::place(fields.word(1) as usize).map(|(object, _)| object).or_else(loader)
        }
        _ => None,
    };
    path.map(|path| path.to_string_lossy().into())
}

/// The object that has called CUDA, which stands in for an image that was unpacked or compiled at run time.
fn loader() -> Option<std::path::PathBuf> {
    let is_cuda = |object: &Path| {
        let name = object.file_name().unwrap_or_default().to_string_lossy();
        ["libcuda.so", "libcudart.so", "libsanitizer-public.so"].iter().any(|start| name.starts_with(start))
    };
    let mut callers = stack::callers();
    let own = callers.next()?;
    callers.find(|object| *object != own && !is_cuda(object))
}

impl Library {
    /// After a call that may have loaded a library.
    pub fn note_library(&self, name: &str, fields: Fields) {
        if let Some(path) = loaded_from(name, fields) {
            self.origins.lock().unwrap().libraries.insert(fields.output(0), path);
        }
    }

    /// Remembers and returns where a module that has just been loaded came from.
    pub fn note_origin(&self, thread: &Thread, module: &sys::Module) -> String {
        // Outside the lock, because this takes the loader's.
        let from_call = thread.driver_call().and_then(|call| loaded_from(call.name, call.fields()));
        let origins = &mut *self.origins.lock().unwrap();
        let path = from_call.or_else(|| origins.libraries.get(&module.library).cloned()).unwrap_or_default();
        origins.modules.insert(module.module, path.clone());
        path
    }
}
