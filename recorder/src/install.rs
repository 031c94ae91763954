//! Finds what recording needs on this machine: the Sanitizer library, NVRTC and a cache folder.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use warptrace_schema::Version;

const SANITIZER: &str = "libsanitizer-public.so";
/// The command that installs a library that can report everything.
pub const INSTALL_SANITIZER: &str = "pip install nvidia-cuda-sanitizer-api==13.5.76";
/// The command that installs NVRTC.
pub const INSTALL_NVRTC: &str = "pip install nvidia-cuda-nvrtc==13.0.88";

/// The libraries whose layouts are known. They carry no version, so each is told by text that it holds.
const RELEASES: [(Version, &[&str]); 4] = [
    (Version(13, 5), &["release 13.3,", "SanitizerDeviceResizeSharedMemory"]),
    (Version(13, 0), &["release 13.0,"]),
    (Version(12, 9), &["release 12.9,"]),
    (Version(12, 6), &["Create CUDA Barrier Pre Wait generator"]),
];

/// A Sanitizer library that can be used.
#[derive(Clone, Debug)]
pub struct SanitizerLibrary {
    /// Its file.
    pub path: PathBuf,
    /// Its release.
    pub version: Version,
}

impl SanitizerLibrary {
    /// Identifies the library at `path`, which may be its folder.
    pub fn at(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join(SANITIZER) } else { path.to_owned() };
        let bytes = fs::read(&path).with_context(|| format!("reading {}", path.display()))?;
        let holds = |text: &str| memchr::memmem::find(&bytes, text.as_bytes()).is_some();
        // Every library after 12.6 names the release of the compiler that built it.
        let names_release = holds("Cuda compilation tools, release");
        match RELEASES
            .iter()
            .filter(|(version, _)| names_release == (*version > Version(12, 6)))
            .find(|(_, marks)| holds("sanitizerSubscribe") && marks.iter().all(|mark| holds(mark)))
        {
            Some(&(version, _)) => Ok(Self { path: std::path::absolute(path)?, version }),
            None => bail!(
                "{} is not Sanitizer library 12.6, 12.9, 13.0 or 13.5, and its layouts are not known. \
                 Install a good one with: {INSTALL_SANITIZER}",
                path.display()
            ),
        }
    }

    /// Every library that is installed, usable or not.
    pub fn installed() -> Vec<Result<Self>> {
        find(SANITIZER).iter().map(|path| Self::at(path)).collect()
    }

    /// The library at `chosen`, or else the newest that is installed.
    pub fn choose(chosen: Option<&Path>) -> Result<Self> {
        if let Some(path) = chosen {
            return Self::at(path);
        }
        let (good, bad): (Vec<_>, Vec<_>) = Self::installed().into_iter().partition(Result::is_ok);
        let newest = good.into_iter().flatten().rev().max_by_key(|library| library.version);
        let missing =
            || Err(anyhow!("NVIDIA's Sanitizer library was not found. Install it with: {INSTALL_SANITIZER}"));
        newest.map(Ok).or(bad.into_iter().next()).unwrap_or_else(missing)
    }
}

/// The files called `name` in toolkits, conda environments and pip's packages.
fn find(name: &str) -> Vec<PathBuf> {
    let list =
        |variable| env::var_os(variable).map_or(Vec::new(), |paths| env::split_paths(&paths).collect());
    let mut prefixes: Vec<PathBuf> =
        ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"].map(list).concat();
    let commands =
        list("PATH").into_iter().chain(env::current_exe().ok().and_then(|exe| exe.parent().map(Into::into)));
    prefixes.extend(commands.filter_map(|bin| bin.parent().map(Path::to_owned)));
    prefixes.extend(env::home_dir().map(|home| home.join(".local")));
    prefixes.extend(["/usr/local", "/usr", "/opt"].map(PathBuf::from));

    let under = |roots: &[PathBuf], patterns: &[&str]| -> Vec<PathBuf> {
        let roots = roots.iter().filter_map(|root| root.to_str()).filter(|root| !root.is_empty());
        let patterns = roots.flat_map(|root| {
            patterns.iter().map(move |tail| format!("{}/{tail}", glob::Pattern::escape(root)))
        });
        patterns.filter_map(|pattern| glob::glob(&pattern).ok()).flatten().flatten().collect()
    };
    let sites = [list("PYTHONPATH"), under(&prefixes, &["lib/python3*/*-packages"])].concat();
    let homes = [
        under(&sites, &["nvidia/cu13", "nvidia/cuda_sanitizer_api"]),
        under(&prefixes, &["cuda*"]),
        prefixes,
    ]
    .concat();
    let folders =
        [under(&homes, &["compute-sanitizer", "lib", "lib64", "targets/*/lib"]), list("LD_LIBRARY_PATH")]
            .concat();
    let mut files = Vec::new();
    for file in folders.iter().filter_map(|folder| folder.join(name).canonicalize().ok()) {
        if !files.contains(&file) {
            files.push(file);
        }
    }
    files
}

/// Makes NVRTC callable through cudarc, and returns its version.
pub fn load_nvrtc() -> Result<Version> {
    // cudarc asks the loader by name, and the loader answers with what is loaded already.
    if let Some(path) = find("libnvrtc.so.13").first() {
        let beside = fs::read_dir(path.parent().unwrap_or(path))?.flatten().map(|entry| entry.path());
        let builtins = beside.filter(|file| file.to_string_lossy().contains("/libnvrtc-builtins.so.13"));
        for library in builtins.chain([path.clone()]) {
            // SAFETY: NVRTC's initialisers do no harm, and it is never unloaded.
            std::mem::forget(unsafe { libloading::Library::new(library) }?);
        }
    }
    let (mut major, mut minor) = (0, 0);
    // SAFETY: as above; the pointers are valid.
    unsafe {
        if !cudarc::nvrtc::sys::is_culib_present() {
            bail!(
                "NVRTC, which compiles the device patches, was not found. Install it with: {INSTALL_NVRTC}"
            );
        }
        cudarc::nvrtc::sys::nvrtcVersion(&mut major, &mut minor).result()?;
    }
    Ok(Version(major as u32, minor as u32))
}

/// The folder for compiled patches and the injected library.
pub fn cache_folder() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let root = chosen.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(root.context("there is no cache folder: set HOME or XDG_CACHE_HOME")?.join("warptrace"))
}

/// The path of a cached file that is named for `key`, which `make` fills if it is not there yet.
pub(crate) fn cached(key: &[u8], suffix: &str, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<PathBuf> {
    let folder = cache_folder()?;
    let path = folder.join(format!("{:032x}.{suffix}", xxhash_rust::xxh3::xxh3_128(key)));
    if !path.exists() {
        let bytes = make()?;
        let store = || -> std::io::Result<()> {
            fs::create_dir_all(&folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            draft.write_all(&bytes)?;
            Ok(draft.persist(&path).map(drop)?)
        };
        store().with_context(|| {
            format!("writing {}; set XDG_CACHE_HOME to a folder that you can write", path.display())
        })?;
    }
    Ok(path)
}

/// The path of the library that is loaded into the program.
pub(crate) fn injected_library() -> Result<PathBuf> {
    const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/inject.so"));
    cached(LIBRARY, "so", || Ok(LIBRARY.to_vec()))
}
