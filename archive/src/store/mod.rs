//! What an archive needs of the place where it is kept. Keys are relative paths with `/` between their parts.

pub mod local;
#[cfg(feature = "s3")]
mod s3;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::de::DeserializeOwned;

/// No header, entry, claim or list of sums comes near this.
const MAX_RECORD_BYTES: u64 = 256 << 20;

/// A small file as it was at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub bytes: Vec<u8>,
    pub e_tag: Option<String>,
}

impl Stored {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_slice(self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes))?)
    }
}

/// What a store can tell of whether a claim's owner still runs.
pub enum Life {
    Locked(bool),
    /// By the store's own clock.
    #[cfg_attr(not(feature = "s3"), expect(dead_code))]
    Aged(Duration),
}

pub trait Store: Send + Sync {
    fn read(&self, key: &str) -> Result<Option<Stored>>;
    /// Writes the archive's header, unless there is one.
    fn create(&self, header: Vec<u8>) -> Result<()>;
    /// Writes a file in one step if it still is as `seen`, or still is absent. Says whether it did.
    fn swap(&self, key: &str, seen: Option<&Stored>, bytes: Vec<u8>) -> Result<bool>;
    /// Deletes a file, if it is there.
    fn delete(&self, key: &str) -> Result<()>;
    /// Deletes a folder with all that it holds.
    fn clear(&self, prefix: &str) -> Result<()>;
    /// The files anywhere under a folder, relative to it, without the hidden ones.
    fn files(&self, prefix: &str) -> Result<Vec<String>>;
    /// The files and folders right inside a folder, without the hidden ones.
    fn children(&self, prefix: &str) -> Result<Vec<String>>;
    /// Copies files of a local folder in, durably.
    fn upload(&self, folder: &Path, files: &[&str], prefix: &str) -> Result<()>;
    /// Copies [`Self::files`] out.
    fn download(&self, prefix: &str, folder: &Path) -> Result<()>;
    /// Where a folder is on this machine, if the store is.
    fn folder(&self, prefix: &str) -> Result<Option<PathBuf>>;
    /// Writes a claim. If the store has locks, the claim lives as long as the file that is returned.
    fn claim(&self, key: &str, bytes: Vec<u8>) -> Result<Option<File>>;
    /// Every claim, with its id.
    fn claims(&self) -> Result<Vec<(String, Stored, Life)>>;
    /// How many threads beyond the cores are worth having, to wait for the store.
    fn spare_threads(&self) -> usize;
}

pub fn open(location: &str) -> Result<Box<dyn Store>> {
    match location.split_once("://") {
        None if location.is_empty() => {
            bail!("the archive's location is empty. Give a folder or an s3:// URL.")
        }
        None => Ok(Box::new(local::Local::new(location))),
        #[cfg(feature = "s3")]
        Some(("s3", rest)) => Ok(Box::new(s3::S3::new(rest)?)),
        #[cfg(not(feature = "s3"))]
        Some(("s3", _)) => bail!(
            "{location} needs warptrace's cargo feature `s3`, which this build lacks. Build with `--features s3`."
        ),
        Some((scheme, _)) => bail!("an archive is a folder or an s3:// URL, and cannot be at {scheme}://"),
    }
}

fn check_size(key: &str, bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_RECORD_BYTES, "{key} holds {bytes} bytes; it may hold {MAX_RECORD_BYTES}");
    Ok(())
}
