//! Traces as single files.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use warptrace_draft::Scratch;
use warptrace_schema::{Error, Trace};

/// Lets `write` make a trace in the folder that it is given. If `output` ends in `.zip`, that is a temporary one, which
/// is then packed into that file. A trace that was made is kept even if `write` fails afterwards.
pub fn writing<T>(output: &Path, write: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    if !output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("zip")) {
        return write(output);
    }
    ensure!(output.symlink_metadata().is_err(), Error::Exists(output.into()));
    let absolute = std::path::absolute(output)?;
    let parent = absolute.parent().unwrap_or(&absolute);
    let scratch = std::fs::create_dir_all(parent)
        .and_then(|()| Scratch::new_in(parent))
        .with_context(|| format!("cannot make {}", output.display()))?;
    let folder = scratch.path().join("trace");
    let result = write(&folder);
    let packed = match Trace::open(&folder) {
        Err(_) if result.is_err() => return result,
        trace => trace?.pack(output),
    };
    if let Err(error) = packed {
        std::mem::forget(scratch);
        return Err(error).with_context(|| format!("the trace is left in {}", folder.display()));
    }
    result
}
