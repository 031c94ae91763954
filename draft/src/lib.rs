//! Files and folders that appear whole or not at all.
//!
//! A [`Draft`] is written in a hidden folder beside its destination, and renamed into place. That folder is removed
//! when the draft is dropped. A process that is about to be ended by a signal calls [`abandon_all`] instead.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;

/// The folders of every live [`Scratch`].
static LIVE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

fn live() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes every draft and scratch folder, and then calls `end`, which should end the process. Meanwhile no other
/// thread can begin, publish or drop one.
pub fn abandon_all(end: impl FnOnce()) {
    const ATTEMPTS: usize = 100;
    let live = live();
    for folder in live.iter() {
        // Other threads may still be adding files to it.
        (0..ATTEMPTS).any(|_| fs::remove_dir_all(folder).is_ok());
    }
    end();
}

/// A temporary folder that only its owner can read, and that [`abandon_all`] knows of.
pub struct Scratch(TempDir);

impl Scratch {
    /// Makes one in `parent`.
    pub fn new_in(parent: &Path) -> io::Result<Self> {
        let mut live = live();
        let owner_only = Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix(".warptrace-").permissions(owner_only).tempdir_in(parent)?;
        live.insert(folder.path().to_owned());
        Ok(Self(folder))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        live().remove(self.0.path());
    }
}

/// A file or folder that is being written.
pub struct Draft {
    path: PathBuf,
    destination: PathBuf,
    _scratch: Scratch,
}

impl Draft {
    /// A draft of a file, which the caller creates at [`Self::path`]. Publishing it replaces any file that is there.
    pub fn file(destination: &Path) -> io::Result<Self> {
        let destination = std::path::absolute(destination)?;
        let scratch = Scratch::new_in(destination.parent().unwrap_or(&destination))?;
        Ok(Self { path: scratch.path().join("draft"), destination, _scratch: scratch })
    }

    /// A draft of a folder that only its owner can read. The destination must be [free](is_free).
    pub fn folder(destination: &Path) -> io::Result<Self> {
        let destination = std::path::absolute(destination)?;
        // A folder that is there may be a mount point, into which nothing can be renamed from outside.
        let parent =
            if destination.is_dir() { &destination } else { destination.parent().unwrap_or(&destination) };
        fs::create_dir_all(parent)?;
        let scratch = Scratch::new_in(parent)?;
        let path = scratch.path().join("draft");
        fs::create_dir(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o700))?;
        Ok(Self { path, destination, _scratch: scratch })
    }

    /// Where to write.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates a draft's file, for its owner alone.
    pub fn create_private(&self) -> io::Result<File> {
        File::options().write(true).create_new(true).mode(0o600).open(&self.path)
    }

    /// Moves it into place. A folder that is there stays the same folder, since it may be someone's working
    /// directory. It is filled with the subfolders first, so that a trace's manifest comes last.
    pub fn publish(self) -> io::Result<()> {
        let _uninterrupted = live();
        if !(self.path.is_dir() && self.destination.is_dir()) {
            return fs::rename(&self.path, &self.destination);
        }
        let mut entries = fs::read_dir(&self.path)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(|entry| entry.path().is_file());
        entries
            .iter()
            .try_for_each(|entry| fs::rename(entry.path(), self.destination.join(entry.file_name())))
    }
}

/// Creates a new file at a relative path within a folder, with the subfolders that it needs. It never creates the
/// folder itself, so one that has been [abandoned](abandon_all) stays gone.
pub fn create_within(folder: &Path, file: impl AsRef<Path>) -> io::Result<File> {
    let mut path = folder.to_owned();
    for part in file.as_ref().parent().into_iter().flatten() {
        path.push(part);
        match fs::create_dir(&path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    File::create_new(folder.join(file))
}

/// Whether nothing is at a path, or only an empty folder.
pub fn is_free(path: &Path) -> bool {
    path.symlink_metadata().is_err() || fs::read_dir(path).is_ok_and(|mut list| list.next().is_none())
}
