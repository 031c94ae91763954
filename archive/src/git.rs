//! The commit of an entry. A trace does not know which commit built its program, so an entry says how its
//! commit was come by.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use serde::{Deserialize, Serialize};

/// A commit of the recorded program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    /// Its hash, or whatever the user gave.
    pub commit: String,
    /// `given` by the user, or the `checkout` in which the trace was added.
    pub from: String,
    /// For a checkout: whether tracked files outside the archive differed from the commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dirty: Option<bool>,
}

impl Commit {
    /// A branch or tag of the working directory's repository becomes its hash, which stays true.
    pub fn given(revision: &str) -> Self {
        Self {
            commit: resolve(revision).unwrap_or_else(|| revision.into()),
            from: "given".into(),
            dirty: None,
        }
    }

    /// What the working directory has checked out, if it is in a repository.
    pub fn of_checkout(archive: &str) -> Option<Self> {
        let commit = resolve("HEAD")?;
        let top = git(&["rev-parse", "--show-toplevel"])?;
        let top = Path::new(OsStr::from_bytes(top.trim_ascii_end()));
        let archive = Path::new(archive)
            .canonicalize()
            .ok()
            .filter(|archive| archive != top && archive.starts_with(top));
        let changes = git(&["status", "--porcelain", "-z", "--no-renames", "--untracked-files=no"])?;
        let mut files = changes.split(|&byte| byte == 0).filter_map(|change| change.get(3..));
        let dirty = files.any(|file| {
            !archive.as_ref().is_some_and(|archive| top.join(OsStr::from_bytes(file)).starts_with(archive))
        });
        Some(Self { commit, from: "checkout".into(), dirty: Some(dirty) })
    }
}

fn resolve(revision: &str) -> Option<String> {
    let hash = git(&["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")])?;
    String::from_utf8(hash.trim_ascii_end().into()).ok()
}

fn git(arguments: &[&str]) -> Option<Vec<u8>> {
    let output = Command::new("git").arg("--no-optional-locks").args(arguments).output().ok()?;
    output.status.success().then_some(output.stdout)
}
