//! `entries/NAME.json`: where a trace is, where it came from, and what should be found in it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use warptrace_report::Suppression;
use warptrace_schema::Provenance;

use crate::store::Stored;
use crate::{Archive, Commit, ENTRIES, Expected, PENDING, TRACES, name};

/// One trace of an archive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Given by the file's path.
    #[serde(skip)]
    pub name: String,
    /// The trace's folder, relative to the archive.
    pub path: String,
    /// The SHA-256 of the list of its files' SHA-256 sums.
    pub sha256: String,
    /// The size of those files.
    pub bytes: u64,
    /// The trace's events.
    pub events: u64,
    /// When it was added, in RFC 3339.
    pub added: String,
    /// The user's own labels.
    pub tags: BTreeMap<String, String>,
    /// Where the recording came from.
    pub provenance: Origin,
    /// The rules as they were given, so that `default` and `all` take in later rules.
    pub rules: String,
    /// The assumptions that it is analysed without.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub no_assume: BTreeSet<String>,
    /// What may pass in it without being expected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suppressions: Vec<Suppression>,
    /// Whether the trace held a whole, successful run when its findings were stored.
    pub complete: bool,
    /// The findings, in the report's order.
    pub expected: Vec<Expected>,
    /// Fields of later releases, which are written back as they were.
    #[serde(flatten)]
    pub(crate) unknown: BTreeMap<String, Value>,
    /// The file as it was read.
    #[serde(skip)]
    pub(crate) stored: Stored,
}

/// What a trace's manifest says of its making, and the commit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    /// From the manifest.
    #[serde(flatten)]
    pub recording: Provenance,
    /// The program's commit, if one is known.
    pub git: Option<Commit>,
    #[serde(flatten)]
    pub(crate) unknown: BTreeMap<String, Value>,
}

pub fn key(name: &str) -> String {
    format!("{ENTRIES}/{name}.json")
}

/// The folder of a trace that the archive copied in. The change with this id wrote it.
pub fn copy_path(name: &str, id: &str) -> String {
    format!("{TRACES}/{name}/@{id}")
}

/// Whether a trace at this path is the user's, which the archive names and never deletes.
pub fn is_in_place(path: &str) -> bool {
    name::is_path(path) && ![ENTRIES, TRACES, PENDING].contains(&path.split('/').next().unwrap_or(path))
}

impl Entry {
    /// Whether its trace stays when it is removed.
    pub fn is_in_place(&self) -> bool {
        is_in_place(&self.path)
    }

    /// JSON with a line for each field and each finding, which reads well in a commit.
    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut value = serde_json::to_value(self)?;
        value.sort_all_objects();
        let fields = value.as_object().into_iter().flatten().map(|(field, value)| {
            let value = match value.as_array().filter(|items| !items.is_empty()) {
                Some(items) => {
                    let lines: Vec<String> = items.iter().map(|item| format!("    {item}")).collect();
                    format!("[\n{}\n  ]", lines.join(",\n"))
                }
                None => value.to_string(),
            };
            format!("  {}: {value}", Value::from(field.as_str()))
        });
        Ok(format!("{{\n{}\n}}\n", fields.collect::<Vec<_>>().join(",\n")).into_bytes())
    }

    pub(crate) fn parse(name: &str, stored: Stored) -> Result<Self> {
        let entry: Self = stored.parse().with_context(|| format!("{} is damaged", key(name)))?;
        let path = &entry.path;
        let is_copy = path.strip_prefix(&copy_path(name, "")).is_some_and(|id| !id.contains('/'));
        ensure!(
            is_in_place(path) || (is_copy && name::is_path(path)),
            "{} is damaged: its path {path:?} leaves the archive or belongs to something else",
            key(name)
        );
        Ok(Self { name: name.into(), stored, ..entry })
    }
}

impl Archive {
    /// The entry with this name, if there is one.
    pub fn entry(&self, name: &str) -> Result<Option<Entry>> {
        name::check(name)?;
        self.store.read(&key(name))?.map(|stored| Entry::parse(name, stored)).transpose()
    }

    /// Works on an entry. If that fails and someone has changed the entry meanwhile, it starts again; if they have
    /// removed it, there is no result.
    pub(crate) fn visit<T>(&self, mut entry: Entry, work: impl Fn(&Entry) -> Result<T>) -> Result<Option<T>> {
        loop {
            let error = match work(&entry) {
                Ok(result) => return Ok(Some(result)),
                Err(error) => error,
            };
            match self.entry(&entry.name)? {
                Some(now) if now.stored == entry.stored => return Err(error),
                Some(now) => entry = now,
                None => return Ok(None),
            }
        }
    }
}
