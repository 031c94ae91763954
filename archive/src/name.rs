//! What may name an entry or a file. Neither can lead out of the archive, on any backend.

use anyhow::{Result, ensure};

const MAX_NAME_BYTES: usize = 200;

/// Whether this is a relative path with no empty, hidden or dotted part.
pub fn is_path(path: &str) -> bool {
    !path.contains(|c: char| c.is_control() || c == '\\')
        && path.split('/').all(|part| !part.is_empty() && !part.starts_with('.'))
}

/// `*` and `?` belong to patterns, `@` to the folders of traces, and `.json` to the files of entries.
pub fn check(name: &str) -> Result<()> {
    ensure!(
        is_path(name)
            && name.len() <= MAX_NAME_BYTES
            && !name.contains(['*', '?'])
            && !name.contains(".json/")
            && !name.split('/').any(|part| part.starts_with(['@', '-'])),
        "{name:?} cannot name an entry. A name has up to {MAX_NAME_BYTES} bytes, in parts with `/` between; no part \
         is empty or starts with `.`, `@` or `-`; and it holds no `*`, `?`, `\\`, `.json/` or control character."
    );
    Ok(())
}
