//! Holds the recorder to the Sanitizer's installed headers: every callback, patch point and structure is
//! recorded, or listed here with the reason why not.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;
use warptrace_schema::{Event, Kind, Launch, Trace};
use warptrace_wire::Message;

use crate::feed::{BASE, encode, linear_launch, record_feed};
use crate::recorder::{CUBIN, SYMBOL};

#[allow(dead_code)]
#[path = "../../recorder/inject/src/sys.rs"]
mod sys;

const UNPATCHED: [(&str, &str); 5] = [
    ("BARRIER_RELEASE", "it repeats the barrier's row once the barrier is passed"),
    ("SYNCWARP_RELEASE", "it repeats the row of the __syncwarp"),
    ("WARPGROUP_FENCE_RELEASE", "it repeats the row of the wgmma.fence"),
    ("WARPGROUP_MMA_ASYNC_RELEASE", "it repeats the row of the wgmma"),
    ("TMA_STORE", "the library accepts it and never calls it"),
];

/// The bytes at a structure's end that are not read.
const UNREAD: [(&str, usize, &str); 1] =
    [("LaunchData", 8, "older libraries lack splitLaunchPart, and each part has a callback of its own")];

fn toolkit() -> PathBuf {
    let folders = std::env::var_os("PATH").unwrap();
    let nvcc = std::env::split_paths(&folders).map(|folder| folder.join("nvcc")).find(|path| path.exists());
    nvcc.expect("nvcc is on PATH").canonicalize().unwrap().ancestors().nth(2).unwrap().into()
}

/// The first group of each match in one of the headers, outside its comments.
fn declared(header: &str, pattern: &str) -> BTreeSet<String> {
    let text = std::fs::read_to_string(toolkit().join("compute-sanitizer/include").join(header)).unwrap();
    let code = Regex::new(r"(?s)/\*.*?\*/").unwrap().replace_all(&text, "");
    let names = Regex::new(pattern)
        .unwrap()
        .captures_iter(&code)
        .map(|found| found[1].to_owned())
        .collect::<Vec<_>>();
    assert!(!names.is_empty(), "{header} has no {pattern}");
    names.into_iter().filter(|name| !name.ends_with("INVALID")).collect()
}

fn assert_compiles(assertions: &[String]) {
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    let lines: String =
        assertions.iter().map(|test| format!("_Static_assert({test}, \"{test}\");\n")).collect();
    std::fs::write(&source, format!("#include <stddef.h>\n#include <sanitizer.h>\n{lines}")).unwrap();
    let folders = ["include", "compute-sanitizer/include"]
        .map(|folder| format!("-I{}", toolkit().join(folder).display()));
    let output = Command::new("cc").arg("-fsyntax-only").args(folders).arg(source.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// The injected library matches on all of `sys::Id`, so an id that is listed there is recorded.
#[test]
fn every_callback_is_recorded_under_its_number() {
    let ours: BTreeSet<String> = sys::IDS.iter().map(|[_, id]| id.0.to_owned()).collect();
    assert_eq!(ours, declared("sanitizer_callbacks.h", r"SANITIZER_CBID_(\w+)\s*=\s*\d+\s*,"));

    let calls = [("DRIVER_API", sys::DRIVER_API), ("RUNTIME_API", sys::RUNTIME_API)];
    let domains: BTreeSet<(&str, u32)> = sys::IDS.iter().map(|[domain, _]| *domain).chain(calls).collect();
    let names: BTreeSet<String> = domains.iter().map(|domain| domain.0.to_owned()).collect();
    assert_eq!(names, declared("sanitizer_callbacks.h", r"SANITIZER_CB_DOMAIN_(\w+)\s*=\s*\d+\s*,"));
    assert_eq!(domains.iter().map(|domain| domain.1).max(), Some(sys::ERROR_LOGGING));

    let ids = sys::IDS.iter().map(|[_, (name, number)]| format!("SANITIZER_CBID_{name} == {number}"));
    let domains = domains.iter().map(|(name, number)| format!("SANITIZER_CB_DOMAIN_{name} == {number}"));
    assert_compiles(&ids.chain(domains).collect::<Vec<_>>());
}

#[test]
fn every_structure_is_read_as_the_header_lays_it_out() {
    let ours: BTreeSet<String> = sys::LAYOUTS.iter().map(|layout| layout.0.to_owned()).collect();
    assert_eq!(
        ours,
        declared("sanitizer_callbacks.h", r"(?s)typedef\s+struct\s*\{.*?\}\s*Sanitizer_(\w+)\s*;")
    );

    let mut assertions = Vec::new();
    for &(name, size, fields) in sys::LAYOUTS {
        let unread = UNREAD.iter().find(|entry| entry.0 == name).map_or(0, |entry| entry.1);
        assertions.push(format!("sizeof(Sanitizer_{name}) == {}", size + unread));
        assertions
            .extend(fields.iter().map(|(field, at)| format!("offsetof(Sanitizer_{name}, {field}) == {at}")));
    }
    assert_compiles(&assertions);
}

#[test]
fn every_patch_point_has_a_patch_or_a_reason() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../recorder/patches");
    let read =
        |entry: std::io::Result<std::fs::DirEntry>| std::fs::read_to_string(entry.unwrap().path()).unwrap();
    let sources: String = std::fs::read_dir(folder).unwrap().map(read).collect();
    // A patch is declared by a macro whose first argument is its id.
    let patches = Regex::new(r"(?m)^[A-Z]+\((\d+)[,)]").unwrap();
    let patched: BTreeSet<&str> =
        patches.captures_iter(&sources).map(|found| found.extract::<1>().1[0]).collect();
    for point in declared("sanitizer_patching.h", r"SANITIZER_INSTRUCTION_(\w+\s*=\s*[1-9]\d*)\s*,") {
        let (name, number) = point.split_once('=').unwrap();
        let is_excused = UNPATCHED.iter().any(|entry| entry.0 == name.trim());
        assert!(patched.contains(number.trim()) || is_excused, "{point} is not recorded");
    }
}

/// The driver announces the kernels in a conditional node's body once, however often they run.
#[test]
fn a_body_is_a_launch_for_each_time_that_it_ran() {
    let folder = tempfile::tempdir().unwrap();
    record_feed(
        |_| {},
        folder.path(),
        |feed| {
            feed.kernel(&CUBIN, SYMBOL, BASE);
            feed.send(Message::ExpectRuns);
            for tag in [1, 2] {
                let launch = Launch {
                    seq: tag.into(),
                    node: 8 * u64::from(tag),
                    conditional: 64,
                    ..linear_launch(2, 32)
                };
                feed.send(Message::Launch { launch, tag });
            }
            // Only the first runs. Each of its blocks has a ring of its own, and one gets through all runs before the other.
            for (block, run) in [0, 1].into_iter().flat_map(|block| (0..3).map(move |run| (block, run))) {
                let row = |kind, mask| Event { kind, mask, launch: 1, block, value: run, ..Event::default() };
                for event in [
                    row(Kind::Shuffle, u32::MAX),
                    row(Kind::BlockExit, 0xffff),
                    row(Kind::BlockExit, !0xffff),
                ] {
                    feed.write(block as usize, &encode(&event, None));
                }
            }
        },
    );
    let trace = Trace::open(folder.path()).unwrap();
    let launches = trace.table::<Launch>().unwrap();
    assert_eq!(
        launches.iter().map(|launch| (launch.node, launch.run)).collect::<Vec<_>>(),
        [(8, 0), (8, 1), (8, 2)]
    );
    let events = trace.table::<Event>().unwrap();
    assert!(
        events.len() == 18 && events.iter().all(|event| launches[event.launch as usize].run == event.value)
    );
}
