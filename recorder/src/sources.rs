//! The source lines that a trace keeps, so that its reports can quote them on any machine.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use warptrace_schema::{Frame, Site, SourceLine};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_LINE_CHARS: usize = 400;

pub fn excerpts(sites: &[Site], frames: &[Frame]) -> Vec<SourceLine> {
    let inlined = sites
        .iter()
        .flat_map(|site| site.inlined_files.iter().zip(site.inlined_lines.iter().map(|&line| line as u32)));
    let places = sites
        .iter()
        .map(|site| (&site.file, site.line))
        .chain(frames.iter().map(|frame| (&frame.file, frame.line)));
    let mut wanted = BTreeMap::<&String, BTreeSet<u32>>::new();
    places.chain(inlined).for_each(|(file, line)| _ = wanted.entry(file).or_default().insert(line));

    let mut excerpts = Vec::new();
    for (file, lines) in wanted.into_iter().filter(|(file, _)| is_users(Path::new(file))) {
        let Ok(bytes) = std::fs::read(file) else { continue };
        let text = String::from_utf8_lossy(&bytes);
        let numbered =
            text.trim_start_matches('\u{feff}').lines().zip(1..).filter(|(_, line)| lines.contains(line));
        excerpts.extend(numbered.map(|(text, line)| SourceLine {
            file: file.clone(),
            line,
            text: text.chars().take(MAX_LINE_CHARS).collect(),
        }));
    }
    excerpts
}

/// Whether this is a source file of the program's own, and not a header of the system or of CUDA.
fn is_users(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE_BYTES)
        && !path.starts_with("/usr/include")
        && !path
            .ancestors()
            .any(|folder| folder.ends_with("include") && folder.join("cuda_runtime.h").exists())
}
