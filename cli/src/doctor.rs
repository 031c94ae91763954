//! `warptrace doctor`: what is installed, what it can see, and how to get the rest.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use warptrace_recorder::install::{self, INSTALL_SANITIZER, SanitizerLibrary};
use warptrace_recorder::{OLDEST_ARCH, blind_spots, compile_patches, demo};
use warptrace_schema::FULL_LIBRARY;

use crate::{COULD_NOT_TELL, print};

/// Each thing that recording needs, with what was found or what is wrong.
pub fn examine(chosen: Option<&Path>) -> Vec<(&'static str, Result<String>)> {
    let gpus = demo::gpus().and_then(|gpus| {
        ensure!(gpus.iter().any(|gpu| gpu.1 >= OLDEST_ARCH), "there is none of sm_{OLDEST_ARCH} or later");
        Ok(gpus)
    });
    let (library, nvrtc) = (SanitizerLibrary::choose(chosen), install::load_nvrtc());
    let patches = match (&gpus, &library, &nvrtc) {
        (Ok(gpus), Ok(library), Ok(_)) => {
            let mut usable = gpus.iter().filter(|gpu| gpu.1 >= OLDEST_ARCH);
            let compiled = usable.try_for_each(|gpu| compile_patches(gpu.1, library.version).map(drop));
            Some(compiled.and_then(|()| Ok(format!("compiled, in {}", install::cache_folder()?.display()))))
        }
        _ => None,
    };
    let name_gpus = |gpus: Vec<(String, u32)>| {
        gpus.iter().map(|(name, arch)| format!("{name} (sm_{arch})")).collect::<Vec<_>>().join(", ")
    };
    let name_library = |library: SanitizerLibrary| {
        let upgrade = if library.version < FULL_LIBRARY {
            format!("\nfor all but the first two: {INSTALL_SANITIZER}")
        } else {
            String::new()
        };
        format!(
            "{} at {}\nit cannot see: {}{upgrade}",
            library.version,
            library.path.display(),
            blind_spots(library.version).join("; ")
        )
    };
    let mut checks = vec![
        ("GPU", gpus.map(name_gpus).context("no GPU can be used")),
        ("Sanitizer", library.map(name_library)),
        ("NVRTC", nvrtc.map(|version| version.to_string())),
    ];
    checks.extend(patches.map(|patches| ("patches", patches)));
    checks
}

pub fn run(chosen: Option<&Path>) -> Result<u8> {
    let checks = examine(chosen);
    for (name, found) in &checks {
        let (mark, text) = found
            .as_ref()
            .map_or_else(|problem| ("missing", format!("{problem:#}")), |found| ("ok", found.clone()));
        print(&format!("{mark:<8} {name:<10} {}\n", text.replace('\n', &format!("\n{:20}", ""))))?;
    }
    let ready = checks.iter().all(|(_, found)| found.is_ok());
    print(if ready {
        "This machine can record and analyse.\n"
    } else {
        "This machine can analyse traces, but cannot record.\n"
    })?;
    Ok(if ready { 0 } else { COULD_NOT_TELL })
}
