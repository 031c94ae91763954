//! Reading a trace.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use warptrace_draft::Scratch;

use super::opened::Opened;
use super::{
    Batches, Cause, Columns, Error, EventBatches, MANIFEST, Part, Result, Rows, Table, at, manifest, packed,
    part_path,
};
use crate::{Event, FORMAT, Manifest, PartInfo};

/// Gives the bytes of a trace's file, by its path within the trace.
pub type Source = Arc<dyn Fn(&Path) -> std::result::Result<Vec<u8>, Cause> + Send + Sync>;

/// The most bytes that a file may have, on disk or uncompressed. The recorder stays far below it.
pub(super) const MAX_FILE_BYTES: u64 = 1 << 30;

/// A trace on disk, or wherever its source reads it from.
#[derive(Clone)]
pub struct Trace {
    root: PathBuf,
    manifest: Manifest,
    source: Source,
    /// Holds its files, if `root` is a ZIP file.
    unpacked: Option<Arc<Scratch>>,
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Trace").field(&self.root).finish()
    }
}

/// Traces come from other people, so nothing in one may lead out of its folder.
fn check_plain(root: &Path, file: &Path) -> std::result::Result<(), Cause> {
    let found = root.join(file).symlink_metadata()?;
    let in_link =
        file.parent().is_some_and(|folder| folder != Path::new("") && root.join(folder).is_symlink());
    if in_link || !found.is_file() {
        return Err(
            "it is behind a link, or is no plain file. Copy the trace with `cp -rL` if you trust it.".into(),
        );
    } else if found.len() > MAX_FILE_BYTES {
        return Err(format!("it has {} bytes; a file may have {MAX_FILE_BYTES}", found.len()).into());
    }
    Ok(())
}

fn folder(root: PathBuf) -> Source {
    Arc::new(move |file| check_plain(&root, file).and_then(|()| Ok(fs::read(root.join(file))?)))
}

impl Trace {
    /// Reads the manifest, and sees that its files are there. Tables are read when they are asked for. `root`
    /// is a folder, or a ZIP file of one.
    pub fn open(root: &Path) -> Result<Self> {
        let unpacked = if root.is_file() { Some(Arc::new(at(root, || packed::unpack(root))?)) } else { None };
        let files = unpacked.as_ref().map_or(root, |unpacked| unpacked.path()).to_owned();
        if !files.is_dir() {
            return Err(Error::Missing(root.to_owned()));
        } else if files.join(MANIFEST).symlink_metadata().is_err() {
            return Err(Error::Interrupted(root.to_owned()));
        }
        let trace = Self { unpacked, ..Self::from_source(root, folder(files))? };
        for file in trace.manifest.tables.keys().flat_map(|table| trace.manifest.files(table)) {
            at(&root.join(&file), || check_plain(trace.folder(), &file))?;
        }
        Ok(trace)
    }

    /// A trace that is not on this machine. `root` only names it in messages.
    pub fn from_source(root: &Path, source: Source) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = root.join(MANIFEST);
        let text = at(&path, || source(MANIFEST.as_ref()))?;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let Versioned { format } = at(&path, || Ok(serde_json::from_slice(text)?))?;
        if format > FORMAT {
            return Err(Error::TooNew(root.to_owned(), format));
        }
        let manifest = at(&path, || manifest::from_text(text))?;
        Ok(Self { root: root.to_owned(), manifest, source, unpacked: None })
    }

    pub(super) fn new(root: PathBuf, manifest: Manifest) -> Self {
        Self { source: folder(root.clone()), root, manifest, unpacked: None }
    }

    /// The folder or file that it was opened from.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder that holds its files. That of a ZIP file is deleted with the last clone of this value.
    pub fn folder(&self) -> &Path {
        self.unpacked.as_ref().map_or(&self.root, |unpacked| unpacked.path())
    }

    /// What `manifest.json` holds.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The files of a table. Every table has at least one.
    pub fn parts<T: Table>(&self) -> Result<&[PartInfo]> {
        match self.manifest.parts(T::NAME) {
            [] => Err(Error::File(self.root.join(MANIFEST), format!("the table {} is missing", T::NAME))),
            parts => Ok(parts),
        }
    }

    /// The paths of a table's files, in order.
    pub fn files(&self, table: &str) -> Vec<PathBuf> {
        self.manifest.files(table).map(|file| self.folder().join(file)).collect()
    }

    /// Checks a table's files against the manifest, without decoding their rows.
    pub fn verify<T: Table>(&self) -> Result<()> {
        self.parts::<T>()?.iter().try_for_each(|part| self.rows::<T>(part).map(drop))
    }

    /// Checks one file against the manifest, for a reader that will open it itself. Returns its path.
    pub fn verified(&self, table: &str, info: &PartInfo) -> Result<PathBuf> {
        self.open_file(table, info).map(|_| part_path(self.folder(), table, info.number))
    }

    /// All the rows of a table.
    pub fn table<T: Table>(&self) -> Result<Vec<T>> {
        self.select(|_| true)
    }

    /// The rows of a table that `keep` accepts.
    pub fn select<T: Table>(&self, mut keep: impl FnMut(&T) -> bool) -> Result<Vec<T>> {
        let mut kept = Vec::new();
        self.visit(|row| kept.extend(Some(row).filter(&mut keep)))?;
        Ok(kept)
    }

    /// Gives `visit` each row of a table. Only one batch of them is in memory at a time.
    pub fn visit<T: Table>(&self, mut visit: impl FnMut(T)) -> Result<()> {
        let mut batch = Vec::new();
        for part in self.parts::<T>()? {
            let mut rows = self.rows(part)?;
            while rows.append_to(&mut batch)? {
                batch.drain(..).for_each(&mut visit);
            }
        }
        Ok(())
    }

    /// Reads one file of events, with its patterns and boxes, into `part`, whose memory is reused.
    pub fn read_part(&self, info: &PartInfo, part: &mut Part) -> Result<()> {
        self.read_beside(info, &mut part.events)?;
        self.read_beside(info, &mut part.patterns)?;
        self.read_beside(info, &mut part.boxes)
    }

    /// What one file holds of some launches' events.
    pub fn events(&self, info: &PartInfo, launches: Range<u32>) -> Result<EventBatches> {
        let all = info.launches.unwrap_or([0, u32::MAX - 1]).iter().all(|id| launches.contains(id));
        EventBatches::new(self.open_file(Event::NAME, info)?, (!all).then_some(launches))
    }

    /// The file of a table that serves a file of events, if there is one.
    fn beside<T: Table>(&self, events: &PartInfo) -> Result<Option<Opened>> {
        let parts = self.manifest.parts(T::NAME);
        let found = parts.binary_search_by_key(&events.number, |part| part.number);
        found.ok().map(|at| self.open_file(T::NAME, &parts[at])).transpose()
    }

    /// Checks the file of a table that serves a file of events, without decoding its rows.
    pub fn verify_beside<T: Table>(&self, events: &PartInfo) -> Result<()> {
        self.beside::<T>(events).map(drop)
    }

    /// Replaces `rows` with those that serve a file of events.
    pub fn read_beside<T: Table>(&self, events: &PartInfo, rows: &mut Vec<T>) -> Result<()> {
        rows.clear();
        if let Some(file) = self.beside::<T>(events)? {
            let mut file = Rows::new(file, None)?;
            while file.append_to(rows)? {}
        }
        Ok(())
    }

    /// Likewise, column by column.
    pub fn read_columns_beside<C: Columns>(&self, events: &PartInfo, columns: &mut C) -> Result<()> {
        columns.clear();
        if let Some(file) = self.beside::<C::Row>(events)? {
            let mut file = Batches::new(file, None)?;
            while file.append_to(columns)? {}
        }
        Ok(())
    }

    /// The error for a file of events that holds something impossible.
    pub fn damaged(&self, info: &PartInfo, what: String) -> Error {
        Error::File(part_path(&self.root, Event::NAME, info.number), what)
    }

    fn rows<T: Table>(&self, info: &PartInfo) -> Result<Rows<T>> {
        Rows::new(self.open_file(T::NAME, info)?, None)
    }

    fn open_file(&self, table: &str, info: &PartInfo) -> Result<Opened> {
        let file = part_path(Path::new(""), table, info.number);
        let path = self.root.join(&file);
        let bytes = at(&path, || (self.source)(&file))?;
        Opened::new(path, bytes.into(), info)
    }
}

impl Manifest {
    /// The paths of a table's files within the trace.
    fn files(&self, table: &str) -> impl Iterator<Item = PathBuf> {
        self.parts(table).iter().map(move |part| part_path(Path::new(""), table, part.number))
    }
}
