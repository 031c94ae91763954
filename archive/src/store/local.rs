//! An archive in a folder.
//!
//! Readers take no lock: a small file is replaced by renaming. Writers hold a lock on the header while they
//! compare and rename, or make and prune folders, but not while they copy. The system drops a dead process's
//! locks. No link inside the archive is followed.

use std::fs::{self, DirBuilder, File, FileType, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use walkdir::WalkDir;

use super::{Life, Store, Stored, check_size};
use crate::{HEADER, PENDING};

pub struct Local {
    root: PathBuf,
}

/// What is under a folder and is not hidden, in order. Folders are left out, except those at the depth `deepest`.
pub fn walk(folder: &Path, deepest: usize) -> Result<Vec<(String, FileType)>> {
    let walk = WalkDir::new(folder).min_depth(1).max_depth(deepest).into_iter();
    let mut found = Vec::new();
    for item in walk.filter_entry(|item| !item.file_name().as_encoded_bytes().starts_with(b".")) {
        match item {
            Err(error) if error.io_error().is_some_and(|error| error.kind() == ErrorKind::NotFound) => {}
            Err(error) => return Err(io::Error::from(error).into()),
            Ok(item) if item.file_type().is_dir() && item.depth() < deepest => {}
            Ok(item) => found
                .push((item.path().strip_prefix(folder)?.to_string_lossy().into_owned(), item.file_type())),
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}

fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Makes a file, and the folders that it needs.
fn create_file(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create_new(path)
}

/// Copies a file of one folder to the same place in another.
fn copy(from: &Path, to: &Path, file: &str) -> Result<()> {
    let copy = || io::copy(&mut File::open(from.join(file))?, &mut warptrace_draft::create_within(to, file)?);
    copy()
        .map(drop)
        .with_context(|| format!("cannot copy {file} from {} to {}", from.display(), to.display()))
}

impl Local {
    pub fn new(root: &str) -> Self {
        Self { root: root.into() }
    }

    fn path(&self, key: &str) -> Result<PathBuf> {
        let mut path = self.root.clone();
        for part in key.split_terminator('/') {
            path.push(part);
            ensure!(
                !path.is_symlink(),
                "{key} goes through a link, and links may not be followed in an archive"
            );
        }
        Ok(path)
    }

    /// The header is opened for writing because NFS wants that for a lock.
    fn lock(&self) -> Result<File> {
        let path = self.path(HEADER)?;
        let locked = File::options().write(true).open(&path).and_then(|file| file.lock().map(|()| file));
        locked.with_context(|| format!("cannot lock {}", path.display()))
    }

    /// The folders between a key and the root, innermost first.
    fn parents(&self, key: &str) -> impl Iterator<Item = PathBuf> {
        key.rmatch_indices('/').map(move |(end, _)| self.root.join(&key[..end]))
    }

    fn sync_parents(&self, key: &str) -> io::Result<()> {
        self.parents(key).chain([self.root.clone()]).try_for_each(|folder| File::open(folder)?.sync_all())
    }

    /// Removes the folders above a key that are empty. The caller holds the lock.
    fn prune(&self, key: &str) {
        self.parents(key).try_for_each(fs::remove_dir).ok();
    }
}

impl Store for Local {
    fn read(&self, key: &str) -> Result<Option<Stored>> {
        let (path, context) = (self.path(key)?, || format!("cannot read {key}"));
        let Some(file) = if_there(path.metadata()).with_context(context)? else { return Ok(None) };
        ensure!(file.is_file(), "{key} is not a plain file");
        check_size(key, file.len())?;
        Ok(if_there(fs::read(path)).with_context(context)?.map(|bytes| Stored { bytes, e_tag: None }))
    }

    fn create(&self, header: Vec<u8>) -> Result<()> {
        fs::create_dir_all(self.root.parent().unwrap_or(&self.root))?;
        // As private as a trace. What is inside follows the umask, so that one chmod shares it all.
        DirBuilder::new().mode(0o700).recursive(true).create(&self.root)?;
        let mut draft =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(&self.root)?;
        draft.write_all(&header).and_then(|()| draft.as_file().sync_all())?;
        match draft.persist_noclobber(self.root.join(HEADER)) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error.into()),
            _ => Ok(()),
        }
    }

    fn swap(&self, key: &str, seen: Option<&Stored>, bytes: Vec<u8>) -> Result<bool> {
        let (_lock, draft_key) = (self.lock()?, format!("{PENDING}/.draft"));
        if self.read(key)?.as_ref() != seen {
            return Ok(false);
        }
        let (draft, path) = (self.path(&draft_key)?, self.path(key)?);
        let write = || {
            if_there(fs::remove_file(&draft))?;
            let mut file = create_file(&draft)?;
            file.write_all(&bytes).and_then(|()| file.sync_all())?;
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::rename(&draft, &path).and_then(|()| self.sync_parents(key))
        };
        write().with_context(|| format!("cannot write {key}"))?;
        self.prune(&draft_key);
        Ok(true)
    }

    fn delete(&self, key: &str) -> Result<()> {
        let (folder, file) = key.rsplit_once('/').unwrap_or(("", key));
        let (_lock, folder) = (self.lock()?, self.path(folder)?);
        if if_there(fs::remove_file(folder.join(file)))
            .with_context(|| format!("cannot delete {key}"))?
            .is_some()
        {
            File::open(folder)?.sync_all()?;
        }
        self.prune(key);
        Ok(())
    }

    fn clear(&self, prefix: &str) -> Result<()> {
        if_there(fs::remove_dir_all(self.path(prefix)?))
            .with_context(|| format!("cannot delete {prefix}"))?;
        self.lock().map(|_lock| self.prune(prefix))
    }

    fn files(&self, prefix: &str) -> Result<Vec<String>> {
        Ok(walk(&self.path(prefix)?, usize::MAX)?.into_iter().map(|file| file.0).collect())
    }

    fn children(&self, prefix: &str) -> Result<Vec<String>> {
        Ok(walk(&self.path(prefix)?, 1)?.into_iter().map(|child| child.0).collect())
    }

    fn upload(&self, folder: &Path, files: &[&str], prefix: &str) -> Result<()> {
        let target = self.path(prefix)?;
        self.lock().and_then(|_lock| Ok(fs::create_dir_all(&target)?))?;
        files.par_iter().try_for_each(|file| copy(folder, &target, file))?;
        // Syncing only now lets the file system commit them together.
        let written: Vec<_> = WalkDir::new(&target).into_iter().collect::<Result<_, _>>()?;
        Ok(written.par_iter().try_for_each(|item| File::open(item.path())?.sync_all())?)
    }

    fn download(&self, prefix: &str, folder: &Path) -> Result<()> {
        let source = self.path(prefix)?;
        walk(&source, usize::MAX)?.par_iter().try_for_each(|(file, kind)| {
            ensure!(kind.is_file(), "{prefix}/{file} is not a plain file");
            copy(&source, folder, file)
        })
    }

    fn folder(&self, prefix: &str) -> Result<Option<PathBuf>> {
        self.path(prefix).map(Some)
    }

    fn claim(&self, key: &str, bytes: Vec<u8>) -> Result<Option<File>> {
        let _lock = self.lock()?;
        let mut file = create_file(&self.path(key)?)?;
        file.lock().and_then(|()| file.write_all(&bytes))?;
        Ok(Some(file))
    }

    fn claims(&self) -> Result<Vec<(String, Stored, Life)>> {
        let (folder, mut claims) = (self.path(PENDING)?, Vec::new());
        // Keeps a claim from being seen between its making and its locking.
        let header = File::open(self.path(HEADER)?)?;
        header.lock_shared()?;
        for (id, _) in walk(&folder, 1)?.into_iter().filter(|(_, kind)| kind.is_file()) {
            let is_locked = !File::open(folder.join(&id)).is_ok_and(|file| file.try_lock_shared().is_ok());
            let stored = self.read(&format!("{PENDING}/{id}")).ok().flatten().unwrap_or_default();
            claims.push((id, stored, Life::Locked(is_locked)));
        }
        Ok(claims)
    }

    fn spare_threads(&self) -> usize {
        2
    }
}
