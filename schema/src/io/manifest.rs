//! The manifest as text, with a checksum of what it says. Its layout and unknown fields do not count.

use serde::{Deserialize, Serialize};

use super::{Cause, each_table, name};
use crate::{Manifest, PartInfo, Provenance};

#[derive(Serialize, Deserialize)]
struct Summed<M> {
    #[serde(flatten)]
    manifest: M,
    /// Older traces lack it.
    checksum: Option<u32>,
}

/// Releases that share a format must agree on this, so what a later one adds stays out of it.
fn checksum(manifest: &Manifest) -> Result<u32, Cause> {
    let Provenance { recorder, command, gpus, driver, library, ending } = &manifest.provenance;
    let file = |part: &PartInfo| (part.number, part.series, part.rows, part.launches, part.checksum);
    let tables: Vec<Vec<_>> =
        manifest.tables.values().map(|parts| parts.iter().map(file).collect()).collect();
    let text =
        serde_json::to_vec(&(manifest.format, recorder, command, gpus, driver, library, ending, tables))?;
    Ok(xxhash_rust::xxh3::xxh3_64(&text) as u32)
}

/// Each table's files must be in order.
pub fn to_text(manifest: &Manifest) -> Result<Vec<u8>, Cause> {
    Ok(serde_json::to_vec(&Summed { manifest, checksum: Some(checksum(manifest)?) })?)
}

/// The result has all the known tables and no others, each with its files in order.
pub fn from_text(text: &[u8]) -> Result<Manifest, Cause> {
    let Summed::<Manifest> { mut manifest, checksum: listed } = serde_json::from_slice(text)?;
    let known = each_table!(name());
    manifest.tables.retain(|table, _| known.contains(&table.as_str()));
    for table in known {
        let parts = manifest.tables.get_mut(table).filter(|parts| !parts.is_empty());
        let parts = parts.ok_or_else(|| format!("the table {table} is missing"))?;
        parts.sort();
        if let Some([twice, _]) = parts.array_windows().find(|[a, b]| a.number == b.number) {
            return Err(format!("file {} of {table} is listed twice", twice.number).into());
        }
    }
    if listed.is_some() && listed != Some(checksum(&manifest)?) {
        return Err(
            "it is damaged: it does not match its own checksum. If you edited it, remove that field.".into(),
        );
    }
    Ok(manifest)
}
