//! A trace as one file: a ZIP archive of its folder, with or without that folder's own name.
//!
//! Query engines want paths, so such a file is unpacked into a temporary folder, which goes with the last clone of its
//! [`Trace`]. Nothing but a manifest and tables' files is ever packed or unpacked.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};

use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive, ZipArchiveWriter};
use warptrace_draft::{Draft, Scratch};

use super::{Cause, Error, MANIFEST, Result, Trace, at};

/// Parquet files are compressed already. An archive that grows by more than this factor is not a trace.
const MAX_GROWTH: u64 = 100;

/// Whether a path within a trace is one of its files.
fn belongs(path: &Path) -> bool {
    let is_hidden = path.iter().any(|part| matches!(part.as_encoded_bytes(), [b'.' | b'/', ..]));
    let is_table = path.iter().count() == 2 && path.extension().is_some_and(|ending| ending == "parquet");
    path == Path::new(MANIFEST) || (is_table && !is_hidden)
}

pub(super) fn unpack(path: &Path) -> std::result::Result<Scratch, Cause> {
    let file = File::open(path)?;
    let mut room = file.metadata()?.len().saturating_mul(MAX_GROWTH);
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_file(file, &mut buffer).map_err(|error| {
        format!("it is not a trace, which is a folder or a whole ZIP file of one ({error})")
    })?;
    let mut files = Vec::new();
    let mut entries = archive.entries(&mut buffer);
    while let Some(entry) = entries.next_entry()? {
        // A normalised path is relative, and has no `..`.
        let name = PathBuf::from(entry.file_path().try_normalize()?.as_str());
        files.push((name, entry.compression_method(), entry.wayfinder()));
    }
    let manifests: Vec<&PathBuf> =
        files.iter().map(|file| &file.0).filter(|name| name.ends_with(MANIFEST)).collect();
    let [manifest] = manifests[..] else {
        return Err(format!("it is not a trace: it holds {} files called {MANIFEST}", manifests.len()).into());
    };
    let top = manifest.parent().unwrap_or(manifest);

    let folder = Scratch::new_in(&std::env::temp_dir())?;
    for (name, method, wayfinder) in &files {
        let Some(inner) = name.strip_prefix(top).ok().filter(|inner| belongs(inner)) else { continue };
        let entry = archive.get_entry(*wayfinder)?;
        let bytes: Box<dyn Read> = match *method {
            CompressionMethod::STORE => Box::new(entry.reader()),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.reader())),
            _ => {
                return Err(
                    "it is compressed by another method than deflate. Unpack it, and give the folder.".into(),
                );
            }
        };
        room -= warptrace_draft::create_within(folder.path(), inner)
            .and_then(|mut copy| io::copy(&mut entry.verifying_reader(bytes).take(room), &mut copy))
            .map_err(|error| format!("cannot unpack {}: {error}", inner.display()))?;
        if room == 0 {
            return Err(format!("it unpacks to over {MAX_GROWTH} times its size, which no trace does").into());
        }
    }
    Ok(folder)
}

impl Trace {
    /// Writes the trace as one new file that only its owner can read, and that [`Trace::open`] opens. Tables that this
    /// release does not know are packed too.
    pub fn pack(&self, path: &Path) -> Result<()> {
        if path.symlink_metadata().is_ok() {
            return Err(Error::Exists(path.to_owned()));
        }
        let files = at(self.root(), || files_in(self.folder()))?;
        at(path, || {
            let draft = Draft::file(path)?;
            let mut archive = ZipArchiveWriter::new(BufWriter::new(draft.create_private()?));
            for file in &files {
                let (mut entry, config) = archive.new_file(&*file.to_string_lossy()).start()?;
                let mut writer = config.wrap(&mut entry);
                io::copy(&mut File::open(self.folder().join(file))?, &mut writer)?;
                let (_, descriptor) = writer.finish()?;
                entry.finish(descriptor)?;
            }
            archive.finish()?.into_inner()?;
            Ok(draft.publish()?)
        })
    }
}

/// In order, so that one trace always gives the same bytes. Links are not followed.
fn files_in(folder: &Path) -> std::result::Result<Vec<PathBuf>, Cause> {
    let mut files = vec![PathBuf::from(MANIFEST)];
    for table in fs::read_dir(folder)? {
        let table = table?;
        if !table.file_type()?.is_dir() {
            continue;
        }
        for file in fs::read_dir(table.path())? {
            let file = file?;
            let path = Path::new(&table.file_name()).join(file.file_name());
            if file.file_type()?.is_file() && belongs(&path) {
                files.push(path);
            }
        }
    }
    files.sort();
    Ok(files)
}
