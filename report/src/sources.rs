//! `--source-root`: the program's sources, on a machine other than the one that recorded it.
//!
//! A path in a trace is anyone's text. It is followed only to a regular file that lies inside the root once links
//! are resolved, has the ending of a source file, and is in no hidden folder. The trace's own excerpts always
//! win, and a file that contradicts one is not quoted.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use warptrace_analysis::{Label, Line, Report};

const ENDINGS: [&str; 18] = [
    "cu", "cuh", "cuf", "c", "cc", "cpp", "cxx", "h", "hh", "hpp", "hxx", "inc", "inl", "ipp", "ptx", "py",
    "rs", "jl",
];
const MAX_FILE_BYTES: u64 = 16 << 20;
/// As many as the recorder keeps.
const MAX_LINE_CHARS: usize = 400;
const MAX_DEPTH: usize = 64;

/// A folder that holds the program's sources. Its path has no link in it.
#[derive(Clone)]
pub struct SourceRoot(PathBuf);

impl SourceRoot {
    /// Refuses what is not a folder.
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(path.is_dir(), "it is not a folder. Give the folder that holds the program's sources.");
        Ok(Self(path.canonicalize()?))
    }

    fn file(&self, relative: &Path) -> Option<PathBuf> {
        let is_source = |path: &Path| {
            let is_plain =
                |part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
            path.components().all(is_plain)
                && ENDINGS.iter().any(|&ending| path.extension() == Some(ending.as_ref()))
        };
        let real = is_source(relative).then(|| self.0.join(relative).canonicalize().ok())??;
        let fits = real.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE_BYTES);
        (fits && real.strip_prefix(&self.0).is_ok_and(is_source)).then_some(real)
    }
}

/// The local files that a report's paths stand for.
#[derive(Default)]
pub struct Sources {
    /// By the recorded path: the path from the root, and the real one.
    found: BTreeMap<String, (String, PathBuf)>,
    /// By the path from the root: the lines, of the files that agree with the trace.
    texts: BTreeMap<String, Vec<String>>,
}

/// The parts of a path, without `.` and `..`.
pub fn parts(path: &str) -> Vec<&str> {
    path.split('/').filter(|part| !["", "."].contains(part)).fold(Vec::new(), |mut parts, part| {
        match part {
            ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
        parts
    })
}

fn lines(report: &Report) -> impl Iterator<Item = &Line> {
    let findings = report.findings.iter().flat_map(|finding| &finding.sites);
    let unchecked = report.unchecked.iter().flat_map(|unchecked| &unchecked.site);
    let assumed = report.assumed.iter().flat_map(|assumed| &assumed.sites);
    findings.chain(unchecked).chain(assumed).flat_map(Label::chain)
}

fn labels_mut(report: &mut Report) -> impl Iterator<Item = &mut Label> {
    let findings = report.findings.iter_mut().flat_map(|finding| &mut finding.sites);
    let unchecked = report.unchecked.iter_mut().flat_map(|unchecked| &mut unchecked.site);
    let assumed = report.assumed.iter_mut().flat_map(|assumed| &mut assumed.sites);
    findings.chain(unchecked).chain(assumed)
}

impl Sources {
    /// The root stands for one folder of the recording machine: that under which most files are found. So a
    /// system header is not taken for a file of the project that has its name. The error is a file that is not found,
    /// if none is.
    pub fn find(root: &SourceRoot, report: &Report) -> std::result::Result<Self, String> {
        let mut by_folder = BTreeMap::<Vec<&str>, BTreeMap<_, _>>::new();
        for recorded in lines(report).map(|line| &line.file).collect::<BTreeSet<_>>() {
            let parts = parts(recorded);
            for (folder, rest) in (0..parts.len()).rev().take(MAX_DEPTH).map(|depth| parts.split_at(depth)) {
                let relative = rest.join("/");
                if let Some(real) = root.file(relative.as_ref()) {
                    by_folder.entry(folder.to_vec()).or_default().insert(recorded.clone(), (relative, real));
                }
            }
        }
        let best = by_folder.into_iter().min_by_key(|(folder, found)| (!found.len(), folder.len()));
        if best.is_none()
            && let Some(line) = lines(report).find(|line| line.line != 0)
        {
            return Err(line.file.clone());
        }
        Ok(Self { found: best.map(|best| best.1).unwrap_or_default(), texts: BTreeMap::new() })
    }

    /// Gives the report's files their paths from the root, and their lines that the trace lacks.
    pub fn apply(&mut self, report: &mut Report) {
        for (relative, real) in self.found.values() {
            let Ok(bytes) = std::fs::read(real) else { continue };
            let text = String::from_utf8_lossy(&bytes);
            let lines = text.trim_start_matches('\u{feff}').lines();
            self.texts.insert(
                relative.clone(),
                lines.map(|line| line.chars().take(MAX_LINE_CHARS).collect()).collect(),
            );
        }
        for line in lines(report) {
            if let Some(((relative, _), text)) = self.found.get(&line.file).zip(line.text.as_deref())
                && self.line(relative, line.line) != Some(text)
            {
                self.texts.remove(relative);
            }
        }
        for label in labels_mut(report) {
            for line in std::iter::once(&mut label.line).chain(&mut label.inlined_at) {
                let Some((relative, _)) = self.found.get(&line.file) else { continue };
                line.file.clone_from(relative);
                line.text = line.text.take().or_else(|| self.line(relative, line.line).map(String::from));
            }
        }
    }

    /// A line of a file, by its path from the root.
    pub fn line(&self, file: &str, number: u32) -> Option<&str> {
        Some(self.texts.get(file)?.get(number.checked_sub(1)? as usize)?)
    }
}
