//! The Sanitizer library, loaded at run time, behind safe calls.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use warptrace_schema::{FULL_LIBRARY, Version};

use crate::sys;

macro_rules! functions {
    ($($field:ident: $symbol:literal fn($($arg:ty),*);)+) => {
        pub struct Sanitizer {
            /// Whether this is a library that reports all that 13.5 does.
            pub full: bool,
            $($field: unsafe extern "C" fn($($arg),*) -> u32,)+
        }

        impl Sanitizer {
            pub fn load(path: &Path, version: Version) -> Result<Self, String> {
                let path = CString::new(path.as_os_str().as_bytes()).map_err(|cause| cause.to_string())?;
                // SAFETY: the record process has checked that this is a release with these signatures.
                // It is never unloaded.
                unsafe {
                    let found = |pointer: *mut c_void| match pointer.is_null() {
                        true => Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned()),
                        false => Ok(pointer),
                    };
                    let library = found(libc::dlopen(path.as_ptr(), libc::RTLD_NOW))?;
                    Ok(Self {
                        full: version >= FULL_LIBRARY,
                        $($field: std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($arg),*) -> u32>(
                            found(libc::dlsym(library, $symbol.as_ptr()))?,
                        ),)+
                    })
                }
            }
        }
    };
}

functions! {
    subscribe: c"sanitizerSubscribe" fn(*mut u64, sys::Handler, *mut c_void);
    enable_domain: c"sanitizerEnableDomain" fn(u32, u64, u32);
    add_patches: c"sanitizerAddPatches" fn(*const u8, u64);
    patch_instructions: c"sanitizerPatchInstructions" fn(u32, u64, *const c_char);
    patch_module: c"sanitizerPatchModule" fn(u64);
    set_launch_data: c"sanitizerSetLaunchCallbackData" fn(u64, u64, u64, u64);
    function_pc: c"sanitizerGetFunctionPcAndSize" fn(u64, *const c_char, *mut u64, *mut u64);
    barrier_count: c"sanitizerGetCudaBarrierCount" fn(u64, *mut u32);
    stream_handle: c"sanitizerGetStreamHandle" fn(u64, u64, *mut u64);
    read_device: c"sanitizerMemcpyDeviceToHost" fn(*mut u8, u64, usize, u64);
    write_device: c"sanitizerMemcpyHostToDeviceAsync" fn(u64, *const u8, usize, u64);
    synchronize: c"sanitizerStreamSynchronize" fn(u64);
}

/// Calls one of the library's functions, and names it in the error.
macro_rules! call {
    ($sanitizer:ident.$function:ident($($arg:expr),*)) => {
        // SAFETY: handles come from the Sanitizer's own callbacks, and pointers from live references.
        match unsafe { ($sanitizer.$function)($($arg),*) } {
            0 => Ok(()),
            code => Err(format!("the Sanitizer's {} failed with code {code}", stringify!($function))),
        }
    };
}

impl Sanitizer {
    pub fn subscribe(&self, handler: sys::Handler) -> Result<(), String> {
        let mut subscriber = 0;
        call!(self.subscribe(&mut subscriber, handler, null_mut()))?;
        let last = if self.full { sys::ERROR_LOGGING } else { sys::EXTERNAL_MEMORY };
        (sys::DRIVER_API..=last).try_for_each(|id| call!(self.enable_domain(1, subscriber, id)))
    }

    pub fn add_patches(&self, cubin: &[u8], context: u64) -> Result<(), String> {
        call!(self.add_patches(cubin.as_ptr(), context))
    }

    pub fn patch(&self, module: u64, instructions: &[u32]) -> Result<(), String> {
        for &id in instructions {
            let name = format!("patch_{id}\0");
            call!(self.patch_instructions(id, module, name.as_ptr().cast()))
                .map_err(|why| format!("{why} for id {id}"))?;
        }
        call!(self.patch_module(module))
    }

    pub fn set_launch_data(&self, launch: &sys::Launch, data: u64) -> Result<(), String> {
        call!(self.set_launch_data(launch.launch, launch.function, launch.on.stream, data))
    }

    pub fn function_pc(&self, module: u64, symbol: &CStr) -> Option<u64> {
        let (mut pc, mut size) = (0, 0);
        call!(self.function_pc(module, symbol.as_ptr(), &mut pc, &mut size)).ok()?;
        (pc != 0).then_some(pc)
    }

    pub fn read_device(&self, address: u64, bytes: &mut [u8], stream: u64) -> Result<(), String> {
        call!(self.read_device(bytes.as_mut_ptr(), address, bytes.len(), stream))
    }

    /// The bytes have been taken when it returns, but may not have arrived.
    pub fn write_device(&self, address: u64, bytes: &[u8], stream: u64) -> Result<(), String> {
        call!(self.write_device(address, bytes.as_ptr(), bytes.len(), stream))
    }

    pub fn synchronize(&self, stream: u64) -> Result<(), String> {
        call!(self.synchronize(stream))
    }

    pub fn barrier_count(&self, function: u64) -> u32 {
        let mut count = 0;
        call!(self.barrier_count(function, &mut count)).map_or(0, |()| count)
    }

    pub fn stream_handle(&self, context: u64, public: u64) -> Option<u64> {
        let mut handle = 0;
        call!(self.stream_handle(context, public, &mut handle)).ok().map(|()| handle)
    }
}
