//! Compiles the device patches with NVRTC, once for each architecture and Sanitizer library.

use std::ffi::{CStr, CString};

use anyhow::{Context, Result, bail};
use cudarc::nvrtc::{result as nvrtc, sys};
use object::{Object, ObjectSection, SectionKind};
use warptrace_sass::{PROBED_ARCH, read_uniform_registers};
use warptrace_schema::{BULK_LIBRARY, FULL_LIBRARY, Version};
use warptrace_wire::{Patches, rings, row, tag};

use crate::cubin::Elf;
use crate::install;

const SOURCES: [&str; 4] = [
    include_str!("../patches/ring.cuh"),
    include_str!("../patches/digest.cuh"),
    include_str!("../patches/probes.cuh"),
    include_str!("../patches/patches.cu"),
];

/// The Sanitizer's instruction ids, by the release that first reports them. The rest add nothing: 29, 33,
/// 41 and 42 repeat a row once its instruction is over.
const INSTRUCTIONS: [(Version, &[u32]); 4] = [
    (
        Version(12, 6),
        &[
            1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27,
            28, 30,
        ],
    ),
    (BULK_LIBRARY, &[31, 32, 34, 35, 36, 37, 38, 39]),
    (Version(13, 0), &[40]),
    (FULL_LIBRARY, &[43, 45, 46, 47]),
];
/// This one is 39 without the failed waits.
const PASSED_WAITS: u32 = 13;

/// The patches of wgmmas, of bulk loads and of mbarriers read uniform registers.
const REGISTER_READERS: usize = 3;

/// The patches ask mbarriers for their parity, which older GPUs do not have.
pub const OLDEST_ARCH: u32 = 80;

/// What a library cannot report.
pub fn blind_spots(library: Version) -> Vec<&'static str> {
    let until: [(Version, &[&str]); 4] = [
        (Version(u32::MAX, 0), &["texture and surface accesses"]),
        (
            FULL_LIBRARY,
            &[
                "bar.arrive",
                "the scope of strong accesses",
                "tensor-map loads and stores",
                "proxy fences",
                "the zero-filled size of cp.async",
                "which mbarrier operations are uniform",
            ],
        ),
        (Version(13, 0), &["waits at a cluster barrier that never end"]),
        (
            BULK_LIBRARY,
            &[
                "failed mbarrier waits",
                "cp.async.mbarrier.arrive",
                "mbarrier.arrive.expect_tx",
                "bulk copies out of shared memory",
            ],
        ),
    ];
    until
        .iter()
        .filter(|(release, _)| library < *release)
        .flat_map(|(_, spots)| spots.iter().copied())
        .collect()
}

/// The patches for GPUs that run `sm_<arch>` code, from the cache if they are there.
pub fn compile(arch: u32, library: Version) -> Result<Patches> {
    let probes = arch == PROBED_ARCH && library >= FULL_LIBRARY;
    let source = format!(
        "#define FULL {}\n#define PROBES {}\n#define RELEASE {}\n{}{}{}{}",
        u8::from(library >= FULL_LIBRARY),
        u8::from(probes),
        100 * library.0 + library.1,
        row::defines(),
        rings::defines(),
        tag::defines(),
        SOURCES.concat()
    );
    let options = [&format!("-arch=sm_{arch}"), "-std=c++17", "--ptxas-options=--compile-as-tools-patch"];
    let path = install::cached(format!("{options:?}{source}").as_bytes(), "cubin", || {
        cubin(&source, "patches.cu", &options)
    })?;
    let instructions =
        INSTRUCTIONS.iter().filter(|since| library >= since.0).flat_map(|since| since.1.iter().copied());
    let instructions = instructions.chain((library < BULK_LIBRARY).then_some(PASSED_WAITS)).collect();
    let mut cubin = std::fs::read(path)?;
    let reads_operands = probes && make_registers_readable(&mut cubin)?;
    Ok(Patches { cubin, instructions, reads_operands })
}

/// Edits the patches that read uniform registers, and says whether each of them can now read them all.
fn make_registers_readable(cubin: &mut [u8]) -> Result<bool> {
    let elf = Elf::parse(&*cubin)?;
    let functions = elf.sections().filter(|section| section.kind() == SectionKind::Text);
    let places: Vec<_> = functions.filter_map(|section| section.file_range()).collect();
    let mut readers = 0;
    for (start, size) in places {
        let text =
            cubin.get_mut(start as usize..(start + size) as usize).context("the patches are cut short")?;
        match read_uniform_registers(text) {
            Some(0) => {}
            Some(u64::MAX) => readers += 1,
            _ => return Ok(false),
        }
    }
    Ok(readers == REGISTER_READERS)
}

/// Compiles CUDA C++ to machine code.
pub(crate) fn cubin(source: &str, name: &str, options: &[&str]) -> Result<Vec<u8>> {
    install::load_nvrtc()?;
    let (source, name) = (CString::new(source)?, CString::new(name)?);
    let program = nvrtc::create_program(&source, Some(&name))?;
    // SAFETY: the program is live until the last call, and the buffer has the size that NVRTC asked for.
    unsafe {
        if nvrtc::compile_program(program, options).is_err() {
            let log = nvrtc::get_program_log(program)?;
            bail!("NVRTC could not compile {name:?}: {}", CStr::from_ptr(log.as_ptr()).to_string_lossy());
        }
        let mut size = 0;
        sys::nvrtcGetCUBINSize(program, &mut size).result()?;
        let mut cubin = vec![0u8; size];
        sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
        nvrtc::destroy_program(program)?;
        Ok(cubin)
    }
}
