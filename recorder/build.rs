//! Builds the injected library, so that it can travel inside the command.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    for watched in ["guard", "inject", "wire", "../schema/src", "../analysis/sass/src", "../Cargo.toml"] {
        println!("cargo::rerun-if-changed={watched}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let target = env::var("TARGET").unwrap();
    // Beside the profile's own folder, so that every profile and clippy share one build.
    let folder = out.ancestors().nth(4).unwrap().join("inject");
    let status = Command::new(env::var_os("CARGO").unwrap())
        .args([
            "build",
            "--package=warptrace-inject",
            "--profile=inject",
            "--target",
            &target,
            "--target-dir",
        ])
        .arg(&folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .status()
        .expect("cargo runs");
    assert!(status.success(), "the injected library did not build");
    std::fs::copy(folder.join(target).join("inject/libwarptrace_inject.so"), out.join("inject.so")).unwrap();
}
