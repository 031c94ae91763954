//! Keeps warptrace traces as regression data, in a folder or on S3.
//!
//! An archive is `archive.json`, one small file for each entry under `entries/`, and the plain traces that
//! those name. There is no index, so entries never contend and one that is damaged harms no other. A trace is
//! written in full before its entry, never changes afterwards, and is deleted only once no entry names it.
//!
//! ```no_run
//! use warptrace_archive::{Archive, Checking, Selection};
//!
//! let archive = Archive::open("datasets")?;
//! for checked in archive.check(&Selection::default(), &Checking::default(), &|_| ())? {
//!     println!("{}: {:?}", checked.name, checked.status);
//! }
//! # anyhow::Ok(())
//! ```
#![forbid(unsafe_code)]

mod change;
mod check;
mod criteria;
mod entry;
mod expected;
mod git;
mod name;
mod pending;
mod select;
mod store;
mod sums;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use warptrace_draft::{Draft, Scratch};
use warptrace_schema::{Source, Trace};

pub use crate::change::Addition;
pub use crate::check::{Checked, Checking, Status};
pub use crate::criteria::Criteria;
pub use crate::entry::{Entry, Origin};
pub use crate::expected::Expected;
pub use crate::git::Commit;
pub use crate::select::{Outcome, Progress, Selection};
use crate::store::Store;
use crate::sums::Sums;

/// The newest archive format that this build reads, and the one that it writes.
pub const FORMAT: u32 = 1;

const HEADER: &str = "archive.json";
const ENTRIES: &str = "entries";
const TRACES: &str = "traces";
const PENDING: &str = "pending";

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
}

/// An archive whose format this build reads.
pub struct Archive {
    location: String,
    store: Box<dyn Store>,
}

/// An entry's trace on this machine, with its checksum verified.
struct Fetched {
    folder: PathBuf,
    download: Option<Scratch>,
}

/// All the traces of an archive, as folders on this machine. Downloaded ones are deleted with this value.
pub struct Traces {
    /// Each entry's name and its trace's folder, in the order of the names.
    pub folders: Vec<(String, PathBuf)>,
    _downloads: Vec<Scratch>,
}

/// Whether a location is a URL, or the folder of an archive.
pub fn is_archive(location: &str) -> bool {
    location.contains("://") || Path::new(location).join(HEADER).exists()
}

/// The traces of the archive at `location`, or `None` if that is a path and no archive. A damaged entry is an error.
pub fn traces(location: &str) -> Result<Option<Traces>> {
    if !is_archive(location) {
        return Ok(None);
    }
    let archive = Archive::open(location)?;
    let mut traces = Traces { folders: Vec::new(), _downloads: Vec::new() };
    for (name, fetched) in archive.each(&Selection::default(), &|_| (), |entry| archive.fetch(entry))? {
        let fetched = fetched.with_context(|| format!("the entry {name} of {location}"))?;
        traces.folders.push((name, fetched.folder));
        traces._downloads.extend(fetched.download);
    }
    Ok(Some(traces))
}

impl Archive {
    /// Opens the archive in a folder or at an `s3://` URL.
    pub fn open(location: &str) -> Result<Self> {
        let archive = Self::at(location)?;
        ensure!(
            archive.exists()?,
            "{location} is not an archive: it has no {HEADER}. `warptrace archive add` makes one."
        );
        Ok(archive)
    }

    fn at(location: &str) -> Result<Self> {
        Ok(Self { location: location.into(), store: store::open(location)? })
    }

    /// Whether it has a header. One of a newer format is an error.
    fn exists(&self) -> Result<bool> {
        let location = &self.location;
        let header = self.store.read(HEADER).with_context(|| format!("cannot open {location}"))?;
        let Some(header) = header else { return Ok(false) };
        let Header { format } =
            header.parse().with_context(|| format!("the {HEADER} of {location} is damaged"))?;
        ensure!(
            format <= FORMAT,
            "{location} uses archive format {format}; this build reads up to {FORMAT}. Upgrade warptrace to open it."
        );
        Ok(true)
    }

    /// Compares each chosen entry's files with its checksum. With nothing chosen, it also names the traces that
    /// have lost their entry.
    pub fn verify(&self, selection: &Selection, progress: Progress) -> Result<Vec<Outcome<()>>> {
        let mut outcomes = self.each(selection, progress, |entry| self.fetch(entry).map(drop))?;
        if selection.names.is_empty() && selection.tags.is_empty() {
            let lost =
                |name| anyhow!("{} is missing, though its trace is under {TRACES}/{name}", entry::key(name));
            let orphans = self.orphans()?;
            outcomes.extend(orphans.iter().map(|name| (name.clone(), Err(lost(name)))));
            outcomes.sort_by(|a, b| a.0.cmp(&b.0));
        }
        Ok(outcomes)
    }

    /// Copies an entry's trace to a new folder, which appears only if the copy is whole.
    pub fn get(&self, name: &str, output: &Path) -> Result<()> {
        ensure!(warptrace_draft::is_free(output), warptrace_schema::Error::Exists(output.into()));
        let copied = self.visit(self.entry(name)?.ok_or_else(|| self.unknown(name))?, |entry| {
            let draft = Draft::folder(output)?;
            self.store.download(&entry.path, draft.path())?;
            self.compare(entry, draft.path()).map(|()| draft)
        });
        let draft =
            copied.with_context(|| format!("cannot get {name}"))?.ok_or_else(|| self.unknown(name))?;
        draft.publish().with_context(|| format!("cannot make {}", output.display()))
    }

    /// An entry's trace, whose files are fetched only as they are read.
    pub fn into_trace(self, name: &str) -> Result<Trace> {
        let entry = self.entry(name)?.ok_or_else(|| self.unknown(name))?;
        self.into_trace_of(&entry)
    }

    fn into_trace_of(self, entry: &Entry) -> Result<Trace> {
        let Entry { name, path, sha256, .. } = entry.clone();
        if let Some(folder) = self.store.folder(&path)? {
            return Ok(Trace::open(&folder)?);
        }
        let sums =
            self.store.read(&format!("{path}/{}", sums::FILE))?.map(|stored| Sums::parse(&stored.bytes));
        let sums = sums.filter(|sums| sums.checksum() == sha256);
        let sums = sums.with_context(|| format!("the checksums of {name} are missing or damaged"))?;
        let root = format!("{}/{path}", self.location);
        let source: Source = Arc::new(move |file| {
            let file = file.to_string_lossy();
            let stored = self.store.read(&format!("{path}/{file}"))?.ok_or("it is missing")?;
            Ok(Some(stored.bytes)
                .filter(|bytes| sums.lists(&file, bytes))
                .ok_or("it is damaged: its checksum differs")?)
        });
        Ok(Trace::from_source(root.as_ref(), source)?)
    }

    fn fetch(&self, entry: &Entry) -> Result<Fetched> {
        let fetched = match self.store.folder(&entry.path)? {
            Some(folder) => Fetched { folder, download: None },
            None => {
                let download = Scratch::new_in(&std::env::temp_dir())?;
                self.store.download(&entry.path, download.path())?;
                Fetched { folder: download.path().into(), download: Some(download) }
            }
        };
        self.compare(entry, &fetched.folder).map(|()| fetched)
    }

    fn compare(&self, entry: &Entry, folder: &Path) -> Result<()> {
        let (path, found) = (&entry.path, Sums::of(folder)?);
        if found.checksum() == entry.sha256 {
            return Ok(());
        }
        let kept =
            self.store.read(&format!("{path}/{}", sums::FILE))?.map(|stored| Sums::parse(&stored.bytes));
        Err(match kept.filter(|kept| kept.checksum() == entry.sha256) {
            Some(kept) => anyhow!("its trace {path} is damaged: {}", found.differences(&kept)),
            None if found.files().is_empty() => anyhow!("its trace {path} is missing"),
            None => anyhow!("its trace {path} is damaged or was replaced: the checksum differs"),
        })
    }

    fn unknown(&self, name: &str) -> anyhow::Error {
        anyhow!("{} has no entry called {name:?}. `warptrace archive list` names them.", self.location)
    }
}
