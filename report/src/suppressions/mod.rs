//! Findings and unchecked things that someone has judged, and given a reason to let pass.

mod cover;
mod entry;
mod write;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use toml::Spanned;
use warptrace_analysis::Waivers;

use self::entry::Entry;
pub use self::entry::{Fingerprints, Suppression};

const MAX_BYTES: u64 = 4 << 20;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Document<T> {
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    suppress: Vec<T>,
}

/// The entries of any number of files. The default has none.
#[derive(Clone, Default)]
pub struct Suppressions(Vec<Entry>);

/// A finding or an unchecked thing that suppressions let pass.
#[derive(Clone, Debug, Serialize)]
pub struct Suppressed<T> {
    /// What passes.
    #[serde(flatten)]
    pub item: T,
    /// The reasons of the entries that cover it.
    pub reason: String,
    /// Whether all of those are built in.
    pub built_in: bool,
}

impl Suppressions {
    /// The file of entries that come with warptrace, for what only a vendor's libraries and headers do.
    pub const BUILT_IN: &str = include_str!("built_in.toml");

    /// The entries of [`Self::BUILT_IN`].
    pub fn built_in() -> Self {
        static PARSED: LazyLock<Suppressions> = LazyLock::new(|| {
            Suppressions::parse_built_in(Suppressions::BUILT_IN).expect("the tests parse this file")
        });
        PARSED.clone()
    }

    /// Parses entries under the limits of the built-in ones. Each must name a library and a rule, and that rule may
    /// not be one about streams, pointers or calls, whose findings the library's caller is the cause of.
    pub fn parse_built_in(text: &str) -> Result<Self> {
        Self::parse(text, None)
    }

    /// Reads a TOML file.
    pub fn load(path: &Path) -> Result<Self> {
        let mut text = String::new();
        File::open(path)?
            .take(MAX_BYTES + 1)
            .read_to_string(&mut text)
            .context("it must be a UTF-8 text file")?;
        ensure!(text.len() as u64 <= MAX_BYTES, "it is longer than {} MiB", MAX_BYTES >> 20);
        Self::parse(&text, Some(path))
    }

    fn parse(text: &str, path: Option<&Path>) -> Result<Self> {
        let Document::<Spanned<Suppression>> { suppress } = toml::from_str(text)?;
        let breaks: Vec<usize> = text.match_indices('\n').map(|found| found.0).collect();
        let entries = suppress.into_iter().map(|entry| {
            let line = 1 + breaks.partition_point(|&at| at < entry.span().start);
            Entry::new(entry.into_inner(), path.map(|path| format!("{}:{line}", path.display())))
                .with_context(|| format!("the entry at line {line}"))
        });
        entries.collect::<Result<_>>().map(Self)
    }

    /// Checks entries that come from elsewhere than a file. `origin` names that place in messages.
    pub fn from_entries(entries: &[Suppression], origin: &str) -> Result<Self> {
        let entries = entries.iter().zip(1..).map(|(entry, number)| {
            let origin = format!("suppression {number} of {origin}");
            Entry::new(entry.clone(), Some(origin.clone())).context(origin)
        });
        entries.collect::<Result<_>>().map(Self)
    }

    /// Tells an analysis which rules the entries hide in whole kernels.
    pub fn into_waivers(self) -> Waivers {
        Waivers::new(move |rule, kernel, library| {
            self.0.iter().any(|entry| entry.hides_all(rule, kernel, library))
        })
    }

    /// Adds the entries of another.
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}
