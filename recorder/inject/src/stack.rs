//! Host call stacks. Only return addresses are taken here; the record process turns them into lines.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use warptrace_wire::Message;

use crate::Library;

/// Enough to get out of this library, the driver, the runtime and a framework's launcher.
const DEPTH: usize = 20;

#[derive(Default)]
pub struct Stacks(FxHashMap<[usize; DEPTH], u32>);

impl Library {
    /// The number of the current thread's stack.
    pub fn stack(&self) -> u32 {
        let mut frames = [0usize; DEPTH];
        // SAFETY: the buffer has room for this many addresses.
        unsafe { libc::backtrace(frames.as_mut_ptr().cast(), DEPTH as c_int) };
        if let Some(&id) = self.stacks.lock().unwrap().0.get(&frames) {
            return id;
        }
        // Outside the lock, because this takes the loader's, which a thread may hold while it calls CUDA.
        let places: Vec<_> = frames.iter().filter_map(|&address| place(address)).collect();
        let own = places.iter().take_while(|frame| frame.0 == places[0].0).count();
        let Stacks(known) = &mut *self.stacks.lock().unwrap();
        let next = known.len() as u32 + 1;
        *known.entry(frames).or_insert_with(|| {
            self.channel.send(&Message::Stack(places[own..].to_vec()));
            next
        })
    }
}

/// The object that holds an address, and the address as that object's file counts it.
fn place(address: usize) -> Option<(PathBuf, u64)> {
    type Search = (u64, Option<(PathBuf, u64)>);
    unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `search` is the one below.
        let (object, (address, found)) = unsafe { (&*object, &mut *search.cast::<Search>()) };
        // SAFETY: the description has this many headers, and a name.
        let (headers, name) = unsafe {
            (
                std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()),
                CStr::from_ptr(object.dlpi_name),
            )
        };
        let offset = address.wrapping_sub(object.dlpi_addr);
        if headers.iter().any(|header| {
            header.p_type == libc::PT_LOAD && offset.wrapping_sub(header.p_vaddr) < header.p_memsz
        }) {
            let path = match name.is_empty() {
                true => std::env::current_exe(),
                false => std::path::absolute(OsStr::from_bytes(name.to_bytes())),
            };
            *found = Some((path.unwrap_or_default(), offset));
        }
        found.is_some().into()
    }
    let mut search: Search = (address as u64, None);
    // SAFETY: `visit` treats its last argument as this `Search`.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}
