//! A trace's checksum: the SHA-256 of what `sha256sum` prints for its files, in the order of their paths.
//!
//! Every file counts, whether or not this release knows its table. Hidden ones are no part of a trace.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use crate::name;
use crate::store::local;

/// Holds the list beside a trace that was copied in. It serves only to say which file is damaged.
pub const FILE: &str = ".sha256sums";
const MOST_NAMED: usize = 3;

pub struct Sums {
    by_file: BTreeMap<String, String>,
    pub bytes: u64,
}

impl Sums {
    pub fn of(folder: &Path) -> Result<Self> {
        let files = local::walk(folder, usize::MAX)?.into_par_iter().with_min_len(8).map(|(file, kind)| {
            ensure!(name::is_path(&file), "the name of the trace's file {file:?} cannot be stored");
            ensure!(
                kind.is_file(),
                "the trace's {file} is a link or a special file; it may hold only plain files"
            );
            let (sum, bytes) =
                hash(&folder.join(&file)).with_context(|| format!("cannot read the trace's {file}"))?;
            Ok(((file, sum), bytes))
        });
        // In order, so that the first error is always the same one.
        let (by_file, sizes): (_, Vec<u64>) = files.collect::<Vec<_>>().into_iter().collect::<Result<_>>()?;
        Ok(Self { by_file, bytes: sizes.iter().sum() })
    }

    pub fn parse(list: &[u8]) -> Self {
        let list = String::from_utf8_lossy(list);
        let lines = list.lines().filter_map(|line| line.split_once("  "));
        Self { by_file: lines.map(|(sum, file)| (file.into(), sum.into())).collect(), bytes: 0 }
    }

    pub fn files(&self) -> Vec<&str> {
        self.by_file.keys().map(String::as_str).collect()
    }

    pub fn lists(&self, file: &str, bytes: &[u8]) -> bool {
        self.by_file.get(file) == Some(&hex(&Sha256::digest(bytes)))
    }

    pub fn list(&self) -> String {
        self.by_file.iter().map(|(file, sum)| format!("{sum}  {file}\n")).collect()
    }

    pub fn checksum(&self) -> String {
        hex(&Sha256::digest(self.list()))
    }

    /// The first few files that are not as in `kept`.
    pub fn differences(&self, kept: &Self) -> String {
        let files: BTreeSet<&String> = self.by_file.keys().chain(kept.by_file.keys()).collect();
        let differences =
            files.into_iter().filter_map(|file| match (self.by_file.get(file), kept.by_file.get(file)) {
                (None, _) => Some(format!("{file} is missing")),
                (_, None) => Some(format!("{file} does not belong")),
                (found, kept) => (found != kept).then(|| format!("{file} has changed")),
            });
        let mut differences: Vec<String> = differences.collect();
        if let more @ 1.. = differences.len().saturating_sub(MOST_NAMED) {
            differences.splice(MOST_NAMED.., [format!("and {more} more")]);
        }
        differences.join(", ")
    }
}

fn hash(file: &Path) -> std::io::Result<(String, u64)> {
    let (mut reader, mut hasher, mut bytes) =
        (BufReader::with_capacity(1 << 16, File::open(file)?), Sha256::new(), 0);
    while let piece @ [_, ..] = reader.fill_buf()? {
        let length = piece.len();
        hasher.update(piece);
        reader.consume(length);
        bytes += length as u64;
    }
    Ok((hex(&hasher.finalize()), bytes))
}

fn hex(bytes: &[u8]) -> String {
    bytes.as_chunks().0.iter().map(|&word| format!("{:016x}", u64::from_be_bytes(word))).collect()
}
