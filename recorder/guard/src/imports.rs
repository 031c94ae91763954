//! Points the loaded objects' imports of some functions at their [stand-ins](crate::calls).
//!
//! `LD_PRELOAD` would do the same, but to every process that the program starts, and whether or not it shares any memory
//! with a GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::with_exposed_provenance;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};

use libc::{Elf64_Phdr, Elf64_Sym, RTLD_LAZY, RTLD_NOLOAD, dl_phdr_info};

use crate::memory::PAGE;
use crate::{Bytes, calls};

// The tags of the dynamic section's entries that are read.
const PLT_RELOCATIONS_SIZE: u64 = 2;
const STRINGS: u64 = 5;
const SYMBOLS: u64 = 6;
const RELOCATIONS: u64 = 7;
const RELOCATIONS_SIZE: u64 = 8;
const PLT_RELOCATIONS: u64 = 23;
const RELATIVE_COUNT: u64 = 0x6fff_fff9;
/// `R_X86_64_GLOB_DAT` and `R_X86_64_JUMP_SLOT`.
const IMPORTS: [u32; 2] = [6, 7];

#[repr(C)]
struct Relocation {
    offset: u64,
    kind: u32,
    symbol: u32,
    addend: i64,
}

/// An executable or a shared library.
struct Object {
    base: u64,
    /// Empty for the executable.
    name: CString,
    headers: Vec<Elf64_Phdr>,
}

static LIBC: OnceLock<Bytes> = OnceLock::new();

pub fn is_in_libc(address: u64) -> bool {
    LIBC.get().is_some_and(|libc| libc.contains(&address))
}

/// Gives `visit` each loaded object, until it returns false.
fn each_object(mut visit: &mut dyn FnMut(&dl_phdr_info) -> bool) {
    unsafe extern "C" fn step(object: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `visit` is the one below.
        unsafe { (!(*visit.cast::<&mut dyn FnMut(&dl_phdr_info) -> bool>())(&*object)).into() }
    }
    // SAFETY: `step` treats its last argument as this closure.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

fn objects() -> Vec<Object> {
    let mut objects = Vec::new();
    each_object(&mut |object| {
        // SAFETY: a description has a name, and this many headers.
        let (name, headers) = unsafe {
            (
                CStr::from_ptr(object.dlpi_name),
                std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()),
            )
        };
        objects.push(Object { base: object.dlpi_addr, name: name.into(), headers: headers.to_vec() });
        true
    });
    objects
}

/// Redirects the imports of the objects that have been loaded since the last call.
pub fn redirect() {
    static LOADS: AtomicU64 = AtomicU64::new(0);
    /// The number of unloads so far, and the bases of the objects that were done since the last.
    static DONE: Mutex<(u64, BTreeSet<u64>)> = Mutex::new((0, BTreeSet::new()));
    static STAND_INS: OnceLock<BTreeMap<&CStr, usize>> = OnceLock::new();

    let mut counts = (0, 0);
    each_object(&mut |first| {
        counts = (first.dlpi_adds, first.dlpi_subs);
        false
    });
    let (loads, unloads) = counts;
    if LOADS.load(Relaxed) == loads {
        return;
    }
    let objects = objects();
    // The loader's lock is never asked for under one of ours: its holder may be calling CUDA from a constructor.
    if STAND_INS.get().is_none() {
        _ = STAND_INS.set(stand_ins(&objects));
    }
    let Some(stand_ins) = STAND_INS.get() else { return };
    for object in objects {
        let mut done = DONE.lock().unwrap_or_else(PoisonError::into_inner);
        if done.0 < unloads {
            *done = (unloads, BTreeSet::new());
        } else if done.1.contains(&object.base) {
            continue;
        }
        drop(done);
        let name = if object.name.is_empty() { std::ptr::null() } else { object.name.as_ptr() };
        // SAFETY: opening it again waits until it is fully loaded, and keeps it so until it is closed.
        unsafe {
            let handle = libc::dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
            if !handle.is_null() {
                let mut done = DONE.lock().unwrap_or_else(PoisonError::into_inner);
                object.redirect(stand_ins);
                done.1.insert(object.base);
                drop(done);
                libc::dlclose(handle);
            }
        }
    }
    LOADS.store(loads, Relaxed);
}

fn stand_ins(objects: &[Object]) -> BTreeMap<&'static CStr, usize> {
    let find = |handle, name: &CStr| {
        // SAFETY: the name is a C string, and the handle is the loader's.
        Some(unsafe { libc::dlsym(handle, name.as_ptr()) }.addr()).filter(|&it| it != 0)
    };
    // SAFETY: as above.
    let libc = unsafe { libc::dlopen(c"libc.so.6".as_ptr(), RTLD_LAZY | RTLD_NOLOAD) };
    let holder = |address: usize| objects.iter().find(|object| object.extent().contains(&(address as u64)));
    if let Some(object) = find(libc, c"gnu_get_libc_version").and_then(holder) {
        LIBC.get_or_init(|| object.extent());
    }
    // An executable that takes a function's address exports its own jump to it, which would lead back to the stand-in.
    let is_in_library = |&address: &usize| holder(address).is_some_and(|object| !object.name.is_empty());
    let original =
        |name: &CStr| find(libc::RTLD_DEFAULT, name).filter(is_in_library).or_else(|| find(libc, name));
    calls::stand_ins(original).into_iter().collect()
}

impl Object {
    fn segments(&self, kind: u32) -> impl Iterator<Item = Bytes> {
        let headers = self.headers.iter().filter(move |header| header.p_type == kind);
        headers.map(|header| self.base + header.p_vaddr..self.base + header.p_vaddr + header.p_memsz)
    }

    fn extent(&self) -> Bytes {
        self.segments(libc::PT_LOAD).reduce(|all, next| all.start..next.end).unwrap_or(0..0)
    }

    /// # Safety
    /// It must be fully loaded.
    unsafe fn redirect(&self, stand_ins: &BTreeMap<&CStr, usize>) {
        let Some(dynamic) = self.segments(libc::PT_DYNAMIC).next() else { return };
        // SAFETY: the dynamic section is a list of tags and values, and they say where the tables are and how long.
        unsafe {
            let entries = list::<[u64; 2]>(dynamic.start, dynamic.end - dynamic.start);
            let value = |tag| entries.iter().find(|entry| entry[0] == tag).map_or(0, |entry| entry[1]);
            // The loader adds the base to these only where it can write them.
            let address = |tag| if value(tag) < self.base { self.base + value(tag) } else { value(tag) };
            let of_data = list::<Relocation>(address(RELOCATIONS), value(RELOCATIONS_SIZE));
            let of_calls = list::<Relocation>(address(PLT_RELOCATIONS), value(PLT_RELOCATIONS_SIZE));
            let relocations = of_data.iter().skip(value(RELATIVE_COUNT) as usize).chain(of_calls);
            let symbols = with_exposed_provenance::<Elf64_Sym>(address(SYMBOLS) as usize);
            let strings = address(STRINGS) as usize;
            for relocation in relocations.filter(|relocation| IMPORTS.contains(&relocation.kind)) {
                let symbol = &*symbols.add(relocation.symbol as usize);
                if symbol.st_shndx == 0
                    && let name = CStr::from_ptr(with_exposed_provenance(strings + symbol.st_name as usize))
                    && let Some(&stand_in) = stand_ins.get(name)
                {
                    self.write(self.base + relocation.offset, stand_in);
                }
            }
        }
    }

    /// # Safety
    /// The address must be that of one of its imports.
    unsafe fn write(&self, address: u64, function: usize) {
        let page = std::ptr::with_exposed_provenance_mut((address / PAGE * PAGE) as usize);
        let mut sealed =
            self.segments(libc::PT_GNU_RELRO).map(|it| it.start / PAGE * PAGE..it.end / PAGE * PAGE);
        let is_sealed = sealed.any(|pages| pages.contains(&address));
        // SAFETY: the page is the object's, and gets back the rights that the loader gave it.
        unsafe {
            if is_sealed && libc::mprotect(page, PAGE as usize, libc::PROT_READ | libc::PROT_WRITE) != 0 {
                return;
            }
            (*with_exposed_provenance::<AtomicUsize>(address as usize)).store(function, Relaxed);
            if is_sealed {
                libc::mprotect(page, PAGE as usize, libc::PROT_READ);
            }
        }
    }
}

/// # Safety
/// Unless there are no bytes, they must hold values of this type for as long as the result is used.
unsafe fn list<'a, T>(address: u64, bytes: u64) -> &'a [T] {
    if bytes == 0 {
        return &[];
    }
    // SAFETY: as the caller promises.
    unsafe {
        std::slice::from_raw_parts(with_exposed_provenance(address as usize), bytes as usize / size_of::<T>())
    }
}
