//! The pairs of places that a finding is made of. Suppressions, baselines and archives work on these.

use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use super::{Finding, Line};

/// Two places that nothing orders. For a rule about one place, both sides are that place.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Pair {
    /// Sixteen hexadecimal digits that stay the same when the program is rebuilt, moved or run again. Pairs whose
    /// lines read alike have the same.
    pub fingerprint: String,
    /// Its positions in the finding's `sites`, the main one first.
    pub sites: Vec<usize>,
    /// How many warp instructions or host operations ran into it.
    pub count: u64,
    /// Whether the fingerprint comes from source text alone, and not from machine code.
    #[serde(skip)]
    pub is_quoted: bool,
    /// One for each pair of instructions that the compiler made of it.
    #[serde(skip)]
    pub sightings: Vec<Sighting>,
    /// The finding that it was part of in release 0.1, unless that release took it for another finding's effect.
    #[serde(skip)]
    pub former: Option<Former>,
}

/// A pair of instructions or host calls, and where it was seen.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    /// For a race between streams, the one that was asked for first comes first.
    pub sides: [Side; 2],
    /// The user's lines on the host's stacks, if those are part of the pair.
    pub callers: Vec<Line>,
    /// Hashes of the pair without any source text. One counts the instructions from the start of their kernels and
    /// the other from the end, so that code that is added on one side of them changes only one.
    pub code: [u64; 2],
    /// At least one.
    pub settings: Vec<Setting>,
}

/// Where one side's code came from. What is not known is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Side {
    /// The kernel or separately compiled function that holds the instruction.
    pub kernel: Arc<str>,
    /// That function, the innermost one that was inlined into it, and those on the host's stack.
    pub functions: Vec<Arc<str>>,
    /// The path of the executable or shared object.
    pub library: String,
    /// The innermost source file.
    pub file: String,
}

/// What some launches have in common. What they lack is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Setting {
    /// The kernel.
    pub kernel: Arc<str>,
    /// The pytest test.
    pub test: Arc<str>,
    /// The NVTX ranges, outermost first, with `/` between.
    pub nvtx: Arc<str>,
}

/// A finding as release 0.1 grouped and hashed it, which is what the archives of that release expect.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Former {
    /// Tells those with one fingerprint apart.
    pub group: usize,
    /// Its fingerprint then.
    pub fingerprint: String,
    /// How many examples it had.
    pub examples: usize,
}

impl Sighting {
    /// The kernel of a setting, and those of both sides.
    pub fn kernels<'a>(&'a self, setting: &'a Setting) -> impl Iterator<Item = &'a str> {
        [&*setting.kernel, &*self.sides[0].kernel, &*self.sides[1].kernel].into_iter()
    }
}

impl Finding {
    /// Sixteen hexadecimal digits that stay the same when the program is rebuilt, moved or run again: its pair's
    /// fingerprint, or a hash of those of all its pairs. Several findings of one report may have the same.
    pub fn fingerprint(&self) -> String {
        fingerprint_of(&self.pairs)
    }
}

fn fingerprint_of(pairs: &[Pair]) -> String {
    let mut parts: Vec<&str> = pairs.iter().map(|pair| &*pair.fingerprint).collect();
    parts.sort_unstable();
    match parts[..] {
        [only] => only.into(),
        _ => hex(hash(&parts)),
    }
}

pub(super) fn hash(parts: &[&str]) -> u64 {
    xxh3_64(parts.join("\0").as_bytes())
}

pub(super) fn hex(hash: u64) -> String {
    format!("{hash:016x}")
}

/// A finding's JSON has its fingerprint beside its pairs.
pub(super) fn serialize<S: Serializer>(pairs: &[Pair], serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(Some(2))?;
    map.serialize_entry("fingerprint", &fingerprint_of(pairs))?;
    map.serialize_entry("pairs", pairs)?;
    map.end()
}
