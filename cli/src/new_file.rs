//! Output that goes to a new file.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use warptrace_draft::Draft;

/// Has `write` fill a file that was not there. It appears whole or not at all.
pub fn write_new(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    ensure!(
        path.symlink_metadata().is_err(),
        "{} exists already. Give the name of a new file",
        path.display()
    );
    let making = || format!("making the new file {}", path.display());
    let draft = Draft::file(path).with_context(making)?;
    write(&mut File::create_new(draft.path()).with_context(making)?)?;
    draft.publish().with_context(making)
}
