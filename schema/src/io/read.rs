//! Reading a trace.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::{Error, MANIFEST, Part, Result, Rows, Table, at, each_table, part_path};
use crate::{Event, FORMAT, Manifest, PartInfo};

/// A trace on disk.
#[derive(Clone, Debug)]
pub struct Trace {
    root: PathBuf,
    manifest: Manifest,
}

impl Trace {
    /// Reads the manifest. Tables are read when they are asked for.
    pub fn open(root: &Path) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = root.join(MANIFEST);
        if !root.is_dir() {
            return Err(Error::Missing(root.to_owned()));
        } else if !path.is_file() {
            return Err(Error::Interrupted(root.to_owned()));
        }
        let text = at(&path, || Ok(fs::read(&path)?))?;
        let Versioned { format } = at(&path, || Ok(serde_json::from_slice(&text)?))?;
        if format > FORMAT {
            return Err(Error::TooNew(root.to_owned(), format));
        }
        let mut manifest: Manifest = at(&path, || Ok(serde_json::from_slice(&text)?))?;
        manifest.tables.values_mut().for_each(|parts| parts.sort());
        let trace = Self::new(root.to_owned(), manifest);
        fn is_listed<T: Table>(trace: &Trace) -> Result<()> {
            trace.parts::<T>().map(drop)
        }
        each_table!(is_listed(&trace)).into_iter().collect::<Result<()>>()?;
        Ok(trace)
    }

    pub(super) fn new(root: PathBuf, manifest: Manifest) -> Self {
        Self { root, manifest }
    }

    /// The trace's folder.
    pub fn root(&self) -> &Path {
        &self.root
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
        self.manifest.parts(table).iter().map(|part| part_path(&self.root, table, part.number)).collect()
    }

    /// All the rows of a table.
    pub fn table<T: Table>(&self) -> Result<Vec<T>> {
        self.select(|_| true)
    }

    /// The rows of a table that `keep` accepts. Only one batch of rows is in memory beside them.
    pub fn select<T: Table>(&self, mut keep: impl FnMut(&T) -> bool) -> Result<Vec<T>> {
        let (mut kept, mut batch) = (Vec::new(), Vec::new());
        for part in self.parts::<T>()? {
            let mut rows = self.rows(part, None)?;
            while rows.append_to(&mut batch)? {
                kept.extend(batch.drain(..).filter(&mut keep));
            }
        }
        Ok(kept)
    }

    /// Reads one file of events, with its patterns and boxes, into `part`, whose memory is reused.
    pub fn read_part(&self, info: &PartInfo, part: &mut Part) -> Result<()> {
        self.read_beside(info, &mut part.events)?;
        self.read_beside(info, &mut part.patterns)?;
        self.read_beside(info, &mut part.boxes)
    }

    /// What one file holds of some launches' events.
    pub fn events(&self, info: &PartInfo, launches: Range<u32>) -> Result<Rows<Event>> {
        let all = info.launches.unwrap_or([0, u32::MAX - 1]).iter().all(|id| launches.contains(id));
        self.rows(info, (!all).then_some(launches))
    }

    /// The file of a table that serves a file of events, if there is one.
    pub fn beside<T: Table>(&self, events: &PartInfo) -> Result<Option<Rows<T>>> {
        let parts = self.manifest.parts(T::NAME);
        parts
            .binary_search_by_key(&events.number, |part| part.number)
            .ok()
            .map(|at| self.rows(&parts[at], None))
            .transpose()
    }

    /// Replaces `rows` with all of that file's.
    pub fn read_beside<T: Table>(&self, events: &PartInfo, rows: &mut Vec<T>) -> Result<()> {
        rows.clear();
        if let Some(mut file) = self.beside(events)? {
            while file.append_to(rows)? {}
        }
        Ok(())
    }

    /// The error for a file of events that holds something impossible.
    pub fn damaged(&self, info: &PartInfo, what: String) -> Error {
        Error::File(part_path(&self.root, Event::NAME, info.number), what)
    }

    fn rows<T: Table>(&self, info: &PartInfo, launches: Option<Range<u32>>) -> Result<Rows<T>> {
        Rows::open(part_path(&self.root, T::NAME, info.number), info, launches)
    }
}
