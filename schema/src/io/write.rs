//! Writing a trace: many threads add files, and the manifest comes last.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use xxhash_rust::xxh3::Xxh3Default;

use super::file::FileEncoder;
use super::{Error, MANIFEST, Result, Table, Trace, at, each_table, manifest, name, part_path};
use crate::{Event, FORMAT, Manifest, PartInfo, Pattern, Provenance, TensorBox};

/// The files that only a snapshot lists are numbered from here.
const FIRST_DRAFT: u32 = 1 << 31;

/// A trace that is being written. It opens once it is finished, or a [`Snapshot`] of it is published.
pub struct TraceWriter {
    pub(super) root: PathBuf,
    pub(super) is_temporary: bool,
    tables: Mutex<BTreeMap<String, Vec<PartInfo>>>,
    /// How many ids of patterns, and of boxes, have been given out.
    pub(super) ids: [AtomicU32; 2],
    drafted: AtomicU32,
    /// The drafts that the manifest lists.
    published: Mutex<Vec<(&'static str, u32)>>,
}

impl TraceWriter {
    /// Makes the folder, for its owner alone. An empty one is used; anything else is left as it is.
    pub fn create(root: &Path) -> Result<Self> {
        if root.symlink_metadata().is_ok() && !fs::read_dir(root).is_ok_and(|mut list| list.next().is_none())
        {
            return Err(Error::Exists(root.to_owned()));
        }

        at(root, || {
            fs::create_dir_all(root.parent().unwrap_or(root))?;
            DirBuilder::new().mode(0o700).recursive(true).create(root)?;
            // Of two recordings that chose the same folder, one fails here.
            Ok(each_table!(name()).iter().try_for_each(|table| fs::create_dir(root.join(table)))?)
        })?;
        let (tables, ids, drafted, published) = Default::default();
        Ok(Self { root: root.to_owned(), is_temporary: false, tables, ids, drafted, published })
    }

    /// Likewise, for a trace that is deleted once it has been analysed. It is smaller and quicker to write, but only
    /// [`Trace::events`] can read its events.
    pub fn create_temporary(root: &Path) -> Result<Self> {
        Ok(Self { is_temporary: true, ..Self::create(root)? })
    }

    /// Writes all the rows of a table, in place of any that an earlier call wrote.
    pub fn write_table<T: Table>(&self, rows: &[T]) -> Result<()> {
        self.tables.lock().unwrap().remove(T::NAME);
        self.write(PartInfo::default(), &mut FileEncoder::of(rows)).map(drop)
    }

    /// Returns the file's size.
    pub(super) fn write<T: Table>(&self, info: PartInfo, file: &mut FileEncoder<T>) -> Result<u64> {
        let (info, bytes) = self.store(info, file)?;
        self.tables.lock().unwrap().entry(T::NAME.into()).or_default().push(info);
        Ok(bytes)
    }

    /// Writes a file, and lists it nowhere.
    fn store<T: Table>(&self, info: PartInfo, file: &mut FileEncoder<T>) -> Result<(PartInfo, u64)> {
        let (path, rows) = (part_path(&self.root, T::NAME, info.number), file.rows());
        at(&path, || {
            let sink = File::create(&path).map(|file| Summed { file, hash: Xxh3Default::new(), bytes: 0 });
            let written = file.finish(sink.map(|sink| BufWriter::with_capacity(1 << 17, sink)));
            let written = written.map_err(io::Error::from).and_then(|sink| Ok(sink.into_inner()?));
            let Summed { hash, bytes, .. } = written.inspect_err(|_| drop(fs::remove_file(&path)))?;
            Ok((PartInfo { rows, checksum: Some(hash.digest() as u32), ..info }, bytes))
        })
    }

    /// Deletes the files of events with these numbers, with their patterns and boxes, and returns how many bytes they had.
    pub fn delete_events(&self, is_chosen: impl Fn(u32) -> bool) -> u64 {
        let mut paths = Vec::new();
        for (table, parts) in self.tables.lock().unwrap().iter_mut().filter(|entry| is_of_events(entry.0)) {
            let chosen = parts.extract_if(.., |part| is_chosen(part.number));
            paths.extend(chosen.map(|part| part_path(&self.root, table, part.number)));
        }
        let delete = |path: &PathBuf| {
            let bytes = path.metadata().ok()?.len();
            fs::remove_file(path).ok().map(|()| bytes)
        };
        paths.iter().filter_map(delete).sum()
    }

    fn delete(&self, table: &str, number: u32) {
        drop(fs::remove_file(part_path(&self.root, table, number)));
    }

    /// The files that have been written so far, with those of events up to number `end`.
    pub fn snapshot(&self, provenance: Provenance, end: u32) -> Snapshot<'_> {
        let mut tables = self.tables.lock().unwrap().clone();
        for (table, parts) in &mut tables {
            parts.retain(|part| part.number < end || !is_of_events(table));
            parts.sort();
        }
        Snapshot {
            writer: self,
            manifest: Manifest { format: FORMAT, provenance, tables },
            drafts: Vec::new(),
        }
    }

    /// Gives each table that has no rows an empty file, and renames the manifest into place.
    pub fn finish(&self, provenance: Provenance) -> Result<()> {
        fn complete<T: Table>(writer: &TraceWriter) -> Result<()> {
            let written = writer.tables.lock().unwrap().get(T::NAME).is_some_and(|parts| !parts.is_empty());
            if written { Ok(()) } else { writer.write_table::<T>(&[]) }
        }
        each_table!(complete(self)).into_iter().collect::<Result<()>>()?;
        self.snapshot(provenance, u32::MAX).publish()
    }
}

/// A file whose checksum is worked out as it is written.
struct Summed {
    file: File,
    hash: Xxh3Default,
    bytes: u64,
}

impl Write for Summed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.hash.update(&bytes[..count]);
        self.bytes += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn is_of_events(table: &str) -> bool {
    [Event::NAME, Pattern::NAME, TensorBox::NAME].contains(&table)
}

/// A trace as it stands while it is being written.
pub struct Snapshot<'a> {
    writer: &'a TraceWriter,
    manifest: Manifest,
    /// The files that are this snapshot's alone. They go when it does.
    drafts: Vec<(&'static str, u32)>,
}

impl Snapshot<'_> {
    /// Gives `read` the tables that have files. The rows that were added can be read only until it returns.
    pub fn read<T>(mut self, read: impl FnOnce(Trace) -> T) -> T {
        read(Trace::new(self.writer.root.clone(), std::mem::take(&mut self.manifest)))
    }

    /// Adds rows that are in no file yet.
    pub fn add<T: Table>(&mut self, rows: &[T]) -> Result<()> {
        let number = FIRST_DRAFT + self.writer.drafted.fetch_add(1, Relaxed);
        let (info, _) =
            self.writer.store(PartInfo { number, ..PartInfo::default() }, &mut FileEncoder::of(rows))?;
        self.manifest.tables.entry(T::NAME.into()).or_default().push(info);
        self.drafts.push((T::NAME, number));
        Ok(())
    }

    /// Makes it what the folder opens as, until another is published.
    pub fn publish(mut self) -> Result<()> {
        fn complete<T: Table>(snapshot: &mut Snapshot) -> Result<()> {
            if snapshot.manifest.parts(T::NAME).is_empty() { snapshot.add::<T>(&[]) } else { Ok(()) }
        }
        each_table!(complete(&mut self)).into_iter().collect::<Result<()>>()?;
        let (draft, path) = (self.writer.root.join("manifest.draft"), self.writer.root.join(MANIFEST));
        at(&path, || {
            fs::write(&draft, manifest::to_text(&self.manifest)?)
                .inspect_err(|_| drop(fs::remove_file(&draft)))?;
            Ok(fs::rename(&draft, &path)?)
        })?;
        std::mem::swap(&mut self.drafts, &mut self.writer.published.lock().unwrap());
        Ok(())
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        self.drafts.iter().for_each(|&(table, number)| self.writer.delete(table, number));
    }
}

/// Collects the rows of one table, and writes a file whenever it has enough of them.
#[derive(Clone, Default)]
pub struct TableWriter<T> {
    rows: Vec<T>,
    files: u32,
}

impl<T: Table> TableWriter<T> {
    const FILE_ROWS: usize = 1 << 16;

    /// Adds a row, and returns the size of the file that this filled, if any. It is kept even if that fails.
    pub fn push(&mut self, trace: &TraceWriter, row: T) -> Result<u64> {
        self.rows.push(row);
        if self.rows.len() == Self::FILE_ROWS { self.flush(trace) } else { Ok(0) }
    }

    /// The rows that are in no file yet.
    pub fn rows(&self) -> &[T] {
        &self.rows
    }

    /// Writes those rows, and returns the file's size.
    pub fn flush(&mut self, trace: &TraceWriter) -> Result<u64> {
        if self.rows.is_empty() {
            return Ok(0);
        }
        let bytes = trace.write(
            PartInfo { number: self.files, ..PartInfo::default() },
            &mut FileEncoder::of(&self.rows),
        )?;
        self.files += 1;
        self.rows.clear();
        Ok(bytes)
    }
}
